#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/health_observation.h"
#include "gpupart/host/host_status.h"
#include "gpupart/resources/gpu/health_options.h"
#include "gpupart/topology/device.h"

namespace gpupart {

struct DeviceHealth {
  enum class State { kHealthy, kUnknown, kWarning, kFaulty };

  State state = State::kHealthy;
  std::string detail;
  HealthAction action = HealthAction::kNone;
  ErrorCounts errors;
};

// Nothing unless the device is a GPU, an NVSwitch or a NIC that can be handed out.
std::optional<DeviceHealth> HealthOf(const HostStatus& host, const Device& device);

// The devices that have left the topology in this boot, and are quarantined for their return.
std::vector<PciAddress> LostDevices(const HostStatus& host);

// The row "health" of CheckHost, without its name.
HostCheck CheckHealth(const HostStatus& host);

}  // namespace gpupart
