#pragma once

#include <absl/status/statusor.h>

#include <array>
#include <cstddef>

#include "gpupart/allocator/slice_menu.h"
#include "gpupart/allocator/slices.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/records.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/faults.h"
#include "gpupart/host/host_status.h"
#include "gpupart/host/migration.h"
#include "gpupart/resources/pci/versions.h"
#include "gpupart/store/event.h"
#include "gpupart/topology/network.h"
#include "gpupart/topology/slice.h"
#include "gpupart/v1/host_service.pb.h"

// Turns the daemon's own types into the API's messages.
namespace gpupart {

// A page ends once it has this much, which leaves room for one more entry below 3 MiB.
inline constexpr size_t kFullPageBytes = 5 << 19;

// `values` follows the order of the daemon's enum.
template <typename Enum, typename Value, size_t N>
Value Translate(Enum from, const Value (&values)[N]) {
  return std::to_array(values).at(static_cast<size_t>(from));
}

// All but what the status does not know: name, version, simulated and ready.
v1::Host DescribeHost(const HostStatus& host);
v1::Versions DescribeVersions(const Versions& versions);
v1::ListPartitionsResponse DescribePartitions(const HostStatus& host);
v1::Check DescribeCheck(const HostCheck& check);
v1::Event DescribeEvent(const Event& event);

// In device_responses.cc:

v1::DeviceKind DescribeKind(DeviceKind kind);
// A function that is not on the host gets its address alone.
v1::Device DescribeDevice(const HostStatus& host, const PciAddress& address);
v1::Device DescribeLost(const HostStatus& host, const LostDevice& lost);
// A part that has left its address is described from the record, never as the part that is there.
v1::Device DescribeMember(const HostStatus& host, const Allocation& record,
                          const FunctionRecord& function);
v1::GpuCounts CountGpus(const HostStatus& host);
v1::GetTopologyResponse DescribeTopology(const HostStatus& host);

// In allocation_responses.cc:

// Without its domain and what it shares.
v1::Allocation DescribeAllocation(const HostStatus& host, const Allocation& record);
v1::Network DescribeNetwork(const Network& network);
v1::MigrationPlan DescribePlan(const Allocation& record, const MigrationTerms& terms);

// In slice_responses.cc:

v1::Isolation DescribeIsolation(Isolation isolation);
v1::Scheduler DescribeScheduler(const Scheduler& scheduler);
v1::Offer DescribeOffer(const SliceOffer& offer);
v1::SliceMenu DescribeMenu(const SliceMenu& menu);
// The record must have a slice.
v1::Slice DescribeSlice(const Allocation& record);

}  // namespace gpupart
