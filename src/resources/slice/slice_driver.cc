#include "gpupart/resources/slice/slice_driver.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include "gpupart/base/fields.h"
#include "gpupart/base/status.h"
#include "gpupart/resources/vfio/holder_search.h"
#include "gpupart/resources/vfio/holders.h"
#include "resources/slice/slice.pb.h"

namespace gpupart {
namespace {

struct InspectSharingCall {
  SharedGpu gpu;
  GPUPART_FIELDS(gpu)
  using Message = wire::InspectSharing;
  absl::StatusOr<GpuSharing> Run(Kernel& kernel) const { return InspectGpuSharing(kernel, gpu); }
};

struct SliceStepCall {
  SharedGpu gpu;
  Slice slice;
  GpuSetup host;
  SliceStep step = SliceStep::kMigMode;
  bool undo = false;
  GPUPART_FIELDS(gpu, slice, host, step, undo)
  using Message = wire::RunSliceStep;
  absl::Status Run(Kernel& kernel) const {
    const SliceStepKind& kind = KindOf(step);
    return (undo ? kind.undo : kind.apply)(kernel, gpu, slice, host);
  }
};

struct FindSliceCall {
  SharedGpu gpu;
  Slice slice;
  GPUPART_FIELDS(gpu, slice)
  using Message = wire::FindSlice;
  absl::StatusOr<std::optional<SliceAccess>> Run(Kernel& kernel) const {
    return FindGpuSlice(kernel, gpu, slice);
  }
};

struct FindSliceHoldersCall {
  SharedGpu gpu;
  Slice slice;
  GPUPART_FIELDS(gpu, slice)
  using Message = wire::FindSliceHolders;
  absl::StatusOr<std::vector<Holder>> Run(Kernel& kernel) const {
    return FindSliceHolders(kernel, gpu, slice);
  }
};

struct ExportVgpuCall {
  SharedGpu gpu;
  Slice slice;
  GPUPART_FIELDS(gpu, slice)
  using Message = wire::ExportVgpu;
  absl::StatusOr<std::string> Run(Kernel& kernel) const {
    return ReadVgpuMetadata(kernel, gpu, slice);
  }
};

struct CompareVgpuCall {
  SharedGpu gpu;
  std::string metadata;
  GPUPART_FIELDS(gpu, metadata)
  using Message = wire::CompareVgpu;
  absl::StatusOr<VgpuCompatibility> Run(Kernel& kernel) const {
    return CompareVgpuMetadata(kernel, gpu, metadata);
  }
};

}  // namespace

Job SliceDriver::GpuJob(absl::string_view doing, const PciAddress& gpu, const Hold* hold) const {
  Job job = helpers_.DeviceJob(doing, {gpu}, hold);
  job.needs_own_process = true;
  return job;
}

absl::StatusOr<GpuSharing> SliceDriver::InspectSharing(const PciAddress& gpu) {
  const Job job = GpuJob("listing the slices of", gpu);
  return helpers_.Run(job, InspectSharingCall{ToRead(job, gpu)});
}

absl::Status SliceDriver::ApplySliceStep(const PciAddress& gpu, const Slice& slice,
                                         const GpuSetup& host, SliceStep step) {
  const Job job = GpuJob("making a slice of", gpu);
  return helpers_.Run(job, SliceStepCall{ToChange(job, gpu), slice, host, step});
}

absl::Status SliceDriver::UndoSliceStep(const PciAddress& gpu, const Slice& slice,
                                        const GpuSetup& host, SliceStep step, const Hold& hold) {
  Hold own;
  if (hold.empty() && KindOf(step).is_on_vfio) {
    ASSIGN_OR_RETURN(own, HoldSlice(gpu, slice));
  }
  const Job job = GpuJob("removing a slice of", gpu, hold.empty() ? &own : &hold);
  return helpers_.Run(job, SliceStepCall{ToChange(job, gpu), slice, host, step, /*undo=*/true});
}

absl::StatusOr<std::optional<SliceAccess>> SliceDriver::FindSlice(const PciAddress& gpu,
                                                                  const Slice& slice) {
  const Job job = GpuJob("looking for a slice of", gpu);
  return helpers_.Run(job, FindSliceCall{ToRead(job, gpu), slice});
}

absl::StatusOr<std::vector<Holder>> SliceDriver::SliceHolders(const PciAddress& gpu,
                                                              const Slice& slice) {
  const Job job = GpuJob("looking for the users of a slice of", gpu);
  ASSIGN_OR_RETURN(std::vector<Holder> holders,
                   helpers_.Run(job, FindSliceHoldersCall{ToRead(job, gpu), slice}));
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
    return Error(Reason::kDeviceHeld, subject, " is held by ", DescribeHolders(holders),
                 "; stop the container first");
  }
  ASSIGN_OR_RETURN(const std::optional<SliceAccess> access, FindSlice(gpu, slice));
  if (!access || !access->iommu_group) return hold;
  const auto holders = [&] { return SliceHolders(gpu, slice).value_or(std::vector<Holder>()); };
  ASSIGN_OR_RETURN(hold.emplace_back(), OpenGroup(kernel_, *access->iommu_group, subject, holders));
  return hold;
}

absl::StatusOr<bool> SliceDriver::SliceIsUsed(const PciAddress& gpu, const Slice& slice) {
  ASSIGN_OR_RETURN(const std::vector<Holder> holders, SliceHolders(gpu, slice));
  return !holders.empty();
}

absl::StatusOr<std::string> SliceDriver::ExportVgpu(const PciAddress& gpu, const Slice& slice) {
  const Job job = GpuJob("describing a vGPU of", gpu);
  return helpers_.Run(job, ExportVgpuCall{ToRead(job, gpu), slice});
}

absl::StatusOr<VgpuCompatibility> SliceDriver::CheckVgpuMetadata(const PciAddress& gpu,
                                                                 const std::string& metadata) {
  RETURN_IF_ERROR(ValidateVgpuMetadata(metadata));
  const Job job = GpuJob("comparing a vGPU with", gpu);
  return helpers_.Run(job, CompareVgpuCall{ToRead(job, gpu), metadata});
}

}  // namespace gpupart
