#include "adoption.h"

#include "gpupart/lifecycle/reports.h"
#include "gpupart/lifecycle/steps.h"
#include "transitions.h"

namespace gpupart {

absl::Status PlanAdoption(const HostView& view, Record& record) {
  const Supply supply = view.SupplyWith([](UnitStatus& status) { status = {status.claims}; });
  ASSIGN_OR_RETURN(const Choice choice, Choose(supply, record.request.gpus, Purpose::kFabricOnly));
  TakeUnits(record, view, choice);
  record.explanation = "These GPUs were adopted as someone else had set them up.";

  std::vector<PciAddress> on_vfio;
  std::vector<PciAddress> on_host;
  for (const UnitRecord& unit : record.units) {
    for (const FunctionRecord& function : unit.functions) {
      (IsVfioDriver(*function.host.driver) ? on_vfio : on_host).push_back(function.address);
    }
  }
  const std::vector<PciAddress> gpus = record.Gpus();
  bool active = false;
  for (const PartitionStatus& status : view.partitions()) {
    const Partition& partition = status.partition;
    if (partition.id == record.partition_id) {
      active = partition.active;
    } else if (partition.active &&
               std::find_first_of(gpus.begin(), gpus.end(), partition.gpus.begin(),
                                  partition.gpus.end()) != gpus.end()) {
      return Error(Reason::kNotAdoptable, "the active partition ", partition.id, " (",
                   JoinAddresses(partition.gpus), ") overlaps these GPUs; adopt exactly that one");
    }
  }

  if (on_vfio.empty() && active) {
    record.kind = Record::Kind::kFabricOnly;
    return absl::OkStatus();
  }
  if (on_vfio.empty()) {
    return Error(Reason::kNotAdoptable, "nobody has set up ", JoinAddresses(gpus),
                 ": no VFIO driver and no active partition; allocate them instead");
  }
  if (!on_host.empty()) {
    return Error(Reason::kNotAdoptable, JoinAddresses(on_vfio), " on VFIO must go with ",
                 JoinAddresses(on_host), ", which is not; bind all of them to vfio-pci first");
  }
  RETURN_IF_ERROR(Choose(supply, record.request.gpus).status());
  if (record.partition_id && !active) {
    record.conditions = {Waiting(condition::kPartitionInactive, "it was adopted while inactive")};
  }
  return absl::OkStatus();
}

absl::Status CommitAdoption(Host& host, Lease& lease, const std::string& caller) {
  Record& record = lease.record();
  RETURN_IF_ERROR(InspectUnits(host, record, /*accept_vfio=*/true));
  PlanSteps(record, *host.inventory.CurrentTopology());
  record.phase = Record::Phase::kReady;
  record.acknowledged = true;

  return lease.Commit({.events = {EventAbout(record, event::kAdopted, Summary(record), caller)}});
}

}  // namespace gpupart
