#pragma once

#include <optional>

#include "nvml_session.h"

// vGPU types and scheduling through NVML. The vGPUs themselves are made in sysfs.
namespace gpupart {

// Adds nothing under a driver without vGPU.
absl::Status AddVgpuCatalog(const NvmlSession& session, uint32_t total_vfs, SliceCatalog& catalog);

// Each is absent where the driver does not offer it, as under MIG.
absl::StatusOr<std::optional<bool>> ReadMixedSizes(const NvmlSession& session);
absl::StatusOr<std::optional<Scheduler>> ReadScheduler(const NvmlSession& session);

// A time slice that is not named is left to the driver, which may then report one.
bool Satisfies(const std::optional<Scheduler>& actual, const Scheduler& wanted);

// For a GPU with no vGPU. Changes only what differs, and reads it back. An absent scheduler is left
// alone.
absl::Status SetSchedule(const NvmlSession& session, bool mixed_sizes,
                         const std::optional<Scheduler>& scheduler);

}  // namespace gpupart
