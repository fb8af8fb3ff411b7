#pragma once

#include <vector>

#include "gpupart/core/reports.h"
#include "gpupart/host/health.h"
#include "gpupart/host/observer.h"
#include "gpupart/resources/gpu/gpus.h"
#include "gpupart/resources/pci/pci_bus.h"
#include "gpupart/resources/pkey/pkeys.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/resources/vfio/holders.h"
#include "gpupart/resources/vfio/vfio.h"
#include "gpupart/store/store.h"

namespace gpupart {

// Says what is wrong with the host. Changes no hardware. Thread-safe.
class Checks {
 public:
  Checks(Observer& observer, Health& health, PciBus& bus, const Vfio& vfio, Pkeys& pkeys,
         Store& store)
      : observer_(observer),
        health_(health),
        bus_(bus),
        vfio_(vfio),
        pkeys_(pkeys),
        store_(store) {}

  // Both observe the host afresh. The second gives the first few of them, which need no stored
  // state.
  std::vector<HostCheck> All();
  std::vector<HostCheck> OfSetup();

 private:
  Observer& observer_;
  Health& health_;
  PciBus& bus_;
  const Vfio& vfio_;
  Pkeys& pkeys_;
  Store& store_;
};

// Makes every read-only call that an allocation depends on, and says what each gave. Then come
// Checks::OfSetup.
std::vector<HostCheck> Preflight(Gpus& gpus, Slices& slices, Holders& holders, Checks& checks,
                                 const Observer& observer, bool sees_all_processes);

}  // namespace gpupart
