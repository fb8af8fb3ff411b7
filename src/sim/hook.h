#pragma once

#include <chrono>
#include <climits>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/sim/machine.h"
#include "transaction.h"

// The one way in to the simulated hardware, where faults and latencies apply and calls are noted.
namespace gpupart::sim {

// From an action: it cannot finish yet, and is to be run again later.
inline constexpr int kMustWait = INT_MIN;

struct Call {
  Operation operation;
  // What a fault that names no code returns.
  int typical_failure = 0;
  // For a sysfs write, the device whose lock it needs. Such a call cannot be killed while it waits.
  std::string device;
  // Returns 0, an error code or kMustWait. What it changed is committed in every case.
  std::function<int(Transaction&)> action;
  // How long it waits before it gives up with ETIMEDOUT; for ever if there is none.
  std::optional<std::chrono::seconds> patience;
};

// The code that the caller sees. An error if the machine is gone, or rebooted during the call.
absl::StatusOr<int> Perform(const std::string& dir, const Call& call);

}  // namespace gpupart::sim
