
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <set>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/reports.h"
#include "gpupart/guest/domain_use.h"
#include "gpupart/host/domain_index.h"
#include "gpupart/host/domains.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/nvswitch/fabric.h"
#include "gpupart/resources/slice/slices.h"

namespace gpupart {
namespace {

absl::Status Stale(const DomainUse& domain, absl::string_view cause) {
  return Error(Reason::kStaleDomain, "domain ",
               Mention{Quote(domain.name), {{"domain", domain.name}}}, " ", cause,
               "; run \"gpupartctl attach\" with a current allocation, or take the devices and "
               "gpupart's metadata out with \"virsh edit\"");
}

// A slice's record also claims its GPU and VF, though its VM does not get them.
bool Claims(const Record& record, const std::string& device) {
  const auto is_it = [&](const PciAddress& address) { return address.ToString() == device; };
  const std::vector<PciAddress> functions = record.Functions();
  const SliceRecord* slice = SliceOf(record);
  return std::ranges::any_of(functions, is_it) ||
         (slice != nullptr &&
          (slice->plan.mdev_uuid == device || (slice->access.vf && is_it(*slice->access.vf))));
}

absl::Status RefuseUnlessReady(const LedgerSnapshot& ledger, const Allocation& record) {
  RETURN_IF_ERROR(RefuseUnlessUsable(record));
  // A release may have looked at libvirt's domains just before this one appeared.
  if (!ledger.leased.contains(record.id)) return absl::OkStatus();
  return Error(Reason::kAllocationWaiting, "the allocation ", Quote(record.id),
               " is being worked on; try again");
}

absl::StatusOr<std::string> CheckMarked(const LedgerSnapshot& ledger, const DomainUse& domain,
                                        const AllocationMark& mark) {
  const std::string allocation = "the allocation " + Quote(mark.id);
  const auto found = ledger.allocations.find(mark.id);
  if (found == ledger.allocations.end() || found->second->IsEnding()) {
    return Stale(domain, "has the devices of " + allocation + ", which was released");
  }
  const Allocation& record = *found->second;
  if (!IsMarkOf(mark, record)) {
    return Stale(domain, "has the devices of an earlier allocation with the id " + Quote(mark.id));
  }
  if (DomainLinkOf(record) && DomainLinkOf(record)->uuid != domain.uuid) {
    return Stale(domain, "has the devices of " + allocation + ", which is for domain " +
                             Quote(DomainLinkOf(record)->name));
  }
  // Waiting would not help: libvirt has read the definition, and keeps it from being changed.
  if (record.terms.Find<DomainToRefill>() != nullptr) {
    return Error(Reason::kStaleDomain, "domain ", Quote(domain.name),
                 " is without its devices while ", allocation,
                 " is resized; start it again once that has ended");
  }
  // Until it is ready, its devices can change.
  RETURN_IF_ERROR(RefuseUnlessReady(ledger, record));
  const std::set<std::string> own = VmDevicesOf(record);
  for (const auto& entry : domain.devices) {
    const std::string& device = entry.first;
    if (own.contains(device)) continue;
    if (mark.devices.contains(device) ||
        std::ranges::any_of(ledger.Records(),
                            [&](const RecordPtr& other) { return Claims(*other, device); })) {
      return Stale(domain, absl::StrCat("names ", device, ", which is not in ", allocation));
    }
  }
  return record.id;
}

// The name of the domain that the allocation is known to be for, if that is another.
std::optional<std::string> OtherOwner(const DomainObservation& listed, const Allocation& record,
                                      const DomainUse& domain) {
  if (DomainLinkOf(record)) {
    return DomainLinkOf(record)->uuid == domain.uuid ? std::nullopt
                                                     : std::optional(DomainLinkOf(record)->name);
  }
  for (const Domain& other : listed.domains) {
    if (other.uuid != domain.uuid && other.HasMarkOf(record)) return other.name;
  }
  return std::nullopt;
}

// Its author may have taken the addresses from an allocation by hand.
absl::StatusOr<std::string> CheckUnmarked(const LedgerSnapshot& ledger,
                                          const DomainObservation& listed,
                                          const DomainUse& domain) {
  std::string used;
  for (const auto& [device, element] : domain.devices) {
    for (const auto& [id, quarantine] : ledger.quarantines) {
      if (!Claims(*quarantine, device)) continue;
      return Error(Reason::kDeviceUnavailable, "domain ", Quote(domain.name), " names ", device,
                   ", which is quarantined; see \"gpupartctl check\"");
    }
    for (const auto& [id, record] : ledger.allocations) {
      if (!Claims(*record, device)) continue;
      const std::string named = absl::StrCat("names ", device, " of the allocation ", Quote(id));
      if (record->IsEnding()) return Stale(domain, named + ", which is being released");
      if (!VmDevicesOf(*record).contains(device)) {
        return Stale(domain,
                     named + (RequestOf(*record).container ? ", which is for containers"
                                                           : ", which has only a slice of it"));
      }
      if (const std::optional<std::string> owner = OtherOwner(listed, *record, domain)) {
        return Stale(domain, named + ", which is for domain " + Quote(*owner));
      }
      RETURN_IF_ERROR(RefuseUnlessReady(ledger, *record));
      if (used.empty()) used = id;
    }
  }
  return used;
}

}  // namespace

absl::Status RefuseUnlessUsable(const Allocation& record) {
  for (const Condition& each : record.conditions) {
    // The remedy for that one starts with a look inside the guest.
    if (each.type != Condition::Type::kDegraded || each.reason == condition::kNvlinkUnverified) {
      continue;
    }
    return Error(Reason::kAllocationDegraded, "the allocation ", Quote(record.id),
                 " is degraded: ", each.message);
  }
  const Condition* cause = record.FindCondition(Condition::Type::kWaiting);
  if (record.phase == Allocation::Phase::kReady && cause == nullptr) return absl::OkStatus();
  return NotReadyYet(record.id, cause);
}

absl::StatusOr<std::string> Domains::CheckStart(absl::string_view domain_xml) const {
  ASSIGN_OR_RETURN(const DomainUse domain, ReadDomainUse(domain_xml));
  const LedgerSnapshot now = ledger.Snapshot();
  const absl::StatusOr<std::string> id = domain.mark ? CheckMarked(now, domain, *domain.mark)
                                                     : CheckUnmarked(now, *index.Latest(), domain);
  // libvirt gives QEMU copies of the nodes, whose opening cannot be watched.
  for (const auto& [other, record] : now.allocations) {
    if (id.ok() && ExpiryOf(*record) && Uses(domain, *record)) AnnounceUse(*record);
  }
  return id;
}

}  // namespace gpupart
