#pragma once

#include "gpupart/base/status.h"
#include "gpupart/sim/description.h"
#include "gpupart/v1/host_service.pb.h"

namespace gpupart::cli {

class Session;

struct Snapshot {
  sim::HostDescription description;
  std::string text;
};

// The host as it would boot with nothing allocated, and with nothing that identifies it or its
// tenants: no host name, serial number, UUID or MAC address. Notes its gaps on the console.
absl::StatusOr<Snapshot> TakeSnapshot(Session& session);

}  // namespace gpupart::cli
