#pragma once

#include <absl/status/status.h>

#include "gpupart/daemon/assembly.h"
#include "gpupart/daemon/settings.h"

namespace gpupart {

// Assembles the daemon and serves until SIGTERM or SIGINT, telling systemd how it is. Stopping
// changes no hardware. Call it before any other thread exists.
absl::Status RunDaemon(Settings settings, const Extension& extend);

// All of gpupartd: reads the command line, does what it says, and returns the exit status.
int DaemonMain(int argc, char** argv, const Extension& extend = nullptr);

}  // namespace gpupart
