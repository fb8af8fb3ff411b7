#include <algorithm>
#include <mutex>

#include "gpupart/base/files.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/records.h"
#include "gpupart/guest/domain_use.h"
#include "gpupart/host/domain_index.h"
#include "gpupart/host/domains.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/libvirt/libvirt.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/topology/slice.h"
#include "removal.h"

namespace gpupart {
namespace {

// For a domain that was defined while no daemon was looking.
bool IsInStoredDefinition(const std::string& folder, const Allocation& record) {
  if (folder.empty()) return false;
  const FailedLooks looks;
  const bool found = std::ranges::any_of(ListDirectory(folder), [&](const std::string& name) {
    if (!name.ends_with(".xml")) return false;
    const absl::StatusOr<DomainUse> use = ReadDomainUse(ReadFile(folder + "/" + name).value_or(""));
    return use.ok() && Uses(*use, record);
  });
  return found || !looks.status().ok();
}

bool DomainsMayName(Libvirt& libvirt, const Allocation& record) {
  // The caller of ActivatePartition keeps its domains, and may be calling from libvirt's own hook.
  if (libvirt.options().uri.empty() || record.extent == Record::Extent::kReservation) return false;
  const SliceRecord* slice = SliceOf(record);
  if (slice != nullptr && slice->plan.kind == Slice::Kind::kMig) return false;
  return DomainLinkOf(record) || record.terms.Find<SeenInDomain>() || libvirt.Present() ||
         IsInStoredDefinition(libvirt.options().definitions, record);
}

absl::StatusOr<DomainObservationPtr> AskLibvirt(DomainIndex& index, const Allocation& record) {
  absl::StatusOr<DomainObservationPtr> listed = index.Observe();
  if (listed.ok()) return listed;
  return Error(Reason::kLibvirtUnavailable, "a domain may name the devices of allocation ",
               Quote(record.id), ", and ", listed.status().message());
}

}  // namespace

absl::Status Domains::Clear(const Allocation& record, IfNamed if_named, const std::string& caller) {
  if (!DomainsMayName(index_.libvirt(), record)) return absl::OkStatus();
  std::unique_lock<std::timed_mutex> lock;
  if (if_named == IfNamed::kDetach) {
    ASSIGN_OR_RETURN(lock, index_.LockForEdit());
  }
  ASSIGN_OR_RETURN(const DomainObservationPtr listed, AskLibvirt(index_, record));
  const std::vector<const Domain*> users = listed->UsersOf(record);
  if (users.empty()) return absl::OkStatus();
  for (const Domain* user : users) {
    if (LiveDevicesOf(*user, record).empty()) continue;
    return Error(Reason::kDeviceHeld, NamesOf({user}), " is running with the allocation ",
                 Quote(record.id), "; stop it first");
  }
  if (if_named == IfNamed::kRefuse) {
    return Error(Reason::kDomainAttached, NamesOf(users),
                 " could start on the devices of allocation ", Quote(record.id),
                 "; undefine it, or run \"gpupartctl detach ", record.id, "\"");
  }
  for (const Domain* user : users) RETURN_IF_ERROR(TakeOut(index_, store_, *user, record, caller));
  index_.Observe().IgnoreError();
  return absl::OkStatus();
}

}  // namespace gpupart
