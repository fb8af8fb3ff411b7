#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fnmatch.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <set>
#include <thread>

#include "gpupart/base/clock.h"
#include "gpupart/base/files.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/resources/vfio/binding.h"
#include "gpupart/resources/vfio/holder_search.h"
#include "gpupart/topology/device.h"

namespace gpupart {
namespace {

constexpr size_t kMaxAliasFileBytes = size_t{32} << 20;
constexpr Milliseconds kHolderPause(25);
constexpr char kPlainModule[] = "vfio_pci";

std::string DriverPath(const std::string& driver) { return "/sys/bus/pci/drivers/" + driver; }

std::string ReadOverride(Kernel& kernel, const PciAddress& address) {
  const std::string value =
      ReadAttribute(kernel.root() + DevicePath(address) + "/driver_override").value_or("");
  return value == "(null)" ? "" : value;
}

absl::Status SetOverride(Kernel& kernel, const PciAddress& address, const std::string& driver) {
  if (ReadOverride(kernel, address) == driver) return absl::OkStatus();
  // The newline matters when clearing: an empty write never reaches the driver core.
  const absl::Status answer = kernel.Write(DevicePath(address) + "/driver_override", driver + "\n");
  if (ReadOverride(kernel, address) == driver) return absl::OkStatus();
  return DeviceFailure(address, "did not take its driver_override", answer);
}

absl::Status Unbind(Kernel& kernel, const PciAddress& address) {
  const std::string driver = BoundDriver(kernel.root(), address);
  if (driver.empty()) return absl::OkStatus();
  const absl::Status answer = kernel.Write(DriverPath(driver) + "/unbind", address.ToString());
  if (BoundDriver(kernel.root(), address).empty()) return absl::OkStatus();
  return DeviceFailure(address, "did not unbind from " + driver, answer);
}

absl::Status Probe(Kernel& kernel, const PciAddress& address) {
  return kernel.Write("/sys/bus/pci/drivers_probe", address.ToString());
}

// The module of the VFIO variant that fits the function best, by the running kernel's aliases, or
// else vfio_pci.
// Lines read "alias vfio_pci:v000010DEd00002342sv*sd*bc*sc*i* nvgrace_gpu_vfio_pci".
std::string VfioModuleFor(const std::string& root, const PciAddress& address) {
  const std::string release = ReadAttribute(root + "/proc/sys/kernel/osrelease").value_or("");
  const std::string path = absl::StrCat(root, "/lib/modules/", release, "/modules.alias");
  std::error_code unreadable;
  const uintmax_t bytes = std::filesystem::file_size(path, unreadable);
  FailedLooks::Note(unreadable.value());
  if (unreadable || bytes > kMaxAliasFileBytes) return kPlainModule;
  std::ifstream aliases(path);
  if (!aliases) FailedLooks::Note(errno);
  const std::string modalias =
      "vfio_" + ReadAttribute(root + DevicePath(address) + "/modalias").value_or("");
  std::string best = kPlainModule;
  auto fewest_wildcards = std::numeric_limits<ptrdiff_t>::max();
  for (std::string line; std::getline(aliases, line);) {
    if (!line.starts_with("alias vfio_pci:")) continue;
    const std::vector<std::string> words = absl::StrSplit(line, ' ');
    if (words.size() != 3 || fnmatch(words[1].c_str(), modalias.c_str(), 0) != 0) continue;
    const ptrdiff_t wildcards = std::count(words[1].begin(), words[1].end(), '*');
    if (wildcards < fewest_wildcards) {
      fewest_wildcards = wildcards;
      best = words[2];
    }
  }
  return best;
}

// A module's driver has its name with either underscores or dashes.
absl::StatusOr<std::string> LoadVfioDriver(Kernel& kernel, const std::string& module) {
  const auto find = [&]() -> std::optional<std::string> {
    for (const std::string& name : {module, absl::StrReplaceAll(module, {{"_", "-"}})}) {
      if (PathExists(kernel.root() + DriverPath(name))) return name;
    }
    return std::nullopt;
  };
  if (auto driver = find()) return *driver;
  const absl::Status answer = kernel.LoadModule(module);
  if (auto driver = find()) return *driver;
  return Error(Reason::kDriverUnavailable, "the driver ", module, " is not loaded (",
               answer.ok() ? "its module registered nothing" : answer.message(),
               "); run \"modprobe ", module, "\"");
}

absl::Status RefuseIfHeld(Kernel& kernel, const std::vector<PciAddress>& addresses) {
  const FailedLooks looks;
  const HolderMap holders = FindFunctionHolders(kernel, addresses);
  if (holders.empty()) return looks.status();
  const auto& [address, processes] = *holders.begin();
  return Error(Reason::kDeviceHeld, address, " is held by ", processes,
               "; stop that and try again");
}

// Holding the group does not keep anyone from opening such a node, and the unbind would wait for
// them.
absl::Status RefuseIfDeviceNodeIsOpen(Kernel& kernel, const std::vector<VfioFunction>& functions) {
  const FailedLooks looks;
  std::vector<DeviceNode> nodes;
  for (const VfioFunction& function : functions) {
    for (std::string& node : VfioDeviceNodes(kernel.root(), DevicePath(function.address))) {
      nodes.push_back({std::move(node)});
    }
  }
  if (nodes.empty()) return looks.status();
  const std::vector<Holder> holders = kernel.FindHolders(nodes);
  return holders.empty() ? looks.status() : HeldBy(functions.front().address.ToString(), holders);
}

// A monitoring agent's visit, or the end of a helper that has used NVML, is soon over.
absl::Status WaitUntilNotHeld(Kernel& kernel, const std::vector<PciAddress>& addresses,
                              Milliseconds patience) {
  const Instant deadline = Clock::now() + patience;
  while (true) {
    absl::Status status = RefuseIfHeld(kernel, addresses);
    if (status.ok() || Clock::now() >= deadline) return status;
    std::this_thread::sleep_for(kHolderPause);
  }
}

// Only the driver of a vGPU host has it. It is granted only while the GPU has no user, and then
// keeps new ones away.
absl::Status SetUnbindLock(Kernel& kernel, const PciAddress& gpu, bool locked) {
  const std::string path = absl::StrCat("/proc/driver/nvidia/gpus/", gpu.ToString(), "/unbindLock");
  const auto is_done = [&] { return ReadNumber(kernel.root() + path).value_or(locked) == locked; };
  const FailedLooks looks;
  if (is_done()) return looks.status();
  const absl::Status answer = kernel.Write(path, locked ? "1\n" : "0\n");
  if (is_done()) return looks.status();
  if (!locked || !answer.ok()) return DeviceFailure(gpu, "did not take its unbindLock", answer);
  return Error(Reason::kDeviceHeld, gpu,
               " is held by a client of NVIDIA's driver; stop that and try again");
}

absl::Status CheckViable(Kernel& kernel, const PciAddress& member, int group) {
  const absl::StatusOr<UniqueFd> fd = kernel.OpenVfioGroup(group);
  if (ErrnoOf(fd.status()) == EBUSY) {
    RETURN_IF_ERROR(RefuseIfHeld(kernel, {member}));
    return Error(Reason::kDeviceHeld, member, " is held through /dev/vfio/", group,
                 "; stop the VM that uses it and try again");
  }
  const absl::StatusOr<bool> viable =
      fd.ok() ? kernel.IsGroupViable(group, fd->get()) : fd.status();
  if (viable.value_or(false)) return absl::OkStatus();
  return DeviceFailure(member, absl::StrCat("is in IOMMU group ", group, ", which is not viable"),
                       viable.status());
}

absl::Status RestoreDriver(Kernel& kernel, const VfioFunction& function) {
  const PciAddress& address = function.address;
  // A host driver that someone else chose is theirs, and unbinding it could hang.
  if (!BoundDriver(kernel.root(), address).empty()) return absl::OkStatus();
  if (!function.host.driver) {
    const absl::Status answer = Probe(kernel, address);
    return answer.ok() ? answer : DeviceFailure(address, "could not be probed", answer);
  }
  const std::string& driver = *function.host.driver;
  if (driver.empty()) return absl::OkStatus();

  // Loading the module binds the device too. A probe might pick nouveau where nvidia was.
  if (!PathExists(kernel.root() + DriverPath(driver))) kernel.LoadModule(driver).IgnoreError();
  absl::Status answer;
  if (BoundDriver(kernel.root(), address).empty()) {
    answer = kernel.Write(DriverPath(driver) + "/bind", address.ToString());
  }
  if (BoundDriver(kernel.root(), address) == driver) return absl::OkStatus();
  return DeviceFailure(address, "did not bind to " + driver, answer);
}

}  // namespace

absl::Status DeviceFailure(const PciAddress& address, absl::string_view what,
                           const absl::Status& answer) {
  const int error = ErrnoOf(answer);
  // The daemon's own set-up is at fault, and quarantining GPU after GPU would not help.
  if (error == EACCES || error == EPERM || error == EROFS) {
    return Error(Reason::kDriverUnavailable, address, " ", what, " (", answer,
                 "); run the daemon as root, with /sys writable");
  }
  return Error(Reason::kHardwareFailed, address, " ", what,
               answer.ok() ? "" : absl::StrCat(" (", answer.message(), ")"));
}

absl::StatusOr<HostSetup> ReadHostSetup(Kernel& kernel, const PciAddress& address) {
  if (!PathExists(kernel.root() + DevicePath(address))) {
    return DeviceFailure(address, "has left the PCI bus");
  }
  return HostSetup{BoundDriver(kernel.root(), address), ReadOverride(kernel, address),
                   ResetMethodsOf(kernel.root(), address)};
}

absl::Status BindToVfio(Kernel& kernel, const std::vector<VfioFunction>& functions,
                        Milliseconds patience) {
  std::vector<PciAddress> addresses;
  std::map<PciAddress, std::string> drivers;
  std::map<int, PciAddress> groups;
  for (const VfioFunction& function : functions) {
    const PciAddress& address = function.address;
    addresses.push_back(address);
    const std::optional<int> group = IommuGroupOf(kernel.root(), address);
    if (!group) return DeviceFailure(address, "has left the PCI bus or its IOMMU group");
    groups.emplace(*group, address);
    if (IsVfioDriver(BoundDriver(kernel.root(), address))) continue;
    ASSIGN_OR_RETURN(
        drivers[address],
        LoadVfioDriver(kernel, function.shuns_variants ? kPlainModule
                                                       : VfioModuleFor(kernel.root(), address)));
  }
  RETURN_IF_ERROR(WaitUntilNotHeld(kernel, addresses, patience));

  for (const auto& [address, driver] : drivers) {
    RETURN_IF_ERROR(SetOverride(kernel, address, driver));
    RETURN_IF_ERROR(SetUnbindLock(kernel, address, true));
    RETURN_IF_ERROR(Unbind(kernel, address));
    // drivers_probe reports success even when no driver took the device.
    const absl::Status answer = Probe(kernel, address);
    if (BoundDriver(kernel.root(), address) != driver) {
      return DeviceFailure(address, "did not bind to " + driver, answer);
    }
  }
  // Without group nodes only a bind would show it, and that resets the function.
  if (LacksVfioGroups(kernel.root())) return absl::OkStatus();
  for (const auto& [group, member] : groups) RETURN_IF_ERROR(CheckViable(kernel, member, group));
  return absl::OkStatus();
}

absl::Status RestoreHostSetup(Kernel& kernel, const std::vector<VfioFunction>& functions) {
  RETURN_IF_ERROR(RefuseIfDeviceNodeIsOpen(kernel, functions));
  for (const VfioFunction& function : functions) {
    if (!PathExists(kernel.root() + DevicePath(function.address))) {
      return DeviceFailure(function.address, "has left the PCI bus");
    }
    if (!HadResetsSuppressed(function)) {
      RETURN_IF_ERROR(SetResetMethods(kernel, function.address, function.host.reset_methods));
    }
    RETURN_IF_ERROR(SetOverride(kernel, function.address, function.host.driver_override));
    RETURN_IF_ERROR(SetUnbindLock(kernel, function.address, false));
    const std::string driver = BoundDriver(kernel.root(), function.address);
    if (IsVfioDriver(driver) && driver != function.host.driver) {
      RETURN_IF_ERROR(Unbind(kernel, function.address));
    }
  }
  for (const VfioFunction& function : functions) RETURN_IF_ERROR(RestoreDriver(kernel, function));
  return absl::OkStatus();
}

}  // namespace gpupart
