#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "gpupart/base/clock.h"
#include "gpupart/config/credentials.h"
#include "gpupart/resources/pkey/subnet_manager.h"

namespace gpupart {

// It logs in with one of: `user` and `password_file`, `token_file`, or a client certificate.
struct UfmOptions {
  // "https://HOST[:PORT]"
  std::string url;
  std::string user;
  std::string password_file;
  std::string token_file;
  PemFiles tls;
  bool ip_over_ib = true;
  Milliseconds poll_interval = std::chrono::seconds(60);
};

// The way to gpupart-opensm.
struct OpenSmOptions {
  // "HOST:PORT"
  std::string address;
  PemFiles tls;
};

// The config's network.subnet_manager, which names one of the two.
struct SubnetManagerOptions {
  std::optional<UfmOptions> ufm;
  std::optional<OpenSmOptions> opensm;
  // For one call, with its retries and its reading back.
  Milliseconds limit = std::chrono::seconds(30);
};

// Reads the secrets and certificates that the options name, and contacts nobody.
absl::StatusOr<std::unique_ptr<SubnetManager>> MakeSubnetManager(
    const SubnetManagerOptions& options);

}  // namespace gpupart
