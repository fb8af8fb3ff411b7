// How the running kernel tells of changes, so that the daemon need not keep looking for them.
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <sys/socket.h>
#include <unistd.h>

#include "gpupart/base/files.h"
#include "linux_calls.h"

namespace gpupart {
namespace {

UniqueFd Subscribe(int protocol, uint32_t groups) {
  UniqueFd fd(socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol));
  const sockaddr_nl address{.nl_family = AF_NETLINK, .nl_groups = groups};
  if (bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) fd.reset();
  return fd;
}

}  // namespace

std::vector<UniqueFd> WatchDevicesOverNetlink() {
  // The second group is udev's, which repeats the kernel's events later.
  constexpr uint32_t kKernelEvents = 1;
  std::vector<UniqueFd> sockets;
  sockets.push_back(Subscribe(NETLINK_KOBJECT_UEVENT, kKernelEvents));
  sockets.push_back(Subscribe(NETLINK_ROUTE, RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV4_ROUTE |
                                                 RTMGRP_IPV6_IFADDR | RTMGRP_IPV6_ROUTE));
  if (!sockets.front().valid() || !sockets.back().valid()) sockets.clear();
  return sockets;
}

std::vector<UniqueFd> WatchKernelLog() {
  std::vector<UniqueFd> logs;
  absl::StatusOr<UniqueFd> log = OpenFile("/dev/kmsg", O_RDONLY | O_NONBLOCK);
  if (log.ok() && lseek(log->get(), 0, SEEK_END) >= 0) logs.push_back(*std::move(log));
  return logs;
}

// Each open file holds a reference to the module that serves it.
std::optional<std::string> CountModuleReferences() {
  const FailedLooks looks;
  std::string counts;
  for (const char* module : {"vfio", "nvidia", "nvidia_uvm", "nvidia_modeset", "nvidia_drm",
                             "amdgpu", "i915", "xe", "ib_uverbs", "ib_umad", "snd"}) {
    const std::string folder = absl::StrCat("/sys/module/", module);
    if (!PathExists(folder)) continue;
    const std::optional<int64_t> count = ReadNumber(folder + "/refcnt");
    // It is built into the kernel.
    if (!count) return std::nullopt;
    absl::StrAppend(&counts, module, *count, " ");
  }
  if (!looks.status().ok()) return std::nullopt;
  return counts;
}

}  // namespace gpupart
