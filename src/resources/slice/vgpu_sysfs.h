#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/topology/slice.h"

// A GPU's vGPUs in both of their forms: mediated devices, and NVIDIA's current_vgpu_type on a VF.
// Paths are without the root.
namespace gpupart {

// The VF that the slice sits on, if it has one and that exists.
std::optional<PciAddress> VfOf(const std::string& root, const PciAddress& gpu, const Slice& slice);

// Whether the driver has put up either interface on the function.
bool OffersVgpus(const std::string& root, const PciAddress& function);
// The types that the function offers as mediated devices. Their memory is not known.
std::vector<VgpuType> MdevTypesOf(const std::string& root, const PciAddress& function);

struct Vgpu {
  // The GPU or one of its VFs.
  PciAddress parent;
  std::optional<uint32_t> vf_index;
  // As VgpuType::id.
  std::string type_id;
  // Empty unless it is a mediated device.
  std::string mdev_uuid;

  // The folder with its iommu_group and NVIDIA's attributes.
  std::string Path() const;
};

std::vector<Vgpu> VgpusOf(const std::string& root, const PciAddress& gpu);
// Only one of the slice's own type, place and UUID.
std::optional<Vgpu> FindVgpu(const std::string& root, const PciAddress& gpu, const Slice& slice);
// Such as gpu_instance_id. Nothing if the driver does not tell.
std::optional<int64_t> VgpuNumber(const std::string& root, const Vgpu& vgpu, const char* attribute);

// Both do nothing if it is already so, and read their result back.
absl::StatusOr<Vgpu> CreateVgpu(Kernel& kernel, const PciAddress& gpu, const Slice& slice);
absl::Status RemoveVgpu(Kernel& kernel, const PciAddress& gpu, const Slice& slice);

}  // namespace gpupart
