#include "mig_layout.h"

#include <absl/strings/match.h>

#include <algorithm>

namespace gpupart::slicing {
namespace {

constexpr uint64_t kMostMemorySlices = 64;

uint64_t Bits(const MigSpot& spot) {
  if (uint64_t{spot.start} + spot.size >= kMostMemorySlices) return ~uint64_t{0};
  return ((uint64_t{1} << spot.size) - 1) << spot.start;
}

}  // namespace

bool TakesMediaEngines(const MigProfile& profile) {
  return !profile.names.empty() && absl::StrContains(profile.names.front(), "+me");
}

uint32_t ComputeSlices(const SliceCatalog& catalog) {
  uint32_t most = 0;
  for (const MigProfile& profile : catalog.mig_profiles)
    most = std::max(most, profile.compute_slices * profile.max_instances);
  return most;
}

bool IsVariant(const MigProfile& profile) {
  return !profile.names.empty() && profile.names.front().find_first_of("+-") != std::string::npos;
}

MigLayout::MigLayout(const SliceCatalog& catalog, const std::vector<Slice>& slices)
    : catalog_(&catalog), compute_slices_left_(ComputeSlices(catalog)) {
  for (const Slice& slice : slices) {
    if (!slice.mig) continue;
    const auto profile =
        std::ranges::find(catalog.mig_profiles, slice.mig->profile_id, &MigProfile::id);
    Add(profile == catalog.mig_profiles.end() ? nullptr : &*profile, *slice.mig);
  }
}

void MigLayout::Add(const MigProfile* profile, const MigSpot& spot) {
  memory_slices_ |= Bits(spot);
  if (profile == nullptr) return;
  profile_ids_.push_back(profile->id);
  compute_slices_left_ -= std::min(compute_slices_left_, profile->compute_slices);
  media_engines_taken_ |= TakesMediaEngines(*profile);
}

// How many more are allowed, wherever they would go.
uint32_t MigLayout::Quota(const MigProfile& profile) const {
  const auto made = static_cast<uint32_t>(std::ranges::count(profile_ids_, profile.id));
  uint32_t quota = profile.max_instances - std::min(made, profile.max_instances);
  if (profile.compute_slices > 0)
    quota = std::min(quota, compute_slices_left_ / profile.compute_slices);
  if (TakesMediaEngines(profile)) quota = std::min(quota, media_engines_taken_ ? 0U : 1U);
  return quota;
}

bool MigLayout::Fits(const MigProfile& profile, const MigSpot& spot) const {
  return (memory_slices_ & Bits(spot)) == 0 && Quota(profile) > 0 &&
         std::ranges::count(profile.spots, spot) > 0;
}

uint32_t MigLayout::Room(const MigProfile& profile) const {
  uint64_t taken = memory_slices_;
  uint32_t open = 0;
  for (const MigSpot& spot : profile.spots) {
    if ((taken & Bits(spot)) != 0) continue;
    taken |= Bits(spot);
    ++open;
  }
  return std::min(open, Quota(profile));
}

uint32_t MigLayout::Options() const {
  uint32_t options = 0;
  for (const MigProfile& profile : catalog_->mig_profiles) {
    if (!IsVariant(profile)) options += Room(profile) * profile.compute_slices;
  }
  return options;
}

uint32_t MigLayout::OptionsAfter(const MigProfile& profile, const MigSpot& spot) const {
  MigLayout after = *this;
  after.Add(&profile, spot);
  return after.Options();
}

}  // namespace gpupart::slicing
