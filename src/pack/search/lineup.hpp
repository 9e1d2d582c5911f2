#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "pack/members.hpp"
#include "pack/search/worker.hpp"

namespace memplan::pack {

/// One worker of the portfolio.
struct Role {
  Member member;
  std::function<std::unique_ptr<Worker>(std::uint64_t seed)> hire;
  /// It gets this many times the usual work in a round.
  Work share = 1;
  /// It joins in once the others have had this much work, as it is slow to start.
  Work delay = 0;
};

/// The workers that suit an instance's size and shapes, most promising first: those of `members`,
/// repeated if there are fewer than `at_least`. Empty if none of those members suits it.
[[nodiscard]] std::vector<Role> line_up(const Instance& instance,
                                        const std::vector<Member>& members, bool is_brief,
                                        std::size_t at_least);

}  // namespace memplan::pack
