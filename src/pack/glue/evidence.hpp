// How likely it is that a group lies together in a tight plan, rather than matching by chance.
//
// Each coincidence that the group would explain counts for it: sizes that add up where its parts
// meet, times that close a ring, and a neighbour that matches the whole. Each other way to choose
// its parts counts against it. A group that is not full claims that its holes are free in the plan
// too. The load then has to fall by a hole's size where that starts, and rise again where it ends.

#pragma once

#include <vector>

#include "pack/glue/groups.hpp"

namespace memplan::pack {

/// In tenths of a bit.
using Evidence = int;

/// `freed` holds, for each junction, the bytes that end there less those that start. Sizes are
/// multiples of `quantum`.
[[nodiscard]] Evidence evidence_for(const Group& group, const GroupFinder& finder,
                                    const std::vector<Bytes>& freed, Bytes quantum);

}  // namespace memplan::pack
