#pragma once

#include "gpupart/config/reader.h"
#include "gpupart/daemon/config.h"

namespace gpupart {

// The config's "network" section.
config::Reader NetworkSection(Config& target);

}  // namespace gpupart
