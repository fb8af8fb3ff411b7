#include "gpupart/allocator/pairing.h"

#include <algorithm>

#include "gpupart/base/text.h"
#include "nic_matching.h"
#include "placement.h"

namespace gpupart {
namespace {

int DistanceOf(const Topology& topology, const NicPair& pair) {
  return Distance(LocationOf(topology, pair.gpu), LocationOf(topology, pair.nic));
}

Supply AwayFromOthers(Supply supply) {
  const Topology& topology = *supply.topology;
  std::map<PciAddress, PciAddress> users;
  for (const auto& [index, obstacle] : supply.obstacles) {
    if (obstacle.kind != Obstacle::kAllocated && obstacle.kind != Obstacle::kForeign) continue;
    const Unit& unit = topology.units()[index];
    for (const PciAddress& port : SwitchesOf(topology, unit)) {
      users.emplace(port, unit.subjects().front());
    }
  }
  for (size_t index = 0; index < topology.units().size(); ++index) {
    for (const PciAddress& port : SwitchesOf(topology, topology.units()[index])) {
      if (!users.contains(port)) continue;
      supply.obstacles.emplace(
          index, Obstacle{Obstacle::kAllocated,
                          absl::StrCat("under one PCIe switch with ", users.at(port).ToString(),
                                       ", which is in use")});
    }
  }
  return supply;
}

std::set<PciAddress> GpusIn(const Topology& topology, const std::vector<size_t>& units) {
  std::set<PciAddress> gpus;
  for (const size_t index : units) {
    gpus.insert(topology.units()[index].gpus.begin(), topology.units()[index].gpus.end());
  }
  return gpus;
}

bool IsServed(const NicMatching& matching, const std::vector<NicPair>& pairs,
              const PciAddress& gpu) {
  return std::ranges::count(pairs, gpu, &NicPair::gpu) >= matching.Needs(gpu);
}

std::string ExplainPairs(const Topology& topology, const std::vector<NicPair>& pairs) {
  int widest = 0;
  for (const NicPair& pair : pairs) widest = std::max(widest, DistanceOf(topology, pair));
  if (widest <= kSameSwitchTree) return " Each NIC shares a PCIe switch with its GPU.";
  return absl::StrCat(widest <= kSameNumaNode ? " A NIC shares only a NUMA node with its GPU"
                                              : " A NIC is on another NUMA node than its GPU",
                      ", since no nearer one is free, so NCCL will not use GPUDirect RDMA there.");
}

std::optional<Choice> WithNics(const Topology& topology, const NicMatching& matching,
                               absl::StatusOr<Choice> choice) {
  if (!choice.ok()) return std::nullopt;
  const std::set<PciAddress> gpus = GpusIn(topology, choice->units);
  choice->nics = matching.For(gpus);
  for (const PciAddress& gpu : gpus) {
    if (!IsServed(matching, choice->nics, gpu)) return std::nullopt;
  }
  choice->explanation += ExplainPairs(topology, choice->nics);
  return *std::move(choice);
}

std::optional<Choice> SearchWithNics(const Supply& supply, const GpuRequest& request,
                                     uint32_t per_gpu) {
  const Topology& topology = *supply.topology;
  const NicMatching matching(supply, per_gpu);
  std::vector<size_t> free;
  for (size_t index = 0; index < topology.gpu_units().size(); ++index) {
    if (!supply.obstacles.contains(index)) free.push_back(index);
  }
  const std::vector<NicPair> for_all = matching.For(GpusIn(topology, free));
  for (const int farthest : {kSameSwitchTree, kSameNumaNode, static_cast<int>(kLocationLevels)}) {
    std::vector<NicPair> near = for_all;
    std::erase_if(near, [&](const NicPair& pair) { return DistanceOf(topology, pair) > farthest; });
    Supply served = supply;
    for (const size_t index : free) {
      for (const PciAddress& gpu : topology.units()[index].gpus) {
        if (!IsServed(matching, near, gpu)) served.obstacles[index] = {Obstacle::kAllocated};
      }
    }
    if (auto choice = WithNics(topology, matching, Choose(served, request))) return choice;
  }
  return WithNics(topology, matching, Choose(supply, request));
}

absl::Status RefuseForNics(const Supply& supply, const GpuRequest& request, uint32_t per_gpu) {
  const Topology& topology = *supply.topology;
  std::vector<size_t> offered;
  std::vector<std::string> blocked;
  std::vector<std::string> of_another_kind;
  for (size_t index = topology.gpu_units().size(); index < topology.units().size(); ++index) {
    const std::vector<Blocker>& blockers = topology.units()[index].blockers;
    if (blockers.empty()) {
      offered.push_back(index);
    } else {
      (blockers.back().cause == Blocker::kNotOffered ? of_another_kind : blocked)
          .push_back(blockers.back().message);
    }
  }
  const std::string wanted = Count(per_gpu, "NIC") + " for each GPU";
  if (SearchWithNics({&topology, supply.fabric, supply.partitions}, request, per_gpu)) {
    return Error(
        Reason::kNoCapacity, "no room for ", wanted,
        " now, without taking another GPU's own; release an allocation or use another host. ",
        DescribeObstacles(supply, offered));
  }
  blocked.insert(blocked.end(), of_another_kind.begin(), of_another_kind.end());
  return Error(Reason::kNoMatchingNic, "this host cannot give ", wanted,
               " without taking another GPU's own: it offers ", Count(offered.size(), "NIC"),
               "; ask for fewer. ", ListSome(blocked));
}

}  // namespace

absl::StatusOr<Choice> ChooseWithSurroundings(const Supply& supply, const GpuRequest& request,
                                              const Surroundings& wanted) {
  if (wanted.exclusive_switches) {
    return ChooseWithSurroundings(AwayFromOthers(supply), request, {wanted.nics_per_gpu});
  }
  ASSIGN_OR_RETURN(Choice gpus_alone, Choose(supply, request));
  if (wanted.nics_per_gpu == 0) return gpus_alone;
  if (auto choice = SearchWithNics(supply, request, wanted.nics_per_gpu)) return *std::move(choice);
  return RefuseForNics(supply, request, wanted.nics_per_gpu);
}

std::vector<NicPair> PairsOnEmptyHost(const Topology& topology) {
  const std::vector<PciAddress> gpus = topology.AddressesOf(DeviceKind::kGpu);
  std::vector<NicPair> pairs = NicMatching({&topology}, 1).For({gpus.begin(), gpus.end()});
  for (const Unit& unit : topology.gpu_units()) {
    for (const NicPair& pair : PairGiven(topology, unit.gpus, unit.nics)) pairs.push_back(pair);
  }
  std::sort(pairs.begin(), pairs.end());
  return pairs;
}

absl::Status CheckNicsAreFree(const Supply& supply, const std::vector<NicPair>& pairs) {
  const Topology& topology = *supply.topology;
  for (const NicPair& pair : pairs) {
    const std::optional<size_t> unit = topology.UnitOf(pair.nic);
    if (!unit || !topology.units()[*unit].gpus.empty()) {
      return Error(Reason::kNoMatchingNic, pair.nic,
                   " is not a NIC that can be handed out alone; see \"gpupartctl topology\"");
    }
    for (const Blocker& blocker : topology.units()[*unit].blockers) {
      // On VFIO a NIC shows no RDMA, and it is already someone's choice.
      if (blocker.cause == Blocker::kNotOffered) continue;
      return Error(Reason::kDeviceNotAssignable, blocker.message);
    }
    RETURN_IF_ERROR(RefuseIfInTheWay(supply, {*unit}));
  }
  return absl::OkStatus();
}

std::vector<NicPair> PairGiven(const Topology& topology, const std::vector<PciAddress>& gpus,
                               std::vector<PciAddress> nics) {
  std::vector<NicPair> pairs;
  std::vector<PciAddress> waiting;
  while (!nics.empty() && !gpus.empty()) {
    if (waiting.empty()) waiting = gpus;
    NicPair nearest{waiting.front(), nics.front()};
    for (const PciAddress& gpu : waiting) {
      for (const PciAddress& nic : nics) {
        if (DistanceOf(topology, {gpu, nic}) < DistanceOf(topology, nearest)) nearest = {gpu, nic};
      }
    }
    std::erase(waiting, nearest.gpu);
    std::erase(nics, nearest.nic);
    pairs.push_back(nearest);
  }
  std::sort(pairs.begin(), pairs.end());
  return pairs;
}

std::set<PciAddress> SwitchesOf(const Topology& topology, const Unit& unit) {
  std::set<PciAddress> switches;
  for (const PciAddress& subject : unit.subjects()) {
    const std::vector<const Device*> above = topology.SwitchesAbove(topology.At(subject));
    if (!above.empty()) switches.insert(above.front()->address);
  }
  return switches;
}

}  // namespace gpupart
