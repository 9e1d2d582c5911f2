#include "graph/levelling.hpp"

#include <algorithm>
#include <cstdint>
#include <vector>

namespace memplan::graph {
namespace {

/// The bytes from the mean cost to the peak count as this many grades.
constexpr Bytes grades = 1024;
/// A sweep makes about one try for so many operators, where the penalty is.
constexpr std::size_t operators_per_try = 8;
constexpr std::size_t least_tries = 64;
/// Sweeps are idle if they take less than this part off the penalty.
constexpr std::int64_t least_gain_share = 100;
constexpr int most_idle_sweeps = 3;
constexpr unsigned longest_window_bits = 6;

class Leveller {
 public:
  Leveller(Sequence& sequence, OrderWindow segment, Random& random, pack::Budget& budget)
      : sequence_(sequence), segment_(segment), random_(random), budget_(budget) {}

  /// Returns whether it gained enough to count.
  bool sweep() {
    find_mean();
    const std::int64_t before = penalty(segment_);
    const std::int64_t stride =
        1 +
        (before / static_cast<std::int64_t>(least_tries + (segment_.size() / operators_per_try)));
    std::int64_t due = random_.below(stride);
    for (std::size_t at = segment_.first; at < segment_.last; ++at) {
      for (due += penalty(sequence_.cost(at)); due >= stride; due -= stride) {
        if (!budget_.spend(60)) return false;
        try_move(window_near(at));
      }
    }
    budget_.spend(8 * static_cast<pack::Work>(segment_.size()));
    return before - penalty(segment_) > before / least_gain_share;
  }

 private:
  void find_mean() {
    peak_ = sequence_.peak(segment_);
    double sum = 0;
    for (std::size_t at = segment_.first; at < segment_.last; ++at) {
      sum += static_cast<double>(peak_ - sequence_.cost(at));
    }
    const auto depth = static_cast<Bytes>(sum / static_cast<double>(segment_.size()));
    mean_ = peak_ - depth;
    grade_ = 1 + (depth / grades);
  }

  [[nodiscard]] std::int64_t penalty(Bytes cost) const {
    if (cost <= mean_) return 0;
    const Bytes excess = (cost - mean_) / grade_;
    return excess * excess * excess;
  }

  [[nodiscard]] std::int64_t penalty(OrderWindow window) const {
    std::int64_t sum = 0;
    for (std::size_t at = window.first; at < window.last; ++at) sum += penalty(sequence_.cost(at));
    return sum;
  }

  /// Most windows are short, and most hold the position. The others can make way for a later move.
  OrderWindow window_near(std::size_t at) {
    const std::size_t scale = std::size_t{2} << random_.below(longest_window_bits - 1);
    const std::size_t size = std::min(scale + random_.below(scale), segment_.size());
    const std::size_t margin = random_.one_in(2) ? 0 : size;
    const std::size_t end = at + 1 + random_.below(size + (2 * margin));
    const std::size_t last =
        std::clamp(end, segment_.first + size + margin, segment_.last + margin) - margin;
    return {last - size, last};
  }

  /// Fills `plan_` with the window's order after delaying its first operator, or after bringing
  /// its last forward. Returns false if all the others would have to move too.
  bool plan_move(OrderWindow window, bool delays) {
    is_moved_.assign(window.size(), false);
    plan_.clear();
    moved_.clear();
    for (std::size_t k = 0; k < window.size(); ++k) {
      const std::size_t at = delays ? window.first + k : window.last - 1 - k;
      const NodeId node = sequence_.order()[at];
      const Demand::Task& task = sequence_.demand().tasks[node];
      const std::vector<NodeId>& ties = delays ? task.predecessors : task.successors;
      const bool moves = k == 0 || std::ranges::any_of(ties, [&](NodeId other) {
                           const std::size_t there = sequence_.position(other);
                           return window.contains(there) && is_moved_[there - window.first];
                         });
      is_moved_[at - window.first] = moves;
      (moves ? moved_ : plan_).push_back(node);
      budget_.spend(12 * (2 + std::ssize(ties) + std::ssize(task.reads)));
    }
    if (plan_.empty()) return false;
    plan_.insert(plan_.end(), moved_.begin(), moved_.end());
    if (!delays) std::ranges::reverse(plan_);
    return true;
  }

  void try_move(OrderWindow window) {
    if (!plan_move(window, random_.one_in(2))) return;
    std::int64_t allowed = penalty(window);
    sequence_.open(window);
    for (const NodeId node : plan_) {
      const Bytes cost = sequence_.peek(node).cost;
      if (cost > peak_) return;
      allowed -= penalty(cost);
      if (allowed < 0) return;
      sequence_.run(node);
    }
    sequence_.commit();
  }

  Sequence& sequence_;
  OrderWindow segment_;
  Random& random_;
  pack::Budget& budget_;
  Bytes peak_ = 0;
  Bytes mean_ = 0;
  Bytes grade_ = 1;
  Order plan_;
  Order moved_;
  std::vector<bool> is_moved_;
};

}  // namespace

void level(Sequence& sequence, OrderWindow segment, Random& random, pack::Budget& budget) {
  Leveller leveller(sequence, segment, random, budget);
  for (int idle = 0; idle < most_idle_sweeps && !budget.exhausted();) {
    idle = leveller.sweep() ? 0 : idle + 1;
  }
}

}  // namespace memplan::graph
