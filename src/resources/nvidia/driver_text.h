#pragma once

#include <absl/strings/string_view.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/topology/slice.h"

// The text files of NVIDIA's driver.
namespace gpupart {

inline constexpr char kNvidiaDriver[] = "nvidia";
inline constexpr uint32_t kNvidiaMajor = 195;

// The number on a line such as "DeviceFileMinor: 12".
std::optional<uint32_t> NumberAfter(absl::string_view text, absl::string_view label);
// The major of a character device in /proc/devices, whose lines read "237 nvidia-caps".
std::optional<uint32_t> MajorOf(absl::string_view devices, absl::string_view name);
// Whether creatable_vgpu_types has a line such as "1153  : NVIDIA L40S-12Q".
bool ListsVgpuType(absl::string_view types, absl::string_view id);

// The N of /dev/nvidiaN. It can block on the driver.
std::optional<uint32_t> NvidiaMinor(const std::string& root, const PciAddress& gpu);
// What CUDA opens: a GPU's own file, and those for all GPUs. `devices` is /proc/devices.
ContainerDevice NvidiaGpuFile(uint32_t minor);
std::vector<ContainerDevice> NvidiaCommonFiles(absl::string_view devices);
// The folder with a giN for each GPU instance, and a ciN in that for each compute instance.
std::string MigCapabilities(const std::string& root, uint32_t gpu_minor);
// The N of /dev/nvidia-caps/nvidia-capN for the instance with this folder.
std::optional<uint32_t> CapabilityMinor(const std::string& folder);

}  // namespace gpupart
