#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <bitset>
#include <set>
#include <string>
#include <vector>

#include "gpupart/topology/topology.h"

// Sets of CPUs or NUMA nodes, and the lists in which libvirt and sysfs write them.
namespace gpupart::guest {

inline constexpr size_t kMaxIds = 8192;
using IdSet = std::bitset<kMaxIds>;

// Reads a list such as "0-7,^3,16". Fails with kDomainUnsuitable.
absl::StatusOr<IdSet> ParseIdSet(absl::string_view list);
std::set<int> IdsOf(const IdSet& set);
// As "0-7,16". The ids must be ascending.
std::string IdList(const std::vector<int>& ids);

// As "0-55,112-167"; empty if the node has no CPUs or is unknown.
std::string CpusOfNode(const Topology& topology, int node);
IdSet CpuSetOfNode(const Topology& topology, int node);

}  // namespace gpupart::guest
