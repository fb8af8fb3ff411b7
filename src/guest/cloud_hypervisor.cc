#include <absl/strings/str_join.h>

#include <algorithm>

#include "gpupart/base/status.h"
#include "guest_files.h"
#include "id_set.h"
#include "microvm.h"

namespace gpupart {
namespace guest {
namespace {

// Slot 0 of a segment is its host bridge.
constexpr uint8_t kLastSlot = 31;
// The segments share 640 MiB below 4 GiB by weight, so with these a unit of weight is 32 MiB.
constexpr uint64_t kLowWeights = 20;
constexpr uint64_t kLowUnit = 32 * kMiB;

struct Segment {
  std::optional<int> cell;
  std::vector<const Device*> devices;
};

// By number. Segment 0 is left to the caller's devices.
std::vector<Segment> SegmentsOf(const Layout& layout) {
  std::vector<Segment> segments(layout.endpoints.back().address.domain + 1);
  for (const Endpoint& endpoint : layout.endpoints) {
    Segment& segment = segments[endpoint.address.domain];
    segment.cell = layout.bridges[endpoint.parent].cell;
    segment.devices.push_back(endpoint.host);
  }
  return segments;
}

// Room for the 32-bit BARs, and for aligning the largest.
uint64_t LowWeightOf(const Segment& segment) {
  uint64_t total = 0;
  uint64_t largest = kLowUnit;
  for (const Device* device : segment.devices) {
    for (const Bar& bar : device->bars) {
      if (bar.is_64_bit) continue;
      total += bar.size;
      largest = std::max(largest, bar.size);
    }
  }
  return (total + kLowUnit - 1) / kLowUnit + largest / kLowUnit;
}

absl::StatusOr<std::vector<std::string>> SegmentWeights(const std::vector<Segment>& segments) {
  std::vector<uint64_t> weights = {0};
  uint64_t taken = 0;
  for (size_t id = 1; id < segments.size(); ++id)
    taken += weights.emplace_back(LowWeightOf(segments[id]));
  if (taken >= kLowWeights) {
    return Error(Reason::kDomainUnsuitable, "the devices' 32-bit BARs need ",
                 taken * kLowUnit / kMiB, " MiB, and Cloud Hypervisor has ",
                 (kLowWeights - 1) * kLowUnit / kMiB,
                 " MiB for them; pass fewer devices, or use QEMU");
  }
  weights[0] = kLowWeights - taken;
  std::vector<std::string> values;
  values.reserve(weights.size());
  for (size_t id = 0; id < weights.size(); ++id) {
    values.push_back(absl::StrCat("pci_segment=", id, ",mmio32_aperture_weight=", weights[id]));
  }
  return values;
}

void AddList(absl::string_view flag, const std::vector<std::string>& values, Arguments& arguments) {
  if (!values.empty()) arguments.Add(flag, absl::StrJoin(values, "\n"));
}

std::string CpusOption(const Topology& topology, const MicroVm& vm,
                       const std::vector<Segment>& segments) {
  // Every segment gets an equal share of the address space.
  uint64_t share = 0;
  for (const Segment& segment : segments) share = std::max(share, WindowFor(segment.devices));
  const uint64_t window = std::min(share * segments.size(), kMaxSize);
  std::string cpus = absl::StrCat(
      "boot=", vm.size.vcpus, ",topology=", vm.size.threads, ":", vm.size.cores(),
      ":1:", vm.size.sockets, ",max_phys_bits=", AddressSpace{vm.size.memory, window}.BitsToGive());
  std::vector<std::string> pins;
  for (const MicroVmCell& cell : vm.cells) {
    IdSet near;
    for (const int node : cell.nodes) near |= CpuSetOfNode(topology, node);
    if (near.none()) continue;
    const std::set<int> ids = IdsOf(near);
    const std::string list = IdList({ids.begin(), ids.end()});
    for (const int vcpu : cell.vcpus) pins.push_back(absl::StrCat(vcpu, "@[", list, "]"));
  }
  if (!pins.empty()) absl::StrAppend(&cpus, ",affinity=[", absl::StrJoin(pins, ","), "]");
  return cpus;
}

void AddCpusAndMemory(const Topology& topology, const MicroVm& vm,
                      const std::vector<Segment>& segments, Arguments& arguments) {
  const std::string pages =
      vm.size.huge_page == 0
          ? ""
          : absl::StrCat(",hugepages=on,hugepage_size=", vm.size.huge_page / kMiB, "M");
  std::vector<std::string> zones;
  std::vector<std::string> cells;
  for (size_t index = 0; index < vm.cells.size(); ++index) {
    const MicroVmCell& cell = vm.cells[index];
    std::vector<size_t> own_segments;
    for (size_t id = 0; id < segments.size(); ++id) {
      if (std::cmp_equal(segments[id].cell.value_or(0), index)) own_segments.push_back(id);
    }
    // A zone can be bound to one host node only.
    zones.push_back(absl::StrCat(
        "id=gpupart-memory", index, ",size=", cell.memory / kMiB, "M", pages,
        cell.nodes.size() == 1 ? absl::StrCat(",host_numa_node=", cell.nodes.front()) : ""));
    cells.push_back(absl::StrCat("guest_numa_id=", index, ",cpus=[", IdList(cell.vcpus),
                                 "],memory_zones=[gpupart-memory", index, "],pci_segments=[",
                                 absl::StrJoin(own_segments, ","), "]"));
  }
  arguments.Add("--cpus", CpusOption(topology, vm, segments));
  arguments.Add("--memory",
                "size=", zones.empty() ? absl::StrCat(vm.size.memory / kMiB, "M", pages) : "0");
  AddList("--memory-zone", zones, arguments);
  AddList("--numa", cells, arguments);
}

}  // namespace

// Each host node starts a segment, and its devices take the slots in the order of their arguments.
void MoveToSegments(Layout& layout) {
  PciAddress place;
  std::optional<size_t> expander;
  for (Endpoint& endpoint : layout.endpoints) {
    const size_t own = layout.PathTo(endpoint).front();
    if (own != expander || place.device == kLastSlot) place = {.domain = place.domain + 1};
    expander = own;
    ++place.device;
    endpoint.address = place;
  }
  // The switches are only names in NCCL's file, and must be none that the guest has.
  place = {.domain = 0xffff, .bus = 0xff};
  for (Bridge& bridge : layout.bridges) {
    if (bridge.kind != BridgeKind::kUpstreamPort) continue;
    if (place.device == kLastSlot) place = {place.domain, static_cast<uint8_t>(place.bus - 1)};
    ++place.device;
    bridge.address = place;
  }
  layout.flat = true;
}

}  // namespace guest

absl::StatusOr<std::string> RenderCloudHypervisor(const Guest& guest) {
  ASSIGN_OR_RETURN(guest::MicroVm vm, guest::PlanMicroVm(guest));
  guest::MoveToSegments(vm.layout);
  const std::vector<guest::Segment> segments = guest::SegmentsOf(vm.layout);
  ASSIGN_OR_RETURN(const std::vector<std::string> weights, guest::SegmentWeights(segments));
  std::vector<std::string> devices;
  devices.reserve(vm.layout.endpoints.size());
  for (const guest::Endpoint& endpoint : vm.layout.endpoints) {
    devices.push_back(absl::StrCat(
        "path=", guest::SysfsPath(endpoint.source), "/,pci_segment=", endpoint.address.domain,
        endpoint.clique ? absl::StrCat(",x_nv_gpudirect_clique=", *endpoint.clique) : ""));
  }
  const std::vector<std::string> oem = guest::BootOemStrings(guest, vm.layout);

  guest::Arguments arguments;
  if (!guest.shape.devices_only) guest::AddCpusAndMemory(guest.topology, vm, segments, arguments);
  arguments.Add("--platform", "num_pci_segments=", segments.size(),
                guest.options.iommufd ? ",iommufd=on" : "",
                oem.empty() ? "" : absl::StrCat(",oem_strings=[", absl::StrJoin(oem, ","), "]"));
  guest::AddList("--pci-segment", weights, arguments);
  guest::AddList("--device", devices, arguments);
  // The guest's number means nothing on the host, which knows the guest by its socket.
  if (guest.HasAgent() && !guest.agent_folder.empty()) {
    arguments.Add("--vsock", "cid=3,socket=", guest.agent_folder, "/", kAgentVsockSocket);
  }
  return arguments.text;
}

}  // namespace gpupart
