#pragma once

#include <string>
#include <vector>

#include "device.h"
#include "gpupart/resources/kernel/kernel.h"

// A NIC's ports and the settings of its VFs, after mlx5.
namespace gpupart::sim {

// The RDMA devices and the MACs that its host driver shows.
void ShowPorts(Transaction& files, const Device& device);

// The address of a VF; empty if the interface has no such VF. ENODEV if there is no such interface.
absl::StatusOr<std::string> VfBehind(const Transaction& files, const std::string& interface,
                                     uint32_t number);

// None if it is not a NIC's VF.
VfConfig LoadVfSettings(const Transaction& files, const Device& vf);
// Returns 0 or an errno.
int ChangeVf(Transaction& files, const Device& vf, VfSetting setting, uint64_t value);
// The name of the operation that changes it.
std::string VfOperation(VfSetting setting);

// Adds a line for each setting that a new VF does not have.
void DescribeVfSettings(const Transaction& files, const std::string& name,
                        std::vector<std::string>& found);

}  // namespace gpupart::sim
