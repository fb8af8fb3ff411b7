#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <optional>
#include <vector>

#include "gpupart/core/records.h"
#include "gpupart/helper/helpers.h"

namespace gpupart {

// Steps are applied stage by stage, and within a stage in the order in which they were registered.
// They are undone in the opposite order.
enum class Stage {
  // Takes off what an earlier user has left on the device.
  kClear,
  // Has the host's own programs let go of it.
  kQuiesce,
  // For a device that must be cleaned, and then connected, while it is still on its host driver.
  kCleanOnHost,
  kConnectOnHost,
  // Takes it from the host.
  kTake,
  kClean,
  kSetUp,
  // Joins it to the tenant's other devices.
  kConnect,
  // Lets the tenant in.
  kGrant,
};

struct StepTraits {
  // As the state file and the metrics spell it.
  const char* name;
  Stage stage;
  // Where it is undone, if not in its own stage.
  std::optional<Stage> undo_stage;
  // It concerns all of a record's units at once, and so its subject has no unit.
  bool per_record = false;
  // It may be applied again while a VM runs. One that unbinds or resets may not.
  bool safe_under_vm = false;
  bool outlasts_reboot = false;
  // A unit in the warm pool has it applied.
  bool stays_warm = false;
  // Undoing it wipes what a tenant has left in the unit.
  bool cleans = false;
  // Undoing it takes the unit from the host once more, so VMs must be kept off it afresh.
  bool undo_takes = false;
};

// What a step is asked about.
struct Subject {
  const Record& record;
  // The same record if it is a tenant's, and null if it is a quarantine.
  const Allocation* allocation;
  // Null for a step that is `per_record`.
  const UnitRecord* unit;
};

// What a step acts on. It may add to the unit's notes.
struct Target {
  const Record& record;
  const Allocation* allocation;
  UnitRecord* unit;
  // Keeps VMs off the unit while it is undone. Give it to any helper that resets or unbinds.
  const Hold& hold;
};

// One change to the host that a record needs, and that must be undone before its units are free.
//
// The record is committed with the step's name before Apply is called. A step therefore looks
// before it acts: applying or undoing it is safe to repeat, and undoing one that was never applied
// is harmless. That is all that recovery needs. It looks up a group, minor or instance number when
// it acts, since the kernel reuses them. It is called for several units at once, from several
// threads.
class Step {
 public:
  virtual ~Step() = default;

  virtual const StepTraits& traits() const = 0;
  // Goes by what the inspection has noted, and by the steps of earlier stages. No I/O.
  virtual bool IsNeeded(const Subject& subject) const = 0;
  virtual absl::Status Apply(const Target& target) = 0;
  virtual absl::Status Undo(const Target& target) = 0;
  // Comes just before Undo, with all the units that it is then called for. Here a step can read in
  // one go what would be costly to read for each, and leave it in their notes.
  virtual void BeforeUndo(const Allocation* /*allocation*/,
                          const std::vector<UnitRecord*>& /*units*/) {}

  // Whether it holds, or an error if that cannot be seen now. It must not block, so it may go by
  // its resource's latest observation. A step that cannot be observed at all counts as holding.
  virtual absl::StatusOr<bool> Observe(const Subject& /*subject*/) const { return true; }
  // What a ready allocation shows while the step does not hold.
  virtual std::optional<Condition> IfLost(const Subject& /*subject*/) const { return std::nullopt; }
  // Whether a clean unit from the warm pool can do without Apply.
  virtual bool IsDoneWhenWarm(const Subject& /*subject*/) const { return traits().stays_warm; }
  // For a step that outlasts a reboot, and a unit that an allocation had in an earlier boot: why it
  // must still be undone there, now that the allocation has been prepared as `now`.
  virtual std::optional<Condition> IfLeftBehind(const UnitRecord& /*former*/,
                                                const Record& /*now*/) const {
    return std::nullopt;
  }
};

}  // namespace gpupart
