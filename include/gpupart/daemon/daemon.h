#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <ostream>

#include "gpupart/daemon/assembly.h"
#include "gpupart/daemon/settings.h"

namespace gpupart {

// Assembles the daemon and serves until SIGTERM or SIGINT, telling systemd how it is. Stopping
// changes no hardware. SIGHUP reloads the config, and the caller has blocked it. Call it before any
// other thread exists.
absl::Status RunDaemon(Settings settings, const Extension& extend);

// gpupartd --preflight: prints the host's versions and what Preflight finds, and returns whether
// nothing failed. It leaves the hardware and the state directory as they are, and is safe beside a
// running daemon.
absl::StatusOr<bool> RunPreflight(Flags flags, bool json, std::ostream& out);

// All of gpupartd: reads the command line, does what it says, and returns the exit status.
int DaemonMain(int argc, char** argv, const Extension& extend = nullptr);

}  // namespace gpupart
