#include "gpupart/sim/machine.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdlib>

#include "boot.h"
#include "config_space.h"
#include "description_keys.h"
#include "driver_core.h"
#include "fabric.h"
#include "file_locks.h"
#include "gpu_state.h"
#include "gpupart/base/files.h"
#include "gpupart/base/text.h"
#include "hook.h"
#include "layout.h"
#include "links.h"
#include "machine_slices.h"
#include "nic.h"
#include "nvidia_driver.h"
#include "subnet.h"
#include "virtual_devices.h"

namespace gpupart::sim {
namespace {

// Holders are found by path, and the stand-in libraries may run in another working directory.
absl::StatusOr<std::string> Canonical(const std::string& dir) {
  char resolved[PATH_MAX];
  if (realpath(dir.c_str(), resolved) != nullptr) return resolved;
  const int error = errno;
  return ErrnoError(error, "open the simulated machine " + dir);
}

// A machine outlasts an upgrade of its description's drivers, and keeps those that it booted with.
bool IsSameHardware(const std::string& origin, HostDescription host) {
  const HostDescription built = ParseDescription(origin).value_or(HostDescription());
  host.driver_versions = built.driver_versions;
  host.mode_setting = built.mode_setting;
  return FormatDescription(host) == origin;
}

absl::StatusOr<std::string> Build(const std::string& dir, const std::string& description,
                                  bool real_kernel) {
  ASSIGN_OR_RETURN(const HostDescription host, ParseDescription(description));
  RETURN_IF_ERROR(MakeDirectories(dir));
  ASSIGN_OR_RETURN(std::string path, Canonical(dir));
  const std::string lock = absl::StrCat(path, "/", layout::kLock);
  if (!ListDirectory(path).empty() && !PathExists(lock)) {
    return Error(Reason::kBadConfiguration, path,
                 " holds files that are not a simulated machine; use an empty folder");
  }
  RETURN_IF_ERROR(OpenFile(lock, O_RDWR | O_CREAT, 0644).status());
  const auto build_once = [&](Transaction& files) {
    const std::optional<std::string> origin = files.Read(layout::kOrigin);
    if (!origin) {
      RETURN_IF_ERROR(Boot(files, host, real_kernel));
      files.Put(layout::kOrigin, FormatDescription(host));
    } else if (!IsSameHardware(*origin, host) || files.Exists(layout::kRealKernel) != real_kernel) {
      return Error(Reason::kBadConfiguration, "the simulated machine in ", path,
                   " was built from a different description; give that one (it is in ", path, "/",
                   layout::kOrigin, ") or use a new state directory");
    } else if (!files.Exists(kControlNode) && !real_kernel) {
      AddNvidiaState(files, host);
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(WithHardware(path, build_once));
  return path;
}

template <typename Result>
Result ObserveDevice(const std::string& dir, const PciAddress& address,
                     Result (*look)(const Transaction&, const Device&)) {
  return Observe(dir, [&](Transaction& files) {
    const auto device = LoadDevice(files, address.ToString());
    return device ? look(files, *device) : Result();
  });
}

// For a VF that the description does not list.
std::vector<std::string> DescribeMadeUpVf(const Transaction& files, const std::string& name) {
  const Device vf{.name = name, .path = layout::kPciDevices + name};
  std::vector<std::string> found;
  if (IsVfioDriver(DriverOf(files, vf)) || !OverrideOf(files, vf).empty()) {
    found.emplace_back("is set up for VFIO");
  }
  if (files.Exists(layout::kTenantData + name)) found.emplace_back("holds a tenant's data");
  return found;
}

// What differs about its VFs. A NIC's, and those that the description lists, speak for themselves.
void DescribeVfs(const Transaction& files, const Device& physical, size_t listed,
                 std::vector<std::string>& found) {
  const std::vector<std::string> vfs = VfNamesOf(files, physical);
  const size_t at_boot =
      std::max<size_t>(physical.spec.sriov ? physical.spec.sriov->enabled_vfs : 0, listed);
  if (vfs.size() != at_boot)
    found.push_back(absl::StrCat("has ", Count(vfs.size(), "VF"), ", not ", at_boot));
  if (files.ReadLine(physical.Attribute("sriov_drivers_autoprobe")) == "0")
    found.emplace_back("VF autoprobe is off");
  if (IsNic(physical.spec)) return;
  for (size_t index = listed; index < vfs.size(); ++index) {
    for (const std::string& line : DescribeMadeUpVf(files, vfs[index])) {
      found.push_back(absl::StrCat("its VF ", vfs[index], " ", line));
    }
  }
}

std::vector<std::string> DescribeDifferences(const Transaction& files, const Device& device,
                                             size_t listed_vfs) {
  if (!files.Exists(layout::kFunctions + device.name)) return {"is gone"};
  const FunctionDescription& spec = device.spec;
  std::vector<std::string> found;
  const auto compare = [&](const char* what, const std::string& now, const std::string& at_boot) {
    if (now == at_boot) return;
    found.push_back(absl::StrCat(what, " is ", now.empty() ? "none" : Printable(now), ", not ",
                                 at_boot.empty() ? "none" : at_boot));
  };
  compare("driver", DriverOf(files, device), spec.driver);
  if (!files.Exists(layout::kRealKernel)) {
    compare("override", OverrideOf(files, device), spec.driver_override);
    compare("reset_method", files.ReadLine(device.Attribute("reset_method")),
            absl::StrJoin(spec.reset_methods, " "));
    if (const auto at = AcsControlOffset(spec); at && spec.acs && !IsDead(files, device)) {
      const std::string config = files.Read(device.Attribute("config")).value_or("");
      compare("ACS control", absl::StrCat(absl::Hex(LoadWord(config, *at))),
              absl::StrCat(absl::Hex(spec.acs->control)));
    }
    if (spec.sriov) DescribeVfs(files, device, listed_vfs, found);
  }
  DescribeSlices(files, device, found);
  compare("persistence mode", InPersistenceMode(files, device) ? "on" : "off",
          spec.persistence_mode && spec.driver == kNvidiaDriver ? "on" : "off");
  if (const std::string data = layout::kTenantData + device.name; files.Exists(data)) {
    found.push_back("holds the data of tenant " + files.ReadLine(data));
  }
  return found;
}

// Opens the group as QEMU does, and adds the members that it can use to `devices`.
absl::Status OpenGroupForVm(const Transaction& files, uint32_t group, std::vector<UniqueFd>& fds,
                            std::vector<Device>& devices) {
  const std::string node = absl::StrCat(layout::kGroupNodes, group);
  if (!files.Exists(node)) return ErrnoError(ENOENT, absl::StrCat("open /dev/vfio/", group));
  ASSIGN_OR_RETURN(fds.emplace_back(), OpenLocked(files, node, Opener::kVm));
  if (!IsViable(files, group)) {
    return ErrnoError(EPERM, absl::StrCat("group ", group, " is not viable"));
  }
  for (Device& member : GroupMembers(files, group)) {
    if (!IsVfioDriver(DriverOf(files, member))) continue;
    ASSIGN_OR_RETURN(fds.emplace_back(),
                     OpenLocked(files, layout::kVmLocks + member.name, Opener::kVm));
    devices.push_back(std::move(member));
  }
  return absl::OkStatus();
}

void LeaveTenantData(Transaction& files, const Device& device, const std::string& tenant) {
  // Nobody could ever clean a function that has no reset, such as a GPU's audio.
  if (device.spec.reset_methods.empty() && !IsGpu(device.spec)) return;
  const std::string data = layout::kTenantData + device.name;
  if (files.Exists(data) && files.ReadLine(data) != tenant) {
    RecordViolation(files, absl::StrCat(device.name, " reached tenant ", tenant,
                                        " with the data of tenant ", files.ReadLine(data)));
  }
  const std::string last = "state/last_tenant/" + device.name;
  if (files.Exists(last) && files.ReadLine(last) != tenant &&
      LoadGpuState(files, device.name).mig_mode) {
    RecordViolation(files, absl::StrCat(device.name, " reached tenant ", tenant, " in MIG mode"));
  }
  files.PutLine(last, tenant);
  files.PutLine(data, tenant);
}

}  // namespace

absl::StatusOr<Machine> Machine::Create(const std::string& dir, const std::string& description) {
  ASSIGN_OR_RETURN(std::string path, Build(dir, description, /*real_kernel=*/false));
  return Machine(std::move(path));
}

absl::StatusOr<Machine> Machine::CreateOnRealKernel(const std::string& dir,
                                                    const std::string& description) {
  ASSIGN_OR_RETURN(std::string path, Build(dir, description, /*real_kernel=*/true));
  return Machine(std::move(path));
}

absl::StatusOr<Machine> Machine::Open(const std::string& dir) {
  const auto missing = [&] {
    return Error(Reason::kBadConfiguration, "there is no simulated machine in ", Quote(dir),
                 "; gpupartd --simulate makes one in the folder sim of its state directory");
  };
  if (!PathExists(absl::StrCat(dir, "/", layout::kLock))) return missing();
  ASSIGN_OR_RETURN(std::string path, Canonical(dir));
  RETURN_IF_ERROR(WithHardware(path, [&](Transaction& files) {
    return files.Exists(layout::kOrigin) ? absl::OkStatus() : missing();
  }));
  return Machine(std::move(path));
}

std::string Machine::root() const {
  if (PathExists(absl::StrCat(dir_, "/", layout::kRealKernel))) return "";
  return absl::StrCat(dir_, "/", layout::kRoot);
}

std::string Machine::HostName() const {
  return Observe(
      dir_, [](Transaction& files) { return LoadHost(files).value_or(HostDescription()).name; });
}

absl::Status Machine::SetFabricManager(FabricManagerState state) const {
  return WithHardware(dir_, [&](Transaction& files) {
    ASSIGN_OR_RETURN(const HostDescription host, LoadHost(files));
    // A host with no fabric has no Fabric Manager to start.
    if (host.fabric == FabricGeneration::kNone && state != FabricManagerState::kStopped) {
      return Error(Reason::kNoFabric, "the simulated host has no fabric");
    }
    StartFabricManager(files, state);
    for (const FunctionDescription& gpu : host.functions) {
      const bool afresh = state == FabricManagerState::kRunning;
      if (!afresh || !gpu.module_id || host.fabric != FabricGeneration::kBlackwell) continue;
      files.Put(layout::kStaleSession + gpu.address.ToString(), "");
    }
    return absl::OkStatus();
  });
}

absl::Status Machine::SetPartitionActive(uint32_t id, bool active) const {
  return WithHardware(dir_, [&](Transaction& files) {
    ASSIGN_OR_RETURN(const HostDescription host, LoadHost(files));
    return ForcePartition(files, host, id, active);
  });
}

absl::Status Machine::SetDeviceDead(const PciAddress& address, bool dead) const {
  return WithDevice(dir_, address, [&](Transaction& files, const Device& device) {
    if (IsDead(files, device) == dead) return absl::OkStatus();
    const std::string config = device.Attribute("config");
    const std::string saved = layout::kDead + device.name;
    const std::string alive = files.Read(dead ? config : saved).value_or("");
    if (!alive.empty()) files.Put(config, dead ? std::string(alive.size(), '\xff') : alive);
    files.PutOrRemove(dead, saved, alive);
    return absl::OkStatus();
  });
}

absl::Status Machine::SetPersistenceMode(const PciAddress& gpu, bool enabled) const {
  return WithDevice(dir_, gpu, [&](Transaction& files, const Device& device) {
    if (enabled && DriverOf(files, device) != kNvidiaDriver) {
      return ErrnoError(ENODEV, device.name + " is not on the nvidia driver");
    }
    SetPersistence(files, device, enabled);
    return absl::OkStatus();
  });
}

absl::Status Machine::RestartPersistenceDaemon() const {
  RETURN_IF_ERROR(WithHardware(dir_, [&](Transaction& files) {
    files.Remove(layout::kPersistenceDaemonList);
    return absl::OkStatus();
  }));
  return WithHardware(dir_, [&](Transaction& files) {
    for (const Device& gpu : GpusOnNvidia(files)) {
      if (InPersistenceMode(files, gpu)) SetPersistence(files, gpu, true);
    }
    return absl::OkStatus();
  });
}

absl::Status Machine::SetInterfaceAddressed(const std::string& interface, bool addressed) const {
  return WithHardware(dir_, [&](Transaction& files) {
    const auto offers = [&](const std::string& name) {
      return files.Exists(absl::StrCat(layout::kPciDevices, name, "/net/", interface));
    };
    if (!IsPlainName(interface) || std::ranges::none_of(files.List(layout::kFunctions), offers)) {
      return Error(Reason::kUnknownDevice, "the simulated host has no interface ",
                   Quote(interface));
    }
    files.PutOrRemove(addressed, layout::kAddressed + interface);
    return absl::OkStatus();
  });
}

absl::Status Machine::Reboot(const std::optional<std::string>& description) const {
  return WithHardware(dir_, [&](Transaction& files) {
    ASSIGN_OR_RETURN(const HostDescription host,
                     description ? ParseDescription(*description) : LoadHost(files));
    return Boot(files, host, files.Exists(layout::kRealKernel));
  });
}

absl::StatusOr<std::vector<UniqueFd>> Machine::StartVm(const std::string& tenant,
                                                       const std::vector<PciAddress>& gpus) const {
  return FromHardware(dir_, [&](Transaction& files) -> absl::StatusOr<std::vector<UniqueFd>> {
    // On a failure these go before the lock does, so that nobody sees a VM that never ran.
    std::vector<UniqueFd> fds;
    std::set<uint32_t> groups;
    std::vector<Device> devices;
    for (const PciAddress& address : gpus) {
      ASSIGN_OR_RETURN(const Device gpu, RequireDevice(files, address));
      if (!gpu.spec.iommu_group) return ErrnoError(ENOENT, gpu.name + " has no IOMMU group");
      if (groups.insert(*gpu.spec.iommu_group).second) {
        RETURN_IF_ERROR(OpenGroupForVm(files, *gpu.spec.iommu_group, fds, devices));
      }
      if (!IsVfioDriver(DriverOf(files, gpu)) || IsDead(files, gpu)) {
        return ErrnoError(ENODEV, "open " + gpu.name + " through VFIO");
      }
    }
    ASSIGN_OR_RETURN(const HostDescription host, LoadHost(files));
    CheckFabricForVm(files, host, devices);
    for (const Device& device : devices) {
      CheckPkeysForVm(files, device, Printable(tenant));
      LeaveTenantData(files, device, Printable(tenant));
    }
    for (const Device& device : devices) CheckLinksForVm(files, host, device, Printable(tenant));
    return fds;
  });
}

absl::StatusOr<UniqueFd> Machine::OpenOnHost(const PciAddress& gpu) const {
  return FromHardware(dir_, [&](Transaction& files) -> absl::StatusOr<UniqueFd> {
    ASSIGN_OR_RETURN(const Device device, RequireDevice(files, gpu));
    const std::string node = HostNode(device, DriverOf(files, device));
    if (node.empty()) return ErrnoError(ENODEV, device.name + " is not on a GPU driver");
    return OpenLocked(files, node, Opener::kHostProgram);
  });
}

absl::StatusOr<std::vector<UniqueFd>> Machine::OpenSharedNode(
    const std::string& node, const std::vector<PciAddress>& attached) const {
  return FromHardware(dir_, [&](Transaction& files) -> absl::StatusOr<std::vector<UniqueFd>> {
    std::vector<UniqueFd> fds;
    ASSIGN_OR_RETURN(fds.emplace_back(),
                     OpenLocked(files, layout::kRoot + node, Opener::kHostProgram));
    for (const PciAddress& address : attached) {
      ASSIGN_OR_RETURN(const Device gpu, RequireDevice(files, address));
      fds.push_back(AttachThroughControlNode(files, gpu));
    }
    return fds;
  });
}

std::string Machine::Driver(const PciAddress& address) const {
  return ObserveDevice(dir_, address, DriverOf);
}

std::string Machine::DriverOverride(const PciAddress& address) const {
  return ObserveDevice(dir_, address, OverrideOf);
}

bool Machine::PersistenceMode(const PciAddress& gpu) const {
  return ObserveDevice(dir_, gpu, InPersistenceMode);
}

GpuSlices Machine::Slices(const PciAddress& gpu) const {
  return ObserveDevice(dir_, gpu, SlicesOn);
}

std::set<Pkey> Machine::Pkeys(const PciAddress& nic) const {
  return ObserveDevice(dir_, nic, PkeysOf);
}

VfConfig Machine::VfSettings(const PciAddress& vf) const {
  return ObserveDevice(dir_, vf, LoadVfSettings);
}

std::vector<PciAddress> Machine::PartitionGpus(uint32_t id) const {
  return Observe(dir_, [&](Transaction& files) {
    return GpusOfPartition(LoadHost(files).value_or(HostDescription()), id);
  });
}

std::vector<uint32_t> Machine::ActivePartitions() const {
  const std::set<uint32_t> ids = Observe(dir_, ActivePartitionIds);
  return {ids.begin(), ids.end()};
}

std::vector<Machine::Difference> Machine::DifferencesFromBoot() const {
  std::vector<Difference> differences = Observe(dir_, [](Transaction& files) {
    std::vector<Difference> found;
    const HostDescription host = LoadHost(files).value_or(HostDescription());
    std::map<std::optional<PciAddress>, size_t> listed_vfs;
    for (const FunctionDescription& spec : host.functions) ++listed_vfs[spec.physical_function];
    const auto add = [&](const FunctionDescription& spec, std::vector<std::string> lines) {
      if (IsNic(spec)) {
        DescribeVfSettings(files, spec.address.ToString(), lines);
        DescribePkeys(files, host.name, spec, lines);
      }
      if (!lines.empty()) found.push_back({spec.address, absl::StrJoin(lines, "; ")});
    };
    for (const FunctionDescription& spec : host.functions) {
      // Through the link in the bus's folder, which saves loading the device.
      const std::string name = spec.address.ToString();
      const Device device{.spec = spec, .name = name, .path = layout::kPciDevices + name};
      add(spec, DescribeDifferences(files, device, listed_vfs[spec.address]));
      if (!IsNic(spec)) continue;
      const std::vector<std::string> vfs = VfNamesOf(files, device);
      for (size_t index = listed_vfs[spec.address]; index < vfs.size(); ++index) {
        add({.address = PciAddress::Parse(vfs[index]).value_or(PciAddress()),
             .class_code = spec.class_code,
             .physical_function = spec.address},
            DescribeMadeUpVf(files, vfs[index]));
      }
    }
    return found;
  });
  std::ranges::sort(differences, {}, &Difference::address);
  return differences;
}

std::vector<std::string> Machine::Violations() const {
  return Observe(dir_, [](Transaction& files) -> std::vector<std::string> {
    return absl::StrSplit(files.ReadLine(layout::kViolations), '\n', absl::SkipEmpty());
  });
}

}  // namespace gpupart::sim
