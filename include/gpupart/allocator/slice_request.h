#pragma once

#include <optional>
#include <string>

#include "gpupart/base/fields.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/topology/slice.h"

namespace gpupart {

// Part of a GPU, by name or by need.
struct SliceRequest {
  enum class By { kMigProfile, kVgpuType, kNeed };

  By by = By::kMigProfile;
  std::string type;
  // For kVgpuType.
  std::optional<Scheduler> scheduler;
  // For kNeed, which a whole GPU can meet too. `isolation` is the least that will do.
  uint64_t memory_mib = 0;
  Isolation isolation = Isolation::kTimeShared;
  bool container = false;
  // If not empty, only GPUs that match it; see MatchesModel.
  std::string model;
  std::optional<uint32_t> numa_node;
  // For a request by name that says where the slice is to go.
  std::optional<PciAddress> gpu;
  std::optional<uint32_t> mig_start;

  friend bool operator==(const SliceRequest&, const SliceRequest&) = default;
  GPUPART_FIELDS(by, type, scheduler, memory_mib, isolation, container, model, numa_node, gpu,
                 mig_start)
};

}  // namespace gpupart
