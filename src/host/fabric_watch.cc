#include "gpupart/host/fabric_watch.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <set>

#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/host/events.h"
#include "gpupart/resources/nvswitch/fabric_manager.h"
#include "gpupart/store/event.h"

namespace gpupart {
namespace {

// The records whose partition may have a VM on it.
std::vector<RecordPtr> ActiveRecords(const LedgerSnapshot& ledger) {
  std::vector<RecordPtr> active;
  // A VM may be what holds up the undoing. But an undo that is under way may be past this step, and
  // would not deactivate the partition a second time.
  const auto is_stalled = [&](const Record& record) { return !ledger.leased.contains(record.id); };
  for (const auto& [id, allocation] : ledger.allocations) {
    // One that is being prepared has no VM, and verifies its own activation.
    const bool may_have_vm =
        allocation->phase == Allocation::Phase::kReady ||
        (allocation->phase == Allocation::Phase::kReleasing && is_stalled(*allocation));
    if (may_have_vm && !allocation->HasCondition(condition::kPartitionInactive))
      active.push_back(allocation);
  }
  for (const auto& [id, quarantine] : ledger.quarantines) {
    if (is_stalled(*quarantine)) active.push_back(quarantine);
  }
  std::erase_if(active, [](const RecordPtr& record) {
    return record->steps.empty() || !PartitionIdOf(*record);
  });
  return active;
}

}  // namespace

bool FabricWatch::Poll() {
  FabricObservation report = fabric_.Observe();
  if (report.refuses && OfferActiveSet()) report = fabric_.Observe();
  const bool was_out = std::exchange(out_, !report.status.ok());
  if (out_) {
    if (was_out) return false;
    store_.Announce({.type = event::kFabricUnavailable,
                     .severity = Event::Severity::kWarning,
                     .message = std::string(report.status.message())});
    return false;
  }
  said_no_record_ = false;
  if (!report.table.empty()) RecordForeignPartitions();
  if (was_out) store_.Announce({.type = event::kFabricReady, .message = "Fabric Manager answers"});
  return was_out;
}

bool FabricWatch::IsAtRest() const {
  const auto latest = fabric_.Latest();
  return !out_ && latest->value.status.ok() &&
         std::ranges::none_of(latest->value.table, &FabricPartition::active);
}

std::vector<uint32_t> FabricWatch::ActiveSet(const HostStatus& host) const {
  std::set<uint32_t> ids;
  std::set<uint32_t> own_modules;
  for (const RecordPtr& record : ActiveRecords(host.ledger())) {
    ids.insert(*PartitionIdOf(*record));
    if (const FabricPartition* row = host.observed().fabric.value.Find(*PartitionIdOf(*record))) {
      for (const FabricGpu& gpu : row->gpus) own_modules.insert(gpu.module_id);
    }
  }
  // No VM outlives a reboot.
  if (recorded_->boot_id != host.observed().boot_id) return {ids.begin(), ids.end()};
  for (const uint32_t id : recorded_->ids) {
    // One that overlaps the ledger's own has ended since it was recorded.
    const FabricPartition* row = host.observed().fabric.value.Find(id);
    if (row == nullptr || std::ranges::none_of(row->gpus, [&](const FabricGpu& gpu) {
          return own_modules.contains(gpu.module_id);
        })) {
      ids.insert(id);
    }
  }
  return {ids.begin(), ids.end()};
}

// A Fabric Manager that is merely starting refuses the set too, which does no harm.
bool FabricWatch::OfferActiveSet() {
  if (!recorded_) {
    if (std::exchange(said_no_record_, true)) return false;
    store_.Announce(
        {.type = event::kFabricNoRecord,
         .severity = Event::Severity::kWarning,
         .message =
             "Fabric Manager is starting or is in restart mode. The daemon has never seen its "
             "partitions, and a wrong set would cut off live VMs, so it sends none. In "
             "restart mode, send the set yourself or restart Fabric Manager plainly"});
    return false;
  }
  const std::vector<uint32_t> ids = ActiveSet(observer_.Status());
  if (!fabric_.RestorePartitions(ids).ok()) return false;
  store_.Announce({.type = event::kFabricRestored,
                   .message = absl::StrCat("Fabric Manager restarted and was given the active "
                                           "partitions: ",
                                           ids.empty() ? "none" : absl::StrJoin(ids, ", "))});
  return true;
}

void FabricWatch::RecordForeignPartitions() {
  if (IsAtRest() && recorded_is_stored_ && recorded_ && recorded_->ids.empty()) return;
  const HostStatus host = observer_.Status();
  if (!host.observed().fabric.value.status.ok()) return;
  ForeignPartitions foreign{host.observed().boot_id};
  for (const PartitionStatus& status : host.partitions()) {
    if (status.partition.active && !status.Activated()) foreign.ids.push_back(status.partition.id);
  }
  if (foreign == recorded_ && recorded_is_stored_) return;
  recorded_ = foreign;
  recorded_is_stored_ = store_.Commit({.put = {RowOf(foreign)}}).ok();
}

}  // namespace gpupart
