#include "gpupart/host/neighbours.h"

#include <algorithm>
#include <iterator>
#include <map>

#include "gpupart/allocator/pairing.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/acs/direct_translation.h"
#include "gpupart/resources/nic/nics.h"
#include "gpupart/topology/device.h"

namespace gpupart {
namespace {

using Kind = SharedResource::Kind;
using Shared = std::pair<Kind, std::string>;

std::set<Shared> ResourcesOf(const Topology& topology, const Unit& unit) {
  std::set<Shared> resources;
  for (const PciAddress& port : SwitchesOf(topology, unit)) {
    resources.emplace(Kind::kSwitchUplink, port.ToString());
  }
  for (const PciAddress& subject : unit.subjects()) {
    const Device& device = topology.At(subject);
    resources.emplace(Kind::kNumaNode, std::to_string(std::max(device.numa_node, 0)));
    if (device.kind == DeviceKind::kGpu) resources.emplace(Kind::kGpu, subject.ToString());
    if (device.physical_function)
      resources.emplace(Kind::kNic, device.physical_function->Card().ToString());
  }
  return resources;
}

// Notes the outermost switch above a device whose translated requests can turn round in a switch.
void NoteDirectTranslation(const Topology& topology, const Allocation* record, size_t index,
                           std::set<std::string>& switches) {
  const Unit& unit = topology.units()[index];
  std::set<PciAddress> planned;
  if (record != nullptr) {
    for (const UnitRecord& each : record->units) {
      std::ranges::copy(each.notes.Get<AcsPorts>().ports, std::inserter(planned, planned.end()));
    }
  }
  for (const PciAddress& subject : unit.subjects()) {
    for (const PciAddress& bridge : topology.BridgesAbove(subject)) {
      const Capabilities& port = topology.At(bridge).capabilities;
      const bool set = port.port_type == PortType::kSwitchDownstream && port.acs &&
                       (port.acs->control & kAcsDirectTranslation) != 0;
      if (!set && !planned.contains(bridge)) continue;
      for (const PciAddress& each : SwitchesOf(topology, unit)) switches.insert(each.ToString());
    }
  }
}

bool IsAnotherTenants(const Allocation& other, const Allocation& record) {
  return other.id != record.id &&
         (RequestOf(other).tenant.empty() || RequestOf(other).tenant != RequestOf(record).tenant);
}

}  // namespace

std::vector<SharedResource> SharedWithOthers(const HostStatus& host, const Allocation& record) {
  const Topology& topology = host.topology();
  std::set<Shared> own;
  std::set<std::string> direct;
  for (const UnitRecord& unit : record.units) {
    const std::optional<size_t> index = host.Locate(record, unit);
    if (!index) continue;
    own.merge(ResourcesOf(topology, topology.units()[*index]));
    NoteDirectTranslation(topology, &record, *index, direct);
  }

  std::map<Shared, std::set<std::string>> users;
  for (size_t index = 0; index < host.units().size(); ++index) {
    const UnitStatus& status = host.units()[index];
    std::vector<const Allocation*> others;
    for (const Claim& claim : status.claims) {
      if (IsAnotherTenants(*claim.allocation, record)) others.push_back(claim.allocation.get());
    }
    if (!status.foreign_driver.empty()) others.push_back(nullptr);
    for (const Allocation* other : others) {
      NoteDirectTranslation(topology, other, index, direct);
      for (const Shared& resource : ResourcesOf(topology, topology.units()[index])) {
        if (!own.contains(resource)) continue;
        std::set<std::string>& ids = users[resource];
        if (other != nullptr) ids.insert(other->id);
      }
    }
  }
  for (const std::string& name : direct) {
    const auto uplink = users.find({Kind::kSwitchUplink, name});
    if (uplink != users.end()) users[{Kind::kDirectTranslation, name}] = uplink->second;
  }

  std::vector<SharedResource> shared;
  shared.reserve(users.size());
  for (auto& [resource, ids] : users)
    shared.push_back({resource.first, resource.second, std::move(ids)});
  return shared;
}

std::vector<NicPair> AllNicPairs(const Topology& topology, const Allocation& record) {
  std::vector<NicPair> pairs = NicPairsOf(record);
  for (const UnitRecord& recorded : record.units) {
    const std::optional<size_t> index = topology.UnitOf(recorded.Lead().address);
    if (!index || record.extent != Record::Extent::kWhole) continue;
    const Unit& unit = topology.units()[*index];
    for (const NicPair& pair : PairGiven(topology, unit.gpus, unit.nics)) pairs.push_back(pair);
  }
  std::sort(pairs.begin(), pairs.end());
  return pairs;
}

}  // namespace gpupart
