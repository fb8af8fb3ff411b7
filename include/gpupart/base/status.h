#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>

#include <map>
#include <string>
#include <utility>
#include <vector>

namespace gpupart {

// Why a call failed. Each reason has one status code and one stable name, listed in docs/api.md.
#define GPUPART_REASONS(ROW)                                                  \
  ROW(kInvalidRequest, "INVALID_REQUEST", kInvalidArgument)                   \
  ROW(kUnknownDevice, "UNKNOWN_DEVICE", kInvalidArgument)                     \
  ROW(kUnknownPartition, "UNKNOWN_PARTITION", kInvalidArgument)               \
  ROW(kAllocationNotFound, "ALLOCATION_NOT_FOUND", kNotFound)                 \
  ROW(kAllocationExists, "ALLOCATION_EXISTS", kAlreadyExists)                 \
  ROW(kAllocationReleasing, "ALLOCATION_RELEASING", kAborted)                 \
  ROW(kStaleGeneration, "STALE_GENERATION", kAborted)                         \
  ROW(kLabelsDiffer, "LABELS_DIFFER", kAborted)                               \
  ROW(kNoCapacity, "NO_CAPACITY", kResourceExhausted)                         \
  ROW(kDeviceAllocated, "DEVICE_ALLOCATED", kResourceExhausted)               \
  ROW(kTooFewHugePages, "TOO_FEW_HUGE_PAGES", kResourceExhausted)             \
  ROW(kHostCordoned, "HOST_CORDONED", kResourceExhausted)                     \
  ROW(kSizeNotOffered, "SIZE_NOT_OFFERED", kFailedPrecondition)               \
  ROW(kNoMatchingGpu, "NO_MATCHING_GPU", kFailedPrecondition)                 \
  ROW(kNotAPartition, "NOT_A_PARTITION", kFailedPrecondition)                 \
  ROW(kIncompleteGroup, "INCOMPLETE_GROUP", kFailedPrecondition)              \
  ROW(kNoIommu, "NO_IOMMU", kFailedPrecondition)                              \
  ROW(kDeviceNotAssignable, "DEVICE_NOT_ASSIGNABLE", kFailedPrecondition)     \
  ROW(kDeviceUnavailable, "DEVICE_UNAVAILABLE", kFailedPrecondition)          \
  ROW(kDeviceHeld, "DEVICE_HELD", kFailedPrecondition)                        \
  ROW(kModuleMapUnknown, "MODULE_MAP_UNKNOWN", kFailedPrecondition)           \
  ROW(kFabricWrongMode, "FABRIC_WRONG_MODE", kFailedPrecondition)             \
  ROW(kNoFabric, "NO_FABRIC", kFailedPrecondition)                            \
  ROW(kWrongAllocationKind, "WRONG_ALLOCATION_KIND", kFailedPrecondition)     \
  ROW(kAllocationDegraded, "ALLOCATION_DEGRADED", kFailedPrecondition)        \
  ROW(kNotAdoptable, "NOT_ADOPTABLE", kFailedPrecondition)                    \
  ROW(kTtlEnded, "TTL_ENDED", kFailedPrecondition)                            \
  ROW(kEventStreamChanged, "EVENT_STREAM_CHANGED", kFailedPrecondition)       \
  ROW(kUnsupported, "UNSUPPORTED", kFailedPrecondition)                       \
  ROW(kDomainUnsuitable, "DOMAIN_UNSUITABLE", kFailedPrecondition)            \
  ROW(kDomainNotFound, "DOMAIN_NOT_FOUND", kNotFound)                         \
  ROW(kDomainAttached, "DOMAIN_ATTACHED", kFailedPrecondition)                \
  ROW(kStaleDomain, "STALE_DOMAIN", kFailedPrecondition)                      \
  ROW(kNoMatchingNic, "NO_MATCHING_NIC", kFailedPrecondition)                 \
  ROW(kTypeNotOffered, "TYPE_NOT_OFFERED", kFailedPrecondition)               \
  ROW(kNotLiveMigratable, "NOT_LIVE_MIGRATABLE", kFailedPrecondition)         \
  ROW(kIncompatibleHost, "INCOMPATIBLE_HOST", kFailedPrecondition)            \
  ROW(kNetworkNotAllowed, "NETWORK_NOT_ALLOWED", kFailedPrecondition)         \
  ROW(kNetworkInUse, "NETWORK_IN_USE", kFailedPrecondition)                   \
  ROW(kNetworkNotEnforceable, "NETWORK_NOT_ENFORCEABLE", kFailedPrecondition) \
  ROW(kSubnetManagerUnavailable, "SUBNET_MANAGER_UNAVAILABLE", kUnavailable)  \
  ROW(kLibvirtUnavailable, "LIBVIRT_UNAVAILABLE", kUnavailable)               \
  ROW(kFabricUnavailable, "FABRIC_UNAVAILABLE", kUnavailable)                 \
  ROW(kDriverUnavailable, "DRIVER_UNAVAILABLE", kUnavailable)                 \
  ROW(kStateUnwritable, "STATE_UNWRITABLE", kUnavailable)                     \
  ROW(kAllocationWaiting, "ALLOCATION_WAITING", kUnavailable)                 \
  ROW(kTooManyCalls, "TOO_MANY_CALLS", kUnavailable)                          \
  ROW(kShuttingDown, "SHUTTING_DOWN", kUnavailable)                           \
  ROW(kHardwareFailed, "HARDWARE_FAILED", kInternal)                          \
  ROW(kHardwareHung, "HARDWARE_HUNG", kInternal)                              \
  ROW(kFabricFailed, "FABRIC_FAILED", kInternal)                              \
  ROW(kPermissionDenied, "PERMISSION_DENIED", kPermissionDenied)              \
  ROW(kBadConfiguration, "BAD_CONFIGURATION", kFailedPrecondition)            \
  ROW(kStateUnreadable, "STATE_UNREADABLE", kDataLoss)                        \
  ROW(kInternal, "INTERNAL", kInternal)

#define GPUPART_ENUMERATOR(reason, name, code) reason,
enum class Reason { GPUPART_REASONS(GPUPART_ENUMERATOR) };

std::vector<Reason> AllReasons();
std::string ReasonName(Reason reason);

// Whether the same call may succeed later with no operator's help.
bool MayPass(Reason reason);

absl::Status MakeError(Reason reason, absl::string_view message);

// What an error is about, under the keys that docs/api.md lists, so that nobody parses its message.
using ErrorDetails = std::map<std::string, std::string>;
ErrorDetails DetailsOf(const absl::Status& status);
// Adds those that are not empty, and whose keys the error does not have yet.
absl::Status WithDetails(absl::Status status, const ErrorDetails& details);

// A part of a message, with the details that it stands for.
struct Mention {
  std::string text;
  ErrorDetails details;

  template <typename Part>
  void Append(const Part& part);
};
inline Mention MentionOf(const Mention& mention) { return mention; }
inline Mention MentionOf(const absl::Status& cause) {
  return {std::string(cause.message()), DetailsOf(cause)};
}

template <typename Part>
void Mention::Append(const Part& part) {
  if constexpr (requires { MentionOf(part); }) {
    Mention more = MentionOf(part);
    text += more.text;
    details.merge(more.details);
  } else {
    absl::StrAppend(&text, part);
  }
}

// An error whose message should name the device, the cause and the remedy. A part is text, a number
// or anything that has a MentionOf, such as a PciAddress or the error that caused this one.
template <typename... Parts>
absl::Status Error(Reason reason, const Parts&... parts) {
  if constexpr ((requires { MentionOf(parts); } || ...)) {
    Mention all;
    (all.Append(parts), ...);
    return WithDetails(MakeError(reason, all.text), all.details);
  } else {
    return MakeError(reason, absl::StrCat(parts...));
  }
}

// kInternal for an error that was given no reason.
Reason ReasonOf(const absl::Status& status);

// "`operation`: <text of errno>", with reason kInternal. ErrnoOf returns the number, or 0.
absl::Status ErrnoError(int error_number, absl::string_view operation);
int ErrnoOf(const absl::Status& status);

}  // namespace gpupart

#define RETURN_IF_ERROR(expression)                    \
  do {                                                 \
    absl::Status gpupart_status_ = (expression);       \
    if (!gpupart_status_.ok()) return gpupart_status_; \
  } while (false)

#define GPUPART_JOIN_(a, b) a##b
#define GPUPART_JOIN(a, b) GPUPART_JOIN_(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define GPUPART_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                                \
  if (!result.ok()) return std::move(result).status();       \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define ASSIGN_OR_RETURN(target, expression) \
  GPUPART_ASSIGN_OR_RETURN(GPUPART_JOIN(gpupart_result_, __COUNTER__), target, expression)
