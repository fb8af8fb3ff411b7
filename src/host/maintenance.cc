#include "gpupart/host/maintenance.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "gpupart/allocator/allocator.h"
#include "gpupart/base/clock.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/host/events.h"
#include "gpupart/host/host_status.h"
#include "gpupart/store/event.h"
#include "gpupart/topology/device.h"
#include "planning.h"

namespace gpupart {
namespace {

absl::Status NotHandedOut(const Topology& topology, const PciAddress& address) {
  return Error(Reason::kUnknownDevice, address, " is not a GPU or NIC of this host; its GPUs are: ",
               topology.AddressesOf(DeviceKind::kGpu));
}

bool IsHandedOut(const Topology& topology, const PciAddress& address) {
  const Device* device = topology.Find(address);
  return device != nullptr &&
         (device->kind == DeviceKind::kGpu || device->kind == DeviceKind::kNic);
}

Event CordonEvent(const char* type, const std::optional<PciAddress>& gpu, const std::string& reason,
                  const std::string& caller) {
  Event event{.type = type,
              .message = absl::StrCat(gpu ? gpu->ToString() : "the host",
                                      reason.empty() ? "" : ": " + Quote(reason)),
              .requested_by = caller};
  if (gpu) event.addresses = {*gpu};
  return event;
}

size_t EraseCordons(std::vector<Cordon>& cordons, const Observation& observed,
                    const std::optional<PciAddress>& gpu) {
  return std::erase_if(cordons, [&](const Cordon& cordon) {
    return gpu ? CordonCovers(cordon, observed, *gpu) : !cordon.address;
  });
}

// A question in the background holds the same lock as a stuck helper, but only for a moment.
absl::Status RefuseIfStuck(const PciBus& bus, const Unit& unit) {
  const Instant deadline = Clock::now() + std::chrono::seconds(2);
  for (const PciAddress& function : unit.functions) {
    while (bus.IsBusy(function)) {
      if (Clock::now() >= deadline) {
        return Error(
            Reason::kDeviceUnavailable, "an operation on ", function,
            " is still stuck in the kernel; free whatever blocks it (see dmesg), or reboot");
      }
      std::this_thread::sleep_for(Milliseconds(10));
    }
  }
  return absl::OkStatus();
}

// Refuses unless the unit is free, or claimed by the quarantine `own_id` alone. An allocation that
// is waiting for that quarantine to end does not count.
absl::Status RefuseIfTaken(const HostStatus& host, const PciAddress& address,
                           const std::string& own_id, bool quarantined) {
  const std::optional<size_t> unit = host.topology().UnitOf(address);
  if (!unit) return NotHandedOut(host.topology(), address);
  const Supply supply = host.SupplyWith([&](UnitStatus& status) {
    std::erase_if(status.claims, [&](const Claim& claim) {
      return quarantined && claim.allocation->acknowledged && !claim.allocation->HasSteps();
    });
    std::erase_if(status.quarantines,
                  [&](const QuarantinePtr& each) { return quarantined || each->id == own_id; });
    status.cordon.clear();
    status.fenced_by.clear();
    status.unrecorded_fault.clear();
    status.IgnoreNvlinks();
    if (quarantined) status.foreign_slices.clear();
  });
  // Before a lease is held, a quarantined GPU may still turn out to need no VFIO; see ResetDevice.
  const bool through_driver =
      std::ranges::any_of(host.units()[*unit].Records(), [&](const RecordPtr& record) {
        return SliceOf(*record) != nullptr ||
               (quarantined && own_id.empty() && !record->Gpus().empty());
      });
  for (const Blocker& blocker : host.topology().units()[*unit].blockers) {
    if (through_driver || (quarantined && blocker.cause == Blocker::kNotOffered)) continue;
    return Error(
        blocker.cause == Blocker::kNoIommu ? Reason::kNoIommu : Reason::kDeviceNotAssignable,
        blocker.message);
  }
  const auto obstacle = supply.obstacles.find(*unit);
  if (obstacle == supply.obstacles.end()) return absl::OkStatus();
  const Obstacle::Kind kind = obstacle->second.kind;
  return Error(kind == Obstacle::kAllocated ? Reason::kDeviceAllocated
               : kind == Obstacle::kHeld    ? Reason::kDeviceHeld
                                            : Reason::kDeviceUnavailable,
               "cannot reset ", address, ": it is ", obstacle->second);
}

}  // namespace

absl::Status Maintenance::SetCordon(std::optional<PciAddress> gpu, const std::string& reason,
                                    const std::string& caller) {
  const Observation observed = observer.Latest();
  if (gpu && !IsHandedOut(*observed.topology, *gpu)) return NotHandedOut(*observed.topology, *gpu);
  return ledger.EditCordons([&](std::vector<Cordon>& cordons) {
    EraseCordons(cordons, observed, gpu);
    cordons.push_back({gpu, gpu ? observed.ModuleAt(*gpu) : std::nullopt, reason});
    return CordonEvent(event::kCordoned, gpu, reason, caller);
  });
}

absl::Status Maintenance::EnsureHostCordon(const std::string& reason, const std::string& caller) {
  return ledger.EditCordons([&](std::vector<Cordon>& cordons) -> std::optional<Event> {
    if (std::ranges::count(cordons, std::optional<PciAddress>(), &Cordon::address) > 0)
      return std::nullopt;
    cordons.push_back({.reason = reason});
    return CordonEvent(event::kCordoned, std::nullopt, reason, caller);
  });
}

absl::Status Maintenance::LiftCordon(std::optional<PciAddress> gpu, const std::string& caller) {
  const Observation observed = observer.Latest();
  bool lifted = false;
  RETURN_IF_ERROR(ledger.EditCordons([&](std::vector<Cordon>& cordons) -> std::optional<Event> {
    lifted = EraseCordons(cordons, observed, gpu) > 0;
    if (!lifted) return std::nullopt;
    return CordonEvent(event::kUncordoned, gpu, "", caller);
  }));
  // The slot of a GPU that has been taken out can still be uncordoned.
  return lifted || !gpu || IsHandedOut(*observed.topology, *gpu)
             ? absl::OkStatus()
             : NotHandedOut(*observed.topology, *gpu);
}

absl::StatusOr<UnitRecord> Maintenance::ResetDevice(const PciAddress& address,
                                                    const std::string& caller, bool is_cleaning) {
  observer.ObserveAll();
  const HostStatus first = observer.Status();
  const std::optional<size_t> unit = first.topology().UnitOf(address);
  if (!unit) return NotHandedOut(first.topology(), address);
  const std::vector<QuarantinePtr>& all = first.units()[*unit].quarantines;
  if (first.units()[*unit].IsCleaning() || (is_cleaning && !all.empty())) {
    return Error(Reason::kDeviceUnavailable, address, " is being cleaned; wait for that to end");
  }
  RETURN_IF_ERROR(RefuseIfTaken(first, address, "", !all.empty()));
  if (!std::ranges::all_of(all, &Quarantine::IsWaiting))
    RETURN_IF_ERROR(RefuseIfStuck(bus, first.topology().units()[*unit]));

  const auto is_blocked = [&] {
    const std::shared_ptr<const Topology> topology = bus.topology();
    return topology->Find(address) != nullptr && !topology->At(address).blockers.empty();
  };
  // A GPU that is too broken to remove its MIG instance loses it with the reset. One that NVML
  // cannot open may get its persistence mode back after it.
  const auto reset_may_help = [&](const Quarantine& quarantine, const absl::Status& failure) {
    // Steps are undone from the last, and none before this one has anything left to do.
    const bool only_lacks_persistence =
        std::ranges::all_of(quarantine.units, [](const UnitRecord& each) {
          return !each.steps.empty() && each.steps.back() == "persistence_off";
        });
    return (quarantine.extent == Record::Extent::kPart || only_lacks_persistence) &&
           ReasonOf(failure) == Reason::kHardwareFailed && !is_blocked();
  };
  ASSIGN_OR_RETURN(std::optional<Lease<Quarantine>> existing,
                   quarantines.Merge(all, reset_may_help, caller));
  // That may have given the device its driver back. A look in the middle of a bind can find a NIC
  // that has no interface yet, which reads as one that the host uses in another namespace.
  if (!all.empty()) bus.Observe();
  // A GPU that never goes to VFIO can only be checked through its driver.
  if (existing && !existing->record().Gpus().empty() && is_blocked()) {
    if (SliceOf(existing->record())) RETURN_IF_ERROR(slices.Observe(address).status());
    RETURN_IF_ERROR(quarantines.Recheck(*existing, caller));
    return existing->record().units.front();
  }

  const Observation observed = observer.Latest();
  const auto take = [&](const LedgerSnapshot& now, Quarantine& quarantine) {
    const HostStatus host = observer.StatusWith(observed, now);
    RETURN_IF_ERROR(RefuseIfTaken(host, address, quarantine.id, existing.has_value()));
    quarantine.extent = Record::Extent::kWhole;
    TakeUnits(quarantine, host, {{.units = {*host.topology().UnitOf(address)}}});
    return absl::OkStatus();
  };
  if (existing) {
    RETURN_IF_ERROR(existing->Revise(take));
    return quarantines.Reset(*existing, caller);
  }
  Quarantine fresh = quarantines.ForReset(is_cleaning);
  ASSIGN_OR_RETURN(std::optional<Lease<Quarantine>> lease,
                   ledger.Reserve<Quarantine>(
                       fresh.id, [&](const LedgerSnapshot& now) -> absl::StatusOr<Quarantine> {
                         RETURN_IF_ERROR(take(now, fresh));
                         return fresh;
                       }));
  return quarantines.Reset(lease.value(), caller);
}

bool MayBeWarmed(const HostStatus& host, size_t unit) {
  const Unit& place = host.topology().units()[unit];
  const PciAddress& gpu = place.gpus.front();
  // A Fabric Manager that is starting may still need the GPUs.
  return place.blockers.empty() && !host.ObstacleOf(unit) && !host.units()[unit].mig_mode &&
         !host.ledger().warm.contains(gpu) && IsHostDriver(host.observed().drivers.value.at(gpu)) &&
         !host.observed().silent_gpus.contains(gpu) && host.observed().fabric.value.status.ok();
}

absl::Status Maintenance::Warm(const PciAddress& gpu) {
  const Observation observed = observer.Latest();
  Quarantine warming = quarantines.ForWarming();
  const auto take = [&](const LedgerSnapshot& now) -> absl::StatusOr<Quarantine> {
    const HostStatus host = observer.StatusWith(observed, now);
    const std::optional<size_t> unit = host.topology().UnitOf(gpu);
    if (!unit || !MayBeWarmed(host, *unit))
      return Error(Reason::kDeviceUnavailable, gpu, " is no longer free to be warmed");
    TakeUnits(warming, host, {{.units = {*unit}}});
    return warming;
  };
  ASSIGN_OR_RETURN(std::optional<Lease<Quarantine>> lease,
                   ledger.Reserve<Quarantine>(warming.id, take));
  return quarantines.Warm(lease.value());
}

absl::Status Maintenance::AcceptBaseline(const PciAddress& address, const std::string& caller) {
  observer.ObserveAll();
  RETURN_IF_ERROR(parts.Follow());
  const Observation observed = observer.Latest();
  const std::optional<KnownPart> part = parts.At(address);
  const std::optional<size_t> unit = observed.topology->UnitOf(address);
  if (!part || !unit) return NotHandedOut(*observed.topology, address);

  bool had_changed = false;
  {
    // It is never stored, and only keeps a tenant from getting the device meanwhile.
    Quarantine reservation = quarantines.ForReset(/*is_cleaning=*/true);
    const auto reserve = [&](const LedgerSnapshot& now) -> absl::StatusOr<Quarantine> {
      const HostStatus host = observer.StatusWith(observed, now);
      const UnitStatus& status = host.units()[*unit];
      if (!status.claims.empty())
        return Error(Reason::kDeviceAllocated, address, " is ", *host.ObstacleOf(*unit),
                     "; accept its baseline once that is released");
      if (!IsHostDriver(observed.drivers.value.at(address)))
        return Error(
            Reason::kDeviceUnavailable, address,
            " is not on its host driver; if it is warm, run \"gpupartctl reset\" on it first");
      for (const QuarantinePtr& each : status.quarantines) {
        had_changed = each->cause.reason == condition::kDeviceChanged ||
                      each->cause.reason == condition::kNotConfirmed;
        if (had_changed) continue;
        return Error(Reason::kDeviceUnavailable, address,
                     " has not been compared since its last tenant, and is ",
                     host.ObstacleOf(*unit)->detail);
      }
      reservation.units = {host.Describe(*unit)};
      return reservation;
    };
    ASSIGN_OR_RETURN(const auto lease, ledger.Reserve<Quarantine>(reservation.id, reserve));
    RETURN_IF_ERROR(verification.AcceptBaseline(*part, caller));
  }
  return had_changed ? ResetDevice(address, caller).status() : absl::OkStatus();
}

}  // namespace gpupart
