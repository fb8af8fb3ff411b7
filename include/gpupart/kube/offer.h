#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "gpupart/kube/names.h"
#include "gpupart/v1/host_service.pb.h"

namespace gpupart::kube {

// What the daemon says about its host.
struct HostState {
  v1::GetHostResponse host;
  v1::GetTopologyResponse topology;
  v1::ListPartitionsResponse partitions;
  v1::ListAllocationsResponse allocations;
};

// Why no new claim may have a device: the end of a taint's key, and its value. Empty if one may.
struct Hindrance {
  std::string key;
  std::string value;
};

using Counters = std::map<std::string, uint64_t>;

struct OfferedDevice {
  DeviceName name;
  // Its attributes and capacity, as a ResourceSlice has them.
  nlohmann::json description;
  Hindrance hindrance;
  v1::HealthState health = v1::HEALTH_STATE_UNKNOWN;
  // What it consumes of its GPU's counters.
  Counters takes;
};

struct Offer {
  // The scheduler takes the first that fit, so the GPUs of the smallest free groups come first.
  std::vector<OfferedDevice> devices;
  // Of each GPU that is offered in slices.
  std::map<PciAddress, Counters> counters;
};

// docs/kubernetes.md lists the attributes. A type of slice is offered only if a GPU takes at most
// `most_slices` of it.
Offer OfferOf(const HostState& state, uint32_t most_slices);

// What a cluster's API server keeps of a ResourceSlice.
struct Features {
  enum class Sets {
    kNone,
    // Kubernetes 1.34 wants a set of counters in its devices' slice, and later ones forbid that.
    kWithDevices,
    kApart,
  };

  Sets counters = Sets::kNone;
  bool taints = false;

  friend bool operator==(const Features&, const Features&) = default;
};

// The `devices` and `sharedCounters` of each ResourceSlice of the pool; at least one. Without
// taints, a device that has a hindrance is left out. Without counters, the offer must have none.
std::vector<nlohmann::json> PackOffer(const Offer& offer, const Features& features);

}  // namespace gpupart::kube
