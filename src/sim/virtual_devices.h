#pragma once

#include <string>
#include <vector>

#include "device.h"

// SR-IOV virtual functions and mediated devices. An int result is 0 or the kernel's errno.
namespace gpupart::sim {

// Gives a physical function that has no VFs the `listed` ones, which exist, and then new ones up to
// `count`. Returns the new ones, which have no driver.
std::vector<Device> EnableVfs(Transaction& files, const Device& physical, uint32_t count,
                              const std::vector<Device>& listed = {});
std::vector<Device> VfsOf(const Transaction& files, const Device& physical);
std::vector<std::string> VfNamesOf(const Transaction& files, const Device& physical);
// None of them may have a driver.
void DisableVfs(Transaction& files, const Device& physical);

int CreateMdev(Transaction& files, const Device& parent, const std::string& type,
               const std::string& uuid);
int RemoveMdev(Transaction& files, const Device& parent, const std::string& uuid);
std::vector<std::string> MdevsOf(const Transaction& files, const Device& parent);

}  // namespace gpupart::sim
