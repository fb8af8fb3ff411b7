// An exact search in polynomial time. Locations form a tree, and each part of the cost is a sum
// over the tree's nodes of a term that depends only on how many GPUs are taken below that node. So
// the best way to take k GPUs from a subtree combines the best ways in its children, as in a
// knapsack.

#include <algorithm>
#include <iterator>
#include <span>
#include <tuple>

#include "gpupart/base/text.h"
#include "placement.h"

namespace gpupart {
namespace {

// Compared field by field; lower is better.
struct Selection {
  size_t not_preferred = 0;
  size_t numa_nodes = 0;
  // Twice the total Distance between pairs.
  size_t distance = 0;
  // Pairs of one taken and one free GPU that share a node of the tree.
  size_t parted_neighbours = 0;
  UnitList units;

  auto Cost() const { return std::tie(not_preferred, numa_nodes, distance, parted_neighbours); }
  bool operator<(const Selection& other) const {
    return Cost() != other.Cost() ? Cost() < other.Cost() : units < other.units;
  }
};

// The best selection for each number of GPUs, up to the most that there are or that are wanted.
using Table = std::vector<std::optional<Selection>>;

Table Combine(const Table& left, const Table& right, size_t count) {
  Table table(std::min(left.size() + right.size() - 1, count + 1));
  for (size_t i = 0; i < left.size(); ++i) {
    for (size_t j = 0; left[i] && j < right.size() && i + j < table.size(); ++j) {
      if (!right[j]) continue;
      const Selection& a = *left[i];
      const Selection& b = *right[j];
      Selection sum{a.not_preferred + b.not_preferred, a.numa_nodes + b.numa_nodes,
                    a.distance + b.distance, a.parted_neighbours + b.parted_neighbours};
      if (table[i + j] && table[i + j]->Cost() < sum.Cost()) continue;
      std::merge(a.units.begin(), a.units.end(), b.units.begin(), b.units.end(),
                 std::back_inserter(sum.units));
      if (!table[i + j] || sum < *table[i + j]) table[i + j] = std::move(sum);
    }
  }
  return table;
}

// `units` are in order of location, and share its first `level` parts.
Table Solve(const Topology& topology, std::span<const size_t> units, size_t level, size_t count,
            const std::set<size_t>& preferred) {
  const auto unit_at = [&](size_t at) -> const Unit& { return topology.units()[units[at]]; };
  Table table;
  size_t free_gpus = 0;
  for (size_t at = 0; at < units.size(); ++at) free_gpus += unit_at(at).gpus.size();
  for (size_t first = 0, end = 1; first < units.size(); first = end++) {
    Table child;
    if (level < kLocationLevels) {
      const std::string& place = unit_at(first).location[level];
      while (end < units.size() && unit_at(end).location[level] == place) ++end;
      child = Solve(topology, units.subspan(first, end - first), level + 1, count, preferred);
    } else {
      const size_t gpus = unit_at(first).gpus.size();
      child.resize(gpus <= count ? gpus + 1 : 1);
      child[0] = Selection{};
      if (gpus <= count)
        child[gpus] = Selection{.not_preferred = preferred.contains(units[first]) ? 0 : gpus,
                                .units = {units[first]}};
    }
    table = first == 0 ? std::move(child) : Combine(table, child, count);
  }
  for (size_t taken = 1; level > 0 && taken < table.size(); ++taken) {
    if (!table[taken]) continue;
    table[taken]->numa_nodes += level == 1 ? 1 : 0;
    table[taken]->distance += taken * (count - taken);
    table[taken]->parted_neighbours += taken * (free_gpus - taken);
  }
  return table;
}

std::string ExplainSelection(const Topology& topology, const Selection& selection, uint32_t count) {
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

// The usable units of each model.
std::vector<UnitList> ByModel(const Topology& topology, const UnitMask& usable) {
  std::vector<UnitList> models;
  for (size_t index = 0; index < topology.gpu_units().size(); ++index) {
    if (!usable[index]) continue;
    auto model = std::ranges::find_if(models, [&](const UnitList& units) {
      return SameModel(topology, topology.units()[units.front()], topology.units()[index]);
    });
    if (model == models.end()) model = models.emplace(model);
    model->push_back(index);
  }
  return models;
}

}  // namespace

bool SameModel(const Topology& topology, const Unit& a, const Unit& b) {
  const Device& first = topology.At(a.gpus.front());
  const Device& second = topology.At(b.gpus.front());
  return first.vendor_id == second.vendor_id && first.device_id == second.device_id;
}

std::optional<Choice> ClosestUnits(const Topology& topology, const UnitMask& usable, uint32_t count,
                                   const std::set<size_t>& preferred) {
  if (count == 0) return std::nullopt;
  std::optional<Selection> best;
  for (UnitList& units : ByModel(topology, usable)) {
    std::sort(units.begin(), units.end(), [&](size_t a, size_t b) {
      return topology.units()[a].location < topology.units()[b].location;
    });
    const Table table = Solve(topology, {units.data(), units.size()}, 0, count, preferred);
    if (count < table.size() && table[count] && (!best || *table[count] < *best)) {
      best = table[count];
    }
  }
  if (!best) return std::nullopt;
  return Choice{{best->units.begin(), best->units.end()},
                std::nullopt,
                ExplainSelection(topology, *best, count)};
}

uint32_t CountClosestUnits(const Topology& topology, UnitMask usable, uint32_t count) {
  uint32_t fits = 0;
  // Where every unit is one GPU, any `count` of a model will do, so nothing need be searched.
  for (const UnitList& units : ByModel(topology, usable)) {
    if (std::ranges::any_of(units, [&](size_t u) { return topology.units()[u].gpus.size() > 1; })) {
      continue;
    }
    fits += static_cast<uint32_t>(units.size()) / count;
    for (const size_t unit : units) usable[unit] = false;
  }
  for (; const auto choice = ClosestUnits(topology, usable, count); ++fits) {
    for (const size_t unit : choice->units) usable[unit] = false;
  }
  return fits;
}

}  // namespace gpupart
