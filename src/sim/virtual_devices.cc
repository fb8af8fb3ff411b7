#include "virtual_devices.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <cerrno>

#include "description_keys.h"
#include "layout.h"
#include "sysfs_tree.h"

namespace gpupart::sim {
namespace {

constexpr char kMdevDevices[] = "root/sys/bus/mdev/devices/";
// Above those of all GPUs.
constexpr uint32_t kFirstVfMinor = 1 << 16;

uint32_t RoutingId(const PciAddress& address) {
  return address.bus << 8 | address.device << 3 | address.function;
}

PciAddress AddressOf(uint32_t domain, uint32_t routing_id) {
  return {domain + (routing_id >> 16), static_cast<uint8_t>(routing_id >> 8),
          static_cast<uint8_t>(routing_id >> 3 & 31), static_cast<uint8_t>(routing_id & 7)};
}

Device MakeVf(const Device& physical, const PciAddress& address, size_t index) {
  const FunctionDescription& parent = physical.spec;
  Device vf{.name = address.ToString(),
            .native_driver = physical.native_driver == kGimDriver ? "" : physical.native_driver,
            .minor = kFirstVfMinor + RoutingId(address)};
  vf.path = physical.path.substr(0, physical.path.rfind('/') + 1) + vf.name;
  vf.spec = {.address = address,
             .class_code = parent.class_code,
             .vendor_id = parent.vendor_id,
             .device_id = parent.vf_device_id != 0 ? parent.vf_device_id : parent.device_id,
             .subsystem_vendor_id = parent.subsystem_vendor_id,
             .numa_node = parent.numa_node,
             .reset_methods = {"flr"},
             .ats_enabled = parent.ats_enabled,
             .physical_function = parent.address,
             .has_serial = false};
  if (!parent.network_interfaces.empty()) {
    const std::string stem = parent.network_interfaces[0].name.substr(0, 64);
    vf.spec.network_interfaces.push_back({absl::StrCat(stem, "v", index)});
  }
  return vf;
}

std::string VfLink(const Device& physical, size_t index) {
  return physical.Attribute(absl::StrCat("virtfn", index));
}

void ShowVfCount(Transaction& files, const Device& physical, size_t count) {
  const std::string path =
      IsDead(files, physical) ? layout::kDead + physical.name : physical.Attribute("config");
  std::string config = files.Read(path).value_or("");
  SetEnabledVfs(config, count);
  files.Put(path, config);
  files.PutLine(physical.Attribute("sriov_numvfs"), count);
}

bool IsUuid(absl::string_view text) {
  constexpr absl::string_view kShape = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
  return std::ranges::equal(text, kShape, [](char c, char shape) {
    return shape == '-' ? c == '-' : absl::ascii_isxdigit(c);
  });
}

std::string TypeFolder(const Device& parent, const std::string& type) {
  return parent.Attribute("mdev_supported_types/" + type);
}

}  // namespace

std::vector<Device> EnableVfs(Transaction& files, const Device& physical, uint32_t count,
                              const std::vector<Device>& listed) {
  size_t index = 0;
  const auto link = [&](const Device& vf) {
    files.Link(vf.Attribute("physfn"), physical.path);
    files.Link(VfLink(physical, index++), vf.path);
  };
  for (const Device& vf : listed) link(vf);
  std::vector<Device> made;
  std::optional<uint32_t> group = physical.spec.iommu_group;
  uint32_t id = RoutingId(physical.spec.address) + kFirstVfOffset;
  while (listed.size() + made.size() < count) {
    Device vf = MakeVf(physical, AddressOf(physical.spec.address.domain, id++), index);
    if (files.Exists(layout::kFunctions + vf.name)) continue;
    if (group) vf.spec.iommu_group = group = UnusedGroup(files, *group);
    // Linked first, so that no reader takes it for a physical function.
    link(vf);
    AddDevice(files, vf, {});
    made.push_back(std::move(vf));
  }
  ShowVfCount(files, physical, index);
  return made;
}

std::vector<Device> VfsOf(const Transaction& files, const Device& physical) {
  std::vector<Device> vfs;
  while (auto vf = LoadDevice(files, files.LinkName(VfLink(physical, vfs.size())))) {
    vfs.push_back(*std::move(vf));
  }
  return vfs;
}

std::vector<std::string> VfNamesOf(const Transaction& files, const Device& physical) {
  std::vector<std::string> names;
  for (std::string name; !(name = files.LinkName(VfLink(physical, names.size()))).empty();) {
    names.push_back(name);
  }
  return names;
}

void DisableVfs(Transaction& files, const Device& physical) {
  const std::vector<Device> vfs = VfsOf(files, physical);
  for (size_t index = 0; index < vfs.size(); ++index) {
    files.Remove(VfLink(physical, index));
    RemoveDevice(files, vfs[index]);
  }
  if (!vfs.empty()) ShowVfCount(files, physical, 0);
}

int CreateMdev(Transaction& files, const Device& parent, const std::string& type,
               const std::string& uuid) {
  if (!IsUuid(uuid)) return EINVAL;
  const std::string name = absl::AsciiStrToLower(uuid);
  const std::string type_folder = TypeFolder(parent, type);
  if (!files.Exists(type_folder)) return ENODEV;
  if (files.Exists(kMdevDevices + name)) return EEXIST;
  const uint64_t available = files.ReadNumber(type_folder + "/available_instances");
  if (available == 0) return ENOSPC;
  const std::string path = parent.Attribute(name);
  const uint32_t group = UnusedGroup(files, parent.spec.iommu_group.value_or(0));
  files.PutLine(type_folder + "/available_instances", available - 1);
  files.Put(path + "/remove", "");
  files.Link(path + "/mdev_type", type_folder);
  files.Link(absl::StrCat(type_folder, "/devices/", name), path);
  JoinGroup(files, name, path, group);
  files.Put(absl::StrCat(layout::kGroupNodes, group), "");
  AddDeviceNode(files, path);
  files.Link(kMdevDevices + name, path);
  return 0;
}

int RemoveMdev(Transaction& files, const Device& parent, const std::string& uuid) {
  const std::string path = parent.Attribute(uuid);
  const std::string group = files.LinkName(path + "/iommu_group");
  if (group.empty()) return ENODEV;
  const std::string type_folder = TypeFolder(parent, files.LinkName(path + "/mdev_type"));
  files.Remove(kMdevDevices + uuid);
  files.Remove(absl::StrCat(type_folder, "/devices/", uuid));
  RemoveGroupNode(files, group);
  RemoveDeviceNode(files, path);
  files.Remove(layout::kGroups + group);
  files.Remove(path);
  const std::string available = type_folder + "/available_instances";
  files.PutLine(available, files.ReadNumber(available) + 1);
  return 0;
}

std::vector<std::string> MdevsOf(const Transaction& files, const Device& parent) {
  std::vector<std::string> uuids;
  for (const std::string& type : files.List(TypeFolder(parent, ""))) {
    for (std::string& uuid : files.List(TypeFolder(parent, type) + "/devices")) {
      uuids.push_back(std::move(uuid));
    }
  }
  return uuids;
}

}  // namespace gpupart::sim
