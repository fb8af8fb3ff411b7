#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "gpupart/base/fields.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/resources/gpu/vendor.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/nvidia/driver_gate.h"

// NVML, one short session per call: an open session holds up every unbind from NVIDIA's driver, and
// any call can hang. Call these only in a helper process.
//
// Errors: kUnsupported if the library is not installed, kHardwareFailed if the GPU is lost or
// broken, and kDriverUnavailable otherwise.
namespace gpupart {

struct NvmlAccess {
  // The library's file name or path; empty if NVML is turned off.
  std::string library;
  DriverGate gate;
  // For a call that only reads. If it has not ended this long after NVML has started, it gives way
  // as soon as an unbind is waiting, so that one GPU that hangs does not hold up the others. 0 is
  // never.
  int64_t give_way_ms = 0;
  // It then gives way even if nothing is waiting.
  bool gives_up = false;
  GPUPART_FIELDS(library, gate, give_way_ms, gives_up)
};

// An entry for each of `gpus`, from one session.
GpuReports QueryNvml(Kernel& kernel, const NvmlAccess& nvml, const std::vector<PciAddress>& gpus);

// Sets "ecc" or "dram_encryption", which takes effect at the next reset.
absl::Status SetLastingMode(Kernel& kernel, const NvmlAccess& nvml, const PciAddress& gpu,
                            const std::string& fact, bool enabled);

// How many GPUs NVML says that there are.
absl::StatusOr<uint32_t> CountNvmlGpus(Kernel& kernel, const NvmlAccess& nvml);

// Covers both nvidia-persistenced and the driver's own, older mode. Does nothing if the mode is
// already so, and reads the result back.
absl::Status SetPersistenceMode(Kernel& kernel, const NvmlAccess& nvml, const PciAddress& gpu,
                                bool enabled);

}  // namespace gpupart
