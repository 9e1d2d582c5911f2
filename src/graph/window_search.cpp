#include "graph/window_search.hpp"

#include <algorithm>
#include <unordered_set>

namespace memplan::graph {
namespace {

using pack::Budget;
using pack::Work;

constexpr Work work_per_edge = 6;
constexpr Work work_per_state = 150;

Work work_of(const Demand::Task& task) {
  return work_per_edge * static_cast<Work>(2 + task.reads.size() + task.successors.size());
}

/// Each operator as late as it can be: right before the first that needs it. Of an operator's
/// predecessors, those with the lowest `rank` go first.
Order depth_first(const Sequence& sequence, OrderWindow window, const std::vector<Bytes>& rank) {
  const auto local = [&](NodeId node) { return sequence.position(node) - window.first; };
  const auto is_inside = [&](NodeId node) { return window.contains(sequence.position(node)); };
  Order result;
  std::vector<bool> expanded(window.size());
  std::vector<std::pair<NodeId, bool>> stack;
  for (std::size_t at = window.last; at-- > window.first;) {
    const std::vector<NodeId>& after = sequence.demand().tasks[sequence.order()[at]].successors;
    if (std::none_of(after.begin(), after.end(), is_inside)) {
      stack.emplace_back(sequence.order()[at], false);
    }
  }
  while (!stack.empty()) {
    const auto [node, is_due] = stack.back();
    stack.pop_back();
    if (is_due) result.push_back(node);
    if (expanded[local(node)]) continue;
    expanded[local(node)] = true;
    stack.emplace_back(node, true);
    const auto pushed = std::ssize(stack);
    for (const NodeId before : sequence.demand().tasks[node].predecessors) {
      if (is_inside(before) && !expanded[local(before)]) stack.emplace_back(before, false);
    }
    std::sort(stack.begin() + pushed, stack.end(), [&](const auto& a, const auto& b) {
      return std::pair(rank[local(a.first)], local(a.first)) >
             std::pair(rank[local(b.first)], local(b.first));
    });
  }
  return result;
}

/// After Sethi and Ullman: first the operand that needs the most, less what it leaves behind.
std::vector<Bytes> rank_by_need(const Sequence& sequence, OrderWindow window) {
  const Demand& demand = sequence.demand();
  std::vector<Bytes> need(window.size());
  std::vector<Bytes> rank(window.size());
  for (std::size_t i = 0; i < window.size(); ++i) {
    const Demand::Task& task = demand.tasks[sequence.order()[window.first + i]];
    need[i] = task.running - task.max_reuse;
    for (const Demand::Read& read : task.reads) need[i] += demand.atoms[read.atom].size;
    for (const NodeId before : task.predecessors) {
      const std::size_t at = sequence.position(before);
      if (window.contains(at)) need[i] = std::max(need[i], need[at - window.first]);
    }
    rank[i] = task.kept - need[i];
  }
  return rank;
}

/// Runs the window in the order `plan`, bringing forward what the dominance rule allows.
void follow(Sequence& sequence, OrderWindow window, const Order& plan, Bytes enough,
            Budget& budget) {
  const Demand& demand = sequence.demand();
  sequence.open(window);
  Bytes peak = enough;
  std::vector<NodeId> candidates = sequence.ready();
  const auto run = [&](NodeId node) {
    peak = std::max(peak, sequence.peek(node).cost);
    sequence.run(node);
    const Demand::Task& task = demand.tasks[node];
    candidates.insert(candidates.end(), task.successors.rbegin(), task.successors.rend());
    for (const Demand::Read& read : task.reads) {
      if (sequence.remaining(read.atom) == 1 && sequence.last_use(read.atom) < window.last) {
        const std::vector<NodeId>& readers = demand.atoms[read.atom].readers;
        candidates.insert(candidates.end(), readers.begin(), readers.end());
      }
    }
  };
  for (const NodeId next : plan) {
    if (!budget.spend(work_per_state)) return;
    while (!candidates.empty()) {
      const NodeId node = candidates.back();
      candidates.pop_back();
      if (!sequence.is_ready(node)) continue;
      const Sequence::Move move = sequence.peek(node);
      if (move.growth <= 0 && move.cost <= peak) run(node);
    }
    if (!sequence.is_done(next)) run(next);
  }
  if (peak < sequence.peak(window)) sequence.commit();
}

/// Looks for an order of the open window with no cost above `limit`.
class Search {
 public:
  /// An operator that grows the memory by at most `slack` is run at once. Above 0 that is no longer
  /// exact, but it keeps tiny shape computations from multiplying the states.
  Search(Sequence& sequence, Bytes limit, Bytes slack, Budget& budget, Work allowance,
         Random* random)
      : sequence_(sequence),
        limit_(limit),
        slack_(slack),
        budget_(budget),
        stop_at_(budget.spent() + allowance),
        random_(random) {}

  /// On success the sequence's path is complete.
  bool descend() {
    const std::size_t entry = sequence_.depth();
    std::vector<NodeId> branches = run_forced();
    if (sequence_.is_complete()) return true;
    budget_.spend(work_per_state);
    if (seen_.insert(sequence_.hash()).second) {
      std::sort(branches.begin(), branches.end(),
                [&](NodeId a, NodeId b) { return sequence_.position(a) < sequence_.position(b); });
      if (random_ != nullptr && random_->one_in(4)) random_->shuffle(branches);
      const std::size_t fork = sequence_.depth();
      for (const NodeId node : branches) {
        if (gave_up()) break;
        run(node);
        if (descend()) return true;
        sequence_.undo_to(fork);
      }
    }
    sequence_.undo_to(entry);
    return false;
  }

  [[nodiscard]] bool gave_up() const { return budget_.exhausted() || budget_.spent() >= stop_at_; }
  /// After a complete search: the search would go the same way with any limit below this.
  [[nodiscard]] Bytes least_refused() const { return least_refused_; }

 private:
  void run(NodeId node) {
    budget_.spend(2 * work_of(sequence_.demand().tasks[node]));
    sequence_.run(node);
  }

  /// Applies the dominance rule for as long as it can, and returns the moves that are then open.
  std::vector<NodeId> run_forced() {
    std::vector<NodeId> open;
    for (bool moved = true; moved;) {
      moved = false;
      open.clear();
      for (std::size_t i = 0; i < sequence_.ready().size();) {
        const NodeId node = sequence_.ready()[i];
        const Sequence::Move move = sequence_.peek(node);
        budget_.spend(work_per_edge * (1 + std::ssize(sequence_.demand().tasks[node].reads)));
        if (move.cost > limit_) {
          least_refused_ = std::min(least_refused_, move.cost);
        } else if (move.growth > slack_) {
          open.push_back(node);
        } else {
          run(node);  // Another ready operator takes slot i.
          moved = true;
          continue;
        }
        ++i;
      }
    }
    return open;
  }

  Sequence& sequence_;
  Bytes limit_;
  Bytes slack_;
  Budget& budget_;
  Work stop_at_;
  Random* random_;
  std::unordered_set<std::uint64_t> seen_;
  Bytes least_refused_ = max_bytes;
};

}  // namespace

void improve_greedily(Sequence& sequence, OrderWindow window, Bytes enough, pack::Clock& clock) {
  Budget budget(pack::unlimited_work, &clock);
  const auto goes_on = [&] { return sequence.peak(window) > enough && !budget.exhausted(); };
  const auto first = sequence.order().begin() + static_cast<std::ptrdiff_t>(window.first);
  // All three start from the present order, so they are made before any is followed.
  std::vector<Order> plans = {{first, first + static_cast<std::ptrdiff_t>(window.size())}};
  for (const bool by_need : {false, true}) {
    if (!budget.spend(work_per_state * static_cast<Work>(window.size()))) return;
    plans.push_back(
        depth_first(sequence, window,
                    by_need ? rank_by_need(sequence, window) : std::vector<Bytes>(window.size())));
  }
  for (const Order& plan : plans) {
    if (goes_on()) follow(sequence, window, plan, enough, budget);
  }
}

Bytes improve_exactly(Sequence& sequence, OrderWindow window, Bytes enough, Work work,
                      Budget& budget, Random* random) {
  // The table of failed states takes about 40 bytes for each 300 units of work.
  constexpr Work max_work_per_limit = 1'000'000'000;
  const Work allowance = std::min(work / 4, max_work_per_limit);
  Bytes proved = 0;
  for (const Bytes slack : {sequence.peak(window) / 1024, Bytes{0}}) {
    const Work stop_at = budget.spent() + work / 2;
    Bytes low = std::max(enough, proved);
    for (int attempt = 0; !budget.exhausted() && budget.spent() < stop_at; ++attempt) {
      const Bytes peak = sequence.peak(window);
      if (peak <= low) break;
      // Asking for any gain at all ends the search at once when the order is already the best.
      const Bytes limit = attempt % 2 == 0 ? peak - 1 : low + (peak - 1 - low) / 2;
      sequence.open(window);
      budget.spend(4 * work_per_edge * static_cast<Work>(window.size()));
      Search search(sequence, limit, slack, budget, allowance, random);
      if (search.descend()) {
        sequence.commit();
      } else if (search.gave_up()) {
        low = limit + 1;
      } else {
        low = search.least_refused();
        if (slack == 0) proved = low;
      }
    }
  }
  return proved;
}

bool for_each_order(const Sequence& start, OrderWindow window, const Bytes& limit, Budget& budget,
                    const std::function<void(const Order&)>& visit) {
  Sequence sequence = start;
  Order order = start.order();
  sequence.open(window);
  const std::function<void(Bytes)> extend = [&](Bytes peak) {
    if (sequence.is_complete()) return visit(order);
    const std::size_t depth = sequence.depth();
    Order ready = sequence.ready();
    std::sort(ready.begin(), ready.end());
    for (const NodeId node : ready) {
      const Bytes raised = std::max(peak, sequence.peek(node).cost);
      if (!budget.spend(work_per_state) || raised > limit) continue;
      order[window.first + depth] = node;
      sequence.run(node);
      extend(raised);
      sequence.undo_to(depth);
    }
  };
  extend(0);
  return !budget.exhausted();
}

}  // namespace memplan::graph
