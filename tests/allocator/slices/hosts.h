#pragma once

#include <string>
#include <vector>

#include "gpupart/allocator/slices.h"

// Hosts for the slice planner's tests.
namespace gpupart::testing {

// Seven MIG profiles.
SliceCatalog H100();
// The same with MIG-backed and time-sliced vGPU types.
SliceCatalog H100WithVgpu();
// Time-sliced types only, with mixed sizes and a scheduler.
SliceCatalog L40s();
SliceCatalog Mi300x();

SliceRequest Mig(const std::string& profile);
SliceRequest Vgpu(const std::string& type, std::optional<Scheduler> scheduler = {});
SliceRequest Need(uint64_t memory_mib, Isolation isolation = Isolation::kTimeShared,
                  bool container = false);

// A ledger over one GPU for each catalog, at 0000:01:00.0 and up. Units 0 and 1 share a root bus,
// as do 2 and 3. With a fabric mode they are a board of four, whose pairs are {0, 2} and {1, 3} and
// whose partition 10 + N is unit N alone.
class SliceHost {
 public:
  explicit SliceHost(const std::vector<SliceCatalog>& catalogs, const HostPolicy& policy = {},
                     void (*adjust)(PciFunction&) = nullptr);
  SliceHost(const SliceHost&) = delete;
  SliceHost& operator=(const SliceHost&) = delete;

  // Chooses, and records what was chosen.
  absl::StatusOr<SliceChoice> Take(const SliceRequest& request);
  // The same in words: "TYPE on UNIT", then " at START" for MIG; or else the error.
  std::string Where(const SliceRequest& request);
  void Put(size_t unit, const Slice& slice);
  void Remove(size_t unit, size_t index);
  void Obstruct(size_t unit, Obstacle::Kind kind);

  const Topology topology;
  SliceSupply supply;
};

}  // namespace gpupart::testing
