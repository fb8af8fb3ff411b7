#include "gpupart/core/step_runner.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>

#include "gpupart/base/parallel.h"
#include "gpupart/base/status.h"
#include "gpupart/core/recovery.h"
#include "gpupart/core/reports.h"

namespace gpupart {
namespace {

const Hold kNoHold;

// Each unit that has the step, or the record itself if it has.
std::vector<Subject> SubjectsOf(const Step& step, const Record& record,
                                const Allocation* allocation) {
  std::vector<Subject> subjects;
  if (std::ranges::count(record.steps, step.traits().name) > 0)
    subjects.push_back({record, allocation, nullptr});
  for (const UnitRecord& unit : record.units) {
    if (unit.Has(step.traits().name)) subjects.push_back({record, allocation, &unit});
  }
  return subjects;
}

// Calls `action` wherever the record has the step, it `is_due`, and nothing has failed yet.
void RunStep(Work& work, const Step& step, const std::function<bool(const Subject&)>& is_due,
             const std::function<absl::Status(UnitRecord*)>& action) {
  const char* name = step.traits().name;
  if (std::ranges::count(work.record.steps, name) > 0 && work.record_result.ok() &&
      is_due({work.record, work.allocation, nullptr})) {
    work.record_result = action(nullptr);
  }
  work.ForEachUnit(
      [&](const UnitRecord& unit) {
        return unit.Has(name) && is_due({work.record, work.allocation, &unit});
      },
      [&](UnitRecord& unit) { return action(&unit); });
}

bool IsDueOnTheWayIn(const Step& step, const Subject& subject) {
  return subject.unit == nullptr || !subject.unit->warm || !step.IsDoneWhenWarm(subject);
}

// Tells the resources that steps are running, for as long as the result lives.
auto AnnounceSteps(const Registry& registry, const Work& work, bool needed = true) {
  std::vector<std::function<void()>> endings;
  for (const auto& resource : registry.resources()) {
    if (auto ending = needed ? resource->BeginSteps(work) : nullptr) endings.push_back(ending);
  }
  return absl::MakeCleanup([endings = std::move(endings)] {
    for (const auto& ending : endings) ending();
  });
}

}  // namespace

absl::Status Exclusion::Refusal() const {
  for (const absl::Status& status : results) {
    if (!IsHardwareFault(status)) RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

void StepRunner::TimeSteps(std::function<void(const StepTime&)> observer) {
  const MutexLock lock(mutex_);
  observer_ = std::move(observer);
}

absl::Status StepRunner::Timed(Step& step, const Target& target, bool undo) {
  const Instant start = Clock::now();
  absl::Status status = undo ? step.Undo(target) : step.Apply(target);
  const MutexLock lock(mutex_);
  if (observer_) observer_({step.traits().name, undo, status.ok(), Clock::now() - start});
  return status;
}

std::unique_lock<std::mutex> StepRunner::LockSharedDevice(const Record& record) {
  if (record.extent != Record::Extent::kPart) return {};
  std::mutex* device = nullptr;
  {
    const MutexLock lock(mutex_);
    device = &device_mutexes_[record.units.front().Lead().address];
  }
  return std::unique_lock(*device);
}

void StepRunner::NoteFaults(Work& work) const {
  for (UnitRecord& unit : work.record.units) {
    for (const absl::Status& status : {work.unit_results[work.IndexOf(unit)], work.record_result}) {
      if (!IsHardwareFault(status) || unit.fault) continue;
      unit.fault = ConditionFor(status);
      if (HasOwnCondition(status) || ReasonOf(status) == Reason::kHardwareHung) continue;
      for (const auto& resource : registry_.resources()) resource->Diagnose(unit, *unit.fault);
    }
  }
}

absl::Status StepRunner::Inspect(Work& work) {
  const bool dry = work.occasion == Occasion::kDryRun;
  const auto lock = dry ? std::unique_lock<std::mutex>() : LockSharedDevice(work.record);
  for (const auto& resource : registry_.resources()) {
    if (work.record_result.ok() && (!dry || resource->InspectsInDryRun())) resource->Inspect(work);
  }
  NoteFaults(work);
  return work.FirstError();
}

void StepRunner::Plan(Work& work) const {
  Record& record = work.record;
  for (const Step* step : registry_.ApplyOrder()) {
    const StepTraits& traits = step->traits();
    if (traits.per_record) {
      if (step->IsNeeded({record, work.allocation, nullptr}))
        record.steps.emplace_back(traits.name);
    } else if (record.extent != Record::Extent::kReservation) {
      for (UnitRecord& unit : record.units) {
        if (step->IsNeeded({record, work.allocation, &unit})) unit.steps.emplace_back(traits.name);
      }
    }
  }
}

absl::Status StepRunner::Apply(Work& work) {
  const auto lock = LockSharedDevice(work.record);
  const std::vector<Step*> order = registry_.ApplyOrder();
  bool disturbs = !std::ranges::all_of(work.record.units, &UnitRecord::warm);
  for (const Step* step : order) {
    for (const Subject& subject : SubjectsOf(*step, work.record, work.allocation)) {
      disturbs |= !step->traits().safe_under_vm && IsDueOnTheWayIn(*step, subject);
    }
  }
  const auto announced = AnnounceSteps(registry_, work, disturbs);

  for (Step* step : order) {
    RunStep(
        work, *step, [&](const Subject& subject) { return IsDueOnTheWayIn(*step, subject); },
        [&](UnitRecord* unit) {
          return Timed(*step, {work.record, work.allocation, unit, kNoHold}, /*undo=*/false);
        });
    if (!work.FirstError().ok()) break;
  }
  NoteFaults(work);
  return work.FirstError();
}

absl::Status StepRunner::Confirm(const Record& record) const {
  for (const auto& resource : registry_.resources()) RETURN_IF_ERROR(resource->Confirm(record));
  return absl::OkStatus();
}

Drift StepRunner::Observe(const Allocation& allocation) const {
  // One is enough of the conditions that only a repair can end.
  std::optional<Condition> misfit;
  for (const auto& resource : registry_.resources()) {
    if (!misfit) misfit = resource->FindMisfit(allocation);
  }

  Drift drift;
  for (const Step* step : registry_.ApplyOrder()) {
    for (const Subject& subject : SubjectsOf(*step, allocation, &allocation)) {
      const absl::StatusOr<bool> holds = step->Observe(subject);
      if (holds.value_or(false)) continue;
      drift.safe_step_lost |= holds.ok() && step->traits().safe_under_vm;
      const std::optional<Condition> lost = step->IfLost(subject);
      // Not seeing a step neither sets its condition nor clears it.
      if (!lost || (!holds.ok() && !allocation.HasCondition(lost->reason))) continue;
      if (!step->traits().safe_under_vm) {
        if (!misfit) misfit = lost;
      } else if (std::ranges::count(drift.conditions, lost->reason, &Condition::reason) == 0) {
        drift.conditions.push_back(*lost);
      }
    }
  }
  if (misfit) drift.conditions.insert(drift.conditions.begin(), *misfit);
  for (const auto& resource : registry_.resources())
    resource->AddConditions(allocation, drift.conditions);
  return drift;
}

absl::Status StepRunner::ReapplySafeSteps(Allocation& allocation) {
  Work work(allocation, Occasion::kHandOverAgain);
  for (Step* step : registry_.ApplyOrder()) {
    if (!step->traits().safe_under_vm) continue;
    RunStep(
        work, *step, [&](const Subject& subject) { return !step->Observe(subject).value_or(true); },
        [&](UnitRecord* unit) {
          return Timed(*step, {allocation, &allocation, unit, kNoHold}, /*undo=*/false);
        });
  }
  return work.FirstError();
}

bool StepRunner::CanObserve(const Quarantine& quarantine) const {
  return std::ranges::all_of(quarantine.steps, [&](const std::string& name) {
    return registry_.Find(name)->Observe({quarantine, nullptr, nullptr}).ok();
  });
}

bool StepRunner::IsTaken(const UnitRecord& unit) const {
  const Record whole;
  return std::ranges::all_of(registry_.ApplyOrder(), [&](const Step* step) {
    return step->traits().stage != Stage::kTake ||
           step->Observe({whole, nullptr, &unit}).value_or(false);
  });
}

absl::Status StepRunner::ExcludeFrom(const Subject& subject, Hold& hold) const {
  // Waiting for a hung device a second time would double the caller's wait.
  const std::optional<Condition>& fault = subject.unit->fault;
  if (!subject.unit->steps.empty() && fault && fault->reason == ReasonName(Reason::kHardwareHung)) {
    return Error(Reason::kHardwareHung, fault->message);
  }
  for (const auto& resource : registry_.resources())
    RETURN_IF_ERROR(resource->Exclude(subject, hold));
  return absl::OkStatus();
}

Exclusion StepRunner::Exclude(const Record& record, const Allocation* allocation,
                              bool even_if_idle) {
  Exclusion exclusion{std::vector<Hold>(record.units.size()),
                      std::vector<absl::Status>(record.units.size())};
  const auto is_at_stake = [&](const UnitRecord& unit) {
    if (unit.steps.empty()) return even_if_idle || !record.steps.empty();
    // If it has only what a reboot leaves, its addresses may be other devices' by now.
    return !std::ranges::all_of(unit.steps, [&](const std::string& name) {
      return registry_.Find(name)->traits().outlasts_reboot;
    });
  };
  InParallel(record.units.size(), [&](size_t index) {
    const UnitRecord& unit = record.units[index];
    if (!is_at_stake(unit)) return;
    const auto lock = LockSharedDevice(record);
    const absl::Status result = ExcludeFrom({record, allocation, &unit}, exclusion.holds[index]);
    exclusion.results[index] = WithDetails(result, MentionOf(unit.Lead().address).details);
  });
  return exclusion;
}

// The kernel resets nothing under a host driver, and someone else may have put the unit back on
// one.
absl::Status StepRunner::CleanAfterTenant(Step& step, const Target& target, Hold& hold) {
  UnitRecord& unit = *target.unit;
  if (!IsTaken(unit)) {
    hold.clear();
    for (Step* earlier : registry_.ApplyOrder()) {
      const StepTraits& traits = earlier->traits();
      if ((traits.stage == Stage::kQuiesce || traits.stage == Stage::kTake) &&
          unit.Has(traits.name)) {
        RETURN_IF_ERROR(earlier->Apply(target));
      }
    }
    RETURN_IF_ERROR(ExcludeFrom({target.record, target.allocation, &unit}, hold));
  }
  RETURN_IF_ERROR(Timed(step, target, /*undo=*/true));
  for (const FunctionRecord& function : unit.functions) {
    if (function.kind != unit.Lead().kind || !function.reset_method.empty() || IsTaken(unit))
      continue;
    return ReboundBeforeReset(function.address);
  }
  return absl::OkStatus();
}

void StepRunner::Undo(Work& work, Exclusion& exclusion,
                      const std::function<bool(const UnitRecord&)>& stops_clean) {
  const auto lock = LockSharedDevice(work.record);
  const auto announced = AnnounceSteps(registry_, work);
  work.unit_results = exclusion.results;
  work.record_result = work.record.steps.empty() ? absl::OkStatus() : exclusion.Refusal();

  std::vector<char> stopped(work.record.units.size());
  for (Step* step : registry_.UndoOrder()) {
    const auto is_due = [&](const Subject& subject) {
      return subject.unit == nullptr || !stopped[work.IndexOf(*subject.unit)];
    };
    step->BeforeUndo(work.allocation, work.Units([&](const UnitRecord& unit) {
      return unit.Has(step->traits().name) && !stopped[work.IndexOf(unit)];
    }));
    RunStep(work, *step, is_due, [&](UnitRecord* unit) {
      Hold none;
      Hold& hold = unit != nullptr ? exclusion.holds[work.IndexOf(*unit)] : none;
      const Target target{work.record, work.allocation, unit, hold};
      const bool cleans = step->traits().cleans;
      RETURN_IF_ERROR(cleans && unit->dirty && !unit->fault ? CleanAfterTenant(*step, target, hold)
                                                            : Timed(*step, target, /*undo=*/true));
      std::erase(unit != nullptr ? unit->steps : work.record.steps, step->traits().name);
      // The groups that it holds have gone with the step.
      if (step->traits().stage == Stage::kTake) hold.clear();
      if (step->traits().undo_takes && hold.empty())
        return ExcludeFrom({work.record, work.allocation, unit}, hold);
      if (!cleans) return absl::OkStatus();
      // A unit with a fault may not have been reset, but only a whole reset will free it.
      unit->dirty = false;
      stopped[work.IndexOf(*unit)] =
          stops_clean && work.record_result.ok() && stops_clean(*unit) ? 1 : 0;
      return absl::OkStatus();
    });
  }
  for (size_t index = 0; index < stopped.size(); ++index) {
    if (!stopped[index]) exclusion.holds[index].clear();
  }
  NoteFaults(work);
}

void StepRunner::PassGate(Work& work, const UnitFilter& due) const {
  for (const UnitRecord* unit : work.Units(due)) work.Note(*unit, WhyNotFree(*unit));
  for (const auto& resource : registry_.resources()) resource->CheckReturned(work, due);
}

}  // namespace gpupart
