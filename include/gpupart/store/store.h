#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/fields.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/status.h"
#include "gpupart/base/unique_fd.h"
#include "gpupart/store/database.h"
#include "gpupart/store/event.h"
#include "gpupart/store/journal.h"
#include "gpupart/store/schema.h"

namespace gpupart {

// The oldest beyond these are dropped.
inline constexpr int64_t kMaxEvents = 10000;
inline constexpr int64_t kMaxTombstones = 10000;

// One stored protobuf message.
struct Row {
  // The message's full name.
  std::string kind;
  // Empty for a kind of which there is only one.
  std::string id;
  std::string body;
};

template <typename T>
Row KeyOf(std::string id = "") {
  return {std::string(T::Message::descriptor()->full_name()), std::move(id)};
}

template <typename T>
Row RowOf(const T& value, std::string id = "") {
  Row row = KeyOf<T>(std::move(id));
  row.body = Encode(value);
  return row;
}

// For a migration; all else goes through a Store.
absl::Status PutRow(Database& database, const Row& row);

// The newest generation at which an id was released.
struct Tombstone {
  std::string id;
  uint64_t generation = 0;
};

// One transaction.
struct Writes {
  std::vector<Row> erase;
  std::vector<Row> put;
  std::optional<Tombstone> tombstone;
  std::vector<Event> events;
  std::vector<JournalEntry> journal;
};

// The daemon's durable state, in <state directory>/state.db. Thread-safe.
class Store {
 public:
  // Locks the directory against a second daemon. `host_kind` says what the state describes, such as
  // "a real host"; a directory that was first used for another kind is refused.
  static absl::StatusOr<std::unique_ptr<Store>> Open(const std::string& state_dir,
                                                     const std::string& host_kind,
                                                     const std::vector<Migration>& migrations);

  // Every stored T. One that is damaged gives kStateUnreadable.
  template <typename T>
  absl::StatusOr<std::vector<T>> Load() {
    ASSIGN_OR_RETURN(const std::vector<std::string> bodies, Bodies(KeyOf<T>().kind));
    std::vector<T> values;
    for (const std::string& body : bodies) {
      absl::StatusOr<T> value = Decode<T>(body);
      if (!value.ok()) return Damaged(value.status().message());
      values.push_back(*std::move(value));
    }
    return values;
  }
  // The only stored T, or a blank one.
  template <typename T>
  absl::StatusOr<T> LoadOne() {
    ASSIGN_OR_RETURN(std::vector<T> values, Load<T>());
    return values.empty() ? T() : std::move(values.front());
  }
  // The error for a stored value that makes no sense, with the remedy.
  absl::Status Damaged(absl::string_view cause) const;

  // All of it has reached the disk, or none of it has and the error is kStateUnwritable. Events are
  // also logged.
  absl::Status Commit(Writes writes);
  // Logs an event and stores it if the disk allows.
  void Announce(const Event& event);
  // Whether a commit would succeed now. The second writes nothing unless a write has failed.
  absl::Status TryWrite();
  absl::Status CheckWritable();

  // Differs for every state file, and so for every numbering of events.
  const std::string& event_stream() const { return event_stream_; }
  absl::StatusOr<std::optional<uint64_t>> ReleasedGeneration(const std::string& id);
  // `complete` may add to each transaction before it is written. Call it before any thread starts.
  void BeforeCommit(std::function<void(Writes&)> complete) { complete_ = std::move(complete); }

  absl::StatusOr<std::vector<JournalEntry>> Read(const JournalQuery& query);
  // Drops a few entries that are past the limits, and says how many.
  absl::StatusOr<Dropped> Trim(const JournalLimits& limits);
  // Entries that ended before this were dropped, or are from before there was a journal. 0 if none
  // were.
  int64_t journal_since_ms() const { return journal_since_ms_; }

  uint64_t LastEvent();
  // Up to `limit` events after `sequence`, waiting at most `patience` for the first.
  absl::StatusOr<std::vector<Event>> EventsAfter(uint64_t sequence, int limit,
                                                 Milliseconds patience);

 private:
  Store(std::string path, UniqueFd lock, Database database, uint64_t last_event);
  absl::StatusOr<std::vector<std::string>> Bodies(const std::string& kind);
  absl::Status Write(const Writes& writes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status WriteTombstone(const Tombstone& tombstone) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<std::optional<uint64_t>> ReadTombstone(const std::string& id)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string path_;
  const UniqueFd lock_;
  std::string event_stream_;
  std::function<void(Writes&)> complete_;
  std::atomic<int64_t> journal_since_ms_ = 0;
  std::atomic<bool> write_failed_ = false;
  Mutex mutex_;
  std::condition_variable new_event_;
  Database database_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_event_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpupart
