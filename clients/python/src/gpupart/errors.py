"""An exception for each reason of the API. scripts/generate-python writes this file."""

from gpupart._failures import GpupartError as GpupartError
from gpupart._failures import OutcomeUnknownError as OutcomeUnknownError


class InvalidRequestError(GpupartError):
    reason = "INVALID_REQUEST"


class UnknownDeviceError(GpupartError):
    reason = "UNKNOWN_DEVICE"


class UnknownPartitionError(GpupartError):
    reason = "UNKNOWN_PARTITION"


class AllocationNotFoundError(GpupartError):
    reason = "ALLOCATION_NOT_FOUND"


class AllocationExistsError(GpupartError):
    reason = "ALLOCATION_EXISTS"


class AllocationReleasingError(GpupartError):
    reason = "ALLOCATION_RELEASING"


class StaleGenerationError(GpupartError):
    reason = "STALE_GENERATION"


class LabelsDifferError(GpupartError):
    reason = "LABELS_DIFFER"


class NoCapacityError(GpupartError):
    reason = "NO_CAPACITY"


class DeviceAllocatedError(GpupartError):
    reason = "DEVICE_ALLOCATED"


class TooFewHugePagesError(GpupartError):
    reason = "TOO_FEW_HUGE_PAGES"


class HostCordonedError(GpupartError):
    reason = "HOST_CORDONED"


class SizeNotOfferedError(GpupartError):
    reason = "SIZE_NOT_OFFERED"


class NoMatchingGpuError(GpupartError):
    reason = "NO_MATCHING_GPU"


class NotAPartitionError(GpupartError):
    reason = "NOT_A_PARTITION"


class IncompleteGroupError(GpupartError):
    reason = "INCOMPLETE_GROUP"


class NoIommuError(GpupartError):
    reason = "NO_IOMMU"


class DeviceNotAssignableError(GpupartError):
    reason = "DEVICE_NOT_ASSIGNABLE"


class DeviceUnavailableError(GpupartError):
    reason = "DEVICE_UNAVAILABLE"


class DeviceHeldError(GpupartError):
    reason = "DEVICE_HELD"


class ModuleMapUnknownError(GpupartError):
    reason = "MODULE_MAP_UNKNOWN"


class FabricWrongModeError(GpupartError):
    reason = "FABRIC_WRONG_MODE"


class NoFabricError(GpupartError):
    reason = "NO_FABRIC"


class WrongAllocationKindError(GpupartError):
    reason = "WRONG_ALLOCATION_KIND"


class AllocationDegradedError(GpupartError):
    reason = "ALLOCATION_DEGRADED"


class NotAdoptableError(GpupartError):
    reason = "NOT_ADOPTABLE"


class TtlEndedError(GpupartError):
    reason = "TTL_ENDED"


class EventStreamChangedError(GpupartError):
    reason = "EVENT_STREAM_CHANGED"


class UnsupportedError(GpupartError):
    reason = "UNSUPPORTED"


class DomainUnsuitableError(GpupartError):
    reason = "DOMAIN_UNSUITABLE"


class DomainNotFoundError(GpupartError):
    reason = "DOMAIN_NOT_FOUND"


class DomainAttachedError(GpupartError):
    reason = "DOMAIN_ATTACHED"


class StaleDomainError(GpupartError):
    reason = "STALE_DOMAIN"


class NoMatchingNicError(GpupartError):
    reason = "NO_MATCHING_NIC"


class TypeNotOfferedError(GpupartError):
    reason = "TYPE_NOT_OFFERED"


class NotLiveMigratableError(GpupartError):
    reason = "NOT_LIVE_MIGRATABLE"


class IncompatibleHostError(GpupartError):
    reason = "INCOMPATIBLE_HOST"


class NetworkNotAllowedError(GpupartError):
    reason = "NETWORK_NOT_ALLOWED"


class NetworkInUseError(GpupartError):
    reason = "NETWORK_IN_USE"


class NetworkNotEnforceableError(GpupartError):
    reason = "NETWORK_NOT_ENFORCEABLE"


class SubnetManagerUnavailableError(GpupartError):
    reason = "SUBNET_MANAGER_UNAVAILABLE"


class LibvirtUnavailableError(GpupartError):
    reason = "LIBVIRT_UNAVAILABLE"


class FabricUnavailableError(GpupartError):
    reason = "FABRIC_UNAVAILABLE"


class DriverUnavailableError(GpupartError):
    reason = "DRIVER_UNAVAILABLE"


class StateUnwritableError(GpupartError):
    reason = "STATE_UNWRITABLE"


class AllocationWaitingError(GpupartError):
    reason = "ALLOCATION_WAITING"


class TooManyCallsError(GpupartError):
    reason = "TOO_MANY_CALLS"


class ShuttingDownError(GpupartError):
    reason = "SHUTTING_DOWN"


class HardwareFailedError(GpupartError):
    reason = "HARDWARE_FAILED"


class HardwareHungError(GpupartError):
    reason = "HARDWARE_HUNG"


class FabricFailedError(GpupartError):
    reason = "FABRIC_FAILED"


class PermissionDeniedError(GpupartError):
    reason = "PERMISSION_DENIED"


class BadConfigurationError(GpupartError):
    reason = "BAD_CONFIGURATION"


class StateUnreadableError(GpupartError):
    reason = "STATE_UNREADABLE"


class InternalError(GpupartError):
    reason = "INTERNAL"
