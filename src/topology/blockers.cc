// Decides which devices can never be handed out, and says why.

#include <algorithm>

#include "gpupart/topology/topology.h"

namespace gpupart {
namespace {

void Block(std::vector<Blocker>& blockers, const Device& device, Blocker::Cause cause,
           absl::string_view why) {
  blockers.push_back({cause, absl::StrCat(device.address.ToString(), " ", why)});
}

// A GPU's registers fill a BAR of some megabytes, and the window on its memory a far larger one.
constexpr uint64_t kSmallestRegisterBar = uint64_t{1} << 20;
constexpr uint64_t kSmallestMemoryBar = uint64_t{128} << 20;

// Names a BAR that has no address; empty if all have one.
std::string MissingBar(const Device& device) {
  const auto is_placed = [&](int index) {
    return std::ranges::count(device.bars, index, &Bar::index) > 0;
  };
  if (!device.unplaced_bars.empty()) return absl::StrCat("BAR ", device.unplaced_bars.front());
  for (const int index : device.capabilities.declared_bars) {
    if (!is_placed(index)) return absl::StrCat("BAR ", index);
  }
  // The kernel forgets a BAR that it could not place, so what is left has to tell.
  if (device.kind != DeviceKind::kGpu || device.bars.empty()) return "";
  const uint64_t largest = std::ranges::max(device.bars, {}, &Bar::size).size;
  if (largest < kSmallestRegisterBar) return "";
  if (largest < kSmallestMemoryBar) return "memory BAR";
  return device.vendor_id == kVendorNvidia && !is_placed(0) ? "register BAR" : "";
}

// What would make the kernel refuse the function to a VM, or leave the guest's driver without its
// memory. One that only shares a group with the VM's devices must merely be able to go on VFIO.
void AddVmObstacles(const Device& device, bool is_bystander, std::vector<Blocker>& blockers) {
  if (device.enabled_vfs > 0) {
    Block(blockers, device, Blocker::kHasVfs,
          "has virtual functions enabled; set its sriov_numvfs to 0");
  }
  if (device.denied_by_vfio) {
    Block(blockers, device, Blocker::kVfioRefuses,
          "is a model that vfio-pci refuses as unsafe; disable it in the firmware, or move the "
          "card out of its IOMMU group");
  }
  if (is_bystander) return;
  if (const std::string bar = MissingBar(device); !bar.empty()) {
    Block(blockers, device, Blocker::kBarUnassigned,
          absl::StrCat("has no address for its ", bar,
                       ", so no VM could use it; turn on Above 4G Decoding and enlarge the high "
                       "MMIO window in the firmware, or boot with pci=realloc"));
  }
  if (device.needs_direct_mapping) {
    Block(blockers, device, Blocker::kVfioRefuses,
          "is in an IOMMU group with memory that the firmware has reserved (RMRR), so the kernel "
          "gives it to no VM; update the firmware, or turn off its monitoring of this slot");
  }
  if (device.lacks_interrupt_remapping) {
    Block(blockers, device, Blocker::kVfioRefuses,
          "has no interrupt remapping, so VFIO gives it to no VM; turn that on in the firmware, "
          "and take intremap=off off the kernel command line");
  }
}

// What stands against the device itself, whatever it shares a group with.
std::vector<Blocker> OwnBlockers(const Device& device, bool in_unit, bool vgpu_board,
                                 FabricMode mode, const HostPolicy& policy) {
  std::vector<Blocker> blockers;
  if (policy.reserved.contains(device.address)) {
    Block(blockers, device, Blocker::kReserved,
          "is reserved in the config; remove it from \"reserved\" to offer it");
  }
  if (device.boot_vga) {
    Block(blockers, device, Blocker::kBootConsole,
          "is the boot console; choose another primary display in the firmware");
  }
  if (device.kind == DeviceKind::kNvlinkManagement && mode != FabricMode::kWholeBoard) {
    Block(blockers, device, Blocker::kNvlinkManagement,
          "is the NVLink management bridge, which Fabric Manager needs");
  }
  if (device.kind == DeviceKind::kNvSwitch && mode != FabricMode::kWholeBoard) {
    Block(blockers, device, Blocker::kFabric,
          "is an NVSwitch, which a VM gets only in whole_board mode");
  }
  if (!device.network_use.empty()) {
    Block(blockers, device, Blocker::kHostNetwork,
          absl::StrCat("carries the host's network: ", device.network_use));
  }
  if (!in_unit) return blockers;

  if (!device.iommu_group) {
    Block(blockers, device, Blocker::kNoIommu,
          "has no IOMMU group, so the IOMMU is off; enable VT-d or AMD-Vi in the firmware and boot "
          "with intel_iommu=on iommu=pt");
  }
  if (device.kind == DeviceKind::kGpu && !device.can_reset) {
    Block(blockers, device, Blocker::kNoReset,
          "cannot be reset, so it cannot be made clean between tenants");
  }
  if (vgpu_board) {
    Block(blockers, device, Blocker::kFabric,
          "is on a board whose Fabric Manager is in vGPU mode; ask for a vGPU");
  }
  AddVmObstacles(device, /*is_bystander=*/false, blockers);
  return blockers;
}

bool HostNeeds(const Device& bystander) {
  if (bystander.kind == DeviceKind::kStorage || !bystander.blockers.empty()) return true;
  if (bystander.kind == DeviceKind::kNic) return false;
  return IsHostDriver(bystander.driver) && bystander.driver != "pci-stub";
}

Blocker SharesGroup(const Device& subject, const Device& bystander) {
  const char* noun = bystander.kind == DeviceKind::kStorage ? "storage controller" : "device";
  const std::string link = subject.iommu_group && subject.iommu_group == bystander.iommu_group
                               ? absl::StrCat("IOMMU group ", *subject.iommu_group)
                               : "its card or an IOMMU group";
  return {Blocker::kSharesGroup,
          absl::StrCat(subject.address.ToString(), " shares ", link, " with the host's ", noun, " ",
                       bystander.address.ToString(), " (",
                       bystander.driver.empty() ? bystander.model : bystander.driver,
                       "); move the card to another slot or enable ACS in the firmware")};
}

// A VF reaches the same network as its card, which may be the host's own.
void AddNicBlockers(const Topology& topology, const Device& nic, const HostPolicy& policy,
                    std::vector<Blocker>& blockers) {
  if (const std::string why = WhyNotOffered(nic, policy); !why.empty()) {
    Block(blockers, nic, Blocker::kNotOffered, why);
  }
  if (!nic.physical_function) return;
  for (PciAddress port = nic.physical_function->Card(); port.function < 8; ++port.function) {
    const Device* card = topology.Find(port);
    if (card == nullptr || card->physical_function) continue;
    for (const Blocker& blocker : OwnBlockers(*card, false, false, FabricMode::kNone, policy)) {
      Block(blockers, nic, blocker.cause, "is a VF, and its card " + blocker.message);
    }
  }
}

}  // namespace

std::string WhyNotOffered(const PciFunction& nic, const HostPolicy& policy) {
  const bool listed = std::ranges::any_of(
      policy.nic_models, [&](const std::string& model) { return MatchesModel(nic, model); });
  if (!listed && (!policy.nic_models.empty() || !HasRdma(nic))) {
    return absl::StrCat(policy.nic_models.empty() ? "has no RDMA" : "is not in nics.models",
                        "; to offer it, list \"", nic.Ids(), "\" in nics.models");
  }
  if (policy.nic_vfs == nic.physical_function.has_value()) return "";
  return policy.nic_vfs
             ? "is a whole card, and nics.hand_out is \"vfs\"; make VFs with its sriov_numvfs"
             : "is a VF; set nics.hand_out to \"vfs\" to offer it";
}

void Topology::FindBlockers(const HostPolicy& policy) {
  for (Device& device : devices_) {
    const std::optional<size_t> unit = UnitOf(device.address);
    const bool travels =
        unit && !std::ranges::binary_search(units_[*unit].bystanders, device.address);
    const bool vgpu_board = vgpu_fabric_ && std::ranges::binary_search(board_gpus_, device.address);
    device.blockers = OwnBlockers(device, travels, vgpu_board, fabric_mode_, policy);
  }
  for (Unit& unit : units_) {
    for (const PciAddress& address : unit.functions) {
      const Device& device = At(address);
      if (!std::binary_search(unit.bystanders.begin(), unit.bystanders.end(), address)) {
        unit.blockers.insert(unit.blockers.end(), device.blockers.begin(), device.blockers.end());
      } else if (HostNeeds(device)) {
        unit.blockers.push_back(SharesGroup(At(unit.subjects().front()), device));
      } else {
        AddVmObstacles(device, /*is_bystander=*/true, unit.blockers);
      }
    }
    if (unit.gpus.empty()) {
      for (const PciAddress& nic : unit.nics) AddNicBlockers(*this, At(nic), policy, unit.blockers);
    }
    for (const PciAddress& each : unit.subjects()) devices_[IndexOf(each)].blockers = unit.blockers;
  }
}

}  // namespace gpupart
