#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "characters.h"
#include "gpupart/base/status.h"
#include "guest_files.h"
#include "id_set.h"
#include "microvm.h"

namespace gpupart {
namespace guest {
namespace {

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

std::string QemuMemory(const VmSize& size, const std::string& id, uint64_t bytes) {
  const std::string common = absl::StrCat(",id=", id, ",size=", bytes / kMiB, "M");
  if (size.huge_page == 0) return "memory-backend-ram" + common;
  return absl::StrCat("memory-backend-memfd", common,
                      ",hugetlb=on,hugetlbsize=", size.huge_page / kMiB, "M,prealloc=on");
}

void AddQemuMachine(const Guest& guest, const MicroVm& vm, uint64_t window, Arguments& arguments) {
  const VmSize& size = vm.size;
  const bool remaps = size.NeedsInterruptRemapping();
  const bool has_one_backend = vm.cells.empty() && size.huge_page != 0;
  arguments.Add("-name", "guest=", VmName(guest.allocation_id));
  arguments.Add("-machine", "q35,accel=kvm", remaps ? ",kernel-irqchip=split" : "",
                has_one_backend ? ",memory-backend=gpupart-memory" : "");
  arguments.Add("-cpu", "host,host-phys-bits=on,host-phys-bits-limit=",
                AddressSpace{size.memory, window, window}.BitsToGive());
  arguments.Add("-smp", size.vcpus, ",sockets=", size.sockets, ",cores=", size.cores(),
                ",threads=", size.threads);
  arguments.Add("-m", size.memory / kMiB, "M");
  if (has_one_backend) arguments.Add("-object", QemuMemory(size, "gpupart-memory", size.memory));
  for (size_t index = 0; index < vm.cells.size(); ++index) {
    const MicroVmCell& cell = vm.cells[index];
    const std::string id = absl::StrCat("gpupart-memory", index);
    arguments.Add("-object", QemuMemory(size, id, cell.memory),
                  ",host-nodes=", absl::StrJoin(cell.nodes, ",host-nodes="), ",policy=bind");
    arguments.Add("-numa", "node,nodeid=", index, ",cpus=", IdList(cell.vcpus), ",memdev=", id);
  }
  if (remaps) arguments.Add("-device", "intel-iommu,intremap=on,eim=on,caching-mode=on,aw-bits=48");
}

void AddQemuDevices(const Guest& guest, const Layout& layout, Arguments& arguments) {
  if (guest.options.iommufd) arguments.Add("-object", "iommufd,id=gpupart-iommufd");
  for (size_t i = 0; i < layout.bridges.size(); ++i)
    arguments.Add("-device", QemuBridge(layout, i));
  for (const Endpoint& endpoint : layout.endpoints) {
    arguments.Add(
        "-device", "vfio-pci,",
        IsMediated(endpoint.source) ? "sysfsdev=" + SysfsPath(endpoint.source)
                                    : "host=" + endpoint.source,
        ",id=", endpoint.name,
        QemuPlace(layout.bridges[endpoint.parent], endpoint.address, endpoint.multifunction),
        guest.options.iommufd ? ",iommufd=gpupart-iommufd" : "",
        endpoint.clique ? absl::StrCat(",", kCliqueProperty, "=", *endpoint.clique) : "");
  }
}

void AddQemuAgentChannel(const std::string& folder, Arguments& arguments) {
  arguments.Add("-chardev", "socket,id=gpupart-agent,path=", folder, "/", kAgentSerialSocket,
                ",server=on,wait=off");
  arguments.Add("-device", "virtio-serial-pci,id=gpupart-agent-bus,bus=pcie.0");
  arguments.Add("-device", "virtserialport,bus=gpupart-agent-bus.0,chardev=gpupart-agent,name=",
                kAgentSerialPort);
}

}  // namespace
}  // namespace guest

absl::StatusOr<std::string> RenderQemu(const Guest& guest) {
  ASSIGN_OR_RETURN(const guest::MicroVm vm, guest::PlanMicroVm(guest));
  const uint64_t window = guest::WindowFor(vm.devices);
  guest::Arguments arguments;
  if (!guest.shape.devices_only) guest::AddQemuMachine(guest, vm, window, arguments);
  arguments.Add("-global", "q35-pcihost.pci-hole64-size=", window / guest::kGiB, "G");
  arguments.Add("-fw_cfg", "name=opt/ovmf/X-PciMmio64Mb,string=", window / guest::kMiB);
  guest::AddQemuDevices(guest, vm.layout, arguments);
  if (guest.HasAgent() && !guest.agent_folder.empty()) {
    guest::AddQemuAgentChannel(guest.agent_folder, arguments);
  }
  for (const auto& [name, content] : guest::BootCredentials(guest, vm.layout)) {
    arguments.Add("-fw_cfg", "name=", guest::kCredentialFolder, name, ",string=", content);
  }
  return arguments.text;
}

}  // namespace gpupart
