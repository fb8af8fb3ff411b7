#include "gpupart/host/operator_checks.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <chrono>

#include "gpupart/allocator/allocator.h"
#include "gpupart/base/fields.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/plain_step.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/events.h"
#include "gpupart/host/host_status.h"
#include "gpupart/host/verification.h"
#include "gpupart/resources/gpu/vendor.h"
#include "gpupart/store/event.h"
#include "host/host.pb.h"

namespace gpupart {
namespace {

using When = CheckProgram::When;

constexpr char kIdlePlace[] = "idle-check";
constexpr auto kPauseBetweenAttempts = std::chrono::seconds(10);
constexpr size_t kShownOutputBytes = 600;

// The note on a unit that is in the middle of a reset.
struct AwaitsReturnChecks {
  bool from_reset = true;
  GPUPART_FIELDS(from_reset)
  using Message = wire::AwaitsReturnChecks;
};

// The unit of a part that nobody has or wants, and that is on its host driver.
std::optional<size_t> IdleUnitOf(const HostStatus& host, const KnownPart& part) {
  const std::optional<size_t> unit = host.topology().UnitOf(part.address);
  if (!unit || part.removed_unix_ms != 0 || host.IsBlocked(*unit) ||
      !IsHostDriver(host.observed().drivers.value.at(part.address)))
    return std::nullopt;
  const Supply supply = host.SupplyWith([](UnitStatus& status) { status.cordon.clear(); });
  return supply.obstacles.contains(*unit) ? std::nullopt : unit;
}

}  // namespace

std::vector<std::unique_ptr<Step>> OperatorChecks::MakeSteps() {
  // Both ways it comes before "verify", so that a program may mend what that would refuse.
  PlainStep step(
      {.name = "operator_checks", .stage = Stage::kClear, .undo_stage = Stage::kCleanOnHost});
  step.is_needed = [this](const Subject&) { return !options_.checks.empty(); };
  step.apply = [this](const Target& target) { return Apply(target); };
  step.undo = [this](const Target& target) { return Undo(target); };

  // This outlasts a reboot, after which no step is left to undo. It comes last, so that a unit that
  // is rolled back owes nothing.
  PlainStep owe({.name = "owe_checks", .stage = Stage::kGrant});
  owe.is_needed = [this](const Subject& subject) {
    return subject.allocation != nullptr && !options_.checks.empty();
  };
  owe.apply = [this](const Target& target) {
    return MarkDue(*target.unit, When::kAfterTenant).status();
  };
  return StepList(std::move(step), std::move(owe));
}

void OperatorChecks::Inspect(Work& work) {
  if (!options_.checks.empty())
    work.record_result.Update(
        programs_.Stop(kIdlePlace).ok()
            ? absl::OkStatus()
            : Error(Reason::kDriverUnavailable, "an idle check does not end; see dmesg"));
}

std::vector<const CheckProgram*> OperatorChecks::ProgramsFor(DeviceKind kind,
                                                             const Occasions& occasions) const {
  std::vector<const CheckProgram*> programs;
  for (const CheckProgram& program : options_.checks) {
    if (program.devices == kind &&
        std::ranges::find_first_of(program.when, occasions) != program.when.end())
      programs.push_back(&program);
  }
  return programs;
}

std::vector<KnownPart> OperatorChecks::PartsOf(const UnitRecord& unit) const {
  std::vector<KnownPart> parts;
  for (const FunctionRecord& function : unit.functions) {
    if (std::optional<KnownPart> part = parts_.At(function.address))
      parts.push_back(*std::move(part));
  }
  return parts;
}

absl::StatusOr<bool> OperatorChecks::MarkDue(const UnitRecord& unit, When occasion) {
  bool any = false;
  for (const KnownPart& part : PartsOf(unit)) {
    if (ProgramsFor(part.kind, {occasion}).empty()) continue;
    any = true;
    RETURN_IF_ERROR(parts_.Edit(part.key, [&](KnownPart& stored) { stored.due.insert(occasion); }));
  }
  return any;
}

// A check would disturb the GPU's other slices, so it waits for the last to go.
bool OperatorChecks::IsShared(const Target& target, bool with_those_ending) const {
  if (target.record.extent != Record::Extent::kPart) return false;
  const LedgerSnapshot ledger = ledger_.Snapshot();
  return std::ranges::any_of(ledger.allocations, [&](const auto& entry) {
    const Allocation& other = *entry.second;
    return other.id != target.record.id && (with_those_ending || !other.IsEnding()) &&
           other.HasSteps() && other.Gpus() == target.record.Gpus();
  });
}

absl::Status OperatorChecks::Apply(const Target& target) {
  UnitRecord& unit = *target.unit;
  if (target.allocation == nullptr) {
    unit.notes.Edit<AwaitsReturnChecks>();
    return static_cast<const Quarantine&>(target.record).IsCleaning()
               ? absl::OkStatus()
               : MarkDue(unit, When::kRepair).status();
  }
  if (!unit.pooled && !StaysWithItsTenant(target) && !IsShared(target))
    RETURN_IF_ERROR(RunDue(target));
  std::erase_if(unit.evidence,
                [](const Evidence& each) { return each.name.starts_with("check "); });
  for (const KnownPart& part : PartsOf(unit)) {
    for (Evidence check : part.last_checks) {
      check.address = part.address;
      unit.evidence.push_back(std::move(check));
    }
  }
  return absl::OkStatus();
}

absl::Status OperatorChecks::Undo(const Target& target) {
  UnitRecord& unit = *target.unit;
  if (target.allocation != nullptr) {
    if (!unit.hand_over) return absl::OkStatus();
    ASSIGN_OR_RETURN(const bool due, MarkDue(unit, When::kAfterTenant));
    // A repair runs them as it prepares the unit again.
    if (!target.allocation->IsEnding()) return MarkDue(unit, When::kRepair).status();
    return due && !unit.fault && !IsShared(target)
               ? ErrorWith(Reason::kDeviceUnavailable, Cleaning())
               : absl::OkStatus();
  }

  // A program of an earlier daemon's may still be running, with the unit on VFIO.
  for (const KnownPart& part : PartsOf(unit))
    RETURN_IF_ERROR(programs_.Stop("check-" + part.address.ToString()));
  if (target.record.extent == Record::Extent::kWhole)
    RETURN_IF_ERROR(vfio_.PutBack(unit, target.hold));
  // A broken unit is checked only once it has been reset.
  const bool was_reset = unit.notes.Erase<AwaitsReturnChecks>();
  if (unit.fault || IsShared(target) ||
      (!was_reset && !static_cast<const Quarantine&>(target.record).IsWaiting()))
    return absl::OkStatus();
  const absl::Status still_cleaning = ErrorWith(Reason::kDeviceUnavailable, Cleaning());
  if (IsShared(target, /*with_those_ending=*/true)) return still_cleaning;
  const absl::Status status = RunDue(target);
  if (ReasonOf(status) == Reason::kShuttingDown &&
      static_cast<const Quarantine&>(target.record).IsCleaning())
    return still_cleaning;
  if (!HasOwnCondition(status)) return status;
  unit.fault = ConditionFor(status);
  return absl::OkStatus();
}

absl::Status OperatorChecks::RunDue(const Target& target) {
  UnitRecord& unit = *target.unit;
  for (const KnownPart& part : PartsOf(unit)) {
    const std::vector<const CheckProgram*> due = ProgramsFor(part.kind, part.due);
    if (due.empty()) continue;
    const std::string place = "check-" + part.address.ToString();
    RETURN_IF_ERROR(programs_.Stop(place));
    RETURN_IF_ERROR(programs_.Permit(place));
    for (const CheckProgram* program : due) {
      const auto run = [&] { return Run(*program, part, place, unit.evidence); };
      if (!program->on_vfio) {
        RETURN_IF_ERROR(run());
      } else if (target.record.extent == Record::Extent::kWhole) {
        RETURN_IF_ERROR(nvidia_.SetPersistence(unit, false));
        RETURN_IF_ERROR(vfio_.RoundTrip(unit, run));
        // A program may have changed what the inspection saw.
        for (FunctionRecord& function : unit.functions) function.notes.Erase<InspectedFacts>();
      }
    }
    RETURN_IF_ERROR(parts_.Edit(part.key, [&](KnownPart& stored) {
      std::erase_if(stored.due,
                    [&](When occasion) { return !ProgramsFor(part.kind, {occasion}).empty(); });
    }));
  }
  return absl::OkStatus();
}

absl::Status OperatorChecks::Run(const CheckProgram& program, const KnownPart& part,
                                 const std::string& place, std::vector<Evidence>& evidence) {
  const std::string address = part.address.ToString();
  std::vector<std::string> command = program.command;
  for (std::string& word : command)
    absl::StrReplaceAll(
        {{"{address}", address}, {"{uuid}", part.part.uuid}, {"{serial}", part.part.serial}},
        &word);
  ASSIGN_OR_RETURN(
      const ProgramEnding ending,
      programs_.Run(
          place, command,
          {"GPUPART_DEVICE_ADDRESS=" + address, "GPUPART_DEVICE_UUID=" + part.part.uuid,
           "GPUPART_DEVICE_SERIAL=" + part.part.serial, "GPUPART_DEVICE_IDS=" + part.part.ids},
          program.limit));
  if (ending.stopped)
    return Error(Reason::kShuttingDown, "the check ", Quote(program.name), " of ", address,
                 " was stopped");

  // What a program prints might name a tenant, so it is left out of the evidence.
  const bool passed = ending.failure.empty();
  const Evidence result{"check " + program.name,
                        passed ? Evidence::Result::kPassed : Evidence::Result::kFailed,
                        ending.failure, part.address};
  evidence.push_back(result);
  std::vector<Event> events;
  if (passed)
    events
        .emplace_back(
            EventAbout(part, event::kCheckPassed, "passed the check " + Quote(program.name)))
        .history_only = true;
  RETURN_IF_ERROR(parts_.Edit(
      part.key,
      [&](KnownPart& stored) {
        std::erase_if(stored.last_checks,
                      [&](const Evidence& each) { return each.name == result.name; });
        stored.last_checks.push_back(result);
        // The reset that ends the quarantine must run it again.
        if (!passed && place == kIdlePlace) stored.due.insert(When::kIdle);
      },
      events));
  if (passed) return absl::OkStatus();
  const std::string output = Printable(
      absl::string_view(ending.output)
          .substr(ending.output.size() - std::min(ending.output.size(), kShownOutputBytes)));
  return ErrorWith(
      Reason::kHardwareFailed,
      Degraded(condition::kCheckFailed,
               absl::StrCat(address, " failed the check ", Quote(program.name), ", which ",
                            ending.failure, output.empty() ? "" : ": ", output)));
}

void OperatorChecks::StartDue(DueChecks& begun,
                              const std::function<void(const PciAddress&)>& clean) {
  if (options_.checks.empty()) return;
  const HostStatus host = observer_.Status();
  const auto parts = parts_.All();
  for (const KnownPart& part : *parts) {
    if (ProgramsFor(part.kind, part.due).empty() || !IdleUnitOf(host, part)) continue;
    DueCheck& attempt = begun[part.address];
    if (Clock::now() < attempt.next ||
        (attempt.running.valid() &&
         attempt.running.wait_for(Milliseconds(0)) != std::future_status::ready))
      continue;
    attempt = {std::async(std::launch::async, clean, part.address),
               Clock::now() + kPauseBetweenAttempts};
  }
}

void OperatorChecks::CheckIdle() {
  if (Clock::now() < next_idle_check_) return;
  const auto parts = parts_.All();
  for (const KnownPart& part : *parts) {
    const std::vector<const CheckProgram*> programs = ProgramsFor(part.kind, {When::kIdle});
    if (programs.empty() ||
        UnixMilliseconds() < part.idle_check_unix_ms + options_.idle_interval.count())
      continue;
    // An allocation reserves and then takes the permit away; this does the reverse. So one sees the
    // other.
    if (!programs_.Stop(kIdlePlace).ok() || !programs_.Permit(kIdlePlace).ok()) return;
    const HostStatus host = observer_.Status();
    const std::optional<size_t> unit = IdleUnitOf(host, part);
    if (!unit || !host.ledger().leased.empty()) continue;

    observer_.PublishIdleCheck(part.address);
    std::vector<Evidence> evidence;
    absl::Status status;
    for (const CheckProgram* program : programs) {
      if (status.ok()) status = Run(*program, part, kIdlePlace, evidence);
    }
    observer_.PublishIdleCheck(std::nullopt);
    // While one runs, real holders are hidden too, so an allocation's retry must find none running.
    if (ReasonOf(status) == Reason::kShuttingDown)
      next_idle_check_ = Clock::now() + std::chrono::minutes(1);
    if (IsHardwareFault(status)) {
      Change change;
      change.AddQuarantine(host.observed().boot_id, {host.Describe(*unit)}, ConditionFor(status));
      status = ledger_.Commit(std::move(change));
    }
    if (status.ok())
      parts_
          .Edit(part.key, [](KnownPart& stored) { stored.idle_check_unix_ms = UnixMilliseconds(); })
          .IgnoreError();
    return;
  }
}

}  // namespace gpupart
