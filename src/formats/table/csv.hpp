// Delimited text, as RFC 4180 and spreadsheets write it. What the columns mean is in table.hpp.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace memplan::table {

using Cells = std::vector<std::string>;

inline constexpr std::size_t max_columns = 16384;

/// Splits text into records. Lines end in LF, CRLF or CR. Spaces around a cell are dropped, and
/// those inside its quotes are kept. Where the delimiter is a space, a run of them counts once.
class CsvReader {
 public:
  CsvReader(std::string_view text, char delimiter, std::size_t first_line = 1)
      : text_(text), delimiter_(delimiter), next_line_(first_line), line_(first_line) {}

  /// Reads the next record, without its trailing empty cells. Returns false at the end of the text,
  /// and throws InputError at a stray quote.
  bool next(Cells& cells);

  /// Passes over the next line and returns it, if it starts with "# ". It need not be valid CSV.
  std::string_view take_comment();

  /// The line on which the last record began.
  [[nodiscard]] std::size_t line() const { return line_; }

 private:
  [[nodiscard]] bool ends_cell(char c) const { return c == delimiter_ || c == '\r' || c == '\n'; }
  void skip_spaces();
  std::string_view take_word();
  std::string_view take_plain();
  std::string take_quoted();

  std::string_view text_;
  char delimiter_;
  std::size_t next_line_;
  std::size_t line_;
};

/// Removes the first line of `text`, and returns it without its ending.
std::string_view take_line(std::string_view& text);

/// Appends one record. A cell that a spreadsheet would run as a formula gets an apostrophe in
/// front, which CsvReader removes again.
void append_record(std::string& text, const Cells& cells);
/// Appends one cell of a record, without a delimiter.
void append_cell(std::string& text, std::string_view cell);

}  // namespace memplan::table
