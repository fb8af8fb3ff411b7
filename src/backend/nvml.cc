#include "gpupart/backend/nvml.h"

#include <absl/strings/str_format.h>

#include "gpupart/backend/nvml_abi.h"
#include "gpupart/base/text.h"
#include "shared_library.h"

namespace gpupart {
namespace {

constexpr char kStart[] = "start for";

absl::Status Check(nvml::Code code, const PciAddress& gpu, absl::string_view operation) {
  if (code == nvml::kSuccess) return absl::OkStatus();
  const std::string lead = absl::StrCat("NVML cannot ", operation, " ", gpu.ToString(), " (error ",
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
    default:
      break;
  }
  return Error(Reason::kDriverUnavailable, lead, "; see whether nvidia-smi works");
}

class Session {
 public:
  Session(const std::string& library, const PciAddress& gpu) : library_(library), gpu_(gpu) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    if (open_) shutdown_();
  }

  absl::Status Open() {
    if (!library_.error().empty()) {
      return Error(Reason::kUnsupported, "cannot load NVML: ", library_.error());
    }
    // Attaching every GPU would be slow, and would block other tenants' unbinds.
    RETURN_IF_ERROR(Check(init_(nvml::kInitTolerateNoGpus | nvml::kInitNoAttach), gpu_, kStart));
    open_ = true;
    const std::string bus_id =
        absl::StrFormat("%08X:%02X:%02X.%X", gpu_.domain, gpu_.bus, gpu_.device, gpu_.function);
    return Check(find_(bus_id.c_str(), &device_), gpu_, "open");
  }

  absl::StatusOr<std::string> Uuid() {
    char uuid[nvml::kUuidBufferSize + 1] = {};
    RETURN_IF_ERROR(Check(get_uuid_(device_, uuid, nvml::kUuidBufferSize), gpu_, "identify"));
    return Printable(uuid);
  }

  std::optional<uint32_t> ModuleId() {
    uint32_t id = 0;
    if (get_module_id_ == nullptr || get_module_id_(device_, &id) != nvml::kSuccess || id == 0) {
      return std::nullopt;
    }
    return id;
  }

  absl::StatusOr<bool> Persistence() {
    uint32_t enabled = 0;
    const nvml::Code code = get_persistence_(device_, &enabled);
    if (code == nvml::kNotSupported) return false;
    RETURN_IF_ERROR(Check(code, gpu_, "read the persistence mode of"));
    return enabled != 0;
  }

  absl::Status SetPersistence(bool enabled) {
    return Check(set_persistence_(device_, enabled ? 1 : 0), gpu_, "set the persistence mode of");
  }

 private:
  SharedLibrary library_;
  const PciAddress gpu_;
  nvml::Device device_ = nullptr;
  bool open_ = false;

  decltype(&nvml::nvmlInitWithFlags) init_ =
      library_.Required<decltype(nvml::nvmlInitWithFlags)>("nvmlInitWithFlags");
  decltype(&nvml::nvmlShutdown) shutdown_ =
      library_.Required<decltype(nvml::nvmlShutdown)>("nvmlShutdown");
  decltype(&nvml::nvmlDeviceGetHandleByPciBusId_v2) find_ =
      library_.Required<decltype(nvml::nvmlDeviceGetHandleByPciBusId_v2)>(
          "nvmlDeviceGetHandleByPciBusId_v2");
  decltype(&nvml::nvmlDeviceGetUUID) get_uuid_ =
      library_.Required<decltype(nvml::nvmlDeviceGetUUID)>("nvmlDeviceGetUUID");
  decltype(&nvml::nvmlDeviceGetPersistenceMode) get_persistence_ =
      library_.Required<decltype(nvml::nvmlDeviceGetPersistenceMode)>(
          "nvmlDeviceGetPersistenceMode");
  decltype(&nvml::nvmlDeviceSetPersistenceMode) set_persistence_ =
      library_.Required<decltype(nvml::nvmlDeviceSetPersistenceMode)>(
          "nvmlDeviceSetPersistenceMode");
  // Older drivers lack it.
  decltype(&nvml::nvmlDeviceGetModuleId) get_module_id_ =
      library_.Optional<decltype(nvml::nvmlDeviceGetModuleId)>("nvmlDeviceGetModuleId");
};

}  // namespace

absl::StatusOr<NvmlReport> QueryNvml(const std::string& library, const PciAddress& gpu) {
  Session session(library, gpu);
  RETURN_IF_ERROR(session.Open());
  NvmlReport report{.module_id = session.ModuleId()};
  ASSIGN_OR_RETURN(report.uuid, session.Uuid());
  ASSIGN_OR_RETURN(report.persistence_mode, session.Persistence());
  return report;
}

absl::Status SetNvmlPersistence(const std::string& library, const PciAddress& gpu, bool enabled) {
  Session session(library, gpu);
  RETURN_IF_ERROR(session.Open());
  ASSIGN_OR_RETURN(const bool before, session.Persistence());
  if (before == enabled) return absl::OkStatus();
  const absl::Status answer = session.SetPersistence(enabled);
  ASSIGN_OR_RETURN(const bool after, session.Persistence());
  if (after == enabled) return absl::OkStatus();
  RETURN_IF_ERROR(answer);
  return Error(Reason::kDriverUnavailable, "the persistence mode of ", gpu.ToString(),
               " did not change; restart nvidia-persistenced");
}

}  // namespace gpupart
