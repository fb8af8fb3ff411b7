#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpupart/allocator/slices.h"

// What each GPU can be cut into, whatever is on it now.
namespace gpupart::slicing {

// A profile or type on one GPU. It points into the SliceSupply.
struct Product {
  size_t unit = 0;
  const SliceableGpu* gpu = nullptr;
  Slice::Kind kind = Slice::Kind::kMig;
  // As it is shown.
  absl::string_view type;
  uint64_t memory_mib = 0;
  // For both kinds of MIG, and for both kinds of vGPU.
  const MigProfile* profile = nullptr;
  const VgpuType* vgpu = nullptr;
  // For plain SR-IOV.
  uint32_t vf_count = 0;
};

// All that the catalogs list, in order of unit. The request only selects the GPUs.
std::vector<Product> ProductsOf(const SliceSupply& supply, const SliceRequest& request = {});

// Whether a request may call it `name`.
bool IsNamed(const Product& product, absl::string_view name);

// Why the host never gives the product as it is set up; nothing if it does.
std::optional<absl::string_view> WhyNever(const SliceSupply& supply, const Product& product);

// Whether Fabric Manager must activate the GPU's partition for it.
bool NeedsPartition(const SliceSupply& supply, const Product& product);

// The id of the partition that the product needs, if it needs one.
absl::StatusOr<std::optional<uint32_t>> PartitionFor(const SliceSupply& supply,
                                                     const Product& product);

const PciAddress& AddressOf(const SliceSupply& supply, size_t unit);

// Whether the GPU has the address, the model and the NUMA node that the request names, if any.
bool IsWanted(const SliceSupply& supply, size_t unit, const SliceRequest& request);

}  // namespace gpupart::slicing
