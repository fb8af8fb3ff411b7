#include "gpupart/resources/gpu/links.h"

#include <algorithm>
#include <iterator>

#include "gpupart/topology/device.h"

namespace gpupart {
namespace {

bool AreLinked(const GpuNote& a, const GpuNote& b, const Topology& topology,
               const std::vector<GpuVendor*>& vendors) {
  const Device& first = topology.At(a.address);
  const GpuVendor* vendor = VendorOf(vendors, first);
  return (a.nvlink_peers && a.nvlink_peers->contains(b.address)) ||
         (!a.hive.empty() && a.hive == b.hive) ||
         (first.Ids() == topology.At(b.address).Ids() && vendor != nullptr &&
          vendor->IsAssumedLinked(a, first));
}

}  // namespace

std::vector<LinkSet> FindLinkSets(const GpuNotes& notes, const Topology& topology,
                                  const std::vector<GpuVendor*>& vendors) {
  std::vector<const GpuNote*> left;
  for (const GpuNote& note : notes.gpus) {
    // Fabric Manager parts those, or they go together anyway.
    if (!std::ranges::binary_search(topology.board_gpus(), note.address)) left.push_back(&note);
  }
  std::vector<LinkSet> sets;
  while (!left.empty()) {
    std::vector<const GpuNote*> members = {left.front()};
    left.erase(left.begin());
    for (size_t next = 0; next < members.size(); ++next) {
      const GpuNote& member = *members[next];
      const auto linked = std::ranges::stable_partition(left, [&](const GpuNote* other) {
        return !AreLinked(member, *other, topology, vendors) &&
               !AreLinked(*other, member, topology, vendors);
      });
      std::ranges::copy(linked, std::back_inserter(members));
      left.erase(linked.begin(), linked.end());
    }
    if (members.size() == 1) continue;
    LinkSet& set = sets.emplace_back();
    for (const GpuNote* member : members) set.gpus.push_back(member->address);
    std::ranges::sort(set.gpus);
    const GpuVendor* vendor = VendorOf(vendors, topology.At(set.gpus.front()));
    set.shares_reset = vendor != nullptr && vendor->LinksShareReset();
  }
  return sets;
}

}  // namespace gpupart
