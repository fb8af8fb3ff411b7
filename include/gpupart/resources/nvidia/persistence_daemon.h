#pragma once

#include <absl/status/status.h>

#include <optional>

#include "gpupart/base/pci_address.h"
#include "gpupart/resources/kernel/kernel.h"

// nvidia-persistenced, which keeps GPUs open so that they need not start afresh for each program.
// It can block, so call these only in a helper process.
namespace gpupart {

// How often to try to put a GPU's persistence mode back, since nothing comes back to it later.
inline constexpr int kPersistenceTries = 3;

// Nothing if it is not running, or does not know the GPU.
std::optional<bool> PersistenceDaemonMode(Kernel& kernel, const PciAddress& gpu);
// Read the mode afterwards to see whether this worked.
void AskPersistenceDaemon(Kernel& kernel, const PciAddress& gpu, bool enabled);

// Has it close the GPU, which is all that an unbind needs: that ends the driver's own, older
// persistence mode by itself. NVML is left out, since its start would open every other GPU that has
// just been closed, at seconds for each.
absl::Status HavePersistenceDaemonLetGo(Kernel& kernel, const PciAddress& gpu);

}  // namespace gpupart
