#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "pack/pool_problem.hpp"

namespace memplan::pack {

/// Time is cut into sections, one for each maximal set of pieces that are live together. Two
/// pieces share a section exactly if they share a step.
using Section = std::uint32_t;
using ItemIndex = std::uint32_t;
using Offsets = std::vector<Bytes>;

/// Sections [lower, upper).
struct Span {
  Section lower = 0;
  Section upper = 0;

  [[nodiscard]] bool meets(const Span& other) const {
    return lower < other.upper && other.lower < upper;
  }
  friend auto operator<=>(const Span&, const Span&) = default;
};

/// An item's bytes [begin, end), in use during sections [lower, upper).
struct Piece {
  Section lower;
  Section upper;
  Bytes begin;
  Bytes end;
};

struct Item {
  static constexpr Bytes movable = -1;

  /// The hull of its pieces.
  Section lower = 0;
  Section upper = 0;
  /// What counts towards the plan's height.
  Bytes size = 0;
  /// The size, rounded up where no other item could start in the bytes between.
  Bytes extent = 0;
  /// 1 where every offset that can arise is aligned anyway.
  Bytes alignment = 1;
  Bytes fixed = movable;
  std::uint32_t first_piece = 0;
  std::uint32_t piece_count = 0;

  [[nodiscard]] bool is_fixed() const { return fixed != movable; }
};

/// The geometry that the planners search: shapes that slide up and down above `base`.
struct Instance {
  std::vector<Item> items;
  std::vector<Piece> pieces;
  Section sections = 0;
  Bytes base = 0;
  /// Divides the base, the fixed offsets, the pieces' edges and the alignments above 1. So it also
  /// divides every offset of a plan in which no item can move down.
  Bytes quantum = 1;

  bool has_fixed = false;
  bool has_alignment = false;
  /// Some item is not one full rectangle.
  bool has_gaps = false;
  /// Some piece starts above its item's offset, so two items can interlock.
  bool has_overhangs = false;

  [[nodiscard]] std::span<const Piece> pieces_of(const Item& item) const {
    return {pieces.data() + item.first_piece, item.piece_count};
  }
  [[nodiscard]] bool is_plain() const { return !has_fixed && !has_alignment && !has_gaps; }

  /// The highest end of an item.
  [[nodiscard]] Bytes height(const Offsets& offsets) const;
  /// The least height that such a plan can have, at or above `height`.
  [[nodiscard]] Bytes possible_height_from(Bytes height) const;
};

/// Collects shapes in any unit of time, and brings them to an Instance's normal form.
class InstanceBuilder {
 public:
  /// Makes room for this many items of one piece.
  void reserve(std::size_t items);
  void add_item(Bytes size, Bytes alignment, Bytes fixed);
  /// Adds to the latest item. Each needs at least one, in order of time.
  void add_piece(Step lower, Step upper, Bytes begin, Bytes end);
  /// Adds an item of another instance.
  void copy_item(const Instance& instance, const Item& item, Bytes fixed);
  [[nodiscard]] Instance build(Bytes base) &&;

 private:
  void compress_time();
  void round_to_alignment();
  void find_quantum();

  Instance instance_;
  std::vector<Step> lowers_;
  std::vector<Step> uppers_;
};

/// A pool as an Instance. Buffers that never hold a byte conflict with nothing and are left out.
class PoolInstance {
 public:
  explicit PoolInstance(const PoolProblem& problem);

  [[nodiscard]] const Instance& instance() const { return instance_; }
  /// The highest end of a buffer that was left out.
  [[nodiscard]] Bytes idle_height() const { return idle_height_; }
  [[nodiscard]] std::size_t request_of(ItemIndex item) const { return request_of_[item]; }
  [[nodiscard]] Solution to_layout(const Offsets& offsets) const;
  [[nodiscard]] Offsets to_offsets(const Solution& solution) const;

 private:
  Instance instance_;
  std::vector<std::uint32_t> request_of_;
  std::vector<Bytes> lowest_offsets_;
  Bytes idle_height_ = 0;
};

}  // namespace memplan::pack
