// The two bounds for buffers with gaps.

#include <gtest/gtest.h>

#include <algorithm>
#include <optional>
#include <string>

#include "pack/brute_force.hpp"
#include "pack/clique_bound.hpp"
#include "pack/generate.hpp"
#include "pack/prepared.hpp"
#include "pack/stack_bound.hpp"

namespace memplan::testing {
namespace {

Bytes clique_height(const Problem& problem) {
  pack::Budget budget;
  return pack::clique_bound(Prepared(problem).instance(), 0, max_bytes, budget);
}

TEST(CliqueBound, AddsUpBuffersThatMeetOnlyInPairs) {
  for (const Gap rest : {Gap{1, 2}, Gap{1, 2, 0, 1}, Gap{1, 2, 9, 10}}) {
    const Problem problem{
        .buffers = {{"a", 0, 2, 10},
                    {"b", 1, 3, 10},
                    {.id = "c", .lower = 0, .upper = 3, .size = 10, .gaps = {rest}}}};
    EXPECT_LE(plan(problem, {.effort = 0}).lower_bound_bytes, 21);
    EXPECT_EQ(clique_height(problem), 30);
  }
}

TEST(CliqueBound, NeverPassesBruteForce) {
  int above_the_load = 0;
  for (std::uint64_t seed = 0; seed < seeds(1500); ++seed) {
    const Problem problem = tiny_problem(seed, Features::of(seed | 8U));
    const std::optional<Bytes> optimum = BruteForce(problem).optimum();
    if (!optimum) continue;
    const Bytes bytes = clique_height(problem) + problem.pools[0].padding;
    ASSERT_LE(bytes, *optimum) << seed;
    above_the_load += bytes > plan(problem, {.effort = 0}).lower_bound_bytes ? 1 : 0;
  }
  EXPECT_GT(above_the_load, 5);
}

Bytes stack_height(const Problem& problem, pack::Work work = pack::unlimited_work) {
  pack::Budget budget(work);
  return pack::stack_bound(Prepared(problem).instance(), 0, budget);
}

TEST(StackBound, CountsTheBytesBetweenNeighbours) {
  // Each uses its middle half in step 6, and all of its bytes in a step of its own.
  Problem problem;
  for (Step k = 0; k < 5; ++k) {
    problem.buffers.push_back({.id = std::to_string(k),
                               .lower = -1,
                               .upper = 7,
                               .size = 8,
                               .gaps = {{-1, k, 2, 6}, {k + 1, 7, 2, 6}}});
  }
  EXPECT_EQ(plan(problem, {.effort = 0}).lower_bound_bytes, 24);
  EXPECT_EQ(stack_height(problem), 32);
  EXPECT_EQ(plan(problem).arena_bytes, 32);
}

/// A tiny problem whose buffers are all live together, and at most steps use all but their edges.
Problem tiny_stack(std::uint64_t seed) {
  Problem problem = tiny_problem(seed, Features::of(seed & ~std::uint64_t{8}));
  problem.buffers.resize(std::min<std::size_t>(problem.buffers.size(), 4));
  Random random(~seed);
  for (Buffer& buffer : problem.buffers) {
    buffer.lower = random.between(0, 1);
    buffer.upper = random.between(4, 5);
    buffer.size = random.between(3, 5);
    for (Step step = buffer.lower; step < buffer.upper; ++step) {
      if (random.one_in(4)) continue;
      buffer.gaps.push_back(
          {step, step + 1, random.between(0, 2), buffer.size - random.between(0, 1)});
    }
  }
  return problem;
}

TEST(StackBound, NeverPassesBruteForceHoweverEarlyItStops) {
  int above_the_load = 0;
  for (std::uint64_t seed = 0; seed < seeds(1500); ++seed) {
    const Problem problem = tiny_stack(seed);
    const std::optional<Bytes> optimum = BruteForce(problem).optimum();
    if (!optimum) continue;
    const Bytes height = stack_height(problem);
    ASSERT_LE(height + problem.pools[0].padding, *optimum) << seed;
    ASSERT_LE(stack_height(problem, static_cast<pack::Work>(seed % 400)), height) << seed;
    above_the_load +=
        height + problem.pools[0].padding > plan(problem, {.effort = 0}).lower_bound_bytes ? 1 : 0;
  }
  EXPECT_GT(above_the_load, 100);
}

TEST(StackBound, NeverPassesAPlanOfManyBuffers) {
  for (std::uint64_t seed = 0; seed < seeds(64); ++seed) {
    const Planted planted = planted_problem(seed, 200, Features::of(seed | 24U));
    ASSERT_LE(stack_height(planted.problem), planted.bytes) << seed;
  }
}

}  // namespace
}  // namespace memplan::testing
