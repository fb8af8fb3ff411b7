#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/fields.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/host/findings.h"
#include "gpupart/host/options.h"
#include "gpupart/resources/gpu/gpus.h"
#include "gpupart/resources/gpu/identity.h"
#include "gpupart/store/event.h"
#include "gpupart/store/journal.h"
#include "gpupart/store/store.h"
#include "gpupart/topology/device.h"
#include "host/host.pb.h"

namespace gpupart {

// A reset that the daemon has begun by itself, for a fault.
struct Mend {
  FaultOrigin origin;
  // 0 for a fault of an earlier boot.
  int64_t fault_unix_ms = 0;
  int64_t unix_ms = 0;
  std::string boot_id;
  bool done = false;
  GPUPART_FIELDS(origin, fault_unix_ms, unix_ms, boot_id, done)
};

// A GPU or a NIC that the host has or has had, wherever it is plugged in.
struct KnownPart {
  // Names its history. It never changes.
  std::string key;
  PartIdentity part;
  DeviceKind kind = DeviceKind::kGpu;
  // Where it was seen last.
  PciAddress address;
  // 0 while it is there.
  int64_t removed_unix_ms = 0;

  // How it was before its first tenant, or when an operator last accepted it.
  Facts baseline;
  int64_t baseline_unix_ms = 0;
  // A tenant had it before that, so the baseline may be that tenant's doing.
  bool used_before_baseline = false;

  // The occasions whose checks it has not passed yet.
  std::set<CheckProgram::When> due;
  int64_t idle_check_unix_ms = 0;
  // The latest result of each of the operator's checks.
  std::vector<Evidence> last_checks;
  // The recent ones, oldest first.
  std::vector<Mend> mends;

  GPUPART_FIELDS(key, part, kind, address, removed_unix_ms, baseline, baseline_unix_ms,
                 used_before_baseline, due, idle_check_unix_ms, last_checks, mends)
  using Message = wire::KnownPart;
};

// Follows each part from its arrival to its removal, and files every event under the parts that it
// is about. Thread-safe.
class KnownParts {
 public:
  KnownParts(const Gpus& gpus, const Ledger& ledger, Store& store, std::vector<KnownPart> stored);

  // Stores and announces what has arrived, moved or gone. Cheap if nothing has.
  absl::Status Follow();
  // Drops what is past the limits, and says so if that is sooner than its age would have it.
  void Trim(const JournalLimits& limits);

  std::shared_ptr<const std::vector<KnownPart>> All() const { return parts_.Get(); }
  // The one that is at the address now. A VF is not a part.
  std::optional<KnownPart> At(const PciAddress& address) const;
  // By UUID, serial number or address. A card can have several functions with one serial number.
  absl::StatusOr<std::vector<KnownPart>> Find(const std::string& name) const;
  // Stores what `edit` makes of the part, with the events. `edit` must not block.
  absl::Status Edit(const std::string& key, const std::function<void(KnownPart&)>& edit,
                    std::vector<Event> events = {});

 private:
  const KnownPart* PartOf(const std::vector<KnownPart>& parts, const EventDevice& device) const;
  void FileEvents(Writes& writes) const;

  const Gpus& gpus_;
  const Ledger& ledger_;
  Store& store_;
  Published<std::vector<KnownPart>> parts_;

  // Held through each change's commit.
  Mutex mutex_;
  std::shared_ptr<const Parts> followed_ ABSL_GUARDED_BY(mutex_);
  Instant quiet_until_ ABSL_GUARDED_BY(mutex_);
};

Event EventAbout(const KnownPart& part, const char* type, const std::string& what);

}  // namespace gpupart
