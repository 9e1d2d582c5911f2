#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/random.hpp"
#include "pack/budget.hpp"
#include "pack/instance.hpp"

namespace memplan::pack {

/// Pushes a plan under a lower height, lets items overlap, and moves them until none does.
///
/// Each item that overlaps another goes to the offset where its weighted overlap is least. Pairs
/// that stay in each other's way gain weight, until it pays to move into someone else's. This is
/// guided local search as used to nest irregular shapes (Umetani and others, 2009). It takes any
/// shapes, and works only where the plan is too high; but it rarely gets a plan really tight.
///
/// A move takes time in proportion to the item's neighbours. Memory follows the pairs, so check
/// suits() first.
class Squeeze {
 public:
  Squeeze(const Instance& instance, std::uint64_t seed);

  [[nodiscard]] static bool suits(const Instance& instance);
  [[nodiscard]] static Work work_to_start(const Instance& instance);

  /// Starts from a valid plan, and aims a little lower, but not under `goal`.
  void press(const Offsets& plan, Bytes goal);
  /// The height aimed at; 0 before the first press().
  [[nodiscard]] Bytes height() const { return height_; }
  /// Moves each overlapping item once. Returns whether offsets() is now a valid plan.
  bool sweep(Budget& budget);
  [[nodiscard]] const Offsets& offsets() const { return offsets_; }

 private:
  /// An item's offset, less that of `other`, must not lie strictly between `low` and `high`.
  struct Neighbour {
    ItemIndex other;
    std::uint32_t pair;
    Bytes low;
    Bytes high;
  };
  struct Weight {
    double base = 0;
    double factor = 1;
    std::int64_t raised_at = 0;
  };
  /// A point at which an item's cost, as a function of its offset, bends or jumps.
  struct Bend {
    Bytes at;
    double slope;
    double jump;
    /// 1 where a neighbour starts to be in the way, -1 where it ends, and 0 in its middle.
    int entering;
  };

  [[nodiscard]] std::span<const Neighbour> neighbours(ItemIndex i) const;
  [[nodiscard]] bool clashes(ItemIndex i, const Neighbour& neighbour) const;
  [[nodiscard]] Bytes stride(ItemIndex i) const;
  [[nodiscard]] Bytes lowest_offset(ItemIndex i) const;
  [[nodiscard]] Bytes highest_offset(ItemIndex i) const;
  void find_bends(ItemIndex i, Bytes lowest, Bytes highest);
  void sort_bends(Bytes lowest, Bytes highest);
  [[nodiscard]] Bytes cheapest_offset(ItemIndex i);
  void note_clashes(ItemIndex i);
  void fade_weights();

  const Instance* instance_;
  Random random_;
  std::vector<Neighbour> neighbours_;
  std::vector<std::uint32_t> first_neighbour_;
  std::vector<Weight> weights_;
  /// The pairs whose factor is above 1.
  std::vector<std::uint32_t> raised_;
  /// Any overlap costs as much as this many bytes of it, besides its own.
  double least_depth_ = 0;
  /// Under this, some item would not fit even alone.
  Bytes least_height_ = 0;

  Bytes height_ = 0;
  Offsets offsets_;
  std::int64_t sweeps_ = 0;
  /// Every two items that overlap have a movable one here.
  std::vector<ItemIndex> suspects_;
  /// The last sweep after which each item was made a suspect.
  std::vector<std::int64_t> suspected_at_;
  std::vector<Bend> bends_;
  std::vector<Bend> sorted_bends_;
  std::vector<std::uint32_t> bucket_ends_;
  Work work_ = 0;
};

}  // namespace memplan::pack
