#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/mutex.h"
#include "gpupart/core/records.h"
#include "gpupart/guest/domain_use.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/libvirt/libvirt.h"

namespace gpupart {

// What a VM of the allocation may be given, spelt as by PassedDevices.
std::set<std::string> VmDevicesOf(const Allocation& record);

// False for an earlier allocation with the same id.
bool IsMarkOf(const std::optional<AllocationMark>& mark, const Allocation& record);

struct Domain {
  std::string uuid;
  std::string name;
  // Both are absent for a transient domain.
  std::optional<std::string> stored_xml;
  std::optional<DomainUse> stored;
  // Absent unless it is running or paused.
  std::optional<DomainUse> live;

  // Whether either definition has the allocation's mark, or names one of its devices.
  bool Uses(const Allocation& record) const;
  bool HasMarkOf(const Allocation& record) const;
};

bool Uses(const DomainUse& definition, const Allocation& record);

// The domain that uses an allocation.
struct DomainStatus {
  enum class State { kUnknown, kStopped, kRunning, kUndefined };

  DomainLink link;
  State state = State::kUnknown;
};

// libvirt's domains as they were last observed.
struct DomainObservation {
  // If this is an error, `domains` is from before the outage.
  absl::Status status;
  // In order of name.
  std::vector<Domain> domains;

  // Null if there is none.
  const Domain* WithUuid(const std::string& uuid) const;
  std::vector<const Domain*> UsersOf(const Allocation& record) const;
  std::optional<DomainStatus> DomainOf(const Allocation& record) const;
};

using DomainObservationPtr = std::shared_ptr<const DomainObservation>;

// Keeps the latest list of libvirt's domains. Thread-safe; Latest never waits for libvirt.
class DomainIndex {
 public:
  explicit DomainIndex(LibvirtOptions options);

  Libvirt& libvirt() { return libvirt_; }
  DomainObservationPtr Latest() const;
  // Asks libvirt now.
  absl::StatusOr<DomainObservationPtr> Observe();

  // To be held from reading a definition until it is written back, since libvirt would let two
  // edits overwrite each other. Fails if it is not free within libvirt's time limit.
  absl::StatusOr<std::unique_lock<std::timed_mutex>> LockForEdit();

 private:
  absl::StatusOr<std::vector<Domain>> List();

  Libvirt libvirt_;
  std::timed_mutex edit_mutex_;
  mutable Mutex mutex_;
  DomainObservationPtr latest_ ABSL_GUARDED_BY(mutex_);
  Instant latest_time_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpupart
