// What changed between two plans.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "memplan/plan.hpp"
#include "report/page.hpp"

namespace memplan::report {

enum class Changed : std::uint8_t { function, pool, buffer, tensor };

/// One side of a change. It is unset where the plan has no such thing.
struct Extent {
  std::optional<Bytes> bytes;
  std::optional<std::uint64_t> steps;
  bool operator==(const Extent&) const = default;
};

struct Change {
  Changed kind;
  std::string function;
  std::string name;
  Extent before;
  Extent after;

  [[nodiscard]] Bytes growth() const { return after.bytes.value_or(0) - before.bytes.value_or(0); }
};

struct Difference {
  Plan before;
  Plan after;
  std::vector<Change> changes{};
  std::optional<Bytes> allowed{};

  [[nodiscard]] Bytes growth() const { return after.arena_bytes - before.arena_bytes; }
  [[nodiscard]] bool exceeded() const { return allowed && growth() > *allowed; }
};

/// Functions, then pools, then what is in them; of each kind, what grew most comes first. Offsets
/// are not compared, since any change moves most of them.
[[nodiscard]] std::vector<Change> changes_between(const Plan& before, const Plan& after);

[[nodiscard]] std::string to_json(const Difference& difference);
void summarize(Page& page, const Difference& difference);

}  // namespace memplan::report
