#include "gpupart/resources/amd/amd.h"

#include <algorithm>

#include "gpupart/base/files.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/resources/kernel/sysfs.h"

namespace gpupart {

absl::StatusOr<GpuReport> Amd::Ask(const PciAddress& gpu) {
  const FailedLooks looks;
  const auto hive = ReadAttribute(root_ + DevicePath(gpu) + "/xgmi_hive_info/xgmi_hive_id");
  GpuReport report{.hive = Printable(hive.value_or(""))};
  if (const auto vbios = ReadAttribute(root_ + DevicePath(gpu) + "/vbios_version"))
    report.facts["vbios"] = Printable(*vbios);
  RETURN_IF_ERROR(looks.status());
  return report;
}

bool Amd::IsAssumedLinked(const GpuNote& note, const Device& gpu) const {
  // The OAM modules: MI250, MI300 and MI350 with their variants.
  constexpr uint16_t kModules[] = {0x7408, 0x740c, 0x74a0, 0x74a1, 0x74a2,
                                   0x74a5, 0x74a8, 0x74a9, 0x75a0, 0x75a3};
  return note.hive.empty() && std::ranges::count(kModules, gpu.device_id) > 0;
}

}  // namespace gpupart
