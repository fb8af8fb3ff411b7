#pragma once

#include <set>
#include <string>
#include <vector>

#include "gpupart/allocator/allocator.h"
#include "gpupart/core/records.h"
#include "gpupart/host/host_status.h"
#include "gpupart/topology/topology.h"

namespace gpupart {

struct SharedResource {
  enum class Kind { kSwitchUplink, kNumaNode, kDirectTranslation, kNic, kGpu };

  Kind kind;
  std::string name;
  std::set<std::string> allocation_ids;
};

// What the record has in common with other tenants, and with whoever has set a device up without
// gpupart. Allocations that name no tenant count as different tenants.
std::vector<SharedResource> SharedWithOthers(const HostStatus& host, const Allocation& record);

// Each GPU with each of its NICs, those in its own IOMMU group included.
std::vector<NicPair> AllNicPairs(const Topology& topology, const Allocation& record);

}  // namespace gpupart
