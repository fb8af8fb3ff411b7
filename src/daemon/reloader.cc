#include "reloader.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <set>

#include "gpupart/base/log.h"
#include "gpupart/host/events.h"

namespace gpupart {
namespace {

bool IsReloaded(const std::string& key) {
  if (key.starts_with("network."))
    return key != "network.subnet_manager" && key != "network.port_guids";
  return key.starts_with("tls.") || key.starts_with("health.") || key.starts_with("mending.") ||
         key == "log_level";
}

std::vector<std::string> RestartKeys(const Settings& running, const Settings& fresh) {
  std::vector<std::pair<std::string, std::string>> differences;
  std::ranges::set_symmetric_difference(running.config_values, fresh.config_values,
                                        std::back_inserter(differences));
  std::set<std::string> keys;
  for (const auto& [key, value] : differences) {
    if (!IsReloaded(key)) keys.insert(key);
  }
  return {keys.begin(), keys.end()};
}

}  // namespace

void Reloader::Apply(const Settings& fresh) {
  const std::shared_ptr<const LiveOptions> before = live_.Get();
  LiveOptions live = fresh.live;
  live.restart_keys = RestartKeys(parts_.settings, fresh);
  if (before->tls) {
    // The ports stay open until a restart, so without the section nobody has a role there.
    if (!live.tls) live.tls = TlsOptions{before->tls->pems};
    live.tls->ca_has_changed =
        before->tls->ca_has_changed || live.tls->pems.ca != before->tls->pems.ca;
  }
  if (fresh.subnet_manager && std::ranges::count(live.restart_keys, "network.subnet_manager") == 0)
    parts_.foundation.subnet_manager->TakeCredentialsOf(*fresh.subnet_manager);

  HostOptions host = parts_.settings.host;
  host.health = fresh.host.health;
  host.mending = fresh.host.mending;
  host.network = fresh.host.network;
  host.network.port_guids = parts_.settings.host.network.port_guids;
  parts_.health.SetOptions(host.health);
  // The range of keys that a join cleans a port of comes before any request for a new key.
  parts_.pkeys.SetOptions(host.network);
  parts_.observer.SetOptions(std::move(host));
  SetLogLevel(fresh.log_level);
  live_.Set(std::move(live));
}

absl::Status Reloader::Reload(const std::string& caller) {
  const MutexLock lock(mutex_);
  const absl::StatusOr<Settings> fresh = ResolveSettings(flags_);
  if (const absl::Status cause = fresh.ok() ? fresh->CheckCertificateDates() : fresh.status();
      !cause.ok()) {
    live_.Update([&](LiveOptions& live) { live.last_reload = cause; });
    const absl::Status refusal =
        Error(Reason::kBadConfiguration, "the earlier config stays in force: ", cause);
    parts_.store.Announce({.type = event::kConfigRejected,
                           .severity = Event::Severity::kError,
                           .message = std::string(refusal.message()),
                           .requested_by = caller});
    return refusal;
  }
  flags_ = fresh->flags;
  Apply(*fresh);
  const std::string waiting = absl::StrJoin(live_.Get()->restart_keys, ", ");
  parts_.store.Announce(
      {.type = event::kConfigReloaded,
       .severity = waiting.empty() ? Event::Severity::kInfo : Event::Severity::kWarning,
       .message =
           absl::StrCat("the config was reloaded",
                        waiting.empty() ? "" : "; only a restart applies the change of ", waiting),
       .requested_by = caller});
  return absl::OkStatus();
}

}  // namespace gpupart
