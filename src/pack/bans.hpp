// An instance as pairs: for each two items, the distances between their offsets at which they
// clash.

#pragma once

#include <cstdint>
#include <vector>

#include "pack/instance.hpp"

namespace memplan::pack {

/// offset[second] - offset[first] must not lie strictly between `low` and `high`.
struct Ban {
  ItemIndex first;
  ItemIndex second;
  Bytes low;
  Bytes high;
};

/// How many pairs of pieces share a section, or a few more. Takes linear time.
[[nodiscard]] std::int64_t count_pairs(const Instance& instance);

/// Sorted, with `first` below `second`. Two items that can interlock have several, which do not
/// overlap. Time and memory follow count_pairs().
[[nodiscard]] std::vector<Ban> find_bans(const Instance& instance);

}  // namespace memplan::pack
