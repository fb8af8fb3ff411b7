#pragma once

#include <optional>
#include <string>

#include "products.h"

// The rules for what may join the slices that a GPU has.
namespace gpupart::slicing {

// A slice of `product` with the settings that hold for its whole GPU, and with no place yet.
Slice Draft(const SliceSupply& supply, const Product& product,
            const std::optional<Scheduler>& scheduler);

struct Room {
  // How many more slices fit, and the rule that says so, with blanks for DescribeLimit to fill.
  uint32_t count = 0;
  const char* limit = "";
};

// The room for slices like `draft`. It ignores the GPU's obstacle.
Room RoomFor(const SliceSupply& supply, const Product& product, const Slice& draft);

// Why the GPU takes no more, with its memory figures. It does not name the GPU.
std::string DescribeLimit(const Product& product, const Room& room);

// Whether the GPU can be given this scheduler.
absl::Status CheckScheduler(const Product& product, const std::optional<Scheduler>& scheduler);

// The GPU's memory, and how much of it no slice has. 0 if the driver does not say.
uint64_t TotalMemory(const SliceCatalog& catalog);
uint64_t MemoryLeft(const SliceableGpu& gpu);

// How many VFs can carry the product; 0 if it does not sit on one.
uint32_t VfsFor(const Product& product, const Slice& draft);
bool VfIsFree(const SliceableGpu& gpu, uint32_t index);

}  // namespace gpupart::slicing
