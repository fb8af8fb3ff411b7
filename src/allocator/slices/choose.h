#pragma once

#include <string>

#include "gpupart/allocator/slices.h"

// The two halves of ChooseSlice.
namespace gpupart::slicing {

absl::StatusOr<SliceChoice> ChooseByName(const SliceSupply& supply, const SliceRequest& request);
absl::StatusOr<SliceChoice> ChooseByNeed(const SliceSupply& supply, const SliceRequest& request);

// What a refusal says was searched: this host, or its GPUs of the request's model.
std::string Scope(const SliceRequest& request);

}  // namespace gpupart::slicing
