#pragma once

#include <set>
#include <string>
#include <vector>

#include "device.h"
#include "gpupart/resources/nvswitch/nvfm_abi.h"
#include "gpupart/sim/machine.h"

// The NVSwitch board and the Fabric Manager that runs it.
namespace gpupart::sim {

void StartFabricManager(Transaction& files, FabricManagerState state);
FabricManagerState FabricManagerStateOf(const Transaction& files);

std::set<uint32_t> ActivePartitionIds(const Transaction& files);
// Those that are present, in address order.
std::vector<PciAddress> GpusOfPartition(const HostDescription& host, uint32_t id);

// Fabric Manager's calls, once it has accepted the connection.
nvfm::Code ListPartitions(const Transaction& files, const HostDescription& host,
                          nvfm::PartitionList& list);
// `vfs` is absent for the plain call.
nvfm::Code Activate(Transaction& files, const HostDescription& host, uint32_t id,
                    const std::optional<std::vector<PciAddress>>& vfs);
nvfm::Code Deactivate(Transaction& files, const HostDescription& host, uint32_t id);
nvfm::Code SetActivated(Transaction& files, const HostDescription& host,
                        const std::set<uint32_t>& ids);

// A change by someone else: it is never a violation, and needs no running Fabric Manager.
absl::Status ForcePartition(Transaction& files, const HostDescription& host, uint32_t id,
                            bool active);

// Whether it is an NVSwitch or part of the management bridge, and the host depends on it.
bool IsFabricPartInUse(const Transaction& files, const Device& device);

// Records what is wrong with the fabric for a VM that starts on these devices.
void CheckFabricForVm(Transaction& files, const HostDescription& host,
                      const std::vector<Device>& devices);
// The same for one on the time-sliced vGPU of this VF, and for a GPU that enters MIG mode.
void CheckFabricForVgpu(Transaction& files, const std::string& gpu, const std::string& vf);
void CheckFabricForMig(Transaction& files, const Device& gpu);

}  // namespace gpupart::sim
