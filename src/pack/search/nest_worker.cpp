// Puts the items into nests, and packs those. The sections in which the nests took most then weigh
// more for the next nesting.

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "core/random.hpp"
#include "pack/glue/nests.hpp"
#include "pack/search/worker.hpp"
#include "pack/skyline.hpp"

namespace memplan::pack {
namespace {

constexpr int nest_skyline_rounds = 12;
/// A section's weight falls this many times as fast as its load is below the largest.
constexpr double reweighing_rate = 4;
constexpr double least_section_weight = 0.1;

class NestWorker final : public Worker {
 public:
  NestWorker(const Instance& instance, std::uint64_t seed)
      : instance_(&instance), random_(seed), weights_(instance.sections, 1) {}

  void step(Standing& standing, Budget& budget) override {
    const std::optional<Nests> nests = Nests::of(*instance_, weights_, budget);
    if (!nests) return;
    const Bytes peak = std::ranges::max(nests->loads);
    reweigh(nests->loads, peak);
    const Bytes least = std::max(instance_->base + peak, standing.goal());
    if (least >= standing.height()) return;
    const std::optional<Offsets> offsets =
        Skyline(nests->instance, random_.next())
            .lowest_of(nest_skyline_rounds, least, least, budget);
    if (offsets) standing.offer(nests->item_offsets(*offsets));
  }

 private:
  void reweigh(const std::vector<Bytes>& loads, Bytes peak) {
    for (std::size_t s = 0; s < loads.size(); ++s) {
      const double below = static_cast<double>(peak - loads[s]) / static_cast<double>(peak);
      weights_[s] /= 1 + (reweighing_rate * below);
    }
    const double heaviest = std::ranges::max(weights_);
    for (double& weight : weights_) weight = std::max(weight / heaviest, least_section_weight);
  }

  const Instance* instance_;
  Random random_;
  std::vector<double> weights_;
};

}  // namespace

std::unique_ptr<Worker> nest_worker(const Instance& instance, std::uint64_t seed) {
  return std::make_unique<NestWorker>(instance, seed);
}

}  // namespace memplan::pack
