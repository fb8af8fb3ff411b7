#include "planning.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <functional>
#include <iterator>
#include <random>
#include <set>

#include "gpupart/allocator/allocator.h"
#include "gpupart/allocator/pairing.h"
#include "gpupart/allocator/slice_request.h"
#include "gpupart/base/clock.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/resources/access/container_gpus.h"
#include "gpupart/resources/access/device_nodes.h"
#include "gpupart/resources/nic/nics.h"
#include "gpupart/resources/nvswitch/fabric.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/network.h"
#include "gpupart/topology/partition.h"
#include "gpupart/topology/topology.h"
#include "network_plan.h"

namespace gpupart {
namespace {

// Shows the host as it would be without the record. Claims of other allocations that are weaker
// than `weakest` do not count, and neither do cordons, which stop only new allocations. With
// `only_where_own`, weak claims give way only on a unit that the record claims too.
std::function<void(UnitStatus&)> Without(const Allocation& record, Claim::Strength weakest,
                                         bool only_where_own = false) {
  return [&record, weakest, only_where_own](UnitStatus& status) {
    const bool own = std::ranges::any_of(
        status.claims, [&](const Claim& claim) { return claim.allocation->id == record.id; });
    std::erase_if(status.claims, [&](const Claim& claim) {
      return claim.allocation->id == record.id ||
             (claim.strength > weakest && (own || !only_where_own));
    });
    // An allocation that was made beside a linked tenant keeps its place.
    std::erase_if(status.linked, [&](const LinkedUser& user) {
      return own || user.record->id == record.id || MayBeLinkedTo(user, RequestOf(record).tenant);
    });
    status.cordon.clear();
    if (status.fenced_by == record.id) status.fenced_by.clear();
    if (record.extent == Record::Extent::kReservation) {
      status.foreign_driver.clear();
      status.holders.clear();
    }
  };
}

std::string RandomUuid() {
  std::random_device random;
  return absl::StrFormat("%08x-%04x-4%03x-%04x-%04x%08x", random(), random() & 0xffff,
                         random() & 0xfff, 0x8000 | (random() & 0x3fff), random() & 0xffff,
                         random());
}

absl::StatusOr<SliceChoice> Whole(absl::StatusOr<Choice> choice) {
  if (!choice.ok()) return choice.status();
  return SliceChoice{*std::move(choice)};
}

absl::StatusOr<SliceChoice> ChooseNewSlice(const HostStatus& host, const SliceRequest& request) {
  // A warm GPU must first go back to its driver, so it is the last choice.
  absl::StatusOr<SliceChoice> chosen;
  std::set<PciAddress> warm;
  for (const auto& [gpu, unit] : host.ledger().warm) warm.insert(gpu);
  if (!warm.empty()) chosen = ChooseSlice(host.Avoiding(warm).SliceSupplyWith(), request);
  if (!chosen.ok()) chosen = ChooseSlice(host.SliceSupplyWith(), request);
  if (chosen.ok() && chosen->slice && !chosen->slice->vgpu_type_id.empty())
    chosen->slice->mdev_uuid = RandomUuid();
  if (ReasonOf(chosen.status()) != Reason::kTypeNotOffered) return chosen;
  // Only its host driver can say what a GPU offers, so "never" may be more than is known.
  std::set<std::string> known;
  for (size_t index = 0; index < host.topology().gpu_units().size(); ++index) {
    if (host.CatalogOf(index))
      known.insert(host.topology().At(host.topology().units()[index].gpus.front()).Ids());
  }
  for (size_t index = 0; index < host.topology().gpu_units().size(); ++index) {
    const std::vector<PciAddress>& gpus = host.topology().units()[index].gpus;
    std::optional<Obstacle> obstacle = host.ObstacleOf(index);
    if (!obstacle && host.units()[index].warm) obstacle = {Obstacle::kForeign, "in the warm pool"};
    if (gpus.size() > 1 || !obstacle || known.contains(host.topology().At(gpus.front()).Ids()))
      continue;
    return Error(Reason::kNoCapacity, "no room for a slice now: ", gpus.front(), " is ", *obstacle,
                 "; use another host");
  }
  return chosen;
}

// The record's slice as it was planned, on this GPU.
absl::StatusOr<SliceChoice> SameSliceOn(const HostStatus& host, const Allocation& record,
                                        const PciAddress& gpu, Claim::Strength weakest) {
  const std::optional<size_t> unit = host.topology().UnitOf(gpu);
  if (!unit || host.topology().units()[*unit].gpus != std::vector{gpu}) {
    return Error(Reason::kUnknownDevice, gpu, " is not a GPU that can be sliced");
  }
  if (host.ledger().warm.contains(gpu)) {
    return Error(Reason::kNoCapacity, gpu,
                 " is in the warm pool; take it out with \"gpupartctl reset\"");
  }
  const SliceSupply supply =
      host.SliceSupplyWith(Without(record, weakest, /*only_where_own=*/true));
  if (!supply.gpus.contains(*unit)) {
    return Error(Reason::kDriverUnavailable, "the driver of ", gpu,
                 " has not yet said how it can be sliced; load it, or see dmesg");
  }
  SliceChoice same{{{*unit}}, SliceOf(record)->plan};
  RETURN_IF_ERROR(CheckSliceFits(supply, *unit, *same.slice));
  if (!PartitionIdOf(record)) return same;
  RETURN_IF_ERROR(supply.whole.fabric);
  for (const Partition& partition : supply.whole.partitions) {
    if (partition.Mapped() && partition.gpus == std::vector{gpu})
      same.choice.partition_id = partition.id;
  }
  if (same.choice.partition_id) return same;
  return Error(Reason::kModuleMapUnknown, "no partition is known to be ", gpu,
               " alone; see \"gpupartctl check\"");
}

// The GPUs that stand for the record's own after parts were moved or replaced.
GpuRequest Successors(const HostStatus& host, const Allocation& record) {
  if (PartitionIdOf(record) && !SliceOf(record) &&
      host.topology().fabric_mode() == FabricMode::kShared) {
    return {.partition_id = PartitionIdOf(record)};
  }
  std::set<PciAddress> gpus;
  for (const UnitRecord& unit : record.units) {
    for (const FunctionRecord& function : unit.functions) {
      if (function.kind != DeviceKind::kGpu) continue;
      gpus.insert(host.observed().Locate(function.part).value_or(function.address));
    }
  }
  return {.addresses = {gpus.begin(), gpus.end()}};
}

Purpose PurposeOf(const Allocation& record) {
  return record.extent == Record::Extent::kReservation ? Purpose::kFabricOnly
                                                       : Purpose::kPassthrough;
}

absl::StatusOr<Choice> ChooseAgain(const Supply& supply, const Allocation& record,
                                   const GpuRequest& request) {
  ASSIGN_OR_RETURN(Choice choice, Choose(supply, request, PurposeOf(record)));
  if (record.extent == Record::Extent::kReservation) return choice;
  const std::vector<PciAddress> gpus = record.Gpus();
  choice.nics = NicPairsOf(record);
  const bool same_gpus = std::ranges::all_of(choice.units, [&](size_t unit) {
    return std::ranges::includes(gpus, supply.topology->units()[unit].gpus);
  });
  if (same_gpus && CheckNicsAreFree(supply, choice.nics).ok()) return choice;

  ASSIGN_OR_RETURN(const Supply suitable,
                   SupplyInNetwork(supply, NetworkOf(record), NicsPerGpu(record)));
  return ChooseWithSurroundings(suitable, request,
                                {NicsPerGpu(record), RequestOf(record).exclusive_switches});
}

// The units to try a request on first, so that it gets the links and strands the fewest GPUs: a set
// of its size, the GPUs with no links, a larger set, and then as few sets as will do.
std::vector<std::set<size_t>> PlacesToTry(const Supply& supply, uint32_t count) {
  std::vector<std::set<size_t>> sets = supply.linked_units;
  std::set<size_t> unlinked;
  for (size_t unit = 0; unit < supply.topology->gpu_units().size(); ++unit) unlinked.insert(unit);
  for (std::set<size_t>& set : sets) {
    for (const size_t unit : set) unlinked.erase(unit);
    std::erase_if(set, [&](size_t unit) { return supply.obstacles.contains(unit); });
  }
  std::ranges::stable_sort(sets, {}, &std::set<size_t>::size);
  std::vector<std::set<size_t>> places;
  std::ranges::copy_if(sets, std::back_inserter(places),
                       [&](const auto& set) { return set.size() == count; });
  places.push_back(unlinked);
  std::ranges::copy_if(sets, std::back_inserter(places),
                       [&](const auto& set) { return set.size() > count; });
  std::set<size_t> together;
  for (const std::set<size_t>& set : sets) {
    together.insert(set.begin(), set.end());
    places.push_back(together);
  }
  return places;
}

absl::StatusOr<Choice> ChoosePreferringLinks(const Supply& supply,
                                             const AllocationRequest& request) {
  const auto choose = [&](const Supply& among) {
    return ChooseWithSurroundings(among, request.gpus,
                                  {request.nics_per_gpu, request.exclusive_switches});
  };
  if (supply.linked_units.empty() || !request.gpus.addresses.empty()) return choose(supply);
  const auto kept = [&](const Choice& choice) {
    return std::ranges::count_if(choice.units,
                                 [&](size_t unit) { return supply.preferred.contains(unit); });
  };
  std::optional<Choice> best;
  for (const std::set<size_t>& place : PlacesToTry(supply, request.gpus.count)) {
    Supply narrowed = supply;
    for (size_t unit = 0; unit < supply.topology->gpu_units().size(); ++unit) {
      if (!place.contains(unit)) narrowed.obstacles.emplace(unit, Obstacle{Obstacle::kCordoned});
    }
    absl::StatusOr<Choice> choice = choose(narrowed);
    if (choice.ok() && (!best || kept(*choice) > kept(*best))) best = *std::move(choice);
    if (best && supply.preferred.empty()) break;
  }
  return best ? *std::move(best) : choose(supply);
}

absl::Status RefuseIfCordoned(const HostStatus& host) {
  const Cordon* cordon = host.host_cordon();
  if (cordon == nullptr) return absl::OkStatus();
  return Error(Reason::kHostCordoned, "this host is cordoned",
               cordon->reason.empty() ? "" : ": " + Quote(cordon->reason),
               "; use another host, or run \"gpupartctl uncordon --host\"");
}

absl::StatusOr<SliceChoice> ChooseNew(const HostStatus& host, const AllocationRequest& request,
                                      const std::optional<Network>& network) {
  RETURN_IF_ERROR(RefuseIfCordoned(host));
  if (request.call == AllocationRequest::Call::kActivatePartition) {
    if (host.topology().vgpu_fabric()) {
      return Error(Reason::kFabricWrongMode,
                   "in vGPU mode a partition is activated with its vGPU; allocate one");
    }
    // The caller manages drivers itself, so only a running VM is in the way.
    const Supply supply = host.SupplyWith([](UnitStatus& status) {
      status.foreign_driver.clear();
      std::erase_if(status.holders, std::not_fn(HoldsThroughVfio));
    });
    return Whole(Choose(supply, request.gpus, Purpose::kFabricOnly));
  }
  if (request.slice) return ChooseNewSlice(host, *request.slice);
  if (host.supply().linked_units.empty() && request.nics_per_gpu == 0)
    return Whole(ChoosePreferringLinks(host.supply(), request));
  const Supply for_tenant = host.SupplyWith([&](UnitStatus& status) {
    std::erase_if(status.linked,
                  [&](const LinkedUser& user) { return MayBeLinkedTo(user, request.tenant); });
  });
  ASSIGN_OR_RETURN(const Supply supply, SupplyInNetwork(for_tenant, network, request.nics_per_gpu));
  return Whole(ChoosePreferringLinks(supply, request));
}

absl::Status PlanNew(const HostStatus& host, const std::optional<Network>& network,
                     Allocation& allocation) {
  const AllocationRequest& request = RequestOf(allocation);
  // A GPU whose driver does not answer would most likely fail the call, so it is the last choice.
  absl::StatusOr<SliceChoice> chosen;
  const std::set<PciAddress>& silent = host.observed().silent_gpus;
  if (!silent.empty()) chosen = ChooseNew(host.Avoiding(silent), request, network);
  if (!chosen.ok()) chosen = ChooseNew(host, request, network);
  RETURN_IF_ERROR(chosen.status());

  if (request.call == AllocationRequest::Call::kActivatePartition)
    allocation.extent = Record::Extent::kReservation;
  if (chosen->slice) allocation.extent = Record::Extent::kPart;
  allocation.terms.Edit<Explanation>().text = chosen->choice.explanation;
  TakeUnits(allocation, host, *chosen);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Allocation> PlanAllocation(const HostStatus& host, const std::string& id,
                                          const AllocationRequest& request,
                                          const std::string& caller) {
  Allocation allocation;
  allocation.id = id;
  allocation.requested_by = caller;
  allocation.created_unix_ms = UnixMilliseconds();
  allocation.terms.Edit<AllocationRequest>() = request;
  if (request.owner_uid) allocation.terms.Edit<Owner>().uid = *request.owner_uid;
  if (request.container) allocation.terms.Edit<ForContainers>().on = true;
  if (request.ttl_ms) allocation.terms.Edit<Ttl>().length_ms = *request.ttl_ms;

  ASSIGN_OR_RETURN(const std::optional<Network> network, ChooseNetwork(host, request));
  RETURN_IF_ERROR(request.call == AllocationRequest::Call::kAdopt
                      ? PlanAdoption(host, allocation)
                      : PlanNew(host, network, allocation));
  SetMemberships(allocation, host.topology(), network);
  RETURN_IF_ERROR(CheckIsolation(host, allocation));
  return allocation;
}

absl::StatusOr<SliceChoice> ChooseSame(const HostStatus& host, const Allocation& record) {
  if (SliceOf(record)) return SameSliceOn(host, record, record.Gpus().front(), Claim::kByPart);
  const Supply supply = host.SupplyWith(Without(record, Claim::kByPart));
  ASSIGN_OR_RETURN(Choice choice, Choose(supply, {.addresses = record.Gpus()}, PurposeOf(record)));
  choice.nics = NicPairsOf(record);
  RETURN_IF_ERROR(CheckNicsAreFree(supply, choice.nics));
  if (choice.partition_id == PartitionIdOf(record)) return SliceChoice{choice};
  return Error(Reason::kNotAPartition, record.Gpus(),
               " are no longer the partition that they were; run \"gpupartctl repair ", record.id,
               "\"");
}

absl::StatusOr<SliceChoice> ChooseForRepair(const HostStatus& host, const Allocation& record,
                                            const std::vector<PciAddress>& named) {
  const GpuRequest request =
      named.empty() ? Successors(host, record) : GpuRequest{.addresses = named};
  // A partition is a set of slots. Named GPUs are the operator's word on what two degraded
  // allocations both claim, and a guess must leave the other its parts.
  const bool guessed = named.empty() && !request.partition_id;
  const Claim::Strength weakest = guessed ? Claim::kByPart : Claim::kFirm;
  if (SliceOf(record) && request.addresses.size() > 1) {
    return Error(Reason::kInvalidRequest, "a slice is on one GPU; name only one");
  }
  if (SliceOf(record)) return SameSliceOn(host, record, request.addresses.front(), weakest);
  absl::StatusOr<Choice> choice =
      ChooseAgain(host.SupplyWith(Without(record, weakest, !named.empty())), record, request);
  if (named.empty() && absl::IsInvalidArgument(choice.status())) {
    return Error(Reason::kAllocationDegraded, choice.status(),
                 ". Name the GPUs to use instead, or release the allocation");
  }
  RETURN_IF_ERROR(choice.status());
  size_t gpus = 0;
  for (const size_t unit : choice->units) gpus += host.topology().units()[unit].gpus.size();
  if (gpus != record.Gpus().size()) {
    return Error(named.empty() ? Reason::kAllocationDegraded : Reason::kInvalidRequest,
                 "the allocation ", Quote(record.id), " has ", Count(record.Gpus().size(), "GPU"),
                 ", and the repair would give it ", gpus, "; name as many as it has");
  }
  if (record.extent == Record::Extent::kReservation && !choice->partition_id) {
    return Error(Reason::kNoFabric, "those GPUs are in no partition; release the allocation");
  }
  return Whole(std::move(choice));
}

absl::StatusOr<SliceChoice> ChooseForResize(const HostStatus& host, const Allocation& record,
                                            GpuRequest request) {
  if (request.count > record.Gpus().size()) RETURN_IF_ERROR(RefuseIfCordoned(host));
  const auto without = Without(record, Claim::kByAddress);
  Supply supply = host.SupplyWith([&](UnitStatus& status) {
    const bool own = std::ranges::any_of(
        status.claims, [&](const Claim& claim) { return claim.allocation->id == record.id; });
    const std::string cordon = status.cordon;
    without(status);
    if (own) {
      status.holders.clear();
    } else {
      status.cordon = cordon;
    }
  });
  for (const UnitRecord& unit : record.units) {
    if (const std::optional<size_t> index = host.Locate(record, unit))
      supply.preferred.insert(*index);
  }
  if (request.model.empty() && request.addresses.empty() && !request.partition_id)
    request.model = record.units.front().Lead().part.ids;
  const AllocationRequest resized{.gpus = request,
                                  .nics_per_gpu = NicsPerGpu(record),
                                  .exclusive_switches = RequestOf(record).exclusive_switches};
  ASSIGN_OR_RETURN(const Supply suitable,
                   SupplyInNetwork(supply, NetworkOf(record), resized.nics_per_gpu));
  return Whole(ChoosePreferringLinks(suitable, resized));
}

void TakeUnits(Record& record, const HostStatus& host, const SliceChoice& chosen) {
  const Choice& choice = chosen.choice;
  const std::optional<Network> network = NetworkOf(record);
  const std::vector<UnitRecord> before = std::exchange(record.units, {});
  record.boot_id = host.observed().boot_id;
  record.notes.Erase<PartitionNote>();
  if (choice.partition_id) record.notes.Edit<PartitionNote>().id = *choice.partition_id;

  for (const size_t unit : choice.units) record.units.push_back(host.Describe(unit));
  if (chosen.slice) {
    UnitRecord& unit = record.units.front();
    unit.functions = {unit.Lead()};
    SliceRecord& slice = unit.notes.Edit<SliceRecord>() = {*chosen.slice};
    if (!before.empty() && before.front().Lead().address == unit.Lead().address)
      slice.access = before.front().notes.Get<SliceRecord>().access;
  }
  for (const NicPair& pair : choice.nics) {
    record.units.push_back(host.Describe(*host.topology().UnitOf(pair.nic)));
    record.units.back().notes.Edit<Pairing>().gpu = pair.gpu;
  }
  SetMemberships(record, host.topology(), network, before);
}

absl::StatusOr<Allocation> Moved(const Allocation& record, const HostStatus& host,
                                 const SliceChoice& chosen) {
  Allocation moved = record;
  TakeUnits(moved, host, chosen);
  if (NicPairsOf(moved) != NicPairsOf(record)) RETURN_IF_ERROR(CheckIsolation(host, moved));
  return moved;
}

}  // namespace gpupart
