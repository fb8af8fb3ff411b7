#pragma once

#include <cstddef>
#include <cstdint>

// The part of libnvfm.so.1's C interface that gpupart uses. NVIDIA's headers are proprietary, so
// the layout is declared here and the library is loaded at run time.
namespace gpupart::nvfm {

inline constexpr char kLibrary[] = "libnvfm.so.1";
inline constexpr uint32_t kMaxGpus = 16;
inline constexpr uint32_t kMaxPartitions = 64;

// Releases keep adding codes, so others must be tolerated.
enum Code : int32_t {
  kSuccess = 0,
  kBadParameter = -1,
  kGenericError = -2,
  kNotSupported = -3,
  kUninitialized = -4,
  kTimeout = -5,
  kVersionMismatch = -6,
  kInUse = -7,
  kNotConfigured = -8,
  kConnectionNotValid = -9,
  kNvlinkError = -10,
  kPartitionIdInUse = -17,
  kPartitionIdNotInUse = -18,
  kNotReady = -22,
};

enum AddressType : uint32_t { kInet = 1, kUnix = 2, kVsock = 3 };

constexpr uint32_t VersionWord(size_t size, uint32_t number) {
  return static_cast<uint32_t>(size) | number << 24;
}

// Version 1 ends before `address_type`.
struct ConnectParams {
  uint32_t version;
  char address[256];
  uint32_t timeout_ms;
  uint32_t address_is_unix_socket;
  AddressType address_type;
};
inline constexpr uint32_t kConnectParamsV1 = VersionWord(offsetof(ConnectParams, address_type), 1);
inline constexpr uint32_t kConnectParamsV2 = VersionWord(sizeof(ConnectParams), 2);
static_assert(sizeof(ConnectParams) == 272);
static_assert(kConnectParamsV1 == 0x0100010C && kConnectParamsV2 == 0x02000110);

struct GpuInfo {
  uint32_t physical_id;
  char uuid[80];
  char pci_bus_id[32];
  uint32_t nvlinks_available;
  uint32_t max_nvlinks;
  uint32_t nvlink_line_rate_mbps;
};
static_assert(sizeof(GpuInfo) == 128);

struct PartitionInfo {
  uint32_t id;
  uint32_t is_active;
  uint32_t gpu_count;
  GpuInfo gpus[kMaxGpus];
};
static_assert(sizeof(PartitionInfo) == 2060);

struct PartitionList {
  uint32_t version;
  uint32_t count;
  uint32_t max_count;
  PartitionInfo partitions[kMaxPartitions];
};
// NVIDIA names this struct v2, but its version word carries 1.
inline constexpr uint32_t kPartitionListVersion = VersionWord(sizeof(PartitionList), 1);
static_assert(sizeof(PartitionList) == 131852 && kPartitionListVersion == 0x0102030C);

struct ActivatedList {
  uint32_t version;
  uint32_t count;
  uint32_t ids[kMaxPartitions];
};
inline constexpr uint32_t kActivatedListVersion = VersionWord(sizeof(ActivatedList), 1);
static_assert(sizeof(ActivatedList) == 264 && kActivatedListVersion == 0x01000108);

struct PciDevice {
  uint32_t domain;
  uint32_t bus;
  uint32_t device;
  uint32_t function;
};
static_assert(sizeof(PciDevice) == 16);

using Handle = void*;

// Declared for their types and for the stand-in library; nothing links against them.
extern "C" {
Code fmLibInit();
Code fmLibShutdown();
Code fmConnect(ConnectParams* params, Handle* handle);
Code fmDisconnect(Handle handle);
Code fmGetSupportedFabricPartitions(Handle handle, PartitionList* list);
Code fmActivateFabricPartition(Handle handle, uint32_t id);
Code fmActivateFabricPartitionWithVFs(Handle handle, uint32_t id, PciDevice* vfs, uint32_t count);
Code fmDeactivateFabricPartition(Handle handle, uint32_t id);
Code fmSetActivatedFabricPartitions(Handle handle, ActivatedList* list);
}

}  // namespace gpupart::nvfm
