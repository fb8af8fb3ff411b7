#include "machine_slices.h"

#include <algorithm>
#include <cerrno>

#include "driver_core.h"
#include "fabric.h"
#include "file_locks.h"
#include "gpu_models.h"
#include "gpupart/base/text.h"
#include "layout.h"
#include "mig.h"
#include "vgpu.h"
#include "virtual_devices.h"

namespace gpupart::sim {
namespace {

std::string DescribeScheduler(const GpuState& state) {
  const char* policy = state.policy == nvml::kBestEffort   ? "best effort"
                       : state.policy == nvml::kEqualShare ? "equal share"
                                                           : "fixed share";
  return state.time_slice_ns == 0 ? policy : absl::StrCat(policy, ", ", state.time_slice_ns, " ns");
}

// Returns false, and takes nothing, if the group has no vGPU in it.
absl::StatusOr<bool> StartVgpuVm(Transaction& files, int group, const std::string& member,
                                 std::vector<UniqueFd>& fds) {
  const std::optional<Device> function = LoadDevice(files, member);
  if (function && DriverOf(files, *function) != kNvidiaDriver) return false;
  const std::string node = absl::StrCat(layout::kGroupNodes, group);
  if (!files.Exists(node)) return ErrnoError(ENOENT, absl::StrCat("open /dev/vfio/", group));
  ASSIGN_OR_RETURN(UniqueFd held, OpenLocked(files, node, Opener::kVm));
  ASSIGN_OR_RETURN(UniqueFd device, OpenLocked(files, layout::kVmLocks + member, Opener::kVm));
  fds.push_back(std::move(held));
  fds.push_back(std::move(device));
  for (const std::string& gpu : files.List(layout::kGpuStates)) {
    for (const GpuState::Vgpu& vgpu : LoadGpuState(files, gpu).vgpus) {
      if (vgpu.name == member && vgpu.instance_id == nvml::kNoId)
        CheckFabricForVgpu(files, gpu, vgpu.parent);
    }
  }
  return true;
}

}  // namespace

absl::Status Machine::SetMigMode(const PciAddress& gpu, bool on) const {
  return WithHardware(dir_, [&](Transaction& files) {
    ASSIGN_OR_RETURN(const Device device, RequireDevice(files, gpu));
    if (!IsNvidiaGpu(device.spec) || ModelOf(device.spec).mig_profiles.empty()) {
      return Error(Reason::kUnsupported, device.name, " has no MIG");
    }
    sim::EraseSlices(files, device);
    GpuState state = LoadGpuState(files, device.name);
    state.mig_mode = state.pending_mig_mode = on;
    UpdateGpu(files, device, state);
    return absl::OkStatus();
  });
}

absl::Status Machine::EraseSlices(const PciAddress& gpu) const {
  return WithHardware(dir_, [&](Transaction& files) {
    ASSIGN_OR_RETURN(const Device device, RequireDevice(files, gpu));
    sim::EraseSlices(files, device);
    for (const std::string& uuid : MdevsOf(files, device)) RemoveMdev(files, device, uuid);
    return absl::OkStatus();
  });
}

absl::StatusOr<std::vector<UniqueFd>> Machine::StartVmOnGroup(const std::string& tenant,
                                                              int group) const {
  std::vector<UniqueFd> fds;
  std::string member;
  bool started = false;
  RETURN_IF_ERROR(WithHardware(dir_, [&](Transaction& files) {
    const std::vector<std::string> members =
        files.List(absl::StrCat(layout::kGroups, group, "/devices"));
    if (members.empty()) return ErrnoError(ENOENT, absl::StrCat("open /dev/vfio/", group));
    member = members.back();
    ASSIGN_OR_RETURN(started, StartVgpuVm(files, group, member, fds));
    return absl::OkStatus();
  }));
  if (started) return fds;
  ASSIGN_OR_RETURN(const PciAddress address, PciAddress::Parse(member));
  return StartVm(tenant, {address});
}

namespace {

absl::StatusOr<std::pair<Device, GpuState::Compute>> FindMigDevice(const Transaction& files,
                                                                   const std::string& mig_uuid) {
  for (const std::string& name : files.List(layout::kGpuStates)) {
    const std::optional<Device> gpu = LoadDevice(files, name);
    for (const GpuState::Compute& compute : LoadGpuState(files, name).computes) {
      if (gpu && MigUuid(*gpu, compute) == mig_uuid) return std::pair(*gpu, compute);
    }
  }
  return Error(Reason::kUnknownDevice, "the simulated host has no MIG device ", Quote(mig_uuid));
}

std::string CgroupOf(int pid) {
  return absl::StrCat(layout::kRoot, "/sys/fs/cgroup/containers/", pid);
}

}  // namespace

absl::StatusOr<std::vector<UniqueFd>> Machine::StartContainer(const std::string& mig_uuid) const {
  std::vector<UniqueFd> fds;
  RETURN_IF_ERROR(WithHardware(dir_, [&](Transaction& files) {
    ASSIGN_OR_RETURN(const auto found, FindMigDevice(files, mig_uuid));
    const auto& [gpu, compute] = found;
    for (const std::string& node : {HostNode(gpu, kNvidiaDriver), ComputeNode(gpu, compute)}) {
      ASSIGN_OR_RETURN(fds.emplace_back(), OpenLocked(files, node, Opener::kHostProgram));
    }
    return absl::OkStatus();
  }));
  return fds;
}

absl::Status Machine::StartIdleContainer(const std::string& mig_uuid, int pid) const {
  return WithHardware(dir_, [&](Transaction& files) {
    ASSIGN_OR_RETURN(const auto found, FindMigDevice(files, mig_uuid));
    files.PutLine(ContainerMark(found.first, found.second), CgroupOf(pid));
    files.PutLine(absl::StrCat(layout::kRoot, "/proc/", pid, "/cgroup"),
                  absl::StrCat("0::/containers/", pid));
    files.PutLine(CgroupOf(pid) + "/cgroup.events", "populated 1");
    return absl::OkStatus();
  });
}

absl::Status Machine::EndIdleContainer(int pid) const {
  return WithHardware(dir_, [&](Transaction& files) {
    files.PutLine(CgroupOf(pid) + "/cgroup.events", "populated 0");
    return absl::OkStatus();
  });
}

GpuSlices SlicesOn(const Transaction& files, const Device& gpu) {
  const GpuState state = LoadGpuState(files, gpu.name);
  GpuSlices slices{.mig_mode = state.mig_mode,
                   .mixed_sizes = state.mixed_sizes,
                   .scheduler = DescribeScheduler(state)};
  const GpuModel& model = ModelOf(gpu.spec);
  for (const GpuState::Instance& instance : state.instances) {
    GpuSlices::Instance shown{model.Profile(instance.profile_id)->name, instance.profile_id,
                              instance.start, instance.size};
    for (const GpuState::Compute& compute : state.computes) {
      if (compute.instance_id == instance.id) shown.uuids.push_back(MigUuid(gpu, compute));
    }
    slices.instances.push_back(std::move(shown));
  }
  std::ranges::sort(slices.instances, {}, &GpuSlices::Instance::start);
  for (const GpuState::Vgpu& vgpu : state.vgpus) {
    GpuSlices::Vgpu shown{model.Type(vgpu.type)->name, vgpu.parent,
                          vgpu.name != vgpu.parent ? vgpu.name : ""};
    const auto instance =
        std::ranges::find(state.instances, vgpu.instance_id, &GpuState::Instance::id);
    if (instance != state.instances.end()) shown.mig_start = instance->start;
    slices.vgpus.push_back(std::move(shown));
  }
  for (const MdevTypeDescription& type : gpu.spec.mdev_types) {
    for (const std::string& uuid :
         files.List(gpu.Attribute("mdev_supported_types/" + type.name + "/devices"))) {
      slices.vgpus.push_back({type.name, gpu.name, uuid});
    }
  }
  for (const std::string& vf : VfNamesOf(files, gpu)) {
    ++slices.enabled_vfs;
    if (IsVfioDriver(files.LinkName(layout::kPciDevices + vf + "/driver")))
      slices.vfio_vfs.push_back(vf);
  }
  return slices;
}

GpuSlices Machine::Slices(const PciAddress& gpu) const {
  GpuSlices slices;
  WithHardware(dir_, [&](Transaction& files) {
    ASSIGN_OR_RETURN(const Device device, RequireDevice(files, gpu));
    slices = SlicesOn(files, device);
    return absl::OkStatus();
  }).IgnoreError();
  return slices;
}

std::vector<std::string> DescribeSlices(const GpuSlices& slices) {
  std::vector<std::string> lines;
  if (slices.mig_mode) lines.emplace_back("MIG mode is on");
  if (slices.mixed_sizes) lines.emplace_back("mixed-size mode is on");
  if (slices.scheduler != DescribeScheduler({}))
    lines.push_back("scheduler is " + slices.scheduler);
  for (const GpuSlices::Instance& instance : slices.instances) {
    lines.push_back(absl::StrCat("has a ", instance.profile, " instance at ", instance.start));
  }
  for (const GpuSlices::Vgpu& vgpu : slices.vgpus) {
    lines.push_back(absl::StrCat("has the vGPU ", vgpu.type, " on ", vgpu.parent));
  }
  return lines;
}

}  // namespace gpupart::sim
