#pragma once

#include <string>
#include <vector>

#include "device.h"
#include "gpupart/sim/machine.h"

namespace gpupart::sim {

GpuSlices SlicesOn(const Transaction& files, const Device& gpu);
// Its modes, instances and vGPUs, as far as they differ from those of a GPU that is not cut.
std::vector<std::string> DescribeSlices(const GpuSlices& slices);

}  // namespace gpupart::sim
