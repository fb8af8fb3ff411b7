#pragma once

#include <string>

#include "layout.h"

namespace gpupart::guest {

// The GPUs and NICs of the layout, in the format of NCCL_TOPO_FILE.
std::string NcclTopology(const Layout& layout);

}  // namespace gpupart::guest
