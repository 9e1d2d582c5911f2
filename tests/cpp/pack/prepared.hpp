#pragma once

#include <gtest/gtest.h>

#include <utility>
#include <vector>

#include "check/offsets.hpp"
#include "pack/instance.hpp"

namespace memplan::testing {

/// A one-pool problem in the searches' form.
struct Prepared {
  explicit Prepared(Problem given)
      : problem(std::move(given)), pools(pack::split_by_pool(problem, 1)), pool(pools.at(0)) {}

  [[nodiscard]] const pack::Instance& instance() const { return pool.instance(); }

  void expect_valid(const pack::Offsets& offsets) const {
    const pack::Solution solution = pool.to_layout(offsets);
    FunctionPlan plan;
    for (const Buffer& buffer : problem.buffers) {
      plan.buffers.push_back(
          {buffer.id, buffer.pool, solution.offsets.at(plan.buffers.size()), buffer.size});
    }
    for (const Violation& violation : check::check_offsets(problem, plan))
      ADD_FAILURE() << violation.message;
  }

  Problem problem;
  std::vector<pack::PoolProblem> pools;
  pack::PoolInstance pool;
};

}  // namespace memplan::testing
