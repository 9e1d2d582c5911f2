// The few shapes in which up to five rectangles fill a larger one, or would if one more were there.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "pack/budget.hpp"
#include "pack/instance.hpp"

namespace memplan::pack {

struct Rectangle {
  Span span;
  Bytes extent = 0;
};

/// Rectangles of one lifetime, on top of each other.
struct Stack : Rectangle {
  /// Their indices.
  std::vector<std::uint32_t> members;
  /// No other rectangle has this lifetime.
  bool is_whole = true;
};

/// Stacks that lie at fixed heights in one rectangle.
struct Group : Rectangle {
  static constexpr std::size_t most_parts = 5;
  struct Part {
    const Stack* stack = nullptr;
    Bytes offset = 0;
  };

  std::array<Part, most_parts> slots{};
  std::size_t count = 0;

  [[nodiscard]] std::span<const Part> parts() const { return {slots.data(), count}; }
};

/// Finds the groups of three shapes: two stacks of which one follows the other, two that start or
/// end together, and a pinwheel, which may lack one of its five. A pinwheel is the smallest full
/// rectangle that straight cuts cannot take apart (Arenales and Morabito, 1995):
///
///     +------+--------------+
///     |      |     top      |
///     | left +--------+-----+
///     |      | centre |     |
///     +------+--------+right|
///     |    bottom     |     |
///     +---------------+-----+
///
/// Only times have to match. A junction is the moment before a section.
class GroupFinder {
 public:
  /// `chosen` are the indices of the rectangles to use.
  GroupFinder(std::span<const Rectangle> rectangles, std::vector<std::uint32_t> chosen,
              Section sections);

  /// The groups point into the finder. Returns false if the budget ran out first.
  bool for_each(const std::function<void(const Group&)>& visit, Budget& budget);

  /// How many different lifetimes start at a junction, and how many end there.
  [[nodiscard]] std::size_t starts_at(Section at) const { return junctions_[at].starts; }
  [[nodiscard]] std::size_t ends_at(Section at) const { return junctions_[at].ends; }
  /// The stacks with this lifetime.
  [[nodiscard]] std::span<const Stack> with_span(Span span) const;
  /// Whether a stack of its size comes right before or after the rectangle.
  [[nodiscard]] bool is_continued(const Rectangle& rectangle) const;

 private:
  struct Junction {
    std::span<const Stack> starting;
    std::vector<const Stack*> ending;
    std::size_t starts = 0;
    std::size_t ends = 0;
  };
  /// The two stacks at one end of a pinwheel: the one beside the centre, and the one that reaches
  /// over or under it. One may be null.
  struct Wing {
    const Stack* beside;
    const Stack* across;
  };

  void add_stacks(std::span<const Rectangle> rectangles, std::span<const std::uint32_t> alike);
  void emit(std::initializer_list<Group::Part> parts);
  void emit_pinwheel(Wing first, const Stack* centre, Wing last);
  void find_pairs(const Junction& junction);
  void find_rings(const Stack& left, const Stack& bottom);
  void find_pinwheels(const Stack& centre);

  /// By lifetime.
  std::vector<Stack> stacks_;
  std::vector<Junction> junctions_;
  const std::function<void(const Group&)>* visit_ = nullptr;
  std::vector<Wing> first_wings_;
  std::vector<Wing> last_wings_;
  Work work_ = 0;
};

}  // namespace memplan::pack
