#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "gpupart/guest/guest.h"
#include "gpupart/topology/topology.h"

// How much address space, memory and CPU a guest gets. Sizes are in bytes.
namespace gpupart::guest {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;
inline constexpr uint64_t kTiB = 1024 * kGiB;

// All that x86-64 can address. No size that is given to these functions may be larger.
inline constexpr int kMaxAddressBits = 52;
inline constexpr uint64_t kMaxSize = uint64_t{1} << kMaxAddressBits;

// The 64-bit window below which the devices' known BARs cannot all be mapped.
uint64_t SmallestWindow(const std::vector<const Device*>& devices);

// A power of two with room to spare, also for GPUs whose BAR sizes are unknown.
uint64_t WindowFor(const std::vector<const Device*>& devices);

// OVMF's own default, which is enough for emulated devices.
inline constexpr uint64_t kDefaultWindow = 32 * kGiB;

// What lies above the first 4 GiB of a guest.
struct AddressSpace {
  uint64_t memory = 0;
  // The range in which firmware places BARs, and the one that QEMU reports to the guest's kernel.
  uint64_t window = 0;
  uint64_t hole = 0;
  bool cpu_may_be_amd = true;

  int BitsNeeded() const;
  // The same, but no fewer than any host with an IOMMU has.
  int BitsToGive() const;
};

struct VmSize {
  int vcpus = 0;
  int sockets = 0;
  int threads = 1;
  uint64_t memory = 0;
  // 0 for ordinary pages.
  uint64_t huge_page = 0;

  int cores() const { return vcpus / sockets / threads; }
  // Whether some vCPU's APIC id is above 254, where interrupts reach it only through an IOMMU.
  bool NeedsInterruptRemapping() const;
};

// The shape with its defaults filled in. Fails with kInvalidRequest if no VM can have it.
absl::StatusOr<VmSize> SizeFor(const VmShape& shape, const std::vector<const Device*>& devices);

// The vCPUs of one socket or cell, ascending.
using Vcpus = std::vector<int>;

std::vector<Vcpus> SocketsOf(int vcpus, int sockets);

// Even shares of whole sockets, since Linux takes a socket that spans two nodes for a broken
// machine. Some are empty if there are fewer sockets than shares.
std::vector<Vcpus> DealSockets(const std::vector<Vcpus>& sockets, size_t shares);

// Even shares in whole huge pages, or with a `huge_page` of 0 in the largest that the memory
// allows. Fewer than `count` if there are not that many pages.
std::vector<uint64_t> SplitMemory(uint64_t memory, uint64_t huge_page, size_t count);

}  // namespace gpupart::guest
