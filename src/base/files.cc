#include "gpupart/base/files.h"

#include <absl/strings/ascii.h>
#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <memory>

// A program exports these, so that a library which has its own copy of this file counts with it.
std::atomic<uint64_t> gpupart_failed_looks = 0;
std::atomic<int> gpupart_failed_look_error = 0;

namespace gpupart {
namespace {

// Takes errno before building the message can change it.
absl::Status LastError(const char* verb, const std::string& path) {
  const int error = errno;
  return ErrnoError(error, absl::StrCat(verb, " ", path));
}

}  // namespace

FailedLooks::FailedLooks() : count_at_start_(gpupart_failed_looks) {}

absl::Status FailedLooks::status() const {
  if (gpupart_failed_looks == count_at_start_) return absl::OkStatus();
  return Error(Reason::kDriverUnavailable,
               ErrnoError(gpupart_failed_look_error, "cannot look at the host").message(),
               "; free some descriptors or memory, and try again");
}

bool FailedLooks::Note(int error) {
  if (error != EMFILE && error != ENFILE && error != ENOMEM) return false;
  gpupart_failed_look_error = error;
  ++gpupart_failed_looks;
  return true;
}

absl::StatusOr<UniqueFd> OpenFile(const std::string& path, int flags, mode_t mode) {
  UniqueFd fd(open(path.c_str(), flags | O_CLOEXEC, mode));
  if (fd.valid()) return fd;
  FailedLooks::Note(errno);
  return LastError("open", path);
}

absl::StatusOr<std::string> ReadFile(const std::string& path, size_t max_bytes) {
  ASSIGN_OR_RETURN(const UniqueFd fd, OpenFile(path, O_RDONLY));
  return ReadToEnd(fd.get(), path, max_bytes);
}

absl::StatusOr<std::string> ReadToEnd(int fd, const std::string& path, size_t max_bytes) {
  std::string content;
  char buffer[16384];
  while (true) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(fd, buffer, sizeof buffer));
    if (count == 0) return content;
    if (count < 0) return LastError("read", path);
    content.append(buffer, count);
    if (content.size() > max_bytes) {
      return ErrnoError(EFBIG, absl::StrCat("read ", path, " (limit ", max_bytes, " bytes)"));
    }
  }
}

std::optional<std::string> ReadAttribute(const std::string& path) {
  const absl::StatusOr<std::string> content = ReadFile(path);
  if (!content.ok()) {
    FailedLooks::Note(ErrnoOf(content.status()));
    return std::nullopt;
  }
  return std::string(absl::StripAsciiWhitespace(*content));
}

std::optional<int64_t> ReadNumber(const std::string& path) {
  const std::optional<std::string> text = ReadAttribute(path);
  if (!text || text->empty()) return std::nullopt;
  char* end = nullptr;
  const int64_t number = strtoll(text->c_str(), &end, text->starts_with("0x") ? 16 : 10);
  if (*end != '\0') return std::nullopt;
  return number;
}

absl::Status ReplaceFile(const std::string& path, absl::string_view content, mode_t mode) {
  const size_t name = path.rfind('/') + 1;
  const std::string temporary = absl::StrCat(path.substr(0, name), ".", gettid(), ".new");
  ASSIGN_OR_RETURN(const UniqueFd fd, OpenFile(temporary, O_WRONLY | O_CREAT | O_TRUNC, mode));
  while (!content.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(fd.get(), content.data(), content.size()));
    if (count < 0) break;
    content.remove_prefix(count);
  }
  if (content.empty() && rename(temporary.c_str(), path.c_str()) == 0) return absl::OkStatus();
  const int error = errno;
  unlink(temporary.c_str());
  return ErrnoError(error, "write " + path);
}

std::string LinkTarget(const std::string& path) {
  char target[PATH_MAX];
  const ssize_t length = readlink(path.c_str(), target, sizeof target);
  if (length < 0) FailedLooks::Note(errno);
  return length < 0 ? std::string() : std::string(target, length);
}

std::string LinkName(const std::string& path) {
  std::string target = LinkTarget(path);
  while (target.ends_with('/')) target.pop_back();
  return target.substr(target.rfind('/') + 1);
}

std::vector<std::string> ListDirectory(const std::string& path) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(path.c_str()), closedir);
  if (!folder) {
    FailedLooks::Note(errno);
    return names;
  }
  while (const dirent* entry = readdir(folder.get())) {
    const absl::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

bool PathExists(const std::string& path) {
  if (access(path.c_str(), F_OK) == 0) return true;
  FailedLooks::Note(errno);
  return false;
}

absl::StatusOr<UniqueFd> WatchFiles(const std::string& root, const std::vector<std::string>& paths,
                                    uint32_t events) {
  UniqueFd watch(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
  if (!watch.valid()) return ErrnoError(errno, "start inotify");
  for (const std::string& path : paths) {
    if (inotify_add_watch(watch.get(), (root + path).c_str(), events | IN_ONESHOT) >= 0) continue;
    return LastError("watch", path);
  }
  return watch;
}

absl::Status MakeDirectories(const std::string& path, mode_t mode) {
  if (mkdir(path.c_str(), mode) == 0 || errno == EEXIST) return absl::OkStatus();
  const size_t slash = path.rfind('/');
  if (errno == ENOENT && slash != std::string::npos && slash != 0) {
    RETURN_IF_ERROR(MakeDirectories(path.substr(0, slash)));
    if (mkdir(path.c_str(), mode) == 0 || errno == EEXIST) return absl::OkStatus();
  }
  return LastError("create the directory", path);
}

absl::StatusOr<UniqueFd> TryLockFile(const std::string& path) {
  ASSIGN_OR_RETURN(UniqueFd fd, OpenFile(path, O_RDWR | O_CREAT));
  if (flock(fd.get(), LOCK_EX | LOCK_NB) != 0) return LastError("lock", path);
  return fd;
}

}  // namespace gpupart
