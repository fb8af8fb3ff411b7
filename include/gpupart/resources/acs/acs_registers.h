#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <optional>

#include "gpupart/base/pci_address.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/topology/device.h"

// A port's access control services. A reset below the port locks its configuration space, so call
// these only in a helper process.
namespace gpupart {

// Where the capability starts in a function's configuration space, which may hold anything.
std::optional<size_t> FindAcsCapability(absl::string_view config);

// Nothing if the port has no ACS.
absl::StatusOr<std::optional<Acs>> ReadPortAcs(Kernel& kernel, const PciAddress& port);

// Changes no other bit, does nothing if it is already so, and reads the result back. Turning it on
// at a port that lacks it is kUnsupported.
absl::Status SetPortDirectTranslation(Kernel& kernel, const PciAddress& port, bool on);

}  // namespace gpupart
