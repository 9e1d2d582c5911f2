#include "pack/search/squeeze.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "core/arithmetic.hpp"
#include "pack/bans.hpp"

namespace memplan::pack {
namespace {

constexpr std::int64_t most_squeezed_pairs = 600'000;
/// One press takes this part off the height.
constexpr Bytes press_share = 512;
constexpr double weight_growth = 1.25;
constexpr std::uint32_t most_bends_in_bucket = 64;
constexpr double most_weight_factor = 1e9;
/// After so many sweeps, weights fall back by this factor.
constexpr std::int64_t sweeps_per_fading = 64;
constexpr double weight_fading = 0.9;

}  // namespace

bool Squeeze::suits(const Instance& instance) {
  return count_pairs(instance) <= most_squeezed_pairs;
}

Work Squeeze::work_to_start(const Instance& instance) { return 60 * count_pairs(instance); }

Squeeze::Squeeze(const Instance& instance, std::uint64_t seed)
    : instance_(&instance),
      random_(seed),
      first_neighbour_(instance.items.size() + 1),
      suspected_at_(instance.items.size()) {
  const std::vector<Item>& items = instance.items;
  std::vector<Ban> bans = find_bans(instance);
  work_ += work_to_start(instance);
  std::erase_if(bans, [&](const Ban& ban) {
    return items[ban.first].is_fixed() && items[ban.second].is_fixed();
  });
  for (const Ban& ban : bans) {
    ++first_neighbour_[ban.first];
    ++first_neighbour_[ban.second];
  }
  std::partial_sum(first_neighbour_.begin(), first_neighbour_.end(), first_neighbour_.begin());
  neighbours_.resize(2 * bans.size());
  for (const Ban& ban : bans) {
    const auto pair = static_cast<std::uint32_t>(weights_.size());
    neighbours_[--first_neighbour_[ban.second]] = {ban.first, pair, ban.low, ban.high};
    neighbours_[--first_neighbour_[ban.first]] = {ban.second, pair, -ban.high, -ban.low};
    // Large items that live together for long are the hardest to part, and so go first.
    const Item& a = items[ban.first];
    const Item& b = items[ban.second];
    const double sections = std::min(a.upper, b.upper) - std::max(a.lower, b.lower);
    weights_.push_back({std::sqrt(sections * static_cast<double>(std::min(a.extent, b.extent)))});
  }
  for (ItemIndex i = 0; i < items.size(); ++i) {
    least_depth_ += static_cast<double>(items[i].extent);
    least_height_ = std::max(least_height_, lowest_offset(i) + items[i].size);
  }
  least_depth_ /= 3 * static_cast<double>(items.size());
}

std::span<const Squeeze::Neighbour> Squeeze::neighbours(ItemIndex i) const {
  return {neighbours_.data() + first_neighbour_[i], neighbours_.data() + first_neighbour_[i + 1]};
}

bool Squeeze::clashes(ItemIndex i, const Neighbour& neighbour) const {
  const Bytes distance = offsets_[i] - offsets_[neighbour.other];
  return neighbour.low < distance && distance < neighbour.high;
}

Bytes Squeeze::stride(ItemIndex i) const {
  return std::max(instance_->items[i].alignment, instance_->quantum);
}

Bytes Squeeze::lowest_offset(ItemIndex i) const {
  const Item& item = instance_->items[i];
  return item.is_fixed() ? item.fixed : align_up(instance_->base, stride(i));
}

Bytes Squeeze::highest_offset(ItemIndex i) const {
  return align_down(height_ - instance_->items[i].size, stride(i));
}

void Squeeze::press(const Offsets& plan, Bytes goal) {
  offsets_ = plan;
  const Bytes height = instance_->height(plan);
  height_ =
      std::max({goal, least_height_, height - 1 - ((height - instance_->base) / press_share)});
  suspects_.clear();
  for (ItemIndex i = 0; i < offsets_.size(); ++i) {
    if (offsets_[i] + instance_->items[i].size <= height_) continue;
    offsets_[i] = highest_offset(i);
    suspects_.push_back(i);
  }
  work_ += 5 * std::ssize(offsets_);
}

/// A neighbour's cost is a tent over the offsets that it bans, which are widened to aligned ones.
/// So the sum is least at the foot of a tent, or at an end of the range.
void Squeeze::find_bends(ItemIndex i, Bytes lowest, Bytes highest) {
  const Bytes step = stride(i);
  bends_.assign({{lowest, 0, 0, 0}, {highest, 0, 0, 0}});
  for (const Neighbour& neighbour : neighbours(i)) {
    Bytes first = offsets_[neighbour.other] + neighbour.low;
    Bytes last = offsets_[neighbour.other] + neighbour.high;
    if (last <= lowest || first >= highest) continue;
    if (step > instance_->quantum) {
      if (first > 0) first = align_down(first, step);
      last = align_up(last, step);
    }
    const Bytes half = (last - first) / 2;
    if (half == 0) continue;
    const Weight& weight = weights_[neighbour.pair];
    const double up = weight.base * weight.factor;
    const double down = up * static_cast<double>(half) / static_cast<double>(last - first - half);
    bends_.push_back({first, up, up * least_depth_, 1});
    bends_.push_back({first + half, -up - down, 0, 0});
    bends_.push_back({last, down, -up * least_depth_, -1});
  }
  work_ += 100 + (15 * std::ssize(bends_));
}

/// The bends are mostly spread about evenly, so buckets leave little for an insertion sort to do.
void Squeeze::sort_bends(Bytes lowest, Bytes highest) {
  const auto shift = std::bit_width(static_cast<std::uint64_t>(highest - lowest) / bends_.size());
  const auto bucket = [&](const Bend& bend) {
    return static_cast<std::size_t>(std::clamp(bend.at, lowest, highest) - lowest) >> shift;
  };
  bucket_ends_.assign(bends_.size() + 1, 0);
  for (const Bend& bend : bends_) ++bucket_ends_[bucket(bend) + 1];
  if (std::ranges::max(bucket_ends_) > most_bends_in_bucket) {
    sorted_bends_ = bends_;
    std::ranges::stable_sort(sorted_bends_, {}, &Bend::at);
    work_ += 4 * std::ssize(bends_) * static_cast<Work>(std::bit_width(bends_.size()));
    return;
  }
  std::partial_sum(bucket_ends_.begin(), bucket_ends_.end(), bucket_ends_.begin());
  sorted_bends_.resize(bends_.size());
  for (const Bend& bend : bends_) sorted_bends_[bucket_ends_[bucket(bend)]++] = bend;
  for (std::size_t k = 1; k < sorted_bends_.size(); ++k) {
    const Bend bend = sorted_bends_[k];
    std::size_t place = k;
    for (; place > 0 && sorted_bends_[place - 1].at > bend.at; --place, work_ += 2) {
      sorted_bends_[place] = sorted_bends_[place - 1];
    }
    sorted_bends_[place] = bend;
  }
}

Bytes Squeeze::cheapest_offset(ItemIndex i) {
  const Bytes lowest = lowest_offset(i);
  const Bytes highest = highest_offset(i);
  find_bends(i, lowest, highest);
  sort_bends(lowest, highest);
  Bytes best = offsets_[i];
  double least = std::numeric_limits<double>::infinity();
  int ties = 0;
  double cost = 0;
  double slope = 0;
  int in_the_way = 0;
  Bytes at = sorted_bends_.front().at;
  for (auto bend = sorted_bends_.begin(); bend != sorted_bends_.end() && bend->at <= highest;) {
    cost += slope * static_cast<double>(bend->at - at);
    at = bend->at;
    bool is_foot = at == lowest || at == highest;
    Bend after{at, 0, 0, 0};
    for (; bend != sorted_bends_.end() && bend->at == at; ++bend) {
      after.slope += bend->slope;
      (bend->entering > 0 ? after.jump : cost) += bend->jump;
      (bend->entering > 0 ? after.entering : in_the_way) += bend->entering;
      is_foot |= bend->entering != 0;
    }
    // Rounding must not hide a free place.
    if (in_the_way == 0) cost = 0;
    if (is_foot && at >= lowest && cost <= least) {
      ties = cost < least ? 1 : ties + 1;
      least = cost;
      if (ties == 1 || random_.one_in(ties)) best = at;
    }
    in_the_way += after.entering;
    cost += after.jump;
    slope = in_the_way == 0 ? 0 : slope + after.slope;
  }
  return best;
}

void Squeeze::note_clashes(ItemIndex i) {
  for (const Neighbour& neighbour : neighbours(i)) {
    if (!clashes(i, neighbour)) continue;
    Weight& weight = weights_[neighbour.pair];
    if (std::exchange(weight.raised_at, sweeps_) == sweeps_) continue;
    if (weight.factor == 1) raised_.push_back(neighbour.pair);
    weight.factor = std::min(weight.factor * weight_growth, most_weight_factor);
    for (const ItemIndex suspect : {i, neighbour.other}) {
      if (!instance_->items[suspect].is_fixed() &&
          std::exchange(suspected_at_[suspect], sweeps_) != sweeps_) {
        suspects_.push_back(suspect);
      }
    }
  }
  work_ += 2 * std::ssize(neighbours(i));
}

void Squeeze::fade_weights() {
  work_ += 4 * std::ssize(raised_);
  std::erase_if(raised_, [&](std::uint32_t pair) {
    double& factor = weights_[pair].factor;
    factor = std::max(1.0, factor * weight_fading);
    return factor == 1;
  });
}

bool Squeeze::sweep(Budget& budget) {
  std::vector<ItemIndex> moving = std::exchange(suspects_, {});
  random_.shuffle(moving);
  for (const ItemIndex i : moving) {
    const auto is_in_the_way = [&](const Neighbour& neighbour) { return clashes(i, neighbour); };
    if (budget.spend(std::exchange(work_, 0) + 20 + std::ssize(neighbours(i))) &&
        std::ranges::any_of(neighbours(i), is_in_the_way)) {
      offsets_[i] = cheapest_offset(i);
    }
  }
  if (++sweeps_ % sweeps_per_fading == 0) fade_weights();
  for (const ItemIndex i : moving) note_clashes(i);
  budget.spend(std::exchange(work_, 0));
  return suspects_.empty();
}

}  // namespace memplan::pack
