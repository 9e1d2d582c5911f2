#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "pack/budget.hpp"
#include "pack/instance.hpp"

namespace memplan::pack {

/// An instance's items in Z-order of their first and last sections, so that neighbours are alike in
/// both. An item's place in this order is its leaf.
struct LeafOrder {
  explicit LeafOrder(const Instance& instance);

  /// It repeats all that a plain item has, since a large instance's items are slow to fetch out of
  /// order.
  struct Leaf {
    ItemIndex item;
    Section lower;
    Section upper;
    bool is_fixed;
    Bytes extent;
  };
  std::vector<Leaf> leaves;
  /// Items inside sections [a, b) lie between the leaves given here for a and b.
  std::vector<std::uint32_t> first_leaf;
};

/// A set of items that finds the one of highest priority inside a span of sections.
///
/// Each node of a binary tree over short rows of leaves knows its best item, and the latest start
/// and the earliest end under it, which prune the search. A call takes about O(log n) time.
class ItemTree {
 public:
  /// An item that is not in the set has this priority.
  static constexpr std::uint64_t absent = 0;

  /// Starts empty. The order must outlive the tree.
  explicit ItemTree(const LeafOrder& order);

  /// Gives every leaf the priority `priority_of(leaf)`, in linear time.
  template <typename PriorityOf>
  void assign(PriorityOf priority_of) {
    for (std::uint32_t leaf = 0; leaf < priorities_.size(); ++leaf)
      priorities_[leaf] = priority_of(leaf);
    for (std::size_t node = nodes_.size(); node-- > 1;) refresh(node);
  }
  void insert(std::uint32_t leaf, std::uint64_t priority);
  void remove(std::uint32_t leaf);

  [[nodiscard]] std::uint64_t priority(std::uint32_t leaf) const { return priorities_[leaf]; }
  /// Among equals, the first leaf.
  [[nodiscard]] std::optional<std::uint32_t> best_inside(Section lower, Section upper);
  [[nodiscard]] Work take_work();

 private:
  struct Node {
    std::uint64_t priority = absent;
    std::uint32_t leaf = 0;
    Section lower = 0;
    Section upper = 0;
    Section latest_lower = 0;
    Section earliest_upper = std::numeric_limits<Section>::max();
  };

  /// A search, with the best that it has found so far.
  struct Query {
    Span span;
    std::uint64_t priority = absent;
    std::uint32_t leaf = 0;

    [[nodiscard]] bool is_beaten_by(std::uint64_t other, std::uint32_t at) const {
      return other > priority || (other == priority && at < leaf);
    }
  };

  void refresh(std::size_t node);
  void scan(std::size_t first, std::size_t last, Query& query);
  void search(std::size_t node, Query& query);

  const LeafOrder* order_;
  std::vector<std::uint64_t> priorities_;
  /// The nodes from `rows_` on stand for one row each.
  std::size_t rows_;
  std::vector<Node> nodes_;
  Work work_ = 0;
};

}  // namespace memplan::pack
