#pragma once

#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/base/unique_fd.h"

namespace gpupart::lab {

// Takes devices as a VMM does: finds each group viable, joins them in one container, maps memory
// for DMA, opens each device, and reads its vendor id through VFIO. They are held until the
// descriptors are closed. An error names the step and keeps errno.
absl::StatusOr<std::vector<UniqueFd>> OpenVfioDevices(const std::vector<PciAddress>& devices);

// The same through iommufd and the devices' own nodes.
absl::StatusOr<std::vector<UniqueFd>> OpenThroughIommufd(const std::vector<PciAddress>& devices);

}  // namespace gpupart::lab
