#include "pack/suite.hpp"

#include <algorithm>
#include <exception>
#include <stdexcept>
#include <utility>

#include "core/text.hpp"
#include "core/threads.hpp"
#include "pack/bounds.hpp"
#include "pack/clique_bound.hpp"
#include "pack/custom.hpp"
#include "pack/greedy.hpp"
#include "pack/host_planners.hpp"
#include "pack/search/portfolio.hpp"
#include "pack/search/windows.hpp"
#include "pack/skyline.hpp"
#include "pack/stack_bound.hpp"
#include "pack/whole_objects.hpp"

namespace memplan::pack {
namespace {

/// Most real tables reach their bound within this many rounds of the skyline. On a large table they
/// cost less than the other heuristics; on a small one, so does the search.
constexpr int opening_rounds = 16;
constexpr int opening_rounds_if_small = 4;
constexpr Work opening_work = 600'000'000;
/// The greedy members take more than linear time, and give up here unless asked for by name.
/// Greedy by size is the likeliest of them to win a large table.
constexpr Work heuristic_work = 150'000'000;
constexpr Work greedy_by_size_work = 700'000'000;
/// In a larger pool, they also give up as soon as they have lost.
constexpr std::size_t most_buffers_for_full_runs = 20'000;
/// A member that gave up runs again if it may beat the search by more than one part in this many.
/// Together, such members get a multiple of the search's work.
constexpr Bytes tolerated_loss = 100;
constexpr Work finishing_factor = 4;
/// In a long pool, windows are tried before the greedy members, with this much work for each item.
constexpr double early_window_work_per_item = 12000;
/// For each of the two bounds for gaps.
constexpr Work most_bound_work = 400'000'000;
/// Against the clock, the members that were stopped wait for a search of this much.
constexpr Work first_timed_work = 1'000'000'000;

bool builds_whole_objects(Member member) {
  return member == Member::executorch_greedy_no_overlap || member == Member::tvm_tokens ||
         member == Member::naive || member == Member::exact;
}

}  // namespace

Suite::Suite(const PoolProblem& problem, const Options& options, const Selection& selection,
             Clock& clock)
    : problem_(&problem),
      options_(&options),
      selection_(&selection),
      clock_(&clock),
      pool_(problem) {
  const Instance& instance = pool_.instance();
  plan_.name = problem.pool.name;
  plan_.lower_bound_bytes =
      bytes_at(problem.pool.whole_objects ? instance.base + objects_lower_bound(instance)
                                          : pack::lower_bound(instance));
}

Bytes Suite::bytes_at(Bytes height) const {
  if (problem_->requests.empty()) return problem_->pool.base;
  return std::max(height, pool_.idle_height()) + problem_->pool.padding;
}

bool Suite::is_done(Bytes enough) const {
  return has_plan() && bytes() <= std::max(enough, lower_bound());
}

bool Suite::applies(Member member) const {
  if (selection_->is_named(member)) return true;
  if (!selection_->includes(member) || member >= Member::local_search) return false;
  if (problem_->pool.whole_objects) return builds_whole_objects(member);
  if (member == Member::greedy_latest_first) return pool_.instance().has_gaps;
  return member != Member::hints ||
         std::any_of(problem_->requests.begin(), problem_->requests.end(),
                     [](const Request& request) { return request.buffer->hint.has_value(); });
}

Offsets Suite::hints() const {
  Solution hinted;
  for (const Request& request : problem_->requests) {
    hinted.offsets.push_back(request.buffer->hint.value_or(-1));
  }
  return pool_.to_offsets(hinted);
}

Work Suite::allowance(Member member) const {
  if (member == Member::skyline) return opening_work;
  if (selection_->is_named(member)) return unlimited_work;
  const Work work = member == Member::greedy_by_size ? greedy_by_size_work : heuristic_work;
  return options_->compare ? 4 * work : work;
}

std::optional<Solution> Suite::run_skyline(Bytes enough, Budget& budget) {
  const Instance& instance = pool_.instance();
  const Bytes target = lower_bound() - problem_->pool.padding;
  const Bytes goal = std::max(enough - problem_->pool.padding, target);
  Skyline skyline(instance, 0);
  // The first round is the plan that every call returns at least, so nothing cuts it short;
  // unless it has to step over fixed items, which can take long.
  Budget unlimited(unlimited_work, instance.has_fixed ? clock_ : nullptr);
  std::optional<Offsets> best = skyline.build(unlimited);
  const bool goes_on = best && instance.height(*best) > goal && options_->effort > 0;
  if (goes_on && !clock_->expired()) segments_ = Segments::of(instance);
  // In a long pool, further rounds go to the windows that need them.
  if (goes_on && !segments_) {
    const int rounds =
        instance.items.size() > instant_size ? opening_rounds : opening_rounds_if_small;
    std::optional<Offsets> later = skyline.lowest_of(rounds, target, goal, budget);
    if (later && instance.height(*later) < instance.height(*best)) best = std::move(later);
  }
  return best ? std::optional(pool_.to_layout(*best)) : std::nullopt;
}

std::optional<Solution> Suite::run(Member member, Bytes enough, Budget& budget, Cutoff& cutoff) {
  if (problem_->pool.whole_objects && !builds_whole_objects(member)) {
    throw std::runtime_error("it does not keep to whole objects");
  }
  std::optional<Offsets> offsets;
  switch (member) {
    case Member::hints:
      offsets = follow_hints(pool_.instance(), hints(), budget);
      break;
    case Member::greedy_by_size:
      offsets = greedy_by_size(pool_.instance(), Occupancy::Fit::tightest, budget, cutoff);
      break;
    case Member::greedy_by_size_first_fit:
      offsets = greedy_by_size(pool_.instance(), Occupancy::Fit::lowest, budget, cutoff);
      break;
    case Member::greedy_latest_first:
      offsets = greedy_latest_first(pool_.instance(), budget, cutoff);
      break;
    case Member::skyline:
      return run_skyline(enough, budget);
    case Member::executorch_greedy:
    case Member::executorch_greedy_no_overlap:
      return executorch_greedy(*problem_, member == Member::executorch_greedy, budget, cutoff);
    case Member::tvm_tokens:
      return tvm_tokens(*problem_);
    case Member::naive:
    // On their own, the searches start from no one else's plan.
    case Member::local_search:
    case Member::exact:
      return naive(*problem_);
  }
  return offsets ? std::optional(pool_.to_layout(*offsets)) : std::nullopt;
}

bool Suite::has_tried(std::string_view name) const {
  return std::any_of(plan_.attempts.begin(), plan_.attempts.end(),
                     [&](const Attempt& attempt) { return attempt.algorithm == name; });
}

/// Hints that are a valid plan already need only the checker, however large the pool is.
void Suite::offer_complete_hints() {
  Solution hinted;
  for (const Request& request : problem_->requests) {
    const std::optional<Bytes> offset =
        request.buffer->offset ? request.buffer->offset : request.buffer->hint;
    if (!offset || problem_->pool.whole_objects) return;
    hinted.offsets.push_back(*offset);
  }
  if (!find_fault(*problem_, hinted)) offer(name_of(Member::hints), std::move(hinted));
}

void Suite::offer(std::string_view name, Solution solution) {
  const Bytes bytes = pool_bytes(*problem_, solution);
  auto earlier = std::find_if(plan_.attempts.begin(), plan_.attempts.end(),
                              [&](const Attempt& attempt) { return attempt.algorithm == name; });
  if (earlier == plan_.attempts.end()) earlier = plan_.attempts.insert(earlier, Attempt{});
  *earlier = {std::string(name), std::min(bytes, earlier->bytes.value_or(bytes)), {}};
  if (has_plan() && bytes >= plan_.bytes) return;
  plan_.bytes = bytes;
  plan_.algorithm = name;
  solution_ = std::move(solution);
}

template <typename Run>
void Suite::attempt(std::string_view name, Run run) {
  std::string error = "it was stopped before it finished";
  try {
    if (std::optional<Solution> solution = run()) {
      offer(name, std::move(*solution));
      return;
    }
  } catch (const std::exception& exception) {
    error = exception.what();
  } catch (...) {
    error = "it threw something that is not a std::exception";
  }
  if (!has_tried(name)) plan_.attempts.push_back({std::string(name), std::nullopt, error});
}

/// Runs a member, which may give up once it needs `useless_bytes`. Returns the work spent.
Work Suite::race(Member member, Bytes enough, Work work, Bytes useless_bytes) {
  Budget budget(work, clock_);
  Cutoff cutoff{useless_bytes - problem_->pool.padding};
  attempt(name_of(member), [&] {
    std::optional<Solution> solution = run(member, enough, budget, cutoff);
    if (!solution && member != Member::skyline) stopped_.emplace_back(member, cutoff.reached);
    return solution;
  });
  return budget.spent();
}

Work Suite::finish_stopped_members(Bytes enough, Work work) {
  Work spent = 0;
  for (const auto& [member, reached] : std::exchange(stopped_, {})) {
    const Bytes useless = bytes() - (bytes() / (tolerated_loss + 1));
    if (is_done(enough) || spent >= work || clock_->expired()) break;
    if (std::max(bytes_at(reached), lower_bound()) >= useless) continue;
    spent += race(member, enough, work - spent, useless);
  }
  return spent;
}

std::vector<Member> Suite::searching_members() const {
  std::vector<Member> members = {Member::skyline, Member::local_search, Member::exact};
  std::erase_if(members, [&](Member member) { return !selection_->includes(member); });
  return members;
}

Work Suite::run_heuristics(Bytes enough, bool ignore_deadline) {
  // Users' algorithms go first, so that each is heard even when a built-in one would be optimal.
  for (const Algorithm* algorithm : selection_->custom()) {
    attempt(algorithm->name, [&] {
      return std::optional(problem_->requests.empty() ? Solution{}
                                                      : run_custom(*algorithm, *problem_));
    });
  }
  Work spent = 0;
  for (std::size_t i = 0; i < member_names.size(); ++i) {
    const auto member = static_cast<Member>(i);
    if (is_done(enough) && !options_->compare) break;
    if (has_plan() && !ignore_deadline && clock_->expired()) break;
    if (!applies(member)) continue;
    if (member == Member::hints) offer_complete_hints();
    if (member == Member::hints && is_done(enough)) continue;
    const bool may_give_up = has_plan() && !options_->compare && !selection_->is_named(member) &&
                             problem_->requests.size() > most_buffers_for_full_runs;
    spent += race(member, enough, allowance(member), may_give_up ? bytes() : 2 * max_bytes);
    if (member == Member::skyline && segments_ && !pool_.instance().has_gaps && has_plan() &&
        !is_done(enough) && options_->effort > 0 && !options_->compare && !clock_->expired()) {
      const auto work =
          static_cast<Work>(std::min(options_->effort, 1.0) * early_window_work_per_item *
                            static_cast<double>(pool_.instance().items.size()));
      spent += search_offsets(searching_members(), pool_.to_offsets(solution_), {.enough = enough},
                              work, /*until_stuck=*/true);
    }
  }
  if (!has_plan() && clock_->expired()) offer(name_of(Member::naive), naive(*problem_));
  if (has_plan()) return spent;
  std::string message = "no algorithm gave a valid plan for pool " + quote(plan_.name);
  for (const Attempt& failed : plan_.attempts) {
    message += "; " + failed.algorithm + ": " + failed.error;
  }
  throw InputError(message);
}

Work Suite::search_whole_objects(Bytes enough, Work work) {
  const Bytes overhead = pool_.instance().base + problem_->pool.padding;
  const Bytes goal = std::max(enough, lower_bound()) - overhead;
  if (options_->progress)
    options_->progress({plan_.name, bytes(), lower_bound(), clock_->elapsed()});
  Budget budget(work, clock_);
  ObjectSearch result =
      search_objects(*problem_, pool_, bytes() - overhead, goal, options_->seed, budget);
  if (result.objects) offer(name_of(Member::exact), lay_out(*problem_, std::move(*result.objects)));
  if (result.proved) plan_.lower_bound_bytes = plan_.bytes;
  return budget.spent();
}

Work Suite::search_offsets(const std::vector<Member>& members, Offsets start,
                           const CapacityGoal& demand, Work work, bool until_stuck) {
  const Bytes padding = problem_->pool.padding;
  PortfolioSettings settings;
  settings.members = members;
  settings.enough = demand.enough - padding;
  if (demand.limit) settings.limit = *demand.limit - padding;
  settings.hopeless = demand.hopeless - padding;
  settings.work = work;
  settings.threads = thread_count(options_->threads);
  settings.seed = options_->seed;
  if (options_->progress) {
    settings.on_round = [&](Bytes height, Bytes bound) {
      if (!clock_->is_report_due()) return;
      options_->progress({plan_.name, bytes_at(height), bytes_at(bound), clock_->elapsed()});
    };
  }
  const Instance& instance = pool_.instance();
  const Bytes bound = lower_bound() - padding;
  if (!segments_) segments_ = Segments::of(instance);
  const PortfolioResult result =
      segments_ ? run_windows(instance, *segments_, std::move(start), bound, settings, until_stuck,
                              *clock_)
                : run_portfolio(instance, std::move(start), bound, settings, *clock_);
  plan_.lower_bound_bytes = bytes_at(result.lower_bound);
  // Even with no winner, the buffers that hold nothing may now be lower than they were.
  if (result.winner || bytes_at(pool_.instance().height(result.offsets)) < bytes()) {
    offer(name_of(result.winner.value_or(members.back())), pool_.to_layout(result.offsets));
  }
  return result.spent;
}

Work Suite::search(const CapacityGoal& demand, Work work) {
  if (work <= 0 || clock_->expired()) return 0;
  const bool is_timed = work == unlimited_work;
  Work spent = raise_bound(demand.enough, work);
  // A search against the clock leaves no time for the members that were stopped, so they go between
  // a short one, which may show that they cannot win, and the rest.
  if (is_timed && !stopped_.empty()) {
    if (!problem_->pool.whole_objects) spent += search_with_members(demand, first_timed_work);
    spent += finish_stopped_members(demand.enough, work);
  }
  if (!problem_->pool.whole_objects) {
    spent += search_with_members(demand, is_timed ? work : work - spent);
  } else if (selection_->includes(Member::exact) && !is_done(demand.enough)) {
    spent += search_whole_objects(demand.enough, work);
  }
  if (!is_timed) {
    finish_stopped_members(demand.enough,
                           finishing_factor * std::min(work, unlimited_work / finishing_factor));
  }
  return spent;
}

Work Suite::raise_bound(Bytes enough, Work work) {
  if (!pool_.instance().has_gaps || is_done(enough)) return 0;
  const Bytes padding = problem_->pool.padding;
  const Instance& instance = pool_.instance();
  const Bytes load = lower_bound() - padding;
  Budget for_stack(std::min(work / 2, most_bound_work), clock_);
  const Bytes stack = stack_bound(instance, load, for_stack);
  Budget for_cliques(std::min(work / 4, most_bound_work), clock_);
  plan_.lower_bound_bytes = clique_bound(instance, stack, bytes() - padding, for_cliques) + padding;
  return for_stack.spent() + for_cliques.spent();
}

Work Suite::search_with_members(const CapacityGoal& demand, Work work) {
  const std::vector<Member> members = searching_members();
  Work spent = 0;
  // To be compared, a search that has no figure yet first gets a short run from scratch.
  for (const Member member : members) {
    if (!options_->compare || clock_->expired() || has_tried(name_of(member))) continue;
    const Solution start = naive(*problem_);
    spent +=
        search_offsets({member}, pool_.to_offsets(start), demand, std::min(work, heuristic_work));
    if (!has_tried(name_of(member)) && !clock_->expired()) offer(name_of(member), start);
  }
  if (!members.empty() && !is_done(demand.enough)) {
    spent += search_offsets(members, pool_.to_offsets(solution_), demand, work);
  }
  return spent;
}

}  // namespace memplan::pack
