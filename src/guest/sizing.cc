#include "sizing.h"

#include <algorithm>
#include <bit>

namespace gpupart::guest {
namespace {

// That of an H200.
constexpr uint64_t kAssumedGpuBar = 256 * kGiB;
// OVMF's default window, which is enough for emulated devices.
constexpr uint64_t kRoomForOtherDevices = 32 * kGiB;
// On AMD hosts QEMU moves memory above the HyperTransport range, which ends at 1 TiB.
constexpr uint64_t kHighestMemoryStart = kTiB;

constexpr int kExampleVcpusPerGpu = 8;
constexpr uint64_t kExampleMemoryPerGpu = 32 * kGiB;
// More than 255 vCPUs would need an emulated IOMMU.
constexpr int kMaxExampleVcpus = 128;

}  // namespace

uint64_t SmallestWindow(const std::vector<const Device*>& devices) {
  uint64_t window = 0;
  for (const Device* device : devices) {
    // Small BARs push a bridge window past the large one, and the next is aligned to that again.
    uint64_t largest = 0;
    for (const Bar& bar : device->bars) largest = std::max(largest, std::min(bar.size, kMaxSize));
    if (largest >= kGiB) window = std::min(window + 2 * largest, kMaxSize);
  }
  return window;
}

uint64_t WindowFor(const std::vector<const Device*>& devices) {
  uint64_t window = kRoomForOtherDevices;
  for (const Device* device : devices) {
    uint64_t bytes = device->kind == DeviceKind::kGpu && device->bars.empty() ? kAssumedGpuBar : 0;
    for (const Bar& bar : device->bars) bytes += std::min(bar.size, kMaxSize);
    window = std::min(window + 2 * bytes, kMaxSize);
  }
  return std::bit_ceil(window);
}

int AddressBits(uint64_t memory, uint64_t window) {
  // Firmware aligns the window to its size.
  const uint64_t start = (kHighestMemoryStart + memory + window - 1) / window * window;
  return static_cast<int>(std::bit_width(start + window - 1));
}

VmSize ExampleSize(const std::vector<const Device*>& devices) {
  const int gpus =
      std::max(1, static_cast<int>(std::ranges::count(devices, DeviceKind::kGpu, &Device::kind)));
  return {std::min(gpus * kExampleVcpusPerGpu, kMaxExampleVcpus), gpus * kExampleMemoryPerGpu};
}

std::string Cell::Vcpus() const {
  return first_vcpu == last_vcpu ? absl::StrCat(first_vcpu)
                                 : absl::StrCat(first_vcpu, "-", last_vcpu);
}

std::vector<Cell> SplitIntoCells(VmSize size, size_t count) {
  constexpr uint64_t kSmallHugePage = 2 * kMiB;
  count =
      std::min<uint64_t>({count, static_cast<uint64_t>(size.vcpus), size.memory / kSmallHugePage});
  const uint64_t page =
      size.memory % kGiB == 0 && size.memory / kGiB >= count ? kGiB : kSmallHugePage;
  const uint64_t pages = size.memory / page;
  std::vector<Cell> cells;
  for (size_t i = 0; i < count; ++i) {
    const uint64_t end = i + 1 == count ? size.memory : pages * (i + 1) / count * page;
    cells.push_back({.first_vcpu = static_cast<int>(size.vcpus * i / count),
                     .last_vcpu = static_cast<int>(size.vcpus * (i + 1) / count) - 1,
                     .memory = end - pages * i / count * page});
  }
  return cells;
}

std::string CpusOfNode(const Topology& topology, int node) {
  for (const NumaNode& each : topology.numa_nodes()) {
    if (each.id == node) return each.cpus;
  }
  return "";
}

}  // namespace gpupart::guest
