#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "gpupart/topology/slice.h"

namespace gpupart::slicing {

// Whether it is a variant such as "1g.10gb+me" rather than a plain profile.
bool IsVariant(const MigProfile& profile);
// A GPU has one set of them, even where several profiles ask for it.
bool TakesMediaEngines(const MigProfile& profile);
// Of the whole GPU.
uint32_t ComputeSlices(const SliceCatalog& catalog);

// The GPU instances of one GPU, and what still fits beside them. `catalog` must outlive it.
class MigLayout {
 public:
  MigLayout(const SliceCatalog& catalog, const std::vector<Slice>& slices);

  // Whether an instance of `profile` can be made at `spot`.
  bool Fits(const MigProfile& profile, const MigSpot& spot) const;
  // How many more of `profile` can be made, one after another.
  uint32_t Room(const MigProfile& profile) const;
  // The compute slices of the instances that could be made next, summed over the plain profiles.
  uint32_t Options() const;
  // The same once an instance of `profile` is at `spot`.
  uint32_t OptionsAfter(const MigProfile& profile, const MigSpot& spot) const;

 private:
  void Add(const MigProfile* profile, const MigSpot& spot);
  uint32_t Quota(const MigProfile& profile) const;

  const SliceCatalog* catalog_;
  absl::InlinedVector<uint32_t, 8> profile_ids_;
  // A bit for each memory slice in use.
  uint64_t memory_slices_ = 0;
  uint32_t compute_slices_left_ = 0;
  bool media_engines_taken_ = false;
};

}  // namespace gpupart::slicing
