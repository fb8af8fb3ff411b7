#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <set>

#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/core/reports.h"
#include "gpupart/guest/domain_use.h"
#include "gpupart/guest/guest.h"
#include "gpupart/host/domain_index.h"
#include "gpupart/host/domains.h"
#include "gpupart/host/events.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/gpu/identity.h"
#include "gpupart/resources/libvirt/libvirt.h"
#include "removal.h"

namespace gpupart {
namespace {

// What is left to do for a domain to have an allocation.
struct Edits {
  std::optional<std::string> stored_xml;
  bool live_mark = false;
  std::set<std::string> to_plug;

  bool empty() const { return !stored_xml && !live_mark && to_plug.empty(); }
};

absl::Status RequireLibvirt(DomainIndex& index, const Allocation& record) {
  const Libvirt& libvirt = index.libvirt();
  if (libvirt.Present() || (DomainLinkOf(record) && !libvirt.options().uri.empty())) {
    return absl::OkStatus();
  }
  return Error(Reason::kUnsupported,
               libvirt.options().uri.empty()
                   ? "libvirt is turned off for this daemon; set libvirt.uri in its config"
                   : "this host runs no libvirt; start libvirtd",
               ", or use \"gpupartctl render\"");
}

absl::StatusOr<const Domain*> FindDomain(const DomainObservation& listed,
                                         const std::string& wanted) {
  if (const Domain* domain = listed.WithUuid(absl::AsciiStrToLower(wanted))) return domain;
  for (const Domain& domain : listed.domains) {
    if (domain.name == wanted) return &domain;
  }
  return Error(Reason::kDomainNotFound, "libvirt has no domain with the name or UUID ",
               Quote(wanted), "; define it first, or see \"virsh list --all\"");
}

absl::Status RefuseIfEitherIsTaken(const LedgerSnapshot& ledger, const DomainObservation& listed,
                                   const Domain& domain, const Allocation& record) {
  std::vector<const Domain*> others = listed.UsersOf(record);
  std::erase(others, &domain);
  if (!others.empty()) {
    return Error(Reason::kDomainAttached, "the allocation ", Quote(record.id), " is used by ",
                 NamesOf(others), "; run \"gpupartctl detach ", record.id, "\" first");
  }
  for (const auto& [id, other] : ledger.allocations) {
    if (id == record.id || !domain.Uses(*other)) continue;
    // The merge replaces what an allocation that is gone left behind, whoever has it now.
    if (!domain.HasMarkOf(*other) && domain.stored && domain.stored->mark && !domain.live) continue;
    return Error(Reason::kDomainAttached, NamesOf({&domain}), " uses the allocation ",
                 Mention{Quote(id), {{"holder_allocation_id", id}}},
                 " and can have only one; run \"gpupartctl detach ", id, "\" first");
  }
  return absl::OkStatus();
}

absl::StatusOr<Edits> PlanEdits(const Guest& guest, const Allocation& record,
                                const Domain& domain) {
  const std::set<std::string> devices = PassedDevices(guest);
  const auto is_marked = [&](const DomainUse& use) {
    return IsMarkOf(use.mark, record) && use.mark->devices == devices;
  };
  const auto lacking = [&](const DomainUse& use) {
    std::set<std::string> missing = devices;
    for (const auto& [name, device] : use.devices) missing.erase(name);
    return missing;
  };
  Edits edits;
  const auto is_complete = [&](const DomainUse& use) {
    return is_marked(use) && lacking(use).empty() && use.options() == guest.options &&
           (use.agent_socket || !guest.HasAgent());
  };
  if (domain.stored && !is_complete(*domain.stored)) {
    ASSIGN_OR_RETURN(edits.stored_xml, RenderLibvirt(guest, *domain.stored_xml));
  }
  if (!domain.live) return edits;

  edits.live_mark = !is_marked(*domain.live);
  edits.to_plug = lacking(*domain.live);
  if (edits.to_plug.empty()) return edits;
  RETURN_IF_ERROR(RefuseUnlessUsable(record));
  if (edits.to_plug.size() > domain.live->free_hot_plug_ports) {
    return Error(Reason::kDomainUnsuitable, NamesOf({&domain}), " is running with ",
                 Count(domain.live->free_hot_plug_ports, "free PCIe port"), ", and hot-plug needs ",
                 edits.to_plug.size(), "; stop it and attach again");
  }
  return edits;
}

// Hot-plug comes last, because only the guest can undo it.
absl::Status ApplyEdits(DomainIndex& index, const Guest& guest, const Domain& domain,
                        const Edits& edits) {
  Libvirt& libvirt = index.libvirt();
  if (edits.stored_xml) RETURN_IF_ERROR(libvirt.Define(*edits.stored_xml));
  if (edits.live_mark) RETURN_IF_ERROR(SetLiveMark(index, domain, RenderMark(guest)));
  for (const std::string& device : edits.to_plug) {
    const absl::Status status = libvirt.Plug(domain.uuid, RenderHostDevice(guest, device));
    if (status.ok()) continue;
    return Error(ReasonOf(status), "cannot hot-plug ", device, ": ", status);
  }
  return absl::OkStatus();
}

absl::Status Revert(DomainIndex& index, const Domain& before, const Edits& edits) {
  ASSIGN_OR_RETURN(const DomainObservationPtr listed, index.Observe());
  const Domain* now = listed->WithUuid(before.uuid);
  if (now == nullptr) return absl::OkStatus();
  if (edits.stored_xml && now->stored) RETURN_IF_ERROR(index.libvirt().Define(*before.stored_xml));
  RETURN_IF_ERROR(Unplug(index, *now, edits.to_plug));
  return edits.live_mark && now->live ? SetLiveMark(index, *now, "") : absl::OkStatus();
}

}  // namespace

absl::StatusOr<Attached> Domains::Attach(const std::string& id, const std::string& domain,
                                         bool release_on_undefine, const PassOptions& options,
                                         const std::string& caller) {
  std::optional<Lease<Allocation>> lease = ledger.Acquire<Allocation>(id);
  if (!lease) return AllocationNotFound(id);
  Allocation& record = lease->record();
  if (record.extent == Record::Extent::kReservation) {
    return Error(Reason::kWrongAllocationKind, "the allocation ", Quote(id),
                 " is only a partition, and its GPUs are not on VFIO; use Allocate instead");
  }
  const std::shared_ptr<const Parts> parts = gpus.Latest();
  ASSIGN_OR_RETURN(Guest guest, GuestFor(record, *parts, options));
  // What no VM can take is refused whatever the domain.
  RETURN_IF_ERROR(RenderQemu(guest).status());

  RETURN_IF_ERROR(RequireLibvirt(index, record));
  ASSIGN_OR_RETURN(const auto lock, index.LockForEdit());
  ASSIGN_OR_RETURN(const DomainObservationPtr listed, index.Observe());
  // The same for what this libvirt cannot start, now that it has answered.
  guest.libvirt_version = index.libvirt().Version();
  RETURN_IF_ERROR(RenderLibvirt(guest).status());
  ASSIGN_OR_RETURN(const Domain* target, FindDomain(*listed, domain));
  RETURN_IF_ERROR(RefuseIfEitherIsTaken(ledger.Snapshot(), *listed, *target, record));
  ASSIGN_OR_RETURN(const Edits edits, PlanEdits(guest, record, *target));
  const bool linked = DomainLinkOf(record) && DomainLinkOf(record)->uuid == target->uuid &&
                      DomainLinkOf(record)->release_on_undefine == release_on_undefine;
  if (linked && edits.empty() && !AwaitsRefill(record))
    return Attached{record, target->live.has_value()};

  const Allocation before = record;
  record.terms.Edit<DomainLink>() = {target->uuid, target->name, release_on_undefine};
  record.terms.Erase<Ttl>();
  record.terms.Erase<DomainToRefill>();
  RETURN_IF_ERROR(lease->Commit());
  const absl::Status status = ApplyEdits(index, guest, *target, edits);
  if (absl::IsUnavailable(status)) return status;
  if (!status.ok()) {
    absl::Status reverted = Revert(index, *target, edits);
    if (reverted.ok()) {
      record = before;
      reverted = lease->Commit();
    }
    index.Observe().IgnoreError();
    return Error(ReasonOf(status), status,
                 reverted.ok()
                     ? ". The domain is as it was; see libvirtd's log"
                     : absl::StrCat(". Undoing the rest failed too: ", reverted.message()));
  }
  store.Announce(EventAbout(
      record, event::kAttached,
      absl::StrCat("to ", NamesOf({target}).text, edits.to_plug.empty() ? "" : ", by hot-plug"),
      caller));
  index.Observe().IgnoreError();
  return Attached{record, target->live.has_value()};
}

absl::StatusOr<Detached> Domains::Detach(const std::string& id, const std::string& caller) {
  std::optional<Lease<Allocation>> lease = ledger.Acquire<Allocation>(id);
  if (!lease) return AllocationNotFound(id);
  Allocation& record = lease->record();
  if (record.IsEnding()) return BeingReleased(id);
  RETURN_IF_ERROR(RequireLibvirt(index, record));
  ASSIGN_OR_RETURN(const auto lock, index.LockForEdit());
  ASSIGN_OR_RETURN(const DomainObservationPtr listed, index.Observe());

  const std::vector<const Domain*> users = listed->UsersOf(record);
  for (const Domain* user : users) {
    for (const std::string& device : LiveDevicesOf(*user, record)) {
      if (user->live->devices.at(device).on_hot_plug_port) continue;
      return Error(Reason::kDeviceHeld, NamesOf({user}), " is running with ", device,
                   " on a port without hot-plug; stop it and detach again");
    }
  }
  Detached detached;
  for (const Domain* user : users) {
    RETURN_IF_ERROR(TakeOut(index, store, *user, record, caller));
    detached.domains.push_back(user->name);
  }
  if (!users.empty()) index.Observe().IgnoreError();
  const bool awaited_refill = record.terms.Erase<DomainToRefill>();
  if (record.terms.Erase<DomainLink>() || awaited_refill) RETURN_IF_ERROR(lease->Commit());
  detached.allocation = record;
  return detached;
}

}  // namespace gpupart
