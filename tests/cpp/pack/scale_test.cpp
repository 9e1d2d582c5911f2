// Tables that are long, crowded or full of gaps, and the structures that keep them quick.

#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "core/sort.hpp"
#include "pack/generate.hpp"
#include "pack/item_tree.hpp"
#include "pack/prepared.hpp"
#include "pack/range_list.hpp"
#include "pack/search/fullest_first.hpp"
#include "pack/search/segments.hpp"
#include "pack/search/squeeze.hpp"

namespace memplan::testing {
namespace {

/// Boxes of random heights up to `height`, side by side. Each border is crossed by one buffer of
/// `link` bytes, so the plan in which those take turns at the bottom has `height + 2 * link`.
Problem linked_boxes(std::uint64_t seed, Step boxes, Bytes height, Bytes link) {
  constexpr Step width = 120;
  Random random(seed);
  Problem problem;
  for (Step k = 0; k < boxes; ++k) {
    const Bytes own = k == boxes / 2 ? height : height / 100 * random.between(60, 94);
    for (const Buffer& buffer : cut_box(random.next(), 60, width, own).buffers) {
      problem.buffers.push_back(
          {"", (k * width) + buffer.lower, (k * width) + buffer.upper, buffer.size});
    }
    problem.buffers.push_back({"", k * width, (k + 2) * width, link});
  }
  for (std::size_t i = 0; i < problem.buffers.size(); ++i)
    problem.buffers[i].id = std::to_string(i);
  return problem;
}

bool has_segments(const Problem& problem) {
  return pack::Segments::of(Prepared(problem).instance()).has_value();
}

TEST(Sort, MatchesAStableSortForKeysOfAnyWidth) {
  for (std::uint64_t seed = 0; seed < 64; ++seed) {
    Random random(seed);
    std::vector<std::int64_t> keys(random.below(seed % 8 == 0 ? 9000U : 300U));
    for (std::int64_t& key : keys) {
      key = static_cast<std::int64_t>((random.next() >> seed) << (seed % 3 == 0 ? seed / 2 : 0));
      if (random.one_in(4)) key = keys[random.below(keys.size())];
      if (seed % 5 == 0 && random.one_in(50)) key = std::numeric_limits<std::int64_t>::min();
    }
    std::vector<std::uint32_t> expected(keys.size());
    std::iota(expected.begin(), expected.end(), 0);
    std::ranges::stable_sort(expected, {}, [&](std::uint32_t i) { return keys[i]; });
    ASSERT_EQ(sorted_indices(keys), expected) << seed;
  }
}

TEST(RangeLists, HoldWhatWasAddedAndHideNoHole) {
  for (std::uint64_t seed = 0; seed < seeds(6); ++seed) {
    Random random(seed);
    std::vector<bool> taken(20'000);
    pack::RangeList list;
    for (int i = 0; i < 3000; ++i) {
      const Bytes length = random.between(1, i > 1500 && random.one_in(400) ? 3000 : 4);
      const Bytes begin = random.below(std::ssize(taken) - length);
      std::fill_n(taken.begin() + begin, length, true);
      list.add({begin, begin + length});
    }
    ASSERT_GT(list.chunk_count(), 3);
    std::vector<bool> held(taken.size());
    Bytes end = -1;
    for (std::size_t chunk = 0; chunk < list.chunk_count(); ++chunk) {
      for (const pack::Range range : list.chunk(chunk)) {
        ASSERT_GT(range.begin, end);
        ASSERT_EQ(list.chunk_above(range.begin), chunk);
        if (chunk > 0) {
          ASSERT_LE(list.next_chunk_with_hole(0, range.begin - end), chunk);
        }
        std::fill(held.begin() + range.begin, held.begin() + (end = range.end), true);
      }
    }
    ASSERT_EQ(held, taken) << seed;
  }
}

TEST(ItemTrees, FindWhatAPlainScanFinds) {
  for (std::uint64_t seed = 0; seed < seeds(12); ++seed) {
    Random random(seed);
    const Prepared prepared(cut_box(seed, 1 + random.below(400U), 200, 1 << 20));
    const pack::LeafOrder order(prepared.instance());
    pack::ItemTree tree(order);
    tree.assign([&](std::uint32_t) { return random.below(4U); });
    for (int query = 0; query < 300; ++query) {
      const auto changed = static_cast<std::uint32_t>(random.below(order.leaves.size()));
      if (tree.priority(changed) == pack::ItemTree::absent) {
        tree.insert(changed, 1 + random.below(9U));
      } else {
        tree.remove(changed);
      }
      const pack::Section lower = random.below(prepared.instance().sections);
      const pack::Section upper = lower + 1 + random.below(prepared.instance().sections - lower);
      std::optional<std::uint32_t> best;
      for (std::uint32_t leaf = 0; leaf < order.leaves.size(); ++leaf) {
        const bool is_inside =
            order.leaves[leaf].lower >= lower && order.leaves[leaf].upper <= upper;
        if (is_inside && tree.priority(leaf) > (best ? tree.priority(*best) : 0)) best = leaf;
      }
      ASSERT_EQ(tree.best_inside(lower, upper), best) << seed;
    }
  }
}

/// All live at once, and every other one fixed with a hole below it.
Problem half_fixed(std::uint64_t seed, std::size_t count) {
  Random random(seed);
  Problem problem;
  for (Bytes top = 0; problem.buffers.size() < count;) {
    Buffer& buffer = problem.buffers.emplace_back(
        Buffer{std::to_string(problem.buffers.size()), 0, 1, random.between(1, 4096)});
    if (problem.buffers.size() % 2 == 0) continue;
    buffer.offset = top + random.below(4000);
    top = *buffer.offset + buffer.size;
  }
  return problem;
}

TEST(ManyHoles, GreedyMembersFindTheHolesThatAPlainScanFinds) {
  const Problem problem = half_fixed(1, 1500);
  for (const bool tightest : {false, true}) {
    const Plan result =
        plan(problem, {.algorithms = {tightest ? "greedy-by-size" : "greedy-by-size-first-fit"}});
    std::map<Bytes, Bytes> ends;
    for (const Buffer& buffer : problem.buffers) {
      if (buffer.offset) ends[*buffer.offset] = *buffer.offset + buffer.size;
    }
    for (const auto i : sorted_indices(1500, [&](auto k) { return -problem.buffers[k].size; })) {
      const Buffer& buffer = problem.buffers[i];
      if (buffer.offset) continue;
      std::pair<Bytes, Bytes> best{max_bytes, ends.rbegin()->second};
      Bytes start = 0;
      for (const auto& [begin, end] : ends) {
        if (begin - start >= buffer.size)
          best = std::min(best, {tightest ? begin - start : 0, start});
        start = end;
      }
      ASSERT_EQ(result.functions[0].buffers[i].offset, best.second) << i;
      ends[best.second] = best.second + buffer.size;
    }
  }
}

TEST(ManyHoles, TheSuiteKeepsUpWithItsGreedyMembers) {
  const Problem problem = half_fixed(2, 50'000);
  const Bytes greedy = plan(problem, {.algorithms = {"greedy-by-size"}}).arena_bytes;
  EXPECT_LE(plan(problem, {.effort = 0}).arena_bytes, greedy);
}

TEST(Skyline, PutsABufferIntoAnothersGap) {
  const Problem problem{
      .buffers = {{.id = "outer", .lower = 0, .upper = 3, .size = 8, .gaps = {{1, 2, 0, 2}}},
                  {"early", 0, 1, 1},
                  {"inner", 1, 2, 7},
                  {"late", 2, 3, 1}}};
  EXPECT_EQ(plan(problem, {.algorithms = {"skyline"}, .effort = 0}).arena_bytes, 9);
}

TEST(Squeeze, MovesABufferWithManyCrowdedNeighboursInNearLinearWork) {
  constexpr Step count = 20'000;
  Random random(0);
  Problem problem{.buffers = {{"long", 0, count, 1}}};
  pack::Offsets offsets = {1 << 30};
  for (Step step = 0; step < count; ++step) {
    problem.buffers.push_back({std::to_string(step), step, step + 1, random.between(1, 50)});
    offsets.push_back(random.below(1000));
  }
  problem.buffers.push_back({"in its way", 0, 1, 1 << 29});
  offsets.push_back(1 << 29);
  const Prepared prepared(problem);
  pack::Squeeze squeeze(prepared.instance(), 0);
  squeeze.press(offsets, 0);
  pack::Budget budget(100'000'000);
  while (!squeeze.sweep(budget)) ASSERT_FALSE(budget.exhausted());
  EXPECT_FALSE(budget.exhausted());
  EXPECT_LT(prepared.instance().height(squeeze.offsets()), 1 << 30);
  prepared.expect_valid(squeeze.offsets());
}

TEST(LongTables, AreNotCutThroughTheMiddleOfARepeat) {
  // In each repeat, 100 buffers live through two humps of 400 more and the lull between them.
  constexpr Step period = 6000;
  Problem problem;
  const auto add = [&](Step lower, Step upper) {
    problem.buffers.push_back({std::to_string(problem.buffers.size()), lower, upper, 1});
  };
  for (Step start = 0; start < 6 * period; start += period) {
    add(start, start + period + 10);
    for (Step k = 0; k < 100; ++k) add(start + k, start + period - k);
    for (Step k = 0; k < 400; ++k) {
      for (const Step hump : {start + 1500, start + 4500}) add(hump - k - 800, hump + k + 800);
    }
    for (Step k = 0; k < period; k += 2) add(start + k, start + k + 1);
  }
  const Prepared prepared(problem);
  const pack::Segments segments = pack::Segments::of(prepared.instance()).value();
  EXPECT_EQ(segments.count(), 6);
}

TEST(LongTables, KeepBuffersFromTheFullestRepeatOutOfTheWayOfTheNext) {
  // Each repeat is a stack that grows and shrinks, with a large buffer on top. Ten small buffers
  // start while the first stack shrinks, and outlive the second one's large buffer.
  constexpr Step depth = 200;
  constexpr Step period = (2 * depth) + 1;
  constexpr Bytes load = (10 * depth) + 2000 + 1;
  Problem problem;
  const auto add = [&](Step lower, Step upper, Bytes size) {
    problem.buffers.push_back({std::to_string(problem.buffers.size()), lower, upper, size});
  };
  for (Step k = 1; k <= 10; ++k) add(period - (15 * k), period + depth + k, 1);
  for (Step start = 0; start < 12 * period; start += period) {
    add(start + depth, start + depth + 1, start == 0 ? 2000 : 1700);
    for (Step k = 0; k < depth; ++k) add(start + k, start + period - k, 10);
    for (Step k = 0; k < period; ++k) add(start + k, start + k + 1, 1);
  }
  const Prepared prepared(problem);
  const pack::Segments segments = pack::Segments::of(prepared.instance()).value();
  pack::Offsets apart;
  for (Bytes k = 0; k < std::ssize(problem.buffers); ++k) apart.push_back(k * load);
  const Options options;
  pack::Clock clock(options);
  pack::PortfolioSettings settings;
  settings.members = {pack::Member::skyline};
  settings.work = 100'000'000;
  pack::LongPlan long_plan(prepared.instance(), segments, apart, load, settings, clock);
  pack::plan_fullest_first(long_plan, load, 1);
  EXPECT_EQ(long_plan.height(), load);
  const pack::Offsets offsets = std::move(long_plan).result().offsets;
  for (std::size_t k = 0; k < 10; ++k) EXPECT_GE(offsets[k], load - 10) << k;
  prepared.expect_valid(offsets);
}

TEST(LongTables, ThatAreEquallyFullAllAlongAreSqueezed) {
  Random random(1);
  Problem problem;
  std::vector<std::size_t> live;
  for (Step step = 0; step < 6000; ++step) {
    // Each buffer takes the place of one of 30 that are live, and has nearly its size.
    const std::size_t slot = step < 30 ? live.size() : random.below(live.size());
    if (slot == live.size()) live.emplace_back();
    if (step >= 30) problem.buffers[live[slot]].upper = step + 1;
    live[slot] = problem.buffers.size();
    problem.buffers.push_back({std::to_string(step), step, 6001, random.between(50, 100)});
  }
  ASSERT_TRUE(has_segments(problem));
  const Bytes unsqueezed =
      plan(problem, {.algorithms = {"skyline", "exact"}, .effort = 0.2}).arena_bytes;
  EXPECT_LT(plan(problem, {.effort = 0.2}).arena_bytes, unsqueezed);
}

TEST(LongTables, ReachTheBoundWhereOneWindowIsTight) {
  for (std::uint64_t seed = 0; seed < seeds(3); ++seed) {
    const Problem problem = linked_boxes(seed, 90, 100'000, 50);
    ASSERT_TRUE(has_segments(problem));
    ASSERT_GT(plan(problem, {.effort = 0}).arena_bytes, 100'100) << seed;
    EXPECT_EQ(plan(problem).arena_bytes, 100'100) << seed;
  }
}

// plan() throws if a plan is invalid or beats its own bound.
TEST(LongTables, ImproveUnderEveryConstraintAndOnAnyNumberOfThreads) {
  int improved = 0;
  for (std::uint64_t seed = 0; seed < seeds(12); ++seed) {
    const Problem problem = scattered_problem(seed, 5200, Features::of(11 * seed));
    ASSERT_TRUE(has_segments(problem));
    const Plan result = plan(problem, {.effort = 0.02, .threads = 1});
    improved += result.arena_bytes < plan(problem, {.effort = 0}).arena_bytes ? 1 : 0;
    const Plan again = plan(problem, {.effort = 0.02, .threads = 3});
    EXPECT_TRUE(std::ranges::equal(result.functions[0].buffers, again.functions[0].buffers, {},
                                   &Placement::offset, &Placement::offset))
        << seed;
  }
  EXPECT_GE(improved, 9);
}

TEST(LongTables, NoBoundPassesAPlantedPlan) {
  for (std::uint64_t seed = 0; seed < seeds(6); ++seed) {
    // Planted boxes of 48 units that overlap in time, and so take turns on two levels.
    Problem problem;

    for (Step k = 0; k < 150; ++k) {
      Features features = Features::of(13 * seed);
      features.base = false;
      Problem box =
          planted_problem((1000 * seed) + static_cast<std::uint64_t>(k), 40, features).problem;
      problem.pools = box.pools;
      for (Buffer& buffer : box.buffers) {
        buffer.id = std::to_string(problem.buffers.size());
        buffer.lower += 20 * k;
        buffer.upper += 20 * k;
        for (Gap& gap : buffer.gaps)
          gap = {gap.lower + (20 * k), gap.upper + (20 * k), gap.used_begin, gap.used_end};
        if (buffer.offset) *buffer.offset += (k % 2) * 48 * box.pools[0].alignment;
        problem.buffers.push_back(buffer);
      }
    }
    ASSERT_TRUE(has_segments(problem));
    EXPECT_LE(plan(problem, {.effort = 0.03}).lower_bound_bytes,
              2 * 48 * problem.pools[0].alignment)
        << seed;
  }
}

TEST(LongTables, AnInterruptAtAnyMomentLeavesAValidPlan) {
  const Problem problem = scattered_problem(3, 6000, {.alignment = true, .gaps = true});
  for (const int polls : {1, 2, 4, 9, 20}) {
    int left = polls;
    EXPECT_TRUE(
        plan(problem, {.time_limit = 1e6, .interrupt = [&] { return --left == 0; }}).interrupted);
  }
}

}  // namespace
}  // namespace memplan::testing
