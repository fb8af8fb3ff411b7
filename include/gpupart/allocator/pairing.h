#pragma once

#include <set>
#include <string>
#include <vector>

#include "gpupart/allocator/allocator.h"

// Chooses GPUs together with what surrounds them: their NICs and their PCIe switches.
namespace gpupart {

struct Surroundings {
  uint32_t nics_per_gpu = 0;
  // Nobody else may have a device under the same switches.
  bool exclusive_switches = false;
};

// As Choose, and with NICs. Asked for a count, it prefers GPUs that get a NIC on their own switch,
// and then on their own NUMA node.
//
// NICs are matched to all the host's GPUs at once, nearest pairs first. So a request never gets a
// NIC that another GPU is nearer to and would miss, and among equally near ones each GPU keeps the
// NIC that it would have on an empty host.
absl::StatusOr<Choice> ChooseWithSurroundings(const Supply& supply, const GpuRequest& request,
                                              const Surroundings& wanted);

// The first NIC of each GPU that would get one.
std::vector<NicPair> PairsOnEmptyHost(const Topology& topology);

// Refuses unless the NICs of `pairs` can be had.
absl::Status CheckNicsAreFree(const Supply& supply, const std::vector<NicPair>& pairs);

// Pairs NICs that someone else has chosen with these GPUs: evenly, and nearest first.
std::vector<NicPair> PairGiven(const Topology& topology, const std::vector<PciAddress>& gpus,
                               std::vector<PciAddress> nics);

// The outermost PCIe switches above a unit's subjects, by their upstream ports.
std::set<PciAddress> SwitchesOf(const Topology& topology, const Unit& unit);

}  // namespace gpupart
