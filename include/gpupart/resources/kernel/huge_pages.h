#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace gpupart {

// In bytes; 0 if the kernel has no huge pages.
uint64_t DefaultHugePageSize(const std::string& root);

// How many pages are free on the NUMA node, by their size in bytes.
std::map<uint64_t, uint64_t> FreeHugePagesOn(const std::string& root, int node);

}  // namespace gpupart
