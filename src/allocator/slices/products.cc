#include "products.h"

#include <absl/strings/match.h>

#include <algorithm>

#include "../placement.h"

namespace gpupart::slicing {
namespace {

using Kind = Slice::Kind;

constexpr char kVirtualFunctionType[] = "VF";

absl::string_view WithoutVendor(absl::string_view name) {
  for (const absl::string_view prefix : {"NVIDIA ", "GRID "}) {
    if (absl::StartsWithIgnoreCase(name, prefix)) name.remove_prefix(prefix.size());
  }
  return name;
}

// The count cannot change under a VF that is in use.
uint32_t VfCount(const SliceableGpu& gpu, const SharingPolicy& policy) {
  if (!gpu.slices.empty() && gpu.slices.front().vf_count > 0) return gpu.slices.front().vf_count;
  const uint32_t most = gpu.catalog.plain_vfs;
  return policy.gpu_vfs == 0 ? most : std::min(policy.gpu_vfs, most);
}

void AddProducts(size_t unit, const SliceableGpu& gpu, const SharingPolicy& policy,
                 std::vector<Product>& products) {
  const SliceCatalog& catalog = gpu.catalog;
  for (const MigProfile& profile : catalog.mig_profiles) {
    if (profile.names.empty() || profile.spots.empty() || profile.max_instances == 0) continue;
    products.push_back(
        {unit, &gpu, Kind::kMig, profile.names.front(), profile.memory_mib, &profile});
  }
  for (const VgpuType& type : catalog.vgpu_types) {
    Product product = {unit,
                       &gpu,
                       Kind::kTimeSlicedVgpu,
                       WithoutVendor(type.name.empty() ? type.id : type.name),
                       type.memory_mib,
                       nullptr,
                       &type};
    if (type.mig_profile_id) {
      const auto profile =
          std::ranges::find(catalog.mig_profiles, *type.mig_profile_id, &MigProfile::id);
      if (profile == catalog.mig_profiles.end()) continue;
      product.kind = Kind::kMigBackedVgpu;
      product.profile = &*profile;
    }
    if (type.max_instances > 0) products.push_back(product);
  }
  if (catalog.plain_vfs > 0) {
    const uint32_t count = VfCount(gpu, policy);
    products.push_back({unit, &gpu, Kind::kVirtualFunction, kVirtualFunctionType,
                        catalog.memory_mib / count, nullptr, nullptr, count});
  }
}

}  // namespace

const PciAddress& AddressOf(const SliceSupply& supply, size_t unit) {
  return supply.whole.topology->units().at(unit).gpus.at(0);
}

bool IsWanted(const SliceSupply& supply, size_t unit, const SliceRequest& request) {
  if (request.gpu && request.gpu != AddressOf(supply, unit)) return false;
  if (request.model.empty() && !request.numa_node) return true;
  const Device& gpu = supply.whole.topology->At(AddressOf(supply, unit));
  return (request.model.empty() || MatchesModel(gpu, request.model)) &&
         IsOnNode(gpu, request.numa_node);
}

std::vector<Product> ProductsOf(const SliceSupply& supply, const SliceRequest& request) {
  std::vector<Product> products;
  for (const auto& [unit, gpu] : supply.gpus) {
    if (IsWanted(supply, unit, request)) AddProducts(unit, gpu, supply.policy, products);
  }
  return products;
}

bool IsNamed(const Product& product, absl::string_view name) {
  if (product.kind == Kind::kMig) {
    return std::ranges::any_of(product.profile->names, [&](const std::string& known) {
      return absl::EqualsIgnoreCase(known, name);
    });
  }
  return absl::EqualsIgnoreCase(product.type, WithoutVendor(name)) ||
         (product.vgpu != nullptr && absl::EqualsIgnoreCase(product.vgpu->id, name));
}

std::optional<absl::string_view> WhyNever(const SliceSupply& supply, const Product& product) {
  const Topology& topology = *supply.whole.topology;
  const Unit& unit = topology.units().at(product.unit);
  for (const Blocker& blocker : unit.blockers) {
    if (blocker.cause == Blocker::kReserved || blocker.cause == Blocker::kBootConsole ||
        (blocker.cause == Blocker::kNoIommu && product.kind != Kind::kMig)) {
      return blocker.message;
    }
  }
  if (!unit.on_board) return std::nullopt;
  if (topology.fabric_mode() == FabricMode::kWholeBoard) {
    return "in whole_board mode the board goes to one VM; choose another fabric mode to share its "
           "GPUs";
  }
  if (product.kind == Kind::kTimeSlicedVgpu && !topology.vgpu_fabric()) {
    return "on an NVSwitch board a time-sliced vGPU needs Fabric Manager in vGPU mode; ask for a "
           "MIG-backed type";
  }
  return std::nullopt;
}

bool NeedsPartition(const SliceSupply& supply, const Product& product) {
  const Topology& topology = *supply.whole.topology;
  return product.kind == Kind::kTimeSlicedVgpu && topology.vgpu_fabric() &&
         topology.units().at(product.unit).on_board;
}

absl::StatusOr<std::optional<uint32_t>> PartitionFor(const SliceSupply& supply,
                                                     const Product& product) {
  if (!NeedsPartition(supply, product)) return std::optional<uint32_t>();
  RETURN_IF_ERROR(supply.whole.fabric);
  const PciAddress& gpu = AddressOf(supply, product.unit);
  for (const Partition& partition : supply.whole.partitions) {
    if (partition.Mapped() && partition.gpus.size() == 1 && partition.gpus.front() == gpu) {
      return std::optional(partition.id);
    }
  }
  return Error(Reason::kModuleMapUnknown, "no partition is known to hold ", gpu,
               " alone; let NVML report its module id, or set fabric.module_map in the config");
}

}  // namespace gpupart::slicing
