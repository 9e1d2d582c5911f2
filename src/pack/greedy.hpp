// Planners that take the items in some order and drop each into a hole among those before it. They
// honour gaps, alignment and fixed offsets, and return nothing when the budget runs out or they
// reach their cutoff.

#pragma once

#include <optional>
#include <vector>

#include "pack/occupancy.hpp"

namespace memplan::pack {

/// Places the fixed items, then the others in `order`.
[[nodiscard]] std::optional<Offsets> place_in_order(const Instance& instance,
                                                    const std::vector<ItemIndex>& order,
                                                    Occupancy::Fit fit, Occupancy& occupancy,
                                                    Budget& budget);

/// Largest first, ties in input order. XLA takes the tightest hole, and TFLite Micro the lowest.
[[nodiscard]] std::optional<Offsets> greedy_by_size(const Instance& instance, Occupancy::Fit fit,
                                                    Budget& budget, Cutoff& cutoff);

/// First fit by size times the fourth root of the lifetime. Among fixed items, it finds room for a
/// few huge ones where the skyline, which takes the longest first, leaves none.
[[nodiscard]] std::optional<Offsets> greedy_by_bulk(const Instance& instance, Budget& budget);

/// First fit, backwards in time. In a chain whose outputs may each start a little below their
/// input, every input then lands just above its output.
[[nodiscard]] std::optional<Offsets> greedy_latest_first(const Instance& instance, Budget& budget,
                                                         Cutoff& cutoff);

/// In order of their hints, puts each item at its hint or the next free offset above. Those with a
/// negative hint follow, largest first, from the bottom.
[[nodiscard]] std::optional<Offsets> keep_hints(const Instance& instance, const Offsets& hints,
                                                Budget& budget);

/// Lets the items sink in that order; with overhangs, keep_hints() is tried too. If the hints are a
/// valid plan, the result is no higher.
[[nodiscard]] std::optional<Offsets> follow_hints(const Instance& instance, const Offsets& hints,
                                                  Budget& budget);

}  // namespace memplan::pack
