#pragma once

#include <cstddef>
#include <cstdint>

// The part of libnvidia-ml.so.1's C interface that gpupart uses. The library is loaded at run time.
namespace gpupart::nvml {

inline constexpr char kLibrary[] = "libnvidia-ml.so.1";
inline constexpr uint32_t kUuidBufferSize = 96;
inline constexpr uint32_t kVbiosVersionBufferSize = 32;
inline constexpr uint32_t kGspVersionBufferSize = 64;
inline constexpr uint32_t kInitTolerateNoGpus = 1;
inline constexpr uint32_t kInitNoAttach = 2;

enum Code : int32_t {
  kSuccess = 0,
  kUninitialized = 1,
  kInvalidArgument = 2,
  kNotSupported = 3,
  kNoPermission = 4,
  kNotFound = 6,
  kInsufficientSize = 7,
  kInsufficientPower = 8,
  kDriverNotLoaded = 9,
  kTimeout = 10,
  kIrqIssue = 11,
  kFunctionNotFound = 13,
  kGpuIsLost = 15,
  kResetRequired = 16,
  kDriverVersionMismatch = 18,
  kInUse = 19,
  kInsufficientResources = 23,
  kArgumentVersionMismatch = 25,
  kUnknown = 999,
};

using Device = struct OpaqueDevice*;
using GpuInstance = struct OpaqueGpuInstance*;
using ComputeInstance = struct OpaqueComputeInstance*;

constexpr uint32_t VersionWord(size_t size, uint32_t number) {
  return static_cast<uint32_t>(size) | number << 24;
}

inline constexpr uint32_t kInforomVersionBufferSize = 16;
inline constexpr uint32_t kCorrectedErrors = 0;
inline constexpr uint32_t kUncorrectedErrors = 1;
inline constexpr uint32_t kLifetimeCounter = 1;

struct DramEncryption {
  uint32_t version;
  uint32_t enabled;
};
inline constexpr uint32_t kDramEncryptionVersion = VersionWord(sizeof(DramEncryption), 1);
static_assert(kDramEncryptionVersion == 0x01000008);

struct Memory {
  uint64_t total;
  uint64_t free;
  uint64_t used;
};
static_assert(sizeof(Memory) == 24);

struct PciInfo {
  char short_bus_id[16];
  uint32_t domain;
  uint32_t bus;
  uint32_t device;
  uint32_t ids[2];
  char bus_id[32];
};
static_assert(sizeof(PciInfo) == 68);

struct ProcessInfo {
  uint32_t pid;
  uint64_t used_memory;
  uint32_t gpu_instance_id;
  uint32_t compute_instance_id;
};
static_assert(sizeof(ProcessInfo) == 24);

// MIG. A profile is asked for by its index; every other call takes the id in the answer.

inline constexpr uint32_t kGpuProfileIndexes = 17;
inline constexpr uint32_t kComputeProfileIndexes = 8;
inline constexpr uint32_t kSharedEngines = 0;
// In place of the id of an instance or a profile.
inline constexpr uint32_t kNoId = 0xffffffff;

struct Placement {
  uint32_t start;
  uint32_t size;
};
static_assert(sizeof(Placement) == 8);

struct GpuProfile {
  uint32_t id;
  uint32_t supports_p2p;
  uint32_t slice_count;
  uint32_t instance_count;
  uint32_t multiprocessors;
  uint32_t engines[5];
  uint64_t memory_mib;
};
static_assert(sizeof(GpuProfile) == 48);

struct NamedGpuProfile {
  uint32_t version;
  uint32_t id;
  uint32_t supports_p2p;
  uint32_t slice_count;
  uint32_t instance_count;
  uint32_t multiprocessors;
  uint32_t engines[5];
  uint64_t memory_mib;
  char name[96];
};
inline constexpr uint32_t kNamedGpuProfileVersion = VersionWord(sizeof(NamedGpuProfile), 2);
static_assert(kNamedGpuProfileVersion == 0x02000098);

struct GpuInstanceInfo {
  Device device;
  uint32_t id;
  uint32_t profile_id;
  Placement placement;
};
static_assert(sizeof(GpuInstanceInfo) == 24);

struct ComputeProfile {
  uint32_t id;
  uint32_t slice_count;
  uint32_t instance_count;
  uint32_t multiprocessors;
  uint32_t engines[5];
};
static_assert(sizeof(ComputeProfile) == 36);

// vGPU. Types and instances are numbers.

inline constexpr uint32_t kVgpuNameBufferSize = 64;
inline constexpr uint32_t kHostModeSriov = 1;
inline constexpr uint32_t kCapabilityMixedSizes = 2;

struct MixedMode {
  uint32_t version;
  uint32_t enabled;
};
inline constexpr uint32_t kMixedModeVersion = VersionWord(sizeof(MixedMode), 1);
static_assert(kMixedModeVersion == 0x01000008);

struct VgpuPlacementList {
  uint32_t version;
  uint32_t placement_size;
  uint32_t count;
  uint32_t* ids;
  uint32_t mode;
};
inline constexpr uint32_t kVgpuPlacementListVersion = VersionWord(sizeof(VgpuPlacementList), 2);
inline constexpr uint32_t kMixedPlacements = 0;
static_assert(kVgpuPlacementListVersion == 0x02000020);

struct VgpuPlacement {
  uint32_t version;
  uint32_t id;
};
inline constexpr uint32_t kVgpuPlacementVersion = VersionWord(sizeof(VgpuPlacement), 1);
static_assert(kVgpuPlacementVersion == 0x01000008);

inline constexpr uint32_t kBestEffort = 1;
inline constexpr uint32_t kEqualShare = 2;
inline constexpr uint32_t kFixedShare = 3;
inline constexpr uint32_t kAdaptiveDefault = 0;
inline constexpr uint32_t kAdaptiveOff = 1;
inline constexpr uint32_t kAdaptiveOn = 2;

// For reading and for setting. The time slice has this place only with adaptive round robin off.
struct SchedulerState {
  uint32_t policy;
  uint32_t adaptive;
  uint32_t time_slice_ns;
  uint32_t adaptive_parameter;
};
static_assert(sizeof(SchedulerState) == 16);

struct SchedulerCapabilities {
  uint32_t policies[3];
  uint32_t longest_slice_ns;
  uint32_t shortest_slice_ns;
  uint32_t adaptive_limits[5];
};
static_assert(sizeof(SchedulerCapabilities) == 40);

// The opaque data of these two runs on past the end of the struct.
struct VgpuMetadata {
  uint32_t version;
  uint32_t revision;
  uint32_t guest_info_state;
  char guest_driver[80];
  char host_driver[80];
  uint32_t unused[8];
  uint32_t opaque_size;
  char opaque[4];
};
static_assert(sizeof(VgpuMetadata) == 212);

struct GpuMetadata {
  uint32_t version;
  uint32_t revision;
  char host_driver[80];
  uint32_t unused[8];
  uint32_t opaque_size;
  char opaque[4];
};
static_assert(sizeof(GpuMetadata) == 128);

inline constexpr uint32_t kMovesCold = 1;
inline constexpr uint32_t kMovesLive = 8;
inline constexpr uint32_t kLimitHostDriver = 1;
inline constexpr uint32_t kLimitGuestDriver = 2;
inline constexpr uint32_t kLimitGpu = 4;

struct Compatibility {
  uint32_t moves;
  uint32_t limits;
};
static_assert(sizeof(Compatibility) == 8);

// Declared for their types and for the stand-in library; nothing links against them.
extern "C" {
Code nvmlInitWithFlags(uint32_t flags);
Code nvmlShutdown();
Code nvmlDeviceGetCount_v2(uint32_t* count);
Code nvmlDeviceGetHandleByIndex_v2(uint32_t index, Device* device);
Code nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, Device* device);
Code nvmlDeviceGetUUID(Device device, char* uuid, uint32_t length);
Code nvmlDeviceGetVbiosVersion(Device device, char* version, uint32_t length);
Code nvmlDeviceGetGspFirmwareVersion(Device device, char* version);
Code nvmlDeviceGetModuleId(Device device, uint32_t* module_id);
Code nvmlDeviceGetNvLinkState(Device device, uint32_t link, uint32_t* active);
Code nvmlDeviceGetNvLinkRemotePciInfo_v2(Device device, uint32_t link, PciInfo* remote);
Code nvmlDeviceGetRemappedRows(Device device, uint32_t* corrected, uint32_t* uncorrected,
                               uint32_t* pending, uint32_t* failed);
Code nvmlDeviceGetInforomImageVersion(Device device, char* version, uint32_t length);
Code nvmlDeviceGetEccMode(Device device, uint32_t* current, uint32_t* pending);
Code nvmlDeviceSetEccMode(Device device, uint32_t enabled);
Code nvmlDeviceGetTotalEccErrors(Device device, uint32_t kind, uint32_t counter, uint64_t* count);
Code nvmlDeviceGetDramEncryptionMode(Device device, DramEncryption* current,
                                     DramEncryption* pending);
Code nvmlDeviceSetDramEncryptionMode(Device device, const DramEncryption* mode);
Code nvmlDeviceGetPersistenceMode(Device device, uint32_t* enabled);
Code nvmlDeviceSetPersistenceMode(Device device, uint32_t enabled);
Code nvmlDeviceGetMemoryInfo(Device device, Memory* memory);
Code nvmlDeviceGetComputeRunningProcesses_v3(Device device, uint32_t* count,
                                             ProcessInfo* processes);

Code nvmlDeviceGetMigMode(Device device, uint32_t* current, uint32_t* pending);
Code nvmlDeviceSetMigMode(Device device, uint32_t mode, Code* activation);
Code nvmlDeviceGetGpuInstanceProfileInfo(Device device, uint32_t index, GpuProfile* profile);
Code nvmlDeviceGetGpuInstanceProfileInfoV(Device device, uint32_t index, NamedGpuProfile* profile);
Code nvmlDeviceGetGpuInstancePossiblePlacements_v2(Device device, uint32_t profile_id,
                                                   Placement* placements, uint32_t* count);
Code nvmlDeviceCreateGpuInstanceWithPlacement(Device device, uint32_t profile_id,
                                              const Placement* placement, GpuInstance* instance);
Code nvmlDeviceGetGpuInstances(Device device, uint32_t profile_id, GpuInstance* instances,
                               uint32_t* count);
Code nvmlGpuInstanceGetInfo(GpuInstance instance, GpuInstanceInfo* info);
Code nvmlGpuInstanceDestroy(GpuInstance instance);
Code nvmlGpuInstanceGetComputeInstanceProfileInfo(GpuInstance instance, uint32_t index,
                                                  uint32_t engines, ComputeProfile* profile);
Code nvmlGpuInstanceCreateComputeInstance(GpuInstance instance, uint32_t profile_id,
                                          ComputeInstance* compute);
Code nvmlGpuInstanceGetComputeInstances(GpuInstance instance, uint32_t profile_id,
                                        ComputeInstance* computes, uint32_t* count);
Code nvmlComputeInstanceDestroy(ComputeInstance compute);
Code nvmlDeviceGetMaxMigDeviceCount(Device device, uint32_t* count);
Code nvmlDeviceGetMigDeviceHandleByIndex(Device device, uint32_t index, Device* mig_device);
Code nvmlDeviceGetGpuInstanceId(Device mig_device, uint32_t* id);
Code nvmlDeviceGetComputeInstanceId(Device mig_device, uint32_t* id);

Code nvmlDeviceGetHostVgpuMode(Device device, uint32_t* mode);
Code nvmlDeviceGetVgpuCapabilities(Device device, uint32_t capability, uint32_t* result);
Code nvmlDeviceGetSupportedVgpus(Device device, uint32_t* count, uint32_t* types);
Code nvmlVgpuTypeGetName(uint32_t type, char* name, uint32_t* size);
Code nvmlVgpuTypeGetFramebufferSize(uint32_t type, uint64_t* bytes);
Code nvmlVgpuTypeGetGpuInstanceProfileId(uint32_t type, uint32_t* profile_id);
Code nvmlVgpuTypeGetMaxInstances(Device device, uint32_t type, uint32_t* count);
Code nvmlDeviceGetVgpuTypeSupportedPlacements(Device device, uint32_t type,
                                              VgpuPlacementList* list);
Code nvmlDeviceGetVgpuHeterogeneousMode(Device device, MixedMode* mode);
Code nvmlDeviceSetVgpuHeterogeneousMode(Device device, const MixedMode* mode);
Code nvmlDeviceGetVgpuSchedulerCapabilities(Device device, SchedulerCapabilities* capabilities);
Code nvmlDeviceGetVgpuSchedulerState(Device device, SchedulerState* state);
Code nvmlDeviceSetVgpuSchedulerState(Device device, SchedulerState* state);
Code nvmlDeviceGetActiveVgpus(Device device, uint32_t* count, uint32_t* vgpus);
Code nvmlVgpuInstanceGetMdevUUID(uint32_t vgpu, char* uuid, uint32_t size);
Code nvmlVgpuInstanceGetGpuInstanceId(uint32_t vgpu, uint32_t* id);
Code nvmlVgpuInstanceGetPlacementId(uint32_t vgpu, VgpuPlacement* placement);
Code nvmlVgpuInstanceGetMetadata(uint32_t vgpu, VgpuMetadata* metadata, uint32_t* size);
Code nvmlDeviceGetVgpuMetadata(Device device, GpuMetadata* metadata, uint32_t* size);
Code nvmlGetVgpuCompatibility(VgpuMetadata* vgpu, GpuMetadata* gpu, Compatibility* result);
}

}  // namespace gpupart::nvml
