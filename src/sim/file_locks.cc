#include "file_locks.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <tuple>

#include "gpupart/base/files.h"
#include "gpupart/base/processes.h"
#include "gpupart/base/text.h"
#include "layout.h"

namespace gpupart::sim {
namespace {

// Nothing is written to these files, so the flag is free to mark what a child must not keep.
constexpr int kNotInherited = O_APPEND;

std::string OpenersOf(const Transaction& files, const std::string& path) {
  return files.Absolute(layout::kOpeners + path.substr(path.rfind('/') + 1));
}

// It needs no journal, since each line is checked before it is believed.
void NoteOpener(const Transaction& files, const std::string& path, int fd, bool is_first) {
  const std::string list = OpenersOf(files, path);
  const int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | (is_first ? O_TRUNC : 0);
  mkdir(files.Absolute(layout::kOpeners).c_str(), 0755);
  const UniqueFd out(open(list.c_str(), flags, 0644));
  const std::string line = absl::StrCat(getpid(), " ", fd, "\n");
  std::ignore = write(out.get(), line.data(), line.size());
}

std::optional<Holder> LockerAt(int pid, const std::string& fd, const std::string& path) {
  const std::string process = absl::StrCat("/proc/", pid);
  if (LinkTarget(absl::StrCat(process, "/fd/", fd)) != path) return std::nullopt;
  const auto details = ReadAttribute(absl::StrCat(process, "/fdinfo/", fd));
  if (!details || !absl::StrContains(*details, "FLOCK")) return std::nullopt;
  return Holder{pid, Printable(ReadAttribute(process + "/comm").value_or("")), path,
                IsFellowHelper(process) ? Holder::Role::kHelper : Holder::Role::kOther};
}

}  // namespace

absl::StatusOr<UniqueFd> OpenLocked(const Transaction& files, const std::string& path,
                                    Opener opener) {
  int flags = O_RDONLY;
  if (opener != Opener::kGroupUser) flags |= kNotInherited;
  if (opener == Opener::kVm || opener == Opener::kHungWrite) flags |= O_CREAT;
  const std::string absolute = files.Absolute(path);
  ASSIGN_OR_RETURN(UniqueFd fd, OpenFile(absolute, flags, 0644));
  const bool is_first = flock(fd.get(), LOCK_EX | LOCK_NB) == 0;
  if (opener == Opener::kHostProgram ? flock(fd.get(), LOCK_SH | LOCK_NB) != 0 : !is_first) {
    return ErrnoError(EBUSY, "open " + absolute);
  }
  if (path.starts_with(layout::kRoot)) NoteOpener(files, path, fd.get(), is_first);
  // Kernel::WatchOpens looks for this, since a probe opens the file for reading too.
  OpenFile(absolute, O_WRONLY).IgnoreError();
  return fd;
}

bool IsLocked(const Transaction& files, const std::string& path) {
  const UniqueFd fd(open(files.Absolute(path).c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd.valid()) return false;
  if (flock(fd.get(), LOCK_EX | LOCK_NB) != 0) return true;
  flock(fd.get(), LOCK_UN);
  return false;
}

std::string ListOpenNodes(const Transaction& files) {
  // Probing the nodes of thousands of VFs would cost far more than what this stands in for.
  constexpr size_t kMostNodesInAFolder = 512;
  std::string open;
  for (const std::string folder : {"root/dev/", "root/dev/dri/", "root/dev/infiniband/",
                                   layout::kGroupNodes, layout::kDeviceNodes}) {
    std::vector<std::string> names = files.List(folder);
    names.resize(std::min(names.size(), kMostNodesInAFolder));
    for (const std::string& name : names) {
      if (IsLocked(files, folder + name)) absl::StrAppend(&open, folder, name, " ");
    }
  }
  return open;
}

std::vector<Holder> FindNotedLockers(const Transaction& files, const std::string& path) {
  const std::string list = OpenersOf(files, path);
  const std::string lines = ReadFile(list).value_or("");
  std::vector<Holder> holders;
  std::string still_true;
  for (const absl::string_view line : absl::StrSplit(lines, '\n', absl::SkipEmpty())) {
    const std::pair<std::string, std::string> words = absl::StrSplit(line, ' ');
    int pid = 0;
    if (!absl::SimpleAtoi(words.first, &pid)) continue;
    const std::optional<Holder> holder = LockerAt(pid, words.second, files.Absolute(path));
    if (!holder) continue;
    absl::StrAppend(&still_true, line, "\n");
    if (std::ranges::count(holders, pid, &Holder::pid) == 0) holders.push_back(*holder);
  }
  if (still_true != lines) ReplaceFile(list, still_true).IgnoreError();
  return holders;
}

// /proc/locks names only the process that took a lock, which may have passed it on and gone.
std::vector<Holder> FindLockers(const std::string& path) {
  std::vector<Holder> holders;
  for (const std::string& name : ListDirectory("/proc")) {
    int pid = 0;
    if (!absl::SimpleAtoi(name, &pid)) continue;
    for (const std::string& fd : ListDirectory("/proc/" + name + "/fd")) {
      const std::optional<Holder> holder = LockerAt(pid, fd, path);
      if (!holder) continue;
      holders.push_back(*holder);
      break;
    }
  }
  return holders;
}

void CloseInheritedLocks(const std::string& dir, int keep) {
  for (const std::string& name : ListDirectory("/proc/self/fd")) {
    int fd = -1;
    if (!absl::SimpleAtoi(name, &fd) || fd == keep) continue;
    if (LinkTarget("/proc/self/fd/" + name).starts_with(dir + "/") &&
        (fcntl(fd, F_GETFL) & kNotInherited) != 0) {
      close(fd);
    }
  }
}

}  // namespace gpupart::sim
