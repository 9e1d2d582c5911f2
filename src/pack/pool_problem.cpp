#include "pack/pool_problem.hpp"

#include <algorithm>
#include <map>
#include <string_view>

#include "core/arithmetic.hpp"
#include "core/buffer_error.hpp"
#include "core/text.hpp"

namespace memplan::pack {
namespace {

[[noreturn]] void refuse_overflow(const Pool& pool) {
  throw InputError("pool " + quote(pool.name) +
                   ": its sizes, offsets and alignments overflow the limit of 2^61 bytes");
}

/// Adds the pool's worst case to `total`, and returns whether that stays within max_bytes.
template <typename AlignmentOf>
bool add_end_to_end(const PoolProblem& problem, AlignmentOf alignment_of, Bytes& total) {
  Bytes start = problem.pool.base;
  total += problem.pool.padding;
  for (const Request& request : problem.requests) {
    const Buffer& buffer = *request.buffer;
    // A buffer can lose bytes to alignment below it, and be rounded up above.
    const Bytes alignment = alignment_of(request);
    if (total > max_bytes || alignment > max_bytes / 4) return false;
    total += buffer.size + (2 * (alignment - 1));
    if (buffer.offset) start = std::max(start, *buffer.offset + buffer.size);
  }
  if (total > max_bytes) return false;
  total += start;
  return total <= max_bytes;
}

}  // namespace

std::vector<PoolProblem> split_by_pool(const Problem& problem, Bytes alignment) {
  std::vector<PoolProblem> pools;
  std::map<std::string_view, std::size_t> index_of;
  for (const Pool& pool : problem.pools) {
    index_of.emplace(pool.name, pools.size());
    pools.push_back({pool, {}});
  }
  std::size_t latest = 0;
  for (std::size_t i = 0; i < problem.buffers.size(); ++i) {
    const Buffer& buffer = problem.buffers[i];
    if (i == 0 || buffer.pool != pools[latest].pool.name) {
      latest = index_of.try_emplace(buffer.pool, pools.size()).first->second;
      if (latest == pools.size()) pools.push_back({Pool{.name = buffer.pool}, {}});
    }
    PoolProblem& target = pools[latest];
    if (i == 0) target.requests.reserve(problem.buffers.size());
    if (target.pool.whole_objects && buffer.offset) {
      throw BufferError(i, "buffer " + quote(buffer.id) + ": a fixed offset is not possible in \"" +
                               buffer.pool + "\", a pool of whole objects");
    }
    std::optional<Bytes> effective = common_alignment(target.pool.alignment, alignment);
    if (effective) effective = common_alignment(*effective, buffer.alignment);
    if (!effective) refuse_overflow(target.pool);
    target.requests.push_back({&buffer, *effective});
  }
  if (pools.empty()) pools.emplace_back();
  Bytes total = 0;
  for (PoolProblem& part : pools) {
    if (part.pool.whole_objects) {
      const std::optional<Bytes> shared = shared_alignment(part);
      if (!shared) refuse_overflow(part.pool);
      for (Request& request : part.requests) request.alignment = *shared;
    }
    if (!add_end_to_end(part, [](const Request& request) { return request.alignment; }, total)) {
      refuse_overflow(part.pool);
    }
  }
  return pools;
}

std::optional<Bytes> shared_alignment(const PoolProblem& problem) {
  Bytes shared = 1;
  for (const Request& request : problem.requests) {
    const std::optional<Bytes> both = common_alignment(shared, request.alignment);
    if (!both) return std::nullopt;
    shared = *both;
  }
  Bytes total = 0;
  if (!add_end_to_end(problem, [&](const Request&) { return shared; }, total)) return std::nullopt;
  return shared;
}

Bytes first_free_offset(const PoolProblem& problem) {
  Bytes offset = problem.pool.base;
  for (const Request& request : problem.requests) {
    const Buffer& buffer = *request.buffer;
    if (buffer.offset) offset = std::max(offset, *buffer.offset + buffer.size);
  }
  return offset;
}

Bytes pool_bytes(const PoolProblem& problem, const Solution& solution) {
  if (problem.requests.empty()) return problem.pool.base;
  Bytes top = 0;
  for (std::size_t i = 0; i < problem.requests.size(); ++i) {
    top = std::max(top, solution.offsets[i] + problem.requests[i].buffer->size);
  }
  if (problem.pool.whole_objects) top = align_up(top, problem.requests.front().alignment);
  return top + problem.pool.padding;
}

}  // namespace memplan::pack
