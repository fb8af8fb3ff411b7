#pragma once

#include <cstdint>
#include <vector>

#include "gpupart/base/pci_address.h"

namespace gpupart {

// One row of Fabric Manager's table, with its module ids resolved through the module map.
struct Partition {
  uint32_t id = 0;
  std::vector<uint32_t> module_ids;
  // In address order; only those whose module id is known.
  std::vector<PciAddress> gpus;
  bool active = false;

  bool Mapped() const { return !gpus.empty() && gpus.size() == module_ids.size(); }
};

}  // namespace gpupart
