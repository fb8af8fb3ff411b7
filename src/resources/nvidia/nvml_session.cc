#include "nvml_session.h"

#include <absl/strings/str_format.h>

#include "driver_text.h"
#include "gpupart/base/files.h"
#include "gpupart/base/pause.h"
#include "gpupart/base/text.h"
#include "gpupart/helper/helpers.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/resources/nvidia/persistence_daemon.h"

namespace gpupart {
namespace {

// A second turn would wait behind an unbind that waits for the first.
absl::StatusOr<std::shared_ptr<UniqueFd>> TurnOfThisThread(const DriverGate& gate, DriverUse use) {
  thread_local std::weak_ptr<UniqueFd> current;
  if (std::shared_ptr<UniqueFd> turn = current.lock()) return turn;
  ASSIGN_OR_RETURN(UniqueFd fd, PassDriverGate(gate, use));
  const auto turn = std::make_shared<UniqueFd>(std::move(fd));
  current = turn;
  return turn;
}

// Runs beside the call, which may never return from the library.
void GiveWayWhenDue(const std::stop_token& ended, const NvmlAccess& nvml,
                    const std::shared_ptr<UniqueFd>& turn) {
  for (Milliseconds pause(nvml.give_way_ms); Pause(pause, ended); pause = Milliseconds(20)) {
    if (nvml.gives_up || AnUnbindIsWaiting(*turn)) Helpers::GiveWay();
  }
}

// For an error that says nothing against any one GPU.
absl::Status DriverError(nvml::Code code, absl::string_view operation) {
  const std::string lead =
      absl::StrCat("NVML cannot ", operation, " (error ", static_cast<int>(code), ")");
  switch (code) {
    case nvml::kNoPermission:
      return Error(Reason::kDriverUnavailable, lead, "; run the daemon as root");
    case nvml::kDriverVersionMismatch:
      return Error(Reason::kDriverUnavailable, lead,
                   ": the library and the loaded driver differ; reload the driver or reboot");
    case nvml::kFunctionNotFound:
      return Error(Reason::kDriverUnavailable, lead,
                   ": the library is too old; upgrade the driver");
    default:
      return Error(Reason::kDriverUnavailable, lead, "; see whether nvidia-smi works");
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<NvmlSession>> NvmlSession::Start(Kernel& kernel,
                                                                const NvmlAccess& nvml,
                                                                DriverUse use) {
  std::unique_ptr<NvmlSession> session(new NvmlSession(kernel, nvml.library));
  const auto init =
      session->library_.Required<decltype(nvml::nvmlInitWithFlags)>("nvmlInitWithFlags");
  if (!session->library_.error().empty()) {
    return Error(Reason::kUnsupported, "cannot load NVML: ", session->library_.error());
  }
  ASSIGN_OR_RETURN(session->turn_, TurnOfThisThread(nvml.gate, use));
  for (const std::string& name : ListDirectory(kernel.root() + "/sys/bus/pci/drivers/nvidia")) {
    if (const auto gpu = PciAddress::Parse(name); gpu.ok())
      session->on_driver_at_start_.insert(*gpu);
  }
  // With the flag NO_ATTACH it would leave the other GPUs alone, but most drivers then find none.
  if (const nvml::Code code = init(nvml::kInitTolerateNoGpus)) return DriverError(code, "start");
  session->open_ = true;
  if (nvml.give_way_ms > 0) session->watchdog_ = std::jthread(GiveWayWhenDue, nvml, session->turn_);
  return session;
}

absl::StatusOr<std::unique_ptr<NvmlSession>> NvmlSession::OpenIfPresent(Kernel& kernel,
                                                                        const SharedGpu& gpu,
                                                                        DriverUse use) {
  if (gpu.nvml.library.empty() || BoundDriver(kernel.root(), gpu.address) != kNvidiaDriver) {
    return nullptr;
  }
  auto session = Start(kernel, gpu.nvml, use);
  if (!session.ok() && ReasonOf(session.status()) == Reason::kUnsupported) return nullptr;
  if (session.ok()) RETURN_IF_ERROR((*session)->Select(gpu.address));
  return session;
}

absl::StatusOr<std::unique_ptr<NvmlSession>> NvmlSession::Require(Kernel& kernel,
                                                                  const SharedGpu& gpu,
                                                                  DriverUse use) {
  auto session = OpenIfPresent(kernel, gpu, use);
  if (!session.ok() || *session != nullptr) return session;
  return Error(Reason::kDriverUnavailable, "NVML cannot reach ", gpu.address,
               "; put it on the nvidia driver, and install ", nvml::kLibrary);
}

NvmlSession::~NvmlSession() {
  if (open_) Call<decltype(nvml::nvmlShutdown)>("nvmlShutdown");
}

absl::StatusOr<uint32_t> NvmlSession::CountGpus() const {
  uint32_t count = 0;
  const nvml::Code code = NVML_CALL(*this, nvmlDeviceGetCount_v2, &count);
  if (code != nvml::kSuccess) return DriverError(code, "count the GPUs");
  return count;
}

bool NvmlSession::AnyGpuOpens() const {
  for (uint32_t index = 0, count = CountGpus().value_or(0); index < count; ++index) {
    nvml::Device other = nullptr;
    if (NVML_CALL(*this, nvmlDeviceGetHandleByIndex_v2, index, &other) == nvml::kSuccess) {
      return true;
    }
  }
  return false;
}

absl::Status NvmlSession::Select(const PciAddress& gpu) {
  gpu_ = gpu;
  const std::string bus_id =
      absl::StrFormat("%08X:%02X:%02X.%X", gpu.domain, gpu.bus, gpu.device, gpu.function);
  const nvml::Code code =
      NVML_CALL(*this, nvmlDeviceGetHandleByPciBusId_v2, bus_id.c_str(), &device_);
  if (code == nvml::kNotFound && on_driver_at_start_.contains(gpu) && AnyGpuOpens()) {
    return Error(Reason::kHardwareFailed, "NVML finds other GPUs but not ", gpu,
                 ", which is on its driver; see the kernel's log for lines from NVRM");
  }
  return Check(code, "open");
}

absl::Status NvmlSession::Check(nvml::Code code, absl::string_view operation) const {
  if (code == nvml::kSuccess) return absl::OkStatus();
  const std::string attempt = absl::StrCat(operation, " ", gpu_.ToString());
  const std::string lead =
      absl::StrCat("NVML cannot ", attempt, " (error ", static_cast<int>(code), ")");
  switch (code) {
    case nvml::kGpuIsLost:
      return Error(Reason::kHardwareFailed, lead, ": it has fallen off the bus");
    case nvml::kInsufficientPower:
      return Error(Reason::kHardwareFailed, lead, ": its power cables are not all connected");
    case nvml::kIrqIssue:
      return Error(Reason::kHardwareFailed, lead, ": its interrupts do not arrive");
    case nvml::kResetRequired:
    case nvml::kUnknown:
      return Error(Reason::kHardwareFailed, lead);
    case nvml::kInUse:
      return Error(Reason::kDeviceHeld, lead,
                   ": it is in use; stop what uses it, monitoring agents included");
    case nvml::kInsufficientResources:
      return Error(Reason::kDeviceHeld, lead,
                   ": another instance is in the way; see \"nvidia-smi mig -lgi\"");
    default:
      return DriverError(code, attempt);
  }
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
  return Error(Reason::kDriverUnavailable, "NVML agreed to ", operation, " ", gpu_,
               ", but nothing changed; see the kernel's log, then try again");
}

absl::StatusOr<std::string> NvmlSession::Uuid(nvml::Device device) const {
  char uuid[nvml::kUuidBufferSize + 1] = {};
  RETURN_IF_ERROR(
      NVML_CHECK(*this, "identify", nvmlDeviceGetUUID, device, uuid, nvml::kUuidBufferSize));
  return Printable(uuid);
}

absl::StatusOr<bool> NvmlSession::Persistence() const {
  uint32_t enabled = 0;
  ASSIGN_OR_RETURN(const bool known,
                   NVML_SUPPORTED(*this, "read the persistence mode of",
                                  nvmlDeviceGetPersistenceMode, device_, &enabled));
  return (known && enabled != 0) || PersistenceDaemonMode(kernel_, gpu_) == true;
}

absl::Status NvmlSession::SetPersistence(bool enabled) {
  ASSIGN_OR_RETURN(bool mode, Persistence());
  if (mode == enabled) return absl::OkStatus();
  // NVML sets only the driver's own mode, which also stands in where the daemon cannot open a GPU.
  AskPersistenceDaemon(kernel_, gpu_, enabled);
  ASSIGN_OR_RETURN(mode, Persistence());
  if (mode == enabled) return absl::OkStatus();
  const nvml::Code answer =
      NVML_CALL(*this, nvmlDeviceSetPersistenceMode, device_, enabled ? 1 : 0);
  // That ends the handle of a GPU whose memory is a NUMA node.
  RETURN_IF_ERROR(Select(gpu_));
  ASSIGN_OR_RETURN(mode, Persistence());
  if (mode == enabled) return absl::OkStatus();
  if (!enabled) RETURN_IF_ERROR(Check(answer, "set the persistence mode of"));
  return Error(Reason::kDriverUnavailable, "the persistence mode of ", gpu_,
               " did not change; restart nvidia-persistenced");
}

}  // namespace gpupart
