#pragma once

#include <algorithm>
#include <thread>

#include "memplan/options.hpp"

namespace memplan {

[[nodiscard]] inline int thread_count(const Options& options) {
  if (options.threads > 0) return options.threads;
  return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
}

}  // namespace memplan
