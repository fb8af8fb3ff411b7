#pragma once

#include <string>
#include <vector>

#include "gpupart/topology/device.h"

namespace gpupart {

// Notes what sysfs shows of the cases in which VFIO or the IOMMU driver refuses a function, whose
// ids and group are known. The rules are those of Linux's vfio_pci.c, vfio_iommu_type1.c, iommu.c
// and intel/iommu.c.
void DescribeVfioLimits(const std::string& root, std::vector<PciFunction>& functions);

}  // namespace gpupart
