#pragma once

#include <set>
#include <string>

#include "gpupart/config/credentials.h"
#include "gpupart/topology/network.h"
#include "running_opensm.h"

namespace gpupart::opensm {

inline constexpr char kDefaultConfigPath[] = "/etc/gpupart/opensm.json";

// gpupart-opensm's config file; docs/subnet-managers.md describes each key.
struct Config {
  std::string listen;
  Pems tls;
  std::set<std::string> hosts;
  KeyRange pkeys;
  std::string partition_file = "/etc/opensm/partitions.conf";
  std::string partition_flags = "ipoib";
  OpenSmPlace opensm = {.pid_file = "/run/opensm.pid", .options_file = "/etc/opensm/opensm.conf"};
};

// Reads the certificates too. Errors name the file, the line, the key and the fix.
absl::StatusOr<Config> LoadConfig(const std::string& file);

}  // namespace gpupart::opensm
