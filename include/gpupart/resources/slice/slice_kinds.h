#pragma once

#include <string>
#include <vector>

#include "gpupart/base/fields.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/topology/slice.h"

// The steps that make a slice of a GPU.
namespace gpupart {

// In the order of applying; undoing goes the other way. The first three hold for the whole GPU:
// applying them never disturbs a slice that exists, and undoing them does nothing while one does.
enum class SliceStep { kMigMode, kEnableVfs, kSchedule, kMigInstance, kVgpu, kBindVf };

// In the order of applying.
std::vector<SliceStep> StepsFor(const Slice& slice);

// Whether the slice is still there as `access` found it. No read of it can block on the device.
bool SliceIsPresent(const std::string& root, const PciAddress& gpu, const Slice& slice,
                    const SliceAccess& access);

// The version of the GPU's driver; empty if it has no driver, or the driver names none.
std::string DriverVersion(const std::string& root, const PciAddress& gpu);

// How a vGPU of another host could move to a GPU of this one.
struct VgpuCompatibility {
  bool live = false;
  bool cold = false;
  // What stands in the way, such as "the host driver"; empty if nothing does.
  std::string limit;
  GPUPART_FIELDS(live, cold, limit)
};

// The sysfs folder of what a VM is given of the slice; empty if there is nothing.
std::string VfioFolderOf(const Slice& slice, const SliceAccess& access);

}  // namespace gpupart
