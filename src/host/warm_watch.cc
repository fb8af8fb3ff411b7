#include "gpupart/host/warm_watch.h"

#include <algorithm>
#include <chrono>
#include <set>

#include "gpupart/allocator/allocator.h"
#include "gpupart/base/log.h"
#include "gpupart/host/host_status.h"
#include "gpupart/resources/gpu/links.h"
#include "gpupart/topology/topology.h"

namespace gpupart {
namespace {

constexpr Milliseconds kLongestCleanUp = std::chrono::seconds(15);

bool HasEnded(const std::shared_future<void>& work) {
  return work.wait_for(Milliseconds(0)) == std::future_status::ready;
}

}  // namespace

void WarmWatch::Poll() {
  if (ledger_.Snapshot().warm.empty()) return;
  bool has_hive = false;
  const std::vector<PciAddress> due = pool_.Review([&] {
    const HostStatus host = observer_.Status();
    has_hive = std::ranges::any_of(host.observed().links, &LinkSet::shares_reset);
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
  std::erase_if(clean_ups_, [](const auto& entry) { return HasEnded(entry.second.done); });
  for (const PciAddress& gpu : due) {
    if (clean_ups_.contains(gpu)) continue;
    const auto reset = [this, gpu, has_hive] {
      const auto turn = has_hive ? std::unique_lock(hive_turn_) : std::unique_lock<std::mutex>();
      const absl::Status status = maintenance_.ResetDevice(gpu, "").status();
      if (!status.ok()) Log(LogLevel::kDebug, status.message());
    };
    clean_ups_[gpu] = {std::async(std::launch::async, reset), Clock::now() + kLongestCleanUp};
  }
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
  Poll();
  // A clean-up takes its unit out of the pool with the commit that begins the reset.
  for (const auto& [gpu, clean_up] : Running()) {
    while (ledger_.FindWarm(gpu) && Clock::now() < clean_up.overdue &&
           clean_up.done.wait_for(Milliseconds(5)) != std::future_status::ready)
      continue;
  }
}

void WarmWatch::AwaitCleanUps() const {
  for (const auto& [gpu, clean_up] : Running()) clean_up.done.wait_until(clean_up.overdue);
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
