#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/allocator/slices.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/topology/slice.h"

// The rules of ChooseSlice as sums, which are all that another scheduler can follow.
namespace gpupart {

using Amounts = std::map<std::string, uint64_t>;

struct SlicePlace {
  Slice::Kind kind = Slice::Kind::kMig;
  std::string type;
  uint64_t memory_mib = 0;
  std::string family;
  std::optional<uint32_t> mig_start;
  // How many of its type the empty GPU takes.
  uint32_t most = 0;
  Amounts takes;
};

// ChooseSlice grants any slices on the GPU, in any order and with no scheduler set, whose places
// are of one family and take no more than the budget in all. It may grant more.
struct SliceMenu {
  PciAddress gpu;
  // Empty unless something other than its own slices keeps new ones off the GPU.
  std::string obstacle;
  std::vector<SlicePlace> places;
  Amounts budget;
};

// For each GPU that has any place. The slices that a GPU has make no difference.
std::vector<SliceMenu> SliceMenus(SliceSupply supply);

}  // namespace gpupart
