#include "gpupart/resources/pci/pci_bus.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "gpupart/base/fields.h"
#include "gpupart/base/files.h"
#include "gpupart/base/log.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/pci/discovery.h"
#include "resources/pci/pci.pb.h"

namespace gpupart {

GPUPART_HELPER_CALL(ReadLinkStates, wire::ReadLinks, devices);

PciBus::PciBus(std::string root, Helpers& helpers, HostPolicy policy, Milliseconds pause)
    : root_(std::move(root)), helpers_(helpers), policy_(std::move(policy)) {
  while (true) {
    const FailedLooks looks;
    boot_id_ = BootId(root_);
    topology_ = Discovered(nullptr, {});
    if (looks.status().ok()) return;
    Log(LogLevel::kWarning, looks.status().message());
    std::this_thread::sleep_for(pause);
  }
}

std::shared_ptr<const Topology> PciBus::Discovered(const Topology* previous,
                                                   std::set<PciAddress> stale) const {
  return std::make_shared<const Topology>(
      Discover({root_, policy_, previous,
                [&](const PciAddress& address) { return IsBusy(address); }, std::move(stale)}));
}

std::shared_ptr<const Topology> PciBus::topology() const {
  const MutexLock lock(mutex_);
  return topology_;
}

void PciBus::MarkStale(const std::vector<PciAddress>& functions) {
  const MutexLock lock(mutex_);
  stale_.insert(functions.begin(), functions.end());
}

void PciBus::ListenTo(Kernel& kernel) {
  device_events_.Listen(kernel.WatchDevices());
  log_events_.Listen(kernel.WatchLog());
}

void PciBus::ObserveIfAnnounced() {
  {
    const MutexLock lock(mutex_);
    if (stale_.empty() && device_events_.Count() == events_observed_) return;
  }
  Observe();
}

void PciBus::Observe() {
  const MutexLock discovering(discovery_mutex_);
  const uint64_t events = device_events_.Count();
  const std::shared_ptr<const Topology> previous = topology();
  std::set<PciAddress> stale;
  {
    const MutexLock lock(mutex_);
    stale.swap(stale_);
  }
  const FailedLooks looks;
  if (stale.empty() && !TopologyChanged(root_, *previous)) {
    if (looks.status().ok()) events_observed_ = events;
    return;
  }
  const std::shared_ptr<const Topology> found = Discovered(previous.get(), stale);
  // No running host has lost its whole bus.
  if (!looks.status().ok() || found->devices().empty())
    return MarkStale({stale.begin(), stale.end()});

  if (listener_) listener_(found);
  const MutexLock lock(mutex_);
  topology_ = found;
  events_observed_ = events;
}

Observed<std::map<PciAddress, std::string>> PciBus::DriversOf(const Topology& topology) const {
  Observed<std::map<PciAddress, std::string>> drivers{.time = Clock::now()};
  for (const Unit& unit : topology.units()) {
    for (const PciAddress& address : unit.functions) drivers.value[address] = DriverOf(address);
  }
  return drivers;
}

absl::StatusOr<std::vector<LinkReading>> PciBus::ReadLinks(const std::vector<PciAddress>& devices) {
  // Two locks bound how many readings can pile up behind a stuck device.
  const std::string name = devices.size() == 1 ? "link-" + devices.front().ToString() : "links";
  const Job job{.what = "reading the link of " + JoinAddresses(devices),
                .limit = std::min<Milliseconds>(helpers_.device_limit(), std::chrono::seconds(5)),
                .locks = {{name + "-1", name + "-2"}}};
  if (helpers_.WouldWait(job)) return Error(Reason::kHardwareHung, job.what, " is still stuck");
  return helpers_.Run<ReadLinkStates>(job, devices);
}

Versions PciBus::ReadVersions() const {
  const auto read = [&](const std::string& path) {
    return Printable(ReadAttribute(root_ + path).value_or(""));
  };
  const std::string dmi = "/sys/class/dmi/id/bios_";
  Versions versions{.kernel = read("/proc/sys/kernel/osrelease")};
  versions.bios = std::string(absl::StripAsciiWhitespace(
      absl::StrCat(read(dmi + "vendor"), " ", read(dmi + "version"), " ", read(dmi + "date"))));
  for (const std::string module : {"nvidia", "amdgpu", "gim", "mlx5_core"}) {
    std::string version = read("/sys/module/" + module + "/version");
    if (!version.empty()) versions.drivers[module] = std::move(version);
  }
  return versions;
}

std::string PciBus::ReadHostName() const {
  return ReadAttribute(root_ + "/proc/sys/kernel/hostname").value_or("unknown");
}

}  // namespace gpupart
