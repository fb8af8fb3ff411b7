#pragma once

#include <cstdint>
#include <string>

#include "device.h"
#include "transaction.h"

namespace gpupart::sim {

// The settings of gpupart/sim/settings.h, from the hardware's side. Both are empty if the device
// has no such setting.
std::string ActiveSetting(const Transaction& files, const Device& device, const std::string& name);
std::string PendingSetting(const Transaction& files, const Device& device, const std::string& name);
void StoreSetting(Transaction& files, const Device& device, const std::string& name,
                  const std::string& value);
// What a reset does.
void ActivateSettings(Transaction& files, const Device& device);

// A register of an NVIDIA GPU's BAR0, after NVIDIA's gpu-admin-tools.
uint32_t RegisterOf(const Transaction& files, const Device& gpu, uint32_t offset);

}  // namespace gpupart::sim
