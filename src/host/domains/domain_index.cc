#include "gpupart/host/domain_index.h"

#include <algorithm>
#include <tuple>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/slice/slices.h"

namespace gpupart {

std::set<std::string> VmDevicesOf(const Allocation& record) {
  std::set<std::string> devices;
  if (RequestOf(record).container) return devices;
  if (const SliceRecord* slice = SliceOf(record)) {
    // The UUID is known before the slice exists, and after a reboot.
    if (!slice->plan.mdev_uuid.empty()) devices.insert(slice->plan.mdev_uuid);
    if (slice->access.vf && !slice->access.mediated) devices.insert(slice->access.vf->ToString());
    return devices;
  }
  for (const PciAddress& address : record.Functions()) devices.insert(address.ToString());
  return devices;
}

bool IsMarkOf(const std::optional<AllocationMark>& mark, const Allocation& record) {
  if (!mark || mark->id != record.id) return false;
  return mark->created_unix_ms ? mark->created_unix_ms == record.created_unix_ms
                               : mark->tenant == RequestOf(record).tenant;
}

bool Uses(const DomainUse& definition, const Allocation& record) {
  if (IsMarkOf(definition.mark, record)) return true;
  if (definition.devices.empty()) return false;
  const std::set<std::string> devices = VmDevicesOf(record);
  // After a reboot its addresses may be other parts, which a repair has given to someone else.
  const bool displaced = record.phase == Allocation::Phase::kPreparing &&
                         record.FindCondition(Condition::Type::kDegraded) != nullptr;
  return std::ranges::any_of(devices, [&](const std::string& device) {
    if (displaced && definition.mark && definition.mark->devices.contains(device)) return false;
    return definition.devices.contains(device);
  });
}

bool Domain::Uses(const Allocation& record) const {
  return (stored && gpupart::Uses(*stored, record)) || (live && gpupart::Uses(*live, record));
}

bool Domain::HasMarkOf(const Allocation& record) const {
  return (stored && IsMarkOf(stored->mark, record)) || (live && IsMarkOf(live->mark, record));
}

const Domain* DomainObservation::WithUuid(const std::string& uuid) const {
  const auto found = std::ranges::find(domains, uuid, &Domain::uuid);
  return found == domains.end() ? nullptr : &*found;
}

std::vector<const Domain*> DomainObservation::UsersOf(const Allocation& record) const {
  std::vector<const Domain*> users;
  for (const Domain& domain : domains) {
    if (domain.Uses(record)) users.push_back(&domain);
  }
  return users;
}

std::optional<DomainStatus> DomainObservation::DomainOf(const Allocation& record) const {
  using State = DomainStatus::State;
  const Domain* linked = DomainLinkOf(record) ? WithUuid(DomainLinkOf(record)->uuid) : nullptr;
  const std::vector<const Domain*> users = UsersOf(record);
  const auto rank = [&](const Domain* domain) {
    return std::tuple(domain->live && Uses(*domain->live, record), domain == linked,
                      domain->HasMarkOf(record));
  };
  const auto best = std::ranges::max_element(users, {}, rank);
  const Domain* domain = best != users.end() ? *best : linked;
  if (domain == nullptr) {
    if (!DomainLinkOf(record)) return std::nullopt;
    return DomainStatus{*DomainLinkOf(record), status.ok() ? State::kUndefined : State::kUnknown};
  }
  DomainStatus shown{
      {domain->uuid, domain->name, domain == linked && DomainLinkOf(record)->release_on_undefine}};
  if (status.ok()) shown.state = domain->live ? State::kRunning : State::kStopped;
  return shown;
}

DomainIndex::DomainIndex(LibvirtOptions options)
    : libvirt_(std::move(options)),
      latest_(std::make_shared<DomainObservation>(DomainObservation{
          Error(Reason::kLibvirtUnavailable, "libvirt has not been asked yet")})) {}

DomainObservationPtr DomainIndex::Latest() const {
  const MutexLock lock(mutex_);
  return latest_;
}

absl::StatusOr<std::vector<Domain>> DomainIndex::List() {
  ASSIGN_OR_RETURN(std::vector<LibvirtDomain> all, libvirt_.List());
  std::vector<Domain> domains;
  for (LibvirtDomain& each : all) {
    Domain& domain = domains.emplace_back(Domain{.uuid = each.uuid});
    if (!each.stored_xml.empty()) {
      ASSIGN_OR_RETURN(domain.stored, ReadDomainUse(each.stored_xml));
      domain.name = domain.stored->name;
      domain.stored_xml = std::move(each.stored_xml);
    }
    if (!each.live_xml.empty()) {
      ASSIGN_OR_RETURN(domain.live, ReadDomainUse(each.live_xml));
      domain.name = domain.live->name;
    }
  }
  std::ranges::sort(domains, {}, &Domain::name);
  return domains;
}

absl::StatusOr<DomainObservationPtr> DomainIndex::Observe() {
  const Instant time = Clock::now();
  absl::StatusOr<std::vector<Domain>> domains = List();
  const MutexLock lock(mutex_);
  const auto listed = std::make_shared<const DomainObservation>(
      domains.ok() ? DomainObservation{.domains = *std::move(domains)}
                   : DomainObservation{domains.status(), latest_->domains});
  if (time > latest_time_) {
    latest_ = listed;
    latest_time_ = time;
  }
  RETURN_IF_ERROR(listed->status);
  return listed;
}

absl::StatusOr<std::unique_lock<std::timed_mutex>> DomainIndex::LockForEdit() {
  std::unique_lock lock(edit_mutex_, libvirt_.options().limit);
  if (lock) return lock;
  return Error(Reason::kLibvirtUnavailable,
               "another call is still waiting for libvirt to change a domain; try again");
}

}  // namespace gpupart
