#include <algorithm>
#include <array>
#include <bit>
#include <functional>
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

/// Most buffers pass this, and need no closer look.
bool is_plainly_valid(const Buffer& buffer) {
  return buffer.lower < buffer.upper && buffer.size >= 0 && buffer.size <= max_bytes &&
         buffer.alignment == 1 && !buffer.offset && !buffer.hint && buffer.gaps.empty();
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

/// Finds repeated ids, in one flat table: a node for each of a million would take longer than
/// planning them. The buffers are hashed a batch ahead, so that their slots have time to load.
class IdTable {
 public:
  explicit IdTable(const std::vector<Buffer>& buffers)
      : buffers_(&buffers),
        mask_(std::bit_ceil((3 * buffers.size() / 2) + 1) - 1),
        slots_(mask_ + 1) {}

  /// Call for each buffer in turn. Returns whether an earlier one has its id.
  bool is_repeated(std::size_t index) {
    const std::vector<Buffer>& buffers = *buffers_;
    for (; hashed_ < std::min(index + batch, buffers.size()); ++hashed_) {
      hashes_[hashed_ % batch] = std::hash<std::string>{}(buffers[hashed_].id);
#ifdef __GNUC__
      __builtin_prefetch(&slots_[hashes_[hashed_ % batch] & mask_]);
#endif
    }
    const std::size_t hash = hashes_[index % batch];
    std::size_t at = hash & mask_;
    for (; slots_[at] != 0; at = (at + 1) & mask_) {
      const bool is_alike = ((slots_[at] ^ hash) & ~mask_) == 0;
      if (is_alike && buffers[(slots_[at] & mask_) - 1].id == buffers[index].id) return true;
    }
    slots_[at] = (hash & ~mask_) | (index + 1);
    return false;
  }

 private:
  static constexpr std::size_t batch = 32;

  const std::vector<Buffer>* buffers_;
  std::size_t mask_;
  /// A slot holds a buffer's index plus one, under the upper bits of its hash.
  std::vector<std::size_t> slots_;
  std::array<std::size_t, batch> hashes_{};
  std::size_t hashed_ = 0;
};

}  // namespace

void validate(const Problem& problem) {
  const std::set<std::string_view> pools = validate_pools(problem.pools);
  IdTable ids(problem.buffers);
  Bytes total = 0;
  for (std::size_t i = 0; i < problem.buffers.size(); ++i) {
    const Buffer& buffer = problem.buffers[i];
    const auto refuse = [&](const std::string& fault) {
      throw BufferError(i, "buffer " + quote(buffer.id) + ": " + fault);
    };
    if (!is_plainly_valid(buffer)) {
      if (const std::string fault = buffer_fault(buffer); !fault.empty()) refuse(fault);
    }
    if (ids.is_repeated(i)) refuse("the id is repeated");
    // A misspelt name would otherwise escape the pool's capacity.
    if (!pools.empty() && !pools.contains(buffer.pool))
      refuse("its pool " + quote(buffer.pool) + " is not listed" + choose_from(pools));
    total += buffer.size;
    if (total > max_bytes) refuse("the sum of the sizes overflows the limit of 2^61 bytes");
  }
}

}  // namespace memplan
