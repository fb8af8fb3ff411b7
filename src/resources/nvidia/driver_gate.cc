#include "gpupart/resources/nvidia/driver_gate.h"

#include <fcntl.h>

#include <cerrno>
#include <optional>
#include <thread>

#include "gpupart/base/clock.h"
#include "gpupart/base/files.h"
#include "gpupart/helper/locks.h"

// The whole state is in byte locks, so it needs no clean-up after a kill or a reboot. Each use has
// one range of the file for those who wait and one for those inside. A process locks the byte of
// its range whose offset is a time in microseconds: when it arrived, or when its turn began.
namespace gpupart {
namespace {

constexpr off_t kRangeBytes = off_t{1} << 56;
constexpr off_t kMutexByte = 0;
constexpr DriverUse kDriverUses[] = {DriverUse::kNvml, DriverUse::kUnbind, DriverUse::kNvmlAlone};

off_t WaitingRange(DriverUse use) { return (1 + 2 * static_cast<off_t>(use)) * kRangeBytes; }
off_t InsideRange(DriverUse use) { return WaitingRange(use) + kRangeBytes; }

off_t MicrosecondsSinceBoot() {
  return std::chrono::duration_cast<std::chrono::microseconds>(Clock::now().time_since_epoch())
      .count();
}

class GateVisitor {
 public:
  GateVisitor(const DriverGate& gate, DriverUse use, int fd) : gate_(gate), use_(use), fd_(fd) {}

  bool Queue() const { return Lock(WaitingRange(use_) + arrival_, F_RDLCK); }

  bool TryToEnter() const {
    if (!Lock(kMutexByte, F_WRLCK)) return false;
    const std::optional<off_t> turn = OpenTurn();
    const bool entered = turn && Lock(InsideRange(use_) + *turn, F_RDLCK);
    if (entered) Lock(WaitingRange(use_) + arrival_, F_UNLCK);
    Lock(kMutexByte, F_UNLCK);
    return entered;
  }

 private:
  bool Lock(off_t byte, int16_t type) const {
    struct flock lock = {.l_type = type, .l_start = byte, .l_len = 1};
    return fcntl(fd_, F_OFD_SETLK, &lock) == 0;
  }

  // The time of someone else's lock in the range, at or after `from` and before `to`.
  std::optional<off_t> Find(off_t range, off_t from, off_t to = kRangeBytes) const {
    struct flock lock = {.l_type = F_WRLCK, .l_start = range + from, .l_len = to - from};
    if (fcntl(fd_, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK) return std::nullopt;
    return lock.l_start - range;
  }

  // When the turn began that this visitor may enter; nothing if it must wait.
  std::optional<off_t> OpenTurn() const {
    const off_t now = MicrosecondsSinceBoot();
    const off_t stuck_before = std::max<off_t>(now - gate_.longest_unbind_ms * 1000, 0);
    bool is_next = true;
    for (const DriverUse other : kDriverUses) {
      if (other == use_ && use_ != DriverUse::kNvmlAlone) continue;
      if (Find(InsideRange(other), other == DriverUse::kUnbind ? stuck_before : 0)) {
        return std::nullopt;
      }
      if (Find(WaitingRange(other), 0, arrival_)) is_next = false;
    }
    return is_next ? now : Find(InsideRange(use_), arrival_);
  }

  const DriverGate& gate_;
  const DriverUse use_;
  const int fd_;
  const off_t arrival_ = MicrosecondsSinceBoot();
};

}  // namespace

bool AnUnbindIsWaiting(const UniqueFd& turn) {
  struct flock lock = {
      .l_type = F_WRLCK, .l_start = WaitingRange(DriverUse::kUnbind), .l_len = kRangeBytes};
  return fcntl(turn.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

absl::StatusOr<UniqueFd> PassDriverGate(const DriverGate& gate, DriverUse use) {
  ASSIGN_OR_RETURN(UniqueFd fd, OpenLockFile(gate.path));
  const GateVisitor visitor(gate, use, fd.get());
  if (!visitor.Queue()) return ErrnoError(errno, "lock " + gate.path);
  const Instant deadline = Clock::now() + Milliseconds(gate.patience_ms);
  for (Milliseconds pause(1); !visitor.TryToEnter(); pause = std::min(pause * 2, Milliseconds(8))) {
    if (Clock::now() >= deadline) {
      return Error(Reason::kDriverUnavailable, "an earlier call to NVIDIA's driver has not ended; ",
                   "try again, and see the kernel's log if it lasts");
    }
    std::this_thread::sleep_for(pause);
  }
  return fd;
}

}  // namespace gpupart
