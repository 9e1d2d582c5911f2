#include <array>

#include "core/random.hpp"
#include "pack/exact/pair_search.hpp"
#include "pack/exact/valley_search.hpp"
#include "pack/glue/blocks.hpp"
#include "pack/search/worker.hpp"

namespace memplan::pack {
namespace {

constexpr std::int64_t failures_per_step = 50;
constexpr std::int64_t failures_per_gluing = 200;
constexpr std::array glue_percents = {100, 90, 80, 60};

Bytes target_for(Aim aim, const Standing& standing, Random& random) {
  const Bytes gap = standing.height() - 1 - standing.goal();
  if (aim == Aim::goal) return standing.goal();
  if (aim == Aim::step) return standing.goal() + gap;
  return standing.goal() + (gap / 2) + random.between(-gap / 2, gap / 2);
}

class ExactWorker final : public Worker {
 public:
  ExactWorker(std::unique_ptr<ExactSearch> search, Aim aim, std::uint64_t seed)
      : search_(std::move(search)), aim_(aim), random_(seed) {}

  void step(Standing& standing, Budget& budget) override {
    // A height in between may be as hard as any, so it is given up after a while.
    const bool is_tired = aim_ == Aim::between && --steps_left_ <= 0;
    if (target_ < standing.goal() || target_ >= standing.height() || is_tired ||
        (aim_ == Aim::goal && target_ != standing.goal())) {
      target_ = target_for(aim_, standing, random_);
      steps_left_ = 8 * luby(++targets_);
      search_->aim(target_, standing.best());
    }
    const Outcome outcome = search_->run(failures_per_step, budget);
    if (outcome == Outcome::found) standing.offer(search_->offsets());
    if (outcome == Outcome::impossible) standing.refute(target_);
  }

 private:
  std::unique_ptr<ExactSearch> search_;
  Aim aim_;
  Random random_;
  Bytes target_ = -1;
  std::int64_t targets_ = 0;
  std::int64_t steps_left_ = 0;
};

class BlockWorker final : public Worker {
 public:
  BlockWorker(const Instance& instance, Aim aim, std::uint64_t seed)
      : instance_(&instance), aim_(aim), random_(seed) {}

  void step(Standing& standing, Budget& budget) override {
    const Blocks::Chaining chaining =
        random_.one_in(2) ? Blocks::Chaining::unrivalled : Blocks::Chaining::anywhere;
    const Blocks blocks(*instance_, glue_percents.at(tries_++ % glue_percents.size()), chaining,
                        random_, budget);
    ValleySearch search(blocks.instance(), random_.next());
    search.aim(target_for(aim_, standing, random_), {});
    if (search.run(failures_per_gluing, budget) == Outcome::found) {
      standing.offer(blocks.item_offsets(search.offsets()));
    }
  }

 private:
  const Instance* instance_;
  Aim aim_;
  Random random_;
  std::size_t tries_ = 0;
};

}  // namespace

std::unique_ptr<Worker> valley_worker(const Instance& instance, Aim aim, std::uint64_t seed) {
  return std::make_unique<ExactWorker>(std::make_unique<ValleySearch>(instance, seed), aim, ~seed);
}

std::unique_ptr<Worker> pair_worker(const Instance& instance, Aim aim, std::uint64_t seed) {
  return std::make_unique<ExactWorker>(std::make_unique<PairSearch>(instance, seed), aim, ~seed);
}

std::unique_ptr<Worker> block_worker(const Instance& instance, Aim aim, std::uint64_t seed) {
  return std::make_unique<BlockWorker>(instance, aim, seed);
}

}  // namespace memplan::pack
