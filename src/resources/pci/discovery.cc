#include "gpupart/resources/pci/discovery.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <sstream>

#include "gpupart/base/files.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "libpci.h"
#include "vfio_limits.h"

namespace gpupart {
namespace {

// From the kernel's include/linux/ioport.h, which is not exported.
constexpr uint64_t kResourceMemory = 0x200;
constexpr uint64_t kResourcePrefetchable = 0x2000;
constexpr uint64_t kResource64Bit = 0x100000;
constexpr uint64_t kResourceUnset = 0x20000000;
constexpr int kStandardBars = 6;

// Each line of `resource` is "0x<first> 0x<last> 0x<flags>".
void ReadBars(const std::string& device, PciFunction& function) {
  const std::string resources = ReadAttribute(device + "/resource").value_or("");
  const std::vector<std::string> lines = absl::StrSplit(resources, '\n');
  for (int index = 0; index < std::min(kStandardBars, static_cast<int>(lines.size())); ++index) {
    uint64_t first = 0;
    uint64_t last = 0;
    uint64_t flags = 0;
    std::istringstream fields(lines[index]);
    if (!(fields >> std::hex >> first >> last >> flags) || (flags & kResourceMemory) == 0 ||
        last <= first) {
      continue;
    }
    if (first == 0 || (flags & kResourceUnset) != 0) {
      function.unplaced_bars.push_back(index);
    } else {
      function.bars.push_back({index, last - first + 1, (flags & kResource64Bit) != 0,
                               (flags & kResourcePrefetchable) != 0});
    }
  }
}

// The link reads like ../../../devices/pci0000:15/0000:15:01.0/0000:16:00.0.
void ReadPlace(const std::string& device, PciFunction& function) {
  const std::vector<std::string> parts = absl::StrSplit(LinkTarget(device), '/', absl::SkipEmpty());
  for (const std::string& part : parts) {
    if (part.starts_with("pci") && absl::StrContains(part, ':')) function.root_bus = part.substr(3);
  }
  if (parts.size() < 2) return;
  const auto parent = PciAddress::Parse(parts[parts.size() - 2]);
  // A parent that does not come first could only be a loop in a hand-made tree.
  if (parent.ok() && *parent < function.address) function.parent = *parent;
}

PciFunction ReadFunction(const std::string& root, const PciAddress& address,
                         const RoutedInterfaces& routed) {
  const std::string device = root + DevicePath(address);
  const auto number = [&](const char* name, int fallback = 0) {
    return static_cast<int>(ReadNumber(device + "/" + name).value_or(fallback));
  };
  PciFunction function{.address = address};
  ReadPlace(device, function);
  function.vendor_id = number("vendor");
  function.device_id = number("device");
  function.subsystem_vendor_id = number("subsystem_vendor");
  function.subsystem_device_id = number("subsystem_device");
  function.class_code = number("class");
  function.numa_node = number("numa_node", -1);
  function.iommu_group = IommuGroupOf(root, address);
  function.driver = BoundDriver(root, address);
  ReadBars(device, function);
  function.link_speed_gts =
      strtod(ReadAttribute(device + "/max_link_speed").value_or("").c_str(), nullptr);
  function.link_width = function.link_speed_gts > 0 ? number("max_link_width") : 0;
  function.can_reset = PathExists(device + "/reset");
  function.reset_methods = ResetMethodsOf(root, address).value_or(std::vector<std::string>());
  function.boot_vga = number("boot_vga") == 1;
  function.total_vfs = number("sriov_totalvfs");
  while (function.enabled_vfs < function.total_vfs && VfOf(root, address, function.enabled_vfs)) {
    ++function.enabled_vfs;
  }
  if (const auto physical = PciAddress::Parse(LinkName(device + "/physfn")); physical.ok()) {
    function.physical_function = *physical;
  }
  if (Classify(function) == DeviceKind::kNic) {
    NetworkUse network = NetworkUseOf(root, address, routed);
    function.network_interfaces = std::move(network.interfaces);
    function.network_use = std::move(network.use);
    function.rdma_devices = ListDirectory(device + "/infiniband");
  }
  return function;
}

const Device* FindEarlier(const DiscoveryOptions& options, const PciFunction& function) {
  const Device* known = options.previous ? options.previous->Find(function.address) : nullptr;
  return known != nullptr && known->Ids() == function.Ids() ? known : nullptr;
}

Capabilities ReadCapabilities(const DiscoveryOptions& options, const PciFunction& function,
                              bool busy, LibPci& libpci) {
  const Device* known = FindEarlier(options, function);
  if (known != nullptr && known->capabilities.extended_known &&
      (busy || !options.stale.contains(function.address))) {
    return known->capabilities;
  }
  if (busy) return {};
  Capabilities capabilities = libpci.ReadCapabilities(function.address);
  // Reading VPD is slow and upsets some devices, so only possible management bridges are asked.
  if (function.vendor_id == kVendorMellanox && Classify(function) == DeviceKind::kNic &&
      !function.physical_function) {
    capabilities.management_mark = absl::StrContains(
        ReadFile(options.root + DevicePath(function.address) + "/vpd").value_or(""), "SMDL=SW_MNG");
  }
  return capabilities;
}

std::vector<NumaNode> ReadNumaNodes(const std::string& root) {
  const std::string folder = root + "/sys/devices/system/node/";
  std::vector<NumaNode> nodes;
  for (const std::string& name : ListDirectory(folder)) {
    int id = 0;
    if (name.starts_with("node") && absl::SimpleAtoi(name.substr(4), &id)) {
      nodes.push_back({id, ReadAttribute(folder + name + "/cpulist").value_or("")});
    }
  }
  std::ranges::sort(nodes, {}, &NumaNode::id);
  return nodes;
}

}  // namespace

Topology Discover(const DiscoveryOptions& options) {
  LibPci libpci(options.root);
  std::vector<PciFunction> functions;
  std::set<PciAddress> busy;
  const RoutedInterfaces routed = FindRoutedInterfaces(options.root);
  for (const PciAddress& address : ListPciAddresses(options.root)) {
    const PciFunction& function =
        functions.emplace_back(ReadFunction(options.root, address, routed));
    if (!options.is_busy || !options.is_busy(address)) continue;
    // A reset locks the configuration space of the bridge above too.
    busy.insert({address, function.parent.value_or(address)});
  }
  DescribeVfioLimits(options.root, functions);
  for (PciFunction& function : functions) {
    function.model = libpci.ModelName(function);
    const Device* known = FindEarlier(options, function);
    function.rdma_seen = !function.rdma_devices.empty() || (known != nullptr && known->rdma_seen);
    function.capabilities =
        ReadCapabilities(options, function, busy.contains(function.address), libpci);
    // A kernel without SR-IOV support has no attributes for it.
    if (function.total_vfs == 0) {
      function.total_vfs = function.capabilities.total_vfs;
      function.enabled_vfs = function.capabilities.enabled_vfs;
    }
  }
  return {std::move(functions), ReadNumaNodes(options.root), options.policy};
}

bool TopologyChanged(const std::string& root, const Topology& topology) {
  if (!std::ranges::equal(ListPciAddresses(root), topology.devices(), {}, {}, &Device::address))
    return true;
  const RoutedInterfaces routed = FindRoutedInterfaces(root);
  for (const Unit& unit : topology.units()) {
    for (const PciAddress& address : unit.functions) {
      const Device& device = topology.At(address);
      if (IommuGroupOf(root, address) != device.iommu_group) return true;
      if (device.kind != DeviceKind::kNic) continue;
      const NetworkUse network = NetworkUseOf(root, address, routed);
      if (network.use != device.network_use ||
          (!HasRdma(device) &&
           !ListDirectory(root + DevicePath(address) + "/infiniband").empty())) {
        return true;
      }
    }
    for (const PciAddress& address : unit.bystanders) {
      if (BoundDriver(root, address) != topology.At(address).driver) return true;
    }
  }
  return false;
}

}  // namespace gpupart
