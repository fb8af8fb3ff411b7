// Fabric's calls to Fabric Manager. fabric_steps.cc has its part in allocations.
#include "gpupart/resources/nvswitch/fabric.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>
#include <set>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/helper/locks.h"
#include "gpupart/resources/gpu/identity.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/topology.h"

namespace gpupart {

GPUPART_HELPER_CALL(ListFabricPartitions, wire::FabricCall, endpoint);
GPUPART_HELPER_CALL(SetFabricPartitionActive, wire::FabricCall, endpoint, id, active, vfs);
GPUPART_HELPER_CALL(RestoreFabricPartitions, wire::FabricCall, endpoint, ids);
GPUPART_HELPER_CALL(ReadFabricManagerVersion, wire::ReadFabricVersion, program);

const FabricPartition* FabricObservation::Find(uint32_t id) const {
  const auto found = std::ranges::find(table, id, &FabricPartition::id);
  return found == table.end() ? nullptr : &*found;
}

const FabricPartition* PartitionOf(const Record& record, const FabricObservation& fabric) {
  const FabricPartition* row = fabric.Find(*PartitionIdOf(record));
  if (row == nullptr) return nullptr;
  std::set<uint32_t> recorded;
  // Those that were adopted under a running VM.
  size_t unknown = 0;
  for (const UnitRecord& unit : record.units) {
    for (const FunctionRecord& function : unit.functions) {
      if (function.module_id) recorded.insert(*function.module_id);
      unknown += function.kind == DeviceKind::kGpu && !function.module_id;
    }
  }
  std::set<uint32_t> listed;
  for (const FabricGpu& gpu : row->gpus) listed.insert(gpu.module_id);
  const bool same =
      std::ranges::includes(listed, recorded) &&
      (listed.size() == recorded.size() || listed.size() == recorded.size() + unknown);
  return same ? row : nullptr;
}

Fabric::Fabric(Helpers& helpers, const PciBus& bus, Gpus& gpus, Vfio& vfio, FabricOptions options)
    : helpers_(helpers), bus_(bus), gpus_(gpus), vfio_(vfio), options_(std::move(options)) {
  if (bus_.topology()->fabric_mode() != FabricMode::kShared) return;
  latest_.Set({{Error(Reason::kFabricUnavailable,
                      "Fabric Manager has not answered yet; try again shortly")}});
}

Job Fabric::FabricJob(absl::string_view doing) const {
  return {.what = absl::StrCat(doing, " Fabric Manager at ", options_.endpoint.address),
          .limit = options_.limit,
          .overdue = Reason::kFabricUnavailable,
          .reuse = Reuse::kWithLibrary};
}

FabricObservation Fabric::List() {
  if (bus_.topology()->fabric_mode() != FabricMode::kShared) return {};
  absl::StatusOr<FabricListing> listing =
      helpers_.Run<ListFabricPartitions>(FabricJob("listing the partitions of"), options_.endpoint);
  if (!listing.ok()) {
    const bool wrong_mode = ReasonOf(listing.status()) == Reason::kFabricWrongMode;
    return {Error(wrong_mode ? Reason::kFabricWrongMode : Reason::kFabricUnavailable,
                  listing.status())};
  }
  if (listing->refusal) {
    return {Error(Reason::kFabricUnavailable, "Fabric Manager answers: ", *listing->refusal,
                  "; it may be starting, which can take minutes, so try again"),
            /*refuses=*/true};
  }
  if (listing->partitions.empty()) {
    return {Error(Reason::kFabricUnavailable,
                  "Fabric Manager lists no partitions; see /var/log/fabricmanager.log")};
  }
  return {.table = std::move(listing->partitions)};
}

void Fabric::LearnModules(const std::vector<FabricPartition>& table) {
  std::map<PciAddress, BoardSlot> slots;
  for (const FabricPartition& partition : table) {
    for (const FabricGpu& gpu : partition.gpus) {
      if (!gpu.address) return;
      slots[*gpu.address] = {gpu.module_id, gpu.uuid};
    }
  }
  // In a service VM, which has the switches, Fabric Manager reports that VM's addresses.
  for (const PciAddress& nvswitch : bus_.topology()->AddressesOf(DeviceKind::kNvSwitch)) {
    if (IsVfioDriver(bus_.DriverOf(nvswitch))) return;
  }
  gpus_.Learn(slots);
}

FabricObservation Fabric::Observe(Milliseconds age) {
  const Instant start = Clock::now();
  const auto before = Latest();
  if (start - before->time < age && before->value.status.ok()) return before->value;

  FabricObservation now = List();
  now.version = before->value.version;
  if (!now.table.empty() && IsLocalFabricAddress(options_.endpoint.address)) {
    LearnModules(now.table);
    // It is upgraded only while it is away.
    if (!before->value.status.ok()) now.version = ReadVersion().value_or("");
  }
  latest_.Update([&](Observed<FabricObservation>& latest) {
    if (!now.status.ok()) now.table = latest.value.table;
    if (start > latest.time) latest = {now, start};
  });
  return now;
}

absl::StatusOr<bool> Fabric::IsActive(const Record& record, bool must_exist, Milliseconds age) {
  const FabricObservation fabric = Observe(age);
  RETURN_IF_ERROR(fabric.status);
  const FabricPartition* partition = PartitionOf(record, fabric);
  if (partition == nullptr && must_exist) {
    return Error(Reason::kNotAPartition, "Fabric Manager's table has changed, and partition ",
                 *PartitionIdOf(record), " is no longer ", record.Gpus(), "; try again");
  }
  return partition != nullptr && partition->active;
}

// The list decides. Return codes differ between generations, and a call that timed out or was
// refused as "in use" may have taken effect.
absl::Status Fabric::SetPartition(const Record& record, bool active) {
  const uint32_t id = *PartitionIdOf(record);
  Job job = FabricJob("changing a partition in");
  job.locks = {{absl::StrCat("partition-", id)}};
  // A helper of an earlier daemon may still be changing it.
  const HelperLocks& locks = helpers_.locks();
  if (locks.IsTaken(job.locks[0][0]) &&
      !locks.TakeAny(job.locks[0], Clock::now() + job.limit).ok()) {
    return Error(Reason::kFabricUnavailable, "an earlier call for partition ", id,
                 " has not returned; restart nvidia-fabricmanager");
  }
  // The list that an activation was planned on may be only a moment old.
  ASSIGN_OR_RETURN(const bool before, IsActive(record, /*must_exist=*/active,
                                               active ? kStillCurrent : Milliseconds(0)));
  if (before == active) return absl::OkStatus();

  std::vector<PciAddress> vfs;
  if (const SliceRecord* slice = SliceOf(record); active && slice != nullptr && slice->access.vf)
    vfs = {*slice->access.vf};
  const absl::Status answer =
      helpers_.Run<SetFabricPartitionActive>(job, options_.endpoint, id, active, vfs);
  ASSIGN_OR_RETURN(const bool after, IsActive(record, /*must_exist=*/active));
  if (after == active) return absl::OkStatus();
  return Error(answer.ok() ? Reason::kFabricFailed : ReasonOf(answer), "partition ", id,
               active ? " did not become active (" : " is still active (",
               answer.ok() ? "although Fabric Manager reported success" : answer.message(),
               "); see /var/log/fabricmanager.log");
}

absl::Status Fabric::RestorePartitions(const std::vector<uint32_t>& ids) {
  return helpers_.Run<RestoreFabricPartitions>(FabricJob("giving the active set to"),
                                               options_.endpoint, ids);
}

absl::StatusOr<std::string> Fabric::ReadVersion() {
  return helpers_.Run<ReadFabricManagerVersion>(FabricJob("asking for the version of"),
                                                options_.program);
}

}  // namespace gpupart
