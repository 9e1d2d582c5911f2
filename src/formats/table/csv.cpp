#include "formats/table/csv.hpp"

#include <algorithm>

#include "io/text.hpp"
#include "memplan/error.hpp"

namespace memplan::table {
namespace {

/// Leading apostrophes are looked past, so that a cell which really has one also survives a trip
/// through a file.
bool looks_like_formula(std::string_view cell) {
  cell.remove_prefix(std::min(cell.find_first_not_of('\''), cell.size()));
  if (cell.empty() || std::string_view("=+-@\t\r").find(cell.front()) == std::string_view::npos)
    return false;
  const bool negative_number =
      cell.front() == '-' && cell.find_first_not_of("0123456789.", 1) == std::string_view::npos;
  return !negative_number;
}

/// Undoes the two ways in which a cell is marked as text: '=a and ="007".
std::string_view unguard(std::string_view cell) {
  if (cell.starts_with('\'') && looks_like_formula(cell)) return cell.substr(1);
  if (cell.starts_with('=') && cell.starts_with("=\"") && cell.find('"', 2) == cell.size() - 1) {
    return cell.substr(2, cell.size() - 3);
  }
  return cell;
}

/// Most cells are made of these alone, and need neither trimming nor quotes.
bool is_ordinary(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' ||
         c == '.' || c == '/' || c == ':';
}

}  // namespace

std::string_view take_line(std::string_view& text) {
  const auto end = std::ranges::find_if(text, [](char c) { return c == '\r' || c == '\n'; });
  const std::string_view line(text.begin(), end);
  text.remove_prefix(line.size());
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return line;
}

bool CsvReader::next(Cells& cells) {
  if (text_.empty()) return false;
  cells.clear();
  line_ = next_line_;
  for (;;) {
    if (const std::string_view word = take_word(); !word.empty()) {
      cells.emplace_back(word);
    } else {
      skip_spaces();
      cells.emplace_back(text_.starts_with('"') ? unguard(take_quoted()) : unguard(take_plain()));
    }
    if (cells.size() > max_columns) {
      throw InputError("the row has more than " + std::to_string(max_columns) +
                       " cells, the limit");
    }
    if (!text_.starts_with(delimiter_)) break;
    text_.remove_prefix(1);
  }
  take_line(text_);
  ++next_line_;
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return true;
}

std::string_view CsvReader::take_comment() {
  skip_spaces();
  const std::size_t marks = text_.find_first_not_of('#');
  if (marks == 0 || marks == std::string_view::npos || text_[marks] != ' ') return {};
  line_ = next_line_++;
  return take_line(text_);
}

void CsvReader::skip_spaces() {
  while (text_.starts_with(' ') || (text_.starts_with('\t') && delimiter_ != '\t')) {
    text_.remove_prefix(1);
  }
}

/// The next cell, if it is made of ordinary characters alone.
std::string_view CsvReader::take_word() {
  std::size_t size = 0;
  while (size < text_.size() && is_ordinary(text_[size])) ++size;
  if (size == text_.size() || !ends_cell(text_[size])) return {};
  const std::string_view word = text_.substr(0, size);
  text_.remove_prefix(size);
  return word;
}

std::string_view CsvReader::take_plain() {
  const std::string_view cell(text_.begin(),
                              std::ranges::find_if(text_, [&](char c) { return ends_cell(c); }));
  text_.remove_prefix(cell.size());
  return io::trim(cell);
}

std::string CsvReader::take_quoted() {
  std::string cell;
  for (;;) {
    const std::size_t quote = text_.find('"', 1);
    if (quote == std::string_view::npos) throw InputError("a quote is never closed");
    cell += text_.substr(1, quote - 1);
    text_.remove_prefix(quote + 1);
    if (!text_.starts_with('"')) break;
    cell += '"';
  }
  next_line_ += static_cast<std::size_t>(std::ranges::count(cell, '\n'));
  if (const std::string_view rest = take_plain(); !rest.empty()) {
    throw InputError(io::cite(rest) +
                     " follows a closing quote; write a quote inside a cell as \"\"");
  }
  return cell;
}

void append_cell(std::string& text, std::string_view cell) {
  if (std::ranges::all_of(cell, [](char c) { return is_ordinary(c); })) {
    text += cell;
    return;
  }
  // Semicolons and tabs too, for the spreadsheets that split at them.
  const bool quote = cell.find_first_of(",;\t\"\r\n") != std::string_view::npos ||
                     io::trim(cell) != cell || cell.starts_with('#');
  if (quote) text += '"';
  if (looks_like_formula(cell)) text += '\'';
  for (const char c : cell) text.append(c == '"' ? 2 : 1, c);
  if (quote) text += '"';
}

void append_record(std::string& text, const Cells& cells) {
  for (const std::string& cell : cells) {
    if (&cell != &cells.front()) text += ',';
    append_cell(text, cell);
  }
  text += '\n';
}

}  // namespace memplan::table
