#include "gpupart/host/allocations.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <set>
#include <thread>

#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/reports.h"
#include "gpupart/core/step_runner.h"
#include "gpupart/resources/gpu/identity.h"
#include "gpupart/resources/nvswitch/fabric.h"
#include "gpupart/resources/slice/slices.h"
#include "planning.h"

namespace gpupart {
namespace {

using Call = AllocationRequest::Call;

constexpr Milliseconds kAwaitPause(10);
constexpr Milliseconds kCleaningPatience(3000);

absl::Status RefuseIfNotARepeat(const Allocation& existing, const AllocationRequest& request) {
  if (existing.phase == Allocation::Phase::kReleasing) return BeingReleased(existing.id);
  const auto* amended = existing.terms.Find<Amended>();
  if (existing.phase == Allocation::Phase::kRollingBack || RequestOf(existing) == request ||
      (amended != nullptr && amended->first == request)) {
    return absl::OkStatus();
  }
  return Error(Reason::kAllocationExists, "the allocation ", Quote(existing.id),
               " was made by a different request; repeat that one exactly, or use another id");
}

absl::Status RefuseIfDegraded(const Allocation& existing) {
  const Condition* trouble = existing.FindCondition(Condition::Type::kDegraded);
  if (existing.phase != Allocation::Phase::kPreparing || trouble == nullptr)
    return absl::OkStatus();
  return Error(Reason::kAllocationDegraded, trouble->message);
}

// A warm GPU that must go back to its driver first: the one that was chosen for a slice, or else
// one that might have room, since its driver has not been asked what it can be cut into.
std::optional<PciAddress> WarmGpuToSlice(const HostStatus& host, const AllocationRequest& request,
                                         const absl::StatusOr<Allocation>& planned) {
  if (!request.slice) return std::nullopt;
  for (const auto& [gpu, warm] : host.ledger().warm) {
    const std::optional<size_t> unit = host.topology().UnitOf(gpu);
    if (planned.ok() ? planned->Gpus().front() == gpu
                     : ReasonOf(planned.status()) == Reason::kNoCapacity && unit &&
                           !host.CatalogOf(*unit) && !host.ObstacleOf(*unit))
      return gpu;
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<Allocation> Allocations::Allocate(const std::string& id,
                                                 const AllocationRequest& request,
                                                 const std::string& caller,
                                                 const std::function<bool()>& caller_gone) {
  PendingCall call{id, request.generation.has_value()};
  {
    const MutexLock lock(mutex_);
    pending_.insert(&call);
  }
  const absl::Cleanup leave = [&] {
    const MutexLock lock(mutex_);
    pending_.erase(&call);
  };
  const Instant deadline = Clock::now() + ready_wait_;
  std::set<PciAddress> cooled;
  while (true) {
    RETURN_IF_ERROR(RefuseIfStale(id, request));
    if (const AllocationPtr existing = ledger_.Find(id)) {
      RETURN_IF_ERROR(RefuseIfNotARepeat(*existing, request));
      if (existing->phase == Allocation::Phase::kReady) return *existing;
      RETURN_IF_ERROR(Await(*existing, deadline, caller_gone()));
      continue;
    }

    const Observation observed = ObserveFor(request);
    const bool cleaning = warm_watch_.IsCleaning();
    std::optional<PciAddress> to_cool;
    auto reserved = ledger_.Reserve<Allocation>(id, [&](const LedgerSnapshot& ledger) {
      const HostStatus host = observer_.StatusWith(observed, ledger);
      absl::StatusOr<Allocation> planned = PlanAllocation(host, id, request, caller);
      to_cool = WarmGpuToSlice(host, request, planned);
      if (to_cool) {
        planned = Error(Reason::kDeviceUnavailable, *to_cool,
                        " did not leave the warm pool; run \"gpupartctl reset\" on it to see why");
      }
      return planned;
    });
    if (to_cool && cooled.insert(*to_cool).second) {
      warm_watch_.Cool(*to_cool);
      continue;
    }
    // The GPUs that it lacks may be on their way into or out of the warm pool.
    if (!reserved.ok() && (cleaning || warm_watch_.IsCleaning()) && Clock::now() < deadline) {
      warm_watch_.AwaitCleanUps();
      continue;
    }
    ASSIGN_OR_RETURN(std::optional<Lease<Allocation>> lease, std::move(reserved));
    if (!lease) continue;

    // A release leaves its mark and then looks for the allocation; this does the reverse. So
    // however they race, one of them sees the other.
    if (call.cancelled) {
      return Error(Reason::kAllocationReleasing, "the allocation ", Quote(id),
                   " was released while this call was under way; ask again if it is still wanted");
    }
    RETURN_IF_ERROR(RefuseIfStale(id, request));
    RETURN_IF_ERROR(request.call == Call::kAdopt ? lifecycle_.Adopt(*lease, caller)
                                                 : lifecycle_.Allocate(*lease, caller));
    return lease->record();
  }
}

bool Allocations::IsPending(const std::string& id) {
  const MutexLock lock(mutex_);
  return std::ranges::count(pending_, id, &PendingCall::id) > 0;
}

void Allocations::CancelPending(const std::string& id, bool has_generation) {
  const MutexLock lock(mutex_);
  for (PendingCall* call : pending_) {
    if (call->id == id && !(has_generation && call->has_generation)) call->cancelled = true;
  }
}

absl::Status Allocations::RefuseIfStale(const std::string& id, const AllocationRequest& request) {
  if (!request.generation) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::optional<uint64_t> released, store_.ReleasedGeneration(id));
  if (released < request.generation) return absl::OkStatus();
  return Error(Reason::kStaleGeneration, "the allocation ", Quote(id),
               " was released at generation ", *released, "; use a later generation than that");
}

// Waits a moment for a record that is not ready. After a reboot that can take any time, so then the
// wait is bounded by `deadline`.
absl::Status Allocations::Await(const Allocation& existing, Instant deadline, bool caller_gone) {
  RETURN_IF_ERROR(RefuseIfDegraded(existing));
  if (caller_gone || (existing.acknowledged && Clock::now() >= deadline)) {
    return NotReadyYet(existing.id, existing.FindCondition(Condition::Type::kWaiting));
  }
  if (existing.phase == Allocation::Phase::kRollingBack) {
    std::optional<Lease<Allocation>> lease = ledger_.TryAcquire<Allocation>(existing.id);
    if (lease && lease->record().phase == Allocation::Phase::kRollingBack) {
      return lifecycle_.Reconcile(*lease, nullptr);
    }
  }
  std::this_thread::sleep_for(kAwaitPause);
  return absl::OkStatus();
}

Observation Allocations::ObserveFor(const AllocationRequest& request) {
  if (request.call == Call::kAllocate) warm_watch_.CleanUpTouched();
  // No process can have a warm GPU open, and nothing about it can have changed.
  const bool only_gpus = request.call == Call::kAllocate && !request.slice &&
                         request.nics_per_gpu == 0 && !request.exclusive_switches;
  if (only_gpus && warm_watch_.HoldsEveryFreeGpu()) {
    observer_.ObserveFabric();
  } else {
    observer_.ObserveAll();
  }
  health_.CatchUp();
  return observer_.Latest();
}

absl::StatusOr<Previewed> Allocations::Preview(const std::string& id,
                                               const AllocationRequest& request) {
  RETURN_IF_ERROR(RefuseIfStale(id, request));
  const bool pending = IsPending(id);
  const AllocationPtr existing = ledger_.Find(id);
  if (pending && !existing) {
    return Error(Reason::kAllocationWaiting, "a call for the allocation ", Quote(id),
                 " is under way, and has not chosen its devices yet; try again");
  }
  if (existing && existing->phase != Allocation::Phase::kRollingBack) {
    RETURN_IF_ERROR(RefuseIfNotARepeat(*existing, request));
    RETURN_IF_ERROR(RefuseIfDegraded(*existing));
    return Previewed{*existing, std::make_shared<const HostStatus>(observer_.Status())};
  }
  RETURN_IF_ERROR(store_.CheckWritable());
  for (const Instant deadline = Clock::now() + ready_wait_;; warm_watch_.AwaitCleanUps()) {
    const bool cleaning = warm_watch_.IsCleaning();
    std::shared_ptr<const HostStatus> host = observer_.FreshStatus();
    absl::StatusOr<Allocation> planned = PlanAllocation(*host, id, request, "");
    if (!planned.ok() && (cleaning || warm_watch_.IsCleaning()) && Clock::now() < deadline)
      continue;
    RETURN_IF_ERROR(planned.status());
    RETURN_IF_ERROR(lifecycle_.Rehearse(*planned));
    return Previewed{*std::move(planned), std::move(host)};
  }
}

absl::StatusOr<Released> Allocations::Release(const std::string& id, const ReleaseOptions& options,
                                              const std::string& caller) {
  const std::optional<uint64_t>& generation = options.generation;
  if (options.if_labels.empty()) CancelPending(id, generation.has_value());
  std::optional<Lease<Allocation>> lease = ledger_.Acquire<Allocation>(id);
  if (!lease) {
    if (!generation || !options.if_labels.empty()) return Released();
    RETURN_IF_ERROR(store_.Commit({.tombstone = Tombstone{id, *generation}}));
    // An Allocate may have slipped in before the tombstone did.
    return ledger_.Find(id) ? Release(id, options, caller) : Released();
  }
  if (generation && generation < RequestOf(lease->record()).generation) return Released();
  if (!std::ranges::includes(RequestOf(lease->record()).labels, options.if_labels))
    return Released();
  if (options.only_extent && lease->record().extent != options.only_extent) {
    return Error(Reason::kWrongAllocationKind, "the allocation ", Quote(id),
                 " is more than a partition; release it instead");
  }
  ASSIGN_OR_RETURN(Released released, Release(*lease, options, caller));
  lease.reset();
  AwaitCleaning(released);
  return released;
}

// Quick checks then look like a part of the release, and long ones do not hold it up.
void Allocations::AwaitCleaning(Released& released) const {
  const std::vector<PciAddress> left = released.quarantined;
  for (const Instant deadline = Clock::now() + kCleaningPatience; !left.empty();
       std::this_thread::sleep_for(kAwaitPause)) {
    const HostStatus host = observer_.Status();
    released.quarantined.clear();
    released.cleaning.clear();
    for (const PciAddress& address : left) {
      const std::optional<size_t> unit = host.topology().UnitOf(address);
      if (!unit || !std::ranges::all_of(host.units()[*unit].quarantines, &Quarantine::IsCleaning)) {
        released.quarantined.push_back(address);
      } else if (!host.units()[*unit].quarantines.empty()) {
        released.cleaning.push_back(address);
      }
    }
    if (released.cleaning.empty() || Clock::now() >= deadline) return;
  }
}

absl::StatusOr<Released> Allocations::Release(Lease<Allocation>& lease,
                                              const ReleaseOptions& options,
                                              const std::string& caller) {
  Allocation& allocation = lease.record();
  // After a reboot, someone else may have set the GPUs up and started the VM before the daemon
  // could. If the allocation no longer fits the host, whoever is at its addresses is not its VM.
  bool may_run_unprepared = allocation.acknowledged && !allocation.HasSteps();
  if (may_run_unprepared) {
    const std::optional<Condition> mismatch = FindMismatch(allocation, observer_.Latest());
    may_run_unprepared = !mismatch || mismatch->type == Condition::Type::kWaiting;
  }
  Exclusion exclusion = lifecycle_.Exclude(allocation, may_run_unprepared);
  if (const absl::Status refusal = exclusion.Refusal(); !refusal.ok()) {
    if (ReasonOf(refusal) == Reason::kDeviceHeld && ExpiryOf(allocation)) {
      allocation.terms.Erase<Ttl>();
      lease.CommitOrPublish().IgnoreError();
    }
    return refusal;
  }
  if (!allocation.IsEnding()) RETURN_IF_ERROR(domains_.Clear(allocation, options.if_named, caller));

  std::optional<Tombstone> tombstone;
  const auto newest = std::max(options.generation, RequestOf(allocation).generation);
  if (newest && options.leave_tombstone) tombstone = {allocation.id, *newest};
  ASSIGN_OR_RETURN(std::vector<PciAddress> quarantined,
                   lifecycle_.Release(lease, std::move(exclusion), tombstone, caller));
  return Released{true, std::move(quarantined)};
}

absl::StatusOr<Allocation> Allocations::Repair(const std::string& id,
                                               const std::vector<PciAddress>& gpus,
                                               const std::string& caller) {
  std::optional<Lease<Allocation>> lease = ledger_.Acquire<Allocation>(id);
  if (!lease) return AllocationNotFound(id);
  Allocation& allocation = lease->record();
  if (allocation.IsEnding()) return BeingReleased(id);
  if (allocation.phase == Allocation::Phase::kReady && allocation.conditions.empty() &&
      (gpus.empty() || gpus == allocation.Gpus()))
    return allocation;

  // Nothing is taken apart unless there is somewhere to put it together again.
  const Chooser choose = [&](const HostStatus& host, const Allocation& current) {
    return ChooseForRepair(host, current, gpus);
  };
  observer_.ObserveAll();
  if (SliceOf(allocation)) observer_.ObserveSlices();
  const HostStatus host = observer_.Status();
  ASSIGN_OR_RETURN(const SliceChoice choice, choose(host, allocation));
  Exclusion exclusion = lifecycle_.Exclude(allocation);
  RETURN_IF_ERROR(exclusion.Refusal());
  ASSIGN_OR_RETURN(const Allocation moved, Moved(allocation, host, choice));
  if (!std::ranges::includes(moved.Functions(), allocation.Functions())) {
    RETURN_IF_ERROR(domains_.Clear(allocation, IfNamed::kRefuse, caller));
  }

  const Placer place = [&](Lease<Allocation>& held) { return Place(held, choose); };
  RETURN_IF_ERROR(
      lifecycle_.Relocate(*lease, std::move(exclusion), {event::kRepairing, place}, caller));
  return allocation;
}

absl::Status Allocations::PlaceAsBefore(Lease<Allocation>& lease) {
  observer_.ObserveAll();
  if (SliceOf(lease.record())) observer_.ObserveSlicesOf(lease.record().Gpus().front());
  if (const std::optional<Condition> mismatch = FindMismatch(lease.record(), observer_.Latest())) {
    const bool waiting = mismatch->type == Condition::Type::kWaiting;
    return ErrorWith(waiting ? Reason::kDriverUnavailable : Reason::kAllocationDegraded, *mismatch);
  }
  return Place(lease, ChooseSame);
}

absl::Status Allocations::Place(Lease<Allocation>& lease, const Chooser& choose) {
  const Observation observed = observer_.Latest();
  const absl::Status placed =
      lease.Revise([&](const LedgerSnapshot& ledger, Allocation& allocation) {
        const HostStatus host = observer_.StatusWith(observed, ledger);
        ASSIGN_OR_RETURN(const SliceChoice choice, choose(host, allocation));
        ASSIGN_OR_RETURN(Allocation moved, Moved(allocation, host, choice));
        moved.wanted.reset();
        moved.former = static_cast<const Record&>(allocation);
        allocation = std::move(moved);
        return absl::OkStatus();
      });
  if (ReasonOf(placed) != Reason::kNotAPartition) return placed;
  return ErrorWith(Reason::kNotAPartition,
                   Degraded(condition::kPartitionChanged, std::string(placed.message())));
}

}  // namespace gpupart
