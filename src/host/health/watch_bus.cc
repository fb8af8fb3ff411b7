// The health watch's part for PCIe: AER counters, lost lanes and lost devices.
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "gpupart/base/clock.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/parallel.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/records.h"
#include "gpupart/host/faults.h"
#include "gpupart/host/findings.h"
#include "gpupart/host/health.h"
#include "gpupart/host/host_status.h"
#include "gpupart/resources/gpu/health_options.h"
#include "gpupart/resources/pci/pci_health.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/topology.h"

namespace gpupart {
namespace {

using enum HealthAction;

constexpr uint64_t kCorrectableBurst = 100;
constexpr auto kCorrectableWindow = std::chrono::minutes(1);

}  // namespace

HealthAction Health::ForLinkOf(const PciAddress& address, HealthAction action) const {
  return IsSwitch(*bus_.topology(), address) ? std::min(action, kWatch) : action;
}

void Health::TakeAer(const PciAddress& device, const char* severity, uint64_t count,
                     HealthAction action) {
  findings_.Count(device, "aer", severity, count);
  if (IsDisturbed(device)) return;
  findings_.Happened(device, absl::StrCat("aer ", severity),
                     About(device, ForLinkOf(device, action),
                           absl::StrCat("or the port above it had ", severity, " AER errors")));
}

void Health::ReadAer(const PciAddress& device) {
  const std::optional<AerCounts> counts = bus_.ReadAer(device);
  if (!counts) return;
  const AerNote now{counts->nonfatal, counts->fatal};
  const AerNote before =
      std::exchange(findings_.notes().aer.emplace(device.ToString(), now).first->second, now);
  if (now.fatal > before.fatal) {
    TakeAer(device, "fatal", now.fatal - before.fatal, options_.Get()->aer_fatal);
  }
  if (now.nonfatal > before.nonfatal) {
    TakeAer(device, "nonfatal", now.nonfatal - before.nonfatal, options_.Get()->aer_nonfatal);
  }

  Tracked& tracked = devices_[device];
  const uint64_t corrected =
      std::exchange(tracked.correctable, counts->correctable).value_or(counts->correctable);
  if (counts->correctable <= corrected) return;
  if (Clock::now() >= tracked.burst_ends) {
    tracked.burst = 0;
    tracked.burst_ends = Clock::now() + kCorrectableWindow;
  }
  if (!IsDisturbed(device)) tracked.burst += counts->correctable - corrected;
  TakeAer(device, "correctable", counts->correctable - corrected,
          tracked.burst >= kCorrectableBurst ? options_.Get()->aer_correctable : kNone);
}

std::vector<PciAddress> Health::ListDevices() {
  if (bus_.topology() != listed_topology_) {
    const HostStatus host = observer_.Status();
    listed_topology_ = host.observed().topology;
    std::map<PciAddress, std::vector<UnitRecord>> present;
    for (const Device& device : host.topology().devices()) {
      const std::optional<PciAddress> watched = WatchedAs(host.topology(), device);
      if (!watched) continue;
      std::vector<UnitRecord>& units = present[*watched];
      const std::optional<size_t> unit = host.topology().UnitOf(device.address);
      if (unit) units.push_back(host.Describe(*unit));
    }
    std::erase_if(listed_, [&](const PciAddress& device) { return host.topology().Find(device); });
    for (auto& [device, units] : present) {
      listed_.insert(device);
      devices_[device].units = std::move(units);
    }
  }
  return {listed_.begin(), listed_.end()};
}

std::vector<LinkReading> Health::ReadLinks(const std::vector<PciAddress>& devices) {
  if (devices.empty()) return {};
  absl::StatusOr<std::vector<LinkReading>> all = bus_.ReadLinks(devices);
  if (all.ok() || devices.size() == 1) return std::move(all).value_or(std::vector<LinkReading>());
  std::vector<std::vector<LinkReading>> each(devices.size());
  InParallel(devices.size(), [&](size_t index) { each[index] = ReadLinks({devices[index]}); });
  std::vector<LinkReading> readings;
  for (const auto& one : each) readings.insert(readings.end(), one.begin(), one.end());
  return readings;
}

bool Health::ObserveLinks(std::vector<PciAddress> devices) {
  const Instant start = Clock::now();
  // Such a helper may be an earlier daemon's. One that waits for a host driver resets nothing.
  std::erase_if(devices, [&](const PciAddress& device) {
    return bus_.IsBusy(device) && !IsHostDriver(bus_.DriverOf(device));
  });
  const std::vector<LinkReading> readings = ReadLinks(devices);

  const MutexLock lock(mutex_);
  ReadLog();
  bool doubt = false;
  for (const LinkReading& reading : readings) {
    Tracked& tracked = devices_[reading.address];
    if (tracked.disturbances > 0 || tracked.disturbed_until >= start) continue;
    const Concern concern = JudgeLink(reading);
    tracked.strikes = concern.action == kNone ? 0 : std::min(tracked.strikes + 1, 2);
    doubt |= tracked.strikes == 1;
    if (tracked.strikes == 1) continue;
    findings_.LinkIs(reading.address, concern);
    if (!reading.answers) NoteIfVanished(reading.address, concern);
  }
  findings_.Commit().IgnoreError();
  return doubt;
}

Concern Health::JudgeLink(const LinkReading& reading) {
  const PciAddress& device = reading.address;
  if (!reading.answers) return About(device, kRestartHost, "has fallen off the bus");
  if (reading.width == 0) return {};
  int& widest = findings_.notes().widest_links[device.ToString()];
  widest = std::max(std::min(widest, reading.possible_width), reading.width);
  if (reading.width < widest) {
    return About(
        device, ForLinkOf(device, options_.Get()->lost_link_width),
        absl::StrCat("has lost PCIe lanes: its link is x", reading.width, ", and was x", widest));
  }
  // Some slots are wired with fewer lanes than their port has.
  if (reading.width >= reading.possible_width) return {};
  return About(device, std::min(options_.Get()->lost_link_width, kWatch),
               absl::StrCat("has a PCIe link of x", reading.width, ", where x",
                            reading.possible_width, " is possible"));
}

void Health::NoteIfVanished(const PciAddress& device, const Concern& concern) {
  if (bus_.topology()->Find(device) != nullptr || listed_.erase(device) == 0) return;
  const std::vector<UnitRecord>& units = devices_[device].units;
  for (const UnitRecord& unit : units) findings_.Vanished(unit, concern);
  if (units.empty()) findings_.notes().failed_switches.emplace(device.ToString(), concern.message);
}

}  // namespace gpupart
