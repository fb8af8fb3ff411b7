#pragma once

#include <string>
#include <vector>

namespace gpupart::cli {

// Text in aligned columns. Every cell is made printable.
class Table {
 public:
  // Without headings, for "name  value" lines.
  Table() = default;
  // A column with a heading is left out if all its cells are empty.
  explicit Table(std::vector<std::string> headings);

  // A row may be short. Its last cell never widens a column, so it may be a long sentence.
  void AddRow(std::vector<std::string> cells);

  std::string Render() const;

 private:
  bool has_headings_ = false;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace gpupart::cli
