// Compiles only if nvml_abi.h agrees with NVIDIA's header. See nvml_header_test.cc.

#include <type_traits>

#include "gpupart/resources/nvidia/nvml_abi.h"

// Without its extern "C", the header's functions can stand beside ours.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#undef __cplusplus
#include REAL_HEADER

namespace ours = gpupart::nvml;

template <typename Ours, typename Real>
constexpr bool kSameStruct = false;

// The same size and the same levels of pointer, and a struct only where the real one is its twin.
template <typename Ours, typename Real>
constexpr bool Matches() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Real>) {
    return Matches<std::remove_cv_t<std::remove_pointer_t<Ours>>,
                   std::remove_cv_t<std::remove_pointer_t<Real>>>();
  } else if constexpr (std::is_class_v<Ours> || std::is_class_v<Real>) {
    return kSameStruct<Ours, Real>;
  } else {
    return sizeof(Ours) == sizeof(Real) && std::is_pointer_v<Ours> == std::is_pointer_v<Real>;
  }
}

template <typename... Ours, typename... Real>
constexpr bool SameArguments(ours::Code (*)(Ours...), nvmlReturn_t (*)(Real...)) {
  return (Matches<Ours, Real>() && ...);
}

#define SAME_FUNCTION(name) static_assert(SameArguments(&ours::name, &::name), #name)
#define TWINS(mine, real) \
  template <>             \
  constexpr bool kSameStruct<ours::mine, real> = true
#define SAME_STRUCT(mine, real) \
  TWINS(mine, real);            \
  static_assert(sizeof(ours::mine) == sizeof(real) && alignof(ours::mine) == alignof(real))
#define SAME_FIELD(mine, field, real, real_field)                            \
  static_assert(offsetof(ours::mine, field) == offsetof(real, real_field) && \
                sizeof(ours::mine::field) == sizeof(static_cast<real*>(nullptr)->real_field))
#define SAME_VALUE(mine, real) \
  static_assert(static_cast<uint32_t>(ours::mine) == static_cast<uint32_t>(real))

SAME_STRUCT(DramEncryption, nvmlDramEncryptionInfo_t);
SAME_FIELD(DramEncryption, enabled, nvmlDramEncryptionInfo_t, encryptionState);
SAME_VALUE(kDramEncryptionVersion, nvmlDramEncryptionInfo_v1);
SAME_VALUE(kInforomVersionBufferSize, NVML_DEVICE_INFOROM_VERSION_BUFFER_SIZE);
SAME_VALUE(kCorrectedErrors, NVML_MEMORY_ERROR_TYPE_CORRECTED);
SAME_VALUE(kUncorrectedErrors, NVML_MEMORY_ERROR_TYPE_UNCORRECTED);
SAME_VALUE(kLifetimeCounter, NVML_AGGREGATE_ECC);

TWINS(OpaqueDevice, nvmlDevice_st);
TWINS(OpaqueGpuInstance, nvmlGpuInstance_st);
TWINS(OpaqueComputeInstance, nvmlComputeInstance_st);

SAME_STRUCT(PciInfo, nvmlPciInfo_t);
SAME_FIELD(PciInfo, domain, nvmlPciInfo_t, domain);
SAME_FIELD(PciInfo, bus, nvmlPciInfo_t, bus);
SAME_FIELD(PciInfo, device, nvmlPciInfo_t, device);

SAME_STRUCT(Memory, nvmlMemory_t);
SAME_FIELD(Memory, total, nvmlMemory_t, total);
SAME_FIELD(Memory, free, nvmlMemory_t, free);
SAME_FIELD(Memory, used, nvmlMemory_t, used);

SAME_STRUCT(ProcessInfo, nvmlProcessInfo_t);
SAME_FIELD(ProcessInfo, pid, nvmlProcessInfo_t, pid);
SAME_FIELD(ProcessInfo, used_memory, nvmlProcessInfo_t, usedGpuMemory);
SAME_FIELD(ProcessInfo, gpu_instance_id, nvmlProcessInfo_t, gpuInstanceId);
SAME_FIELD(ProcessInfo, compute_instance_id, nvmlProcessInfo_t, computeInstanceId);

SAME_STRUCT(Placement, nvmlGpuInstancePlacement_t);
SAME_FIELD(Placement, start, nvmlGpuInstancePlacement_t, start);
SAME_FIELD(Placement, size, nvmlGpuInstancePlacement_t, size);

SAME_STRUCT(GpuProfile, nvmlGpuInstanceProfileInfo_t);
SAME_FIELD(GpuProfile, id, nvmlGpuInstanceProfileInfo_t, id);
SAME_FIELD(GpuProfile, supports_p2p, nvmlGpuInstanceProfileInfo_t, isP2pSupported);
SAME_FIELD(GpuProfile, slice_count, nvmlGpuInstanceProfileInfo_t, sliceCount);
SAME_FIELD(GpuProfile, instance_count, nvmlGpuInstanceProfileInfo_t, instanceCount);
SAME_FIELD(GpuProfile, multiprocessors, nvmlGpuInstanceProfileInfo_t, multiprocessorCount);
SAME_FIELD(GpuProfile, memory_mib, nvmlGpuInstanceProfileInfo_t, memorySizeMB);

SAME_STRUCT(NamedGpuProfile, nvmlGpuInstanceProfileInfo_v2_t);
SAME_FIELD(NamedGpuProfile, version, nvmlGpuInstanceProfileInfo_v2_t, version);
SAME_FIELD(NamedGpuProfile, id, nvmlGpuInstanceProfileInfo_v2_t, id);
SAME_FIELD(NamedGpuProfile, supports_p2p, nvmlGpuInstanceProfileInfo_v2_t, isP2pSupported);
SAME_FIELD(NamedGpuProfile, slice_count, nvmlGpuInstanceProfileInfo_v2_t, sliceCount);
SAME_FIELD(NamedGpuProfile, instance_count, nvmlGpuInstanceProfileInfo_v2_t, instanceCount);
SAME_FIELD(NamedGpuProfile, multiprocessors, nvmlGpuInstanceProfileInfo_v2_t, multiprocessorCount);
SAME_FIELD(NamedGpuProfile, memory_mib, nvmlGpuInstanceProfileInfo_v2_t, memorySizeMB);
SAME_FIELD(NamedGpuProfile, name, nvmlGpuInstanceProfileInfo_v2_t, name);

SAME_STRUCT(GpuInstanceInfo, nvmlGpuInstanceInfo_t);
SAME_FIELD(GpuInstanceInfo, device, nvmlGpuInstanceInfo_t, device);
SAME_FIELD(GpuInstanceInfo, id, nvmlGpuInstanceInfo_t, id);
SAME_FIELD(GpuInstanceInfo, profile_id, nvmlGpuInstanceInfo_t, profileId);
SAME_FIELD(GpuInstanceInfo, placement, nvmlGpuInstanceInfo_t, placement);

SAME_STRUCT(ComputeProfile, nvmlComputeInstanceProfileInfo_t);
SAME_FIELD(ComputeProfile, id, nvmlComputeInstanceProfileInfo_t, id);
SAME_FIELD(ComputeProfile, slice_count, nvmlComputeInstanceProfileInfo_t, sliceCount);
SAME_FIELD(ComputeProfile, instance_count, nvmlComputeInstanceProfileInfo_t, instanceCount);
SAME_FIELD(ComputeProfile, multiprocessors, nvmlComputeInstanceProfileInfo_t, multiprocessorCount);

SAME_STRUCT(MixedMode, nvmlVgpuHeterogeneousMode_t);
SAME_FIELD(MixedMode, version, nvmlVgpuHeterogeneousMode_t, version);
SAME_FIELD(MixedMode, enabled, nvmlVgpuHeterogeneousMode_t, mode);

SAME_STRUCT(VgpuPlacementList, nvmlVgpuPlacementList_t);
SAME_FIELD(VgpuPlacementList, version, nvmlVgpuPlacementList_t, version);
SAME_FIELD(VgpuPlacementList, placement_size, nvmlVgpuPlacementList_t, placementSize);
SAME_FIELD(VgpuPlacementList, count, nvmlVgpuPlacementList_t, count);
SAME_FIELD(VgpuPlacementList, ids, nvmlVgpuPlacementList_t, placementIds);
SAME_FIELD(VgpuPlacementList, mode, nvmlVgpuPlacementList_t, mode);

SAME_STRUCT(VgpuPlacement, nvmlVgpuPlacementId_t);
SAME_FIELD(VgpuPlacement, version, nvmlVgpuPlacementId_t, version);
SAME_FIELD(VgpuPlacement, id, nvmlVgpuPlacementId_t, placementId);

SAME_STRUCT(SchedulerState, nvmlVgpuSchedulerGetState_t);
SAME_FIELD(SchedulerState, policy, nvmlVgpuSchedulerGetState_t, schedulerPolicy);
SAME_FIELD(SchedulerState, adaptive, nvmlVgpuSchedulerGetState_t, arrMode);
SAME_FIELD(SchedulerState, time_slice_ns, nvmlVgpuSchedulerGetState_t,
           schedulerParams.vgpuSchedData.timeslice);

SAME_STRUCT(SchedulerState, nvmlVgpuSchedulerSetState_t);
SAME_FIELD(SchedulerState, policy, nvmlVgpuSchedulerSetState_t, schedulerPolicy);
SAME_FIELD(SchedulerState, adaptive, nvmlVgpuSchedulerSetState_t, enableARRMode);
SAME_FIELD(SchedulerState, time_slice_ns, nvmlVgpuSchedulerSetState_t,
           schedulerParams.vgpuSchedData.timeslice);

SAME_STRUCT(SchedulerCapabilities, nvmlVgpuSchedulerCapabilities_t);
SAME_FIELD(SchedulerCapabilities, policies, nvmlVgpuSchedulerCapabilities_t, supportedSchedulers);
SAME_FIELD(SchedulerCapabilities, longest_slice_ns, nvmlVgpuSchedulerCapabilities_t, maxTimeslice);
SAME_FIELD(SchedulerCapabilities, shortest_slice_ns, nvmlVgpuSchedulerCapabilities_t, minTimeslice);

SAME_STRUCT(VgpuMetadata, nvmlVgpuMetadata_t);
SAME_FIELD(VgpuMetadata, version, nvmlVgpuMetadata_t, version);
SAME_FIELD(VgpuMetadata, host_driver, nvmlVgpuMetadata_t, hostDriverVersion);
SAME_FIELD(VgpuMetadata, opaque_size, nvmlVgpuMetadata_t, opaqueDataSize);
SAME_FIELD(VgpuMetadata, opaque, nvmlVgpuMetadata_t, opaqueData);

SAME_STRUCT(GpuMetadata, nvmlVgpuPgpuMetadata_t);
SAME_FIELD(GpuMetadata, version, nvmlVgpuPgpuMetadata_t, version);
SAME_FIELD(GpuMetadata, host_driver, nvmlVgpuPgpuMetadata_t, hostDriverVersion);
SAME_FIELD(GpuMetadata, opaque_size, nvmlVgpuPgpuMetadata_t, opaqueDataSize);
SAME_FIELD(GpuMetadata, opaque, nvmlVgpuPgpuMetadata_t, opaqueData);

SAME_STRUCT(Compatibility, nvmlVgpuPgpuCompatibility_t);
SAME_FIELD(Compatibility, moves, nvmlVgpuPgpuCompatibility_t, vgpuVmCompatibility);
SAME_FIELD(Compatibility, limits, nvmlVgpuPgpuCompatibility_t, compatibilityLimitCode);

SAME_VALUE(kSuccess, NVML_SUCCESS);
SAME_VALUE(kUninitialized, NVML_ERROR_UNINITIALIZED);
SAME_VALUE(kInvalidArgument, NVML_ERROR_INVALID_ARGUMENT);
SAME_VALUE(kNotSupported, NVML_ERROR_NOT_SUPPORTED);
SAME_VALUE(kNoPermission, NVML_ERROR_NO_PERMISSION);
SAME_VALUE(kNotFound, NVML_ERROR_NOT_FOUND);
SAME_VALUE(kInsufficientSize, NVML_ERROR_INSUFFICIENT_SIZE);
SAME_VALUE(kDriverNotLoaded, NVML_ERROR_DRIVER_NOT_LOADED);
SAME_VALUE(kInsufficientPower, NVML_ERROR_INSUFFICIENT_POWER);
SAME_VALUE(kIrqIssue, NVML_ERROR_IRQ_ISSUE);
SAME_VALUE(kVbiosVersionBufferSize, NVML_DEVICE_VBIOS_VERSION_BUFFER_SIZE);
SAME_VALUE(kGspVersionBufferSize, NVML_GSP_FIRMWARE_VERSION_BUF_SIZE);
SAME_VALUE(kTimeout, NVML_ERROR_TIMEOUT);
SAME_VALUE(kFunctionNotFound, NVML_ERROR_FUNCTION_NOT_FOUND);
SAME_VALUE(kGpuIsLost, NVML_ERROR_GPU_IS_LOST);
SAME_VALUE(kResetRequired, NVML_ERROR_RESET_REQUIRED);
SAME_VALUE(kDriverVersionMismatch, NVML_ERROR_LIB_RM_VERSION_MISMATCH);
SAME_VALUE(kInUse, NVML_ERROR_IN_USE);
SAME_VALUE(kInsufficientResources, NVML_ERROR_INSUFFICIENT_RESOURCES);
SAME_VALUE(kArgumentVersionMismatch, NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
SAME_VALUE(kUnknown, NVML_ERROR_UNKNOWN);
SAME_VALUE(kUuidBufferSize, NVML_DEVICE_UUID_V2_BUFFER_SIZE);
SAME_VALUE(kInitTolerateNoGpus, NVML_INIT_FLAG_NO_GPUS);
SAME_VALUE(kInitNoAttach, NVML_INIT_FLAG_NO_ATTACH);
SAME_VALUE(kGpuProfileIndexes, NVML_GPU_INSTANCE_PROFILE_COUNT);
SAME_VALUE(kComputeProfileIndexes, NVML_COMPUTE_INSTANCE_PROFILE_COUNT);
SAME_VALUE(kSharedEngines, NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED);
SAME_VALUE(kNoId, INVALID_GPU_INSTANCE_ID);
SAME_VALUE(kNoId, INVALID_GPU_INSTANCE_PROFILE_ID);
SAME_VALUE(kNamedGpuProfileVersion, nvmlGpuInstanceProfileInfo_v2);
SAME_VALUE(kVgpuNameBufferSize, NVML_VGPU_NAME_BUFFER_SIZE);
SAME_VALUE(kHostModeSriov, NVML_HOST_VGPU_MODE_SRIOV);
SAME_VALUE(kCapabilityMixedSizes, NVML_DEVICE_VGPU_CAP_HETEROGENEOUS_TIMESLICE_SIZES);
SAME_VALUE(kMixedModeVersion, nvmlVgpuHeterogeneousMode_v1);
SAME_VALUE(kVgpuPlacementListVersion, nvmlVgpuPlacementList_v2);
SAME_VALUE(kMixedPlacements, NVML_VGPU_PGPU_HETEROGENEOUS_MODE);
SAME_VALUE(kVgpuPlacementVersion, nvmlVgpuPlacementId_v1);
SAME_VALUE(kBestEffort, NVML_VGPU_SCHEDULER_POLICY_BEST_EFFORT);
SAME_VALUE(kEqualShare, NVML_VGPU_SCHEDULER_POLICY_EQUAL_SHARE);
SAME_VALUE(kFixedShare, NVML_VGPU_SCHEDULER_POLICY_FIXED_SHARE);
SAME_VALUE(kAdaptiveDefault, NVML_VGPU_SCHEDULER_ARR_DEFAULT);
SAME_VALUE(kAdaptiveOff, NVML_VGPU_SCHEDULER_ARR_DISABLE);
SAME_VALUE(kAdaptiveOn, NVML_VGPU_SCHEDULER_ARR_ENABLE);
SAME_VALUE(kMovesCold, NVML_VGPU_VM_COMPATIBILITY_COLD);
SAME_VALUE(kMovesLive, NVML_VGPU_VM_COMPATIBILITY_LIVE);
SAME_VALUE(kLimitHostDriver, NVML_VGPU_COMPATIBILITY_LIMIT_HOST_DRIVER);
SAME_VALUE(kLimitGuestDriver, NVML_VGPU_COMPATIBILITY_LIMIT_GUEST_DRIVER);
SAME_VALUE(kLimitGpu, NVML_VGPU_COMPATIBILITY_LIMIT_GPU);
