#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "gpupart/base/files.h"
#include "gpupart/core/reports.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/resources/vfio/vfio.h"

namespace gpupart {

HostCheck Vfio::CheckDriver() const {
  const std::string& root = kernel_.root();
  if (PathExists(root + "/sys/bus/pci/drivers/vfio-pci"))
    return HostCheck::Pass("vfio-pci is loaded");
  const std::string release = ReadAttribute(root + "/proc/sys/kernel/osrelease").value_or("");
  const std::string modules =
      ReadFile(absl::StrCat(root, "/lib/modules/", release, "/modules.dep"), size_t{32} << 20)
          .value_or("");
  if (absl::StrContains(modules, "/vfio-pci.ko"))
    return HostCheck::Pass("vfio-pci is loaded on first use");
  return HostCheck::Fail(
      "the running kernel has no vfio-pci module",
      "install this kernel's full set of modules, then run \"modprobe vfio-pci\"");
}

HostCheck Vfio::CheckSafety() const {
  const std::string& root = kernel_.root();
  std::vector<std::string> unsafe;
  for (const auto& [module, parameter] : {std::pair{"vfio", "enable_unsafe_noiommu_mode"},
                                          {"vfio_iommu_type1", "allow_unsafe_interrupts"},
                                          {"iommufd", "allow_unsafe_interrupts"}}) {
    if (ParameterIsOn(root, module, parameter)) {
      unsafe.push_back(absl::StrCat(module, ".", parameter));
    }
  }
  if (absl::StrContains(ReadAttribute(root + "/proc/cmdline").value_or(""), "pcie_acs_override=")) {
    unsafe.emplace_back("pcie_acs_override");
  }
  if (unsafe.empty()) return HostCheck::Pass("no unsafe VFIO mode is on");
  const std::string names = absl::StrJoin(unsafe, " and ");
  return HostCheck::Fail(
      "a guest could reach the host or other guests through " + names,
      "remove " + names + " from the kernel command line and /etc/modprobe.d, and reboot");
}

}  // namespace gpupart
