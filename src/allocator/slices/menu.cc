#include <absl/strings/str_cat.h>

#include <algorithm>

#include "gpupart/allocator/slice_menu.h"
#include "mig_layout.h"
#include "products.h"
#include "room.h"

namespace gpupart {
namespace {

// So large that rounding a share down never lets one more slice in.
constexpr uint64_t kWholeShare = 1'000'000;

// Sizes do not mix here even where the GPU would let them, since no sum says where they fit.
std::string FamilyOf(const Slice& draft) {
  if (draft.kind == Slice::Kind::kMig) return "mig";
  if (draft.kind == Slice::Kind::kMigBackedVgpu) return "mig-backed";
  if (draft.kind == Slice::Kind::kVirtualFunction) return "vf";
  if (draft.memory_mib == 0) return "type-" + draft.vgpu_type_id;
  return absl::StrCat(draft.mixed_sizes ? "mixed-" : "equal-", draft.memory_mib);
}

void AddMigPlaces(const slicing::Product& product, SlicePlace place, SliceMenu& menu) {
  const SliceCatalog& catalog = product.gpu->catalog;
  const MigProfile& profile = *product.profile;
  const auto take = [&](const std::string& name, uint64_t amount, uint64_t of) {
    if (amount == 0 || of == 0) return;
    place.takes[name] = amount;
    menu.budget[name] = of;
  };
  take("compute", profile.compute_slices, slicing::ComputeSlices(catalog));
  take("memory", product.memory_mib, slicing::TotalMemory(catalog));
  take("media", slicing::TakesMediaEngines(profile) ? 1 : 0, 1);
  // A quota is left out where the rest implies it, since schedulers allow few sums.
  const size_t implied = place.takes.contains("media") ? 1 : profile.spots.size();
  if (profile.max_instances < implied)
    take(absl::StrCat("profile-", profile.id), 1, profile.max_instances);
  if (product.vgpu != nullptr) {
    take("vfs", 1, catalog.vgpu_vfs);
    if (product.vgpu->max_instances < std::min<size_t>(profile.max_instances, implied))
      take("type-" + product.vgpu->id, 1, product.vgpu->max_instances);
  }

  for (const MigSpot& spot : profile.spots) {
    SlicePlace& added = menu.places.emplace_back(place);
    added.mig_start = spot.start;
    for (uint32_t index = spot.start; index < spot.start + spot.size; ++index) {
      const std::string name = absl::StrCat("memory-slice-", index);
      added.takes[name] = menu.budget[name] = 1;
    }
  }
}

// The types of one size count against each other's maximum, so the lowest holds for all.
void ShareOut(SliceMenu& menu) {
  std::map<std::string, uint32_t> most;
  for (const SlicePlace& place : menu.places) {
    uint32_t& lowest = most.emplace(place.family, place.most).first->second;
    lowest = std::min(lowest, place.most);
  }
  for (SlicePlace& place : menu.places) {
    if (place.mig_start) continue;
    place.most = most[place.family];
    place.takes["share"] = kWholeShare / place.most;
    menu.budget["share"] = kWholeShare;
  }
}

}  // namespace

std::vector<SliceMenu> SliceMenus(SliceSupply supply) {
  for (auto& [unit, gpu] : supply.gpus) gpu.slices.clear();
  std::map<size_t, SliceMenu> by_unit;
  for (const slicing::Product& product : slicing::ProductsOf(supply)) {
    const Slice draft = slicing::Draft(supply, product, std::nullopt);
    const uint32_t most = slicing::RoomFor(supply, product, draft).count;
    if (most == 0 || slicing::WhyNever(supply, product)) continue;
    SliceMenu& menu = by_unit[product.unit];
    menu.gpu = slicing::AddressOf(supply, product.unit);
    if (product.gpu->obstacle) {
      menu.obstacle = product.gpu->obstacle->detail;
    } else if (const auto partition = slicing::PartitionFor(supply, product); !partition.ok()) {
      menu.obstacle = std::string(partition.status().message());
    }
    SlicePlace place{draft.kind, draft.type, draft.memory_mib, FamilyOf(draft), std::nullopt, most};
    if (product.profile != nullptr) {
      AddMigPlaces(product, std::move(place), menu);
    } else {
      menu.places.push_back(std::move(place));
    }
  }
  std::vector<SliceMenu> menus;
  for (auto& [unit, menu] : by_unit) {
    ShareOut(menu);
    menus.push_back(std::move(menu));
  }
  return menus;
}

}  // namespace gpupart
