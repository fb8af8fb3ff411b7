#include <absl/strings/str_cat.h>

#include "gpupart/base/pci_address.h"
#include "gpupart/core/records.h"
#include "gpupart/core/reports.h"
#include "gpupart/resources/gpu/identity.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/topology.h"

namespace gpupart {
namespace {

std::optional<Condition> FunctionMismatch(const Record& record, const FunctionRecord& function,
                                          const Parts& parts) {
  const auto degraded = [&](const char* reason, const std::string& what) {
    return Degraded(reason, absl::StrCat(function.address.ToString(), " ", what,
                                         "; stop the VM and run \"gpupartctl repair ", record.id,
                                         "\", or release the allocation"));
  };
  const Device* device = parts.topology->Find(function.address);
  const PartMatch match =
      device != nullptr ? ComparePart(function.part, parts.PartAt(*device)) : PartMatch::kDifferent;
  if (match == PartMatch::kDifferent) {
    if (const auto moved = parts.Locate(function.part)) {
      return degraded(condition::kDeviceMoved, "is now at " + moved->ToString());
    }
    return device == nullptr ? degraded(condition::kDeviceMissing, "has left the PCI bus")
                             : degraded(condition::kDeviceReplaced, "is now another part");
  }
  if (record.extent == Record::Extent::kWhole && device->iommu_group != function.iommu_group) {
    return degraded(condition::kDeviceMoved,
                    device->iommu_group
                        ? absl::StrCat("is now in IOMMU group ", *device->iommu_group)
                        : "no longer has an IOMMU group");
  }
  if (match == PartMatch::kUnconfirmed && record.boot_id != parts.boot_id) {
    return Waiting(
        condition::kIdentityUnconfirmed,
        absl::StrCat("NVML has not yet confirmed that ", function.address.ToString(),
                     " is the GPU it was before the reboot; if it cannot, accept it with "
                     "\"gpupartctl repair ",
                     record.id, "\""));
  }
  return std::nullopt;
}

}  // namespace

std::optional<Condition> FindMismatch(const Record& record, const Parts& parts) {
  std::optional<Condition> doubt;
  for (const UnitRecord& unit : record.units) {
    for (const FunctionRecord& function : unit.functions) {
      std::optional<Condition> found = FunctionMismatch(record, function, parts);
      if (found && found->type == Condition::Type::kDegraded) return found;
      if (!doubt) doubt = std::move(found);
    }
    const PciAddress subject = unit.Lead().address;
    const std::optional<size_t> index = parts.topology->UnitOf(subject);
    if (record.extent == Record::Extent::kWhole &&
        (!index || parts.topology->units()[*index].functions.size() != unit.functions.size())) {
      return Degraded(condition::kDeviceMoved,
                      absl::StrCat("other functions now belong with ", subject.ToString(),
                                   "; stop the VM and run \"gpupartctl repair ", record.id, "\""));
    }
  }
  return doubt;
}

PartIdentity Parts::PartAt(const Device& device) const {
  const auto found = gpu_parts.find(device.address);
  if (found != gpu_parts.end()) return found->second;
  const bool nic_card = device.kind == DeviceKind::kNic && !device.physical_function;
  return {device.Ids(), nic_card ? device.capabilities.serial : ""};
}

std::optional<uint32_t> Parts::ModuleAt(const PciAddress& address) const {
  const auto found = modules.ids.find(address);
  if (found == modules.ids.end()) return std::nullopt;
  return found->second;
}

std::optional<PciAddress> Parts::Locate(const PartIdentity& part) const {
  for (const auto& [address, present] : gpu_parts) {
    if (ComparePart(part, present) == PartMatch::kSame) return address;
  }
  // Some makers give every card the same serial number.
  std::vector<PciAddress> nics;
  for (const Unit& unit : topology->units()) {
    for (const PciAddress& nic : unit.nics) {
      if (!part.serial.empty() && part == PartAt(topology->At(nic))) nics.push_back(nic);
    }
  }
  if (nics.size() == 1) return nics.front();
  return std::nullopt;
}

}  // namespace gpupart
