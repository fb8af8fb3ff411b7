#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpupart/allocator/slices.h"
#include "gpupart/base/clock.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/lifecycle.h"
#include "gpupart/core/records.h"
#include "gpupart/host/domains.h"
#include "gpupart/host/health.h"
#include "gpupart/host/host_status.h"
#include "gpupart/host/observer.h"
#include "gpupart/host/terms.h"
#include "gpupart/host/warm_watch.h"
#include "gpupart/resources/access/containers.h"
#include "gpupart/store/store.h"

namespace gpupart {

struct Previewed {
  Allocation allocation;
  // What it was planned on.
  std::shared_ptr<const HostStatus> host;
};

// How well `planned` suits the host that it was planned on; see allocator/fit.h. An allocation that
// the host has already scores 1, since repeating it takes nothing more.
double FitScore(const HostStatus& before, const Allocation& planned);

struct Released {
  // False if there was nothing to release.
  bool released = false;
  std::vector<PciAddress> quarantined;
  // The operator's checks are still running on these.
  std::vector<PciAddress> cleaning;
};

struct ReleaseOptions {
  std::optional<uint64_t> generation;
  // An allocation of another kind is refused.
  std::optional<Record::Extent> only_extent;
  IfNamed if_named = IfNamed::kRefuse;
  // False for an allocation whose caller is told that it failed.
  bool leave_tombstone = true;
  // With any, an allocation that lacks one is left alone, and so is an Allocate under way.
  LabelMap if_labels;
};

struct ResizeOptions {
  // A count keeps the model, and the NUMA node if the allocation asked for one.
  GpuRequest gpus;
  bool any_numa_node = false;
  std::optional<uint64_t> generation;
};

// The calls that make, mend and end allocations: chooses their devices, and has the Lifecycle do
// the rest. Each is safe to repeat and to run concurrently, and runs to its end whatever becomes of
// the caller. `caller` is who asked, for the log.
class Allocations {
 public:
  Allocations(Ledger& ledger, Store& store, Lifecycle& lifecycle, Observer& observer,
              Health& health, WarmWatch& warm_watch, Domains& domains, Milliseconds ready_wait)
      : ledger_(ledger),
        store_(store),
        lifecycle_(lifecycle),
        observer_(observer),
        health_(health),
        warm_watch_(warm_watch),
        domains_(domains),
        ready_wait_(ready_wait) {}

  // Makes the allocation that `request.call` stands for, and returns it once it is ready. If the id
  // exists with an equal request, returns that one, waiting for it if need be. A failure leaves
  // each device as it was, or quarantined. A call that is only waiting for another's work leaves
  // when `caller_gone` says so.
  absl::StatusOr<Allocation> Allocate(const std::string& id, const AllocationRequest& request,
                                      const std::string& caller,
                                      const std::function<bool()>& caller_gone);
  // What Allocate would return or refuse now. Changes nothing.
  absl::StatusOr<Previewed> Preview(const std::string& id, const AllocationRequest& request);

  // Returns once every device is free, quarantined or being cleaned. While a VM holds one or a
  // domain names it, it is refused with no change.
  absl::StatusOr<Released> Release(const std::string& id, const ReleaseOptions& options,
                                   const std::string& caller);
  absl::StatusOr<Released> Release(Lease<Allocation>& lease, const ReleaseOptions& options,
                                   const std::string& caller);
  // The first thing that Release does: fails each Allocate of the id that has reserved nothing yet.
  // Where both calls have a generation, those decide instead.
  void CancelPending(const std::string& id, bool has_generation);

  // Prepares an allocation afresh on `gpus`, or if that is empty on the GPUs that now stand for its
  // own. One that is ready, has no condition and is on those GPUs is left alone.
  absl::StatusOr<Allocation> Repair(const std::string& id, const std::vector<PciAddress>& gpus,
                                    const std::string& caller);
  // Moves a stopped VM's allocation onto the GPUs that are asked for, and its libvirt domain with
  // it. One that has them already is left alone. If the move fails, it gets back what it had.
  absl::StatusOr<Allocation> Resize(const std::string& id, const ResizeOptions& options,
                                    const std::string& caller,
                                    const std::function<bool()>& caller_gone);
  // What Resize would return or refuse now. Changes nothing.
  absl::StatusOr<Previewed> PreviewResize(const std::string& id, const ResizeOptions& options);

  // The Placer for a reboot or an attempt that failed: the very parts that the allocation had.
  absl::Status PlaceAsBefore(Lease<Allocation>& lease);

 private:
  using Chooser = std::function<absl::StatusOr<SliceChoice>(const HostStatus&, const Allocation&)>;

  // An Allocate that is inside the daemon. Until it reserves something, the ledger does not show
  // it.
  struct PendingCall {
    std::string id;
    bool has_generation = false;
    std::atomic<bool> cancelled = false;
  };

  void AwaitCleaning(Released& released) const;
  bool IsPending(const std::string& id);
  absl::Status RefuseIfStale(const std::string& id, const AllocationRequest& request);
  absl::Status Await(const Allocation& existing, Instant deadline, bool caller_gone);
  Observation ObserveFor(const AllocationRequest& request);
  absl::Status Place(Lease<Allocation>& lease, const Chooser& choose);
  absl::Status ChangeSize(Lease<Allocation>& lease, const GpuRequest& request,
                          const std::string& caller);

  Ledger& ledger_;
  Store& store_;
  Lifecycle& lifecycle_;
  Observer& observer_;
  Health& health_;
  WarmWatch& warm_watch_;
  Domains& domains_;
  const Milliseconds ready_wait_;
  Mutex mutex_;
  std::set<PendingCall*> pending_ ABSL_GUARDED_BY(mutex_);
};

inline constexpr size_t kMostLabels = 64;
// Of all keys and values together.
inline constexpr size_t kMostLabelBytes = 8192;
absl::Status RefuseIfTooLarge(const LabelMap& labels);

struct AllocationUpdate {
  LabelMap set_labels;
  std::set<std::string> remove_labels;
  // From now.
  std::optional<int64_t> ttl_ms;
  bool remove_ttl = false;
  LabelMap if_labels;
  std::optional<uint64_t> generation;
};

// Makes all of the update, or none of it. Touches no hardware.
absl::StatusOr<Allocation> UpdateAllocation(Ledger& ledger, const std::string& id,
                                            const AllocationUpdate& update,
                                            const std::string& caller);

struct ContainerStart {
  uint32_t pid = 0;
  // What its CDI spec was made for, where the spec says.
  std::optional<int64_t> created_unix_ms;
  std::string mig_uuid;
  std::optional<int64_t> prepared_unix_ms;
};

// Stores the control group of the process with the allocation, which must be ready.
absl::Status TrackContainer(Ledger& ledger, const Containers& containers, const std::string& id,
                            const ContainerStart& start);

}  // namespace gpupart
