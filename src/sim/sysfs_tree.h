#pragma once

#include <string>
#include <vector>

#include "config_space.h"
#include "device.h"

// The files that show a device or a driver. Whether a change is allowed is decided elsewhere.
namespace gpupart::sim {

// With no driver.
void AddDevice(Transaction& files, const Device& device, const Surroundings& surroundings);
void RemoveDevice(Transaction& files, const Device& device);

void AddDriver(Transaction& files, const std::string& driver);
void ShowResetMethods(Transaction& files, const Device& device,
                      const std::vector<std::string>& methods);

// All but its available_instances.
void AddMdevType(Transaction& files, const Device& parent, const std::string& type,
                 const std::string& name);

// Makes the links between the two, and all that the driver offers, such as device files.
void AttachDriver(Transaction& files, const Device& device, const std::string& driver);
// An unbind removes the links at once, and the rest when the device is no longer in use.
void RemoveDriverLinks(Transaction& files, const Device& device, const std::string& driver);
void RemoveDriverFiles(Transaction& files, const Device& device, const std::string& driver);

// The lowest number above `after` that no IOMMU group has.
uint32_t UnusedGroup(const Transaction& files, uint32_t after);
void JoinGroup(Transaction& files, const std::string& name, const std::string& path,
               uint32_t group);
// The group goes with its last member.
void LeaveGroup(Transaction& files, const Device& device);
void RemoveGroupNode(Transaction& files, const std::string& group);

// The node in /dev/vfio/devices of the function or mediated device at `path`, if the kernel has
// iommufd. It gets the lowest free number.
void AddDeviceNode(Transaction& files, const std::string& path);
bool IsDeviceNodeOpen(const Transaction& files, const std::string& path);
void RemoveDeviceNode(Transaction& files, const std::string& path);

}  // namespace gpupart::sim
