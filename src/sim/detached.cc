#include "detached.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>

#include "gpupart/base/unique_fd.h"

namespace gpupart::sim {
namespace {

[[noreturn]] void Serve(const std::function<int()>& work, int channel) {
  prctl(PR_SET_NAME, "sim-stuck-write");
  for (const int signal_number : {SIGHUP, SIGINT, SIGTERM}) signal(signal_number, SIG_IGN);
  // Whoever reads the caller's output must see its end when the caller is gone.
  const int null = open("/dev/null", O_RDWR);
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fd != channel) dup2(null, fd);
  }
  const int result = work();
  send(channel, &result, sizeof result, MSG_NOSIGNAL);
  _exit(0);
}

}  // namespace

absl::StatusOr<int> RunDetached(const std::function<int()>& work) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return ErrnoError(errno, "create a socket pair");
  }
  const UniqueFd ours(ends[0]);
  UniqueFd theirs(ends[1]);
  const pid_t middle = fork();
  if (middle < 0) return ErrnoError(errno, "fork");
  if (middle == 0) {
    setsid();
    if (fork() == 0) Serve(work, theirs.get());
    _exit(0);
  }
  theirs.reset();
  TEMP_FAILURE_RETRY(waitpid(middle, nullptr, 0));
  int result = 0;
  if (TEMP_FAILURE_RETRY(recv(ours.get(), &result, sizeof result, MSG_WAITALL)) != sizeof result) {
    return ErrnoError(EIO, "wait for a blocked write");
  }
  return result;
}

}  // namespace gpupart::sim
