#pragma once

#include <vector>

#include "gpupart/lifecycle/host_checks.h"

namespace gpupart {

// The functions whose configuration space CheckGpuDirect depends on.
std::vector<PciAddress> GpuDirectFunctions(const Topology& topology);

// One check for each GPU with the NIC that it has, or would get on an empty host: whether
// GPUDirect RDMA in a VM crosses their switch directly, and what is missing.
std::vector<HostCheck> CheckGpuDirect(const HostView& view, bool direct_translation);

}  // namespace gpupart
