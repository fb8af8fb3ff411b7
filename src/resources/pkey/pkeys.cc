#include "gpupart/resources/pkey/pkeys.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <iterator>
#include <mutex>

#include "gpupart/base/log.h"
#include "gpupart/base/status.h"
#include "gpupart/core/plain_step.h"
#include "gpupart/core/reports.h"
#include "gpupart/store/event.h"

namespace gpupart {
namespace {

constexpr char kJoinStep[] = "join_partition";

absl::Status NoSubnetManager() {
  return Error(
      Reason::kSubnetManagerUnavailable,
      "no subnet manager is configured; set network.subnet_manager and restart the daemon");
}

Pkey PkeyOf(const UnitRecord& unit) { return unit.notes.Get<Membership>().network.key; }

}  // namespace

std::vector<std::unique_ptr<Step>> Pkeys::MakeSteps() {
  PlainStep join(
      {.name = kJoinStep, .stage = Stage::kSetUp, .safe_under_vm = true, .outlasts_reboot = true});
  join.is_needed = [](const Subject& subject) {
    return subject.allocation != nullptr && !GuidsOf(*subject.unit).empty();
  };
  join.apply = [this](const Target& target) {
    RETURN_IF_ERROR(Join(*target.unit));
    NoteNetwork(*target.unit, "joined");
    return absl::OkStatus();
  };
  join.undo = [this](const Target& target) {
    RETURN_IF_ERROR(Leave(target.record.id, *target.unit));
    NoteNetwork(*target.unit, "left");
    return absl::OkStatus();
  };
  join.holds = [this](const Subject& subject) { return IsJoined(*subject.unit); };
  join.if_lost = [](const Subject& subject) { return NetworkChanged(*subject.unit); };
  join.if_left_behind = [](const UnitRecord& former,
                           const Record& now) -> std::optional<Condition> {
    std::set<Guid> kept;
    for (const UnitRecord& unit : now.units) kept.merge(GuidsOf(unit));
    if (std::ranges::includes(kept, GuidsOf(former))) return std::nullopt;
    return Waiting(condition::kNetworkChanged, "it must leave its partition");
  };
  return StepList(std::move(join));
}

void Pkeys::Inspect(Work& work) {
  if (work.allocation == nullptr) return;
  if (work.occasion == Occasion::kFirstHandOver || work.occasion == Occasion::kDryRun) {
    work.record_result = RefuseIfFabricIsOpen(work.record);
    return;
  }
  // No NIC is taken from its driver while the subnet manager is down.
  const bool adopting = work.occasion == Occasion::kAdoption;
  work.ForEachUnit([](const UnitRecord& unit) { return !GuidsOf(unit).empty(); },
                   [&](UnitRecord& unit) {
                     RETURN_IF_ERROR(Members(adopting ? GuidsOf(unit) : std::set<Guid>()).status());
                     return !adopting || IsJoined(unit) ? absl::OkStatus() : NotInNetwork(unit);
                   });
}

// A pkey keeps nobody apart if a port can get round it.
absl::Status Pkeys::RefuseIfFabricIsOpen(const Record& record) {
  const std::optional<Network> network = NetworkOf(record);
  if (!network || network->link != LinkLayer::kInfiniBand) return absl::OkStatus();
  RETURN_IF_ERROR(Members({}).status());
  if (options_.Get()->isolated_elsewhere) return absl::OkStatus();

  const absl::StatusOr<SubnetSecurity> security = manager_->Security();
  RETURN_IF_ERROR(Noted(security.status()));
  if (security->default_is_full == true) {
    return Error(Reason::kNetworkNotEnforceable, network->ToString(),
                 " would not isolate these NICs, since all ports are full members of the default "
                 "partition; make them limited members, as \"gpupartctl check\" describes");
  }
  // A VF cannot send management packets.
  const bool has_card = std::ranges::any_of(record.units, [](const UnitRecord& unit) {
    return !std::ranges::all_of(unit.notes.Get<Membership>().ports, &NicPort::is_vf);
  });
  if (!has_card || !security->default_keys || security->default_keys->empty()) {
    return absl::OkStatus();
  }
  return Error(Reason::kNetworkNotEnforceable, "a tenant with a whole card could leave ",
               network->ToString(), ", since the subnet manager has its defaults for ",
               absl::StrJoin(*security->default_keys, ", "),
               "; set them as \"gpupartctl check\" describes, or hand out VFs");
}

SubnetManagerObservation Pkeys::Latest() const {
  if (!manager_) return {};
  const MutexLock lock(mutex_);
  return {manager_->Kind(),
          last_answer_.value_or(
              Error(Reason::kSubnetManagerUnavailable, "the subnet manager has not answered yet"))};
}

absl::Status Pkeys::Noted(absl::Status answer) {
  {
    const MutexLock lock(mutex_);
    if (std::exchange(last_answer_, answer).value_or(absl::OkStatus()).ok() == answer.ok())
      return answer;
  }
  store_.Announce(answer.ok() ? Event{.type = event::kSubnetManagerReady,
                                      .message = "the subnet manager answers"}
                              : Event{.type = event::kSubnetManagerUnavailable,
                                      .severity = Event::Severity::kWarning,
                                      .message = std::string(answer.message())});
  return answer;
}

void Pkeys::NoteMembers(const std::set<Guid>& ports, const std::vector<PartitionMember>& members,
                        Instant time) {
  const MutexLock lock(mutex_);
  for (const Guid port : ports) {
    auto& known = members_[port];
    if (time < known.time) continue;
    known = {{}, time};
    std::ranges::copy_if(members, std::back_inserter(known.value),
                         [&](const PartitionMember& member) { return member.guid == port; });
  }
}

absl::StatusOr<std::vector<PartitionMember>> Pkeys::Members(const std::set<Guid>& ports) {
  if (!manager_) return NoSubnetManager();
  const Instant start = Clock::now();
  absl::StatusOr<std::vector<PartitionMember>> members = manager_->Members(ports);
  RETURN_IF_ERROR(Noted(members.status()));
  NoteMembers(ports, *members, start);
  return members;
}

absl::Status Pkeys::Join(const UnitRecord& unit) {
  const std::shared_lock lock(changing_);
  const Pkey pkey = PkeyOf(unit);
  const std::set<Guid> ports = GuidsOf(unit);
  ASSIGN_OR_RETURN(const std::vector<PartitionMember> before, Members(ports));
  for (const PartitionMember& member : before) {
    if (member.pkey == pkey || !IsTenantKey(member.pkey)) continue;
    RETURN_IF_ERROR(manager_->Leave(member.pkey, {member.guid}));
  }
  RETURN_IF_ERROR(manager_->Join(pkey, ports));
  std::vector<PartitionMember> after;
  after.reserve(ports.size());
  for (const Guid port : ports) after.push_back({pkey, port});
  NoteMembers(ports, after, Clock::now());
  return absl::OkStatus();
}

bool Pkeys::IsInUse(const PartitionMember& member, const std::string& except_id) const {
  const LedgerSnapshot ledger = ledger_.Snapshot();
  for (const auto& [id, record] : ledger.allocations) {
    if (id == except_id || record->IsEnding()) continue;
    for (const UnitRecord& unit : record->units) {
      if (unit.Has(kJoinStep) && PkeyOf(unit) == member.pkey &&
          GuidsOf(unit).contains(member.guid)) {
        return true;
      }
    }
  }
  return false;
}

absl::Status Pkeys::Leave(const std::string& record_id, const UnitRecord& unit) {
  const Pkey pkey = PkeyOf(unit);
  std::set<Guid> ports = GuidsOf(unit);
  std::erase_if(ports, [&](Guid port) { return IsInUse({pkey, port}, record_id); });
  if (ports.empty()) return absl::OkStatus();
  return manager_ ? manager_->Leave(pkey, ports) : NoSubnetManager();
}

bool Pkeys::IsJoined(const UnitRecord& unit) const {
  const Pkey pkey = PkeyOf(unit);
  const MutexLock lock(mutex_);
  return std::ranges::all_of(GuidsOf(unit), [&](Guid port) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto known = members_.find(port);
    if (known == members_.end()) return true;
    const std::vector<PartitionMember>& members = known->second.value;
    return std::ranges::count(members, PartitionMember{pkey, port}) > 0 &&
           std::ranges::none_of(members, [&](const PartitionMember& member) {
             return member.pkey != pkey && IsTenantKey(member.pkey);
           });
  });
}

void Pkeys::RemoveStray(const PartitionMember& stray, const PciAddress& nic,
                        const std::function<std::set<PciAddress>()>& idle_nics) {
  const std::unique_lock lock(changing_);
  if (!idle_nics().contains(nic) || IsInUse(stray, "")) return;
  // A release may have taken it out since it was observed.
  const auto now = manager_->Members({stray.guid});
  if (!now.ok() || std::ranges::count(*now, stray.pkey, &PartitionMember::pkey) == 0) return;
  const absl::Status status = manager_->Leave(stray.pkey, {stray.guid});
  if (!status.ok()) return Log(LogLevel::kWarning, status.message());
  store_.Announce({.type = event::kStrayRemoved,
                   .severity = Event::Severity::kWarning,
                   .message = absl::StrCat(nic.ToString(), " was in pkey ", PkeyText(stray.pkey),
                                           " with no allocation, and was taken out"),
                   .addresses = {nic}});
}

void Pkeys::Observe(const std::function<std::set<PciAddress>()>& idle_nics) {
  if (!manager_) return;
  std::set<Guid> ports;
  const LedgerSnapshot ledger = ledger_.Snapshot();
  for (const auto& [id, allocation] : ledger.allocations) {
    if (allocation->phase != Allocation::Phase::kReady) continue;
    for (const UnitRecord& unit : allocation->units) ports.merge(GuidsOf(unit));
  }

  const std::shared_ptr<const Topology> topology = bus_.topology();
  if (std::exchange(ports_topology_, topology) != topology) ports_.clear();
  std::map<Guid, PciAddress> idle;
  // Strays alone are not worth a costly listing: each hand-over takes a port out of other pkeys.
  const bool only_probes = ports.empty() && manager_->ListingInterval();
  for (const PciAddress& nic : only_probes ? std::set<PciAddress>() : idle_nics()) {
    if (ports_[nic].empty()) ports_[nic] = nics_.ReadPorts(nic).value_or(std::vector<NicPort>());
    for (const NicPort& port : ports_[nic]) {
      if (port.link != LinkLayer::kInfiniBand) continue;
      idle[port.guid] = nic;
      ports.insert(port.guid);
    }
  }

  for (const PartitionMember& member : Members(ports).value_or(std::vector<PartitionMember>())) {
    if (idle.contains(member.guid) && IsTenantKey(member.pkey))
      RemoveStray(member, idle.at(member.guid), idle_nics);
  }
}

}  // namespace gpupart
