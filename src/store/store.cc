#include "gpupart/store/store.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <zlib.h>

#include <cerrno>

#include "gpupart/base/files.h"
#include "gpupart/base/log.h"
#include "gpupart/base/text.h"
#include "store/store.pb.h"

namespace gpupart {
namespace {

constexpr char kHostKindNote[] = "host_kind";
constexpr char kPutNote[] = "INSERT OR REPLACE INTO notes VALUES (?, ?)";
constexpr char kGetNote[] = "SELECT body FROM notes WHERE name = ?";

// SQLite checks only its own structure, and most changes to a message's bytes leave it readable.
int64_t ChecksumOf(const std::string& body) {
  return static_cast<int64_t>(crc32_z(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
}

// Returns the kind of host that the file describes, which is `kind` if it is new.
absl::StatusOr<std::string> ClaimFor(Database& database, const std::string& kind) {
  ASSIGN_OR_RETURN(const Database::Rows rows, database.Query(kGetNote, {kHostKindNote}));
  if (!rows.empty()) return rows[0][0];
  RETURN_IF_ERROR(database.Run(kPutNote, {kHostKindNote, kind}));
  return kind;
}

void LogEvent(const Event& event) {
  constexpr LogLevel kLevels[] = {LogLevel::kInfo, LogLevel::kWarning, LogLevel::kError};
  Log(kLevels[static_cast<size_t>(event.severity)],
      absl::StrCat(event.type, ": ", event.message,
                   event.requested_by.empty() ? "" : " (asked by " + event.requested_by + ")"),
      event.allocation_id);
}

}  // namespace

absl::Status PutRow(Database& database, const Row& row) {
  return database.Run("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)",
                      {row.kind, row.id, Database::Blob{row.body}, ChecksumOf(row.body)});
}

Store::Store(std::string path, UniqueFd lock, Database database, uint64_t last_event)
    : path_(std::move(path)),
      lock_(std::move(lock)),
      database_(std::move(database)),
      last_event_(last_event) {}

absl::StatusOr<std::unique_ptr<Store>> Store::Open(const std::string& state_dir,
                                                   const std::string& host_kind,
                                                   const std::vector<Migration>& migrations) {
  const absl::Status made = MakeDirectories(state_dir, 0700);
  absl::StatusOr<UniqueFd> lock = made.ok() ? TryLockFile(state_dir + "/daemon.lock") : made;
  if (ErrnoOf(lock.status()) == EWOULDBLOCK) {
    return Error(Reason::kBadConfiguration, "another gpupartd is using the state directory ",
                 state_dir, "; stop it first, or give this one another --state-dir");
  }
  if (!lock.ok()) {
    return Error(Reason::kStateUnwritable, lock.status().message(),
                 "; run as root, or choose another --state-dir");
  }

  const std::string path = state_dir + "/state.db";
  ASSIGN_OR_RETURN(Database database, OpenStateFile(path, migrations));
  const absl::StatusOr<std::string> stored_kind = ClaimFor(database, host_kind);
  if (!stored_kind.ok()) return StateFileError(path, stored_kind.status());
  if (*stored_kind != host_kind) {
    return Error(Reason::kBadConfiguration, "the state directory ", state_dir, " belongs to ",
                 *stored_kind, ", and this is ", host_kind, "; choose another --state-dir");
  }
  const absl::StatusOr<int64_t> last_event = database.Number("SELECT max(sequence) FROM events");
  if (!last_event.ok()) return StateFileError(path, last_event.status());
  const absl::StatusOr<Database::Rows> stream = database.Query(kGetNote, {"event_stream"});
  if (!stream.ok()) return StateFileError(path, stream.status());
  std::unique_ptr<Store> store(new Store(path, *std::move(lock), std::move(database), *last_event));
  if (!stream->empty()) store->event_stream_ = stream->front().front();
  const absl::StatusOr<int64_t> since = [&] {
    const MutexLock locked(store->mutex_);
    return store->database_.Number("SELECT body FROM notes WHERE name = 'journal_since'");
  }();
  if (!since.ok()) return StateFileError(path, since.status());
  store->journal_since_ms_ = *since;
  return store;
}

absl::Status Store::Damaged(absl::string_view cause) const {
  return StateFileError(path_, Error(Reason::kStateUnreadable, cause));
}

absl::StatusOr<std::vector<std::string>> Store::Bodies(const std::string& kind) {
  const MutexLock lock(mutex_);
  const absl::StatusOr<Database::Rows> rows =
      database_.Query("SELECT id, body, checksum FROM records WHERE kind = ?", {kind});
  if (!rows.ok()) return StateFileError(path_, rows.status());
  std::vector<std::string> bodies;
  for (const std::vector<std::string>& row : *rows) {
    if (absl::StrCat(ChecksumOf(row[1])) != row[2]) {
      return Damaged(absl::StrCat("the ", kind, " ", Quote(row[0]), " has a wrong checksum"));
    }
    bodies.push_back(row[1]);
  }
  return bodies;
}

absl::StatusOr<std::optional<uint64_t>> Store::ReadTombstone(const std::string& id) {
  ASSIGN_OR_RETURN(const Database::Rows rows,
                   database_.Query("SELECT generation FROM tombstones WHERE id = ?", {id}));
  uint64_t generation = 0;
  if (rows.empty() || !absl::SimpleAtoi(rows[0][0], &generation)) return std::nullopt;
  return generation;
}

// Generations are stored as text because SQLite's integers are signed.
absl::Status Store::WriteTombstone(const Tombstone& tombstone) {
  ASSIGN_OR_RETURN(const std::optional<uint64_t> known, ReadTombstone(tombstone.id));
  if (known >= tombstone.generation) return absl::OkStatus();
  RETURN_IF_ERROR(database_.Run("INSERT OR REPLACE INTO tombstones (id, generation) VALUES (?, ?)",
                                {tombstone.id, absl::StrCat(tombstone.generation)}));
  return database_.Run(
      "DELETE FROM tombstones WHERE age <= "
      "(SELECT age FROM tombstones ORDER BY age DESC LIMIT 1 OFFSET ?)",
      {kMaxTombstones});
}

absl::Status Store::TryWrite() {
  // About as much as an allocation's commit, since a smaller one might still fit.
  constexpr int64_t kProbeBytes = 16384;
  const MutexLock lock(mutex_);
  const absl::Status status = database_.Run(
      "INSERT OR REPLACE INTO notes VALUES ('write_probe', hex(randomblob(?)))", {kProbeBytes / 2});
  write_failed_ = !status.ok();
  if (status.ok()) return status;
  return StateFileError(path_, Error(Reason::kStateUnwritable, status.message()));
}

absl::Status Store::CheckWritable() { return write_failed_ ? TryWrite() : absl::OkStatus(); }

absl::Status Store::Write(const Writes& writes) {
  for (const Row& row : writes.erase) {
    RETURN_IF_ERROR(
        database_.Run("DELETE FROM records WHERE kind = ? AND id = ?", {row.kind, row.id}));
  }
  for (const Row& row : writes.put) RETURN_IF_ERROR(PutRow(database_, row));
  if (writes.tombstone) RETURN_IF_ERROR(WriteTombstone(*writes.tombstone));
  for (const JournalEntry& entry : writes.journal) RETURN_IF_ERROR(WriteJournal(database_, entry));
  auto sequence = static_cast<int64_t>(last_event_);
  for (const Event& event : writes.events) {
    RETURN_IF_ERROR(database_.Run("INSERT INTO events VALUES (?, ?)",
                                  {++sequence, Database::Blob{Encode<Event, wire::Event>(event)}}));
  }
  return database_.Run("DELETE FROM events WHERE sequence <= ?", {sequence - kMaxEvents});
}

absl::Status Store::Commit(Writes writes) {
  for (Event& event : writes.events) {
    if (event.unix_ms == 0) event.unix_ms = UnixMilliseconds();
  }
  if (complete_) complete_(writes);
  std::erase_if(writes.events, std::mem_fn(&Event::history_only));
  {
    const MutexLock lock(mutex_);
    const absl::Status status =
        database_.InTransaction([&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return Write(writes); });
    if (!status.ok()) {
      write_failed_ = true;
      return StateFileError(path_, Error(Reason::kStateUnwritable, status.message()));
    }
    last_event_ += writes.events.size();
  }
  new_event_.notify_all();
  for (const Event& event : writes.events) LogEvent(event);
  return absl::OkStatus();
}

void Store::Announce(const Event& event) {
  if (!Commit({.events = {event}}).ok()) LogEvent(event);
}

absl::StatusOr<std::optional<uint64_t>> Store::ReleasedGeneration(const std::string& id) {
  const MutexLock lock(mutex_);
  absl::StatusOr<std::optional<uint64_t>> generation = ReadTombstone(id);
  if (!generation.ok()) return StateFileError(path_, generation.status());
  return generation;
}

absl::StatusOr<std::vector<JournalEntry>> Store::Read(const JournalQuery& query) {
  const MutexLock lock(mutex_);
  absl::StatusOr<std::vector<JournalEntry>> entries = ReadJournal(database_, query);
  if (!entries.ok()) return StateFileError(path_, entries.status());
  return entries;
}

absl::StatusOr<Dropped> Store::Trim(const JournalLimits& limits) {
  const MutexLock lock(mutex_);
  Dropped dropped;
  RETURN_IF_ERROR(database_.InTransaction([&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    ASSIGN_OR_RETURN(dropped, TrimJournal(database_, limits));
    if (dropped.until_ms <= journal_since_ms_) return absl::OkStatus();
    return database_.Run(kPutNote, {"journal_since", dropped.until_ms});
  }));
  journal_since_ms_ = std::max(journal_since_ms_.load(), dropped.until_ms);
  return dropped;
}

uint64_t Store::LastEvent() {
  const MutexLock lock(mutex_);
  return last_event_;
}

absl::StatusOr<std::vector<Event>> Store::EventsAfter(uint64_t sequence, int limit,
                                                      Milliseconds patience) {
  std::vector<Event> events;
  absl::StatusOr<Database::Rows> rows;
  {
    MutexLock lock(mutex_);
    for (const Instant deadline = Clock::now() + patience; last_event_ <= sequence;) {
      if (!lock.WaitUntil(new_event_, deadline)) return events;
    }
    rows = database_.Query(
        "SELECT sequence, body FROM events WHERE sequence > ? ORDER BY sequence LIMIT ?",
        {static_cast<int64_t>(sequence), limit});
  }
  if (!rows.ok()) return StateFileError(path_, rows.status());
  for (const auto& row : *rows) {
    absl::StatusOr<Event> event = Decode<Event, wire::Event>(row[1]);
    if (!event.ok()) return StateFileError(path_, event.status());
    event->sequence = std::stoull(row[0]);
    events.push_back(*std::move(event));
  }
  return events;
}

}  // namespace gpupart
