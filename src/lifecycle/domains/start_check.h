#pragma once

#include "gpupart/store/records.h"

namespace gpupart {

// Fails unless a VM can take the allocation's devices now.
absl::Status RefuseUnlessUsable(const Record& record);

}  // namespace gpupart
