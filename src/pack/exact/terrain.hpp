#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "pack/budget.hpp"
#include "pack/instance.hpp"

namespace memplan::pack {

/// The space to fill: in each section, from its floor to its ceiling. No item ends above `height`.
struct Room {
  std::vector<Bytes> floors;
  std::vector<Bytes> ceilings;
  Bytes height = 0;

  [[nodiscard]] static Room flat(const Instance& instance, Bytes height);
};

/// A section that cannot hold what is left, and the sections whose state shows it.
struct DeadEnd {
  Section section = 0;
  Span reason;
};

/// A partial plan built from the bottom up, with moves that can be taken back in reverse order.
/// Everything under a section's floor is taken or given up. The instance has no overhangs.
class Terrain {
 public:
  using TileIndex = std::uint32_t;
  static constexpr TileIndex waste = std::numeric_limits<TileIndex>::max();
  static constexpr TileIndex ground = waste - 1;
  static constexpr Bytes wall = std::numeric_limits<Bytes>::max();

  /// A piece. Tiles are sorted by span, then by the bytes that rounding added to their item, then
  /// by falling preference.
  struct Tile {
    Span span;
    Bytes height = 0;
    ItemIndex item = 0;
    bool placed = false;
    /// The whole of a movable item that can sit at any offset.
    bool simple = false;
    /// The same as the tile before it, in every respect.
    bool twin = false;
    /// Its rounded end may be the room's rounded height. See lose_top_quantum().
    bool reaches_top = false;
  };

  Terrain(const Instance& instance, const std::vector<double>& preference);

  /// Clears the plan. Returns false if some section's load exceeds its room.
  bool reset(const Room& room);

  /// Puts an item on floors that are all at `level`.
  void place(ItemIndex item, Bytes level);
  void unplace(ItemIndex item, Bytes level);
  /// Gives up the bytes from `level` to `target` in sections that are all at `level`.
  void raise(Span span, Bytes level, Bytes target);
  void unraise(Span span, Bytes level, Bytes target);

  /// Looks for a dead end in a span that has just risen, and with `basins`, beside it.
  [[nodiscard]] std::optional<DeadEnd> inspect(Span span, bool basins);

  [[nodiscard]] Bytes floor(Section section) const { return floors_[section]; }
  /// The bytes that a section can still give up.
  [[nodiscard]] Bytes slack(Section section) const { return slacks_[section]; }
  /// The tile whose top is the section's floor, or `waste` or `ground`.
  [[nodiscard]] TileIndex surface(Section section) const { return surfaces_[section]; }
  /// Whether an unplaced tile lies in both this section and the one before it.
  [[nodiscard]] bool is_joined(Section section) const { return joins_[section] > 0; }
  /// Whether an unplaced tile starts here.
  [[nodiscard]] bool has_start(Section section) const { return starts_[section] > 0; }
  /// The floors beside a span. Where no unplaced tile leads, there is a wall.
  [[nodiscard]] Bytes left_of(Span span) const {
    return is_joined(span.lower) ? floors_[span.lower - 1] : wall;
  }
  [[nodiscard]] Bytes right_of(Span span) const {
    return is_joined(span.upper) ? floors_[span.upper] : wall;
  }
  [[nodiscard]] Span with_neighbours(Span span) const {
    return {span.lower - (is_joined(span.lower) ? 1 : 0),
            span.upper + (is_joined(span.upper) ? 1 : 0)};
  }

  [[nodiscard]] const Tile& tile(TileIndex index) const { return tiles_[index]; }
  /// The first tile that starts in this section or later.
  [[nodiscard]] TileIndex first_tile(Section section) const { return first_tile_[section]; }
  [[nodiscard]] std::span<const TileIndex> tiles_of(ItemIndex item) const {
    const Item& shape = instance_->items[item];
    return {tile_of_piece_.data() + shape.first_piece, shape.piece_count};
  }
  [[nodiscard]] bool top_is_partial() const { return !top_counts_.empty(); }
  [[nodiscard]] Work take_work();

 private:
  struct SurfaceRun {
    Section lower;
    TileIndex tile;
  };

  void cover(Span span, Bytes level, TileIndex tile);
  void uncover(Span span, Bytes level);
  void count_top_tiles(const Room& room);
  void lose_top_quantum(Section section, Bytes sign);
  [[nodiscard]] std::optional<DeadEnd> inspect_basin(Span basin, Bytes rim);

  const Instance* instance_;
  std::vector<Tile> tiles_;
  std::vector<TileIndex> first_tile_;
  std::vector<TileIndex> tile_of_piece_;
  std::vector<Bytes> loads_;

  std::vector<Bytes> floors_;
  std::vector<Bytes> ceilings_;
  std::vector<Bytes> slacks_;
  std::vector<TileIndex> surfaces_;
  std::vector<std::int32_t> joins_;
  std::vector<std::int32_t> starts_;
  /// Each section's unplaced tiles that reach the top; empty if all do.
  std::vector<std::int32_t> top_counts_;
  std::vector<SurfaceRun> trail_;
  std::vector<Bytes> load_changes_;
  Work work_ = 0;
};

}  // namespace memplan::pack
