#include "lab/vfio_devices.h"

#include <fcntl.h>
#include <linux/vfio.h>
#include <sys/ioctl.h>

#include <array>
#include <cerrno>
#include <map>

#include "gpupart/base/files.h"
#include "lab/guest_devices.h"

namespace gpupart::lab {
namespace {

absl::StatusOr<UniqueFd> JoinContainer(const std::string& group, int container) {
  ASSIGN_OR_RETURN(UniqueFd fd, OpenFile("/dev/vfio/" + group, O_RDWR));
  vfio_group_status status{.argsz = sizeof status};
  if (ioctl(fd.get(), VFIO_GROUP_GET_STATUS, &status) != 0) {
    return ErrnoError(errno, "query a group");
  }
  if ((status.flags & VFIO_GROUP_FLAGS_VIABLE) == 0) {
    return ErrnoError(EPERM, "group " + group + " is not viable");
  }
  if (ioctl(fd.get(), VFIO_GROUP_SET_CONTAINER, &container) != 0) {
    return ErrnoError(errno, "add a group to the container");
  }
  return fd;
}

alignas(4096) char memory[1 << 16];

absl::Status MapMemory(int container) {
  if (ioctl(container, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU) != 0) {
    return ErrnoError(errno, "choose the IOMMU");
  }
  vfio_iommu_type1_dma_map map{.argsz = sizeof map,
                               .flags = VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
                               .vaddr = reinterpret_cast<uintptr_t>(memory),
                               .iova = 0,
                               .size = sizeof memory};
  if (ioctl(container, VFIO_IOMMU_MAP_DMA, &map) != 0) return ErrnoError(errno, "map DMA");
  return absl::OkStatus();
}

// The calls of iommufd, which Debian 12's headers lack, take 32-bit words after their own size.
template <size_t kCount>
absl::Status Call(int fd, unsigned number, std::array<uint32_t, kCount>& words, const char* doing) {
  words[0] = sizeof words;
  return ioctl(fd, _IO(VFIO_TYPE, number), words.data()) == 0 ? absl::OkStatus()
                                                              : ErrnoError(errno, doing);
}

absl::StatusOr<UniqueFd> CheckAnswers(const PciAddress& device, UniqueFd fd) {
  const std::string name = device.ToString();
  if (!fd.valid()) return ErrnoError(errno, name);
  vfio_region_info config{.argsz = sizeof config, .index = VFIO_PCI_CONFIG_REGION_INDEX};
  uint16_t vendor = 0;
  if (ioctl(fd.get(), VFIO_DEVICE_GET_REGION_INFO, &config) != 0 ||
      pread(fd.get(), &vendor, sizeof vendor, static_cast<off_t>(config.offset)) < 0) {
    return ErrnoError(errno, "read configuration space");
  }
  if (vendor != ReadNumber(SysfsPath(device, "vendor"))) {
    return ErrnoError(EIO, name + " does not answer with its vendor id");
  }
  return fd;
}

}  // namespace

absl::StatusOr<std::vector<UniqueFd>> OpenVfioDevices(const std::vector<PciAddress>& devices) {
  ASSIGN_OR_RETURN(UniqueFd container, OpenFile("/dev/vfio/vfio", O_RDWR));
  std::vector<UniqueFd> held;
  std::map<std::string, int> groups;
  for (const PciAddress& device : devices) {
    const std::string group = LinkName(SysfsPath(device, "iommu_group"));
    if (group.empty()) return ErrnoError(ENODEV, "find the IOMMU group of " + device.ToString());
    if (groups.contains(group)) continue;
    ASSIGN_OR_RETURN(held.emplace_back(), JoinContainer(group, container.get()));
    groups[group] = held.back().get();
  }
  RETURN_IF_ERROR(MapMemory(container.get()));
  for (const PciAddress& device : devices) {
    const int group = groups.at(LinkName(SysfsPath(device, "iommu_group")));
    UniqueFd fd(ioctl(group, VFIO_GROUP_GET_DEVICE_FD, device.ToString().c_str()));
    ASSIGN_OR_RETURN(held.emplace_back(), CheckAnswers(device, std::move(fd)));
  }
  held.push_back(std::move(container));
  return held;
}

absl::StatusOr<std::vector<UniqueFd>> OpenThroughIommufd(const std::vector<PciAddress>& devices) {
  ASSIGN_OR_RETURN(UniqueFd iommufd, OpenFile("/dev/iommu", O_RDWR));
  std::array<uint32_t, 3> space{};
  RETURN_IF_ERROR(Call(iommufd.get(), 0x81, space, "make an address space"));
  std::vector<UniqueFd> held;
  for (const PciAddress& device : devices) {
    ASSIGN_OR_RETURN(UniqueFd fd, OpenFile(DeviceNodeOf(device), O_RDWR));
    std::array<uint32_t, 4> bind{0, 0, static_cast<uint32_t>(iommufd.get())};
    RETURN_IF_ERROR(Call(fd.get(), VFIO_BASE + 18, bind, "bind"));
    std::array<uint32_t, 3> attach{0, 0, space[2]};
    RETURN_IF_ERROR(Call(fd.get(), VFIO_BASE + 19, attach, "attach"));
    ASSIGN_OR_RETURN(held.emplace_back(), CheckAnswers(device, std::move(fd)));
  }
  constexpr uint32_t kReadAndWrite = 6;
  const auto at = reinterpret_cast<uintptr_t>(memory);
  std::array<uint32_t, 10> map{0,
                               kReadAndWrite,
                               space[2],
                               0,
                               static_cast<uint32_t>(at),
                               static_cast<uint32_t>(at >> 32),
                               sizeof memory};
  RETURN_IF_ERROR(Call(iommufd.get(), 0x85, map, "map DMA"));
  held.push_back(std::move(iommufd));
  return held;
}

}  // namespace gpupart::lab
