#pragma once

#include <string>

#include "gpupart/topology/device.h"

namespace gpupart {

// What sysfs shows of the cases in which VFIO or the IOMMU driver refuses a device. The rules are
// those of Linux's vfio_pci.c, vfio_iommu_type1.c, iommu.c and intel/iommu.c.
class VfioLimits {
 public:
  explicit VfioLimits(const std::string& root);

  // Sets those fields of a function whose ids and group are known.
  void Describe(PciFunction& function) const;

 private:
  std::string root_;
  bool interrupts_are_refused_;
  bool denylist_applies_;
  bool any_iommu_keeps_direct_mappings_;
};

}  // namespace gpupart
