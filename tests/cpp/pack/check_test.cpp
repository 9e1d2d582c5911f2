#include <gmock/gmock.h>

#include <deque>
#include <set>
#include <span>

#include "check/claims.hpp"
#include "check/offsets.hpp"
#include "pack/generate.hpp"

namespace memplan::testing {
namespace {

FunctionPlan at_offsets(const Problem& problem, const std::vector<Bytes>& offsets) {
  FunctionPlan result;
  for (const Buffer& buffer : problem.buffers) {
    result.buffers.push_back(
        {buffer.id, buffer.pool, offsets.at(result.buffers.size()), buffer.size});
  }
  return result;
}

std::string faults(const Problem& problem, const FunctionPlan& placed, Bytes alignment = 1) {
  std::string text;
  for (const Violation& violation : check::check_offsets(problem, placed, alignment))
    text += violation.message;
  return text;
}

/// Marks every byte of every step.
bool has_shared_byte(const Problem& problem, const FunctionPlan& placed) {
  std::set<std::pair<Step, Bytes>> taken;
  for (std::size_t i = 0; i < problem.buffers.size(); ++i) {
    const Buffer& buffer = problem.buffers[i];
    for (Step step = buffer.lower; step < buffer.upper; ++step) {
      for (Bytes byte = 0; byte < buffer.size; ++byte) {
        const bool unused =
            std::any_of(buffer.gaps.begin(), buffer.gaps.end(), [&](const Gap& gap) {
              return gap.lower <= step && step < gap.upper &&
                     (byte < gap.used_begin || byte >= gap.used_end);
            });
        if (!unused && !taken.emplace(step, placed.buffers[i].offset + byte).second) return true;
      }
    }
  }
  return false;
}

const Problem two_buffers{.buffers = {{"a", 0, 2, 8}, {"b", 1, 3, 8}}};

TEST(Check, NamesBothBuffersTheBytesAndTheStep) {
  const std::vector<Violation> violations =
      check::check_offsets(two_buffers, at_offsets(two_buffers, {0, 7}));
  ASSERT_EQ(violations.size(), 1);
  EXPECT_EQ(violations[0].message, R"(buffers "a" and "b" overlap in bytes [7, 8) at step 1)");
  EXPECT_THAT(violations[0].buffers, ::testing::ElementsAre("a", "b"));
  EXPECT_EQ(faults(two_buffers, at_offsets(two_buffers, {0, 8})), "");
}

TEST(Check, RejectsEachKindOfCorruption) {
  Problem problem = two_buffers;
  problem.pools = {{.base = 4, .padding = 2, .alignment = 2}};
  problem.buffers[0].offset = 4;
  const FunctionPlan good = plan(problem).functions.at(0);
  ASSERT_EQ(faults(problem, good), "");
  const auto expect_fault = [&](const char* fault, void (*corrupt)(FunctionPlan&)) {
    FunctionPlan bad = good;
    corrupt(bad);
    EXPECT_THAT(faults(problem, bad), ::testing::HasSubstr(fault));
  };
  expect_fault("\"b\" has no offset", [](FunctionPlan& p) { p.buffers.pop_back(); });
  expect_fault("placed twice", [](FunctionPlan& p) { p.buffers.push_back(p.buffers[0]); });
  expect_fault("not in the problem", [](FunctionPlan& p) { p.buffers.push_back({"c"}); });
  expect_fault("negative", [](FunctionPlan& p) { p.buffers[1].offset = -8; });
  expect_fault("past the limit", [](FunctionPlan& p) { p.buffers[1].offset = INT64_MAX; });
  expect_fault("is fixed at 4", [](FunctionPlan& p) { p.buffers[0].offset = 20; });
  expect_fault("below the pool's base", [](FunctionPlan& p) { p.buffers[0].offset = 0; });
  expect_fault("alignment 2", [](FunctionPlan& p) { ++p.buffers[1].offset; });
  expect_fault("belongs in", [](FunctionPlan& p) { p.buffers[1].pool = "other"; });
  expect_fault("but needs 8", [](FunctionPlan& p) { --p.buffers[1].size; });
  expect_fault("needs 22 bytes of pool", [](FunctionPlan& p) { --p.pools[0].bytes; });
  expect_fault("has no room", [](FunctionPlan& p) { --p.arena_bytes; });
  EXPECT_THAT(faults(problem, good, 8), ::testing::HasSubstr("alignment 8"));
}

TEST(Check, MatchesBuffersInAnyOrder) {
  FunctionPlan placed = at_offsets(two_buffers, {0, 8});
  std::swap(placed.buffers[0], placed.buffers[1]);
  EXPECT_EQ(faults(two_buffers, placed), "");
}

TEST(Check, KeepsObjectsWholeAndConsistent) {
  Problem problem{.buffers = {{"a", 0, 1, 8}, {"b", 1, 2, 4}}};
  FunctionPlan placed = at_offsets(problem, {0, 4});
  EXPECT_EQ(faults(problem, placed), "");
  placed.buffers[0].object = 0;
  placed.buffers[1].object = 1;
  EXPECT_THAT(faults(problem, placed), ::testing::HasSubstr("not their object"));
  problem.pools = {{.whole_objects = true}};
  EXPECT_THAT(faults(problem, placed), ::testing::HasSubstr("from different offsets"));
  placed.buffers[1] = {"b", default_pool, 8, 4, 1, 2, 0};
  EXPECT_THAT(faults(problem, placed), ::testing::HasSubstr("in one whole object"));
}

TEST(Check, FindsTheLowestClashAmongThousandsOfClaims) {
  for (std::uint64_t seed = 0; seed < seeds(4); ++seed) {
    Random random(seed);
    check::LatestClaims latest;
    std::deque<check::Claim> claims;
    std::vector<const check::Claim*> holders(8000);
    int clashes = 0;
    for (Step step = 0; step < 20'000; ++step) {
      // Now and then all have ended, and a claim sweeps many rows away.
      const Bytes length = random.between(1, step % 4000 < 3 || random.one_in(200) ? 5000 : 5);
      const Bytes begin = random.below(std::ssize(holders) - length + 1);
      const Step upper = std::min(step + random.between(1, 1500), ((step / 4000) + 1) * 4000);
      const auto bytes = std::span(holders).subspan(std::size_t(begin), std::size_t(length));
      const auto held = std::ranges::find_if(
          bytes, [&](const check::Claim* holder) { return holder && holder->upper > step; });
      const check::Claim& claim = claims.emplace_back(
          check::Claim{step, length > 5 ? step + 1 : upper, begin, begin + length, nullptr});
      ASSERT_EQ(latest.add(claim), held == bytes.end() ? nullptr : *held) << seed << " " << step;
      if (held == bytes.end()) std::ranges::fill(bytes, &claim);
      clashes += held == bytes.end() ? 0 : 1;
    }
    EXPECT_THAT(clashes, ::testing::AllOf(::testing::Gt(2000), ::testing::Lt(18'000)));
  }
}

TEST(Check, AgreesWithAMapOfEveryByteOnCorruptedPlans) {
  int rejected = 0;
  for (std::uint64_t seed = 0; seed < seeds(400); ++seed) {
    const Problem problem =
        planted_problem(seed, 12, {.gaps = seed % 2 == 1, .overhangs = seed % 4 == 3}).problem;
    FunctionPlan placed = plan(problem, {.effort = 0}).functions.at(0);
    ASSERT_FALSE(has_shared_byte(problem, placed)) << seed;
    Random random(seed);
    placed.pools.clear();
    for (Placement& placement : placed.buffers) placement.object.reset();
    placed.buffers[random.below(placed.buffers.size())].offset = random.below(placed.arena_bytes);
    const bool is_corrupt = has_shared_byte(problem, placed);
    ASSERT_EQ(!check::check_offsets(problem, placed).empty(), is_corrupt) << seed;
    rejected += is_corrupt ? 1 : 0;
  }
  EXPECT_GT(rejected, 200);
}

}  // namespace
}  // namespace memplan::testing
