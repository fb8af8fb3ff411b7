#pragma once

#include <chrono>

#include "gpupart/allocator/slices.h"
#include "gpupart/base/clock.h"
#include "gpupart/resources/gpu/gpus.h"
#include "gpupart/resources/gpu/health_options.h"
#include "gpupart/resources/nic/network_options.h"
#include "gpupart/resources/vfio/vfio.h"
#include "gpupart/topology/topology.h"

namespace gpupart {

struct HostOptions {
  HostPolicy policy;
  GpuOptions gpus;
  VfioOptions vfio;
  // A released GPU stays on VFIO, reset and ready for its next tenant.
  bool warm_pool = false;
  // Translated requests may cross the switch between a GPU and its NIC without the IOMMU.
  bool direct_translation = false;
  SharingPolicy sharing;
  HealthOptions health;
  NetworkOptions network;
  // How often the hardware is compared with the ledger.
  Milliseconds monitor_interval = std::chrono::seconds(1);
  // How long after start-up the host may go on reporting that it is not ready.
  Milliseconds ready_wait = std::chrono::seconds(60);
};

}  // namespace gpupart
