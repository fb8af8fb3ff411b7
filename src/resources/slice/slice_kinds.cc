#include "gpupart/resources/slice/slice_kinds.h"

#include <absl/strings/str_replace.h>

#include "gpupart/base/files.h"
#include "gpupart/base/text.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/topology/device.h"
#include "resources/nvidia/driver_text.h"
#include "vgpu_sysfs.h"

namespace gpupart {
namespace {

// FindGpuSlice puts the GPU's node first and the compute instance's last.
bool ComputeInstanceIsPresent(const std::string& root, const std::vector<ContainerDevice>& nodes) {
  if (nodes.empty()) return false;
  const std::string folder = MigCapabilities(root, nodes.front().minor);
  // Today's drivers number them so that this is the place to look first.
  constexpr uint32_t kFirstMinor = 3;
  constexpr uint32_t kMinorsPerGpu = 135;
  constexpr uint32_t kMinorsPerInstance = 9;
  const uint32_t offset = (nodes.back().minor - kFirstMinor) % kMinorsPerGpu;
  if (CapabilityMinor(absl::StrCat(folder, "/gi", offset / kMinorsPerInstance, "/ci",
                                   offset % kMinorsPerInstance - 1)) == nodes.back().minor)
    return true;
  for (const std::string& instance : ListDirectory(folder)) {
    for (const std::string& compute : ListDirectory(absl::StrCat(folder, "/", instance))) {
      if (CapabilityMinor(absl::StrCat(folder, "/", instance, "/", compute)) == nodes.back().minor)
        return true;
    }
  }
  return false;
}

}  // namespace

bool SliceIsPresent(const std::string& root, const PciAddress& gpu, const Slice& slice,
                    const SliceAccess& access) {
  if (slice.kind == Slice::Kind::kMig)
    return ComputeInstanceIsPresent(root, access.container_devices);
  if (!access.iommu_group || VfOf(root, gpu, slice) != access.vf) return false;
  const Vgpu place{.parent = access.vf.value_or(gpu),
                   .mdev_uuid = access.mediated ? slice.mdev_uuid : ""};
  if (slice.kind == Slice::Kind::kVirtualFunction && !IsVfioDriver(BoundDriver(root, place.parent)))
    return false;
  // Reading current_vgpu_type would call into the driver. VFIO's nodes come with the vGPU.
  const std::string group = absl::StrCat(*access.iommu_group);
  return LinkName(root + place.Path() + "/iommu_group") == group &&
         (PathExists(root + VfioGroupNode(*access.iommu_group)) ||
          !VfioDeviceNodes(root, place.Path()).empty());
}

std::string VfioFolderOf(const Slice& slice, const SliceAccess& access) {
  if (access.mediated) return "/sys/bus/mdev/devices/" + slice.mdev_uuid;
  return access.vf ? DevicePath(*access.vf) : "";
}

std::string DriverVersion(const std::string& root, const PciAddress& gpu) {
  const std::string module = absl::StrReplaceAll(BoundDriver(root, gpu), {{"-", "_"}});
  if (module.empty()) return "";
  return Printable(
      ReadAttribute(absl::StrCat(root, "/sys/module/", module, "/version")).value_or(""));
}

}  // namespace gpupart
