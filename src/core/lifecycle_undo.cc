// The way out: how an allocation's units become free, warm or quarantined.
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <iterator>
#include <set>

#include "gpupart/base/log.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/lifecycle.h"
#include "gpupart/core/receipts.h"
#include "gpupart/core/records.h"
#include "gpupart/core/recovery.h"
#include "gpupart/core/reports.h"
#include "gpupart/core/resource.h"
#include "gpupart/core/step.h"
#include "gpupart/core/step_runner.h"
#include "gpupart/store/event.h"

namespace gpupart {
namespace {

// Also by a quarantine that lay under the allocation.
std::vector<PciAddress> LeftInQuarantine(const LedgerSnapshot& ledger,
                                         const Allocation& allocation) {
  std::set<PciAddress> addresses;
  for (const auto& [id, quarantine] : ledger.quarantines) {
    if (quarantine->boot_id != allocation.boot_id) continue;
    std::ranges::set_intersection(allocation.Functions(), quarantine->Functions(),
                                  std::inserter(addresses, addresses.end()));
  }
  return {addresses.begin(), addresses.end()};
}

}  // namespace

void Lifecycle::Forget(UnitRecord& unit) const {
  unit.pooled = unit.warm = false;
  for (FunctionRecord& function : unit.functions) function.reset_method.clear();
  for (const auto& resource : registry_.resources()) resource->Forget(unit);
}

// Leaves the allocation with no steps. What could not be undone, and any unit that does not pass
// the gate, is a quarantine in the returned change, which must be committed with the allocation.
Change Lifecycle::Unwind(Run& run) {
  Allocation& allocation = run.lease.record();
  Exclusion exclusion =
      run.exclusion ? *std::exchange(run.exclusion, std::nullopt) : Exclude(allocation);
  const bool handed_over = allocation.acknowledged && allocation.HasSteps();
  std::vector<size_t> to_rewarm;
  for (size_t index = 0; index < allocation.units.size(); ++index) {
    if (warm_pool_.IsCleanedForThePool(allocation.units[index]) &&
        allocation.phase == Allocation::Phase::kReleasing)
      to_rewarm.push_back(index);
  }

  // No tenant has had a unit that came from the pool and is rolled back, so it goes straight back.
  Work work(allocation, Occasion::kReturn);
  runner_.Undo(work, exclusion, [&](const UnitRecord& unit) {
    return unit.warm && allocation.phase == Allocation::Phase::kRollingBack &&
           warm_pool_.Wants(allocation, unit);
  });
  const UnitFilter is_back = [&](const UnitRecord& unit) {
    return handed_over && WhyNotFree(unit).ok();
  };
  const std::vector<UnitRecord*> at_gate = work.Units(is_back);
  runner_.PassGate(work, is_back);
  for (UnitRecord* unit : at_gate) {
    const absl::Status& passed = work.unit_results[work.IndexOf(*unit)];
    if (!passed.ok()) unit->fault = ConditionFor(passed);
  }
  std::erase_if(to_rewarm, [&](size_t index) {
    const UnitRecord& unit = allocation.units[index];
    return !allocation.steps.empty() || !WhyNotFree(unit).ok() ||
           !warm_pool_.Wants(allocation, unit);
  });

  const auto cause_of = [&](const UnitRecord& unit) -> std::optional<Condition> {
    const absl::Status refusal = WhyNotFree(unit);
    if (refusal.ok()) return std::nullopt;
    const absl::Status& result = work.unit_results[work.IndexOf(unit)];
    return ConditionFor(unit.fault || result.ok() ? refusal : result);
  };
  Change change;
  // A unit that goes straight back into the pool keeps its evidence.
  if (allocation.acknowledged) {
    AddToReceipts(
        allocation.units, [&](const UnitRecord& unit) { return OutcomeOf(cause_of(unit)); },
        change);
    if (allocation.IsEnding()) CloseReceipts(allocation, change);
  }
  change.put_warm = Rewarm(allocation, to_rewarm);
  for (UnitRecord& unit : allocation.units) {
    const size_t index = work.IndexOf(unit);
    if (!unit.fault && !exclusion.holds[index].empty()) {
      change.put_warm.push_back(
          warm_pool_.Keep(allocation, unit, std::move(exclusion.holds[index])));
    } else if (const std::optional<Condition> cause = cause_of(unit)) {
      unit.fault.reset();
      Quarantine& quarantine = change.AddQuarantine(allocation.boot_id, {unit}, *cause);
      if (allocation.extent == Record::Extent::kPart) quarantine.extent = allocation.extent;
      // Only an operator's reset ends any other, and that cleans it anyway.
      quarantine.units[0].dirty &= quarantine.IsWaiting();
    }
    unit.steps.clear();
    unit.dirty = false;
    unit.evidence.clear();
    unit.hand_over.reset();
    Forget(unit);
  }
  if (!allocation.steps.empty()) {
    Quarantine& quarantine = change.AddQuarantine(allocation.boot_id, allocation.units,
                                                  ConditionFor(work.record_result));
    quarantine.extent = Record::Extent::kReservation;
    quarantine.notes = allocation.notes;
    quarantine.steps = std::exchange(allocation.steps, {});
  }
  for (Quarantine& each : change.quarantines) each.carried_over = allocation.carried_over;
  return change;
}

// Gives `units`, which are back on the host and have passed the gate, all that a cold hand-over
// would. If that fails they stay cold, or get a fault. The stored allocation still has those steps,
// so a crash undoes them too.
std::vector<WarmUnit> Lifecycle::Rewarm(Allocation& allocation, const std::vector<size_t>& units) {
  Allocation spare;
  spare.id = allocation.id;
  spare.boot_id = allocation.boot_id;
  std::vector<size_t> chosen;
  for (const size_t index : units) {
    const UnitRecord unit{allocation.units[index].functions};
    if (!runner_.Confirm({.id = allocation.id, .units = {unit}}).ok()) continue;
    chosen.push_back(index);
    spare.units.push_back(unit);
  }
  if (chosen.empty()) return {};

  Work work(spare, Occasion::kHandOverAgain);
  absl::Status status = runner_.Inspect(work);
  if (status.ok()) {
    runner_.Plan(work);
    status = runner_.Apply(work);
  }
  if (status.ok()) status = runner_.Confirm(spare);
  Exclusion exclusion = Exclude(spare);
  for (const absl::Status& result : exclusion.results) status.Update(result);

  std::vector<WarmUnit> warm;
  if (!status.ok()) {
    Log(LogLevel::kWarning, absl::StrCat("not kept warm: ", status.message()), allocation.id);
    runner_.Undo(work, exclusion);
  }
  for (size_t index = 0; index < chosen.size(); ++index) {
    if (status.ok()) {
      warm.push_back(warm_pool_.Keep(spare, spare.units[index], std::move(exclusion.holds[index])));
      continue;
    }
    UnitRecord& unit = allocation.units[chosen[index]] = spare.units[index];
    if (!unit.fault && !unit.steps.empty()) unit.fault = ConditionFor(work.unit_results[index]);
  }
  return warm;
}

// If the disk refuses, the allocation keeps the steps and faults that it had, and is undone again
// later.
absl::Status Lifecycle::UndoAndKeep(Run& run) {
  Allocation& allocation = run.lease.record();
  const Allocation before = allocation;
  Change change = Unwind(run);
  allocation.GoBack();
  if (!run.failure.ok()) {
    std::ranges::move(ReplaceConditions(allocation, {ConditionFor(run.failure)}),
                      std::back_inserter(change.events));
  }
  const absl::Status status = run.lease.Commit(std::move(change));
  if (!status.ok()) {
    allocation = before;
    run.lease.Publish();
  }
  return status;
}

absl::Status Lifecycle::End(Run& run) {
  Allocation& allocation = run.lease.record();
  const Allocation before = allocation;
  Change change = Unwind(run);
  if (allocation.phase == Allocation::Phase::kReleasing) {
    change.events.push_back(
        EventAbout(allocation, event::kReleased, summarize_(allocation), run.caller));
  } else {
    change.events.push_back(EventAbout(allocation, event::kRolledBack,
                                       allocation.conditions.empty()
                                           ? "the daemon stopped while preparing it"
                                           : allocation.conditions.front().message,
                                       run.caller, Event::Severity::kWarning));
  }

  const absl::Status status = run.lease.CommitRemoval(std::move(change));
  if (status.ok()) {
    run.quarantined = LeftInQuarantine(ledger_.Snapshot(), allocation);
    return status;
  }
  for (const UnitRecord& unit : allocation.units) warm_pool_.LetGo(unit.Lead().address);
  allocation = before;
  run.lease.Publish();
  return status;
}

}  // namespace gpupart
