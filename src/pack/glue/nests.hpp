#pragma once

#include <optional>
#include <vector>

#include "pack/budget.hpp"
#include "pack/instance.hpp"

namespace memplan::pack {

/// An instance whose items are rectangles, each around an item with gaps and the shorter ones that
/// lie in those gaps.
///
/// A planner that builds from the bottom fills a gap with whatever fits in time, and what sticks
/// out leaves a ragged top that is mostly wasted. Here the largest items choose first, and take the
/// guests that hide the most bytes. The rectangles that result pack almost without waste.
struct Nests {
  struct Place {
    ItemIndex nest = 0;
    Bytes offset = 0;
  };

  /// `weights` says what a byte is worth in each section. Returns nothing if the budget runs out.
  /// Takes time in proportion to the pairs of pieces that are live together.
  [[nodiscard]] static std::optional<Nests> of(const Instance& items,
                                               const std::vector<double>& weights, Budget& budget);

  [[nodiscard]] Offsets item_offsets(const Offsets& nest_offsets) const;

  Instance instance;
  /// The bytes that the rectangles take, in each section of the items.
  std::vector<Bytes> loads;
  /// One for each item.
  std::vector<Place> places;
};

}  // namespace memplan::pack
