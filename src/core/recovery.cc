#include "gpupart/core/recovery.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "gpupart/base/status.h"
#include "gpupart/core/reports.h"

namespace gpupart {
namespace {

using Phase = Allocation::Phase;

bool MissedAReboot(const Record& record, const std::string& boot_id) {
  return record.boot_id != boot_id && !record.carried_over;
}

// A reboot resets every device.
void CarryOver(Record& record, const StepTest& keeps) {
  for (UnitRecord& unit : record.units) {
    if (unit.hand_over && !unit.steps.empty())
      unit.evidence.push_back(
          {"restart", Evidence::Result::kNotVerified, "the host restarted before it was checked"});
  }
  record.carried_over = true;
  std::erase_if(record.steps, std::not_fn(keeps));
  for (UnitRecord& unit : record.units) {
    std::erase_if(unit.steps, std::not_fn(keeps));
    unit.dirty = false;
    for (FunctionRecord& function : unit.functions) function.reset_method.clear();
  }
}

}  // namespace

Action NextAction(const Allocation& allocation, const Situation& situation,
                  const std::string& boot_id) {
  if (MissedAReboot(allocation, boot_id)) return Action::kForgetBoot;
  if (allocation.IsEnding()) return Action::kEnd;

  // An interrupted call leaves the host as it was, and the caller's retry starts afresh.
  if (!allocation.acknowledged) {
    const bool fresh = situation.requested && !situation.exhausted && !allocation.HasSteps();
    return fresh ? Action::kPrepare : Action::kGiveUp;
  }
  if (allocation.phase == Phase::kPreparing) {
    const bool has_fault = std::ranges::any_of(
        allocation.units, [](const UnitRecord& unit) { return unit.fault.has_value(); });
    if (allocation.HasSteps() || has_fault || allocation.former) return Action::kUndo;
    return situation.exhausted ? Action::kNothing : Action::kPrepareAgain;
  }

  // A VM may be running. The report comes first, so that a crash after mending cannot hide the gap.
  if (situation.conditions_changed) return Action::kReport;
  return situation.safe_step_lost && !situation.exhausted ? Action::kReapply : Action::kNothing;
}

Action NextAction(const Quarantine& quarantine, const Situation& situation,
                  const std::string& boot_id) {
  if (MissedAReboot(quarantine, boot_id)) return Action::kForgetBoot;
  if (!quarantine.IsWaiting() || situation.dependency_down || situation.exhausted)
    return Action::kNothing;
  return quarantine.HasSteps() ? Action::kUndo : Action::kEnd;
}

void ForgetBoot(Allocation& allocation, const StepTest& outlasts_reboot) {
  // One that stays has such steps applied again, or gets them back if it is released before that.
  const bool stays = allocation.acknowledged && !allocation.IsEnding();
  allocation.GoBack();
  CarryOver(allocation, [&](const std::string& step) { return !stays && outlasts_reboot(step); });
  allocation.conditions.clear();
  if (allocation.phase == Phase::kReady) allocation.phase = Phase::kPreparing;
}

void ForgetBoot(Quarantine& quarantine, const StepTest& outlasts_reboot) {
  CarryOver(quarantine, outlasts_reboot);
  quarantine.after_reset.clear();
}

absl::Status WhyNotFree(const UnitRecord& unit) {
  if (unit.fault) return ErrorWith(Reason::kHardwareFailed, *unit.fault);
  if (unit.steps.empty() && !unit.dirty) return absl::OkStatus();
  return Error(Reason::kInternal, unit.Lead().address,
               unit.steps.empty() ? " has not been reset since its tenant had it"
                                  : " still has the steps " + absl::StrJoin(unit.steps, ", "));
}

}  // namespace gpupart
