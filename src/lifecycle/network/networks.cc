#include "gpupart/lifecycle/networks.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "gpupart/base/files.h"
#include "gpupart/lifecycle/host.h"
#include "gpupart/lifecycle/reports.h"

namespace gpupart {
namespace {

absl::Status NoSubnetManager() {
  return Error(
      Reason::kSubnetManagerUnavailable,
      "no subnet manager is configured; set network.subnet_manager and restart the daemon");
}

uint16_t VlanOf(const Membership& membership) {
  return membership.network.link == LinkLayer::kEthernet ? membership.network.key : 0;
}

}  // namespace

std::set<Guid> GuidsOf(const Membership& membership) {
  std::set<Guid> guids;
  for (const NicPort& port : membership.ports) {
    if (port.link == LinkLayer::kInfiniBand) guids.insert(port.guid);
  }
  return guids;
}

Networks::Networks(Host& host, std::shared_ptr<SubnetManager> subnet_manager)
    : host_(host), subnet_manager_(std::move(subnet_manager)) {
  if (!subnet_manager_) return;
  host_.inventory.PublishSubnetManager(
      {subnet_manager_->Kind(),
       Error(Reason::kSubnetManagerUnavailable, "the subnet manager has not answered yet")});
}

absl::StatusOr<std::vector<NicPort>> Networks::ReadPorts(const PciAddress& function) {
  ASSIGN_OR_RETURN(std::vector<NicPort> ports, host_.hardware.ReadNicPorts(function));
  const auto listed = host_.options.network.port_guids.find(function);
  if (listed == host_.options.network.port_guids.end()) return ports;
  if (ports.empty()) return std::vector<NicPort>{{.function = function, .guid = listed->second}};
  if (ports.front().guid == listed->second) return ports;
  return Error(Reason::kNetworkNotEnforceable, function.ToString(), " has the port GUID ",
               GuidText(ports.front().guid), ", but network.port_guids says ",
               GuidText(listed->second), "; correct whichever is wrong");
}

absl::Status Networks::RefuseIfFabricIsOpen(const Record& record) {
  const std::optional<Network> network = record.network();
  if (!network || network->link != LinkLayer::kInfiniBand ||
      host_.options.network.isolated_elsewhere) {
    return absl::OkStatus();
  }
  const absl::StatusOr<SubnetSecurity> security = subnet_manager_->Security();
  RETURN_IF_ERROR(Noted(security.status()));
  if (security->default_is_full == true) {
    return Error(Reason::kNetworkNotEnforceable, network->ToString(),
                 " would not isolate these NICs, since all ports are full members of the default "
                 "partition; make them limited members, as \"gpupartctl check\" describes");
  }
  // A VF cannot send management packets.
  if (host_.options.policy.nic_vfs || !security->default_keys || security->default_keys->empty()) {
    return absl::OkStatus();
  }
  return Error(Reason::kNetworkNotEnforceable, "a tenant with a whole card could leave ",
               network->ToString(), ", since the subnet manager has its defaults for ",
               absl::StrJoin(*security->default_keys, ", "),
               "; set them as \"gpupartctl check\" describes, or hand out VFs");
}

absl::Status Networks::Inspect(UnitRecord& unit) {
  if (!unit.membership) return absl::OkStatus();
  const Network& network = unit.membership->network;
  const bool infiniband = network.link == LinkLayer::kInfiniBand;
  std::vector<NicPort> all;
  for (const FunctionRecord& function : unit.functions) {
    if (function.kind != DeviceKind::kNic) continue;
    ASSIGN_OR_RETURN(std::vector<NicPort> ports, ReadPorts(function.address));
    if (ports.empty()) {
      std::ranges::copy_if(unit.membership->ports, std::back_inserter(ports),
                           [&](const NicPort& port) { return port.function == function.address; });
    }
    if (ports.empty() && infiniband) {
      return Error(Reason::kNetworkNotEnforceable, "cannot read the port GUID of ",
                   function.address.ToString(),
                   ", which shows no RDMA device; give it its host driver with mlx5_ib loaded, or "
                   "list the GUID in network.port_guids");
    }
    for (const NicPort& port : ports) {
      if (port.link != network.link) {
        return Error(Reason::kNetworkNotEnforceable, network.ToString(), " would not isolate ",
                     function.address.ToString(),
                     ", which has a port of the other link layer; "
                     "set all ports of its card alike, or list it under \"reserved\"");
      }
      all.push_back(port);
    }
  }
  RETURN_IF_ERROR(RefuseIfGuidChanged(*unit.membership, all));
  unit.membership->ports = std::move(all);
  // No NIC is taken from its driver for an allocation that could not be finished.
  return infiniband ? Members({}).status() : absl::OkStatus();
}

absl::Status Networks::RefuseUnlessMember(const UnitRecord& unit) {
  if (!unit.membership) return absl::OkStatus();
  if (const std::set<Guid> ports = GuidsOf(*unit.membership); !ports.empty())
    RETURN_IF_ERROR(Members(ports).status());
  LookAtVfs(*unit.membership);
  if (IsJoined(*unit.membership) && VfsAreConfigured(*unit.membership)) return absl::OkStatus();
  return Error(Reason::kNotAdoptable, unit.Subject().address.ToString(), " is not in ",
               unit.membership->network.ToString(),
               " as gpupart would have put it there; adopt it with no network");
}

absl::Status Networks::RefuseIfGuidChanged(const Membership& recorded,
                                           const std::vector<NicPort>& ports) const {
  const std::map<PciAddress, Guid>& listed = host_.options.network.port_guids;
  const std::set<Guid> before = GuidsOf(recorded);
  for (const NicPort& port : ports) {
    const auto accepted = listed.find(port.function);
    if (port.is_vf || port.link != LinkLayer::kInfiniBand || before.empty() ||
        before.contains(port.guid) || (accepted != listed.end() && accepted->second == port.guid)) {
      continue;
    }
    return Error(Reason::kNetworkNotEnforceable, port.function.ToString(),
                 " now has the port GUID ", GuidText(port.guid),
                 ", which may be another port's; restore the card's own, or accept this one in "
                 "network.port_guids");
  }
  return absl::OkStatus();
}

std::optional<Condition> Networks::CheckReturned(const UnitRecord& unit) {
  if (!unit.membership || GuidsOf(*unit.membership).empty()) return std::nullopt;
  const Sight sight = host_.inventory.Look();
  for (const FunctionRecord& function : unit.functions) {
    const Device* device = sight.topology->Find(function.address);
    if (function.kind != DeviceKind::kNic || device == nullptr ||
        ComparePart(function.part, sight.PartAt(*device)) == PartMatch::kDifferent) {
      continue;
    }
    const absl::StatusOr<std::vector<NicPort>> ports =
        host_.hardware.ReadNicPorts(function.address);
    if (!ports.ok()) return ConditionFor(ports.status());
    const absl::Status status = RefuseIfGuidChanged(*unit.membership, *ports);
    if (!status.ok()) return Degraded(condition::kGuidChanged, std::string(status.message()));
  }
  return std::nullopt;
}

absl::Status Networks::Noted(absl::Status answer) {
  {
    const std::lock_guard lock(mutex_);
    host_.inventory.PublishSubnetManager({subnet_manager_->Kind(), answer});
    if (std::exchange(out_, !answer.ok()) == !answer.ok()) return answer;
  }
  host_.store.Announce(answer.ok() ? Event{.type = event::kSubnetManagerReady,
                                           .message = "the subnet manager answers"}
                                   : Event{.type = event::kSubnetManagerUnavailable,
                                           .severity = Event::Severity::kWarning,
                                           .message = std::string(answer.message())});
  return answer;
}

void Networks::NoteMembers(const std::set<Guid>& ports, const std::vector<PartitionMember>& members,
                           Instant time) {
  const std::lock_guard lock(mutex_);
  for (const Guid port : ports) {
    auto& known = members_[port];
    if (time < known.time) continue;
    known = {{}, time};
    std::ranges::copy_if(members, std::back_inserter(known.value),
                         [&](const PartitionMember& member) { return member.guid == port; });
  }
}

void Networks::NoteVf(const PciAddress& vf, bool configured, Instant time) {
  const std::lock_guard lock(mutex_);
  if (time >= vfs_[vf].time) vfs_[vf] = {configured, time};
}

bool Networks::IsTenantKey(Pkey pkey) const {
  return host_.options.network.Allows({LinkLayer::kInfiniBand, pkey});
}

absl::StatusOr<std::vector<PartitionMember>> Networks::Members(const std::set<Guid>& ports) {
  if (!subnet_manager_) return NoSubnetManager();
  const Instant start = Clock::now();
  absl::StatusOr<std::vector<PartitionMember>> members = subnet_manager_->Members(ports);
  RETURN_IF_ERROR(Noted(members.status()));
  NoteMembers(ports, *members, start);
  return members;
}

absl::Status Networks::Join(const Membership& membership) {
  const std::shared_lock lock(changing_);
  const Pkey pkey = membership.network.key;
  const std::set<Guid> ports = GuidsOf(membership);
  ASSIGN_OR_RETURN(const std::vector<PartitionMember> before, Members(ports));
  for (const PartitionMember& member : before) {
    if (member.pkey == pkey || !IsTenantKey(member.pkey)) continue;
    RETURN_IF_ERROR(subnet_manager_->Leave(member.pkey, {member.guid}));
  }
  RETURN_IF_ERROR(subnet_manager_->Join(pkey, ports));
  std::vector<PartitionMember> after;
  after.reserve(ports.size());
  for (const Guid port : ports) after.push_back({pkey, port});
  NoteMembers(ports, after, Clock::now());
  return absl::OkStatus();
}

bool Networks::IsInUse(const PartitionMember& member, const std::string& except_id) const {
  const LedgerSnapshot ledger = host_.ledger.Snapshot();
  for (const auto& [id, record] : ledger.records) {
    if (id == except_id || !record->IsAllocation() || record->IsEnding()) continue;
    for (const UnitRecord& unit : record->units) {
      if (std::ranges::count(unit.steps, Step::kJoinPartition) > 0 &&
          unit.membership->network.key == member.pkey &&
          GuidsOf(*unit.membership).contains(member.guid)) {
        return true;
      }
    }
  }
  return false;
}

absl::Status Networks::Leave(const std::string& record_id, const Membership& membership) {
  const Pkey pkey = membership.network.key;
  std::set<Guid> ports = GuidsOf(membership);
  std::erase_if(ports, [&](Guid port) { return IsInUse({pkey, port}, record_id); });
  if (ports.empty()) return absl::OkStatus();
  return subnet_manager_ ? subnet_manager_->Leave(pkey, ports) : NoSubnetManager();
}

absl::Status Networks::ConfigureVfs(const Membership& membership) {
  for (const NicPort& port : membership.ports) {
    if (!port.is_vf) continue;
    RETURN_IF_ERROR(host_.hardware.ConfigureVf(port, VlanOf(membership)));
    NoteVf(port.function, true, Clock::now());
  }
  return absl::OkStatus();
}

absl::Status Networks::ClearVfs(const Membership& membership) {
  for (const NicPort& port : membership.ports) {
    if (port.is_vf) RETURN_IF_ERROR(host_.hardware.ClearVf(port));
  }
  return absl::OkStatus();
}

void Networks::LookAtVfs(const Membership& membership) {
  for (const NicPort& port : membership.ports) {
    if (!port.is_vf) continue;
    const Instant start = Clock::now();
    const FailedLooks looks;
    // One that cannot be read is not known to be isolated, unless the trouble is the daemon's own.
    const bool configured = host_.hardware.VfIsConfigured(port, VlanOf(membership)).value_or(false);
    if (looks.status().ok()) NoteVf(port.function, configured, start);
  }
}

bool Networks::IsJoined(const Membership& membership) const {
  const Pkey pkey = membership.network.key;
  const std::lock_guard lock(mutex_);
  return std::ranges::all_of(GuidsOf(membership), [&](Guid port) {
    const auto known = members_.find(port);
    if (known == members_.end()) return true;
    const std::vector<PartitionMember>& members = known->second.value;
    return std::ranges::count(members, PartitionMember{pkey, port}) > 0 &&
           std::ranges::none_of(members, [&](const PartitionMember& member) {
             return member.pkey != pkey && IsTenantKey(member.pkey);
           });
  });
}

bool Networks::VfsAreConfigured(const Membership& membership) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::all_of(membership.ports, [&](const NicPort& port) {
    const auto known = vfs_.find(port.function);
    return !port.is_vf || known == vfs_.end() || known->second.value;
  });
}

}  // namespace gpupart
