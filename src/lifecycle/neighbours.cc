#include "gpupart/lifecycle/neighbours.h"

#include <algorithm>

#include "gpupart/allocator/pairing.h"

namespace gpupart {
namespace {

using Kind = SharedResource::Kind;
using Resource = std::pair<Kind, std::string>;

std::set<Resource> ResourcesOf(const Topology& topology, const Unit& unit) {
  std::set<Resource> resources;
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
void NoteDirectTranslation(const Topology& topology, const Record* record, size_t index,
                           std::set<std::string>& switches) {
  const Unit& unit = topology.units()[index];
  std::set<PciAddress> planned;
  if (record != nullptr) {
    for (const UnitRecord& each : record->units)
      planned.insert(each.acs_ports.begin(), each.acs_ports.end());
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

bool IsAnotherTenants(const Record& other, const Record& record) {
  return other.IsAllocation() && other.id != record.id &&
         (other.request.tenant.empty() || other.request.tenant != record.request.tenant);
}

}  // namespace

std::vector<SharedResource> SharedWithOthers(const HostView& view, const Record& record) {
  const Topology& topology = view.topology();
  std::set<Resource> own;
  std::set<std::string> direct;
  for (const UnitRecord& unit : record.units) {
    const std::optional<size_t> index = view.Locate(record, unit);
    if (!index) continue;
    own.merge(ResourcesOf(topology, topology.units()[*index]));
    NoteDirectTranslation(topology, &record, *index, direct);
  }

  std::map<Resource, std::set<std::string>> users;
  for (size_t index = 0; index < view.units().size(); ++index) {
    const UnitStatus& status = view.units()[index];
    std::vector<const Record*> others;
    for (const Claim& claim : status.claims) {
      if (IsAnotherTenants(*claim.record, record)) others.push_back(claim.record.get());
    }
    if (!status.foreign_driver.empty()) others.push_back(nullptr);
    for (const Record* other : others) {
      NoteDirectTranslation(topology, other, index, direct);
      for (const Resource& resource : ResourcesOf(topology, topology.units()[index])) {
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

std::vector<NicPair> AllNicPairs(const Topology& topology, const Record& record) {
  std::vector<NicPair> pairs = record.NicPairs();
  for (const UnitRecord& recorded : record.units) {
    const std::optional<size_t> index = topology.UnitOf(recorded.Subject().address);
    if (!index || record.kind != Record::Kind::kPassthrough) continue;
    const Unit& unit = topology.units()[*index];
    for (const NicPair& pair : PairGiven(topology, unit.gpus, unit.nics)) pairs.push_back(pair);
  }
  std::sort(pairs.begin(), pairs.end());
  return pairs;
}

}  // namespace gpupart
