#include "gpupart/store/schema.h"

#include <fcntl.h>

#include <cerrno>

#include "gpupart/base/files.h"

namespace gpupart {
namespace {

constexpr int64_t kApplicationId = 0x67707570;  // "gpup"

constexpr int64_t kMostPagesToCheck = 16384;

absl::Status Migrate(Database& database, int64_t from, const std::vector<Migration>& migrations) {
  return database.InTransaction([&] {
    for (size_t version = from; version < migrations.size(); ++version) {
      RETURN_IF_ERROR(database.RunScript(migrations[version].sql));
      if (migrations[version].code) RETURN_IF_ERROR(migrations[version].code(database));
    }
    return database.RunScript(absl::StrCat("PRAGMA application_id = ", kApplicationId,
                                           "; PRAGMA user_version = ", migrations.size()));
  });
}

// Built aside and renamed, so a file at `path` is never a half-made one and an empty one is damage.
absl::Status Create(const std::string& path, const std::vector<Migration>& migrations) {
  if (PathExists(path + "-wal")) {
    return Error(Reason::kStateUnreadable, "it is missing, but its write-ahead log is there");
  }
  const std::string draft = path + ".new";
  unlink((draft + "-journal").c_str());
  RETURN_IF_ERROR(OpenFile(draft, O_WRONLY | O_CREAT | O_TRUNC).status());
  {
    ASSIGN_OR_RETURN(Database database, Database::Open(draft));
    RETURN_IF_ERROR(Migrate(database, 0, migrations));
  }
  ASSIGN_OR_RETURN(const UniqueFd folder, OpenFile(path.substr(0, path.rfind('/') + 1), O_RDONLY));
  if (rename(draft.c_str(), path.c_str()) != 0 || fsync(folder.get()) != 0) {
    return ErrnoError(errno, "rename");
  }
  return absl::OkStatus();
}

// Returns the file's format version.
absl::StatusOr<int64_t> Verify(Database& database) {
  ASSIGN_OR_RETURN(const int64_t application, database.Number("PRAGMA application_id"));
  if (application != kApplicationId) return Error(Reason::kStateUnreadable, "it is not gpupart's");
  // Checking a long journal would hold up the start, and no allocation depends on it.
  ASSIGN_OR_RETURN(const int64_t pages, database.Number("PRAGMA page_count"));
  const std::vector<std::string> scopes =
      pages < kMostPagesToCheck
          ? std::vector<std::string>{"1"}
          : std::vector<std::string>{"records", "notes", "events", "tombstones"};
  for (const std::string& scope : scopes) {
    ASSIGN_OR_RETURN(const Database::Rows problems,
                     database.Query("PRAGMA integrity_check(" + scope + ")"));
    if (problems.at(0).at(0) != "ok") return Error(Reason::kStateUnreadable, problems[0][0]);
  }
  return database.Number("PRAGMA user_version");
}

absl::StatusOr<Database> OpenOrCreate(const std::string& path,
                                      const std::vector<Migration>& migrations) {
  if (!PathExists(path)) RETURN_IF_ERROR(Create(path, migrations));
  // Given an empty file, SQLite would delete the write-ahead log beside it.
  if (ReadFile(path, 0).ok()) return Error(Reason::kStateUnreadable, "it is empty");
  return Database::Open(path);
}

}  // namespace

std::vector<Migration> SchemaMigrations(const Migration::Code& convert_json) {
  return {{R"(
    CREATE TABLE records (id TEXT PRIMARY KEY, body TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE notes (name TEXT PRIMARY KEY, body TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE events (sequence INTEGER PRIMARY KEY, body TEXT NOT NULL);
    CREATE TABLE tombstones (
      age INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, generation TEXT NOT NULL);
  )"},
          // A quote inside a JSON string is escaped, so only a member's name can match.
          {R"(
    UPDATE records SET body = json_set(
      replace(body, '"acs_ports":', '"membership":null,"acs_ports":'), '$.request.network', NULL);
    UPDATE events SET body = json_set(body, '$.recommended_action', '');
    CREATE TABLE warm (gpu TEXT PRIMARY KEY, body TEXT NOT NULL) WITHOUT ROWID;
  )"},
          // NVML had not seen a warm GPU of format 2, so none counts as clean. Nor did that format
          // say whether a tenant has used a waiting quarantine, so each counts as used.
          {R"(
    UPDATE records SET body = json_set(body, '$.seen_in_domain', '', '$.containers', json('[]'));
    UPDATE notes SET body = replace(body, '"confirmed":', '"hive":"","nvlink_peers":null,"confirmed":')
      WHERE name = 'gpus';
    UPDATE records SET body = json_set(body, '$.acknowledged', json('true'))
      WHERE json_extract(body, '$.kind') = 'quarantine'
        AND json_extract(body, '$.conditions[0].type') = 'waiting';
    UPDATE warm SET body = json_set(body, '$.clean_stamp', '');
    INSERT INTO notes VALUES ('event_stream', lower(hex(randomblob(8))));
  )"},
          {R"(
    ALTER TABLE records RENAME TO json_records;
    ALTER TABLE warm RENAME TO json_warm;
    CREATE TABLE records (kind TEXT, id TEXT, body BLOB NOT NULL, checksum INTEGER NOT NULL,
      PRIMARY KEY (kind, id)) WITHOUT ROWID;
    CREATE TABLE journal (id INTEGER PRIMARY KEY, name TEXT, start_ms INTEGER NOT NULL,
      end_ms INTEGER NOT NULL, keys TEXT NOT NULL, body BLOB NOT NULL);
    CREATE UNIQUE INDEX journal_by_name ON journal (name) WHERE name IS NOT NULL;
    CREATE INDEX journal_by_end ON journal (end_ms);
    CREATE TABLE journal_keys (key TEXT, span INTEGER, start_ms INTEGER, id INTEGER, end_ms INTEGER,
      PRIMARY KEY (key, span, start_ms, id)) WITHOUT ROWID;
    INSERT INTO notes SELECT 'journal_since',
      iif((SELECT count(*) FROM events) = 0, 0, strftime('%s', 'now') * 1000);
  )",
           [convert_json](Database& database) {
             RETURN_IF_ERROR(convert_json(database));
             return database.RunScript(R"(
    DROP TABLE json_records;
    DROP TABLE json_warm;
    DELETE FROM notes WHERE name NOT IN ('host_kind', 'event_stream', 'journal_since');
  )");
           }}};
}

absl::Status StateFileError(const std::string& path, const absl::Status& cause) {
  if (ReasonOf(cause) == Reason::kStateUnreadable) {
    return Error(Reason::kStateUnreadable, "the state file ", path,
                 " is damaged: ", cause.message(),
                 ". It was left as it is. Restore it from a backup, or move it and its -wal file "
                 "away and record the GPUs in use with \"gpupartctl adopt\"");
  }
  return Error(Reason::kStateUnwritable, "cannot write the state file ", path, ": ",
               cause.message(), "; make room on its disk, or fix its permissions, and try again");
}

absl::StatusOr<Database> OpenStateFile(const std::string& path,
                                       const std::vector<Migration>& migrations) {
  absl::StatusOr<Database> database = OpenOrCreate(path, migrations);
  if (!database.ok()) return StateFileError(path, database.status());
  const absl::StatusOr<int64_t> version = Verify(*database);
  if (!version.ok()) return StateFileError(path, version.status());
  const auto newest = static_cast<int64_t>(migrations.size());
  if (*version > newest || *version < 1) {
    return Error(Reason::kStateUnreadable, "the state file ", path, " has format version ",
                 *version, ", and this release reads up to version ", newest,
                 ". It was left as it is. Install the newer release that wrote it");
  }
  absl::Status status = database->RunScript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
  if (status.ok() && *version < newest) status = Migrate(*database, *version, migrations);
  if (!status.ok()) return StateFileError(path, status);
  return database;
}

}  // namespace gpupart
