#include "gpupart/helper/locks.h"

#include <fcntl.h>

#include <thread>

#include "gpupart/base/files.h"

// Open file description locks follow a descriptor into another process, as flock does, and can also
// be tested without being taken.
namespace gpupart {

absl::StatusOr<UniqueFd> OpenLockFile(const std::string& path) {
  absl::StatusOr<UniqueFd> fd = OpenFile(path, O_RDWR | O_CREAT);
  if (fd.ok() || FailedLooks::Note(ErrnoOf(fd.status()))) return fd;
  return Error(Reason::kStateUnwritable, fd.status(),
               "; make room on the disk of the state directory");
}

absl::StatusOr<UniqueFd> HelperLocks::TakeAny(const std::vector<std::string>& names,
                                              Instant deadline) const {
  for (Milliseconds pause(1);; pause = std::min(pause * 2, Milliseconds(16))) {
    for (const std::string& name : names) {
      ASSIGN_OR_RETURN(UniqueFd fd, OpenLockFile(folder_ + "/" + name));
      struct flock whole_file = {.l_type = F_WRLCK};
      if (fcntl(fd.get(), F_OFD_SETLK, &whole_file) == 0) return fd;
    }
    if (Clock::now() >= deadline) {
      return Error(Reason::kHardwareHung,
                   "an earlier operation on it is still stuck in the kernel");
    }
    std::this_thread::sleep_for(pause);
  }
}

bool HelperLocks::IsTaken(const std::string& name) const {
  const absl::StatusOr<UniqueFd> fd = OpenFile(folder_ + "/" + name, O_RDWR);
  struct flock whole_file = {.l_type = F_WRLCK};
  if (!fd.ok()) return FailedLooks::Note(ErrnoOf(fd.status()));
  return fcntl(fd->get(), F_OFD_GETLK, &whole_file) == 0 && whole_file.l_type != F_UNLCK;
}

}  // namespace gpupart
