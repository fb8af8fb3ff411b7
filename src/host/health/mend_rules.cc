#include "gpupart/host/mend_rules.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <set>

#include "gpupart/base/text.h"

namespace gpupart {

std::string WhyInspect(const PartFailure& failure, const std::vector<Mend>& earlier,
                       const std::string& boot_id, const MendingOptions& options) {
  for (const Mend& mend : earlier) {
    const int64_t since_ms = failure.unix_ms - mend.unix_ms;
    if (!mend.done && mend.boot_id != boot_id && since_ms <= 0)
      return "was being reset for its fault when the host went down";
    const bool same_suspect =
        failure.origin.suspect && failure.origin.suspect == mend.origin.suspect;
    if (!mend.done || since_ms <= 0 || since_ms > options.memory.count() || same_suspect ||
        mend.origin.kind != failure.origin.kind)
      continue;
    return absl::StrCat("has had the same fault again (", failure.origin.kind, "), ",
                        Count(since_ms / 60'000, "minute"), " after a reset had cured it");
  }
  return "";
}

bool IsInBurst(const PartFailure& failure, const std::vector<PartFailure>& all,
               const MendingOptions& options) {
  const auto is_within = [&](const PartFailure& each, const PartFailure& first) {
    return each.unix_ms >= first.unix_ms &&
           each.unix_ms - first.unix_ms <= options.breaker_window.count();
  };
  return std::ranges::any_of(all, [&](const PartFailure& first) {
    if (!is_within(failure, first)) return false;
    std::set<std::string> causes;
    for (const PartFailure& each : all) {
      if (is_within(each, first))
        causes.insert(each.origin.suspect ? "tenant " + *each.origin.suspect : each.part);
    }
    return causes.size() >= options.breaker_devices;
  });
}

}  // namespace gpupart
