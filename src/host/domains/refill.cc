// Keeps a domain in step with an allocation that is resized.

#include "gpupart/base/text.h"
#include "gpupart/guest/domain_use.h"
#include "gpupart/host/domains.h"
#include "gpupart/host/terms.h"
#include "removal.h"

namespace gpupart {
namespace {

// Null if no domain uses the allocation.
absl::StatusOr<const Domain*> DomainThatMoves(const Domains& domains,
                                              const DomainObservation& listed,
                                              const Allocation& record, const Allocation& planned) {
  const std::vector<const Domain*> users = listed.UsersOf(record);
  if (users.empty()) return static_cast<const Domain*>(nullptr);
  for (const Domain* user : users) {
    if (!user->live) continue;
    return Error(Reason::kDeviceHeld, NamesOf({user}), " is running with the allocation ",
                 Quote(record.id), "; stop it first");
  }
  const Domain* domain = users.front();
  if (users.size() > 1 || !IsMarkOf(domain->stored->mark, record)) {
    return Error(Reason::kDomainAttached, NamesOf(users),
                 " would go on naming the old devices; run \"gpupartctl detach ", record.id,
                 "\", resize, and then attach it");
  }
  const std::shared_ptr<const Parts> parts = domains.gpus.Latest();
  ASSIGN_OR_RETURN(const Guest guest, domains.GuestFor(planned, *parts, domain->stored->options()));
  RETURN_IF_ERROR(RenderLibvirt(guest, *domain->stored_xml).status());
  return domain;
}

}  // namespace

absl::Status Domains::CheckMove(const Allocation& record, const Allocation& planned) {
  if (!DomainsMayName(index.libvirt(), record)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const DomainObservationPtr listed, AskLibvirt(index, record));
  return DomainThatMoves(*this, *listed, record, planned).status();
}

absl::Status Domains::Vacate(Lease<Allocation>& lease, const Allocation& planned) {
  Allocation& record = lease.record();
  if (!DomainsMayName(index.libvirt(), record)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto lock, index.LockForEdit());
  ASSIGN_OR_RETURN(const DomainObservationPtr listed, AskLibvirt(index, record));
  ASSIGN_OR_RETURN(const Domain* domain, DomainThatMoves(*this, *listed, record, planned));
  if (domain == nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string xml,
                   RemoveFromDomain(*domain->stored_xml, VmDevicesOf(record), /*unmark=*/false));
  const Notes before = record.terms;
  record.terms.Edit<DomainToRefill>().uuid = domain->uuid;
  const absl::Status noted = lease.Commit();
  if (noted.ok()) return index.libvirt().Define(xml);
  record.terms = before;
  return noted;
}

bool Domains::AwaitsRefill(const Allocation& allocation) {
  return allocation.phase == Allocation::Phase::kReady &&
         allocation.terms.Find<DomainToRefill>() != nullptr;
}

absl::Status Domains::Refill(Lease<Allocation>& lease) {
  Allocation& record = lease.record();
  if (!AwaitsRefill(record)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto lock, index.LockForEdit());
  ASSIGN_OR_RETURN(const DomainObservationPtr listed, index.Observe());
  const Domain* domain = listed->WithUuid(record.terms.Get<DomainToRefill>().uuid);
  if (domain != nullptr && domain->stored && IsMarkOf(domain->stored->mark, record)) {
    const std::shared_ptr<const Parts> parts = gpus.Latest();
    ASSIGN_OR_RETURN(const Guest guest, GuestFor(record, *parts, domain->stored->options()));
    ASSIGN_OR_RETURN(const std::string xml, RenderLibvirt(guest, *domain->stored_xml));
    RETURN_IF_ERROR(index.libvirt().Define(xml));
    index.Observe().IgnoreError();
  }
  record.terms.Erase<DomainToRefill>();
  return lease.Commit();
}

}  // namespace gpupart
