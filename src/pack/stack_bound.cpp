#include "pack/stack_bound.hpp"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <limits>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "pack/bounds.hpp"

namespace memplan::pack {
namespace {

constexpr std::size_t most_stacked_items = 2500;

/// An item, and its piece in the section.
struct Stacked {
  const Item* item;
  const Piece* piece;
};

/// Bytes that must stay empty in the section between two items, if `above` is higher there.
Bytes space_between(const Instance& instance, Stacked below, Stacked above, Work& work) {
  const Bytes touching = below.piece->end - above.piece->begin;
  Bytes distance = touching;
  const std::span<const Piece> lows = instance.pieces_of(*below.item);
  const std::span<const Piece> highs = instance.pieces_of(*above.item);
  for (auto low = lows.begin(), high = highs.begin(); low != lows.end() && high != highs.end();
       work += 4) {
    if (low->lower < high->upper && high->lower < low->upper && distance > low->begin - high->end)
      distance = std::max(distance, low->end - high->begin);
    ++(low->upper < high->upper ? low : high);
  }
  return distance - touching;
}

/// Gives each row a column of its own at the least cost, by shortest augmenting paths (Jonker and
/// Volgenant, 1987). Only the columns' prices are kept, since the bound follows from those.
class Assignment {
 public:
  /// The costs are at least 0, row by row.
  Assignment(std::vector<Bytes> costs, std::size_t size)
      : costs_(std::move(costs)), size_(size), prices_(size), row_of_(size, size), columns_(size) {}

  /// No assignment costs less. It is the least cost, unless the budget runs out.
  Bytes bound(Budget& budget) {
    for (std::size_t row = 0; row < size_ && assign(row, budget);) ++row;
    // Any prices give a bound, if each row may take its cheapest column at those.
    Bytes sum = std::accumulate(prices_.begin(), prices_.end(), Bytes{0}, std::minus());
    for (std::size_t row = 0; row < size_; ++row) {
      Bytes least = std::numeric_limits<Bytes>::max();
      for (std::size_t column = 0; column < size_; ++column)
        least = std::min(least, priced(row, column));
      sum += least;
    }
    budget.spend(std::ssize(costs_));
    return sum;
  }

 private:
  struct Column {
    std::size_t index;
    Bytes distance;
    /// Where the path to it comes from: a position in `columns_`, or size_ for the new row.
    std::size_t from;
  };

  [[nodiscard]] Bytes priced(std::size_t row, std::size_t column) const {
    return costs_[(row * size_) + column] + prices_[column];
  }

  /// Dijkstra's search from the row to a free column. Those reached gather at the front.
  bool assign(std::size_t new_row, Budget& budget) {
    for (std::size_t k = 0; k < size_; ++k) columns_[k] = {k, std::numeric_limits<Bytes>::max(), 0};
    std::size_t reached = 0;
    std::size_t from = size_;
    Bytes start = 0;
    for (std::size_t row = new_row; row != size_; from = reached++) {
      if (!budget.spend(20 + static_cast<Work>(size_ - reached))) return false;
      std::size_t nearest = reached;
      Bytes least = std::numeric_limits<Bytes>::max();
      for (std::size_t k = reached; k < size_; ++k) {
        Column& column = columns_[k];
        if (const Bytes through = start + priced(row, column.index); through < column.distance)
          column = {column.index, through, from};
        if (column.distance > least || (column.distance == least && row_of_[column.index] != size_))
          continue;
        least = column.distance;
        nearest = k;
      }
      std::swap(columns_[reached], columns_[nearest]);
      row = row_of_[columns_[reached].index];
      if (row != size_) start = least - priced(row, columns_[reached].index);
    }
    for (const Column& column : std::span(columns_).first(reached))
      prices_[column.index] += columns_[from].distance - column.distance;
    for (; from != size_; from = columns_[from].from) {
      const std::size_t before = columns_[from].from;
      row_of_[columns_[from].index] = before == size_ ? new_row : row_of_[columns_[before].index];
    }
    return true;
  }

  std::vector<Bytes> costs_;
  std::size_t size_;
  std::vector<Bytes> prices_;
  /// For each column; size_ if it is free.
  std::vector<std::size_t> row_of_;
  std::vector<Column> columns_;
};

}  // namespace

Bytes stack_bound(const Instance& instance, Bytes known, Budget& budget) {
  const std::vector<Bytes> loads = section_loads(instance);
  if (loads.empty()) return known;
  const auto section = static_cast<Section>(std::ranges::max_element(loads) - loads.begin());
  std::vector<Stacked> stack;
  Bytes rounding = 0;
  Bytes largest = 0;
  for (const Item& item : instance.items) {
    for (const Piece& piece : instance.pieces_of(item)) {
      if (section < piece.lower || section >= piece.upper) continue;
      stack.push_back({&item, &piece});
      rounding = std::max(rounding, item.extent - item.size);
      largest = std::max(largest, item.extent);
    }
  }
  // The last row and column stand for the arena's two ends. No item follows itself.
  const std::size_t size = stack.size() + 1;
  const Bytes too_costly = 2 * largest;
  // Each row raises a price by at most that, so this keeps the sum of all prices within 64 bits.
  if (stack.size() > most_stacked_items ||
      largest > max_bytes / static_cast<Bytes>(4 * size * size))
    return known;
  std::vector<Bytes> costs;
  costs.reserve(size * size);
  for (const Stacked& below : stack) {
    Work work = 0;
    for (const Stacked& above : stack) {
      costs.push_back(&above == &below ? too_costly : space_between(instance, below, above, work));
    }
    costs.push_back(below.item->extent - below.piece->end);
    if (!budget.spend(work)) return known;
  }
  for (const Stacked& lowest : stack) costs.push_back(lowest.piece->begin);
  costs.push_back(too_costly);
  const Bytes empty = Assignment(std::move(costs), size).bound(budget);
  const Bytes height = instance.base + loads[section] + empty - rounding;
  return height > known ? instance.possible_height_from(height) : known;
}

}  // namespace memplan::pack
