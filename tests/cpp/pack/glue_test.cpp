// Blocks, nests and shelves: any plan of them must be a plan of their buffers.

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "pack/bounds.hpp"
#include "pack/generate.hpp"
#include "pack/glue/block_tree.hpp"
#include "pack/glue/nests.hpp"
#include "pack/glue/shelves.hpp"
#include "pack/prepared.hpp"
#include "pack/skyline.hpp"

namespace memplan::testing {
namespace {

pack::BlockTree grown_tree(const pack::Instance& instance, Bytes height, bool has_holes) {
  pack::BlockTree tree(instance, height, has_holes);
  Random random(0);
  pack::Budget budget;
  while (tree.grow(random, budget)) {
  }
  return tree;
}

pack::Offsets any_plan(const pack::Instance& instance) {
  pack::Budget budget;
  return pack::Skyline(instance, 0).build(budget).value();
}

TEST(BlockTrees, GlueAPinwheelThatLacksAnyOneOfItsFive) {
  const std::vector<Buffer> wheel = {{"left", 0, 2, 70},
                                     {"top", 2, 6, 23},
                                     {"centre", 2, 4, 47},
                                     {"bottom", 0, 4, 31},
                                     {"right", 4, 6, 78}};
  for (std::size_t missing = 0; missing <= wheel.size(); ++missing) {
    // A chain of small buffers keeps the steps apart.
    Problem problem{.buffers = wheel};
    if (missing < wheel.size())
      problem.buffers.erase(problem.buffers.begin() + std::ptrdiff_t(missing));
    for (Step step = 0; step < 6; ++step)
      problem.buffers.push_back({std::to_string(step), step, step + 1, 1, 1, default_pool, 0});
    const Prepared prepared(problem);
    const pack::Instance top = grown_tree(prepared.instance(), 102, true).layer(0).instance;
    ASSERT_EQ(top.items.size(), 7) << missing;
    EXPECT_EQ(top.items.back().size, 101) << missing;
  }
}

TEST(BlockTrees, GlueLargeBoxesOfPinwheelsBackTogether) {
  for (std::uint64_t seed = 0; seed < seeds(8); ++seed) {
    const Prepared prepared(cut_box(seed, 400, 1 << 20, 1 << 20));
    EXPECT_LT(grown_tree(prepared.instance(), 1 << 20, false).layer(0).nodes.size(), 100) << seed;
  }
}

TEST(BlockTrees, GiveValidPlansFromEveryLayerAndKeepHolesWithinTheHeight) {
  int with_holes = 0;
  for (std::uint64_t seed = 0; seed < seeds(64); ++seed) {
    SCOPED_TRACE(seed);
    Features features = Features::of(seed);
    features.overhangs = false;
    const Planted planted = planted_problem(seed, 80, features);
    const Prepared prepared(planted.problem);
    const pack::Instance& items = prepared.instance();
    const pack::BlockTree tree = grown_tree(items, planted.bytes, seed % 3 != 0);
    const pack::BlockTree full = grown_tree(items, planted.bytes, false);
    with_holes += tree.layer(0).nodes.size() < full.layer(0).nodes.size() ? 1 : 0;
    for (const std::size_t size : {0U, 30U, 50U, 1000U}) {
      const pack::BlockTree::Layer layer = tree.layer(size);
      ASSERT_GE(layer.nodes.size(), std::min(size, items.items.size()));
      const Bytes load = std::ranges::max(pack::section_loads(layer.instance));
      ASSERT_LT(items.base + load, planted.bytes + items.quantum);

      const pack::Offsets blocks = any_plan(layer.instance);
      pack::Offsets offsets = tree.unfold(layer, blocks);
      offsets.resize(items.items.size());
      prepared.expect_valid(offsets);
      ASSERT_EQ(items.height(offsets), layer.instance.height(blocks));
    }
  }
  EXPECT_GT(with_holes, 20);
}

TEST(BlockTrees, SoonFindThatNothingStandsOutWhereEveryLifetimeOccurs) {
  Random random(0);
  Problem problem;
  for (int i = 0; i < 1000; ++i) {
    const Step lower = random.below(30);
    const Step upper = random.between(lower + 1, 30);
    problem.buffers.push_back({std::to_string(i), lower, upper, random.between(1, 100)});
  }
  const Prepared prepared(problem);
  pack::Budget budget;
  EXPECT_FALSE(pack::BlockTree(prepared.instance(), 1 << 20, true).grow(random, budget));
  EXPECT_LT(budget.spent(), 100'000 * 1000);
}

TEST(Search, RefillsLargeBoxesWithHoles) {
  constexpr Bytes height = 1 << 20;
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    Problem problem = without_hints(cut_box(seed, 500, 1 << 20, height));
    Random random(seed);
    std::erase_if(problem.buffers, [&](const Buffer&) { return random.one_in(12); });
    ASSERT_GT(plan(problem, {.effort = 0}).arena_bytes, height) << seed;
    EXPECT_LE(plan(problem, {.capacity = height}).arena_bytes, height) << seed;
  }
}

TEST(Nests, HideGuestsOverAndUnderTheirHost) {
  const Prepared prepared(
      {.buffers = {{.id = "host", .lower = 0, .upper = 5, .size = 16, .gaps = {{1, 4, 6, 8}}},
                   {"large", 1, 4, 8},
                   {"small", 1, 4, 6},
                   {"first", 0, 1, 1},
                   {"last", 4, 5, 1}}});
  pack::Budget budget;
  const std::vector<double> weights(prepared.instance().sections, 1);
  const pack::Nests nests = pack::Nests::of(prepared.instance(), weights, budget).value();
  EXPECT_EQ(nests.instance.items.size(), 3);
  EXPECT_EQ(nests.instance.items[0].size, 16);
  prepared.expect_valid(nests.item_offsets(any_plan(nests.instance)));
}

/// Long buffers that mostly use only half of their bytes, which start this many quarters up.
Problem mostly_half_used(Bytes quarters) {
  Random random(1);
  Problem problem;
  for (int i = 0; i < 3000; ++i) {
    const Step lower = random.below(3000);
    const Step life = random.between(150, 750);
    const Bytes size = 64 * random.between(1, 64);
    const Gap gap{lower + random.between(1, life / 8), lower + life - random.between(1, life / 8),
                  size / 4 * quarters, size / 4 * (quarters + 2)};
    problem.buffers.push_back({.id = std::to_string(i),
                               .lower = lower,
                               .upper = lower + life,
                               .size = size,
                               .gaps = {gap}});
  }
  return problem;
}

TEST(Search, NestsLongBuffersThatMostlyUseHalfTheirBytes) {
  const Problem problem = mostly_half_used(0);
  const Bytes unnested = plan(problem, {.algorithms = {"skyline"}, .effort = 0.1}).arena_bytes;
  EXPECT_LT(plan(problem, {.effort = 0.2}).arena_bytes, unnested / 100 * 92);
}

TEST(Search, MeshesLongBuffersThatMostlyUseTheirMiddleHalf) {
  const Plan result = plan(mostly_half_used(1), {.effort = 0.3});
  EXPECT_LT(result.arena_bytes, result.lower_bound_bytes / 100 * 125);
}

TEST(Shelves, AreValidForAnyShapesAndAlignments) {
  for (std::uint64_t seed = 0; seed < seeds(200); ++seed) {
    Features features = Features::of(seed);
    features.fixed = false;
    const Prepared prepared(scattered_problem(seed, 80, features));
    Random random(seed);
    pack::Budget budget;
    prepared.expect_valid(pack::stack_shelves(prepared.instance(), random, budget).value());
  }
}

}  // namespace
}  // namespace memplan::testing
