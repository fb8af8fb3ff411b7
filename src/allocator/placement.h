#pragma once

#include <optional>
#include <vector>

#include "gpupart/allocator/allocator.h"

// What the allocator's files share. The placement policies see only which units are usable, and not
// why.
namespace gpupart {

// By index of the unit.
using UnitMask = std::vector<bool>;

// The units that make up the partition exactly; nothing if it is unmapped or would split one.
std::optional<std::vector<size_t>> UnitsOfPartition(const Topology& topology,
                                                    const Partition& partition);

// The usable partition of `count` GPUs that leaves the most large ones free; lowest id on a tie.
std::optional<Choice> BestPartition(const Supply& supply, const UnitMask& usable, uint32_t count);

// The closest usable units of one model that hold exactly `count` GPUs.
std::optional<Choice> ClosestUnits(const Topology& topology, const UnitMask& usable,
                                   uint32_t count);

// A unit's blockers, without the VFs that its slices have brought and will take away.
std::vector<Blocker> LastingBlockers(const Supply& supply, size_t index);
inline bool IsOffered(const Supply& supply, size_t index) {
  return LastingBlockers(supply, index).empty();
}

// The first few, and how many more there are.
std::string ListSome(std::vector<std::string> items);
// One sentence for each distinct obstacle, naming all the devices that it affects.
std::string DescribeObstacles(const Supply& supply, const std::vector<size_t>& units);
absl::Status RefuseIfInTheWay(const Supply& supply, const std::vector<size_t>& units);

}  // namespace gpupart
