// Seeded problems for the packer's tests.

#pragma once

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "core/random.hpp"
#include "memplan/plan.hpp"

namespace memplan::testing {

/// The seeds that a property is tried on. MEMPLAN_TEST_SCALE multiplies them, for a longer run.
inline std::uint64_t seeds(std::uint64_t usual) {
  const char* scale = std::getenv("MEMPLAN_TEST_SCALE");
  return usual * (scale == nullptr ? 1 : std::stoull(scale));
}

struct Features {
  bool alignment = false;
  bool shared_alignment = false;
  bool fixed = false;
  bool gaps = false;
  bool overhangs = false;
  bool base = false;

  /// Any 64 seeds in a row give every combination.
  static Features of(std::uint64_t seed) {
    const auto bit = [&](unsigned n) { return ((seed >> n) & 1U) != 0; };
    return {bit(0), bit(1), bit(2), bit(3), bit(3) && bit(4), bit(5)};
  }
};

inline void add_gaps(Buffer& buffer, bool overhangs, Random& random) {
  for (Step step = buffer.lower; step < buffer.upper; ++step) {
    if (!random.one_in(3)) continue;
    const Step upper = random.between(step + 1, std::min(step + 2, buffer.upper));
    const Bytes end = random.one_in(2) && !overhangs ? 0 : random.between(0, buffer.size);
    buffer.gaps.push_back({step, upper, overhangs ? random.between(0, end) : 0, end});
    step = upper - 1;
  }
}

/// Small enough for BruteForce. Its fixed offsets may clash.
inline Problem tiny_problem(std::uint64_t seed, Features features) {
  Random random(seed);
  Problem problem;
  Pool& pool = problem.pools.emplace_back();
  if (features.base) pool = {.base = random.between(0, 3), .padding = random.between(0, 2)};
  if (features.shared_alignment) pool.alignment = random.between(2, 3);
  const Bytes scale = random.one_in(4) ? 2 : 1;
  for (std::int64_t i = random.between(2, 6); i > 0; --i) {
    const Step lower = random.between(0, 4);
    Buffer buffer{std::to_string(i), lower, random.between(lower + 1, 6)};
    buffer.size = random.one_in(30) ? 0 : scale * random.between(1, 5 - scale);
    if (features.alignment && random.one_in(2)) buffer.alignment = random.between(2, 4);
    if (features.fixed && random.one_in(4)) {
      buffer.offset = std::lcm(buffer.alignment, pool.alignment) * random.between(0, 3) *
                      (buffer.alignment * pool.alignment == 1 ? 2 : 1);
    }
    if (features.gaps && random.one_in(2)) add_gaps(buffer, features.overhangs, random);
    problem.buffers.push_back(buffer);
  }
  return problem;
}

/// Rectangles cut from a full box, some of them as pinwheels, each with its place as its hint.
inline Problem cut_box(std::uint64_t seed, std::size_t count, Step steps, Bytes height) {
  struct Box {
    Step left, right;
    Bytes bottom, top;
  };
  Random random(seed);
  std::vector<Box> boxes = {{0, steps, 0, height}};
  for (std::size_t tries = 0; boxes.size() < count && tries < 20 * count; ++tries) {
    std::swap(boxes.back(), boxes[random.below(boxes.size())]);
    const auto [left, right, bottom, top] = boxes.back();
    if (right - left < 2 || top - bottom < 2) continue;
    const Step x = random.between(left + 1, right - 1);
    const Bytes y = random.between(bottom + 1, top - 1);
    boxes.pop_back();
    if (x + 1 < right && y + 1 < top && random.one_in(2)) {
      const Step x2 = random.between(x + 1, right - 1);
      const Bytes y2 = random.between(y + 1, top - 1);
      boxes.insert(boxes.end(), {{left, x2, bottom, y},
                                 {x2, right, bottom, y2},
                                 {x, right, y2, top},
                                 {left, x, y, top},
                                 {x, x2, y, y2}});
    } else if (random.one_in(2)) {
      boxes.insert(boxes.end(), {{left, x, bottom, top}, {x, right, bottom, top}});
    } else {
      boxes.insert(boxes.end(), {{left, right, bottom, y}, {left, right, y, top}});
    }
  }
  random.shuffle(boxes);
  Problem problem;
  for (const Box& box : boxes) {
    problem.buffers.push_back(
        {std::to_string(problem.buffers.size()), box.left, box.right, box.top - box.bottom});
    problem.buffers.back().hint = box.bottom;
  }
  return problem;
}

inline Problem without_hints(Problem problem) {
  for (Buffer& buffer : problem.buffers) buffer.hint.reset();
  return problem;
}

struct Planted {
  Problem problem;
  /// Some valid plan has this many bytes.
  Bytes bytes = 0;
};

/// A cut box with constraints added that its own plan satisfies, and some rectangles left out.
inline Planted planted_problem(std::uint64_t seed, std::size_t count, Features features) {
  Random random(~seed);
  const auto scale = static_cast<Step>(count);
  Planted planted{cut_box(seed, count, 4 + (scale / 2), 8 + scale)};
  Problem& problem = planted.problem;
  const Bytes unit = features.shared_alignment ? 4 : 1;
  problem.pools = {{.base = features.base ? 3 * unit : 0, .alignment = unit}};
  std::erase_if(problem.buffers, [&](const Buffer&) { return random.one_in(12); });
  for (Buffer& buffer : problem.buffers) {
    const Bytes offset = problem.pools[0].base + (*buffer.hint * unit);
    buffer.hint.reset();
    buffer.size = (buffer.size * unit) - random.below(unit);
    const Bytes alignment = random.between(2, 4) * unit;
    if (features.alignment && offset % alignment == 0) buffer.alignment = alignment;
    if (features.fixed && random.one_in(8)) buffer.offset = offset;
    if (features.gaps && random.one_in(5)) add_gaps(buffer, features.overhangs, random);
    planted.bytes = std::max(planted.bytes, offset + buffer.size);
  }
  return planted;
}

/// Lifetimes and sizes with no structure: the optimum is often above the largest load.
inline Problem scattered_problem(std::uint64_t seed, std::size_t count, Features features) {
  Random random(seed);
  Problem problem{.pools = {{.alignment = features.shared_alignment ? 4 : 1}}};
  for (std::size_t i = 0; i < count; ++i) {
    const Step lower = random.below(static_cast<Step>(count));
    Buffer buffer{std::to_string(i), lower, lower + random.between(1, 8), random.between(1, 30)};
    if (features.alignment) buffer.alignment = Bytes{1} << random.below(4);
    if (features.fixed && i == 0) buffer.offset = 24;
    if (features.gaps && random.one_in(3)) add_gaps(buffer, features.overhangs, random);
    problem.buffers.push_back(buffer);
  }
  return problem;
}

}  // namespace memplan::testing
