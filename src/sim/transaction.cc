#include "transaction.h"

#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <mutex>

#include "announce.h"
#include "description_keys.h"
#include "gpupart/base/files.h"
#include "layout.h"

namespace gpupart::sim {
namespace {

// The journal starts with the length of its body, which is written last and is 0 when idle. Each
// change is its kind, two lengths, its path and its value.
constexpr size_t kLengthDigits = 10;
constexpr size_t kChangeHeaderBytes = 1 + 2 * kLengthDigits;
constexpr size_t kMaxFileBytes = 64 << 20;

std::string FormatLength(size_t length) { return absl::StrFormat("%0*d", kLengthDigits, length); }

size_t ParseLength(absl::string_view text) {
  return ParseDecimal(text.substr(0, kLengthDigits), SIZE_MAX).value_or(0);
}

// Held for as long as the lock's descriptor is open, and across every fork, so that no child gets a
// copy that would keep the machine locked after its parent is killed.
std::mutex fork_mutex;
[[maybe_unused]] const int kForkHandlers = pthread_atfork(
    [] { fork_mutex.lock(); }, [] { fork_mutex.unlock(); }, [] { fork_mutex.unlock(); });

int WriteAt(int fd, absl::string_view content, size_t offset) {
  while (!content.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(pwrite(fd, content.data(), content.size(), static_cast<off_t>(offset)));
    if (count < 0) return errno;
    content.remove_prefix(count);
    offset += count;
  }
  return 0;
}

int WriteNewFile(const std::string& path, absl::string_view content) {
  const UniqueFd fd(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
  return fd.valid() ? WriteAt(fd.get(), content, 0) : errno;
}

int RemoveAll(const std::string& path) {
  if (unlink(path.c_str()) == 0 || errno == ENOENT) return 0;
  std::error_code error;
  std::filesystem::remove_all(path, error);
  return error.value();
}

// A rename over an existing file makes ext4 write it to the disk first. An exchange does not.
int Replace(const std::string& source, const std::string& path) {
  if (renameat2(AT_FDCWD, source.c_str(), AT_FDCWD, path.c_str(), RENAME_EXCHANGE) == 0) {
    return RemoveAll(source);
  }
  return rename(source.c_str(), path.c_str()) == 0 ? 0 : errno;
}

std::string RelativeTarget(absl::string_view path, absl::string_view target) {
  size_t common = 0;
  for (size_t index = 0; index < std::min(path.size(), target.size()); ++index) {
    if (path[index] != target[index]) break;
    if (path[index] == '/') common = index + 1;
  }
  std::string relative;
  for (const char c : path.substr(common)) {
    if (c == '/') relative += "../";
  }
  return absl::StrCat(relative, target.substr(common));
}

}  // namespace

absl::Status Transaction::Run(const std::string& dir, const Body& body) {
  const std::scoped_lock no_fork(fork_mutex);
  Transaction transaction(dir, /*direct=*/false);
  ASSIGN_OR_RETURN(const UniqueFd lock, OpenFile(transaction.Absolute(layout::kLock), O_RDWR));
  if (TEMP_FAILURE_RETRY(flock(lock.get(), LOCK_EX)) != 0) {
    const int error = errno;
    return ErrnoError(error, "lock " + dir);
  }
  absl::Status status = transaction.Recover(lock.get());
  if (status.ok()) status = body(transaction);
  if (status.ok()) status = transaction.Commit(lock.get());
  // posix_spawn skips the fork handlers, and its child has the descriptor until it execs.
  flock(lock.get(), LOCK_UN);
  return status;
}

absl::Status Transaction::Populate(const std::string& dir, const Body& body) {
  if (const int error = RemoveAll(dir)) return ErrnoError(error, "remove " + dir);
  Transaction transaction(dir, /*direct=*/true);
  RETURN_IF_ERROR(body(transaction));
  return transaction.direct_status_;
}

const Transaction::Change* Transaction::Pending(const std::string& path) const {
  for (size_t index = changes_.size(); index-- > 0;) {
    const Change& change = changes_[index];
    if (!path.starts_with(change.path)) continue;
    if (path.size() == change.path.size()) return &change;
    if (change.kind == Kind::kRemove && path[change.path.size()] == '/') return &change;
  }
  return nullptr;
}

std::optional<std::string> Transaction::Read(const std::string& path) const {
  if (const Change* change = Pending(path)) {
    return change->kind == Kind::kPut ? std::optional(change->value) : std::nullopt;
  }
  // Most reads are of files that are missing, and an error status is costly to build.
  const std::string absolute = Absolute(path);
  if (!PathExists(absolute)) return std::nullopt;
  absl::StatusOr<std::string> content = ReadFile(absolute, kMaxFileBytes);
  return content.ok() ? std::optional(*std::move(content)) : std::nullopt;
}

std::string Transaction::ReadLine(const std::string& path) const {
  std::string line = Read(path).value_or("");
  if (line.ends_with('\n')) line.pop_back();
  return line;
}

uint64_t Transaction::ReadNumber(const std::string& path) const {
  return ParseDecimal(ReadLine(path), UINT64_MAX).value_or(0);
}

std::string Transaction::LinkName(const std::string& path) const {
  const Change* change = Pending(path);
  if (change == nullptr) return gpupart::LinkName(Absolute(path));
  return change->kind == Kind::kLink ? change->value.substr(change->value.rfind('/') + 1) : "";
}

bool Transaction::Exists(const std::string& path) const {
  const Change* change = Pending(path);
  return change != nullptr ? change->kind != Kind::kRemove : PathExists(Absolute(path));
}

std::vector<std::string> Transaction::List(const std::string& path) const {
  return ListDirectory(Absolute(path));
}

void Transaction::Put(const std::string& path, std::string content) {
  Add({Kind::kPut, path, std::move(content)});
}

void Transaction::PutLine(const std::string& path, const absl::AlphaNum& line) {
  Put(path, absl::StrCat(line, "\n"));
}

void Transaction::Link(const std::string& path, const std::string& target) {
  Add({Kind::kLink, path, RelativeTarget(path, target)});
}

void Transaction::MakeFolder(const std::string& path) { Add({Kind::kFolder, path, ""}); }

void Transaction::Remove(const std::string& path) {
  if (Exists(path)) Add({Kind::kRemove, path, ""});
}

void Transaction::PutOrRemove(bool present, const std::string& path, std::string content) {
  if (!present) return Remove(path);
  Put(path, std::move(content));
}

void Transaction::MoveFolder(const std::string& source, const std::string& path) {
  Add({Kind::kMove, path, source});
}

void Transaction::Add(Change change) {
  if (!direct_) {
    changes_.push_back(std::move(change));
  } else if (direct_status_.ok()) {
    direct_status_ = Apply(change);
  }
}

// Each case can be repeated after being interrupted.
int Transaction::TryApply(const Change& change, const std::string& path) const {
  switch (change.kind) {
    case Kind::kPut: {
      if (direct_) return WriteNewFile(path, change.value);
      const std::string scratch = Absolute("scratch");
      // What an interrupted exchange left there may still be open in a reader.
      unlink(scratch.c_str());
      const int error = WriteNewFile(scratch, change.value);
      return error != 0 ? error : Replace(scratch, path);
    }
    case Kind::kLink:
      return symlink(change.value.c_str(), path.c_str()) == 0 || errno == EEXIST ? 0 : errno;
    case Kind::kFolder:
      return mkdir(path.c_str(), 0755) == 0 || errno == EEXIST ? 0 : errno;
    case Kind::kRemove:
      return RemoveAll(path);
    case Kind::kMove: {
      const std::string source = Absolute(change.value);
      const std::string old = path + ".old";
      if (PathExists(source)) {
        if (rename(path.c_str(), old.c_str()) != 0 && errno != ENOENT) return errno;
        if (rename(source.c_str(), path.c_str()) != 0) return errno;
      }
      return RemoveAll(old);
    }
  }
  return EINVAL;
}

absl::Status Transaction::Apply(const Change& change) const {
  const std::string path = Absolute(change.path);
  int error = TryApply(change, path);
  if (error == ENOENT) {
    RETURN_IF_ERROR(MakeDirectories(path.substr(0, path.rfind('/'))));
    error = TryApply(change, path);
  }
  return error == 0 ? absl::OkStatus() : ErrnoError(error, "change " + path);
}

absl::Status Transaction::Recover(int journal) {
  char header[kLengthDigits] = {};
  if (pread(journal, header, sizeof header, 0) < 0) {
    const int error = errno;
    return ErrnoError(error, "read the journal of " + dir_);
  }
  const size_t length = ParseLength({header, sizeof header});
  if (length == 0) return absl::OkStatus();
  const std::string content = Read(layout::kLock).value_or("");
  absl::string_view body = absl::ClippedSubstr(content, kLengthDigits, length);
  while (body.size() >= kChangeHeaderBytes) {
    const Kind kind{body[0]};
    const size_t path_bytes = ParseLength(body.substr(1));
    const size_t value_bytes = ParseLength(body.substr(1 + kLengthDigits));
    body.remove_prefix(kChangeHeaderBytes);
    if (path_bytes == 0 || path_bytes + value_bytes > body.size()) break;
    changes_.push_back({kind, std::string(body.substr(0, path_bytes)),
                        std::string(body.substr(path_bytes, value_bytes))});
    body.remove_prefix(path_bytes + value_bytes);
  }
  return ApplyAndClear(journal);
}

absl::Status Transaction::Commit(int journal) {
  if (changes_.empty()) return absl::OkStatus();
  std::string body;
  for (const Change& change : changes_) {
    body += static_cast<char>(change.kind);
    absl::StrAppend(&body, FormatLength(change.path.size()), FormatLength(change.value.size()),
                    change.path, change.value);
  }
  int error = WriteAt(journal, body, kLengthDigits);
  if (error == 0) error = WriteAt(journal, FormatLength(body.size()), 0);
  if (error != 0) return ErrnoError(error, "write the journal of " + dir_);
  return ApplyAndClear(journal);
}

absl::Status Transaction::ApplyAndClear(int journal) {
  for (const Change& change : changes_) RETURN_IF_ERROR(Apply(change));
  if (std::ranges::any_of(changes_, IsAnnounced, &Change::path))
    Announce(Absolute(layout::kDeviceEvents));
  changes_.clear();
  const int error = WriteAt(journal, FormatLength(0), 0);
  return error == 0 ? absl::OkStatus() : ErrnoError(error, "write the journal of " + dir_);
}

}  // namespace gpupart::sim
