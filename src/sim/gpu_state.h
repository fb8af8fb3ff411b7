#pragma once

#include <string>
#include <vector>

#include "gpupart/resources/nvidia/nvml_abi.h"
#include "transaction.h"

namespace gpupart::sim {

// How an NVIDIA GPU is cut. One that is not cut at all has no file, and costs one look.
struct GpuState {
  struct Instance {
    uint32_t id = 0;
    // Ids are reused; serials are not.
    uint32_t serial = 0;
    uint32_t profile_id = 0;
    uint32_t start = 0;
    uint32_t size = 0;

    bool operator==(const Instance&) const = default;
  };
  struct Compute {
    uint32_t instance_id = 0;
    uint32_t id = 0;
    uint32_t serial = 0;
    uint32_t slices = 0;

    bool operator==(const Compute&) const = default;
  };
  struct Vgpu {
    uint32_t type = 0;
    uint32_t instance_id = nvml::kNoId;
    uint32_t placement = 0;
    // The GPU or one of its VFs.
    std::string parent;
    // As its IOMMU group lists it: the UUID of a mediated device, or else its VF.
    std::string name;

    bool operator==(const Vgpu&) const = default;
  };

  bool mig_mode = false;
  bool pending_mig_mode = false;
  bool mixed_sizes = false;
  uint32_t policy = nvml::kBestEffort;
  // 0 under adaptive round robin.
  uint32_t time_slice_ns = 0;
  std::vector<Instance> instances;
  std::vector<Compute> computes;
  std::vector<Vgpu> vgpus;

  bool operator==(const GpuState&) const = default;
};

GpuState LoadGpuState(const Transaction& files, const std::string& gpu);
void SaveGpuState(Transaction& files, const std::string& gpu, const GpuState& state);
uint32_t NextSerial(Transaction& files);

// A slice gets no reset on the way to its tenant, so one that is cut from a GPU whose bad memory is
// not remapped is a violation.
void CheckMemoryForSlice(Transaction& files, const std::string& gpu);

}  // namespace gpupart::sim
