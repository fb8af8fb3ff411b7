#pragma once

#include "gpupart/resources/kernel/kernel.h"

namespace gpupart {

// Kernel::RunProgram on the machine itself.
absl::StatusOr<ProgramResult> RunToCompletion(const std::string& path,
                                              const std::vector<std::string>& arguments);

}  // namespace gpupart
