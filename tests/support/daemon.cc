#include "support/daemon.h"

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <csignal>
#include <stdexcept>

#include "gpupart/base/files.h"
#include "gpupart/helper/locks.h"

namespace gpupart::testing {
namespace {

bool Answers(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  const UniqueFd probe(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  return connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

}  // namespace

Daemon::Daemon(std::vector<std::string> host, std::string config)
    : host_(std::move(host)), config_(std::move(config)) {
  if (absl::StrContains(host_.at(1), '\n')) host_[1] = dir_.Write("host.pci", host_[1]);
}

std::unique_ptr<Daemon> Daemon::Simulating(const std::string& host, const std::string& config) {
  auto daemon = std::make_unique<Daemon>(std::vector<std::string>{"--simulate", host}, config);
  daemon->Start();
  return daemon;
}

std::vector<std::string> Daemon::CommandLine() const {
  std::vector<std::string> members;
  if (!config_.empty()) members.push_back(config_);
  if (!absl::StrContains(config_, "monitor_interval_seconds")) {
    members.emplace_back(R"("monitor_interval_seconds": 0.05)");
  }
  // Most tests of NICs are not about their networks.
  if (!absl::StrContains(config_, R"("network")")) {
    members.emplace_back(R"("network": {"isolated_elsewhere": true})");
  }
  // Most tests of faults look at a quarantine for as long as they like.
  if (!absl::StrContains(config_, R"("mending")")) {
    members.emplace_back(R"("mending": {"enabled": false})");
  }
  const std::string config = "{" + absl::StrJoin(members, ",") + "}";
  std::vector<std::string> command = {
      BuildPath(program_), host_[0],    host_[1],   "--config", dir_.Write("config.json", config),
      "--state-dir",       state_dir(), "--listen", address()};
  command.insert(command.end(), flags_.begin(), flags_.end());
  return command;
}

void Daemon::Launch(const std::vector<std::string>& environment) {
  process_.emplace(CommandLine(), environment);
}

bool Daemon::TryStart(const std::vector<std::string>& environment) {
  Launch(environment);
  return Eventually([&] { return !process_->Running() || Answers(socket_path()); }) &&
         process_->Running();
}

void Daemon::Start(const std::vector<std::string>& environment) {
  if (!TryStart(environment)) throw std::runtime_error("gpupartd did not start: " + Log());
}

int Daemon::Stop() {
  process_->Signal(SIGTERM);
  return process_->Wait();
}

void Daemon::Kill() {
  process_->Signal(SIGKILL);
  process_->Wait();
}

bool Daemon::HelpersIdle() const {
  const HelperLocks locks(state_dir() + "/locks");
  const std::vector<std::string> names = ListDirectory(state_dir() + "/locks");
  return std::none_of(names.begin(), names.end(),
                      [&](const std::string& name) { return locks.IsTaken(name); });
}

void Daemon::Reboot(const std::optional<std::string>& description) {
  Kill();
  // A real reboot would end the helpers too.
  if (!machine().ClearFaults().ok() || !Eventually([&] { return HelpersIdle(); })) {
    throw std::runtime_error("a helper process is still running");
  }
  const absl::Status status = machine().Reboot(description);
  if (!status.ok()) throw std::runtime_error(status.ToString());
  Start();
}

sim::Machine Daemon::machine() const {
  const std::string dir = state_dir() + "/sim";
  absl::StatusOr<sim::Machine> machine = sim::Machine::Open(dir);
  if (!machine.ok()) machine = sim::Machine::Create(dir, sim::LoadDescription(host_[1]).value());
  return machine.value();
}

}  // namespace gpupart::testing
