#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/sim/description.h"

// What each NVIDIA GPU can be cut into.
namespace gpupart::sim {

struct MigProfileModel {
  uint32_t index = 0;
  uint32_t id = 0;
  uint32_t compute_slices = 0;
  uint32_t max_instances = 0;
  // In memory slices.
  uint32_t size = 0;
  std::vector<uint32_t> starts;
  uint64_t memory_mib = 0;
  std::string name;
};

struct VgpuTypeModel {
  // Unique across all models.
  uint32_t id = 0;
  std::string name;
  uint32_t memory_gib = 0;
  uint32_t max_instances = 0;
  uint32_t max_instances_mixed = 0;
  std::optional<uint32_t> mig_profile_id;
};

struct GpuModel {
  std::vector<uint16_t> device_ids;
  // What NVML reports, and what the board has.
  uint64_t memory_mib = 0;
  uint32_t board_gib = 0;
  // Ampere stores its MIG mode, and changes it only with a reset.
  bool stores_mig_mode = false;
  std::vector<MigProfileModel> mig_profiles;
  std::vector<VgpuTypeModel> vgpu_types;

  // Null if there is none with this id.
  const MigProfileModel* Profile(uint32_t id) const;
  const VgpuTypeModel* Type(uint32_t id) const;
};

// A device id that is not known is an L40S.
const GpuModel& ModelOf(const FunctionDescription& gpu);
const VgpuTypeModel* FindVgpuType(uint32_t id);

}  // namespace gpupart::sim
