#include "gpupart/host/verification.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/time/time.h>

#include <algorithm>
#include <functional>
#include <map>
#include <ranges>

#include "gpupart/base/clock.h"
#include "gpupart/base/fields.h"
#include "gpupart/base/files.h"
#include "gpupart/base/status.h"
#include "gpupart/core/plain_step.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/events.h"
#include "gpupart/resources/gpu/identity.h"
#include "gpupart/resources/gpu/vendor.h"
#include "gpupart/store/event.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/topology.h"
#include "host/host.pb.h"

namespace gpupart {
namespace {

using enum Evidence::Result;

// The note on a GPU: what its registers showed after its last reset.
struct ModesRead {
  Facts modes;
  GPUPART_FIELDS(modes)
  using Message = wire::ModesRead;
};

// A quarantine gets the condition, and a caller is told that the hardware failed.
absl::Status Rejected(const char* reason, std::string message) {
  return ErrorWith(Reason::kHardwareFailed, Degraded(reason, std::move(message)));
}

// On the way back, a rejected unit must still have its other steps undone.
absl::Status AsFault(UnitRecord& unit, const absl::Status& status) {
  if (!HasOwnCondition(status)) return status;
  unit.fault = ConditionFor(status);
  return absl::OkStatus();
}

// After a rollback, nobody has had it.
bool IsWorthChecking(const Allocation* allocation, const UnitRecord& unit) {
  return !unit.fault && (allocation == nullptr || unit.hand_over);
}

void Learn(KnownPart& part, const Facts& found, bool may_add) {
  const Facts before = part.baseline;
  ExtendBaseline(part.baseline, found, may_add);
  if (part.baseline_unix_ms == 0) {
    if (may_add) part.baseline_unix_ms = UnixMilliseconds();
    return;
  }
  // What has only now become readable is as the last tenant left it.
  part.used_before_baseline |= std::ranges::any_of(FactRules(), [&](const FactRule& rule) {
    return rule.kind != FactRule::kCounter && part.baseline.contains(rule.name) &&
           !before.contains(rule.name);
  });
}

// Why a part that differs in nothing is still not known to be clean; empty if it is.
std::string DoubtAbout(const KnownPart& part, const HandOverOptions& options, const Facts& found) {
  if (part.used_before_baseline) return "it has no baseline from before it was first used";
  std::vector<std::string> unread;
  for (const FactRule& rule : FactRules()) {
    // A GPU has no error counts while ECC is off.
    if (rule.kind == FactRule::kMode || rule.kind == FactRule::kCounter ||
        found.contains(rule.name))
      continue;
    const bool is_of_its_kind =
        absl::StartsWith(rule.name, "nic_") == (part.kind == DeviceKind::kNic);
    if (part.baseline.contains(rule.name) || (is_of_its_kind && options.wanted.contains(rule.name)))
      unread.emplace_back(rule.name);
  }
  return unread.empty() ? "" : "could not read " + absl::StrJoin(unread, ", ");
}

std::string ListOfChanges(const std::vector<Difference>& differences) {
  return absl::StrJoin(differences, ", ", [](std::string* out, const Difference& each) {
    absl::StrAppend(out, each.rule->name, " was ", each.found, " and not ", each.wanted);
  });
}

}  // namespace

bool StaysWithItsTenant(const Target& target) {
  if (target.allocation == nullptr || !target.allocation->former) return false;
  const FunctionRecord& lead = target.unit->Lead();
  return std::ranges::any_of(target.allocation->former->units, [&](const UnitRecord& former) {
    const PartMatch match = ComparePart(former.Lead().part, lead.part);
    return former.hand_over &&
           (match == PartMatch::kSame ||
            (match != PartMatch::kDifferent && former.Lead().address == lead.address));
  });
}

std::vector<std::unique_ptr<Step>> Verification::MakeSteps() {
  PlainStep verify({.name = "verify", .stage = Stage::kQuiesce, .stays_warm = true});
  verify.is_needed = [](const Subject&) { return true; };
  verify.apply = [this](const Target& target) {
    if (target.allocation == nullptr) return absl::OkStatus();
    return Verify(target, StaysWithItsTenant(target) ? Moment::kSameTenant : Moment::kBeforeTenant);
  };
  verify.before_undo = std::bind_front(&Verification::ReadTogether, this);
  verify.undo = [this](const Target& target) {
    if (target.record.extent == Record::Extent::kWhole)
      RETURN_IF_ERROR(vfio_.PutBack(*target.unit, target.hold));
    if (!IsWorthChecking(target.allocation, *target.unit)) return absl::OkStatus();
    return AsFault(*target.unit,
                   Verify(target, target.unit->hand_over ? Moment::kAfterTenant : Moment::kReset));
  };

  // Both ways it comes right after the reset.
  PlainStep registers({.name = "read_registers",
                       .stage = Stage::kClean,
                       .undo_stage = Stage::kTake,
                       .stays_warm = true});
  registers.is_needed = [](const Subject& subject) {
    return subject.record.extent == Record::Extent::kWhole &&
           subject.unit->Lead().kind == DeviceKind::kGpu;
  };
  registers.apply = [this](const Target& target) {
    if (target.allocation == nullptr) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Hold hold, vfio_.HoldGroups(*target.unit));
    return ReadRegisters(*target.unit, hold, !StaysWithItsTenant(target));
  };
  registers.undo = [this](const Target& target) {
    if (!IsWorthChecking(target.allocation, *target.unit) || !vfio_.IsBound(*target.unit))
      return absl::OkStatus();
    return AsFault(*target.unit,
                   ReadRegisters(*target.unit, target.hold, /*may_add_to_baseline=*/false));
  };
  return StepList(std::move(verify), std::move(registers));
}

void Verification::Inspect(Work& work) { work.record_result.Update(parts_.Follow()); }

void Verification::BeginUse(Allocation& allocation) { NoteUse(allocation); }

void Verification::NoteUse(const Allocation& allocation) {
  for (const UnitRecord& unit : allocation.units) {
    for (const FunctionRecord& function : unit.functions) {
      const std::optional<KnownPart> part = parts_.At(function.address);
      if (!part || part->baseline_unix_ms != 0) continue;
      // If the disk refuses this, it refuses the allocation too.
      parts_.Edit(part->key, [](KnownPart& stored) { stored.used_before_baseline = true; })
          .IgnoreError();
    }
  }
}

// A warm GPU was verified against the config of that time.
std::string Verification::Stamp(const UnitRecord& /*unit*/) const {
  std::string stamp = options_.require_confirmation ? " confirmed" : "";
  for (const auto& [name, values] : options_.wanted)
    absl::StrAppend(&stamp, " ", name, "=", absl::StrJoin(values, ","));
  return stamp;
}

void Verification::Forget(UnitRecord& unit) const {
  for (FunctionRecord& function : unit.functions) {
    function.notes.Erase<InspectedFacts>();
    function.notes.Erase<ModesRead>();
  }
}

absl::Status Verification::Attest(UnitRecord& unit, Evidence evidence) const {
  const Evidence& added = unit.evidence.emplace_back(std::move(evidence));
  if (!options_.require_confirmation ||
      (added.result != kNotConfirmed && added.result != kNotVerified))
    return absl::OkStatus();
  return Rejected(condition::kNotConfirmed,
                  absl::StrCat("hand_over.require_confirmation is set, and ", added.name, " of ",
                               added.address->ToString(), " is not confirmed: ", added.detail));
}

absl::StatusOr<Facts> Verification::Read(const KnownPart& part) {
  Facts facts;
  if (part.kind == DeviceKind::kGpu) {
    ASSIGN_OR_RETURN(GpuReport report, gpus_.Ask(part.address));
    facts = std::move(report.facts);
  } else {
    ASSIGN_OR_RETURN(facts, nics_.ReadFacts(part.address));
  }
  if (facts.empty()) return Error(Reason::kUnsupported, "no driver reports on ", part.address);
  return facts;
}

// A GPU that gives no answer here is then asked alone.
void Verification::ReadTogether(const Allocation* allocation,
                                const std::vector<UnitRecord*>& units) {
  std::map<PciAddress, FunctionRecord*> gpus;
  for (UnitRecord* unit : units) {
    for (FunctionRecord& function : unit->functions) {
      function.notes.Erase<InspectedFacts>();
      if (function.kind == DeviceKind::kGpu && IsWorthChecking(allocation, *unit))
        gpus[function.address] = &function;
    }
  }
  const auto addresses = std::views::keys(gpus);
  for (const auto& [gpu, report] : gpus_.AskTogether({addresses.begin(), addresses.end()})) {
    if (report.ok()) gpus.at(gpu)->notes.Edit<InspectedFacts>().facts = report->facts;
  }
}

absl::Status Verification::Verify(const Target& target, Moment moment) {
  const FailedLooks looks;
  const size_t earlier_evidence = target.unit->evidence.size();
  absl::Status status;
  for (FunctionRecord& function : target.unit->functions) {
    const std::optional<KnownPart> part = parts_.At(function.address);
    if (part && status.ok()) status = VerifyFunction(target, function, *part, moment);
  }
  if (looks.status().ok()) return status;
  // The daemon's own shortage says nothing about the device, so it is compared again.
  target.unit->evidence.resize(earlier_evidence);
  return looks.status();
}

absl::Status Verification::VerifyFunction(const Target& target, FunctionRecord& function,
                                          const KnownPart& part, Moment moment) {
  UnitRecord& unit = *target.unit;
  const bool is_whole = target.record.extent == Record::Extent::kWhole;
  const bool going_out = moment == Moment::kBeforeTenant || moment == Moment::kSameTenant;
  const bool was_with_tenant = moment == Moment::kSameTenant || moment == Moment::kAfterTenant;
  const auto reject = [&](const std::vector<Difference>& differences, Facts found) {
    unit.evidence.push_back({kBaselineEvidence, kFailed, ListOfChanges(differences),
                             function.address, std::move(found)});
    return Rejected(condition::kDeviceChanged, Explain(function.address, differences));
  };

  const Facts& inspected = function.notes.Get<InspectedFacts>().facts;
  absl::StatusOr<Facts> found = inspected.empty() ? Read(part) : inspected;
  KnownPart known;
  RETURN_IF_ERROR(parts_.Edit(part.key, [&](KnownPart& stored) {
    if (found.ok()) Learn(stored, *found, !was_with_tenant);
    known = stored;
  }));

  if (!found.ok()) {
    const Reason reason = ReasonOf(found.status());
    if (reason == Reason::kHardwareHung) return found.status();
    if (reason == Reason::kUnsupported)
      return Attest(unit, {kBaselineEvidence, kNotVerified,
                           "its maker's driver or library is not there to ask", function.address});
    // The host's driver refuses a GPU that is in confidential or protected mode.
    const Facts& modes = function.notes.Get<ModesRead>().modes;
    const std::vector<Difference> changed =
        Compare(known.baseline, options_, modes, /*modes=*/true);
    if (!changed.empty()) return reject(changed, modes);
    // No tenant gets it before its driver has answered, and it is compared then.
    return Attest(
        unit, {kBaselineEvidence, kNotConfirmed, "its driver did not answer", function.address});
  }

  // Its ports' GUIDs are for the network's own check, which network.port_guids can satisfy.
  if (!GuidsOf(unit).empty()) {
    for (const char* name : {"node_guid", "port_guids"}) known.baseline.erase(name);
  }
  std::vector<Difference> differences = Compare(known.baseline, options_, *found);
  if (moment == Moment::kSameTenant) {
    const bool agrees = differences.empty() && DoubtAbout(known, options_, *found).empty();
    unit.evidence.push_back({kBaselineEvidence, agrees ? kPassed : kNotConfirmed,
                             "it stayed with this allocation through a restart of the host",
                             function.address, *found});
    return absl::OkStatus();
  }
  std::string restored;
  std::vector<Difference> settings = differences;
  std::erase_if(settings,
                [](const Difference& each) { return each.rule->kind != FactRule::kSetting; });
  if (is_whole && !settings.empty()) {
    restored = ListOfChanges(settings);
    RETURN_IF_ERROR(Restore(unit, known, settings));
    found = Read(known);
    RETURN_IF_ERROR(found.status());
    // Changing ECC may clear the counts, which is no further fault.
    const auto restart_counts = [&](KnownPart& each) {
      for (const auto& [name, value] : *found) {
        if (name.ends_with("_errors")) each.baseline[name] = value;
      }
    };
    restart_counts(known);
    differences = Compare(known.baseline, options_, *found);
    if (differences.empty()) {
      RETURN_IF_ERROR(
          parts_.Edit(known.key, restart_counts,
                      {EventAbout(known, event::kSettingRestored, "is restored: " + restored)}));
    }
  }
  if (!differences.empty()) return reject(differences, *found);
  if (is_whole && !going_out && (*found)["mig"] == "on") {
    RETURN_IF_ERROR(slices_.TurnMigOff(function.address, /*persistence_mode=*/false));
    (*found)["mig"] = "off";
    absl::StrAppend(&restored, restored.empty() ? "" : ", ", "mig was on and not off");
  }
  std::erase_if(*found, [](const auto& fact) { return fact.second.empty(); });

  Evidence evidence{kBaselineEvidence, restored.empty() ? kPassed : kRestored, restored,
                    function.address, *found};
  if (const std::string doubt = DoubtAbout(known, options_, *found); !doubt.empty()) {
    evidence.result = kNotConfirmed;
    evidence.detail = doubt;
  } else if (evidence.detail.empty()) {
    evidence.detail = "as on " + absl::FormatTime("%Y-%m-%dT%H:%M:%SZ",
                                                  absl::FromUnixMillis(known.baseline_unix_ms),
                                                  absl::UTCTimeZone());
  }
  return Attest(unit, std::move(evidence));
}

absl::Status Verification::Restore(UnitRecord& unit, const KnownPart& part,
                                   const std::vector<Difference>& differences) {
  GpuVendor* maker = gpus_.MakerOf(gpus_.Latest()->topology->At(part.address));
  for (const Difference& difference : differences) {
    // A setting that the driver will not take is found when it is read back.
    const absl::Status set =
        maker->SetAtNextReset(part.address, difference.rule->name, difference.wanted);
    if (ReasonOf(set) == Reason::kHardwareHung) return set;
  }
  RETURN_IF_ERROR(nvidia_.SetPersistence(unit, false));
  return vfio_.RoundTrip(unit, [] { return absl::OkStatus(); });
}

absl::Status Verification::ReadRegisters(UnitRecord& unit, const Hold& hold,
                                         bool may_add_to_baseline) {
  const std::shared_ptr<const Topology> topology = gpus_.Latest()->topology;
  for (FunctionRecord& function : unit.functions) {
    const Device* device = topology->Find(function.address);
    std::optional<KnownPart> part = parts_.At(function.address);
    if (function.kind != DeviceKind::kGpu || device == nullptr || !part) continue;
    GpuVendor* maker = gpus_.MakerOf(*device);
    const absl::StatusOr<RegisterReading> reading =
        maker != nullptr ? maker->ReadRegisters(*device, hold)
                         : Error(Reason::kUnsupported, "its maker is not known");
    if (ReasonOf(reading.status()) == Reason::kHardwareHung) return reading.status();
    const std::string doubt =
        reading.ok() ? reading->doubt : std::string(reading.status().message());
    const bool unknown = ReasonOf(reading.status()) == Reason::kUnsupported;
    RETURN_IF_ERROR(Attest(unit, {"memory_clear",
                                  unknown         ? kNotVerified
                                  : doubt.empty() ? kPassed
                                                  : kNotConfirmed,
                                  doubt, function.address}));
    if (!reading.ok() || reading->modes.empty()) continue;

    const Facts& modes = function.notes.Edit<ModesRead>().modes = reading->modes;
    RETURN_IF_ERROR(parts_.Edit(part->key, [&](KnownPart& stored) {
      ExtendBaseline(stored.baseline, modes, may_add_to_baseline);
      part = stored;
    }));
    const std::vector<Difference> changed =
        Compare(part->baseline, options_, modes, /*modes=*/true);
    if (!changed.empty() && options_.require_confirmation)
      return Rejected(condition::kDeviceChanged, Explain(function.address, changed));
    unit.evidence.push_back({"modes", changed.empty() ? kPassed : kNotConfirmed,
                             ListOfChanges(changed), function.address, modes});
  }
  return absl::OkStatus();
}

absl::Status Verification::AcceptBaseline(const KnownPart& part, const std::string& caller) {
  ASSIGN_OR_RETURN(const Facts found, Read(part));
  Facts baseline;
  ExtendBaseline(baseline, found, /*may_add=*/true);
  Event accepted =
      EventAbout(part, event::kBaselineAccepted,
                 "has a new baseline: " + absl::StrJoin(baseline, ", ", absl::PairFormatter(" ")));
  accepted.requested_by = caller;
  return parts_.Edit(part.key,
                     [&](KnownPart& stored) {
                       stored.baseline = baseline;
                       stored.baseline_unix_ms = UnixMilliseconds();
                       stored.used_before_baseline = false;
                     },
                     {accepted});
}

}  // namespace gpupart
