#include "support/process.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <iterator>
#include <stdexcept>
#include <thread>

#include "gpupart/base/files.h"

namespace gpupart::testing {
namespace {

std::vector<char*> Pointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size());
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  return pointers;
}

UniqueFd Capture() {
  UniqueFd fd(memfd_create("output", MFD_CLOEXEC));
  fcntl(fd.get(), F_SETFL, O_APPEND);
  return fd;
}

std::string Captured(const UniqueFd& fd) {
  return ReadFile("/proc/self/fd/" + std::to_string(fd.get()), size_t{1} << 30).value_or("");
}

}  // namespace

Process::Process(const std::vector<std::string>& argv, const std::vector<std::string>& environment)
    : stdout_(Capture()), stderr_(Capture()) {
  std::vector<char*> arguments = Pointers(argv);
  arguments.push_back(nullptr);
  std::vector<char*> variables = Pointers(environment);
  // Given a name twice, getenv takes the first and a shell the last.
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string prefix(*entry, strcspn(*entry, "=") + 1);
    if (std::ranges::none_of(environment,
                             [&](const std::string& own) { return own.starts_with(prefix); })) {
      variables.push_back(*entry);
    }
  }
  variables.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, stdout_.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, stderr_.get(), STDERR_FILENO);
  const int error =
      posix_spawnp(&pid_, arguments[0], &actions, nullptr, arguments.data(), variables.data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::runtime_error("cannot run " + argv[0]);
}

Process::~Process() {
  Signal(SIGKILL);
  Wait();
}

void Process::Reap(int options) {
  int status = 0;
  if (exit_code_ || waitpid(pid_, &status, options) != pid_) return;
  exit_code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

bool Process::Running() {
  Reap(WNOHANG);
  return !exit_code_;
}

void Process::Signal(int signal) {
  if (Running()) kill(pid_, signal);
}

int Process::Wait() {
  Reap(0);
  return exit_code_.value_or(-1);
}

std::string Process::Stdout() const { return Captured(stdout_); }
std::string Process::Stderr() const { return Captured(stderr_); }

Finished RunProgram(const std::vector<std::string>& argv,
                    const std::vector<std::string>& environment) {
  Process process(argv, environment);
  const int exit_code = process.Wait();
  return {exit_code, process.Stdout(), process.Stderr()};
}

bool HaveProgram(const std::string& name) {
  const char* path = getenv("PATH");
  for (absl::string_view folder : absl::StrSplit(path != nullptr ? path : "", ':')) {
    if (access((std::string(folder) + "/" + name).c_str(), X_OK) == 0) return true;
  }
  return false;
}

std::vector<std::string> FamilyOf(pid_t pid) {
  std::vector<std::string> family = {absl::StrCat("/proc/", pid)};
  for (const std::string& name : ListDirectory("/proc")) {
    pid_t other = 0;
    if (absl::SimpleAtoi(name, &other) &&
        absl::StrContains(ReadFile("/proc/" + name + "/status").value_or(""),
                          absl::StrCat("\nPPid:\t", pid, "\n"))) {
      std::ranges::copy(FamilyOf(other), std::back_inserter(family));
    }
  }
  return family;
}

bool Eventually(const std::function<bool()>& condition, std::chrono::seconds limit) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
  }
  return true;
}

}  // namespace gpupart::testing
