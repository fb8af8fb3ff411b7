#pragma once

#include <string>
#include <vector>

#include "device.h"
#include "gpupart/sim/machine.h"

namespace gpupart::sim {

GpuSlices SlicesOn(const Transaction& files, const Device& gpu);
// Adds a line for each mode, instance and vGPU that a GPU which is not cut does not have.
void DescribeSlices(const Transaction& files, const Device& gpu, std::vector<std::string>& lines);

}  // namespace gpupart::sim
