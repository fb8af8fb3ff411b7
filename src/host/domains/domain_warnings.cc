#include "gpupart/host/domains.h"
#include "gpupart/resources/kernel/huge_pages.h"

namespace gpupart {

FreeHugePages Domains::ReadFreeHugePages() const {
  FreeHugePages free{.default_page = DefaultHugePageSize(root)};
  for (const std::shared_ptr<const Parts> parts = gpus.Latest();
       const NumaNode& node : parts->topology->numa_nodes()) {
    for (const auto& [size, count] : FreeHugePagesOn(root, node.id))
      free.counts[{node.id, size}] = count;
  }
  return free;
}

std::vector<std::string> Domains::WarningsFor(const Allocation& allocation,
                                              const Topology& topology) const {
  const DomainObservationPtr listed = index.Latest();
  const std::optional<DomainStatus> status = listed->DomainOf(allocation);
  const Domain* domain = status ? listed->WithUuid(status->link.uuid) : nullptr;
  if (domain == nullptr) return {};
  return WarningsOn((domain->live ? domain->live : domain->stored)->placement,
                    domain->live.has_value(), allocation, topology);
}

std::vector<std::string> Domains::WarningsOn(const VmPlacement& placement, bool runs,
                                             const Allocation& allocation,
                                             const Topology& topology) const {
  std::vector<std::string> warnings = FindFarPins(placement, topology, allocation.Gpus());
  // A running domain has its pages already.
  if (!runs && !placement.huge_pages.empty()) {
    std::ranges::move(FindLackOfHugePages(placement.huge_pages, ReadFreeHugePages()),
                      std::back_inserter(warnings));
  }
  return warnings;
}

}  // namespace gpupart
