#pragma once

#include <array>

#include "gpupart/base/pci_address.h"

// Where the guest's devices are. lab.pci describes the same machine to the simulator.
namespace gpupart::lab {

// The board. Each pair shares a PCIe switch, and each half a NUMA node.
inline constexpr std::array<PciAddress, 8> kGpus = {
    {{0, 0x43}, {0, 0x45}, {0, 0x49}, {0, 0x4b}, {0, 0x83}, {0, 0x85}, {0, 0x89}, {0, 0x8b}}};
inline constexpr PciAddress kGpuWithAudio = kGpus[7];
inline constexpr PciAddress kAudio{0, 0x8b, 0, 1};
// The switch port above the first GPU. It has no ACS, so it is in that GPU's IOMMU group.
inline constexpr PciAddress kFirstGpuPort{0, 0x42};
inline constexpr PciAddress kFirstNvSwitch{0, 0x01};

// A ninth GPU, off the board, in one IOMMU group with a disk.
inline constexpr PciAddress kGpuBesideDisk{0, 0x06};
inline constexpr PciAddress kDisk{0, 0x07};

// An NVMe controller that offers four VFs.
inline constexpr PciAddress kSriovFunction{0, 0x05};

}  // namespace gpupart::lab
