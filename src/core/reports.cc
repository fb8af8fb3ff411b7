#include "gpupart/core/reports.h"

#include <absl/strings/cord.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <random>

#include "core/records.pb.h"
#include "gpupart/base/clock.h"
#include "gpupart/base/fields.h"
#include "gpupart/base/text.h"

namespace gpupart {
namespace {

constexpr char kConditionPayload[] = "gpupart/condition";

// The record knows which parts it has, whatever is at their addresses now.
Event WithDevices(Event event, const Record& record) {
  for (const UnitRecord& unit : record.units) {
    for (const FunctionRecord& function : unit.functions) {
      if (function.kind != DeviceKind::kOther)
        event.devices.push_back({function.address, function.part.uuid, function.part.serial});
    }
  }
  return event;
}

}  // namespace

Condition Degraded(std::string reason, std::string message) {
  return {Condition::Type::kDegraded, std::move(reason), std::move(message), UnixMilliseconds()};
}

Condition Waiting(std::string reason, std::string message) {
  return {Condition::Type::kWaiting, std::move(reason), std::move(message), UnixMilliseconds()};
}

absl::Status ErrorWith(Reason reason, const Condition& condition) {
  absl::Status error = MakeError(reason, condition.message);
  error.SetPayload(kConditionPayload, absl::Cord(Encode<Condition, wire::Condition>(condition)));
  return error;
}

bool HasOwnCondition(const absl::Status& error) {
  return error.GetPayload(kConditionPayload).has_value();
}

Condition ConditionFor(const absl::Status& error) {
  if (const auto own = error.GetPayload(kConditionPayload)) {
    return Decode<Condition, wire::Condition>(std::string(*own)).value();
  }
  const Reason reason = ReasonOf(error);
  return (MayPass(reason) ? Waiting : Degraded)(ReasonName(reason), std::string(error.message()));
}

bool IsHardwareFault(const absl::Status& error) {
  return ReasonOf(error) == Reason::kHardwareFailed || ReasonOf(error) == Reason::kHardwareHung;
}

std::vector<PciAddress> ShownAddresses(const Record& record) {
  std::vector<PciAddress> gpus = record.Gpus();
  return gpus.empty() ? record.Functions() : gpus;
}

absl::Status BeingReleased(const std::string& id) {
  return Error(Reason::kAllocationReleasing, "the allocation ", Quote(id),
               " is being released; wait for that, then ask again");
}

absl::Status NotReadyYet(const std::string& id, const Condition* cause) {
  return Error(Reason::kAllocationWaiting, "the allocation ", Quote(id), " is not ready yet",
               cause != nullptr ? ": " + cause->message : "; try again");
}

absl::Status ReboundBeforeReset(const PciAddress& function) {
  return Error(Reason::kDeviceHeld, function,
               " was rebound by someone else before its reset; stop whatever else manages it");
}

absl::Status AllocationNotFound(const std::string& id) {
  return Error(Reason::kAllocationNotFound, "there is no allocation ", Quote(id),
               " on this host; see \"gpupartctl list\"");
}

Event EventAbout(const Allocation& allocation, const char* type, std::string message,
                 std::string requested_by, Event::Severity severity) {
  return WithDevices({type, severity, std::move(message), allocation.id, ShownAddresses(allocation),
                      std::move(requested_by)},
                     allocation);
}

Event EventAbout(const Quarantine& quarantine, const char* type, std::string message,
                 std::string requested_by) {
  return WithDevices({type, Event::Severity::kInfo, std::move(message), "",
                      ShownAddresses(quarantine), std::move(requested_by)},
                     quarantine);
}

std::vector<Event> ReplaceConditions(Allocation& allocation, std::vector<Condition> conditions) {
  std::vector<Event> events;
  std::vector<Condition> gone = std::move(allocation.conditions);
  for (Condition& condition : conditions) {
    const auto old = std::ranges::find(gone, condition.reason, &Condition::reason);
    if (old == gone.end() || old->message != condition.message) {
      events.push_back(EventAbout(allocation, event::kConditionSet,
                                  absl::StrCat(condition.reason, ": ", condition.message), "",
                                  Event::Severity::kWarning));
    }
    if (old == gone.end()) continue;
    condition.since_unix_ms = old->since_unix_ms;
    gone.erase(old);
  }
  for (const Condition& condition : gone) {
    events.push_back(EventAbout(allocation, event::kConditionCleared, condition.reason));
  }
  allocation.conditions = std::move(conditions);
  return events;
}

Quarantine NewQuarantine(const std::string& boot_id, std::vector<UnitRecord> units,
                         const Condition& cause) {
  std::random_device random;
  Quarantine quarantine;
  quarantine.id = absl::StrFormat("quarantine/%08x%08x", random(), random());
  quarantine.boot_id = boot_id;
  quarantine.units = std::move(units);
  SetCause(quarantine, cause);
  return quarantine;
}

void SetCause(Quarantine& quarantine, Condition cause) {
  quarantine.cause = std::move(cause);
  if (quarantine.IsCleaning()) return;
  absl::StrAppend(&quarantine.cause.message,
                  quarantine.IsWaiting()
                      ? " (the daemon retries by itself)"
                      : absl::StrCat(" (see dmesg, then run \"gpupartctl reset ",
                                     quarantine.Functions().at(0).ToString(), "\")"));
}

Event QuarantineEvent(const Quarantine& quarantine, std::string requested_by) {
  if (quarantine.IsCleaning())
    return EventAbout(quarantine, event::kCleaning, JoinAddresses(ShownAddresses(quarantine)));
  Event event = EventAbout(quarantine, event::kQuarantined, quarantine.cause.message,
                           std::move(requested_by));
  event.severity = quarantine.IsWaiting() ? Event::Severity::kWarning : Event::Severity::kError;
  event.recommended_action =
      quarantine.IsWaiting()                                    ? "watch"
      : quarantine.cause.reason == condition::kNeedsInspection  ? "inspect_hardware"
      : quarantine.cause.reason == condition::kNeedsHostRestart ? "restart_host"
                                                                : "reset_device";
  return event;
}

}  // namespace gpupart
