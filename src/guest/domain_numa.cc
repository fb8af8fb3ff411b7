#include <absl/strings/str_join.h>

#include <algorithm>

#include "domain_command_line.h"
#include "domain_edit.h"
#include "domain_placement.h"
#include "gpupart/base/status.h"
#include "xml.h"

namespace gpupart::guest {
namespace {

constexpr char kCellsSetting[] = "numa";
constexpr char kBindingSetting[] = "memnode";
constexpr char kPinningSetting[] = "vcpupin";

// By cell: the host nodes whose devices it gets.
using NodesOfCell = std::map<int, std::vector<int>>;

// An empty set allows every node.
bool Allows(const IdSet& nodes, int node) {
  return nodes.none() || (static_cast<size_t>(node) < kMaxIds && nodes[node]);
}

// The host node that has all of the CPUs, if one does.
std::optional<int> NodeWithAll(const Topology& topology, const IdSet& cpus) {
  for (const NumaNode& node : topology.numa_nodes()) {
    if (cpus.any() && (cpus & ~CpuSetOfNode(topology, node.id)).none()) return node.id;
  }
  return std::nullopt;
}

// In the other modes the kernel spreads the memory, or may take it from anywhere.
bool CellsMayNarrowTheBinding(pugi::xml_node domain) {
  const pugi::xml_node memory = domain.child("numatune").child("memory");
  return !memory.attribute("mode") || AttributeIs(memory, "mode", "strict");
}

// A cell for each host node that the owner has pinned sockets to. None if a socket can run on
// several nodes, since any cell would then tell the guest a lie.
std::vector<Vcpus> CellsByPins(const Topology& topology, const DomainPlacement& placement,
                               const std::vector<int>& wanted_nodes) {
  std::map<int, Vcpus> by_node;
  for (const Vcpus& socket : placement.sockets) {
    IdSet cpus;
    for (const int vcpu : socket) {
      if (placement.PinOf(vcpu).none()) return {};
      cpus |= placement.PinOf(vcpu);
    }
    const std::optional<int> node = NodeWithAll(topology, cpus);
    if (!node || !Allows(placement.whole.bound_nodes, *node)) return {};
    std::ranges::copy(socket, std::back_inserter(by_node[*node]));
  }
  std::vector<Vcpus> cells;
  if (std::ranges::any_of(wanted_nodes, [&](int node) { return by_node.contains(node); })) {
    for (auto& [node, vcpus] : by_node) cells.push_back(std::move(vcpus));
  }
  return cells;
}

// Each cell gets its share of the sockets that the domain starts with, and of those that it may be
// given later.
std::vector<Vcpus> EvenCells(const DomainPlacement& placement, size_t count) {
  std::vector<Vcpus> online;
  std::vector<Vcpus> offline;
  for (const Vcpus& socket : placement.sockets) {
    const bool runs = std::ranges::any_of(socket, [&](int vcpu) { return placement.online[vcpu]; });
    (runs ? online : offline).push_back(socket);
  }
  std::vector<Vcpus> cells = DealSockets(online, std::min(count, online.size()));
  const std::vector<Vcpus> later = DealSockets(offline, cells.size());
  for (size_t id = 0; id < cells.size(); ++id) {
    std::ranges::copy(later[id], std::back_inserter(cells[id]));
    std::ranges::sort(cells[id]);
  }
  return cells;
}

// The most cells that the domain's other settings can be shared among.
size_t MostCells(pugi::xml_node domain, const DomainPlacement& placement) {
  const QemuCommandLine line(domain);
  const bool shaped_elsewhere = line.Last("-numa") != nullptr || line.Last("-smp") != nullptr ||
                                line.Last("-m") != nullptr || line.Last("-mem-path") != nullptr ||
                                std::ranges::any_of(line.options, [](const QemuOption& option) {
                                  return option.values.contains("memory-backend");
                                });
  if (placement.automatic || shaped_elsewhere) return 0;
  // A page size for cell 0 is one for the whole of a domain that has no cells.
  for (const pugi::xml_node page : domain.child("memoryBacking").child("hugepages").children()) {
    if (page.attribute("nodeset")) return 1;
  }
  return kMaxIds;
}

void AddCells(DomainEdit& edit, const DomainPlacement& placement) {
  const GuestCell& whole = placement.whole;
  std::vector<int> nodes = HostNodesOf(edit.devices);
  std::erase_if(nodes, [&](int node) { return !Allows(whole.bound_nodes, node); });
  if (!CellsMayNarrowTheBinding(edit.domain) && whole.bound_nodes.count() != 1) return;

  // The host's default huge pages may be the large ones.
  uint64_t page = whole.huge_page.value_or(0);
  if (whole.huge_page == 0 && whole.memory % kGiB == 0) page = kGiB;
  const size_t most = std::min<uint64_t>(MostCells(edit.domain, placement),
                                         whole.memory / std::max(page, 2 * kMiB));
  const std::vector<Vcpus> cells = placement.HasPins()
                                       ? CellsByPins(edit.guest.topology, placement, nodes)
                                       : EvenCells(placement, std::min(nodes.size(), most));
  if (cells.empty() || cells.size() > most) return;

  const std::vector<uint64_t> shares = SplitMemory(whole.memory, page, cells.size());
  const pugi::xml_node cpu = edit.Section("cpu");
  const pugi::xml_node numa = cpu.child("numa") ? cpu.child("numa") : AppendElement(cpu, "numa");
  for (size_t id = 0; id < cells.size(); ++id) {
    AppendElement(numa, "cell",
                  {{"id", id},
                   {"cpus", IdList(cells[id])},
                   {"memory", (shares[id] + kKiB - 1) / kKiB},
                   {"unit", "KiB"}});
  }
  edit.current.settings.insert(kCellsSetting);
}

// Gives each of the devices' nodes to the emptiest cell that the owner put on it, or else to the
// emptiest that is placed nowhere. A cell on another node never gets it.
NodesOfCell AssignToCells(const DomainEdit& edit, const DomainPlacement& placement) {
  NodesOfCell assigned;
  for (const int node : HostNodesOf(edit.devices)) {
    const IdSet near = CpuSetOfNode(edit.guest.topology, node);
    std::optional<std::tuple<bool, size_t, int>> best;
    for (const auto& [id, cell] : placement.cells) {
      if (!Allows(cell.bound_nodes, node)) continue;
      if (cell.pinned_cpus.any() && near.any() && (cell.pinned_cpus & near).none()) continue;
      const bool loose = cell.bound_nodes.count() != 1 && cell.pinned_cpus.none();
      const std::tuple rank(loose, assigned[id].size(), id);
      if (!best || rank < *best) best = rank;
    }
    if (best) assigned[std::get<int>(*best)].push_back(node);
  }
  std::erase_if(assigned, [](const auto& entry) { return entry.second.empty(); });
  return assigned;
}

std::map<int, int> CellOfNode(const NodesOfCell& assigned) {
  std::map<int, int> cell_of_node;
  for (const auto& [cell, nodes] : assigned) {
    for (const int node : nodes) cell_of_node[node] = cell;
  }
  return cell_of_node;
}

// A cell's memory goes where its vCPUs are, and is left alone if the owner has spread those.
void BindMemory(DomainEdit& edit, const DomainPlacement& placement, const NodesOfCell& assigned) {
  if (assigned.empty()) return;
  for (const auto& [id, cell] : placement.cells) {
    std::vector<int> nodes;
    if (cell.pinned_cpus.none()) {
      if (assigned.contains(id)) nodes = assigned.at(id);
    } else if (const auto node = NodeWithAll(edit.guest.topology, cell.pinned_cpus)) {
      if (Allows(cell.bound_nodes, *node)) nodes = {*node};
    }
    if (nodes.empty() || nodes.size() == cell.bound_nodes.count()) continue;
    AppendElement(edit.Section("numatune"), "memnode",
                  {{"cellid", id}, {"mode", "strict"}, {"nodeset", absl::StrJoin(nodes, ",")}});
    edit.current.settings.insert(kBindingSetting);
  }
}

// Each vCPU may run anywhere on its node, since other tenants' VMs share the node's CPUs.
void PinVcpus(DomainEdit& edit, const DomainPlacement& placement, const NodesOfCell& assigned) {
  for (int vcpu = 0; vcpu < placement.vcpus; ++vcpu) {
    const auto owner = std::ranges::find_if(
        assigned, [&](const auto& entry) { return placement.cells.at(entry.first).vcpus[vcpu]; });
    if (owner == assigned.end()) continue;
    std::vector<std::string> lists;
    for (const int node : owner->second) {
      std::string cpus = CpusOfNode(edit.guest.topology, node);
      if (!cpus.empty()) lists.push_back(std::move(cpus));
    }
    if (lists.empty()) continue;
    AppendElement(edit.Section("cputune"), "vcpupin",
                  {{"vcpu", vcpu}, {"cpuset", absl::StrJoin(lists, ",")}});
    edit.current.settings.insert(kPinningSetting);
  }
}

}  // namespace

absl::StatusOr<std::map<int, int>> PlaceOnNumaNodes(DomainEdit& edit) {
  const pugi::xml_node domain = edit.domain;
  const pugi::xml_node numa = domain.child("cpu").child("numa");
  const pugi::xml_node numatune = domain.child("numatune");
  const pugi::xml_node cputune = domain.child("cputune");
  const std::set<std::string>& earlier = edit.earlier.settings;
  if (earlier.contains(kCellsSetting)) RemoveChildren(numa, "cell");
  if (earlier.contains(kBindingSetting)) RemoveChildren(numatune, "memnode");
  if (earlier.contains(kPinningSetting)) RemoveChildren(cputune, "vcpupin");

  ASSIGN_OR_RETURN(DomainPlacement placement, DomainPlacement::Read(domain));
  if (placement.cells.empty()) {
    AddCells(edit, placement);
    ASSIGN_OR_RETURN(placement, DomainPlacement::Read(domain));
  }
  const NodesOfCell assigned = AssignToCells(edit, placement);
  if (!placement.automatic) {
    if (CellsMayNarrowTheBinding(domain) && !numatune.child("memnode")) {
      BindMemory(edit, placement, assigned);
    }
    if (!placement.HasPins() && !cputune.child("vcpupin")) PinVcpus(edit, placement, assigned);
  }

  if (earlier.contains(kCellsSetting)) RemoveIfEmpty(numa);
  if (earlier.contains(kBindingSetting)) RemoveIfEmpty(numatune);
  if (earlier.contains(kPinningSetting)) RemoveIfEmpty(cputune);
  return CellOfNode(assigned);
}

absl::StatusOr<std::map<int, int>> FindCellsOfNodes(const DomainEdit& edit) {
  ASSIGN_OR_RETURN(const DomainPlacement placement, DomainPlacement::Read(edit.domain));
  return CellOfNode(AssignToCells(edit, placement));
}

absl::Status MoveToNumaNodes(DomainEdit& edit) {
  MergeRecord moved = edit.earlier;
  moved.settings.erase(kCellsSetting);
  RemoveNumaSettings(edit.domain, moved);
  const bool bound = edit.current.settings.erase(kBindingSetting) > 0;
  const bool pinned = edit.current.settings.erase(kPinningSetting) > 0;
  ASSIGN_OR_RETURN(const DomainPlacement placement, DomainPlacement::Read(edit.domain));
  const NodesOfCell assigned = AssignToCells(edit, placement);
  if (bound) BindMemory(edit, placement, assigned);
  if (pinned) PinVcpus(edit, placement, assigned);
  return absl::OkStatus();
}

void RemoveNumaSettings(pugi::xml_node domain, const MergeRecord& earlier) {
  const auto remove = [&](const char* setting, pugi::xml_node section, const char* name) {
    if (!earlier.settings.contains(setting)) return;
    RemoveChildren(section, name);
    RemoveIfEmpty(section);
  };
  remove(kCellsSetting, domain.child("cpu").child("numa"), "cell");
  remove(kBindingSetting, domain.child("numatune"), "memnode");
  remove(kPinningSetting, domain.child("cputune"), "vcpupin");
}

}  // namespace gpupart::guest
