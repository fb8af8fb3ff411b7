#include "domain_placement.h"

#include <algorithm>

#include "domain_edit.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "xml.h"

namespace gpupart::guest {
namespace {

// QEMU's limit.
constexpr size_t kMaxCells = 128;

absl::Status ReadVcpus(pugi::xml_node domain, DomainPlacement& out) {
  const pugi::xml_node vcpu = domain.child("vcpu");
  const uint64_t count = vcpu ? ParseNumber(vcpu.text().get()).value_or(0) : 1;
  if (count == 0 || count > kMaxVcpus) {
    return Error(Reason::kDomainUnsuitable, "the domain's <vcpu> is ", Quote(vcpu.text().get()),
                 "; give a number from 1 to ", kMaxVcpus);
  }
  out.vcpus = static_cast<int>(count);

  // Without a topology, libvirt makes each vCPU a socket.
  const pugi::xml_attribute given = domain.child("cpu").child("topology").attribute("sockets");
  const uint64_t sockets = given ? ParseNumber(given.value()).value_or(0) : count;
  if (sockets == 0 || count % sockets != 0) {
    return Error(Reason::kDomainUnsuitable, "the domain's ", count, " vCPUs cannot be in ",
                 Quote(given.value()), " sockets; make <vcpu> and <topology> agree");
  }
  out.sockets = SocketsOf(out.vcpus, static_cast<int>(sockets));

  const uint64_t current = ParseNumber(vcpu.attribute("current").value()).value_or(count);
  if (!domain.child("vcpus")) {
    for (uint64_t id = 0; id < std::min(current, count); ++id) out.online.set(id);
  }
  for (const pugi::xml_node each : domain.child("vcpus").children("vcpu")) {
    const uint64_t id = ParseNumber(each.attribute("id").value()).value_or(count);
    if (id < count) out.online[id] = AttributeIs(each, "enabled", "yes");
  }

  ASSIGN_OR_RETURN(out.all_pin, ParseIdSet(vcpu.attribute("cpuset").value()));
  for (const pugi::xml_node pin : domain.child("cputune").children("vcpupin")) {
    ASSIGN_OR_RETURN(const IdSet cpus, ParseIdSet(pin.attribute("cpuset").value()));
    const uint64_t id = ParseNumber(pin.attribute("vcpu").value()).value_or(count);
    if (id < count) out.pins[static_cast<int>(id)] = cpus;
  }
  return absl::OkStatus();
}

// The size that names the cell, or else the one that names none.
absl::StatusOr<std::optional<uint64_t>> HugePageOf(pugi::xml_node domain, int cell) {
  const pugi::xml_node pages = domain.child("memoryBacking").child("hugepages");
  std::optional<uint64_t> size;
  if (pages && !pages.child("page")) size = 0;
  for (const pugi::xml_node page : pages.children("page")) {
    ASSIGN_OR_RETURN(const IdSet cells, ParseIdSet(page.attribute("nodeset").value()));
    if (cells.any() && !cells[cell]) continue;
    ASSIGN_OR_RETURN(size, ReadSize(page.attribute("size").value(), page.attribute("unit").value(),
                                    "huge page size"));
    if (cells.any()) break;
  }
  return size;
}

absl::Status ReadCells(pugi::xml_node domain, DomainPlacement& out) {
  for (const pugi::xml_node element : domain.child("cpu").child("numa").children("cell")) {
    const pugi::xml_attribute given = element.attribute("id");
    const uint64_t id = given ? ParseNumber(given.value()).value_or(kMaxCells) : out.cells.size();
    if (id >= kMaxCells || out.cells.contains(static_cast<int>(id))) {
      return Error(Reason::kDomainUnsuitable, "the domain has a NUMA cell with the id ",
                   Quote(given.value()), "; number at most ", kMaxCells, " cells from 0 up");
    }
    GuestCell& cell = out.cells[static_cast<int>(id)];
    ASSIGN_OR_RETURN(cell.vcpus, ParseIdSet(element.attribute("cpus").value()));
    ASSIGN_OR_RETURN(cell.memory, ReadSize(element.attribute("memory").value(),
                                           element.attribute("unit").value(), "cell memory"));
    ASSIGN_OR_RETURN(cell.huge_page, HugePageOf(domain, static_cast<int>(id)));
    cell.bound_nodes = out.whole.bound_nodes;
    for (int vcpu = 0; vcpu < out.vcpus; ++vcpu) {
      if (cell.vcpus[vcpu]) cell.pinned_cpus |= out.PinOf(vcpu);
    }
  }
  for (const pugi::xml_node memnode : domain.child("numatune").children("memnode")) {
    ASSIGN_OR_RETURN(const IdSet nodes, ParseIdSet(memnode.attribute("nodeset").value()));
    const auto cell = out.cells.find(memnode.attribute("cellid").as_int(-1));
    if (cell != out.cells.end()) cell->second.bound_nodes = nodes;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<DomainPlacement> DomainPlacement::Read(pugi::xml_node domain) {
  DomainPlacement out;
  RETURN_IF_ERROR(ReadVcpus(domain, out));
  const pugi::xml_node memory = domain.child("numatune").child("memory");
  out.automatic = AttributeIs(domain.child("vcpu"), "placement", "auto") ||
                  AttributeIs(memory, "placement", "auto");
  ASSIGN_OR_RETURN(out.whole.bound_nodes, ParseIdSet(memory.attribute("nodeset").value()));
  ASSIGN_OR_RETURN(out.whole.huge_page, HugePageOf(domain, 0));
  ASSIGN_OR_RETURN(out.whole.memory, MemoryOf(domain));
  // <memory> counts the memory devices too, and a cell does not.
  for (const pugi::xml_node device : domain.child("devices").children("memory")) {
    ASSIGN_OR_RETURN(const uint64_t size, ReadSize(device.child("target").child("size")));
    out.whole.memory -= std::min(size, out.whole.memory);
  }
  RETURN_IF_ERROR(ReadCells(domain, out));
  return out;
}

const IdSet& DomainPlacement::PinOf(int vcpu) const {
  const auto found = pins.find(vcpu);
  return found == pins.end() ? all_pin : found->second;
}

VmPlacement DomainPlacement::Summary() const {
  VmPlacement summary{.memory_nodes = std::set<int>(), .cells = cells.size()};
  for (const auto& [id, cell] : cells.empty() ? std::map<int, GuestCell>{{0, whole}} : cells) {
    const std::set<int> nodes = IdsOf(cell.bound_nodes);
    if (nodes.empty()) summary.memory_nodes.reset();
    if (summary.memory_nodes) summary.memory_nodes->insert(nodes.begin(), nodes.end());
    if (cell.huge_page) summary.huge_pages.push_back({nodes, *cell.huge_page, cell.memory});
  }
  IdSet cpus;
  for (int vcpu = 0; vcpu < vcpus; ++vcpu) {
    if (online[vcpu] && PinOf(vcpu).none()) return summary;
    if (online[vcpu]) cpus |= PinOf(vcpu);
  }
  summary.cpus = IdsOf(cpus);
  return summary;
}

}  // namespace gpupart::guest
