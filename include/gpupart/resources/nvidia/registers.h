#pragma once

#include <absl/status/statusor.h>

#include <cstdint>

#include "gpupart/base/pci_address.h"
#include "gpupart/resources/gpu/vendor.h"
#include "gpupart/resources/kernel/kernel.h"

namespace gpupart {

// Reads the few registers of BAR0 that tell what NVML cannot. The offsets and the device ids are
// those of NVIDIA's gpu-admin-tools v2025.10.20, and have not been tried on a real GPU.

bool HasKnownRegisters(uint16_t device_id);

// Waits a few seconds for the firmware to boot and for the memory to be cleared. Call it only in a
// helper process that has the GPU's VFIO group open.
absl::StatusOr<RegisterReading> ReadGpuRegisters(Kernel& kernel, const PciAddress& gpu,
                                                 uint16_t device_id);

}  // namespace gpupart
