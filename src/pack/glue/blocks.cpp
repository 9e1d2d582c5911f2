#include "pack/glue/blocks.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

namespace memplan::pack {
namespace {

/// A partial gluing stops after this many passes, on average.
constexpr int passes_if_partial = 3;

/// The sizes of the items that end and start between each two sections.
class Junctions {
 public:
  explicit Junctions(const std::vector<Item>& items) {
    for (const Item& item : items) {
      ++counts_[{item.lower, item.extent}].first;
      ++counts_[{item.upper, item.extent}].second;
    }
  }

  /// Whether at most one other item of its size starts or ends where it starts.
  [[nodiscard]] bool is_unrivalled(const Item& item) const {
    const auto [starting, ending] = counts_.at({item.lower, item.extent});
    return starting + ending <= 2;
  }

 private:
  std::map<std::pair<Section, Bytes>, std::pair<int, int>> counts_;
};

}  // namespace

bool can_glue(const Instance& instance, const Item& item) {
  return !item.is_fixed() && item.piece_count == 1 && item.extent % item.alignment == 0 &&
         instance.pieces_of(item)[0].end == item.extent;
}

Blocks::Blocks(const Instance& items, int percent, Chaining chaining, Random& random,
               Budget& budget)
    : instance_(items) {
  for (ItemIndex i = 0; i < items.items.size(); ++i) members_.push_back({i, 0});
  for (std::size_t before = 0; before != instance_.items.size();) {
    before = instance_.items.size();
    glue(true, percent, chaining, random);
    glue(false, percent, chaining, random);
    if (!budget.spend(500 * static_cast<Work>(before))) break;
    if (percent < 100 && random.one_in(passes_if_partial)) break;
  }
}

void Blocks::glue(bool stack, int percent, Chaining chaining, Random& random) {
  const std::vector<Item>& parts = instance_.items;
  std::vector<ItemIndex> order(parts.size());
  std::iota(order.begin(), order.end(), 0);
  random.shuffle(order);
  // A chain grows forwards in time. A stack grows upwards, and the part that gained most by
  // rounding goes last.
  std::stable_sort(order.begin(), order.end(), [&](ItemIndex a, ItemIndex b) {
    return stack ? parts[a].extent - parts[a].size < parts[b].extent - parts[b].size
                 : parts[a].lower < parts[b].lower;
  });

  const Junctions junctions(stack || chaining == Chaining::anywhere ? std::vector<Item>() : parts);
  const auto may_join = [&](const Item& part) {
    return stack || chaining == Chaining::anywhere || junctions.is_unrivalled(part);
  };

  std::vector<Item> blocks;
  std::vector<Member> moved(parts.size());
  // Blocks by the side that they offer: their top, or their end in time.
  std::map<std::tuple<Section, Bytes, Bytes>, ItemIndex> open;
  for (const ItemIndex i : order) {
    const Item& part = parts[i];
    moved[i] = {static_cast<ItemIndex>(blocks.size()), 0};
    if (!can_glue(instance_, part)) {
      blocks.push_back(part);
      continue;
    }
    const Bytes side = stack ? Bytes{part.upper} : part.extent;
    const auto match = open.find({part.lower, side, part.alignment});
    if (match == open.end() || random.below(100) >= percent || !may_join(part)) {
      blocks.push_back(part);
    } else {
      Item& block = blocks[match->second];
      moved[i] = {match->second, stack ? block.extent : 0};
      block.size = std::max(block.size, moved[i].offset + part.size);
      block.extent = moved[i].offset + part.extent;
      block.upper = part.upper;
      open.erase(match);
    }
    blocks[moved[i].block].piece_count = 0;
    open[{stack ? part.lower : part.upper, side, part.alignment}] = moved[i].block;
  }
  replace(blocks, moved);
}

void Blocks::replace(const std::vector<Item>& blocks, const std::vector<Member>& moved) {
  if (blocks.size() == instance_.items.size()) return;
  InstanceBuilder builder;
  for (const Item& block : blocks) {
    builder.copy_item(instance_, block, block.fixed);
    if (block.piece_count == 0) builder.add_piece(block.lower, block.upper, 0, block.extent);
  }
  instance_ = std::move(builder).build(instance_.base);
  for (Member& member : members_) {
    member = {moved[member.block].block, member.offset + moved[member.block].offset};
  }
}

Offsets Blocks::item_offsets(const Offsets& block_offsets) const {
  Offsets offsets;
  offsets.reserve(members_.size());
  for (const Member& member : members_) {
    offsets.push_back(block_offsets[member.block] + member.offset);
  }
  return offsets;
}

}  // namespace memplan::pack
