#include "planning.h"

#include <algorithm>

#include "gpupart/allocator/pairing.h"
#include "gpupart/base/text.h"

namespace gpupart {
namespace {

// The host as it would be without the record. Claims of other allocations that are weaker than
// `weakest` do not count, and neither do cordons, which stop only new allocations.
Supply SupplyWithout(const HostView& view, const Record& record, Claim::Strength weakest) {
  return view.SupplyWith([&](UnitStatus& status) {
    std::erase_if(status.claims, [&](const Claim& claim) {
      return claim.record->id == record.id || claim.strength > weakest;
    });
    status.cordon.clear();
    if (status.fenced_by == record.id) status.fenced_by.clear();
    if (record.kind == Record::Kind::kFabricOnly) {
      status.foreign_driver.clear();
      status.holders.clear();
    }
  });
}

// The GPUs that stand for the record's own after parts were moved or replaced.
GpuRequest Successors(const HostView& view, const Record& record) {
  if (record.partition_id && view.topology().fabric_mode() == FabricMode::kShared) {
    return {.partition_id = record.partition_id};
  }
  std::set<PciAddress> gpus;
  for (const UnitRecord& unit : record.units) {
    for (const FunctionRecord& function : unit.functions) {
      if (function.kind != DeviceKind::kGpu) continue;
      gpus.insert(view.sight().Locate(function.part).value_or(function.address));
    }
  }
  return {.addresses = {gpus.begin(), gpus.end()}};
}

Purpose PurposeOf(const Record& record) {
  return record.kind == Record::Kind::kFabricOnly ? Purpose::kFabricOnly : Purpose::kPassthrough;
}

absl::StatusOr<Choice> ChooseAgain(const Supply& supply, const Record& record,
                                   const GpuRequest& request) {
  ASSIGN_OR_RETURN(Choice choice, Choose(supply, request, PurposeOf(record)));
  if (record.kind == Record::Kind::kFabricOnly) return choice;
  const std::vector<PciAddress> gpus = record.Gpus();
  choice.nics = record.NicPairs();
  const bool same_gpus = std::ranges::all_of(choice.units, [&](size_t unit) {
    return std::ranges::includes(gpus, supply.topology->units()[unit].gpus);
  });
  if (same_gpus && CheckNicsAreFree(supply, choice.nics).ok()) return choice;
  // An adopted allocation asked for none.
  const auto had = static_cast<uint32_t>((choice.nics.size() + gpus.size() - 1) / gpus.size());
  return ChooseWithSurroundings(
      supply, request,
      {std::max(had, record.request.nics_per_gpu), record.request.exclusive_switches});
}

}  // namespace

absl::StatusOr<Choice> ChooseNew(const HostView& view, const AllocationRequest& request) {
  if (const Cordon* cordon = view.host_cordon()) {
    return Error(Reason::kHostCordoned, "this host is cordoned",
                 cordon->reason.empty() ? "" : ": " + Quote(cordon->reason),
                 "; use another host, or run \"gpupartctl uncordon --host\"");
  }
  if (request.call == AllocationRequest::Call::kActivatePartition) {
    return Choose(view.SupplyFor(Purpose::kFabricOnly), request.gpus, Purpose::kFabricOnly);
  }
  return ChooseWithSurroundings(view.SupplyFor(Purpose::kPassthrough), request.gpus,
                                {request.nics_per_gpu, request.exclusive_switches});
}

absl::StatusOr<Choice> ChooseSame(const HostView& view, const Record& record) {
  const Supply supply = SupplyWithout(view, record, Claim::kByPart);
  ASSIGN_OR_RETURN(Choice choice, Choose(supply, {.addresses = record.Gpus()}, PurposeOf(record)));
  choice.nics = record.NicPairs();
  RETURN_IF_ERROR(CheckNicsAreFree(supply, choice.nics));
  if (choice.partition_id == record.partition_id) return choice;
  return Error(Reason::kNotAPartition, JoinAddresses(record.Gpus()),
               " are no longer the partition that they were; run \"gpupartctl repair ", record.id,
               "\"");
}

absl::StatusOr<Choice> ChooseForRepair(const HostView& view, const Record& record,
                                       const std::vector<PciAddress>& named) {
  const GpuRequest request =
      named.empty() ? Successors(view, record) : GpuRequest{.addresses = named};
  // A partition is a set of slots, and named GPUs are the operator's word. Only a guess must leave
  // another degraded allocation its parts.
  const bool guessed = named.empty() && !request.partition_id;
  absl::StatusOr<Choice> choice = ChooseAgain(
      SupplyWithout(view, record, guessed ? Claim::kByPart : Claim::kFirm), record, request);
  if (named.empty() && absl::IsInvalidArgument(choice.status())) {
    return Error(Reason::kAllocationDegraded, choice.status().message(),
                 ". Name the GPUs to use instead, or release the allocation");
  }
  RETURN_IF_ERROR(choice.status());
  size_t gpus = 0;
  for (const size_t unit : choice->units) gpus += view.topology().units()[unit].gpus.size();
  if (gpus != record.Gpus().size()) {
    return Error(named.empty() ? Reason::kAllocationDegraded : Reason::kInvalidRequest,
                 "the allocation ", Quote(record.id), " has ", Count(record.Gpus().size(), "GPU"),
                 ", and the repair would give it ", gpus, "; name as many as it has");
  }
  if (record.kind == Record::Kind::kFabricOnly && !choice->partition_id) {
    return Error(Reason::kNoFabric, "those GPUs are in no partition; release the allocation");
  }
  return choice;
}

void TakeUnits(Record& record, const HostView& view, const Choice& choice) {
  record.boot_id = view.sight().boot_id;
  record.partition_id = choice.partition_id;
  record.units.clear();
  for (const size_t unit : choice.units) record.units.push_back(view.Describe(unit));
  for (const NicPair& pair : choice.nics) {
    record.units.push_back(view.Describe(*view.topology().UnitOf(pair.nic)));
    record.units.back().paired_gpu = pair.gpu;
  }
}

}  // namespace gpupart
