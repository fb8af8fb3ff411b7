#pragma once

#include <cstdint>
#include <string>

#include "gpupart/resources/kernel/kernel.h"

// Kernel::ReadVf and Kernel::SetVf on the running kernel.
namespace gpupart {

absl::StatusOr<VfConfig> ReadVfOverNetlink(const std::string& interface, uint32_t vf);
absl::Status SetVfOverNetlink(const std::string& interface, uint32_t vf, VfSetting setting,
                              uint64_t value);

}  // namespace gpupart
