#include <absl/strings/str_join.h>

#include <algorithm>

#include "gpupart/api/server.h"
#include "gpupart/base/text.h"

namespace gpupart {

HostCheck CheckCertificates(const LiveOptions& live) {
  constexpr char kName[] = "certificates";
  constexpr char kRemedy[] = "put a valid one in its place, and run \"systemctl reload gpupartd\"";
  if (live.validities.empty()) return {kName, HostCheck::kPass, "the config names none"};
  for (const Validity& validity : live.validities) {
    const std::string problem(CheckValidity(validity).message());
    if (!problem.empty())
      return {kName, HostCheck::kFail, problem.substr(0, problem.rfind("; ")), kRemedy};
  }
  const Validity& first = *std::ranges::min_element(live.validities, {}, &Validity::until);
  const int64_t days = std::max<int64_t>(first.until - UnixMilliseconds() / 1000, 0) / 86400;
  const std::string detail = absl::StrCat(first.config_key, " is the first to expire, in ",
                                          days == 0 ? "less than a day" : Count(days, "day"));
  if (std::cmp_greater_equal(days, live.expiry_warning_days))
    return {kName, HostCheck::kPass, detail};
  return {kName, HostCheck::kWarn, detail, kRemedy};
}

HostCheck CheckConfig(const LiveOptions& live) {
  if (!live.last_reload.ok()) {
    return {"config", HostCheck::kWarn,
            absl::StrCat("the last reload was refused: ", live.last_reload.message()),
            "mend that and reload; the earlier config is in force until then"};
  }
  if (live.restart_keys.empty())
    return {"config", HostCheck::kPass, "all that was last read is in force"};
  return {"config", HostCheck::kWarn,
          "only a restart applies the change of " + absl::StrJoin(live.restart_keys, ", "),
          "run \"systemctl restart gpupartd\"; running VMs are not affected"};
}

}  // namespace gpupart
