#include "pack/exact/pair_search.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "core/arithmetic.hpp"
#include "pack/bans.hpp"

namespace memplan::pack {
namespace {

constexpr std::int64_t most_pairs = 200'000;
constexpr std::int64_t pair_failures_per_restart = 30;
constexpr double pair_blame_kept = 0.9;
/// The share of restarts that follow the guide, and of decisions that go against advice.
constexpr int guided_percent = 50;
constexpr int contrary_percent = 2;

}  // namespace

bool PairSearch::suits(const Instance& instance) { return count_pairs(instance) <= most_pairs; }

PairSearch::PairSearch(const Instance& instance, std::uint64_t seed)
    : instance_(&instance),
      random_(seed),
      upward_(instance.items.size()),
      blame_(instance.items.size(), 1) {
  for (const Item& item : instance.items) {
    period_ = common_alignment(period_, item.alignment).value_or(max_bytes + 1);
    if (period_ > max_bytes) break;
  }
  find_pairs();
}

void PairSearch::find_pairs() {
  for (const Ban& ban : find_bans(*instance_)) {
    for (const Edge& edge :
         {Edge{ban.first, ban.second, ban.high}, Edge{ban.second, ban.first, -ban.low}}) {
      upward_[edge.below].push_back(static_cast<EdgeIndex>(edges_.size()));
      edges_.push_back(edge);
    }
  }
}

void PairSearch::aim(Bytes height, const Offsets& guide) {
  height_ = height;
  guide_ = guide;
  restarts_ = 0;
  restart();
}

void PairSearch::restart() {
  const std::size_t count = instance_->items.size();
  lowest_.assign(count, 0);
  highest_.assign(count, height_);
  is_chosen_.assign(edges_.size(), 0);
  chosen_.clear();
  saved_.clear();
  decisions_.clear();
  pending_.clear();
  examined_ = 0;
  consistent_ = true;
  for (ItemIndex i = 0; i < count; ++i) {
    const Item& item = instance_->items[i];
    consistent_ &= narrow(i, instance_->base, height_ - item.size) &&
                   (!item.is_fixed() || narrow(i, item.fixed, item.fixed));
    blame_[i] = std::max(1.0, blame_[i] * pair_blame_kept);
  }
  failures_left_ = pair_failures_per_restart * luby(++restarts_);
  follows_guide_ = !guide_.empty() && random_.below(100) < guided_percent;
}

/// The bytes to spare if the edge is chosen; negative if it cannot be.
Bytes PairSearch::room(const Edge& edge) const {
  return highest_[edge.above] - lowest_[edge.below] - edge.distance;
}

bool PairSearch::narrow(ItemIndex item, Bytes lowest, Bytes highest) {
  saved_.push_back({item, lowest_[item], highest_[item]});
  if (highest < 0) return false;
  const Bytes alignment = std::max(instance_->items[item].alignment, instance_->quantum);
  if (lowest > lowest_[item]) lowest_[item] = align_up(lowest, alignment);
  highest_[item] = align_down(std::min(highest, highest_[item]), alignment);
  return lowest_[item] <= highest_[item];
}

/// Adds an edge and follows it up and down the chosen ones. Returns false at a contradiction, or
/// if the budget runs out.
bool PairSearch::choose(EdgeIndex index, Budget& budget) {
  is_chosen_[index] = 1;
  chosen_.push_back(index);
  const ItemIndex source = edges_[index].below;
  // Every rise here stems from the source. If it comes round and lifts the source by a period, it
  // will do so for ever.
  const Bytes endless = lowest_[source] + period_;
  queue_.assign(1, source);
  for (std::size_t next = 0; next < queue_.size(); ++next) {
    const ItemIndex item = queue_[next];
    if (!budget.spend(10 + (2 * std::ssize(upward_[item])))) return false;
    for (const EdgeIndex e : upward_[item]) {
      const Edge& edge = edges_[e];
      if (is_chosen_[e] == 0 || lowest_[item] + edge.distance <= lowest_[edge.above]) continue;
      if (!narrow(edge.above, lowest_[item] + edge.distance, height_)) return false;
      if (lowest_[source] >= endless) return false;
      queue_.push_back(edge.above);
    }
  }
  queue_.assign(1, edges_[index].above);
  for (std::size_t next = 0; next < queue_.size(); ++next) {
    const ItemIndex item = queue_[next];
    if (!budget.spend(10 + (2 * std::ssize(upward_[item])))) return false;
    for (const EdgeIndex e : upward_[item]) {
      const Edge& edge = edges_[e ^ 1U];
      if (is_chosen_[e ^ 1U] == 0 || highest_[item] - edge.distance >= highest_[edge.below])
        continue;
      if (!narrow(edge.below, 0, highest_[item] - edge.distance)) return false;
      queue_.push_back(edge.below);
    }
  }
  return true;
}

/// Chooses the pending edges, and every edge whose opposite has no room.
bool PairSearch::propagate(Budget& budget) {
  for (;;) {
    for (; pending_.empty() && examined_ < saved_.size(); ++examined_) {
      const std::vector<EdgeIndex>& edges = upward_[saved_[examined_].item];
      budget.spend(5 + (5 * std::ssize(edges)));
      for (const EdgeIndex e : edges) {
        if (is_chosen_[e] != 0 || is_chosen_[e ^ 1U] != 0) continue;
        if (room(edges_[e]) < 0) {
          pending_.push_back(e ^ 1U);
        } else if (room(edges_[e ^ 1U]) < 0) {
          pending_.push_back(e);
        }
      }
    }
    if (pending_.empty()) return true;
    const EdgeIndex next = pending_.back();
    pending_.pop_back();
    if (is_chosen_[next] != 0 || choose(next, budget)) continue;
    blame_[edges_[next].below] += 1;
    blame_[edges_[next].above] += 1;
    return false;
  }
}

/// The edge to try first, from a pair that clashes at its lowest offsets; none if they are a plan.
std::optional<PairSearch::EdgeIndex> PairSearch::pick() {
  std::optional<EdgeIndex> best;
  double best_score = 0;
  for (EdgeIndex e = 0; e < edges_.size(); e += 2) {
    const Edge& up = edges_[e];
    const Edge& down = edges_[e + 1];
    const Bytes difference = lowest_[up.above] - lowest_[up.below];
    if (difference >= up.distance || -difference >= down.distance) continue;
    const double score =
        (static_cast<double>(room(up) + room(down)) + 1) / (blame_[up.below] + blame_[up.above]);
    if (best && score >= best_score) continue;
    best = e;
    best_score = score;
  }
  if (!best) return best;
  const Edge& up = edges_[*best];
  const Bytes lead = room(up) - room(edges_[*best + 1]);
  bool upwards = lead == 0 ? random_.one_in(2) : lead > 0;
  if (follows_guide_) upwards = guide_[up.above] - guide_[up.below] >= up.distance;
  if (random_.below(100) < contrary_percent) upwards = !upwards;
  return *best + (upwards ? 0 : 1);
}

void PairSearch::take_back(const Decision& decision) {
  for (; saved_.size() > decision.saved; saved_.pop_back()) {
    lowest_[saved_.back().item] = saved_.back().lowest;
    highest_[saved_.back().item] = saved_.back().highest;
  }
  for (; chosen_.size() > decision.chosen; chosen_.pop_back()) is_chosen_[chosen_.back()] = 0;
  examined_ = saved_.size();
  pending_.clear();
}

Outcome PairSearch::run(std::int64_t failures, Budget& budget) {
  while (failures > 0 && budget.spend(100 + std::ssize(edges_))) {
    if (consistent_ && propagate(budget)) {
      const std::optional<EdgeIndex> edge = pick();
      if (!edge) return Outcome::found;
      decisions_.push_back({*edge, false, saved_.size(), chosen_.size()});
      pending_.push_back(*edge);
      continue;
    }
    // Running out of budget looks like a contradiction, and must not count as one.
    if (budget.exhausted()) {
      restart();
      break;
    }
    while (!decisions_.empty() && decisions_.back().is_second) decisions_.pop_back();
    if (decisions_.empty()) return Outcome::impossible;
    take_back(decisions_.back());
    decisions_.back().is_second = true;
    pending_.push_back(decisions_.back().edge ^ 1U);
    --failures;
    if (--failures_left_ == 0) restart();
  }
  return Outcome::unknown;
}

}  // namespace memplan::pack
