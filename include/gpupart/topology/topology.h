#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "gpupart/topology/device.h"

namespace gpupart {

enum class FabricMode { kNone, kShared, kWholeBoard };

// What the operator decides about a host.
struct HostPolicy {
  // If absent, kShared on a host with NVSwitches and kNone elsewhere.
  std::optional<FabricMode> fabric_mode;
  std::set<PciAddress> reserved;
  // Fabric Manager is in vGPU mode. The board's FabricMode is then kShared.
  bool vgpu_fabric = false;
  // NICs are handed out as VFs rather than as whole cards.
  bool nic_vfs = false;
  // If not empty, the NICs that match one of these are offered, instead of those with RDMA.
  std::vector<std::string> nic_models;
};

// Why the NIC is not of a kind that is handed out; empty if it is.
std::string WhyNotOffered(const PciFunction& nic, const HostPolicy& policy);

// Where a device hangs, widest first: NUMA node, root bus, outermost and innermost PCIe switch. A
// device that is under no switch has its own address in those two places.
inline constexpr size_t kLocationLevels = 4;
using Location = std::array<std::string, kLocationLevels>;

// How many levels apart: 0 under one switch, up to 4 on different NUMA nodes.
int Distance(const Location& a, const Location& b);
inline constexpr int kSameSwitchTree = 1;
inline constexpr int kSameNumaNode = 3;

// The smallest set of functions that can change hands: one GPU or more, or else a NIC, with every
// endpoint of their IOMMU groups and every physical function of their cards. In whole-board mode
// the board with its NVSwitches is one unit.
struct Unit {
  std::vector<PciAddress> functions;
  std::vector<PciAddress> gpus;
  // One function for each NIC. Beside a GPU, only those of a kind that is handed out.
  std::vector<PciAddress> nics;
  // The functions that are no part of its subjects and come along only because they share a group.
  std::vector<PciAddress> bystanders;
  std::vector<int> groups;
  // That of its first subject.
  Location location;
  // Its GPUs are wired to NVSwitches.
  bool on_board = false;
  std::vector<Blocker> blockers;

  // What it is handed out for. Never empty.
  const std::vector<PciAddress>& subjects() const { return gpus.empty() ? nics : gpus; }
};

// The immutable graph of a host's PCI devices.
class Topology {
 public:
  Topology(std::vector<PciFunction> functions, std::vector<NumaNode> numa_nodes,
           const HostPolicy& policy);

  // Devices and groups are in address order. So are units, but those with GPUs come first.
  const std::vector<Device>& devices() const { return devices_; }
  const std::map<int, std::vector<PciAddress>>& groups() const { return groups_; }
  const std::vector<Unit>& units() const { return units_; }
  std::span<const Unit> gpu_units() const { return {units_.data(), gpu_units_}; }
  const std::vector<NumaNode>& numa_nodes() const { return numa_nodes_; }
  FabricMode fabric_mode() const { return fabric_mode_; }
  bool vgpu_fabric() const { return vgpu_fabric_; }

  // Null if there is no such device.
  const Device* Find(const PciAddress& address) const;
  // The device, which must exist.
  const Device& At(const PciAddress& address) const { return devices_.at(IndexOf(address)); }
  std::vector<PciAddress> AddressesOf(DeviceKind kind) const;
  // The index of the unit that holds the function.
  std::optional<size_t> UnitOf(const PciAddress& address) const;
  Location LocationOf(const PciAddress& address) const;
  // The bridges above a device, nearest first.
  std::vector<PciAddress> BridgesAbove(const PciAddress& address) const;
  // The upstream ports of the PCIe switches above a device, outermost first.
  std::vector<const Device*> SwitchesAbove(const Device& device) const;
  // The downstream ports on the path between two devices; none unless it turns in a switch.
  std::vector<PciAddress> PortsBetween(const PciAddress& a, const PciAddress& b) const;

  // The GPUs that are wired to NVSwitches; none in FabricMode::kNone.
  const std::vector<PciAddress>& board_gpus() const { return board_gpus_; }
  // Nothing without a board. Boards newer than this program are treated as Blackwell.
  std::optional<HgxGeneration> board_generation() const;

 private:
  size_t IndexOf(const PciAddress& address) const;
  std::vector<PciAddress> CardOf(const PciAddress& address) const;
  std::optional<PciAddress> FirstNicOfCard(const PciAddress& address) const;
  void ClassifyDevices();
  void InferPortTypes();
  void FindBoard(const HostPolicy& policy);
  void FormGpuUnits(const HostPolicy& policy);
  void FormNicUnits();
  void AddUnit(Unit unit, const std::set<PciAddress>& members);
  std::set<PciAddress> Closure(std::vector<PciAddress> pending) const;
  void FindBlockers(const HostPolicy& policy);

  std::vector<Device> devices_;
  std::vector<NumaNode> numa_nodes_;
  std::map<int, std::vector<PciAddress>> groups_;
  std::vector<Unit> units_;
  size_t gpu_units_ = 0;
  std::map<PciAddress, size_t> unit_of_;
  std::vector<PciAddress> board_gpus_;
  FabricMode fabric_mode_ = FabricMode::kNone;
  bool vgpu_fabric_ = false;
};

}  // namespace gpupart
