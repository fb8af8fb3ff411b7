#include "gpupart/resources/program/programs.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/types.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

#include "gpupart/base/files.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/base/unique_fd.h"
#include "resources/program/program.pb.h"

namespace gpupart {
namespace {

constexpr int kPollMilliseconds = 10;

absl::StatusOr<pid_t> SpawnInGroup(const std::vector<std::string>& arguments,
                                   std::vector<std::string> environment, int output) {
  environment.emplace_back("PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
  const auto pointers = [](const std::vector<std::string>& texts) {
    std::vector<char*> list(texts.size() + 1);
    std::ranges::transform(texts, list.begin(),
                           [](const std::string& text) { return const_cast<char*>(text.c_str()); });
    return list;
  };
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
  pid_t child = 0;
  const int error = posix_spawn(&child, arguments.front().c_str(), &actions, &attributes,
                                pointers(arguments).data(), pointers(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return ErrnoError(error, "could not be started");
  return child;
}

// Keeps the end of what has come, after waiting a moment for more.
void TakeOutput(UniqueFd& pipe, std::string& output) {
  pollfd readable{pipe.get(), POLLIN, 0};
  if (poll(&readable, 1, kPollMilliseconds) <= 0) return;
  std::array<char, 1 << 16> buffer{};
  const ssize_t length = read(pipe.get(), buffer.data(), buffer.size());
  if (length <= 0) return pipe.reset();
  output.append(buffer.data(), length);
  output.erase(0, output.size() - std::min(output.size(), Programs::kMaxOutputBytes));
}

absl::StatusOr<ProgramEnding> RunCheckProgram(const std::vector<std::string>& arguments,
                                              const std::vector<std::string>& environment,
                                              int64_t limit_ms, const std::string& permit) {
  if (!PathExists(permit)) return ProgramEnding{.stopped = true};
  int ends[2] = {-1, -1};
  if (pipe2(ends, O_CLOEXEC) != 0) return ErrnoError(errno, "make a pipe");
  UniqueFd pipe(ends[0]);
  const absl::StatusOr<pid_t> child = SpawnInGroup(arguments, environment, UniqueFd(ends[1]).get());
  if (FailedLooks::Note(ErrnoOf(child.status()))) return child.status();
  if (!child.ok()) return ProgramEnding{.failure = std::string(child.status().message())};

  const Instant deadline = Clock::now() + Milliseconds(limit_ms);
  ProgramEnding ending;
  siginfo_t end{};
  // It is reaped only after the kill, so that the group's number cannot be someone else's by then.
  while (waitid(P_PID, *child, &end, WEXITED | WNOHANG | WNOWAIT) == 0 && end.si_pid == 0 &&
         !ending.stopped && Clock::now() < deadline) {
    TakeOutput(pipe, ending.output);
    ending.stopped = !PathExists(permit);
  }
  kill(-*child, SIGKILL);
  waitpid(*child, nullptr, 0);
  TakeOutput(pipe, ending.output);
  ending.output =
      Printable(absl::StrReplaceAll(absl::StripAsciiWhitespace(ending.output), {{"\n", " | "}}));
  if (end.si_pid == 0) {
    ending.failure =
        absl::StrCat("did not end within ", static_cast<double>(limit_ms) / 1000, " s");
  } else if (end.si_code != CLD_EXITED || end.si_status != 0) {
    ending.failure = absl::StrCat(
        end.si_code == CLD_EXITED ? "exited with " : "was ended by signal ", end.si_status);
  }
  return ending;
}

}  // namespace

GPUPART_HELPER_CALL(RunCheckProgram, wire::RunCheckProgram, command, environment, limit_ms, permit);

absl::Status Programs::Stop(const std::string& place) {
  unlink(PermitOf(place).c_str());
  return helpers_.locks().TakeAny({place}, Clock::now() + helpers_.device_limit()).status();
}

absl::Status Programs::Permit(const std::string& place) {
  RETURN_IF_ERROR(OpenFile(PermitOf(place), O_WRONLY | O_CREAT).status());
  if (closed_) Close();
  return absl::OkStatus();
}

void Programs::Close() {
  closed_ = true;
  for (const std::string& name : ListDirectory(lock_folder_)) {
    if (name.ends_with(".permit")) unlink(absl::StrCat(lock_folder_, "/", name).c_str());
  }
}

absl::StatusOr<ProgramEnding> Programs::Run(const std::string& place,
                                            const std::vector<std::string>& arguments,
                                            const std::vector<std::string>& environment,
                                            Milliseconds limit) {
  // The job's own limit passes only if the program is stuck in the kernel.
  const Job job{.what = "running " + Printable(arguments.front()),
                .limit = limit + helpers_.device_limit(),
                .locks = {{place}},
                .reuse = Reuse::kNone};
  return helpers_.Run<RunCheckProgram>(job, arguments, environment, limit.count(), PermitOf(place));
}

}  // namespace gpupart
