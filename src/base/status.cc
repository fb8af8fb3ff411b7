#include "gpupart/base/status.h"

#include <absl/strings/cord.h>
#include <absl/strings/numbers.h>

#include <system_error>

namespace gpupart {
namespace {

using Code = absl::StatusCode;

constexpr char kReasonPayload[] = "gpupart/reason";
constexpr char kErrnoPayload[] = "gpupart/errno";

struct ReasonInfo {
  Reason reason;
  const char* name;
  Code code;
};

constexpr ReasonInfo kReasons[] = {
    {Reason::kInvalidRequest, "INVALID_REQUEST", Code::kInvalidArgument},
    {Reason::kUnknownDevice, "UNKNOWN_DEVICE", Code::kInvalidArgument},
    {Reason::kUnknownPartition, "UNKNOWN_PARTITION", Code::kInvalidArgument},
    {Reason::kAllocationNotFound, "ALLOCATION_NOT_FOUND", Code::kNotFound},
    {Reason::kAllocationExists, "ALLOCATION_EXISTS", Code::kAlreadyExists},
    {Reason::kAllocationReleasing, "ALLOCATION_RELEASING", Code::kAborted},
    {Reason::kStaleGeneration, "STALE_GENERATION", Code::kAborted},
    {Reason::kNoCapacity, "NO_CAPACITY", Code::kResourceExhausted},
    {Reason::kDeviceAllocated, "DEVICE_ALLOCATED", Code::kResourceExhausted},
    {Reason::kHostCordoned, "HOST_CORDONED", Code::kResourceExhausted},

    {Reason::kSizeNotOffered, "SIZE_NOT_OFFERED", Code::kFailedPrecondition},
    {Reason::kNoMatchingGpu, "NO_MATCHING_GPU", Code::kFailedPrecondition},
    {Reason::kNotAPartition, "NOT_A_PARTITION", Code::kFailedPrecondition},
    {Reason::kIncompleteGroup, "INCOMPLETE_GROUP", Code::kFailedPrecondition},
    {Reason::kNoIommu, "NO_IOMMU", Code::kFailedPrecondition},
    {Reason::kDeviceNotAssignable, "DEVICE_NOT_ASSIGNABLE", Code::kFailedPrecondition},
    {Reason::kDeviceUnavailable, "DEVICE_UNAVAILABLE", Code::kFailedPrecondition},
    {Reason::kDeviceHeld, "DEVICE_HELD", Code::kFailedPrecondition},
    {Reason::kModuleMapUnknown, "MODULE_MAP_UNKNOWN", Code::kFailedPrecondition},
    {Reason::kFabricWrongMode, "FABRIC_WRONG_MODE", Code::kFailedPrecondition},
    {Reason::kNoFabric, "NO_FABRIC", Code::kFailedPrecondition},
    {Reason::kWrongAllocationKind, "WRONG_ALLOCATION_KIND", Code::kFailedPrecondition},
    {Reason::kAllocationDegraded, "ALLOCATION_DEGRADED", Code::kFailedPrecondition},
    {Reason::kNotAdoptable, "NOT_ADOPTABLE", Code::kFailedPrecondition},
    {Reason::kEventStreamChanged, "EVENT_STREAM_CHANGED", Code::kFailedPrecondition},
    {Reason::kUnsupported, "UNSUPPORTED", Code::kFailedPrecondition},
    {Reason::kDomainUnsuitable, "DOMAIN_UNSUITABLE", Code::kFailedPrecondition},
    {Reason::kDomainNotFound, "DOMAIN_NOT_FOUND", Code::kNotFound},
    {Reason::kDomainAttached, "DOMAIN_ATTACHED", Code::kFailedPrecondition},
    {Reason::kStaleDomain, "STALE_DOMAIN", Code::kFailedPrecondition},
    {Reason::kNoMatchingNic, "NO_MATCHING_NIC", Code::kFailedPrecondition},
    {Reason::kTypeNotOffered, "TYPE_NOT_OFFERED", Code::kFailedPrecondition},
    {Reason::kNotLiveMigratable, "NOT_LIVE_MIGRATABLE", Code::kFailedPrecondition},
    {Reason::kIncompatibleHost, "INCOMPATIBLE_HOST", Code::kFailedPrecondition},
    {Reason::kNetworkNotAllowed, "NETWORK_NOT_ALLOWED", Code::kFailedPrecondition},
    {Reason::kNetworkInUse, "NETWORK_IN_USE", Code::kFailedPrecondition},
    {Reason::kNetworkNotEnforceable, "NETWORK_NOT_ENFORCEABLE", Code::kFailedPrecondition},
    {Reason::kSubnetManagerUnavailable, "SUBNET_MANAGER_UNAVAILABLE", Code::kUnavailable},
    {Reason::kLibvirtUnavailable, "LIBVIRT_UNAVAILABLE", Code::kUnavailable},
    {Reason::kFabricUnavailable, "FABRIC_UNAVAILABLE", Code::kUnavailable},
    {Reason::kDriverUnavailable, "DRIVER_UNAVAILABLE", Code::kUnavailable},
    {Reason::kStateUnwritable, "STATE_UNWRITABLE", Code::kUnavailable},
    {Reason::kAllocationWaiting, "ALLOCATION_WAITING", Code::kUnavailable},
    {Reason::kTooManyCalls, "TOO_MANY_CALLS", Code::kUnavailable},
    {Reason::kShuttingDown, "SHUTTING_DOWN", Code::kUnavailable},
    {Reason::kHardwareFailed, "HARDWARE_FAILED", Code::kInternal},
    {Reason::kHardwareHung, "HARDWARE_HUNG", Code::kInternal},
    {Reason::kFabricFailed, "FABRIC_FAILED", Code::kInternal},
    {Reason::kPermissionDenied, "PERMISSION_DENIED", Code::kPermissionDenied},
    {Reason::kBadConfiguration, "BAD_CONFIGURATION", Code::kFailedPrecondition},
    {Reason::kStateUnreadable, "STATE_UNREADABLE", Code::kDataLoss},
    {Reason::kInternal, "INTERNAL", Code::kInternal},
};

constexpr bool TableFollowsEnum() {
  size_t index = 0;
  for (const ReasonInfo& info : kReasons) {
    if (static_cast<size_t>(info.reason) != index++) return false;
  }
  return index == static_cast<size_t>(Reason::kInternal) + 1;
}
static_assert(TableFollowsEnum());

const ReasonInfo& InfoOf(Reason reason) { return kReasons[static_cast<size_t>(reason)]; }

}  // namespace

std::vector<Reason> AllReasons() {
  std::vector<Reason> reasons;
  for (const ReasonInfo& info : kReasons) reasons.push_back(info.reason);
  return reasons;
}

std::string ReasonName(Reason reason) { return InfoOf(reason).name; }

bool MayPass(Reason reason) {
  return absl::IsUnavailable(MakeError(reason, "")) || reason == Reason::kDeviceHeld ||
         reason == Reason::kModuleMapUnknown || reason == Reason::kFabricWrongMode ||
         reason == Reason::kFabricFailed || reason == Reason::kInternal;
}

absl::Status MakeError(Reason reason, absl::string_view message) {
  absl::Status status(InfoOf(reason).code, message);
  status.SetPayload(kReasonPayload, absl::Cord(InfoOf(reason).name));
  return status;
}

Reason ReasonOf(const absl::Status& status) {
  if (const auto name = status.GetPayload(kReasonPayload)) {
    for (const ReasonInfo& info : kReasons) {
      if (*name == info.name) return info.reason;
    }
  }
  return Reason::kInternal;
}

absl::Status ErrnoError(int error_number, absl::string_view operation) {
  absl::Status status =
      Error(Reason::kInternal, operation, ": ", std::generic_category().message(error_number));
  status.SetPayload(kErrnoPayload, absl::Cord(absl::StrCat(error_number)));
  return status;
}

int ErrnoOf(const absl::Status& status) {
  const auto payload = status.GetPayload(kErrnoPayload);
  int number = 0;
  return payload && absl::SimpleAtoi(std::string(*payload), &number) ? number : 0;
}

}  // namespace gpupart
