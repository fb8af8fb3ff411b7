#pragma once

#include <cstdint>
#include <string>
#include <vector>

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

// The physical address bits for this much memory with the window above it.
int AddressBits(uint64_t memory, uint64_t window);

struct VmSize {
  int vcpus = 0;
  uint64_t memory = 0;
};

// For a VM that the caller has not described.
VmSize ExampleSize(const std::vector<const Device*>& devices);

struct Cell {
  int first_vcpu = 0;
  int last_vcpu = 0;
  uint64_t memory = 0;

  // As "0-7".
  std::string Vcpus() const;
};

// Even shares, in whole huge pages where the memory allows. Fewer than `count` if the VM is too
// small to give each a vCPU and some memory.
std::vector<Cell> SplitIntoCells(VmSize size, size_t count);

// As "0-55,112-167"; empty if the node has no CPUs or is unknown.
std::string CpusOfNode(const Topology& topology, int node);

}  // namespace gpupart::guest
