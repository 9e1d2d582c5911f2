#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "formats/table/table.hpp"

namespace memplan::table {
namespace {

Cells header_with(const Cells& columns) {
  Cells header = {"id", "lower", "upper", "size", "offset"};
  header.insert(header.end(), columns.begin(), columns.end());
  return header;
}

/// Starts a table with its header, and with room for its rows if they are of a usual length.
std::string start_table(const Cells& header, std::size_t rows) {
  constexpr std::size_t usual_row_bytes = 56;
  std::string text;
  text.reserve(usual_row_bytes * rows);
  append_record(text, header);
  return text;
}

/// Appends the cells that every row starts with, and then `others`.
void append_row(std::string& text, const Placement& placement, const Cells& others) {
  append_cell(text, placement.id);
  for (const std::int64_t number :
       {placement.lower, placement.upper, placement.size, placement.offset}) {
    const fmt::format_int digits(number);
    text += ',';
    text.append(digits.data(), digits.size());
  }
  text += others.empty() ? '\n' : ',';
  if (!others.empty()) append_record(text, others);
}

std::string format_gaps(const std::vector<Gap>& gaps) {
  std::string text;
  for (const Gap& gap : gaps) {
    text += fmt::format("{}{}-{}", text.empty() ? "" : " ", gap.lower, gap.upper);
    if (gap.used_begin != gap.used_end) text += fmt::format("@{}:{}", gap.used_begin, gap.used_end);
  }
  return text;
}

/// The input's columns, and those without which the table would state another problem.
Cells columns_to_write(const Table& table) {
  Cells columns = table.columns;
  bool has_alignment = false;
  bool has_gaps = false;
  bool has_pool = false;
  for (const Buffer& buffer : table.problem.buffers) {
    has_alignment |= buffer.alignment != 1;
    has_gaps |= !buffer.gaps.empty();
    has_pool |= buffer.pool != std::string_view(default_pool);
  }
  for (const auto& [name, is_needed] :
       {std::pair("alignment", has_alignment), {"gaps", has_gaps}, {"pool", has_pool}}) {
    if (is_needed && std::ranges::count(columns, name) == 0) columns.emplace_back(name);
  }
  return columns;
}

}  // namespace

std::string to_csv(const FunctionPlan& plan, const Table& table) {
  const Cells columns = columns_to_write(table);
  std::string text = start_table(header_with(columns), plan.buffers.size());
  for (std::size_t i = 0; i < plan.buffers.size(); ++i) {
    const Buffer& buffer = table.problem.buffers.at(i);
    Cells row;
    std::size_t note = 0;
    for (const std::string& column : columns) {
      std::string& cell = row.emplace_back();
      if (column == "alignment") {
        cell = std::to_string(buffer.alignment);
      } else if (column == "hint") {
        cell = std::to_string(buffer.hint.value_or(-1));
      } else if (column == "gaps") {
        cell = format_gaps(buffer.gaps);
      } else if (column == "pool") {
        cell = buffer.pool;
      } else if (note < table.notes[i].size()) {
        cell = table.notes[i][note++];
      }
    }
    append_row(text, plan.buffers[i], row);
  }
  return text;
}

std::string to_csv(const Plan& plan) {
  const bool functions = plan.functions.size() > 1;
  const bool pools = std::ranges::any_of(plan.functions, [](const FunctionPlan& function) {
    return std::ranges::any_of(function.buffers,
                               [](const Placement& buffer) { return buffer.pool != default_pool; });
  });
  Cells header = header_with({});
  if (pools) header.emplace_back("pool");
  if (functions) header.emplace_back("function");
  std::string text =
      start_table(header, plan.functions.empty() ? 0 : plan.functions[0].buffers.size());
  for (const FunctionPlan& function : plan.functions) {
    for (const Placement& placement : function.buffers) {
      Cells row;
      if (pools) row.push_back(placement.pool);
      if (functions) row.push_back(function.name);
      append_row(text, placement, row);
    }
  }
  return text;
}

}  // namespace memplan::table
