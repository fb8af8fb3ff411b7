#include "gpupart/resources/acs/direct_translation.h"

#include <algorithm>
#include <set>

#include "gpupart/allocator/allocator.h"
#include "gpupart/base/status.h"
#include "gpupart/core/plain_step.h"
#include "gpupart/core/records.h"
#include "gpupart/resources/acs/acs_registers.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/nic/nics.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/topology.h"

namespace gpupart {

GPUPART_HELPER_CALL(ReadPortAcs, wire::AcsCall, port);
GPUPART_HELPER_CALL(SetPortDirectTranslation, wire::AcsCall, port, on);

namespace {

// One that is being repaired is first taken apart, and has no `former` until it is put together.
bool IsStaying(const Allocation& allocation) {
  return !allocation.IsEnding() && (allocation.phase == Allocation::Phase::kReady ||
                                    !allocation.acknowledged || allocation.former.has_value());
}

bool ListsPort(const Record& record, const PciAddress& port) {
  return std::ranges::any_of(record.units, [&](const UnitRecord& unit) {
    return !unit.steps.empty() && std::ranges::count(unit.notes.Get<AcsPorts>().ports, port) > 0;
  });
}

enum class Users { kPresent, kStaying };

// Whether a record has the port, other than the allocation of the unit `own`.
bool IsListed(const LedgerSnapshot& ledger, const PciAddress& port, Users users,
              const UnitRecord& own) {
  for (const auto& [id, allocation] : ledger.allocations) {
    if (std::ranges::count(allocation->Functions(), own.Lead().address) == 0 &&
        (users == Users::kPresent || IsStaying(*allocation)) && ListsPort(*allocation, port))
      return true;
  }
  return users == Users::kPresent &&
         std::ranges::any_of(ledger.quarantines,
                             [&](const auto& entry) { return ListsPort(*entry.second, port); });
}

// Each unit has its own side of the path, so a port that fails keeps the device below it out of
// use.
std::set<PciAddress> PortsAbove(const Topology& topology, const Record& record,
                                const UnitRecord& unit) {
  std::set<PciAddress> ports;
  for (const NicPair& pair : NicPairsOf(record)) {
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

std::vector<std::unique_ptr<Step>> DirectTranslation::MakeSteps() {
  PlainStep step({.name = "direct_translation", .stage = Stage::kSetUp});
  step.is_needed = [](const Subject& subject) {
    return !subject.unit->notes.Get<AcsPorts>().ports.empty();
  };
  step.apply = [this](const Target& target) {
    for (const PciAddress& port : target.unit->notes.Get<AcsPorts>().ports)
      RETURN_IF_ERROR(Set(port, true));
    return absl::OkStatus();
  };
  step.undo = [this](const Target& target) {
    for (const PciAddress& port : target.unit->notes.Get<AcsPorts>().ports) {
      // A newcomer commits and then sets the port. Reading the ledger again after each write
      // ensures that the last write is the right one.
      for (bool set = true;
           IsListed(ledger_.Snapshot(), port, Users::kStaying, *target.unit) != set;) {
        set = !set;
        RETURN_IF_ERROR(Set(port, set));
      }
    }
    return absl::OkStatus();
  };
  return StepList(std::move(step));
}

absl::Status DirectTranslation::Set(const PciAddress& port, bool on) {
  absl::Status status = helpers_.Run<SetPortDirectTranslation>(
      helpers_.DeviceJob("changing the ACS settings of", {port}), port, on);
  bus_.MarkStale({port});
  return status;
}

void DirectTranslation::Inspect(Work& work) {
  // An adoption changes no hardware, so it has nothing on the switches to undo.
  if (!enabled_ || work.occasion == Occasion::kAdoption || NicPairsOf(work.record).empty()) return;
  const auto every_unit = [](const UnitRecord&) { return true; };
  work.ForEachUnit(every_unit, [&](UnitRecord& unit) {
    for (const PciAddress& port : PortsAbove(*bus_.topology(), work.record, unit)) {
      // Another allocation may come or go meanwhile, so the ledger is read before and after.
      const bool listed = IsListed(ledger_.Snapshot(), port, Users::kPresent, unit);
      ASSIGN_OR_RETURN(const std::optional<Acs> acs,
                       helpers_.Run<ReadPortAcs>(
                           helpers_.DeviceJob("reading the ACS settings of", {port}), port));
      if (!acs || (acs->capability & kAcsDirectTranslation) == 0) continue;
      if ((acs->control & kAcsDirectTranslation) == 0 || listed ||
          IsListed(ledger_.Snapshot(), port, Users::kPresent, unit)) {
        unit.notes.Edit<AcsPorts>().ports.push_back(port);
      }
    }
    return absl::OkStatus();
  });
}

}  // namespace gpupart
