#include "graph/table_peak.hpp"

#include <algorithm>
#include <cstddef>
#include <tuple>
#include <utility>

#include "core/sort.hpp"

namespace memplan::graph {
namespace {

/// How the bytes in use change from step to step. Steps can be any integers, but most tables count
/// from 0, and those need only an array.
class LoadChanges {
 public:
  explicit LoadChanges(std::size_t buffers) : array_end_(4 * static_cast<Step>(buffers)) {
    by_step_.reserve(4 * buffers);
  }

  void add(Step lower, Step upper, Bytes bytes) {
    add(lower, bytes);
    add(upper, -bytes);
  }

  /// The first step with the most bytes in use, and those bytes. Both are 0 if none ever are.
  [[nodiscard]] std::pair<Step, Bytes> peak() const {
    std::pair<Step, Bytes> peak{0, 0};
    Bytes live = 0;
    const auto note = [&](Step step) {
      if (live > peak.second) peak = {step, live};
    };
    const auto order = sorted_indices(other_steps_);
    auto next = order.begin();
    const auto add_others_while = [&](auto is_due) {
      while (next != order.end() && is_due(other_steps_[*next])) {
        const Step step = other_steps_[*next];
        for (; next != order.end() && other_steps_[*next] == step; ++next)
          live += other_changes_[*next];
        note(step);
      }
    };
    add_others_while([](Step step) { return step < 0; });
    for (std::size_t step = 0; step < by_step_.size(); ++step) {
      live += by_step_[step];
      note(static_cast<Step>(step));
    }
    add_others_while([](Step) { return true; });
    return peak;
  }

 private:
  void add(Step step, Bytes bytes) {
    if (step < 0 || step >= array_end_) {
      other_steps_.push_back(step);
      other_changes_.push_back(bytes);
      return;
    }
    const auto at = static_cast<std::size_t>(step);
    if (at >= by_step_.size()) by_step_.resize(at + 1);
    by_step_[at] += bytes;
  }

  Step array_end_;
  std::vector<Bytes> by_step_;
  std::vector<Step> other_steps_;
  std::vector<Bytes> other_changes_;
};

std::vector<LiveTensor> largest_first(const std::vector<Buffer>& buffers, Step step) {
  std::vector<std::pair<const Buffer*, Bytes>> live;
  for (const Buffer& buffer : buffers) {
    if (step < buffer.lower || step >= buffer.upper) continue;
    Bytes used = buffer.size;
    for (const Gap& gap : buffer.gaps) {
      if (gap.lower <= step && step < gap.upper) used = gap.used_end - gap.used_begin;
    }
    if (used > 0) live.emplace_back(&buffer, used);
  }
  std::vector<LiveTensor> tensors;
  tensors.reserve(live.size());
  for (const auto k : sorted_indices(live.size(), [&](auto i) { return -live[i].second; })) {
    const auto [buffer, used] = live[k];
    // A table only tells that a buffer is touched at its first step and its last.
    tensors.push_back({buffer->id, used, step == buffer->lower || step + 1 == buffer->upper});
  }
  return tensors;
}

}  // namespace

void describe_table(const std::vector<Buffer>& buffers, FunctionEstimate& result) {
  LoadChanges changes(buffers.size());
  for (const Buffer& buffer : buffers) {
    result.unplanned_bytes += buffer.size;
    changes.add(buffer.lower, buffer.upper, buffer.size);
    for (const Gap& gap : buffer.gaps) {
      changes.add(gap.lower, gap.upper, gap.used_end - gap.used_begin - buffer.size);
    }
  }
  result.unplanned_allocations = std::ssize(buffers);
  result.intermediate_bytes = result.unplanned_bytes;
  std::tie(result.peak_step, result.peak_live_bytes) = changes.peak();
  result.peak_tensors = largest_first(buffers, result.peak_step);
}

}  // namespace memplan::graph
