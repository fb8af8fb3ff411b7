#pragma once

#include "gpupart/core/records.h"
#include "gpupart/host/host_status.h"

namespace gpupart {

// How well `planned` suits the host that it was planned on; see allocator/fit.h. An allocation that
// the host has already scores 1, since repeating it takes nothing more.
double FitScore(const HostStatus& before, const Allocation& planned);

}  // namespace gpupart
