#include "mig.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "fabric.h"
#include "file_locks.h"
#include "gpu_models.h"
#include "nvidia_driver.h"

namespace gpupart::sim {
namespace {

std::string InstanceFolder(const Device& gpu, uint32_t id) {
  return absl::StrCat("root/proc/driver/nvidia/capabilities/gpu", gpu.minor, "/mig/gi", id);
}

std::string ComputeFolder(const Device& gpu, const GpuState::Compute& compute) {
  return absl::StrCat(InstanceFolder(gpu, compute.instance_id), "/ci", compute.id);
}

uint32_t InstanceMinor(const Device& gpu, uint32_t id) { return 3 + 135 * gpu.minor + 9 * id; }

uint32_t ComputeMinor(const Device& gpu, const GpuState::Compute& compute) {
  return InstanceMinor(gpu, compute.instance_id) + 1 + compute.id;
}

std::string CapabilityNode(uint32_t minor) {
  return absl::StrCat("root/dev/nvidia-caps/nvidia-cap", minor);
}

void ShowCapability(Transaction& files, const std::string& folder, uint32_t minor) {
  files.Put(CapabilityNode(minor), "");
  files.Put(folder + "/access", absl::StrCat("DeviceFileMinor: ", minor,
                                             "\nDeviceFileMode: 292\nDeviceFileModify: 1\n"));
}

void HideCapability(Transaction& files, const std::string& folder, uint32_t minor) {
  files.Remove(folder);
  files.Remove(CapabilityNode(minor));
}

bool TakesMediaEngines(const MigProfileModel& profile) { return profile.name.ends_with("+me"); }

}  // namespace

nvml::Code SetMigMode(Transaction& files, const Device& gpu, GpuState& state, bool on,
                      bool has_other_clients, nvml::Code& activation) {
  const GpuModel& model = ModelOf(gpu.spec);
  if (model.mig_profiles.empty()) return nvml::kNotSupported;
  activation = nvml::kSuccess;
  if (on != state.mig_mode) {
    if (!state.instances.empty() || !state.vgpus.empty() ||
        (!on && files.Exists(gpu.Attribute("virtfn0")))) {
      return nvml::kInUse;
    }
    if (has_other_clients || (model.stores_mig_mode && InPersistenceMode(files, gpu))) {
      if (model.stores_mig_mode) state.pending_mig_mode = on;
      activation = nvml::kInUse;
      return nvml::kSuccess;
    }
    if (on) CheckFabricForMig(files, gpu);
  }
  state.mig_mode = state.pending_mig_mode = on;
  return nvml::kSuccess;
}

nvml::Code CreateInstance(Transaction& files, const Device& gpu, GpuState& state,
                          uint32_t profile_id, const nvml::Placement& placement) {
  const GpuModel& model = ModelOf(gpu.spec);
  if (!state.mig_mode) return nvml::kNotSupported;
  const MigProfileModel* profile = model.Profile(profile_id);
  if (profile == nullptr || placement.size != profile->size ||
      std::ranges::count(profile->starts, placement.start) == 0) {
    return nvml::kInvalidArgument;
  }
  uint32_t same = 0;
  for (const GpuState::Instance& other : state.instances) {
    const bool overlaps = other.start < placement.start + placement.size &&
                          placement.start < other.start + other.size;
    if (overlaps ||
        (TakesMediaEngines(*profile) && TakesMediaEngines(*model.Profile(other.profile_id)))) {
      return nvml::kInsufficientResources;
    }
    if (other.profile_id == profile_id) ++same;
  }
  if (same >= profile->max_instances) return nvml::kInsufficientResources;
  uint32_t id = 1;
  while (std::ranges::count(state.instances, id, &GpuState::Instance::id) > 0) ++id;
  state.instances.push_back({id, NextSerial(files), profile_id, placement.start, placement.size});
  ShowCapability(files, InstanceFolder(gpu, id), InstanceMinor(gpu, id));
  return nvml::kSuccess;
}

nvml::Code DestroyInstance(Transaction& files, const Device& gpu, GpuState& state, uint32_t id) {
  if (std::ranges::count(state.computes, id, &GpuState::Compute::instance_id) > 0 ||
      std::ranges::count(state.vgpus, id, &GpuState::Vgpu::instance_id) > 0) {
    return nvml::kInUse;
  }
  std::erase_if(state.instances, [&](const auto& each) { return each.id == id; });
  HideCapability(files, InstanceFolder(gpu, id), InstanceMinor(gpu, id));
  return nvml::kSuccess;
}

nvml::Code CreateCompute(Transaction& files, const Device& gpu, GpuState& state,
                         const GpuState::Instance& instance, uint32_t slices) {
  GpuState::Compute compute{.instance_id = instance.id, .slices = slices};
  for (const GpuState::Compute& other : state.computes) {
    if (other.instance_id == instance.id) slices += other.slices;
  }
  if (slices > ModelOf(gpu.spec).Profile(instance.profile_id)->compute_slices)
    return nvml::kInsufficientResources;
  const auto has_its_id = [&](const GpuState::Compute& other) {
    return other.instance_id == instance.id && other.id == compute.id;
  };
  while (std::ranges::any_of(state.computes, has_its_id)) ++compute.id;
  compute.serial = NextSerial(files);
  CheckMemoryForSlice(files, gpu.name);
  const std::string keeper = files.ReadLine(ContainerMark(gpu, compute));
  if (!keeper.empty() && files.ReadLine(keeper + "/cgroup.events") == "populated 1") {
    RecordViolation(files, "a new slice of " + gpu.name + " fits the nodes of a living container");
  }
  state.computes.push_back(compute);
  ShowCapability(files, ComputeFolder(gpu, compute), ComputeMinor(gpu, compute));
  return nvml::kSuccess;
}

nvml::Code DestroyCompute(Transaction& files, const Device& gpu, GpuState& state,
                          GpuState::Compute compute) {
  if (IsLocked(files, ComputeNode(gpu, compute))) return nvml::kInUse;
  std::erase_if(state.computes, [&](const auto& each) { return each.serial == compute.serial; });
  HideCapability(files, ComputeFolder(gpu, compute), ComputeMinor(gpu, compute));
  return nvml::kSuccess;
}

void EraseInstances(Transaction& files, const Device& gpu, GpuState& state) {
  for (const GpuState::Compute& compute : std::exchange(state.computes, {})) {
    files.Remove(ComputeNode(gpu, compute));
  }
  for (const GpuState::Instance& instance : std::exchange(state.instances, {})) {
    HideCapability(files, InstanceFolder(gpu, instance.id), InstanceMinor(gpu, instance.id));
  }
}

std::string MigUuid(const Device& gpu, const GpuState::Compute& compute) {
  return absl::StrFormat("MIG-%08x-%04x-5%02x0-8000-%012x", gpu.spec.address.domain,
                         gpu.minor & 0xffff, gpu.spec.address.bus, compute.serial);
}

std::string ContainerMark(const Device& gpu, const GpuState::Compute& compute) {
  return absl::StrCat("state/containers/", ComputeMinor(gpu, compute));
}

std::string ComputeNode(const Device& gpu, const GpuState::Compute& compute) {
  return CapabilityNode(ComputeMinor(gpu, compute));
}

}  // namespace gpupart::sim
