#include <algorithm>
#include <bit>
#include <functional>
#include <limits>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/buffer_error.hpp"
#include "core/text.hpp"
#include "memplan/problem.hpp"

namespace memplan {
namespace {

using std::to_string;

/// Says what is wrong with a count of bytes, or nothing.
std::string range_fault(const char* what, Bytes value, Bytes least) {
  if (value >= least && value <= max_bytes) return {};
  const std::string start = std::string(what) + " " + to_string(value);
  if (value > max_bytes) return start + " overflows the limit of 2^61 bytes";
  return start + (least == 0 ? " is negative" : " is not positive");
}

std::string steps(Step lower, Step upper) {
  return "[" + to_string(lower) + ", " + to_string(upper) + ")";
}

std::string gap_fault(const Buffer& buffer) {
  std::vector<Gap> gaps = buffer.gaps;
  std::sort(gaps.begin(), gaps.end(), [](const Gap& a, const Gap& b) { return a.lower < b.lower; });
  Step previous_upper = buffer.lower;
  for (const Gap& gap : gaps) {
    const auto fault = [&](const std::string& cause) {
      return "gap " + steps(gap.lower, gap.upper) + " " + cause;
    };
    if (gap.lower >= gap.upper) return fault("is empty or reversed");
    if (gap.lower < buffer.lower || gap.upper > buffer.upper) {
      return fault("lies outside the lifetime " + steps(buffer.lower, buffer.upper));
    }
    if (gap.lower < previous_upper) return fault("overlaps another gap");
    if (gap.used_begin < 0 || gap.used_begin > gap.used_end || gap.used_end > buffer.size) {
      return fault("uses bytes " + to_string(gap.used_begin) + " to " + to_string(gap.used_end) +
                   ", which is not a range within the size " + to_string(buffer.size));
    }
    previous_upper = gap.upper;
  }
  return {};
}

std::string buffer_fault(const Buffer& buffer) {
  if (buffer.lower >= buffer.upper) {
    return "lifetime " + steps(buffer.lower, buffer.upper) +
           (buffer.lower == buffer.upper ? " is empty; upper is the first step after the lifetime"
                                         : " is reversed");
  }
  std::string fault = range_fault("size", buffer.size, 0);
  if (fault.empty()) fault = range_fault("alignment", buffer.alignment, 1);
  if (fault.empty() && buffer.offset) fault = range_fault("offset", *buffer.offset, 0);
  if (fault.empty() && buffer.hint) fault = range_fault("hint", *buffer.hint, 0);
  if (fault.empty() && !buffer.gaps.empty()) fault = gap_fault(buffer);
  return fault;
}

/// Returns their names.
std::set<std::string_view> validate_pools(const std::vector<Pool>& pools) {
  std::set<std::string_view> names;
  for (const Pool& pool : pools) {
    std::string fault = range_fault("base", pool.base, 0);
    if (fault.empty()) fault = range_fault("padding", pool.padding, 0);
    if (fault.empty()) fault = range_fault("alignment", pool.alignment, 1);
    if (fault.empty() && pool.capacity.value_or(0) < 0) {
      fault = "capacity is negative";
    }
    if (fault.empty() && !names.insert(pool.name).second) fault = "the name is repeated";
    if (!fault.empty()) throw InputError("pool " + quote(pool.name) + ": " + fault);
  }
  return names;
}

/// The ids seen so far, in one flat table: a node for each of a million ids would take longer than
/// planning them.
class IdSet {
 public:
  explicit IdSet(const std::vector<Buffer>& buffers)
      : buffers_(&buffers), slots_(std::bit_ceil((2 * buffers.size()) + 1)) {}

  bool insert(std::size_t index) {
    const std::string& id = (*buffers_)[index].id;
    const std::size_t hash = std::hash<std::string>{}(id);
    for (std::size_t probe = hash;; ++probe) {
      Slot& slot = slots_[probe & (slots_.size() - 1)];
      if (slot.index == none) {
        slot = {hash, index};
        return true;
      }
      if (slot.hash == hash && (*buffers_)[slot.index].id == id) return false;
    }
  }

 private:
  static constexpr std::size_t none = std::numeric_limits<std::size_t>::max();
  struct Slot {
    std::size_t hash = 0;
    std::size_t index = none;
  };
  const std::vector<Buffer>* buffers_;
  std::vector<Slot> slots_;
};

}  // namespace

void validate(const Problem& problem) {
  const std::set<std::string_view> pools = validate_pools(problem.pools);
  IdSet ids(problem.buffers);
  Bytes total = 0;
  for (std::size_t i = 0; i < problem.buffers.size(); ++i) {
    const Buffer& buffer = problem.buffers[i];
    std::string fault = buffer_fault(buffer);
    if (fault.empty() && !ids.insert(i)) fault = "the id is repeated";
    // A misspelt name would otherwise escape the pool's capacity.
    if (fault.empty() && !pools.empty() && !pools.contains(buffer.pool)) {
      fault = "its pool " + quote(buffer.pool) + " is not listed" + choose_from(pools);
    }
    if (fault.empty()) total += buffer.size;
    if (total > max_bytes) fault = "the sum of the sizes overflows the limit of 2^61 bytes";
    if (!fault.empty()) throw BufferError(i, "buffer " + quote(buffer.id) + ": " + fault);
  }
}

}  // namespace memplan
