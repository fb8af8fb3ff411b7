#include "device.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "file_locks.h"
#include "gpupart/base/files.h"
#include "layout.h"

namespace gpupart::sim {
namespace {

// FNV-1a with a final mix. Unlike absl::Hash, it is the same in every process.
uint64_t StableHash(absl::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char c : text) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001b3;
  hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}

}  // namespace

void SaveDevice(Transaction& files, const Device& device) {
  HostDescription alone;
  alone.functions.push_back(device.spec);
  const auto physical = std::exchange(alone.functions[0].physical_function, std::nullopt);
  files.Put(
      layout::kFunctions + device.name,
      absl::StrCat(device.path, "\n", device.native_driver, "\n", device.minor,
                   physical ? " " + physical->ToString() : "", "\n", FormatDescription(alone)));
}

std::optional<Device> LoadDevice(const Transaction& files, const std::string& name) {
  if (name.find_first_not_of("0123456789abcdef:.") != std::string::npos) return std::nullopt;
  const std::string saved = files.Read(layout::kFunctions + name).value_or("");
  const std::vector<std::string> parts = absl::StrSplit(saved, absl::MaxSplits('\n', 3));
  if (parts.size() != 4) return std::nullopt;
  const std::vector<std::string> minor_and_physical = absl::StrSplit(parts[2], ' ');
  uint32_t minor = 0;
  if (!absl::SimpleAtoi(minor_and_physical[0], &minor)) return std::nullopt;
  absl::StatusOr<HostDescription> alone = ParseDescription(parts[3]);
  if (!alone.ok()) return std::nullopt;
  if (minor_and_physical.size() == 2) {
    alone->functions[0].physical_function =
        PciAddress::Parse(minor_and_physical[1]).value_or(PciAddress());
  }
  return Device{std::move(alone->functions[0]), name, parts[0], parts[1], minor};
}

std::vector<Device> LoadDevices(const Transaction& files, const std::string& folder) {
  std::vector<Device> devices;
  for (const std::string& name : files.List(folder)) {
    if (auto device = LoadDevice(files, name)) devices.push_back(*std::move(device));
  }
  return devices;
}

absl::StatusOr<Device> RequireDevice(const Transaction& files, const PciAddress& address) {
  if (auto device = LoadDevice(files, address.ToString())) return *std::move(device);
  return Error(Reason::kUnknownDevice, "the simulated host has no device ", address.ToString());
}

absl::StatusOr<HostDescription> LoadHost(const Transaction& files) {
  return ParseDescription(files.Read(layout::kDescription).value_or(""));
}

std::shared_ptr<const HostDescription> SharedHost(const Transaction& files) {
  // The transactions of one process take turns.
  static std::string text;
  static std::shared_ptr<const HostDescription> host;
  std::string now = files.Read(layout::kDescription).value_or("");
  if (now == text) return host;
  text = std::move(now);
  absl::StatusOr<HostDescription> parsed = ParseDescription(text);
  return host = parsed.ok() ? std::make_shared<const HostDescription>(*std::move(parsed)) : nullptr;
}

bool IsGpu(const FunctionDescription& function) {
  const bool gpu_class = function.class_code >> 16 == 0x03 || function.class_code >> 16 == 0x12;
  const uint16_t vendor = function.vendor_id;
  return gpu_class && !function.physical_function &&
         (vendor == kNvidiaVendor || vendor == 0x1002 || vendor == 0x8086);
}

bool IsNvidiaGpu(const FunctionDescription& function) {
  return IsGpu(function) && function.vendor_id == kNvidiaVendor;
}

bool IsNvSwitch(const FunctionDescription& function) {
  return function.vendor_id == kNvidiaVendor && function.class_code >> 8 == 0x0680;
}

bool IsNic(const FunctionDescription& function) { return function.class_code >> 16 == 0x02; }

bool IsInfiniBand(const FunctionDescription& function) {
  return function.class_code >> 8 == 0x0207;
}

std::string GpuUuid(const std::string& host_name, const FunctionDescription& function) {
  if (!function.uuid.empty()) return function.uuid;
  const std::string seed = absl::StrCat(host_name, " ", function.address.ToString());
  const uint64_t high = StableHash(seed + " high");
  const uint64_t low = StableHash(seed + " low");
  return absl::StrFormat("GPU-%08x-%04x-%04x-%04x-%012x", high >> 32, high >> 16 & 0xffff,
                         high & 0xffff, low >> 48, low & 0xffffffffffff);
}

uint64_t CardSerial(const std::string& host_name, const FunctionDescription& function) {
  return function.serial.value_or(
      StableHash(absl::StrCat(host_name, " ", function.address.Card().ToString())));
}

uint64_t CardGuid(const std::string& host_name, const FunctionDescription& function) {
  constexpr uint64_t kMellanox = 0x0002c9;
  const uint64_t hash = StableHash(absl::StrCat(host_name, " ", function.address.ToString()));
  return function.guid.value_or(kMellanox << 40 | (hash & 0xffffffff00) | 1);
}

bool IsVfioDriver(absl::string_view driver) {
  return absl::EndsWith(driver, "vfio-pci") || absl::EndsWith(driver, "vfio_pci");
}

bool IsHostDriver(absl::string_view driver) {
  return !driver.empty() && !IsVfioDriver(driver) && driver != "pci-stub" && driver != "pcieport";
}

std::string RealDriverLink(const Device& device) {
  return absl::StrCat("/sys/bus/pci/devices/", device.name, "/driver");
}

std::string DriverOf(const Transaction& files, const Device& device) {
  std::string driver = files.LinkName(device.Attribute("driver"));
  if (driver.empty() && files.Exists(layout::kRealKernel)) return LinkName(RealDriverLink(device));
  return driver;
}

std::string OverrideOf(const Transaction& files, const Device& device) {
  std::string name = files.ReadLine(device.Attribute("driver_override"));
  return name == "(null)" ? "" : name;
}

bool IsDead(const Transaction& files, const Device& device) {
  return files.Exists(layout::kDead + device.name);
}

bool IsUsedByVm(const Transaction& files, const std::string& name) {
  return IsLocked(files, layout::kVmLocks + name);
}

bool IsGroupUsedByVm(const Transaction& files, std::optional<uint32_t> group) {
  return group &&
         std::ranges::any_of(files.List(absl::StrCat(layout::kGroups, *group, "/devices")),
                             [&](const std::string& member) { return IsUsedByVm(files, member); });
}

std::vector<Device> GroupMembers(const Transaction& files, uint32_t group) {
  return LoadDevices(files, absl::StrCat(layout::kGroups, group, "/devices"));
}

bool IsViable(const Transaction& files, uint32_t group) {
  return std::ranges::none_of(GroupMembers(files, group), [&](const Device& member) {
    // The vGPU Manager leaves a VF's DMA to VFIO.
    if (files.Exists(member.Attribute("nvidia/current_vgpu_type"))) return false;
    return IsHostDriver(DriverOf(files, member)) ||
           IsHostDriver(files.ReadLine(layout::kUnbinding + member.name));
  });
}

std::string HostNode(const Device& device, absl::string_view driver) {
  if (!IsGpu(device.spec)) return "";
  if (driver == kNvidiaDriver) return absl::StrCat("root/dev/nvidia", device.minor);
  if (driver == "amdgpu" || driver == "nouveau" || driver == "i915" || driver == "xe") {
    return RenderNode(device);
  }
  return "";
}

std::string RenderNode(const Device& device) {
  constexpr uint32_t kFirstRenderMinor = 128;
  return absl::StrCat("root/dev/dri/renderD", kFirstRenderMinor + device.minor);
}

void RecordViolation(Transaction& files, const std::string& what) {
  files.PutLine(layout::kViolations, files.Read(layout::kViolations).value_or("") + what);
}

}  // namespace gpupart::sim
