#include "pack/glue/nests.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <utility>

#include "core/sort.hpp"

namespace memplan::pack {
namespace {

/// A guest has to save this share of its own area, after paying for what it adds to the nest.
constexpr double least_saving = 0.2;
/// In choosing among guests, added bytes cost only this much, since later guests can use them.
constexpr double price_of_growth = 0.85;

class Nester {
 public:
  Nester(const Instance& items, const std::vector<double>& weights)
      : items_(&items), worth_before_(weights.size() + 1), is_taken_(items.items.size()) {
    std::partial_sum(weights.begin(), weights.end(), worth_before_.begin() + 1);
    for (const ItemIndex i : sorted_indices(count(), [&](ItemIndex k) { return item(k).lower; })) {
      if (can_nest(item(i)))
        guests_.push_back({span_of(item(i)), i, item(i).extent, worth(span_of(item(i)))});
    }
    result_.places.resize(count());
    result_.loads.resize(items.sections + 1);
  }

  std::optional<Nests> run(Budget& budget) && {
    std::size_t hosts = 0;
    for (const ItemIndex i : sorted_indices(count(), [&](ItemIndex k) { return rank(item(k)); })) {
      if (is_taken_[i]) continue;
      build_nest(i, static_cast<ItemIndex>(hosts++));
      if (!budget.spend(std::exchange(work_, 0))) return std::nullopt;
      if (4 * taken_guests_ < guests_.size()) continue;
      std::erase_if(guests_, [&](const Guest& guest) { return is_taken_[guest.item] != 0; });
      taken_guests_ = 0;
    }
    result_.instance = std::move(builder_).build(items_->base);
    std::partial_sum(result_.loads.begin(), result_.loads.end(), result_.loads.begin());
    result_.loads.pop_back();
    return std::move(result_);
  }

 private:
  struct Guest {
    Span span;
    ItemIndex item;
    Bytes extent;
    double worth;
  };
  /// Free bytes from `level` up, or down, as far as the nest is allowed to grow.
  struct Pocket {
    Span span;
    Bytes level;
    bool opens_up;
  };

  static Span span_of(const Item& shape) { return {shape.lower, shape.upper}; }
  static bool can_nest(const Item& shape) { return !shape.is_fixed() && shape.alignment == 1; }
  [[nodiscard]] std::size_t count() const { return items_->items.size(); }
  [[nodiscard]] const Item& item(ItemIndex i) const { return items_->items[i]; }
  [[nodiscard]] double worth(Span span) const {
    return worth_before_[span.upper] - worth_before_[span.lower];
  }

  /// Large, long and hollow items go first.
  [[nodiscard]] std::int64_t rank(const Item& shape) const {
    double used = 0;
    for (const Piece& piece : items_->pieces_of(shape)) {
      used += static_cast<double>(piece.end - piece.begin) * (piece.upper - piece.lower);
    }
    const auto extent = static_cast<double>(shape.extent);
    const double hollowness = extent * (shape.upper - shape.lower) / used;
    return -std::bit_cast<std::int64_t>(extent * std::sqrt(worth(span_of(shape))) * hollowness);
  }

  /// Puts an item into the present nest, and opens the pockets on one side of it.
  void add(ItemIndex i, Bytes offset, const Pocket& into) {
    is_taken_[i] = 1;
    ++taken_guests_;
    members_.push_back(i);
    result_.places[i].offset = offset;
    low_ = std::min(low_, offset);
    high_ = std::max(high_, offset + item(i).extent);
    Section from = into.span.lower;
    for (const Piece& piece : items_->pieces_of(item(i))) {
      pockets_.push_back({{from, piece.lower}, into.level, into.opens_up});
      pockets_.push_back({{piece.lower, piece.upper},
                          offset + (into.opens_up ? piece.end : piece.begin),
                          into.opens_up});
      from = piece.upper;
    }
    pockets_.push_back({{from, into.span.upper}, into.level, into.opens_up});
  }

  [[nodiscard]] const Guest* best_guest(const Pocket& pocket, double nest_worth) {
    const Bytes depth = pocket.opens_up ? high_ - pocket.level : pocket.level - low_;
    if (depth <= 0) return nullptr;
    const Guest* best = nullptr;
    double best_score = 0;
    auto guest = std::ranges::lower_bound(guests_, pocket.span.lower, {},
                                          [](const Guest& g) { return g.span.lower; });
    for (work_ += 60; guest != guests_.end() && guest->span.lower < pocket.span.upper; ++guest) {
      work_ += 3;
      if (guest->span.upper > pocket.span.upper || is_taken_[guest->item] != 0) continue;
      const double area = static_cast<double>(guest->extent) * guest->worth;
      const double added =
          static_cast<double>(std::max<Bytes>(guest->extent - depth, 0)) * nest_worth;
      if (area - added <= least_saving * area) continue;
      const double saved = area - (price_of_growth * added);
      // Height counts for more than length, since short guests can lie side by side.
      const double score = saved * saved * saved / guest->worth;
      if (score <= best_score) continue;
      best = &*guest;
      best_score = score;
    }
    return best;
  }

  void build_nest(ItemIndex host, ItemIndex nest) {
    const Item& shape = item(host);
    members_.clear();
    pockets_.clear();
    low_ = high_ = 0;
    for (const Piece& piece : items_->pieces_of(shape)) {
      pockets_.push_back({{piece.lower, piece.upper}, piece.begin, false});
    }
    add(host, 0, {span_of(shape), 0, true});
    while (can_nest(shape) && !pockets_.empty()) {
      const Pocket pocket = pockets_.back();
      pockets_.pop_back();
      const Guest* guest = best_guest(pocket, worth(span_of(shape)));
      if (guest) add(guest->item, pocket.level - (pocket.opens_up ? 0 : guest->extent), pocket);
    }
    Bytes size = 0;
    for (const ItemIndex i : members_) {
      result_.places[i] = {nest, result_.places[i].offset - low_};
      size = std::max(size, result_.places[i].offset + item(i).size);
    }
    builder_.add_item(size, std::max(shape.alignment, items_->quantum), shape.fixed);
    if (shape.is_fixed()) {
      // Fixed items may lie in each other's gaps already.
      for (const Piece& piece : items_->pieces_of(shape)) {
        builder_.add_piece(piece.lower, piece.upper, piece.begin, piece.end);
      }
    } else {
      builder_.add_piece(shape.lower, shape.upper, 0, high_ - low_);
    }
    result_.loads[shape.lower] += high_ - low_;
    result_.loads[shape.upper] -= high_ - low_;
    work_ += 300 * std::ssize(members_);
  }

  const Instance* items_;
  std::vector<double> worth_before_;
  /// By their start. Those that are taken are dropped now and then.
  std::vector<Guest> guests_;
  std::size_t taken_guests_ = 0;
  std::vector<std::uint8_t> is_taken_;
  InstanceBuilder builder_;
  Nests result_;
  Work work_ = 0;

  // The nest that is being built, in bytes from its host's offset.
  std::vector<ItemIndex> members_;
  std::vector<Pocket> pockets_;
  Bytes low_ = 0;
  Bytes high_ = 0;
};

}  // namespace

std::optional<Nests> Nests::of(const Instance& items, const std::vector<double>& weights,
                               Budget& budget) {
  return Nester(items, weights).run(budget);
}

Offsets Nests::item_offsets(const Offsets& nest_offsets) const {
  Offsets offsets;
  offsets.reserve(places.size());
  for (const Place& place : places) offsets.push_back(nest_offsets[place.nest] + place.offset);
  return offsets;
}

}  // namespace memplan::pack
