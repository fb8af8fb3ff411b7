#include "gpupart/host/domain_watch.h"

#include <algorithm>

#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/events.h"
#include "gpupart/host/terms.h"
#include "gpupart/store/event.h"

namespace gpupart {
namespace {

using State = DomainStatus::State;

// Not every edit of a definition raises an event.
constexpr unsigned kPassesPerListing = 60;

// A domain that is defined with the allocation has claimed it, as one that was attached has. One
// that an earlier allocation left behind has not.
bool IsClaimed(const DomainObservation& listed, const Allocation& record) {
  return std::ranges::any_of(listed.UsersOf(record), [&](const Domain* domain) {
    return domain->HasMarkOf(record) || !(domain->live ? domain->live : domain->stored)->mark;
  });
}

// So that a later daemon waits for libvirt, even while its socket is absent.
void RememberUser(Ledger& ledger, const DomainObservation& listed, const Allocation& record) {
  const std::vector<const Domain*> users = listed.UsersOf(record);
  const std::string name = users.empty() ? "" : users.front()->name;
  if (name == record.terms.Get<SeenInDomain>().name || record.phase != Allocation::Phase::kReady)
    return;
  std::optional<Lease<Allocation>> lease = ledger.TryAcquire<Allocation>(record.id);
  if (!lease || lease->record().phase != Allocation::Phase::kReady) return;
  lease->record().terms.Edit<SeenInDomain>().name = name;
  if (name.empty()) lease->record().terms.Erase<SeenInDomain>();
  lease->Commit().IgnoreError();
}

}  // namespace

void DomainWatch::Poll() {
  if (!index_.libvirt().Present()) return;
  ObserveIfChanged();
  // The records come first, so that a link is never newer than the list that must hold its domain.
  const LedgerSnapshot ledger = ledger_.Snapshot();
  const DomainObservationPtr listed = index_.Latest();
  if (!index_.libvirt().hurried()) ReportOutage(listed->status);
  if (!listed->status.ok()) return;

  std::map<std::string, DomainStatus> current;
  for (const auto& [id, record] : ledger.allocations) {
    std::optional<DomainStatus> now = listed->DomainOf(*record);
    if (ExpiryOf(*record) && IsClaimed(*listed, *record)) AnnounceUse(*record);
    RememberUser(ledger_, *listed, *record);
    if (reported_) ReportChange(*listed, *record, now);
    if (now) current.emplace(id, *std::move(now));
  }
  reported_ = std::move(current);
}

void DomainWatch::ObserveIfChanged() {
  const uint64_t changes = index_.libvirt().Changes();
  if (changes == changes_ && index_.Latest()->status.ok() && ++quiet_passes_ < kPassesPerListing) {
    return;
  }
  changes_ = changes;
  quiet_passes_ = 0;
  index_.Observe().IgnoreError();
}

void DomainWatch::ReportOutage(const absl::Status& status) {
  if (std::exchange(outage_, !status.ok()) == !status.ok()) return;
  store_.Announce(status.ok()
                      ? Event{.type = event::kLibvirtReady, .message = "libvirt answers again"}
                      : Event{.type = event::kLibvirtUnavailable,
                              .severity = Event::Severity::kWarning,
                              .message = std::string(status.message())});
}

void DomainWatch::ReportChange(const DomainObservation& listed, const Allocation& record,
                               const std::optional<DomainStatus>& now) {
  const auto announce = [&](const char* type, const DomainStatus& domain) {
    store_.Announce(EventAbout(record, type, "domain " + Quote(domain.link.name)));
  };
  const auto found = reported_->find(record.id);
  const DomainStatus* before = found == reported_->end() ? nullptr : &found->second;
  if (before != nullptr && before->state != State::kUndefined) {
    const Domain* domain = listed.WithUuid(before->link.uuid);
    if (before->state == State::kRunning && (domain == nullptr || !domain->live)) {
      announce(event::kDomainStopped, *before);
    }
    if (domain == nullptr) announce(event::kDomainUndefined, *before);
  }
  if (now && now->state == State::kRunning &&
      (before == nullptr || before->state != State::kRunning ||
       before->link.uuid != now->link.uuid)) {
    announce(event::kDomainStarted, *now);
  }
}

bool DomainWatch::HasOutlivedItsDomain(const Allocation& allocation) const {
  const DomainLink* link = DomainLinkOf(allocation);
  if (link == nullptr || !link->release_on_undefine || allocation.IsEnding()) return false;
  const DomainObservationPtr listed = index_.Latest();
  return listed->status.ok() && listed->WithUuid(link->uuid) == nullptr;
}

absl::Status DomainWatch::ReleaseIfOutlived(Lease<Allocation>& lease) {
  RETURN_IF_ERROR(index_.Observe().status());
  if (!HasOutlivedItsDomain(lease.record())) return absl::OkStatus();
  const std::string cause = "the end of domain " + Quote(DomainLinkOf(lease.record())->name);
  return allocations_.Release(lease, {}, cause).status();
}

}  // namespace gpupart
