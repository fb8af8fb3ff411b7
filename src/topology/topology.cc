#include "gpupart/topology/topology.h"

#include <algorithm>

namespace gpupart {

int Distance(const Location& a, const Location& b) {
  return static_cast<int>(a.end() - std::mismatch(a.begin(), a.end(), b.begin()).first);
}

Topology::Topology(std::vector<PciFunction> functions, std::vector<NumaNode> numa_nodes,
                   const HostPolicy& policy)
    : numa_nodes_(std::move(numa_nodes)) {
  devices_.reserve(functions.size());
  for (PciFunction& function : functions) devices_.push_back({std::move(function)});
  std::ranges::sort(devices_, {}, &Device::address);
  for (const Device& device : devices_) {
    if (device.iommu_group) groups_[*device.iommu_group].push_back(device.address);
  }
  ClassifyDevices();
  InferPortTypes();
  FindBoard(policy);
  FormGpuUnits(policy);
  FormNicUnits();
  FindBlockers(policy);
}

size_t Topology::IndexOf(const PciAddress& address) const {
  const auto found = std::ranges::lower_bound(devices_, address, {}, &Device::address);
  return found != devices_.end() && found->address == address ? found - devices_.begin()
                                                              : devices_.size();
}

const Device* Topology::Find(const PciAddress& address) const {
  const size_t index = IndexOf(address);
  return index < devices_.size() ? &devices_[index] : nullptr;
}

std::vector<PciAddress> Topology::AddressesOf(DeviceKind kind) const {
  std::vector<PciAddress> addresses;
  for (const Device& device : devices_) {
    if (device.kind == kind) addresses.push_back(device.address);
  }
  return addresses;
}

std::optional<size_t> Topology::UnitOf(const PciAddress& address) const {
  const auto found = unit_of_.find(address);
  if (found == unit_of_.end()) return std::nullopt;
  return found->second;
}

Location Topology::LocationOf(const PciAddress& address) const {
  const Device& device = At(address);
  std::vector<const Device*> switches = SwitchesAbove(device);
  if (switches.empty()) switches.push_back(&device);
  return {std::to_string(device.numa_node), device.root_bus, switches.front()->address.ToString(),
          switches.back()->address.ToString()};
}

std::vector<const Device*> Topology::SwitchesAbove(const Device& device) const {
  std::vector<const Device*> switches;
  for (const Device* above = &device; above != nullptr;
       above = above->parent ? Find(*above->parent) : nullptr) {
    if (above->capabilities.port_type == PortType::kSwitchUpstream) switches.push_back(above);
  }
  std::ranges::reverse(switches);
  return switches;
}

std::vector<PciAddress> Topology::BridgesAbove(const PciAddress& address) const {
  std::vector<PciAddress> bridges;
  for (std::optional<PciAddress> above = At(address).parent; above && Find(*above) != nullptr;
       above = At(*above).parent) {
    bridges.push_back(*above);
  }
  return bridges;
}

std::vector<PciAddress> Topology::PortsBetween(const PciAddress& a, const PciAddress& b) const {
  std::vector<PciAddress> ports = BridgesAbove(a);
  std::vector<PciAddress> others = BridgesAbove(b);
  PortType turn = PortType::kNone;
  for (; !ports.empty() && !others.empty() && ports.back() == others.back(); others.pop_back()) {
    turn = At(others.back()).capabilities.port_type;
    ports.pop_back();
  }
  if (turn != PortType::kSwitchUpstream) return {};
  ports.insert(ports.end(), others.begin(), others.end());
  std::erase_if(ports, [&](const PciAddress& bridge) {
    return At(bridge).capabilities.port_type != PortType::kSwitchDownstream;
  });
  std::sort(ports.begin(), ports.end());
  return ports;
}

std::optional<HgxGeneration> Topology::board_generation() const {
  if (board_gpus_.empty()) return std::nullopt;
  const Device& gpu = At(board_gpus_.front());
  return HgxGenerationOf(gpu.vendor_id, gpu.device_id).value_or(HgxGeneration::kBlackwell);
}

std::vector<PciAddress> Topology::CardOf(const PciAddress& address) const {
  if (At(address).physical_function) return {address};
  std::vector<PciAddress> card;
  for (PciAddress sibling = address.Card(); sibling.function < 8; ++sibling.function) {
    const Device* device = Find(sibling);
    if (device != nullptr && !device->physical_function) card.push_back(sibling);
  }
  return card;
}

std::optional<PciAddress> Topology::FirstNicOfCard(const PciAddress& address) const {
  for (const PciAddress& sibling : CardOf(address)) {
    if (At(sibling).kind == DeviceKind::kNic) return sibling;
  }
  return std::nullopt;
}

void Topology::ClassifyDevices() {
  for (Device& device : devices_) device.kind = Classify(device);
  // Only some of the management bridge's functions carry the mark.
  for (const Device& device : devices_) {
    if (!device.capabilities.management_mark) continue;
    for (const PciAddress& sibling : CardOf(device.address)) {
      devices_[IndexOf(sibling)].kind = DeviceKind::kNvlinkManagement;
    }
  }
}

// Without privileges the PCIe capability cannot be read, but ports alternate down the tree. A
// bridge's bus number is below its children's, so parents come first.
void Topology::InferPortTypes() {
  for (Device& device : devices_) {
    PortType& type = device.capabilities.port_type;
    if (device.class_id() != 0x0604 || type != PortType::kNone) continue;
    if (device.capabilities.extended_known) continue;
    const Device* parent = device.parent ? Find(*device.parent) : nullptr;
    if (parent == nullptr) {
      type = PortType::kRoot;
    } else if (parent->capabilities.port_type == PortType::kSwitchUpstream) {
      type = PortType::kSwitchDownstream;
    } else {
      type = PortType::kSwitchUpstream;
    }
  }
}

void Topology::FindBoard(const HostPolicy& policy) {
  std::vector<PciAddress> hgx_gpus;
  std::vector<PciAddress> nvidia_gpus;
  // Hopper and Ampere also come on four-GPU boards with no switch. Blackwell does not, and its
  // switches are not on the PCI bus.
  bool has_switches = !AddressesOf(DeviceKind::kNvSwitch).empty();
  for (const Device& device : devices_) {
    if (device.kind != DeviceKind::kGpu || device.vendor_id != kVendorNvidia) continue;
    if (device.class_id() == 0x0302) nvidia_gpus.push_back(device.address);
    const auto generation = HgxGenerationOf(device.vendor_id, device.device_id);
    if (generation) hgx_gpus.push_back(device.address);
    has_switches |= generation == HgxGeneration::kBlackwell;
  }
  const std::vector<PciAddress>& board = hgx_gpus.empty() ? nvidia_gpus : hgx_gpus;
  fabric_mode_ = policy.fabric_mode.value_or(has_switches && !board.empty() ? FabricMode::kShared
                                                                            : FabricMode::kNone);
  if (fabric_mode_ != FabricMode::kNone) board_gpus_ = board;
  vgpu_fabric_ = policy.vgpu_fabric && fabric_mode_ == FabricMode::kShared;
}

std::set<PciAddress> Topology::Closure(std::vector<PciAddress> pending) const {
  std::set<PciAddress> members;
  std::set<int> seen_groups;
  while (!pending.empty()) {
    const Device& device = At(pending.back());
    pending.pop_back();
    if (device.kind == DeviceKind::kBridge || !members.insert(device.address).second) continue;
    for (const PciAddress& sibling : CardOf(device.address)) pending.push_back(sibling);
    if (device.iommu_group && seen_groups.insert(*device.iommu_group).second) {
      for (const PciAddress& mate : groups_.at(*device.iommu_group)) pending.push_back(mate);
    }
  }
  return members;
}

void Topology::AddUnit(Unit unit, const std::set<PciAddress>& members) {
  std::set<int> groups;
  for (const PciAddress& address : members) {
    if (At(address).iommu_group) groups.insert(*At(address).iommu_group);
    unit_of_[address] = units_.size();
  }
  unit.functions.assign(members.begin(), members.end());
  unit.groups.assign(groups.begin(), groups.end());
  unit.location = LocationOf(unit.subjects().front());
  units_.push_back(std::move(unit));
}

void Topology::FormGpuUnits(const HostPolicy& policy) {
  std::set<PciAddress> whole_board;
  if (fabric_mode_ == FabricMode::kWholeBoard && !board_gpus_.empty()) {
    std::vector<PciAddress> parts = board_gpus_;
    for (const DeviceKind kind : {DeviceKind::kNvSwitch, DeviceKind::kNvlinkManagement}) {
      for (const PciAddress& address : AddressesOf(kind)) parts.push_back(address);
    }
    whole_board = Closure(parts);
  }

  for (const PciAddress& first_gpu : AddressesOf(DeviceKind::kGpu)) {
    if (unit_of_.contains(first_gpu)) continue;
    const bool is_board = whole_board.contains(first_gpu);
    const std::set<PciAddress> members = is_board ? whole_board : Closure({first_gpu});
    Unit unit;
    for (const PciAddress& address : members) {
      const Device& device = At(address);
      const bool part_of_gpu = std::ranges::any_of(CardOf(address), [&](const PciAddress& each) {
        return At(each).kind == DeviceKind::kGpu && At(each).vendor_id == device.vendor_id;
      });
      const bool part_of_board = is_board && (device.kind == DeviceKind::kNvSwitch ||
                                              device.kind == DeviceKind::kNvlinkManagement);
      if (device.kind == DeviceKind::kGpu) unit.gpus.push_back(address);
      if (FirstNicOfCard(address) == address && WhyNotOffered(device, policy).empty()) {
        unit.nics.push_back(address);
      }
      if (!part_of_gpu && !part_of_board) unit.bystanders.push_back(address);
      unit.on_board |= std::binary_search(board_gpus_.begin(), board_gpus_.end(), address);
    }
    AddUnit(std::move(unit), members);
  }
  gpu_units_ = units_.size();
}

void Topology::FormNicUnits() {
  for (const PciAddress& first_nic : AddressesOf(DeviceKind::kNic)) {
    if (unit_of_.contains(first_nic)) continue;
    const std::set<PciAddress> members = Closure({first_nic});
    Unit unit;
    for (const PciAddress& address : members) {
      const std::optional<PciAddress> nic = FirstNicOfCard(address);
      if (nic == address) unit.nics.push_back(address);
      // Storage can be a function of a NIC, and the host may have booted from it.
      if (!nic || At(address).kind == DeviceKind::kStorage) unit.bystanders.push_back(address);
    }
    AddUnit(std::move(unit), members);
  }
}

}  // namespace gpupart
