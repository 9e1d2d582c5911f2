// A wrong "optimal" or "infeasible" is the worst fault there can be, so the searches are compared
// with brute force, with each other, and with plans that are known to exist.

#include <gtest/gtest.h>

#include "pack/bounds.hpp"
#include "pack/brute_force.hpp"
#include "pack/exact/pair_search.hpp"
#include "pack/exact/valley_search.hpp"
#include "pack/generate.hpp"
#include "pack/host_planners.hpp"
#include "pack/prepared.hpp"
#include "pack/search/worker.hpp"

namespace memplan::testing {
namespace {

using pack::Outcome;
using pack::PruningRules;

Outcome decide(const Prepared& prepared, pack::ExactSearch& search, Bytes height,
               std::int64_t failures = 5000) {
  pack::Budget budget;
  search.aim(height, {});
  const Outcome outcome = search.run(failures, budget);
  if (outcome == Outcome::found) {
    EXPECT_LE(prepared.instance().height(search.offsets()), height);
    prepared.expect_valid(search.offsets());
  }
  return outcome;
}

/// All rules, none, each one off, and each one alone.
std::vector<PruningRules> rule_sets() {
  const PruningRules none{false, false, false, false, false, false};
  std::vector<PruningRules> sets = {{}, none};
  for (const auto rule : {&PruningRules::basins, &PruningRules::backjumping, &PruningRules::support,
                          &PruningRules::holes, &PruningRules::symmetry, &PruningRules::spanning}) {
    sets.emplace_back().*rule = false;
    sets.emplace_back(none).*rule = true;
  }
  return sets;
}

/// Both searches, and the first under every set of rules.
std::vector<std::unique_ptr<pack::ExactSearch>> searches(const pack::Instance& instance,
                                                         std::uint64_t seed) {
  std::vector<std::unique_ptr<pack::ExactSearch>> all;
  all.push_back(std::make_unique<pack::PairSearch>(instance, seed));
  for (const PruningRules& rules : rule_sets()) {
    if (instance.has_overhangs) break;
    all.push_back(
        std::make_unique<pack::ValleySearch>(instance, seed, std::vector<double>{}, rules));
  }
  return all;
}

TEST(Exact, PlansMatchBruteForce) {
  int above_heuristics_bound = 0;
  for (std::uint64_t seed = 0; seed < seeds(3000); ++seed) {
    SCOPED_TRACE(seed);
    const Problem problem = tiny_problem(seed, Features::of(seed));
    const std::optional<Bytes> optimum = BruteForce(problem).optimum();
    const Plan best = plan(problem, {.threads = 1, .seed = seed});
    ASSERT_EQ(best.status, optimum ? Status::optimal : Status::infeasible);
    if (!optimum) continue;
    ASSERT_EQ(best.arena_bytes, *optimum);
    ASSERT_EQ(plan(problem, {.algorithms = {"exact"}}).arena_bytes, *optimum);
    ASSERT_EQ(plan(problem, {.capacity = *optimum}).arena_bytes, *optimum);
    if (*optimum > 0) {
      ASSERT_EQ(plan(problem, {.capacity = *optimum - 1}).status, Status::infeasible);
    }
    above_heuristics_bound += plan(problem, {.effort = 0}).lower_bound_bytes < *optimum ? 1 : 0;
  }
  EXPECT_GT(above_heuristics_bound, 100) << "these problems hardly need a proof";
}

TEST(Exact, EverySetOfRulesMatchesBruteForce) {
  for (std::uint64_t seed = 0; seed < seeds(2000); ++seed) {
    SCOPED_TRACE(seed);
    const Prepared prepared(tiny_problem(seed + 1'000'000'000, Features::of(seed)));
    const std::optional<Bytes> optimum = BruteForce(prepared.problem).optimum();
    if (!optimum) continue;
    const Bytes height = *optimum - prepared.problem.pools[0].padding;
    if (height == prepared.pool.idle_height()) continue;
    ASSERT_LE(pack::lower_bound(prepared.instance()), height);
    for (const auto& search : searches(prepared.instance(), seed)) {
      ASSERT_EQ(decide(prepared, *search, height, 10'000'000), Outcome::found);
      ASSERT_EQ(decide(prepared, *search, height - 1, 10'000'000), Outcome::impossible);
    }
  }
}

TEST(Exact, NeverRefutesAPlanThatExists) {
  std::uint64_t found = 0;
  std::uint64_t runs = 0;
  for (std::uint64_t seed = 0; seed < seeds(320); ++seed) {
    SCOPED_TRACE(seed);
    const Planted planted = planted_problem(seed, 8 + (seed % 23), Features::of(seed));
    const Prepared prepared(planted.problem);
    ASSERT_LE(pack::lower_bound(prepared.instance()), planted.bytes);
    for (const auto& search : searches(prepared.instance(), seed)) {
      const Outcome outcome = decide(prepared, *search, planted.bytes, 1000);
      ASSERT_NE(outcome, Outcome::impossible);
      found += outcome == Outcome::found ? 1 : 0;
      ++runs;
    }
  }
  EXPECT_GT(found, runs * 9 / 10);
}

TEST(Exact, SearchesAgreeBeyondTheReachOfBruteForce) {
  for (std::uint64_t seed = 0; seed < seeds(192); ++seed) {
    SCOPED_TRACE(seed);
    const Prepared prepared(scattered_problem(seed, 7 + (seed % 9), Features::of(seed)));
    const Plan best = plan(prepared.problem, {.effort = 0.02, .threads = 1});
    for (const auto& search : searches(prepared.instance(), seed)) {
      ASSERT_NE(decide(prepared, *search, best.arena_bytes, 500), Outcome::impossible);
      if (best.lower_bound_bytes == prepared.pool.idle_height()) continue;
      ASSERT_NE(decide(prepared, *search, best.lower_bound_bytes - 1, 500), Outcome::found);
    }
  }
}

TEST(Exact, ProvesAnOptimumAboveTheLargestLoad) {
  // No step holds more than 4 bytes, but the 2-byte buffers at both ends pin `c` and `d` to one
  // half and `c` and `e` to one half, and the three meet.
  const Problem problem{
      .buffers = {{"a", 0, 1, 2},
                  {"b", 0, 2, 2},
                  {"c", 1, 4, 1},
                  {"d", 1, 3, 1},
                  {"e", 2, 4, 1},
                  {"f", 3, 5, 2},
                  {"g", 4, 5, 2},
                  {"h", 2, 3, 1}},
  };
  Problem with_pool = problem;
  with_pool.pools.emplace_back();
  ASSERT_EQ(BruteForce(with_pool).optimum(), 5);
  EXPECT_EQ(plan(problem, {.effort = 0}).lower_bound_bytes, 4);
  const Plan best = plan(problem);
  EXPECT_EQ(best.status, Status::optimal);
  EXPECT_EQ(best.lower_bound_bytes, 5);
}

TEST(Exact, LeavesOnTopASpanningBufferThatNoOtherCanReplace) {
  const Problem problem{.buffers = {{"a", 0, 1, 2, 3}, {"b", 0, 1, 4, 6}, {"c", 0, 1, 4, 3}}};
  EXPECT_EQ(plan(problem, {.algorithms = {"exact"}}).arena_bytes, 13);
}

/// In the portfolio a wrong plan would be seen only if it won, so each worker is checked alone.
TEST(Workers, OfferOnlyValidPlansAndTrueBounds) {
  using pack::Aim;
  std::array<int, 8> improvements{};
  for (std::uint64_t seed = 0; seed < seeds(192); ++seed) {
    SCOPED_TRACE(seed);
    const Planted planted = planted_problem(seed, 20 + (seed % 61), Features::of(seed));
    const Prepared prepared(planted.problem);
    const pack::Instance& instance = prepared.instance();
    const pack::Offsets start = prepared.pool.to_offsets(pack::naive(prepared.pools[0]));
    const std::array workers = {
        pack::skyline_worker(instance, seed),
        pack::first_fit_worker(instance, seed),
        pack::peak_worker(instance, seed),
        pack::squeeze_worker(instance, seed),
        pack::nest_worker(instance, seed),
        instance.has_overhangs ? nullptr : pack::layer_worker(instance, seed % 3 != 0, seed),
        instance.has_overhangs ? nullptr : pack::block_worker(instance, Aim::between, seed),
        instance.has_overhangs ? nullptr : pack::repair_worker(instance, seed)};
    for (std::size_t w = 0; w < workers.size(); ++w) {
      pack::Standing standing(instance, start, instance.height(start), pack::lower_bound(instance),
                              0, std::nullopt);
      pack::Budget budget(2'000'000);
      while (workers.at(w) && budget.spend(20'000) && !standing.is_settled()) {
        const Bytes before = standing.height();
        workers.at(w)->step(standing, budget);
        if (standing.height() < before) prepared.expect_valid(standing.best());
      }
      ASSERT_LE(standing.lower_bound(), planted.bytes);
      improvements.at(w) += standing.improved() ? 1 : 0;
    }
  }
  for (const int count : improvements) EXPECT_GT(count, 50);
}

}  // namespace
}  // namespace memplan::testing
