#include "graph/planner.hpp"

#include "core/arithmetic.hpp"
#include "graph/reorder.hpp"
#include "graph/shift_bound.hpp"
#include "graph/window_search.hpp"

namespace memplan::graph {
namespace {

using pack::Work;

// Fractions of Options::effort: a trial packs each arrangement briefly, and then its best at
// length.
constexpr double glance = 0.01;
constexpr double close_look = 0.3;

constexpr double ordering_work = 3e8;
constexpr double ordering_work_per_operator = 4e3;
/// The number of actions that a trial may lay out and pack beyond its first arrangement.
constexpr std::size_t alternatives_work = 50'000;

/// Up to this many operators, an arena above the peak sends the search through the other orders.
constexpr std::size_t max_enumerated_operators = 12;
constexpr Work enumeration_work = 200'000'000;
constexpr Work work_per_packing = 200'000;

/// Whether some declared view is a copy at Sharing::none.
bool has_optional_views(const Program& program) {
  for (const TensorId id : program.tensors.ids()) {
    if (program.owner(id, Sharing::views) != program.owner(id, Sharing::none)) return true;
  }
  return false;
}

/// Whether the level allows anything that the one below does not.
bool adds_something(const Program& program, Sharing level) {
  if (level == Sharing::views && has_optional_views(program)) return true;
  return std::any_of(program.actions.begin(), program.actions.end(), [&](const Action& action) {
    return (!action.aliases.empty() && action.aliases.front().level == level) ||
           (level == Sharing::inplace &&
            (!action.replaceable.empty() || action.op->passing == Passing::in_place)) ||
           (level == Sharing::overlap && !action.shifts.empty());
  });
}

bool has_concatenations(const Program& program, Sharing level) {
  return level >= Sharing::inplace &&
         std::any_of(program.actions.begin(), program.actions.end(),
                     [](const Action& action) { return action.concatenates; });
}

std::tuple<bool, bool, Bytes> score(const Candidate& candidate) {
  const Packing& packing = candidate.packing;
  return {!packing.valid, !packing.fault.empty(), packing.plan.arena_bytes};
}

void keep_better(std::optional<Candidate>& best, Candidate other) {
  // A second packing of one arrangement may have raised its bound without lowering its bytes.
  const bool again = best && best->arrangement == other.arrangement && score(other) == score(*best);
  if (!best || again || score(other) < score(*best)) best = std::move(other);
}

/// The most hopeful candidate is the one with the lowest bound of its own.
void keep_hopeful(std::optional<Candidate>& hopeful, Candidate other) {
  const auto promise = [](const Candidate& candidate) {
    return std::pair(candidate.packing.plan.lower_bound_bytes, candidate.packing.plan.arena_bytes);
  };
  if (!hopeful || promise(other) < promise(*hopeful)) hopeful = std::move(other);
}

struct Shortlist {
  std::optional<Candidate> best;
  std::optional<Candidate> hopeful;
  std::size_t packed = 0;

  void add(Candidate candidate) {
    ++packed;
    keep_hopeful(hopeful, candidate);
    keep_better(best, std::move(candidate));
  }
};

class Planner {
 public:
  Planner(const Program& program, const PoolSet& pool_set, const GraphOptions& graph_options,
          const Options& options, pack::Clock& clock)
      : program_(program),
        pool_set_(pool_set),
        reorder_(graph_options.reorder),
        options_(options),
        clock_(clock),
        unit_(pool_set.is_single() ? capped_lcm(*options.alignment, pool_set.pools[0].alignment)
                                   : 1) {
    const bool whole_objects = std::any_of(pool_set.pools.begin(), pool_set.pools.end(),
                                           [](const Pool& pool) { return pool.whole_objects; });
    for (const Sharing level : {Sharing::overlap, Sharing::inplace, Sharing::views}) {
      if (level > graph_options.sharing || (level == Sharing::overlap && whole_objects)) continue;
      if (adds_something(program, level)) levels_.push_back(level);
    }
    levels_.push_back(Sharing::none);
    for (const TensorId id : program.tensors.ids()) {
      if (!program.in_arena(id) || program.tensors[id].root != id) continue;
      largest_tensor_ = std::max(largest_tensor_, program.tensors[id].size);
    }
    for (const Buffer& state : pool_set.state) {
      state_bytes_ += state.size;
      padded_state_bytes_ += align_up(state.size, unit_);
    }
  }

  Outcome run(std::optional<double> deadline) && {
    // A level's bound covers those below it, with one exception: a small declared view keeps all of
    // its base alive, where a copy would not.
    const bool copies_may_win = levels_.size() > 1 && has_optional_views(program_);
    Bytes bound_with_copies = max_bytes;
    Bytes bound = 0;
    for (const Sharing level : levels_) {
      if (level == Sharing::none && copies_may_win) {
        bound_with_copies = try_level(level);
      } else if (!best_ || !(reaches(best_, bound) || clock_.expired())) {
        bound = try_level(level);
      }
    }
    if (deadline) use_remaining_time(*deadline);
    const bool one_arrangement = has_one_sharing() && !reorder_;
    // Tensors at fixed offsets share nothing, so only another order could end a clash among them.
    const bool fault_is_proved =
        best_->packing.valid ? one_arrangement && best_->packing.fault_is_proved : !reorder_;
    if (one_arrangement && pool_set_.declared == 1 && !pool_set_.max_chunk) {
      bound_ = std::max(bound_, best_->packing.plan.lower_bound_bytes);
    }
    return {std::move(*best_), std::min(bound_, bound_with_copies), fault_is_proved};
  }

 private:
  /// Whether an order leaves nothing to choose but offsets, so that the packer's proofs cover it.
  [[nodiscard]] bool has_one_sharing() const {
    return levels_.size() == 1 && !program_.has_branches && pool_set_.state_is_ideal;
  }

  [[nodiscard]] Bytes arena_for(Bytes load) const {
    if (!pool_set_.is_single()) return load;
    return pool_set_.pools[0].base + (load == 0 ? 0 : load + pool_set_.pools[0].padding);
  }

  /// Whether the candidate is sound and takes at most `bytes`, or fits the capacity.
  [[nodiscard]] bool reaches(const std::optional<Candidate>& candidate, Bytes bytes) const {
    return candidate && candidate->packing.fault.empty() &&
           candidate->packing.plan.arena_bytes <= std::max(bytes, options_.capacity.value_or(0));
  }

  /// Nothing cuts the first plan short.
  [[nodiscard]] bool is_out_of_time() const { return best_ && clock_.expired(); }

  [[nodiscard]] Work work() const {
    const auto operators = static_cast<double>(program_.nodes.size());
    const double usual = ordering_work + ordering_work_per_operator * operators;
    return static_cast<Work>(std::min(options_.effort * usual, 1e15));
  }

  /// With `may_abandon`, there is a plan already, and the clock may leave this one unfinished.
  [[nodiscard]] std::optional<Candidate> pack(std::shared_ptr<const Arrangement> arrangement,
                                              double effort, bool may_abandon,
                                              std::optional<double> seconds = std::nullopt) const {
    Options options = options_;
    options.effort *= effort;
    options.time_limit = seconds;
    options.interrupt = [this] { return clock_.expired(); };
    std::optional<Packing> packing =
        pack_into(pool_set_, arrangement->lowering, arrangement->ticks(), options, may_abandon);
    if (!packing) return std::nullopt;
    return Candidate{std::move(arrangement), std::move(*packing)};
  }

  /// Returns a lower bound for the level.
  Bytes try_level(Sharing level) {
    const Demand demand = make_demand(program_, level, unit_, pool_set_.state);
    const RatedOrder given = assess(demand, program_.order);
    const RatedOrder found =
        reorder_ ? reorder(demand, program_.order, work(), clock_, options_.seed) : given;
    Bytes least = std::max(found.lower_bound, largest_tensor_);
    if (level == Sharing::overlap && pool_set_.is_single())
      least = shift_bound(program_, unit_, least);
    const Bytes bound = arena_for(least);
    if (level == levels_.front()) {
      bound_ = bound;
      rated_ = found;
    }
    if (reaches(best_, bound) || is_out_of_time()) return bound;

    // The given order goes first if it may do, so that it wins a tie.
    const bool gains = found.peak < given.peak;
    const bool given_first =
        !gains || arena_for(given.lower_bound) <= options_.capacity.value_or(-1);
    if (given_first) trial(level, given);
    // The order counts on every concatenation holding its parts. Where they cannot, an order that
    // counts on none may need less.
    const bool overrated = gains && trial(level, assess(demand, found.order)) > found.peak;
    if (overrated && has_concatenations(program_, level) && !reaches(best_, bound) &&
        !is_out_of_time()) {
      const Demand copying =
          make_demand(program_, level, unit_, pool_set_.state, Concatenations::copy);
      const RatedOrder other = reorder(copying, program_.order, work(), clock_, options_.seed);
      if (other.order != found.order && other.order != program_.order && !is_out_of_time())
        trial(level, assess(demand, other.order));
    }
    if (!given_first) trial(level, given);
    if (reorder_ && !reaches(best_, bound) && !is_out_of_time()) try_every_order(level, demand);
    return bound;
  }

  [[nodiscard]] SharingContext context(Sharing level, Bytes peak) const {
    return {&program_, level, pool_set_.is_single() ? unit_ : *options_.alignment,
            std::min(std::max(peak, largest_tensor_), pool_set_.max_chunk.value_or(max_bytes))};
  }

  /// Whether no packing of the arrangement could improve on `candidate`.
  [[nodiscard]] bool is_futile(const Arrangement& arrangement,
                               const std::optional<Candidate>& candidate) const {
    if (!candidate) return false;
    const std::vector<Bytes> loads = load(arrangement.lowering.buffers, arrangement.ticks(), 1);
    return reaches(candidate,
                   arena_for(*std::max_element(loads.begin(), loads.end()) + state_bytes_));
  }

  /// Packs the arrangement briefly, unless that is futile.
  void glance_at(Arrangement arrangement, double effort, Shortlist& list) const {
    if (is_out_of_time() || is_futile(arrangement, list.best) || is_futile(arrangement, best_))
      return;
    auto shared = std::make_shared<const Arrangement>(std::move(arrangement));
    // Pools and chunks are packed one by one, so a search could be late with most still to fill.
    if (options_.time_limit && !pool_set_.is_single() && !best_ && !list.best) {
      if (auto packed = pack(shared, 0, false)) list.add(std::move(*packed));
      if (reaches(list.best, bound_) || clock_.expired()) return;
    }
    if (auto packed = pack(std::move(shared), effort, best_ || list.best))
      list.add(std::move(*packed));
  }

  /// Enters the list's best for the final result, after a closer look at its most hopeful
  /// arrangement.
  void conclude(Shortlist& list, bool look_closer) {
    if (!list.best) return;
    const Bytes bound = list.hopeful->packing.plan.lower_bound_bytes;
    if (look_closer && list.best->packing.valid && !reaches(list.best, bound) &&
        !reaches(best_, bound) && !clock_.expired()) {
      if (auto packed = pack(list.hopeful->arrangement, close_look, true))
        list.add(std::move(*packed));
    }
    keep_better(best_, std::move(*list.best));
    keep_hopeful(hopeful_, std::move(*list.hopeful));
  }

  /// Briefly packs the ways to share in one order, until one reaches the order's peak. Returns the
  /// peak of the likeliest.
  Bytes explore(Sharing level, const RatedOrder& rated, double effort, Shortlist& list) const {
    const SharingContext rules = context(level, rated.peak);
    const Arrangement first =
        choose_sharing(rules, rated.order, rated.peak - padded_state_bytes_, clock_);
    glance_at(first, effort, list);
    const auto is_over = [&] {
      return reaches(list.best, arena_for(rated.peak)) || clock_.expired();
    };
    const Bytes peak = first.peak + padded_state_bytes_;
    const std::size_t most_others = alternatives_work / (1 + program_.actions.size());
    if (is_over() || most_others == 0) return peak;
    std::vector<Choices> others = alternatives(rules, first);
    others.resize(std::min(others.size(), most_others));
    for (Choices& choices : others) {
      if (!is_over()) glance_at(Arrangement(rules, rated.order, std::move(choices)), effort, list);
    }
    return peak;
  }

  /// Returns the peak that the order's sharing really has, or its rated one if it was not tried.
  Bytes trial(Sharing level, const RatedOrder& rated) {
    if (reaches(best_, arena_for(rated.lower_bound)) || is_out_of_time()) return rated.peak;
    Shortlist list;
    // With no alternatives to compare, a glance would only repeat the heuristics, which then
    // dominate.
    const bool is_huge = program_.actions.size() >= alternatives_work;
    const Bytes peak = explore(level, rated, is_huge ? close_look : glance, list);
    conclude(list, /*look_closer=*/!is_huge);
    return peak;
  }

  /// The order with the lowest peak need not pack best.
  void try_every_order(Sharing level, const Demand& demand) {
    Order start = program_.order;
    const OrderWindow movable = hoist_idle(demand, start);
    if (movable.size() > max_enumerated_operators || options_.effort == 0) return;
    const Sequence sequence(demand, start);
    const Bytes pad = sequence.pad(sequence.whole());
    // The highest peak from which an order could still improve on the candidate.
    const auto limit_for = [&](const std::optional<Candidate>& candidate) {
      if (!candidate || !candidate->packing.fault.empty()) return max_bytes;
      return reaches(candidate, 0) ? -1 : candidate->packing.plan.arena_bytes - arena_for(1) + pad;
    };
    pack::Budget budget(enumeration_work, &clock_);
    Shortlist list;
    Bytes limit = limit_for(best_);
    const bool complete = for_each_order(sequence, movable, limit, budget, [&](const Order& order) {
      const std::size_t before = list.packed;
      explore(level, assess(demand, order), glance / 16, list);
      budget.spend(work_per_packing * static_cast<Work>(1 + list.packed - before));
      limit = std::min(limit, limit_for(list.best));
    });
    // With nothing to share, an order has one arrangement, and the packer's bound covers it.
    if (complete && limit >= 0 && limit < max_bytes && has_one_sharing() && pool_set_.is_single()) {
      Bytes least = best_->packing.plan.arena_bytes;
      if (list.hopeful) least = std::min(least, list.hopeful->packing.plan.lower_bound_bytes);
      if (best_->packing.fault.empty()) bound_ = std::max(bound_, least);
    }
    conclude(list, /*look_closer=*/true);
  }

  /// Gives up to half of the time to the order, and the rest to the most promising arrangement.
  void use_remaining_time(double deadline) {
    const auto is_over = [&] { return reaches(best_, bound_) || clock_.expired(); };
    if (options_.effort == 0 || is_over()) return;
    if (!rated_.is_best) {
      const Demand demand = make_demand(program_, levels_.front(), unit_, pool_set_.state);
      const Bytes before = rated_.peak;
      clock_.set_deadline((clock_.elapsed() + deadline) / 2);
      Work more = work();
      for (std::uint64_t round = 1; !rated_.is_best && !is_over(); ++round) {
        more = std::min(2 * more, pack::unlimited_work);
        rated_ = reorder(demand, rated_.order, more, clock_, mix(options_.seed) + round);
        bound_ = std::max(bound_, arena_for(rated_.lower_bound));
      }
      clock_.set_deadline(deadline);
      if (rated_.peak < before) trial(levels_.front(), rated_);
    }
    if (is_over() || reaches(best_, hopeful_->packing.plan.lower_bound_bytes)) return;
    const double seconds = std::max(0.0, deadline - clock_.elapsed());
    if (auto packed = pack(hopeful_->arrangement, 1, true, seconds))
      keep_better(best_, std::move(*packed));
  }

  const Program& program_;
  const PoolSet& pool_set_;
  bool reorder_;
  const Options& options_;
  pack::Clock& clock_;
  /// What Demand rounds sizes to. With several pools, each could end with an unpadded tensor.
  Bytes unit_;
  /// Demand can leave out most of a tensor that is cut very finely, and so peak below this.
  Bytes largest_tensor_ = 0;
  Bytes state_bytes_ = 0;
  Bytes padded_state_bytes_ = 0;
  /// The levels that differ, from the highest allowed.
  std::vector<Sharing> levels_;
  Bytes bound_ = 0;
  /// The best order at the highest level.
  RatedOrder rated_;
  std::optional<Candidate> best_;
  std::optional<Candidate> hopeful_;
};

}  // namespace

Outcome plan_function(const Program& program, const PoolSet& pool_set,
                      const GraphOptions& graph_options, const Options& options, pack::Clock& clock,
                      std::optional<double> deadline) {
  return Planner(program, pool_set, graph_options, options, clock).run(deadline);
}

}  // namespace memplan::graph
