#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpupart/api/server.h"
#include "gpupart/base/clock.h"
#include "gpupart/base/host_port.h"
#include "gpupart/base/log.h"
#include "gpupart/helper/process.h"
#include "gpupart/host/options.h"
#include "gpupart/resources/libvirt/libvirt.h"
#include "gpupart/resources/nvidia/nvidia.h"
#include "gpupart/resources/nvswitch/fabric.h"
#include "gpupart/resources/pkey/subnet_manager_options.h"

namespace gpupart {

inline constexpr char kDefaultConfigPath[] = "/etc/gpupart/config.json";

struct TlsFiles {
  std::string certificate;
  std::string key;
  std::string client_ca;
  std::set<std::string> admins;
  std::set<std::string> readers;
};

// How the hardware is reached.
struct HardwareOptions {
  HelperCommand helper;
  std::string lock_folder;
  Milliseconds device_limit = std::chrono::seconds(90);
  NvidiaOptions nvidia;
  FabricOptions fabric;
  // NVIDIA's program that turns a GPU's VFs on and off.
  std::string sriov_manage = "/usr/lib/nvidia/sriov-manage";
};

// The config file; docs/configuration.md describes each key. What is empty or absent here has a
// default that depends on whether the host is real.
struct Config {
  // The file as JSON, without comments and credentials.
  std::string shareable = "{}";
  // The value of each key, as JSON, by its path in at most two parts, such as "fabric.mode".
  std::map<std::string, std::string> values;
  std::string state_dir;
  std::vector<ListenAddress> listen;
  // HOST:PORT for the metrics.
  std::string http;
  std::string socket_group;
  std::optional<TlsFiles> tls;
  uint32_t expiry_warning_days = 30;
  LogLevel log_level = LogLevel::kInfo;
  HostOptions host;
  HardwareOptions hardware;
  GuestOptions guest;
  bool libvirt_enabled = true;
  LibvirtOptions libvirt;
  std::optional<SubnetManagerOptions> subnet_manager;
};

// JSON with comments. Errors name `file`, the line, the key and the fix. Relative paths are taken
// from the folder of `file`.
absl::StatusOr<Config> ParseConfig(const std::string& text, const std::string& file);
absl::StatusOr<Config> LoadConfig(const std::string& file);

}  // namespace gpupart
