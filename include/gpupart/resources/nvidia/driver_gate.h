#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>

#include "gpupart/base/fields.h"
#include "gpupart/base/unique_fd.h"

// Keeps NVML and unbinds apart, across all of a host's helpers, an earlier daemon's included. NVML
// opens every GPU that is on NVIDIA's driver, and from driver 595 an unbind that begins while it
// has one open never ends.
namespace gpupart {

struct DriverGate {
  // A file that is only ever locked.
  std::string path;
  // How long to wait for a turn.
  int64_t patience_ms = 0;
  // An unbind that takes longer is stuck, and no longer keeps NVML from the other GPUs.
  int64_t longest_unbind_ms = 0;
  GPUPART_FIELDS(path, patience_ms, longest_unbind_ms)
};

enum class DriverUse {
  // Each of these two runs side by side with its own kind only.
  kNvml,
  kUnbind,
  // NVML with no other client, as a change of MIG mode needs.
  kNvmlAlone,
};

// Waits for a turn, which lasts until the descriptor is closed. Kinds take turns in order of
// arrival, and all who wait for one kind go in together. kDriverUnavailable if patience runs out.
absl::StatusOr<UniqueFd> PassDriverGate(const DriverGate& gate, DriverUse use);

// Whether someone is waiting at the gate that `turn` has passed, in order to unbind.
bool AnUnbindIsWaiting(const UniqueFd& turn);

}  // namespace gpupart
