// What the daemon does in the background, and how often. docs/performance.md has the same as a
// table.
#include <chrono>
#include <set>
#include <utility>

#include "gpupart/base/clock.h"
#include "gpupart/core/pollers.h"
#include "gpupart/daemon/assembly.h"

namespace gpupart {
namespace {

// Long enough for a healthy host's first answers, short enough to count as serving at once.
constexpr Milliseconds kFirstPassPatience = std::chrono::seconds(2);

// For work that only a change of the ledger or of the devices can bring.
constexpr Pace kAfterChanges{.quiet = 60};
// For what can also change with no word from the kernel.
constexpr Pace kUnannounced{.quiet = 5};
constexpr Pace kUnhurried{.quiet = 10};
// For the same where a look is costly: it reads every link, or on a busy host every process.
constexpr Pace kCostly{5, 5};
// Every host of a fabric asks the one subnet manager.
constexpr Pace kNetworks{10, 10};
constexpr Pace kHousekeeping{10, 60};

// A full comparison costs more with each function, so a large host makes fewer.
Pace SafetyNetFor(const Topology& topology) {
  constexpr int64_t kFunctionsPerMinute = 2000;
  const int64_t intervals =
      kAfterChanges.quiet * (1 + std::ssize(topology.devices()) / kFunctionsPerMinute);
  return {intervals, intervals};
}

}  // namespace

void Assembly::StartWatching() {
  const Instant deadline = Clock::now() + kFirstPassPatience;
  bus.ListenTo(kernel);
  StartObserving();
  pollers.WaitForFirstPasses(deadline);
  StartActing(deadline);
}

void Assembly::StartObserving() {
  pollers.Add([this] { bus.ObserveIfAnnounced(); }, kUnannounced);
  pollers.Add([this] { holders.ObserveIfChanged(); }, kCostly);
  pollers.Add([this] { ttls.Observe(ledger.Snapshot()); }, kAfterChanges,
              [this] { return Ttls::AnyIsRunning(ledger.Snapshot()); });
  pollers.Add(
      [this, just_discovered = true]() mutable {
        if (!std::exchange(just_discovered, false)) observer.ObserveAll();
      },
      SafetyNetFor(*bus.topology()));
  pollers.Add(
      [this] {
        gpu_watch.Ask(GpuWatch::Round::kNew);
        gpu_watch.Ask(GpuWatch::Round::kAgain);
      },
      kAfterChanges, [this] { return gpu_watch.HasFailures(); });
  pollers.Add(
      [this] {
        if (fabric_watch.Poll()) reconciler.RetryNow();
      },
      kUnannounced, [this] { return !fabric_watch.IsAtRest(); });
  pollers.AddListener([this] { health.CatchUp(); }, bus.log_events());
  // A fault waits for its quarantine while its device is being reset.
  pollers.Add([this] { health.CatchUp(); }, kAfterChanges);
  pollers.Add([this] { health.Poll(); }, kCostly, [this] { return health.in_doubt(); });
  pollers.Add([this] { nics.Observe(); }, kNetworks);
  if (const SubnetManager* manager = foundation.subnet_manager.get()) {
    pollers.AddWithJitter(
        [this] { pkeys.Observe([this] { return IdleNics(observer.Status()); }); },
        manager->ListingInterval().value_or(options.monitor_interval * kNetworks.quiet));
  }
}

void Assembly::StartActing(Instant deadline) {
  const auto has_records = [this] { return !ledger.Snapshot().Records().empty(); };
  const auto has_checks = [this] { return !options.hand_over.checks.empty(); };
  pollers.Add([this] { reconciler.Poll(); }, kAfterChanges, has_records);
  pollers.Add(
      [this, foreign = std::set<PciAddress>()]() mutable {
        foreign = ReportForeignUse(observer.Status(), store, foreign);
        warm_watch.Poll();
      },
      kUnannounced);
  pollers.Add(
      [this] {
        known_parts.Follow().IgnoreError();
        CountEarlierUsage(ledger);
        operator_checks.StartDue(due_checks, [this](const PciAddress& device) {
          maintenance.ResetDevice(device, "", /*is_cleaning=*/true).IgnoreError();
        });
      },
      kUnhurried, has_checks);
  pollers.WaitForFirstPasses(deadline);
  warm_watch.AwaitCleanUps(deadline);

  pollers.Add([this] { agents.Poll(); }, kAfterChanges, [this] { return agents.IsListening(); });
  pollers.Add([this] { health.FindDeadNvlinks(); }, kAfterChanges);
  pollers.Add([this] { mender.Poll(); }, kAfterChanges,
              [this] { return !ledger.Snapshot().quarantines.empty(); });
  pollers.Add([this] { operator_checks.CheckIdle(); }, kAfterChanges, has_checks);
  pollers.Add([this] { known_parts.Trim(options.history); }, kHousekeeping);
  // At boot, systemd starts libvirtd only after this daemon is ready; its socket would not answer.
  pollers.Add(
      [this] {
        if (reconciler.Ready()) domain_watch.Poll();
      },
      kUnhurried, [this] { return !reconciler.Ready() || domain_index.libvirt().Present(); });
}

}  // namespace gpupart
