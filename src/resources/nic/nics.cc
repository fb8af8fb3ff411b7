#include "gpupart/resources/nic/nics.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <iterator>

#include "gpupart/base/files.h"
#include "gpupart/base/parallel.h"
#include "gpupart/base/status.h"
#include "gpupart/core/plain_step.h"
#include "gpupart/core/reports.h"
#include "gpupart/resources/gpu/identity.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/nic/nic_ports.h"
#include "gpupart/topology/device.h"

namespace gpupart {

GPUPART_HELPER_CALL(ReadNicPorts, wire::ReadNicPorts, function);
GPUPART_HELPER_CALL(ReadNicFacts, wire::ReadNicFacts, function);
GPUPART_HELPER_CALL(ConfigureVf, wire::VfCall, port, vlan);
GPUPART_HELPER_CALL(VfIsConfigured, wire::VfCall, port, vlan);
GPUPART_HELPER_CALL(ClearVf, wire::VfCall, port);

namespace {

uint16_t VlanOf(const Membership& membership) {
  return membership.network.link == LinkLayer::kEthernet ? membership.network.key : 0;
}

}  // namespace

std::vector<NicPair> NicPairsOf(const Record& record) {
  std::vector<NicPair> pairs;
  for (const UnitRecord& unit : record.units) {
    if (const auto* pairing = unit.notes.Find<Pairing>())
      pairs.push_back({pairing->gpu, unit.Lead().address});
  }
  std::ranges::sort(pairs);
  return pairs;
}

std::optional<Network> NetworkOf(const Record& record) {
  for (const UnitRecord& unit : record.units) {
    if (const auto* membership = unit.notes.Find<Membership>()) return membership->network;
  }
  return std::nullopt;
}

std::set<Guid> GuidsOf(const UnitRecord& unit) {
  std::set<Guid> guids;
  for (const NicPort& port : unit.notes.Get<Membership>().ports) {
    if (port.link == LinkLayer::kInfiniBand) guids.insert(port.guid);
  }
  return guids;
}

void NoteNetwork(UnitRecord& unit, const char* change) {
  // It is applied again whenever it drifts.
  std::erase_if(unit.evidence, [&](const Evidence& each) { return each.values.contains(change); });
  unit.evidence.push_back(
      {.name = "network", .values = {{change, unit.notes.Get<Membership>().network.ToString()}}});
}

Condition NetworkChanged(const UnitRecord& unit) {
  return Waiting(
      condition::kNetworkChanged,
      absl::StrCat("its NICs are no longer in ", unit.notes.Get<Membership>().network.ToString(),
                   " alone; the daemon is putting that right"));
}

absl::Status NotInNetwork(const UnitRecord& unit) {
  return Error(Reason::kNotAdoptable, unit.Lead().address, " is not in ",
               unit.notes.Get<Membership>().network.ToString(),
               " as gpupart would have put it there; adopt it with no network");
}

std::vector<std::unique_ptr<Step>> Nics::MakeSteps() {
  PlainStep configure({.name = "configure_vf", .stage = Stage::kSetUp, .safe_under_vm = true});
  configure.is_needed = [](const Subject& subject) {
    return subject.allocation != nullptr &&
           std::ranges::any_of(subject.unit->notes.Get<Membership>().ports, &NicPort::is_vf);
  };
  configure.apply = [this](const Target& target) {
    const auto& membership = target.unit->notes.Get<Membership>();
    for (const NicPort& port : membership.ports) {
      if (!port.is_vf) continue;
      RETURN_IF_ERROR(helpers_.Run<ConfigureVf>(
          helpers_.DeviceJob("setting up the VF", {port.function}), port, VlanOf(membership)));
      NoteVf(port.function, true, Clock::now());
    }
    if (VlanOf(membership) != 0) NoteNetwork(*target.unit, "joined");
    return absl::OkStatus();
  };
  configure.undo = [this](const Target& target) {
    for (const NicPort& port : target.unit->notes.Get<Membership>().ports) {
      if (!port.is_vf) continue;
      RETURN_IF_ERROR(helpers_.Run<ClearVf>(
          helpers_.DeviceJob("clearing the settings of the VF", {port.function}), port));
    }
    if (VlanOf(target.unit->notes.Get<Membership>()) != 0) NoteNetwork(*target.unit, "left");
    return absl::OkStatus();
  };
  configure.holds = [this](const Subject& subject) {
    return VfsAreConfigured(subject.unit->notes.Get<Membership>());
  };
  configure.if_lost = [](const Subject& subject) { return NetworkChanged(*subject.unit); };
  return StepList(std::move(configure));
}

// It has a lock of its own, so that a reading does not make the device count as busy.
Job Nics::ReadingJob(absl::string_view doing, const PciAddress& function) const {
  return {.what = absl::StrCat(doing, " ", function.ToString()),
          .limit = helpers_.device_limit(),
          .locks = {{"port-" + function.ToString()}},
          .overdue = Reason::kDriverUnavailable};
}

absl::StatusOr<std::vector<NicPort>> Nics::ReadOwnPorts(const PciAddress& function) {
  return helpers_.Run<ReadNicPorts>(ReadingJob("reading the ports of", function), function);
}

absl::StatusOr<Facts> Nics::ReadFacts(const PciAddress& function) {
  return helpers_.Run<ReadNicFacts>(ReadingJob("reading the firmware of", function), function);
}

absl::StatusOr<std::vector<NicPort>> Nics::ReadPorts(const PciAddress& function) {
  ASSIGN_OR_RETURN(std::vector<NicPort> ports, ReadOwnPorts(function));
  const auto listed = port_guids_.find(function);
  if (listed == port_guids_.end()) return ports;
  if (ports.empty()) return std::vector<NicPort>{{.function = function, .guid = listed->second}};
  if (ports.front().guid == listed->second) return ports;
  return Error(Reason::kNetworkNotEnforceable, function, " has the port GUID ",
               GuidText(ports.front().guid), ", but network.port_guids says ",
               GuidText(listed->second), "; correct whichever is wrong");
}

void Nics::Inspect(Work& work) {
  // A quarantine keeps the GUIDs that its NIC must come back with.
  if (work.allocation == nullptr) return;
  work.ForEachUnit([](const UnitRecord& unit) { return unit.notes.Find<Membership>() != nullptr; },
                   [&](UnitRecord& unit) {
                     RETURN_IF_ERROR(InspectPorts(unit));
                     if (work.occasion != Occasion::kAdoption) return absl::OkStatus();
                     const auto& membership = unit.notes.Get<Membership>();
                     const FailedLooks looks;
                     ObserveVfs(membership);
                     RETURN_IF_ERROR(looks.status());
                     return VfsAreConfigured(membership) ? absl::OkStatus() : NotInNetwork(unit);
                   });
}

// Ports that cannot be read, as on VFIO, stay as they are noted.
absl::Status Nics::InspectPorts(UnitRecord& unit) {
  Membership& membership = unit.notes.Edit<Membership>();
  const Network& network = membership.network;
  const bool infiniband = network.link == LinkLayer::kInfiniBand;
  std::vector<NicPort> all;
  for (const FunctionRecord& function : unit.functions) {
    if (function.kind != DeviceKind::kNic) continue;
    ASSIGN_OR_RETURN(std::vector<NicPort> ports, ReadPorts(function.address));
    if (ports.empty()) {
      std::ranges::copy_if(membership.ports, std::back_inserter(ports),
                           [&](const NicPort& port) { return port.function == function.address; });
    }
    if (ports.empty() && infiniband) {
      return Error(Reason::kNetworkNotEnforceable, "cannot read the port GUID of ",
                   function.address,
                   ", which shows no RDMA device; give it its host driver with mlx5_ib loaded, or "
                   "list the GUID in network.port_guids");
    }
    for (const NicPort& port : ports) {
      if (port.link != network.link) {
        return Error(Reason::kNetworkNotEnforceable, network.ToString(), " would not isolate ",
                     function.address,
                     ", which has a port of the other link layer; "
                     "set all ports of its card alike, or list it under \"reserved\"");
      }
      all.push_back(port);
    }
  }
  RETURN_IF_ERROR(RefuseIfGuidChanged(unit, all));
  membership.ports = std::move(all);
  return absl::OkStatus();
}

absl::Status Nics::RefuseIfGuidChanged(const UnitRecord& recorded,
                                       const std::vector<NicPort>& ports) const {
  const std::set<Guid> before = GuidsOf(recorded);
  for (const NicPort& port : ports) {
    const auto accepted = port_guids_.find(port.function);
    if (port.is_vf || port.link != LinkLayer::kInfiniBand || before.empty() ||
        before.contains(port.guid) ||
        (accepted != port_guids_.end() && accepted->second == port.guid)) {
      continue;
    }
    return Error(Reason::kNetworkNotEnforceable, port.function, " now has the port GUID ",
                 GuidText(port.guid),
                 ", which may be another port's; restore the card's own, or accept this one in "
                 "network.port_guids");
  }
  return absl::OkStatus();
}

void Nics::CheckReturned(Work& work, const UnitFilter& due) {
  work.ForEachUnit([&](const UnitRecord& unit) { return due(unit) && !GuidsOf(unit).empty(); },
                   [this](const UnitRecord& unit) { return CheckGuids(unit); });
}

// A tenant that has a whole card may be able to give it another port's GUID.
absl::Status Nics::CheckGuids(const UnitRecord& unit) {
  const std::shared_ptr<const Parts> parts = gpus_.Latest();
  for (const FunctionRecord& function : unit.functions) {
    const Device* device = parts->topology->Find(function.address);
    if (function.kind != DeviceKind::kNic || device == nullptr ||
        ComparePart(function.part, parts->PartAt(*device)) == PartMatch::kDifferent)
      continue;
    ASSIGN_OR_RETURN(const std::vector<NicPort> ports, ReadOwnPorts(function.address));
    const absl::Status same = RefuseIfGuidChanged(unit, ports);
    if (!same.ok())
      return ErrorWith(ReasonOf(same),
                       Degraded(condition::kGuidChanged, std::string(same.message())));
  }
  return absl::OkStatus();
}

// A port can be watched only on its driver.
bool Nics::MayStayWarm(const UnitRecord& unit) const {
  return std::ranges::count(unit.functions, DeviceKind::kNic, &FunctionRecord::kind) == 0;
}

void Nics::Observe() {
  const LedgerSnapshot ledger = ledger_.Snapshot();
  std::vector<const Membership*> memberships;
  for (const auto& [id, allocation] : ledger.allocations) {
    if (allocation->phase != Allocation::Phase::kReady) continue;
    for (const UnitRecord& unit : allocation->units) {
      if (const auto* membership = unit.notes.Find<Membership>()) memberships.push_back(membership);
    }
  }
  InParallel(memberships.size(), [&](size_t index) { ObserveVfs(*memberships[index]); });
}

void Nics::ObserveVfs(const Membership& membership) {
  for (const NicPort& port : membership.ports) {
    if (!port.is_vf) continue;
    const Instant start = Clock::now();
    const FailedLooks looks;
    // One that cannot be read is not known to be isolated, unless the trouble is the daemon's own.
    const Job job = ReadingJob("reading the settings of the VF", port.function);
    const bool configured =
        helpers_.Run<VfIsConfigured>(job, port, VlanOf(membership)).value_or(false);
    if (looks.status().ok()) NoteVf(port.function, configured, start);
  }
}

void Nics::NoteVf(const PciAddress& vf, bool configured, Instant time) {
  const MutexLock lock(mutex_);
  if (time >= vfs_[vf].time) vfs_[vf] = {configured, time};
}

bool Nics::VfsAreConfigured(const Membership& membership) const {
  const MutexLock lock(mutex_);
  for (const NicPort& port : membership.ports) {
    const auto known = vfs_.find(port.function);
    if (port.is_vf && known != vfs_.end() && !known->second.value) return false;
  }
  return true;
}

}  // namespace gpupart
