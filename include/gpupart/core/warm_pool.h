#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "gpupart/base/mutex.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/core/resource.h"
#include "gpupart/core/step_runner.h"
#include "gpupart/helper/helpers.h"

namespace gpupart {

// Keeps the clean units of the ledger's warm pool clean, by holding them: a use between two
// observations could not be noticed, so it is made impossible. Thread-safe.
class WarmPool {
 public:
  WarmPool(const Registry& registry, StepRunner& runner, Ledger& ledger, bool enabled)
      : registry_(registry), runner_(runner), ledger_(ledger), enabled_(enabled) {}

  // Holds the units that an earlier daemon left clean, unless they were touched or are in use.
  void Resume();

  bool enabled() const { return enabled_; }
  // Whether the pool is on, and the unit is of a kind that can wait in it. No device is asked.
  bool Suits(const UnitRecord& unit) const;
  // Whether one of the unit's steps cleans it in a way that lasts while it waits.
  bool IsCleanedForThePool(const UnitRecord& unit) const;
  // Whether a unit of this record that has just been reset may stay off the host.
  bool Wants(const Record& record, const UnitRecord& unit) const;
  // Takes over the hold under which the unit was reset. The result must be committed with the end
  // of the unit's record, or else the unit be let go again.
  WarmUnit Keep(const Record& record, const UnitRecord& unit, Hold hold);
  void LetGo(const PciAddress& gpu);
  bool Holds(const PciAddress& gpu) const;

  // For units that have been reserved. Each that is in the pool is let go, and gets the notes from
  // before it left the host. One that is no longer clean fails, unless an operator is resetting it.
  void Take(Work& work);

  // Whether Review would find a unit that is not clean. Does not block.
  bool HasTouchedUnits() const;

  // What the core cannot tell about a warm unit by itself.
  struct Standing {
    bool present = false;
    bool claimed = false;
    bool used_by_others = false;
    bool may_be_reset = false;
  };
  // Forgets what no longer holds, and returns the units that must go back to the host through a
  // reset: those that may have been used, and all if the config has turned the pool off. `observe`
  // is called once, when no unit can be taken any more.
  std::vector<PciAddress> Review(const std::function<std::map<PciAddress, Standing>()>& observe);

 private:
  bool MayStay(const UnitRecord& unit) const;
  std::string StampOf(const UnitRecord& unit) const;
  bool IsClean(const WarmUnit& warm) const;

  const Registry& registry_;
  StepRunner& runner_;
  Ledger& ledger_;
  const bool enabled_;
  // Held through Review's commit, so that a unit is not taken between an observation and its
  // result.
  Mutex review_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  mutable Mutex mutex_;
  std::map<PciAddress, Hold> holds_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpupart
