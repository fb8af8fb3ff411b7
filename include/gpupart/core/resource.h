#pragma once

#include <absl/status/status.h>
#include <absl/strings/string_view.h>

#include <algorithm>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gpupart/core/records.h"
#include "gpupart/core/step.h"
#include "gpupart/helper/helpers.h"

namespace gpupart {

// Why a record is being worked on.
enum class Occasion {
  // An allocation that nobody has been told of yet, and a dry run of one.
  kFirstHandOver,
  kDryRun,
  // Units that the daemon has set up before, and may find as it left them.
  kHandOverAgain,
  // Units that someone else has set up, and that a VM may be using.
  kAdoption,
  // Units come back from an allocation, perhaps by way of a quarantine that only waited.
  kReturn,
  // An operator's reset: of a sound unit, and of one that is quarantined as broken.
  kCheck,
  kMend,
};

using UnitFilter = std::function<bool(const UnitRecord&)>;

// A record that is being worked on, and how that has gone so far for each of its units.
struct Work {
  Work(Allocation& of, Occasion why) : record(of), allocation(&of), occasion(why) {}
  Work(Quarantine& of, Occasion why) : record(of), allocation(nullptr), occasion(why) {}

  Record& record;
  const Allocation* const allocation;
  const Occasion occasion;
  std::vector<absl::Status> unit_results = std::vector<absl::Status>(record.units.size());
  // Of what concerns all units at once.
  absl::Status record_result;

  // Runs `action`, side by side, on each unit that is `wanted` and has not failed.
  void ForEachUnit(const UnitFilter& wanted,
                   const std::function<absl::Status(UnitRecord&)>& action);
  // Those same units.
  std::vector<UnitRecord*> Units(const UnitFilter& wanted) const;
  // Keeps the unit's first error, and says in it which unit that was.
  void Note(const UnitRecord& unit, const absl::Status& result);
  size_t IndexOf(const UnitRecord& unit) const { return &unit - record.units.data(); }
  // A hardware fault comes before any other error.
  absl::Status FirstError() const;
};

// A kind of thing that takes part in allocations. It brings steps, or has a say at some points of a
// record's life, or both. Each method is optional, and resources are asked in the order in which
// they were registered. It needs no recovery code. All methods are called from several threads.
class Resource {
 public:
  virtual ~Resource() = default;

  // Called once.
  virtual std::vector<std::unique_ptr<Step>> MakeSteps() { return {}; }

  // Before anything is committed: notes in the record what the steps will need in order to be
  // undone, and refuses what it could not serve. Changes no hardware.
  virtual void Inspect(Work& /*work*/) {}
  // Whether Inspect is cheap enough for a dry run.
  virtual bool InspectsInDryRun() const { return false; }
  // Steps are about to run. What it returns is called when they have ended.
  virtual std::function<void()> BeginSteps(const Work& /*work*/) { return nullptr; }
  // The hardware has failed on the unit. A resource that can see the cause may name it in `fault`.
  virtual void Diagnose(const UnitRecord& /*unit*/, Condition& /*fault*/) {}
  // The last word before units whose steps are all applied go to a tenant or into the warm pool.
  virtual absl::Status Confirm(const Record& /*record*/) { return absl::OkStatus(); }
  // The allocation is about to be stored as ready. It is not acknowledged yet if that is the first
  // time.
  virtual void BeginUse(Allocation& /*allocation*/) {}

  // These three look after a ready allocation, and the first two must not block.
  // Why its devices are no longer what it was given.
  virtual std::optional<Condition> FindMisfit(const Allocation& /*allocation*/) const {
    return std::nullopt;
  }
  virtual void AddConditions(const Allocation& /*allocation*/,
                             std::vector<Condition>& /*conditions*/) const {}
  // Renews the observations that those two and its steps go by.
  virtual void ObserveAgain(const Allocation& /*allocation*/) {}

  // Before a unit's steps are undone: refuses with kDeviceHeld while a tenant can still use it, and
  // adds to `hold` what keeps one from starting to.
  virtual absl::Status Exclude(const Subject& /*subject*/, Hold& /*hold*/) {
    return absl::OkStatus();
  }
  // A ready allocation is about to be released. It may give a unit a fault.
  virtual void EndUse(Allocation& /*allocation*/) {}
  // Drops the notes that held only while the unit's steps were applied.
  virtual void Forget(UnitRecord& /*unit*/) const {}
  // Reads back whatever a tenant could have changed that outlasts a reset, on the units that are
  // `due` and have not failed. An error in a unit's result keeps it from becoming free.
  virtual void CheckReturned(Work& /*work*/, const UnitFilter& /*due*/) {}

  virtual bool MayStayWarm(const UnitRecord& /*unit*/) const { return true; }
  // A text that changes whenever someone else may have touched a warm unit.
  virtual std::string Stamp(const UnitRecord& /*unit*/) const { return ""; }
};

// For MakeSteps.
template <typename... Steps>
std::vector<std::unique_ptr<Step>> StepList(Steps... steps) {
  std::vector<std::unique_ptr<Step>> list;
  (list.push_back(std::make_unique<Steps>(std::move(steps))), ...);
  return list;
}

// Owns the resources and their steps. Everything is added before any other thread exists.
class Registry {
 public:
  Registry() = default;
  Registry(const Registry&) = delete;
  Registry& operator=(const Registry&) = delete;
  // A resource may use those that were added before it, so the last goes first.
  ~Registry();

  template <typename T, typename... Arguments>
  T& Add(Arguments&&... arguments) {
    auto resource = std::make_unique<T>(std::forward<Arguments>(arguments)...);
    T& added = *resource;
    std::ranges::move(added.MakeSteps(), std::back_inserter(steps_));
    resources_.push_back(std::move(resource));
    return added;
  }

  const std::vector<std::unique_ptr<Resource>>& resources() const { return resources_; }
  std::vector<Step*> ApplyOrder() const;
  std::vector<Step*> UndoOrder() const;
  // Null if there is none.
  const Step* Find(absl::string_view name) const;
  // Whether one of the unit's steps has the trait.
  bool AnyStep(const UnitRecord& unit, bool StepTraits::*trait) const;

 private:
  std::vector<std::unique_ptr<Resource>> resources_;
  std::vector<std::unique_ptr<Step>> steps_;
};

}  // namespace gpupart
