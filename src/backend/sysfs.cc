#include "gpupart/backend/sysfs.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <net/if.h>

#include <algorithm>

#include "gpupart/base/files.h"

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
  if (std::ranges::count(methods, "bus") > 0 && SharesItsBus(root, address)) {
    std::erase(methods, "bus");
  }
  return methods;
}

NetworkUse NetworkUseOf(const std::string& root, const PciAddress& address) {
  const std::string device = root + DevicePath(address);
  std::vector<std::string> folders = {device + "/net/"};
  for (const std::string& name : ListDirectory(device)) {
    if (name.starts_with("virtio")) folders.push_back(absl::StrCat(device, "/", name, "/net/"));
  }
  NetworkUse use;
  for (const std::string& folder : folders) {
    for (const std::string& name : ListDirectory(folder)) {
      use.interfaces.push_back(name);
      use.in_use |= (ReadNumber(folder + name + "/flags").value_or(0) & IFF_UP) != 0 ||
                    !LinkName(folder + name + "/master").empty();
    }
  }
  return use;
}

std::string BootId(const std::string& root) {
  return ReadAttribute(root + "/proc/sys/kernel/random/boot_id").value_or("");
}

}  // namespace gpupart
