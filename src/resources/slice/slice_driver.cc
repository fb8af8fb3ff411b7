#include "gpupart/resources/slice/slice_driver.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <cerrno>

#include "gpupart/base/fields.h"
#include "gpupart/base/status.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/resources/slice/slice_kinds.h"
#include "gpupart/resources/vfio/holder_search.h"
#include "gpupart/resources/vfio/holders.h"
#include "resources/slice/slice.pb.h"

namespace gpupart {
namespace {

absl::Status RunSliceStep(Kernel& kernel, const SharedGpu& gpu, const Slice& slice,
                          const GpuSetup& host, SliceStep step, bool undo) {
  return (undo ? KindOf(step).undo : KindOf(step).apply)(kernel, gpu, slice, host);
}

}  // namespace

GPUPART_HELPER_CALL(InspectGpuSharing, wire::InspectSharing, gpu);
GPUPART_HELPER_CALL(InspectGpusSharing, wire::InspectSharingTogether, gpus);
GPUPART_HELPER_CALL(RunSliceStep, wire::RunSliceStep, gpu, slice, host, step, undo);
GPUPART_HELPER_CALL(FindGpuSlice, wire::FindSlice, gpu, slice);
GPUPART_HELPER_CALL(FindSliceHolders, wire::FindSliceHolders, gpu, slice);
GPUPART_HELPER_CALL(FindSliceFileHolders, wire::FindSliceFileHolders, slice, access);
GPUPART_HELPER_CALL(ReadVgpuMetadata, wire::ExportVgpu, gpu, slice);
GPUPART_HELPER_CALL(CompareVgpuMetadata, wire::CompareVgpu, gpu, metadata);

Job SliceDriver::GpuJob(absl::string_view doing, const PciAddress& gpu, const Hold* hold) const {
  Job job = helpers_.DeviceJob(doing, {gpu}, hold);
  job.reuse = Reuse::kNone;
  return job;
}

template <auto function, typename... Arguments>
auto SliceDriver::Read(absl::string_view doing, const PciAddress& gpu,
                       const Arguments&... arguments) {
  const Job job = GpuJob(doing, gpu);
  return helpers_.Run<function>(job, SharedGpu{gpu, nvidia_.ReadingAccessFor(job), sriov_manage_},
                                arguments...);
}

absl::StatusOr<GpuSharing> SliceDriver::InspectSharing(const PciAddress& gpu) {
  return Read<InspectGpuSharing>("listing the slices of", gpu);
}

std::map<PciAddress, GpuSharing> SliceDriver::InspectSharingTogether(
    const std::vector<PciAddress>& gpus) {
  const Job job = nvidia_.HostWideJob("listing the slices of " + JoinAddresses(gpus));
  const NvmlAccess nvml = nvidia_.ReadingAccessFor(job);
  std::vector<SharedGpu> asked;
  for (const PciAddress& gpu : gpus) {
    if (BoundDriver(kernel_.root(), gpu) == nvidia_.driver())
      asked.push_back({gpu, nvml, sriov_manage_});
  }
  if (asked.size() < 2 || nvml.library.empty() || helpers_.WouldWait(job)) return {};
  return helpers_.Run<InspectGpusSharing>(job, asked).value_or(std::map<PciAddress, GpuSharing>());
}

absl::Status SliceDriver::ApplySliceStep(const PciAddress& gpu, const Slice& slice,
                                         const GpuSetup& host, SliceStep step) {
  const Job job = GpuJob("making a slice of", gpu);
  return helpers_.Run<RunSliceStep>(job, ToChange(job, gpu), slice, host, step, /*undo=*/false);
}

absl::Status SliceDriver::UndoSliceStep(const PciAddress& gpu, const Slice& slice,
                                        const GpuSetup& host, SliceStep step, const Hold& hold) {
  Hold own;
  if (hold.empty() && KindOf(step).is_on_vfio) {
    ASSIGN_OR_RETURN(own, HoldSlice(gpu, slice));
  }
  const Job job = GpuJob("removing a slice of", gpu, hold.empty() ? &own : &hold);
  return helpers_.Run<RunSliceStep>(job, ToChange(job, gpu), slice, host, step, /*undo=*/true);
}

absl::StatusOr<std::optional<SliceAccess>> SliceDriver::FindSlice(const PciAddress& gpu,
                                                                  const Slice& slice) {
  return Read<FindGpuSlice>("looking for a slice of", gpu, slice);
}

absl::StatusOr<std::vector<Holder>> SliceDriver::SliceHolders(const PciAddress& gpu,
                                                              const Slice& slice) {
  ASSIGN_OR_RETURN(std::vector<Holder> holders,
                   Read<FindSliceHolders>("looking for the users of a slice of", gpu, slice));
  std::erase_if(holders, [](const Holder& holder) {
    return holder.pid == getpid() && HoldsThroughVfio(holder);
  });
  return holders;
}

absl::StatusOr<Hold> SliceDriver::HoldSlice(const PciAddress& gpu, const Slice& slice) {
  const std::string subject = absl::StrCat("the ", slice.type, " slice of ", gpu.ToString());
  Hold hold;
  if (slice.kind == Slice::Kind::kMig) {
    ASSIGN_OR_RETURN(const std::vector<Holder> holders, SliceHolders(gpu, slice));
    if (holders.empty()) return hold;
    return Error(Reason::kDeviceHeld, subject, " is held by ", holders,
                 "; stop the container first");
  }
  ASSIGN_OR_RETURN(const std::optional<SliceAccess> access, FindSlice(gpu, slice));
  if (!access || !access->iommu_group) return hold;
  if (!LacksVfioGroups(kernel_.root())) {
    const auto find = [&] { return SliceHolders(gpu, slice).value_or(std::vector<Holder>()); };
    ASSIGN_OR_RETURN(hold.emplace_back(), OpenGroup(kernel_, *access->iommu_group, subject, find));
  }
  // An open device node does not block its group.
  if (VfioDeviceNodes(kernel_.root(), VfioFolderOf(slice, *access)).empty()) return hold;
  ASSIGN_OR_RETURN(const std::vector<Holder> holders, SliceHolders(gpu, slice));
  if (!holders.empty()) return HeldBy(subject, holders);
  return hold;
}

absl::Status SliceDriver::RefuseIfOpen(const PciAddress& gpu, const Slice& slice,
                                       const SliceAccess& access) {
  const std::string subject = absl::StrCat("the ", slice.type, " on ", gpu.ToString());
  const std::optional<int>& group = access.iommu_group;
  if (group && ErrnoOf(kernel_.OpenVfioGroup(*group).status()) == EBUSY) {
    return Error(Reason::kDeviceHeld, subject, " is held through /dev/vfio/", *group,
                 "; stop the VM first");
  }
  ASSIGN_OR_RETURN(
      const std::vector<Holder> holders,
      helpers_.Run<FindSliceFileHolders>(HolderSearch(helpers_, subject), slice, access));
  if (holders.empty()) return absl::OkStatus();
  return Error(Reason::kDeviceHeld, subject, " is held by ", holders, "; stop the ",
               group ? "VM" : "container", " first");
}

absl::StatusOr<bool> SliceDriver::SliceIsUsed(const PciAddress& gpu, const Slice& slice) {
  ASSIGN_OR_RETURN(const std::vector<Holder> holders, SliceHolders(gpu, slice));
  return !holders.empty();
}

absl::StatusOr<std::string> SliceDriver::ExportVgpu(const PciAddress& gpu, const Slice& slice) {
  return Read<ReadVgpuMetadata>("describing a vGPU of", gpu, slice);
}

absl::StatusOr<VgpuCompatibility> SliceDriver::CheckVgpuMetadata(const PciAddress& gpu,
                                                                 const std::string& metadata) {
  RETURN_IF_ERROR(ValidateVgpuMetadata(metadata));
  return Read<CompareVgpuMetadata>("comparing a vGPU with", gpu, metadata);
}

}  // namespace gpupart
