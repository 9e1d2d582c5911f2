// A planner for items that are thick at times and thin at others, on both sides of their middle.
//
// Two such items lie closest if one is thin whenever the other is thick. Placed one by one, few
// find room like that along their whole lives. Here items of similar size first line up on shelves,
// one after another in time and with their middles level. Each shelf is then chosen, from the
// largest that are left, to mesh with those below it.

#pragma once

#include <optional>

#include "core/random.hpp"
#include "pack/budget.hpp"
#include "pack/instance.hpp"

namespace memplan::pack {

/// The instance must have no fixed items. Time is up to quadratic in the items. Returns nothing if
/// the budget runs out.
[[nodiscard]] std::optional<Offsets> stack_shelves(const Instance& instance, Random& random,
                                                   Budget& budget);

}  // namespace memplan::pack
