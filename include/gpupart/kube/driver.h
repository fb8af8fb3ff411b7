#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <string>

#include "gpupart/base/status.h"
#include "gpupart/kube/api_client.h"

namespace gpupart::kube {

struct DriverOptions {
  std::string node;
  // The daemon's, as unix:PATH.
  std::string address;
  ApiClient::Options api;
  std::string kubelet_dir;
  std::string cdi_dir;
  // As in ClaimFiles.
  std::string client_program;
  absl::Duration interval;
  // As for OfferOf.
  uint32_t most_slices = 8;
};

// Serves the kubelet and publishes the host's devices until SIGTERM or SIGINT. It fails only on a
// mistake in the options; the daemon and the API server may come and go.
absl::Status RunDriver(const DriverOptions& options);

}  // namespace gpupart::kube
