#include "pack/bans.hpp"

#include <algorithm>
#include <numeric>

#include "core/sort.hpp"

namespace memplan::pack {

std::int64_t count_pairs(const Instance& instance) {
  std::vector<std::int64_t> started_before(instance.sections + 1);
  for (const Piece& piece : instance.pieces) ++started_before[piece.lower + 1];
  std::partial_sum(started_before.begin(), started_before.end(), started_before.begin());
  std::int64_t pairs = 0;
  for (const Piece& piece : instance.pieces) {
    pairs += started_before[piece.upper] - started_before[piece.lower];
  }
  return pairs;
}

std::vector<Ban> find_bans(const Instance& instance) {
  std::vector<ItemIndex> owner;
  for (ItemIndex i = 0; i < instance.items.size(); ++i) {
    owner.insert(owner.end(), instance.items[i].piece_count, i);
  }
  const std::vector<Piece>& pieces = instance.pieces;
  const auto order = sorted_indices(pieces.size(), [&](auto p) { return pieces[p].lower; });
  std::vector<Ban> found;
  for (auto one = order.begin(); one != order.end(); ++one) {
    for (auto other = one + 1; other != order.end() && pieces[*other].lower < pieces[*one].upper;
         ++other) {
      const auto [a, b] = std::minmax(*one, *other);
      found.push_back(
          {owner[a], owner[b], pieces[a].begin - pieces[b].end, pieces[a].end - pieces[b].begin});
    }
  }
  const auto pair_of = [&](const Ban& ban) {
    return (Step{ban.first} * std::ssize(instance.items)) + ban.second;
  };
  auto by_pair = sorted_indices(found.size(), [&](auto k) { return pair_of(found[k]); });
  std::vector<Ban> bans;
  for (auto next = by_pair.begin(); next != by_pair.end();) {
    const auto last = std::find_if(
        next, by_pair.end(), [&](auto k) { return pair_of(found[k]) != pair_of(found[*next]); });
    std::sort(next, last, [&](auto a, auto b) { return found[a].low < found[b].low; });
    for (bans.push_back(found[*next]); next != last; ++next) {
      const Ban& ban = found[*next];
      if (ban.low >= bans.back().high) bans.push_back(ban);
      bans.back().high = std::max(bans.back().high, ban.high);
    }
  }
  return bans;
}

}  // namespace memplan::pack
