#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/sim/machine.h"
#include "support/process.h"
#include "support/test_files.h"

namespace gpupart::testing {

// The built gpupartd, with a state directory and socket of its own. Failures to start throw.
class Daemon {
 public:
  // `host` is how it gets its hardware: {"--simulate", "hgx-h100"} or {"--root", dir}. `config`
  // holds members of the config object, such as R"("reserved": ["19:00.0"])". Call Start to run it.
  explicit Daemon(std::vector<std::string> host, std::string config = "");

  // One that is already serving. `host` is a profile, a file, or the text of a description.
  static std::unique_ptr<Daemon> Simulating(const std::string& host,
                                            const std::string& config = "");

  // For the next Start.
  void SetConfig(std::string config) { config_ = std::move(config); }
  void SetFlags(std::vector<std::string> flags) { flags_ = std::move(flags); }
  // Another program than bin/gpupartd, by its path in the build tree.
  void SetProgram(std::string program) { program_ = std::move(program); }
  std::vector<std::string> CommandLine() const;

  // Returns once its socket answers. TryStart returns false if the daemon ends before that, and
  // Launch does not wait.
  void Start(const std::vector<std::string>& environment = {});
  bool TryStart(const std::vector<std::string>& environment = {});
  void Launch(const std::vector<std::string>& environment = {});
  // SIGTERM; returns the exit status.
  int Stop();
  void Kill();
  // Whether no helper process holds a lock.
  bool HelpersIdle() const;
  // Kills it, reboots the simulated machine, perhaps as another description, and starts it again.
  void Reboot(const std::optional<std::string>& description = std::nullopt);

  Process& process() { return *process_; }
  // Of the current run.
  std::string Log() const { return process_->Stderr(); }
  const TempDir& dir() const { return dir_; }
  std::string state_dir() const { return dir_ / "state"; }
  std::string socket_path() const { return dir_ / "gpupart.sock"; }
  std::string address() const { return "unix:" + socket_path(); }

  // The simulated hardware, which exists from the first use on, even before Start.
  sim::Machine machine() const;

 private:
  TempDir dir_;
  std::vector<std::string> host_;
  std::string config_;
  std::vector<std::string> flags_;
  std::string program_ = "bin/gpupartd";
  std::optional<Process> process_;
};

}  // namespace gpupart::testing
