#pragma once

#include <string>
#include <vector>

#include "memplan/plan.hpp"
#include "memplan/problem.hpp"

namespace memplan {

struct Violation {
  /// One sentence that names the buffers at fault, and the bytes and steps concerned.
  std::string message{};
  std::vector<std::string> buffers{};
};

/// Returns what is wrong with `plan` as a placement of `problem`: nothing, if it is valid and each
/// pool fits its capacity. Buffers are matched by id, and sizes and lifetimes are taken from the
/// problem. Every offset must also be a multiple of `alignment`. The pools' bytes are checked if
/// the plan lists any pool. Throws InputError if the problem is malformed.
///
/// This shares no logic with the planners. It takes O(n log n) time for n buffers and gaps, and
/// stops at about 100 violations.
[[nodiscard]] std::vector<Violation> verify(const Problem& problem, const Plan& plan,
                                            Bytes alignment = 1);

}  // namespace memplan
