#pragma once

namespace gpupart {

// The events of this module. They are part of the API; docs/api.md lists them.
namespace event {
inline constexpr char kExpired[] = "EXPIRED";
inline constexpr char kTtlCancelled[] = "TTL_CANCELLED";
inline constexpr char kUpdated[] = "UPDATED";
inline constexpr char kResizing[] = "RESIZING";
inline constexpr char kResized[] = "RESIZED";
inline constexpr char kConfigReloaded[] = "CONFIG_RELOADED";
inline constexpr char kConfigRejected[] = "CONFIG_REJECTED";
inline constexpr char kAttached[] = "ATTACHED";
inline constexpr char kDetached[] = "DETACHED";
inline constexpr char kCordoned[] = "CORDONED";
inline constexpr char kUncordoned[] = "UNCORDONED";
inline constexpr char kForeignUse[] = "FOREIGN_USE";
inline constexpr char kFabricUnavailable[] = "FABRIC_UNAVAILABLE";
inline constexpr char kFabricReady[] = "FABRIC_READY";
inline constexpr char kFabricRestored[] = "FABRIC_RESTORED";
inline constexpr char kFabricNoRecord[] = "FABRIC_NO_RECORD";
inline constexpr char kDomainStarted[] = "DOMAIN_STARTED";
inline constexpr char kDomainStopped[] = "DOMAIN_STOPPED";
inline constexpr char kDomainUndefined[] = "DOMAIN_UNDEFINED";
inline constexpr char kLibvirtUnavailable[] = "LIBVIRT_UNAVAILABLE";
inline constexpr char kLibvirtReady[] = "LIBVIRT_READY";
inline constexpr char kDeviceArrived[] = "DEVICE_ARRIVED";
inline constexpr char kDeviceRemoved[] = "DEVICE_REMOVED";
inline constexpr char kSettingRestored[] = "SETTING_RESTORED";
inline constexpr char kBaselineAccepted[] = "BASELINE_ACCEPTED";
inline constexpr char kCheckPassed[] = "CHECK_PASSED";
inline constexpr char kErrorsCounted[] = "ERRORS_COUNTED";
inline constexpr char kHistoryDropped[] = "HISTORY_DROPPED";
inline constexpr char kDeviceFault[] = "DEVICE_FAULT";
inline constexpr char kDeviceWarning[] = "DEVICE_WARNING";
inline constexpr char kMending[] = "MENDING";
inline constexpr char kMended[] = "MENDED";
inline constexpr char kMendPostponed[] = "MEND_POSTPONED";
inline constexpr char kMendEscalated[] = "MEND_ESCALATED";
inline constexpr char kMendingStopped[] = "MENDING_STOPPED";
inline constexpr char kKernelLogOverrun[] = "KERNEL_LOG_OVERRUN";
}  // namespace event

}  // namespace gpupart
