#include "pack/glue/shelves.hpp"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "core/arithmetic.hpp"

namespace memplan::pack {
namespace {

/// The next shelf is one of this many of the largest.
constexpr std::size_t shelves_compared = 150;

/// Items that are never live together.
using Shelf = std::vector<ItemIndex>;

/// Largest first, each item goes where it leaves the least idle time on one of its sides.
/// The shelves come in order of their largest items.
std::optional<std::vector<Shelf>> fill_shelves(const Instance& instance, Random& random,
                                               Budget& budget) {
  struct Vacancy {
    Step lower;
    Step upper;
    std::size_t shelf;
  };
  const Step far = instance.sections;
  std::vector<ItemIndex> order(instance.items.size());
  std::iota(order.begin(), order.end(), 0);
  const Step start = random.below(far);
  std::ranges::stable_sort(order, {}, [&](ItemIndex i) {
    return std::pair(-instance.items[i].extent, (instance.items[i].lower + start) % far);
  });
  Step shortest = far;
  for (const Item& item : instance.items)
    shortest = std::min<Step>(shortest, item.upper - item.lower);
  std::vector<Shelf> shelves;
  std::vector<Vacancy> vacancies;
  for (const ItemIndex i : order) {
    const Step lower = instance.items[i].lower;
    const Step upper = instance.items[i].upper;
    std::size_t best = vacancies.size();
    Step least_idle = std::numeric_limits<Step>::max();
    for (std::size_t k = 0; k < vacancies.size(); ++k) {
      const Step idle = std::min(lower - vacancies[k].lower, vacancies[k].upper - upper);
      if (idle < 0 || idle >= least_idle) continue;
      least_idle = idle;
      best = k;
    }
    if (best == vacancies.size()) {
      vacancies.push_back({-far, 2 * far, shelves.size()});
      shelves.emplace_back();
    }
    const Vacancy taken = vacancies[best];
    shelves[taken.shelf].push_back(i);
    vacancies[best] = vacancies.back();
    vacancies.pop_back();
    if (lower - taken.lower >= shortest) vacancies.push_back({taken.lower, lower, taken.shelf});
    if (taken.upper - upper >= shortest) vacancies.push_back({upper, taken.upper, taken.shelf});
    if (!budget.spend(200 + std::ssize(vacancies))) return std::nullopt;
  }
  return shelves;
}

/// The middle of the bytes that an item uses for longest, from its offset.
Bytes middle_of(const Instance& instance, const Item& item) {
  const Piece longest = std::ranges::max(instance.pieces_of(item), {},
                                         [](const Piece& p) { return p.upper - p.lower; });
  return align_down(std::midpoint(longest.begin, longest.end), instance.quantum);
}

class ShelfStack {
 public:
  ShelfStack(const Instance& instance, std::vector<Shelf> shelves)
      : instance_(&instance),
        offsets_(instance.items.size()),
        top_{{0, instance.sections, 0, instance.base}} {
    for (Shelf& shelf : shelves) {
      Outline& outline = shelves_.emplace_back();
      std::ranges::sort(shelf, {}, [&](ItemIndex i) { return instance.items[i].lower; });
      for (const ItemIndex i : shelf) {
        const Bytes middle = middle_of(instance, instance.items[i]);
        outline.depth = std::max(outline.depth, middle);
        for (const Piece& piece : instance.pieces_of(instance.items[i]))
          outline.pieces.push_back({piece.lower, piece.upper, piece.begin - middle, 0});
      }
      outline.items = std::move(shelf);
    }
  }

  std::optional<Offsets> build(Bytes undiscounted_share, Budget& budget) && {
    for (std::size_t first = 0; first < shelves_.size(); ++first) {
      std::size_t best = first;
      Bytes least = 2 * max_bytes;
      for (std::size_t k = first; k < std::min(first + shelves_compared, shelves_.size()); ++k) {
        const Bytes discount = shelves_[k].depth - (shelves_[k].depth / undiscounted_share);
        const Bytes cost = resting_level(shelves_[k], least + discount) - discount;
        if (cost >= least) continue;
        least = cost;
        best = k;
      }
      const auto at = [&](std::size_t k) {
        return shelves_.begin() + static_cast<std::ptrdiff_t>(k);
      };
      std::rotate(at(first), at(best), at(best + 1));
      lay(shelves_[first]);
      if (!budget.spend(std::exchange(work_, 0))) return std::nullopt;
    }
    return std::move(offsets_);
  }

 private:
  struct Outline {
    /// In order of time.
    Shelf items;
    /// Their pieces, with `begin` counted from the shelf's middle.
    std::vector<Piece> pieces;
    /// From the middle down to the lowest offset.
    Bytes depth = 0;
  };

  /// The lowest level for the shelf's middle that keeps it above all that is laid. It may stop
  /// early, at a level that is `useless` or more.
  Bytes resting_level(const Outline& outline, Bytes useless) {
    Bytes level = instance_->base + outline.depth;
    auto step = top_.begin();
    for (const Piece& piece : outline.pieces) {
      while (step->upper <= piece.lower) ++step;
      level = std::max(level, step->end - piece.begin);
      while (step->upper < piece.upper) level = std::max(level, (++step)->end - piece.begin);
      work_ += 4;
      if (level >= useless) break;
    }
    work_ += 10 + (2 * (step - top_.begin()));
    return level;
  }

  void lay(const Outline& outline) {
    const Bytes level = resting_level(outline, std::numeric_limits<Bytes>::max());
    std::vector<Piece> top;
    auto step = top_.begin();
    Section done = 0;
    const auto keep_until = [&](Section end) {
      for (; done < end; done = top.back().upper) {
        while (step->upper <= done) ++step;
        top.push_back({done, std::min(step->upper, end), 0, step->end});
      }
    };
    for (const ItemIndex i : outline.items) {
      const Item& item = instance_->items[i];
      offsets_[i] = align_up(level - middle_of(*instance_, item), item.alignment);
      for (const Piece& piece : instance_->pieces_of(item)) {
        keep_until(piece.lower);
        top.push_back({piece.lower, piece.upper, 0, offsets_[i] + piece.end});
        done = piece.upper;
      }
    }
    keep_until(instance_->sections);
    top_ = std::move(top);
  }

  const Instance* instance_;
  Offsets offsets_;
  std::vector<Outline> shelves_;
  /// The highest end so far, as steps that cover all sections.
  std::vector<Piece> top_;
  Work work_ = 0;
};

}  // namespace

std::optional<Offsets> stack_shelves(const Instance& instance, Random& random, Budget& budget) {
  std::optional<std::vector<Shelf>> shelves = fill_shelves(instance, random, budget);
  if (!shelves) return std::nullopt;
  // A smaller shelf rests lower for that reason alone, so most of its depth is discounted.
  return ShelfStack(instance, std::move(*shelves)).build(random.between(3, 12), budget);
}

}  // namespace memplan::pack
