#include "gpupart/base/text.h"
#include "gpupart/guest/guest.h"
#include "gpupart/host/checks.h"
#include "gpupart/resources/access/vfio_files.h"

namespace gpupart {

HostCheck CheckLibvirtVersion(const HostStatus& host, std::optional<uint64_t> version,
                              const std::string& root) {
  if (!version) return HostCheck::Pass("no libvirt has answered on this host");
  const std::string name = "libvirt " + LibvirtVersionText(*version);
  const auto cannot_start = [&](const std::string& what, uint64_t needed) {
    return HostCheck::Warn(
        absl::StrCat(name, " cannot start a domain ", what),
        absl::StrCat("install libvirt ", LibvirtVersionText(needed), " or later"));
  };
  const VfioSupport vfio = ReadVfioSupport(root);
  if (vfio.lacks_groups && *version < kLibvirtWithIommufd) {
    return cannot_start("on a kernel without VFIO's group nodes", kLibvirtWithIommufd);
  }
  if (*version >= kLibvirtWithVariantDrivers)
    return HostCheck::Pass(name + " takes devices on any VFIO driver");
  for (const auto& [address, driver] : host.observed().drivers.value) {
    if (!IsVfioDriver(driver) || driver == "vfio-pci") continue;
    return cannot_start(
        absl::StrCat("with ", address.ToString(), ", which is on ", Printable(driver)),
        kLibvirtWithVariantDrivers);
  }
  // Older drivers put a mediated device on each VF, and libvirt passes that instead.
  for (size_t unit = 0; unit < host.topology().gpu_units().size(); ++unit) {
    const SliceCatalog* catalog = host.CatalogOf(unit);
    if (catalog == nullptr || catalog->vgpu_vfs == 0 || vfio.mediates) continue;
    return cannot_start("with a vGPU that is a VF on NVIDIA's own driver",
                        kLibvirtWithVariantDrivers);
  }
  return HostCheck::Pass(name +
                         " takes devices on vfio-pci only, and none here is on a variant of it");
}

}  // namespace gpupart
