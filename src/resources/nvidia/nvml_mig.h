#pragma once

#include <optional>
#include <string>
#include <vector>

#include "nvml_session.h"

// MIG through NVML. Each change does nothing if it is already so, and reads its result back.
namespace gpupart {

struct MigMode {
  bool supported = false;
  bool current = false;
  // What the GPU's next reset brings.
  bool pending = false;
};

absl::StatusOr<MigMode> ReadMigMode(const NvmlSession& session);
// Makes both the current and the pending mode so.
absl::Status SetMigMode(const NvmlSession& session, bool on);

// For a GPU that has MIG, whether it is on or off.
absl::StatusOr<std::vector<MigProfile>> ListMigProfiles(const NvmlSession& session,
                                                        uint64_t gpu_memory_mib);

struct MigInstance {
  // Valid for the session.
  nvml::GpuInstance handle = nullptr;
  uint32_t id = 0;
  MigSpot spot;
};

absl::StatusOr<std::vector<MigInstance>> ListMigInstances(const NvmlSession& session);
absl::StatusOr<std::optional<MigInstance>> FindMigInstance(const NvmlSession& session,
                                                           const MigSpot& spot);
absl::StatusOr<MigInstance> CreateMigInstance(const NvmlSession& session, const MigSpot& spot);
// One that fills the GPU instance, unless it has any.
absl::Status CreateComputeInstance(const NvmlSession& session, const MigInstance& instance);
// With its compute instances.
absl::Status DestroyMigInstance(const NvmlSession& session, const MigInstance& instance);

struct MigDevice {
  uint32_t compute_instance_id = 0;
  std::string uuid;
};

// Nothing if the instance has no compute instance.
absl::StatusOr<std::optional<MigDevice>> FindMigDevice(const NvmlSession& session,
                                                       const MigInstance& instance);
absl::StatusOr<std::vector<int>> ProcessesIn(const NvmlSession& session,
                                             const MigInstance& instance);

}  // namespace gpupart
