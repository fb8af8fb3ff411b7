#pragma once

#include <memory>
#include <string>
#include <vector>

#include "gpupart/backend/fabric_manager.h"
#include "gpupart/backend/helper_locks.h"
#include "gpupart/backend/helper_process.h"
#include "gpupart/backend/holders.h"
#include "gpupart/backend/kernel.h"
#include "gpupart/backend/nvml.h"
#include "gpupart/backend/vfio.h"

namespace gpupart {

struct HardwareOptions {
  HelperCommand helper;
  std::string lock_folder;
  FabricEndpoint fabric;
  // The file name or path of NVML; empty turns it off.
  std::string nvml_library;
  bool prefer_bus_reset = true;
  Milliseconds device_limit = std::chrono::seconds(90);
  Milliseconds nvml_limit = std::chrono::seconds(60);
  Milliseconds fabric_limit = std::chrono::seconds(30);
};

// Open VFIO groups. While they are open, no VM has their devices and none can get them.
using GroupHold = std::vector<UniqueFd>;

// The daemon's way to the hardware. Each method runs the function of the same purpose in vfio.h,
// nvml.h, holders.h or fabric_manager.h in a helper process, under a time limit, and with the locks
// of what it acts on. Past the limit a device call gives kHardwareHung, and a Fabric Manager call
// kFabricUnavailable. Thread-safe.
class Hardware {
 public:
  static absl::StatusOr<std::unique_ptr<Hardware>> Start(std::unique_ptr<Kernel> kernel,
                                                         HardwareOptions options);

  Kernel& kernel() { return *kernel_; }
  const std::string& root() const { return kernel_->root(); }
  const HardwareOptions& options() const { return options_; }

  // Whether a helper, perhaps an earlier daemon's, is acting on the function.
  bool IsBusy(const PciAddress& address) const;
  absl::Status WaitUntilIdle(const std::vector<VfioFunction>& functions);

  // Opens the groups of those functions that are on VFIO. kDeviceHeld names who else has one.
  absl::StatusOr<GroupHold> HoldGroups(const std::vector<VfioFunction>& functions);
  absl::StatusOr<HolderMap> FindHolders(const std::vector<PciAddress>& functions);

  absl::StatusOr<HostSetup> ReadSetup(const PciAddress& address);
  absl::Status Bind(const std::vector<VfioFunction>& functions);
  absl::Status Restore(const std::vector<VfioFunction>& functions, const GroupHold& hold);
  absl::StatusOr<std::vector<std::string>> Reset(const std::vector<VfioFunction>& functions,
                                                 const GroupHold& hold);
  absl::Status SuppressResets(const std::vector<VfioFunction>& functions);

  absl::StatusOr<NvmlReport> QueryGpu(const PciAddress& gpu);
  absl::Status SetPersistence(const PciAddress& gpu, bool enabled);

  absl::StatusOr<FabricListing> ListPartitions();
  // Returns once no helper, not even an earlier daemon's, is changing the partition.
  absl::Status WaitForPartition(uint32_t id);
  absl::Status SetPartitionActive(uint32_t id, bool active);
  absl::Status RestorePartitions(const std::vector<uint32_t>& ids);

 private:
  struct Job;

  Hardware(std::unique_ptr<Kernel> kernel, HardwareOptions options,
           std::unique_ptr<HelperClient> helper);

  template <typename Result, typename... Arguments>
  Result Run(const Job& job, const Arguments&... arguments);
  Job DeviceJob(const char* name, const std::vector<VfioFunction>& functions,
                const GroupHold* hold = nullptr) const;
  Job NvmlJob(const char* name, const PciAddress& gpu) const;
  Job FabricJob(const char* name) const;

  const std::unique_ptr<Kernel> kernel_;
  const HardwareOptions options_;
  const HelperLocks locks_;
  const std::unique_ptr<HelperClient> helper_;
};

// The helper's side of Hardware: runs one request and returns the reply.
std::string RunHardwareJob(Kernel& kernel, const std::string& request);

}  // namespace gpupart
