#include "gpupart/resources/slice/shared_gpu.h"

#include <algorithm>

#include "gpu_steps.h"
#include "gpupart/base/files.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/resources/vfio/binding.h"
#include "gpupart/topology/device.h"
#include "resources/nvidia/driver_text.h"
#include "resources/nvidia/nvml_mig.h"
#include "vgpu_sysfs.h"

namespace gpupart {
namespace {

constexpr char kInstanceAttribute[] = "gpu_instance_id";

absl::Status ApplyMigInstance(Kernel& kernel, const SharedGpu& gpu, const Slice& slice) {
  if (!slice.mig) return Error(Reason::kInternal, "a MIG slice was planned without a place");
  ASSIGN_OR_RETURN(const auto session, NvmlSession::Require(kernel, gpu));
  ASSIGN_OR_RETURN(const MigInstance instance, CreateMigInstance(*session, *slice.mig));
  if (slice.kind != Slice::Kind::kMig) return absl::OkStatus();
  // CUDA needs it, and a container cannot load it. Other uses of the slice work without.
  if (!MajorOf(ReadAttribute(kernel.root() + "/proc/devices").value_or(""), "nvidia-uvm")) {
    kernel.LoadModule("nvidia_uvm").IgnoreError();
  }
  return CreateComputeInstance(*session, instance);
}

absl::Status UndoMigInstance(Kernel& kernel, const SharedGpu& gpu, const Slice& slice) {
  const std::string& root = kernel.root();
  // Instances go with the driver.
  if (!slice.mig || BoundDriver(root, gpu.address) != kNvidiaDriver) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto session, NvmlSession::Require(kernel, gpu));
  ASSIGN_OR_RETURN(const std::optional<MigInstance> instance,
                   FindMigInstance(*session, *slice.mig));
  if (!instance) return absl::OkStatus();
  for (const Vgpu& vgpu : VgpusOf(root, gpu.address)) {
    if (VgpuNumber(root, vgpu, kInstanceAttribute) != instance->id) continue;
    return Error(Reason::kDeviceHeld, "GPU instance ", instance->id, " of ", gpu.address,
                 " carries the vGPU on ", vgpu.parent, "; remove that first");
  }
  return DestroyMigInstance(*session, *instance);
}

absl::StatusOr<UniqueFd> HoldGroup(Kernel& kernel, const PciAddress& subject,
                                   std::optional<int> group) {
  if (!group) return DeviceFailure(subject, "has no IOMMU group");
  // Nobody has been let in yet, and a reset then holds the function itself.
  if (LacksVfioGroups(kernel.root())) return UniqueFd();
  absl::StatusOr<UniqueFd> fd = kernel.OpenVfioGroup(*group);
  if (fd.ok()) return fd;
  return Error(ErrnoOf(fd.status()) == EBUSY ? Reason::kDeviceHeld : Reason::kDriverUnavailable,
               "cannot hold ", subject, " (", fd.status(), "); stop any VM that uses it");
}

absl::Status ApplyVgpu(Kernel& kernel, const SharedGpu& gpu, const Slice& slice) {
  if (!slice.mig) return CreateVgpu(kernel, gpu.address, slice).status();
  std::optional<MigInstance> instance;
  {
    ASSIGN_OR_RETURN(const auto session, NvmlSession::Require(kernel, gpu));
    ASSIGN_OR_RETURN(instance, FindMigInstance(*session, *slice.mig));
  }
  if (!instance) {
    return Error(Reason::kDriverUnavailable, "the GPU instance for a ", slice.type, " on ",
                 gpu.address, " has gone; try again");
  }
  ASSIGN_OR_RETURN(const Vgpu vgpu, CreateVgpu(kernel, gpu.address, slice));
  // The driver chooses among the free instances of the profile.
  const std::optional<int64_t> landed = VgpuNumber(kernel.root(), vgpu, kInstanceAttribute);
  if (!landed || *landed == instance->id) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::optional<SliceAccess> access, FindGpuSlice(kernel, gpu, slice));
  ASSIGN_OR_RETURN(const UniqueFd hold,
                   HoldGroup(kernel, vgpu.parent, access ? access->iommu_group : std::nullopt));
  RETURN_IF_ERROR(RemoveVgpu(kernel, gpu.address, slice));
  return Error(Reason::kDeviceHeld, "the driver put a vGPU of ", gpu.address, " in GPU instance ",
               *landed, " rather than its own, ", instance->id,
               "; remove the unused instance, or try again");
}

// The kernel chooses a VF's reset method, and between tenants a VF has no driver.
std::vector<VfioFunction> AsVfioFunction(const PciAddress& vf) {
  return {{.address = vf, .is_gpu = true, .host = {.driver = ""}}};
}

absl::Status ApplyBindVf(Kernel& kernel, const SharedGpu& gpu, const Slice& slice) {
  const std::optional<PciAddress> vf = VfOf(kernel.root(), gpu.address, slice);
  if (!vf)
    return Error(Reason::kDriverUnavailable, "the VFs of ", gpu.address, " have gone; try again");
  if (const std::string driver = BoundDriver(kernel.root(), *vf);
      !driver.empty() && !IsVfioDriver(driver)) {
    return Error(Reason::kDeviceHeld, "the host uses the VF ", *vf, " through ", driver,
                 "; unbind it, or try again");
  }
  RETURN_IF_ERROR(BindToVfio(kernel, AsVfioFunction(*vf)));
  ASSIGN_OR_RETURN(const UniqueFd hold, HoldGroup(kernel, *vf, IommuGroupOf(kernel.root(), *vf)));
  return ResetFunctions(kernel, AsVfioFunction(*vf), /*prefer_bus_reset=*/false).status();
}

absl::Status UndoBindVf(Kernel& kernel, const SharedGpu& gpu, const Slice& slice) {
  const std::optional<PciAddress> vf = VfOf(kernel.root(), gpu.address, slice);
  if (!vf) return absl::OkStatus();
  ASSIGN_OR_RETURN(const HostSetup now, ReadHostSetup(kernel, *vf));
  const std::string driver = now.driver.value_or("");
  if (!IsVfioDriver(driver.empty() ? now.driver_override : driver)) return absl::OkStatus();
  RETURN_IF_ERROR(ResetFunctions(kernel, AsVfioFunction(*vf), /*prefer_bus_reset=*/false).status());
  return RestoreHostSetup(kernel, AsVfioFunction(*vf));
}

template <absl::Status (GpuSteps::*kMethod)()>
absl::Status OnWholeGpu(Kernel& kernel, const SharedGpu& gpu, const Slice& slice,
                        const GpuSetup& host) {
  return (GpuSteps(kernel, gpu, slice, host).*kMethod)();
}

template <absl::Status (*kFunction)(Kernel&, const SharedGpu&, const Slice&)>
absl::Status OnSlice(Kernel& kernel, const SharedGpu& gpu, const Slice& slice,
                     const GpuSetup& /*host*/) {
  return kFunction(kernel, gpu, slice);
}

template <Slice::Kind... kKinds>
bool IsOneOf(const Slice& slice) {
  return ((slice.kind == kKinds) || ...);
}

bool SitsOnVf(const Slice& slice) { return slice.vf_index.has_value(); }

absl::Status UndoVgpu(Kernel& kernel, const SharedGpu& gpu, const Slice& slice) {
  return RemoveVgpu(kernel, gpu.address, slice);
}

using enum Slice::Kind;

constexpr SliceStepKind kSliceSteps[] = {
    {SliceStep::kMigMode, "mig_mode", IsOneOf<kMig, kMigBackedVgpu>,
     OnWholeGpu<&GpuSteps::ApplyMigMode>, OnWholeGpu<&GpuSteps::UndoMigMode>},
    {SliceStep::kEnableVfs, "enable_vfs", SitsOnVf, OnWholeGpu<&GpuSteps::ApplyVfs>,
     OnWholeGpu<&GpuSteps::UndoVfs>},
    {SliceStep::kSchedule, "schedule", IsOneOf<kTimeSlicedVgpu>,
     OnWholeGpu<&GpuSteps::ApplySchedule>, OnWholeGpu<&GpuSteps::UndoSchedule>},
    {SliceStep::kMigInstance, "mig_instance", IsOneOf<kMig, kMigBackedVgpu>,
     OnSlice<ApplyMigInstance>, OnSlice<UndoMigInstance>, /*is_the_slice=*/true},
    {SliceStep::kVgpu, "vgpu", IsOneOf<kTimeSlicedVgpu, kMigBackedVgpu>, OnSlice<ApplyVgpu>,
     OnSlice<UndoVgpu>, /*is_the_slice=*/true, /*is_on_vfio=*/true},
    {SliceStep::kBindVf, "bind_vf", IsOneOf<kVirtualFunction>, OnSlice<ApplyBindVf>,
     OnSlice<UndoBindVf>, /*is_the_slice=*/true, /*is_on_vfio=*/true},
};

}  // namespace

std::span<const SliceStepKind> SliceStepKinds() { return kSliceSteps; }

std::vector<SliceStep> StepsFor(const Slice& slice) {
  std::vector<SliceStep> steps;
  for (const SliceStepKind& kind : kSliceSteps) {
    if (kind.is_needed(slice)) steps.push_back(kind.step);
  }
  return steps;
}

}  // namespace gpupart
