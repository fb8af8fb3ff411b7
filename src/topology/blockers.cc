// Decides which devices can never be handed out, and says why.

#include <algorithm>

#include "gpupart/topology/topology.h"

namespace gpupart {
namespace {

// What stands against the device itself, whatever it shares a group with.
std::vector<Blocker> OwnBlockers(const Device& device, bool in_unit, FabricMode mode,
                                 const HostPolicy& policy) {
  std::vector<Blocker> blockers;
  const auto block = [&](Blocker::Cause cause, absl::string_view why) {
    blockers.push_back({cause, absl::StrCat(device.address.ToString(), " ", why)});
  };
  if (policy.reserved.contains(device.address)) {
    block(Blocker::kReserved, "is reserved in the config; remove it from \"reserved\" to offer it");
  }
  if (device.boot_vga) {
    block(Blocker::kBootConsole,
          "is the boot console; choose another primary display in the firmware");
  }
  if (device.kind == DeviceKind::kNvlinkManagement && mode != FabricMode::kWholeBoard) {
    block(Blocker::kNvlinkManagement,
          "is the NVLink management bridge, which Fabric Manager needs");
  }
  if (device.kind == DeviceKind::kNvSwitch && mode != FabricMode::kWholeBoard) {
    block(Blocker::kFabric, "is an NVSwitch, which a VM gets only in whole_board mode");
  }
  if (device.kind == DeviceKind::kNic && device.network_in_use) {
    block(Blocker::kHostNetwork, "carries the host's network");
  }
  if (!in_unit) return blockers;

  if (!device.iommu_group) {
    block(Blocker::kNoIommu,
          "has no IOMMU group, so the IOMMU is off; enable VT-d or AMD-Vi in the firmware and boot "
          "with intel_iommu=on iommu=pt");
  }
  if (device.kind == DeviceKind::kGpu && !device.can_reset) {
    block(Blocker::kNoReset, "cannot be reset, so it cannot be made clean between tenants");
  }
  if (device.enabled_vfs > 0) {
    block(Blocker::kHasVfs, "has virtual functions enabled; set its sriov_numvfs to 0");
  }
  return blockers;
}

bool HostNeeds(const Device& bystander) {
  if (bystander.kind == DeviceKind::kStorage || !bystander.blockers.empty()) return true;
  if (bystander.kind == DeviceKind::kNic) return false;
  return !bystander.driver.empty() && !IsVfioDriver(bystander.driver) &&
         bystander.driver != "pci-stub";
}

Blocker SharesGroup(const Device& gpu, const Device& bystander) {
  const char* noun = bystander.kind == DeviceKind::kStorage ? "storage controller" : "device";
  const std::string link = gpu.iommu_group && gpu.iommu_group == bystander.iommu_group
                               ? absl::StrCat("IOMMU group ", *gpu.iommu_group)
                               : "its card or an IOMMU group";
  return {Blocker::kSharesGroup,
          absl::StrCat(gpu.address.ToString(), " shares ", link, " with the host's ", noun, " ",
                       bystander.address.ToString(), " (",
                       bystander.driver.empty() ? bystander.model : bystander.driver,
                       "); move the GPU to another slot or enable ACS in the firmware")};
}

}  // namespace

void Topology::FindBlockers(const HostPolicy& policy) {
  for (Device& device : devices_) {
    const std::optional<size_t> unit = UnitOf(device.address);
    const bool travels =
        unit && !std::binary_search(units_[*unit].bystanders.begin(),
                                    units_[*unit].bystanders.end(), device.address);
    device.blockers = OwnBlockers(device, travels, fabric_mode_, policy);
  }
  for (Unit& unit : units_) {
    for (const PciAddress& address : unit.functions) {
      const Device& device = At(address);
      if (!std::binary_search(unit.bystanders.begin(), unit.bystanders.end(), address)) {
        unit.blockers.insert(unit.blockers.end(), device.blockers.begin(), device.blockers.end());
      } else if (HostNeeds(device)) {
        unit.blockers.push_back(SharesGroup(At(unit.gpus.front()), device));
      }
    }
    for (const PciAddress& gpu : unit.gpus) devices_[IndexOf(gpu)].blockers = unit.blockers;
  }
}

}  // namespace gpupart
