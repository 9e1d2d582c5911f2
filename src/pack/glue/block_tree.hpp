#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/random.hpp"
#include "pack/glue/evidence.hpp"

namespace memplan::pack {

/// Glues an instance's items into blocks, and those into larger ones, the likeliest groups first.
///
/// The blocks that stood at any moment of that are a layer, whose plans are plans of the items. A
/// wrong join can lose every good plan, but the doubtful ones come last, and so go first when a
/// search works its way down from the top layer. The instance must outlive the tree.
class BlockTree {
 public:
  /// Items and blocks. The items come first, and each block after its parts.
  using Node = std::uint32_t;

  struct Layer {
    /// The node that each item of `instance` is.
    std::vector<Node> nodes;
    Instance instance;
  };

  /// With `has_holes`, blocks need not be full, as long as no section's load then passes `height`.
  BlockTree(const Instance& instance, Bytes height, bool has_holes);

  /// Makes the best joins among the present blocks. Returns false if there was none.
  bool grow(Random& random, Budget& budget);

  /// The highest layer with at least `size` blocks, or else the items.
  [[nodiscard]] Layer layer(std::size_t size) const;
  /// From a plan of a layer, the offsets of its nodes and of all below them.
  [[nodiscard]] Offsets unfold(const Layer& layer, const Offsets& offsets) const;

 private:
  static constexpr Node no_parent = ~Node{0};

  struct Place {
    Node parent = no_parent;
    Bytes offset = 0;
    /// As Item::size.
    Bytes size = 0;
  };

  [[nodiscard]] bool is_free(const Group& group) const;
  bool take_room(const Group& group);
  void join(const Group& group);

  const Instance* instance_;
  bool has_holes_;
  std::vector<Rectangle> shapes_;
  std::vector<Place> places_;
  /// The bytes in each section that holes may still take.
  std::vector<Bytes> spare_;
  /// For each junction, the bytes of the blocks that end there less those that start.
  std::vector<Bytes> freed_;
};

}  // namespace memplan::pack
