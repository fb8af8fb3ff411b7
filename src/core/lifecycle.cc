// The way in, and the loop that every call goes through. lifecycle_undo.cc has the way out.
#include "gpupart/core/lifecycle.h"

#include <algorithm>

#include "gpupart/base/files.h"
#include "gpupart/base/status.h"
#include "gpupart/core/receipts.h"
#include "gpupart/core/reports.h"
#include "gpupart/core/step.h"
#include "gpupart/store/event.h"

namespace gpupart {

absl::Status Lifecycle::Allocate(Lease<Allocation>& lease, const std::string& caller) {
  Run run{.lease = lease, .caller = caller, .situation = {.requested = true}};
  const absl::Status status = Drive(run);
  if (run.quarantined.empty()) return status;
  return Error(
      ReasonOf(status), status, ". Quarantined: ", run.quarantined,
      " (see \"gpupartctl check\"); the rest was rolled back, so a retry picks other devices");
}

absl::Status Lifecycle::Drive(Run& run) {
  Allocation& allocation = run.lease.record();
  while (true) {
    ASSIGN_OR_RETURN(std::vector<Condition> conditions, Observe(allocation, run.situation));
    switch (const Action action = NextAction(allocation, run.situation, boot_id_)) {
      case Action::kNothing:
        return run.failure;
      case Action::kForgetBoot:
      case Action::kGiveUp:
        Correct(run.lease, action, run.failure);
        break;
      case Action::kPrepare:
      case Action::kPrepareAgain:
        run.failure = action == Action::kPrepare ? Prepare(run) : PrepareAgain(run);
        if (run.failure.ok()) return run.failure;
        run.situation.exhausted = true;
        break;
      case Action::kUndo:
        if (const absl::Status undone = UndoAndKeep(run); !undone.ok()) {
          return run.failure.ok() ? undone : run.failure;
        }
        break;
      case Action::kEnd:
        run.failure.Update(End(run));
        return run.failure;
      case Action::kReport:
        run.failure.Update(run.lease.CommitOrPublish(
            {.events = ReplaceConditions(allocation, std::move(conditions))}));
        break;
      case Action::kReapply:
        // The steps were committed long ago, so a full disk need not keep a live tenant waiting.
        run.failure.Update(runner_.ReapplySafeSteps(allocation));
        run.situation.exhausted = true;
        break;
    }
  }
}

absl::Status Lifecycle::Prepare(Run& run) {
  Allocation& allocation = run.lease.record();
  const Occasion occasion =
      allocation.acknowledged ? Occasion::kHandOverAgain : Occasion::kFirstHandOver;
  RETURN_IF_ERROR(HandOver(run.lease, occasion, [&] {
    return EventAbout(allocation, event::kPreparing, summarize_(allocation), run.caller);
  }));
  RETURN_IF_ERROR(runner_.Confirm(allocation));

  const Allocation applied = allocation;
  Change ready{
      .events = {EventAbout(allocation, event::kReady, summarize_(allocation), run.caller)}};
  QuarantineLeftBehind(allocation, ready);
  allocation.conditions.clear();
  if (run.on_arrival) run.on_arrival(allocation, ready);
  MarkReady(allocation, ready);
  const absl::Status done = run.lease.Commit(std::move(ready));
  if (!done.ok()) allocation = applied;
  return done;
}

void Lifecycle::MarkReady(Allocation& allocation, Change& change) const {
  OpenReceipts(allocation, change);
  for (const auto& resource : registry_.resources()) resource->BeginUse(allocation);
  allocation.phase = Allocation::Phase::kReady;
  allocation.acknowledged = true;
  allocation.former.reset();
  for (UnitRecord& unit : allocation.units)
    unit.dirty = registry_.AnyStep(unit, &StepTraits::cleans);
}

absl::Status Lifecycle::PrepareAgain(Run& run) {
  run.exclusion.reset();
  const absl::Status placed = run.place(run.lease);
  if (placed.ok()) return Prepare(run);
  std::vector<Event> events = ReplaceConditions(run.lease.record(), {ConditionFor(placed)});
  if (!events.empty()) run.lease.CommitOrPublish({.events = std::move(events)}).IgnoreError();
  return placed;
}

// A step that outlasts a reboot still holds on a unit that a repair has since replaced.
void Lifecycle::QuarantineLeftBehind(const Allocation& allocation, Change& change) const {
  if (!allocation.former || allocation.former->boot_id == allocation.boot_id) return;
  for (UnitRecord unit : allocation.former->units) {
    for (const Step* step : registry_.ApplyOrder()) {
      const std::optional<Condition> cause = step->IfLeftBehind(unit, allocation);
      if (!cause) continue;
      unit.steps = {step->traits().name};
      change.AddQuarantine(allocation.former->boot_id, {unit}, *cause).carried_over = true;
    }
  }
}

absl::Status Lifecycle::Adopt(Lease<Allocation>& lease, const std::string& caller) {
  Allocation& allocation = lease.record();
  Work work(allocation, Occasion::kAdoption);
  warm_pool_.Take(work);
  RETURN_IF_ERROR(runner_.Inspect(work));
  runner_.Plan(work);
  for (UnitRecord& unit : allocation.units)
    unit.evidence = {{"adoption", Evidence::Result::kNotVerified, "someone else had set it up"}};
  Change adopted{
      .events = {EventAbout(allocation, event::kAdopted, summarize_(allocation), caller)}};
  MarkReady(allocation, adopted);
  return lease.Commit(std::move(adopted));
}

absl::Status Lifecycle::Rehearse(Allocation& planned) {
  Work work(planned, Occasion::kDryRun);
  return runner_.Inspect(work);
}

absl::StatusOr<std::vector<PciAddress>> Lifecycle::Release(Lease<Allocation>& lease,
                                                           Exclusion exclusion,
                                                           std::optional<Tombstone> tombstone,
                                                           const std::string& caller) {
  Allocation& allocation = lease.record();
  if (allocation.phase == Allocation::Phase::kReady) {
    for (const auto& resource : registry_.resources()) resource->EndUse(allocation);
  }
  // A reboot has struck out every step, including those that it did not undo.
  for (UnitRecord& unit : allocation.units) {
    if (!unit.steps.empty()) continue;
    for (const Step* step : registry_.ApplyOrder()) {
      if (step->traits().outlasts_reboot && step->IsNeeded({allocation, &allocation, &unit})) {
        unit.steps.emplace_back(step->traits().name);
      }
    }
  }
  allocation.phase = Allocation::Phase::kReleasing;
  allocation.conditions.clear();
  RETURN_IF_ERROR(lease.Commit(
      {.tombstone = std::move(tombstone),
       .events = {EventAbout(allocation, event::kReleasing, summarize_(allocation), caller)}}));

  Run run{.lease = lease, .caller = caller, .exclusion = std::move(exclusion)};
  RETURN_IF_ERROR(Drive(run));
  return run.quarantined;
}

absl::Status Lifecycle::Relocate(Lease<Allocation>& lease, Exclusion exclusion, const Move& move,
                                 const std::string& caller) {
  Allocation& allocation = lease.record();
  const Allocation before = allocation;
  allocation.phase = Allocation::Phase::kPreparing;
  const absl::Status begun = lease.Commit(
      {.events = {EventAbout(allocation, move.event, JoinAddresses(allocation.Gpus()), caller)}});
  if (!begun.ok()) {
    allocation = before;
    return begun;
  }
  Run run{.lease = lease,
          .caller = caller,
          .place = move.place,
          .exclusion = std::move(exclusion),
          .on_arrival = move.on_arrival};
  return Drive(run);
}

absl::StatusOr<std::vector<Condition>> Lifecycle::Observe(const Allocation& allocation,
                                                          Situation& situation) const {
  if (allocation.phase != Allocation::Phase::kReady) return std::vector<Condition>();
  const FailedLooks looks;
  Drift drift = runner_.Observe(allocation);
  RETURN_IF_ERROR(looks.status());
  situation.safe_step_lost = drift.safe_step_lost;
  situation.conditions_changed = !std::ranges::is_permutation(
      drift.conditions, allocation.conditions, [](const Condition& a, const Condition& b) {
        return a.reason == b.reason && a.message == b.message;
      });
  return std::move(drift.conditions);
}

bool Lifecycle::NeedsWork(const Allocation& allocation) const {
  Situation situation;
  return Observe(allocation, situation).ok() &&
         NextAction(allocation, situation, boot_id_) != Action::kNothing;
}

absl::Status Lifecycle::Reconcile(Lease<Allocation>& lease, const Placer& place) {
  // What called for this may have been observed before the allocation was ready.
  if (lease.record().phase == Allocation::Phase::kReady) {
    for (const auto& resource : registry_.resources()) resource->ObserveAgain(lease.record());
  }
  Run run{.lease = lease, .place = place};
  return Drive(run);
}

void Lifecycle::Correct(Lease<Allocation>& lease, Action action, const absl::Status& failure) {
  Allocation& allocation = lease.record();
  if (action == Action::kForgetBoot) {
    ForgetBoot(allocation, OutlastsReboot());
    for (UnitRecord& unit : allocation.units) Forget(unit);
  } else {
    allocation.phase = Allocation::Phase::kRollingBack;
    if (!failure.ok()) allocation.conditions = {ConditionFor(failure)};
  }
  // The stored record leads to the same result again, so this need not be stored.
  lease.Publish();
}

void Lifecycle::Resume() {
  const LedgerSnapshot ledger = ledger_.Snapshot();
  for (const auto& [id, stored] : ledger.allocations) {
    Lease<Allocation> lease = ledger_.Acquire<Allocation>(id).value();
    for (const Action action : {Action::kForgetBoot, Action::kGiveUp}) {
      if (NextAction(lease.record(), {}, boot_id_) == action)
        Correct(lease, action, absl::OkStatus());
    }
  }
}

}  // namespace gpupart
