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

// The errors of the device and of the port above it, since they were enumerated. Zero without AER,
// and nothing if the device is gone or a counter cannot be read. Touches no hardware.
std::optional<AerCounts> ReadAerCounts(const std::string& root, const PciAddress& address);

struct LinkReading {
  PciAddress address;
  // It is in sysfs, and its configuration space is not all ones.
  bool answers = false;
  // In lanes; 0 if unknown. `possible_width` is what both ends of the link can do.
  int width = 0;
  int possible_width = 0;
  GPUPART_FIELDS(address, answers, width, possible_width)
};

// Leaves out a device that is powered down, which reading would wake. Blocks while a device is
// being reset, so call it only in a helper process.
std::vector<LinkReading> ReadLinkStates(Kernel& kernel, const std::vector<PciAddress>& devices);

}  // namespace gpupart
