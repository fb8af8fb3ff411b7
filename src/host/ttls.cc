#include "gpupart/host/ttls.h"

#include <algorithm>

#include "gpupart/base/clock.h"
#include "gpupart/base/log.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/base/unique_fd.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/events.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/resources/vfio/holder_search.h"
#include "gpupart/store/event.h"

namespace gpupart {
namespace {

// This also finds a process that has a copy of the node, as one in a jail has.
bool SeenInUse(const Observed<HolderMap>& holders, const Allocation& allocation) {
  // An older search may have seen the previous tenant.
  return holders.time >= allocation.terms.Get<Ttl>().began &&
         std::ranges::any_of(allocation.Gpus(), [&](const PciAddress& gpu) {
           return holders.value.contains(gpu) &&
                  !std::ranges::all_of(holders.value.at(gpu), IsPersistenceDaemon);
         });
}

// A search does not show which slice is in use, and asking the driver is costly. So that is done
// once after each search, and for a MIG slice only if someone has its GPU open.
bool MayBeInUse(const Observed<HolderMap>& holders, const Allocation& allocation) {
  const SliceRecord* slice = SliceOf(allocation);
  if (slice == nullptr) return SeenInUse(holders, allocation);
  return holders.time > allocation.terms.Get<Ttl>().watch->unused_at.load() &&
         (slice->plan.kind != Slice::Kind::kMig || SeenInUse(holders, allocation));
}

// Judged by when holders were last searched for, so that a time of not looking frees nothing.
bool TimeIsUp(const Observed<HolderMap>& holders, const Allocation& allocation) {
  return holders.time >= *ExpiryOf(allocation);
}

absl::Status EndTtl(Lease<Allocation>& lease, Change change = {}) {
  lease.record().terms.Erase<Ttl>();
  return lease.CommitOrPublish(std::move(change));
}

}  // namespace

void Ttls::BeginUse(Allocation& allocation) {
  if (allocation.terms.Find<Ttl>() == nullptr) return;
  Ttl& ttl = allocation.terms.Edit<Ttl>();
  ttl.watch.reset();
  // Nothing was watching while it was being prepared again.
  if (allocation.acknowledged && !std::exchange(ttl.resumes, false)) return;
  // A search for holders from before now may have seen the GPUs on their host driver.
  const Instant before = std::exchange(ttl.began, Clock::now());
  if (allocation.acknowledged)
    ttl.length_ms -= std::chrono::floor<Milliseconds>(ttl.began - before).count();
  absl::StatusOr<UniqueFd> opens = nodes_.WatchOpens(allocation);
  if (!opens.ok()) return Log(LogLevel::kWarning, opens.status().message(), allocation.id);
  ttl.watch = std::make_shared<Ttl::Watch>();
  ttl.watch->nodes = *std::move(opens);
}

bool Ttls::AnyIsRunning(const LedgerSnapshot& ledger) {
  return std::ranges::any_of(ledger.allocations,
                             [](const auto& entry) { return ExpiryOf(*entry.second).has_value(); });
}

void Ttls::Observe(const LedgerSnapshot& ledger) {
  if (!AnyIsRunning(ledger)) return;
  const bool one_is_over = std::ranges::any_of(ledger.allocations, [](const auto& entry) {
    return ExpiryOf(*entry.second).value_or(Instant::max()) <= Clock::now();
  });
  one_is_over ? holders_.Observe() : holders_.ObserveIfChanged();
}

bool Ttls::IsDue(const Allocation& allocation) const {
  if (!ExpiryOf(allocation)) return false;
  const auto& watch = allocation.terms.Get<Ttl>().watch;
  const auto holders = holders_.Latest();
  return !watch || watch->WasOpened() || MayBeInUse(holders->found, allocation) ||
         TimeIsUp(holders->found, allocation);
}

absl::Status Ttls::Settle(Lease<Allocation>& lease) {
  const Allocation& allocation = lease.record();
  const std::shared_ptr<Ttl::Watch> watch = allocation.terms.Get<Ttl>().watch;
  if (!watch) {
    return EndTtl(lease,
                  {.events = {EventAbout(allocation, event::kTtlCancelled,
                                         "a VM may have used it while the daemon was not watching, "
                                         "so it is kept; release it if it is not wanted",
                                         "", Event::Severity::kWarning)}});
  }

  const auto holders = holders_.Latest();
  const SliceRecord* slice = SliceOf(allocation);
  const absl::StatusOr<bool> in_use =
      slice != nullptr ? slices_.SliceIsUsed(allocation.Gpus().front(), slice->plan)
                       : SeenInUse(holders->found, allocation);
  if (in_use.value_or(false) || watch->WasOpened()) return EndTtl(lease);
  if (in_use.ok()) watch->unused_at = holders->found.time;
  if (!in_use.ok() || !TimeIsUp(holders->found, allocation)) return absl::OkStatus();

  RETURN_IF_ERROR(allocations_.Release(lease, {}, "").status());
  Event expired = EventAbout(allocation, event::kExpired, "no VM used it within its ttl", "",
                             Event::Severity::kWarning);
  expired.tenant = RequestOf(allocation).tenant;
  expired.labels = RequestOf(allocation).labels;
  store_.Announce(expired);
  return absl::OkStatus();
}

}  // namespace gpupart
