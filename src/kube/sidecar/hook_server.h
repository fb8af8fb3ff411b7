#pragma once

#include <absl/status/status.h>

#include <chrono>
#include <string>

namespace gpupart {

struct HookOptions {
  std::string socket;
  // Prefixes /sys and /proc.
  std::string root;
  // The kubelet ends a plugin's container with the pod. A hook sidecar must end by itself.
  bool plugin = false;
  // How long a hook sidecar waits for virt-launcher to start.
  std::chrono::seconds launcher_wait = std::chrono::minutes(10);
};

// Serves both of KubeVirt's protocols. Returns after Shutdown, SIGTERM or SIGINT, and for a hook
// sidecar once virt-launcher has gone. Call it before any thread is started.
absl::Status ServeKubeVirtHook(const HookOptions& options);

}  // namespace gpupart
