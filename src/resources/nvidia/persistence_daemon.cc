#include "gpupart/resources/nvidia/persistence_daemon.h"

#include <cstdint>
#include <vector>

#include "gpupart/base/files.h"
#include "gpupart/base/log.h"
#include "gpupart/base/status.h"
#include "gpupart/core/reports.h"

namespace gpupart {
namespace {

constexpr uint32_t kSetPersistenceMode = 1;
constexpr uint32_t kGetPersistenceMode = 2;
constexpr int kPersistenceTries = 3;

}  // namespace

std::optional<bool> PersistenceDaemonMode(Kernel& kernel, const PciAddress& gpu) {
  const absl::StatusOr<std::vector<uint32_t>> reply = kernel.CallPersistenceDaemon(
      kGetPersistenceMode, {gpu.domain, gpu.bus, gpu.device, gpu.function});
  if (!reply.ok() || reply->size() != 2 || reply->front() != 0) return std::nullopt;
  return reply->back() != 0;
}

void AskPersistenceDaemon(Kernel& kernel, const PciAddress& gpu, bool enabled) {
  if (PersistenceDaemonMode(kernel, gpu) != !enabled) return;
  kernel
      .CallPersistenceDaemon(kSetPersistenceMode,
                             {gpu.domain, gpu.bus, gpu.device, gpu.function, enabled ? 1U : 0U})
      .IgnoreError();
}

absl::Status HavePersistenceDaemonLetGo(Kernel& kernel, const PciAddress& gpu) {
  AskPersistenceDaemon(kernel, gpu, false);
  if (PersistenceDaemonMode(kernel, gpu) != true) return absl::OkStatus();
  return Error(Reason::kDriverUnavailable, "the persistence mode of ", gpu,
               " did not change; restart nvidia-persistenced");
}

absl::Status RestorePersistence(const std::function<absl::Status()>& restore) {
  const FailedLooks looks;
  absl::Status status;
  for (int tries = 0; tries < kPersistenceTries; ++tries) {
    status = restore();
    if (status.ok() || IsHardwareFault(status)) return status;
  }
  if (!looks.status().ok()) return status;
  Log(LogLevel::kWarning, status.message());
  return absl::OkStatus();
}

}  // namespace gpupart
