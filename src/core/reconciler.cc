#include "gpupart/core/reconciler.h"

#include <algorithm>

#include "gpupart/base/log.h"

namespace gpupart {
namespace {

constexpr int kLongestPauseInPasses = 30;

}  // namespace

Reconciler::Reconciler(Ledger& ledger, Lifecycle& lifecycle, Quarantines& quarantines,
                       Placer restore, std::vector<Duty> duties, Times times)
    : ledger_(ledger),
      lifecycle_(lifecycle),
      quarantines_(quarantines),
      restore_(std::move(restore)),
      duties_(std::move(duties)),
      interval_(times.interval),
      ready_deadline_(Clock::now() + times.ready_wait) {}

template <typename T>
void Reconciler::Start(const std::string& id, std::function<absl::Status(Lease<T>&)> work) {
  Attempt& attempt = attempts_[id];
  if (attempt.running.valid() || Clock::now() < attempt.next) return;
  attempt.running = std::async(std::launch::async, [this, id, work = std::move(work)] {
    std::optional<Lease<T>> lease = ledger_.TryAcquire<T>(id);
    return lease ? work(*lease) : absl::OkStatus();
  });
}

void Reconciler::Poll() {
  const LedgerSnapshot ledger = ledger_.Snapshot();
  CollectAttempts(ledger);

  bool settled = true;
  for (const auto& [id, entry] : ledger.allocations) {
    const Allocation& allocation = *entry;
    settled &= allocation.phase == Allocation::Phase::kReady ||
               allocation.FindCondition(Condition::Type::kDegraded) != nullptr;
    if (ledger.leased.contains(id)) continue;
    if (!lifecycle_.NeedsWork(allocation) &&
        std::ranges::none_of(duties_, [&](const Duty& duty) { return duty.is_due(allocation); }))
      continue;
    Start<Allocation>(id, std::bind_front(&Reconciler::WorkOn, this));
  }
  for (const auto& [id, quarantine] : ledger.quarantines) {
    if (!quarantines_.NeedsWork(*quarantine)) continue;
    Start<Quarantine>(id, std::bind_front(&Quarantines::Reconcile, &quarantines_));
  }
  if (settled) settled_ = true;
}

absl::Status Reconciler::WorkOn(Lease<Allocation>& lease) {
  absl::Status status;
  for (const Duty& duty : duties_) {
    if (lease.record().IsEnding() || !duty.is_due(lease.record())) continue;
    status.Update(duty.work(lease));
    if (lease.record().IsEnding()) return status;
  }
  if (lifecycle_.NeedsWork(lease.record())) status.Update(lifecycle_.Reconcile(lease, restore_));
  return status;
}

void Reconciler::CollectAttempts(const LedgerSnapshot& ledger) {
  const bool retry_now = retry_now_.exchange(false);
  for (auto& [id, attempt] : attempts_) {
    if (attempt.running.valid() &&
        attempt.running.wait_for(Milliseconds(0)) == std::future_status::ready) {
      const absl::Status status = attempt.running.get();
      if (!status.ok()) Log(LogLevel::kDebug, status.message(), id);
      attempt.pause =
          status.ok() ? Milliseconds(0)
                      : std::clamp(attempt.pause * 2, interval_, interval_ * kLongestPauseInPasses);
      attempt.next = Clock::now() + attempt.pause;
    }
    if (retry_now) {
      attempt.pause = Milliseconds(0);
      attempt.next = Instant();
    }
  }
  std::erase_if(attempts_, [&](const auto& entry) {
    return !entry.second.running.valid() && !ledger.allocations.contains(entry.first) &&
           !ledger.quarantines.contains(entry.first);
  });
}

}  // namespace gpupart
