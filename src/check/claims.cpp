#include "check/claims.hpp"

#include <algorithm>
#include <cstddef>
#include <iterator>

namespace memplan::check {
namespace {

constexpr std::size_t longest_claim_row = 64;

}  // namespace

const Claim* LatestClaims::add(const Claim& claim) {
  auto row = rows_.upper_bound(claim.begin);
  auto next = std::ranges::upper_bound(row->second, claim.begin, {}, &Entry::end);
  // The row that takes the claim, which is the first whose key is not below the claim's end.
  auto home = rows_.end();
  std::ptrdiff_t place = 0;
  for (;;) {
    Row& entries = row->second;
    auto last = next;
    for (; last != entries.end() && last->claim->begin < claim.end; ++last) {
      if (last->claim->upper > claim.lower) return last->claim;
    }
    next = entries.erase(next, last);
    if (home == rows_.end() && row->first >= claim.end) {
      home = row;
      place = next - entries.begin();
    }
    if (next != entries.end() || row->first == rows_.rbegin()->first) break;
    row = entries.empty() && row != home ? rows_.erase(row) : std::next(row);
    next = row->second.begin();
  }
  Row& entries = home->second;
  entries.insert(entries.begin() + place, {claim.end, &claim});
  if (entries.size() > longest_claim_row) {
    const auto middle = entries.begin() + (longest_claim_row / 2);
    rows_.emplace_hint(home, std::prev(middle)->end, Row(entries.begin(), middle));
    entries.erase(entries.begin(), middle);
  }
  return nullptr;
}

}  // namespace memplan::check
