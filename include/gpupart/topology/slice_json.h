#pragma once

#include "gpupart/base/json.h"
#include "gpupart/topology/slice.h"

namespace gpupart {

// Part of the state file's format; see src/store/codec.cc.
GPUPART_JSON_ENUM(Scheduler::Policy, kFixedShare, "best_effort", "equal_share", "fixed_share")
GPUPART_JSON_ENUM(Slice::Kind, kVirtualFunction, "mig", "time_sliced_vgpu", "mig_backed_vgpu",
                  "virtual_function")
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MigSpot, profile_id, start, size)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Scheduler, policy, time_slice_ns)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GpuSetup, persistence_mode, mig_mode, enabled_vfs, vf_autoprobe,
                                   mixed_sizes, scheduler)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Slice, kind, type, memory_mib, mig, vgpu_type_id, mdev_uuid,
                                   vf_index, vf_count, scheduler, mixed_sizes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ContainerDevice, path, major, minor)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SliceAccess, vf, mediated, iommu_group, mig_uuid,
                                   container_devices)

}  // namespace gpupart
