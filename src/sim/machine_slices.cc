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

absl::StatusOr<std::pair<Device, GpuState::Compute>> FindMigDevice(const Transaction& files,
                                                                   const std::string& mig_uuid) {
  for (const Device& gpu : LoadDevices(files, layout::kGpuStates)) {
    for (const GpuState::Compute& compute : LoadGpuState(files, gpu.name).computes) {
      if (MigUuid(gpu, compute) == mig_uuid) return std::pair(gpu, compute);
    }
  }
  return Error(Reason::kUnknownDevice, "the simulated host has no MIG device ", Quote(mig_uuid));
}

std::string CgroupOf(int pid) {
  return absl::StrCat(layout::kRoot, "/sys/fs/cgroup/containers/", pid);
}

}  // namespace

absl::Status Machine::SetMigMode(const PciAddress& gpu, bool on) const {
  return WithDevice(dir_, gpu, [&](Transaction& files, const Device& device) {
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
  return WithDevice(dir_, gpu, [&](Transaction& files, const Device& device) {
    sim::EraseSlices(files, device);
    for (const std::string& uuid : MdevsOf(files, device)) RemoveMdev(files, device, uuid);
    return absl::OkStatus();
  });
}

absl::StatusOr<std::vector<UniqueFd>> Machine::StartVmOnGroup(const std::string& tenant,
                                                              int group) const {
  std::string member;
  // Takes nothing if the group has no vGPU in it.
  const auto start_on_vgpu = [&](Transaction& files) -> absl::StatusOr<std::vector<UniqueFd>> {
    absl::Status missing = ErrnoError(ENOENT, absl::StrCat("open /dev/vfio/", group));
    const auto members = files.List(absl::StrCat(layout::kGroups, group, "/devices"));
    if (members.empty()) return missing;
    member = members.back();
    std::vector<UniqueFd> fds;
    const std::optional<Device> function = LoadDevice(files, member);
    if (function && DriverOf(files, *function) != kNvidiaDriver) return fds;
    const std::string node = absl::StrCat(layout::kGroupNodes, group);
    if (!files.Exists(node)) return missing;
    for (const std::string& path : {node, layout::kVmLocks + member}) {
      ASSIGN_OR_RETURN(fds.emplace_back(), OpenLocked(files, path, Opener::kVm));
    }
    for (const std::string& gpu : files.List(layout::kGpuStates)) {
      for (const GpuState::Vgpu& vgpu : LoadGpuState(files, gpu).vgpus) {
        if (vgpu.name == member && vgpu.instance_id == nvml::kNoId)
          CheckFabricForVgpu(files, gpu, vgpu.parent);
      }
    }
    return fds;
  };
  absl::StatusOr<std::vector<UniqueFd>> started = FromHardware(dir_, start_on_vgpu);
  if (!started.ok() || !started->empty()) return started;
  ASSIGN_OR_RETURN(const PciAddress address, PciAddress::Parse(member));
  return StartVm(tenant, {address});
}

absl::StatusOr<std::vector<UniqueFd>> Machine::StartContainer(const std::string& mig_uuid) const {
  return FromHardware(dir_, [&](Transaction& files) -> absl::StatusOr<std::vector<UniqueFd>> {
    std::vector<UniqueFd> fds;
    ASSIGN_OR_RETURN(const auto found, FindMigDevice(files, mig_uuid));
    const auto& [gpu, compute] = found;
    for (const std::string& node : {HostNode(gpu, kNvidiaDriver), ComputeNode(gpu, compute)}) {
      ASSIGN_OR_RETURN(fds.emplace_back(), OpenLocked(files, node, Opener::kHostProgram));
    }
    return fds;
  });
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

void DescribeSlices(const Transaction& files, const Device& gpu, std::vector<std::string>& lines) {
  if (!files.Exists(layout::kGpuStates + gpu.name) && gpu.spec.mdev_types.empty()) return;
  const GpuSlices slices = SlicesOn(files, gpu);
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
  if (!slices.mig_mode && LoadGpuState(files, gpu.name).pending_mig_mode) {
    lines.emplace_back("MIG mode is pending");
  }
}

}  // namespace gpupart::sim
