#include "gpupart/cli/topology_view.h"

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "gpupart/base/text.h"
#include "gpupart/cli/table.h"
#include "gpupart/cli/wording.h"

namespace gpupart::cli {
namespace {

using Row = std::vector<std::string>;

struct Node {
  Row row;
  // By NUMA node, root bus or address, so that they come out in order.
  std::map<std::string, Node> children;
};

struct Connectors {
  const char* branch;
  const char* last_branch;
  const char* trunk;
};

constexpr Connectors kUnicode = {"├─ ", "└─ ", "│  "};
constexpr Connectors kAscii = {"|- ", "`- ", "|  "};

bool IsSwitch(const v1::Device& device) {
  return device.pci().port_type() == v1::PORT_TYPE_SWITCH_UPSTREAM;
}

// A device that shares a GPU's IOMMU group decides whether that GPU can be handed out.
bool Matters(const v1::Device& device, const std::set<uint32_t>& gpu_groups) {
  if (device.kind() == v1::DEVICE_KIND_BRIDGE) return false;
  if (device.state() != v1::DEVICE_STATE_UNSPECIFIED) return true;
  if (device.has_iommu_group() && gpu_groups.contains(device.iommu_group())) return true;
  if (!device.pci().physical_function().empty()) return false;
  return device.kind() != v1::DEVICE_KIND_STORAGE && device.kind() != v1::DEVICE_KIND_OTHER;
}

std::vector<const v1::Device*> DevicesToShow(const v1::GetTopologyResponse& topology,
                                             TreeStyle style) {
  std::set<uint32_t> gpu_groups;
  for (const v1::Device& device : topology.devices()) {
    if (device.kind() == v1::DEVICE_KIND_GPU && device.has_iommu_group()) {
      gpu_groups.insert(device.iommu_group());
    }
  }
  std::vector<const v1::Device*> shown;
  for (const v1::Device& device : topology.devices()) {
    if (style.every_function || Matters(device, gpu_groups)) shown.push_back(&device);
  }
  return shown;
}

std::string RoleWords(const v1::Device& device) {
  const v1::PortType port = device.pci().port_type();
  const bool is_port = port != v1::PORT_TYPE_UNSPECIFIED && v1::PortType_IsValid(port);
  return is_port ? Words(port) : Words(device.kind());
}

// An NVSwitch or the host's own NIC has blockers on a healthy host, so they get no alarming words.
bool StaysOnHost(const v1::Device& device) {
  if (device.kind() == v1::DEVICE_KIND_NIC && device.state() == v1::DEVICE_STATE_BLOCKED)
    return true;
  return device.state() == v1::DEVICE_STATE_UNSPECIFIED && !device.blockers().empty();
}

std::string DeviceStateWords(const v1::Device& device) {
  std::string words = Words(device.state());
  if (StaysOnHost(device)) {
    words = "stays on the host";
    // A port of the host's own card has no blocker of its own.
    if (!device.blockers().empty()) absl::StrAppend(&words, " (", device.blockers(0).reason(), ")");
  }
  if (!device.slice_allocation_ids().empty()) {
    if (device.state() == v1::DEVICE_STATE_ALLOCATED) words.clear();
    absl::StrAppend(&words, words.empty() ? "" : ", ",
                    Count(device.slice_allocation_ids_size(), "slice"), ": ",
                    absl::StrJoin(device.slice_allocation_ids(), ", "));
  } else if (!device.allocation_id().empty()) {
    absl::StrAppend(&words, device.state() == v1::DEVICE_STATE_ALLOCATED ? " to " : ", in ",
                    device.allocation_id());
  }
  if (device.warm()) words += ", warm";
  if (device.cordoned() && device.state() != v1::DEVICE_STATE_CORDONED) {
    absl::StrAppend(&words, words.empty() ? "" : ", ", "cordoned");
  }
  return words;
}

Row DeviceRow(const v1::Device& device) {
  return {absl::StrCat(device.address(), " ", RoleWords(device)),
          ModelWords(device),
          device.driver().empty() ? "-" : device.driver(),
          NumberIf(device.has_iommu_group(), device.iommu_group()),
          NumberIf(device.has_module_id(), device.module_id()),
          Words(device.health().state()),
          DeviceStateWords(device)};
}

Row BridgeRow(const v1::Device& bridge, TreeStyle style) {
  Row row = DeviceRow(bridge);
  // The driver and group of a collapsed switch would be those of just one of its ports.
  if (!style.every_function) row.resize(2);
  return row;
}

std::string NumaWords(int node, const v1::GetTopologyResponse& topology) {
  if (node < 0) return "NUMA node unknown";
  std::string words = absl::StrCat("NUMA node ", node);
  for (const v1::NumaNode& known : topology.numa_nodes()) {
    if (static_cast<int>(known.id()) == node && !known.cpus().empty()) {
      absl::StrAppend(&words, ", CPUs ", known.cpus());
    }
  }
  return words;
}

// The bridges above `device`, from the root down.
std::vector<const v1::Device*> Ancestors(const v1::Device& device,
                                         const std::map<std::string, const v1::Device*>& devices) {
  std::vector<const v1::Device*> ancestors;
  auto parent = devices.find(device.parent_address());
  while (parent != devices.end() && std::ranges::count(ancestors, parent->second) == 0) {
    ancestors.insert(ancestors.begin(), parent->second);
    parent = devices.find(parent->second->parent_address());
  }
  return ancestors;
}

Node& Child(Node& parent, const std::string& key, Row row) {
  return parent.children.try_emplace(key, Node{std::move(row)}).first->second;
}

Node BuildTree(const v1::GetTopologyResponse& topology, const std::vector<const v1::Device*>& shown,
               TreeStyle style) {
  std::map<std::string, const v1::Device*> by_address;
  for (const v1::Device& device : topology.devices()) by_address[device.address()] = &device;

  Node root;
  for (const v1::Device* device : shown) {
    const int numa = device->numa_node();
    // As unsigned, the unknown node sorts last.
    const std::string numa_key =
        absl::StrCat(absl::Dec(static_cast<uint32_t>(numa), absl::kZeroPad10));
    const std::string& bus = device->pci().root_bus();
    Node* node = &Child(root, numa_key, {NumaWords(numa, topology)});
    node = &Child(*node, bus, {"root bus " + bus});
    for (const v1::Device* above : Ancestors(*device, by_address)) {
      if (!style.every_function && !IsSwitch(*above)) continue;
      node = &Child(*node, above->address(), BridgeRow(*above, style));
    }
    Child(*node, device->address(), DeviceRow(*device));
  }
  return root;
}

void AddChildren(const Node& parent, const std::string& indent, const Connectors& connectors,
                 Table& table) {
  size_t remaining = parent.children.size();
  for (const auto& [key, child] : parent.children) {
    const bool last = --remaining == 0;
    Row row = child.row;
    row[0] = absl::StrCat(indent, last ? connectors.last_branch : connectors.branch, row[0]);
    table.AddRow(std::move(row));
    AddChildren(child, indent + (last ? "   " : connectors.trunk), connectors, table);
  }
}

std::string ErrorCountWords(const v1::DeviceHealth& health) {
  return absl::StrJoin(health.errors(), ", ", [](std::string* out, const v1::ErrorCount& errors) {
    absl::StrAppend(out, errors.source(), " ", errors.code(), " (", errors.count(), ")");
  });
}

// A line for each cause. One that the functions of a group share is given once.
std::string RenderCauses(const std::vector<const v1::Device*>& shown) {
  std::vector<std::string> lines;
  const auto add = [&lines](const v1::Device& device, const std::string& label,
                            const std::string& message) {
    const bool named = absl::StrContains(message, device.address());
    const std::string line =
        Printable(absl::StrCat(label, ": ", named ? "" : device.address() + ": ", message));
    if (std::ranges::count(lines, line) == 0) lines.push_back(line);
  };
  for (const v1::Device* device : shown) {
    const v1::DeviceHealth& health = device->health();
    if (NeedsAttention(health)) add(*device, "health", HealthWords(health));
    if (!health.errors().empty()) add(*device, "errors", ErrorCountWords(health));
    if (StaysOnHost(*device)) continue;
    for (const v1::Blocker& blocker : device->blockers()) {
      add(*device, "blocked (" + blocker.reason() + ")", blocker.message());
    }
    const bool explained =
        device->state() == v1::DEVICE_STATE_ALLOCATED ||
        (device->state() == v1::DEVICE_STATE_BLOCKED && !device->blockers().empty());
    if (!explained && !device->state_detail().empty()) {
      const std::string state = Words(device->state());
      add(*device, state, std::string(absl::StripPrefix(device->state_detail(), state + ": ")));
    }
  }
  return lines.empty() ? "" : absl::StrCat("\n", absl::StrJoin(lines, "\n"), "\n");
}

}  // namespace

std::string RenderTopology(const v1::GetTopologyResponse& topology, TreeStyle style) {
  const std::vector<const v1::Device*> shown = DevicesToShow(topology, style);
  Table table({"DEVICE", "MODEL", "DRIVER", "GROUP", "MODULE", "HEALTH", "STATE"});
  const Node root = BuildTree(topology, shown, style);
  for (const auto& [key, numa_node] : root.children) {
    table.AddRow(numa_node.row);
    AddChildren(numa_node, "", style.unicode ? kUnicode : kAscii, table);
  }
  std::string text = shown.empty() ? "No GPUs, NICs or NVSwitches.\n" : table.Render();
  text += RenderCauses(shown);
  if (shown.size() < static_cast<size_t>(topology.devices_size())) {
    absl::StrAppend(&text, "\n--all shows all ", Count(topology.devices_size(), "PCI function"),
                    ".\n");
  }
  return text;
}

}  // namespace gpupart::cli
