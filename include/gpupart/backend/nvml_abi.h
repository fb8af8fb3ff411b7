#pragma once

#include <cstdint>

// The part of libnvidia-ml.so.1's C interface that gpupart uses. The library is loaded at run time.
namespace gpupart::nvml {

inline constexpr char kLibrary[] = "libnvidia-ml.so.1";
inline constexpr uint32_t kUuidBufferSize = 96;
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
  kDriverNotLoaded = 9,
  kTimeout = 10,
  kGpuIsLost = 15,
  kResetRequired = 16,
  kDriverVersionMismatch = 18,
  kInUse = 19,
  kUnknown = 999,
};

using Device = struct OpaqueDevice*;

// Declared for their types and for the stand-in library; nothing links against them.
extern "C" {
Code nvmlInitWithFlags(uint32_t flags);
Code nvmlShutdown();
Code nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, Device* device);
Code nvmlDeviceGetUUID(Device device, char* uuid, uint32_t length);
Code nvmlDeviceGetModuleId(Device device, uint32_t* module_id);
Code nvmlDeviceGetPersistenceMode(Device device, uint32_t* enabled);
Code nvmlDeviceSetPersistenceMode(Device device, uint32_t enabled);
}

}  // namespace gpupart::nvml
