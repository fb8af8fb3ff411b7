#include "removal.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <thread>

#include "gpupart/base/clock.h"
#include "gpupart/base/files.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/records.h"
#include "gpupart/core/reports.h"
#include "gpupart/guest/domain_use.h"
#include "gpupart/guest/guest.h"
#include "gpupart/host/domain_index.h"
#include "gpupart/host/domains.h"
#include "gpupart/host/events.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/libvirt/libvirt.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/topology/slice.h"

namespace gpupart {
namespace {

constexpr Milliseconds kUnplugPause(250);

// Those of `devices` that the domain is running with now.
absl::StatusOr<std::map<std::string, HostDevice>> StillPlugged(
    DomainIndex& index, const std::string& uuid, const std::set<std::string>& devices) {
  ASSIGN_OR_RETURN(const DomainObservationPtr listed, index.Observe());
  const Domain* domain = listed->WithUuid(uuid);
  std::map<std::string, HostDevice> plugged;
  if (domain != nullptr && domain->live) plugged = domain->live->devices;
  std::erase_if(plugged, [&](const auto& entry) { return !devices.contains(entry.first); });
  return plugged;
}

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

}  // namespace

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
               Quote(record.id), ", and ", listed.status());
}

std::set<std::string> LiveDevicesOf(const Domain& domain, const Allocation& record) {
  if (!domain.live) return {};
  std::set<std::string> devices = VmDevicesOf(record);
  const std::optional<AllocationMark>& mark = domain.live->mark;
  if (IsMarkOf(mark, record)) devices.insert(mark->devices.begin(), mark->devices.end());
  std::erase_if(devices,
                [&](const std::string& each) { return !domain.live->devices.contains(each); });
  return devices;
}

absl::Status Unplug(DomainIndex& index, const Domain& domain,
                    const std::set<std::string>& devices) {
  if (devices.empty()) return absl::OkStatus();
  Libvirt& libvirt = index.libvirt();
  ASSIGN_OR_RETURN(auto plugged, StillPlugged(index, domain.uuid, devices));
  // A refusal may only mean that an earlier request is still with the guest.
  absl::Status refusal;
  for (const auto& [name, device] : plugged) {
    absl::Status status = libvirt.Unplug(domain.uuid, device.xml);
    if (absl::IsUnavailable(status)) return status;
    refusal.Update(status);
  }
  for (const Instant deadline = Clock::now() + libvirt.options().limit;;) {
    ASSIGN_OR_RETURN(plugged, StillPlugged(index, domain.uuid, devices));
    if (plugged.empty()) return absl::OkStatus();
    if (Clock::now() >= deadline || libvirt.hurried()) break;
    std::this_thread::sleep_for(kUnplugPause);
  }
  return Error(Reason::kDeviceHeld, "the guest of ", NamesOf({&domain}), " has not let go of ",
               plugged.begin()->first,
               refusal.ok() ? "" : absl::StrCat(" (", refusal.message(), ")"),
               "; stop its use in the guest or stop the domain, then detach again");
}

absl::Status SetLiveMark(DomainIndex& index, const Domain& domain, const std::string& xml) {
  return index.libvirt().SetMetadata(domain.uuid, "gpupart", kDomainMetadataNamespace, xml);
}

absl::Status TakeOut(DomainIndex& index, Store& store, const Domain& domain,
                     const Allocation& record, const std::string& caller) {
  RETURN_IF_ERROR(Unplug(index, domain, LiveDevicesOf(domain, record)));
  if (domain.live && IsMarkOf(domain.live->mark, record)) {
    RETURN_IF_ERROR(SetLiveMark(index, domain, ""));
  }
  if (domain.stored && Uses(*domain.stored, record)) {
    // The guest may have taken long, and its definition may have been edited meanwhile.
    ASSIGN_OR_RETURN(const DomainObservationPtr listed, index.Observe());
    const Domain* now = listed->WithUuid(domain.uuid);
    if (now != nullptr && now->stored) {
      ASSIGN_OR_RETURN(const std::string xml,
                       RemoveFromDomain(*now->stored_xml, VmDevicesOf(record),
                                        IsMarkOf(now->stored->mark, record)));
      RETURN_IF_ERROR(index.libvirt().Define(xml));
    }
  }
  store.Announce(EventAbout(record, event::kDetached, "from " + NamesOf({&domain}).text, caller));
  return absl::OkStatus();
}

Mention NamesOf(const std::vector<const Domain*>& domains) {
  Mention names{domains.size() == 1 ? "domain " : "domains "};
  for (const Domain* domain : domains) {
    names.Append(domain == domains.front() ? "" : ", ");
    names.Append(Mention{Quote(domain->name), {{"domain", domain->name}}});
  }
  return names;
}

absl::Status Domains::Clear(const Allocation& record, IfNamed if_named, const std::string& caller) {
  if (!DomainsMayName(index.libvirt(), record)) return absl::OkStatus();
  std::unique_lock<std::timed_mutex> lock;
  if (if_named == IfNamed::kDetach) {
    ASSIGN_OR_RETURN(lock, index.LockForEdit());
  }
  ASSIGN_OR_RETURN(const DomainObservationPtr listed, AskLibvirt(index, record));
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
  for (const Domain* user : users) RETURN_IF_ERROR(TakeOut(index, store, *user, record, caller));
  index.Observe().IgnoreError();
  return absl::OkStatus();
}

}  // namespace gpupart
