#include "gpupart/allocator/slices.h"

#include <algorithm>

#include "gpupart/base/text.h"
#include "mig_layout.h"
#include "place.h"
#include "room.h"

namespace gpupart {
namespace {

using slicing::Product;

bool Makes(const Product& product, const Slice& slice) {
  if (product.kind != slice.kind) return false;
  if (product.vgpu != nullptr && product.vgpu->id != slice.vgpu_type_id) return false;
  if (product.profile != nullptr && (!slice.mig || slice.mig->profile_id != product.profile->id))
    return false;
  return slicing::IsNamed(product, slice.type);
}

absl::Status CheckDriverAllows(const Product& product, const Slice& slice) {
  const SliceCatalog& catalog = product.gpu->catalog;
  const uint32_t vfs = slicing::VfsFor(product, slice);
  if (slice.vf_count > catalog.plain_vfs || (slice.vf_index ? *slice.vf_index >= vfs : vfs > 0)) {
    return Error(Reason::kTypeNotOffered, "its VFs are not what they were");
  }
  if (slice.mixed_sizes && !catalog.mixed_sizes) {
    return Error(Reason::kTypeNotOffered, "its driver has no mixed-size mode");
  }
  if (slice.mig && std::ranges::count(product.profile->spots, *slice.mig) == 0) {
    return Error(Reason::kTypeNotOffered, "its driver has no placement at ", slice.mig->start);
  }
  return slicing::CheckScheduler(product, slice.scheduler);
}

absl::Status CheckPlace(const SliceSupply& supply, size_t unit, const Slice& slice) {
  const std::vector<Product> products = slicing::ProductsOf(supply);
  const auto product = std::ranges::find_if(
      products, [&](const Product& known) { return known.unit == unit && Makes(known, slice); });
  if (product == products.end())
    return Error(Reason::kTypeNotOffered, "its driver does not offer it");
  if (const auto why = slicing::WhyNever(supply, *product))
    return Error(Reason::kTypeNotOffered, *why);
  RETURN_IF_ERROR(CheckDriverAllows(*product, slice));

  const SliceableGpu& gpu = *product->gpu;
  if (gpu.obstacle && gpu.obstacle->kind != Obstacle::kCordoned) {
    return Error(gpu.obstacle->kind == Obstacle::kHeld ? Reason::kDeviceHeld : Reason::kNoCapacity,
                 "it is ", *gpu.obstacle);
  }
  const slicing::Room room = slicing::RoomFor(supply, *product, slice);
  if (room.count == 0) return Error(Reason::kNoCapacity, slicing::DescribeLimit(*product, room));
  if ((slice.mig &&
       !slicing::MigLayout(gpu.catalog, gpu.slices).Fits(*product->profile, *slice.mig)) ||
      (slice.vf_index && !slicing::VfIsFree(gpu, *slice.vf_index))) {
    return Error(Reason::kNoCapacity, "another slice has its place");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<SliceChoice> ChooseSlice(const SliceSupply& supply, const SliceRequest& request) {
  return request.by == SliceRequest::By::kNeed ? slicing::ChooseByNeed(supply, request)
                                               : slicing::ChooseByName(supply, request);
}

absl::Status CheckSliceFits(const SliceSupply& supply, size_t unit, const Slice& slice) {
  absl::Status status = CheckPlace(supply, unit, slice);
  if (status.ok()) return status;
  return Error(ReasonOf(status), slice.type, " cannot be made again on ",
               slicing::AddressOf(supply, unit), ": ", status);
}

std::vector<SliceOffer> OfferedSlices(const SliceSupply& supply) {
  std::vector<Product> products = slicing::ProductsOf(supply);
  std::erase_if(products, [&](const Product& product) {
    return slicing::WhyNever(supply, product).has_value();
  });
  std::map<std::pair<Slice::Kind, absl::string_view>, SliceOffer> by_name;
  for (const Product& product : products) {
    by_name.try_emplace({product.kind, product.type},
                        SliceOffer{product.kind, std::string(product.type), product.memory_mib});
  }
  for (const Product& product : products) {
    const uint32_t free = slicing::FreeCount(supply, product);
    const auto add = [&](absl::string_view name) {
      const auto entry = by_name.find({product.kind, name});
      if (entry == by_name.end()) return;
      entry->second.free += free;
      entry->second.memory_mib = std::min(entry->second.memory_mib, product.memory_mib);
    };
    add(product.type);
    if (product.kind != Slice::Kind::kMig) continue;
    for (const std::string& alias : product.profile->names) {
      if (alias != product.type) add(alias);
    }
  }
  std::vector<SliceOffer> offers;
  offers.reserve(by_name.size());
  for (auto& [name, offer] : by_name) offers.push_back(std::move(offer));
  std::ranges::stable_sort(
      offers, {}, [](const SliceOffer& offer) { return std::pair(offer.kind, offer.memory_mib); });
  return offers;
}

Isolation IsolationOf(Slice::Kind kind) {
  const bool mig = kind == Slice::Kind::kMig || kind == Slice::Kind::kMigBackedVgpu;
  return mig ? Isolation::kHardwareSlice : Isolation::kTimeShared;
}

}  // namespace gpupart
