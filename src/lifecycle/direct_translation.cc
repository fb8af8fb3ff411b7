#include "direct_translation.h"

#include <algorithm>

namespace gpupart {
namespace {

enum class Users { kPresent, kStaying };

// One that is being repaired is first taken apart, and has no `former` until it is put together.
bool IsStaying(const Record& record) {
  if (!record.IsAllocation() || record.IsEnding()) return false;
  return record.phase == Record::Phase::kReady || !record.acknowledged || record.former.has_value();
}

bool IsListed(const Host& host, const PciAddress& port, Users users, const UnitRecord& except) {
  const LedgerSnapshot ledger = host.ledger.Snapshot();
  for (const auto& [id, record] : ledger.records) {
    if (users == Users::kStaying && !IsStaying(*record)) continue;
    const auto is_own = [&](const UnitRecord& unit) {
      return unit.Subject().address == except.Subject().address;
    };
    if (record->IsAllocation() && std::ranges::any_of(record->units, is_own)) continue;
    for (const UnitRecord& unit : record->units) {
      if (!unit.steps.empty() && std::ranges::count(unit.acs_ports, port) > 0) return true;
    }
  }
  return false;
}

// Each unit has its own side of the path, so a port that fails keeps the device below it out of
// use.
std::set<PciAddress> PortsAbove(const Topology& topology, const Record& record,
                                const UnitRecord& unit) {
  std::set<PciAddress> ports;
  for (const NicPair& pair : record.NicPairs()) {
    if (topology.Find(pair.gpu) == nullptr || topology.Find(pair.nic) == nullptr) continue;
    const std::vector<PciAddress> path = topology.PortsBetween(pair.gpu, pair.nic);
    for (const PciAddress& end : {pair.gpu, pair.nic}) {
      if (std::ranges::count(unit.functions, end, &FunctionRecord::address) == 0) continue;
      for (const PciAddress& bridge : topology.BridgesAbove(end)) {
        if (std::ranges::count(path, bridge) > 0) ports.insert(bridge);
      }
    }
  }
  return ports;
}

}  // namespace

absl::Status FindAcsPorts(Host& host, const Record& record, UnitRecord& unit) {
  if (!host.options.direct_translation) return absl::OkStatus();
  for (const PciAddress& port : PortsAbove(*host.inventory.CurrentTopology(), record, unit)) {
    // Another allocation may come or go meanwhile, so the ledger is read on both sides.
    const bool listed = IsListed(host, port, Users::kPresent, unit);
    ASSIGN_OR_RETURN(const std::optional<Acs> acs, host.hardware.ReadAcs(port));
    if (!acs || (acs->capability & kAcsDirectTranslation) == 0) continue;
    if ((acs->control & kAcsDirectTranslation) == 0 || listed ||
        IsListed(host, port, Users::kPresent, unit)) {
      unit.acs_ports.push_back(port);
    }
  }
  return absl::OkStatus();
}

absl::Status AllowDirectTranslation(Host& host, const UnitRecord& unit) {
  absl::Status status;
  for (const PciAddress& port : unit.acs_ports) {
    if (status.ok()) status = host.hardware.SetDirectTranslation(port, true);
  }
  host.inventory.MarkStale(unit.acs_ports);
  return status;
}

absl::Status WithdrawDirectTranslation(Host& host, const UnitRecord& unit) {
  absl::Status status;
  for (const PciAddress& port : unit.acs_ports) {
    // A newcomer commits and then sets the port. Looking again after each write ensures that the
    // last write is the right one.
    for (bool set = true; status.ok() && IsListed(host, port, Users::kStaying, unit) != set;) {
      set = !set;
      status = host.hardware.SetDirectTranslation(port, set);
    }
  }
  host.inventory.MarkStale(unit.acs_ports);
  return status;
}

}  // namespace gpupart
