// Multilevel search. It glues the items into a tree of blocks, plans the few blocks of the top
// layer with workers of its own, and goes down a layer whenever they stall. Past the last layer it
// starts again with another tree, and now and then with more patience.

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/random.hpp"
#include "pack/exact/exact_search.hpp"
#include "pack/glue/block_tree.hpp"
#include "pack/search/worker.hpp"
#include "pack/skyline.hpp"

namespace memplan::pack {
namespace {

/// A layer is left after this much work for each of its blocks has gained nothing.
constexpr Work patience_per_block = 200'000;
/// Each layer has this many percent of the blocks of the one above. Other workers search the items
/// themselves, so the last layer has at most so many percent of those.
constexpr std::size_t layer_growth_percent = 150;
constexpr std::size_t last_layer_percent = 70;
constexpr Work repair_share = 6;

/// The search of one layer.
struct LayerSearch {
  struct Hand {
    std::unique_ptr<Worker> worker;
    Work share;
    Work spent = 0;
  };

  LayerSearch(BlockTree::Layer of, Random& random) : layer(std::move(of)) {
    hands.push_back({valley_worker(layer.instance, Aim::goal, random.next()), 1});
    hands.push_back({valley_worker(layer.instance, Aim::between, random.next()), 1});
    hands.push_back({repair_worker(layer.instance, random.next()), repair_share});
  }

  BlockTree::Layer layer;
  std::vector<Hand> hands;
  Offsets offsets;
  /// What is proved of the blocks says nothing of the items.
  Bytes lower_bound = 0;
  Work spent_in_vain = 0;
};

class LayerWorker final : public Worker {
 public:
  LayerWorker(const Instance& instance, bool has_holes, std::uint64_t seed)
      : instance_(&instance), has_holes_(has_holes), random_(seed) {}

  void step(Standing& standing, Budget& budget) override {
    if (search_) {
      improve(standing, budget);
      return;
    }
    if (!tree_) tree_.emplace(*instance_, standing.goal(), has_holes_);
    if (tree_->grow(random_, budget)) return;
    auto top = std::make_unique<LayerSearch>(tree_->layer(0), random_);
    std::optional<Offsets> offsets = Skyline(top->layer.instance, random_.next()).build(budget);
    if (!offsets) return;
    top->offsets = std::move(*offsets);
    search_ = std::move(top);
    ++trees_;
  }

 private:
  void improve(Standing& standing, Budget& budget) {
    LayerSearch& search = *search_;
    const Instance& blocks = search.layer.instance;
    Standing own(blocks, search.offsets, blocks.height(search.offsets),
                 std::max(search.lower_bound, standing.lower_bound()), standing.goal(), {});
    if (!own.is_settled()) {
      auto& hand = *std::ranges::min_element(
          search.hands, {}, [](const LayerSearch::Hand& h) { return h.spent / h.share; });
      const Work before = budget.spent();
      budget.spend(2 * std::ssize(blocks.items));
      hand.worker->step(own, budget);
      hand.spent += budget.spent() - before;
      search.spent_in_vain = own.improved() ? 0 : search.spent_in_vain + budget.spent() - before;
      search.lower_bound = own.lower_bound();
      if (own.improved()) search.offsets = own.best();
    }
    if (own.height() < standing.height()) {
      Offsets offsets = tree_->unfold(search.layer, search.offsets);
      offsets.resize(instance_->items.size());
      standing.offer(offsets);
    }
    const Work patience = patience_per_block * std::ssize(blocks.items) * luby(trees_);
    if (own.is_settled() || search.spent_in_vain > patience) go_down(budget);
  }

  void go_down(Budget& budget) {
    const std::size_t size = (search_->offsets.size() * layer_growth_percent / 100) + 1;
    if (100 * size > last_layer_percent * instance_->items.size()) {
      search_.reset();
      tree_.reset();
      return;
    }
    const Offsets all = tree_->unfold(search_->layer, search_->offsets);
    search_ = std::make_unique<LayerSearch>(tree_->layer(size), random_);
    for (const BlockTree::Node node : search_->layer.nodes) search_->offsets.push_back(all[node]);
    budget.spend(200 * std::ssize(all));
  }

  const Instance* instance_;
  bool has_holes_;
  Random random_;
  std::optional<BlockTree> tree_;
  std::int64_t trees_ = 0;
  /// Null while the tree grows.
  std::unique_ptr<LayerSearch> search_;
};

}  // namespace

std::unique_ptr<Worker> layer_worker(const Instance& instance, bool has_holes, std::uint64_t seed) {
  return std::make_unique<LayerWorker>(instance, has_holes, seed);
}

}  // namespace memplan::pack
