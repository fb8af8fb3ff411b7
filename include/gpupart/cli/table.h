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

  // Adds nothing if `value` is empty.
  void AddField(const std::string& name, const std::string& value) {
    if (!value.empty()) AddRow({name, value});
  }

  std::string Render() const;
  // The same after a blank line; nothing if no row has been added.
  std::string RenderSection() const {
    return rows_.size() > (has_headings_ ? 1 : 0) ? "\n" + Render() : "";
  }

 private:
  bool has_headings_ = false;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace gpupart::cli
