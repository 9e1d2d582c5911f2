#include "pack/item_tree.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/sort.hpp"

namespace memplan::pack {
namespace {

constexpr std::size_t row_leaves = 8;

/// Interleaves the bits of two sections. The result rises with each.
std::int64_t z_order(Section first, Section last) {
  const auto spread = [](std::uint64_t bits) {
    bits = (bits | (bits << 16U)) & 0x0000ffff0000ffffULL;
    bits = (bits | (bits << 8U)) & 0x00ff00ff00ff00ffULL;
    bits = (bits | (bits << 4U)) & 0x0f0f0f0f0f0f0f0fULL;
    bits = (bits | (bits << 2U)) & 0x3333333333333333ULL;
    return (bits | (bits << 1U)) & 0x5555555555555555ULL;
  };
  return static_cast<std::int64_t>((spread(first) << 1U) | spread(last));
}

}  // namespace

LeafOrder::LeafOrder(const Instance& instance) : first_leaf(instance.sections + 1) {
  const std::vector<Item>& items = instance.items;
  leaves.reserve(items.size());
  for (const ItemIndex i : sorted_indices(items.size(), [&](ItemIndex k) {
         return z_order(items[k].lower, items[k].upper - 1);
       })) {
    leaves.push_back({i, items[i].lower, items[i].upper, items[i].is_fixed(), items[i].extent});
  }
  std::uint32_t leaf = 0;
  for (Section s = 0; s <= instance.sections; ++s) {
    const std::int64_t corner = z_order(s, s);
    while (leaf < leaves.size() && z_order(leaves[leaf].lower, leaves[leaf].upper - 1) < corner) {
      ++leaf;
    }
    first_leaf[s] = leaf;
  }
}

ItemTree::ItemTree(const LeafOrder& order)
    : order_(&order),
      priorities_(order.leaves.size()),
      rows_(std::bit_ceil((order.leaves.size() / row_leaves) + 1)),
      nodes_(2 * rows_) {}

Work ItemTree::take_work() { return std::exchange(work_, 0); }

void ItemTree::refresh(std::size_t node) {
  if (node < rows_) {
    const Node& left = nodes_[2 * node];
    const Node& right = nodes_[(2 * node) + 1];
    const bool right_wins = right.priority > left.priority ||
                            (right.priority == left.priority && right.leaf < left.leaf);
    nodes_[node] = right_wins ? right : left;
    nodes_[node].latest_lower = std::max(left.latest_lower, right.latest_lower);
    nodes_[node].earliest_upper = std::min(left.earliest_upper, right.earliest_upper);
    return;
  }
  Node row;
  const std::size_t first = (node - rows_) * row_leaves;
  for (std::size_t leaf = first; leaf < std::min(first + row_leaves, priorities_.size()); ++leaf) {
    const LeafOrder::Leaf& item = order_->leaves[leaf];
    const std::uint64_t priority = priorities_[leaf];
    // Written without branches, which no processor could predict here.
    const Section if_absent = priority == absent ? ~Section{0} : 0;
    row.latest_lower = std::max(row.latest_lower, item.lower & ~if_absent);
    row.earliest_upper = std::min(row.earliest_upper, item.upper | if_absent);
    row.leaf = priority > row.priority ? static_cast<std::uint32_t>(leaf) : row.leaf;
    row.priority = std::max(row.priority, priority);
  }
  if (row.priority != absent) {
    row.lower = order_->leaves[row.leaf].lower;
    row.upper = order_->leaves[row.leaf].upper;
  }
  nodes_[node] = row;
}

void ItemTree::insert(std::uint32_t leaf, std::uint64_t priority) {
  priorities_[leaf] = priority;
  for (std::size_t node = rows_ + (leaf / row_leaves); node > 0; node /= 2, work_ += 6)
    refresh(node);
}

void ItemTree::remove(std::uint32_t leaf) {
  const LeafOrder::Leaf& gone = order_->leaves[leaf];
  priorities_[leaf] = absent;
  work_ += row_leaves;
  for (std::size_t node = rows_ + (leaf / row_leaves); node > 0; node /= 2, work_ += 6) {
    const Node& here = nodes_[node];
    if (here.leaf != leaf && here.latest_lower != gone.lower && here.earliest_upper != gone.upper)
      break;
    refresh(node);
  }
}

void ItemTree::scan(std::size_t first, std::size_t last, Query& query) {
  std::uint64_t best = absent;
  std::size_t best_leaf = 0;
  for (std::size_t leaf = first; leaf < last; ++leaf) {
    const LeafOrder::Leaf& item = order_->leaves[leaf];
    const auto is_inside = static_cast<std::uint64_t>(item.lower >= query.span.lower) &
                           static_cast<std::uint64_t>(item.upper <= query.span.upper);
    const std::uint64_t priority = priorities_[leaf] * is_inside;
    best_leaf = priority > best ? leaf : best_leaf;
    best = std::max(best, priority);
  }
  work_ += 2 * static_cast<Work>(last - first);
  const auto leaf = static_cast<std::uint32_t>(best_leaf);
  if (query.is_beaten_by(best, leaf)) query = {query.span, best, leaf};
}

void ItemTree::search(std::size_t node, Query& query) {
  const Node& here = nodes_[node];
  const auto [lower, upper] = query.span;
  work_ += 6;
  if (here.latest_lower < lower || here.earliest_upper > upper ||
      !query.is_beaten_by(here.priority, here.leaf))
    return;
  if (here.lower >= lower && here.upper <= upper) {
    query = {query.span, here.priority, here.leaf};
  } else if (node < rows_) {
    const std::size_t better = (2 * node) + (nodes_[2 * node].leaf == here.leaf ? 0 : 1);
    search(better, query);
    search(better ^ 1U, query);
  } else {
    const std::size_t first = (node - rows_) * row_leaves;
    scan(first, std::min(first + row_leaves, priorities_.size()), query);
  }
}

std::optional<std::uint32_t> ItemTree::best_inside(Section lower, Section upper) {
  Query query{{lower, upper}};
  const std::size_t first = order_->first_leaf[lower];
  const std::size_t last = order_->first_leaf[upper];
  if (last - first <= 2 * row_leaves) {
    scan(first, last, query);
  } else {
    // The lowest node that is over both ends.
    const std::size_t left = rows_ + (first / row_leaves);
    const std::size_t right = rows_ + ((last - 1) / row_leaves);
    search(left >> std::bit_width(left ^ right), query);
  }
  if (query.priority == absent) return std::nullopt;
  return query.leaf;
}

}  // namespace memplan::pack
