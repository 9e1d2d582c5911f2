// Lowers all the high stretches of a long order, and not only its peak.
//
// The exact search stops once nothing passes the peak, which leaves the load just under it for long
// stretches. Those are slow to search again and hard to pack. This local search instead lowers the
// sum of the cubes by which the costs pass their mean. A move takes one operator to the far end of
// a short window, along with whatever in the window has to stay behind it or ahead of it.

#pragma once

#include "core/random.hpp"
#include "graph/sequence.hpp"
#include "pack/budget.hpp"

namespace memplan::graph {

/// Never raises the segment's peak. Ends when it gains little, or the budget runs out.
void level(Sequence& sequence, OrderWindow segment, Random& random, pack::Budget& budget);

}  // namespace memplan::graph
