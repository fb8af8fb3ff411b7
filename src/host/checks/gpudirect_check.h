#pragma once

#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/host_status.h"
#include "gpupart/topology/topology.h"

namespace gpupart {

// The functions whose configuration space CheckGpuDirect depends on.
std::vector<PciAddress> GpuDirectFunctions(const Topology& topology);

// One check for each GPU with the NIC that it has, or would get on an empty host: whether
// GPUDirect RDMA in a VM crosses their switch directly, and what is missing.
std::vector<HostCheck> CheckGpuDirect(const HostStatus& host, bool direct_translation);

}  // namespace gpupart
