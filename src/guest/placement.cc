#include "gpupart/guest/placement.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "id_set.h"
#include "sizing.h"

namespace gpupart {
namespace {

std::string NodeWords(const std::set<int>& nodes) {
  if (nodes.empty()) return "the host";
  return absl::StrCat(nodes.size() == 1 ? "host node " : "host nodes ", absl::StrJoin(nodes, ", "));
}

}  // namespace

std::vector<std::string> FindFarPins(const VmPlacement& placement, const Topology& topology,
                                     const std::vector<PciAddress>& gpus) {
  std::map<int, std::vector<PciAddress>> gpus_of_node;
  for (const PciAddress& gpu : gpus) {
    const Device* device = topology.Find(gpu);
    if (device != nullptr && device->numa_node >= 0) gpus_of_node[device->numa_node].push_back(gpu);
  }
  std::vector<std::string> found;
  for (const auto& [node, own] : gpus_of_node) {
    const std::string far = absl::StrCat(", far from ", JoinAddresses(own), " on host node ", node);
    if (placement.memory_nodes && !placement.memory_nodes->contains(node)) {
      found.push_back(absl::StrCat("its memory is bound to ", NodeWords(*placement.memory_nodes),
                                   far, "; add that node in <numatune>, or remove the binding"));
    }
    const guest::IdSet near = guest::CpuSetOfNode(topology, node);
    if (placement.cpus && near.any() &&
        std::ranges::none_of(*placement.cpus, [&](int cpu) { return near[cpu]; })) {
      found.push_back(absl::StrCat("its vCPUs are pinned to other nodes", far,
                                   "; pin some to the CPUs ", guest::CpusOfNode(topology, node),
                                   ", or remove the pins"));
    }
  }
  if (found.empty() && gpus_of_node.size() > std::max<size_t>(placement.cells, 1)) {
    found.push_back(absl::StrCat("its GPUs are on ", gpus_of_node.size(),
                                 " host nodes and it has fewer NUMA cells, so the guest cannot "
                                 "tell which memory is near a GPU; give it a CPU socket for each "
                                 "node, and leave the placement to gpupart or write the cells"));
  }
  return found;
}

std::vector<std::string> FindLackOfHugePages(const std::vector<HugePageNeed>& needs,
                                             const FreeHugePages& free) {
  std::map<std::pair<std::set<int>, uint64_t>, uint64_t> pages;
  for (const HugePageNeed& need : needs) {
    const uint64_t page = need.page != 0 ? need.page : free.default_page;
    if (page != 0) pages[{need.nodes, page}] += (need.bytes + page - 1) / page;
  }
  std::vector<std::string> found;
  for (const auto& [key, needed] : pages) {
    const auto& [nodes, page] = key;
    uint64_t available = 0;
    for (const auto& [place, count] : free.counts) {
      if (place.second == page && (nodes.empty() || nodes.contains(place.first)))
        available += count;
    }
    if (available >= needed) continue;
    found.push_back(absl::StrCat(
        "it needs ", needed, " huge pages of ", page / guest::kMiB, " MiB on ", NodeWords(nodes),
        ", where ", available, " are free; raise /sys/devices/system/node/node",
        nodes.size() == 1 ? absl::StrCat(*nodes.begin()) : "N", "/hugepages/hugepages-",
        page / guest::kKiB, "kB/nr_hugepages by ", needed - available, ", or give it less memory"));
  }
  return found;
}

}  // namespace gpupart
