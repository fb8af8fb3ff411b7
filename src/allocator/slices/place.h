#pragma once

#include <optional>
#include <string>
#include <vector>

#include "products.h"

// Picks the GPU and the place on it. Every product given here is one that the host offers.
namespace gpupart::slicing {

// How many requests for it its GPU can take now.
uint32_t FreeCount(const SliceSupply& supply, const Product& product,
                   const std::optional<Scheduler>& scheduler = {});

// The best place for one of `products`, which serve the request equally well.
std::optional<SliceChoice> Place(const SliceSupply& supply, const std::vector<Product>& products,
                                 const std::optional<Scheduler>& scheduler,
                                 std::optional<uint32_t> mig_start = {});

// The error for when Place finds nothing. It gives the cause on each GPU, for its first product.
absl::Status RefuseForNow(const SliceSupply& supply, const std::vector<Product>& products,
                          const std::optional<Scheduler>& scheduler, absl::string_view wanted);

// "L40S-12Q (12288 MiB)"
std::string Describe(const Product& product);

// What a refusal says was searched: this host, or its GPUs of the request's model.
std::string Scope(const SliceRequest& request);

// The two halves of ChooseSlice.
absl::StatusOr<SliceChoice> ChooseByName(const SliceSupply& supply, const SliceRequest& request);
absl::StatusOr<SliceChoice> ChooseByNeed(const SliceSupply& supply, const SliceRequest& request);

}  // namespace gpupart::slicing
