#pragma once

#include "gpupart/base/json.h"
#include "gpupart/topology/host_setup.h"

namespace gpupart {

// Part of the state file's format; see src/store/codec.cc.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HostSetup, driver, driver_override, reset_methods,
                                   persistence_mode, mig_mode)

}  // namespace gpupart
