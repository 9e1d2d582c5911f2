#pragma once

#include <vector>

#include "memplan/estimate.hpp"

namespace memplan::graph {

/// Fills in what a table's buffers take without a plan, and their first peak. Takes linear time.
void describe_table(const std::vector<Buffer>& buffers, FunctionEstimate& result);

}  // namespace memplan::graph
