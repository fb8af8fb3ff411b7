#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <fcntl.h>
#include <linux/pci_regs.h>

#include <algorithm>
#include <cerrno>

#include "gpupart/base/files.h"
#include "gpupart/resources/kernel/iommufd.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/resources/vfio/binding.h"
#include "gpupart/resources/vfio/holder_search.h"
#include "gpupart/topology/device.h"

namespace gpupart {
namespace {

// The attribute `vendor` is cached, so only configuration space shows a device that is gone.
bool Answers(Kernel& kernel, const PciAddress& address) {
  const auto reads = [](const std::string& device, off_t offset) {
    const auto config = OpenFile(device + "/config", O_RDONLY);
    uint32_t value = UINT32_MAX;
    return config.ok() && pread(config->get(), &value, sizeof value, offset) == sizeof value &&
           value != UINT32_MAX;
  };
  const std::string device = kernel.root() + DevicePath(address);
  if (!PathExists(device + "/physfn")) return reads(device, PCI_VENDOR_ID);
  // A healthy VF has no ids there either.
  return reads(device + "/physfn", PCI_VENDOR_ID) && reads(device, PCI_COMMAND);
}

// Such a port can take the message that a GPU sends after a bus reset for an ACS violation.
bool IsBelowConnectX7(Kernel& kernel, const PciAddress& address) {
  const std::string port = kernel.root() + DevicePath(address) + "/..";
  return ReadNumber(port + "/vendor") == 0x15b3 && ReadNumber(port + "/device") == 0x1979;
}

// A reset clears them, and the kernel writes them back.
std::string BarRegisters(Kernel& kernel, const PciAddress& address) {
  std::string bars(PCI_CARDBUS_CIS - PCI_BASE_ADDRESS_0, '\0');
  const auto config = OpenFile(kernel.root() + DevicePath(address) + "/config", O_RDONLY);
  if (!config.ok() || pread(config->get(), bars.data(), bars.size(), PCI_BASE_ADDRESS_0) < 0) {
    return "";
  }
  return bars;
}

// Returns the method that was used, or "" if none applies.
absl::StatusOr<std::string> TryMethods(Kernel& kernel, const VfioFunction& function,
                                       bool prefer_bus_reset) {
  // Before Linux 5.15 the kernel chooses the method and does not tell.
  std::vector<std::string> methods =
      function.host.reset_methods.value_or(std::vector<std::string>{"unknown"});
  const auto put_first = [&](const char* name) {
    std::ranges::stable_partition(methods, [&](const std::string& each) { return each == name; });
  };
  // ResetMethodsOf gives "bus" only for a function that is alone on its bus, so it is safe.
  if (prefer_bus_reset) put_first("bus");
  if (IsBelowConnectX7(kernel, function.address)) put_first("flr");
  const std::string bars = BarRegisters(kernel, function.address);
  // Offered several, the kernel would fall through silently, and the report would be a guess.
  for (const std::string& method : methods) {
    if (function.host.reset_methods) {
      RETURN_IF_ERROR(SetResetMethods(kernel, function.address, std::vector{method}));
    }
    const absl::Status answer = kernel.Write(DevicePath(function.address) + "/reset", "1");
    if (answer.ok()) return method;
    // ENOTTY says either that the method does not apply, or that the device did not come back in
    // time. A second reset would then succeed, and leave it without its addresses.
    const bool was_last = function.host.reset_methods && &method == &methods.back();
    if (ErrnoOf(answer) != ENOTTY || was_last || BarRegisters(kernel, function.address) != bars) {
      return DeviceFailure(function.address, "failed to reset", answer);
    }
  }
  return "";
}

absl::StatusOr<std::string> Reset(Kernel& kernel, VfioFunction function, bool prefer_bus_reset) {
  const PciAddress& address = function.address;
  if (IsHostDriver(BoundDriver(kernel.root(), address))) return "";
  // Resetting a device that has fallen off the bus can take minutes.
  RETURN_IF_ERROR(CheckAnswers(kernel, address));

  absl::StatusOr<std::string> method = "";
  if (PathExists(kernel.root() + DevicePath(address) + "/reset")) {
    if (HadResetsSuppressed(function)) {
      kernel.Write(DevicePath(address) + "/reset_method", "default\n").IgnoreError();
      function.host.reset_methods = ResetMethodsOf(kernel.root(), address);
    }
    method = TryMethods(kernel, function, prefer_bus_reset);
    const absl::Status restored = SetResetMethods(kernel, address, function.host.reset_methods);
    RETURN_IF_ERROR(method.status());
    RETURN_IF_ERROR(restored);
  }
  if (method->empty() && function.is_gpu) {
    return DeviceFailure(address, "has no working reset method; see its reset_method attribute");
  }
  if (!Answers(kernel, address)) return DeviceFailure(address, "does not answer after its reset");
  return method;
}

absl::StatusOr<std::vector<UniqueFd>> HoldWithoutGroups(
    Kernel& kernel, const std::vector<VfioFunction>& functions) {
  std::vector<PciAddress> on_vfio;
  for (const VfioFunction& function : functions) {
    if (!IsVfioDriver(BoundDriver(kernel.root(), function.address))) continue;
    RETURN_IF_ERROR(CheckAnswers(kernel, function.address));
    on_vfio.push_back(function.address);
  }
  absl::StatusOr<std::vector<UniqueFd>> held = BindToIommufd(kernel.root(), on_vfio);
  if (held.ok()) return held;
  if (ErrnoOf(held.status()) == EBUSY) return HeldBy(on_vfio.front().ToString(), {});
  return Error(Reason::kDriverUnavailable, "cannot keep VMs off ", on_vfio.front(), " (",
               held.status(), "); the daemon needs access to /dev/iommu and /dev/vfio");
}

}  // namespace

absl::Status CheckAnswers(Kernel& kernel, const PciAddress& address) {
  if (Answers(kernel, address)) return absl::OkStatus();
  return DeviceFailure(address, "does not answer on the PCI bus");
}

bool HadResetsSuppressed(const VfioFunction& function) {
  return function.is_gpu && function.host.reset_methods && function.host.reset_methods->empty();
}

absl::Status SetResetMethods(Kernel& kernel, const PciAddress& address,
                             const std::optional<std::vector<std::string>>& methods) {
  // In a hot-plug slot a VF lists a "bus" that works, and that would reset its whole card.
  const std::string device = kernel.root() + DevicePath(address);
  const bool endangers_card =
      PathExists(device + "/physfn") &&
      absl::StrContains(ReadAttribute(device + "/reset_method").value_or(""), "bus");
  if (!methods || (ResetMethodsOf(kernel.root(), address) == methods && !endangers_card)) {
    return absl::OkStatus();
  }
  const absl::Status answer =
      kernel.Write(DevicePath(address) + "/reset_method", absl::StrJoin(*methods, " ") + "\n");
  if (ResetMethodsOf(kernel.root(), address) == methods) return absl::OkStatus();
  return DeviceFailure(address, "did not take its reset_method", answer);
}

absl::StatusOr<std::vector<std::string>> ResetFunctions(Kernel& kernel,
                                                        const std::vector<VfioFunction>& functions,
                                                        bool prefer_bus_reset) {
  std::vector<UniqueFd> held;
  if (LacksVfioGroups(kernel.root())) {
    ASSIGN_OR_RETURN(held, HoldWithoutGroups(kernel, functions));
  }
  std::vector<std::string> methods;
  for (const VfioFunction& function : functions) {
    ASSIGN_OR_RETURN(methods.emplace_back(), Reset(kernel, function, prefer_bus_reset));
  }
  return methods;
}

absl::Status SuppressResets(Kernel& kernel, const std::vector<VfioFunction>& functions) {
  for (const VfioFunction& function : functions) {
    if (!function.is_gpu) continue;
    if (!function.host.reset_methods) {
      return Error(Reason::kUnsupported,
                   "this board's GPUs must not be reset once their partition "
                   "is active, which needs Linux 5.15 or later");
    }
    RETURN_IF_ERROR(SetResetMethods(kernel, function.address, std::vector<std::string>()));
  }
  return absl::OkStatus();
}

}  // namespace gpupart
