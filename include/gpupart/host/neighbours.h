#pragma once

#include <map>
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
  // Those that were left out too.
  size_t allocation_count = 0;
};

// Who uses each part of the host that tenants can have in common. `host` must outlive it.
class Neighbours {
 public:
  explicit Neighbours(const HostStatus& host);

  // What the record has in common with other tenants, and with whoever has set a device up without
  // gpupart. Allocations that name no tenant count as different tenants. The cost follows
  // `most_ids`, and not the number of allocations.
  std::vector<SharedResource> Of(const Allocation& record, size_t most_ids) const;

 private:
  struct Users {
    std::map<std::string, std::set<std::string>> ids_by_tenant;
    size_t count = 0;
    bool foreign = false;
  };

  const HostStatus& host_;
  std::map<std::pair<SharedResource::Kind, std::string>, Users> users_;
  std::set<std::string> direct_switches_;
};

// Each GPU with each of its NICs, those in its own IOMMU group included.
std::vector<NicPair> AllNicPairs(const Topology& topology, const Allocation& record);

}  // namespace gpupart
