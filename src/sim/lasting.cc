#include "lasting.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "driver_core.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/sim/machine.h"
#include "gpupart/sim/settings.h"
#include "layout.h"

namespace gpupart::sim {
namespace {

constexpr const char* kSwitches[] = {"ecc", "cc", "dram_encryption"};

bool IsHopperChip(const Device& gpu) { return gpu.spec.device_id >> 7 == 0x2300 >> 7; }
bool IsBlackwellChip(const Device& gpu) { return gpu.spec.device_id >= 0x2900; }

std::string FactoryValue(const Device& device, const std::string& name) {
  if (IsNic(device.spec)) return name == "firmware" ? "28.39.1002" : "";
  if (!IsGpu(device.spec)) return "";
  if (!IsNvidiaGpu(device.spec)) return name == "vbios" ? "113-M3000100-102" : "";
  if (name == "vbios") return "96.00.00.00.01";
  if (name == "ecc") return "on";
  if (name == "ecc_errors") return "0";
  if (name == "cc") return IsHopperChip(device) || IsBlackwellChip(device) ? "off" : "";
  return name == "dram_encryption" && IsBlackwellChip(device) ? "off" : "";
}

std::string SettingFile(const Device& device, const std::string& name) {
  return absl::StrCat(
      layout::kSettings,
      !device.spec.uuid.empty() ? absl::BytesToHexString(device.spec.uuid) : device.name, "/",
      name);
}

// It holds the value that a reset will replace, and so lasts for one boot.
std::string ActiveFile(const Device& device, const std::string& name) {
  return absl::StrCat(layout::kSettingsInEffect, device.name, "/", name);
}

absl::Status RequireSetting(const Device& device, const std::string& name) {
  if (!FactoryValue(device, name).empty()) return absl::OkStatus();
  std::vector<std::string> names = {"ecc",   "cc",         "dram_encryption",
                                    "vbios", "ecc_errors", "firmware"};
  std::erase_if(names, [&](const std::string& each) { return FactoryValue(device, each).empty(); });
  return Error(Reason::kInvalidRequest, device.name, " has no setting ", Quote(name),
               "; it has: ", names.empty() ? "none" : absl::StrJoin(names, ", "));
}

}  // namespace

std::string PendingSetting(const Transaction& files, const Device& device,
                           const std::string& name) {
  return files.Read(SettingFile(device, name)).value_or(FactoryValue(device, name));
}

std::string ActiveSetting(const Transaction& files, const Device& device, const std::string& name) {
  return files.Read(ActiveFile(device, name)).value_or(PendingSetting(files, device, name));
}

void StoreSetting(Transaction& files, const Device& device, const std::string& name,
                  const std::string& value) {
  if (std::ranges::count(kSwitches, name) > 0)
    files.Put(ActiveFile(device, name), ActiveSetting(files, device, name));
  files.Put(SettingFile(device, name), value);
}

void ActivateSettings(Transaction& files, const Device& device) {
  if (files.Exists(layout::kSettingsInEffect + device.name))
    files.Remove(layout::kSettingsInEffect + device.name);
}

uint32_t RegisterOf(const Transaction& files, const Device& gpu, uint32_t offset) {
  if (IsDead(files, gpu)) return UINT32_MAX;
  const bool blackwell = IsBlackwellChip(gpu);
  const bool has_fsp = blackwell || IsHopperChip(gpu);
  if (offset == (has_fsp ? 0x200bc : 0x118234)) return has_fsp ? 0xff : 0x3ff;
  if (offset == (blackwell ? 0x8a004c : 0x100b20))
    return files.Exists(layout::kTenantData + gpu.name) ? 0 : 1;
  if (has_fsp && offset == (blackwell ? 0x590 : 0x1182cc))
    return ActiveSetting(files, gpu, "cc") == "on" ? 1 : 0;
  return 0xbadf5040;
}

absl::StatusOr<std::string> ReadSetting(const Machine& machine, const PciAddress& address,
                                        const std::string& name) {
  return FromHardware(machine.dir(), [&](Transaction& files) -> absl::StatusOr<std::string> {
    ASSIGN_OR_RETURN(const Device device, RequireDevice(files, address));
    RETURN_IF_ERROR(RequireSetting(device, name));
    return PendingSetting(files, device, name);
  });
}

absl::Status ChangeSetting(const Machine& machine, const PciAddress& address,
                           const std::string& name, const std::string& value) {
  return WithDevice(machine.dir(), address, [&](Transaction& files, const Device& device) {
    RETURN_IF_ERROR(RequireSetting(device, name));
    const bool is_switch = std::ranges::count(kSwitches, name) > 0;
    const bool is_count = name == "ecc_errors";
    const bool valid = is_switch ? value == "on" || value == "off"
                                 : !value.empty() && value.size() < (is_count ? 10 : 32) &&
                                       std::ranges::all_of(value, is_count ? absl::ascii_isdigit
                                                                           : absl::ascii_isgraph);
    if (!valid)
      return Error(Reason::kInvalidRequest, Quote(value), " is no value of ", name, "; give ",
                   is_switch  ? "on or off"
                   : is_count ? "a number"
                              : "a version of up to 31 characters");
    StoreSetting(files, device, name, value);
    // The driver reads the version when it binds, and an operator's update rebinds it.
    if (name == "vbios" && files.Exists(device.Attribute("vbios_version")))
      files.PutLine(device.Attribute("vbios_version"), value);
    for (const std::string& port : files.List(device.Attribute("infiniband")))
      files.PutLine(device.Attribute("infiniband/" + port + "/fw_ver"), value);
    return absl::OkStatus();
  });
}

}  // namespace gpupart::sim
