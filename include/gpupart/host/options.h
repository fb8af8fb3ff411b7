#pragma once

#include <chrono>
#include <map>
#include <set>
#include <vector>

#include "gpupart/allocator/slices.h"
#include "gpupart/base/clock.h"
#include "gpupart/resources/gpu/gpus.h"
#include "gpupart/resources/gpu/health_options.h"
#include "gpupart/resources/nic/network_options.h"
#include "gpupart/resources/vfio/vfio.h"
#include "gpupart/store/journal.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/topology.h"

namespace gpupart {

// One of the operator's own checks.
struct CheckProgram {
  enum class When { kAfterTenant, kIntake, kRepair, kIdle };

  std::string name;
  // With {address}, {uuid} and {serial} still in it.
  std::vector<std::string> command;
  DeviceKind devices = DeviceKind::kGpu;
  std::set<When> when = {When::kAfterTenant};
  // It needs the device off its host driver.
  bool on_vfio = false;
  Milliseconds limit = std::chrono::minutes(10);
};

// The config's "hand_over" section.
struct HandOverOptions {
  // By the name of a fact: the values that will do, in place of the baseline's.
  std::map<std::string, std::vector<std::string>> wanted;
  bool require_confirmation = false;
  std::vector<CheckProgram> checks;
  Milliseconds idle_interval = std::chrono::days(7);
};

// The config's "mending" section.
struct MendingOptions {
  bool enabled = true;
  // From a fault to its reset, so that others of the same cause are seen first.
  Milliseconds delay = std::chrono::seconds(5);
  // How long after a mend the same fault counts as having returned.
  Milliseconds memory = std::chrono::days(7);
  // If this many devices fail within the window, they are left for an operator.
  uint32_t breaker_devices = 4;
  Milliseconds breaker_window = std::chrono::minutes(10);
};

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
  MendingOptions mending;
  HandOverOptions hand_over;
  JournalLimits history;
  NetworkOptions network;
  // How often the hardware is compared with the ledger.
  Milliseconds monitor_interval = std::chrono::seconds(1);
  // How old a guest's last report may be before its agent counts as silent.
  Milliseconds agent_patience = std::chrono::seconds(35);
  // How long after start-up the host may go on reporting that it is not ready.
  Milliseconds ready_wait = std::chrono::seconds(60);
};

}  // namespace gpupart
