// What someone other than the daemon can do to a device's driver and group.

#include "description_keys.h"
#include "driver_core.h"
#include "gpupart/base/text.h"
#include "gpupart/sim/machine.h"
#include "layout.h"
#include "nvidia_driver.h"
#include "sysfs_tree.h"

namespace gpupart::sim {
namespace {

absl::Status TakeOffDriver(Transaction& files, const Device& device) {
  const std::string driver = DriverOf(files, device);
  if (driver.empty()) return absl::OkStatus();
  if (driver == kNvidiaDriver) SetPersistence(files, device, false);
  if (IsUsedByVm(files, device.name) ||
      (driver == kNvidiaDriver && HasNvidiaUsers(files, device))) {
    return Error(Reason::kDeviceHeld, device.name, " is in use; stop that first");
  }
  Unbind(files, device, driver);
  return absl::OkStatus();
}

}  // namespace

absl::Status Machine::Rebind(const PciAddress& address, const std::string& driver) const {
  RETURN_IF_ERROR(WithDevice(dir_, address, [&](Transaction& files, const Device& device) {
    if (driver != device.native_driver && !IsVfioDriver(driver) && driver != "none") {
      return Error(Reason::kInvalidRequest, device.name, " cannot have the driver ", Quote(driver),
                   "; give ", device.native_driver, ", vfio-pci or none");
    }
    return TakeOffDriver(files, device);
  }));
  return WithDevice(dir_, address, [&](Transaction& files, const Device& device) {
    SetOverride(files, device, IsVfioDriver(driver) ? driver : "\n");
    if (driver == "none") return absl::OkStatus();
    if (driver != device.native_driver && driver != kVfioDriver) LoadDriver(files, driver);
    AddDriver(files, driver);
    // It is not the daemon's doing, so the tenant's data reaching the host is no violation.
    if (DriverOf(files, device).empty()) AttachDriver(files, device, driver);
    return absl::OkStatus();
  });
}

absl::Status Machine::Regroup(const PciAddress& address, uint32_t group) const {
  RETURN_IF_ERROR(Rebind(address, "none"));
  std::string native_driver;
  RETURN_IF_ERROR(WithHardware(dir_, [&](Transaction& files) {
    ASSIGN_OR_RETURN(Device device, RequireDevice(files, address));
    native_driver = device.native_driver;
    if (device.spec.iommu_group == group) return absl::OkStatus();
    LeaveGroup(files, device);
    files.Remove(device.Attribute("iommu_group"));
    device.spec.iommu_group = group;
    SaveDevice(files, device);
    JoinGroup(files, device.name, device.path, group);
    return absl::OkStatus();
  }));
  return native_driver.empty() ? absl::OkStatus() : Rebind(address, native_driver);
}

std::map<uint32_t, uid_t> Machine::GroupOwners() const {
  return Observe(dir_, [](Transaction& files) {
    std::map<uint32_t, uid_t> owners;
    for (const std::string& name : files.List(layout::kGroupNodes)) {
      const std::optional<uint64_t> group = ParseDecimal(name, UINT32_MAX);
      if (group) owners[*group] = files.ReadNumber(layout::kNodeOwners + name);
    }
    return owners;
  });
}

}  // namespace gpupart::sim
