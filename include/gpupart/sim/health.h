#pragma once

#include <cstdint>
#include <string>

#include "gpupart/sim/machine.h"

// Makes a simulated machine show the signs of a fault. They last until it reboots. See also
// Machine::SetDeviceDead.
namespace gpupart::sim {

// Appends one record to the kernel's log. Newlines are escaped as the kernel does it.
absl::Status WriteKernelLog(const Machine& machine, const std::string& text);

// Logs the code as NVIDIA's drivers do, with a typical text if `text` is empty. This works whatever
// driver the device is on, although a real host sees neither from a device on VFIO.
absl::Status InjectXid(const Machine& machine, const PciAddress& gpu, uint32_t xid,
                       const std::string& text = "");
absl::Status InjectSxid(const Machine& machine, const PciAddress& nvswitch, uint32_t sxid,
                        const std::string& text = "");

enum class AerSeverity { kCorrectable, kNonFatal, kFatal };
// The device may be a port.
absl::Status InjectAer(const Machine& machine, const PciAddress& address, AerSeverity severity,
                       uint64_t count = 1);

// Retrains the device's link to this many lanes.
absl::Status SetLinkWidth(const Machine& machine, const PciAddress& address, uint32_t lanes);

// Takes the device out of the list of PCI devices, as a surprise removal does, or puts it back.
absl::Status SetDeviceUnplugged(const Machine& machine, const PciAddress& address, bool unplugged);

// What NVML says about bad rows of the GPU's memory. Resets do not change it.
enum class RowRemap { kNone, kPending, kFailed };
absl::Status SetRowRemap(const Machine& machine, const PciAddress& gpu, RowRemap state);

// Takes one NVLink of a board's GPU down. A reset cures kUntilReset, and not kLasting.
enum class NvlinkFault { kNone, kUntilReset, kLasting };
absl::Status SetNvlinkFault(const Machine& machine, const PciAddress& gpu, NvlinkFault fault);

// Adds to a counter of amdgpu's, and logs nothing. `kind` is "ce", "de" or "ue". The counters go
// when the GPU leaves the driver.
absl::Status InjectRas(const Machine& machine, const PciAddress& gpu, const std::string& kind,
                       uint64_t count = 1);

}  // namespace gpupart::sim
