#pragma once

#include <optional>
#include <string>

#include "gpupart/lifecycle/host.h"

// What an operator does to devices rather than to allocations. `caller` is who asked, for the log.
namespace gpupart {

// Cordons the slot of a GPU or NIC, or without an address the host. Allocations are not touched.
absl::Status SetCordon(Host& host, std::optional<PciAddress> gpu, const std::string& reason,
                       const std::string& caller);
absl::Status LiftCordon(Host& host, std::optional<PciAddress> gpu, const std::string& caller);

// Finishes whatever a quarantine left undone, then takes the device's unit through a whole cycle:
// to VFIO, reset, back to its driver and, on the nvidia driver, a look through NVML. If all of that
// works the unit is free, and otherwise it is quarantined. Returns how each function was reset.
absl::StatusOr<UnitRecord> ResetDevice(Host& host, const PciAddress& address,
                                       const std::string& caller);

}  // namespace gpupart
