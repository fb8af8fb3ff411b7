#pragma once

#include "gpupart/daemon/settings.h"

namespace gpupart {

// Assembles the daemon and serves until SIGTERM or SIGINT, telling systemd how it is. Stopping
// changes no hardware. Call it before any other thread exists.
absl::Status RunDaemon(Settings settings);

}  // namespace gpupart
