#pragma once

#include <absl/status/statusor.h>

#include <ostream>

#include "gpupart/daemon/settings.h"

namespace gpupart {

// gpupartd --preflight: prints the host's versions and what Preflight finds, and returns whether
// nothing failed. It leaves the hardware and the state directory as they are, and is safe beside a
// running daemon.
absl::StatusOr<bool> RunPreflight(Flags flags, bool json, std::ostream& out);

}  // namespace gpupart
