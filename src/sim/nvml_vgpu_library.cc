// The vGPU calls of the stand-in for libnvidia-ml.so.1.

#include <algorithm>
#include <cstring>
#include <numeric>

#include "gpu_models.h"
#include "nvml_handles.h"

namespace gpupart::nvml {
namespace {

constexpr uint32_t kShortestSliceNs = 1'000'000;
constexpr uint32_t kLongestSliceNs = 30'000'000;
constexpr uint32_t kMetadataVersion = 3;
constexpr uint32_t kAllMoves = 0xf;

Code OnVgpuHost(Device device, const char* operation, bool arguments_valid, const Action& action) {
  return OnDevice(device, operation, arguments_valid, [&](const Target& at) {
    return at.gpu.spec.vgpu != sim::VgpuInterface::kNone ? action(at) : kNotSupported;
  });
}

Code OnTimeSlicing(Device device, const char* operation, bool arguments_valid,
                   const std::function<Code(GpuState&)>& action) {
  return OnVgpuHost(device, operation, arguments_valid, [&](const Target& at) {
    return at.state.mig_mode ? kNotSupported : action(at.state);
  });
}

Code OnType(uint32_t id, bool arguments_valid,
            const std::function<Code(const sim::VgpuTypeModel&)>& action) {
  const sim::VgpuTypeModel* type = sim::FindVgpuType(id);
  if (const Code code = CheckSession(arguments_valid && type != nullptr)) return code;
  return action(*type);
}

Code OnVgpu(uint32_t number, bool arguments_valid,
            const std::function<Code(const Target&, const GpuState::Vgpu&)>& action) {
  if (const Code code = CheckSession(number != 0)) return code;
  std::unique_lock lock(library.mutex);
  if (number > library.vgpus.size()) return kNotFound;
  const VgpuHandle handle = library.vgpus[number - 1];
  lock.unlock();
  return OnDevice(handle.gpu, kQuery, arguments_valid, [&](const Target& at) {
    const auto vgpu = std::ranges::find(at.state.vgpus, handle.name, &GpuState::Vgpu::name);
    return vgpu != at.state.vgpus.end() ? action(at, *vgpu) : kNotFound;
  });
}

// The opaque part is the GPU's device id, with bytes that no text encoding would carry.
template <typename Metadata>
Code FillMetadata(const Target& at, Metadata* metadata, uint32_t* size) {
  if (*size < sizeof(Metadata)) {
    *size = sizeof(Metadata);
    return kInsufficientSize;
  }
  if (metadata == nullptr) return kInvalidArgument;
  *metadata = {.version = kMetadataVersion, .opaque_size = sizeof metadata->opaque};
  const uint32_t board = 0xff000000 | at.gpu.spec.device_id;
  memcpy(metadata->opaque, &board, sizeof board);
  return CopyText(at.files.ReadLine("root/sys/module/nvidia/version"), metadata->host_driver,
                  sizeof metadata->host_driver);
}

}  // namespace

Code nvmlDeviceGetHostVgpuMode(Device device, uint32_t* mode) {
  return OnVgpuHost(device, kQuery, mode != nullptr, [&](const Target& at) {
    *mode = at.gpu.spec.vgpu == sim::VgpuInterface::kMdev ? 0 : kHostModeSriov;
    return kSuccess;
  });
}

Code nvmlDeviceGetVgpuCapabilities(Device device, uint32_t capability, uint32_t* result) {
  return OnVgpuHost(device, kQuery, result != nullptr, [&](const Target&) {
    *result = capability == kCapabilityMixedSizes ? 1 : 0;
    return kSuccess;
  });
}

Code nvmlDeviceGetSupportedVgpus(Device device, uint32_t* count, uint32_t* types) {
  return OnVgpuHost(device, kQuery, count != nullptr, [&](const Target& at) {
    std::vector<uint32_t> ids;
    for (const sim::VgpuTypeModel& type : at.model().vgpu_types) ids.push_back(type.id);
    return CopyList(ids, types, count);
  });
}

Code nvmlVgpuTypeGetName(uint32_t type, char* name, uint32_t* size) {
  return OnType(type, name != nullptr && size != nullptr, [&](const sim::VgpuTypeModel& model) {
    return CopyText(model.name, name, std::exchange(*size, model.name.size() + 1));
  });
}

Code nvmlVgpuTypeGetFramebufferSize(uint32_t type, uint64_t* bytes) {
  return OnType(type, bytes != nullptr, [&](const sim::VgpuTypeModel& model) {
    *bytes = uint64_t{model.memory_gib} << 30;
    return kSuccess;
  });
}

Code nvmlVgpuTypeGetGpuInstanceProfileId(uint32_t type, uint32_t* profile_id) {
  return OnType(type, profile_id != nullptr, [&](const sim::VgpuTypeModel& model) {
    *profile_id = model.mig_profile_id.value_or(kNoId);
    return kSuccess;
  });
}

Code nvmlVgpuTypeGetMaxInstances(Device device, uint32_t type, uint32_t* count) {
  return OnVgpuHost(device, kQuery, count != nullptr, [&](const Target& at) {
    const sim::VgpuTypeModel* model = at.model().Type(type);
    if (model == nullptr) return kInvalidArgument;
    *count = model->max_instances;
    return kSuccess;
  });
}

Code nvmlDeviceGetVgpuTypeSupportedPlacements(Device device, uint32_t type,
                                              VgpuPlacementList* list) {
  return OnVgpuHost(device, kQuery, list != nullptr, [&](const Target& at) {
    const sim::VgpuTypeModel* model = at.model().Type(type);
    if (list->version != kVgpuPlacementListVersion) return kArgumentVersionMismatch;
    if (model == nullptr) return kInvalidArgument;
    if (model->mig_profile_id) return kNotSupported;
    std::vector<uint32_t> ids(list->mode == kMixedPlacements ? model->max_instances_mixed
                                                             : model->max_instances);
    std::iota(ids.begin(), ids.end(), 0);
    list->placement_size = model->memory_gib;
    return CopyList(ids, list->ids, &list->count);
  });
}

Code nvmlDeviceGetVgpuHeterogeneousMode(Device device, MixedMode* mode) {
  return OnTimeSlicing(device, kQuery, mode != nullptr, [&](GpuState& state) {
    if (mode->version != kMixedModeVersion) return kArgumentVersionMismatch;
    mode->enabled = state.mixed_sizes ? 1 : 0;
    return kSuccess;
  });
}

Code nvmlDeviceSetVgpuHeterogeneousMode(Device device, const MixedMode* mode) {
  return OnTimeSlicing(device, "mixed_sizes", mode != nullptr && mode->enabled <= 1,
                       [&](GpuState& state) {
                         if (mode->version != kMixedModeVersion) return kArgumentVersionMismatch;
                         if (!state.vgpus.empty()) return kInUse;
                         if (mode->enabled != 0 && state.policy == kFixedShare)
                           return kNotSupported;
                         state.mixed_sizes = mode->enabled != 0;
                         return kSuccess;
                       });
}

Code nvmlDeviceGetVgpuSchedulerCapabilities(Device device, SchedulerCapabilities* capabilities) {
  return OnVgpuHost(device, kQuery, capabilities != nullptr, [&](const Target&) {
    *capabilities = {{kBestEffort, kEqualShare, kFixedShare},
                     kLongestSliceNs,
                     kShortestSliceNs,
                     {1, 960, 63, 60, 1}};
    return kSuccess;
  });
}

Code nvmlDeviceGetVgpuSchedulerState(Device device, SchedulerState* state) {
  return OnTimeSlicing(device, kQuery, state != nullptr, [&](GpuState& gpu) {
    // Under adaptive round robin the third word is an averaging factor.
    *state = gpu.time_slice_ns != 0 ? SchedulerState{gpu.policy, kAdaptiveOff, gpu.time_slice_ns}
                                    : SchedulerState{gpu.policy, kAdaptiveOn, 33, 2'083'333};
    return kSuccess;
  });
}

Code nvmlDeviceSetVgpuSchedulerState(Device device, SchedulerState* state) {
  return OnTimeSlicing(device, "scheduler", state != nullptr, [&](GpuState& gpu) {
    const bool fixed_length = state->adaptive == kAdaptiveOff;
    if (state->policy < kBestEffort || state->policy > kFixedShare ||
        state->adaptive > kAdaptiveOn ||
        (fixed_length &&
         (state->time_slice_ns < kShortestSliceNs || state->time_slice_ns > kLongestSliceNs))) {
      return kInvalidArgument;
    }
    if (!gpu.vgpus.empty() || (gpu.mixed_sizes && state->policy == kFixedShare))
      return kNotSupported;
    gpu.policy = state->policy;
    gpu.time_slice_ns = fixed_length ? state->time_slice_ns : 0;
    return kSuccess;
  });
}

Code nvmlDeviceGetActiveVgpus(Device device, uint32_t* count, uint32_t* vgpus) {
  return OnVgpuHost(device, kQuery, count != nullptr, [&](const Target& at) {
    const std::scoped_lock lock(library.mutex);
    std::vector<uint32_t> numbers;
    for (const GpuState::Vgpu& vgpu : at.state.vgpus) {
      if (!sim::IsUsedByVm(at.files, vgpu.name)) continue;
      library.vgpus.push_back({device, vgpu.name});
      numbers.push_back(library.vgpus.size());
    }
    return CopyList(numbers, vgpus, count);
  });
}

Code nvmlVgpuInstanceGetMdevUUID(uint32_t vgpu, char* uuid, uint32_t size) {
  return OnVgpu(vgpu, uuid != nullptr, [&](const Target&, const GpuState::Vgpu& found) {
    return found.name != found.parent ? CopyText(found.name, uuid, size) : kNotSupported;
  });
}

Code nvmlVgpuInstanceGetGpuInstanceId(uint32_t vgpu, uint32_t* id) {
  return OnVgpu(vgpu, id != nullptr, [&](const Target&, const GpuState::Vgpu& found) {
    *id = found.instance_id;
    return kSuccess;
  });
}

Code nvmlVgpuInstanceGetPlacementId(uint32_t vgpu, VgpuPlacement* placement) {
  return OnVgpu(vgpu, placement != nullptr, [&](const Target&, const GpuState::Vgpu& found) {
    if (placement->version != kVgpuPlacementVersion) return kArgumentVersionMismatch;
    placement->id = found.placement;
    return kSuccess;
  });
}

Code nvmlVgpuInstanceGetMetadata(uint32_t vgpu, VgpuMetadata* metadata, uint32_t* size) {
  return OnVgpu(vgpu, size != nullptr, [&](const Target& at, const GpuState::Vgpu&) {
    return FillMetadata(at, metadata, size);
  });
}

Code nvmlDeviceGetVgpuMetadata(Device device, GpuMetadata* metadata, uint32_t* size) {
  return OnVgpuHost(device, kQuery, size != nullptr,
                    [&](const Target& at) { return FillMetadata(at, metadata, size); });
}

Code nvmlGetVgpuCompatibility(VgpuMetadata* vgpu, GpuMetadata* gpu, Compatibility* result) {
  if (const Code code = CheckSession(vgpu != nullptr && gpu != nullptr && result != nullptr))
    return code;
  if (vgpu->version != kMetadataVersion || gpu->version != kMetadataVersion)
    return kInvalidArgument;
  if (memcmp(vgpu->opaque, gpu->opaque, sizeof gpu->opaque) != 0) {
    *result = {0, kLimitGpu};
  } else if (strncmp(vgpu->host_driver, gpu->host_driver, sizeof gpu->host_driver) != 0) {
    *result = {kMovesCold, kLimitHostDriver};
  } else {
    *result = {kAllMoves, 0};
  }
  return kSuccess;
}

}  // namespace gpupart::nvml
