#pragma once

#include <absl/status/status.h>

#include <functional>
#include <future>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/ledger.h"
#include "gpupart/host/host_status.h"
#include "gpupart/host/known_parts.h"
#include "gpupart/host/maintenance.h"
#include "gpupart/host/mend_rules.h"
#include "gpupart/host/observer.h"
#include "gpupart/store/event.h"
#include "gpupart/store/store.h"

namespace gpupart {

// Resets the quarantined devices that call for it and that nobody uses, just as an operator would;
// see docs/health.md. Each reset runs in a thread of its own, and the destructor waits for them.
class Mender {
 public:
  Mender(Ledger& ledger, Store& store, Observer& observer, KnownParts& parts,
         Maintenance& maintenance)
      : ledger_(ledger),
        store_(store),
        observer_(observer),
        parts_(parts),
        maintenance_(maintenance) {}

  // Begins what is due. For one thread.
  void Poll();

 private:
  // A unit whose every quarantine calls for a reset.
  struct Patient {
    std::vector<PciAddress> functions;
    PciAddress address;
    KnownPart part;
    PartFailure failure;
  };
  struct Attempt {
    std::future<void> running;
    // Of the fault that it was for.
    int64_t fault_unix_ms = 0;
    Instant next;
    Milliseconds pause{0};
  };

  std::optional<KnownPart> PartIn(const HostStatus& host, size_t unit) const;
  std::optional<Patient> PatientIn(const HostStatus& host, size_t unit) const;
  std::vector<PartFailure> FailuresOfThisBoot(const HostStatus& host) const;
  // Returns whether a reset has begun.
  bool Begin(const Patient& patient, const HostStatus& host);
  void Treat(const Patient& patient, const Mend& mend, bool is_retry);
  // Turns the unit's quarantines that call for a reset into ones that call for an inspection.
  void Escalate(const Patient& patient, const std::string& why);
  void NoteStopped(const std::vector<PciAddress>& left_alone);
  void Publish(const std::function<void(MendingObservation&)>& change);

  Ledger& ledger_;
  Store& store_;
  Observer& observer_;
  KnownParts& parts_;
  Maintenance& maintenance_;
  Mutex mutex_;
  MendingObservation state_ ABSL_GUARDED_BY(mutex_);
  // Only Poll uses these two.
  bool stopped_ = false;
  std::map<PciAddress, Attempt> attempts_;
};

}  // namespace gpupart
