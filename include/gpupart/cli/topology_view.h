#pragma once

#include <string>

#include "gpupart/v1/host_service.pb.h"

namespace gpupart::cli {

struct TreeStyle {
  // Otherwise only GPUs and what goes with them, NICs and NVSwitches, with each PCIe switch on one
  // line.
  bool every_function = false;
  bool unicode = false;
};

// The host as a printable tree, followed by why any device cannot be handed out.
std::string RenderTopology(const v1::GetTopologyResponse& topology, TreeStyle style);

}  // namespace gpupart::cli
