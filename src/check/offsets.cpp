// The checker works on the caller's own types and numbers. It uses nothing from src/pack, so a
// mistake in compressing time or rounding sizes there cannot hide itself here.

#include "check/offsets.hpp"

#include <algorithm>
#include <map>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "check/capacities.hpp"
#include "check/claims.hpp"
#include "core/sort.hpp"
#include "core/text.hpp"

namespace memplan {
namespace check {
namespace {

using std::to_string;

constexpr std::size_t most_violations = 100;

struct Placed {
  const Buffer* buffer;
  const Placement* placement;
};

class Findings {
 public:
  void add(const std::string& id, const std::string& fault) {
    add({"buffer " + quote(id) + " " + fault, {id}});
  }
  void add(const Buffer& a, const Buffer& b, const std::string& fault) {
    add({"buffers " + quote(a.id) + " and " + quote(b.id) + " " + fault, {a.id, b.id}});
  }
  void add(Violation violation) {
    if (!full()) violations_.push_back(std::move(violation));
  }
  [[nodiscard]] bool full() const { return violations_.size() >= most_violations; }
  std::vector<Violation> take() { return std::move(violations_); }

 private:
  std::vector<Violation> violations_;
};

/// Calls `visit` on each buffer with its placement.
template <typename Visit>
void match(const Problem& problem, const FunctionPlan& plan, Findings& findings, Visit visit) {
  if (std::equal(problem.buffers.begin(), problem.buffers.end(), plan.buffers.begin(),
                 plan.buffers.end(), [](const auto& a, const auto& b) { return a.id == b.id; })) {
    for (std::size_t i = 0; i < plan.buffers.size(); ++i)
      visit(Placed{&problem.buffers[i], &plan.buffers[i]});
    return;
  }
  std::vector<Placed> placed;
  std::unordered_map<std::string_view, const Placement*> unmatched;
  for (const Placement& placement : plan.buffers) {
    if (!unmatched.emplace(placement.id, &placement).second) {
      findings.add(placement.id, "is placed twice");
    }
  }
  for (const Buffer& buffer : problem.buffers) {
    const auto found = unmatched.find(buffer.id);
    if (found == unmatched.end()) {
      findings.add(buffer.id, "has no offset");
      continue;
    }
    placed.push_back({&buffer, found->second});
    unmatched.erase(found);
  }
  for (const Placement& placement : plan.buffers) {
    if (unmatched.contains(placement.id)) findings.add(placement.id, "is not in the problem");
  }
  std::ranges::for_each(placed, visit);
}

/// Checks one buffer against its own constraints. Returns whether its addresses make sense at all.
bool check_alone(const Placed& placed, const Pool& pool, Bytes alignment, Findings& findings) {
  const Buffer& buffer = *placed.buffer;
  const Placement& placement = *placed.placement;
  const Bytes offset = placement.offset;
  const auto misplaced = [&](const std::string& fault) {
    findings.add(buffer.id, "is at offset " + to_string(offset) + ", " + fault);
  };
  if (offset < 0 || offset > max_bytes) {
    misplaced(offset < 0 ? "which is negative" : "past the limit of 2^61 bytes");
    return false;
  }
  if (placement.pool != buffer.pool) {
    findings.add(buffer.id,
                 "is in pool " + quote(placement.pool) + ", but belongs in " + quote(buffer.pool));
  }
  if (placement.size < buffer.size) {
    findings.add(buffer.id, "is given " + to_string(placement.size) + " bytes, but needs " +
                                to_string(buffer.size));
  }
  if (buffer.offset && offset != *buffer.offset) {
    misplaced("but is fixed at " + to_string(*buffer.offset));
  }
  if (offset < pool.base) misplaced("below the pool's base " + to_string(pool.base));
  for (const Bytes required : {buffer.alignment, pool.alignment, alignment}) {
    if (required > 1 && offset % required != 0) {
      misplaced("which is not a multiple of its alignment " + to_string(required));
      break;
    }
  }
  return true;
}

void add_claims(const Placed& member, bool use_gaps, std::vector<Claim>& claims) {
  const Buffer& buffer = *member.buffer;
  const Bytes offset = member.placement->offset;
  const auto claim = [&](Step lower, Step upper, Bytes begin, Bytes end) {
    if (lower < upper && begin < end) {
      claims.push_back({lower, upper, offset + begin, offset + end, &buffer});
    }
  };
  Step step = buffer.lower;
  if (use_gaps && !buffer.gaps.empty()) {
    std::vector<Gap> gaps = buffer.gaps;
    std::ranges::sort(gaps, {}, &Gap::lower);
    for (const Gap& gap : gaps) {
      claim(step, gap.lower, 0, buffer.size);
      claim(gap.lower, gap.upper, gap.used_begin, gap.used_end);
      step = gap.upper;
    }
  }
  claim(step, buffer.upper, 0, buffer.size);
}

/// Sweeps through time, remembering the latest claim on each stretch of addresses.
void check_overlaps(const std::vector<Claim>& claims, Findings& findings) {
  LatestClaims latest;
  for (const std::size_t i :
       sorted_indices(claims.size(), [&](auto c) { return claims[c].lower; })) {
    const Claim& claim = claims[i];
    const Claim* clash = latest.add(claim);
    if (clash == nullptr) continue;
    findings.add(*clash->buffer, *claim.buffer,
                 "overlap in bytes [" + to_string(std::max(claim.begin, clash->begin)) + ", " +
                     to_string(std::min(claim.end, clash->end)) + ") at step " +
                     to_string(claim.lower));
    if (findings.full()) return;
  }
}

/// Buffers that share bytes at any time have one object, and in a pool of whole objects one offset.
void check_objects(std::vector<Placed> members, bool whole_objects, Findings& findings) {
  std::stable_sort(members.begin(), members.end(), [](const Placed& a, const Placed& b) {
    return a.placement->offset < b.placement->offset;
  });
  const Placed* highest = nullptr;
  Bytes highest_end = 0;
  for (const Placed& member : members) {
    if (member.buffer->size == 0) continue;
    const Placement& placement = *member.placement;
    if (highest != nullptr && placement.offset < highest_end) {
      if (whole_objects && placement.offset != highest->placement->offset) {
        findings.add(*highest->buffer, *member.buffer,
                     "share bytes from different offsets, in a pool of whole objects");
      } else if (placement.object != highest->placement->object) {
        findings.add(*highest->buffer, *member.buffer, "share bytes, but not their object");
      }
    }
    if (placement.offset + member.buffer->size > highest_end) {
      highest = &member;
      highest_end = placement.offset + member.buffer->size;
    }
  }
}

/// An object of a pool of whole objects has one offset, so the sweep for overlaps also shows that
/// it holds one buffer at a time.
void check_object_offsets(const std::vector<Placed>& members, Findings& findings) {
  std::unordered_map<std::int64_t, const Placed*> first_in;
  for (const Placed& member : members) {
    if (!member.placement->object || member.buffer->size == 0) continue;
    const Placed& first = *first_in.emplace(*member.placement->object, &member).first->second;
    if (first.placement->offset != member.placement->offset) {
      findings.add(*first.buffer, *member.buffer, "are in one whole object at different offsets");
    }
  }
}

void check_pool_bytes(const Pool& pool, const std::vector<Placed>& members, Bytes stated,
                      Findings& findings) {
  for (const Placed& member : members) {
    const Bytes needed = member.placement->offset + member.buffer->size + pool.padding;
    if (needed > stated) {
      findings.add(member.buffer->id, "needs " + to_string(needed) + " bytes of pool " +
                                          quote(pool.name) + ", which has " + to_string(stated));
    }
  }
}

void check_totals(const FunctionPlan& plan, Findings& findings) {
  Bytes left = plan.arena_bytes;
  for (const PoolPlan& pool : plan.pools) {
    if (pool.bytes < 0 || pool.bytes > left) {
      findings.add({"the arena of " + to_string(plan.arena_bytes) + " bytes has no room for the " +
                        to_string(pool.bytes) + " bytes of pool " + quote(pool.name),
                    {}});
      return;
    }
    left -= pool.bytes;
  }
}

struct PoolContents {
  Pool pool;
  std::optional<Bytes> stated_bytes;
  std::vector<Placed> members;
  std::vector<Claim> claims;
  Bytes highest_end = 0;
  bool has_objects = false;

  void add(const Placed& member) {
    members.push_back(member);
    add_claims(member, !pool.whole_objects, claims);
    highest_end = std::max(highest_end, member.placement->offset + member.buffer->size);
    has_objects |= member.placement->object.has_value();
  }
};

}  // namespace

std::vector<Violation> check_offsets(const Problem& problem, const FunctionPlan& plan,
                                     Bytes alignment) {
  Findings findings;
  std::map<std::string_view, PoolContents> pools;
  for (const Pool& pool : problem.pools) pools[pool.name].pool = pool;
  for (const PoolPlan& pool : plan.pools) pools[pool.name].stated_bytes = pool.bytes;
  auto latest = pools.end();
  match(problem, plan, findings, [&](const Placed& placed) {
    if (latest == pools.end() || latest->first != placed.buffer->pool) {
      latest = pools.try_emplace(placed.buffer->pool).first;
      if (pools.size() == 1) {
        latest->second.members.reserve(problem.buffers.size());
        latest->second.claims.reserve(problem.buffers.size());
      }
    }
    if (check_alone(placed, latest->second.pool, alignment, findings)) latest->second.add(placed);
  });
  for (auto& [name, contents] : pools) {
    Pool& pool = contents.pool;
    pool.name = name;
    check_overlaps(contents.claims, findings);
    if (pool.whole_objects || contents.has_objects)
      check_objects(contents.members, pool.whole_objects, findings);
    if (pool.whole_objects) check_object_offsets(contents.members, findings);
    // Offsets alone, as a table holds them, state no sizes of pools.
    const Bytes stated = contents.stated_bytes.value_or(0);
    if (!plan.pools.empty() && contents.highest_end + pool.padding > stated)
      check_pool_bytes(pool, contents.members, stated, findings);
  }
  check_totals(plan, findings);
  return findings.take();
}

}  // namespace check

std::vector<Violation> verify(const Problem& problem, const Plan& plan, Bytes alignment) {
  validate(problem);
  if (alignment < 1) throw InputError("the alignment must be at least 1");
  if (plan.functions.size() != 1) {
    return {{"the plan has " + std::to_string(plan.functions.size()) +
             " functions, but the problem has one"}};
  }
  std::vector<Violation> violations =
      check::check_offsets(problem, plan.functions.front(), alignment);
  check::check_capacities(problem.pools, plan.functions.front(), violations);
  return violations;
}

}  // namespace memplan
