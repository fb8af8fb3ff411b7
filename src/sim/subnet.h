#pragma once

#include <set>
#include <string>
#include <vector>

#include "device.h"
#include "gpupart/topology/network.h"

// The subnet manager's partitions, as the host's ports see them.
namespace gpupart::sim {

// As Machine::Pkeys.
std::set<Pkey> PkeysOf(const Transaction& files, const Device& nic);
// Adds a line if it is in any.
void DescribePkeys(const Transaction& files, const std::string& host_name,
                   const FunctionDescription& nic, std::vector<std::string>& found);
// Records a violation if a VM that has the device would reach several partitions.
void CheckPkeysForVm(Transaction& files, const Device& device, const std::string& tenant);

}  // namespace gpupart::sim
