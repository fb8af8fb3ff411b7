#include "gpupart/resources/nvidia/xid_rules.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <span>

namespace gpupart {
namespace {

using enum HealthAction;
using enum Verdict::Provoked;

struct Rule {
  uint32_t first;
  uint32_t last;
  Verdict verdict;
};

constexpr uint32_t kCleanUp = 45;
constexpr uint32_t kFirstNvlink5 = 144;
constexpr uint32_t kLastNvlink5 = 150;
constexpr uint32_t kRecoveryAction = 154;

// After the immediate actions in NVIDIA's catalogue of Xids.
constexpr Rule kXids[] = {
    {8, 8, {kRestartApplication, "the GPU stalled"}},
    {11, 11, {kRestartApplication, "bad command stream"}},
    {13, 13, {kRestartApplication, "graphics engine exception"}},
    {25, 25, {kRestartApplication, "bad command stream"}},
    {31, 31, {kRestartApplication, "page fault"}},
    {32, 32, {kRestartApplication, "bad command stream"}},
    {43, 43, {kNone, "a channel was stopped"}},
    {44, 44, {kNone, "fault in a context switch"}},
    {kCleanUp, kCleanUp, {kNone, "clean-up after an earlier fault", kByOwnReset}},
    {46, 46, {kResetDevice, "timeout"}},
    {48, 48, {kResetDevice, "double-bit ECC error"}},
    {54, 54, {kInspectHardware, "auxiliary power is missing"}},
    {62, 62, {kResetDevice, "a microcontroller halted"}},
    {63, 63, {kNone, "a memory row will be remapped"}},
    {64, 64, {kResetDevice, "a memory row could not be remapped"}},
    {69, 69, {kRestartApplication, "graphics engine exception"}},
    {74, 74, {kResetDevice, "NVLink error", kByAnyReset}},
    {78, 78, {kUpdateSoftware, "a vGPU failed to start"}},
    {79, 79, {kRestartHost, "fallen off the bus"}},
    {92, 92, {kNone, "many single-bit ECC errors"}},
    {94, 94, {kRestartApplication, "contained memory error"}},
    {95, 95, {kResetDevice, "uncontained memory error"}},
    {109, 109, {kResetDevice, "timeout in a context switch"}},
    {110, 110, {kResetDevice, "security fault"}},
    {119, 119, {kResetDevice, "GSP timeout", kByOwnReset}},
    {120, 120, {kResetDevice, "GSP error", kByOwnReset}},
    {121, 121, {kNone, "corrected C2C error"}},
    {136, 136, {kResetDevice, "link training failed", kByAnyReset}},
    {137, 137, {kNone, "NVLink privilege error"}},
    {140, 140, {kResetDevice, "unrecovered ECC error"}},
    {143, 143, {kResetDevice, "initialisation error"}},
    {kFirstNvlink5, kLastNvlink5, {kResetDevice, "NVLink error", kByAnyReset}},
    {151, 151, {kRestartVm, "key rotation error"}},
    {kRecoveryAction, kRecoveryAction, {kWatch, "the driver asks for recovery"}},
    {155, 155, {kResetDevice, "NVLink software error", kByAnyReset}},
    {156, 156, {kResetDevice, "a resource was retired"}},
    {158, 158, {kResetDevice, "timeout"}},
    {171, 172, {kResetDevice, "double-bit ECC error"}},
};

// After the classes in the guide to Fabric Manager.
constexpr Verdict kNonFatal{kNone, "non-fatal error"};
// The log does not say which GPU the port leads to.
constexpr Verdict kPortFatal{kRestartVm, "fatal to the VMs that use the port", kByAnyReset};
constexpr Verdict kSwitchFatal{kRestartHost, "fatal to the whole board"};

constexpr Rule kSxids[] = {
    {11001, 11001, kPortFatal}, {11004, 11004, kNonFatal},    {11009, 11009, kPortFatal},
    {11012, 11012, kNonFatal},  {11013, 11013, kPortFatal},   {11018, 11020, kPortFatal},
    {11021, 11023, kNonFatal},  {12001, 12002, kPortFatal},   {12020, 12020, kSwitchFatal},
    {12022, 12022, kPortFatal}, {12024, 12027, kPortFatal},   {12028, 12028, kNonFatal},
    {12030, 12032, kPortFatal}, {14017, 14017, kPortFatal},   {15001, 15001, kPortFatal},
    {15006, 15006, kPortFatal}, {15009, 15010, kPortFatal},   {15012, 15013, kPortFatal},
    {19084, 19084, kNonFatal},  {20001, 20001, kNonFatal},    {20012, 20012, kNonFatal},
    {20034, 20034, kPortFatal}, {22003, 22003, kSwitchFatal}, {22011, 22011, kSwitchFatal},
    {22012, 22012, kPortFatal}, {22013, 22013, kNonFatal},    {23001, 23017, kSwitchFatal},
    {24001, 24003, kNonFatal},  {24004, 24007, kPortFatal},
};

Verdict LookUp(std::span<const Rule> rules, uint32_t code, const Verdict& otherwise) {
  const auto found = std::ranges::find_if(
      rules, [&](const Rule& rule) { return rule.first <= code && code <= rule.last; });
  return found != rules.end() ? found->verdict : otherwise;
}

Verdict Overridden(Verdict verdict, const std::map<uint32_t, HealthAction>& overrides,
                   uint32_t code) {
  if (overrides.contains(code)) verdict.action = overrides.at(code);
  return verdict;
}

// GPU recovery action changed from 0x0 (None) to 0x4 (Drain and Reset)
HealthAction RecoveryAction(absl::string_view text) {
  const auto asks = [&](const char* number) {
    return absl::StrContains(text, absl::StrCat(" to ", number, " "));
  };
  if (asks("0x0")) return kNone;
  if (asks("0x2")) return kRestartHost;
  return asks("0x1") || asks("0x3") || asks("0x4") ? kResetDevice : kWatch;
}

}  // namespace

const std::vector<std::string>& HealthActionNames() {
  static const std::vector<std::string> kNames = {"none",
                                                  "restart_application",
                                                  "watch",
                                                  "update_software",
                                                  "restart_fabric_manager",
                                                  "restart_vm",
                                                  "reset_device",
                                                  "inspect_hardware",
                                                  "restart_host"};
  return kNames;
}

const std::string& HealthActionName(HealthAction action) {
  return HealthActionNames().at(static_cast<size_t>(action));
}

Verdict JudgeXid(const HealthOptions& options, uint32_t code, absl::string_view text, bool alone) {
  Verdict verdict = LookUp(kXids, code, {kWatch});
  if (code == kCleanUp && alone && !absl::StrContains(text, "caused by previous Xid")) {
    verdict.action = kRestartFabricManager;
  } else if (code >= kFirstNvlink5 && code <= kLastNvlink5 && absl::StrContains(text, "Nonfatal")) {
    verdict.action = kNone;
  } else if (code == kRecoveryAction) {
    verdict.action = RecoveryAction(text);
    if (verdict.action == kResetDevice) verdict.provoked = kByOwnReset;
  }
  return Overridden(verdict, options.xid, code);
}

// The codes from 19047 to 19070 mix corrected and fatal errors, so they and any
// new code are judged by their line.
Verdict JudgeSxid(const HealthOptions& options, uint32_t code, absl::string_view text) {
  const Verdict by_line{absl::StartsWith(text, "Fatal") ? kRestartVm : kNone, nullptr, kByAnyReset};
  return Overridden(LookUp(kSxids, code, by_line), options.sxid, code);
}

}  // namespace gpupart
