#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <utility>

#include "core/buffer_error.hpp"
#include "formats/table/table.hpp"
#include "io/number.hpp"
#include "io/place.hpp"
#include "io/text.hpp"

namespace memplan::table {
namespace {

constexpr auto npos = std::string_view::npos;
constexpr std::size_t max_title_lines = 1000;
constexpr std::size_t max_header_bytes = 1 << 20;

enum Column : std::uint8_t { id, lower, upper, size, offset, alignment, hint, gaps, pool, count };

/// For each column, its own name and then its other spellings.
constexpr std::array<std::array<std::string_view, 3>, Column::count> spellings = {
    {{"id", "buffer", "bufferid"},
     {"lower", "start", "begin"},
     {"upper", "end"},
     {"size", "sizebytes"},
     {"offset", "offsetbytes"},
     {"alignment", "alignmentbytes"},
     {"hint"},
     {"gaps"},
     {"pool"}}};

/// "Buffer ID", "buffer_id" and "# BufferId" are one name.
std::string normalize(std::string_view name) {
  std::string result = io::lowercase(io::trim(name));
  std::erase_if(result, [](char c) { return std::string_view(" _-#()[]*:'").find(c) != npos; });
  return result;
}

std::optional<Column> column_named(std::string_view name) {
  const std::string word = normalize(name);
  for (std::size_t i = 0; i < spellings.size() && !word.empty(); ++i) {
    if (std::ranges::count(spellings[i], word) > 0) return static_cast<Column>(i);
  }
  return std::nullopt;
}

bool means_absent(std::string_view cell) {
  constexpr auto words =
      std::to_array<std::string_view>({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"});
  return std::ranges::find(words, io::lowercase(io::trim(cell))) != words.end();
}

/// The value of a cell that holds only digits, as nearly all do.
std::optional<std::int64_t> plain_number(std::string_view cell) {
  if (cell.empty() || cell.size() > std::numeric_limits<std::int64_t>::digits10)
    return std::nullopt;
  std::int64_t value = 0;
  for (const char c : cell) {
    if (c < '0' || c > '9') return std::nullopt;
    value = (10 * value) + (c - '0');
  }
  return value;
}

std::int64_t to_integer(std::string_view cell) {
  const std::optional<std::int64_t> plain = plain_number(cell);
  return plain ? *plain : io::parse_integer(cell);
}

/// Turns rows into buffers. Its errors name the column; the caller adds the row.
class RowReader {
 public:
  RowReader(Cells header, const std::vector<Column>& required) : header_(std::move(header)) {
    for (std::size_t i = 0; i < header_.size(); ++i) add_column(i);
    for (const Column column : required) {
      if (positions_[column]) continue;
      throw InputError(fmt::format("the header has no \"{}\" column", spellings[column][0]));
    }
    refuse_misspelling(alignment);
    refuse_misspelling(offset);
    inclusive_ = positions_[upper] && normalize(header_[*positions_[upper]]) == "end";
  }

  /// Reads the next row that gives a buffer. Passes over blank rows, comments, Markdown's fences,
  /// totals, and the header again where two tables meet.
  bool next(CsvReader& reader, Cells& row) {
    for (;;) {
      if (!reader.take_comment().empty()) {
        table_.unkept = "comments";
      } else if (!reader.next(row)) {
        return false;
      } else if (is_remark(row)) {
        table_.unkept = "comments";
      } else if ((row.size() == 1 && row[0] == "```") || is_totals(row)) {
        table_.unkept = "rows that are no buffers";
      } else if (!row.empty() && row != header_) {
        return true;
      }
    }
  }

  [[nodiscard]] bool has_room(std::size_t rows) const {
    return rows <= std::min(max_buffers, max_cells / header_.size());
  }

  void require_room(std::size_t rows) const {
    if (has_room(rows)) return;
    throw InputError(fmt::format("the table has more than {} {}, the limit",
                                 rows > max_buffers ? max_buffers : max_cells,
                                 rows > max_buffers ? "buffers" : "cells"));
  }

  void add(const Cells& row) {
    if (row.size() > header_.size()) {
      throw InputError(
          fmt::format("the row has {} cells, but the header has {}", row.size(), header_.size()));
    }
    Buffer& buffer = table_.problem.buffers.emplace_back();
    read_row(row, buffer);
    sums_[lower] += static_cast<std::uint64_t>(buffer.lower);
    sums_[upper] += static_cast<std::uint64_t>(buffer.upper);
    sums_[size] += static_cast<std::uint64_t>(buffer.size);
    if (note_positions_.empty()) return;
    Cells& notes = table_.notes.emplace_back();
    for (const std::size_t i : note_positions_) {
      if (i < row.size()) notes.push_back(row[i]);
    }
  }

  Table& table() { return table_; }

 private:
  /// An id such as "#12" opens a row with figures, and a remark has none.
  [[nodiscard]] bool is_remark(const Cells& row) const {
    return !row.empty() && row.front().starts_with('#') &&
           std::ranges::none_of(std::array{lower, upper, size, offset}, [&](Column column) {
             const std::string_view text = cell(row, column);
             return !text.empty() && text.front() >= '0' && text.front() <= '9';
           });
  }

  /// A buffer can be called "total" too, so each figure must be blank or the sum of its column.
  [[nodiscard]] bool is_totals(const Cells& row) const {
    const std::string_view name = cell(row, id);
    if (std::ranges::none_of(name, [](char c) { return c == 'l' || c == 'L'; })) return false;
    const std::string label = normalize(name);
    const std::size_t above = table_.problem.buffers.size();
    if (above < 2 || !(label == "total" || label == "totals" || label == "grandtotal")) {
      return false;
    }
    const auto is_sum = [&](Column column) {
      const std::uint64_t sum = sums_[column] - (column == upper && inclusive_ ? above : 0);
      const std::string_view text = cell(row, column);
      return text.empty() || static_cast<std::uint64_t>(io::parse_size(text)) == sum;
    };
    return is_sum(size) && is_sum(lower) && is_sum(upper);
  }

  void add_column(std::size_t position) {
    const std::optional<Column> column = column_named(header_[position]);
    if (!column) {
      note_positions_.push_back(position);
      table_.columns.push_back(header_[position]);
      if (!header_[position].empty()) table_.passed_over.push_back(header_[position]);
      return;
    }
    if (const auto earlier = std::exchange(positions_[*column], position)) {
      throw InputError(fmt::format("columns {} and {} both give \"{}\"; remove or rename one",
                                   io::cite(header_[*earlier]), io::cite(header_[position]),
                                   spellings[*column][0]));
    }
    if (*column > offset) table_.columns.emplace_back(spellings[*column][0]);
  }

  /// Ignoring such a column would drop a constraint. Short names, such as "pool", are one letter
  /// away from too many words to be treated so.
  void refuse_misspelling(Column column) const {
    if (positions_[column]) return;
    for (const std::size_t i : note_positions_) {
      if (!io::is_one_edit_away(normalize(header_[i]), spellings[column][0])) continue;
      throw InputError(fmt::format("unknown column {}; did you mean \"{}\"?", io::cite(header_[i]),
                                   spellings[column][0]));
    }
  }

  [[nodiscard]] std::string_view cell(const Cells& row, Column column) const {
    const std::optional<std::size_t> position = positions_[column];
    return position && *position < row.size() ? row[*position] : std::string_view();
  }

  [[nodiscard]] Step to_upper(Step written) const {
    if (!inclusive_) return written;
    if (written == std::numeric_limits<Step>::max()) throw InputError("the step is too large");
    return written + 1;
  }

  /// `lo-hi` or `lo-hi@a:b`.
  [[nodiscard]] Gap to_gap(std::string_view text) const {
    const std::size_t at = text.find('@');
    const std::size_t dash = text.substr(0, at).find('-', 1);
    const std::size_t colon = text.find(':', at);
    if (dash == npos || (at != npos && colon == npos)) {
      throw InputError(io::cite(text) + " is not a gap; write lo-hi or lo-hi@a:b");
    }
    Gap gap{to_integer(text.substr(0, dash)),
            to_upper(to_integer(text.substr(dash + 1, at - dash - 1)))};
    if (at != npos) {
      gap.used_begin = to_integer(text.substr(at + 1, colon - at - 1));
      gap.used_end = to_integer(text.substr(colon + 1));
    }
    return gap;
  }

  void read_cell(Column column, std::string_view text, Buffer& buffer) const {
    if (column < offset && text.empty()) throw InputError("the cell is empty");
    const std::optional<Bytes> plain = column >= size ? plain_number(text) : std::nullopt;
    if (column >= offset && !plain && (column == pool ? text.empty() : means_absent(text))) return;
    const auto bytes = [&] {
      return plain ? *plain : io::parse_size(text, io::DecimalUnits::refuse);
    };
    if (column == id) buffer.id = text;
    if (column == lower) buffer.lower = to_integer(text);
    if (column == upper) buffer.upper = to_upper(to_integer(text));
    if (column == size) buffer.size = bytes();
    if (column == offset) buffer.offset = bytes();
    if (column == alignment) buffer.alignment = bytes();
    if (column == hint && bytes() >= 0) buffer.hint = bytes();
    if (column == pool) buffer.pool = text;
    if (column != gaps) return;
    for (text = io::trim(text); !text.empty(); text = io::trim(text)) {
      const std::string_view word = text.substr(0, text.find(' '));
      buffer.gaps.push_back(to_gap(word));
      text.remove_prefix(word.size());
    }
  }

  void read_row(const Cells& row, Buffer& buffer) const {
    if (!positions_[id]) buffer.id = std::to_string(table_.problem.buffers.size() - 1);
    for (std::size_t i = 0; i < Column::count; ++i) {
      if (!positions_[i]) continue;
      const auto column = static_cast<Column>(i);
      try {
        read_cell(column, cell(row, column), buffer);
      } catch (const InputError& error) {
        throw InputError(
            fmt::format("column {}: {}", io::cite(header_[*positions_[i]]), error.what()));
      }
    }
  }

  Cells header_;
  std::array<std::optional<std::size_t>, Column::count> positions_{};
  std::vector<std::size_t> note_positions_;
  /// Unsigned, so that values which are not yet checked can wrap.
  std::array<std::uint64_t, Column::count> sums_{};
  bool inclusive_ = false;
  Table table_;
};

/// How many of the `required` columns `line` names, if it is split at `delimiter`.
std::size_t count_required(std::string_view line, char delimiter,
                           const std::vector<Column>& required) {
  Cells cells;
  try {
    CsvReader(line.substr(0, max_header_bytes), delimiter).next(cells);
  } catch (const InputError&) {
    return 0;  // A title need not be well-formed CSV.
  }
  std::array<bool, Column::count> named{};
  for (const std::string& cell : cells) {
    if (const auto column = column_named(cell)) named[*column] = true;
  }
  return static_cast<std::size_t>(
      std::ranges::count_if(required, [&](Column column) { return named[column]; }));
}

/// Returns a reader at the line that names the most required columns. Prose can name them too, so
/// spaces count as delimiters only where nothing else does as well.
std::optional<CsvReader> find_header(std::string_view text, const std::vector<Column>& required) {
  std::optional<CsvReader> best;
  std::size_t best_count = 0;
  for (const std::string_view delimiters : {",;\t|", " "}) {
    std::string_view rest = text;
    for (std::size_t number = 1; number <= max_title_lines && !rest.empty(); ++number) {
      const std::string_view from_here = rest;
      const std::string_view line = take_line(rest);
      for (const char delimiter : delimiters) {
        const std::size_t found = count_required(line, delimiter, required);
        if (found <= best_count) continue;
        best_count = found;
        best.emplace(from_here, delimiter, number);
        if (found == required.size()) return best;
      }
    }
  }
  return best;
}

std::size_t count_line_ends(std::string_view text) {
  std::size_t count = 0;
  for (std::size_t at = text.find('\n'); at != npos; at = text.find('\n', at + 1)) ++count;
  for (std::size_t at = text.find('\r'); at != npos; at = text.find('\r', at + 1)) {
    if (!text.substr(at + 1).starts_with('\n')) ++count;
  }
  return count;
}

}  // namespace

Table parse_table(std::string_view text, const std::string& name, TableKind kind) {
  const auto required =
      kind == TableKind::offsets ? std::vector{id, offset} : std::vector{id, lower, upper, size};
  std::optional<CsvReader> reader = find_header(text, required);
  if (!reader) {
    throw InputError(fmt::format("{}:1: {}; a table starts with a line such as {}", name,
                                 text.empty() ? "the file is empty" : "there is no header",
                                 kind == TableKind::problem ? "id,lower,upper,size" : "id,offset"));
  }
  Table table;
  std::vector<std::size_t> lines;
  try {
    Cells cells;
    reader->next(cells);
    RowReader rows(cells, required);
    std::string_view above = text;
    for (std::size_t line = 1; line < reader->line(); ++line) {
      if (take_line(above).find_first_not_of(" \t,;") != npos) rows.table().unkept = "title";
    }
    const std::size_t most_rows = count_line_ends(text);
    if (!rows.has_room(most_rows + 1)) {
      // Count first, so that a table past the limit is refused before it fills the memory.
      const CsvReader start = *reader;
      for (std::size_t count = 0; rows.next(*reader, cells);) rows.require_room(++count);
      reader = start;
    }
    // Many lines may be blank, but a row takes at least eight bytes.
    lines.reserve(std::min({most_rows, text.size() / 8, max_buffers}));
    rows.table().problem.buffers.reserve(lines.capacity());
    while (rows.next(*reader, cells)) {
      rows.add(cells);
      if (cells.front().starts_with('#') && rows.table().doubts.empty()) {
        rows.table().doubts.push_back(
            fmt::format("{}:{}: {} is taken as a buffer; a comment has a space after its #", name,
                        reader->line(), io::cite(cells.front())));
      }
      lines.push_back(reader->line());
    }
    table = std::move(rows.table());
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}:{}: {}", name, reader->line(), error.what()));
  }
  try {
    if (kind == TableKind::problem) validate(table.problem);
  } catch (const BufferError& error) {
    throw InputError(fmt::format("{}:{}: {}", name, lines[error.index()], error.what()));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", name, error.what()));
  }
  return table;
}

Table table_from_rows(const Cells& header, const std::vector<Cells>& rows) {
  RowReader reader(header, {lower, upper, size});
  reader.require_room(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    io::at_place(fmt::format("row {}", i), [&] { reader.add(rows[i]); });
  }
  return std::move(reader.table());
}

}  // namespace memplan::table
