// An exact search in polynomial time. Locations form a tree, and each part of the cost is a sum
// over the tree's nodes of a term that depends only on how many GPUs are taken below that node. So
// the best way to take k GPUs from a subtree combines the best ways in its children, as in a
// knapsack.

#include <algorithm>
#include <iterator>

#include "gpupart/base/text.h"
#include "placement.h"

namespace gpupart {
namespace {

// Compared field by field; lower is better.
struct Selection {
  size_t numa_nodes = 0;
  // Twice the total Distance between pairs.
  size_t distance = 0;
  // Pairs of one taken and one free GPU that share a node of the tree.
  size_t parted_neighbours = 0;
  std::vector<size_t> units;

  friend auto operator<=>(const Selection&, const Selection&) = default;
};

// The best selection for each number of GPUs.
using Table = std::vector<std::optional<Selection>>;

Table Combine(const Table& left, const Table& right) {
  Table table(left.size());
  for (size_t i = 0; i < left.size(); ++i) {
    for (size_t j = 0; left[i] && i + j < table.size(); ++j) {
      if (!right[j]) continue;
      const Selection& a = *left[i];
      const Selection& b = *right[j];
      Selection sum{a.numa_nodes + b.numa_nodes, a.distance + b.distance,
                    a.parted_neighbours + b.parted_neighbours};
      std::merge(a.units.begin(), a.units.end(), b.units.begin(), b.units.end(),
                 std::back_inserter(sum.units));
      if (!table[i + j] || sum < *table[i + j]) table[i + j] = std::move(sum);
    }
  }
  return table;
}

// `units` share the first `level` parts of their location.
Table Solve(const Topology& topology, const std::vector<size_t>& units, size_t level,
            size_t count) {
  Table table(count + 1);
  table[0] = Selection{};
  const Table nothing = table;
  std::map<std::string, std::vector<size_t>> children;
  size_t free_gpus = 0;
  for (const size_t index : units) {
    const Unit& unit = topology.units()[index];
    free_gpus += unit.gpus.size();
    if (level < kLocationLevels) {
      children[unit.location[level]].push_back(index);
    } else if (unit.gpus.size() <= count) {
      Table alone = nothing;
      alone[unit.gpus.size()] = Selection{.units = {index}};
      table = Combine(table, alone);
    }
  }
  for (const auto& [name, child] : children) {
    table = Combine(table, Solve(topology, child, level + 1, count));
  }
  for (size_t taken = 1; level > 0 && taken <= count; ++taken) {
    if (!table[taken]) continue;
    table[taken]->numa_nodes += level == 1 ? 1 : 0;
    table[taken]->distance += taken * (count - taken);
    table[taken]->parted_neighbours += taken * (free_gpus - taken);
  }
  return table;
}

std::string Explain(const Topology& topology, const Selection& selection, uint32_t count) {
  const Unit& first = topology.units()[selection.units.front()];
  if (first.on_board) return "This host hands its whole board to one VM, NVSwitches included.";
  if (count == 1) return "This is the free GPU whose loss leaves the closest sets intact.";
  int widest = 0;
  for (const size_t index : selection.units) {
    widest = std::max(widest, Distance(first.location, topology.units()[index].location));
  }
  const std::string span = selection.units.size() == 1 ? "share an IOMMU group or a card"
                           : widest == 0               ? "share one PCIe switch"
                           : widest == 1               ? "share one tree of PCIe switches"
                           : widest == 2               ? "share one PCIe host bridge"
                           : widest == 3               ? "share one NUMA node"
                                         : "span " + Count(selection.numa_nodes, "NUMA node");
  return absl::StrCat("These ", count, " GPUs ", span, "; no free set is closer.");
}

}  // namespace

std::optional<Choice> ClosestUnits(const Topology& topology, const UnitMask& usable,
                                   uint32_t count) {
  std::map<std::string, std::vector<size_t>> by_model;
  size_t usable_gpus = 0;
  for (size_t index = 0; index < usable.size(); ++index) {
    if (!usable[index]) continue;
    const Unit& unit = topology.units()[index];
    by_model[topology.At(unit.gpus.front()).Ids()].push_back(index);
    usable_gpus += unit.gpus.size();
  }
  if (count == 0 || count > usable_gpus) return std::nullopt;

  std::optional<Selection> best;
  for (const auto& [model, units] : by_model) {
    std::optional<Selection> candidate = Solve(topology, units, 0, count)[count];
    if (candidate && (!best || *candidate < *best)) best = std::move(candidate);
  }
  if (!best) return std::nullopt;
  return Choice{best->units, std::nullopt, Explain(topology, *best, count)};
}

}  // namespace gpupart
