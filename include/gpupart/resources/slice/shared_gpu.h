#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gpupart/base/fields.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/nvidia/nvml.h"
#include "gpupart/resources/slice/slice_kinds.h"
#include "gpupart/topology/slice.h"

// The work behind the methods of SliceDriver, which state the contracts. Any of these can block
// for ever, so call them only in a helper process.
namespace gpupart {

struct SharedGpu {
  PciAddress address;
  NvmlAccess nvml;
  // NVIDIA's program that turns a GPU's VFs on and off.
  std::string sriov_manage;
  GPUPART_FIELDS(address, nvml, sriov_manage)
};

absl::StatusOr<GpuSharing> InspectGpuSharing(Kernel& kernel, const SharedGpu& gpu);
// The same for one or more of NVIDIA's GPUs, with one start of NVML. Those that fail are left out.
absl::StatusOr<std::map<PciAddress, GpuSharing>> InspectGpusSharing(
    Kernel& kernel, const std::vector<SharedGpu>& gpus);

// All that there is to know about one SliceStep.
struct SliceStepKind {
  using Action = absl::Status (*)(Kernel&, const SharedGpu&, const Slice&, const GpuSetup& host);

  SliceStep step;
  // As the state file spells it.
  const char* name;
  bool (*is_needed)(const Slice&);
  Action apply;
  Action undo;
  // It makes the slice itself, and not a setting of the whole GPU.
  bool is_the_slice = false;
  // A VM opens what it makes, so the caller of `undo` holds the slice's VFIO group.
  bool is_on_vfio = false;
};

// In the order of applying.
std::span<const SliceStepKind> SliceStepKinds();
inline const SliceStepKind& KindOf(SliceStep step) {
  return SliceStepKinds()[static_cast<size_t>(step)];
}

absl::StatusOr<std::optional<SliceAccess>> FindGpuSlice(Kernel& kernel, const SharedGpu& gpu,
                                                        const Slice& slice);
// The daemon's own helpers do not count.
absl::StatusOr<std::vector<Holder>> FindSliceHolders(Kernel& kernel, const SharedGpu& gpu,
                                                     const Slice& slice);
// The tenant's processes that have the slice's own device files open. It asks the GPU's driver
// nothing, so it works while that is stuck.
std::vector<Holder> FindSliceFileHolders(Kernel& kernel, const Slice& slice,
                                         const SliceAccess& access);

absl::StatusOr<std::string> ReadVgpuMetadata(Kernel& kernel, const SharedGpu& gpu,
                                             const Slice& slice);
// The bytes come from another host, and NVML trusts the length in them. This one does no I/O.
absl::Status ValidateVgpuMetadata(absl::string_view metadata);
absl::StatusOr<VgpuCompatibility> CompareVgpuMetadata(Kernel& kernel, const SharedGpu& gpu,
                                                      const std::string& metadata);

}  // namespace gpupart
