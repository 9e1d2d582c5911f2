#include "io/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <utility>
#include <vector>

#include "io/file.hpp"
#include "io/place.hpp"

namespace memplan::io {
namespace {

bool is_surrogate(char32_t code) { return code >= 0xd800 && code < 0xe000; }

/// Removes the first character of `text` and returns it; or, where that is not UTF-8, removes one
/// byte and returns nothing.
std::optional<char32_t> take_character(std::string_view& text) {
  const auto lead = static_cast<unsigned char>(text.front());
  text.remove_prefix(1);
  if (lead < 0x80) return lead;
  const auto more = static_cast<std::size_t>(std::countl_one(lead)) - 1;
  if (more == 0 || more > 3 || more > text.size()) return std::nullopt;
  char32_t code = lead & (0x3fU >> more);
  for (const char byte : text.substr(0, more)) {
    if ((byte & 0xc0) != 0x80) return std::nullopt;
    code = (code << 6) | static_cast<char32_t>(byte & 0x3f);
  }
  constexpr std::array<char32_t, 4> smallest = {0, 0x80, 0x800, 0x10000};
  if (code < smallest[more] || code > 0x10ffff || is_surrogate(code)) return std::nullopt;
  text.remove_prefix(more);
  return code;
}

void append_character(std::string& text, char32_t code) {
  const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  const char32_t marker = more == 0 ? 0 : 0xff80U >> more;
  text += static_cast<char>(marker | (code >> (6 * more)));
  for (int i = more - 1; i >= 0; --i) text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3f));
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    if (!take_character(text)) return false;
  }
  return true;
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto take_unit = [&] {
    if (bytes.size() < 2) throw InputError("the file is cut off inside a UTF-16 character");
    const char32_t high = static_cast<unsigned char>(bytes[big_endian ? 0 : 1]);
    const char32_t low = static_cast<unsigned char>(bytes[big_endian ? 1 : 0]);
    bytes.remove_prefix(2);
    return (high << 8) | low;
  };
  std::string text;
  while (!bytes.empty()) {
    char32_t code = take_unit();
    if (is_surrogate(code)) {
      const char32_t trail = take_unit();
      if (code >= 0xdc00 || trail < 0xdc00 || trail >= 0xe000) {
        throw InputError("the file is not text");
      }
      code = 0x10000 + ((code - 0xd800) << 10) + (trail - 0xdc00);
    }
    append_character(text, code);
  }
  return text;
}

std::string from_windows_1252(std::string_view bytes) {
  // Only these 32 codes differ from Unicode's.
  constexpr std::u16string_view from_0x80 = u"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";
  static_assert(from_0x80.size() == 32);
  std::string text;
  for (const char byte : bytes) {
    const char32_t code = static_cast<unsigned char>(byte);
    append_character(text, code >= 0x80 && code < 0xa0 ? char32_t{from_0x80[code - 0x80]} : code);
  }
  return text;
}

bool is_unprintable(char32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069) || code == 0xfffe || code == 0xffff;
}

}  // namespace

std::string decode_text(std::string bytes) {
  const bool big_endian = bytes.starts_with("\xfe\xff") || bytes.starts_with('\0');
  const bool little_endian = bytes.starts_with("\xff\xfe") || (bytes.size() > 1 && bytes[1] == 0);
  if (big_endian || little_endian) bytes = from_utf16(bytes, big_endian);
  while (bytes.starts_with("\xef\xbb\xbf")) bytes.erase(0, 3);
  if (bytes.starts_with("PK\3\4")) {
    throw InputError("the file is a workbook or another zip archive, not text; export it as CSV");
  }
  if (bytes.find('\0') != std::string::npos) throw InputError("the file is not text");
  if (bytes.ends_with('\x1a')) bytes.pop_back();  // The end-of-file mark of DOS.
  return is_utf8(bytes) ? std::move(bytes) : from_windows_1252(bytes);
}

std::string read_text(const std::filesystem::path& path) {
  std::string bytes = read_file(path, max_text_bytes);
  return at_place(path.string(), [&] { return decode_text(std::move(bytes)); });
}

std::string_view trim(std::string_view text) {
  constexpr std::array<std::string_view, 3> spaces = {" ", "\t", "\u00a0"};
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : spaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return result;
}

bool is_one_edit_away(std::string_view a, std::string_view b) {
  while (!a.empty() && !b.empty() && a.front() == b.front()) a = a.substr(1), b = b.substr(1);
  while (!a.empty() && !b.empty() && a.back() == b.back()) a.remove_suffix(1), b.remove_suffix(1);
  const bool swapped = a.size() == 2 && b.size() == 2 && a[0] == b[1] && a[1] == b[0];
  return swapped || (a.size() <= 1 && b.size() <= 1);
}

std::string extension(const std::filesystem::path& path) {
  return lowercase(path.extension().string());
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto lead = static_cast<unsigned char>(text.front());
    const std::optional<char32_t> code = take_character(text);
    if (code && !is_unprintable(*code)) {
      append_character(result, *code);
    } else if (code && *code >= 0x80) {
      result += fmt::format("\\u{:04x}", static_cast<unsigned>(*code));
    } else {
      result += fmt::format("\\x{:02x}", lead);
    }
  }
  return result;
}

std::string shorten(std::string_view text, std::size_t limit) {
  std::vector<std::size_t> starts;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if ((text[i] & 0xc0) != 0x80) starts.push_back(i);
  }
  if (starts.size() <= limit || limit < 5) return std::string(text);
  const std::size_t head = (limit - 3) / 2;
  const std::size_t tail = limit - 3 - head;
  return fmt::format("{}...{}", text.substr(0, starts[head]),
                     text.substr(starts[starts.size() - tail]));
}

std::size_t display_width(std::string_view text) {
  // fmt pads by its estimate of each character's width, and the padding reveals the estimate.
  const std::size_t columns = (2 * text.size()) + 1;
  return columns - (fmt::formatted_size("{:{}}", text, columns) - text.size());
}

std::string cite(std::string_view text) { return '"' + printable(shorten(text, 80)) + '"'; }

}  // namespace memplan::io
