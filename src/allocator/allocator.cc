#include "gpupart/allocator/allocator.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <functional>

#include "gpupart/base/text.h"
#include "placement.h"

namespace gpupart {
namespace {

UnitMask Select(const Supply& supply, const std::function<bool(size_t, const Unit&)>& keep) {
  const std::vector<Unit>& units = supply.topology->units();
  UnitMask mask(units.size());
  for (size_t index = 0; index < supply.topology->gpu_units().size(); ++index) {
    mask[index] = keep(index, units[index]);
  }
  return mask;
}

UnitMask OffTheFabric(const Supply& supply, const UnitMask& usable) {
  return Select(supply, [&](size_t index, const Unit& unit) {
    return usable[index] && !NeedsPartition(*supply.topology, unit);
  });
}

std::optional<Choice> Search(const Supply& supply, const UnitMask& usable, uint32_t count) {
  if (supply.fabric.ok()) {
    const std::vector<UsablePartition> free = UsablePartitions(supply, usable);
    if (const UsablePartition* best = BestPartition(free, count, supply.preferred)) {
      return ExplainPartition(free, *best);
    }
  }
  return ClosestUnits(*supply.topology, OffTheFabric(supply, usable), count, supply.preferred);
}

// How many times in a row Search would succeed, if `free` are the partitions that it may take.
uint32_t CountFits(const Supply& supply, std::vector<UsablePartition> free, UnitMask loose,
                   uint32_t count) {
  const Topology& topology = *supply.topology;
  uint32_t fits = 0;
  for (; const UsablePartition* best = BestPartition(free, count); ++fits) {
    const UnitList taken = best->units;
    std::erase_if(free, [&](const UsablePartition& each) { return Overlap(each.units, taken); });
    for (const size_t unit : taken) loose[unit] = false;
  }
  const uint32_t if_unlinked = CountClosestUnits(topology, loose, count);
  if (supply.linked_units.empty()) return fits + if_unlinked;
  // What an allocation leaves of a linked set is lost to other tenants.
  uint32_t in_sets = 0;
  size_t gathered = 0;
  for (const std::set<size_t>& set : supply.linked_units) {
    for (const size_t unit : set) {
      if (loose[unit]) gathered += topology.units()[unit].gpus.size();
      loose[unit] = false;
    }
    if (gathered < count) continue;
    ++in_sets;
    gathered = 0;
  }
  const uint32_t apart = in_sets + CountClosestUnits(topology, std::move(loose), count);
  return fits + std::min(std::max(apart, 1U), if_unlinked);
}

uint32_t CountGpus(const Topology& topology) {
  size_t gpus = 0;
  for (const Unit& unit : topology.gpu_units()) gpus += unit.gpus.size();
  return static_cast<uint32_t>(gpus);
}

std::string SizesThatFit(const Supply& supply, const UnitMask& usable) {
  std::vector<uint32_t> sizes;
  for (uint32_t size = 1, gpus = CountGpus(*supply.topology); size <= gpus; ++size) {
    if (Search(supply, usable, size)) sizes.push_back(size);
  }
  return sizes.empty() ? "none" : absl::StrJoin(sizes, ", ");
}

absl::Status RefuseIfBlocked(const Supply& supply, const std::vector<size_t>& units,
                             Purpose purpose, absl::string_view lead) {
  std::vector<std::string> messages;
  for (const size_t index : units) {
    for (const Blocker& blocker : LastingBlockers(supply, index)) {
      if (purpose == Purpose::kFabricOnly && blocker.cause != Blocker::kReserved) continue;
      if (blocker.cause == Blocker::kNoIommu) return Error(Reason::kNoIommu, lead, blocker.message);
      messages.push_back(blocker.message);
    }
  }
  if (messages.empty()) return absl::OkStatus();
  return Error(Reason::kDeviceNotAssignable, lead, ListSome(messages));
}

// OK if the partition table is known and every GPU on the board appears in it.
absl::Status CheckBoardIsKnown(const Supply& supply) {
  RETURN_IF_ERROR(supply.fabric);
  const std::vector<PciAddress>& board = supply.topology->board_gpus();
  std::set<PciAddress> unmapped(board.begin(), board.end());
  bool open_modules = false;
  for (const Partition& partition : supply.partitions) {
    for (const PciAddress& gpu : partition.gpus) unmapped.erase(gpu);
    open_modules |= !partition.Mapped();
  }
  if (unmapped.empty() || !open_modules) return absl::OkStatus();
  return Error(Reason::kModuleMapUnknown, "the module id of ",
               JoinAddresses({unmapped.begin(), unmapped.end()}),
               " is unknown, and PCI order does not give it; bind the GPUs to the nvidia driver so "
               "that NVML can report it, or set fabric.module_map in the config");
}

// Remembers its last answer, since matching is slow and a host's GPUs are mostly alike.
auto ModelFilter(const Topology& topology, const std::string& model) {
  return [&, last = static_cast<const Device*>(nullptr),
          matches = false](const PciAddress& gpu) mutable {
    if (model.empty()) return true;
    const Device& device = topology.At(gpu);
    if (last == nullptr || last->vendor_id != device.vendor_id ||
        last->device_id != device.device_id || last->model != device.model) {
      last = &device;
      matches = MatchesModel(device, model);
    }
    return matches;
  };
}

absl::Status CheckModel(const Topology& topology, const std::vector<PciAddress>& gpus,
                        const std::string& model) {
  const auto other = std::ranges::find_if_not(gpus, ModelFilter(topology, model));
  if (other == gpus.end()) return absl::OkStatus();
  return Error(Reason::kNoMatchingGpu, *other, " is ", topology.At(*other).model, ", not ",
               Quote(model), "; leave the model out or name other GPUs");
}

absl::Status CheckNode(const Topology& topology, const std::vector<PciAddress>& gpus,
                       std::optional<uint32_t> node) {
  for (const PciAddress& gpu : gpus) {
    if (IsOnNode(topology.At(gpu), node)) continue;
    return Error(Reason::kNoMatchingGpu, gpu, " is not on NUMA node ", *node,
                 "; leave the node out or name other GPUs");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<size_t>> WholeUnits(const Topology& topology,
                                               const std::vector<PciAddress>& gpus) {
  std::set<size_t> units;
  for (const PciAddress& address : gpus) {
    const Device* device = topology.Find(address);
    if (device == nullptr || device->kind != DeviceKind::kGpu) {
      return Error(Reason::kUnknownDevice, address,
                   device == nullptr ? " is not on this host" : " is not a GPU",
                   "; the GPUs here are: ", JoinAddresses(topology.AddressesOf(DeviceKind::kGpu)));
    }
    units.insert(*topology.UnitOf(address));
  }
  for (const size_t index : units) {
    const Unit& unit = topology.units()[index];
    if (std::includes(gpus.begin(), gpus.end(), unit.gpus.begin(), unit.gpus.end())) continue;
    const bool board = unit.on_board && topology.fabric_mode() == FabricMode::kWholeBoard;
    return Error(Reason::kIncompleteGroup, unit.gpus, " can only go together, since ",
                 board ? "this host is in whole_board mode" : "they share an IOMMU group or a card",
                 "; ask for all of them");
  }
  return std::vector<size_t>(units.begin(), units.end());
}

absl::StatusOr<const Partition*> PartitionById(const Supply& supply, uint32_t id) {
  if (supply.topology->fabric_mode() != FabricMode::kShared) {
    return Error(Reason::kNoFabric,
                 "this host has no NVSwitch partitions; ask by count or address");
  }
  RETURN_IF_ERROR(supply.fabric);
  std::vector<uint32_t> ids;
  for (const Partition& partition : supply.partitions) {
    ids.push_back(partition.id);
    if (partition.id != id) continue;
    if (partition.Mapped()) return &partition;
    RETURN_IF_ERROR(CheckBoardIsKnown(supply));
    return Error(Reason::kDeviceUnavailable, "a GPU of partition ", id,
                 " is missing from the PCI bus, or its module id is not known yet; choose another "
                 "partition");
  }
  return Error(Reason::kUnknownPartition, "Fabric Manager has no partition ", id, "; it lists ",
               absl::StrJoin(ids, ", "));
}

absl::StatusOr<const Partition*> PartitionByGpus(const Supply& supply,
                                                 const std::vector<PciAddress>& gpus) {
  RETURN_IF_ERROR(supply.fabric);
  std::vector<std::string> alternatives;
  for (const Partition& partition : supply.partitions) {
    if (!partition.Mapped() || partition.gpus.size() != gpus.size()) continue;
    if (partition.gpus == gpus) return &partition;
    alternatives.push_back(absl::StrCat(partition.id, " (", JoinAddresses(partition.gpus), ")"));
  }
  RETURN_IF_ERROR(CheckBoardIsKnown(supply));
  return Error(Reason::kNotAPartition, gpus, " are not one NVSwitch partition; ",
               alternatives.empty() ? "there is none of that size"
                                    : "those of that size are " + ListSome(alternatives));
}

absl::StatusOr<Choice> ChooseNamed(const Supply& supply, const GpuRequest& request,
                                   Purpose purpose) {
  const Topology& topology = *supply.topology;
  std::vector<PciAddress> gpus = request.addresses;
  const Partition* partition = nullptr;
  if (request.partition_id) {
    ASSIGN_OR_RETURN(partition, PartitionById(supply, *request.partition_id));
    if ((!gpus.empty() && gpus != partition->gpus) ||
        (request.count != 0 && request.count != partition->gpus.size())) {
      return Error(Reason::kInvalidRequest, "partition ", partition->id, " is ", partition->gpus,
                   ", which the count or addresses contradict; give the partition id alone");
    }
    gpus = partition->gpus;
  }
  ASSIGN_OR_RETURN(const std::vector<size_t> units, WholeUnits(topology, gpus));
  RETURN_IF_ERROR(CheckModel(topology, gpus, request.model));
  RETURN_IF_ERROR(CheckNode(topology, gpus, request.numa_node));
  RETURN_IF_ERROR(RefuseIfBlocked(supply, units, purpose, ""));
  if (partition == nullptr && std::any_of(units.begin(), units.end(), [&](size_t index) {
        return NeedsPartition(topology, topology.units()[index]);
      })) {
    ASSIGN_OR_RETURN(partition, PartitionByGpus(supply, gpus));
  }

  RETURN_IF_ERROR(RefuseIfInTheWay(supply, units));
  if (partition == nullptr) return Choice{units, std::nullopt, "The request named these GPUs."};
  return Choice{units, partition->id,
                absl::StrCat("The request named partition ", partition->id, ".")};
}

absl::Status RefuseWishes(const Topology& topology, const GpuRequest& request) {
  std::set<std::string> models;
  std::set<int> nodes;
  auto matches = ModelFilter(topology, request.model);
  for (const Unit& unit : topology.gpu_units()) {
    const Device& gpu = topology.At(unit.gpus.front());
    models.insert(gpu.model);
    if (matches(gpu.address)) nodes.insert(std::max(gpu.numa_node, 0));
  }
  if (models.empty())
    return Error(Reason::kNoMatchingGpu, "this host has no GPU; use another host");
  if (request.numa_node && !nodes.empty()) {
    return Error(Reason::kNoMatchingGpu, "no such GPU can be had on NUMA node ", *request.numa_node,
                 " alone; leave the node out, or name one of: ", absl::StrJoin(nodes, ", "));
  }
  return Error(Reason::kNoMatchingGpu, "no GPU here matches the model ", Quote(request.model),
               "; this host has: ", absl::StrJoin(models, ", "));
}

// Finds the cause of a refusal by searching again with fewer and fewer things in the way.
absl::StatusOr<Choice> ChooseByCount(const Supply& supply, const GpuRequest& request) {
  const Topology& topology = *supply.topology;
  auto matches = ModelFilter(topology, request.model);
  const UnitMask matching = Select(supply, [&](size_t, const Unit& unit) {
    return std::ranges::all_of(unit.gpus, [&](const PciAddress& gpu) {
      return matches(gpu) && (!request.numa_node || IsOnNode(topology.At(gpu), request.numa_node));
    });
  });
  const UnitMask offered = Select(supply, [&](size_t index, const Unit&) {
    return matching[index] && IsOffered(supply, index);
  });
  const UnitMask free = Select(supply, [&](size_t index, const Unit&) {
    return offered[index] && !supply.obstacles.contains(index);
  });
  if (auto choice = Search(supply, free, request.count)) return *std::move(choice);

  std::vector<size_t> candidates;
  bool wants_board = false;
  for (size_t index = 0; index < matching.size(); ++index) {
    if (matching[index]) candidates.push_back(index);
    wants_board |= offered[index] && NeedsPartition(topology, topology.units()[index]);
  }
  if (candidates.empty()) return RefuseWishes(topology, request);
  if (wants_board) RETURN_IF_ERROR(supply.fabric);

  std::string wanted = Count(request.count, "GPU");
  if (request.numa_node) absl::StrAppend(&wanted, " on NUMA node ", *request.numa_node);
  const UnitMask free_or_held = Select(supply, [&](size_t index, const Unit&) {
    return free[index] || (offered[index] && supply.obstacles.at(index).kind == Obstacle::kHeld);
  });
  if (const auto choice = Search(supply, free_or_held, request.count)) {
    return Error(Reason::kDeviceHeld, "cannot take ", wanted, ": ",
                 DescribeObstacles(supply, choice->units));
  }
  if (Search(supply, offered, request.count)) {
    return Error(Reason::kNoCapacity, "no room for ", wanted,
                 " now (sizes that fit: ", SizesThatFit(supply, free),
                 "); release an allocation or use another host. ",
                 DescribeObstacles(supply, candidates));
  }

  const std::string never = absl::StrCat("this host cannot give ", wanted,
                                         " (sizes it offers: ", SizesThatFit(supply, offered), ")");
  const bool none_offered = std::find(offered.begin(), offered.end(), true) == offered.end();
  if (none_offered || Search(supply, matching, request.count)) {
    return RefuseIfBlocked(supply, candidates, Purpose::kPassthrough, never + ": ");
  }
  if (wants_board) RETURN_IF_ERROR(CheckBoardIsKnown(supply));
  return Error(Reason::kSizeNotOffered, never, "; ask for one of those sizes");
}

}  // namespace

absl::StatusOr<Choice> Choose(const Supply& supply, const GpuRequest& request, Purpose purpose) {
  const bool named = request.partition_id || !request.addresses.empty();
  return named ? ChooseNamed(supply, request, purpose) : ChooseByCount(supply, request);
}

std::vector<Capacity> CapacityBySize(const Supply& supply) {
  const Topology& topology = *supply.topology;
  const UnitMask offered =
      Select(supply, [&](size_t index, const Unit&) { return IsOffered(supply, index); });
  const UnitMask free = Select(supply, [&](size_t index, const Unit&) {
    return offered[index] && !supply.obstacles.contains(index);
  });
  // The table outlasts an outage of Fabric Manager, so totals do not flicker.
  const std::vector<UsablePartition> all_partitions = UsablePartitions(supply, offered);
  const std::vector<UsablePartition> free_partitions =
      supply.fabric.ok() ? UsablePartitions(supply, free) : std::vector<UsablePartition>();
  const UnitMask all_loose = OffTheFabric(supply, offered);
  const UnitMask free_loose = OffTheFabric(supply, free);

  std::vector<Capacity> capacity;
  for (uint32_t size = 1, gpus = CountGpus(topology); size <= gpus; ++size) {
    const uint32_t total = CountFits(supply, all_partitions, all_loose, size);
    if (total == 0) continue;
    capacity.push_back({size, CountFits(supply, free_partitions, free_loose, size), total});
  }
  return capacity;
}

}  // namespace gpupart
