#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/fields.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/resources/kernel/kernel.h"

// What the PCI core says about a device, whatever driver it is on. Give these a VF's physical
// function instead of the VF.
namespace gpupart {

struct AerCounts {
  uint64_t correctable = 0;
  uint64_t nonfatal = 0;
  uint64_t fatal = 0;
};

struct PathErrors {
  // Of the device and the port above it.
  AerCounts near;
  // Of every bridge from there up to the root port. Other devices may be below those too.
  AerCounts far;
};

// The errors since the devices were enumerated. Zero without AER, and nothing if the device is gone
// or a counter cannot be read. Touches no hardware.
std::optional<PathErrors> ReadAerCounts(const std::string& root, const PciAddress& address);

// One link on the way from a device to its root port.
struct PcieLink {
  // The function at its lower end.
  PciAddress address;
  // In lanes. `possible_width` is what both ends can do.
  int width = 0;
  int possible_width = 0;
  // It lacks lanes and also runs slower than both ends can, as it does while it saves power.
  bool slowed = false;
  GPUPART_FIELDS(address, width, possible_width, slowed)
};

// The errors that a GPU's own driver has counted since it took the GPU.
struct DriverCounts {
  uint64_t correctable = 0;
  // Bad data that nothing has used yet.
  uint64_t deferred = 0;
  uint64_t uncorrectable = 0;
  GPUPART_FIELDS(correctable, deferred, uncorrectable)

  friend bool operator==(const DriverCounts&, const DriverCounts&) = default;
};

struct LinkReading {
  PciAddress address;
  // It is in sysfs, and its configuration space is not all ones.
  bool answers = false;
  // Those whose width is known, from the device upwards.
  std::vector<PcieLink> links;
  // Absent unless amdgpu or Intel's driver shows any.
  std::optional<DriverCounts> counts;
  GPUPART_FIELDS(address, answers, links, counts)
};

// Leaves out a device that is powered down, which reading would wake. Blocks while a device is
// being reset, so call it only in a helper process.
std::vector<LinkReading> ReadLinkStates(Kernel& kernel, const std::vector<PciAddress>& devices);

}  // namespace gpupart
