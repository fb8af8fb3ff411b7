#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gpupart/base/announcements.h"
#include "gpupart/base/clock.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/helper/helpers.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/resources/pci/kernel_log.h"
#include "gpupart/resources/pci/pci_health.h"
#include "gpupart/resources/pci/versions.h"
#include "gpupart/topology/topology.h"

namespace gpupart {

// Observes the host's PCI devices. Thread-safe, and only Observe and ReadLinks can block.
class PciBus {
 public:
  // Discovers the devices. While the process cannot read at all, it tries again after each `pause`.
  PciBus(std::string root, Helpers& helpers, HostPolicy policy, Milliseconds pause);

  const std::string& boot_id() const { return boot_id_; }
  // As last observed.
  std::shared_ptr<const Topology> topology() const;
  // Discovers the host again if it has changed.
  void Observe();
  // The same, but it trusts the kernel to have announced any change, and is quick if there was
  // none.
  void ObserveIfAnnounced();
  // Call it before any thread starts. Until then everything counts as announced.
  void ListenTo(Kernel& kernel);
  const Announcements& device_events() const { return device_events_; }
  const Announcements& log_events() const { return log_events_; }
  // Has the next Observe read these functions' configuration space again.
  void MarkStale(const std::vector<PciAddress>& functions);
  // `listener` is given each new topology before Observe returns. Call it before any thread starts.
  void OnChange(std::function<void(std::shared_ptr<const Topology>)> listener) {
    listener_ = std::move(listener);
  }

  // The rest read the host now. An empty driver is none.
  std::string DriverOf(const PciAddress& function) const { return BoundDriver(root_, function); }
  // Of the functions of every unit.
  Observed<std::map<PciAddress, std::string>> DriversOf(const Topology& topology) const;
  // Whether a helper, perhaps an earlier daemon's, is acting on it.
  bool IsBusy(const PciAddress& function) const { return helpers_.IsBusy(function); }
  std::optional<PathErrors> ReadAer(const PciAddress& device) const {
    return ReadAerCounts(root_, device);
  }
  // Takes no device's lock, and fails at once while an earlier reading of the same is stuck.
  absl::StatusOr<std::vector<LinkReading>> ReadLinks(const std::vector<PciAddress>& devices);
  KernelLog OpenKernelLog(uint64_t next_record) const { return {root_, next_record}; }
  // Those of the kernel, the BIOS and the drivers.
  Versions ReadVersions() const;
  std::string ReadHostName() const;

 private:
  std::shared_ptr<const Topology> Discovered(const Topology* previous,
                                             std::set<PciAddress> stale) const;

  const std::string root_;
  Helpers& helpers_;
  const HostPolicy policy_;
  std::string boot_id_;
  std::function<void(std::shared_ptr<const Topology>)> listener_;
  Announcements device_events_;
  Announcements log_events_;
  // Their count before the last Observe that saw the whole host.
  std::atomic<uint64_t> events_observed_ = UINT64_MAX;
  Mutex discovery_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  mutable Mutex mutex_;
  std::shared_ptr<const Topology> topology_ ABSL_GUARDED_BY(mutex_);
  std::set<PciAddress> stale_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpupart
