#include "pack/search/funnel.hpp"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "core/sort.hpp"
#include "pack/exact/terrain.hpp"
#include "pack/skyline.hpp"

namespace memplan::pack {
namespace {

/// A funnel spreads over at most this many segments on each side. Items past that stay in it, as
/// obstacles.
constexpr std::size_t funnel_margin = 8;
constexpr Bytes least_depth_percent = 50;
constexpr int funnel_skyline_rounds = 16;

class Funnel {
 public:
  /// Holds the items that meet `bottom` and end at `level` or above, and all that lie over them.
  /// It is incomplete if the budget runs out.
  Funnel(LongPlan& plan, Stretch window, Span bottom, Bytes level, Budget& budget)
      : plan_(&plan),
        window_(window),
        span_{plan.segments().start(window.first), plan.segments().start(window.last)},
        floors_(span_.upper - span_.lower, plan.instance().base),
        is_open_(floors_.size()) {
    const std::vector<ItemIndex> all = plan.segments().items_in(window);
    for (const auto k : sorted_indices(all.size(), [&](auto j) { return plan.offset(all[j]); })) {
      const Item& item = plan.item(all[k]);
      bool is_inside = plan.top(all[k]) >= level && bottom.meets({item.lower, item.upper});
      for_each_section(item, [&](Section s, const Piece&) { is_inside |= is_open_[s] != 0; });
      if (is_inside) {
        items_.push_back(all[k]);
        for_each_section(item, [&](Section s, const Piece&) { is_open_[s] = 1; });
      } else {
        const Bytes offset = plan.offset(all[k]);
        for_each_section(item, [&](Section s, const Piece& piece) {
          floors_[s] = std::max(floors_[s], offset + piece.end);
        });
      }
      if (!budget.spend(40 + std::min(item.upper - item.lower, span_.upper - span_.lower))) return;
    }
  }

  [[nodiscard]] const std::vector<ItemIndex>& items() const { return items_; }

  /// The funnel's items, and then its floor as fixed rectangles.
  [[nodiscard]] Instance to_instance() const {
    const Instance& whole = plan_->instance();
    InstanceBuilder builder =
        plan_->excerpt(items_, [&](ItemIndex i) { return !plan_->can_move_in(window_, i); });
    for (Section s = 0, end = 0; s < floors_.size(); s = end) {
      while (end < floors_.size() && floors_[end] == floors_[s] && is_open_[end] == is_open_[s])
        ++end;
      if (is_open_[s] == 0 || floors_[s] == whole.base) continue;
      builder.add_item(floors_[s] - whole.base, whole.quantum, whole.base);
      builder.add_piece(span_.lower + s, span_.lower + end, 0, floors_[s] - whole.base);
    }
    return std::move(builder).build(whole.base);
  }

 private:
  /// Sections count from the window's start.
  template <typename Visit>
  void for_each_section(const Item& item, Visit visit) const {
    for (const Piece piece : plan_->instance().pieces_of(item)) {
      const Section last = std::clamp(piece.upper, span_.lower, span_.upper) - span_.lower;
      for (Section s = std::max(piece.lower, span_.lower) - span_.lower; s < last; ++s)
        visit(s, piece);
    }
  }

  LongPlan* plan_;
  Stretch window_;
  Span span_;
  /// The top of what stays, in each section.
  std::vector<Bytes> floors_;
  /// Whether the funnel has reached each section, at the height that the sweep is at.
  std::vector<std::uint8_t> is_open_;
  std::vector<ItemIndex> items_;
};

}  // namespace

void refill_funnel(LongPlan& plan, Bytes aim, std::size_t width) {
  const Segments& segments = plan.segments();
  Random& random = plan.random();
  const Bytes before = plan.height();
  const Item& highest = plan.item(plan.highest_item());
  const Stretch window = segments.widened(segments.stretch_of(highest), funnel_margin + width - 1);
  const auto most_reach =
      static_cast<Section>(std::min((width - 1) * plan.instance().sections / segments.count() / 2,
                                    std::size_t{plan.instance().sections}));
  const Span bottom{highest.lower - std::min(highest.lower, random.below(most_reach + 1)),
                    highest.upper + random.below(most_reach + 1)};
  const Bytes room = before - plan.instance().base;
  const Bytes depth = room - random.below(room - (room / 100 * least_depth_percent));
  Budget budget = plan.budget(plan.work_left());
  const Funnel funnel(plan, window, bottom, before - depth, budget);
  std::optional<Offsets> offsets;
  if (!budget.exhausted()) {
    const Instance part = funnel.to_instance();
    offsets = Skyline(part, random.next()).lowest_of(funnel_skyline_rounds, aim, aim, budget);
    if (offsets && part.height(*offsets) >= before) offsets.reset();
  }
  plan.charge(budget.spent());
  if (!offsets) return;
  plan.adopt(funnel.items(), *offsets);
  plan.accept(window, Member::skyline);
}

}  // namespace memplan::pack
