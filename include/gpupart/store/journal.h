#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <chrono>
#include <cstdint>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/store/database.h"

namespace gpupart {

// The part of the state file that outlasts what it is about: receipts, usage and the history of
// parts. These functions run under the Store's lock.

inline constexpr int64_t kOpenEnded = std::numeric_limits<int64_t>::max();

// A stored message about a span of time, in Unix milliseconds.
struct JournalEntry {
  // It is found under each of these. None holds a line break.
  std::vector<std::string> keys;
  int64_t start_ms = 0;
  // One that is kOpenEnded is never dropped.
  int64_t end_ms = 0;
  std::string body;  // Without one, it only gives its end to open entries of that key and start.
  // Unless this is empty, the entry replaces the one with the same name.
  std::string name;
  // Set when it is read.
  int64_t id = 0;
};

// The entries under any of `keys` that reach into [from_ms, to_ms), in order of start and id.
struct JournalQuery {
  std::vector<std::string> keys;
  int64_t from_ms = 0;
  int64_t to_ms = kOpenEnded;
  // The start and id of the last entry of the page before.
  std::pair<int64_t, int64_t> after = {-1, 0};
  int limit = 100;
  bool newest_first = false;
};

struct JournalLimits {
  Milliseconds age = std::chrono::days(400);
  // Of the whole state file.
  int64_t bytes = int64_t{1} << 30;
};

struct Dropped {
  size_t entries = 0;
  // Whether they had not reached their age.
  bool for_room = false;
  // The latest end among them.
  int64_t until_ms = 0;
};

absl::Status WriteJournal(Database& database, const JournalEntry& entry);
// Its cost follows the size of the page, and not that of the journal.
absl::StatusOr<std::vector<JournalEntry>> ReadJournal(Database& database,
                                                      const JournalQuery& query);
// Drops a few hundred of the entries that ended first, if they are past a limit.
absl::StatusOr<Dropped> TrimJournal(Database& database, const JournalLimits& limits);

}  // namespace gpupart
