#pragma once

#include <optional>
#include <vector>

#include "gpupart/allocator/allocator.h"

// The two placement policies. Both see only which units are usable, and not why.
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

}  // namespace gpupart
