#include "gpupart/core/ledger.h"

#include <algorithm>
#include <iterator>
#include <type_traits>

#include "core/records.pb.h"
#include "gpupart/base/fields.h"
#include "gpupart/base/status.h"
#include "gpupart/core/recovery.h"
#include "gpupart/core/reports.h"

namespace gpupart {
namespace {

struct Cordons {
  std::vector<Cordon> cordons;
  GPUPART_FIELDS(cordons)
  using Message = wire::Cordons;
};

}  // namespace

std::vector<RecordPtr> LedgerSnapshot::Records() const {
  std::vector<RecordPtr> records;
  records.reserve(allocations.size() + quarantines.size());
  for (const auto& [id, allocation] : allocations) records.push_back(allocation);
  for (const auto& [id, quarantine] : quarantines) records.push_back(quarantine);
  return records;
}

Quarantine& Change::AddQuarantine(const std::string& boot_id, std::vector<UnitRecord> units,
                                  const Condition& cause) {
  quarantines.push_back(NewQuarantine(boot_id, std::move(units), cause));
  events.push_back(QuarantineEvent(quarantines.back()));
  return quarantines.back();
}

template <typename T>
Lease<T>::~Lease() {
  if (ledger_ == nullptr) return;
  const MutexLock lock(ledger_->mutex_);
  // Whatever was never stored has touched no hardware.
  if (ledger_->never_stored_.contains(record_.id)) ledger_->Hide<T>(record_.id);
  ledger_->state_.leased.erase(record_.id);
  ledger_->lease_ended_.notify_all();
}

template <typename T>
absl::Status Lease<T>::Commit(Change also) {
  if constexpr (std::is_same_v<T, Allocation>) {
    if (ledger_->complete_) ledger_->complete_(record_, also);
  }
  ledger_->TakeFromWarmPool(record_, also);
  RETURN_IF_ERROR(ledger_->Write(also, {.put = {RowOf(record_, record_.id)}}));
  const MutexLock lock(ledger_->mutex_);
  ledger_->Show(record_);
  ledger_->never_stored_.erase(record_.id);
  ledger_->Show(also);
  return absl::OkStatus();
}

template <typename T>
absl::Status Lease<T>::CommitRemoval(Change also) {
  for (const UnitRecord& unit : record_.units) RETURN_IF_ERROR(WhyNotFree(unit));
  RETURN_IF_ERROR(ledger_->Write(also, {.erase = {KeyOf<T>(record_.id)}}));
  const MutexLock lock(ledger_->mutex_);
  ledger_->Hide<T>(record_.id);
  ledger_->Show(also);
  return absl::OkStatus();
}

template <typename T>
void Lease<T>::Publish() {
  const MutexLock lock(ledger_->mutex_);
  ledger_->Show(record_);
}

template <typename T>
absl::Status Lease<T>::CommitOrPublish(Change also) {
  absl::Status status = Commit(std::move(also));
  if (!status.ok()) Publish();
  return status;
}

template <typename T>
absl::Status Lease<T>::Revise(
    const std::function<absl::Status(const LedgerSnapshot&, T&)>& revise) {
  const MutexLock lock(ledger_->mutex_);
  RETURN_IF_ERROR(revise(ledger_->state_, record_));
  ledger_->Show(record_);
  return absl::OkStatus();
}

absl::Status Ledger::Load(const std::string& boot_id) {
  ASSIGN_OR_RETURN(const std::vector<Allocation> allocations, store_.Load<Allocation>());
  Change stored;
  ASSIGN_OR_RETURN(stored.quarantines, store_.Load<Quarantine>());
  ASSIGN_OR_RETURN(stored.put_warm, store_.Load<WarmUnit>());
  ASSIGN_OR_RETURN(Cordons all, store_.LoadOne<Cordons>());
  stored.cordons = std::move(all.cordons);
  std::erase_if(stored.put_warm, [&](const WarmUnit& unit) { return unit.boot_id != boot_id; });

  const MutexLock lock(mutex_);
  for (const Allocation& allocation : allocations) Show(allocation);
  Show(stored);
  return absl::OkStatus();
}

LedgerSnapshot Ledger::Snapshot() const {
  const MutexLock lock(mutex_);
  return state_;
}

uint64_t Ledger::Version() const {
  const MutexLock lock(mutex_);
  return state_.version;
}

AllocationPtr Ledger::Find(const std::string& id) const {
  const MutexLock lock(mutex_);
  const auto found = state_.allocations.find(id);
  return found == state_.allocations.end() ? nullptr : found->second;
}

std::shared_ptr<const WarmUnit> Ledger::FindWarm(const PciAddress& gpu) const {
  const MutexLock lock(mutex_);
  const auto found = state_.warm.find(gpu);
  return found == state_.warm.end() ? nullptr : found->second;
}

template <typename T>
absl::StatusOr<std::optional<Lease<T>>> Ledger::Reserve(
    const std::string& id, const std::function<absl::StatusOr<T>(const LedgerSnapshot&)>& plan) {
  MutexLock lock(mutex_);
  // The lease on a removed record lasts a moment longer than the record.
  while (!All<T>().contains(id) && state_.leased.contains(id)) lock.Wait(lease_ended_);
  if (All<T>().contains(id)) return std::optional<Lease<T>>();
  ASSIGN_OR_RETURN(const T record, plan(state_));
  Show(record);
  never_stored_.insert(id);
  return LeaseOf<T>(id);
}

template <typename T>
std::optional<Lease<T>> Ledger::Acquire(const std::string& id) {
  MutexLock lock(mutex_);
  while (state_.leased.contains(id)) lock.Wait(lease_ended_);
  return LeaseOf<T>(id);
}

template <typename T>
std::optional<Lease<T>> Ledger::TryAcquire(const std::string& id) {
  const MutexLock lock(mutex_);
  return LeaseOf<T>(id);
}

bool Ledger::WaitUntilIdle(Instant deadline) {
  MutexLock lock(mutex_);
  while (!state_.leased.empty()) {
    if (!lock.WaitUntil(lease_ended_, deadline)) return false;
  }
  return true;
}

template <typename T>
std::map<std::string, std::shared_ptr<const T>>& Ledger::All() {
  if constexpr (std::is_same_v<T, Allocation>) {
    return state_.allocations;
  } else {
    return state_.quarantines;
  }
}

template <typename T>
std::optional<Lease<T>> Ledger::LeaseOf(const std::string& id) {
  const auto found = All<T>().find(id);
  if (found == All<T>().end() || !state_.leased.insert(id).second) return std::nullopt;
  return Lease<T>(this, *found->second);
}

void Ledger::NoteFreed(const Record& record) {
  for (const PciAddress& function : record.Functions()) state_.freed[function] = Clock::now();
}

template <typename T>
void Ledger::Show(const T& record) {
  ++state_.version;
  std::shared_ptr<const T>& slot = All<T>()[record.id];
  if (slot && slot->HasSteps() && !record.HasSteps()) NoteFreed(*slot);
  slot = std::make_shared<const T>(record);
}

template <typename T>
void Ledger::Hide(const std::string& id) {
  const auto entry = All<T>().extract(id);
  if (!entry) return;
  ++state_.version;
  if (entry.mapped()->HasSteps()) NoteFreed(*entry.mapped());
  never_stored_.erase(id);
}

void Ledger::Show(const Change& change) {
  ++state_.version;
  for (const Quarantine& quarantine : change.quarantines) Show(quarantine);
  for (const PciAddress& gpu : change.erase_warm) state_.warm.erase(gpu);
  for (const WarmUnit& unit : change.put_warm)
    state_.warm[unit.gpu] = std::make_shared<const WarmUnit>(unit);
  if (change.cordons) state_.cordons = *change.cordons;
}

// A record with steps takes its units out of the pool. One with none only ends their being clean.
void Ledger::TakeFromWarmPool(const Record& record, Change& change) const {
  for (const UnitRecord& unit : record.units) {
    const std::shared_ptr<const WarmUnit> warm = FindWarm(unit.Lead().address);
    if (!warm || record.boot_id != warm->boot_id) continue;
    if (unit.steps.empty()) {
      change.put_warm.emplace_back(*warm).clean_stamp.clear();
    } else {
      change.erase_warm.push_back(warm->gpu);
    }
  }
}

absl::Status Ledger::Write(Change& change, Writes writes) {
  for (const Quarantine& quarantine : change.quarantines) {
    TakeFromWarmPool(quarantine, change);
    writes.put.push_back(RowOf(quarantine, quarantine.id));
  }
  for (const PciAddress& gpu : change.erase_warm)
    writes.erase.push_back(KeyOf<WarmUnit>(gpu.ToString()));
  for (const WarmUnit& unit : change.put_warm) {
    RETURN_IF_ERROR(WhyNotFree(unit.unit));
    writes.put.push_back(RowOf(unit, unit.gpu.ToString()));
  }
  if (change.cordons) writes.put.push_back(RowOf(Cordons{*change.cordons}));
  std::ranges::move(change.rows, std::back_inserter(writes.put));
  writes.tombstone = change.tombstone;
  writes.events = std::move(change.events);
  writes.journal = std::move(change.journal);
  return store_.Commit(std::move(writes));
}

absl::Status Ledger::Commit(Change change) {
  RETURN_IF_ERROR(Write(change, {}));
  const MutexLock lock(mutex_);
  Show(change);
  return absl::OkStatus();
}

absl::Status Ledger::EditCordons(
    const std::function<std::optional<Event>(std::vector<Cordon>&)>& edit) {
  const MutexLock lock(cordon_mutex_);
  std::vector<Cordon> cordons = Snapshot().cordons;
  const std::optional<Event> event = edit(cordons);
  return event ? Commit({.cordons = cordons, .events = {*event}}) : absl::OkStatus();
}

template class Lease<Allocation>;
template absl::StatusOr<std::optional<Lease<Allocation>>> Ledger::Reserve(
    const std::string&, const std::function<absl::StatusOr<Allocation>(const LedgerSnapshot&)>&);
template std::optional<Lease<Allocation>> Ledger::Acquire(const std::string&);
template std::optional<Lease<Allocation>> Ledger::TryAcquire(const std::string&);
template class Lease<Quarantine>;
template absl::StatusOr<std::optional<Lease<Quarantine>>> Ledger::Reserve(
    const std::string&, const std::function<absl::StatusOr<Quarantine>(const LedgerSnapshot&)>&);
template std::optional<Lease<Quarantine>> Ledger::Acquire(const std::string&);
template std::optional<Lease<Quarantine>> Ledger::TryAcquire(const std::string&);

}  // namespace gpupart
