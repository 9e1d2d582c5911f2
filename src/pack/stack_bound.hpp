// A lower bound for items that use more bytes at other times than in the fullest section.
//
// The items in use there lie in some order. Each has to keep clear of the next at all times, which
// can leave bytes between them empty in this section. The least sum of those over all orders is a
// travelling salesman's tour, and no tour is cheaper than the best way to assign each item a
// successor (Dantzig, Fulkerson and Johnson, 1954). Any solution of that assignment's dual is a
// bound, so the Hungarian method may stop early. This holds for any alignment and fixed offsets.

#pragma once

#include "pack/budget.hpp"
#include "pack/instance.hpp"

namespace memplan::pack {

/// A height that no plan can beat, and at least `known`. Memory is quadratic in the items of that
/// section, and time up to cubic. With many thousands, it returns `known`.
[[nodiscard]] Bytes stack_bound(const Instance& instance, Bytes known, Budget& budget);

}  // namespace memplan::pack
