#include "memplan/plan.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string>
#include <utility>

#include "check/offsets.hpp"
#include "pack/status.hpp"
#include "pack/suite.hpp"

namespace memplan {
namespace {

using pack::Suite;
using pack::Work;

/// The search's work at an effort of 1: about two seconds of one core, and more for a huge table.
constexpr double base_work = 1.3e9;
constexpr double work_per_buffer = 1000;

void validate(const Options& options) {
  const auto require = [](bool holds, const char* message) {
    if (!holds) throw InputError(message);
  };
  const Bytes alignment = options.alignment.value_or(1);
  require(alignment >= 1 && alignment <= max_bytes, "the alignment must be between 1 and 2^61");
  require(options.capacity.value_or(0) >= 0, "the capacity must not be negative");
  require(options.time_limit.value_or(0) >= 0, "the time limit must be 0 or more seconds");
  require(options.effort >= 0 && std::isfinite(options.effort), "the effort must be 0 or more");
  require(options.threads >= 0, "the number of threads must not be negative");
}

Placement placement_of(const Buffer& buffer, Bytes offset) {
  return {buffer.id, buffer.pool, offset, buffer.size, buffer.lower, buffer.upper};
}

/// Fixed offsets that are valid among themselves always leave room above for the rest.
std::optional<std::string> fault_in_fixed_offsets(const Problem& problem, Bytes alignment) {
  Problem fixed{.pools = problem.pools};
  FunctionPlan as_given;
  for (const Buffer& buffer : problem.buffers) {
    if (!buffer.offset) continue;
    fixed.buffers.push_back(buffer);
    as_given.buffers.push_back(placement_of(buffer, *buffer.offset));
  }
  if (fixed.buffers.empty()) return std::nullopt;
  const std::vector<Violation> violations = check::check_offsets(fixed, as_given, alignment);
  if (violations.empty()) return std::nullopt;
  return "the fixed offsets are impossible: " + violations.front().message;
}

/// Shares the capacity, the work and the time of one call among its pools.
class Planner {
 public:
  Planner(const Problem& problem, const Options& options, const pack::Selection& selection,
          pack::Clock& clock)
      : problem_(&problem),
        options_(&options),
        clock_(&clock),
        pools_(pack::split_by_pool(problem, options.alignment.value_or(1))) {
    suites_.reserve(pools_.size());
    for (const pack::PoolProblem& pool : pools_) {
      suites_.emplace_back(pool, options, selection, clock);
    }
  }

  [[nodiscard]] FunctionPlan run() && {
    find_offsets();
    clock_->rethrow_interrupt_error();
    return assemble();
  }

 private:
  void find_offsets() {
    // Assembling and checking the plan take about as long as reading the problem did.
    constexpr double finishing_factor = 2;
    const double deadline =
        options_->time_limit.value_or(HUGE_VAL) - (finishing_factor * clock_->elapsed());
    clock_->set_deadline(deadline);
    Work spent = 0;
    const bool is_small = problem_->buffers.size() <= Suite::instant_size;
    for (Suite& suite : suites_) {
      const Bytes enough = suites_.size() == 1 ? demand(0, 0, 0).enough : 0;
      spent += suite.run_heuristics(enough, is_small);
    }
    if (options_->effort == 0) return;

    const double size = static_cast<double>(problem_->buffers.size());
    auto work =
        static_cast<Work>(std::min(options_->effort * (base_work + (work_per_buffer * size)),
                                   static_cast<double>(pack::unlimited_work - 1) / 2));
    work -= std::min(spent, work / 2);
    search(work, deadline);
  }

  /// Ends the suites first, as their memory would otherwise add to that of a large plan.
  [[nodiscard]] FunctionPlan assemble() {
    FunctionPlan function;
    std::vector<pack::Solution> solutions;
    Bytes largest = -1;
    for (auto& suite : suites_) {
      const PoolPlan& pool = function.pools.emplace_back(suite.summary());
      function.arena_bytes += pool.bytes;
      function.lower_bound_bytes += pool.lower_bound_bytes;
      if (pool.bytes > largest) function.algorithm = pool.algorithm;
      largest = std::max(largest, pool.bytes);
      solutions.push_back(suite.solution());
    }
    suites_.clear();
    function.buffers.reserve(problem_->buffers.size());
    for (const Buffer& buffer : problem_->buffers)
      function.buffers.push_back(placement_of(buffer, 0));
    for (std::size_t i = 0; i < pools_.size(); ++i)
      place_buffers(pools_[i], solutions[i], function);
    pack::judge(problem_->pools, options_->capacity, function);
    return function;
  }

  void place_buffers(const pack::PoolProblem& pool, const pack::Solution& solution,
                     FunctionPlan& function) const {
    for (std::size_t i = 0; i < pool.requests.size(); ++i) {
      const Buffer* buffer = pool.requests[i].buffer;
      Placement& placement =
          function.buffers[static_cast<std::size_t>(buffer - problem_->buffers.data())];
      placement.offset = solution.offsets[i];
      if (!solution.objects.empty()) placement.object = solution.objects[i];
    }
  }

  /// Each open pool gets an equal share of what is left, so one that ends early gives to the rest.
  void search(Work work, double deadline) {
    const auto is_open = [](const Suite& suite) { return suite.bytes() > suite.lower_bound(); };
    Work open_after = std::count_if(suites_.begin(), suites_.end(), is_open);
    Bytes bytes = 0;
    Bytes bound = 0;
    const auto count = [&](const Suite& suite, Bytes sign) {
      bytes += sign * suite.bytes();
      bound += sign * suite.lower_bound();
    };
    for (const Suite& suite : suites_) count(suite, 1);
    for (std::size_t i = 0; i < suites_.size(); ++i) {
      Suite& suite = suites_[i];
      if (is_open(suite)) --open_after;
      count(suite, -1);
      if (options_->time_limit) {
        const double now = clock_->elapsed();
        clock_->set_deadline(now + ((deadline - now) / static_cast<double>(open_after + 1)));
        suite.search(demand(i, bytes, bound), pack::unlimited_work);
      } else {
        work -= suite.search(demand(i, bytes, bound), work / (open_after + 1));
      }
      count(suite, 1);
    }
  }

  /// What the arena's capacity leaves for one pool, beside the bytes and the bound of the others.
  [[nodiscard]] pack::CapacityGoal demand(std::size_t pool, Bytes others,
                                          Bytes others_at_best) const {
    const std::optional<Bytes> own = pools_[pool].pool.capacity;
    if (!options_->capacity) return {.limit = own};
    const Bytes capacity = std::min(*options_->capacity, max_bytes);
    Bytes left = capacity - others;
    left = std::max<Bytes>(0, std::min(left, own.value_or(left)));
    return {left, left, capacity - others_at_best};
  }

  const Problem* problem_;
  const Options* options_;
  pack::Clock* clock_;
  std::vector<pack::PoolProblem> pools_;
  std::vector<Suite> suites_;
};

}  // namespace

Plan plan(const Problem& problem, const Options& options) {
  pack::Clock clock(options);
  validate(options);
  validate(problem);
  const pack::Selection selection(options);
  const Bytes alignment = options.alignment.value_or(1);

  FunctionPlan function;
  if (std::optional<std::string> fault = fault_in_fixed_offsets(problem, alignment)) {
    function.status = Status::infeasible;
    function.reason = std::move(*fault);
  } else {
    function = Planner(problem, options, selection, clock).run();
    const std::vector<Violation> violations = check::check_offsets(problem, function, alignment);
    if (!violations.empty() || function.gap_bytes() < 0) {
      throw std::logic_error(
          "memplan made a wrong plan, which is a bug: " +
          (violations.empty() ? "it beats its own lower bound" : violations.front().message));
    }
  }
  function.name = problem.name;

  Plan result;
  result.status = function.status;
  result.arena_bytes = function.arena_bytes;
  result.lower_bound_bytes = function.lower_bound_bytes;
  result.interrupted = clock.interrupted();
  result.functions.push_back(std::move(function));
  return result;
}

}  // namespace memplan
