// Finds an order with a low peak, and a bound on the peak of every order.
//
// A narrow point is an operator that every other one must precede or follow. Narrow points cut the
// order into segments whose peaks are independent, and these are taken from the highest down. Each
// gets the greedy orders, a long one is levelled (levelling.hpp), and then come exact searches of
// ever wider windows around its peak, the last of which is the whole segment if that is short
// enough. Segments that lie below the peak already reached are left as they are. The bound is the
// highest of those searches' proofs, and of the minimum cuts at the highest operators
// (cut_bound.hpp).

#pragma once

#include "graph/sequence.hpp"
#include "pack/budget.hpp"

namespace memplan::graph {

struct RatedOrder {
  Order order{};
  /// In Demand's rounded bytes.
  Bytes peak = 0;
  /// No order that was considered has a smaller arena.
  Bytes lower_bound = 0;
  /// No order that was considered has a lower peak.
  bool is_best = false;
};

/// Considers only `order`.
[[nodiscard]] RatedOrder assess(const Demand& demand, const Order& order);

/// Considers all orders, and returns none with a higher peak than `start`. With no work allowed,
/// only the greedy orders are tried. A `seed` other than 0 varies the search.
[[nodiscard]] RatedOrder reorder(const Demand& demand, const Order& start, pack::Work work,
                                 pack::Clock& clock, std::uint64_t seed);

/// Moves the idle operators to the front. Returns the window of the others.
OrderWindow hoist_idle(const Demand& demand, Order& order);

}  // namespace memplan::graph
