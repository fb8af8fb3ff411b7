#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>

#include "linux_calls.h"

namespace gpupart {
namespace {

constexpr size_t kMaxOutputBytes = 16 << 10;

// Returns 0 or an errno.
int Spawn(const std::string& path, const std::vector<std::string>& arguments, int output,
          pid_t& child) {
  std::vector<char*> words = {const_cast<char*>(path.c_str())};
  for (const std::string& each : arguments) words.push_back(const_cast<char*>(each.c_str()));
  words.push_back(nullptr);
  const char* environment[] = {"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL=C", nullptr};

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  const int error = posix_spawn(&child, path.c_str(), &actions, &attributes, words.data(),
                                const_cast<char**>(environment));
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

}  // namespace

absl::StatusOr<ProgramResult> RunToCompletion(const std::string& path,
                                              const std::vector<std::string>& arguments) {
  // A pipe would stay open in any service that the program starts.
  const UniqueFd output(memfd_create("output", MFD_CLOEXEC));
  if (!output.valid()) return ErrnoError(errno, "make room for a program's output");

  sigset_t time_limit;
  sigset_t before;
  sigemptyset(&time_limit);
  sigaddset(&time_limit, SIGALRM);
  pthread_sigmask(SIG_BLOCK, &time_limit, &before);
  pid_t child = 0;
  int status = 0;
  int error = Spawn(path, arguments, output.get(), child);
  if (error == 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) error = errno;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error != 0) return ErrnoError(error, "run " + path);

  ProgramResult result{WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                       std::string(kMaxOutputBytes, '\0')};
  result.output.resize(
      std::max<ssize_t>(pread(output.get(), result.output.data(), kMaxOutputBytes, 0), 0));
  return result;
}

}  // namespace gpupart
