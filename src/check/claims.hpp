#pragma once

#include <map>
#include <vector>

#include "memplan/problem.hpp"

namespace memplan::check {

/// Addresses [begin, end) that a buffer holds during steps [lower, upper).
struct Claim {
  Step lower;
  Step upper;
  Bytes begin;
  Bytes end;
  const Buffer* buffer;
};

/// The latest claim on each stretch of addresses, during a sweep through time.
///
/// The stretches are disjoint, so a new claim meets only its neighbours in the order of addresses.
/// It evicts those that have ended, and each claim is evicted once.
class LatestClaims {
 public:
  /// Call in order of `lower`, with claims that outlive this. If the claim meets one that has not
  /// ended, it is not added, and the lowest such is returned.
  const Claim* add(const Claim& claim);

 private:
  struct Entry {
    Bytes end;
    const Claim* claim;
  };
  using Row = std::vector<Entry>;

  /// Short rows in order of address, which take a third of the time of one node for each claim.
  /// A row's claims end at or below its key, and above the key of the row before.
  std::map<Bytes, Row> rows_ = {{2 * max_bytes, {}}};
};

}  // namespace memplan::check
