#pragma once

#include <absl/status/status.h>

#include "gpupart/core/records.h"

namespace gpupart {

// Fails unless a VM can take the allocation's devices now.
absl::Status RefuseUnlessUsable(const Allocation& record);

}  // namespace gpupart
