#include "gpupart/core/warm_pool.h"

#include <algorithm>

#include "gpupart/base/status.h"
#include "gpupart/core/reports.h"
#include "gpupart/store/event.h"

namespace gpupart {

std::string WarmPool::StampOf(const UnitRecord& unit) const {
  std::string stamp;
  for (const auto& resource : registry_.resources()) stamp += resource->Stamp(unit);
  return stamp;
}

bool WarmPool::IsClean(const WarmUnit& warm) const {
  return Holds(warm.gpu) && StampOf(warm.unit) == warm.clean_stamp;
}

void WarmPool::Resume() {
  const LedgerSnapshot ledger = ledger_.Snapshot();
  for (const auto& [gpu, warm] : ledger.warm) {
    if (warm->clean_stamp.empty()) continue;
    Exclusion exclusion = runner_.Exclude({.units = {warm->unit}}, nullptr, /*even_if_idle=*/true);
    if (!exclusion.results[0].ok() || exclusion.holds[0].empty() ||
        StampOf(warm->unit) != warm->clean_stamp)
      continue;
    const MutexLock lock(mutex_);
    holds_[gpu] = std::move(exclusion.holds[0]);
  }
}

bool WarmPool::MayStay(const UnitRecord& unit) const {
  return enabled_ && std::ranges::all_of(registry_.resources(), [&](const auto& resource) {
           return resource->MayStayWarm(unit);
         });
}

bool WarmPool::IsCleanedForThePool(const UnitRecord& unit) const {
  return std::ranges::any_of(unit.steps, [&](const std::string& name) {
    const StepTraits& traits = registry_.Find(name)->traits();
    return traits.cleans && traits.stays_warm;
  });
}

bool WarmPool::Suits(const UnitRecord& unit) const {
  Allocation trial;
  trial.units = {unit};
  Work work(trial, Occasion::kDryRun);
  runner_.Plan(work);
  return MayStay(unit) && IsCleanedForThePool(trial.units.front());
}

bool WarmPool::Wants(const Record& record, const UnitRecord& unit) const {
  return record.extent == Record::Extent::kWhole && !unit.fault &&
         !unit.Lead().reset_method.empty() && MayStay(unit);
}

WarmUnit WarmPool::Keep(const Record& record, const UnitRecord& unit, Hold hold) {
  WarmUnit warm{unit.Lead().address,
                record.boot_id,
                {.functions = unit.functions, .dirty = unit.dirty, .evidence = unit.evidence},
                StampOf(unit)};
  const MutexLock lock(mutex_);
  holds_[warm.gpu] = std::move(hold);
  return warm;
}

void WarmPool::LetGo(const PciAddress& gpu) {
  const MutexLock lock(mutex_);
  holds_.erase(gpu);
}

bool WarmPool::Holds(const PciAddress& gpu) const {
  const MutexLock lock(mutex_);
  return holds_.contains(gpu);
}

void WarmPool::Take(Work& work) {
  const MutexLock lock(review_mutex_);
  for (UnitRecord& unit : work.record.units) {
    const std::shared_ptr<const WarmUnit> warm = ledger_.FindWarm(unit.Lead().address);
    if (!warm) continue;
    const bool clean = IsClean(*warm);
    LetGo(warm->gpu);
    const auto same = [](const FunctionRecord& a, const FunctionRecord& b) {
      return a.address == b.address && a.iommu_group == b.iommu_group;
    };
    unit.pooled = work.record.extent == Record::Extent::kWhole &&
                  std::ranges::equal(unit.functions, warm->unit.functions, same) &&
                  (clean || runner_.IsTaken(unit));
    if (!unit.pooled) continue;

    // An operator who asks for a reset gets one.
    unit.warm = clean && work.allocation != nullptr;
    if (unit.warm) unit.evidence = warm->unit.evidence;
    for (size_t index = 0; index < unit.functions.size(); ++index) {
      unit.functions[index].notes = warm->unit.functions[index].notes;
      if (clean) unit.functions[index].reset_method = warm->unit.functions[index].reset_method;
    }
    if (!clean && work.allocation != nullptr) {
      work.unit_results[work.IndexOf(unit)] =
          Error(Reason::kDeviceUnavailable, warm->gpu,
                " was just touched by someone else; try again once it is clean");
    }
  }
}

bool WarmPool::HasTouchedUnits() const {
  const LedgerSnapshot ledger = ledger_.Snapshot();
  return std::ranges::any_of(ledger.warm,
                             [&](const auto& entry) { return !IsClean(*entry.second); });
}

std::vector<PciAddress> WarmPool::Review(
    const std::function<std::map<PciAddress, Standing>()>& observe) {
  const MutexLock lock(review_mutex_);
  Change change;
  std::vector<PciAddress> to_reset;
  for (const auto& [gpu, standing] : observe()) {
    const std::shared_ptr<const WarmUnit> warm = ledger_.FindWarm(gpu);
    if (!warm || standing.claimed) continue;
    const bool taken = standing.present && runner_.IsTaken(warm->unit);
    const char* cause = nullptr;
    if (!taken) {
      change.erase_warm.push_back(gpu);
      cause = " has left the warm pool, since someone else took it off its driver";
    } else if (!warm->clean_stamp.empty() && (standing.used_by_others || !IsClean(*warm))) {
      change.put_warm.emplace_back(*warm).clean_stamp.clear();
      cause = " may have been used by someone else, and goes back to its host driver to be checked";
    }
    const bool stays = enabled_ && cause == nullptr && !warm->clean_stamp.empty();
    if (taken && !stays && standing.may_be_reset) to_reset.push_back(gpu);
    if (cause == nullptr) continue;
    change.events.push_back(
        {.type = event::kNoLongerClean, .message = gpu.ToString() + cause, .addresses = {gpu}});
  }
  // A hold goes only once the disk no longer calls its unit clean.
  if (!change.events.empty() && ledger_.Commit(change).ok()) {
    for (const Event& event : change.events) LetGo(event.addresses.front());
  }
  return to_reset;
}

}  // namespace gpupart
