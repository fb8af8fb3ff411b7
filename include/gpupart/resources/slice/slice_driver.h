#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/helper/helpers.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/nvidia/nvidia.h"
#include "gpupart/resources/slice/shared_gpu.h"
#include "gpupart/resources/slice/slice_kinds.h"
#include "gpupart/topology/slice.h"

namespace gpupart {

// Makes, finds and removes the slices of a GPU, by running the functions of shared_gpu.h in
// helpers. Thread-safe.
class SliceDriver {
 public:
  SliceDriver(Kernel& kernel, Helpers& helpers, const Nvidia& nvidia, std::string sriov_manage)
      : kernel_(kernel),
        helpers_(helpers),
        nvidia_(nvidia),
        sriov_manage_(std::move(sriov_manage)) {}

  // A GPU that cannot be sliced has an empty catalog.
  absl::StatusOr<GpuSharing> InspectSharing(const PciAddress& gpu);
  // The same for several at once, where that saves starts of NVML. It takes no GPU's lock, and
  // leaves out any that it has no answer for.
  std::map<PciAddress, GpuSharing> InspectSharingTogether(const std::vector<PciAddress>& gpus);
  // `host` is how the GPU was before its first slice. Both look before they act, are safe to repeat
  // after a kill at any point, and read their result back. Undoing what was never applied is
  // harmless. The caller keeps the steps of two slices of one GPU from interleaving.
  //
  // Errors: kHardwareFailed if the device is at fault, kDeviceHeld if it is busy or someone else's
  // slice is in the way, and kDriverUnavailable for passing trouble or the host's set-up.
  absl::Status ApplySliceStep(const PciAddress& gpu, const Slice& slice, const GpuSetup& host,
                              SliceStep step);
  // Given an empty hold, the steps that take a device from VFIO hold the slice themselves.
  absl::Status UndoSliceStep(const PciAddress& gpu, const Slice& slice, const GpuSetup& host,
                             SliceStep step, const Hold& hold);
  // Nothing unless the whole slice exists.
  absl::StatusOr<std::optional<SliceAccess>> FindSlice(const PciAddress& gpu, const Slice& slice);
  // Opens the slice's VFIO group, if it exists and has one. kDeviceHeld names the VM that has it,
  // or the process that uses a MIG slice.
  absl::StatusOr<Hold> HoldSlice(const PciAddress& gpu, const Slice& slice);
  // For when HoldSlice fails because the GPU's driver does: kDeviceHeld if the kernel shows a user
  // of the slice all the same.
  absl::Status RefuseIfOpen(const PciAddress& gpu, const Slice& slice, const SliceAccess& access);
  // Looks for its holders without opening the group, which could fail a VM that is starting.
  absl::StatusOr<bool> SliceIsUsed(const PciAddress& gpu, const Slice& slice);

  // NVML's metadata of the slice's vGPU, as raw bytes; empty if there is none, as while no VM runs
  // on it.
  absl::StatusOr<std::string> ExportVgpu(const PciAddress& gpu, const Slice& slice);
  // Says nothing about free room. kInvalidRequest if the bytes are not such metadata.
  absl::StatusOr<VgpuCompatibility> CheckVgpuMetadata(const PciAddress& gpu,
                                                      const std::string& metadata);

  std::string DriverVersionOf(const PciAddress& gpu) const {
    return DriverVersion(kernel_.root(), gpu);
  }

 private:
  Job GpuJob(absl::string_view doing, const PciAddress& gpu, const Hold* hold = nullptr) const;
  SharedGpu ToChange(const Job& job, const PciAddress& gpu) const {
    return {gpu, nvidia_.AccessFor(job), sriov_manage_};
  }
  template <auto function, typename... Arguments>
  auto Read(absl::string_view doing, const PciAddress& gpu, const Arguments&... arguments);
  absl::StatusOr<std::vector<Holder>> SliceHolders(const PciAddress& gpu, const Slice& slice);

  Kernel& kernel_;
  Helpers& helpers_;
  const Nvidia& nvidia_;
  const std::string sriov_manage_;
};

}  // namespace gpupart
