#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/allocator/allocator.h"
#include "gpupart/allocator/slice_request.h"

// Plans parts of GPUs. The same input always gives the same answer.
namespace gpupart {

// What the operator decides about slices.
struct SharingPolicy {
  // vGPUs of different sizes may share a GPU that allows it.
  bool mixed_vgpu_sizes = false;
  // How many VFs to make on an AMD or Intel GPU; 0 for the most that it can have.
  uint32_t gpu_vfs = 0;
};

// A GPU whose catalog is known.
struct SliceableGpu {
  SliceCatalog catalog;
  bool mig_mode = false;
  // Those that the ledger has on it.
  std::vector<Slice> slices;
  // What keeps further slices off it. Its own slices never do.
  std::optional<Obstacle> obstacle;
};

struct SliceSupply {
  // The host as a request for whole GPUs sees it, where a GPU with slices has an obstacle.
  Supply whole;
  // By index of the unit. Only units of one GPU appear.
  std::map<size_t, SliceableGpu> gpus;
  SharingPolicy policy;
};

struct SliceChoice {
  // One unit. The partition is set where Fabric Manager must activate it.
  Choice choice;
  // Absent where a whole GPU is the smallest thing that meets a need. Slice::mdev_uuid is left for
  // the caller to fill in.
  std::optional<Slice> slice;
};

// Takes a GPU that has slices, else for MIG one in MIG mode, else the idle one whose loss costs
// requests for whole GPUs least. A MIG instance goes where it closes the fewest placements, and
// anything else where the least memory is left.
//
// Refuses with kTypeNotOffered what this host never gives, and with kNoCapacity, giving the
// figures, what does not fit now. As in Choose, a held GPU or Fabric Manager may be the cause
// instead. A scheduler for a type that is not time-sliced is kInvalidRequest.
absl::StatusOr<SliceChoice> ChooseSlice(const SliceSupply& supply, const SliceRequest& request);

// Whether `slice` can be made again exactly as it is on the unit, as after a reboot. `supply` must
// be without it. A cordon, the SharingPolicy and an outage of Fabric Manager do not count.
absl::Status CheckSliceFits(const SliceSupply& supply, size_t unit, const Slice& slice);

struct SliceOffer {
  Slice::Kind kind = Slice::Kind::kMig;
  std::string type;
  uint64_t memory_mib = 0;
  // How many requests for it would succeed one after another.
  uint32_t free = 0;
};

// Every profile and type that this host's GPUs and fabric mode allow: by kind, then by memory.
std::vector<SliceOffer> OfferedSlices(const SliceSupply& supply);

Isolation IsolationOf(Slice::Kind kind);

}  // namespace gpupart
