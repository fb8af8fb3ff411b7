#include "gpupart/resources/kernel/sysfs.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <net/if.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "gpupart/base/files.h"
#include "gpupart/base/text.h"

namespace gpupart {
namespace {

bool SharesItsBus(const std::string& root, const PciAddress& address) {
  return std::ranges::any_of(ListDirectory(root + DevicePath(address) + "/.."),
                             [&](const std::string& name) {
                               const auto other = PciAddress::Parse(name);
                               return other.ok() && *other != address &&
                                      other->domain == address.domain && other->bus == address.bus;
                             });
}

std::vector<std::vector<std::string>> Rows(const std::string& table) {
  std::vector<std::vector<std::string>> rows;
  for (const absl::string_view line : absl::StrSplit(table, '\n', absl::SkipWhitespace())) {
    rows.push_back(absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty()));
  }
  return rows;
}

// Empty if the host does not use the interface.
std::string UseOfInterface(const std::string& folder, const std::string& name,
                           const RoutedInterfaces& routed) {
  if (const std::string master = LinkName(folder + "/master"); !master.empty()) {
    return "belongs to " + master;
  }
  for (const std::string& entry : ListDirectory(folder)) {
    if (entry.starts_with("upper_")) return "carries " + entry.substr(entry.find('_') + 1);
  }
  if (routed) return routed->contains(name) ? "has an address or a route" : "";
  return (ReadNumber(folder + "/flags").value_or(0) & IFF_UP) != 0 ? "is up" : "";
}

}  // namespace

std::string DevicePath(const PciAddress& address) {
  return "/sys/bus/pci/devices/" + address.ToString();
}

std::vector<PciAddress> ListPciAddresses(const std::string& root) {
  std::vector<PciAddress> addresses;
  for (const std::string& name : ListDirectory(root + "/sys/bus/pci/devices")) {
    if (const auto address = PciAddress::Parse(name); address.ok()) addresses.push_back(*address);
  }
  std::sort(addresses.begin(), addresses.end());
  return addresses;
}

std::string BoundDriver(const std::string& root, const PciAddress& address) {
  return LinkName(root + DevicePath(address) + "/driver");
}

std::optional<PciAddress> VfOf(const std::string& root, const PciAddress& physical,
                               uint32_t index) {
  const std::string name = LinkName(absl::StrCat(root, DevicePath(physical), "/virtfn", index));
  const auto vf = PciAddress::Parse(name);
  return vf.ok() ? std::optional(*vf) : std::nullopt;
}

std::vector<PciAddress> VfsOf(const std::string& root, const PciAddress& physical) {
  std::vector<PciAddress> vfs;
  while (const auto vf = VfOf(root, physical, vfs.size())) vfs.push_back(*vf);
  return vfs;
}

bool VendorDriverIsNotReady(const std::string& root, const PciAddress& address) {
  static const std::map<int64_t, std::string> kDrivers = {
      {0x10de, "nvidia"}, {0x1002, "amdgpu"}, {0x15b3, "mlx5_core"}};
  const auto driver = kDrivers.find(ReadNumber(root + DevicePath(address) + "/vendor").value_or(0));
  return driver != kDrivers.end() &&
         (!PathExists(root + "/sys/bus/pci/drivers/" + driver->second) ||
          ReadAttribute(absl::StrCat(root, "/sys/module/", driver->second, "/initstate")) ==
              "coming");
}

std::string VfioGroupNode(int group) { return absl::StrCat("/dev/vfio/", group); }

std::vector<std::string> VfioDeviceNodes(const std::string& root, const std::string& folder) {
  std::vector<std::string> nodes;
  for (const std::string& name : ListDirectory(root + folder + "/vfio-dev")) {
    std::string node = "/dev/vfio/devices/" + name;
    if (PathExists(root + node)) nodes.push_back(std::move(node));
  }
  return nodes;
}

bool LacksVfioGroups(const std::string& root) {
  return PathExists(root + "/sys/class/vfio-dev") && !PathExists(root + "/sys/class/vfio");
}

// Sysfs does not reuse inode numbers, but its times change whenever an inode leaves the cache.
std::string BindingStamp(const std::string& root, const PciAddress& address, int group) {
  struct stat link {};
  struct stat node {};
  lstat((root + DevicePath(address) + "/driver").c_str(), &link);
  stat((root + VfioGroupNode(group)).c_str(), &node);
  return absl::StrCat(link.st_ino, ":", node.st_ino, ":", node.st_ctim.tv_sec, ".",
                      node.st_ctim.tv_nsec, " ");
}

std::optional<int> IommuGroupOf(const std::string& root, const PciAddress& address) {
  const std::string link = root + DevicePath(address) + "/iommu_group";
  int group = 0;
  if (!absl::SimpleAtoi(LinkName(link), &group)) return std::nullopt;
  if (ReadAttribute(link + "/name") == "vfio-noiommu") return std::nullopt;
  return group;
}

std::optional<std::vector<std::string>> ResetMethodsOf(const std::string& root,
                                                       const PciAddress& address) {
  const auto text = ReadAttribute(root + DevicePath(address) + "/reset_method");
  if (!text) return std::nullopt;
  std::vector<std::string> methods = absl::StrSplit(*text, ' ', absl::SkipEmpty());
  // The kernel lists "bus" for a card's function 0, which it probes before it finds the others, but
  // then refuses both that reset and any write to reset_method that names it.
  if (std::ranges::count(methods, "bus") > 0 &&
      (SharesItsBus(root, address) || PathExists(root + DevicePath(address) + "/physfn"))) {
    std::erase(methods, "bus");
  }
  return methods;
}

RoutedInterfaces FindRoutedInterfaces(const std::string& root) {
  const absl::StatusOr<std::string> routes = ReadFile(root + "/proc/net/route");
  if (!routes.ok()) return std::nullopt;
  std::set<std::string> names;
  for (const auto& row : Rows(*routes)) names.insert(row.front());
  // Each row starts with an address and ends with an interface. Every interface that is up has
  // link-local and multicast rows.
  for (const char* name : {"/proc/net/if_inet6", "/proc/net/ipv6_route"}) {
    const absl::StatusOr<std::string> table = ReadFile(root + name);
    if (!table.ok() && PathExists(root + name)) return std::nullopt;
    for (const auto& row : Rows(table.value_or(""))) {
      if (!row.front().starts_with("fe80") && !row.front().starts_with("ff"))
        names.insert(row.back());
    }
  }
  return names;
}

std::optional<std::string> InterfaceFolderOf(const std::string& root, const PciAddress& address) {
  const std::string device = root + DevicePath(address);
  if (PathExists(device + "/net")) return device + "/net/";
  for (const std::string& name : ListDirectory(device)) {
    if (!name.starts_with("virtio")) continue;
    const std::string folder = absl::StrCat(device, "/", name, "/net/");
    if (PathExists(folder)) return folder;
  }
  return std::nullopt;
}

NetworkUse NetworkUseOf(const std::string& root, const PciAddress& address,
                        const RoutedInterfaces& routed) {
  const std::optional<std::string> folder = InterfaceFolderOf(root, address);
  if (!folder) return {};
  NetworkUse found{.interfaces = ListDirectory(*folder)};
  // A driver that is just letting go takes the folder away too.
  if (found.interfaces.empty() && PathExists(*folder))
    found.use = "its interface is in another namespace";
  for (const std::string& name : found.interfaces) {
    const std::string use = UseOfInterface(*folder + name, name, routed);
    if (!use.empty()) found.use = Printable(absl::StrCat(name, " ", use));
  }
  return found;
}

bool ParameterIsOn(const std::string& root, const char* module, const char* name) {
  const auto value =
      ReadAttribute(absl::StrCat(root, "/sys/module/", module, "/parameters/", name));
  return value == "Y" || value == "1";
}

std::string BootId(const std::string& root) {
  return ReadAttribute(root + "/proc/sys/kernel/random/boot_id").value_or("");
}

}  // namespace gpupart
