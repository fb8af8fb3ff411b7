#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "gpupart/base/clock.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/host/health_observation.h"
#include "gpupart/resources/gpu/identity.h"
#include "gpupart/resources/nvswitch/fabric.h"
#include "gpupart/resources/pkey/pkeys.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/resources/vfio/holders.h"

namespace gpupart {

// The hardware as it was last observed.
struct Observation : Parts {
  Observed<FabricObservation> fabric;
  SubnetManagerObservation subnet_manager;
  // Of the functions of every unit.
  Observed<std::map<PciAddress, std::string>> drivers;
  std::shared_ptr<const HolderObservation> holders;
  std::shared_ptr<const SliceObservations> slices;
  std::shared_ptr<const HealthObservation> health;
  // The GPUs whose driver is not answering about them.
  std::set<PciAddress> silent_gpus;
};

}  // namespace gpupart
