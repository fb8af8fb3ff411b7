#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gpupart/guest/guest.h"

// Where a VM's memory and vCPUs are on the host, and what is wrong with that. No I/O.
namespace gpupart {

// The huge pages of one size that a VM takes from some host nodes.
struct HugePageNeed {
  // Empty for any.
  std::set<int> nodes;
  // 0 for the host's default size.
  uint64_t page = 0;
  uint64_t bytes = 0;
};

struct VmPlacement {
  // The host nodes that hold its memory, and the host CPUs that run it. Absent if any may.
  std::optional<std::set<int>> memory_nodes;
  std::optional<std::set<int>> cpus;
  size_t cells = 0;
  std::vector<HugePageNeed> huge_pages;
};

struct FreeHugePages {
  uint64_t default_page = 0;
  // By host node and page size.
  std::map<std::pair<int, uint64_t>, uint64_t> counts;
};

// What the VM of RenderQemu, RenderCloudHypervisor or the example domain needs.
absl::StatusOr<std::vector<HugePageNeed>> HugePagesFor(const Guest& guest);

// These two give one sentence for each finding, with its remedy.
std::vector<std::string> FindFarPins(const VmPlacement& placement, const Topology& topology,
                                     const std::vector<PciAddress>& gpus);
std::vector<std::string> FindLackOfHugePages(const std::vector<HugePageNeed>& needs,
                                             const FreeHugePages& free);

}  // namespace gpupart
