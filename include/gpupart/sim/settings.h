#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <string>

#include "gpupart/base/pci_address.h"
#include "gpupart/sim/machine.h"

namespace gpupart::sim {

// What a part keeps through resets and reboots, wherever it is plugged in.
//
// A GPU has "ecc", "cc" and on Blackwell "dram_encryption", each "on" or "off". A change to one of
// those takes effect at the next reset or boot, and NVIDIA's driver does not open a GPU whose "cc"
// is on. It also has "vbios" and "ecc_errors". A NIC has "firmware".

// The value that was set last, in effect or not.
absl::StatusOr<std::string> ReadSetting(const Machine& machine, const PciAddress& address,
                                        const std::string& name);
// As a guest with root could.
absl::Status ChangeSetting(const Machine& machine, const PciAddress& address,
                           const std::string& name, const std::string& value);

}  // namespace gpupart::sim
