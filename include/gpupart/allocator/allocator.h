#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpupart/base/fields.h"
#include "gpupart/base/status.h"
#include "gpupart/topology/partition.h"
#include "gpupart/topology/topology.h"

namespace gpupart {

// Whole GPUs: a count, or exactly these addresses, or exactly this partition.
struct GpuRequest {
  uint32_t count = 0;
  std::string model;
  // Sorted, with no duplicates.
  std::vector<PciAddress> addresses;
  std::optional<uint32_t> partition_id;
  std::optional<uint32_t> numa_node;

  friend bool operator==(const GpuRequest&, const GpuRequest&) = default;
  GPUPART_FIELDS(count, model, addresses, partition_id, numa_node)
};

// What keeps a unit from being allocated for now.
struct Obstacle {
  enum Kind { kAllocated, kQuarantined, kForeign, kCordoned, kHeld };
  Kind kind;
  // Continues "<address> is ...", and gives the remedy if there is one.
  std::string detail;
  // Who is in the way.
  ErrorDetails holder;
};

inline Mention MentionOf(const Obstacle& obstacle) { return {obstacle.detail, obstacle.holder}; }

// A host as the allocator sees it.
struct Supply {
  const Topology* topology = nullptr;
  // In shared mode: whether Fabric Manager answers, and its table in order of id.
  absl::Status fabric;
  std::vector<Partition> partitions;
  // By index of the unit.
  std::map<size_t, Obstacle> obstacles;
  // Sets of units that have direct links. An allocation keeps other tenants off the rest of a set.
  std::vector<std::set<size_t>> linked_units;
  // A count takes as many of these units as it can, before any other consideration.
  std::set<size_t> preferred;
};

struct NicPair {
  PciAddress gpu;
  // One of a unit's `nics`.
  PciAddress nic;

  friend auto operator<=>(const NicPair&, const NicPair&) = default;
};

struct Choice {
  // Those with GPUs, as indexes into Topology::units(), ascending.
  std::vector<size_t> units;
  std::optional<uint32_t> partition_id;
  std::string explanation;
  // The NICs that are units of their own.
  std::vector<NicPair> nics;
};

enum class Purpose {
  kPassthrough,
  // No driver changes, so what only rules out VFIO does not count.
  kFabricOnly,
};

// Picks whole units. The same input always gives the same answer.
//
// On a shared NVSwitch board it takes the partition that leaves the most large partitions free.
// Elsewhere it takes GPUs of one model: on the fewest NUMA nodes, then with the least total
// Distance between pairs, then parting the fewest free neighbours, then with the lowest addresses.
//
// A refusal tells "never" (FAILED_PRECONDITION) from "not now" (RESOURCE_EXHAUSTED), and names the
// GPUs that are in the way.
absl::StatusOr<Choice> Choose(const Supply& supply, const GpuRequest& request,
                              Purpose purpose = Purpose::kPassthrough);

struct Capacity {
  uint32_t gpu_count = 0;
  // How many requests of this size would succeed one after another: now, and on an empty host.
  uint32_t free = 0;
  uint32_t total = 0;
};

// One entry for each size that the host offers, smallest first.
std::vector<Capacity> CapacityBySize(const Supply& supply);

}  // namespace gpupart
