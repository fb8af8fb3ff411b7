#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <thread>

#include "gpupart/base/shared_library.h"
#include "gpupart/resources/nvidia/nvml_abi.h"
#include "gpupart/resources/slice/shared_gpu.h"

// Calls a function of nvml_abi.h. One that an older library lacks gives kFunctionNotFound.
#define NVML_CALL(session, function, ...) \
  (session).Call<decltype(nvml::function)>(#function, __VA_ARGS__)
// The same, with its answer judged by the session's Check or Supported.
#define NVML_CHECK(session, operation, ...) \
  (session).Check(NVML_CALL(session, __VA_ARGS__), operation)
#define NVML_SUPPORTED(session, operation, ...) \
  (session).Supported(NVML_CALL(session, __VA_ARGS__), operation)
// Succeeds, with no output written, where the feature is lacking.
#define NVML_TRY(...) NVML_SUPPORTED(__VA_ARGS__).status()

namespace gpupart {

// NVML, directed at one GPU at a time. While it lasts, no GPU can leave NVIDIA's driver. Errors are
// as in nvml.h.
class NvmlSession {
 public:
  // Waits for its turn at the gate, unless the thread has a session already.
  static absl::StatusOr<std::unique_ptr<NvmlSession>> Start(Kernel& kernel, const NvmlAccess& nvml,
                                                            DriverUse use = DriverUse::kNvml);
  // Starts, and selects the GPU. Null if NVML is turned off or not installed, or the GPU is not on
  // NVIDIA's driver.
  static absl::StatusOr<std::unique_ptr<NvmlSession>> OpenIfPresent(
      Kernel& kernel, const SharedGpu& gpu, DriverUse use = DriverUse::kNvml);
  // For work that cannot do without it: those cases are kDriverUnavailable.
  static absl::StatusOr<std::unique_ptr<NvmlSession>> Require(Kernel& kernel, const SharedGpu& gpu,
                                                              DriverUse use = DriverUse::kNvml);

  NvmlSession(const NvmlSession&) = delete;
  NvmlSession& operator=(const NvmlSession&) = delete;
  ~NvmlSession();

  absl::StatusOr<uint32_t> CountGpus() const;
  // kHardwareFailed if the trouble is this GPU's alone.
  absl::Status Select(const PciAddress& gpu);

  const PciAddress& gpu() const { return gpu_; }
  nvml::Device device() const { return device_; }

  template <typename Function, typename... Arguments>
  nvml::Code Call(const char* name, Arguments... arguments) const {
    Function* function = library_.Optional<Function>(name);
    return function != nullptr ? function(arguments...) : nvml::kFunctionNotFound;
  }

  // `operation` completes "NVML cannot ... 0000:3b:00.0".
  absl::Status Check(nvml::Code code, absl::string_view operation) const;
  // As Check, but false if the GPU or its driver lacks the feature.
  absl::StatusOr<bool> Supported(nvml::Code code, absl::string_view operation) const;
  // The error for a change that was not found when it was read back, whatever NVML answered.
  absl::Status NotTaken(nvml::Code answer, absl::string_view operation) const;

  // Of the GPU or of one of its MIG devices.
  absl::StatusOr<std::string> Uuid(nvml::Device device) const;
  absl::StatusOr<bool> Persistence() const;
  // As SetPersistenceMode. It can change device().
  absl::Status SetPersistence(bool enabled);

 private:
  NvmlSession(Kernel& kernel, const std::string& library) : kernel_(kernel), library_(library) {}

  bool AnyGpuOpens() const;

  Kernel& kernel_;
  std::shared_ptr<UniqueFd> turn_;
  SharedLibrary library_;
  // A GPU that came later is unknown to this session through no fault of its own.
  std::set<PciAddress> on_driver_at_start_;
  PciAddress gpu_;
  nvml::Device device_ = nullptr;
  bool open_ = false;
  std::jthread watchdog_;
};

}  // namespace gpupart
