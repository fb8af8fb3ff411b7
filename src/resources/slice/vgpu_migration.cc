#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

#include <cstring>

#include "gpupart/resources/slice/shared_gpu.h"
#include "resources/nvidia/nvml_session.h"
#include "vgpu_sysfs.h"

namespace gpupart {
namespace {

// Twice this must fit in a request to a helper.
constexpr uint32_t kMaxMetadataBytes = 48 << 10;
constexpr uint32_t kMaxVgpus = 256;

// Aligned for NVML's structs, and longer than any length in them that is accepted.
template <typename Struct>
std::vector<Struct> MetadataBuffer() {
  return std::vector<Struct>(kMaxMetadataBytes / sizeof(Struct) + 1);
}

// NVML does not name a vGPU's VF, so one that has no UUID is known by its place.
absl::StatusOr<bool> IsSameVgpu(const NvmlSession& session, uint32_t handle,
                                const std::string& root, const Vgpu& vgpu) {
  constexpr char kOperation[] = "identify a vGPU of";
  if (!vgpu.mdev_uuid.empty()) {
    char uuid[nvml::kUuidBufferSize + 1] = {};
    RETURN_IF_ERROR(NVML_TRY(session, kOperation, nvmlVgpuInstanceGetMdevUUID, handle, uuid,
                             nvml::kUuidBufferSize));
    return absl::EqualsIgnoreCase(uuid, vgpu.mdev_uuid);
  }
  uint32_t instance = nvml::kNoId;
  RETURN_IF_ERROR(
      NVML_TRY(session, kOperation, nvmlVgpuInstanceGetGpuInstanceId, handle, &instance));
  if (instance != nvml::kNoId) return VgpuNumber(root, vgpu, "gpu_instance_id") == instance;
  nvml::VgpuPlacement placement{.version = nvml::kVgpuPlacementVersion};
  ASSIGN_OR_RETURN(
      const bool placed,
      NVML_SUPPORTED(session, kOperation, nvmlVgpuInstanceGetPlacementId, handle, &placement));
  return placed && VgpuNumber(root, vgpu, "placement_id") == placement.id;
}

std::string DescribeLimits(uint32_t limits) {
  std::vector<const char*> names;
  if ((limits & nvml::kLimitHostDriver) != 0) names.push_back("the host driver");
  if ((limits & nvml::kLimitGuestDriver) != 0) names.push_back("the guest driver");
  if ((limits & nvml::kLimitGpu) != 0) names.push_back("the GPU");
  if (names.empty() && limits != 0) names.push_back("something that NVML does not name");
  return absl::StrJoin(names, " and ");
}

}  // namespace

absl::StatusOr<std::string> ReadVgpuMetadata(Kernel& kernel, const SharedGpu& gpu,
                                             const Slice& slice) {
  constexpr char kOperation[] = "describe a vGPU of";
  const std::optional<Vgpu> vgpu = FindVgpu(kernel.root(), gpu.address, slice);
  if (!vgpu) return "";
  ASSIGN_OR_RETURN(const auto session, NvmlSession::OpenIfPresent(kernel, gpu));
  if (session == nullptr) return "";
  std::vector<uint32_t> handles(kMaxVgpus);
  uint32_t count = kMaxVgpus;
  ASSIGN_OR_RETURN(const bool listed, NVML_SUPPORTED(*session, kOperation, nvmlDeviceGetActiveVgpus,
                                                     session->device(), &count, handles.data()));
  handles.resize(listed ? std::min(count, kMaxVgpus) : 0);
  const bool alone = VgpusOf(kernel.root(), gpu.address).size() == 1;
  for (const uint32_t handle : handles) {
    ASSIGN_OR_RETURN(const bool same,
                     alone ? true : IsSameVgpu(*session, handle, kernel.root(), *vgpu));
    if (!same) continue;
    auto buffer = MetadataBuffer<nvml::VgpuMetadata>();
    uint32_t size = kMaxMetadataBytes;
    ASSIGN_OR_RETURN(const bool described,
                     NVML_SUPPORTED(*session, kOperation, nvmlVgpuInstanceGetMetadata, handle,
                                    buffer.data(), &size));
    if (!described) return "";
    // On success NVML need not say how much it wrote.
    return std::string(
        reinterpret_cast<const char*>(buffer.data()),
        std::min<size_t>(sizeof(nvml::VgpuMetadata) + buffer[0].opaque_size, kMaxMetadataBytes));
  }
  return "";
}

absl::Status ValidateVgpuMetadata(absl::string_view metadata) {
  nvml::VgpuMetadata header{};
  if (metadata.size() >= sizeof header && metadata.size() <= kMaxMetadataBytes) {
    memcpy(&header, metadata.data(), sizeof header);
    if (header.opaque_size <= metadata.size() - offsetof(nvml::VgpuMetadata, opaque))
      return absl::OkStatus();
  }
  return Error(Reason::kInvalidRequest,
               "the vGPU's metadata is damaged; export it again from the source host");
}

absl::StatusOr<VgpuCompatibility> CompareVgpuMetadata(Kernel& kernel, const SharedGpu& gpu,
                                                      const std::string& metadata) {
  constexpr char kOperation[] = "compare a vGPU with";
  RETURN_IF_ERROR(ValidateVgpuMetadata(metadata));
  ASSIGN_OR_RETURN(const auto session, NvmlSession::Require(kernel, gpu));
  auto ours = MetadataBuffer<nvml::GpuMetadata>();
  uint32_t size = kMaxMetadataBytes;
  ASSIGN_OR_RETURN(const bool has_vgpu,
                   NVML_SUPPORTED(*session, kOperation, nvmlDeviceGetVgpuMetadata,
                                  session->device(), ours.data(), &size));
  if (!has_vgpu) return VgpuCompatibility{.limit = DescribeLimits(nvml::kLimitHostDriver)};
  auto theirs = MetadataBuffer<nvml::VgpuMetadata>();
  memcpy(theirs.data(), metadata.data(), metadata.size());
  nvml::Compatibility result{};
  // The bytes came from elsewhere, so a failure here says nothing against this GPU.
  if (const nvml::Code code =
          NVML_CALL(*session, nvmlGetVgpuCompatibility, theirs.data(), ours.data(), &result);
      code != nvml::kSuccess) {
    return Error(Reason::kInvalidRequest, "NVML cannot read the vGPU's metadata (error ",
                 static_cast<int>(code), "); export it again from the source host");
  }
  return VgpuCompatibility{(result.moves & nvml::kMovesLive) != 0,
                           (result.moves & nvml::kMovesCold) != 0, DescribeLimits(result.limits)};
}

}  // namespace gpupart
