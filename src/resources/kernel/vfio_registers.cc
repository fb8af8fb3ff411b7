#include "vfio_registers.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <endian.h>
#include <fcntl.h>
#include <linux/vfio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <sstream>

#include "gpupart/base/files.h"
#include "gpupart/base/status.h"
#include "gpupart/base/unique_fd.h"
#include "gpupart/resources/kernel/iommufd.h"
#include "gpupart/resources/kernel/sysfs.h"

namespace gpupart {
namespace {

// A group can be opened only once, so the descriptor that holds it has to serve.
int DescriptorOfNode(const std::string& node) {
  struct stat wanted {};
  if (stat(node.c_str(), &wanted) != 0 || !S_ISCHR(wanted.st_mode)) return -1;
  for (const std::string& name : ListDirectory("/proc/self/fd")) {
    struct stat open {};
    int fd = -1;
    if (absl::SimpleAtoi(name, &fd) && fstat(fd, &open) == 0 && open.st_dev == wanted.st_dev &&
        open.st_ino == wanted.st_ino)
      return fd;
  }
  return -1;
}

uint64_t SizeOfBar0(const std::string& device) {
  std::istringstream first_line(ReadAttribute(device + "/resource").value_or(""));
  uint64_t start = 0;
  uint64_t end = 0;
  first_line >> std::hex >> start >> end;
  return end == 0 ? 0 : end - start + 1;
}

struct OpenDevice {
  OpenDevice() = default;
  OpenDevice(const OpenDevice&) = delete;
  OpenDevice& operator=(const OpenDevice&) = delete;
  // The group stays open, and must be as it was.
  ~OpenDevice() {
    device.reset();
    if (group >= 0) ioctl(group, VFIO_GROUP_UNSET_CONTAINER);
  }

  UniqueFd container;
  int group = -1;
  UniqueFd device;
};

absl::Status OpenThroughGroup(const std::string& root, const PciAddress& address,
                              const std::string& doing, OpenDevice& open) {
  const int group =
      DescriptorOfNode(root + VfioGroupNode(IommuGroupOf(root, address).value_or(-1)));
  if (group < 0) return ErrnoError(EBADF, doing);
  ASSIGN_OR_RETURN(open.container, OpenFile(root + "/dev/vfio/vfio", O_RDWR));
  // A helper that was killed may have left its own.
  ioctl(group, VFIO_GROUP_UNSET_CONTAINER);
  const int container = open.container.get();
  if (ioctl(group, VFIO_GROUP_SET_CONTAINER, &container) != 0) return ErrnoError(errno, doing);
  open.group = group;
  if (ioctl(container, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU) != 0) return ErrnoError(errno, doing);
  open.device.reset(ioctl(group, VFIO_GROUP_GET_DEVICE_FD, address.ToString().c_str()));
  return open.device.valid() ? absl::OkStatus() : ErrnoError(errno, doing);
}

}  // namespace

absl::StatusOr<RegisterReader> OpenRegistersThroughVfio(const std::string& root,
                                                        const PciAddress& address, uint64_t bytes) {
  const std::string name = address.ToString();
  const std::string doing = "open the registers of " + name + " through VFIO";
  if (SizeOfBar0(root + DevicePath(address)) < bytes)
    return ErrnoError(ERANGE, absl::StrCat(name, " has no BAR0 of ", bytes, " bytes"));

  const auto open = std::make_shared<OpenDevice>();
  if (LacksVfioGroups(root)) {
    ASSIGN_OR_RETURN(std::vector<UniqueFd> bound, BindToIommufd(root, {address}));
    open->device = std::move(bound.front());
  } else {
    RETURN_IF_ERROR(OpenThroughGroup(root, address, doing, *open));
  }
  vfio_region_info region{.argsz = sizeof region, .index = VFIO_PCI_BAR0_REGION_INDEX};
  if (ioctl(open->device.get(), VFIO_DEVICE_GET_REGION_INFO, &region) != 0)
    return ErrnoError(errno, doing);

  return [open, name, base = region.offset](uint32_t offset) -> absl::StatusOr<uint32_t> {
    uint32_t value = 0;
    if (pread(open->device.get(), &value, sizeof value, static_cast<off_t>(base + offset)) ==
        sizeof value)
      return le32toh(value);
    return ErrnoError(errno, "read a register of " + name);
  };
}

}  // namespace gpupart
