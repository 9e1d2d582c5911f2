#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/random.hpp"
#include "pack/exact/exact_search.hpp"
#include "pack/exact/terrain.hpp"
#include "pack/exact/valley.hpp"

namespace memplan::pack {

/// The exact search for instances without overhangs.
///
/// It builds plans from the bottom up, like MiniMalloc (Moffitt, ASPLOS 2023), but branches as an
/// exact cover does: it picks one section on the floor of a valley, and tries each item that could
/// lie there, and then none. Sections with few choices and little slack go first. Each dead end
/// comes with the span of sections that causes it, and the search jumps back over the moves outside
/// that span, which also keeps independent parts from multiplying each other's work. Restarts vary
/// the order.
///
/// A node costs O(sections + items). Memory is linear.
class ValleySearch final : public ExactSearch {
 public:
  /// How one restart orders its moves.
  struct Style {
    /// An item's priority is its length times its size to the power of so many quarters.
    int size_quarters = 0;
    /// For each end at which it fills its valley, and so leaves no sliver.
    double flush_bonus = 1;
    /// Priorities grow at random by up to so many thousandths.
    std::int64_t noise = 1;
    /// In choosing a section, slack of the room's whole height counts as this many more moves.
    double moves_per_height = 1;
  };

  /// Items with a higher `preference` tend to go lower. If it is empty, their lengths and sizes
  /// decide.
  ValleySearch(const Instance& instance, std::uint64_t seed, std::vector<double> preference = {},
               PruningRules rules = {});

  void aim(Bytes height, const Offsets& guide) override;
  void aim(Room room);
  Outcome run(std::int64_t failures, Budget& budget) override;
  [[nodiscard]] Offsets offsets() const override { return offsets_; }

 private:
  /// One branching. Its moves are its candidates in turn, and last, raising `gives_up`.
  struct Choice {
    Bytes level = 0;
    Span gives_up{};
    /// Not above `level` if nothing may be given up.
    Bytes raised_level = 0;
    /// The sections that the failures of its moves so far depend on.
    Span reason{};
    std::size_t first = 0;
    std::size_t next = 0;
    std::size_t last = 0;

    [[nodiscard]] bool has_move() const { return next < last + (raised_level > level ? 1 : 0); }
  };

  /// The most promising section to branch on so far.
  struct Pick {
    double score = 0;
    Valley valley;
    Choice choice;
  };

  void restart();
  void find_valleys();
  [[nodiscard]] std::optional<DeadEnd> choose();
  [[nodiscard]] std::optional<DeadEnd> pick_section(const Valley& valley, Choice choice,
                                                    std::optional<Pick>& pick);
  [[nodiscard]] std::optional<DeadEnd> flood(const Valley& valley, Bytes level, Span reason);
  [[nodiscard]] std::optional<DeadEnd> flood_linked(const Valley& valley, Bytes level);
  void push(const Pick& pick);
  [[nodiscard]] std::optional<DeadEnd> move();
  Span take_back();
  bool backtrack(Span reason);

  const Instance* instance_;
  PruningRules rules_;
  Random random_;
  bool has_preference_;
  std::vector<double> preference_;
  Terrain terrain_;
  Surveyor surveyor_;
  Room room_;

  std::vector<Choice> choices_;
  std::vector<ItemIndex> candidates_;
  Offsets offsets_;
  std::size_t unplaced_ = 0;
  bool refuted_ = false;

  std::int64_t restarts_ = 0;
  std::int64_t failures_left_ = 0;
  bool obeys_ = false;
  bool lowest_first_ = false;
  Style style_;
  std::vector<double> priorities_;
  /// How often each section was a dead end, with older ones fading.
  std::vector<double> blame_;

  std::vector<Valley> valleys_;
  Survey survey_;
  std::vector<Terrain::TileIndex> picked_tiles_;
  std::vector<std::pair<double, ItemIndex>> ranked_;
  std::vector<std::int32_t> count_changes_;
};

}  // namespace memplan::pack
