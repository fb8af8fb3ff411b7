#include "gpupart/resources/kernel/iommufd.h"

#include <fcntl.h>
#include <linux/vfio.h>
#include <sys/ioctl.h>

#include <cerrno>
#include <cstdint>

#include "gpupart/base/files.h"
#include "gpupart/base/status.h"
#include "gpupart/resources/kernel/sysfs.h"

namespace gpupart {
namespace {

// VFIO_DEVICE_BIND_IOMMUFD, which the headers before Linux 6.6 lack.
constexpr unsigned kBindIommufd = _IO(VFIO_TYPE, VFIO_BASE + 18);
struct BindRequest {
  uint32_t size = sizeof(BindRequest);
  uint32_t flags = 0;
  int32_t iommufd = -1;
  uint32_t device_id = 0;
};

}  // namespace

absl::StatusOr<std::vector<UniqueFd>> BindToIommufd(const std::string& root,
                                                    const std::vector<PciAddress>& functions) {
  std::vector<UniqueFd> devices;
  if (functions.empty()) return devices;
  // Each device keeps a reference of its own to it.
  ASSIGN_OR_RETURN(const UniqueFd iommufd, OpenFile(root + "/dev/iommu", O_RDWR));
  for (const PciAddress& function : functions) {
    const std::string doing = "bind " + function.ToString() + " to iommufd";
    const std::vector<std::string> nodes = VfioDeviceNodes(root, DevicePath(function));
    if (nodes.empty()) return ErrnoError(ENOENT, doing);
    ASSIGN_OR_RETURN(devices.emplace_back(), OpenFile(root + nodes.front(), O_RDWR));
    BindRequest request{.iommufd = iommufd.get()};
    if (ioctl(devices.back().get(), kBindIommufd, &request) == 0) continue;
    // The kernel gives the first for the device itself, and the second for another of its group.
    return ErrnoError(errno == EINVAL || errno == EPERM ? EBUSY : errno, doing);
  }
  return devices;
}

}  // namespace gpupart
