#pragma once

#include <absl/status/status.h>

#include <functional>
#include <optional>

#include "gpupart/base/pci_address.h"
#include "gpupart/resources/kernel/kernel.h"

// nvidia-persistenced, which keeps GPUs open so that they need not start afresh for each program.
// It can block, so call whatever takes a Kernel only in a helper process.
namespace gpupart {

// Nothing if it is not running, or does not know the GPU.
std::optional<bool> PersistenceDaemonMode(Kernel& kernel, const PciAddress& gpu);
// Read the mode afterwards to see whether this worked.
void AskPersistenceDaemon(Kernel& kernel, const PciAddress& gpu, bool enabled);

// Has it close the GPU, which is all that an unbind needs: that ends the driver's own, older
// persistence mode by itself. NVML is left out, since its start would open every other GPU that has
// just been closed, at seconds for each.
absl::Status HavePersistenceDaemonLetGo(Kernel& kernel, const PciAddress& gpu);

// Calls `restore`, which puts a GPU's persistence mode back, a few times if need be: nothing comes
// back to it later. Fails only for a fault of the hardware or a look that failed, since a sound GPU
// works without the mode and only opens more slowly.
absl::Status RestorePersistence(const std::function<absl::Status()>& restore);

}  // namespace gpupart
