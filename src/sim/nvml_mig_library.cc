// The MIG calls of the stand-in for libnvidia-ml.so.1.

#include <sys/file.h>

#include <algorithm>
#include <array>

#include "file_locks.h"
#include "gpu_models.h"
#include "mig.h"
#include "nvml_handles.h"

namespace gpupart::nvml {
namespace {

// By the index of a compute profile, which is also its id; 0 for one that is never offered.
constexpr std::array<uint32_t, kComputeProfileIndexes> kComputeSlices = {1, 2, 3, 4, 7};
constexpr uint32_t kMultiprocessorsPerSlice = 14;

Code DescribeProfile(const Target& at, uint32_t index,
                     const std::function<Code(const sim::MigProfileModel&)>& describe) {
  if (index >= kGpuProfileIndexes) return kInvalidArgument;
  const auto& profiles = at.model().mig_profiles;
  const auto profile = std::ranges::find(profiles, index, &sim::MigProfileModel::index);
  return profile != profiles.end() ? describe(*profile) : kNotSupported;
}

template <typename Profile>
void Fill(const sim::MigProfileModel& model, Profile& profile) {
  profile.id = model.id;
  profile.supports_p2p = 0;
  profile.slice_count = model.compute_slices;
  profile.instance_count = model.max_instances;
  profile.multiprocessors = model.compute_slices * kMultiprocessorsPerSlice;
  profile.memory_mib = model.memory_mib;
}

Code OnInstance(GpuInstance handle, const char* operation, bool arguments_valid,
                const std::function<Code(const Target&, GpuState::Instance)>& action) {
  if (const Code code = CheckSession(IsKept(library.instances, handle))) return code;
  return OnDevice(handle->gpu, operation, arguments_valid, [&](const Target& at) {
    const auto instance =
        std::ranges::find(at.state.instances, handle->serial, &GpuState::Instance::serial);
    return instance != at.state.instances.end() ? action(at, *instance) : kInvalidArgument;
  });
}

Code DescribeCompute(const Target& at, const GpuState::Instance& instance, uint32_t index,
                     ComputeProfile& profile) {
  if (index >= kComputeProfileIndexes) return kInvalidArgument;
  const uint32_t slices = kComputeSlices[index];
  const uint32_t available = at.model().Profile(instance.profile_id)->compute_slices;
  if (slices == 0 || slices > available) return kNotSupported;
  profile = {index, slices, available / slices, slices * kMultiprocessorsPerSlice};
  return kSuccess;
}

Code ReadMigDevice(Device device, uint32_t GpuState::Compute::*field, uint32_t* value) {
  return OnDevice(device, kQuery, value != nullptr, [&](const Target& at) {
    if (device->serial == 0) return kNotSupported;
    const GpuState::Compute* compute = at.FindCompute(device->serial);
    if (compute == nullptr) return kInvalidArgument;
    *value = compute->*field;
    return kSuccess;
  });
}

uint32_t MaxMigDevices(const Target& at) {
  return at.state.mig_mode ? at.model().mig_profiles.front().max_instances : 0;
}

}  // namespace

Code nvmlDeviceGetComputeRunningProcesses_v3(Device device, uint32_t* count,
                                             ProcessInfo* processes) {
  return OnDevice(device, kQuery, count != nullptr, [&](const Target& at) {
    std::vector<ProcessInfo> found;
    for (const GpuState::Compute& compute : at.state.computes) {
      const std::string node = sim::ComputeNode(at.gpu, compute);
      if (!sim::IsLocked(at.files, node)) continue;
      std::vector<Holder> users = sim::FindNotedLockers(at.files, node);
      if (users.empty()) users = sim::FindLockers(at.files.Absolute(node));
      for (const Holder& holder : users) {
        found.push_back({static_cast<uint32_t>(holder.pid), 0, compute.instance_id, compute.id});
      }
    }
    return CopyList(found, processes, count);
  });
}

Code nvmlDeviceGetMigMode(Device device, uint32_t* current, uint32_t* pending) {
  return OnDevice(device, kQuery, current != nullptr && pending != nullptr, [&](const Target& at) {
    if (at.model().mig_profiles.empty()) return kNotSupported;
    *current = at.state.mig_mode ? 1 : 0;
    *pending = at.state.pending_mig_mode ? 1 : 0;
    return kSuccess;
  });
}

Code nvmlDeviceSetMigMode(Device device, uint32_t mode, Code* activation) {
  return OnDevice(device, "mig_mode", mode <= 1 && activation != nullptr, [&](const Target& at) {
    // The caller's own session is not in its way.
    flock(device->node.get(), LOCK_UN);
    const bool others = sim::IsLocked(at.files, sim::HostNode(at.gpu, sim::kNvidiaDriver));
    flock(device->node.get(), LOCK_SH | LOCK_NB);
    return sim::SetMigMode(at.files, at.gpu, at.state, mode != 0, others, *activation);
  });
}

Code nvmlDeviceGetGpuInstanceProfileInfo(Device device, uint32_t index, GpuProfile* profile) {
  return OnDevice(device, kQuery, profile != nullptr, [&](const Target& at) {
    return DescribeProfile(at, index, [&](const sim::MigProfileModel& model) {
      Fill(model, *profile);
      return kSuccess;
    });
  });
}

Code nvmlDeviceGetGpuInstanceProfileInfoV(Device device, uint32_t index, NamedGpuProfile* profile) {
  return OnDevice(device, kQuery, profile != nullptr, [&](const Target& at) {
    if (profile->version != kNamedGpuProfileVersion) return kArgumentVersionMismatch;
    if (!at.state.mig_mode) return kNotSupported;
    return DescribeProfile(at, index, [&](const sim::MigProfileModel& model) {
      Fill(model, *profile);
      return CopyText("MIG " + model.name, profile->name, sizeof profile->name);
    });
  });
}

Code nvmlDeviceGetGpuInstancePossiblePlacements_v2(Device device, uint32_t profile_id,
                                                   Placement* placements, uint32_t* count) {
  return OnDevice(device, kQuery, count != nullptr, [&](const Target& at) {
    const sim::MigProfileModel* profile = at.model().Profile(profile_id);
    if (profile == nullptr) return kNotSupported;
    *count = profile->starts.size();
    for (size_t index = 0; placements != nullptr && index < *count; ++index) {
      placements[index] = {profile->starts[index], profile->size};
    }
    return kSuccess;
  });
}

Code nvmlDeviceCreateGpuInstanceWithPlacement(Device device, uint32_t profile_id,
                                              const Placement* placement, GpuInstance* instance) {
  return OnDevice(
      device, "gi_create", placement != nullptr && instance != nullptr, [&](const Target& at) {
        const Code code = sim::CreateInstance(at.files, at.gpu, at.state, profile_id, *placement);
        if (code == kSuccess)
          *instance = Keep(library.instances, {device, at.state.instances.back().serial});
        return code;
      });
}

Code nvmlDeviceGetGpuInstances(Device device, uint32_t profile_id, GpuInstance* instances,
                               uint32_t* count) {
  return OnDevice(device, kQuery, instances != nullptr && count != nullptr, [&](const Target& at) {
    if (!at.state.mig_mode) return kNotSupported;
    if (at.model().Profile(profile_id) == nullptr) return kInvalidArgument;
    *count = 0;
    for (const GpuState::Instance& each : at.state.instances) {
      if (each.profile_id == profile_id)
        instances[(*count)++] = Keep(library.instances, {device, each.serial});
    }
    return kSuccess;
  });
}

Code nvmlGpuInstanceGetInfo(GpuInstance instance, GpuInstanceInfo* info) {
  return OnInstance(
      instance, kQuery, info != nullptr, [&](const Target&, GpuState::Instance found) {
        *info = {instance->gpu, found.id, found.profile_id, {found.start, found.size}};
        return kSuccess;
      });
}

Code nvmlGpuInstanceDestroy(GpuInstance instance) {
  return OnInstance(instance, "gi_destroy", true, [](const Target& at, GpuState::Instance found) {
    return sim::DestroyInstance(at.files, at.gpu, at.state, found.id);
  });
}

Code nvmlGpuInstanceGetComputeInstanceProfileInfo(GpuInstance instance, uint32_t index,
                                                  uint32_t engines, ComputeProfile* profile) {
  return OnInstance(instance, kQuery, engines == kSharedEngines && profile != nullptr,
                    [&](const Target& at, GpuState::Instance found) {
                      return DescribeCompute(at, found, index, *profile);
                    });
}

Code nvmlGpuInstanceCreateComputeInstance(GpuInstance instance, uint32_t profile_id,
                                          ComputeInstance* compute) {
  return OnInstance(
      instance, "ci_create", compute != nullptr, [&](const Target& at, GpuState::Instance found) {
        ComputeProfile profile{};
        Code code = DescribeCompute(at, found, profile_id, profile);
        if (code == kSuccess)
          code = sim::CreateCompute(at.files, at.gpu, at.state, found, profile.slice_count);
        if (code == kSuccess)
          *compute = Keep(library.computes, {instance->gpu, at.state.computes.back().serial});
        return code;
      });
}

Code nvmlGpuInstanceGetComputeInstances(GpuInstance instance, uint32_t profile_id,
                                        ComputeInstance* computes, uint32_t* count) {
  return OnInstance(instance, kQuery, computes != nullptr && count != nullptr,
                    [&](const Target& at, GpuState::Instance found) {
                      ComputeProfile profile{};
                      if (const Code code = DescribeCompute(at, found, profile_id, profile))
                        return code;
                      *count = 0;
                      for (const GpuState::Compute& each : at.state.computes) {
                        if (each.instance_id != found.id || each.slices != profile.slice_count)
                          continue;
                        computes[(*count)++] = Keep(library.computes, {instance->gpu, each.serial});
                      }
                      return kSuccess;
                    });
}

Code nvmlComputeInstanceDestroy(ComputeInstance compute) {
  if (const Code code = CheckSession(IsKept(library.computes, compute))) return code;
  return OnDevice(compute->gpu, "ci_destroy", true, [&](const Target& at) {
    const GpuState::Compute* found = at.FindCompute(compute->serial);
    if (found == nullptr) return kInvalidArgument;
    return sim::DestroyCompute(at.files, at.gpu, at.state, *found);
  });
}

Code nvmlDeviceGetMaxMigDeviceCount(Device device, uint32_t* count) {
  return OnDevice(device, kQuery, count != nullptr, [&](const Target& at) {
    *count = MaxMigDevices(at);
    return kSuccess;
  });
}

Code nvmlDeviceGetMigDeviceHandleByIndex(Device device, uint32_t index, Device* mig_device) {
  return OnDevice(device, kQuery, mig_device != nullptr, [&](const Target& at) {
    const uint32_t count = MaxMigDevices(at);
    if (index >= count) return kInvalidArgument;
    // Filled from the end, so that a caller who stops at the first hole finds nothing.
    const uint32_t place = count - 1 - index;
    if (place >= at.state.computes.size()) return kNotFound;
    *mig_device = Keep(library.devices, {at.gpu.name, at.state.computes[place].serial});
    return kSuccess;
  });
}

Code nvmlDeviceGetGpuInstanceId(Device mig_device, uint32_t* id) {
  return ReadMigDevice(mig_device, &GpuState::Compute::instance_id, id);
}

Code nvmlDeviceGetComputeInstanceId(Device mig_device, uint32_t* id) {
  return ReadMigDevice(mig_device, &GpuState::Compute::id, id);
}

}  // namespace gpupart::nvml
