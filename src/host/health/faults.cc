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
#include "gpupart/resources/pci/driver_log.h"

namespace gpupart {
namespace {

struct Cause {
  HealthAction action;
  const char* reason;
  const char* advice;
};

constexpr Cause kCauses[] = {
    {HealthAction::kResetDevice, condition::kNeedsReset, ""},
    {HealthAction::kInspectHardware, condition::kNeedsInspection, "; inspect the hardware"},
    {HealthAction::kRestartHost, condition::kNeedsHostRestart, "; restart the host"},
};

void KeepGraver(std::optional<Concern>& gravest, std::optional<Concern> other) {
  if (other && (!gravest || other->action > gravest->action)) gravest = std::move(other);
}

// Empty if the host would see the device's own errors.
std::string WhyUnseen(const HostStatus& host, const PciAddress& device) {
  const auto& drivers = host.observed().drivers.value;
  const std::string& driver =
      drivers.contains(device) ? drivers.at(device) : host.topology().At(device).driver;
  if (!IsHostDriver(driver)) {
    return absl::StrCat("it is on ", driver.empty() ? "no driver" : Printable(driver),
                        ", where the host sees only its PCIe link");
  }
  if (!driver.starts_with("nvidia") && !ReadsLogOf(driver))
    return absl::StrCat("the daemon cannot read the errors of its driver, ", Printable(driver));
  const HealthObservation& found = *host.observed().health;
  // Only NVIDIA's driver logs every error of a GPU's memory.
  if (host.topology().At(device).kind == DeviceKind::kGpu && !driver.starts_with("nvidia") &&
      !found.with_counters.contains(device))
    return absl::StrCat(driver, " shows no error counters for it");
  return found.log_problem;
}

DeviceHealth::State StateFor(HealthAction action) {
  return CallsForQuarantine(action) ? DeviceHealth::State::kFaulty : DeviceHealth::State::kWarning;
}

// What the host has seen itself stands, unless the guest reports something graver.
void AddWordOfGuest(const HostStatus& host, size_t unit, const PciAddress& gpu,
                    DeviceHealth& health) {
  const std::vector<Claim>& claims = host.units()[unit].claims;
  const GuestWord* word = claims.empty() ? nullptr : host.WordOn(*claims.front().allocation);
  if (word == nullptr || !word->gpus.contains(gpu)) return;
  const GpuByGuest& said = word->gpus.at(gpu);
  health.errors.insert(said.errors.begin(), said.errors.end());
  const bool unseen = health.state == DeviceHealth::State::kUnknown;
  if (word->silent) {
    if (unseen) health.detail += ", and the agent in its guest is silent";
  } else if (said.concern.action > health.action && health.state != DeviceHealth::State::kFaulty) {
    health = {StateFor(said.concern.action), said.concern.message + said.quoted,
              said.concern.action, health.errors, /*reported_by_guest=*/true};
  } else if (unseen && said.answered) {
    health = {.errors = health.errors, .reported_by_guest = true};
  } else if (unseen) {
    health.detail += ", and the driver in its guest says nothing about it";
  }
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

std::string DescribeCode(const char* name, uint32_t code, const Verdict& verdict) {
  std::string words = absl::StrCat(name, " ", code);
  if (verdict.meaning != nullptr) absl::StrAppend(&words, " (", verdict.meaning, ")");
  return words;
}

std::string QuoteLogged(absl::string_view text) {
  constexpr size_t kShownBytes = 200;
  if (text.empty()) return "";
  return absl::StrCat(": \"", Printable(text.substr(0, kShownBytes)),
                      text.size() > kShownBytes ? "...\"" : "\"");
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
  if (!watched || host.topology().Find(*watched) == nullptr) return std::nullopt;
  DeviceHealth health;
  std::optional<Concern> gravest;
  const std::optional<size_t> unit = host.topology().UnitOf(device.address);
  if (unit) {
    for (const QuarantinePtr& quarantine : host.units()[*unit].quarantines) {
      KeepGraver(gravest, FaultIn(*quarantine, host.observed().boot_id));
    }
  }
  const HealthObservation& found = *host.observed().health;
  if (found.errors.contains(*watched)) health.errors = found.errors.at(*watched);
  if (found.concerns.contains(*watched)) KeepGraver(gravest, found.concerns.at(*watched));
  if (gravest) {
    health.state = StateFor(gravest->action);
    health.detail = gravest->message;
    health.action = gravest->action;
  } else {
    health.detail = WhyUnseen(host, *watched);
    if (!health.detail.empty()) health.state = DeviceHealth::State::kUnknown;
  }
  if (unit) AddWordOfGuest(host, *unit, device.address, health);
  return health;
}

std::map<PciAddress, LostDevice> LostDevices(const HostStatus& host) {
  std::map<PciAddress, LostDevice> lost;
  for (const auto& [id, record] : host.ledger().quarantines) {
    const std::optional<Concern> fault = ConcernOf(*record);
    // After a reboot, the card may have been taken out for good.
    if (!fault || record->boot_id != host.observed().boot_id) continue;
    for (const UnitRecord& unit : record->units) {
      if (host.topology().Find(unit.Lead().address) != nullptr) continue;
      LostDevice& device = lost[unit.Lead().address];
      if (fault->action > device.fault.action) device = {unit.Lead(), *fault};
    }
  }
  return lost;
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
        HealthActionName(health->action), health->reported_by_guest ? "), says its guest" : ")"));
  }
  for (const auto& [lost, device] : LostDevices(host)) {
    found.push_back(lost.ToString() + " has left the bus");
  }
  std::vector<std::string> remedies;
  if (!found.empty()) remedies.emplace_back("see \"gpupartctl events\" for the causes");
  if (host.observed().mending->stopped) {
    found.emplace_back("mending has stopped, since many devices failed at once");
    remedies.emplace_back("look for a common cause, then run \"gpupartctl reset\" on each");
  }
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
