#include "pack/members.hpp"

#include <algorithm>
#include <set>
#include <string>

#include "core/text.hpp"

namespace memplan {

std::vector<std::string> algorithm_names() {
  return {pack::member_names.begin(), pack::member_names.end()};
}

namespace pack {

Selection::Selection(const Options& options) {
  const std::set<std::string_view> asked(options.algorithms.begin(), options.algorithms.end());
  if (asked.empty()) throw InputError("no algorithm is chosen; \"auto\" runs the whole suite");
  automatic_ = asked.contains("auto");
  std::set<std::string_view> known = {"auto"};
  for (std::size_t i = 0; i < member_names.size(); ++i) {
    known.insert(member_names.at(i));
    named_.at(i) = asked.contains(member_names.at(i));
  }
  for (const Algorithm& algorithm : options.custom_algorithms) {
    if (algorithm.name.empty() || !algorithm.place) {
      throw InputError("a custom algorithm needs a name and a function");
    }
    if (!known.insert(algorithm.name).second) {
      throw InputError("two algorithms are named " + quote(algorithm.name) + "; rename one");
    }
    if (automatic_ || asked.contains(algorithm.name)) custom_.push_back(&algorithm);
  }
  for (const std::string_view name : asked) {
    if (known.contains(name)) continue;
    throw InputError("unknown algorithm " + quote(name) + choose_from(known));
  }
}

bool Selection::is_named(Member member) const {
  return named_.at(static_cast<std::size_t>(member));
}

}  // namespace pack
}  // namespace memplan
