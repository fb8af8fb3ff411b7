#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"

// Reads of /sys and /proc under a root. None of them takes a device's lock, so they return even
// while an unbind or reset of that device hangs.
namespace gpupart {

// /sys/bus/pci/devices/<address>, without the root.
std::string DevicePath(const PciAddress& address);

std::vector<PciAddress> ListPciAddresses(const std::string& root);

// Empty if the function has no driver, is being unbound, or is gone.
std::string BoundDriver(const std::string& root, const PciAddress& address);

// Whether the driver of its maker's GPUs or NICs is not loaded, or is still taking its devices.
bool VendorDriverIsNotReady(const std::string& root, const PciAddress& address);

// /dev/vfio/<group>, whether or not it exists.
std::string VfioGroupNode(int group);

// The files in /dev/vfio/devices of the function or mediated device with this sysfs folder. A
// kernel without iommufd has none.
std::vector<std::string> VfioDeviceNodes(const std::string& root, const std::string& folder);

// Whether the kernel was built without VFIO's group nodes. False until VFIO is loaded.
bool LacksVfioGroups(const std::string& root);

// Changes whenever the function is bound anew, or the node of its VFIO group is made or given away.
std::string BindingStamp(const std::string& root, const PciAddress& address, int group);

// Nothing without a real IOMMU.
std::optional<int> IommuGroupOf(const std::string& root, const PciAddress& address);

// A physical function's VFs, by number. Read from links, since sriov_numvfs takes the lock.
std::optional<PciAddress> VfOf(const std::string& root, const PciAddress& physical, uint32_t index);
std::vector<PciAddress> VfsOf(const std::string& root, const PciAddress& physical);

// The enabled and usable reset methods in order; nothing if the kernel does not list them.
std::optional<std::vector<std::string>> ResetMethodsOf(const std::string& root,
                                                       const PciAddress& address);

// The folder that has an entry for each network interface of the function, ending in a slash.
std::optional<std::string> InterfaceFolderOf(const std::string& root, const PciAddress& address);

// The interfaces that have a route, or an IPv6 address beyond their link; nothing if that cannot be
// told. IPv4 addresses cannot be listed without a lock that a driver can hold: see holders.h.
using RoutedInterfaces = std::optional<std::set<std::string>>;
RoutedInterfaces FindRoutedInterfaces(const std::string& root);

struct NetworkUse {
  std::vector<std::string> interfaces;
  // As PciFunction::network_use. Where routes are unknown, being up counts.
  std::string use;
};
NetworkUse NetworkUseOf(const std::string& root, const PciAddress& address,
                        const RoutedInterfaces& routed);

// Whether a kernel module's parameter is there and true.
bool ParameterIsOn(const std::string& root, const char* module, const char* name);

// Changes at every boot; empty if it cannot be read.
std::string BootId(const std::string& root);

}  // namespace gpupart
