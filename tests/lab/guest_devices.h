#pragma once

#include <map>
#include <string>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/base/unique_fd.h"

// The guest's devices as its kernel shows them, read without any of the daemon's code.
namespace gpupart::lab {

std::string SysfsPath(const PciAddress& device, absl::string_view attribute);

// Empty if it has none.
std::string DriverOf(const PciAddress& device);

// /dev/vfio/<group>, whether or not it exists.
std::string GroupNodeOf(const PciAddress& device);

// Its node in /dev/vfio/devices; empty if it is not on VFIO.
std::string DeviceNodeOf(const PciAddress& device);

// The driver, override and reset methods of every function, by address.
std::map<std::string, std::string> DeviceSettings();

// The N of /dev/nvidiaN. Fails unless the nvidia driver has the GPU.
absl::StatusOr<int> MinorOf(const PciAddress& gpu);
absl::StatusOr<UniqueFd> OpenOnHost(const PciAddress& gpu);

// Keeps a file open where no scan of /proc finds it, as a user inside the kernel does, until the
// returned descriptor is closed.
absl::StatusOr<UniqueFd> Hide(UniqueFd file);
// The same for a GPU on the host, whose unbind then hangs.
absl::StatusOr<UniqueFd> HoldUnseen(const PciAddress& gpu);

// What the nvidia driver does when it is offered a GPU.
enum class ProbeMode { kAccept, kWait, kRefuse };
absl::Status SetProbeMode(ProbeMode mode);

}  // namespace gpupart::lab
