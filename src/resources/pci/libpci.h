#pragma once

#include <string>

#include "gpupart/topology/device.h"

struct pci_access;

namespace gpupart {

// Configuration space and names, through libpci. For one thread at a time.
class LibPci {
 public:
  explicit LibPci(const std::string& root);
  LibPci(const LibPci&) = delete;
  LibPci& operator=(const LibPci&) = delete;
  ~LibPci();

  // All but the management mark. What cannot be read stays unknown.
  Capabilities ReadCapabilities(const PciAddress& address);

  // From the PCI id list, shortened to the marketing name for a GPU.
  std::string ModelName(const PciFunction& function);

 private:
  std::string LookUpName(const PciFunction& function);

  pci_access* access_;
  bool usable_ = false;
};

}  // namespace gpupart
