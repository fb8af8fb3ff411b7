#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gpupart/core/ledger.h"
#include "gpupart/core/lifecycle.h"
#include "gpupart/core/records.h"
#include "gpupart/core/resource.h"
#include "gpupart/core/step_runner.h"
#include "gpupart/core/warm_pool.h"

namespace gpupart {

// Ends quarantines. Every way out leads through the gate. `caller` is as for Lifecycle.
// Thread-safe.
class Quarantines : RecordKeeper {
 public:
  explicit Quarantines(const RecordKeeper& keeper) : RecordKeeper(keeper) {}

  // Corrects the stored quarantines for a reboot. Touches no hardware.
  void Resume();

  // Whether Reconcile has anything to do. Does not block.
  bool NeedsWork(const Quarantine& quarantine) const;
  // Ends a quarantine that was only waiting: undoes its steps, and makes the checks that its
  // release could not. If one fails, it stays for an operator.
  absl::Status Reconcile(Lease<Quarantine>& lease);

  // Undoes what is left of the quarantines `all`, which lie on one unit, and turns them into one.
  // That is a broken one if there is any. `may_wait_for_reset` may let a failure pass; the steps
  // that failed are then undone after the reset.
  absl::StatusOr<std::optional<Lease<Quarantine>>> Merge(
      std::vector<QuarantinePtr> all,
      const std::function<bool(const Quarantine&, const absl::Status&)>& may_wait_for_reset,
      const std::string& caller);
  // The quarantine under which a free unit is reset. The caller gives it the unit.
  Quarantine ForReset(bool is_cleaning) const;
  // Takes the one unit of a quarantine without steps through all of a hand-over and a return. If
  // that works the unit is free. Returns how each function was reset.
  absl::StatusOr<UnitRecord> Reset(Lease<Quarantine>& lease, const std::string& caller);
  // Gives the one unit of a quarantine from ForWarming all that a cold hand-over would, and puts it
  // into the warm pool. If that fails it is free and cold again, or quarantined for the cause.
  absl::Status Warm(Lease<Quarantine>& lease);
  Quarantine ForWarming() const;
  // Only the gate, for a unit that cannot be taken from the host.
  absl::Status Recheck(Lease<Quarantine>& lease, const std::string& caller);

 private:
  absl::Status Undo(Quarantine& quarantine, Occasion occasion);
  absl::Status UndoOrExplain(Lease<Quarantine>& lease);
  absl::Status KeepWarm(Lease<Quarantine>& lease, Allocation& spare);
  void NoteFailure(Lease<Quarantine>& lease, const absl::Status& status, bool was_free,
                   const std::string& caller);
  absl::Status UndoAfterReset(Quarantine& quarantine);
  absl::Status PassGate(Quarantine& quarantine, Occasion occasion);
};

}  // namespace gpupart
