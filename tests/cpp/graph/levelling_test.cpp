#include "graph/levelling.hpp"

#include <algorithm>
#include <string>
#include <vector>

#include "graph/oracles.hpp"

namespace memplan::test {
namespace {

/// Each operator reads two of sixteen recent tensors, and takes the place of one.
Graph tangled_graph(std::uint64_t seed, int operators) {
  Random random(seed);
  Builder builder;
  Names recent;
  for (int i = 0; i < 16; ++i) recent.push_back(builder.input("in" + std::to_string(i), {32}).name);
  for (int i = 0; i < operators; ++i) {
    const std::string other = recent[random.below(recent.size())];
    std::string& slot = recent[random.below(recent.size())];
    const std::string name = "t" + std::to_string(i);
    builder.op("Conv", {slot, other}, name, {random.between(1, 64)});
    slot = name;
  }
  return builder.returning(recent);
}

TEST(Levelling, KeepsTheOrderLegalAndItsCostsTrueAndNeverRaisesThePeak) {
  int lowered = 0;
  for (std::uint64_t seed = 0; seed < seeds(40); ++seed) {
    SCOPED_TRACE(seed);
    const Sharing level = levels.at(seed % levels.size());
    const Graph random = RandomGraph(seed, 120, seed % 8 == 0, seed % 3 == 0 ? 1 : 0).graph;
    const auto programs = program::resolve(random, {.sharing = level}, 1);
    const graph::Demand demand = graph::make_demand(programs[0], level, 1, {});
    graph::Sequence sequence(demand, programs[0].order);
    const Bytes before = sequence.peak(sequence.whole());
    Random moves(seed);
    pack::Budget budget(2'000'000);
    graph::level(sequence, sequence.whole(), moves, budget);

    ASSERT_TRUE(std::ranges::is_permutation(sequence.order(), programs[0].order));
    const graph::Sequence fresh(demand, sequence.order());
    for (std::size_t at = 0; at < fresh.order().size(); ++at) {
      ASSERT_EQ(sequence.cost(at), fresh.cost(at)) << at;
      for (const auto earlier : demand.tasks[fresh.order()[at]].predecessors)
        ASSERT_LT(fresh.position(earlier), at);
    }
    ASSERT_LE(fresh.peak(fresh.whole()), before);
    lowered += fresh.peak(fresh.whole()) < before ? 1 : 0;
  }
  EXPECT_GT(lowered, 20);
}

TEST(Levelling, LeavesFewOperatorsNearThePeakOfALongOrder) {
  const Graph tangle = tangled_graph(1, 3000);
  const auto programs = program::resolve(tangle, {}, 1);
  const graph::Demand demand = graph::make_demand(programs[0], Sharing::none, 1, {});
  graph::Sequence sequence(demand, programs[0].order);
  std::vector<Bytes> costs;
  for (std::size_t at = 0; at < 3000; ++at) costs.push_back(sequence.cost(at));
  std::ranges::sort(costs);
  const Bytes highest_tenth = costs[2700];

  Random moves(0);
  pack::Budget budget;
  graph::level(sequence, sequence.whole(), moves, budget);
  int still_higher = 0;
  for (std::size_t at = 0; at < 3000; ++at)
    still_higher += sequence.cost(at) > highest_tenth ? 1 : 0;
  EXPECT_LT(still_higher, 30);
}

}  // namespace
}  // namespace memplan::test
