#include "nvml_mig.h"

#include <absl/strings/strip.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "gpupart/base/text.h"

namespace gpupart {
namespace {

// NVML ends a list of profiles with an error, and newer drivers have more of them.
constexpr uint32_t kMaxProfileIndexes = 64;
constexpr uint32_t kMaxProcesses = 4096;

template <typename Profile, typename Ask>
absl::StatusOr<std::map<uint32_t, Profile>> ProfilesByIndex(const NvmlSession& session,
                                                            const Ask& ask) {
  std::map<uint32_t, Profile> profiles;
  for (uint32_t index = 0; index < kMaxProfileIndexes; ++index) {
    Profile profile{};
    const nvml::Code code = ask(index, &profile);
    if (code == nvml::kInvalidArgument) break;
    ASSIGN_OR_RETURN(const bool offered, session.Supported(code, "list the MIG profiles of"));
    if (offered && profile.instance_count > 0) profiles[index] = profile;
  }
  return profiles;
}

absl::StatusOr<std::map<uint32_t, nvml::GpuProfile>> GpuProfiles(const NvmlSession& session) {
  return ProfilesByIndex<nvml::GpuProfile>(session, [&](uint32_t index, nvml::GpuProfile* profile) {
    return NVML_CALL(session, nvmlDeviceGetGpuInstanceProfileInfo, session.device(), index,
                     profile);
  });
}

absl::StatusOr<std::map<uint32_t, nvml::ComputeProfile>> ComputeProfiles(
    const NvmlSession& session, const MigInstance& instance) {
  return ProfilesByIndex<nvml::ComputeProfile>(
      session, [&](uint32_t index, nvml::ComputeProfile* profile) {
        return NVML_CALL(session, nvmlGpuInstanceGetComputeInstanceProfileInfo, instance.handle,
                         index, nvml::kSharedEngines, profile);
      });
}

// What tells a profile from the plain one of its size.
const char* SuffixOf(uint32_t index) {
  if (index == 7 || index == 8) return "+me";
  if ((index >= 10 && index <= 12) || index == 17) return "+gfx";
  if (index == 13 || index == 14) return "-me";
  return index == 15 || index == 16 ? "+me.all" : "";
}

// The driver names a profile only while MIG is on. NVIDIA's tools round its memory up to eighths of
// the GPU's, and the GPU's up to whole GiB.
std::string DerivedName(uint32_t index, const nvml::GpuProfile& profile, uint64_t gpu_memory_mib) {
  const uint64_t total = std::max<uint64_t>({gpu_memory_mib, profile.memory_mib, 1});
  const uint64_t eighths = (profile.memory_mib * 8 + total - 1) / total;
  const uint64_t total_gib = (total + 1023) / 1024;
  return absl::StrCat(profile.slice_count, "g.", (eighths * total_gib + 4) / 8, "gb",
                      SuffixOf(index));
}

absl::StatusOr<std::string> DriverName(const NvmlSession& session, uint32_t index) {
  nvml::NamedGpuProfile named{.version = nvml::kNamedGpuProfileVersion};
  RETURN_IF_ERROR(NVML_TRY(session, "name the MIG profiles of",
                           nvmlDeviceGetGpuInstanceProfileInfoV, session.device(), index, &named));
  return Printable(absl::StripPrefix({named.name, strnlen(named.name, sizeof named.name)}, "MIG "));
}

absl::StatusOr<std::vector<MigSpot>> SpotsOf(const NvmlSession& session, uint32_t profile_id) {
  uint32_t count = 0;
  const auto ask = [&](nvml::Placement* into) {
    return NVML_CHECK(session, "list the MIG placements of",
                      nvmlDeviceGetGpuInstancePossiblePlacements_v2, session.device(), profile_id,
                      into, &count);
  };
  RETURN_IF_ERROR(ask(nullptr));
  std::vector<nvml::Placement> placements(count);
  RETURN_IF_ERROR(ask(placements.data()));
  placements.resize(std::min<size_t>(count, placements.size()));
  std::vector<MigSpot> spots;
  spots.reserve(placements.size());
  for (const nvml::Placement& each : placements)
    spots.push_back({profile_id, each.start, each.size});
  return spots;
}

absl::StatusOr<std::vector<nvml::ComputeInstance>> ComputeInstances(const NvmlSession& session,
                                                                    const MigInstance& instance) {
  ASSIGN_OR_RETURN(const auto profiles, ComputeProfiles(session, instance));
  std::vector<nvml::ComputeInstance> all;
  for (const auto& [index, profile] : profiles) {
    std::vector<nvml::ComputeInstance> handles(profile.instance_count);
    uint32_t count = 0;
    RETURN_IF_ERROR(NVML_CHECK(session, "list the compute instances of",
                               nvmlGpuInstanceGetComputeInstances, instance.handle, profile.id,
                               handles.data(), &count));
    handles.resize(std::min<size_t>(count, handles.size()));
    all.insert(all.end(), handles.begin(), handles.end());
  }
  return all;
}

}  // namespace

absl::StatusOr<MigMode> ReadMigMode(const NvmlSession& session) {
  uint32_t current = 0;
  uint32_t pending = 0;
  ASSIGN_OR_RETURN(const bool supported,
                   NVML_SUPPORTED(session, "read the MIG mode of", nvmlDeviceGetMigMode,
                                  session.device(), &current, &pending));
  return supported ? MigMode{true, current != 0, pending != 0} : MigMode();
}

absl::Status SetMigMode(const NvmlSession& session, bool on) {
  ASSIGN_OR_RETURN(MigMode mode, ReadMigMode(session));
  if (mode.current == on && mode.pending == on) return absl::OkStatus();
  nvml::Code activation = nvml::kSuccess;
  const nvml::Code answer =
      NVML_CALL(session, nvmlDeviceSetMigMode, session.device(), on ? 1 : 0, &activation);
  ASSIGN_OR_RETURN(mode, ReadMigMode(session));
  if (mode.current == on && mode.pending == on) return absl::OkStatus();
  if (activation == nvml::kResetRequired) {
    return Error(Reason::kDriverUnavailable, "the MIG mode of ", session.gpu(),
                 " changes only with a reset; run \"nvidia-smi --gpu-reset\" on it, or reboot");
  }
  return session.NotTaken(answer != nvml::kSuccess ? answer : activation, "change the MIG mode of");
}

absl::StatusOr<std::vector<MigProfile>> ListMigProfiles(const NvmlSession& session,
                                                        uint64_t gpu_memory_mib) {
  ASSIGN_OR_RETURN(const auto found, GpuProfiles(session));
  std::vector<MigProfile> profiles;
  for (const auto& [index, info] : found) {
    MigProfile profile{.names = {DerivedName(index, info, gpu_memory_mib)},
                       .id = info.id,
                       .compute_slices = info.slice_count,
                       .memory_mib = info.memory_mib,
                       .max_instances = info.instance_count};
    ASSIGN_OR_RETURN(const std::string name, DriverName(session, index));
    if (!name.empty() && name != profile.names[0]) profile.names.push_back(name);
    ASSIGN_OR_RETURN(profile.spots, SpotsOf(session, info.id));
    profiles.push_back(std::move(profile));
  }
  return profiles;
}

absl::StatusOr<std::vector<MigInstance>> ListMigInstances(const NvmlSession& session) {
  constexpr char kOperation[] = "list the GPU instances of";
  std::vector<MigInstance> instances;
  ASSIGN_OR_RETURN(const MigMode mode, ReadMigMode(session));
  if (!mode.current) return instances;
  ASSIGN_OR_RETURN(const auto profiles, GpuProfiles(session));
  for (const auto& [index, profile] : profiles) {
    std::vector<nvml::GpuInstance> handles(profile.instance_count);
    uint32_t count = 0;
    RETURN_IF_ERROR(NVML_CHECK(session, kOperation, nvmlDeviceGetGpuInstances, session.device(),
                               profile.id, handles.data(), &count));
    handles.resize(std::min<size_t>(count, handles.size()));
    for (nvml::GpuInstance handle : handles) {
      nvml::GpuInstanceInfo info{};
      RETURN_IF_ERROR(NVML_CHECK(session, kOperation, nvmlGpuInstanceGetInfo, handle, &info));
      instances.push_back(
          {handle, info.id, {info.profile_id, info.placement.start, info.placement.size}});
    }
  }
  return instances;
}

absl::StatusOr<std::optional<MigInstance>> FindMigInstance(const NvmlSession& session,
                                                           const MigSpot& spot) {
  ASSIGN_OR_RETURN(const std::vector<MigInstance> instances, ListMigInstances(session));
  const auto found = std::ranges::find(instances, spot, &MigInstance::spot);
  return found != instances.end() ? std::optional(*found) : std::nullopt;
}

absl::StatusOr<MigInstance> CreateMigInstance(const NvmlSession& session, const MigSpot& spot) {
  ASSIGN_OR_RETURN(std::optional<MigInstance> instance, FindMigInstance(session, spot));
  if (instance) return *instance;
  const nvml::Placement placement{spot.start, spot.size};
  nvml::GpuInstance handle = nullptr;
  const nvml::Code answer = NVML_CALL(session, nvmlDeviceCreateGpuInstanceWithPlacement,
                                      session.device(), spot.profile_id, &placement, &handle);
  ASSIGN_OR_RETURN(instance, FindMigInstance(session, spot));
  if (instance) return *instance;
  return session.NotTaken(answer,
                          absl::StrCat("create a GPU instance at slice ", spot.start, " of"));
}

absl::Status CreateComputeInstance(const NvmlSession& session, const MigInstance& instance) {
  constexpr char kOperation[] = "create a compute instance on";
  ASSIGN_OR_RETURN(auto existing, ComputeInstances(session, instance));
  if (!existing.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto profiles, ComputeProfiles(session, instance));
  if (profiles.empty()) return session.Check(nvml::kNotSupported, kOperation);
  // Two profiles can have the same number of slices.
  const auto largest = std::ranges::max_element(profiles, {}, [](const auto& entry) {
    return std::pair(entry.second.slice_count, entry.second.multiprocessors);
  });
  nvml::ComputeInstance handle = nullptr;
  const nvml::Code answer = NVML_CALL(session, nvmlGpuInstanceCreateComputeInstance,
                                      instance.handle, largest->second.id, &handle);
  ASSIGN_OR_RETURN(existing, ComputeInstances(session, instance));
  return existing.empty() ? session.NotTaken(answer, kOperation) : absl::OkStatus();
}

absl::Status DestroyMigInstance(const NvmlSession& session, const MigInstance& instance) {
  ASSIGN_OR_RETURN(auto computes, ComputeInstances(session, instance));
  while (!computes.empty()) {
    const size_t before = computes.size();
    const nvml::Code answer = NVML_CALL(session, nvmlComputeInstanceDestroy, computes.back());
    ASSIGN_OR_RETURN(computes, ComputeInstances(session, instance));
    if (computes.size() >= before) return session.NotTaken(answer, "destroy a compute instance of");
  }
  const nvml::Code answer = NVML_CALL(session, nvmlGpuInstanceDestroy, instance.handle);
  ASSIGN_OR_RETURN(const std::optional<MigInstance> left, FindMigInstance(session, instance.spot));
  return left ? session.NotTaken(answer, "destroy a GPU instance of") : absl::OkStatus();
}

absl::StatusOr<std::optional<MigDevice>> FindMigDevice(const NvmlSession& session,
                                                       const MigInstance& instance) {
  constexpr char kOperation[] = "list the MIG devices of";
  uint32_t count = 0;
  RETURN_IF_ERROR(session.Check(
      NVML_CALL(session, nvmlDeviceGetMaxMigDeviceCount, session.device(), &count), kOperation));
  for (uint32_t index = 0; index < count; ++index) {
    nvml::Device handle = nullptr;
    const nvml::Code code =
        NVML_CALL(session, nvmlDeviceGetMigDeviceHandleByIndex, session.device(), index, &handle);
    if (code == nvml::kNotFound) continue;
    RETURN_IF_ERROR(session.Check(code, kOperation));
    uint32_t id = nvml::kNoId;
    RETURN_IF_ERROR(NVML_CHECK(session, kOperation, nvmlDeviceGetGpuInstanceId, handle, &id));
    if (id != instance.id) continue;
    MigDevice device;
    RETURN_IF_ERROR(session.Check(
        NVML_CALL(session, nvmlDeviceGetComputeInstanceId, handle, &device.compute_instance_id),
        kOperation));
    ASSIGN_OR_RETURN(device.uuid, session.Uuid(handle));
    return device;
  }
  return std::nullopt;
}

absl::StatusOr<std::vector<int>> ProcessesIn(const NvmlSession& session,
                                             const MigInstance& instance) {
  std::vector<nvml::ProcessInfo> processes(kMaxProcesses);
  uint32_t count = kMaxProcesses;
  ASSIGN_OR_RETURN(const bool known, NVML_SUPPORTED(session, "list the processes on",
                                                    nvmlDeviceGetComputeRunningProcesses_v3,
                                                    session.device(), &count, processes.data()));
  // Where the driver does not tell, it still refuses to destroy an instance that is in use.
  processes.resize(known ? std::min(count, kMaxProcesses) : 0);
  std::vector<int> pids;
  for (const nvml::ProcessInfo& process : processes) {
    if (process.pid != 0 && process.gpu_instance_id == instance.id)
      pids.push_back(static_cast<int>(process.pid));
  }
  return pids;
}

}  // namespace gpupart
