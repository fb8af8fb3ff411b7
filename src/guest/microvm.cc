// Command lines for running the guest without libvirt.

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "characters.h"
#include "gpupart/guest/guest.h"
#include "layout.h"
#include "sizing.h"

namespace gpupart {
namespace guest {
namespace {

// Slot 0 of a Cloud Hypervisor segment is its host bridge.
constexpr size_t kDevicesPerSegment = 31;

struct MicroVm {
  std::vector<const Device*> devices;
  VmSize size;
  // Cell i is on host node nodes[i]. There are none if the host does not tell its nodes.
  std::vector<Cell> cells;
  std::vector<int> nodes;
  Layout layout;
};

absl::StatusOr<MicroVm> PlanMicroVm(const Guest& guest) {
  MicroVm vm;
  ASSIGN_OR_RETURN(vm.devices, DevicesOf(guest));
  vm.size = ExampleSize(vm.devices);
  vm.nodes = HostNodesOf(vm.devices);
  vm.cells = SplitIntoCells(vm.size, vm.nodes.size());
  std::map<int, int> cell_of_node;
  for (size_t i = 0; i < vm.cells.size(); ++i) cell_of_node[vm.nodes[i]] = static_cast<int>(i);
  ASSIGN_OR_RETURN(vm.layout, PlanLayout(guest, vm.devices, cell_of_node, {}));
  return vm;
}

struct Arguments {
  std::string text;

  void Add(absl::string_view flag, const auto&... value) {
    absl::StrAppend(&text, flag, "\n", value..., "\n");
  }
  void AddList(absl::string_view flag, const std::vector<std::string>& values) {
    if (!values.empty()) Add(flag, absl::StrJoin(values, "\n"));
  }
};

std::string QemuPlace(const Bridge& parent, const PciAddress& address, bool multifunction) {
  return absl::StrFormat(",bus=%s,addr=%02x.%x%s", parent.name, address.device, address.function,
                         multifunction ? ",multifunction=on" : "");
}

std::string QemuBridge(const Layout& layout, size_t index) {
  constexpr const char* kDrivers[] = {"pxb-pcie", "pcie-root-port", "x3130-upstream",
                                      "xio3130-downstream"};
  const Bridge& bridge = layout.bridges[index];
  std::string device =
      absl::StrCat(kDrivers[static_cast<size_t>(bridge.kind)], ",id=", bridge.name);
  if (bridge.kind == BridgeKind::kExpander) {
    absl::StrAppend(&device, ",bus=pcie.0,bus_nr=", bridge.bus);
    if (bridge.cell) absl::StrAppend(&device, ",numa_node=", *bridge.cell);
    return device;
  }
  device += QemuPlace(layout.bridges[bridge.parent], bridge.address, bridge.multifunction);
  if (bridge.kind != BridgeKind::kUpstreamPort) {
    // Bus numbers are unique and high, so they miss the chassis numbers of the caller's ports.
    absl::StrAppend(&device, ",chassis=", bridge.bus, ",hotplug=off");
  }
  return device;
}

std::string SysfsPath(const std::string& source) {
  return absl::StrCat("/sys/bus/", IsMediated(source) ? "mdev" : "pci", "/devices/", source);
}

struct Segment {
  std::optional<int> cell;
  std::vector<const Device*> devices;
  std::vector<std::string> sources;
};

// Segment 0 is left to the caller's devices.
std::vector<Segment> SegmentsOf(const Layout& layout) {
  std::vector<Segment> segments(1);
  for (const Endpoint& endpoint : layout.endpoints) {
    const std::optional<int> cell = layout.bridges[endpoint.parent].cell;
    if (segments.size() == 1 || segments.back().cell != cell ||
        segments.back().devices.size() == kDevicesPerSegment) {
      segments.push_back({cell});
    }
    segments.back().devices.push_back(endpoint.host);
    segments.back().sources.push_back(endpoint.source);
  }
  return segments;
}

std::string CloudHypervisorCpus(const Topology& topology, const MicroVm& vm,
                                const std::vector<Segment>& segments) {
  // Every segment gets an equal share of the address space.
  uint64_t share = 0;
  for (const Segment& segment : segments) share = std::max(share, WindowFor(segment.devices));
  const uint64_t window = std::min(share * segments.size(), kMaxSize);
  std::string cpus =
      absl::StrCat("boot=", vm.size.vcpus, ",max_phys_bits=", AddressBits(vm.size.memory, window));

  std::vector<std::string> pins;
  for (size_t i = 0; i < vm.cells.size(); ++i) {
    const std::string host_cpus = CpusOfNode(topology, vm.nodes[i]);
    if (host_cpus.empty()) continue;
    for (int vcpu = vm.cells[i].first_vcpu; vcpu <= vm.cells[i].last_vcpu; ++vcpu) {
      pins.push_back(absl::StrCat(vcpu, "@[", host_cpus, "]"));
    }
  }
  if (!pins.empty()) absl::StrAppend(&cpus, ",affinity=[", absl::StrJoin(pins, ","), "]");
  return cpus;
}

std::string QemuArguments(const Guest& guest, const MicroVm& vm) {
  const uint64_t window = WindowFor(vm.devices);
  Arguments arguments;
  arguments.Add("-name", "guest=", VmName(guest.allocation_id));
  arguments.Add("-machine", "q35,accel=kvm");
  arguments.Add(
      "-cpu", "host,host-phys-bits=on,host-phys-bits-limit=", AddressBits(vm.size.memory, window));
  arguments.Add("-smp", vm.size.vcpus, ",sockets=", vm.size.vcpus);
  arguments.Add("-m", vm.size.memory / kMiB, "M");
  for (size_t i = 0; i < vm.cells.size(); ++i) {
    arguments.Add("-object", "memory-backend-ram,id=gpupart-memory", i,
                  ",size=", vm.cells[i].memory / kMiB, "M,host-nodes=", vm.nodes[i],
                  ",policy=bind");
    arguments.Add("-numa", "node,nodeid=", i, ",cpus=", vm.cells[i].Vcpus(),
                  ",memdev=gpupart-memory", i);
  }
  arguments.Add("-global", "q35-pcihost.pci-hole64-size=", window / kGiB, "G");
  arguments.Add("-fw_cfg", "name=opt/ovmf/X-PciMmio64Mb,string=", window / kMiB);
  for (size_t i = 0; i < vm.layout.bridges.size(); ++i) {
    arguments.Add("-device", QemuBridge(vm.layout, i));
  }
  for (const Endpoint& endpoint : vm.layout.endpoints) {
    arguments.Add(
        "-device", "vfio-pci,",
        IsMediated(endpoint.source) ? "sysfsdev=" + SysfsPath(endpoint.source)
                                    : "host=" + endpoint.source,
        ",id=", endpoint.name,
        QemuPlace(vm.layout.bridges[endpoint.parent], endpoint.address, endpoint.multifunction));
  }
  return arguments.text;
}

std::string CloudHypervisorArguments(const Topology& topology, const MicroVm& vm) {
  const std::vector<Segment> segments = SegmentsOf(vm.layout);
  std::vector<std::string> zones;
  std::vector<std::string> cells;
  for (size_t i = 0; i < vm.cells.size(); ++i) {
    std::vector<size_t> own_segments;
    for (size_t id = 0; id < segments.size(); ++id) {
      if (segments[id].cell.value_or(0) == static_cast<int>(i)) own_segments.push_back(id);
    }
    zones.push_back(absl::StrCat("id=gpupart-memory", i, ",size=", vm.cells[i].memory / kMiB,
                                 "M,host_numa_node=", vm.nodes[i]));
    cells.push_back(absl::StrCat("guest_numa_id=", i, ",cpus=[", vm.cells[i].Vcpus(),
                                 "],memory_zones=[gpupart-memory", i, "],pci_segments=[",
                                 absl::StrJoin(own_segments, ","), "]"));
  }
  std::vector<std::string> devices;
  for (size_t id = 0; id < segments.size(); ++id) {
    for (const std::string& source : segments[id].sources) {
      devices.push_back(absl::StrCat("path=", SysfsPath(source), "/,pci_segment=", id));
    }
  }

  Arguments arguments;
  arguments.Add("--cpus", CloudHypervisorCpus(topology, vm, segments));
  arguments.Add("--memory",
                "size=", zones.empty() ? absl::StrCat(vm.size.memory / kMiB, "M") : "0");
  arguments.AddList("--memory-zone", zones);
  arguments.AddList("--numa", cells);
  arguments.Add("--platform", "num_pci_segments=", segments.size());
  arguments.AddList("--device", devices);
  return arguments.text;
}

}  // namespace
}  // namespace guest

absl::StatusOr<std::string> RenderQemu(const Guest& guest) {
  ASSIGN_OR_RETURN(const guest::MicroVm vm, guest::PlanMicroVm(guest));
  return guest::QemuArguments(guest, vm);
}

absl::StatusOr<std::string> RenderCloudHypervisor(const Guest& guest) {
  ASSIGN_OR_RETURN(const guest::MicroVm vm, guest::PlanMicroVm(guest));
  return guest::CloudHypervisorArguments(guest.topology, vm);
}

}  // namespace gpupart
