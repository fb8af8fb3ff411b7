#include "gpupart/host/mender.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>

#include "gpupart/base/status.h"
#include "gpupart/core/reports.h"
#include "gpupart/host/events.h"
#include "gpupart/host/faults.h"

namespace gpupart {
namespace {

constexpr Milliseconds kLongestMendPause = std::chrono::minutes(10);
constexpr size_t kMostMendsKept = 32;

bool CallsForReset(const Quarantine& quarantine, const std::string& boot_id) {
  return FaultIn(quarantine, boot_id).value_or(Concern()).action == HealthAction::kResetDevice;
}

PartFailure FailureOf(const KnownPart& part, const Quarantine& quarantine) {
  FaultOrigin origin = quarantine.notes.Get<FaultOrigin>();
  if (origin.kind.empty()) origin.kind = quarantine.cause.reason;
  return {part.key, origin, quarantine.cause.since_unix_ms};
}

// An operator's cordon says to keep off. A GPU that never goes to VFIO cannot be reset from here.
bool IsLeftToUs(const HostStatus& host, size_t unit) {
  const UnitStatus& status = host.units()[unit];
  const auto waits_for_it = [](const Claim& claim) {
    return claim.allocation->acknowledged && !claim.allocation->HasSteps();
  };
  return host.topology().units()[unit].blockers.empty() && status.cordon.empty() &&
         status.holders.empty() && std::ranges::all_of(status.claims, waits_for_it) &&
         std::ranges::none_of(status.linked, &LinkedUser::shares_reset);
}

bool IsRunning(const std::future<void>& work) {
  return work.valid() && work.wait_for(Milliseconds(0)) != std::future_status::ready;
}

}  // namespace

std::optional<KnownPart> Mender::PartIn(const HostStatus& host, size_t unit) const {
  const Device& device = host.topology().At(host.topology().units()[unit].subjects().front());
  return parts_.At(device.physical_function.value_or(device.address));
}

std::optional<Mender::Patient> Mender::PatientIn(const HostStatus& host, size_t unit) const {
  const std::vector<QuarantinePtr>& all = host.units()[unit].quarantines;
  const auto is_ours = [&](const QuarantinePtr& each) {
    return CallsForReset(*each, host.observed().boot_id) &&
           !host.ledger().leased.contains(each->id);
  };
  if (all.empty() || !std::ranges::all_of(all, is_ours)) return std::nullopt;
  const std::optional<KnownPart> part = PartIn(host, unit);
  if (!part) return std::nullopt;
  // The watch's own quarantine says most about the fault.
  const Quarantine& telling = **std::ranges::max_element(all, {}, [](const QuarantinePtr& each) {
    return each->notes.Find<FaultOrigin>() != nullptr;
  });
  const Unit& place = host.topology().units()[unit];
  return Patient{place.functions, place.subjects().front(), *part, FailureOf(*part, telling)};
}

// A restart of the host is an answer to all that came before it.
std::vector<PartFailure> Mender::FailuresOfThisBoot(const HostStatus& host) const {
  const std::string& boot_id = host.observed().boot_id;
  std::vector<PartFailure> failures;
  for (size_t unit = 0; unit < host.units().size(); ++unit) {
    for (const QuarantinePtr& each : host.units()[unit].quarantines) {
      if (each->boot_id != boot_id || !FaultIn(*each, boot_id)) continue;
      if (const auto part = PartIn(host, unit)) failures.push_back(FailureOf(*part, *each));
    }
  }
  const auto parts = parts_.All();
  for (const KnownPart& part : *parts) {
    for (const Mend& mend : part.mends) {
      if (mend.boot_id == boot_id && mend.fault_unix_ms != 0)
        failures.push_back({part.key, mend.origin, mend.fault_unix_ms});
    }
  }
  return failures;
}

void Mender::Poll() {
  const std::shared_ptr<const HostOptions> options = observer_.options();
  if (!options->mending.enabled || ledger_.Snapshot().quarantines.empty()) return NoteStopped({});
  const HostStatus host = observer_.Status();
  const std::vector<PartFailure> failures = FailuresOfThisBoot(host);
  std::vector<PciAddress> left_alone;
  bool began = false;
  for (size_t unit = 0; unit < host.units().size(); ++unit) {
    const std::optional<Patient> patient = PatientIn(host, unit);
    if (!patient) continue;
    if (IsInBurst(patient->failure, failures, options->mending)) {
      left_alone.push_back(patient->address);
      continue;
    }
    const Attempt& attempt = attempts_[patient->address];
    // One at a pass, so that the next pass sees whose reset this one's would reach.
    if (began || !IsLeftToUs(host, unit) || IsRunning(attempt.running) ||
        std::abs(UnixMilliseconds() - patient->failure.unix_ms) < options->mending.delay.count())
      continue;
    began = Begin(*patient, host);
  }
  NoteStopped(left_alone);
}

bool Mender::Begin(const Patient& patient, const HostStatus& host) {
  const MendingOptions& options = host.options().mending;
  const std::string& boot_id = host.observed().boot_id;
  if (const std::string why = WhyInspect(patient.failure, patient.part.mends, boot_id, options);
      !why.empty()) {
    Escalate(patient, why);
    return false;
  }

  Attempt& attempt = attempts_[patient.address];
  const bool is_retry =
      std::exchange(attempt.fault_unix_ms, patient.failure.unix_ms) == patient.failure.unix_ms;
  if (is_retry && Clock::now() < attempt.next) return false;
  attempt.pause = is_retry ? std::min(attempt.pause * 2, kLongestMendPause)
                           : std::max(options.delay, host.options().monitor_interval);
  attempt.next = Clock::now() + attempt.pause;
  const bool is_of_this_boot =
      std::ranges::all_of(host.units()[*host.topology().UnitOf(patient.address)].quarantines,
                          [&](const QuarantinePtr& each) { return each->boot_id == boot_id; });
  const Mend mend{patient.failure.origin, is_of_this_boot ? patient.failure.unix_ms : 0,
                  UnixMilliseconds(), boot_id};
  attempt.running = std::async(std::launch::async,
                               [this, patient, mend, is_retry] { Treat(patient, mend, is_retry); });
  return true;
}

void Mender::Treat(const Patient& patient, const Mend& mend, bool is_retry) {
  // The mend is stored before it begins, so that one that takes the host down is not tried again.
  const auto record = [&](const std::optional<Mend>& now, const char* type,
                          const std::string& what) {
    std::vector<Event> events;
    if (type != nullptr) {
      events = {{.type = type,
                 .message = absl::StrCat(patient.address.ToString(), " ", what),
                 .addresses = {patient.address}}};
    }
    const auto edit = [&](KnownPart& part) {
      std::erase_if(part.mends, [](const Mend& each) { return !each.done; });
      if (part.mends.size() >= kMostMendsKept) part.mends.erase(part.mends.begin());
      if (now) part.mends.push_back(*now);
    };
    absl::Status status = parts_.Edit(patient.part.key, edit, events);
    if (status.ok() && type != nullptr)
      Publish([&](MendingObservation& state) { ++state.actions[type]; });
    return status;
  };
  if (!record(mend, is_retry ? nullptr : event::kMending,
              "is being reset for its fault: " + mend.origin.kind)
           .ok())
    return;
  Publish([&](MendingObservation& state) {
    state.under_way.insert(patient.functions.begin(), patient.functions.end());
  });

  const absl::Status status = maintenance_.ResetDevice(patient.address, "").status();
  if (status.ok()) {
    Mend done = mend;
    done.done = true;
    record(done, event::kMended, "was reset and checked, and is on offer again").IgnoreError();
  } else if (IsHardwareFault(status)) {
    record(std::nullopt, nullptr, "").IgnoreError();
    Escalate(patient, absl::StrCat("was not cured by a reset: ", status.message()));
  } else {
    record(std::nullopt, is_retry ? nullptr : event::kMendPostponed,
           absl::StrCat("cannot be reset now, and is tried again later: ", status.message()))
        .IgnoreError();
  }
  Publish([&](MendingObservation& state) {
    for (const PciAddress& function : patient.functions) state.under_way.erase(function);
  });
}

void Mender::Escalate(const Patient& patient, const std::string& why) {
  const HostStatus host = observer_.Status();
  const std::optional<size_t> unit = host.topology().UnitOf(patient.address);
  if (!unit) return;
  const Concern concern = About(patient.address, HealthAction::kInspectHardware, why);
  std::vector<Event> announcement = {{.type = event::kMendEscalated,
                                      .severity = Event::Severity::kError,
                                      .message = concern.message,
                                      .addresses = {patient.address},
                                      .recommended_action = HealthActionName(concern.action)}};
  for (const QuarantinePtr& each : host.units()[*unit].quarantines) {
    std::optional<Lease<Quarantine>> lease = ledger_.TryAcquire<Quarantine>(each->id);
    if (!lease || !CallsForReset(lease->record(), host.observed().boot_id)) continue;
    SetCause(lease->record(), CauseFor(concern));
    // The breaker goes by when it failed.
    lease->record().cause.since_unix_ms = patient.failure.unix_ms;
    if (!lease->Commit({.events = announcement}).ok() || announcement.empty()) continue;
    announcement.clear();
    Publish([](MendingObservation& state) { ++state.actions[event::kMendEscalated]; });
  }
}

void Mender::NoteStopped(const std::vector<PciAddress>& left_alone) {
  if (stopped_ != left_alone.empty()) return;
  stopped_ = !stopped_;
  if (stopped_) {
    store_.Announce(
        {.type = event::kMendingStopped,
         .severity = Event::Severity::kError,
         .message = absl::StrCat("many devices failed at once, so ", JoinAddresses(left_alone),
                                 " will not be reset unattended; look for a common "
                                 "cause, then run \"gpupartctl reset\" on each"),
         .addresses = left_alone,
         .recommended_action = HealthActionName(HealthAction::kResetDevice)});
  }
  Publish([&](MendingObservation& state) {
    state.stopped = stopped_;
    if (stopped_) ++state.actions[event::kMendingStopped];
  });
}

void Mender::Publish(const std::function<void(MendingObservation&)>& change) {
  const MutexLock lock(mutex_);
  change(state_);
  observer_.PublishMending(state_);
}

}  // namespace gpupart
