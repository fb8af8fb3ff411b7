#include "lab/guest_devices.h"

#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

#include "gpupart/base/files.h"
#include "gpupart/resources/kernel/kernel.h"
#include "lab/devices.h"

namespace gpupart::lab {

std::string SysfsPath(const PciAddress& device, absl::string_view attribute) {
  return absl::StrCat("/sys/bus/pci/devices/", device.ToString(), "/", attribute);
}

std::string DriverOf(const PciAddress& device) { return LinkName(SysfsPath(device, "driver")); }

std::string GroupNodeOf(const PciAddress& device) {
  return "/dev/vfio/" + LinkName(SysfsPath(device, "iommu_group"));
}

std::string DeviceNodeOf(const PciAddress& device) {
  const std::vector<std::string> names = ListDirectory(SysfsPath(device, "vfio-dev"));
  return names.empty() ? "" : "/dev/vfio/devices/" + names.front();
}

std::map<std::string, std::string> DeviceSettings() {
  std::map<std::string, std::string> settings;
  for (const std::string& name : ListDirectory("/sys/bus/pci/devices")) {
    const PciAddress device = PciAddress::Parse(name).value();
    std::string methods = ReadAttribute(SysfsPath(device, "reset_method")).value_or("");
    // It boots with a method that it cannot use, and that the kernel never takes back.
    if (device == kGpuWithAudio) methods = absl::StrReplaceAll(methods, {{" bus", ""}});
    settings[name] =
        absl::StrCat("driver=", DriverOf(device),
                     " override=", ReadAttribute(SysfsPath(device, "driver_override")).value_or(""),
                     " reset=", methods);
  }
  return settings;
}

absl::StatusOr<int> MinorOf(const PciAddress& gpu) {
  ASSIGN_OR_RETURN(const std::string text,
                   ReadFile("/proc/driver/nvidia/gpus/" + gpu.ToString() + "/information"));
  return std::stoi(text.substr(text.rfind(':') + 1));
}

absl::StatusOr<UniqueFd> OpenOnHost(const PciAddress& gpu) {
  ASSIGN_OR_RETURN(const int minor, MinorOf(gpu));
  return OpenFile(absl::StrCat("/dev/nvidia", minor), O_RDWR);
}

// A descriptor that was sent to a socket and never received stays open, and belongs to no process.
absl::StatusOr<UniqueFd> Hide(UniqueFd file) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return ErrnoError(errno, "socketpair");
  }
  const UniqueFd sender(ends[0]);
  UniqueFd receiver(ends[1]);

  const int fd = file.get();
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {};
  const msghdr message{.msg_control = control, .msg_controllen = sizeof control};
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_len = CMSG_LEN(sizeof fd);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
  if (sendmsg(sender.get(), &message, 0) < 0) return ErrnoError(errno, "sendmsg");
  return receiver;
}

absl::StatusOr<UniqueFd> HoldUnseen(const PciAddress& gpu) {
  ASSIGN_OR_RETURN(UniqueFd device, OpenOnHost(gpu));
  return Hide(std::move(device));
}

absl::Status SetProbeMode(ProbeMode mode) {
  return MakeLinuxKernel("")->Write("/sys/module/nvidia/parameters/probe_mode",
                                    std::to_string(static_cast<int>(mode)));
}

}  // namespace gpupart::lab
