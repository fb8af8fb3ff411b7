#include "gpupart/resources/access/vfio_files.h"

#include <utility>

#include "gpupart/base/files.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/resources/slice/slice_kinds.h"
#include "gpupart/topology/topology.h"

namespace gpupart {
namespace {

VfioFiles VfioFilesIn(const std::string& root, const std::string& folder, std::optional<int> group,
                      std::string driver) {
  VfioFiles files{.driver = std::move(driver), .device_nodes = VfioDeviceNodes(root, folder)};
  if (group && !LacksVfioGroups(root)) files.group_node = VfioGroupNode(*group);
  return files;
}

}  // namespace

std::optional<VfioFiles> VfioFilesOf(const std::string& root, const PciAddress& function,
                                     std::optional<int> group) {
  std::string driver = BoundDriver(root, function);
  if (!IsVfioDriver(driver)) return std::nullopt;
  return VfioFilesIn(root, DevicePath(function), group, std::move(driver));
}

std::optional<VfioFiles> VfioFilesOf(const std::string& root, const Slice& plan,
                                     const SliceAccess& access) {
  if (!access.iommu_group) return std::nullopt;
  return VfioFilesIn(root, VfioFolderOf(plan, access), access.iommu_group,
                     access.vf && !access.mediated ? BoundDriver(root, *access.vf) : "");
}

VfioSupport ReadVfioSupport(const std::string& root) {
  return {LacksVfioGroups(root), !ListDirectory(root + "/sys/class/mdev_bus").empty()};
}

}  // namespace gpupart
