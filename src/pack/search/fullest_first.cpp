#include "pack/search/fullest_first.hpp"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/sort.hpp"
#include "pack/bounds.hpp"
#include "pack/greedy.hpp"
#include "pack/skyline.hpp"

namespace memplan::pack {
namespace {

constexpr int group_skyline_rounds = 8;
/// A group without obstacles is easier to search, and no other can make up for it.
constexpr Work unpinned_work_factor = 8;
/// If a group with obstacles misses the aim by this part, they leave no room for some huge item,
/// and a search seldom mends that.
constexpr Bytes blocked_share = 50;
/// A segment whose load is within this part of the aim cannot afford scattered obstacles.
constexpr Bytes nearly_full_share = 5;

/// The stretch around the highest item in which segments above `aim` are at most `margin` apart,
/// and that many more on each side.
Stretch high_stretch(const LongPlan& plan, Bytes aim, std::size_t margin) {
  const Segments& segments = plan.segments();
  Stretch high = segments.stretch_of(plan.item(plan.highest_item()));
  for (std::size_t s = high.last; s < segments.count() && s <= high.last + margin; ++s) {
    if (plan.height_of(s) > aim) high.last = s + 1;
  }
  for (std::size_t s = high.first; s-- > 0 && s + margin + 1 >= high.first;) {
    if (plan.height_of(s) > aim) high.first = s;
  }
  return segments.widened(high, margin);
}

class FullestFirst {
 public:
  FullestFirst(LongPlan& plan, Stretch window, Bytes aim)
      : plan_(&plan),
        segments_(&plan.segments()),
        window_(window),
        aim_(aim),
        overdraft_(plan.work_left() / 2),
        is_finished_(segments_->count()) {}

  void run(std::size_t width) {
    const Bytes before = plan_->height();
    const Lifted lifted = lift(window_);
    for (const Stretch group : groups(width)) {
      aim_ = std::max(aim_, place_or_join(group).value_or(before));
      if (aim_ >= before) return restore(lifted);
      if (group.first > window_.first) clear_way(group, group.first - 1);
      if (group.last < window_.last) clear_way(group, group.last);
    }
    plan_->accept(window_, winner_);
  }

 private:
  static constexpr Bytes unplaced = -1;
  /// Items, each with the offset that it had.
  using Lifted = std::vector<std::pair<ItemIndex, Bytes>>;

  [[nodiscard]] const Item& item(ItemIndex i) const { return plan_->item(i); }
  [[nodiscard]] bool is_placed(ItemIndex i) const { return plan_->offset(i) != unplaced; }
  [[nodiscard]] bool is_live(ItemIndex i, Section section) const {
    return item(i).lower <= section && section < item(i).upper;
  }

  std::vector<Stretch> groups(std::size_t width) {
    std::vector<Stretch> all;
    for (std::size_t first = window_.first, last = first + 1 + plan_->random().below(width);
         first < window_.last; first = last, last += width) {
      all.push_back({first, std::min(last, window_.last)});
    }
    std::ranges::stable_sort(all, {}, [&](Stretch group) { return -segments_->peak(group).load; });
    return all;
  }

  Lifted lift(const std::vector<ItemIndex>& items) {
    Lifted lifted;
    for (const ItemIndex i : items)
      lifted.emplace_back(i, std::exchange(plan_->offset(i), unplaced));
    return lifted;
  }

  /// Takes out the items of a stretch that may move and reach no finished segment beyond it.
  Lifted lift(Stretch stretch) {
    std::vector<ItemIndex> items;
    for (const ItemIndex i : segments_->items_in(stretch)) {
      bool is_held = !plan_->can_move_in(window_, i);
      if (!is_held && !plan_->can_move_in(stretch, i)) {
        const Stretch own = segments_->stretch_of(item(i));
        for (std::size_t s = own.first; s < own.last; ++s) {
          is_held |= is_finished_[s] && (s < stretch.first || s >= stretch.last);
        }
      }
      if (!is_held) items.push_back(i);
    }
    return lift(items);
  }

  void restore(const Lifted& lifted) {
    for (const auto& [i, offset] : lifted) plan_->offset(i) = offset;
  }

  /// Takes unplaced items in order of their start, and adds the placed ones that may be in their
  /// way.
  Instance with_obstacles(std::vector<ItemIndex>& items) {
    Item hull = item(items.front());
    for (const ItemIndex i : items) hull.upper = std::max(hull.upper, item(i).upper);
    for (const ItemIndex i : segments_->items_in(segments_->stretch_of(hull))) {
      if (is_placed(i) && item(i).lower < hull.upper && hull.lower < item(i).upper)
        items.push_back(i);
      plan_->charge(3);
    }
    return plan_->excerpt(items, [&](ItemIndex i) { return is_placed(i); })
        .build(plan_->instance().base);
  }

  // These functions place unplaced items and return their height; or nothing, if the clock stopped
  // them.

  /// Each item as low as it goes, longest first.
  std::optional<Bytes> sink(std::vector<ItemIndex> items) {
    const Instance part = with_obstacles(items);
    const auto order = sorted_indices(items.size(), [&](std::size_t k) {
      return Step{item(items[k]).lower} - item(items[k]).upper;
    });
    Occupancy occupancy(part);
    Budget budget = plan_->budget(unlimited_work);
    const auto offsets = place_in_order(part, order, Occupancy::Fit::lowest, occupancy, budget);
    plan_->charge(budget.spent());
    if (!offsets) return std::nullopt;
    plan_->adopt(items, *offsets);
    return part.height(*offsets);
  }

  std::optional<Offsets> first_plan(const Instance& part, bool in_haste, Budget& budget) {
    Skyline skyline(part, plan_->random().next());
    std::optional<Offsets> best = skyline.lowest_of(in_haste ? 1 : 2, aim_, aim_, budget);
    const auto goes_on = [&] { return !in_haste && best && part.height(*best) > aim_; };
    const auto keep_lower = [&](std::optional<Offsets> other) {
      if (other && part.height(*other) < part.height(*best)) best = std::move(other);
    };
    if (goes_on()) keep_lower(greedy_by_bulk(part, budget));
    if (goes_on()) keep_lower(skyline.lowest_of(group_skyline_rounds, aim_, aim_, budget));
    return best;
  }

  /// If no placed item is in the way, a search gets `factor` times the usual work.
  std::optional<Bytes> place(std::vector<ItemIndex> items, Work factor) {
    if (items.empty()) return 0;
    const Instance part = with_obstacles(items);
    const bool has_pins = std::ranges::any_of(
        items, [&](ItemIndex i) { return is_placed(i) && !item(i).is_fixed(); });
    // One group done in haste would spoil all the work on the others, so the budget may be passed.
    Budget budget = plan_->budget(unlimited_work);
    std::optional<Offsets> offsets = first_plan(part, plan_->work_left() < -overdraft_, budget);
    plan_->charge(budget.spent());
    if (!offsets || plan_->is_late()) return std::nullopt;
    const Bytes excess = part.height(*offsets) - aim_;
    const bool is_blocked = has_pins && excess > aim_ / blocked_share;
    if (excess > 0 && !is_blocked && plan_->work_left() > 0) {
      const Bytes bound = lower_bound(part);
      PortfolioResult found = plan_->search(part, std::move(*offsets), std::max(aim_, bound),
                                            has_pins ? 1 : factor, plan_->work_left() / 4);
      if (!has_pins) plan_->raise_bound(std::max(found.lower_bound, bound));
      offsets = std::move(found.offsets);
      winner_ = found.winner.value_or(winner_);
    }
    plan_->adopt(items, *offsets);
    return part.height(*offsets);
  }

  /// The items that cross the group's edges hinder its neighbours least at the bottom. Those that
  /// are live in its fullest section go there first, as they leave no hole where none can be
  /// spared.
  std::optional<Bytes> place_group(Stretch group, Work factor) {
    std::vector<ItemIndex> items = segments_->items_in(group);
    std::erase_if(items, [&](ItemIndex i) { return is_placed(i); });
    const Section fullest = segments_->peak(group).section;
    std::vector<ItemIndex> crossing;
    std::vector<ItemIndex> inner;
    for (const ItemIndex i : items)
      (is_live(i, fullest) && !plan_->can_move_in(group, i) ? crossing : inner).push_back(i);
    if (crossing.empty()) return place(items, factor);
    const std::optional<Bytes> low = sink(crossing);
    const std::optional<Bytes> rest = low ? place(inner, factor) : std::nullopt;
    if (!rest) return std::nullopt;
    const Bytes sunk = std::max(*low, *rest);
    if (sunk <= aim_ || plan_->work_left() <= 0) return sunk;
    const Lifted lifted = lift(items);
    const std::optional<Bytes> free = place(items, factor);
    if (free && *free < sunk) return free;
    restore(lifted);
    return sunk;
  }

  /// If the group passes the aim, its finished neighbours may be in its way, so it is tried again
  /// together with them.
  std::optional<Bytes> place_or_join(Stretch group) {
    const std::optional<Bytes> alone = place_group(group, unpinned_work_factor);
    for (std::size_t s = group.first; s < group.last; ++s) is_finished_[s] = true;
    Stretch joined = group;
    if (joined.first > 0 && is_finished_[joined.first - 1]) --joined.first;
    if (joined.last < segments_->count() && is_finished_[joined.last]) ++joined.last;
    if (!alone || *alone <= aim_ || joined == group || plan_->work_left() <= 0) return alone;
    const Lifted lifted = lift(joined);
    const std::optional<Bytes> together = place_group(joined, 1);
    if (together && *together < *alone) return together;
    restore(lifted);
    return alone;
  }

  /// A finished group leaves items at all heights in the fullest section of the segment beside it,
  /// and large items there fit nowhere between them. This gathers them just under the aim, where
  /// the group has room except near its own peak.
  void clear_way(Stretch group, std::size_t beside) {
    const Segments::Peak peak = segments_->peak({beside, beside + 1});
    if (is_finished_[beside] || peak.load < aim_ - (aim_ / nearly_full_share)) return;
    const Section own_peak = segments_->peak(group).section;
    std::vector<ItemIndex> items = segments_->items_in({beside, beside + 1});
    std::erase_if(items, [&](ItemIndex i) {
      return !is_placed(i) || !plan_->can_move_in(window_, i) || !is_live(i, peak.section) ||
             is_live(i, own_peak);
    });
    if (items.empty()) return;
    // Those that reach furthest into the group have the least choice.
    const auto order = sorted_indices(items.size(), [&](std::size_t k) {
      return beside < group.first ? -Step{item(items[k]).upper} : Step{item(items[k]).lower};
    });
    Bytes level = aim_;
    for (const ItemIndex i : items) level -= item(i).extent;
    const Lifted lifted = lift(items);
    const Instance part = with_obstacles(items);
    level = align_down(std::max(level, part.base), part.quantum);
    Occupancy occupancy(part);
    occupancy.insert_fixed_items();
    for (const auto k : order) {
      const Item& shape = part.items[k];
      Bytes offset = occupancy.find(shape, Occupancy::Fit::lowest, level);
      if (offset + shape.size > aim_)
        offset = occupancy.find(shape, Occupancy::Fit::lowest, part.base);
      plan_->charge(occupancy.take_work());
      if (offset + shape.size > aim_) return restore(lifted);
      occupancy.insert(shape, offset);
      plan_->offset(items[k]) = offset;
    }
  }

  LongPlan* plan_;
  const Segments* segments_;
  Stretch window_;
  /// Rises whenever a group misses it, since the others then need not do better.
  Bytes aim_;
  Work overdraft_;
  std::vector<bool> is_finished_;
  Member winner_ = Member::skyline;
};

}  // namespace

void plan_fullest_first(LongPlan& plan, Bytes aim, std::size_t width) {
  FullestFirst(plan, high_stretch(plan, aim, 2 * width), aim).run(width);
}

}  // namespace memplan::pack
