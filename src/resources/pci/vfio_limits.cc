#include "vfio_limits.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <cstring>

#include "gpupart/base/files.h"
#include "gpupart/resources/kernel/sysfs.h"

namespace gpupart {
namespace {

// QuickAssist, and the accelerators of Sapphire Rapids.
constexpr uint16_t kDeniedIntelDevices[] = {0x19e2, 0x19e3, 0x37c8, 0x37c9,
                                            0x0435, 0x0443, 0x0b25, 0x0cfe};

// On x86, the chip of a remapped interrupt is called IR-PCI-MSI or the like.
bool MsiIsNotRemapped(const std::string& root) {
  const std::string folder = root + "/sys/kernel/irq/";
  bool has_plain_msi = false;
  bool has_apic = false;
  for (const std::string& irq : ListDirectory(folder)) {
    const std::string chip = ReadAttribute(folder + irq + "/chip_name").value_or("");
    if (chip.starts_with("IR-")) return false;
    has_plain_msi |= chip.starts_with("PCI-MSI");
    has_apic |= chip == "IO-APIC";
  }
  return has_plain_msi && has_apic;
}

}  // namespace

void DescribeVfioLimits(const std::string& root, std::vector<PciFunction>& functions) {
  const bool interrupts_are_refused =
      !ParameterIsOn(root, "vfio_iommu_type1", "allow_unsafe_interrupts") && MsiIsNotRemapped(root);
  const bool denylist_applies = !ParameterIsOn(root, "vfio_pci", "disable_denylist");
  const std::string release = ReadAttribute(root + "/proc/sys/kernel/osrelease").value_or("");
  const bool any_iommu_keeps_direct_mappings = strverscmp(release.c_str(), "6.6") >= 0;
  for (PciFunction& function : functions) {
    function.denied_by_vfio = denylist_applies && function.vendor_id == kVendorIntel &&
                              std::ranges::count(kDeniedIntelDevices, function.device_id) > 0;
    if (!function.iommu_group) continue;
    function.lacks_interrupt_remapping = interrupts_are_refused;
    // A region that is only needed at boot reads "direct-relaxable".
    const std::string device = root + DevicePath(function.address);
    const std::string regions = ReadFile(device + "/iommu_group/reserved_regions").value_or("");
    function.needs_direct_mapping =
        absl::StrContains(regions, " direct\n") &&
        (any_iommu_keeps_direct_mappings || !PathExists(device + "/iommu/amd-iommu"));
  }
}

}  // namespace gpupart
