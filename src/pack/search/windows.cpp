#include "pack/search/windows.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "pack/exact/exact_search.hpp"
#include "pack/search/fullest_first.hpp"
#include "pack/search/funnel.hpp"
#include "pack/search/long_plan.hpp"
#include "pack/search/squeeze.hpp"

namespace memplan::pack {
namespace {

/// Gains count in these parts of the way to the aim. Less than one is kept, but is no progress.
constexpr Bytes parts_of_a_success = 8;
constexpr Bytes success = 1024;
constexpr int tries_remembered = 8;
/// A guess at a window's work, until some have been done.
constexpr Work usual_work_per_piece = 6000;
constexpr Work squeeze_patience_per_piece = 40'000;
constexpr std::size_t most_squeezed_segment_pieces = 1000;
constexpr Work stuck_share = 3;

/// The items of a window around the highest one, with those that may not move there fixed.
struct PinnedWindow {
  PinnedWindow(LongPlan& plan, Bytes wanted, std::size_t width)
      : stretch(plan.segments().widened(plan.segments().stretch_of(plan.item(plan.highest_item())),
                                        width)),
        items(plan.segments().items_in(stretch)),
        aim(wanted) {
    const auto stays = [&](ItemIndex i) { return !plan.can_move_in(stretch, i); };
    part = plan.excerpt(items, stays).build(plan.instance().base);
    for (const ItemIndex i : items) {
      offsets.push_back(plan.offset(i));
      if (stays(i)) aim = std::max(aim, plan.top(i));
    }
  }

  /// Keeps `offsets` if they are lower than the plan was.
  void hand_back(LongPlan& plan, Member winner) const {
    if (part.height(offsets) >= plan.height()) return;
    plan.adopt(items, offsets);
    plan.accept(stretch, winner);
  }

  Stretch stretch;
  std::vector<ItemIndex> items;
  /// No lower than its fixed items.
  Bytes aim;
  Instance part;
  Offsets offsets;
};

void improve_in_place(LongPlan& plan, Bytes aim, std::size_t width) {
  PinnedWindow window(plan, aim, width);
  if (window.aim >= plan.height()) return;
  PortfolioResult found =
      plan.search(window.part, std::move(window.offsets), window.aim, 1, plan.work_left());
  window.offsets = std::move(found.offsets);
  if (found.winner) window.hand_back(plan, *found.winner);
}

void squeeze_window(LongPlan& plan, Bytes aim, std::size_t width) {
  PinnedWindow window(plan, aim, width);
  if (window.aim >= plan.height() || !Squeeze::suits(window.part)) return;
  Squeeze squeeze(window.part, plan.random().next());
  const Work patience = squeeze_patience_per_piece * std::ssize(window.part.pieces);
  Budget budget = plan.budget(plan.work_left());
  for (bool is_lower = true; is_lower && window.part.height(window.offsets) > window.aim;) {
    squeeze.press(window.offsets, window.aim);
    const Work stop = budget.spent() + patience;
    do {
      is_lower = squeeze.sweep(budget);
    } while (!is_lower && budget.spent() < stop && !budget.exhausted());
    if (is_lower) window.offsets = squeeze.offsets();
  }
  plan.charge(budget.spent());
  window.hand_back(plan, Member::local_search);
}

/// One way to change a window, and how it has fared.
struct WindowMethod {
  void (*run)(LongPlan& plan, Bytes aim, std::size_t width);
  /// While there is no progress, the width changes after this many tries. It keeps coming back to
  /// 1, since a try can fail by bad luck.
  std::int64_t tries_per_width;
  /// These two fade, so that one costly try does not rule a method out for good.
  Work spent = 0;
  Bytes gains = 0;
  /// Since any method last made progress.
  Work spent_in_vain = 0;
  std::int64_t tries = 0;

  void forget() {
    spent -= spent / tries_remembered;
    gains -= gains / tries_remembered;
  }
  [[nodiscard]] std::size_t width() const {
    return static_cast<std::size_t>(luby(1 + (tries / tries_per_width)));
  }
  [[nodiscard]] Work expected_work() const {
    return (spent / (success + gains) * success) + spent_in_vain;
  }
};

class WindowSearch {
 public:
  explicit WindowSearch(LongPlan& plan) : plan_(&plan) {
    if (plan.allows(Member::skyline)) methods_ = {{plan_fullest_first, 1}, {refill_funnel, 4}};
    // Squeezing suits tables with few items live at once, and so with short segments.
    const std::size_t segment_pieces = plan.instance().pieces.size() / plan.segments().count();
    if (plan.allows(Member::local_search) && segment_pieces <= most_squeezed_segment_pieces)
      methods_.push_back({squeeze_window, 1});
    methods_.push_back({improve_in_place, 1});
  }

  /// Changes one window. Returns false if there is nothing that the members could do.
  bool step() {
    WindowMethod& method = *std::ranges::min_element(methods_, {}, [&](const WindowMethod& m) {
      return std::pair(is_too_wide(m) && &m != &methods_.back(), m.expected_work());
    });
    if (is_too_wide(method)) {
      start_over();
      return plan_->search_whole();
    }
    const std::size_t centre = plan_->highest_segment();
    const Bytes before = plan_->height();
    const Bytes aim = affordable_height();
    const Work spent_before = plan_->spent();
    method.run(*plan_, aim, method.width());
    const Work work = plan_->spent() - spent_before;
    const Bytes part = ((before - aim - 1) / parts_of_a_success) + 1;
    const Bytes gain = std::min((before - plan_->height_of(centre)) / part, parts_of_a_success);
    ++windows_;
    ++method.tries;
    for (WindowMethod& any : methods_) any.forget();
    method.spent += work;
    method.spent_in_vain += work;
    method.gains += gain * success / parts_of_a_success;
    if (gain > 0) start_over();
    return true;
  }

  [[nodiscard]] Work spent_in_vain() const {
    Work total = 0;
    for (const WindowMethod& method : methods_) total += method.spent_in_vain;
    return total;
  }

 private:
  [[nodiscard]] bool is_too_wide(const WindowMethod& method) const {
    return 4 * method.width() > plan_->segments().count();
  }

  void start_over() {
    for (WindowMethod& method : methods_) {
      method.spent_in_vain = 0;
      method.tries = 0;
    }
  }

  /// It is no use to bring one window lower than the work that is left can bring all the others.
  [[nodiscard]] Bytes affordable_height() const {
    const Work guess = usual_work_per_piece * std::ssize(plan_->instance().pieces) /
                       static_cast<Work>(plan_->segments().count());
    return plan_->height_under(plan_->work_left() /
                               (1 + ((guess + plan_->spent()) / (1 + windows_))));
  }

  LongPlan* plan_;
  std::vector<WindowMethod> methods_;
  Work windows_ = 0;
};

}  // namespace

PortfolioResult run_windows(const Instance& instance, const Segments& segments, Offsets start,
                            Bytes lower_bound, const PortfolioSettings& settings, bool until_stuck,
                            Clock& clock) {
  LongPlan plan(instance, segments, std::move(start), lower_bound, settings, clock);
  WindowSearch search(plan);
  while (plan.height() > plan.goal() && plan.work_left() > 0 && !clock.expired()) {
    if (until_stuck && search.spent_in_vain() > settings.work / stuck_share) break;
    if (plan.lower_bound() > settings.hopeless && plan.spent() > work_when_hopeless) break;
    if (settings.on_round) settings.on_round(plan.height(), plan.lower_bound());
    if (!search.step()) break;
  }
  return std::move(plan).result();
}

}  // namespace memplan::pack
