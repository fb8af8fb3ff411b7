#pragma once

#include <absl/status/status.h>

#include <functional>
#include <string>

#include "gpupart/core/records.h"

// Decides what is to be done with a record next. No I/O.
namespace gpupart {

enum class Action {
  kNothing,
  // Strike out of the record what a reboot has undone.
  kForgetBoot,
  // Mark an allocation that was never acknowledged as rolling back.
  kGiveUp,
  // Inspect, commit the steps, apply them, and commit the allocation as ready.
  kPrepare,
  // Choose its units first, and then the same.
  kPrepareAgain,
  // Undo the steps and keep the record.
  kUndo,
  // Undo the steps and remove the record. Each unit goes through the gate or into quarantine.
  kEnd,
  // Store the conditions that were observed.
  kReport,
  // Apply those lost steps again that are safe under a VM.
  kReapply,
};

// What is known beyond the record itself.
struct Situation {
  // A caller has just reserved the allocation, and is waiting for it.
  bool requested = false;
  // What was tried in this run has failed, or has been all that can be tried for now.
  bool exhausted = false;
  // These two were observed on a ready allocation.
  bool conditions_changed = false;
  bool safe_step_lost = false;
  // A step of a quarantine cannot be observed, so whatever would undo it is down.
  bool dependency_down = false;
};

// Allocation, release, rollback, repair, reboot and drift all repeat this until it gives kNothing
// or the record is gone.
Action NextAction(const Allocation& allocation, const Situation& situation,
                  const std::string& boot_id);
Action NextAction(const Quarantine& quarantine, const Situation& situation,
                  const std::string& boot_id);

// What kForgetBoot does. `outlasts_reboot` is asked about the name of each step.
using StepTest = std::function<bool(const std::string&)>;
void ForgetBoot(Allocation& allocation, const StepTest& outlasts_reboot);
void ForgetBoot(Quarantine& quarantine, const StepTest& outlasts_reboot);

// The gate's demand of a unit that is to become free or warm: it has no fault, every step is
// undone, and it has been reset since a tenant last had it. The ledger lets no other unit go.
absl::Status WhyNotFree(const UnitRecord& unit);

}  // namespace gpupart
