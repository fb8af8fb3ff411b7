#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/fields.h"
#include "gpupart/base/pci_address.h"

// Parts of a GPU: what a GPU can be cut into, how it is cut now, and one part.
namespace gpupart {

// Weakest first.
enum class Isolation { kTimeShared, kHardwareSlice, kDedicatedGpu };

// A GPU instance's place. `size` counts memory slices, not the "g" of the profile's name.
struct MigSpot {
  // NVML's id, which is not its index.
  uint32_t profile_id = 0;
  uint32_t start = 0;
  uint32_t size = 0;

  friend auto operator<=>(const MigSpot&, const MigSpot&) = default;
  GPUPART_FIELDS(profile_id, start, size)
};

struct MigProfile {
  // Such as "3g.40gb". The first is shown; drivers differ, so a request may use any.
  std::vector<std::string> names;
  uint32_t id = 0;
  uint32_t compute_slices = 0;
  uint64_t memory_mib = 0;
  uint32_t max_instances = 0;
  std::vector<MigSpot> spots;
  GPUPART_FIELDS(names, id, compute_slices, memory_mib, max_instances, spots)
};

struct VgpuType {
  // As the driver has it, such as "NVIDIA L40S-12Q".
  std::string name;
  // What sysfs calls it: NVIDIA's decimal id, or another driver's folder name.
  std::string id;
  // 0 if the driver does not say.
  uint64_t memory_mib = 0;
  // On one GPU: with one size on it, and in mixed-size mode.
  uint32_t max_instances = 0;
  uint32_t max_instances_mixed = 0;
  // For a MIG-backed type.
  std::optional<uint32_t> mig_profile_id;
  GPUPART_FIELDS(name, id, memory_mib, max_instances, max_instances_mixed, mig_profile_id)
};

struct Scheduler {
  enum class Policy { kBestEffort, kEqualShare, kFixedShare };

  Policy policy = Policy::kBestEffort;
  // If absent, the driver's default.
  std::optional<uint32_t> time_slice_ns;

  friend bool operator==(const Scheduler&, const Scheduler&) = default;
  GPUPART_FIELDS(policy, time_slice_ns)
};

struct SchedulerLimits {
  std::vector<Scheduler::Policy> policies;
  uint32_t shortest_slice_ns = 0;
  uint32_t longest_slice_ns = 0;
  GPUPART_FIELDS(policies, shortest_slice_ns, longest_slice_ns)
};

// What a GPU can be cut into under its present driver.
struct SliceCatalog {
  // 0 if the driver does not say.
  uint64_t memory_mib = 0;
  std::vector<MigProfile> mig_profiles;
  std::vector<VgpuType> vgpu_types;
  // How many VFs carry vGPUs, one each. 0 where vGPUs are mediated devices of the GPU itself.
  uint32_t vgpu_vfs = 0;
  bool mixed_sizes = false;
  // Absent if the scheduler cannot be set.
  std::optional<SchedulerLimits> scheduler;
  // For AMD and Intel: the VFs that exist, or else the most that sriov_numvfs can make.
  uint32_t plain_vfs = 0;
  GPUPART_FIELDS(memory_mib, mig_profiles, vgpu_types, vgpu_vfs, mixed_sizes, scheduler, plain_vfs)
};

// The settings that all slices of a GPU have in common.
struct GpuSetup {
  bool persistence_mode = false;
  bool mig_mode = false;
  uint32_t enabled_vfs = 0;
  bool vf_autoprobe = true;
  bool mixed_sizes = false;
  std::optional<Scheduler> scheduler;
  GPUPART_FIELDS(persistence_mode, mig_mode, enabled_vfs, vf_autoprobe, mixed_sizes, scheduler)
};

// A GPU as it was just seen.
struct GpuSharing {
  SliceCatalog catalog;
  GpuSetup setup;
  // What exists on it, whoever made it.
  std::vector<MigSpot> mig_instances;
  // The indexes of the VFs that carry a vGPU, or for plain SR-IOV are on a driver.
  std::vector<uint32_t> used_vfs;
  // Those of the GPU itself and of its VFs.
  std::vector<std::string> mdev_uuids;
  GPUPART_FIELDS(catalog, setup, mig_instances, used_vfs, mdev_uuids)
};

// One part of a GPU as it was planned: all that is needed to make it, find it and remove it.
struct Slice {
  enum class Kind { kMig, kTimeSlicedVgpu, kMigBackedVgpu, kVirtualFunction };

  Kind kind = Kind::kMig;
  // The profile or type as it is shown.
  std::string type;
  uint64_t memory_mib = 0;
  // For both kinds of MIG.
  std::optional<MigSpot> mig;
  // For both kinds of vGPU: VgpuType::id, and the UUID to use if it is a mediated device.
  std::string vgpu_type_id;
  std::string mdev_uuid;
  // The N of the link virtfnN, for a slice that sits on a VF.
  std::optional<uint32_t> vf_index;
  // For plain SR-IOV: how many VFs to make if the GPU has none.
  uint32_t vf_count = 0;
  // For a time-sliced vGPU. Both hold for the whole GPU.
  std::optional<Scheduler> scheduler;
  bool mixed_sizes = false;
  GPUPART_FIELDS(kind, type, memory_mib, mig, vgpu_type_id, mdev_uuid, vf_index, vf_count,
                 scheduler, mixed_sizes)
};

// A device file that a container needs.
struct ContainerDevice {
  std::string path;
  uint32_t major = 0;
  uint32_t minor = 0;
  GPUPART_FIELDS(path, major, minor)
};

// How a slice that exists is reached. It holds for one boot.
struct SliceAccess {
  std::optional<PciAddress> vf;
  // The VM takes Slice::mdev_uuid rather than the VF.
  bool mediated = false;
  // What a VM opens; absent for a bare MIG slice.
  std::optional<int> iommu_group;
  // For a bare MIG slice.
  std::string mig_uuid;
  std::vector<ContainerDevice> container_devices;
  GPUPART_FIELDS(vf, mediated, iommu_group, mig_uuid, container_devices)
};

}  // namespace gpupart
