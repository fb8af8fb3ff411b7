#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "gpupart/base/clock.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/ledger.h"
#include "gpupart/host/gpu_watch.h"
#include "gpupart/host/host_status.h"
#include "gpupart/host/options.h"
#include "gpupart/resources/gpu/gpus.h"
#include "gpupart/resources/nvswitch/fabric.h"
#include "gpupart/resources/pci/pci_bus.h"
#include "gpupart/resources/pci/versions.h"
#include "gpupart/resources/pkey/pkeys.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/resources/vfio/holders.h"

namespace gpupart {

// Gathers the resources' observations, and lays them over the ledger. Thread-safe.
class Observer {
 public:
  Observer(PciBus& bus, const Gpus& gpus, GpuWatch& gpu_watch, Holders& holders, Slices& slices,
           Fabric& fabric, const Pkeys& pkeys, const Ledger& ledger, const HostOptions& options)
      : bus_(bus),
        gpus_(gpus),
        gpu_watch_(gpu_watch),
        holders_(holders),
        slices_(slices),
        fabric_(fabric),
        pkeys_(pkeys),
        ledger_(ledger) {
    SetOptions(options);
  }

  std::shared_ptr<const HostOptions> options() const { return options_.Get(); }
  // For every later status.
  void SetOptions(HostOptions options) { options_.Set(std::move(options)); }

  // None of these waits for a device or the disk. The drivers are read again if the kernel has
  // announced a change, the ledger has changed or ObserveAll has been called.
  Observation Latest() const;
  HostStatus Status() const;
  HostStatus StatusWith(Observation observed, const LedgerSnapshot& ledger) const {
    return {std::move(observed), ledger, options_.Get()};
  }
  Versions CurrentVersions() const;

  // For a decision that must not rest on old news.
  void ObserveAll();
  void ObserveFabric() { fabric_.Observe(); }
  void ObserveSlices() { gpu_watch_.Ask(GpuWatch::Round::kAllSlices); }
  void ObserveSlicesOf(const PciAddress& gpu) { slices_.Observe(gpu).IgnoreError(); }
  // For a dry run. It asks Fabric Manager, and trusts the kernel to have told of any other change.
  // A burst of calls shares one status.
  std::shared_ptr<const HostStatus> FreshStatus();

  void PublishIdleCheck(std::optional<PciAddress> device);
  void PublishGuests(GuestWords words) { guests_.Set(std::move(words)); }
  void PublishMending(MendingObservation mending) { mending_.Set(std::move(mending)); }
  void PublishHealth(HealthObservation health) { health_.Set(std::move(health)); }

 private:
  struct Drivers {
    std::shared_ptr<const Topology> topology;
    uint64_t changes = 0;
    Observed<std::map<PciAddress, std::string>> bound;
  };
  Observed<std::map<PciAddress, std::string>> DriversOf(
      const std::shared_ptr<const Topology>& topology) const;

  PciBus& bus_;
  const Gpus& gpus_;
  GpuWatch& gpu_watch_;
  Holders& holders_;
  Slices& slices_;
  Fabric& fabric_;
  const Pkeys& pkeys_;
  const Ledger& ledger_;
  std::atomic<uint64_t> full_observations_ = 0;
  mutable Published<Drivers> drivers_;
  Published<HostOptions> options_;
  Published<HealthObservation> health_;
  Published<GuestWords> guests_;
  Published<MendingObservation> mending_;
  Published<std::optional<PciAddress>> idle_check_;
  Published<Observed<std::shared_ptr<const HostStatus>>> fresh_;
};

}  // namespace gpupart
