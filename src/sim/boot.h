#pragma once

#include "gpupart/sim/description.h"
#include "transaction.h"

namespace gpupart::sim {

// Replaces the machine's tree and state with those of `host` just after it has started. On a real
// kernel there is only the state.
absl::Status Boot(Transaction& files, const HostDescription& host, bool real_kernel);

}  // namespace gpupart::sim
