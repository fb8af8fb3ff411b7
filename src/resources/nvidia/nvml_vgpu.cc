#include "nvml_vgpu.h"

#include <algorithm>

#include "gpupart/base/text.h"

namespace gpupart {
namespace {

constexpr char kListTypes[] = "list the vGPU types of";
constexpr uint32_t kMaxTypes = 1024;
constexpr uint32_t kMaxPlacements = 1024;
// In the order of Scheduler::Policy.
constexpr uint32_t kPolicies[] = {nvml::kBestEffort, nvml::kEqualShare, nvml::kFixedShare};

std::optional<Scheduler::Policy> PolicyOf(uint32_t number) {
  const auto* found = std::ranges::find(kPolicies, number);
  if (found == std::end(kPolicies)) return std::nullopt;
  return static_cast<Scheduler::Policy>(found - kPolicies);
}

absl::StatusOr<VgpuType> DescribeType(const NvmlSession& session, uint32_t id, bool mixed_sizes) {
  char name[nvml::kVgpuNameBufferSize + 1] = {};
  uint32_t size = nvml::kVgpuNameBufferSize;
  uint64_t bytes = 0;
  RETURN_IF_ERROR(NVML_CHECK(session, kListTypes, nvmlVgpuTypeGetName, id, name, &size));
  RETURN_IF_ERROR(NVML_CHECK(session, kListTypes, nvmlVgpuTypeGetFramebufferSize, id, &bytes));
  VgpuType type{.name = Printable(name), .id = absl::StrCat(id), .memory_mib = bytes >> 20};
  RETURN_IF_ERROR(session.Check(
      NVML_CALL(session, nvmlVgpuTypeGetMaxInstances, session.device(), id, &type.max_instances),
      kListTypes));

  uint32_t profile_id = nvml::kNoId;
  RETURN_IF_ERROR(
      NVML_TRY(session, kListTypes, nvmlVgpuTypeGetGpuInstanceProfileId, id, &profile_id));
  if (profile_id != nvml::kNoId) {
    type.mig_profile_id = profile_id;
  } else if (mixed_sizes) {
    uint32_t ids[kMaxPlacements];
    nvml::VgpuPlacementList list{.version = nvml::kVgpuPlacementListVersion,
                                 .count = kMaxPlacements,
                                 .ids = ids,
                                 .mode = nvml::kMixedPlacements};
    ASSIGN_OR_RETURN(const bool placed,
                     NVML_SUPPORTED(session, kListTypes, nvmlDeviceGetVgpuTypeSupportedPlacements,
                                    session.device(), id, &list));
    if (placed) type.max_instances_mixed = std::min(list.count, type.max_instances);
  }
  return type;
}

absl::StatusOr<std::optional<SchedulerLimits>> ReadSchedulerLimits(const NvmlSession& session) {
  nvml::SchedulerCapabilities capabilities{};
  RETURN_IF_ERROR(NVML_TRY(session, "list the vGPU schedulers of",
                           nvmlDeviceGetVgpuSchedulerCapabilities, session.device(),
                           &capabilities));
  SchedulerLimits limits{.shortest_slice_ns = capabilities.shortest_slice_ns,
                         .longest_slice_ns = capabilities.longest_slice_ns};
  for (const uint32_t number : capabilities.policies) {
    if (const auto policy = PolicyOf(number)) limits.policies.push_back(*policy);
  }
  return limits.policies.empty() ? std::nullopt : std::optional(limits);
}

absl::Status SetMixedSizes(const NvmlSession& session, bool on) {
  ASSIGN_OR_RETURN(std::optional<bool> mode, ReadMixedSizes(session));
  if (mode.value_or(false) == on) return absl::OkStatus();
  const nvml::MixedMode wanted{nvml::kMixedModeVersion, on ? 1U : 0U};
  const nvml::Code answer =
      NVML_CALL(session, nvmlDeviceSetVgpuHeterogeneousMode, session.device(), &wanted);
  ASSIGN_OR_RETURN(mode, ReadMixedSizes(session));
  return mode == on ? absl::OkStatus() : session.NotTaken(answer, "change the mixed-size mode of");
}

absl::Status SetScheduler(const NvmlSession& session, const Scheduler& wanted) {
  ASSIGN_OR_RETURN(std::optional<Scheduler> actual, ReadScheduler(session));
  if (actual == wanted) return absl::OkStatus();
  nvml::SchedulerState state{
      .policy = kPolicies[static_cast<size_t>(wanted.policy)],
      .adaptive = wanted.time_slice_ns ? nvml::kAdaptiveOff : nvml::kAdaptiveDefault,
      .time_slice_ns = wanted.time_slice_ns.value_or(0)};
  const nvml::Code answer =
      NVML_CALL(session, nvmlDeviceSetVgpuSchedulerState, session.device(), &state);
  ASSIGN_OR_RETURN(actual, ReadScheduler(session));
  if (actual == wanted || (answer == nvml::kSuccess && Satisfies(actual, wanted)))
    return absl::OkStatus();
  return session.NotTaken(answer, "set the vGPU scheduler of");
}

}  // namespace

absl::Status AddVgpuCatalog(const NvmlSession& session, uint32_t total_vfs, SliceCatalog& catalog) {
  std::vector<uint32_t> ids(kMaxTypes);
  uint32_t count = kMaxTypes;
  ASSIGN_OR_RETURN(const bool offered,
                   NVML_SUPPORTED(session, kListTypes, nvmlDeviceGetSupportedVgpus,
                                  session.device(), &count, ids.data()));
  if (!offered || count == 0) return absl::OkStatus();
  ids.resize(std::min(count, kMaxTypes));

  uint32_t mode = 0;
  RETURN_IF_ERROR(
      NVML_TRY(session, kListTypes, nvmlDeviceGetHostVgpuMode, session.device(), &mode));
  if (mode == nvml::kHostModeSriov) {
    if (total_vfs == 0) return absl::OkStatus();
    catalog.vgpu_vfs = total_vfs;
  }
  uint32_t mixed = 0;
  const nvml::Code code = NVML_CALL(session, nvmlDeviceGetVgpuCapabilities, session.device(),
                                    nvml::kCapabilityMixedSizes, &mixed);
  // An older driver does not know the question.
  if (code != nvml::kInvalidArgument) RETURN_IF_ERROR(session.Supported(code, kListTypes).status());

  for (const uint32_t id : ids) {
    ASSIGN_OR_RETURN(VgpuType type, DescribeType(session, id, mixed != 0));
    catalog.mixed_sizes |= type.max_instances_mixed > 0;
    // Types are sized by the board's memory, from which NVML's total leaves out what ECC takes.
    if (!type.mig_profile_id)
      catalog.memory_mib = std::max(catalog.memory_mib, type.memory_mib * type.max_instances);
    catalog.vgpu_types.push_back(std::move(type));
  }
  ASSIGN_OR_RETURN(catalog.scheduler, ReadSchedulerLimits(session));
  return absl::OkStatus();
}

absl::StatusOr<std::optional<bool>> ReadMixedSizes(const NvmlSession& session) {
  nvml::MixedMode mode{.version = nvml::kMixedModeVersion};
  ASSIGN_OR_RETURN(const bool offered,
                   NVML_SUPPORTED(session, "read the mixed-size mode of",
                                  nvmlDeviceGetVgpuHeterogeneousMode, session.device(), &mode));
  return offered ? std::optional(mode.enabled != 0) : std::nullopt;
}

absl::StatusOr<std::optional<Scheduler>> ReadScheduler(const NvmlSession& session) {
  nvml::SchedulerState state{};
  RETURN_IF_ERROR(NVML_TRY(session, "read the vGPU scheduler of", nvmlDeviceGetVgpuSchedulerState,
                           session.device(), &state));
  const std::optional<Scheduler::Policy> policy = PolicyOf(state.policy);
  if (!policy) return std::nullopt;
  Scheduler scheduler{*policy};
  if (state.adaptive == nvml::kAdaptiveOff && state.time_slice_ns != 0)
    scheduler.time_slice_ns = state.time_slice_ns;
  return scheduler;
}

bool Satisfies(const std::optional<Scheduler>& actual, const Scheduler& wanted) {
  return actual && actual->policy == wanted.policy &&
         (!wanted.time_slice_ns || actual->time_slice_ns == wanted.time_slice_ns);
}

absl::Status SetSchedule(const NvmlSession& session, bool mixed_sizes,
                         const std::optional<Scheduler>& scheduler) {
  // Mixed sizes rule out the fixed-share scheduler, so they go off first and on last.
  if (!mixed_sizes) RETURN_IF_ERROR(SetMixedSizes(session, false));
  if (scheduler) RETURN_IF_ERROR(SetScheduler(session, *scheduler));
  return mixed_sizes ? SetMixedSizes(session, true) : absl::OkStatus();
}

}  // namespace gpupart
