#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>

#include "gpupart/base/pci_address.h"
#include "gpupart/resources/kernel/kernel.h"

namespace gpupart {

// Kernel::OpenRegisters on the tree under `root`.
absl::StatusOr<RegisterReader> OpenRegistersThroughVfio(const std::string& root,
                                                        const PciAddress& address, uint64_t bytes);

}  // namespace gpupart
