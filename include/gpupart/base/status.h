#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>

#include <string>
#include <utility>
#include <vector>

namespace gpupart {

// Why a call failed. Each reason has one status code and one stable name, listed in docs/api.md.
enum class Reason {
  kInvalidRequest,
  kUnknownDevice,
  kUnknownPartition,
  kAllocationNotFound,
  kAllocationExists,
  kAllocationReleasing,
  kStaleGeneration,
  kNoCapacity,
  kDeviceAllocated,
  kHostCordoned,
  kSizeNotOffered,
  kNoMatchingGpu,
  kNotAPartition,
  kIncompleteGroup,
  kNoIommu,
  kDeviceNotAssignable,
  kDeviceUnavailable,
  kDeviceHeld,
  kModuleMapUnknown,
  kFabricWrongMode,
  kNoFabric,
  kWrongAllocationKind,
  kAllocationDegraded,
  kNotAdoptable,
  kEventStreamChanged,
  kUnsupported,
  kDomainUnsuitable,
  kDomainNotFound,
  kDomainAttached,
  kStaleDomain,
  kNoMatchingNic,
  kTypeNotOffered,
  kNotLiveMigratable,
  kIncompatibleHost,
  kNetworkNotAllowed,
  kNetworkInUse,
  kNetworkNotEnforceable,
  kSubnetManagerUnavailable,
  kLibvirtUnavailable,
  kFabricUnavailable,
  kDriverUnavailable,
  kStateUnwritable,
  kAllocationWaiting,
  kTooManyCalls,
  kShuttingDown,
  kHardwareFailed,
  kHardwareHung,
  kFabricFailed,
  kPermissionDenied,
  kBadConfiguration,
  kStateUnreadable,
  kInternal,
};

std::vector<Reason> AllReasons();
std::string ReasonName(Reason reason);

// Whether the same call may succeed later with no operator's help.
bool MayPass(Reason reason);

absl::Status MakeError(Reason reason, absl::string_view message);

// An error whose message should name the device, the cause and the remedy.
template <typename... Parts>
absl::Status Error(Reason reason, const Parts&... parts) {
  return MakeError(reason, absl::StrCat(parts...));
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
