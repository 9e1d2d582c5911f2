#include <algorithm>
#include <array>
#include <vector>

#include "core/random.hpp"
#include "fuzz.hpp"

namespace memplan::fuzz {
namespace {

constexpr auto npos = std::string_view::npos;

constexpr auto edge_numbers = std::to_array<std::string_view>({"0",
                                                               "1",
                                                               "2",
                                                               "3",
                                                               "-1",
                                                               "7",
                                                               "16",
                                                               "64",
                                                               "131072",
                                                               "1000000",
                                                               "2147483647",
                                                               "4294967296",
                                                               "1099511627776",
                                                               "1152921504606846976",
                                                               "2305843009213693952",
                                                               "9223372036854775807",
                                                               "-9223372036854775807",
                                                               "-9223372036854775808",
                                                               "1e308",
                                                               "1e-320"});

using Tokens = std::vector<std::string_view>;

struct Scan {
  Tokens numbers;
  Tokens strings;
  Tokens groups;
};

Scan scan(std::string_view text) {
  Scan found;
  std::vector<std::size_t> open;
  for (std::size_t at = 0; at < text.size();) {
    const char first = text[at];
    std::size_t end = at + 1;
    if (first == '"' && text.find('"', end) != npos) {
      end = text.find('"', end) + 1;
      found.strings.push_back(text.substr(at, end - at));
    } else if (first == '-' || (first >= '0' && first <= '9')) {
      end = std::min(text.find_first_not_of("0123456789.e", end), text.size());
      found.numbers.push_back(text.substr(at, end - at));
    } else if (first == '{' || first == '[') {
      open.push_back(at);
    } else if ((first == '}' || first == ']') && !open.empty()) {
      found.groups.push_back(text.substr(open.back(), end - open.back()));
      open.pop_back();
    }
    at = end;
  }
  return found;
}

}  // namespace

bool mutate_token(std::string& text, unsigned seed) {
  Random random(seed);
  const auto pick = [&](const auto& items) { return items[random.below(items.size())]; };
  const Scan found = scan(text);
  const Tokens& tokens = *pick(std::array{&found.numbers, &found.strings, &found.groups});
  if (tokens.empty()) return false;
  const std::string_view token = pick(tokens);
  std::string other(pick(tokens));
  if (&tokens == &found.numbers) {
    other = pick(edge_numbers);
  } else if (random.below(3) == 0) {
    other.append(",").append(token);
  }
  text.replace(static_cast<std::size_t>(token.data() - text.data()), token.size(), other);
  return true;
}

}  // namespace memplan::fuzz
