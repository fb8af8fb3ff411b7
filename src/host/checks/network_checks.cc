#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <set>

#include "../network_plan.h"
#include "gpupart/base/text.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/host/checks.h"
#include "gpupart/resources/nic/nics.h"
#include "gpupart/resources/pkey/subnet_manager.h"
#include "gpupart/topology/network.h"

namespace gpupart {
namespace {

HostCheck CheckNicAllocations(const HostStatus& host) {
  std::map<std::string, std::string> tenant_by_key;
  for (const auto& [tenant, network] : host.options().network.tenants)
    tenant_by_key[network.ToString()] = tenant;
  for (const auto& [id, record] : host.ledger().allocations) {
    const auto meant = tenant_by_key.find(NetworkOf(*record) ? NetworkOf(*record)->ToString() : "");
    if (meant == tenant_by_key.end() || meant->second == RequestOf(*record).tenant) continue;
    return {"networks", HostCheck::kFail,
            absl::StrCat("the config gives ", meant->first, " to tenant ", Quote(meant->second),
                         ", but tenant ", Quote(RequestOf(*record).tenant),
                         " has it in the allocation ", Quote(id)),
            "give the first tenant another key in network.tenants, or release that allocation"};
  }
  std::vector<std::string> outside;
  for (const auto& [id, record] : host.ledger().allocations) {
    if (HasNics(host.topology(), *record) && !NetworkOf(*record)) outside.push_back(Quote(id));
  }
  if (outside.empty()) {
    return {"networks", HostCheck::kPass, "no allocation has NICs outside a tenant's network"};
  }
  if (host.options().network.isolated_elsewhere) {
    return {"networks", HostCheck::kPass, "the config says that NICs are isolated elsewhere"};
  }
  return {"networks", HostCheck::kWarn,
          "gpupart does not isolate the NICs of " + absl::StrJoin(outside, ", "),
          host.options().network.ranges.empty()
              ? "set network.pkeys or network.vlans, or isolate them yourself and set "
                "network.isolated_elsewhere"
              : "release and allocate them again, with a network"};
}

HostCheck CheckPartitions(Pkeys& pkeys, const HostStatus& host) {
  std::set<Guid> ports;
  for (const RecordPtr& record : host.ledger().Records()) {
    for (const UnitRecord& unit : record->units) ports.merge(GuidsOf(unit));
  }
  const auto members = pkeys.Members(ports);
  if (!members.ok()) {
    return {
        "subnet_manager", HostCheck::kFail, std::string(members.status().message()),
        "until it answers, no NIC can be allocated in a pkey, and released ones stay quarantined"};
  }
  for (const PartitionMember& member : *members) {
    if (host.options().network.Allows({LinkLayer::kInfiniBand, member.pkey})) continue;
    return {"subnet_manager", HostCheck::kWarn,
            absl::StrCat("the tenant's port ", GuidText(member.guid), " is also in pkey ",
                         PkeyText(member.pkey), ", which is outside network.pkeys"),
            "make sure that tenants are only limited members there, or take the port out"};
  }
  return {"subnet_manager", HostCheck::kPass, "it answers"};
}

HostCheck CheckDefaultPartition(const SubnetSecurity& security) {
  if (security.default_is_full == false) {
    return {"default_partition", HostCheck::kPass, "ports are limited members"};
  }
  return {"default_partition", HostCheck::kWarn,
          security.default_is_full
              ? "ports are full members of the default partition, so all tenants reach each other"
              : "the subnet manager does not say whether ports are full members",
          "in UFM set default_membership = limited in gv.cfg; for OpenSM write "
          "\"Default=0x7fff : ALL=limited, SELF=full ;\""};
}

HostCheck CheckManagementKeys(const SubnetSecurity& security) {
  if (security.default_keys && security.default_keys->empty()) {
    return {"management_keys", HostCheck::kPass, "none is at its default"};
  }
  return {"management_keys", HostCheck::kWarn,
          security.default_keys
              ? "a tenant with a whole card could reconfigure the fabric; at their defaults: " +
                    absl::StrJoin(*security.default_keys, ", ")
              : "the subnet manager's m_key, sm_key and sa_key cannot be read",
          "give m_key, sm_key and sa_key random values, with m_key_protection_level 2"};
}

}  // namespace

std::vector<HostCheck> CheckNetworks(Pkeys& pkeys, const HostStatus& host) {
  std::vector<HostCheck> checks = {CheckNicAllocations(host)};
  SubnetManager* manager = pkeys.manager();
  if (manager == nullptr) return checks;
  checks.push_back(CheckPartitions(pkeys, host));
  if (checks.back().result == HostCheck::kFail) return checks;
  const SubnetSecurity security = manager->Security().value_or(SubnetSecurity());
  checks.push_back(CheckDefaultPartition(security));
  checks.push_back(CheckManagementKeys(security));
  return checks;
}

}  // namespace gpupart
