// Limits far above real use, which docs/limits.md states. An input past one is refused.
#pragma once

#include <cstddef>

namespace memplan {

inline constexpr std::size_t max_operators = 10'000'000;
inline constexpr std::size_t max_region_depth = 64;
inline constexpr std::size_t max_rank = 64;
inline constexpr int max_devices = 1 << 17;

}  // namespace memplan
