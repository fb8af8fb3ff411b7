#include "gpupart/daemon/daemon.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/synchronization/mutex.h>
#include <absl/time/time.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <thread>

#include "gpupart/api/server.h"
#include "gpupart/base/clock.h"
#include "gpupart/base/commit.h"
#include "gpupart/base/log.h"
#include "gpupart/base/signals.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/reconciler.h"
#include "gpupart/topology/device.h"
#include "reloader.h"

namespace gpupart {
namespace {

constexpr Milliseconds kDrainLimit = std::chrono::seconds(30);
constexpr Milliseconds kExitLimit = std::chrono::seconds(2);

sigset_t PrepareProcess() {
  // Debian's Abseil is built to track every lock that gRPC takes.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
  sigset_t signals = BlockStopSignals();
  sigaddset(&signals, SIGHUP);

  rlimit descriptors{};
  if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
    descriptors.rlim_cur = descriptors.rlim_max;
    setrlimit(RLIMIT_NOFILE, &descriptors);
  }
  return signals;
}

std::string Endpoints(const ServerOptions& server) {
  std::vector<std::string> endpoints;
  endpoints.reserve(server.unix_paths.size() + server.tcp_addresses.size());
  for (const std::string& path : server.unix_paths) endpoints.push_back("unix:" + path);
  for (const std::string& address : server.tcp_addresses) endpoints.push_back("tcp:" + address);
  return absl::StrJoin(endpoints, " and ");
}

Milliseconds WatchdogPause() {
  constexpr Milliseconds kLongest = std::chrono::seconds(5);
  uint64_t limit_us = 0;
  if (sd_watchdog_enabled(0, &limit_us) <= 0) return kLongest;
  return std::min(kLongest, Milliseconds(limit_us / 4000));
}

// The watchdog is fed only after a look at the ledger, so a deadlock there ends in a restart.
void Supervise(const Assembly& parts, Reloader& reloader, const sigset_t& signals) {
  bool ready = false;
  while (true) {
    const size_t allocations = parts.ledger.Snapshot().allocations.size();
    if (!ready && parts.reconciler.Ready()) {
      ready = true;
      sd_notify(0, "READY=1");
    }
    const bool has_fabric = parts.fabric.Latest()->value.status.ok();
    sd_notify(0, absl::StrCat("WATCHDOG=1\nSTATUS=", Count(allocations, "allocation"),
                              has_fabric ? "" : "; Fabric Manager is unavailable")
                     .c_str());
    const timespec pause =
        absl::ToTimespec(absl::FromChrono(ready ? WatchdogPause() : Milliseconds(50)));
    const int signal = sigtimedwait(&signals, nullptr, &pause);
    if (signal == SIGHUP) {
      reloader.Reload("SIGHUP").IgnoreError();
    } else if (signal > 0) {
      return;
    }
  }
}

}  // namespace

absl::Status RunDaemon(Settings settings, const Extension& extend) {
  const sigset_t signals = PrepareProcess();
  SetLogLevel(settings.log_level);

  ASSIGN_OR_RETURN(const std::unique_ptr<Assembly> parts,
                   Assembly::Make(settings, settings.state_dir, extend));
  settings.server.host_name = parts->bus.ReadHostName();
  // Tenants' VMs need the unix socket, whatever has become of a certificate.
  if (const HostCheck dates = CheckCertificates(settings.live); dates.result != HostCheck::kPass)
    Log(dates.result == HostCheck::kFail ? LogLevel::kError : LogLevel::kWarning,
        dates.detail + "; " + dates.remedy);
  parts->StartWatching();
  Reloader reloader(*parts);
  ASSIGN_OR_RETURN(
      const std::unique_ptr<ApiServer> server,
      ApiServer::Start(parts->services, settings.server,
                       {reloader.live(), std::bind_front(&Reloader::Reload, &reloader)}));

  const size_t gpus = parts->bus.topology()->AddressesOf(DeviceKind::kGpu).size();
  Log(LogLevel::kInfo,
      absl::StrCat("gpupartd ", VersionAndCommit(), " serves ", settings.HostKind(), " with ",
                   Count(gpus, "GPU"), " on ", Endpoints(settings.server)));

  Supervise(*parts, reloader, signals);

  sd_notify(0, "STOPPING=1\nWATCHDOG=1");
  Log(LogLevel::kInfo, "stopping; allocations stay as they are");
  const Instant deadline = Clock::now() + kDrainLimit;
  parts->domain_index.libvirt().Hurry();
  parts->programs.Close();
  parts->pollers.Stop();
  server->Drain(deadline);
  parts->ledger.WaitUntilIdle(deadline);
  // Whatever still waits for a helper is as safe to abandon as it would be in a crash.
  std::thread([] {
    std::this_thread::sleep_for(kExitLimit);
    _exit(0);
  }).detach();
  return absl::OkStatus();
}

}  // namespace gpupart
