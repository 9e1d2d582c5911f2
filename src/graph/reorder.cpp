#include "graph/reorder.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "graph/cut_bound.hpp"
#include "graph/levelling.hpp"
#include "graph/window_search.hpp"

namespace memplan::graph {
namespace {

using pack::Work;

/// The exact search recurses once for each operator of its window.
constexpr std::size_t widest_window = 1024;
constexpr std::size_t narrowest_window = 16;
constexpr std::size_t least_levelled_size = 256;
constexpr Work least_bound_work = 1'000'000;

std::vector<OrderWindow> split_at_narrow_points(const Sequence& sequence, OrderWindow all) {
  const auto task = [&](std::size_t at) -> const Demand::Task& {
    return sequence.demand().tasks[sequence.order()[at]];
  };
  // If each operator after p has a predecessor at or after p, all of them descend from p.
  std::vector<bool> precedes_rest(all.last);
  std::size_t reach = all.last;
  for (std::size_t at = all.last; at-- > all.first;) {
    precedes_rest[at] = reach > at;
    std::size_t after_nearest = 0;
    for (const NodeId before : task(at).predecessors) {
      after_nearest = std::max(after_nearest, sequence.position(before) + 1);
    }
    reach = std::min(reach, after_nearest);
  }
  std::vector<OrderWindow> segments;
  std::size_t first = all.first;
  reach = 0;
  for (std::size_t at = all.first; at < all.last; ++at) {
    if (reach <= at && precedes_rest[at]) {
      if (first < at) segments.push_back({first, at});
      segments.push_back({at, at + 1});
      first = at + 1;
    }
    std::size_t nearest = all.last;
    for (const NodeId next : task(at).successors)
      nearest = std::min(nearest, sequence.position(next));
    reach = std::max(reach, nearest);
  }
  if (first < all.last) segments.push_back({first, all.last});
  return segments;
}

class Reorderer {
 public:
  Reorderer(const Demand& demand, Order start, Work work, pack::Clock& clock, std::uint64_t seed)
      : movable_(hoist_idle(demand, start)),
        sequence_(demand, std::move(start)),
        work_(work),
        budget_(work, &clock),
        level_budget_(work * 2 / 3, &clock),
        bound_budget_(std::max(work / 4, least_bound_work), &clock),
        clock_(clock),
        random_(seed),
        shuffle_(seed != 0) {}

  RatedOrder run() {
    if (movable_.size() == 0) return assess(sequence_.demand(), sequence_.order());
    std::vector<std::pair<Bytes, OrderWindow>> segments;
    for (const OrderWindow segment : split_at_narrow_points(sequence_, movable_)) {
      segments.emplace_back(sequence_.peak(segment), segment);
      if (segment.size() == 1) note_unavoidable(segment, segment.first);
    }
    // The greedy orders go everywhere first, so that a short budget still leaves a good order.
    for (auto& [peak, segment] : segments) {
      if (peak > floor() && !clock_.expired())
        improve_greedily(sequence_, segment, floor(), clock_);
      peak = sequence_.peak(segment);
    }
    std::stable_sort(segments.begin(), segments.end(),
                     [](const auto& a, const auto& b) { return a.first > b.first; });
    Bytes reached = floor();
    for (const auto& [peak, segment] : segments) {
      if (peak <= reached) break;
      search_segment(segment, reached);
      raise_bound(segment);
      reached = std::max(reached, sequence_.peak(segment));
    }
    const std::size_t witness = sequence_.position(witness_);
    const Bytes peak = sequence_.peak(sequence_.whole());
    return {
        .order = sequence_.order(),
        .peak = peak,
        .lower_bound = std::max(
            {Bytes{0},
             unavoidable_.cost - std::max(unavoidable_.pad, sequence_.pad({witness, witness + 1})),
             searched_ - sequence_.pad(searched_segment_)}),
        .is_best = reached <= floor()};
  }

 private:
  [[nodiscard]] Bytes floor() const { return std::max(unavoidable_.cost, searched_); }

  void note_unavoidable(OrderWindow segment, std::size_t at) {
    const CutBound bound = segment.size() == 1 ? CutBound{sequence_.cost(at), 0}
                                               : cut_bound(sequence_, segment, at, bound_budget_);
    if (bound.cost <= unavoidable_.cost) return;
    unavoidable_ = bound;
    witness_ = sequence_.order()[at];
  }

  /// The positions of a segment that cost more than `enough`, highest first.
  std::vector<std::size_t> high_positions(OrderWindow segment, Bytes enough) {
    std::vector<std::size_t> positions(segment.size());
    std::iota(positions.begin(), positions.end(), segment.first);
    std::erase_if(positions, [&](std::size_t at) { return sequence_.cost(at) <= enough; });
    std::stable_sort(positions.begin(), positions.end(), [&](std::size_t a, std::size_t b) {
      return sequence_.cost(a) > sequence_.cost(b);
    });
    budget_.spend(100 * static_cast<Work>(segment.size()));
    return positions;
  }

  /// No operator's bound is above its present cost, so only the highest are worth a look.
  void raise_bound(OrderWindow segment) {
    for (const std::size_t at : high_positions(segment, floor())) {
      if (sequence_.cost(at) <= floor() || bound_budget_.exhausted()) break;
      note_unavoidable(segment, at);
    }
  }

  Bytes search(OrderWindow window, Bytes enough) {
    const Work work = work_ / 8 / static_cast<Work>(window.size() < 4 * narrowest_window ? 4 : 1);
    return improve_exactly(sequence_, window, enough, work, budget_, shuffle_ ? &random_ : nullptr);
  }

  void search_segment(OrderWindow segment, Bytes enough) {
    if (segment.size() >= least_levelled_size) {
      note_unavoidable(segment, sequence_.summit(segment));
      if (sequence_.peak(segment) > floor()) level(sequence_, segment, random_, level_budget_);
    }
    for (std::size_t width = narrowest_window;;) {
      note_unavoidable(segment, sequence_.summit(segment));
      enough = std::max(enough, floor());
      const Bytes before = sequence_.peak(segment);
      if (before <= enough || width > widest_window || budget_.exhausted()) return;
      if (segment.size() <= width) {
        const Bytes proved = search(segment, enough);
        if (proved > searched_) std::tie(searched_, searched_segment_) = std::pair(proved, segment);
        width = widest_window + 1;
        continue;
      }
      search_peaks(segment, width, enough);
      if (sequence_.peak(segment) == before) width *= 4;
    }
  }

  /// Searches a window around each high position, until one stays higher than all that are left.
  void search_peaks(OrderWindow segment, std::size_t width, Bytes enough) {
    for (const std::size_t at : high_positions(segment, enough)) {
      if (sequence_.cost(at) <= enough || budget_.exhausted()) continue;
      const std::size_t first =
          std::min(std::max(at, segment.first + width / 2) - width / 2, segment.last - width);
      search({first, first + width}, enough);
      // The window's edges may be high for reasons that a window of their own would remove.
      enough = std::max(enough, sequence_.cost(at));
    }
  }

  OrderWindow movable_;
  Sequence sequence_;
  Work work_;
  pack::Budget budget_;
  pack::Budget level_budget_;
  pack::Budget bound_budget_;
  pack::Clock& clock_;
  Random random_;
  bool shuffle_;
  /// Two bounds on every order's peak: the cost at one operator, and a segment's search.
  CutBound unavoidable_;
  NodeId witness_{};
  Bytes searched_ = 0;
  OrderWindow searched_segment_;
};

}  // namespace

OrderWindow hoist_idle(const Demand& demand, Order& order) {
  const auto others = std::stable_partition(order.begin(), order.end(),
                                            [&](NodeId node) { return demand.tasks[node].idle; });
  return {static_cast<std::size_t>(others - order.begin()), order.size()};
}

RatedOrder assess(const Demand& demand, const Order& order) {
  const Sequence sequence(demand, order);
  const std::size_t at = sequence.summit(sequence.whole());
  const Bytes peak = sequence.peak(sequence.whole());
  return {.order = order,
          .peak = peak,
          .lower_bound = std::max<Bytes>(0, peak - sequence.pad({at, at + 1})),
          .is_best = true};
}

RatedOrder reorder(const Demand& demand, const Order& start, Work work, pack::Clock& clock,
                   std::uint64_t seed) {
  return Reorderer(demand, start, work, clock, seed).run();
}

}  // namespace memplan::graph
