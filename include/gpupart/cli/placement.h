#pragma once

#include <absl/time/time.h>

#include <optional>
#include <string>
#include <vector>

#include "gpupart/cli/console.h"
#include "gpupart/client/endpoint.h"
#include "gpupart/v1/host_service.pb.h"

namespace gpupart::cli {

struct PlacementOptions {
  std::optional<absl::Duration> timeout;
  // Goes on without the hosts that cannot say whether they have the id.
  bool skip_unreachable = false;
};

struct Placement {
  // The chosen daemon's address, its host's name, and why it was chosen.
  std::string address;
  std::string host_name;
  std::string why;
  v1::AllocateResponse response;
  // The addresses of the hosts that were skipped.
  std::vector<std::string> skipped;
};

// Sends `request` to the host that has its id already, or else to the one that it fits best. The
// next best is tried only once the last is known to be left without the id. An error that one host
// caused has that host's address (see HostOf).
absl::StatusOr<Placement> Place(const v1::AllocateRequest& request,
                                const std::vector<Endpoint>& endpoints,
                                const PlacementOptions& options, Console& console);

}  // namespace gpupart::cli
