#include "sysfs_tree.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "file_locks.h"
#include "lasting.h"
#include "layout.h"
#include "nic.h"
#include "nvidia_driver.h"

namespace gpupart::sim {
namespace {

constexpr char kMdevParents[] = "root/sys/class/mdev_bus/";

std::string Modalias(const FunctionDescription& spec) {
  return absl::StrFormat("pci:v%08Xd%08Xsv%08Xsd%08Xbc%02Xsc%02Xi%02X", spec.vendor_id,
                         spec.device_id, spec.subsystem_vendor_id, spec.subsystem_device_id,
                         spec.class_code >> 16, spec.class_code >> 8 & 0xff,
                         spec.class_code & 0xff);
}

std::string CardNode(const Device& device) { return absl::StrCat("card", device.minor); }

void AddGpuNodes(Transaction& files, const Device& device, const std::string& driver) {
  const std::string node = HostNode(device, driver);
  if (node.empty()) return;
  // The content lets FindHolders get from a node to its GPU.
  files.PutLine(node, device.name);
  if (driver == kNvidiaDriver) {
    files.Put(absl::StrCat(layout::kNvidiaProcFiles, device.name, "/information"),
              absl::StrCat("Model: \t\t Simulated GPU\nGPU UUID: \t ", device.spec.uuid,
                           "\nBus Type: \t PCIe\nBus Location: \t ", device.name,
                           "\nDevice Minor: \t ", device.minor, "\nGPU Excluded:\t No\n"));
    if (device.spec.vgpu != VgpuInterface::kNone) files.PutLine(UnbindLockOf(device), 0);
    if (!ModeSettingIsOn(files)) return;
    files.PutLine(RenderNode(device), device.name);
  }
  if (driver == "amdgpu") {
    files.PutLine(device.Attribute("vbios_version"), ActiveSetting(files, device, "vbios"));
    files.PutLine(device.Attribute("ras/umc_err_count"), "ue: 0\nce: 0\nde: 0");
    files.PutLine(device.Attribute("ras/gfx_err_count"), "ue: 0\nce: 0");
  }
  if (driver == "amdgpu" && !device.spec.hive.empty()) {
    files.PutLine(device.Attribute("xgmi_hive_info/xgmi_hive_id"), device.spec.hive);
  }
  if (driver == "amdgpu" && !files.Exists("root/dev/kfd")) files.Put("root/dev/kfd", "");
  files.PutLine("root/dev/dri/" + CardNode(device), device.name);
  const std::string render = RenderNode(device).substr(RenderNode(device).rfind('/') + 1);
  files.PutLine(device.Attribute("drm/" + CardNode(device) + "/dev"),
                absl::StrCat("226:", device.minor));
  files.PutLine(device.Attribute("drm/" + render + "/dev"),
                "226:" + render.substr(render.find('D') + 1));
}

void AddHostInterfaces(Transaction& files, const Device& device) {
  for (const InterfaceDescription& interface : device.spec.network_interfaces) {
    const std::string folder = device.Attribute("net/" + interface.name);
    files.PutLine(folder + "/flags", interface.up ? "0x1003" : "0x1002");
    files.PutLine(folder + "/operstate", interface.up ? "up" : "down");
    if (interface.up) files.Put(layout::kAddressed + interface.name, "");
  }
  ShowPorts(files, device);
  for (const MdevTypeDescription& type : device.spec.mdev_types) {
    AddMdevType(files, device, type.name, type.name);
    files.PutLine(device.Attribute("mdev_supported_types/" + type.name + "/available_instances"),
                  type.instances);
  }
}

}  // namespace

void AddDevice(Transaction& files, const Device& device, const Surroundings& surroundings) {
  const FunctionDescription& spec = device.spec;
  const auto show = [&](const char* name, const absl::AlphaNum& value) {
    files.PutLine(device.Attribute(name), value);
  };
  SaveDevice(files, device);
  files.MakeFolder(device.path);
  show("vendor", absl::StrFormat("0x%04x", spec.vendor_id));
  show("device", absl::StrFormat("0x%04x", spec.device_id));
  show("class", absl::StrFormat("0x%06x", spec.class_code));
  show("subsystem_vendor", absl::StrFormat("0x%04x", spec.subsystem_vendor_id));
  show("subsystem_device", absl::StrFormat("0x%04x", spec.subsystem_device_id));
  show("revision", absl::StrFormat("0x%02x", spec.revision));
  show("irq", 0);
  show("numa_node", spec.numa_node);
  show("modalias", Modalias(spec));
  show("driver_override", spec.driver_override.empty() ? "(null)" : spec.driver_override);
  files.Put(device.Attribute("resource"), ResourceTable(spec));
  files.Put(device.Attribute("config"), ConfigSpace(spec, surroundings));
  if (!spec.reset_methods.empty()) {
    files.Put(device.Attribute("reset"), "");
    ShowResetMethods(files, device, spec.reset_methods);
  }
  if (spec.class_code >> 8 == 0x0300 || spec.boot_vga) show("boot_vga", spec.boot_vga ? 1 : 0);
  if (!spec.vpd.empty()) files.Put(device.Attribute("vpd"), VitalProductData(spec));
  if (spec.link_speed_gts > 0 || spec.link_width > 0) {
    show("max_link_speed", spec.link_speed_gts > 0
                               ? absl::StrFormat("%.1f GT/s PCIe", spec.link_speed_gts)
                               : "Unknown");
    show("max_link_width", spec.link_width);
    show("current_link_width", spec.link_width);
  }
  if (spec.sriov) {
    show("sriov_totalvfs", spec.sriov->total_vfs);
    show("sriov_numvfs", 0);
    show("sriov_drivers_autoprobe", 1);
  }
  files.Link(device.Attribute("subsystem"), layout::kPciBus);
  if (spec.iommu_group) JoinGroup(files, device.name, device.path, *spec.iommu_group);
  files.Link(layout::kPciDevices + device.name, device.path);
}

void RemoveDevice(Transaction& files, const Device& device) {
  files.Remove(layout::kPciDevices + device.name);
  LeaveGroup(files, device);
  files.Remove(device.path);
  for (const char* folder :
       {layout::kFunctions, layout::kTenantData, layout::kDead, layout::kVfSettings}) {
    files.Remove(folder + device.name);
  }
}

void AddDriver(Transaction& files, const std::string& driver) {
  const std::string folder = layout::kDrivers + driver;
  if (files.Exists(folder + "/bind")) return;
  files.Put(folder + "/unbind", "");
  files.Put(folder + "/bind", "");
  files.MakeFolder("root/sys/module/" + absl::StrReplaceAll(driver, {{"-", "_"}}));
}

void ShowResetMethods(Transaction& files, const Device& device,
                      const std::vector<std::string>& methods) {
  files.Put(device.Attribute("reset_method"),
            methods.empty() ? "" : absl::StrJoin(methods, " ") + "\n");
}

void AddMdevType(Transaction& files, const Device& parent, const std::string& type,
                 const std::string& name) {
  const std::string folder = parent.Attribute("mdev_supported_types/" + type);
  files.PutLine(folder + "/name", name);
  files.PutLine(folder + "/device_api", kVfioDriver);
  files.Put(folder + "/create", "");
  files.MakeFolder(folder + "/devices");
  if (!files.Exists(kMdevParents + parent.name))
    files.Link(kMdevParents + parent.name, parent.path);
}

void AttachDriver(Transaction& files, const Device& device, const std::string& driver) {
  if (IsHostDriver(driver)) {
    AddGpuNodes(files, device, driver);
    AddHostInterfaces(files, device);
  } else if (IsVfioDriver(driver) && device.spec.iommu_group) {
    const std::string node = absl::StrCat(layout::kGroupNodes, *device.spec.iommu_group);
    if (!files.Exists(node)) files.Put(node, "");
    AddDeviceNode(files, device.path);
  }
  files.Link(absl::StrCat(layout::kDrivers, driver, "/", device.name), device.path);
  files.Link(device.Attribute("driver"), layout::kDrivers + driver);
}

void RemoveDriverLinks(Transaction& files, const Device& device, const std::string& driver) {
  files.Remove(device.Attribute("driver"));
  files.Remove(absl::StrCat(layout::kDrivers, driver, "/", device.name));
}

void RemoveDriverFiles(Transaction& files, const Device& device, const std::string& driver) {
  if (IsVfioDriver(driver) && device.spec.iommu_group) {
    const uint32_t group = *device.spec.iommu_group;
    const bool last = std::ranges::none_of(GroupMembers(files, group), [&](const Device& member) {
      return IsVfioDriver(DriverOf(files, member)) ||
             IsVfioDriver(files.ReadLine(layout::kUnbinding + member.name));
    });
    if (last) RemoveGroupNode(files, absl::StrCat(group));
    RemoveDeviceNode(files, device.path);
  }
  if (!IsHostDriver(driver)) return;
  if (const std::string node = HostNode(device, driver); !node.empty()) {
    files.Remove(node);
    files.Remove(layout::kNvidiaProcFiles + device.name);
    files.Remove("root/dev/dri/" + CardNode(device));
    files.Remove(RenderNode(device));
  }
  for (const InterfaceDescription& interface : device.spec.network_interfaces) {
    files.Remove(layout::kAddressed + interface.name);
  }
  files.Remove(layout::kEmbeddedSwitches + device.name);
  files.Remove(kMdevParents + device.name);
  for (const char* folder : {"drm", "net", "infiniband", "mdev_supported_types", "nvidia", "ras",
                             "vbios_version", "xgmi_hive_info"}) {
    files.Remove(device.Attribute(folder));
  }
}

uint32_t UnusedGroup(const Transaction& files, uint32_t after) {
  uint32_t group = after + 1;
  while (files.Exists(absl::StrCat(layout::kGroups, group, "/type"))) ++group;
  return group;
}

void JoinGroup(Transaction& files, const std::string& name, const std::string& path,
               uint32_t group) {
  const std::string folder = absl::StrCat(layout::kGroups, group);
  files.MakeFolder(folder);
  files.PutLine(folder + "/type", "DMA-FQ");
  files.Link(absl::StrCat(folder, "/devices/", name), path);
  files.Link(path + "/iommu_group", folder);
}

void LeaveGroup(Transaction& files, const Device& device) {
  if (!device.spec.iommu_group) return;
  const std::string folder = absl::StrCat(layout::kGroups, *device.spec.iommu_group);
  const bool last = GroupMembers(files, *device.spec.iommu_group).size() == 1;
  files.Remove(last ? folder : absl::StrCat(folder, "/devices/", device.name));
}

void RemoveGroupNode(Transaction& files, const std::string& group) {
  files.Remove(layout::kGroupNodes + group);
  files.Remove(layout::kNodeOwners + group);
}

void AddDeviceNode(Transaction& files, const std::string& path) {
  if (!files.Exists(layout::kIommufd)) return;
  int number = 0;
  while (files.Exists(absl::StrCat(layout::kDeviceNodes, "vfio", number))) ++number;
  files.Put(absl::StrCat(layout::kDeviceNodes, "vfio", number), "");
  files.MakeFolder(absl::StrCat(path, "/vfio-dev/vfio", number));
}

bool IsDeviceNodeOpen(const Transaction& files, const std::string& path) {
  return std::ranges::any_of(files.List(path + "/vfio-dev"), [&](const std::string& name) {
    return IsLocked(files, layout::kDeviceNodes + name);
  });
}

void RemoveDeviceNode(Transaction& files, const std::string& path) {
  for (const std::string& name : files.List(path + "/vfio-dev")) {
    files.Remove(layout::kDeviceNodes + name);
    files.Remove(layout::kNodeOwners + name);
    files.Remove(path + "/vfio-dev");
  }
}

}  // namespace gpupart::sim
