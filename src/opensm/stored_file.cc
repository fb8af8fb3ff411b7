#include "stored_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <thread>

#include "gpupart/base/files.h"

namespace gpupart::opensm {
namespace {

constexpr size_t kMaxFileBytes = 16 << 20;
constexpr Milliseconds kLockPause(10);

std::string Stamp(const std::string& path) {
  struct stat info {};
  if (stat(path.c_str(), &info) != 0) return "";
  return absl::StrCat(info.st_ino, " ", info.st_size, " ", info.st_ctim.tv_sec, " ",
                      info.st_ctim.tv_nsec);
}

absl::Status Unwritable(const absl::Status& cause) {
  return Error(Reason::kStateUnwritable, cause.message(),
               "; gpupart-opensm needs room and the right to write in that folder");
}

// With the owner and mode of `model`.
absl::Status WriteDurably(const std::string& path, absl::string_view text,
                          const std::string& model) {
  unlink(path.c_str());
  ASSIGN_OR_RETURN(const UniqueFd fd, OpenFile(path, O_WRONLY | O_CREAT | O_EXCL));
  while (!text.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(fd.get(), text.data(), text.size()));
    if (count < 0) break;
    text.remove_prefix(count);
  }
  struct stat info {};
  if (text.empty() && stat(model.c_str(), &info) == 0 &&
      fchmod(fd.get(), info.st_mode & ACCESSPERMS) == 0 &&
      fchown(fd.get(), info.st_uid, info.st_gid) == 0 && fsync(fd.get()) == 0) {
    return absl::OkStatus();
  }
  const int error = errno;
  return ErrnoError(error, "write " + path);
}

// False if the file no longer holds `before`: an editor takes no lock.
absl::StatusOr<bool> Replace(const std::string& path, const std::string& before,
                             const std::string& after) {
  std::error_code missing;
  const std::filesystem::path target = std::filesystem::canonical(path, missing);
  if (missing) return ErrnoError(missing.value(), "find " + path);
  const std::string draft = target.string() + ".gpupart-new";
  absl::Status status = WriteDurably(draft, after, target);
  const bool untouched = ReadFile(target, kMaxFileBytes).value_or("") == before;
  if (status.ok() && untouched && rename(draft.c_str(), target.c_str()) != 0) {
    const int error = errno;
    status = ErrnoError(error, "replace " + path);
  }
  unlink(draft.c_str());
  RETURN_IF_ERROR(status);
  ASSIGN_OR_RETURN(const UniqueFd folder, OpenFile(target.parent_path(), O_RDONLY | O_DIRECTORY));
  if (fsync(folder.get()) == 0) return untouched;
  const int error = errno;
  return ErrnoError(error, "sync the folder of " + path);
}

}  // namespace

absl::StatusOr<PartitionFile> StoredFile::Load() const {
  absl::StatusOr<std::string> text = ReadFile(path_, kMaxFileBytes);
  if (!text.ok()) {
    return Error(Reason::kBadConfiguration, text.status().message(),
                 "; set partition_file to the file that OpenSM reads, and give that a rule for the "
                 "default partition");
  }
  absl::StatusOr<PartitionFile> file = PartitionFile::Parse(*std::move(text));
  if (file.ok()) return file;
  return Error(Reason::kBadConfiguration, path_,
               " is not safe to give to OpenSM: ", file.status().message());
}

absl::StatusOr<std::shared_ptr<const PartitionFile>> StoredFile::Read() {
  const MutexLock lock(mutex_);
  const std::string stamp = Stamp(path_);
  if (!parsed_ || stamp != stamp_) {
    ASSIGN_OR_RETURN(PartitionFile file, Load());
    parsed_ = std::make_shared<const PartitionFile>(std::move(file));
    stamp_ = stamp;
  }
  return parsed_;
}

absl::StatusOr<bool> StoredFile::Change(const Edit& edit, Instant deadline) {
  for (; Clock::now() < deadline; std::this_thread::sleep_for(kLockPause)) {
    const absl::StatusOr<UniqueFd> turn = TryLockFile(path_ + ".lock");
    if (ErrnoOf(turn.status()) == EWOULDBLOCK) continue;
    if (!turn.ok()) return Unwritable(turn.status());

    ASSIGN_OR_RETURN(const PartitionFile file, Load());
    ASSIGN_OR_RETURN(const std::string text, edit(file));
    if (text == file.text()) return false;
    const absl::Status valid = text.size() > kMaxFileBytes ? ErrnoError(EFBIG, "write it")
                                                           : PartitionFile::Parse(text).status();
    if (!valid.ok()) {
      return Error(Reason::kBadConfiguration, "the change would spoil ", path_, ": ",
                   valid.message());
    }
    const absl::StatusOr<bool> replaced = Replace(path_, file.text(), text);
    // The stamp can stay the same through changes within one tick of the clock.
    if (const MutexLock lock(mutex_); parsed_) parsed_.reset();
    if (!replaced.ok()) return Unwritable(replaced.status());
    if (*replaced) return true;
  }
  return Error(Reason::kStateUnwritable, "another writer holds ", path_,
               ".lock; let it finish, and try again");
}

}  // namespace gpupart::opensm
