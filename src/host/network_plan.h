#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "gpupart/allocator/allocator.h"
#include "gpupart/core/records.h"
#include "gpupart/host/host_status.h"
#include "gpupart/host/terms.h"
#include "gpupart/topology/network.h"
#include "gpupart/topology/topology.h"

// Decides which network an allocation's NICs go into. No I/O.
namespace gpupart {

// The one that the request names, or else the tenant's in the config; perhaps neither. An adoption
// has only the one that it names. Refuses a key that is not the tenant's to use.
absl::StatusOr<std::optional<Network>> ChooseNetwork(const HostStatus& host,
                                                     const AllocationRequest& request);

// Keeps the NICs of the other link layer from being chosen.
absl::StatusOr<Supply> SupplyInNetwork(Supply supply, const std::optional<Network>& network,
                                       uint32_t nics_per_gpu);

// Gives each of the record's units that has a NIC a membership, with the ports that it had in
// `before` if it is the same part.
void SetMemberships(Record& record, const Topology& topology, const std::optional<Network>& network,
                    const std::vector<UnitRecord>& before = {});

// Refuses a new allocation whose NICs would not be isolated, or whose network has no NIC.
absl::Status CheckIsolation(const HostStatus& host, const Allocation& record);

// Whether one of the record's units has a NIC of a kind that is handed out.
bool HasNics(const Topology& topology, const Allocation& record);

}  // namespace gpupart
