#pragma once

#include <cstdint>
#include <vector>

#include "core/random.hpp"
#include "pack/budget.hpp"
#include "pack/instance.hpp"

namespace memplan::pack {

/// Whether the item is a full, movable rectangle that leaves an item on top of it aligned.
[[nodiscard]] bool can_glue(const Instance& instance, const Item& item);

/// An instance whose items are rectangular blocks of another's items, glued quickly and at random.
///
/// Items with one lifetime stack without waste, and items of one size that follow each other chain
/// without waste. Gluing them, and then the blocks in turn, leaves far fewer items to search, as
/// block building does for container loading. Any plan of the blocks is a plan of the items, but
/// gluing can lose every good plan; so each possible join is made only with a probability.
class Blocks {
 public:
  /// Two items can follow each other with one size by chance. This says where they are chained.
  enum class Chaining : std::uint8_t {
    anywhere,
    /// Where neither has another partner.
    unrivalled,
  };

  Blocks(const Instance& items, int percent, Chaining chaining, Random& random, Budget& budget);

  [[nodiscard]] const Instance& instance() const { return instance_; }
  [[nodiscard]] Offsets item_offsets(const Offsets& block_offsets) const;

 private:
  struct Member {
    ItemIndex block;
    Bytes offset;
  };

  void glue(bool stack, int percent, Chaining chaining, Random& random);
  /// Makes `blocks` the instance. A block without pieces is a full rectangle. `moved` says where
  /// each present item went.
  void replace(const std::vector<Item>& blocks, const std::vector<Member>& moved);

  Instance instance_;
  std::vector<Member> members_;
};

}  // namespace memplan::pack
