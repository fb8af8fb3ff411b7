#include "layout.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <functional>
#include <set>

#include "gpupart/base/text.h"

namespace gpupart::guest {
namespace {

constexpr size_t kSlotsPerBus = 32;
constexpr size_t kFunctionsPerSlot = 8;

// What is behind one port: a card's functions, or a switch's branches.
struct Branch {
  PciAddress host;
  Link link;
  std::vector<const Device*> functions;
  std::vector<Branch> branches;

  bool is_card() const { return !functions.empty(); }
};

Link LinkOf(const Topology& topology, const Device& device) {
  // A VF has no link of its own.
  const Device* owner =
      device.physical_function ? topology.Find(*device.physical_function) : nullptr;
  if (owner == nullptr) owner = &device;
  const Link link{owner->link_speed_gts, owner->link_width};
  return link.bandwidth() > 0 ? link : Link{};
}

Link Slower(Link a, Link b) {
  if (a.bandwidth() == 0 || b.bandwidth() == 0) return a.bandwidth() == 0 ? b : a;
  return a.bandwidth() < b.bandwidth() ? a : b;
}

void Insert(const Topology& topology, const Device& device, std::vector<Branch>& roots) {
  std::vector<Branch>* level = &roots;
  for (const Device* upstream : topology.SwitchesAbove(device)) {
    auto found = std::find_if(level->begin(), level->end(), [&](const Branch& branch) {
      return !branch.is_card() && branch.host == upstream->address;
    });
    if (found == level->end()) {
      found = level->insert(found, {upstream->address, LinkOf(topology, *upstream)});
    }
    level = &found->branches;
  }
  // A VF is a card of its own: its function number is an accident of the PF's routing.
  auto card = std::find_if(level->begin(), level->end(), [&](const Branch& branch) {
    return branch.is_card() && !device.physical_function &&
           !branch.functions.front()->physical_function && branch.host == device.address.Card();
  });
  if (card == level->end()) card = level->insert(card, {device.address.Card()});
  card->functions.push_back(&device);
}

// A switch with one branch tells the guest nothing, and costs two bus numbers.
void DropIdleSwitches(Branch& branch, bool outermost) {
  for (Branch& below : branch.branches) DropIdleSwitches(below, false);
  if (branch.branches.size() != 1 || (outermost && branch.branches.front().is_card())) return;
  Branch only = std::move(branch.branches.front());
  only.link = Slower(only.link, branch.link);
  branch = std::move(only);
}

int BusesBelow(const std::vector<Branch>& branches) {
  int buses = 0;
  for (const Branch& branch : branches) {
    buses += branch.is_card() ? 1 : 2 + BusesBelow(branch.branches);
  }
  return buses;
}

// The first of the highest `count` free numbers in a row.
std::optional<int> TakeBuses(BusesInUse& buses, int count) {
  int run = 0;
  for (int bus = kBusCount - 1; bus >= buses.low; --bus) {
    run = buses.others[bus] ? 0 : run + 1;
    if (run < count) continue;
    for (int taken = bus; taken < bus + count; ++taken) buses.others.set(taken);
    return bus;
  }
  return std::nullopt;
}

PciAddress GuestAddress(int bus, size_t slot, size_t function) {
  return {0, static_cast<uint8_t>(bus), static_cast<uint8_t>(slot), static_cast<uint8_t>(function)};
}

// Numbers buses depth first, as OVMF and SeaBIOS do.
struct Placer {
  const Guest& guest;
  Layout layout;
  int next_bus = 0;
  std::map<BridgeKind, int> counts;

  void AddExpander(int bus, std::optional<int> cell, const std::vector<Branch>& roots) {
    next_bus = bus;
    AddPorts(BridgeKind::kRootPort, AddBridge({.kind = BridgeKind::kExpander, .cell = cell}),
             roots);
  }

  size_t AddBridge(Bridge bridge) {
    constexpr const char* kNames[] = {"expander", "root", "up", "down"};
    bridge.name =
        absl::StrCat("gpupart-", kNames[static_cast<size_t>(bridge.kind)], counts[bridge.kind]++);
    bridge.bus = next_bus++;
    if (bridge.kind != BridgeKind::kExpander) bridge.cell = layout.bridges[bridge.parent].cell;
    layout.bridges.push_back(std::move(bridge));
    return layout.bridges.size() - 1;
  }

  void AddPorts(BridgeKind kind, size_t parent, const std::vector<Branch>& branches) {
    const size_t per_slot = branches.size() > kSlotsPerBus ? kFunctionsPerSlot : 1;
    for (size_t i = 0; i < branches.size(); ++i) {
      const size_t port = AddBridge(
          {.kind = kind,
           .parent = parent,
           .address = GuestAddress(layout.bridges[parent].bus, i / per_slot, i % per_slot),
           .multifunction = per_slot > 1 && i % per_slot == 0});
      if (branches[i].is_card()) {
        AddCard(port, branches[i]);
        continue;
      }
      const size_t upstream = AddBridge({.kind = BridgeKind::kUpstreamPort,
                                         .parent = port,
                                         .address = GuestAddress(layout.bridges[port].bus, 0, 0),
                                         .link = branches[i].link});
      AddPorts(BridgeKind::kDownstreamPort, upstream, branches[i].branches);
    }
  }

  void AddCard(size_t port, const Branch& card) {
    for (const Device* device : card.functions) {
      // A guest scans a slot only if it has a function 0.
      const bool first = device == card.functions.front();
      const std::string source =
          guest.slice ? *PassedDevices(guest).begin() : device->address.ToString();
      layout.endpoints.push_back({.host = device,
                                  .source = source,
                                  .name = EndpointName(guest, source),
                                  .parent = port,
                                  .address = GuestAddress(layout.bridges[port].bus, 0,
                                                          first ? 0 : device->address.function),
                                  .multifunction = first && card.functions.size() > 1,
                                  .link = Slower(LinkOf(guest.topology, *device), card.link)});
    }
  }
};

// One for each outermost switch of the host, as long as the driver's 16 numbers last.
void NumberCliques(const Topology& topology, Layout& layout) {
  constexpr size_t kCliques = 16;
  std::map<PciAddress, int> of_switch;
  for (Endpoint& endpoint : layout.endpoints) {
    const Device& device = *endpoint.host;
    if (device.kind != DeviceKind::kGpu || device.vendor_id != kVendorNvidia) continue;
    const std::vector<const Device*> switches = topology.SwitchesAbove(device);
    if (switches.empty()) continue;
    const PciAddress& outermost = switches.front()->address;
    if (of_switch.size() < kCliques) of_switch.emplace(outermost, of_switch.size());
    if (of_switch.contains(outermost)) endpoint.clique = of_switch.at(outermost);
  }
}

absl::Status CheckSlice(const Guest& guest) {
  if (guest.slice->plan.kind == Slice::Kind::kMig) {
    return Error(Reason::kWrongAllocationKind, "allocation ", Quote(guest.allocation_id),
                 " is a bare MIG slice, which VFIO cannot pass to a VM; allocate a MIG-backed vGPU "
                 "instead, or render it as CDI for a container");
  }
  if (!PassedDevices(guest).empty()) return absl::OkStatus();
  return Error(Reason::kAllocationWaiting, "the device of allocation ", Quote(guest.allocation_id),
               " does not exist yet; wait until the allocation is ready");
}

}  // namespace

std::vector<size_t> Layout::PathTo(const Endpoint& endpoint) const {
  std::vector<size_t> path = {endpoint.parent};
  while (bridges[path.back()].kind != BridgeKind::kExpander) {
    path.push_back(bridges[path.back()].parent);
  }
  std::reverse(path.begin(), path.end());
  return path;
}

std::string EndpointName(const Guest& guest, const std::string& source) {
  // A slice keeps its name when it migrates to another device.
  return "gpupart-" +
         (guest.slice ? "slice" : absl::StrReplaceAll(source, {{":", "-"}, {".", "-"}}));
}

bool IsMediated(const std::string& source) { return !PciAddress::Parse(source).ok(); }

absl::StatusOr<std::vector<const Device*>> DevicesOf(const Guest& guest) {
  if (guest.for_containers) {
    return Error(Reason::kWrongAllocationKind, "allocation ", Quote(guest.allocation_id),
                 " is for containers, so its GPUs are not on VFIO; render it as CDI");
  }
  std::set<PciAddress> functions(guest.functions.begin(), guest.functions.end());
  if (guest.slice) {
    RETURN_IF_ERROR(CheckSlice(guest));
    functions = {guest.slice->gpu};
  }
  if (functions.empty()) {
    return Error(Reason::kInvalidRequest, "allocation ", Quote(guest.allocation_id),
                 " has no PCI function to pass; render one that holds whole devices");
  }
  std::vector<const Device*> devices;
  for (const PciAddress& address : functions) {
    const Device* device = guest.topology.Find(address);
    if (device == nullptr) {
      return Error(Reason::kUnknownDevice, address,
                   " is not on this host's PCI bus; release the allocation and allocate again");
    }
    if (device->kind == DeviceKind::kBridge) {
      return Error(Reason::kInvalidRequest, address,
                   " is a bridge, which stays on the host; pass the devices below it");
    }
    devices.push_back(device);
  }
  return devices;
}

std::vector<int> HostNodesOf(const std::vector<const Device*>& devices) {
  std::set<int> nodes;
  for (const Device* device : devices) {
    if (device->numa_node >= 0) nodes.insert(device->numa_node);
  }
  return {nodes.begin(), nodes.end()};
}

absl::StatusOr<Layout> PlanLayout(const Guest& guest, const std::vector<const Device*>& devices,
                                  const std::map<int, int>& cell_of_node, BusesInUse buses) {
  const Topology& topology = guest.topology;
  // The last node gets the highest buses, so that the guest lists devices in the host's order.
  std::map<int, std::vector<Branch>, std::greater<>> roots_of_node;
  for (const Device* device : devices) Insert(topology, *device, roots_of_node[device->numa_node]);

  std::map<int, int> bus_of_node;
  for (auto& [node, roots] : roots_of_node) {
    for (Branch& root : roots) DropIdleSwitches(root, true);
    const int needed = 1 + BusesBelow(roots);
    const std::optional<int> bus = TakeBuses(buses, needed);
    if (!bus) {
      return Error(Reason::kDomainUnsuitable, "no bus numbers are left: the devices of host node ",
                   node, " need ", needed, " in a row, and of the ", kBusCount,
                   " the root bus needs ", buses.low, " and other expanders ", buses.others.count(),
                   "; remove unused PCI controllers from the domain, or pass fewer devices");
    }
    bus_of_node[node] = *bus;
  }

  Placer placer{guest};
  for (const auto& [node, bus] : bus_of_node) {
    const auto cell = cell_of_node.find(node);
    placer.AddExpander(bus, cell == cell_of_node.end() ? std::nullopt : std::optional(cell->second),
                       roots_of_node[node]);
  }
  if (guest.options.clique && !guest.slice) NumberCliques(topology, placer.layout);
  return std::move(placer.layout);
}

}  // namespace gpupart::guest

std::set<std::string> gpupart::PassedDevices(const Guest& guest) {
  if (guest.slice) {
    const SliceAccess& access = guest.slice->access;
    if (access.mediated) return {guest.slice->plan.mdev_uuid};
    if (access.vf) return {access.vf->ToString()};
    return {};
  }
  std::set<std::string> devices;
  for (const PciAddress& address : guest.functions) devices.insert(address.ToString());
  return devices;
}
