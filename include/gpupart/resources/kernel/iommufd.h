#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/unique_fd.h"

namespace gpupart {

// On a kernel without group nodes, this is the only way to keep VMs off functions on VFIO: it opens
// their device nodes and binds them to one iommufd. It gives EBUSY if anyone else has bound one, or
// another of their groups.
//
// The kernel resets a function when it is bound and when it is closed, so call this only in a
// helper. An unbind from VFIO waits until the descriptors are closed.
absl::StatusOr<std::vector<UniqueFd>> BindToIommufd(const std::string& root,
                                                    const std::vector<PciAddress>& functions);

}  // namespace gpupart
