#pragma once

#include <map>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/resources/kernel/kernel.h"

namespace gpupart {

// Only functions that have a holder appear.
using HolderMap = std::map<PciAddress, std::vector<Holder>>;

// Who has these functions open, through VFIO or their host drivers. The host's network holds a NIC
// that has an IPv4 address. The daemon's own helpers count, except on the VFIO groups that they
// hold for it. It can block on a driver, so call it only in a helper process.
HolderMap FindFunctionHolders(Kernel& kernel, const std::vector<PciAddress>& functions);

// nvidia-persistenced lets go when persistence mode is turned off.
bool IsPersistenceDaemon(const Holder& holder);

bool HoldsThroughVfio(const Holder& holder);

// "qemu-system-x86 (pid 4242, through /dev/vfio/12)", for the first few.
std::string DescribeHolders(const std::vector<Holder>& holders);
// The same for Error, with the first as the details "holder" and "holder_pid".
Mention MentionOf(const std::vector<Holder>& holders);

// The kDeviceHeld for something that a VM has.
absl::Status HeldBy(const std::string& subject, const std::vector<Holder>& holders);

}  // namespace gpupart
