#include "pack/greedy.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/arithmetic.hpp"
#include "core/sort.hpp"

namespace memplan::pack {
namespace {

template <typename LowestOffset>
std::optional<Offsets> place(const Instance& instance, const std::vector<ItemIndex>& order,
                             Occupancy::Fit fit, Occupancy& occupancy, Budget& budget,
                             Cutoff& cutoff, LowestOffset lowest_offset) {
  Offsets offsets(instance.items.size());
  occupancy.clear();
  if (instance.has_fixed) occupancy.insert_fixed_items();
  for (const ItemIndex i : order) {
    const Item& item = instance.items[i];
    offsets[i] = item.is_fixed() ? item.fixed : occupancy.find(item, fit, lowest_offset(i));
    if (!item.is_fixed()) occupancy.insert(item, offsets[i]);
    if (!budget.spend(occupancy.take_work()) || !cutoff.admits(offsets[i] + item.size)) {
      return std::nullopt;
    }
  }
  return offsets;
}

std::optional<Offsets> place_from_base(const Instance& instance,
                                       const std::vector<ItemIndex>& order, Occupancy::Fit fit,
                                       Budget& budget, Cutoff& cutoff) {
  Occupancy occupancy(instance);
  return place(instance, order, fit, occupancy, budget, cutoff,
               [&](ItemIndex) { return instance.base; });
}

std::vector<ItemIndex> hint_order(const Instance& instance, const Offsets& hints) {
  return sorted_indices(instance.items.size(), [&](ItemIndex i) {
    return hints[i] >= 0 ? hints[i] : (2 * max_bytes) - instance.items[i].size;
  });
}

}  // namespace

std::optional<Offsets> place_in_order(const Instance& instance, const std::vector<ItemIndex>& order,
                                      Occupancy::Fit fit, Occupancy& occupancy, Budget& budget) {
  Cutoff none;
  return place(instance, order, fit, occupancy, budget, none,
               [&](ItemIndex) { return instance.base; });
}

std::optional<Offsets> greedy_by_size(const Instance& instance, Occupancy::Fit fit, Budget& budget,
                                      Cutoff& cutoff) {
  const auto order =
      sorted_indices(instance.items.size(), [&](ItemIndex i) { return -instance.items[i].size; });
  return place_from_base(instance, order, fit, budget, cutoff);
}

std::optional<Offsets> greedy_by_bulk(const Instance& instance, Budget& budget) {
  const auto order = sorted_indices(instance.items.size(), [&](ItemIndex i) {
    const Item& item = instance.items[i];
    const double bulk =
        static_cast<double>(item.size) * std::sqrt(std::sqrt(item.upper - item.lower));
    return -std::bit_cast<std::int64_t>(bulk);
  });
  Cutoff none;
  return place_from_base(instance, order, Occupancy::Fit::lowest, budget, none);
}

std::optional<Offsets> greedy_latest_first(const Instance& instance, Budget& budget,
                                           Cutoff& cutoff) {
  const auto order = sorted_indices(instance.items.size(), [&](ItemIndex i) {
    return -((Step{instance.items[i].upper} * instance.sections) + instance.items[i].lower);
  });
  return place_from_base(instance, order, Occupancy::Fit::lowest, budget, cutoff);
}

std::optional<Offsets> keep_hints(const Instance& instance, const Offsets& hints, Budget& budget) {
  Occupancy occupancy(instance);
  Cutoff none;
  return place(
      instance, hint_order(instance, hints), Occupancy::Fit::lowest, occupancy, budget, none,
      [&](ItemIndex i) { return align_down(std::max(hints[i], instance.base), instance.quantum); });
}

std::optional<Offsets> follow_hints(const Instance& instance, const Offsets& hints,
                                    Budget& budget) {
  Occupancy occupancy(instance);
  auto sunk = place_in_order(instance, hint_order(instance, hints), Occupancy::Fit::lowest,
                             occupancy, budget);
  // Only where items interlock can one that sinks take the room that a later one needs.
  if (!sunk || !instance.has_overhangs) return sunk;
  auto kept = keep_hints(instance, hints, budget);
  return kept && instance.height(*kept) < instance.height(*sunk) ? kept : sunk;
}

}  // namespace memplan::pack
