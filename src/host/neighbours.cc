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

}  // namespace

Neighbours::Neighbours(const HostStatus& host) : host_(host) {
  const Topology& topology = host.topology();
  for (size_t index = 0; index < host.units().size(); ++index) {
    const UnitStatus& status = host.units()[index];
    const bool foreign = !status.foreign_driver.empty();
    if (status.claims.empty() && !foreign) continue;
    if (foreign) NoteDirectTranslation(topology, nullptr, index, direct_switches_);
    for (const Claim& claim : status.claims)
      NoteDirectTranslation(topology, claim.allocation.get(), index, direct_switches_);
    for (const Shared& resource : ResourcesOf(topology, topology.units()[index])) {
      Users& users = users_[resource];
      users.foreign |= foreign;
      for (const Claim& claim : status.claims) {
        const Allocation& user = *claim.allocation;
        if (users.ids_by_tenant[RequestOf(user).tenant].insert(user.id).second) ++users.count;
      }
    }
  }
}

std::vector<SharedResource> Neighbours::Of(const Allocation& record, size_t most_ids) const {
  if (users_.empty()) return {};
  const Topology& topology = host_.topology();
  std::set<Shared> own;
  std::set<std::string> direct = direct_switches_;
  for (const UnitRecord& unit : record.units) {
    const std::optional<size_t> index = host_.Locate(record, unit);
    if (!index) continue;
    own.merge(ResourcesOf(topology, topology.units()[*index]));
    NoteDirectTranslation(topology, &record, *index, direct);
  }
  const std::string& own_tenant = RequestOf(record).tenant;
  std::vector<SharedResource> shared;
  for (const Shared& resource : own) {
    const auto found = users_.find(resource);
    if (found == users_.end()) continue;
    const Users& users = found->second;
    SharedResource entry{resource.first, resource.second, {}, users.count};
    if (const auto same = users.ids_by_tenant.find(own_tenant); same != users.ids_by_tenant.end())
      entry.allocation_count -=
          own_tenant.empty() ? same->second.count(record.id) : same->second.size();
    for (const auto& [tenant, ids] : users.ids_by_tenant) {
      if (entry.allocation_ids.size() == most_ids) break;
      if (!tenant.empty() && tenant == own_tenant) continue;
      for (auto id = ids.begin(); id != ids.end() && entry.allocation_ids.size() < most_ids; ++id) {
        if (*id != record.id) entry.allocation_ids.insert(*id);
      }
    }
    if (entry.allocation_count == 0 && !users.foreign) continue;
    shared.push_back(entry);
    if (entry.kind == Kind::kSwitchUplink && direct.contains(entry.name))
      shared.emplace_back(std::move(entry)).kind = Kind::kDirectTranslation;
  }
  std::ranges::stable_sort(shared, {}, &SharedResource::kind);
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
