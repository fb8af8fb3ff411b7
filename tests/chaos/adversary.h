#pragma once

#include <random>
#include <string>
#include <utility>

#include "chaos/world.h"

namespace gpupart::testing {

// An HGX board of four GPUs that can be sliced, a card for vGPUs, and two cards with a NIC each.
// `nic` describes those, and `swaps` says how often the part on 10:00.0 has been replaced.
std::string ChaosHost(const std::string& nic, int swaps = 0);

// Does to the host and the daemon whatever can happen to them, while tenants use them.
class Adversary {
 public:
  // `config` is the part of the daemon's config that never changes.
  Adversary(World& world, std::string nic, std::string config)
      : world_(world), nic_(std::move(nic)), config_(std::move(config)) {}

  // Chooses the rest of the config anew, for the next start or reload.
  void Reconfigure(std::mt19937& random);
  void Strike(std::mt19937& random);
  // Ends every fault. If the host is off or has a dead part, it reboots, perhaps with a new part.
  void MakePeace(std::mt19937& random);
  // What the daemons that it has killed since the last call had logged.
  std::string TakeLogs() { return std::exchange(logs_of_the_killed_, ""); }
  bool needs_reboot() const { return world_.powered_off || has_dead_part_; }

 private:
  void InjectFault(const std::string& operation, std::mt19937& random);
  void Storm(std::mt19937& random);
  void BreakHardware(std::mt19937& random);
  void DisturbFabric(std::mt19937& random);
  void Starve(std::mt19937& random);
  void Operate(std::mt19937& random);
  void KeepVmsFromStarting();

  World& world_;
  const std::string nic_;
  const std::string config_;
  bool has_dead_part_ = false;
  bool fabric_restarted_ = false;
  int swaps_ = 0;
  std::string logs_of_the_killed_;
};

}  // namespace gpupart::testing
