#include "gpupart/store/journal.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "gpupart/base/status.h"

namespace gpupart {
namespace {

// The index groups entries by their length. One that reaches into a period then starts at most that
// much before it, so a query reads little more than it returns.
constexpr int64_t kLongestOfSpan[] = {0, 240'000, 3'600'000, 86'400'000, 1'400'000'000, kOpenEnded};
constexpr int64_t kEntriesPerTrim = 500;

int64_t SpanOf(int64_t start_ms, int64_t end_ms) {
  return std::ranges::lower_bound(kLongestOfSpan, end_ms - start_ms) - kLongestOfSpan;
}

int64_t Integer(const std::string& text) { return std::strtoll(text.c_str(), nullptr, 10); }

// `row` starts with the columns id, start_ms, end_ms and keys.
absl::Status Erase(Database& database, const std::vector<std::string>& row) {
  const int64_t start_ms = Integer(row[1]);
  for (const absl::string_view key : absl::StrSplit(row[3], '\n')) {
    RETURN_IF_ERROR(database.Run(
        "DELETE FROM journal_keys WHERE key = ? AND span = ? AND start_ms = ? AND id = ?",
        {std::string(key), SpanOf(start_ms, Integer(row[2])), start_ms, Integer(row[0])}));
  }
  return database.Run("DELETE FROM journal WHERE id = ?", {Integer(row[0])});
}

absl::Status Close(Database& database, const JournalEntry& end) {
  constexpr char kOpen[] = " WHERE key = ?2 AND span = ?3 AND start_ms = ?4 AND end_ms = ?5";
  std::vector<Database::Value> values = {end.end_ms, end.keys.at(0), SpanOf(0, kOpenEnded),
                                         end.start_ms, kOpenEnded};
  RETURN_IF_ERROR(database.Run(
      absl::StrCat("UPDATE journal SET end_ms = ?1 WHERE id IN (SELECT id FROM journal_keys", kOpen,
                   ")"),
      values));
  values.emplace_back(SpanOf(end.start_ms, end.end_ms));
  return database.Run(absl::StrCat("UPDATE journal_keys SET end_ms = ?1, span = ?6", kOpen),
                      values);
}

}  // namespace

absl::Status WriteJournal(Database& database, const JournalEntry& entry) {
  if (entry.body.empty()) return Close(database, entry);
  // A replacement keeps its id, and so its place among the pages.
  int64_t id = 0;
  if (!entry.name.empty()) {
    ASSIGN_OR_RETURN(const Database::Rows old,
                     database.Query("SELECT id, start_ms, end_ms, keys FROM journal WHERE name = ?",
                                    {entry.name}));
    if (!old.empty()) {
      id = Integer(old[0][0]);
      RETURN_IF_ERROR(Erase(database, old[0]));
    }
  }
  RETURN_IF_ERROR(
      database.Run("INSERT INTO journal VALUES (nullif(?, 0), nullif(?, ''), ?, ?, ?, ?)",
                   {id, entry.name, entry.start_ms, entry.end_ms, absl::StrJoin(entry.keys, "\n"),
                    Database::Blob{entry.body}}));
  for (const std::string& key : entry.keys) {
    RETURN_IF_ERROR(
        database.Run("INSERT OR IGNORE INTO journal_keys VALUES (?, ?, ?, last_insert_rowid(), ?)",
                     {key, SpanOf(entry.start_ms, entry.end_ms), entry.start_ms, entry.end_ms}));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<JournalEntry>> ReadJournal(Database& database,
                                                      const JournalQuery& query) {
  // SQLite merges the scans, each of which is in order already.
  std::vector<std::string> scans;
  std::vector<Database::Value> parameters;
  for (const std::string& key : query.keys) {
    for (int64_t span = 0; span < std::ssize(kLongestOfSpan); ++span) {
      const auto [start_ms, id] =
          std::max(query.after, {query.from_ms - std::min(query.from_ms, kLongestOfSpan[span]), 0});
      scans.emplace_back(
          "SELECT start_ms, id FROM journal_keys WHERE key = ? AND span = ? AND (start_ms, id) > "
          "(?, ?) AND start_ms < ? AND end_ms >= ?");
      parameters.insert(parameters.end(), {key, span, start_ms, id, query.to_ms, query.from_ms});
    }
  }
  parameters.emplace_back(query.limit);
  ASSIGN_OR_RETURN(Database::Rows rows,
                   database.Query(absl::StrCat("SELECT id, journal.start_ms, end_ms, body FROM (",
                                               absl::StrJoin(scans, " UNION "),
                                               query.newest_first ? " ORDER BY 1 DESC, 2 DESC"
                                                                  : " ORDER BY 1, 2",
                                               " LIMIT ?) CROSS JOIN journal USING (id)"),
                                  parameters));
  std::vector<JournalEntry> entries;
  entries.reserve(rows.size());
  for (std::vector<std::string>& row : rows)
    entries.push_back(
        {{}, Integer(row[1]), Integer(row[2]), std::move(row[3]), "", Integer(row[0])});
  std::ranges::sort(entries, {},
                    [](const JournalEntry& entry) { return std::pair(entry.start_ms, entry.id); });
  return entries;
}

absl::StatusOr<Dropped> TrimJournal(Database& database, const JournalLimits& limits) {
  ASSIGN_OR_RETURN(const int64_t bytes,
                   database.Number("SELECT (page_count - freelist_count) * page_size FROM "
                                   "pragma_page_count, pragma_freelist_count, pragma_page_size"));
  const int64_t oldest_ms = UnixMilliseconds() - limits.age.count();
  ASSIGN_OR_RETURN(
      const Database::Rows rows,
      database.Query(
          "SELECT id, start_ms, end_ms, keys FROM journal WHERE end_ms < ? ORDER BY end_ms LIMIT ?",
          {bytes > limits.bytes ? kOpenEnded : oldest_ms, kEntriesPerTrim}));
  if (rows.empty()) return Dropped();
  for (const std::vector<std::string>& row : rows) RETURN_IF_ERROR(Erase(database, row));
  const int64_t until_ms = Integer(rows.back()[2]);
  return Dropped{rows.size(), until_ms >= oldest_ms, until_ms};
}

}  // namespace gpupart
