#pragma once

#include <cstdint>
#include <string>

#include "gpupart/sim/description.h"

namespace gpupart::sim {

// What configuration space says about a function's neighbours.
struct Surroundings {
  bool multifunction = false;
  // The buses behind a bridge.
  uint8_t secondary_bus = 0;
  uint8_t subordinate_bus = 0;
};

// How far a physical function's first VF is from it, in functions.
inline constexpr uint32_t kFirstVfOffset = 4;

// The content of the sysfs files config, resource and vpd.
std::string ConfigSpace(const FunctionDescription& function, const Surroundings& surroundings);
std::string ResourceTable(const FunctionDescription& function);
std::string VitalProductData(const FunctionDescription& function);

std::optional<size_t> AcsControlOffset(const FunctionDescription& function);
uint16_t LoadWord(const std::string& config, size_t offset);
void StoreWord(std::string& config, size_t offset, uint16_t value);

// Updates the SR-IOV capability in what ConfigSpace returned.
void SetEnabledVfs(std::string& config, uint32_t count);

}  // namespace gpupart::sim
