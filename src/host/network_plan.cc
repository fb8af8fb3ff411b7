#include "network_plan.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/ledger.h"
#include "gpupart/resources/nic/network_options.h"
#include "gpupart/resources/nic/nics.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/topology/device.h"

namespace gpupart {
namespace {

constexpr uint32_t kInfiniBandClass = 0x0207;

LinkLayer LinkOf(const Device& nic) {
  return nic.class_id() == kInfiniBandClass ? LinkLayer::kInfiniBand : LinkLayer::kEthernet;
}

const char* NameOf(LinkLayer link) {
  return link == LinkLayer::kInfiniBand ? "InfiniBand" : "Ethernet";
}

const std::vector<PciAddress>& NicsOf(const Topology& topology, const UnitRecord& unit) {
  static const std::vector<PciAddress> kNone;
  const std::optional<size_t> index = topology.UnitOf(unit.Lead().address);
  return index && unit.notes.Find<SliceRecord>() == nullptr ? topology.units()[*index].nics : kNone;
}

absl::Status RefuseIfOutOfRange(const NetworkOptions& options, const Network& network) {
  if (options.Allows(network)) return absl::OkStatus();
  const char* key = network.link == LinkLayer::kInfiniBand ? "network.pkeys" : "network.vlans";
  const auto range = options.ranges.find(network.link);
  if (range == options.ranges.end()) {
    return Error(Reason::kNetworkNotAllowed, "this host cannot put NICs in ", network.ToString(),
                 "; set ", key, " in its config");
  }
  return Error(Reason::kNetworkNotAllowed, network.ToString(), " is outside ", key,
               "; use one from ", Network{network.link, range->second.first}.ToString(), " to ",
               Network{network.link, range->second.last}.ToString());
}

absl::Status RefuseIfMappedOtherwise(const NetworkOptions& options, const std::string& tenant,
                                     const Network& network) {
  if (const auto own = options.tenants.find(tenant); own != options.tenants.end()) {
    if (own->second == network) return absl::OkStatus();
    return Error(Reason::kNetworkNotAllowed, "the config gives tenant ", Quote(tenant), " ",
                 own->second.ToString(), ", not ", network.ToString(), "; leave the network out");
  }
  for (const auto& [other, theirs] : options.tenants) {
    if (theirs != network) continue;
    return Error(Reason::kNetworkInUse, "the config gives ", network.ToString(), " to tenant ",
                 Quote(other), "; use another key");
  }
  return absl::OkStatus();
}

absl::Status RefuseIfHeld(const LedgerSnapshot& ledger, const Allocation& planned) {
  for (const auto& [id, record] : ledger.allocations) {
    // An empty name is nobody's.
    const std::string& tenant = RequestOf(*record).tenant;
    if (id == planned.id || (!tenant.empty() && tenant == RequestOf(planned).tenant) ||
        NetworkOf(*record) != NetworkOf(planned)) {
      continue;
    }
    return Error(Reason::kNetworkInUse,
                 tenant.empty() ? "a tenant with no name" : "tenant " + Quote(tenant), " has ",
                 NetworkOf(planned)->ToString(), " in the allocation ",
                 Mention{Quote(id), {{"holder_allocation_id", id}}},
                 "; use another key, or release that first");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::optional<Network>> ChooseNetwork(const HostStatus& host,
                                                     const AllocationRequest& request) {
  const NetworkOptions& options = host.options().network;
  if (request.network) {
    RETURN_IF_ERROR(RefuseIfOutOfRange(options, *request.network));
    RETURN_IF_ERROR(RefuseIfMappedOtherwise(options, request.tenant, *request.network));
    return request.network;
  }
  const auto own = options.tenants.find(request.tenant);
  if (own == options.tenants.end() || request.call != AllocationRequest::Call::kAllocate) {
    return std::nullopt;
  }
  return own->second;
}

absl::StatusOr<Supply> SupplyInNetwork(Supply supply, const std::optional<Network>& network,
                                       uint32_t nics_per_gpu) {
  if (!network || nics_per_gpu == 0) return supply;
  const Topology& topology = *supply.topology;
  bool suitable = false;
  bool unsuitable = false;
  for (size_t index = 0; index < topology.units().size(); ++index) {
    const Unit& unit = topology.units()[index];
    if (unit.nics.empty() || !unit.blockers.empty()) continue;
    if (std::ranges::all_of(unit.functions, [&](const PciAddress& address) {
          const Device& device = topology.At(address);
          return device.kind != DeviceKind::kNic || LinkOf(device) == network->link;
        })) {
      suitable = true;
      continue;
    }
    unsuitable = true;
    supply.obstacles.emplace(
        index, Obstacle{Obstacle::kCordoned, absl::StrCat("not on ", NameOf(network->link))});
  }
  if (suitable || !unsuitable) return supply;
  return Error(Reason::kNoMatchingNic, network->ToString(), " needs ", NameOf(network->link),
               " NICs, and this host offers none; use another host or the other kind of network");
}

void SetMemberships(Record& record, const Topology& topology, const std::optional<Network>& network,
                    const std::vector<UnitRecord>& before) {
  for (UnitRecord& unit : record.units) {
    if (!network || NicsOf(topology, unit).empty()) continue;
    Membership& membership = unit.notes.Edit<Membership>() = {*network};
    for (const UnitRecord& earlier : before) {
      if (earlier.notes.Find<Membership>() != nullptr &&
          earlier.Lead().address == unit.Lead().address &&
          earlier.Lead().part == unit.Lead().part) {
        membership = earlier.notes.Get<Membership>();
      }
    }
  }
}

bool HasNics(const Topology& topology, const Allocation& record) {
  return record.extent == Record::Extent::kWhole &&
         std::ranges::any_of(
             record.units, [&](const UnitRecord& unit) { return !NicsOf(topology, unit).empty(); });
}

absl::Status CheckIsolation(const HostStatus& host, const Allocation& record) {
  const NetworkOptions& options = host.options().network;
  const std::optional<Network> network = NetworkOf(record);
  if (!HasNics(host.topology(), record)) {
    if (!RequestOf(record).network) return absl::OkStatus();
    return Error(Reason::kInvalidRequest, "the request names ",
                 RequestOf(record).network->ToString(),
                 " but has no NIC to put in it; ask for NICs too, or leave the network out");
  }
  if (!network) {
    if (options.isolated_elsewhere || RequestOf(record).call == AllocationRequest::Call::kAdopt) {
      return absl::OkStatus();
    }
    if (options.ranges.empty()) {
      return Error(Reason::kNetworkNotAllowed,
                   "these NICs would be on the open fabric, with every other tenant's; set "
                   "network.pkeys or network.vlans in the config, or network.isolated_elsewhere if "
                   "you keep tenants apart without gpupart");
    }
    return Error(Reason::kNetworkNotAllowed,
                 "this host hands out NICs only in a network, and tenant ",
                 Quote(RequestOf(record).tenant),
                 " has none; name a pkey or a VLAN, or add the tenant to network.tenants");
  }
  RETURN_IF_ERROR(RefuseIfHeld(host.ledger(), record));
  for (const UnitRecord& unit : record.units) {
    for (const PciAddress& nic : NicsOf(host.topology(), unit)) {
      const Device& device = host.topology().At(nic);
      if (LinkOf(device) != network->link) {
        return Error(Reason::kNetworkNotEnforceable, nic, " is on ", NameOf(LinkOf(device)),
                     ", where ", network->ToString(),
                     " means nothing; use the other kind of network");
      }
      if (network->link == LinkLayer::kEthernet && !device.physical_function &&
          !options.switch_enforces_vlans) {
        return Error(Reason::kNetworkNotEnforceable, "the host cannot keep the whole card ", nic,
                     " in ", network->ToString(),
                     "; hand out VFs, or enforce it on the switch port and set "
                     "network.switch_enforces_vlans");
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace gpupart
