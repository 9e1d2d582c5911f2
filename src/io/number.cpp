#include "io/number.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "io/text.hpp"

namespace memplan::io {
namespace {

constexpr auto npos = std::string_view::npos;
constexpr std::string_view decimal_digits = "0123456789";
constexpr std::string_view unit_prefixes = "kmgt";

/// Thrown inside this file with the cause alone; the public functions add the text at fault.
struct Refusal {
  std::string cause;
};

bool is_digits(std::string_view text) {
  return !text.empty() && text.find_first_not_of(decimal_digits) == npos;
}

std::int64_t from_digits(std::string_view digits, int base = 10) {
  std::int64_t value = 0;
  const char* const end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value, base);
  if (error == std::errc::result_out_of_range) throw Refusal{"is too large for 64 bits"};
  if (error != std::errc{} || stop != end || digits.front() == '-') {
    throw Refusal{"is not a number"};
  }
  return value;
}

/// Returns `text` without its separators, if they set off groups of three digits.
std::optional<std::string> ungroup(std::string_view text) {
  const std::size_t first = text.find_first_not_of(decimal_digits);
  if (first == 0 || first > 3 || text.front() == '0') return std::nullopt;
  for (const std::string_view mark : {",", ".", " ", "_", "'", "\u00a0", "\u202f", "\u2019"}) {
    std::string digits(text.substr(0, first));
    std::string_view rest = text.substr(first);
    while (rest.starts_with(mark) && rest.size() >= mark.size() + 3) {
      digits += rest.substr(mark.size(), 3);
      rest.remove_prefix(mark.size() + 3);
    }
    if (rest.empty() && is_digits(digits)) return digits;
  }
  return std::nullopt;
}

struct Decimal {
  std::string whole;
  std::string fraction;
};

Decimal split_decimal(std::string_view text) {
  const std::size_t mark = text.find_last_of(".,");
  if (mark == npos || text.find(text[mark]) != mark) {  // A mark that repeats groups thousands.
    return {ungroup(text).value_or(std::string(text)), ""};
  }
  const std::string_view whole = text.substr(0, mark);
  const std::string_view fraction = text.substr(mark + 1);
  if (!fraction.empty() && !is_digits(fraction)) throw Refusal{"is not a number"};
  return {ungroup(whole).value_or(std::string(whole)), std::string(fraction)};
}

/// Refuses 1,024 and 1.024, whose meaning depends on the writer's country.
void require_unambiguous(std::string_view text) {
  const std::size_t mark = text.find_first_of(".,");
  if (mark > 3 || mark + 4 != text.size()) return;
  if (const auto digits = ungroup(text)) {
    throw Refusal{fmt::format(
        "is ambiguous: '{}' may be a decimal mark or a thousands separator; write plain digits, "
        "such as {}",
        text[mark], *digits)};
  }
}

void apply_exponent(Decimal& number, std::string_view exponent) {
  if (exponent.starts_with('+')) exponent.remove_prefix(1);
  if (exponent.starts_with('-')) throw Refusal{"is not a whole number"};
  const auto shift = static_cast<std::size_t>(from_digits(exponent));
  if (shift > number.fraction.size()) {
    throw Refusal{"is in scientific notation and may have lost digits; write it out in full"};
  }
  number.whole += number.fraction.substr(0, shift);
  number.fraction.erase(0, shift);
}

std::int64_t parse_magnitude(std::string_view text) {
  if (is_digits(text)) return from_digits(text);
  if (text.starts_with("0x")) return from_digits(text.substr(2), 16);
  require_unambiguous(text);
  const std::size_t exponent = text.find('e');
  Decimal number = split_decimal(text.substr(0, exponent));
  if (!is_digits(number.whole)) throw Refusal{"is not a number"};
  if (exponent != npos) apply_exponent(number, text.substr(exponent + 1));
  if (number.fraction.find_first_not_of('0') != npos) throw Refusal{"is not a whole number"};
  return from_digits(number.whole);
}

Bytes unit_bytes(std::string_view unit, DecimalUnits units) {
  if (unit.front() < 'a' || unit.front() > 'z') throw Refusal{"is not a number"};
  if (unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const std::size_t prefix = unit_prefixes.find(unit.front());
  const std::string_view rest = unit.substr(1);
  const bool binary = rest == "ib" || rest == "i";
  if (prefix == npos || !(binary || rest == "b" || rest.empty())) {
    throw Refusal{"has an unknown unit; use B, KiB, MiB, GiB or TiB"};
  }
  if (!binary && (rest.empty() || units == DecimalUnits::refuse)) {
    throw Refusal{"is ambiguous: its unit may count in 1000s or 1024s; use bytes, KiB, MiB or GiB"};
  }
  Bytes bytes = 1;
  for (std::size_t i = 0; i <= prefix; ++i) bytes *= binary ? 1024 : 1000;
  return bytes;
}

Bytes scale(std::string_view text, Bytes unit) {
  if (text.find(',') != npos) require_unambiguous(text);
  const Decimal number = split_decimal(text);
  const Bytes whole = from_digits(number.whole);
  if (whole > max_bytes / unit) throw Refusal{"is too large"};
  Bytes part = 0;  // Long multiplication from the last digit, which rounds down exactly.
  for (auto digit = number.fraction.rbegin(); digit != number.fraction.rend(); ++digit) {
    part = (part + ((*digit - '0') * unit)) / 10;
  }
  return (whole * unit) + part;
}

/// Applies `parse` to `text` in lower case and without its sign.
template <typename Parse>
std::int64_t parse_signed(std::string_view text, const Parse& parse) {
  const std::string lower = lowercase(trim(text));
  std::string_view rest = lower;
  bool negative = false;
  for (const std::string_view sign : {"+", "-", "\u2212"}) {
    if (!rest.starts_with(sign)) continue;
    negative = sign != "+";
    rest.remove_prefix(sign.size());
    break;
  }
  try {
    return negative ? -parse(rest) : parse(rest);
  } catch (const Refusal& refusal) {
    throw InputError(cite(text) + " " + refusal.cause);
  }
}

}  // namespace

std::int64_t parse_integer(std::string_view text) { return parse_signed(text, parse_magnitude); }

Bytes parse_size(std::string_view text, DecimalUnits units) {
  return parse_signed(text, [&](std::string_view rest) {
    const std::size_t last_digit = rest.find_last_of("0123456789.");
    if (last_digit == npos || last_digit + 1 == rest.size() || rest.starts_with("0x")) {
      return parse_magnitude(rest);
    }
    const std::string_view number = rest.substr(0, last_digit + 1);
    const Bytes unit = unit_bytes(trim(rest.substr(number.size())), units);
    return unit == 1 ? parse_magnitude(number) : scale(number, unit);
  });
}

std::string format_count(std::int64_t count) {
  std::string text = std::to_string(count);
  const std::size_t sign = count < 0 ? 1 : 0;
  for (std::size_t end = text.size(); end > sign + 3; end -= 3) text.insert(end - 3, ",");
  return text;
}

std::string format_size(Bytes bytes) {
  constexpr std::array units = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; std::abs(value) >= 1023.5; value /= 1024) ++unit;
  const int decimals = unit == 0 ? 0 : (std::abs(value) < 99.95) + (std::abs(value) < 9.995);
  return fmt::format("{:.{}f} {}", value, decimals, units[unit]);
}

std::string format_exact_size(Bytes bytes) {
  if (bytes > -1024 && bytes < 1024) return format_size(bytes);
  return fmt::format("{} ({} B)", format_size(bytes), format_count(bytes));
}

}  // namespace memplan::io
