#include "gpupart/base/log.h"

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <deque>

#include "gpupart/base/mutex.h"
#include "gpupart/base/text.h"

namespace gpupart {
namespace {

std::atomic<LogLevel> threshold = LogLevel::kInfo;

constexpr const char* kLevelNames[] = {" debug ", " info ", " warning ", " error "};

// Well within one gRPC message.
constexpr size_t kMostRecentBytes = size_t{512} << 10;

struct RecentLines {
  Mutex mutex;
  std::deque<std::string> lines ABSL_GUARDED_BY(mutex);
  size_t bytes ABSL_GUARDED_BY(mutex) = 0;
};

// Never destroyed, since a thread may log while the process exits.
RecentLines& Recent() {
  static auto* const kRecent = new RecentLines;
  return *kRecent;
}

void Remember(LogLevel level, const std::string& line) {
  RecentLines& recent = Recent();
  const MutexLock lock(recent.mutex);
  recent.lines.push_back(
      absl::StrCat(absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone()),
                   kLevelNames[static_cast<size_t>(level)], line));
  for (recent.bytes += recent.lines.back().size(); recent.bytes > kMostRecentBytes;) {
    recent.bytes -= recent.lines.front().size();
    recent.lines.pop_front();
  }
}

// The variable is inherited by programs whose output is redirected, so its value must match too.
bool StderrIsJournal() {
  const char* stream = getenv("JOURNAL_STREAM");
  struct stat info {};
  return stream != nullptr && fstat(STDERR_FILENO, &info) == 0 &&
         absl::StrCat(info.st_dev, ":", info.st_ino) == stream;
}

}  // namespace

void SetLogLevel(LogLevel level) { threshold = level; }

std::vector<std::string> RecentLogLines() {
  const MutexLock lock(Recent().mutex);
  return {Recent().lines.begin(), Recent().lines.end()};
}

void Log(LogLevel level, absl::string_view message, absl::string_view allocation_id) {
  if (level < threshold) return;
  const auto index = static_cast<size_t>(level);
  const std::string id = Printable(allocation_id);
  const std::string line = (id.empty() ? "" : "[" + id + "] ") + Printable(message);
  Remember(level, line);

  static const bool kJournal = StderrIsJournal();
  constexpr int kPriorities[] = {LOG_DEBUG, LOG_INFO, LOG_WARNING, LOG_ERR};
  if (kJournal &&
      sd_journal_send("MESSAGE=%s", line.c_str(), "PRIORITY=%d", kPriorities[index],
                      "SYSLOG_IDENTIFIER=%s", program_invocation_short_name,
                      id.empty() ? nullptr : "ALLOCATION_ID=%s", id.c_str(), nullptr) == 0) {
    return;
  }
  const std::string time =
      absl::FormatTime("%Y-%m-%dT%H:%M:%E3S%Ez", absl::Now(), absl::LocalTimeZone());
  fputs(absl::StrCat(time, kLevelNames[index], line, "\n").c_str(), stderr);
}

}  // namespace gpupart
