// Ways to lower the peak of one window of an order. None ever raises it.
//
// Both rely on one dominance rule. If a ready operator fits under the limit and leaves no more in
// use than there was, some best order runs it now: moved forward, it can only lower the cost of
// each operator that it passes, since it frees no less later and an input dies no later for it.

#pragma once

#include <functional>

#include "core/random.hpp"
#include "graph/sequence.hpp"
#include "pack/budget.hpp"

namespace memplan::graph {

/// Tries the present order and two depth-first ones, each with the rule applied, until the clock
/// expires. Linear time.
void improve_greedily(Sequence& sequence, OrderWindow window, Bytes enough, pack::Clock& clock);

/// Searches depth first over the sets of operators that have run, remembering those that fail, as
/// in Ahn et al., "Ordering Chaos" (MLSys 2020), and bisects on the limit. Stops at a peak of
/// `enough`, or after about `work`. Returns a peak that no order of the window can beat, which is 0
/// if nothing was proved. Branches are tried in the present order, or shuffled by `random` if that
/// is not null.
Bytes improve_exactly(Sequence& sequence, OrderWindow window, Bytes enough, pack::Work work,
                      pack::Budget& budget, Random* random);

/// Calls `visit` with each order of the window whose peak is at most `limit`, which `visit` may
/// lower. Returns whether it got through them all within the budget.
bool for_each_order(const Sequence& start, OrderWindow window, const Bytes& limit,
                    pack::Budget& budget, const std::function<void(const Order&)>& visit);

}  // namespace memplan::graph
