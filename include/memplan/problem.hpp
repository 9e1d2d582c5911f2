#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "memplan/error.hpp"

namespace memplan {

using Bytes = std::int64_t;
using Step = std::int64_t;

/// No offset of any plan may pass this, which leaves the planners' sums room in 64 bits.
inline constexpr Bytes max_bytes = Bytes{1} << 61;

inline constexpr const char* default_pool = "default";

/// Steps [lower, upper) in which a buffer uses only its bytes [used_begin, used_end): by default,
/// none. Other buffers may take the rest.
struct Gap {
  Step lower = 0;
  Step upper = 0;
  Bytes used_begin = 0;
  Bytes used_end = 0;
};

/// `size` contiguous bytes that keep one address during steps [lower, upper).
struct Buffer {
  std::string id{};
  Step lower = 0;
  Step upper = 0;
  Bytes size = 0;
  /// The offset is a multiple of this. It need not be a power of two.
  Bytes alignment = 1;
  std::string pool = default_pool;
  /// An offset that no planner may change.
  std::optional<Bytes> offset{};
  /// An offset worth trying, such as the one in an earlier plan.
  std::optional<Bytes> hint{};
  /// Inside the lifetime and disjoint, in any order.
  std::vector<Gap> gaps{};
};

/// One address space. Its bytes are the highest end of a buffer plus `padding`, or `base` when it
/// holds no buffer.
struct Pool {
  std::string name = default_pool;
  /// The bytes below this offset belong to someone else.
  Bytes base = 0;
  Bytes padding = 0;
  /// Every offset is a multiple of this as well as of the buffer's own alignment.
  Bytes alignment = 1;
  /// A plan with more bytes does not fit. The planner still makes the pool as small as it can.
  std::optional<Bytes> capacity{};
  /// The pool is a row of objects, each holding one buffer at a time, at its start. Objects
  /// are whole multiples of the alignment that serves all its buffers. Gaps are ignored, and fixed
  /// offsets refused.
  bool whole_objects = false;
};

struct Problem {
  std::string name = "main";
  /// Every pool that a buffer names; or empty, for the default settings in each.
  std::vector<Pool> pools{};
  std::vector<Buffer> buffers{};
};

/// Throws InputError at the first malformed buffer or pool. Fixed offsets that clash
/// are well formed: they make the problem infeasible.
void validate(const Problem& problem);

}  // namespace memplan
