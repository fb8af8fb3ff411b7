#include "gpupart/host/warm_watch.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <thread>
#include <utility>

#include "gpupart/allocator/allocator.h"
#include "gpupart/base/log.h"
#include "gpupart/host/host_status.h"
#include "gpupart/resources/gpu/links.h"
#include "gpupart/topology/topology.h"

namespace gpupart {
namespace {

constexpr Milliseconds kLongestCleanUp = std::chrono::seconds(15);
// After a boot all GPUs are warmed at once, and NVML takes seconds to open each.
constexpr Milliseconds kLongestWarming = std::chrono::seconds(60);
constexpr Milliseconds kPatienceForStragglers = std::chrono::seconds(1);
constexpr Milliseconds kCleanUpPause(5);
// A GPU that has left the pool may be wanted on its driver, for a slice or by an operator.
constexpr int kIntervalsLeftCold = 300;

bool HasEnded(const std::shared_future<void>& work) {
  return work.wait_for(Milliseconds(0)) == std::future_status::ready;
}

}  // namespace

void WarmWatch::Poll() {
  if (pool_.enabled()) Fill();
  Review();
}

void WarmWatch::Fill() {
  const HostStatus host = observer_.Status();
  const Instant now = Clock::now();
  // At the start of the daemon, the hives are known only once the drivers have answered.
  const std::shared_future<void> observed =
      std::async(std::launch::deferred, [this] { observer_.ObserveAll(); });
  const MutexLock lock(mutex_);
  for (size_t unit = 0; unit < host.topology().gpu_units().size(); ++unit) {
    const PciAddress& gpu = host.topology().units()[unit].gpus.front();
    Instant& left_cold_until = left_cold_until_[gpu];
    const bool due =
        now >= left_cold_until && MayBeWarmed(host, unit) && pool_.Suits(host.Describe(unit));
    if (due) StartWarming(gpu, observed);
    if (due || host.ledger().warm.contains(gpu) || !host.units()[unit].claims.empty())
      left_cold_until = now + host.options().monitor_interval * kIntervalsLeftCold;
  }
}

void WarmWatch::Review() {
  if (ledger_.Snapshot().warm.empty()) return;
  const std::vector<PciAddress> due = pool_.Review([&] {
    const HostStatus host = observer_.Status();
    const Supply resettable = host.SupplyWith(&UnitStatus::IgnoreNvlinks);
    std::map<PciAddress, WarmPool::Standing> standings;
    for (const auto& [gpu, warm] : host.ledger().warm) {
      WarmPool::Standing& standing = standings[gpu];
      if (const std::optional<size_t> unit = host.topology().UnitOf(gpu)) {
        const UnitStatus& status = host.units()[*unit];
        standing = {.present = true,
                    .claimed = status.HasRecord(),
                    .used_by_others = !status.foreign_partition.empty(),
                    .may_be_reset = !resettable.obstacles.contains(*unit)};
      }
    }
    return standings;
  });

  const MutexLock lock(mutex_);
  for (const PciAddress& gpu : due) StartCooling(gpu);
}

void WarmWatch::StartWarming(const PciAddress& gpu, const std::shared_future<void>& observed) {
  Start(gpu, kLongestWarming, [this, gpu, observed] {
    observed.wait();
    const std::unique_lock turn = TakeHiveTurn();
    return maintenance_.Warm(gpu);
  });
}

WarmWatch::CleanUp WarmWatch::StartCooling(const PciAddress& gpu) {
  return Start(gpu, kLongestCleanUp, [this, gpu] {
    const std::unique_lock turn = TakeHiveTurn();
    return maintenance_.ResetDevice(gpu, "").status();
  });
}

WarmWatch::CleanUp WarmWatch::Start(const PciAddress& gpu, Milliseconds limit,
                                    std::function<absl::Status()> work) {
  std::erase_if(clean_ups_, [](const auto& entry) { return HasEnded(entry.second.done); });
  if (clean_ups_.contains(gpu)) return clean_ups_.at(gpu);
  const auto run = [work = std::move(work)] {
    if (const absl::Status status = work(); !status.ok()) Log(LogLevel::kDebug, status.message());
  };
  return clean_ups_[gpu] = {std::async(std::launch::async, run), Clock::now() + limit};
}

std::unique_lock<std::mutex> WarmWatch::TakeHiveTurn() {
  const bool has_hive = std::ranges::any_of(observer_.Latest().links, &LinkSet::shares_reset);
  return has_hive ? std::unique_lock(hive_turn_) : std::unique_lock<std::mutex>();
}

void WarmWatch::Cool(const PciAddress& gpu) {
  MutexLock lock(mutex_);
  const CleanUp clean_up = StartCooling(gpu);
  lock.Unlock();
  clean_up.done.wait_until(clean_up.overdue);
}

std::map<PciAddress, WarmWatch::CleanUp> WarmWatch::Running() const {
  const MutexLock lock(mutex_);
  std::map<PciAddress, CleanUp> running = clean_ups_;
  std::erase_if(running, [](const auto& entry) {
    return HasEnded(entry.second.done) || Clock::now() >= entry.second.overdue;
  });
  return running;
}

void WarmWatch::CleanUpTouched() {
  if (!pool_.HasTouchedUnits()) return;
  Review();
  // A clean-up takes its unit out of the pool with the commit that begins the reset.
  for (const auto& [gpu, clean_up] : Running()) {
    while (ledger_.FindWarm(gpu) && Clock::now() < clean_up.overdue &&
           clean_up.done.wait_for(kCleanUpPause) != std::future_status::ready)
      continue;
  }
}

void WarmWatch::AwaitCleanUps(Instant deadline) const {
  for (size_t left = Running().size(); left > 0 && Clock::now() < deadline;) {
    std::this_thread::sleep_for(kCleanUpPause);
    const size_t before = std::exchange(left, Running().size());
    if (left < before) deadline = std::min(deadline, Clock::now() + kPatienceForStragglers);
  }
}

bool WarmWatch::HoldsEveryFreeGpu() const {
  const LedgerSnapshot ledger = ledger_.Snapshot();
  if (ledger.warm.empty()) return false;
  std::set<PciAddress> taken;
  for (const RecordPtr& record : ledger.Records()) {
    for (const PciAddress& gpu : record->Gpus()) taken.insert(gpu);
  }
  const std::shared_ptr<const Topology> topology = bus_.topology();
  return std::ranges::all_of(topology->gpu_units(), [&](const Unit& unit) {
    const PciAddress& gpu = unit.gpus.front();
    return !unit.blockers.empty() || taken.contains(gpu) || pool_.Holds(gpu);
  });
}

}  // namespace gpupart
