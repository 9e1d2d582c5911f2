#include <gtest/gtest.h>

#include <stdexcept>
#include <thread>

#include "check/offsets.hpp"
#include "pack/generate.hpp"
#include "pack/search/parts.hpp"

namespace memplan::testing {
namespace {

/// Mixed alignments leave a gap to the bound that no search closes soon.
Problem stubborn_problem() { return scattered_problem(5, 400, {.alignment = true}); }

std::uint64_t fingerprint(const Plan& result) {
  std::uint64_t hash = mix(static_cast<std::uint64_t>(result.lower_bound_bytes));
  for (const Placement& placed : result.functions.at(0).buffers) {
    hash = mix(hash + static_cast<std::uint64_t>(placed.offset));
  }
  return hash;
}

TEST(Search, RefillsBoxesThatTheHeuristicsCannot) {
  int missed_by_heuristics = 0;
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    const Problem problem = without_hints(cut_box(seed, 150, 300, 1024));
    missed_by_heuristics += plan(problem, {.effort = 0}).arena_bytes > 1024 ? 1 : 0;
    EXPECT_EQ(plan(problem).arena_bytes, 1024) << seed;
  }
  EXPECT_GE(missed_by_heuristics, 6);
}

TEST(Search, MeetsPlantedPlansUnderEveryConstraint) {
  for (std::uint64_t seed = 0; seed < seeds(128); ++seed) {
    const Planted planted = planted_problem(seed, 40, Features::of(seed));
    const Plan result = plan(planted.problem, {.capacity = planted.bytes});
    EXPECT_LE(result.arena_bytes, planted.bytes) << seed;
  }
}

TEST(Search, InterlocksBuffersWithOverhangs) {
  // At one offset, A lies above B in the first step and below it in the last.
  const Problem problem{.buffers = {{.id = "A",
                                     .lower = 0,
                                     .upper = 3,
                                     .size = 8,
                                     .gaps = {{0, 1, 4, 8}, {1, 2}, {2, 3, 0, 2}}},
                                    {.id = "B",
                                     .lower = 0,
                                     .upper = 3,
                                     .size = 8,
                                     .gaps = {{0, 1, 0, 4}, {1, 2}, {2, 3, 2, 8}}}}};
  EXPECT_EQ(plan(problem).arena_bytes, 8);
}

TEST(Search, SplitsUnderBuffersThatSpanEverything) {
  const Problem problem{
      .buffers = {
          {"left", 0, 1, 5}, {"long", 0, 2, 3}, {"right", 1, 2, 4}, {"also left", 0, 1, 1}}};
  const auto pools = pack::split_by_pool(problem, 1);
  const pack::PoolInstance pool(pools[0]);
  pack::Offsets offsets = {0, 10, 0, 20};
  EXPECT_TRUE(pack::split_into_parts(pool.instance(), offsets, 0).empty());
  EXPECT_EQ(offsets, (pack::Offsets{3, 0, 3, 8}));
}

TEST(Search, StopsAtOnceWhenInterrupted) {
  int polls = 0;
  const std::thread::id caller = std::this_thread::get_id();
  const Options options{.time_limit = 1e6, .threads = 3, .interrupt = [&] {
                          EXPECT_EQ(std::this_thread::get_id(), caller);
                          return ++polls == 5;
                        }};
  const Plan result = plan(stubborn_problem(), options);
  EXPECT_TRUE(result.interrupted);
  EXPECT_EQ(polls, 5);
  EXPECT_TRUE(check::check_offsets(stubborn_problem(), result.functions[0]).empty());
}

TEST(Search, ReportsProgressAndPassesOnACallbacksException) {
  const Options options{
      .time_limit = 1e6, .threads = 2, .progress = [](const Progress& progress) {
        if (progress.best_bytes > progress.lower_bound_bytes && progress.elapsed_seconds > 0.05) {
          throw std::domain_error("enough");
        }
      }};
  EXPECT_THROW((void)plan(stubborn_problem(), options), std::domain_error);
}

TEST(Search, PassesOnAnInterruptsExceptionAfterItsThreadsEnd) {
  int polls = 0;
  const Options options{.time_limit = 1e6, .threads = 4, .interrupt = [&] {
                          if (++polls == 20) throw std::domain_error("enough");
                          return false;
                        }};
  EXPECT_THROW((void)plan(stubborn_problem(), options), std::domain_error);
}

TEST(Search, KeepsAValidHintedPlanOfAnySizeWithNoTime) {
  EXPECT_EQ(plan(cut_box(1, 20'000, 50'000, 1 << 20), {.time_limit = 0}).arena_bytes, 1 << 20);
}

// https://github.com/pytorch/executorch/pull/7926
TEST(Reports, ADeadBuffersSpaceTakesTwoSmallerOnes) {
  const Problem problem{.buffers = {{"big", 0, 1, 1024}, {"x", 1, 3, 512}, {"y", 1, 3, 512}}};
  const Plan result = plan(problem);
  EXPECT_EQ(result.arena_bytes, 1024);
  EXPECT_EQ(result.lower_bound_bytes, 1024);
  EXPECT_EQ(plan(problem, {.algorithms = {"executorch-greedy-no-overlap"}}).gap_bytes(), 512);
}

// https://github.com/google/minimalloc/issues/9
TEST(Reports, PinsHoldAndNoBudgetStillGivesAPlanButNoProof) {
  Problem problem = cut_box(3, 80, 400, 4096);
  for (std::size_t i = 0; i < problem.buffers.size(); i += 10) {
    problem.buffers[i].offset = problem.buffers[i].hint;
  }
  problem = without_hints(problem);
  for (const Options& options :
       {Options{.capacity = 4096, .time_limit = 0}, Options{.capacity = 4096, .effort = 0}}) {
    const FunctionPlan result = plan(problem, options).functions.at(0);
    EXPECT_EQ(result.status, Status::unknown);
    ASSERT_EQ(result.buffers.size(), problem.buffers.size());
    for (std::size_t i = 0; i < problem.buffers.size(); i += 10) {
      EXPECT_EQ(result.buffers[i].offset, problem.buffers[i].offset);
    }
  }
  EXPECT_EQ(plan(problem, {.capacity = 4096}).status, Status::optimal);
  EXPECT_EQ(plan(problem, {.capacity = 4095, .effort = 0}).status, Status::infeasible);
}

// https://github.com/apache/tvm/pull/10547
TEST(Reports, ASeedGivesTheSameBytesOnAnyNumberOfThreads) {
  for (const Problem& problem :
       {stubborn_problem(), without_hints(cut_box(2, 600, 900, 1 << 20)),
        scattered_problem(1, 150, {.fixed = true, .gaps = true, .overhangs = true})}) {
    const auto run = [&](int threads) {
      return fingerprint(plan(problem, {.effort = 0.03, .threads = threads, .seed = 7}));
    };
    const std::uint64_t expected = run(1);
    for (const int threads : {1, 2, 5, 16}) EXPECT_EQ(run(threads), expected) << threads;
  }
}

// The search takes nothing from the standard library that may differ between vendors. If a change
// to the search moves this value, update it; if a new compiler or platform does, that is a bug.
TEST(Reports, ASeedGivesTheSameBytesWithAnyCompiler) {
  const auto run = [](std::uint64_t seed) {
    return fingerprint(plan(stubborn_problem(), {.effort = 0.02, .seed = seed}));
  };
  EXPECT_EQ(run(7), 16912621055313955816ULL);
  EXPECT_NE(run(8), run(7));
}

}  // namespace
}  // namespace memplan::testing
