// The health watch's part for sysfs: error counters, lost lanes and lost devices.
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
#include "gpupart/resources/vfio/holder_search.h"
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

// A fatal error resets the link, with all below it. Any device there can cause a non-fatal one.
void Health::TakeFarAer(const PciAddress& device, const AerCounts& counts) {
  const AerNote now{counts.nonfatal, counts.fatal};
  const AerNote before =
      std::exchange(findings_.notes().far_aer.emplace(device.ToString(), now).first->second, now);
  const auto take = [&](const std::string& severity, uint64_t count,
                        HealthAction action) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    findings_.Count(device, "aer", severity, count);
    if (IsDisturbed(device)) return;
    findings_.Happened(
        device, "aer " + severity,
        About(device, ForLinkOf(device, action),
              "is below a PCIe switch or root port that had " + severity + " AER errors"));
  };
  if (now.fatal > before.fatal) take("fatal", now.fatal - before.fatal, options_.Get()->aer_fatal);
  if (now.nonfatal > before.nonfatal)
    take("nonfatal", now.nonfatal - before.nonfatal,
         std::min(options_.Get()->aer_nonfatal, kWatch));
}

void Health::TakeDriverCounts(const LinkReading& reading) {
  const PciAddress& device = reading.address;
  findings_.SetHasCounters(device, reading.counts.has_value());
  if (!reading.counts) return;
  const DriverCounts before =
      std::exchange(findings_.notes().driver_counts[device.ToString()], *reading.counts);
  const auto take = [&](const char* code, uint64_t DriverCounts::*count,
                        HealthAction action) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    // A driver starts from 0 each time that it takes the GPU.
    const uint64_t now = (*reading.counts).*count;
    const uint64_t added = now >= before.*count ? now - before.*count : now;
    if (added == 0) return;
    findings_.Count(device, "ras", code, added);
    findings_.Happened(device, code,
                       About(device, action, absl::StrCat("has counted ", code, " errors")));
  };
  take("correctable", &DriverCounts::correctable, kNone);
  take("deferred", &DriverCounts::deferred, kWatch);
  take("uncorrectable", &DriverCounts::uncorrectable, kResetDevice);
}

void Health::ReadAer(const PciAddress& device) {
  const std::optional<PathErrors> path = bus_.ReadAer(device);
  if (!path) return;
  TakeFarAer(device, path->far);
  const AerNote now{path->near.nonfatal, path->near.fatal};
  const AerNote before =
      std::exchange(findings_.notes().aer.emplace(device.ToString(), now).first->second, now);
  if (now.fatal > before.fatal) {
    TakeAer(device, "fatal", now.fatal - before.fatal, options_.Get()->aer_fatal);
  }
  if (now.nonfatal > before.nonfatal) {
    TakeAer(device, "nonfatal", now.nonfatal - before.nonfatal, options_.Get()->aer_nonfatal);
  }

  Tracked& tracked = devices_[device];
  tracked.log_at_last_aer = log_.next_record();
  const uint64_t total = path->near.correctable + path->far.correctable;
  const uint64_t corrected = std::exchange(tracked.correctable, total).value_or(total);
  if (total <= corrected) return;
  if (Clock::now() >= tracked.burst_ends) {
    tracked.burst = 0;
    tracked.burst_ends = Clock::now() + kCorrectableWindow;
  }
  if (!IsDisturbed(device)) tracked.burst += total - corrected;
  TakeAer(device, "correctable", total - corrected,
          tracked.burst >= kCorrectableBurst ? options_.Get()->aer_correctable : kNone);
}

void Health::ReadAerIfLogged(const PciAddress& device) {
  if (!log_is_readable_ || !bus_.log_events().listening() ||
      devices_[device].log_at_last_aer != log_.next_record())
    ReadAer(device);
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

bool Health::ObserveLinks(std::vector<PciAddress> devices, bool just_reset) {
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
    TakeDriverCounts(reading);
    const Concern concern = JudgeLinks(reading, just_reset);
    tracked.strikes = concern.action == kNone ? 0 : std::min(tracked.strikes + 1, 2);
    doubt |= tracked.strikes == 1;
    if (tracked.strikes == 1) continue;
    findings_.LinkIs(reading.address, concern);
    if (!reading.answers) NoteIfVanished(reading.address, concern);
  }
  findings_.Commit().IgnoreError();
  return doubt;
}

bool Health::MaySavePower(const PcieLink& link, bool just_reset) const {
  const Observation observed = observer_.Latest();
  const Device* device = observed.topology->Find(link.address);
  if (device == nullptr || device->kind != DeviceKind::kGpu) return false;
  const HolderMap& holders = observed.holders->found.value;
  const bool in_use = holders.contains(link.address) &&
                      !std::ranges::all_of(holders.at(link.address), IsPersistenceDaemon);
  return link.slowed || (!in_use && !just_reset);
}

Concern Health::JudgeLinks(const LinkReading& reading, bool just_reset) {
  const PciAddress& device = reading.address;
  if (!reading.answers) return About(device, kRestartHost, "has fallen off the bus");
  const HealthAction if_lost = ForLinkOf(device, options_.Get()->lost_link_width);
  Concern gravest;
  for (const PcieLink& link : reading.links) {
    int& widest = findings_.notes().widest_links[link.address.ToString()];
    widest = std::max(std::min(widest, link.possible_width), link.width);
    const std::string is = absl::StrCat(
        link.address == device ? "its link" : "the link above " + link.address.ToString(), " is x",
        link.width);
    Concern concern;
    if (link.width < widest && MaySavePower(link, just_reset)) {
      concern =
          About(device, std::min(if_lost, kWatch),
                absl::StrCat("is idle, and may be saving power: ", is, ", and was x", widest));
    } else if (link.width < widest) {
      concern =
          About(device, if_lost, absl::StrCat("has lost PCIe lanes: ", is, ", and was x", widest));
    } else if (link.width < link.possible_width) {
      // Some slots are wired with fewer lanes than their port has.
      concern = About(
          device, std::min(if_lost, kWatch),
          absl::StrCat("lacks PCIe lanes: ", is, ", where x", link.possible_width, " is possible"));
    }
    if (concern.action > gravest.action) gravest = concern;
  }
  gravest.kind = "lanes";
  return gravest;
}

void Health::NoteIfVanished(const PciAddress& device, const Concern& concern) {
  if (bus_.topology()->Find(device) != nullptr || listed_.erase(device) == 0) return;
  const std::vector<UnitRecord>& units = devices_[device].units;
  for (const UnitRecord& unit : units) findings_.Vanished(unit, concern);
  if (units.empty()) findings_.notes().failed_switches.emplace(device.ToString(), concern.message);
}

}  // namespace gpupart
