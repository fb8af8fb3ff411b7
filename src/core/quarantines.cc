#include "gpupart/core/quarantines.h"

#include <algorithm>
#include <iterator>
#include <list>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/core/receipts.h"
#include "gpupart/core/recovery.h"
#include "gpupart/core/reports.h"

namespace gpupart {
namespace {

absl::Status Lift(Lease<Quarantine>& lease, const std::string& caller, Change change = {}) {
  const Quarantine& quarantine = lease.record();
  change.events.push_back(
      EventAbout(quarantine, quarantine.IsCleaning() ? event::kCleaned : event::kQuarantineLifted,
                 JoinAddresses(ShownAddresses(quarantine)), caller));
  return lease.CommitRemoval(std::move(change));
}

// Stores a new cause, which also goes into the receipt of the tenant that had the units last.
absl::Status CommitCause(Lease<Quarantine>& lease) {
  Quarantine& quarantine = lease.record();
  Change change{.events = {QuarantineEvent(quarantine)}};
  AddToReceipts(
      quarantine.units, [&](const UnitRecord&) { return OutcomeOf(quarantine.cause); }, change);
  return lease.Commit(std::move(change));
}

// It has only the steps of a record as a whole, and its units have quarantines of their own.
bool StandsBeside(const Quarantine& quarantine) {
  return quarantine.extent == Record::Extent::kReservation;
}

}  // namespace

void Quarantines::Resume() {
  const LedgerSnapshot ledger = ledger_.Snapshot();
  for (const auto& [id, stored] : ledger.quarantines) {
    if (NextAction(*stored, {}, boot_id_) != Action::kForgetBoot) continue;
    Lease<Quarantine> lease = ledger_.Acquire<Quarantine>(id).value();
    ForgetBoot(lease.record(), OutlastsReboot());
    lease.Publish();
  }
}

bool Quarantines::NeedsWork(const Quarantine& quarantine) const {
  return NextAction(quarantine, {.dependency_down = !runner_.CanObserve(quarantine)}, boot_id_) !=
         Action::kNothing;
}

absl::Status Quarantines::Reconcile(Lease<Quarantine>& lease) {
  Quarantine& quarantine = lease.record();
  if (NextAction(quarantine, {}, boot_id_) == Action::kUndo) RETURN_IF_ERROR(UndoOrExplain(lease));
  if (NextAction(quarantine, {}, boot_id_) != Action::kEnd) return absl::OkStatus();

  const absl::Status passed =
      StandsBeside(quarantine) ? absl::OkStatus() : PassGate(quarantine, Occasion::kReturn);
  if (passed.ok()) {
    Change change;
    AddToReceipts(
        quarantine.units, [](const UnitRecord&) { return OutcomeOf(std::nullopt); }, change);
    return Lift(lease, "", std::move(change));
  }
  const std::string before = quarantine.cause.message;
  SetCause(quarantine, ConditionFor(passed));
  if (quarantine.cause.message != before) RETURN_IF_ERROR(CommitCause(lease));
  return passed;
}

absl::Status Quarantines::PassGate(Quarantine& quarantine, Occasion occasion) {
  RETURN_IF_ERROR(UndoAfterReset(quarantine));
  Work work(quarantine, occasion);
  runner_.PassGate(work, [](const UnitRecord&) { return true; });
  RETURN_IF_ERROR(work.FirstError());
  return occasion == Occasion::kReturn ? absl::OkStatus() : runner_.Confirm(quarantine);
}

absl::Status Quarantines::Undo(Quarantine& quarantine, Occasion occasion) {
  Work work(quarantine, occasion);
  Exclusion exclusion = runner_.Exclude(quarantine, nullptr);
  runner_.Undo(work, exclusion);
  return work.FirstError();
}

absl::Status Quarantines::UndoOrExplain(Lease<Quarantine>& lease) {
  Quarantine& quarantine = lease.record();
  // A passing fault makes the steps skip their checks. Those follow the unit's reset anyway, and
  // before it they could fail for good.
  for (UnitRecord& unit : quarantine.units) {
    if (!quarantine.IsWaiting() && !unit.hand_over) unit.fault = Degraded(event::kResetting, "");
  }
  absl::Status status =
      Undo(quarantine, quarantine.IsWaiting() ? Occasion::kReturn : Occasion::kMend);
  for (UnitRecord& unit : quarantine.units) {
    // A step can find a fault and still be undone. A broken unit is judged after its reset instead.
    if (quarantine.IsWaiting() && unit.fault && !IsHardwareFault(status)) status = WhyNotFree(unit);
    unit.fault.reset();
  }
  if (status.ok()) return status;

  // A passing error must not turn a broken device into one that is freed without a check.
  if (IsHardwareFault(status) || quarantine.IsWaiting()) {
    const Condition before = quarantine.cause;
    SetCause(quarantine, ConditionFor(status));
    if (quarantine.cause.message == before.message) {
      quarantine.cause = before;
    } else if (CommitCause(lease).ok()) {
      return status;
    }
  }
  lease.Publish();
  return status;
}

absl::StatusOr<std::optional<Lease<Quarantine>>> Quarantines::Merge(
    std::vector<QuarantinePtr> all,
    const std::function<bool(const Quarantine&, const absl::Status&)>& may_wait_for_reset,
    const std::string& caller) {
  // Every caller takes the leases in the same order.
  std::ranges::sort(all, {}, &Quarantine::id);
  std::list<Lease<Quarantine>> held;
  for (const QuarantinePtr& each : all) {
    if (auto lease = ledger_.Acquire<Quarantine>(each->id)) held.push_back(*std::move(lease));
  }
  // The steps of a whole record are undone before those of its units. The last is the one to keep.
  const auto rank = [](Lease<Quarantine>& lease) {
    return std::pair(!StandsBeside(lease.record()), !lease.record().IsWaiting());
  };
  held.sort([&](auto& a, auto& b) { return rank(a) < rank(b); });
  std::vector<Lease<Quarantine>> leases;
  std::vector<UnitRecord> after_reset;
  for (Lease<Quarantine>& each : held) {
    Quarantine& quarantine = each.record();
    const absl::Status undone = UndoOrExplain(each);
    if (!undone.ok() && !may_wait_for_reset(quarantine, undone)) return undone;
    std::ranges::copy(quarantine.after_reset, std::back_inserter(after_reset));
    for (UnitRecord& unit : quarantine.units) {
      // Each reset that does not help leaves the same steps of the whole unit again.
      const bool is_known = quarantine.extent == Record::Extent::kWhole &&
                            std::ranges::count(after_reset, unit.steps, &UnitRecord::steps) > 0;
      if (!unit.steps.empty() && !is_known) after_reset.push_back(unit);
      unit.steps.clear();
    }
    if (StandsBeside(quarantine)) {
      RETURN_IF_ERROR(Lift(each, caller));
    } else {
      leases.push_back(std::move(each));
    }
  }
  if (leases.empty()) return std::optional<Lease<Quarantine>>();

  Lease<Quarantine> kept = std::move(leases.back());
  leases.pop_back();
  if (!after_reset.empty()) {
    kept.record().after_reset = std::move(after_reset);
    RETURN_IF_ERROR(kept.Commit());
  }
  for (Lease<Quarantine>& lease : leases) RETURN_IF_ERROR(Lift(lease, caller));
  return std::optional(std::move(kept));
}

Quarantine Quarantines::ForReset(bool is_cleaning) const {
  return NewQuarantine(boot_id_, {},
                       is_cleaning ? Cleaning() : Waiting(event::kResetting, "it is being reset"));
}

// Some of what could not be undone on the broken device has outlasted its reset.
absl::Status Quarantines::UndoAfterReset(Quarantine& quarantine) {
  for (UnitRecord& unit : quarantine.after_reset) {
    Quarantine part = quarantine;
    part.extent = Record::Extent::kPart;
    part.units = {unit};
    const absl::Status status = Undo(part, Occasion::kMend);
    unit.steps = part.units.front().steps;
    RETURN_IF_ERROR(status);
  }
  quarantine.after_reset.clear();
  return absl::OkStatus();
}

absl::StatusOr<UnitRecord> Quarantines::Reset(Lease<Quarantine>& lease, const std::string& caller) {
  Quarantine& quarantine = lease.record();
  const bool was_free = quarantine.cause.reason == event::kResetting || quarantine.IsCleaning();
  const Occasion occasion = quarantine.IsWaiting() ? Occasion::kCheck : Occasion::kMend;
  absl::Status status = HandOver(lease, occasion, [&] {
    return EventAbout(quarantine, event::kResetting, JoinAddresses(ShownAddresses(quarantine)),
                      caller);
  });
  const UnitRecord result = quarantine.units.at(0);
  status.Update(Undo(quarantine, occasion));
  if (status.ok()) status = PassGate(quarantine, occasion);

  if (status.ok()) {
    const std::string devices = JoinAddresses(ShownAddresses(quarantine));
    Change done{
        .events = {EventAbout(quarantine, event::kDeviceReset, devices + " checks out", caller)}};
    if (!was_free)
      done.events.push_back(EventAbout(quarantine, event::kQuarantineLifted, devices, caller));
    RETURN_IF_ERROR(lease.CommitRemoval(std::move(done)));
    return result;
  }
  NoteFailure(lease, status, was_free, caller);
  return status;
}

void Quarantines::NoteFailure(Lease<Quarantine>& lease, const absl::Status& status, bool was_free,
                              const std::string& caller) {
  Quarantine& quarantine = lease.record();
  const std::optional<Condition> fault = std::exchange(quarantine.units[0].fault, std::nullopt);
  if (fault || IsHardwareFault(status) || HasOwnCondition(status)) {
    SetCause(quarantine, fault.value_or(ConditionFor(status)));
    lease.CommitOrPublish({.events = {QuarantineEvent(quarantine, caller)}}).IgnoreError();
  } else if (!was_free || quarantine.HasSteps() || !quarantine.after_reset.empty()) {
    lease.CommitOrPublish().IgnoreError();
  } else if (!lease.CommitRemoval().ok()) {
    lease.Publish();
  }
}

Quarantine Quarantines::ForWarming() const {
  return NewQuarantine(boot_id_, {}, Waiting(kCleaningReason, "it is going into the warm pool"));
}

// The steps are those of an allocation that has no tenant. The quarantine stores them, so that a
// crash undoes them like those of any other that is waiting.
absl::Status Quarantines::Warm(Lease<Quarantine>& lease) {
  Quarantine& quarantine = lease.record();
  Allocation spare;
  static_cast<Record&>(spare) = quarantine;
  Work work(spare, Occasion::kFirstHandOver);
  absl::Status status = runner_.Inspect(work);
  if (status.ok()) {
    runner_.Plan(work);
    quarantine.units = spare.units;
    RETURN_IF_ERROR(lease.Commit());
    status = runner_.Apply(work);
  }
  if (status.ok()) status = KeepWarm(lease, spare);
  if (status.ok()) return status;

  Exclusion exclusion = runner_.Exclude(spare, &spare);
  runner_.Undo(work, exclusion);
  quarantine.units = spare.units;
  NoteFailure(lease, status, /*was_free=*/true, "");
  return status;
}

absl::Status Quarantines::KeepWarm(Lease<Quarantine>& lease, Allocation& spare) {
  RETURN_IF_ERROR(runner_.Confirm(spare));
  Exclusion exclusion = runner_.Exclude(spare, &spare);
  RETURN_IF_ERROR(exclusion.results.at(0));
  const WarmUnit warm = warm_pool_.Keep(spare, spare.units[0], std::move(exclusion.holds[0]));
  lease.record().units[0].steps.clear();
  absl::Status status = lease.CommitRemoval(
      {.put_warm = {warm},
       .events = {EventAbout(lease.record(), event::kWarmed,
                             warm.gpu.ToString() + " is reset, and waits in the warm pool")}});
  if (!status.ok()) warm_pool_.LetGo(warm.gpu);
  return status;
}

absl::Status Quarantines::Recheck(Lease<Quarantine>& lease, const std::string& caller) {
  RETURN_IF_ERROR(PassGate(lease.record(), Occasion::kMend));
  return Lift(lease, caller);
}

}  // namespace gpupart
