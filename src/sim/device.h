#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/sim/description.h"
#include "transaction.h"

namespace gpupart::sim {

inline constexpr char kNvidiaDriver[] = "nvidia";
// AMD's driver for SR-IOV, which makes its VFs when it loads and never drives them.
inline constexpr char kGimDriver[] = "gim";
inline constexpr char kVfioDriver[] = "vfio-pci";
inline constexpr uint16_t kNvidiaVendor = 0x10de;

// What does not change about a PCI function while the machine runs.
struct Device {
  // With its UUID and serial filled in. A loaded one has no `parent`.
  FunctionDescription spec;
  // Its address as sysfs spells it, and its folder there.
  std::string name;
  std::string path;
  // The host driver whose id table lists it; empty if there is none.
  std::string native_driver;
  // The N of /dev/nvidiaN or /dev/dri/cardN.
  uint32_t minor = 0;

  std::string Attribute(absl::string_view file) const { return absl::StrCat(path, "/", file); }
};

void SaveDevice(Transaction& files, const Device& device);
// `name` may be any text.
std::optional<Device> LoadDevice(const Transaction& files, const std::string& name);
// Those that the entries of a folder name, in address order.
std::vector<Device> LoadDevices(const Transaction& files, const std::string& folder);
absl::StatusOr<Device> RequireDevice(const Transaction& files, const PciAddress& address);
// The host as it booted.
absl::StatusOr<HostDescription> LoadHost(const Transaction& files);
// The same, parsed again only when it has changed. Null if it cannot be.
std::shared_ptr<const HostDescription> SharedHost(const Transaction& files);

bool IsGpu(const FunctionDescription& function);
bool IsNvidiaGpu(const FunctionDescription& function);
bool IsNvSwitch(const FunctionDescription& function);
bool IsNic(const FunctionDescription& function);
bool IsInfiniBand(const FunctionDescription& function);
std::string GpuUuid(const std::string& host_name, const FunctionDescription& function);
uint64_t CardSerial(const std::string& host_name, const FunctionDescription& function);
// That of a physical function's first port. Any further ports count up from it.
uint64_t CardGuid(const std::string& host_name, const FunctionDescription& function);

// vfio-pci or a variant of it.
bool IsVfioDriver(absl::string_view driver);
// Whether the driver uses the device for the host, which makes its group unfit for a VM.
bool IsHostDriver(absl::string_view driver);

// On the running kernel.
std::string RealDriverLink(const Device& device);
std::string DriverOf(const Transaction& files, const Device& device);
std::string OverrideOf(const Transaction& files, const Device& device);
bool IsDead(const Transaction& files, const Device& device);
bool IsUsedByVm(const Transaction& files, const std::string& name);
bool IsGroupUsedByVm(const Transaction& files, std::optional<uint32_t> group);
std::vector<Device> GroupMembers(const Transaction& files, uint32_t group);
bool IsViable(const Transaction& files, uint32_t group);
// The device file through which programs use it on this driver; empty if there is none.
std::string HostNode(const Device& device, absl::string_view driver);
std::string RenderNode(const Device& device);

void RecordViolation(Transaction& files, const std::string& what);

}  // namespace gpupart::sim
