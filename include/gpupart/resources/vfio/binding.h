#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/fields.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/resources/kernel/kernel.h"
#include "resources/vfio/vfio.pb.h"

// Moves the functions of one unit between their host drivers and VFIO, and resets them. Each call
// looks at the hardware first, is safe to repeat, and reads its result back. Any of them can block
// for ever, so call them only in a helper process.
//
// A failure leaves the functions part-way; RestoreHostSetup puts that right.
namespace gpupart {

// How the host had a function set up before it was taken: all that is needed to give it back. It is
// a note on the function.
struct HostSetup {
  // Empty if it had no driver. Absent if nobody knows; the kernel then chooses.
  std::optional<std::string> driver;
  std::string driver_override;
  // Absent if the kernel does not list them.
  std::optional<std::vector<std::string>> reset_methods;
  GPUPART_FIELDS(driver, driver_override, reset_methods)
  using Message = wire::HostSetup;
};

struct VfioFunction {
  PciAddress address;
  bool is_gpu = false;
  HostSetup host;
  // It goes to vfio-pci itself, even if the kernel has a variant for it.
  bool shuns_variants = false;
  GPUPART_FIELDS(address, is_gpu, host, shuns_variants)
};

// Changes nothing.
absl::StatusOr<HostSetup> ReadHostSetup(Kernel& kernel, const PciAddress& address);

// Refuses with kDeviceHeld, before any change, if a process still has one of them open after
// `patience`. For a function on NVIDIA's driver, the caller has passed the DriverGate.
absl::Status BindToVfio(Kernel& kernel, const std::vector<VfioFunction>& functions,
                        Milliseconds patience = {});

// Puts back the reset methods, the override and the driver. The caller holds the VFIO groups.
// Refuses with kDeviceHeld, before any change, if a process has one of their device nodes open.
absl::Status RestoreHostSetup(Kernel& kernel, const std::vector<VfioFunction>& functions);

// Resets each function that is not on a host driver, and returns for each the method, or "" if it
// was not reset. A GPU that cannot be is an error. The caller holds the VFIO groups, because the
// kernel would reset a device under a running VM. Where there are no group nodes, this holds the
// functions itself, and refuses with kDeviceHeld if a VM has one.
absl::StatusOr<std::vector<std::string>> ResetFunctions(Kernel& kernel,
                                                        const std::vector<VfioFunction>& functions,
                                                        bool prefer_bus_reset);

// Keeps vfio-pci from resetting the GPUs when a VM opens them. ResetFunctions and RestoreHostSetup
// both end that.
absl::Status SuppressResets(Kernel& kernel, const std::vector<VfioFunction>& functions);

// "<address> <what> (<the kernel's answer>)"
absl::Status DeviceFailure(const PciAddress& address, absl::string_view what,
                           const absl::Status& answer = absl::OkStatus());

// Fails for a function that has fallen off the bus.
absl::Status CheckAnswers(Kernel& kernel, const PciAddress& address);

// Whether the GPU was found with no reset method enabled, as an adopted A100 is. That was part of
// its handover, and is not a set-up to go back to.
bool HadResetsSuppressed(const VfioFunction& function);

// Enables exactly these methods. Does nothing if they are absent or already enabled.
absl::Status SetResetMethods(Kernel& kernel, const PciAddress& address,
                             const std::optional<std::vector<std::string>>& methods);

}  // namespace gpupart
