#include "pack/glue/block_tree.hpp"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "core/arithmetic.hpp"
#include "pack/bounds.hpp"
#include "pack/glue/blocks.hpp"

namespace memplan::pack {
namespace {

/// The least evidence for a join. Where holes are allowed, a doubtful full group more likely
/// belongs with a hole to something else.
constexpr Evidence least_without_holes = -60;
constexpr Evidence least_for_full = 10;
constexpr Evidence least_for_hole = -35;
/// One pass makes the joins that are sure, or nearly as likely as its best.
constexpr Evidence sure_evidence = 130;
constexpr Evidence evidence_band = 13;
constexpr Evidence most_evidence_noise = 10;
constexpr Work work_per_evidence = 80;
constexpr Work work_per_offer = 200;
/// Only the best offers are kept: this many for each item.
constexpr std::size_t offers_per_item = 8;

/// The bytes that a group's rectangle has free in one section.
Bytes hole_in(const Group& group, Section section) {
  Bytes hole = group.extent;
  for (const Group::Part& part : group.parts()) {
    if (part.stack->span.meets({section, section + 1})) hole -= part.stack->extent;
  }
  return hole;
}

bool is_full(const Group& group) {
  return std::ranges::all_of(group.parts(), [&](const Group::Part& part) {
    const Span span = part.stack->span;
    return hole_in(group, span.lower) == 0 &&
           (span.upper == group.span.upper || hole_in(group, span.upper) == 0);
  });
}

}  // namespace

BlockTree::BlockTree(const Instance& instance, Bytes height, bool has_holes)
    : instance_(&instance), has_holes_(has_holes), spare_(section_loads(instance)) {
  for (const Item& item : instance.items) {
    shapes_.push_back({{item.lower, item.upper}, item.extent});
    places_.push_back({.size = item.size});
  }
  const Bytes room = align_up(height, instance.quantum) - instance.base;
  Bytes before = 0;
  for (Bytes& spare : spare_) {
    spare = room - spare;
    freed_.push_back(spare - std::exchange(before, spare));
  }
  freed_.push_back(-before);
}

bool BlockTree::grow(Random& random, Budget& budget) {
  std::vector<Node> open;
  for (Node node = 0; node < places_.size(); ++node) {
    const Item* item = node < instance_->items.size() ? &instance_->items[node] : nullptr;
    if (places_[node].parent == no_parent &&
        (item == nullptr || (item->alignment == 1 && can_glue(*instance_, *item)))) {
      open.push_back(node);
    }
  }
  GroupFinder finder(shapes_, std::move(open), instance_->sections);
  const auto evidence = [&](const Group& group) {
    return evidence_for(group, finder, freed_, instance_->quantum);
  };
  struct Offer {
    Evidence rank = 0;
    Evidence evidence = 0;
    Group group;
  };
  std::vector<Offer> offers;
  const std::size_t most_offers = offers_per_item * instance_->items.size();
  const auto keep_best = [&] {
    budget.spend(work_per_offer * std::ssize(offers));
    std::ranges::stable_sort(offers, std::greater(), &Offer::rank);
    offers.resize(std::min(offers.size(), most_offers));
  };
  const auto consider = [&](const Group& group) {
    const bool full = is_full(group);
    if (!full && !has_holes_) return;
    budget.spend(work_per_evidence);
    const Evidence found = evidence(group);
    const auto rank =
        found + static_cast<Evidence>(random.between(-most_evidence_noise, most_evidence_noise));
    const Evidence least = full ? least_for_full : least_for_hole;
    if (rank > (has_holes_ ? least : least_without_holes)) offers.push_back({rank, found, group});
    if (offers.size() > 2 * most_offers) keep_best();
  };
  if (!finder.for_each(consider, budget)) return false;
  keep_best();

  std::optional<Evidence> least;
  for (const Offer& offer : offers) {
    if (least && offer.rank < *least) break;
    // An earlier join may have explained what this one counted on.
    if (!is_free(offer.group) || evidence(offer.group) < offer.evidence) continue;
    if (!take_room(offer.group)) continue;
    join(offer.group);
    if (!least) least = std::min(offer.rank - evidence_band, sure_evidence);
  }
  return least.has_value();
}

bool BlockTree::is_free(const Group& group) const {
  return std::ranges::all_of(group.parts(), [&](const Group::Part& part) {
    return std::ranges::all_of(part.stack->members,
                               [&](Node node) { return places_[node].parent == no_parent; });
  });
}

bool BlockTree::take_room(const Group& group) {
  if (is_full(group)) return true;
  for (Section s = group.span.lower; s < group.span.upper; ++s) {
    if (hole_in(group, s) > spare_[s]) return false;
  }
  for (Section s = group.span.lower; s < group.span.upper; ++s) spare_[s] -= hole_in(group, s);
  return true;
}

void BlockTree::join(const Group& group) {
  const auto count = [&](const Rectangle& shape, Bytes sign) {
    freed_[shape.span.lower] -= sign * shape.extent;
    freed_[shape.span.upper] += sign * shape.extent;
  };
  Place block;
  for (auto [stack, offset] : group.parts()) {
    count(*stack, -1);
    for (const Node node : stack->members) {
      places_[node].parent = static_cast<Node>(places_.size());
      places_[node].offset = std::exchange(offset, offset + shapes_[node].extent);
      block.size = std::max(block.size, places_[node].offset + places_[node].size);
    }
  }
  count(group, 1);
  shapes_.push_back({group.span, group.extent});
  places_.push_back(block);
}

BlockTree::Layer BlockTree::layer(std::size_t size) const {
  const std::vector<Item>& items = instance_->items;
  std::vector<std::size_t> part_counts(places_.size());
  std::size_t blocks = 0;
  for (const Place& place : places_) {
    ++(place.parent == no_parent ? blocks : part_counts[place.parent]);
  }
  std::size_t end = places_.size();
  while (blocks < size && end > items.size()) blocks += part_counts[--end] - 1;

  Layer result;
  InstanceBuilder builder;
  for (Node node = 0; node < end; ++node) {
    if (places_[node].parent < end) continue;
    result.nodes.push_back(node);
    if (node < items.size()) {
      builder.copy_item(*instance_, items[node], items[node].fixed);
    } else {
      builder.add_item(places_[node].size, instance_->quantum, Item::movable);
      builder.add_piece(shapes_[node].span.lower, shapes_[node].span.upper, 0,
                        shapes_[node].extent);
    }
  }
  result.instance = std::move(builder).build(instance_->base);
  return result;
}

Offsets BlockTree::unfold(const Layer& layer, const Offsets& offsets) const {
  Offsets all(layer.nodes.back() + 1);
  for (std::size_t k = 0; k < offsets.size(); ++k) all[layer.nodes[k]] = offsets[k];
  for (std::size_t node = all.size(); node-- > 0;) {
    const Place& place = places_[node];
    if (place.parent < all.size()) all[node] = all[place.parent] + place.offset;
  }
  return all;
}

}  // namespace memplan::pack
