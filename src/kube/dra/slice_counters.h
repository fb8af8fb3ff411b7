#pragma once

#include <cstdint>
#include <vector>

#include "gpupart/kube/offer.h"
#include "gpupart/v1/topology.pb.h"

// Turns a GPU's menu of slices into devices and shared counters. Whatever devices the counters
// allow together, the daemon can make together.
namespace gpupart::kube {

struct CountedSlice {
  // Leads into the menu.
  const v1::SlicePlace* place;
  DeviceName name;
  Counters takes;
};

struct CountedGpu {
  Counters counters;
  // What the whole GPU takes. It fits beside no slice.
  Counters whole;
  // Smallest first.
  std::vector<CountedSlice> slices;
};

// Types are left out if a GPU takes more than `most_slices` of them, and then, smallest first,
// until the rest is within the limits of one ResourceSlice.
CountedGpu CountSlices(const v1::SliceMenu& menu, uint32_t most_slices);

}  // namespace gpupart::kube
