#include <vector>

#include "core/random.hpp"
#include "core/sort.hpp"
#include "pack/glue/shelves.hpp"
#include "pack/greedy.hpp"
#include "pack/search/squeeze.hpp"
#include "pack/search/worker.hpp"
#include "pack/skyline.hpp"

namespace memplan::pack {
namespace {

class SkylineWorker final : public Worker {
 public:
  SkylineWorker(const Instance& instance, std::uint64_t seed) : skyline_(instance, seed) {}

  void step(Standing& standing, Budget& budget) override {
    const std::optional<Offsets> offsets = skyline_.build(budget);
    if (!offsets) return;
    standing.offer(*offsets);
    skyline_.penalise(*offsets, standing.goal());
  }

 private:
  Skyline skyline_;
};

class FirstFitWorker final : public Worker {
 public:
  FirstFitWorker(const Instance& instance, std::uint64_t seed)
      : instance_(&instance), random_(seed), occupancy_(instance) {}

  void step(Standing& standing, Budget& budget) override {
    constexpr int rounds_per_start = 64;
    const std::vector<Item>& items = instance_->items;
    if (rounds_++ % rounds_per_start == 0) start(standing);
    const auto order = sorted_indices(items.size(), [&](ItemIndex i) { return ranks_[i]; });
    const auto offsets =
        place_in_order(*instance_, order, Occupancy::Fit::lowest, occupancy_, budget);
    if (!offsets) return;
    standing.offer(*offsets);
    std::int64_t rank = 0;
    for (const ItemIndex i : order) {
      rank += 2;
      const bool too_high = (*offsets)[i] + items[i].size > standing.goal();
      ranks_[i] = too_high ? random_.below(rank) - 1 : rank;
    }
  }

 private:
  /// Starts from the order of the best plan, or of size, or of area.
  void start(const Standing& standing) {
    const int kind = random_.below(3);
    ranks_.clear();
    for (const Item& item : instance_->items) {
      const Bytes share = kind == 1 ? 1 : instance_->sections / (item.upper - item.lower);
      ranks_.push_back(kind == 0 ? standing.best()[ranks_.size()] : -item.size / share);
    }
  }

  const Instance* instance_;
  Random random_;
  Occupancy occupancy_;
  std::vector<std::int64_t> ranks_;
  std::int64_t rounds_ = 0;
};

class SqueezeWorker final : public Worker {
 public:
  SqueezeWorker(const Instance& instance, std::uint64_t seed) : squeeze_(instance, seed) {}

  void step(Standing& standing, Budget& budget) override {
    if (squeeze_.height() < standing.goal() || squeeze_.height() >= standing.height()) {
      squeeze_.press(standing.best(), standing.goal());
    }
    if (squeeze_.sweep(budget)) standing.offer(squeeze_.offsets());
  }

 private:
  Squeeze squeeze_;
};

class ShelfWorker final : public Worker {
 public:
  ShelfWorker(const Instance& instance, std::uint64_t seed) : instance_(&instance), random_(seed) {}

  void step(Standing& standing, Budget& budget) override {
    if (const auto offsets = stack_shelves(*instance_, random_, budget)) standing.offer(*offsets);
  }

 private:
  const Instance* instance_;
  Random random_;
};

}  // namespace

std::unique_ptr<Worker> shelf_worker(const Instance& instance, std::uint64_t seed) {
  return std::make_unique<ShelfWorker>(instance, seed);
}

std::unique_ptr<Worker> squeeze_worker(const Instance& instance, std::uint64_t seed) {
  return std::make_unique<SqueezeWorker>(instance, seed);
}

std::unique_ptr<Worker> skyline_worker(const Instance& instance, std::uint64_t seed) {
  return std::make_unique<SkylineWorker>(instance, seed);
}

std::unique_ptr<Worker> first_fit_worker(const Instance& instance, std::uint64_t seed) {
  return std::make_unique<FirstFitWorker>(instance, seed);
}

}  // namespace memplan::pack
