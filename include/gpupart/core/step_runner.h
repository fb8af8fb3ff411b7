#pragma once

#include <absl/status/status.h>

#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/records.h"
#include "gpupart/core/resource.h"
#include "gpupart/core/step.h"
#include "gpupart/helper/helpers.h"

namespace gpupart {

// One step, applied or undone on one unit.
struct StepTime {
  const char* step;
  bool undo = false;
  bool ok = false;
  Clock::duration took;
};

// The proof that no tenant is using a record's units, and that none can start to.
struct Exclusion {
  // Both by unit.
  std::vector<Hold> holds;
  std::vector<absl::Status> results;

  // Why it is not certain that no VM is running. A broken device runs none.
  absl::Status Refusal() const;
};

// What the hardware shows of a ready allocation.
struct Drift {
  std::vector<Condition> conditions;
  bool safe_step_lost = false;
};

// Runs a record's steps, each across all its units side by side. It commits nothing. A unit whose
// hardware fails gets a `fault`. Thread-safe.
class StepRunner {
 public:
  explicit StepRunner(const Registry& registry) : registry_(registry) {}

  // `observer` is told of each step. An empty one ends that, and returns once no call is under way.
  void TimeSteps(std::function<void(const StepTime&)> observer);

  // Has each resource inspect the record.
  absl::Status Inspect(Work& work);
  // Lists in the record the steps that it needs.
  void Plan(Work& work) const;
  // Stops after the first step that fails anywhere. The steps must have been committed.
  absl::Status Apply(Work& work);
  // Asks each resource whether the units may be handed over.
  absl::Status Confirm(const Record& record) const;

  // Does not block.
  Drift Observe(const Allocation& allocation) const;
  absl::Status ReapplySafeSteps(Allocation& allocation);
  // Whether each of the record's own steps can be observed.
  bool CanObserve(const Quarantine& quarantine) const;
  // Whether the unit is off the host, as the steps of Stage::kTake leave it.
  bool IsTaken(const UnitRecord& unit) const;

  // A unit without steps is looked at only if the record has steps of its own, or `even_if_idle`.
  Exclusion Exclude(const Record& record, const Allocation* allocation, bool even_if_idle = false);
  // Undoes as much as it can, and removes each undone step from the record. A unit stops at its
  // first failure and the others go on; the record's own steps wait only for a VM. A unit also
  // stops once it is clean if `stops_clean` says so, and its hold then stays in `exclusion`.
  void Undo(Work& work, Exclusion& exclusion,
            const std::function<bool(const UnitRecord&)>& stops_clean = nullptr);

  // The gate between one tenant and the next: WhyNotFree, and then each resource's read-back. Each
  // unit that is `due` and does not pass gets an error as its result.
  void PassGate(Work& work, const UnitFilter& due) const;

 private:
  void NoteFaults(Work& work) const;
  std::unique_lock<std::mutex> LockSharedDevice(const Record& record);
  absl::Status ExcludeFrom(const Subject& subject, Hold& hold) const;
  absl::Status Timed(Step& step, const Target& target, bool undo);
  absl::Status CleanAfterTenant(Step& step, const Target& target, Hold& hold);

  const Registry& registry_;
  Mutex mutex_;
  std::function<void(const StepTime&)> observer_ ABSL_GUARDED_BY(mutex_);
  // The records that share a device have some steps in common, so they take turns.
  std::map<PciAddress, std::mutex> device_mutexes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpupart
