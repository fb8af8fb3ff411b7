#include "gpupart/lifecycle/fabric_watch.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "gpupart/lifecycle/reports.h"

namespace gpupart {
namespace {

bool KeepsPartitionActive(const Record& record, bool being_worked_on) {
  if (record.steps.empty() || record.HasCondition(condition::kPartitionInactive)) return false;
  if (record.phase == Record::Phase::kReady) return true;
  // One that is being prepared has no VM, and verifies its own activation.
  if (record.IsAllocation() && record.phase != Record::Phase::kReleasing) return false;
  // A VM may be what holds up the undoing. But an undo that is under way may be past this step, and
  // would not deactivate the partition a second time.
  return !being_worked_on;
}

}  // namespace

bool FabricWatch::Poll() {
  FabricReport report = host_.inventory.RefreshFabric();
  if (report.refuses && OfferActiveSet()) report = host_.inventory.RefreshFabric();
  const bool was_out = std::exchange(out_, !report.status.ok());
  if (out_) {
    if (was_out) return false;
    host_.store.Announce({.type = event::kFabricUnavailable,
                          .severity = Event::Severity::kWarning,
                          .message = std::string(report.status.message())});
    return false;
  }
  said_no_record_ = false;
  if (!report.table.empty()) RecordForeignPartitions();
  if (was_out)
    host_.store.Announce({.type = event::kFabricReady, .message = "Fabric Manager answers"});
  return was_out;
}

std::vector<uint32_t> FabricWatch::ActiveSet(const HostView& view) const {
  std::set<uint32_t> ids;
  std::set<uint32_t> own_modules;
  for (const auto& [id, record] : view.ledger().records) {
    if (!KeepsPartitionActive(*record, view.ledger().leased.contains(id))) continue;
    ids.insert(*record->partition_id);
    if (const FabricPartition* row = view.sight().fabric.value.Find(*record->partition_id)) {
      for (const FabricGpu& gpu : row->gpus) own_modules.insert(gpu.module_id);
    }
  }
  // No VM outlives a reboot.
  if (recorded_->boot_id != view.sight().boot_id) return {ids.begin(), ids.end()};
  for (const uint32_t id : recorded_->ids) {
    // One that overlaps the ledger's own has ended since it was recorded.
    const FabricPartition* row = view.sight().fabric.value.Find(id);
    if (row == nullptr ||
        std::none_of(row->gpus.begin(), row->gpus.end(),
                     [&](const FabricGpu& gpu) { return own_modules.contains(gpu.module_id); })) {
      ids.insert(id);
    }
  }
  return {ids.begin(), ids.end()};
}

// A Fabric Manager that is merely starting refuses the set too, which does no harm.
bool FabricWatch::OfferActiveSet() {
  if (!recorded_) {
    if (std::exchange(said_no_record_, true)) return false;
    host_.store.Announce(
        {.type = event::kFabricNoRecord,
         .severity = Event::Severity::kWarning,
         .message =
             "Fabric Manager is starting or is in restart mode. The daemon has never seen its "
             "partitions, and a wrong set would cut off live VMs, so it sends none. In "
             "restart mode, send the set yourself or restart Fabric Manager plainly"});
    return false;
  }
  const std::vector<uint32_t> ids = ActiveSet(host_.View());
  if (!host_.hardware.RestorePartitions(ids).ok()) return false;
  host_.store.Announce({.type = event::kFabricRestored,
                        .message = absl::StrCat("Fabric Manager restarted and was given the active "
                                                "partitions: ",
                                                ids.empty() ? "none" : absl::StrJoin(ids, ", "))});
  return true;
}

void FabricWatch::RecordForeignPartitions() {
  const HostView view = host_.View();
  if (!view.sight().fabric.value.status.ok()) return;
  ForeignPartitions foreign{view.sight().boot_id};
  for (const PartitionStatus& status : view.partitions()) {
    if (status.partition.active && !status.Activated()) foreign.ids.push_back(status.partition.id);
  }
  if (foreign == recorded_ && recorded_is_stored_) return;
  recorded_ = foreign;
  recorded_is_stored_ = host_.store.Commit({.foreign_partitions = foreign}).ok();
}

}  // namespace gpupart
