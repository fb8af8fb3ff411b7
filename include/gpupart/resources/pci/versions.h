#pragma once

#include <map>
#include <string>

#include "gpupart/base/pci_address.h"

namespace gpupart {

struct GpuFirmware {
  std::string vbios;
  // The driver's firmware for the GPU's own processor.
  std::string gsp;
};

// What the host runs. Whatever is unknown or absent is empty.
struct Versions {
  std::string kernel;
  // The server's own firmware: maker, version and date.
  std::string bios;
  // By module: those of the GPU and NIC drivers that are loaded and have a version.
  std::map<std::string, std::string> drivers;
  std::string fabric_manager;
  std::map<PciAddress, GpuFirmware> gpus;
};

}  // namespace gpupart
