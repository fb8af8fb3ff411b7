#pragma once

#include <vector>

#include "gpupart/core/reports.h"
#include "gpupart/host/host_status.h"
#include "gpupart/resources/pkey/pkeys.h"

namespace gpupart {

// Whether tenants' NICs are kept apart. Asks the subnet manager, if there is one.
std::vector<HostCheck> CheckNetworks(Pkeys& pkeys, const HostStatus& host);

}  // namespace gpupart
