#include "pack/glue/groups.hpp"

#include <algorithm>
#include <limits>
#include <utility>

namespace memplan::pack {
namespace {

/// Only so many stacks start or end at a junction, which bounds the time for each.
constexpr std::size_t most_stacks_at_junction = 64;
/// Where more pinwheels than this could form around a stack, none would be likely.
constexpr std::size_t most_pinwheel_choices = 400;
constexpr std::size_t most_alike_to_leave_one_out = 6;
constexpr Work work_per_group = 40;
constexpr Work work_per_look = 12;

Bytes extent_of(const Stack* stack) { return stack != nullptr ? stack->extent : 0; }

}  // namespace

GroupFinder::GroupFinder(std::span<const Rectangle> rectangles, std::vector<std::uint32_t> chosen,
                         Section sections)
    : junctions_(sections + 1), work_((150 * std::ssize(chosen)) + (20 * Work{sections})) {
  const auto span_of = [&](std::uint32_t i) { return rectangles[i].span; };
  std::ranges::stable_sort(chosen, {}, span_of);
  for (auto first = chosen.begin(); first != chosen.end();) {
    const auto last = std::ranges::upper_bound(first, chosen.end(), span_of(*first), {}, span_of);
    add_stacks(rectangles, {first, last});
    first = last;
  }
  for (const Stack& stack : stacks_) {
    Junction& start = junctions_[stack.span.lower];
    Junction& end = junctions_[stack.span.upper];
    start.starts += stack.is_whole ? 1 : 0;
    end.ends += stack.is_whole ? 1 : 0;
    if (start.starting.size() < most_stacks_at_junction)
      start.starting = {&stack - start.starting.size(), &stack + 1};
    if (end.ending.size() < most_stacks_at_junction) end.ending.push_back(&stack);
  }
}

/// Rectangles can have one lifetime by chance, so each is also tried alone, and left out.
void GroupFinder::add_stacks(std::span<const Rectangle> rectangles,
                             std::span<const std::uint32_t> alike) {
  Stack whole{{rectangles[alike[0]].span}, {alike.begin(), alike.end()}};
  for (const std::uint32_t i : alike) whole.extent += rectangles[i].extent;
  stacks_.push_back(whole);
  if (alike.size() == 1) return;
  for (const std::uint32_t i : alike) {
    stacks_.push_back({rectangles[i], {i}, false});
    if (alike.size() == 2 || alike.size() > most_alike_to_leave_one_out) continue;
    stacks_.push_back({{whole.span, whole.extent - rectangles[i].extent}, whole.members, false});
    std::erase(stacks_.back().members, i);
  }
}

std::span<const Stack> GroupFinder::with_span(Span span) const {
  // Clang 14 cannot compile the subrange that ranges::equal_range returns.
  const std::span<const Stack> starting = junctions_[span.lower].starting;
  const auto upper_of = [](const Stack& stack) { return stack.span.upper; };
  return {std::ranges::lower_bound(starting, span.upper, {}, upper_of),
          std::ranges::upper_bound(starting, span.upper, {}, upper_of)};
}

bool GroupFinder::is_continued(const Rectangle& rectangle) const {
  const auto& before = junctions_[rectangle.span.lower].ending;
  const auto& after = junctions_[rectangle.span.upper].starting;
  return std::ranges::find(before, rectangle.extent, &Stack::extent) != before.end() ||
         std::ranges::find(after, rectangle.extent, &Stack::extent) != after.end();
}

void GroupFinder::emit(std::initializer_list<Group::Part> parts) {
  Group group{{{std::numeric_limits<Section>::max(), 0}}};
  for (const Group::Part& part : parts) {
    if (part.stack == nullptr) continue;
    group.slots.at(group.count++) = part;
    group.span = {std::min(group.span.lower, part.stack->span.lower),
                  std::max(group.span.upper, part.stack->span.upper)};
    group.extent = std::max(group.extent, part.offset + part.stack->extent);
  }
  work_ += work_per_group;
  (*visit_)(group);
}

void GroupFinder::emit_pinwheel(Wing first, const Stack* centre, Wing last) {
  const Bytes bottom = extent_of(first.across);
  const Bytes under_top = std::max(bottom + extent_of(centre), extent_of(last.beside));
  emit({{first.across, 0},
        {last.beside, 0},
        {first.beside, bottom},
        {centre, bottom},
        {last.across, under_top}});
}

void GroupFinder::find_pairs(const Junction& junction) {
  for (const Stack* ending : junction.ending) {
    for (const Stack& next : junction.starting) emit({{ending, 0}, {&next, 0}});
    for (const Stack* other : junction.ending) {
      if (ending->span.lower < other->span.lower) emit({{ending, 0}, {other, ending->extent}});
    }
  }
  for (const Stack& longer : junction.starting) {
    for (const Stack& shorter : junction.starting) {
      if (shorter.span.upper >= longer.span.upper) break;
      emit({{&longer, 0}, {&shorter, longer.extent}});
      find_rings(shorter, longer);
    }
  }
}

/// Pinwheels without a centre.
void GroupFinder::find_rings(const Stack& left, const Stack& bottom) {
  const std::span<const Stack> tops = junctions_[left.span.upper].starting;
  if (tops.size() * junctions_[left.span.lower].starting.size() > most_pinwheel_choices) return;
  for (const Stack& top : tops) {
    work_ += work_per_look;
    if (top.span.upper <= bottom.span.upper) continue;
    for (const Stack& right : with_span({bottom.span.upper, top.span.upper})) {
      emit_pinwheel({&left, &bottom}, nullptr, {&right, &top});
    }
  }
}

void GroupFinder::find_pinwheels(const Stack& centre) {
  const auto [lower, upper] = centre.span;
  first_wings_.clear();
  last_wings_.clear();
  const auto add_wings = [](std::vector<Wing>& wings, const Stack* beside,
                            std::span<const Stack> across) {
    if (across.empty()) wings.push_back({beside, nullptr});
    for (const Stack& stack : across) wings.push_back({beside, &stack});
  };
  for (const Stack* left : junctions_[lower].ending) {
    add_wings(first_wings_, left, with_span({left->span.lower, upper}));
  }
  for (const Stack* bottom : junctions_[upper].ending) {
    if (bottom->span.lower < lower && with_span({bottom->span.lower, lower}).empty())
      first_wings_.push_back({nullptr, bottom});
  }
  for (const Stack& right : junctions_[upper].starting) {
    add_wings(last_wings_, &right, with_span({lower, right.span.upper}));
  }
  for (const Stack& top : junctions_[lower].starting) {
    if (top.span.upper > upper && with_span({upper, top.span.upper}).empty())
      last_wings_.push_back({nullptr, &top});
  }
  work_ += work_per_look * (std::ssize(first_wings_) + std::ssize(last_wings_));
  if (first_wings_.size() * last_wings_.size() > most_pinwheel_choices) return;
  const auto is_whole = [](const Wing& wing) { return wing.beside && wing.across; };
  for (const Wing& first : first_wings_) {
    for (const Wing& last : last_wings_) {
      if (is_whole(first) || is_whole(last)) emit_pinwheel(first, &centre, last);
    }
  }
}

bool GroupFinder::for_each(const std::function<void(const Group&)>& visit, Budget& budget) {
  visit_ = &visit;
  for (const Junction& junction : junctions_) {
    find_pairs(junction);
    for (const Stack& centre : junction.starting) {
      find_pinwheels(centre);
      if (!budget.spend(std::exchange(work_, 0))) return false;
    }
  }
  return budget.spend(std::exchange(work_, 0));
}

}  // namespace memplan::pack
