#pragma once

#include "gpupart/base/pci_address.h"
#include "gpupart/core/records.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/host_status.h"
#include "gpupart/resources/pci/versions.h"
#include "gpupart/store/event.h"
#include "gpupart/topology/network.h"
#include "gpupart/v1/host_service.pb.h"

// Turns the daemon's own types into the API's messages.
namespace gpupart {

// A function that is not on the host gets its address alone.
v1::Device DescribeDevice(const HostStatus& host, const PciAddress& address);
v1::GetTopologyResponse DescribeTopology(const HostStatus& host);

v1::Allocation DescribeAllocation(const HostStatus& host, const Allocation& record);

v1::Network DescribeNetwork(const Network& network);

// All but what the status does not know: name, version, simulated and ready.
v1::Host DescribeHost(const HostStatus& host);
v1::Versions DescribeVersions(const Versions& versions);
v1::ListPartitionsResponse DescribePartitions(const HostStatus& host);

v1::Check DescribeCheck(const HostCheck& check);
v1::Event DescribeEvent(const Event& event);

}  // namespace gpupart
