#include "gpupart/host/faults.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <set>

#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/host_status.h"
#include "gpupart/resources/nvidia/xid_rules.h"

namespace gpupart {
namespace {

struct Cause {
  HealthAction action;
  const char* reason;
  const char* advice;
};

constexpr Cause kCauses[] = {
    {HealthAction::kResetDevice, "DEVICE_NEEDS_RESET", ""},
    {HealthAction::kInspectHardware, "DEVICE_NEEDS_INSPECTION", "; inspect the hardware"},
    {HealthAction::kRestartHost, "HOST_NEEDS_RESTART", "; restart the host"},
};

void KeepGraver(std::optional<Concern>& gravest, std::optional<Concern> other) {
  if (other && (!gravest || other->action > gravest->action)) gravest = std::move(other);
}

// Also of a quarantine for a step that the hardware failed.
std::optional<Concern> FaultIn(const Quarantine& record, const std::string& boot_id) {
  std::optional<Concern> fault = ConcernOf(record);
  if (record.cause.reason == ReasonName(Reason::kHardwareFailed) ||
      record.cause.reason == ReasonName(Reason::kHardwareHung)) {
    fault = {HealthAction::kResetDevice, record.cause.message};
  }
  if (fault && fault->action == HealthAction::kRestartHost && record.boot_id != boot_id) {
    fault = {HealthAction::kResetDevice, "before the host restarted, " + fault->message};
  }
  return fault;
}

// Empty if the host would see the device's own errors.
std::string WhyUnseen(const HostStatus& host, const Device& device) {
  if (device.kind == DeviceKind::kNic) return "";
  const auto& drivers = host.observed().drivers.value;
  const auto current = drivers.find(device.address);
  const std::string& driver = current != drivers.end() ? current->second : device.driver;
  if (!IsHostDriver(driver)) {
    return absl::StrCat("it is on ", driver.empty() ? "no driver" : Printable(driver),
                        ", where the host sees only its PCIe link");
  }
  return device.vendor_id == kVendorNvidia ? host.observed().health->log_problem : "";
}

}  // namespace

bool IsSwitch(const Topology& topology, const PciAddress& address) {
  const Device* device = topology.Find(address);
  return device != nullptr && device->kind == DeviceKind::kNvSwitch;
}

std::optional<PciAddress> WatchedAs(const Topology& topology, const Device& device) {
  if (device.kind == DeviceKind::kGpu || device.kind == DeviceKind::kNvSwitch) {
    return device.physical_function.value_or(device.address);
  }
  const std::optional<size_t> index = topology.UnitOf(device.address);
  if (device.kind != DeviceKind::kNic || !index) return std::nullopt;
  const Unit& unit = topology.units()[*index];
  if (!unit.blockers.empty() || std::ranges::count(unit.nics, device.address) == 0) {
    return std::nullopt;
  }
  return device.physical_function.value_or(device.address);
}

std::vector<PciAddress> WatchedAmong(const Topology& topology,
                                     const std::vector<PciAddress>& functions) {
  std::set<PciAddress> watched;
  for (const PciAddress& function : functions) {
    const Device* device = topology.Find(function);
    if (const auto address = device ? WatchedAs(topology, *device) : std::nullopt) {
      watched.insert(*address);
    }
  }
  return {watched.begin(), watched.end()};
}

Concern About(const PciAddress& device, HealthAction action, absl::string_view what) {
  return {action, absl::StrCat(device.ToString(), " ", what)};
}

Condition CauseFor(const Concern& concern) {
  const Cause& cause = *std::ranges::find(kCauses, concern.action, &Cause::action);
  return Degraded(cause.reason, concern.message + cause.advice);
}

std::optional<Concern> ConcernOf(const Quarantine& quarantine) {
  for (const Cause& cause : kCauses) {
    if (quarantine.cause.reason == cause.reason)
      return Concern{cause.action, quarantine.cause.message};
  }
  return std::nullopt;
}

std::optional<Concern> GravestFault(const LedgerSnapshot& ledger, const std::string& boot_id,
                                    const std::vector<PciAddress>& functions,
                                    const std::string& except) {
  std::optional<Concern> gravest;
  for (const auto& [id, record] : ledger.quarantines) {
    if (record->boot_id != boot_id || id == except) continue;
    const std::vector<PciAddress> covered = record->Functions();
    if (std::ranges::find_first_of(covered, functions) != covered.end()) {
      KeepGraver(gravest, ConcernOf(*record));
    }
  }
  return gravest;
}

std::optional<DeviceHealth> HealthOf(const HostStatus& host, const Device& device) {
  const std::optional<PciAddress> watched = WatchedAs(host.topology(), device);
  if (!watched) return std::nullopt;
  DeviceHealth health;
  std::optional<Concern> gravest;
  if (const std::optional<size_t> unit = host.topology().UnitOf(device.address)) {
    for (const QuarantinePtr& quarantine : host.units()[*unit].quarantines) {
      KeepGraver(gravest, FaultIn(*quarantine, host.observed().boot_id));
    }
  }
  const HealthObservation& found = *host.observed().health;
  if (found.errors.contains(*watched)) health.errors = found.errors.at(*watched);
  if (found.concerns.contains(*watched)) KeepGraver(gravest, found.concerns.at(*watched));
  if (gravest) {
    health.state = CallsForQuarantine(gravest->action) ? DeviceHealth::State::kFaulty
                                                       : DeviceHealth::State::kWarning;
    health.detail = gravest->message;
    health.action = gravest->action;
  } else {
    health.detail = WhyUnseen(host, device);
    if (!health.detail.empty()) health.state = DeviceHealth::State::kUnknown;
  }
  return health;
}

std::vector<PciAddress> LostDevices(const HostStatus& host) {
  std::set<PciAddress> lost;
  for (const auto& [id, record] : host.ledger().quarantines) {
    // After a reboot, the card may have been taken out for good.
    if (!ConcernOf(*record) || record->boot_id != host.observed().boot_id) continue;
    for (const UnitRecord& unit : record->units) {
      const PciAddress& address = unit.Lead().address;
      if (host.topology().Find(address) == nullptr) lost.insert(address);
    }
  }
  return {lost.begin(), lost.end()};
}

HostCheck CheckHealth(const HostStatus& host) {
  std::vector<std::string> found;
  size_t watched = 0;
  for (const Device& device : host.topology().devices()) {
    const std::optional<DeviceHealth> health = HealthOf(host, device);
    watched += health.has_value();
    if (!health || health->state < DeviceHealth::State::kWarning) continue;
    found.push_back(absl::StrCat(
        device.address.ToString(),
        health->state == DeviceHealth::State::kFaulty ? " is faulty" : " has a warning", " (",
        HealthActionName(health->action), ")"));
  }
  for (const PciAddress& lost : LostDevices(host)) {
    found.push_back(lost.ToString() + " has left the bus");
  }
  std::vector<std::string> remedies;
  if (!found.empty()) remedies.emplace_back("see \"gpupartctl events\" for the causes");
  if (!host.observed().health->log_problem.empty()) {
    found.push_back(host.observed().health->log_problem);
    remedies.emplace_back("let the daemon read /dev/kmsg, which takes CAP_SYSLOG");
  }
  if (found.empty()) {
    return HostCheck::Pass("no fault is known on the " + Count(watched, "watched device"));
  }
  return HostCheck::Warn(absl::StrJoin(found, ". "), absl::StrJoin(remedies, "; "));
}

}  // namespace gpupart
