#pragma once

#include <absl/status/status.h>

#include <string>
#include <utility>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/core/records.h"
#include "gpupart/store/event.h"

namespace gpupart {

// The words in which the core reports. They are part of the API, and docs/api.md lists them with
// those that other modules add. A condition's reason can also be that of the error that caused it.
namespace event {
inline constexpr char kPreparing[] = "PREPARING";
inline constexpr char kReady[] = "READY";
inline constexpr char kRolledBack[] = "ROLLED_BACK";
inline constexpr char kReleasing[] = "RELEASING";
inline constexpr char kReleased[] = "RELEASED";
inline constexpr char kAdopted[] = "ADOPTED";
inline constexpr char kRepairing[] = "REPAIRING";
inline constexpr char kConditionSet[] = "CONDITION_SET";
inline constexpr char kConditionCleared[] = "CONDITION_CLEARED";
inline constexpr char kQuarantined[] = "QUARANTINED";
inline constexpr char kQuarantineLifted[] = "QUARANTINE_LIFTED";
inline constexpr char kCleaning[] = "CLEANING";
inline constexpr char kCleaned[] = "CLEANED";
inline constexpr char kResetting[] = "RESETTING";
inline constexpr char kDeviceReset[] = "DEVICE_RESET";
inline constexpr char kWarmed[] = "WARMED";
inline constexpr char kNoLongerClean[] = "NO_LONGER_CLEAN";
}  // namespace event

// The causes of a quarantine that say what would cure it.
namespace condition {
inline constexpr char kNeedsReset[] = "DEVICE_NEEDS_RESET";
inline constexpr char kNeedsInspection[] = "DEVICE_NEEDS_INSPECTION";
inline constexpr char kNeedsHostRestart[] = "HOST_NEEDS_RESTART";
}  // namespace condition

Condition Degraded(std::string reason, std::string message);
Condition Waiting(std::string reason, std::string message);
inline Condition Cleaning() {
  return Waiting(kCleaningReason, "the operator's checks are running");
}

// An error with the condition's message, for which ConditionFor gives that very condition.
absl::Status ErrorWith(Reason reason, const Condition& condition);
bool HasOwnCondition(const absl::Status& error);
// For any other error: kWaiting if trying again later may cure it, and otherwise kDegraded.
Condition ConditionFor(const absl::Status& error);

// Whether the error says that a device is broken or stuck.
bool IsHardwareFault(const absl::Status& error);

absl::Status AllocationNotFound(const std::string& id);
absl::Status BeingReleased(const std::string& id);
absl::Status NotReadyYet(const std::string& id, const Condition* cause = nullptr);
absl::Status ReboundBeforeReset(const PciAddress& function);

// Its GPUs, or if it has none its other functions.
std::vector<PciAddress> ShownAddresses(const Record& record);

Event EventAbout(const Allocation& allocation, const char* type, std::string message,
                 std::string requested_by = "", Event::Severity severity = Event::Severity::kInfo);
Event EventAbout(const Quarantine& quarantine, const char* type, std::string message,
                 std::string requested_by = "");

// Gives the allocation these conditions, keeping the age of those whose reason it already had.
// Returns an event for each that came, went or changed its message.
std::vector<Event> ReplaceConditions(Allocation& allocation, std::vector<Condition> conditions);

// With an id of its own.
Quarantine NewQuarantine(const std::string& boot_id, std::vector<UnitRecord> units,
                         const Condition& cause);
// Adds the remedy to the message.
void SetCause(Quarantine& quarantine, Condition cause);
// Announces a quarantine by its cause.
Event QuarantineEvent(const Quarantine& quarantine, std::string requested_by = "");

// One row of a report on the host.
struct HostCheck {
  enum Result { kPass, kWarn, kFail };

  std::string name;
  Result result = kPass;
  std::string detail;
  std::string remedy;

  // Whoever lists these names them.
  static HostCheck Pass(std::string detail) { return {"", kPass, std::move(detail)}; }
  static HostCheck Warn(std::string detail, std::string remedy) {
    return {"", kWarn, std::move(detail), std::move(remedy)};
  }
  static HostCheck Fail(std::string detail, std::string remedy) {
    return {"", kFail, std::move(detail), std::move(remedy)};
  }
};

}  // namespace gpupart
