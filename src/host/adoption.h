#pragma once

#include <absl/status/status.h>

#include "gpupart/core/records.h"
#include "gpupart/host/host_status.h"

namespace gpupart {

// Fills in the extent and the units of an allocation of GPUs that someone else has set up. No I/O.
absl::Status PlanAdoption(const HostStatus& host, Allocation& record);

}  // namespace gpupart
