#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace gpupart {

// What a fault calls for, mildest first. The first two are only counted, and those from
// kResetDevice on quarantine the device. The rest are warnings.
enum class HealthAction {
  kNone,
  kRestartApplication,
  kWatch,
  kUpdateSoftware,
  kRestartFabricManager,
  kRestartVm,
  kResetDevice,
  kInspectHardware,
  kRestartHost,
};

// The words of the config and the API, in the order above.
const std::vector<std::string>& HealthActionNames();
const std::string& HealthActionName(HealthAction action);

inline constexpr uint32_t kLargestXid = 999;
inline constexpr uint32_t kLargestSxid = 99999;

// The config's "health" section.
struct HealthOptions {
  // By code. They replace the built-in verdict.
  std::map<uint32_t, HealthAction> xid;
  std::map<uint32_t, HealthAction> sxid;
  // For a burst of them.
  HealthAction aer_correctable = HealthAction::kWatch;
  HealthAction aer_nonfatal = HealthAction::kResetDevice;
  HealthAction aer_fatal = HealthAction::kResetDevice;
  HealthAction lost_link_width = HealthAction::kInspectHardware;
  // The most that a guest's word can call for.
  HealthAction guest_limit = HealthAction::kResetDevice;
};

}  // namespace gpupart
