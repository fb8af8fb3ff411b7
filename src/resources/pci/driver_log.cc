#include "gpupart/resources/pci/driver_log.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include <algorithm>

namespace gpupart {
namespace {

struct LineRule {
  absl::string_view driver;
  absl::string_view phrase;
  DriverFault fault;
};

constexpr absl::string_view kDetected = " hardware errors detected in ";

// Some lines name a process. Each phrase is longer than such a name, so that none can be forged.
// The first that matches counts.
constexpr LineRule kLineRules[] = {
    {"amdgpu", "uncorrectable hardware error", {"uncorrectable", HealthAction::kResetDevice}},
    {"amdgpu", "deferred hardware error", {"deferred", HealthAction::kWatch}},
    {"amdgpu", "correctable hardware error", {"correctable", HealthAction::kNone}},
    {"amdgpu", "poison consumption", {"poison", HealthAction::kResetDevice}},
    {"amdgpu", "Poison is consumed", {"poison", HealthAction::kResetDevice}},
    {"amdgpu", "reaches threshold value", {"bad_pages", HealthAction::kInspectHardware}},
    {"amdgpu", " exceed threshold", {"bad_pages", HealthAction::kInspectHardware}},
    {"amdgpu", "ASIC reset failed", {"reset_failed", HealthAction::kResetDevice, true}},
    {"amdgpu", "GPU Recovery Failed", {"reset_failed", HealthAction::kResetDevice, true}},
    {"amdgpu", " timeout, signaled seq=", {"hang", HealthAction::kRestartApplication}},
    {"amdgpu", "device lost from bus", {"off_bus", HealthAction::kRestartHost, true}},
    {"xe", "Xe has declared device", {"wedged", HealthAction::kResetDevice, true}},
    {"xe", "[drm] Timedout job", {"hang", HealthAction::kRestartApplication}},
    {"i915", "Failed to reset chip", {"wedged", HealthAction::kResetDevice, true}},
    {"i915", "[drm] GPU HANG: ecode", {"hang", HealthAction::kRestartApplication}},
    {"mlx5_core", "device's health compromised", {"firmware", HealthAction::kResetDevice, true}},
    {"mlx5_core", "Health issue observed", {"health_issue", HealthAction::kWatch, true}},
};

// "{1}socket: 6, die: 1, 1533 new " ends in the count, perhaps with that word after it.
std::optional<uint64_t> CountAtEnd(absl::string_view text) {
  absl::ConsumeSuffix(&text, " ");
  absl::ConsumeSuffix(&text, " new");
  uint64_t count = 0;
  if (!absl::SimpleAtoi(text.substr(text.find_last_not_of("0123456789") + 1), &count))
    return std::nullopt;
  return count;
}

}  // namespace

bool ReadsLogOf(absl::string_view driver) {
  return std::ranges::count(kLineRules, driver, &LineRule::driver) > 0;
}

std::optional<DriverFault> JudgeDriverLine(absl::string_view driver, absl::string_view text) {
  for (const LineRule& rule : kLineRules) {
    const size_t at = rule.driver == driver ? text.find(rule.phrase) : std::string::npos;
    if (at == std::string::npos) continue;
    DriverFault fault = rule.fault;
    if (!absl::StrContains(text, kDetected)) return fault;
    fault.times = CountAtEnd(text.substr(0, at)).value_or(1);
    if (fault.times == 0) return std::nullopt;
    if (absl::StrContains(text, "detected in total")) fault.times = 0;
    return fault;
  }
  return std::nullopt;
}

}  // namespace gpupart
