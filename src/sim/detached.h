#pragma once

#include <functional>

#include "gpupart/base/status.h"

namespace gpupart::sim {

// Runs `work` in a process that outlives the caller and its process group, and waits for its
// result. That process has the caller's descriptors, apart from the three standard ones, so locks
// stay held as they do in a process that is stuck in the kernel.
absl::StatusOr<int> RunDetached(const std::function<int()>& work);

}  // namespace gpupart::sim
