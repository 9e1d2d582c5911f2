#include "pack/search/segments.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/sort.hpp"
#include "pack/bounds.hpp"

namespace memplan::pack {
namespace {

/// Smaller instances are searched whole.
constexpr std::size_t least_pieces_to_cut = 5000;
constexpr std::size_t least_segments = 4;
constexpr std::uint32_t least_run_items = 32;
/// A cut is dropped if it is this many times as thick as one of the few on either side.
constexpr std::uint32_t most_thickness_factor = 4;
constexpr std::size_t compared_cuts = 3;

/// Divides the sections into runs in which as many items start as are ever live at once, and cuts
/// at the thinnest point of each run that is no thicker than those of both its neighbours.
std::vector<Section> thin_points(const Instance& instance) {
  std::vector<std::uint32_t> starting(instance.sections);
  // The items that are live both in a section and in the one before it.
  std::vector<std::uint32_t> crossing(instance.sections + 1);
  for (const Item& item : instance.items) {
    ++starting[item.lower];
    ++crossing[item.lower + 1];
    --crossing[item.upper];
  }
  std::partial_sum(crossing.begin(), crossing.end(), crossing.begin());
  const std::uint32_t run_items =
      std::max(least_run_items, *std::max_element(crossing.begin(), crossing.end()));

  std::vector<Section> thinnest = {0};
  std::uint32_t started = 0;
  for (Section s = 0; s < instance.sections; started += starting[s++]) {
    if (started >= run_items) {
      started = 0;
      thinnest.push_back(s);
    } else if (crossing[s] < crossing[thinnest.back()]) {
      thinnest.back() = s;
    }
  }
  std::vector<Section> cuts = {0};
  for (std::size_t run = 1; run + 1 < thinnest.size(); ++run) {
    const std::uint32_t here = crossing[thinnest[run]];
    if (cuts.back() != thinnest[run - 1] && here <= crossing[thinnest[run - 1]] &&
        here <= crossing[thinnest[run + 1]]) {
      cuts.push_back(thinnest[run]);
    }
  }
  // A cut through the middle of a repeated step is thin only by comparison with the rest of it.
  std::vector<Section> kept = {0};
  for (std::size_t k = 1; k < cuts.size(); ++k) {
    std::uint32_t thinnest_near = crossing[cuts[k]];
    for (std::size_t near = std::max(k, compared_cuts + 1) - compared_cuts;
         near < std::min(k + compared_cuts + 1, cuts.size()); ++near) {
      thinnest_near = std::min(thinnest_near, crossing[cuts[near]]);
    }
    if (crossing[cuts[k]] <= (most_thickness_factor * thinnest_near) + least_run_items)
      kept.push_back(cuts[k]);
  }
  kept.push_back(instance.sections);
  return kept;
}

}  // namespace

std::optional<Segments> Segments::of(const Instance& instance) {
  if (instance.pieces.size() < least_pieces_to_cut) return std::nullopt;
  std::vector<Section> cuts = thin_points(instance);
  if (cuts.size() <= least_segments) return std::nullopt;
  return Segments(instance, std::move(cuts));
}

Segments::Segments(const Instance& instance, std::vector<Section> cuts)
    : cuts_(std::move(cuts)),
      by_start_(sorted_indices(instance.items.size(),
                               [&](ItemIndex i) { return instance.items[i].lower; })),
      entering_(count()) {
  const std::vector<Bytes> loads = section_loads(instance);
  std::uint32_t rank = 0;
  for (std::size_t segment = 0; segment < count(); ++segment) {
    const Section end = cuts_[segment + 1];
    const auto peak = std::max_element(loads.begin() + cuts_[segment], loads.begin() + end);
    peaks_.push_back({*peak, static_cast<Section>(peak - loads.begin())});
    first_starting_.push_back(rank);
    for (; rank < by_start_.size() && instance.items[by_start_[rank]].lower < end; ++rank) {
      const Item& item = instance.items[by_start_[rank]];
      for (std::size_t later = segment + 1; cuts_[later] < item.upper; ++later) {
        entering_[later].push_back(by_start_[rank]);
      }
    }
  }
  first_starting_.push_back(rank);
}

Stretch Segments::stretch_of(const Item& item) const {
  const auto first = std::upper_bound(cuts_.begin(), cuts_.end(), item.lower) - 1;
  const auto last = std::lower_bound(first, cuts_.end(), item.upper);
  return {static_cast<std::size_t>(first - cuts_.begin()),
          static_cast<std::size_t>(last - cuts_.begin())};
}

Stretch Segments::widened(Stretch stretch, std::size_t margin) const {
  return {stretch.first - std::min(stretch.first, margin),
          std::min(stretch.last + margin, count())};
}

Segments::Peak Segments::peak(Stretch stretch) const {
  return std::ranges::max(std::span(peaks_).subspan(stretch.first, stretch.last - stretch.first),
                          {}, &Peak::load);
}

std::vector<ItemIndex> Segments::items_in(Stretch stretch) const {
  std::vector<ItemIndex> items = entering_[stretch.first];
  items.insert(items.end(), by_start_.begin() + first_starting_[stretch.first],
               by_start_.begin() + first_starting_[stretch.last]);
  return items;
}

}  // namespace memplan::pack
