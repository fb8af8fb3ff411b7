#pragma once

#include "gpupart/lifecycle/host.h"

// Looks after allocations that are ready. A VM may be running on them, so nothing here unbinds or
// resets: what cannot be mended safely becomes a condition.
namespace gpupart {

// Whether MendDrift has anything to do. Quick.
bool HasDrifted(Host& host, const Sight& sight, const Record& record);

// Also notes a VM's first use, and releases the allocation if its ttl ran out before that.
absl::Status MendDrift(Host& host, Lease& lease);

}  // namespace gpupart
