#include <absl/strings/str_join.h>

#include <algorithm>

#include "gpupart/base/text.h"
#include "place.h"
#include "room.h"

namespace gpupart::slicing {
namespace {

bool IsOfTheSortAsked(const Product& product, const SliceRequest& request) {
  return (product.kind == Slice::Kind::kMig) == (request.by == SliceRequest::By::kMigProfile);
}

absl::Status RefuseName(const SliceSupply& supply, std::vector<Product> products,
                        const SliceRequest& request) {
  std::erase_if(products,
                [&](const Product& product) { return WhyNever(supply, product).has_value(); });
  std::ranges::stable_sort(products, {}, &Product::memory_mib);
  std::vector<std::string> alike;
  std::vector<std::string> others;
  for (const Product& product : products) {
    std::vector<std::string>& names = IsOfTheSortAsked(product, request) ? alike : others;
    if (std::ranges::count(names, product.type) == 0) names.emplace_back(product.type);
  }
  const bool mig = request.by == SliceRequest::By::kMigProfile;
  std::string advice = "there are no slices, so ask for a whole GPU or use another host";
  if (!alike.empty()) {
    advice = absl::StrCat("the nearest is ", Nearest(request.type, alike),
                          ", of: ", absl::StrJoin(alike, ", "));
  } else if (!others.empty()) {
    advice = absl::StrCat(
        "there are only ",
        mig ? "vGPU types: " : "MIG profiles, for containers: ", absl::StrJoin(others, ", "));
  }
  return Error(Reason::kTypeNotOffered, "there is no ", mig ? "MIG profile " : "vGPU type ",
               Quote(request.type), " on ", Scope(request), "; ", advice);
}

absl::Status CheckStart(const Product& product, std::optional<uint32_t> start) {
  if (!start) return absl::OkStatus();
  if (product.profile == nullptr) {
    return Error(Reason::kInvalidRequest, product.type,
                 " is not backed by MIG, so it has no start; leave mig_start out");
  }
  std::vector<uint32_t> starts(product.profile->spots.size());
  std::ranges::transform(product.profile->spots, starts.begin(), &MigSpot::start);
  if (std::ranges::count(starts, *start) > 0) return absl::OkStatus();
  return Error(Reason::kTypeNotOffered, product.type, " cannot start at ", *start,
               "; ask for one of: ", absl::StrJoin(starts, ", "));
}

}  // namespace

absl::StatusOr<SliceChoice> ChooseByName(const SliceSupply& supply, const SliceRequest& request) {
  const std::vector<Product> products = ProductsOf(supply, request);
  std::vector<Product> offered;
  absl::Status barred;
  absl::Status unsuitable;
  for (const Product& product : products) {
    if (!IsOfTheSortAsked(product, request) || !IsNamed(product, request.type)) continue;
    if (const auto why = WhyNever(supply, product)) {
      barred.Update(
          Error(Reason::kTypeNotOffered, "this host cannot give ", product.type, ": ", *why));
      continue;
    }
    absl::Status suits = CheckScheduler(product, request.scheduler);
    suits.Update(CheckStart(product, request.mig_start));
    unsuitable.Update(suits);
    if (suits.ok()) offered.push_back(product);
  }
  if (offered.empty()) {
    RETURN_IF_ERROR(unsuitable);
    RETURN_IF_ERROR(barred);
    return RefuseName(supply, products, request);
  }
  if (auto choice = Place(supply, offered, request.scheduler, request.mig_start))
    return *std::move(choice);
  if (request.mig_start && Place(supply, offered, request.scheduler)) {
    return Error(Reason::kNoCapacity, "no room for ", Describe(offered.front()), " at start ",
                 *request.mig_start, " now; ask for another start, or leave it out");
  }
  return RefuseForNow(supply, offered, request.scheduler, Describe(offered.front()));
}

}  // namespace gpupart::slicing
