#pragma once

#include <string>

#include "gpupart/base/status.h"
#include "gpupart/kube/claim.h"

namespace gpupart::kube {

// The files that give a prepared claim to a container: a CDI spec with one device for each request,
// and for each request the metadata in which KubeVirt finds the PCI address.
struct ClaimFiles {
  std::string cdi_dir;
  // The container runtime must see it at the same path.
  std::string metadata_dir;
  // The host's gpupartctl, which the runtime runs to tell the daemon of each container.
  std::string client_program;
  std::string daemon_address;

  static std::string CdiDeviceId(const Claim& claim, const std::string& request);

  // Replaces any that the claim has. The spec comes last, so it never names a missing file.
  absl::Status Write(const Claim& claim, const v1::Allocation& allocation) const;

  // Succeeds if there are none. `uid` must be an object name.
  absl::Status Remove(const std::string& uid) const;
};

}  // namespace gpupart::kube
