#include "gpupart/cli/snapshot.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cerrno>
#include <fstream>

#include "gpupart/base/text.h"
#include "gpupart/cli/commands.h"
#include "gpupart/cli/session.h"
#include "gpupart/topology/device.h"

namespace gpupart::cli {
namespace {

uint32_t Hex(const std::string& digits) {
  uint32_t value = 0;
  return absl::SimpleHexAtoi(digits, &value) ? value : 0;
}

bool HasBlocker(const v1::Device& device, const std::string& reason) {
  return std::ranges::count(device.blockers(), reason, &v1::Blocker::reason) > 0;
}

std::string BootDriver(const v1::Device& device) {
  const bool moved = device.state() == v1::DEVICE_STATE_ALLOCATED ||
                     device.state() == v1::DEVICE_STATE_QUARANTINED;
  if (!moved) return device.driver();
  if (!device.host_driver().empty()) return device.host_driver();
  return IsVfioDriver(device.driver()) ? "" : device.driver();
}

sim::PortType PortTypeOf(v1::PortType type) {
  if (type == v1::PORT_TYPE_ROOT) return sim::PortType::kRoot;
  if (type == v1::PORT_TYPE_SWITCH_UPSTREAM) return sim::PortType::kUpstream;
  return type == v1::PORT_TYPE_SWITCH_DOWNSTREAM ? sim::PortType::kDownstream
                                                 : sim::PortType::kNone;
}

void DescribeCapabilities(const v1::PciFunction& pci, sim::FunctionDescription& function) {
  function.port_type = PortTypeOf(pci.port_type());
  for (const v1::Bar& bar : pci.bars()) {
    function.bars.push_back({bar.index(), bar.size_bytes(), bar.is_64_bit(), bar.prefetchable()});
  }
  function.link_speed_gts = pci.link_speed_gts();
  function.link_width = pci.link_width();
  function.reset_methods.assign(pci.reset_methods().begin(), pci.reset_methods().end());
  function.boot_vga = pci.boot_vga();
  function.extended_config = pci.extended_config_known();
  if (pci.has_acs()) {
    function.acs = {static_cast<uint16_t>(pci.acs().capability()),
                    static_cast<uint16_t>(pci.acs().control())};
  }
  if (pci.has_ats()) function.ats_enabled = pci.ats().enabled();
  if (pci.has_sriov()) function.sriov = {pci.sriov().total_vfs(), pci.sriov().enabled_vfs()};
  // The simulator makes one up.
  function.has_serial = !pci.serial_number().empty();
}

void DescribeInterfaces(const v1::Device& device, sim::FunctionDescription& function) {
  const PciAddress& at = function.address;
  for (std::string name : device.pci().network_interfaces()) {
    // Such a name spells out the MAC address.
    if (absl::StartsWith(name, "enx") || absl::StartsWith(name, "wlx")) {
      name = absl::StrFormat("enp%ds%df%dn%d", at.bus, at.device, at.function,
                             function.network_interfaces.size());
    }
    function.network_interfaces.push_back({name, HasBlocker(device, "HOST_NETWORK")});
  }
  const auto& rdma_devices = device.pci().rdma_devices();
  function.rdma_devices.assign(rdma_devices.begin(), rdma_devices.end());
}

absl::StatusOr<sim::FunctionDescription> DescribeFunction(const v1::Device& device) {
  const v1::PciFunction& pci = device.pci();
  sim::FunctionDescription function;
  ASSIGN_OR_RETURN(function.address, PciAddress::Parse(device.address()));
  if (!device.parent_address().empty()) {
    ASSIGN_OR_RETURN(function.parent, PciAddress::Parse(device.parent_address()));
  } else if (!absl::StartsWith(device.address(), pci.root_bus())) {
    function.root_bus = pci.root_bus();
  }
  if (!pci.physical_function().empty()) {
    ASSIGN_OR_RETURN(function.physical_function, PciAddress::Parse(pci.physical_function()));
  }
  function.class_code = Hex(pci.class_code());
  function.vendor_id = Hex(pci.vendor_id());
  function.device_id = Hex(pci.device_id());
  function.subsystem_vendor_id = Hex(pci.subsystem_vendor_id());
  function.subsystem_device_id = Hex(pci.subsystem_device_id());
  function.numa_node = device.has_numa_node() ? device.numa_node() : -1;
  if (device.has_iommu_group()) function.iommu_group = device.iommu_group();
  if (device.has_module_id()) function.module_id = device.module_id();
  function.driver = BootDriver(device);
  if (IsVfioDriver(function.driver)) function.driver_override = function.driver;
  if (device.kind() == v1::DEVICE_KIND_NVLINK_MANAGEMENT) function.vpd = "SMDL=SW_MNG";
  DescribeCapabilities(pci, function);
  DescribeInterfaces(device, function);
  // A kernel before 5.15 resets devices without naming the method.
  if (device.kind() == v1::DEVICE_KIND_GPU && function.reset_methods.empty() &&
      !HasBlocker(device, "NO_RESET")) {
    function.reset_methods = {"flr"};
  }
  return function;
}

sim::FabricGeneration GenerationOf(const std::vector<sim::FunctionDescription>& functions) {
  for (const sim::FunctionDescription& function : functions) {
    const auto generation = HgxGenerationOf(function.vendor_id, function.device_id);
    if (generation == HgxGeneration::kAmpereOrOlder) return sim::FabricGeneration::kAmpere;
    if (generation == HgxGeneration::kHopper) return sim::FabricGeneration::kHopper;
  }
  // The daemon, too, takes a board that it does not know for the newest kind.
  return sim::FabricGeneration::kBlackwell;
}

constexpr char kHeading[] =
    "# Written by `gpupartctl snapshot`. Run it: gpupartd --simulate FILE\n";

// In place rather than by renaming, since the path may be a link or a device such as /dev/stdout.
absl::Status WriteFile(const std::string& path, const std::string& text) {
  std::ofstream file(path);
  if (file) file << text << std::flush;
  return file ? absl::OkStatus() : FileError(ErrnoError(errno, "cannot write " + path).message());
}

absl::StatusOr<v1::ListPartitionsResponse> PartitionsIfKnown(Session& session) {
  auto partitions = session.Read(v1::ListPartitionsRequest());
  // A host whose Fabric Manager is broken is just the kind that a bug report is about.
  if (HasReason(partitions.status(), Reason::kFabricUnavailable) ||
      HasReason(partitions.status(), Reason::kFabricWrongMode)) {
    return v1::ListPartitionsResponse();
  }
  return partitions;
}

void NoteGaps(const v1::Host& host, const sim::HostDescription& description,
              const std::string& text, Console& console) {
  if (host.fabric().mode() == v1::FABRIC_MODE_SHARED && description.partitions.empty()) {
    console.Note("note: the snapshot has no partitions, since Fabric Manager has given none");
  }
  if (const auto parsed = sim::ParseDescription(text); !parsed.ok()) {
    console.Note(absl::StrCat("note: edit the snapshot before you simulate it: ",
                              parsed.status().message()));
  }
}

absl::StatusOr<sim::HostDescription> DescribeHost(const v1::Host& host,
                                                  const v1::GetTopologyResponse& topology,
                                                  const v1::ListPartitionsResponse& partitions) {
  sim::HostDescription description;
  description.name = "snapshot";
  for (const v1::NumaNode& node : topology.numa_nodes()) {
    description.numa_cpus[node.id()] = node.cpus();
  }
  if (topology.iommu_groups().empty()) description.kernel_command_line = "ro quiet";
  for (const v1::Device& device : topology.devices()) {
    ASSIGN_OR_RETURN(description.functions.emplace_back(), DescribeFunction(device));
  }
  for (const v1::Partition& partition : partitions.partitions()) {
    description.partitions.push_back(
        {partition.partition_id(), {partition.module_ids().begin(), partition.module_ids().end()}});
  }
  if (!description.partitions.empty() || host.fabric().state() == v1::FABRIC_STATE_READY) {
    description.fabric = GenerationOf(description.functions);
  }
  return description;
}

}  // namespace

absl::StatusOr<Snapshot> TakeSnapshot(Session& session) {
  ASSIGN_OR_RETURN(const v1::Host host, session.GetHost());
  ASSIGN_OR_RETURN(const auto topology, session.Read(v1::GetTopologyRequest()));
  ASSIGN_OR_RETURN(const auto partitions, PartitionsIfKnown(session));
  ASSIGN_OR_RETURN(const auto description, DescribeHost(host, topology, partitions));

  std::string text = kHeading;
  for (const absl::string_view line : absl::StrSplit(sim::FormatDescription(description), '\n')) {
    text += Printable(line) + "\n";
  }
  text.pop_back();
  NoteGaps(host, description, text, session.console());
  return Snapshot{description, text};
}

Outcome RunSnapshot(const Arguments& arguments, Session& session) {
  ASSIGN_OR_RETURN(const Snapshot snapshot, TakeSnapshot(session));
  const auto& [description, text] = snapshot;
  Console& console = session.console();
  const std::string& path = arguments.output_file;
  if (path.empty() || path == "-") {
    console.Print(text);
  } else {
    RETURN_IF_ERROR(WriteFile(path, text));
    console.Note(absl::StrCat("Wrote ", Count(description.functions.size(), "PCI function"),
                              " and ", Count(description.partitions.size(), "partition"), " to ",
                              path));
  }
  return ExitCode::kOk;
}

}  // namespace gpupart::cli
