#include <array>
#include <utility>

#include "memplan/graph.hpp"

namespace memplan {

std::optional<int> dtype_bits(std::string_view dtype) {
  static constexpr std::array<std::pair<std::string_view, int>, 20> widths{{
      {"float32", 32}, {"float16", 16}, {"bfloat16", 16},  {"float64", 64},   {"bool", 8},
      {"int2", 2},     {"int4", 4},     {"int8", 8},       {"int16", 16},     {"int32", 32},
      {"int64", 64},   {"uint2", 2},    {"uint4", 4},      {"uint8", 8},      {"uint16", 16},
      {"uint32", 32},  {"uint64", 64},  {"complex32", 32}, {"complex64", 64}, {"complex128", 128},
  }};
  for (const auto& [name, bits] : widths) {
    if (name == dtype) return bits;
  }
  // The narrow floats come in many encodings, such as float8_e4m3fn and float4e2m1.
  for (const int bits : {4, 6, 8}) {
    const std::string stem = "float" + std::to_string(bits);
    if (dtype == stem || dtype.starts_with(stem + "_") || dtype.starts_with(stem + "e"))
      return bits;
  }
  return std::nullopt;
}

}  // namespace memplan
