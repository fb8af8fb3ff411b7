#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "gpupart/base/status.h"
#include "gpupart/kube/names.h"
#include "gpupart/v1/host_service.pb.h"

namespace gpupart::kube {

// This driver's part of a ResourceClaim that the scheduler has allocated. Each string is an object
// name (see IsObjectName).
struct Claim {
  struct Device {
    std::string request;
    DeviceName name;
  };

  std::string namespace_name;
  std::string name;
  std::string uid;
  // What the pod calls it, if it was made from a template; otherwise empty.
  std::string pod_claim_name;
  std::string pool;
  // GPUs, NICs and switches, which make one allocation.
  std::vector<Device> devices;
  // Each is an allocation of its own.
  std::vector<Device> slices;
  // Its GPUs go to the host's driver, and not to VFIO.
  bool container = false;
};

// Refuses a claim that is not allocated on `node`, has a parameter for this driver other than
// "container", or asks for admin access. Other drivers' devices and parameters are ignored.
absl::StatusOr<Claim> ParseClaim(const nlohmann::json& object, const std::string& node);

// The same claim always gives the same request. Its tenant is the namespace, and it never names a
// network, so the daemon's config alone decides on that. Refuses unless each GPU has as many NICs.
absl::StatusOr<v1::AllocateRequest> RequestFor(const Claim& claim);

// The same for one of its slices. `topology` must have the menus.
absl::StatusOr<v1::AllocateRequest> RequestForSlice(const Claim& claim, size_t index,
                                                    const v1::GetTopologyResponse& topology);

// For each of the claim's devices, the function of the allocation that it stands for. Refuses if
// one has none, or if the claim leaves out a switch of a whole board.
absl::StatusOr<std::vector<v1::Device>> FunctionsFor(const Claim& claim,
                                                     const v1::Allocation& allocation);

// The address of the function after that of a card's first port.
std::string SecondPortOf(const std::string& nic_address);

// Whether it is one of the functions through which a whole board's VM runs the fabric.
bool IsBoardSwitch(const v1::Device& device);

}  // namespace gpupart::kube
