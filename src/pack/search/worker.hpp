#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "pack/budget.hpp"
#include "pack/instance.hpp"

namespace memplan::pack {

/// What one worker knows during a round: the best plan and the bound that it was given, and what
/// it has since found itself.
class Standing {
 public:
  Standing(const Instance& instance, const Offsets& plan, Bytes height, Bytes lower_bound,
           Bytes enough, std::optional<Bytes> limit)
      : instance_(&instance),
        given_(&plan),
        height_(height),
        lower_bound_(lower_bound),
        enough_(enough),
        limit_(limit) {}

  /// Keeps a valid plan if it is lower than the best.
  void offer(const Offsets& offsets) {
    const Bytes height = instance_->height(offsets);
    if (height >= height_) return;
    height_ = height;
    found_ = offsets;
  }

  /// Notes a proof that no plan is this low.
  void refute(Bytes height) {
    lower_bound_ = std::max(lower_bound_, instance_->possible_height_from(height + 1));
  }

  [[nodiscard]] const Offsets& best() const { return improved() ? found_ : *given_; }
  [[nodiscard]] bool improved() const { return !found_.empty(); }
  [[nodiscard]] Bytes height() const { return height_; }
  [[nodiscard]] Bytes lower_bound() const { return lower_bound_; }
  [[nodiscard]] bool is_settled() const { return height_ <= std::max(enough_, lower_bound_); }
  /// The height to aim at: the limit while that is in doubt, and otherwise the bound.
  [[nodiscard]] Bytes goal() const {
    return std::max({lower_bound_, enough_, limit_ && *limit_ < height_ ? *limit_ : 0});
  }

 private:
  const Instance* instance_;
  const Offsets* given_;
  Offsets found_;
  Bytes height_;
  Bytes lower_bound_;
  Bytes enough_;
  std::optional<Bytes> limit_;
};

/// One way to search, which keeps its state from step to step. Its instance must outlive it.
class Worker {
 public:
  Worker() = default;
  Worker(const Worker&) = delete;
  Worker(Worker&&) = delete;
  Worker& operator=(const Worker&) = delete;
  Worker& operator=(Worker&&) = delete;
  virtual ~Worker() = default;

  /// Does a short piece of work. Call it only while the best plan is above the bound.
  virtual void step(Standing& standing, Budget& budget) = 0;
};

/// Where between the goal and the best plan an exact search aims.
enum class Aim : std::uint8_t {
  goal,     ///< Tight heights prune hardest, and success ends the contest.
  between,  ///< Halves the gap from either side.
  step,     ///< Just under the best plan: failure proves it optimal.
};

/// More rounds of the weighted skyline.
[[nodiscard]] std::unique_ptr<Worker> skyline_worker(const Instance& instance, std::uint64_t seed);

/// First fit, in an order that moves forward the items that ended too high ("squeaky wheel"
/// optimisation; Joslin and Clements, 1999). It makes use of any gaps and holes.
[[nodiscard]] std::unique_ptr<Worker> first_fit_worker(const Instance& instance,
                                                       std::uint64_t seed);

/// Lowers the best plan a little at a time: see squeeze.hpp.
[[nodiscard]] std::unique_ptr<Worker> squeeze_worker(const Instance& instance, std::uint64_t seed);

/// Fills the gaps of large items with shorter ones first, and then packs rectangles.
[[nodiscard]] std::unique_ptr<Worker> nest_worker(const Instance& instance, std::uint64_t seed);

/// Lines up items of similar size, and meshes those lines: see shelves.hpp. Not for fixed items.
[[nodiscard]] std::unique_ptr<Worker> shelf_worker(const Instance& instance, std::uint64_t seed);

/// An exact search of the whole instance.
[[nodiscard]] std::unique_ptr<Worker> valley_worker(const Instance& instance, Aim aim,
                                                    std::uint64_t seed);
[[nodiscard]] std::unique_ptr<Worker> pair_worker(const Instance& instance, Aim aim,
                                                  std::uint64_t seed);

/// Exact searches of smaller instances in which items are glued into blocks. They prove nothing.
[[nodiscard]] std::unique_ptr<Worker> block_worker(const Instance& instance, Aim aim,
                                                   std::uint64_t seed);

/// Searches the layers of a BlockTree from the top. It proves nothing. Not for overhangs.
[[nodiscard]] std::unique_ptr<Worker> layer_worker(const Instance& instance, bool has_holes,
                                                   std::uint64_t seed);

/// Solves the fullest sections exactly and fits the other items around them, adding the sections
/// where that fails. Long tables usually have few sections that are tight.
[[nodiscard]] std::unique_ptr<Worker> peak_worker(const Instance& instance, std::uint64_t seed);

/// Takes a patch out of the best plan and solves it again exactly. Not for overhangs.
[[nodiscard]] std::unique_ptr<Worker> repair_worker(const Instance& instance, std::uint64_t seed);

}  // namespace memplan::pack
