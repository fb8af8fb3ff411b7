#pragma once

#include <absl/strings/string_view.h>

#include <cstdint>

#include "gpupart/resources/gpu/health_options.h"

// What each Xid and SXid calls for. No I/O.
namespace gpupart {

struct Verdict {
  // What besides a fault is known to cause the code.
  enum class Provoked {
    kNever,
    // The GPU's own unbind or reset.
    kByOwnReset,
    // That of any GPU at either end of an NVLink.
    kByAnyReset,
  };

  HealthAction action = HealthAction::kNone;
  // Null if the table lacks the code.
  const char* meaning = nullptr;
  Provoked provoked = Provoked::kNever;
};

// `text` is what follows the code in the log. `alone` says that the GPU is on an NVSwitch board and
// has had no other Xid just before.
Verdict JudgeXid(const HealthOptions& options, uint32_t code, absl::string_view text, bool alone);
Verdict JudgeSxid(const HealthOptions& options, uint32_t code, absl::string_view text);

inline bool CallsForQuarantine(HealthAction action) { return action >= HealthAction::kResetDevice; }
inline bool IsOnlyCounted(HealthAction action) {
  return action <= HealthAction::kRestartApplication;
}

}  // namespace gpupart
