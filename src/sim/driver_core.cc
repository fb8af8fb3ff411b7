#include "driver_core.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <linux/pci_regs.h>

#include <algorithm>
#include <cerrno>

#include "description_keys.h"
#include "fabric.h"
#include "file_locks.h"
#include "gpupart/sim/health.h"
#include "hook.h"
#include "lasting.h"
#include "layout.h"
#include "links.h"
#include "nvidia_driver.h"
#include "sysfs_tree.h"
#include "vgpu.h"
#include "virtual_devices.h"

namespace gpupart::sim {
namespace {

constexpr size_t kPageSize = 4096;

std::optional<uint64_t> ParseWrittenNumber(absl::string_view value) {
  return ParseDecimal(absl::StripSuffix(value, "\n"), UINT32_MAX);
}

// Records the harm if a VM or the host itself depends on the device.
void CheckDisturbance(Transaction& files, const Device& device, const char* action) {
  const auto record = [&](const char* circumstance) {
    RecordViolation(files, absl::StrCat(action, " of ", device.name, circumstance));
  };
  if (IsUsedByVm(files, device.name))
    record(" under a running VM");
  else if (HasSliceInUse(files, device))
    record(", a slice of which was in use");
  if (device.spec.boot_vga) record(", the boot console");
  if (IsFabricPartInUse(files, device)) {
    record(IsNvSwitch(device.spec) ? ", an NVSwitch that the host was using"
                                   : ", the NVLink management bridge");
  }
}

bool Matches(const Transaction& files, const Device& device, const std::string& driver) {
  const std::string forced = OverrideOf(files, device);
  return driver == (forced.empty() ? device.native_driver : forced);
}

// Without autoprobe, only an override gets a VF a driver, even on request.
bool MayProbe(const Transaction& files, const Device& device) {
  return !OverrideOf(files, device).empty() ||
         files.ReadLine(device.Attribute("physfn/sriov_drivers_autoprobe")) != "0";
}

// A function 0 with siblings can list "bus" all the same: it was probed before they were found.
bool CanResetBy(const Transaction& files, const Device& device, const std::string& method) {
  if (std::ranges::count(device.spec.reset_methods, method) == 0) return false;
  const std::string bus = device.name.substr(0, device.name.rfind(':') + 1);
  const auto on_bus = [&](const std::string& name) { return name.starts_with(bus); };
  return method != "bus" || std::ranges::count_if(files.List(layout::kFunctions), on_bus) == 1;
}

// Such a port takes the message that a GPU sends after a bus reset for a forged one.
bool IsBelowValidatingConnectX7(const Transaction& files, const Device& device) {
  const std::string above = device.path.substr(0, device.path.rfind('/'));
  const std::optional<Device> port = LoadDevice(files, above.substr(above.rfind('/') + 1));
  return port && port->spec.vendor_id == 0x15b3 && port->spec.device_id == 0x1979 &&
         port->spec.acs && (port->spec.acs->control & PCI_ACS_SV) != 0;
}

// The result of the driver's own probe function.
int DriverVerdict(const Transaction& files, const Device& device, const std::string& driver) {
  if (IsVfioDriver(driver)) {
    if (device.spec.is_bridge()) return EINVAL;
    if (files.Exists(device.Attribute("virtfn0"))) return EBUSY;
    return device.spec.iommu_group ? 0 : EINVAL;
  }
  if (driver == "pci-stub") return 0;
  if (driver != device.native_driver) return ENODEV;
  return IsDead(files, device) ? EIO : 0;
}

void Attach(Transaction& files, const Device& device, const std::string& driver) {
  if (IsVfioDriver(driver) && device.spec.boot_vga) CheckDisturbance(files, device, "takeover");
  if (IsHostDriver(driver) && files.Exists(layout::kTenantData + device.name)) {
    RecordViolation(files, absl::StrCat(device.name, " reached the host driver ", driver,
                                        " with the data of tenant ",
                                        files.ReadLine(layout::kTenantData + device.name)));
  }
  if (IsVfioDriver(driver) && device.spec.physical_function &&
      device.spec.vendor_id == kNvidiaVendor) {
    RecordViolation(files, absl::StrCat("the NVIDIA VF ", device.name, " was bound to ", driver));
  }
  AttachDriver(files, device, driver);
  // A VF that was unbound offers nothing until its GPU's VFs are turned off and on.
  if (driver == kNvidiaDriver) OfferVgpus(files, device, device);
}

// Other drivers leave them enabled.
bool RemovesVfs(const std::string& driver) { return driver == "mlx5_core"; }

// Whether all are now without a driver.
bool UnbindVfs(Transaction& files, const Device& physical) {
  bool done = true;
  for (const Device& vf : VfsOf(files, physical)) {
    if (const std::string driver = DriverOf(files, vf); !driver.empty()) Unbind(files, vf, driver);
    if (IsUnbinding(files, vf.name)) done = false;
  }
  return done;
}

bool TryFinishUnbind(Transaction& files, const Device& device, const std::string& driver) {
  if (IsVfioDriver(driver) &&
      (IsUsedByVm(files, device.name) || IsDeviceNodeOpen(files, device.path)))
    return false;
  if (driver == kNvidiaDriver) {
    if ((IsGpu(device.spec) && HasNvidiaUsers(files, device)) || HasSliceInUse(files, device)) {
      return false;
    }
    ForgetSharing(files, device);
    if (IsGpu(device.spec)) EndNvidiaUnbind(files, device);
  }
  if (RemovesVfs(driver)) {
    if (!UnbindVfs(files, device)) return false;
    DisableVfs(files, device);
  }
  for (const std::string& uuid : MdevsOf(files, device)) RemoveMdev(files, device, uuid);
  files.Remove(layout::kUnbinding + device.name);
  RemoveDriverFiles(files, device, driver);
  return true;
}

bool FinishUnbinds(Transaction& files) {
  bool finished = false;
  for (const std::string& name : files.List(layout::kUnbinding)) {
    const auto device = LoadDevice(files, name);
    if (device && TryFinishUnbind(files, *device, files.ReadLine(layout::kUnbinding + name))) {
      finished = true;
    }
  }
  return finished;
}

}  // namespace

absl::Status WithHardware(const std::string& dir, const Transaction::Body& body) {
  // Finished unbinds are committed by themselves, so that `body` finds them on disk.
  for (bool finished = true; finished;) {
    RETURN_IF_ERROR(Transaction::Run(dir, [&](Transaction& files) {
      finished = FinishUnbinds(files);
      return finished ? absl::OkStatus() : body(files);
    }));
  }
  return absl::OkStatus();
}

absl::Status WithDevice(const std::string& dir, const PciAddress& address,
                        const std::function<absl::Status(Transaction&, const Device&)>& body) {
  return WithHardware(dir, [&](Transaction& files) {
    ASSIGN_OR_RETURN(const Device device, RequireDevice(files, address));
    return body(files, device);
  });
}

int SetOverride(Transaction& files, const Device& device, const std::string& value) {
  if (value.size() >= kPageSize - 1) return EINVAL;
  const std::string name = value.substr(0, value.find_first_of(std::string{'\n', '\0'}));
  files.PutLine(device.Attribute("driver_override"), name.empty() ? "(null)" : name);
  return 0;
}

int Bind(Transaction& files, const Device& device, const std::string& driver) {
  if (!Matches(files, device, driver)) return ENODEV;
  if (!DriverOf(files, device).empty()) return EBUSY;
  if (!MayProbe(files, device)) return ENODEV;
  if (IsHostDriver(driver) && IsGroupUsedByVm(files, device.spec.iommu_group)) return EBUSY;
  const int verdict = DriverVerdict(files, device, driver);
  if (verdict == 0) Attach(files, device, driver);
  return verdict;
}

int Probe(Transaction& files, const Device& device) {
  std::string driver = OverrideOf(files, device);
  if (driver.empty()) driver = device.native_driver;
  if (!DriverOf(files, device).empty() || !MayProbe(files, device) || !IsPlainName(driver) ||
      !files.Exists(layout::kDrivers + driver + "/bind")) {
    return 0;
  }
  if (IsHostDriver(driver) && IsGroupUsedByVm(files, device.spec.iommu_group)) return EINVAL;
  // A driver's refusal is not reported.
  if (DriverVerdict(files, device, driver) == 0) Attach(files, device, driver);
  return 0;
}

int Unbind(Transaction& files, const Device& device, const std::string& driver) {
  if (DriverOf(files, device) != driver) return ENODEV;
  CheckDisturbance(files, device, "unbind");
  if (driver == kNvidiaDriver && IsGpu(device.spec)) BeginNvidiaUnbind(files, device);
  RemoveDriverLinks(files, device, driver);
  if (!TryFinishUnbind(files, device, driver)) {
    files.PutLine(layout::kUnbinding + device.name, driver);
  }
  return 0;
}

bool IsUnbinding(const Transaction& files, const std::string& name) {
  return files.Exists(layout::kUnbinding + name);
}

int Reset(Transaction& files, const Device& device, const std::string& value) {
  if (ParseWrittenNumber(value) != 1) return EINVAL;
  const std::vector<std::string> methods =
      absl::StrSplit(files.ReadLine(device.Attribute("reset_method")), ' ');
  const auto usable = [&](const std::string& method) { return CanResetBy(files, device, method); };
  const auto method = std::ranges::find_if(methods, usable);
  if (method == methods.end() || IsDead(files, device)) return ENOTTY;
  if (*method == "bus" && IsGpu(device.spec) && IsBelowValidatingConnectX7(files, device)) {
    RecordViolation(files, "the bus reset of " + device.name + " violated its port's ACS");
  }
  CheckDisturbance(files, device, "reset");
  CheckHiveForReset(files, device);
  files.Remove(layout::kTenantData + device.name);
  files.Remove(layout::kStaleSession + device.name);
  if (files.ReadLine(layout::kNvlinkFaults + device.name) ==
      absl::StrCat(static_cast<int>(NvlinkFault::kUntilReset)))
    files.Remove(layout::kNvlinkFaults + device.name);
  ActivateSettings(files, device);
  ForgetSharing(files, device);
  const std::string untrained = layout::kLinksUntrained + device.name;
  if (device.spec.module_id && !files.Exists(untrained)) files.Put(untrained, "");
  return 0;
}

int SetResetMethods(Transaction& files, const Device& device, const std::string& value) {
  const absl::string_view text = absl::StripSuffix(value, "\n");
  const auto unusable = [&](const std::string& name) { return !CanResetBy(files, device, name); };
  std::vector<std::string> methods = absl::StrSplit(text, ' ', absl::SkipEmpty());
  if (text == "default") {
    methods = device.spec.reset_methods;
    std::erase_if(methods, unusable);
  }
  if (std::ranges::any_of(methods, unusable)) return EINVAL;
  ShowResetMethods(files, device, methods);
  return 0;
}

int SetVfCount(Transaction& files, const Device& device, const std::string& value) {
  const auto count = ParseWrittenNumber(value);
  if (!count) return EINVAL;
  if (!device.spec.sriov || *count > device.spec.sriov->total_vfs) return ERANGE;
  const size_t enabled = VfsOf(files, device).size();
  if (*count == enabled) return 0;
  const std::string driver = DriverOf(files, device);
  if (!IsHostDriver(driver) || driver == kNvidiaDriver || driver == kGimDriver) return ENOENT;
  if (*count == 0) {
    if (!UnbindVfs(files, device)) return kMustWait;
    DisableVfs(files, device);
    return 0;
  }
  if (enabled != 0) return EBUSY;
  const bool autoprobe = files.ReadLine(device.Attribute("sriov_drivers_autoprobe")) == "1";
  for (const Device& vf : EnableVfs(files, device, *count)) {
    if (autoprobe) Probe(files, vf);
  }
  return 0;
}

int SetVfAutoprobe(Transaction& files, const Device& device, const std::string& value) {
  const bool on = absl::string_view("1yYtT").find(value[0]) != absl::string_view::npos;
  const bool off = absl::string_view("0nNfF").find(value[0]) != absl::string_view::npos;
  if (!on && !off) return EINVAL;
  files.PutLine(device.Attribute("sriov_drivers_autoprobe"), on ? 1 : 0);
  return 0;
}

int WriteConfig(Transaction& files, const Device& device, size_t offset, uint16_t value) {
  constexpr uint16_t kIsolation = PCI_ACS_SV | PCI_ACS_RR | PCI_ACS_CR | PCI_ACS_UF;
  if (!device.spec.acs || offset != AcsControlOffset(device.spec)) {
    RecordViolation(files,
                    absl::StrCat("a stray write to the configuration space of ", device.name));
    return EINVAL;
  }
  if (IsDead(files, device)) return 0;
  std::string config = files.Read(device.Attribute("config")).value_or("");
  const uint16_t writable = device.spec.acs->capability;
  const uint16_t before = LoadWord(config, offset);
  const uint16_t after = (before & ~writable) | (value & writable);
  if ((before & ~after & kIsolation) != 0) {
    RecordViolation(files, "the ACS isolation of " + device.name + " was turned off");
  }
  StoreWord(config, offset, after);
  files.Put(device.Attribute("config"), config);
  return 0;
}

int LoadDriver(Transaction& files, const std::string& module) {
  if (!IsPlainName(module)) return ENOENT;
  const std::string with_underscores = absl::StrReplaceAll(module, {{"-", "_"}});
  if (files.Exists("root/sys/module/" + with_underscores)) return 0;
  for (const std::string& driver : files.List(layout::kModules)) {
    if (absl::StrReplaceAll(driver, {{"-", "_"}}) != with_underscores) continue;
    AddDriver(files, driver);
    // A new driver is offered every device that has none.
    for (const Device& device : LoadDevices(files, layout::kFunctions)) {
      if (!IsUnbinding(files, device.name) && Matches(files, device, driver)) Probe(files, device);
    }
    return 0;
  }
  return ENOENT;
}

}  // namespace gpupart::sim
