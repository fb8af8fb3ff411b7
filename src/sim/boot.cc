#include "boot.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <random>

#include "device.h"
#include "fabric.h"
#include "gpu_models.h"
#include "layout.h"
#include "nvidia_driver.h"
#include "sysfs_tree.h"
#include "vgpu.h"
#include "virtual_devices.h"

namespace gpupart::sim {
namespace {

constexpr char kStaging[] = "next_boot";
constexpr uint32_t kDefaultCpusPerNode = 16;
constexpr char kModuleAliases[] = R"(# Aliases extracted from modules themselves.
alias vfio_pci:v*d*sv*sd*bc*sc*i* vfio_pci
alias vfio_pci:v000015B3d0000101Esv*sd*bc*sc*i* mlx5_vfio_pci
alias vfio_pci:v000010DEd00002342sv*sd*bc*sc*i* nvgrace_gpu_vfio_pci
alias vfio_pci:v000010DEd00002345sv*sd*bc*sc*i* nvgrace_gpu_vfio_pci
)";

constexpr char kDeviceMajors[] = R"(Character devices:
  1 mem
195 nvidia
195 nvidia-modeset
195 nvidiactl
237 nvidia-caps
238 kfd
508 nvidia-uvm

Block devices:
259 blkext
)";

std::string NewBootId() {
  std::random_device random;
  return absl::StrFormat("%08x-%04x-4%03x-8%03x-%04x%08x", random(), random() & 0xffff,
                         random() & 0xfff, random() & 0xfff, random() & 0xffff, random());
}

// For a function that boots on no host driver, as do all of its kind.
std::string UsualDriver(const FunctionDescription& function) {
  if (IsNvidiaGpu(function)) return kNvidiaDriver;
  if (IsNvSwitch(function)) return "nvidia-nvswitch";
  if (IsGpu(function) && function.vendor_id == 0x1002) return "amdgpu";
  if (function.vendor_id == 0x15b3 && function.class_code >> 16 == 0x02) return "mlx5_core";
  if (function.class_code >> 8 == 0x0108) return "nvme";
  if (function.class_code >> 8 == 0x0403) return "snd_hda_intel";
  return function.port_type != PortType::kNone ? "pcieport" : "";
}

std::map<PciAddress, Device> MakeDevices(const HostDescription& host) {
  std::map<std::pair<uint16_t, uint16_t>, std::string> host_drivers;
  for (const FunctionDescription& function : host.functions) {
    if (IsHostDriver(function.driver)) {
      host_drivers[{function.vendor_id, function.device_id}] = function.driver;
    }
  }
  std::map<PciAddress, Device> devices;
  for (const FunctionDescription& function : host.functions) {
    Device device{.spec = function, .name = function.address.ToString()};
    const std::string own_bus = device.name.substr(0, device.name.rfind(':'));
    const std::string above =
        function.parent
            ? devices.at(*function.parent).path
            : "root/sys/devices/pci" + (function.root_bus.empty() ? own_bus : function.root_bus);
    const bool new_domain = function.parent && function.parent->domain != function.address.domain;
    device.path = absl::StrCat(above, new_domain ? "/pci" + own_bus : "", "/", device.name);
    device.native_driver = IsHostDriver(function.driver)
                               ? function.driver
                               : host_drivers[{function.vendor_id, function.device_id}];
    if (device.native_driver.empty()) device.native_driver = UsualDriver(function);
    if (IsNvidiaGpu(function)) device.spec.uuid = GpuUuid(host.name, function);
    if (function.has_serial) device.spec.serial = CardSerial(host.name, function);
    if (IsNic(function) && !function.physical_function) {
      device.spec.guid = CardGuid(host.name, function);
    }
    devices.emplace(function.address, std::move(device));
  }
  uint32_t minor = 0;
  for (auto& [address, device] : devices) {
    if (device.spec.class_code >> 16 != 0x03 && device.spec.class_code >> 16 != 0x12) continue;
    if (IsGpu(device.spec) || device.spec.physical_function) device.minor = minor++;
  }
  return devices;
}

std::map<PciAddress, Surroundings> Survey(const std::map<PciAddress, Device>& devices) {
  std::map<PciAddress, Surroundings> all;
  for (const auto& [address, device] : devices) {
    if (address.function != 0 && !device.spec.physical_function) {
      all[address].multifunction = all[address.Card()].multifunction = true;
    }
    for (auto above = device.spec.parent; above; above = devices.at(*above).spec.parent) {
      Surroundings& bridge = all[*above];
      if (bridge.secondary_bus == 0) bridge.secondary_bus = address.bus;
      bridge.subordinate_bus = std::max(bridge.subordinate_bus, address.bus);
    }
  }
  return all;
}

void AddNumaNodes(Transaction& files, const HostDescription& host) {
  std::map<uint32_t, std::optional<std::string>> nodes(host.numa_cpus.begin(),
                                                       host.numa_cpus.end());
  for (const FunctionDescription& function : host.functions) {
    if (function.numa_node >= 0) nodes.try_emplace(function.numa_node);
  }
  if (nodes.empty()) nodes.try_emplace(0);
  std::vector<uint32_t> online;
  for (const auto& [node, cpus] : nodes) {
    const size_t first = online.size() * kDefaultCpusPerNode;
    files.PutLine(absl::StrCat("root/sys/devices/system/node/node", node, "/cpulist"),
                  cpus.value_or(absl::StrCat(first, "-", first + kDefaultCpusPerNode - 1)));
    online.push_back(node);
  }
  files.PutLine("root/sys/devices/system/node/online", absl::StrJoin(online, ","));
}

void AddKernelFiles(Transaction& files, const HostDescription& host) {
  files.PutLine("root/proc/cmdline", host.kernel_command_line);
  files.PutLine("root/proc/sys/kernel/random/boot_id", files.ReadLine(layout::kBootId));
  files.PutLine("root/proc/sys/kernel/osrelease", host.kernel_release);
  files.PutLine("root/proc/sys/kernel/hostname", host.name);
  files.Put("root/lib/modules/" + host.kernel_release + "/modules.alias", kModuleAliases);
  if (std::ranges::any_of(host.functions, IsNvidiaGpu)) {
    files.PutLine("root/sys/module/nvidia/version", NvidiaVersion(host));
  }
  if (host.mode_setting) files.PutLine(layout::kModeSetting, "Y");
  for (const auto& [module, version] : host.driver_versions) {
    files.PutLine("root/sys/module/" + module + "/version", version);
  }
  files.Put("root/proc/devices", kDeviceMajors);
  files.PutLine("root/sys/module/vfio/parameters/enable_unsafe_noiommu_mode",
                host.unsafe_noiommu_mode ? "Y" : "N");
  files.PutLine("root/sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts",
                host.unsafe_interrupts ? "Y" : "N");
  files.Put("root/sys/bus/pci/drivers_probe", "");
  files.Put("root/dev/vfio/vfio", "");
  if (host.iommufd) files.Put(layout::kIommufd, "");
  files.Put(layout::kKernelLog, "");
  files.MakeFolder(layout::kGroups);
  AddDriver(files, kVfioDriver);
  for (const char* driver : {"mlx5_vfio_pci", "nvgrace_gpu_vfio_pci", "pci-stub"}) {
    files.Put(absl::StrCat(layout::kModules, driver), "");
  }
  AddNumaNodes(files, host);
}

void AddPciTree(Transaction& files, const std::map<PciAddress, Device>& devices) {
  std::map<PciAddress, Surroundings> surroundings = Survey(devices);
  std::map<PciAddress, std::vector<Device>> listed_vfs;
  for (const auto& [address, device] : devices) {
    AddDevice(files, device, surroundings[address]);
    const std::string module = layout::kModules + device.native_driver;
    if (!device.native_driver.empty() && !files.Exists(module)) files.Put(module, "");
    if (!device.spec.driver.empty()) {
      AddDriver(files, device.spec.driver);
      AttachDriver(files, device, device.spec.driver);
      if (device.spec.driver == kNvidiaDriver) OfferVgpus(files, device, device);
    }
    if (device.spec.physical_function) listed_vfs[*device.spec.physical_function].push_back(device);
  }
  for (const auto& [address, device] : devices) {
    const std::vector<Device>& listed = listed_vfs[address];
    const uint32_t enabled = device.spec.sriov ? device.spec.sriov->enabled_vfs : 0;
    if (enabled == 0 && listed.empty()) continue;
    for (const Device& vf : EnableVfs(files, device, enabled, listed)) {
      if (!IsHostDriver(device.spec.driver) || vf.native_driver.empty()) continue;
      AttachDriver(files, vf, device.spec.driver);
      if (device.spec.driver == kNvidiaDriver) OfferVgpus(files, device, vf);
    }
    for (const Device& vf : listed) {
      if (vf.spec.driver == kNvidiaDriver) OfferVgpus(files, device, vf);
    }
  }
}

// By UUID, since the mode follows the part.
std::set<std::string> GpusThatBootInMigMode(const Transaction& files) {
  std::set<std::string> uuids;
  for (const Device& gpu : LoadDevices(files, layout::kGpuStates)) {
    if (ModelOf(gpu.spec).stores_mig_mode && LoadGpuState(files, gpu.name).pending_mig_mode) {
      uuids.insert(gpu.spec.uuid);
    }
  }
  return uuids;
}

absl::Status Populate(Transaction& files, const HostDescription& host, bool real_kernel,
                      const std::set<std::string>& in_mig_mode) {
  files.PutLine(layout::kBootId, NewBootId());
  files.Put(layout::kDescription, FormatDescription(host));
  for (const char* folder : {layout::kVmLocks, layout::kWriteLocks, layout::kUnbinding}) {
    files.MakeFolder(folder);
  }
  StartFabricManager(files, host.fabric == FabricGeneration::kNone ? FabricManagerState::kStopped
                                                                   : FabricManagerState::kRunning);
  const std::map<PciAddress, Device> devices = MakeDevices(host);
  for (const auto& [address, device] : devices) {
    if (in_mig_mode.contains(device.spec.uuid) && ModelOf(device.spec).stores_mig_mode) {
      SaveGpuState(files, device.name, {.mig_mode = true, .pending_mig_mode = true});
    }
  }
  if (real_kernel) {
    files.Put(layout::kRealKernel, "");
    for (const auto& [address, device] : devices) SaveDevice(files, device);
  } else {
    AddKernelFiles(files, host);
    AddPciTree(files, devices);
  }
  AddNvidiaState(files, host);
  for (const auto& [address, device] : devices) {
    if (device.spec.persistence_mode && DriverOf(files, device) == kNvidiaDriver) {
      SetPersistence(files, device, true);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Boot(Transaction& files, const HostDescription& host, bool real_kernel) {
  RETURN_IF_ERROR(Transaction::Populate(files.Absolute(kStaging), [&](Transaction& staged) {
    return Populate(staged, host, real_kernel, GpusThatBootInMigMode(files));
  }));
  if (real_kernel) files.Put(layout::kRealKernel, "");
  for (const char* folder : {layout::kState, layout::kRoot}) {
    files.MoveFolder(absl::StrCat(kStaging, "/", folder), folder);
  }
  files.Remove(kStaging);
  return absl::OkStatus();
}

}  // namespace gpupart::sim
