#pragma once

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "gpupart/allocator/allocator.h"

// What the allocator's files share. The placement policies see only which units are usable, and not
// why.
namespace gpupart {

// By index of the unit.
using UnitMask = std::vector<bool>;

// Indexes of units, ascending. A board's worth needs no allocation.
using UnitList = absl::InlinedVector<size_t, 8>;

inline bool NeedsPartition(const Topology& topology, const Unit& unit) {
  return unit.on_board && topology.fabric_mode() == FabricMode::kShared;
}

// A host without NUMA nodes has everything on node 0.
inline bool IsOnNode(const Device& device, std::optional<uint32_t> node) {
  return !node || static_cast<uint32_t>(std::max(device.numa_node, 0)) == *node;
}

// For units with GPUs.
bool SameModel(const Topology& topology, const Unit& a, const Unit& b);

struct UsablePartition {
  const Partition* partition;
  UnitList units;
};

// In order of id, those that are mapped and made up exactly of usable units.
std::vector<UsablePartition> UsablePartitions(const Supply& supply, const UnitMask& usable);

bool Overlap(const UnitList& a, const UnitList& b);

// The one of `count` GPUs that leaves the most large ones free; lowest id on a tie. Null if there
// is none of that size.
const UsablePartition* BestPartition(const std::vector<UsablePartition>& free, uint32_t count,
                                     const std::set<size_t>& preferred = {});
Choice ExplainPartition(const std::vector<UsablePartition>& free, const UsablePartition& best);

// The closest usable units of one model that hold exactly `count` GPUs.
std::optional<Choice> ClosestUnits(const Topology& topology, const UnitMask& usable, uint32_t count,
                                   const std::set<size_t>& preferred = {});
// How many times in a row ClosestUnits would succeed.
uint32_t CountClosestUnits(const Topology& topology, UnitMask usable, uint32_t count);

// A unit's blockers, without the VFs that its slices have brought and will take away.
std::vector<Blocker> LastingBlockers(const Supply& supply, size_t index);
inline bool IsOffered(const Supply& supply, size_t index) {
  return supply.topology->units()[index].blockers.empty() || LastingBlockers(supply, index).empty();
}

// The first few, and how many more there are.
std::string ListSome(std::vector<std::string> items);
// One sentence for each distinct obstacle, naming all the devices that it affects.
Mention DescribeObstacles(const Supply& supply, const std::vector<size_t>& units);
absl::Status RefuseIfInTheWay(const Supply& supply, const std::vector<size_t>& units);

}  // namespace gpupart
