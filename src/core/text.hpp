#pragma once

#include <string>
#include <string_view>

namespace memplan {

inline std::string quote(std::string_view name) { return '"' + std::string(name) + '"'; }

/// The end of a message about a name that is not among `names`.
template <typename Names>
std::string choose_from(const Names& names) {
  std::string text;
  for (const auto& name : names) text.append(text.empty() ? "; choose from " : ", ").append(name);
  return text;
}

}  // namespace memplan
