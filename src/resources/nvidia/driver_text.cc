#include "driver_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "gpupart/base/files.h"

namespace gpupart {

std::optional<uint32_t> NumberAfter(absl::string_view text, absl::string_view label) {
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    uint32_t number = 0;
    if (absl::ConsumePrefix(&line, label) && absl::SimpleAtoi(line, &number)) return number;
  }
  return std::nullopt;
}

std::optional<uint32_t> MajorOf(absl::string_view devices, absl::string_view name) {
  const std::string ending = absl::StrCat(" ", name);
  for (absl::string_view line : absl::StrSplit(devices.substr(0, devices.find("Block")), '\n')) {
    uint32_t number = 0;
    if (absl::ConsumeSuffix(&line, ending) && absl::SimpleAtoi(line, &number)) return number;
  }
  return std::nullopt;
}

bool ListsVgpuType(absl::string_view types, absl::string_view id) {
  for (const absl::string_view line : absl::StrSplit(types, '\n', absl::SkipEmpty())) {
    if (absl::StripAsciiWhitespace(line.substr(0, line.find(':'))) == id) return true;
  }
  return false;
}

std::optional<uint32_t> NvidiaMinor(const std::string& root, const PciAddress& gpu) {
  const std::string path =
      absl::StrCat(root, "/proc/driver/nvidia/gpus/", gpu.ToString(), "/information");
  return NumberAfter(ReadAttribute(path).value_or(""), "Device Minor:");
}

ContainerDevice NvidiaGpuFile(uint32_t minor) {
  return {absl::StrCat("/dev/nvidia", minor), kNvidiaMajor, minor};
}

std::vector<ContainerDevice> NvidiaCommonFiles(absl::string_view devices) {
  constexpr uint32_t kControlMinor = 255;
  std::vector<ContainerDevice> files = {{"/dev/nvidiactl", kNvidiaMajor, kControlMinor}};
  if (const auto uvm = MajorOf(devices, "nvidia-uvm"))
    files.push_back({"/dev/nvidia-uvm", *uvm, 0});
  return files;
}

std::string MigCapabilities(const std::string& root, uint32_t gpu_minor) {
  return absl::StrCat(root, "/proc/driver/nvidia/capabilities/gpu", gpu_minor, "/mig");
}

std::optional<uint32_t> CapabilityMinor(const std::string& folder) {
  return NumberAfter(ReadAttribute(folder + "/access").value_or(""), "DeviceFileMinor:");
}

}  // namespace gpupart
