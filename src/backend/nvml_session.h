#pragma once

#include <memory>
#include <string>

#include "gpupart/backend/nvml_abi.h"
#include "gpupart/backend/slice_steps.h"
#include "shared_library.h"

// Calls a function of nvml_abi.h. One that an older library lacks gives kFunctionNotFound.
#define NVML_CALL(session, function, ...) \
  (session).Call<decltype(nvml::function)>(#function, __VA_ARGS__)

namespace gpupart {

// NVML, open on one GPU. While it lasts, that GPU cannot be unbound. Errors are as in nvml.h.
class NvmlSession {
 public:
  static absl::StatusOr<std::unique_ptr<NvmlSession>> Open(const std::string& library,
                                                           const PciAddress& gpu);
  // Null if NVML is turned off or not installed, or the GPU is not on NVIDIA's driver.
  static absl::StatusOr<std::unique_ptr<NvmlSession>> OpenIfPresent(const std::string& root,
                                                                    const SharedGpu& gpu);
  // For work that cannot do without it: those cases are kDriverUnavailable.
  static absl::StatusOr<std::unique_ptr<NvmlSession>> Require(const std::string& root,
                                                              const SharedGpu& gpu);

  NvmlSession(const NvmlSession&) = delete;
  NvmlSession& operator=(const NvmlSession&) = delete;
  ~NvmlSession();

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
  // Does nothing if the mode is already so, and reads the result back.
  absl::Status SetPersistence(bool enabled) const;

 private:
  NvmlSession(const std::string& library, const PciAddress& gpu) : library_(library), gpu_(gpu) {}

  SharedLibrary library_;
  const PciAddress gpu_;
  nvml::Device device_ = nullptr;
  bool open_ = false;
};

}  // namespace gpupart
