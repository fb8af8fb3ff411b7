#include "nvml_session.h"

#include <absl/strings/str_format.h>

#include "driver_text.h"
#include "gpupart/backend/sysfs.h"
#include "gpupart/base/text.h"

namespace gpupart {
namespace {

constexpr char kStart[] = "start for";

}  // namespace

absl::StatusOr<std::unique_ptr<NvmlSession>> NvmlSession::Open(const std::string& library,
                                                               const PciAddress& gpu) {
  std::unique_ptr<NvmlSession> session(new NvmlSession(library, gpu));
  const auto init =
      session->library_.Required<decltype(nvml::nvmlInitWithFlags)>("nvmlInitWithFlags");
  if (!session->library_.error().empty()) {
    return Error(Reason::kUnsupported, "cannot load NVML: ", session->library_.error());
  }
  // Attaching every GPU would be slow, and would block other tenants' unbinds.
  RETURN_IF_ERROR(session->Check(init(nvml::kInitTolerateNoGpus | nvml::kInitNoAttach), kStart));
  session->open_ = true;
  const std::string bus_id =
      absl::StrFormat("%08X:%02X:%02X.%X", gpu.domain, gpu.bus, gpu.device, gpu.function);
  RETURN_IF_ERROR(session->Check(
      NVML_CALL(*session, nvmlDeviceGetHandleByPciBusId_v2, bus_id.c_str(), &session->device_),
      "open"));
  return session;
}

absl::StatusOr<std::unique_ptr<NvmlSession>> NvmlSession::OpenIfPresent(const std::string& root,
                                                                        const SharedGpu& gpu) {
  if (gpu.nvml_library.empty() || BoundDriver(root, gpu.address) != kNvidiaDriver) return nullptr;
  auto session = Open(gpu.nvml_library, gpu.address);
  if (!session.ok() && ReasonOf(session.status()) == Reason::kUnsupported) return nullptr;
  return session;
}

absl::StatusOr<std::unique_ptr<NvmlSession>> NvmlSession::Require(const std::string& root,
                                                                  const SharedGpu& gpu) {
  auto session = OpenIfPresent(root, gpu);
  if (!session.ok() || *session != nullptr) return session;
  return Error(Reason::kDriverUnavailable, "NVML cannot reach ", gpu.address.ToString(),
               "; put it on the nvidia driver, and install ", nvml::kLibrary);
}

NvmlSession::~NvmlSession() {
  if (open_) Call<decltype(nvml::nvmlShutdown)>("nvmlShutdown");
}

absl::Status NvmlSession::Check(nvml::Code code, absl::string_view operation) const {
  if (code == nvml::kSuccess) return absl::OkStatus();
  const std::string lead = absl::StrCat("NVML cannot ", operation, " ", gpu_.ToString(), " (error ",
                                        static_cast<int>(code), ")");
  switch (code) {
    case nvml::kGpuIsLost:
      return Error(Reason::kHardwareFailed, lead, ": it has fallen off the bus");
    case nvml::kResetRequired:
    case nvml::kUnknown:
      // Before a GPU is named, an error is the driver's rather than that GPU's.
      if (operation == kStart) break;
      return Error(Reason::kHardwareFailed, lead);
    case nvml::kNoPermission:
      return Error(Reason::kDriverUnavailable, lead, "; run the daemon as root");
    case nvml::kDriverVersionMismatch:
      return Error(Reason::kDriverUnavailable, lead,
                   ": the library and the loaded driver differ; reload the driver or reboot");
    case nvml::kFunctionNotFound:
      return Error(Reason::kDriverUnavailable, lead,
                   ": the library is too old; upgrade the driver");
    case nvml::kInUse:
      return Error(Reason::kDeviceHeld, lead,
                   ": it is in use; stop what uses it, monitoring agents included");
    case nvml::kInsufficientResources:
      return Error(Reason::kDeviceHeld, lead,
                   ": another instance is in the way; see \"nvidia-smi mig -lgi\"");
    default:
      break;
  }
  return Error(Reason::kDriverUnavailable, lead, "; see whether nvidia-smi works");
}

absl::StatusOr<bool> NvmlSession::Supported(nvml::Code code, absl::string_view operation) const {
  if (code == nvml::kNotSupported || code == nvml::kFunctionNotFound ||
      code == nvml::kArgumentVersionMismatch) {
    return false;
  }
  RETURN_IF_ERROR(Check(code, operation));
  return true;
}

absl::Status NvmlSession::NotTaken(nvml::Code answer, absl::string_view operation) const {
  RETURN_IF_ERROR(Check(answer, operation));
  return Error(Reason::kDriverUnavailable, "NVML agreed to ", operation, " ", gpu_.ToString(),
               ", but nothing changed; see the kernel's log, then try again");
}

absl::StatusOr<std::string> NvmlSession::Uuid(nvml::Device device) const {
  char uuid[nvml::kUuidBufferSize + 1] = {};
  RETURN_IF_ERROR(
      Check(NVML_CALL(*this, nvmlDeviceGetUUID, device, uuid, nvml::kUuidBufferSize), "identify"));
  return Printable(uuid);
}

absl::StatusOr<bool> NvmlSession::Persistence() const {
  uint32_t enabled = 0;
  ASSIGN_OR_RETURN(const bool known,
                   Supported(NVML_CALL(*this, nvmlDeviceGetPersistenceMode, device_, &enabled),
                             "read the persistence mode of"));
  return known && enabled != 0;
}

absl::Status NvmlSession::SetPersistence(bool enabled) const {
  ASSIGN_OR_RETURN(const bool before, Persistence());
  if (before == enabled) return absl::OkStatus();
  const nvml::Code answer =
      NVML_CALL(*this, nvmlDeviceSetPersistenceMode, device_, enabled ? 1 : 0);
  ASSIGN_OR_RETURN(const bool after, Persistence());
  if (after == enabled) return absl::OkStatus();
  RETURN_IF_ERROR(Check(answer, "set the persistence mode of"));
  return Error(Reason::kDriverUnavailable, "the persistence mode of ", gpu_.ToString(),
               " did not change; restart nvidia-persistenced");
}

}  // namespace gpupart
