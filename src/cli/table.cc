#include "gpupart/cli/table.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "gpupart/base/text.h"

namespace gpupart::cli {
namespace {

constexpr size_t kGap = 2;

}  // namespace

Table::Table(std::vector<std::string> headings) : has_headings_(true) {
  AddRow(std::move(headings));
}

void Table::AddRow(std::vector<std::string> cells) {
  for (std::string& cell : cells) cell = Printable(cell);
  rows_.push_back(std::move(cells));
}

std::string Table::Render() const {
  struct Column {
    size_t width = 0;
    size_t filled_cells = 0;
  };
  std::vector<Column> columns;
  for (const std::vector<std::string>& row : rows_) {
    columns.resize(std::max(columns.size(), row.size()));
    for (size_t index = 0; index < row.size(); ++index) {
      Column& column = columns[index];
      if (!row[index].empty()) ++column.filled_cells;
      if (index + 1 < row.size()) column.width = std::max(column.width, TerminalWidth(row[index]));
    }
  }

  std::string text;
  for (const std::vector<std::string>& row : rows_) {
    std::string line;
    for (size_t index = 0; index < row.size(); ++index) {
      if (has_headings_ && columns[index].filled_cells <= 1) continue;
      line += row[index];
      if (index + 1 < row.size()) {
        line.append(columns[index].width - TerminalWidth(row[index]) + kGap, ' ');
      }
    }
    absl::StripTrailingAsciiWhitespace(&line);
    text += line + "\n";
  }
  return text;
}

}  // namespace gpupart::cli
