#pragma once

#include <functional>
#include <future>
#include <map>
#include <mutex>

#include "gpupart/base/clock.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/warm_pool.h"
#include "gpupart/host/maintenance.h"
#include "gpupart/host/observer.h"
#include "gpupart/resources/pci/pci_bus.h"

namespace gpupart {

// Fills the warm pool with the GPUs that are free. Sends its units back to their host driver,
// through a reset, if they may have been used or the config has turned the pool off. Either is a
// clean-up, and runs in the background. Thread-safe.
class WarmWatch {
 public:
  WarmWatch(WarmPool& pool, const Ledger& ledger, Observer& observer, const PciBus& bus,
            Maintenance& maintenance)
      : pool_(pool), ledger_(ledger), observer_(observer), bus_(bus), maintenance_(maintenance) {}

  // Reviews the pool, and starts the clean-ups that are due.
  void Poll();
  // Quick unless a unit may have been used. Returns once no allocation can choose one.
  void CleanUpTouched();
  // Sends a warm GPU back to its host driver, and waits for that.
  void Cool(const PciAddress& gpu);
  // Both leave out a clean-up that has taken so long that it must be stuck.
  bool IsCleaning() const { return !Running().empty(); }
  // Once one has ended, the others get only a little longer.
  void AwaitCleanUps(Instant deadline = Instant::max()) const;

  bool HoldsEveryFreeGpu() const;

 private:
  struct CleanUp {
    std::shared_future<void> done;
    Instant overdue;
  };
  std::map<PciAddress, CleanUp> Running() const;
  void Review();
  void Fill();
  // These do nothing if the GPU has a clean-up under way.
  void StartWarming(const PciAddress& gpu, const std::shared_future<void>& observed)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  CleanUp StartCooling(const PciAddress& gpu) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  CleanUp Start(const PciAddress& gpu, Milliseconds limit, std::function<absl::Status()> work)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The GPUs of a hive take turns. Holds nothing on a host without one.
  std::unique_lock<std::mutex> TakeHiveTurn();

  WarmPool& pool_;
  const Ledger& ledger_;
  Observer& observer_;
  const PciBus& bus_;
  Maintenance& maintenance_;
  std::mutex hive_turn_;
  mutable Mutex mutex_;
  std::map<PciAddress, Instant> left_cold_until_ ABSL_GUARDED_BY(mutex_);
  std::map<PciAddress, CleanUp> clean_ups_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpupart
