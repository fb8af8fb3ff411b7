#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "gpupart/api/server.h"
#include "gpupart/base/log.h"
#include "gpupart/daemon/config.h"
#include "gpupart/host/options.h"
#include "gpupart/resources/kernel/simulator.h"
#include "gpupart/resources/libvirt/libvirt.h"
#include "gpupart/resources/pkey/subnet_manager.h"

namespace gpupart {

// The command line. Empty means not given.
struct Flags {
  std::string config;
  std::string state_dir;
  std::vector<std::string> listen;
  std::string http;
  std::string simulate;
  std::string root;
};

// All that the daemon runs with: the flags over the config file over the defaults.
struct Settings {
  // With `config` set to the file that was read, if any was.
  Flags flags;
  // As in Config, without those that a flag overrides.
  std::map<std::string, std::string> config_values;
  std::string state_dir;
  // The prefix of /sys, /proc and /dev; empty on the machine itself and when simulating.
  std::string root;
  // Null unless the host is simulated. The text is then its description.
  const Simulator* simulator = nullptr;
  std::string simulated_host;
  LogLevel log_level = LogLevel::kInfo;
  HostOptions host;
  HardwareOptions hardware;
  LibvirtOptions libvirt;
  // Holds a folder for each allocation, for the socket of its guest's agent.
  std::string agent_folder;
  // Null if the config names none. A simulated host then has its own.
  std::shared_ptr<SubnetManager> subnet_manager;
  ServerOptions server;
  LiveOptions live;

  std::string MachineDir() const { return state_dir + "/sim"; }
  // Fails if a certificate has expired, or is not valid yet.
  absl::Status CheckCertificateDates() const;
  // In words, for Store::Open.
  std::string HostKind() const;
};

// Reads and checks everything that the flags and the config name. Changes nothing.
//
// Under --simulate or --root no default leads to the real machine: not its config file, state,
// socket, NVML, Fabric Manager or libvirt.
absl::StatusOr<Settings> ResolveSettings(const Flags& flags);

}  // namespace gpupart
