#include "pack/glue/evidence.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

namespace memplan::pack {
namespace {

// These were fitted to generated boxes with holes.
constexpr Evidence for_ring = 45;
constexpr Evidence for_equal_sizes = 48;
constexpr Evidence for_matching_neighbour = 22;
constexpr Evidence against_broken_stack = 30;
constexpr Evidence against_hole_edge = 28;
constexpr Evidence against_edge_in_level_load = 105;
constexpr Evidence against_edge_past_load = 30;
/// Sizes of this many quanta are as unlikely to be equal as any larger ones.
constexpr Bytes rare_size = 128;

/// A logarithm to base 2, in tenths. It is exact at powers of two, and straight between them.
Evidence bits_of(std::size_t count) {
  const auto whole = static_cast<unsigned>(std::bit_width(count)) - 1;
  return static_cast<Evidence>((10 * whole) + ((10 * count) >> whole) - 10);
}

/// What a group does at one junction.
struct Joint {
  Section at = 0;
  std::size_t ending = 0;
  std::size_t starting = 0;
  /// The size of the hole that starts here. It is negative where one ends.
  Bytes hole = 0;
  Bytes largest = 0;
};

class Joints {
 public:
  explicit Joints(const Group& group) {
    joint(group.span.lower).hole = group.extent;
    joint(group.span.upper).hole = -group.extent;
    for (const Group::Part& part : group.parts()) {
      const Bytes extent = part.stack->extent;
      Joint& start = joint(part.stack->span.lower);
      ++start.starting;
      start.hole -= extent;
      start.largest = std::max(start.largest, extent);
      Joint& end = joint(part.stack->span.upper);
      ++end.ending;
      end.hole += extent;
    }
  }

  [[nodiscard]] std::span<const Joint> all() const { return {joints_.data(), count_}; }

 private:
  Joint& joint(Section at) {
    for (Joint& known : std::span(joints_.data(), count_)) {
      if (known.at == at) return known;
    }
    return joints_.at(count_++) = {.at = at};
  }

  std::array<Joint, 4> joints_{};
  std::size_t count_ = 0;
};

Evidence for_sizes(const Joint& joint, Bytes freed, Bytes quantum) {
  const auto for_equality = [&](Bytes size) {
    const Bytes quanta = std::clamp<Bytes>(std::abs(size) / quantum, 1, rare_size);
    return for_equal_sizes + (bits_of(static_cast<std::size_t>(quanta)) * 6 / 10);
  };
  if (joint.hole == 0) {
    return joint.starting > 0 && joint.ending > 0 ? for_equality(joint.largest) : 0;
  }
  if (freed == joint.hole) return for_equality(joint.hole) - against_hole_edge;
  if (freed == 0) return -against_hole_edge - against_edge_in_level_load;
  const bool is_within_load = joint.hole > 0 ? freed > joint.hole : freed < joint.hole;
  return -against_hole_edge - (is_within_load ? 0 : against_edge_past_load);
}

/// At the group's own ends, others are expected to lie above and below it, and count less.
Evidence against_rivals(const Joint& joint, const GroupFinder& finder, bool is_inside) {
  const auto choices = [&](std::size_t taken, std::size_t present) {
    if (taken == 0) return 0;
    const Evidence bits = bits_of(present - taken + 1);
    return is_inside ? static_cast<Evidence>(taken) * bits * 7 / 4
                     : static_cast<Evidence>(taken - 1) * bits;
  };
  return choices(joint.ending, finder.ends_at(joint.at)) +
         choices(joint.starting, finder.starts_at(joint.at));
}

}  // namespace

Evidence evidence_for(const Group& group, const GroupFinder& finder,
                      const std::vector<Bytes>& freed, Bytes quantum) {
  const Joints joints(group);
  Evidence sum = for_ring * static_cast<Evidence>(group.count + 1 - joints.all().size());
  for (const Joint& joint : joints.all()) {
    const bool is_inside = group.span.lower < joint.at && joint.at < group.span.upper;
    sum += for_sizes(joint, freed[joint.at], quantum) - against_rivals(joint, finder, is_inside);
  }
  bool is_taller = true;
  for (const Group::Part& part : group.parts()) {
    if (!part.stack->is_whole) sum -= against_broken_stack;
    is_taller &= part.stack->extent < group.extent;
  }
  const bool matches =
      !finder.with_span(group.span).empty() || (is_taller && finder.is_continued(group));
  return sum + (matches ? for_matching_neighbour : 0);
}

}  // namespace memplan::pack
