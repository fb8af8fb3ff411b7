#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/core/recovery.h"
#include "gpupart/core/resource.h"
#include "gpupart/core/step_runner.h"
#include "gpupart/core/warm_pool.h"
#include "gpupart/store/store.h"

namespace gpupart {

// What Lifecycle and Quarantines both work with.
class RecordKeeper {
 public:
  RecordKeeper(const Registry& registry, StepRunner& runner, WarmPool& warm_pool, Ledger& ledger,
               std::string boot_id)
      : registry_(registry),
        runner_(runner),
        warm_pool_(warm_pool),
        ledger_(ledger),
        boot_id_(std::move(boot_id)) {}

 protected:
  StepTest OutlastsReboot() const {
    return
        [this](const std::string& name) { return registry_.Find(name)->traits().outlasts_reboot; };
  }

  // Inspects the record, commits the steps that it needs with the event that `intent` makes, and
  // applies them.
  template <typename T>
  absl::Status HandOver(Lease<T>& lease, Occasion occasion, const std::function<Event()>& intent) {
    Work work(lease.record(), occasion);
    warm_pool_.Take(work);
    RETURN_IF_ERROR(runner_.Inspect(work));
    const T unplanned = lease.record();
    runner_.Plan(work);
    const absl::Status committed = lease.Commit({.events = {intent()}});
    if (committed.ok()) return runner_.Apply(work);
    lease.record() = unplanned;
    return committed;
  }

  const Registry& registry_;
  StepRunner& runner_;
  WarmPool& warm_pool_;
  Ledger& ledger_;
  const std::string boot_id_;
};

// Points an allocation that has no steps at the units that it is to have, through Lease::Revise, or
// says why it cannot have any now.
using Placer = std::function<absl::Status(Lease<Allocation>&)>;

// Where an allocation is to be prepared afresh, and why.
struct Move {
  // The type of the event that begins it.
  const char* event;
  Placer place;
  // May add to the allocation and to the commit that makes it ready there.
  std::function<void(Allocation&, Change&)> on_arrival;
};

// Takes allocations through their life, by doing what NextAction says. Each move commits its intent
// before it touches hardware. `caller` is who asked, and empty when the daemon acts by itself.
// Thread-safe; each call runs to its end.
class Lifecycle : RecordKeeper {
 public:
  // Describes an allocation for the message of an event.
  using Summarizer = std::function<std::string(const Allocation&)>;

  Lifecycle(const RecordKeeper& keeper, Summarizer summarize)
      : RecordKeeper(keeper), summarize_(std::move(summarize)) {}

  // Corrects the stored allocations for a reboot or a crash. Touches no hardware.
  void Resume();

  // Takes an allocation that was just reserved to ready. A failure leaves each device as it was, or
  // quarantined.
  absl::Status Allocate(Lease<Allocation>& lease, const std::string& caller);
  // Stores one as ready, with the steps that someone else has applied. Changes no hardware.
  absl::Status Adopt(Lease<Allocation>& lease, const std::string& caller);
  // What the resources would refuse of a planned allocation, as far as that is cheap to tell.
  absl::Status Rehearse(Allocation& planned);

  // Comes before Release and Relocate. While the Refusal is an error, neither may follow.
  Exclusion Exclude(const Allocation& allocation, bool even_if_idle = false) {
    return runner_.Exclude(allocation, &allocation, even_if_idle);
  }
  // Returns, once every unit is free or quarantined, the functions that are left in quarantine.
  absl::StatusOr<std::vector<PciAddress>> Release(Lease<Allocation>& lease, Exclusion exclusion,
                                                  std::optional<Tombstone> tombstone,
                                                  const std::string& caller);
  // Undoes the allocation and prepares it as `move` says. If that fails it keeps its units, and
  // Reconcile prepares them again.
  absl::Status Relocate(Lease<Allocation>& lease, Exclusion exclusion, const Move& move,
                        const std::string& caller);

  // Whether Reconcile has anything to do. Does not block.
  bool NeedsWork(const Allocation& allocation) const;
  // Finishes what was interrupted, prepares again after a reboot, and mends drift.
  absl::Status Reconcile(Lease<Allocation>& lease, const Placer& place);

 private:
  // One call's way through NextAction.
  struct Run {
    Lease<Allocation>& lease;
    std::string caller;
    Placer place;
    // If the caller has one already.
    std::optional<Exclusion> exclusion;
    Situation situation;
    // The first thing that failed.
    absl::Status failure;
    std::vector<PciAddress> quarantined;
    std::function<void(Allocation&, Change&)> on_arrival;
  };

  absl::Status Drive(Run& run);
  void Correct(Lease<Allocation>& lease, Action action, const absl::Status& failure);
  absl::StatusOr<std::vector<Condition>> Observe(const Allocation& allocation,
                                                 Situation& situation) const;
  absl::Status PrepareAgain(Run& run);
  absl::Status Prepare(Run& run);
  void MarkReady(Allocation& allocation, Change& change) const;
  void QuarantineLeftBehind(const Allocation& allocation, Change& change) const;
  absl::Status UndoAndKeep(Run& run);
  absl::Status End(Run& run);
  Change Unwind(Run& run);
  std::vector<WarmUnit> Rewarm(Allocation& allocation, const std::vector<size_t>& units);
  void Forget(UnitRecord& unit) const;

  const Summarizer summarize_;
};

}  // namespace gpupart
