#pragma once

#include "gpupart/resources/vfio/binding.h"

// What binding and resetting both use.
namespace gpupart {

// "<address> <what> (<the kernel's answer>)"
absl::Status DeviceFailure(const PciAddress& address, absl::string_view what,
                           const absl::Status& answer = absl::OkStatus());

// False for a function that has fallen off the bus.
bool Answers(Kernel& kernel, const PciAddress& address);

// Whether the GPU was found with no reset method enabled, as an adopted A100 is. That was part of
// its handover, and is not a set-up to go back to.
bool HadResetsSuppressed(const VfioFunction& function);

// Enables exactly these methods. Does nothing if they are absent or already enabled.
absl::Status SetResetMethods(Kernel& kernel, const PciAddress& address,
                             const std::optional<std::vector<std::string>>& methods);

}  // namespace gpupart
