#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/unique_fd.h"

namespace gpupart::testing {

// A child process whose output is captured. It is killed when this object goes.
class Process {
 public:
  // `environment` holds NAME=value entries to add to the test's own.
  explicit Process(const std::vector<std::string>& argv,
                   const std::vector<std::string>& environment = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  bool Running();
  void Signal(int signal);
  // The exit status, or 128 plus the signal that ended it.
  int Wait();
  std::string Stdout() const;
  std::string Stderr() const;

 private:
  void Reap(int options);

  UniqueFd stdout_;
  UniqueFd stderr_;
  pid_t pid_ = -1;
  std::optional<int> exit_code_;
};

struct Finished {
  int exit_code;
  std::string out;
  std::string err;
};

Finished RunProgram(const std::vector<std::string>& argv,
                    const std::vector<std::string>& environment = {});

// Whether a program of this name is on PATH.
bool HaveProgram(const std::string& name);

// The folders in /proc of a process and its descendants.
std::vector<std::string> FamilyOf(pid_t pid);

// Polls until `condition` holds. The limit only ends a test that has already failed.
[[nodiscard]] bool Eventually(const std::function<bool()>& condition,
                              std::chrono::seconds limit = std::chrono::seconds(60));

}  // namespace gpupart::testing
