#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/core/resource.h"
#include "gpupart/host/findings.h"
#include "gpupart/host/host_status.h"
#include "gpupart/host/observer.h"
#include "gpupart/resources/gpu/gpus.h"
#include "gpupart/resources/gpu/health_options.h"
#include "gpupart/resources/pci/kernel_log.h"
#include "gpupart/resources/pci/pci_bus.h"
#include "gpupart/resources/pci/pci_health.h"
#include "gpupart/topology/topology.h"

namespace gpupart {

// Watches for hardware faults and quarantines what has one; see docs/health.md. As a resource it
// has no steps. It keeps what steps provoke from being held against a device, and checks each
// device between tenants. Thread-safe. Its lock is held for the kernel's log, the AER counters and
// the disk, and never for a device.
class Health : public Resource {
 public:
  Health(PciBus& bus, Gpus& gpus, Ledger& ledger, Observer& observer, HealthOptions options,
         HealthNotes notes);

  // Reads what the kernel has logged since the last daemon ran. Comes after the ledger is resumed,
  // and before any other call.
  void Resume();
  // For the faults that are seen from now on.
  void SetOptions(HealthOptions options) { options_.Set(std::move(options)); }

  // Observes every source. For one thread.
  void Poll();
  // Whether the last Poll saw something that counts only if the next sees it too.
  bool in_doubt() const { return in_doubt_; }
  // Reads only what is new in the kernel's log. Quick.
  void CatchUp();
  // After an SXid that was fatal to a port, looks for the dead NVLink on the idle GPUs. It can wait
  // long for their driver.
  void FindDeadNvlinks();
  // Takes an Xid that a guest saw on `gpu`, which the caller has found to be that guest's.
  // kTooManyCalls if the guest reports too often.
  absl::Status TakeGuestXid(const PciAddress& gpu, uint32_t xid, const std::string& text,
                            const std::string& caller);

  void Inspect(Work& work) override;
  void Diagnose(const UnitRecord& unit, Condition& fault) override;
  std::string Stamp(const UnitRecord& unit) const override;
  std::function<void()> BeginSteps(const Work& work) override;
  absl::Status Confirm(const Record& record) override;
  void AddConditions(const Allocation& allocation,
                     std::vector<Condition>& conditions) const override;
  void CheckReturned(Work& work, const UnitFilter& due) override;

 private:
  struct Tracked {
    int disturbances = 0;
    Instant disturbed_until;
    // Looks in a row that found its link at fault.
    int strikes = 0;
    Instant last_xid = Instant::min();
    std::optional<uint64_t> correctable;
    // How far the kernel's log had been read when its AER counters last were.
    std::optional<uint64_t> log_at_last_aer;
    uint64_t burst = 0;
    Instant burst_ends;
    Allowance guest_reports{100, Milliseconds(100)};
    // As they were when it was last in the topology.
    std::vector<UnitRecord> units;
  };

  std::vector<PciAddress> DisturbedBy(const Record& record, const LedgerSnapshot& ledger) const;
  void Settle(const std::vector<PciAddress>& disturbed) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsDisturbed(const PciAddress& device) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return devices_[device].disturbances > 0;
  }
  // The GPU remembers what a guest's driver saw of its memory.
  Concern JudgeReport(const PciAddress& gpu, const absl::StatusOr<GpuReport>& report)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // In watch_nvlinks.cc. The facts are those of the GPU's driver.
  Concern JudgeNvlinks(const PciAddress& gpu, const Facts& facts)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // These three are in watch_log.cc.
  void TakeDriverLine(const PciAddress& device, const LoggedFault& fault)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReadLog() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void TakeLogged(const Topology& topology, const PciAddress& device, const LoggedFault& fault)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // The rest are in watch_bus.cc. An NVSwitch's PCIe link carries no tenant's data.
  HealthAction ForLinkOf(const PciAddress& address, HealthAction action) const;
  void TakeAer(const PciAddress& device, const char* severity, uint64_t count, HealthAction action)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void TakeFarAer(const PciAddress& device, const AerCounts& counts)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void TakeDriverCounts(const LinkReading& reading) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Errors from before a device was first seen in a boot are most likely those of its enumeration.
  void ReadAer(const PciAddress& device) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The kernel logs the errors that it counts, so this does nothing while its log stands still.
  void ReadAerIfLogged(const PciAddress& device) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The watched devices, with those that have left the topology and are not yet known to be lost.
  std::vector<PciAddress> ListDevices() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // One device that blocks must not hide the others.
  std::vector<LinkReading> ReadLinks(const std::vector<PciAddress>& devices);
  // Returns whether something was seen that counts only if it is seen a second time.
  bool ObserveLinks(std::vector<PciAddress> devices, bool just_reset = false);
  Concern JudgeLinks(const LinkReading& reading, bool just_reset)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // A GPU may narrow its own link to save power, but not while it works or has just been reset.
  bool MaySavePower(const PcieLink& link, bool just_reset) const;
  // Its units are quarantined for when it comes back. An NVSwitch has none.
  void NoteIfVanished(const PciAddress& device, const Concern& concern)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  PciBus& bus_;
  Gpus& gpus_;
  Ledger& ledger_;
  Observer& observer_;
  Published<HealthOptions> options_;
  // Only Poll's thread uses these two.
  unsigned passes_ = 0;
  bool in_doubt_ = false;
  // HealthNotes::port_faults, and its value when FindDeadNvlinks last looked.
  std::atomic<uint32_t> port_faults_ = 0;
  std::atomic<uint32_t> port_faults_searched_ = 0;
  // The ledger's quarantines alone, since each pass asks about hundreds of allocations.
  mutable Published<LedgerSnapshot> quarantines_;

  Mutex mutex_;
  Findings findings_ ABSL_GUARDED_BY(mutex_);
  KernelLog log_ ABSL_GUARDED_BY(mutex_);
  bool log_is_readable_ ABSL_GUARDED_BY(mutex_) = false;
  std::map<PciAddress, Tracked> devices_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const Topology> listed_topology_ ABSL_GUARDED_BY(mutex_);
  std::set<PciAddress> listed_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpupart
