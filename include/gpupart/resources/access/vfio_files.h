#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/topology/slice.h"

// How a VM reaches a device on this kernel.
namespace gpupart {

struct VfioFiles {
  // Empty for a mediated device. A vGPU's VF stays on NVIDIA's own driver.
  std::string driver;
  // Absent on a kernel without group nodes.
  std::optional<std::string> group_node;
  // Empty on a kernel without iommufd.
  std::vector<std::string> device_nodes;
};

// Nothing if the function is not on VFIO, or the slice is not for a VM.
std::optional<VfioFiles> VfioFilesOf(const std::string& root, const PciAddress& function,
                                     std::optional<int> group);
std::optional<VfioFiles> VfioFilesOf(const std::string& root, const Slice& plan,
                                     const SliceAccess& access);

struct VfioSupport {
  bool lacks_groups = false;
  // Some driver offers mediated devices.
  bool mediates = false;
};
VfioSupport ReadVfioSupport(const std::string& root);

}  // namespace gpupart
