// The part of Allocations that gives an allocation more or fewer GPUs.

#include <absl/cleanup/cleanup.h>

#include <algorithm>

#include "gpupart/base/text.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/allocations.h"
#include "gpupart/host/events.h"
#include "gpupart/host/health.h"
#include "gpupart/host/observer.h"
#include "gpupart/host/warm_watch.h"
#include "gpupart/resources/vfio/holder_search.h"
#include "network_plan.h"
#include "planning.h"

namespace gpupart {
namespace {

// It cannot be prepared on the GPUs that it has, as when one of them is quarantined.
bool IsStranded(const Allocation& allocation) {
  return allocation.phase == Allocation::Phase::kPreparing && !allocation.carried_over &&
         !allocation.HasSteps() && allocation.FindCondition(Condition::Type::kDegraded) != nullptr;
}

absl::Status RefuseUnlessResizable(const Allocation& allocation, const ResizeOptions& options) {
  if (allocation.IsEnding()) return BeingReleased(allocation.id);
  RETURN_IF_ERROR(RefuseIfLater(allocation, options.generation));
  if (allocation.extent != Record::Extent::kWhole || allocation.Gpus().empty()) {
    return Error(
        Reason::kWrongAllocationKind, "the allocation ", Quote(allocation.id),
        " is not whole GPUs for a VM, so it cannot be resized; allocate the new size under "
        "another id, then release this one");
  }
  return IsStranded(allocation) ? absl::OkStatus() : RefuseUnlessUsable(allocation);
}

// Nothing if the allocation is plainly as the options ask.
std::optional<GpuRequest> RequestFor(const Allocation& allocation, const ResizeOptions& options) {
  GpuRequest request = options.gpus;
  if (!request.addresses.empty() || request.partition_id) return request;
  if (!IsStranded(allocation) &&
      request == GpuRequest{static_cast<uint32_t>(allocation.Gpus().size())})
    return std::nullopt;
  if (!request.numa_node && !options.any_numa_node)
    request.numa_node = RequestOf(allocation).gpus.numa_node;
  return request;
}

std::string ExplainResize(const Allocation& before, const Allocation& after) {
  const std::vector<PciAddress> had = before.Gpus();
  const auto kept = std::ranges::count_if(
      after.Gpus(), [&](const PciAddress& gpu) { return std::ranges::binary_search(had, gpu); });
  return absl::StrCat("It was resized from ", Count(had.size(), "GPU"), " to ", after.Gpus().size(),
                      ", and keeps ", kept, " of those that it had.");
}

// The allocation as it would be on its new GPUs, with no steps.
absl::StatusOr<Allocation> PlanResize(const HostStatus& host, const Allocation& allocation,
                                      const GpuRequest& request) {
  ASSIGN_OR_RETURN(const SliceChoice choice, ChooseForResize(host, allocation, request));
  Allocation planned = allocation;
  planned.steps.clear();
  TakeUnits(planned, host, choice);
  if (planned.Gpus() == allocation.Gpus()) return planned;
  if (!std::ranges::includes(allocation.Functions(), planned.Functions())) {
    // An adoption may keep NICs that are in no network, but gets no more of them.
    planned.terms.Edit<AllocationRequest>().call = AllocationRequest::Call::kAllocate;
    if (const std::optional<Network> network = NetworkOf(planned)) {
      const absl::Status allowed =
          ChooseNetwork(host, {.tenant = RequestOf(planned).tenant, .network = network}).status();
      if (!allowed.ok())
        return Error(ReasonOf(allowed), "the config has changed, so ", network->ToString(),
                     " takes no more NICs: ", allowed);
    }
  }
  RETURN_IF_ERROR(CheckIsolation(host, planned));
  planned.terms.Edit<Explanation>().text = ExplainResize(allocation, planned);
  return planned;
}

// As far as the last search shows. Only an Exclusion is proof.
absl::Status RefuseIfRunning(const HostStatus& host, const Allocation& allocation) {
  for (const UnitRecord& unit : allocation.units) {
    const std::optional<size_t> index = host.Locate(allocation, unit);
    if (!index || std::ranges::none_of(host.units()[*index].holders, HoldsThroughVfio)) continue;
    return Error(Reason::kDeviceHeld, unit.Lead().address, " is held by ",
                 host.units()[*index].holders, "; stop the VM first");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Previewed> Allocations::PreviewResize(const std::string& id,
                                                     const ResizeOptions& options) {
  std::shared_ptr<const HostStatus> host = observer_.FreshStatus();
  const auto found = host->ledger().allocations.find(id);
  if (found == host->ledger().allocations.end()) return AllocationNotFound(id);
  const Allocation& allocation = *found->second;
  RETURN_IF_ERROR(RefuseUnlessResizable(allocation, options));
  const std::optional<GpuRequest> request = RequestFor(allocation, options);
  if (!request) return Previewed{allocation, host};
  ASSIGN_OR_RETURN(Allocation planned, PlanResize(*host, allocation, *request));
  if (planned.Gpus() == allocation.Gpus()) return Previewed{allocation, host};
  RETURN_IF_ERROR(lifecycle_.Rehearse(planned));
  RETURN_IF_ERROR(RefuseIfRunning(*host, allocation));
  RETURN_IF_ERROR(domains_.CheckMove(allocation, planned));
  RETURN_IF_ERROR(store_.CheckWritable());
  planned.acknowledged = false;
  return Previewed{std::move(planned), std::move(host)};
}

absl::StatusOr<Allocation> Allocations::Resize(const std::string& id, const ResizeOptions& options,
                                               const std::string& caller,
                                               const std::function<bool()>& caller_gone) {
  // After a crash, the allocation is first given back what it had.
  const Instant deadline = Clock::now() + ready_wait_;
  for (AllocationPtr seen; (seen = ledger_.Find(id)) &&
                           seen->phase == Allocation::Phase::kPreparing && !IsStranded(*seen);)
    RETURN_IF_ERROR(Await(*seen, deadline, caller_gone()));
  std::optional<Lease<Allocation>> lease = ledger_.Acquire<Allocation>(id);
  if (!lease) return AllocationNotFound(id);
  Allocation& allocation = lease->record();
  RETURN_IF_ERROR(RefuseUnlessResizable(allocation, options));

  const std::optional<GpuRequest> request = RequestFor(allocation, options);
  const absl::Status changed = request ? ChangeSize(*lease, *request, caller) : absl::OkStatus();
  if (allocation.phase == Allocation::Phase::kPreparing)
    lifecycle_.Reconcile(*lease, std::bind_front(&Allocations::PlaceAsBefore, this)).IgnoreError();
  const absl::Status refilled = domains_.Refill(*lease);
  RETURN_IF_ERROR(changed);
  if (allocation.phase != Allocation::Phase::kReady) return RefuseUnlessUsable(allocation);
  if (refilled.ok()) return allocation;
  return Error(
      ReasonOf(refilled), "the allocation ", Quote(id),
      " has its new size, and the daemon keeps trying to give its domain the devices: ", refilled);
}

absl::Status Allocations::ChangeSize(Lease<Allocation>& lease, const GpuRequest& request,
                                     const std::string& caller) {
  Allocation& allocation = lease.record();
  const Allocation before = allocation;
  warm_watch_.CleanUpTouched();
  warm_watch_.AwaitCleanUps();
  observer_.ObserveAll();
  health_.CatchUp();

  // Nothing is taken apart until the new devices are claimed too.
  const Observation observed = observer_.Latest();
  Allocation planned;
  RETURN_IF_ERROR(lease.Revise([&](const LedgerSnapshot& ledger, Allocation& record) {
    ASSIGN_OR_RETURN(planned, PlanResize(observer_.StatusWith(observed, ledger), record, request));
    record.wanted = static_cast<const Record&>(planned);
    return absl::OkStatus();
  }));
  const absl::Cleanup let_go = [&] {
    if (std::exchange(allocation.wanted, std::nullopt)) lease.Publish();
  };
  if (planned.Gpus() == allocation.Gpus()) return absl::OkStatus();
  RETURN_IF_ERROR(lifecycle_.Rehearse(planned));

  // The exclusion opens the very nodes that a ttl watches.
  const auto watch = allocation.terms.Get<Ttl>().watch;
  const bool unused = watch && !watch->WasOpened();
  Exclusion exclusion = lifecycle_.Exclude(allocation);
  RETURN_IF_ERROR(exclusion.Refusal());
  RETURN_IF_ERROR(domains_.Vacate(lease, planned));
  if (unused) allocation.terms.Edit<Ttl>().resumes = true;

  // One of its own GPUs may not pass the gate, so the choice is made once more after that.
  const Chooser choose = [&](const HostStatus& host,
                             const Allocation& current) -> absl::StatusOr<SliceChoice> {
    RETURN_IF_ERROR(PlanResize(host, current, request).status());
    return ChooseForResize(host, current, request);
  };
  const auto on_arrival = [&](Allocation& resized, Change& change) {
    AllocationRequest& amended = Amend(resized);
    amended.gpus = request;
    amended.nics_per_gpu = NicsPerGpu(before);
    amended.slice.reset();
    ++resized.terms.Edit<Amended>().resizes;
    resized.terms.Edit<Explanation>().text = ExplainResize(before, resized);
    change.events.push_back(EventAbout(
        resized, event::kResized,
        absl::StrCat("from ", Count(before.Gpus().size(), "GPU"), " to ", resized.Gpus().size()),
        caller));
  };
  const Placer place = [&](Lease<Allocation>& held) { return Place(held, choose); };
  const Move move{event::kResizing, place, on_arrival};
  const absl::Status moved = lifecycle_.Relocate(lease, std::move(exclusion), move, caller);
  if (moved.ok() || allocation.phase != Allocation::Phase::kPreparing || allocation.HasSteps())
    return moved;

  // If a GPU that it was to keep has failed, there is no way back, and another set is the better
  // end.
  observer_.ObserveAll();
  const HostStatus host = observer_.Status();
  if (ChooseSame(host, allocation).ok() || !choose(host, allocation).ok()) return moved;
  return lifecycle_.Relocate(lease, lifecycle_.Exclude(allocation), move, caller);
}

}  // namespace gpupart
