#pragma once

#include <string>
#include <vector>

#include "gpupart/base/status.h"
#include "gpupart/kube/claim.h"

namespace gpupart::kube {

// One of a claim's allocations, with the CDI spec that the daemon has rendered for it.
struct Granted {
  v1::Allocation allocation;
  std::string spec;
};

// The files that give a prepared claim to a container: a CDI spec with one device for each request,
// and for each request the metadata in which KubeVirt finds the PCI address.
struct ClaimFiles {
  std::string cdi_dir;
  // The container runtime must see it at the same path.
  std::string metadata_dir;
  // If not empty, where the host has gpupartctl, which the runtime runs to tell the daemon of each
  // container. The daemon's spec names the one that is installed beside the daemon.
  std::string client_program;

  static std::string CdiDeviceId(const Claim& claim, const std::string& request);

  // Replaces any that the claim has. `granted` has an entry for each of its slices, and then one
  // for its other devices if it has any. The spec comes last, so it never names a missing file.
  absl::Status Write(const Claim& claim, const std::vector<Granted>& granted) const;

  // Succeeds if there are none. `uid` must be an object name.
  absl::Status Remove(const std::string& uid) const;
};

}  // namespace gpupart::kube
