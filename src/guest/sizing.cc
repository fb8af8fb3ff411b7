#include "sizing.h"

#include <algorithm>
#include <bit>

#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "layout.h"

namespace gpupart::guest {
namespace {

// That of an H200.
constexpr uint64_t kAssumedGpuBar = 256 * kGiB;
// On an AMD CPU, QEMU moves memory above this range once the guest's addresses would reach it.
constexpr uint64_t kHyperTransportStart = 1012 * kGiB;
constexpr uint64_t kHyperTransportEnd = kTiB;
constexpr int kFewestHostBits = 39;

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
  uint64_t window = kDefaultWindow;
  for (const Device* device : devices) {
    uint64_t bytes = device->kind == DeviceKind::kGpu && device->bars.empty() ? kAssumedGpuBar : 0;
    for (const Bar& bar : device->bars) bytes += std::min(bar.size, kMaxSize);
    window = std::min(window + 2 * bytes, kMaxSize);
  }
  return std::bit_ceil(window);
}

int AddressSpace::BitsNeeded() const {
  const auto end_above = [&](uint64_t start) {
    // Firmware aligns the window to its size.
    const uint64_t alignment = std::bit_floor(std::max(window, kGiB));
    const uint64_t top = start + memory;
    return std::max(top + hole, (top + alignment - 1) / alignment * alignment + window);
  };
  uint64_t end = end_above(4 * kGiB);
  if (cpu_may_be_amd && end > kHyperTransportStart) end = end_above(kHyperTransportEnd);
  return static_cast<int>(std::bit_width(end - 1));
}

int AddressSpace::BitsToGive() const { return std::max(BitsNeeded(), kFewestHostBits); }

bool VmSize::NeedsInterruptRemapping() const {
  const auto ids_per_core = static_cast<unsigned>(threads);
  const unsigned ids_per_socket = std::bit_ceil(static_cast<unsigned>(cores())) * ids_per_core;
  return (sockets - 1) * ids_per_socket + cores() * ids_per_core > 255;
}

absl::StatusOr<VmSize> SizeFor(const VmShape& shape, const std::vector<const Device*>& devices) {
  const int gpus =
      std::max(1, static_cast<int>(std::ranges::count(devices, DeviceKind::kGpu, &Device::kind)));
  VmSize size{.vcpus = shape.vcpus,
              .sockets = shape.sockets,
              .threads = std::max(shape.threads, 1),
              .memory = shape.memory != 0 ? shape.memory : gpus * kExampleMemoryPerGpu,
              .huge_page = shape.huge_page};
  if (size.vcpus == 0) size.vcpus = std::min(gpus * kExampleVcpusPerGpu, kMaxExampleVcpus);
  if (size.sockets == 0) {
    const int nodes = std::max(1, static_cast<int>(HostNodesOf(devices).size()));
    const int cores = std::max(1, size.vcpus / size.threads);
    size.sockets = cores % nodes == 0 ? nodes : cores;
  }
  if (const int step = size.sockets * size.threads; size.vcpus % step != 0) {
    return Error(Reason::kInvalidRequest, size.vcpus, " vCPUs do not make whole cores with ",
                 Count(size.sockets, "socket"), " and ", Count(size.threads, "thread"),
                 " to a core; give a multiple of ", step);
  }
  if (size.huge_page != 0 && size.memory % size.huge_page != 0) {
    return Error(Reason::kInvalidRequest, size.memory / kMiB,
                 " MiB of memory is not a whole number of huge pages; give a multiple of ",
                 size.huge_page / kMiB, " MiB");
  }
  return size;
}

std::vector<Vcpus> SocketsOf(int vcpus, int sockets) {
  std::vector<Vcpus> all(sockets);
  for (int vcpu = 0; vcpu < vcpus; ++vcpu) all[vcpu / (vcpus / sockets)].push_back(vcpu);
  return all;
}

std::vector<Vcpus> DealSockets(const std::vector<Vcpus>& sockets, size_t shares) {
  std::vector<Vcpus> dealt(shares);
  for (size_t share = 0; share < shares; ++share) {
    const size_t end = sockets.size() * (share + 1) / shares;
    for (size_t socket = sockets.size() * share / shares; socket < end; ++socket) {
      std::ranges::copy(sockets[socket], std::back_inserter(dealt[share]));
    }
  }
  return dealt;
}

std::vector<uint64_t> SplitMemory(uint64_t memory, uint64_t huge_page, size_t count) {
  uint64_t page = huge_page;
  if (page == 0) page = memory % kGiB == 0 && memory / kGiB >= count ? kGiB : 2 * kMiB;
  const uint64_t pages = memory / page;
  count = std::min<uint64_t>(count, pages);
  std::vector<uint64_t> shares;
  for (size_t i = 0; i < count; ++i) {
    const uint64_t end = i + 1 == count ? memory : pages * (i + 1) / count * page;
    shares.push_back(end - pages * i / count * page);
  }
  return shares;
}

}  // namespace gpupart::guest
