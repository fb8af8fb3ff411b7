#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/records.h"
#include "gpupart/store/event.h"
#include "gpupart/store/store.h"

namespace gpupart {

using RecordPtr = std::shared_ptr<const Record>;
using AllocationPtr = std::shared_ptr<const Allocation>;
using QuarantinePtr = std::shared_ptr<const Quarantine>;

// The ledger at one moment.
struct LedgerSnapshot {
  std::map<std::string, AllocationPtr> allocations;
  std::map<std::string, QuarantinePtr> quarantines;
  std::vector<Cordon> cordons;
  // Those of this boot, by WarmUnit::gpu.
  std::map<PciAddress, std::shared_ptr<const WarmUnit>> warm;
  // The ids of the records that are being worked on.
  std::set<std::string> leased;
  // When a record last let go of each function. An older observation shows that record's doing.
  std::map<PciAddress, Instant> freed;
  // Grows with every change of the records, the cordons or the warm pool.
  uint64_t version = 0;

  // The allocations and then the quarantines.
  std::vector<RecordPtr> Records() const;
};

// One transaction on the ledger. What is left out stays as it is.
struct Change {
  // New ones. A record that exists is changed through its lease.
  std::vector<Quarantine> quarantines;
  std::vector<PciAddress> erase_warm;
  std::vector<WarmUnit> put_warm;
  std::optional<std::vector<Cordon>> cordons;
  // Stored with it, and not kept by the ledger.
  std::vector<Row> rows;
  std::optional<Tombstone> tombstone;
  std::vector<Event> events;
  std::vector<JournalEntry> journal;

  // Adds a new quarantine, and the event that announces it.
  Quarantine& AddQuarantine(const std::string& boot_id, std::vector<UnitRecord> units,
                            const Condition& cause);
};

class Ledger;

// The sole right to change one allocation or quarantine, and its hardware. Changes to the record
// are private until they are committed or published. A reserved record that is never committed ends
// with its lease.
template <typename T>
class Lease {
 public:
  Lease(Lease&& other) noexcept
      : ledger_(std::exchange(other.ledger_, nullptr)), record_(std::move(other.record_)) {}
  Lease& operator=(Lease&&) = delete;
  ~Lease();

  T& record() { return record_; }

  // Stores the record together with `also`, then shows them. On failure nothing is shown.
  absl::Status Commit(Change also = {});
  // The same, but removes the record. That is refused unless every unit has passed WhyNotFree.
  absl::Status CommitRemoval(Change also = {});
  // Shows the record without storing it.
  void Publish();
  // Commits, and if the disk refuses still shows the record, for news that must not be hidden.
  absl::Status CommitOrPublish(Change also = {});
  // Lets `revise` change the record and shows the result, all under the ledger's lock.
  absl::Status Revise(const std::function<absl::Status(const LedgerSnapshot&, T&)>& revise);

 private:
  friend class Ledger;
  Lease(Ledger* ledger, T record) : ledger_(ledger), record_(std::move(record)) {}

  Ledger* ledger_;
  T record_;
};

// Who has which devices. Its lock is held for choosing and reserving, and never for hardware or the
// disk. Thread-safe. `T` is Allocation or Quarantine.
class Ledger {
 public:
  explicit Ledger(Store& store) : store_(store) {}
  // Reads what is stored, as it was left. Comes before any other call.
  absl::Status Load(const std::string& boot_id);

  // `complete` may add to an allocation and its transaction, each time before they are stored. Call
  // it before any thread starts.
  void BeforeCommit(std::function<void(Allocation&, Change&)> complete) {
    complete_ = std::move(complete);
  }

  LedgerSnapshot Snapshot() const;
  uint64_t Version() const;
  // Null if there is none.
  AllocationPtr Find(const std::string& id) const;
  std::shared_ptr<const WarmUnit> FindWarm(const PciAddress& gpu) const;

  // Adds, in memory, the record that `plan` makes from the ledger as it is under the lock. Gives
  // nothing if the id is taken.
  template <typename T>
  absl::StatusOr<std::optional<Lease<T>>> Reserve(
      const std::string& id, const std::function<absl::StatusOr<T>(const LedgerSnapshot&)>& plan);
  // Nothing if there is no such record. Acquire waits for another lease to end; TryAcquire does
  // not.
  template <typename T>
  std::optional<Lease<T>> Acquire(const std::string& id);
  template <typename T>
  std::optional<Lease<T>> TryAcquire(const std::string& id);
  // Whether every lease ended in time.
  bool WaitUntilIdle(Instant deadline);

  // `edit` returns the event to record, or nothing if it changed nothing.
  absl::Status EditCordons(const std::function<std::optional<Event>(std::vector<Cordon>&)>& edit);
  // Stores the change, then shows it.
  absl::Status Commit(Change change);

 private:
  template <typename T>
  friend class Lease;

  template <typename T>
  std::map<std::string, std::shared_ptr<const T>>& All() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  template <typename T>
  std::optional<Lease<T>> LeaseOf(const std::string& id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  template <typename T>
  void Show(const T& record) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  template <typename T>
  void Hide(const std::string& id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Show(const Change& change) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteFreed(const Record& record) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void TakeFromWarmPool(const Record& record, Change& change) const;
  absl::Status Write(Change& change, Writes writes);

  Store& store_;
  std::function<void(Allocation&, Change&)> complete_;
  // Held through an edit's commit.
  Mutex cordon_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  mutable Mutex mutex_;
  std::condition_variable lease_ended_;
  LedgerSnapshot state_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> never_stored_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpupart
