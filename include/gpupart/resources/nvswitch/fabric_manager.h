#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/fields.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/resources/kernel/kernel.h"

// Fabric Manager through libnvfm. Each call connects afresh, which survives its restarts. The
// library has no timeouts, so call these only in a helper process.
namespace gpupart {

struct FabricEndpoint {
  // The file name or path of libnvfm; empty turns Fabric Manager off.
  std::string library;
  // unix:PATH, IPV4, IPV4:PORT or vsock:CID:PORT.
  std::string address;
  GPUPART_FIELDS(library, address)
};

// Refuses an address that libnvfm would not understand.
absl::Status ValidateFabricAddress(const std::string& address);

// Whether the address is a unix socket or the loopback interface.
bool IsLocalFabricAddress(const std::string& address);

struct FabricGpu {
  uint32_t module_id = 0;
  // Fabric Manager gives these two only before Hopper.
  std::optional<PciAddress> address;
  std::string uuid;
  GPUPART_FIELDS(module_id, address, uuid)
};

struct FabricPartition {
  uint32_t id = 0;
  bool active = false;
  std::vector<FabricGpu> gpus;
  GPUPART_FIELDS(id, active, gpus)
};

struct FabricListing {
  // It is reachable but will not list: it is starting, or it is in restart mode and waits for the
  // active set. Its return codes do not tell the two apart.
  std::optional<std::string> refusal;
  // In order of id.
  std::vector<FabricPartition> partitions;
  GPUPART_FIELDS(refusal, partitions)
};

// kFabricUnavailable if it cannot be reached, kFabricWrongMode if it is not in shared mode.
absl::StatusOr<FabricListing> ListFabricPartitions(const FabricEndpoint& endpoint);

// The result says only what Fabric Manager answered. Whether it took effect is for the list to say.
// An NVLink error on activation is kHardwareFailed. In vGPU mode an activation needs `vfs`: one of
// each GPU, in the partition's order.
absl::Status SetFabricPartitionActive(const FabricEndpoint& endpoint, uint32_t id, bool active,
                                      const std::vector<PciAddress>& vfs = {});

// Ends restart mode. Routing is kept for `ids` alone.
absl::Status RestoreFabricPartitions(const FabricEndpoint& endpoint,
                                     const std::vector<uint32_t>& ids);

// Such as 595.45.04. The library has no call for it, so this runs Fabric Manager's program.
absl::StatusOr<std::string> ReadFabricManagerVersion(Kernel& kernel, const std::string& program);

}  // namespace gpupart
