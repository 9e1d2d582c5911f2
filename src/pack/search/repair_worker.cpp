// Large-neighbourhood search on the order of a plan (Godard, Laborie and Nuijten, 2005). A patch of
// items is taken out. What lay under it sinks, and what lay over it rises against the target
// height, which opens all the room that the rest of the order allows. The exact search then fills
// that room. A step that cannot gain reshuffles its patch at the same height, which gets the plan
// off plateaus.

#include <algorithm>
#include <vector>

#include "core/random.hpp"
#include "core/sort.hpp"
#include "pack/exact/valley_search.hpp"
#include "pack/search/stacking.hpp"
#include "pack/search/worker.hpp"

namespace memplan::pack {
namespace {

/// The size and the effort of a patch that should gain, and of one that is only reshuffled.
struct PatchKind {
  std::size_t most_items;
  std::int64_t failures;
};
constexpr PatchKind gaining_patch{160, 90};
constexpr PatchKind sideways_patch{70, 25};
/// A patch's size is halved up to this many times.
constexpr unsigned most_halvings = 2;
/// Patches are up to 2 to this power times as wide as they are high, or as high as they are wide.
/// Long items can trade places only in a flat one.
constexpr unsigned most_aspect_bits = 5;
constexpr std::size_t most_patch_items = 800;

/// An item's place relative to the patch, as two bits: over some item of it, and under some.
constexpr unsigned over = 1;
constexpr unsigned under = 2;
constexpr unsigned inside = over | under;

/// The items taken out, over sections of their own.
struct Patch {
  std::vector<unsigned> side;
  std::vector<ItemIndex> source;
  Instance instance;
  /// For each section of the whole, the one of the patch that holds it.
  std::vector<Section> section_of;
};

class RepairWorker final : public Worker {
 public:
  RepairWorker(const Instance& instance, std::uint64_t seed)
      : instance_(&instance), random_(seed), stacking_(instance) {}

  void step(Standing& standing, Budget& budget) override {
    if (stacking_.order().empty() || standing.height() < stacking_.height()) {
      adopt(standing.best());
    }
    const bool sideways = random_.one_in(2);
    const PatchKind kind = sideways ? sideways_patch : gaining_patch;
    const bool is_anywhere = sideways && random_.one_in(3);
    const Patch patch = cut(is_anywhere ? random_.below(count()) : critical_item(), kind);
    budget.spend(60 * std::ssize(instance_->pieces));
    if (patch.source.size() > most_patch_items) return;

    const Bytes height = stacking_.height();
    const Bytes gain = random_.one_in(8) ? 1 : (height - standing.goal()) >> random_.below(8);
    ValleySearch search(patch.instance, random_.next());
    for (const Bytes target : {height - std::max<Bytes>(gain, 1), height}) {
      if (sideways && target < height) continue;
      search.aim(room_for(patch, target));
      const Outcome outcome =
          search.run((target < height ? gaining_patch : sideways_patch).failures, budget);
      if (outcome == Outcome::found) insert(patch, search.offsets());
      if (outcome != Outcome::impossible) break;
    }
    standing.offer(stacking_.offsets());
  }

 private:
  [[nodiscard]] ItemIndex count() const { return static_cast<ItemIndex>(instance_->items.size()); }

  void adopt(const Offsets& offsets) {
    stacking_.drop(sorted_indices(count(), [&](ItemIndex i) { return offsets[i]; }));
  }

  /// An item on a chain that sets the height. Long items rarely are what is wrong with it.
  ItemIndex critical_item() {
    const Offsets latest = stacking_.latest_offsets(stacking_.height() - 1);
    std::vector<ItemIndex> critical;
    for (ItemIndex i = 0; i < count(); ++i) {
      if (latest[i] < stacking_.offsets()[i]) critical.push_back(i);
    }
    if (critical.empty()) return random_.below(count());
    const auto length = [&](ItemIndex i) {
      return instance_->items[i].upper - instance_->items[i].lower;
    };
    ItemIndex pick = critical[random_.below(critical.size())];
    for (std::size_t rivals = random_.below(1 + (critical.size() / 16)); rivals > 0; --rivals) {
      const ItemIndex rival = critical[random_.below(critical.size())];
      if (length(rival) < length(pick)) pick = rival;
    }
    return pick;
  }

  /// Marks the items nearest to a point of `centre`, in a box of random size and shape.
  std::vector<unsigned> mark_near(ItemIndex centre, PatchKind kind) {
    const std::vector<Item>& items = instance_->items;
    const Offsets& offsets = stacking_.offsets();
    const Step time = random_.between(items[centre].lower, items[centre].upper - 1);
    const Bytes address = offsets[centre] + (items[centre].extent / 2);
    const double bytes_per_section =
        static_cast<double>(stacking_.height() - instance_->base) / instance_->sections *
        (1U << random_.below((2 * most_aspect_bits) + 1)) / (1U << most_aspect_bits);
    std::vector<std::pair<double, ItemIndex>> by_distance;
    by_distance.reserve(items.size());
    for (ItemIndex i = 0; i < items.size(); ++i) {
      const Step across = std::max({Step{0}, items[i].lower - time, time + 1 - items[i].upper});
      const Bytes up = std::max(offsets[i] - address, address - offsets[i] - items[i].extent);
      by_distance.emplace_back(
          std::max(static_cast<double>(across) * bytes_per_section, static_cast<double>(up)), i);
    }
    const std::size_t scale = kind.most_items >> random_.below(most_halvings + 1);
    const std::size_t size = std::min(items.size(), scale - random_.below(scale / 2));
    const auto last = by_distance.begin() + static_cast<std::ptrdiff_t>(size);
    std::nth_element(by_distance.begin(), last - 1, by_distance.end());
    std::vector<unsigned> side(items.size());
    std::for_each(by_distance.begin(), last, [&](const auto& near) { side[near.second] = inside; });
    return side;
  }

  /// Whatever lies between two items of the patch joins it. Then each section holds, from the
  /// bottom: items that stay, the patch, and items that rise.
  Patch cut(ItemIndex centre, PatchKind kind) {
    Patch patch;
    std::vector<unsigned>& side = patch.side = mark_near(centre, kind);
    const std::vector<Stacking::Contact>& contacts = stacking_.contacts();
    for (const auto& contact : contacts) side[contact.above] |= side[contact.below] & over;
    for (auto c = contacts.rbegin(); c != contacts.rend(); ++c) {
      side[c->below] |= side[c->above] & under;
    }

    Instance& instance = patch.instance;
    patch.section_of.resize(instance_->sections + 1);
    for (ItemIndex i = 0; i < count(); ++i) {
      if (side[i] != inside) continue;
      patch.source.push_back(i);
      Item& item = instance.items.emplace_back(instance_->items[i]);
      item.first_piece = static_cast<std::uint32_t>(instance.pieces.size());
      instance.has_fixed |= item.is_fixed();
      for (const Piece& piece : instance_->pieces_of(instance_->items[i])) {
        instance.pieces.push_back(piece);
        patch.section_of[piece.lower] = patch.section_of[piece.upper] = 1;
      }
    }
    Section cuts = 0;
    for (Section& section : patch.section_of) section = std::max(cuts += section, 1U) - 1;
    const auto renumber = [&](auto& shape) {
      shape.lower = patch.section_of[shape.lower];
      shape.upper = patch.section_of[shape.upper];
    };
    std::for_each(instance.items.begin(), instance.items.end(), renumber);
    std::for_each(instance.pieces.begin(), instance.pieces.end(), renumber);
    instance.sections = cuts - 1;
    instance.base = instance_->base;
    instance.quantum = instance_->quantum;
    instance.has_alignment = instance_->has_alignment;
    instance.has_gaps = instance_->has_gaps;
    return patch;
  }

  [[nodiscard]] Room room_for(const Patch& patch, Bytes target) const {
    Room room = Room::flat(patch.instance, target);
    const Offsets latest = stacking_.latest_offsets(target);
    for (const Stacking::Contact& contact : stacking_.contacts()) {
      const bool is_floor = patch.side[contact.above] == inside;
      if (is_floor == (patch.side[contact.below] == inside)) continue;
      for (Section s = patch.section_of[contact.span.lower];
           s <= patch.section_of[contact.span.upper - 1]; ++s) {
        if (is_floor) {
          room.floors[s] =
              std::max(room.floors[s], stacking_.offsets()[contact.below] + contact.height);
        } else {
          room.ceilings[s] = std::min(room.ceilings[s], latest[contact.above]);
        }
      }
    }
    return room;
  }

  void insert(const Patch& patch, const Offsets& offsets) {
    std::vector<ItemIndex> order;
    order.reserve(count());
    for (const ItemIndex i : stacking_.order()) {
      if ((patch.side[i] & over) == 0) order.push_back(i);
    }
    for (const auto k : sorted_indices(offsets.size(), [&](auto j) { return offsets[j]; })) {
      order.push_back(patch.source[k]);
    }
    for (const ItemIndex i : stacking_.order()) {
      if (patch.side[i] == over) order.push_back(i);
    }
    // The exact search favours the bottom, so turning the plan over lets it find other plans.
    if (instance_->is_plain() && random_.one_in(2)) {
      const Bytes height = stacking_.height();
      stacking_.drop({order.rbegin(), order.rend()});
      if (stacking_.height() <= height) return;
    }
    stacking_.drop(std::move(order));
  }

  const Instance* instance_;
  Random random_;
  Stacking stacking_;
};

}  // namespace

std::unique_ptr<Worker> repair_worker(const Instance& instance, std::uint64_t seed) {
  return std::make_unique<RepairWorker>(instance, seed);
}

}  // namespace memplan::pack
