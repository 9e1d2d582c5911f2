#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "pack/instance.hpp"

namespace memplan::pack {

/// Segments [first, last).
struct Stretch {
  std::size_t first = 0;
  std::size_t last = 0;

  friend bool operator==(const Stretch&, const Stretch&) = default;
};

/// A long instance's time, cut where fewer items cross than anywhere near. A segment holds a few
/// times as many items as are ever live at once, so most items lie inside one.
class Segments {
 public:
  struct Peak {
    Bytes load;
    Section section;
  };

  /// Nothing if the instance is small, or has too few such cuts. Takes linear time.
  [[nodiscard]] static std::optional<Segments> of(const Instance& instance);

  [[nodiscard]] std::size_t count() const { return cuts_.size() - 1; }
  /// The section at which a segment starts. count() gives the end of the last.
  [[nodiscard]] Section start(std::size_t segment) const { return cuts_[segment]; }
  [[nodiscard]] Stretch stretch_of(const Item& item) const;
  /// With up to `margin` more segments on each side.
  [[nodiscard]] Stretch widened(Stretch stretch, std::size_t margin) const;
  /// The first section of the stretch with its largest load.
  [[nodiscard]] Peak peak(Stretch stretch) const;
  /// The items whose lifetimes meet the stretch, in order of their start.
  [[nodiscard]] std::vector<ItemIndex> items_in(Stretch stretch) const;

 private:
  Segments(const Instance& instance, std::vector<Section> cuts);

  std::vector<Section> cuts_;
  std::vector<Peak> peaks_;
  std::vector<ItemIndex> by_start_;
  /// For each segment, where the items that start in it begin in `by_start_`.
  std::vector<std::uint32_t> first_starting_;
  /// For each segment, the items that live on from the one before.
  std::vector<std::vector<ItemIndex>> entering_;
};

}  // namespace memplan::pack
