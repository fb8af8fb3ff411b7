#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>
#include <sys/types.h>

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpupart/api/services.h"
#include "gpupart/base/clock.h"
#include "gpupart/guest/guest.h"
#include "gpupart/resources/gpu/identity.h"

namespace gpupart {

// The limits that docs/api.md states.
inline constexpr int kMaxRequestBytes = 4 << 20;
inline constexpr size_t kMaxIdLength = 128;
inline constexpr size_t kMaxTextBytes = 256;
inline constexpr int kMaxAddresses = 256;
inline constexpr int kMaxSlowCalls = 128;
inline constexpr int kMaxReleases = 512;
inline constexpr int kMaxChecks = 32;
inline constexpr int kMaxQuickCalls = 256;
inline constexpr int kMaxWatchers = 64;

// Mutual TLS, with roles by a client certificate's common name or subject alternative name.
struct TlsOptions {
  std::string certificate_pem;
  std::string key_pem;
  std::string client_ca_pem;
  std::set<std::string> admins;
  std::set<std::string> readers;
};

// What cloud-init sets up in a guest.
struct GuestOptions {
  // If empty, that of the host's nvidia module.
  std::string driver_version;
  GuestPackages packages;
  // As in Guest.
  std::string client_program;
  std::string daemon_socket;
};

struct ServerOptions {
  // Whoever can open one of these sockets is an admin.
  std::vector<std::string> unix_paths;
  std::optional<gid_t> socket_group;
  // HOST:PORT. These need `tls`.
  std::vector<std::string> tcp_addresses;
  // Where to serve /metrics, from ParseHttpAddress; empty for nowhere.
  std::string http_address;
  std::optional<TlsOptions> tls;

  std::string host_name;
  bool simulated = false;
  // As in Config.
  std::string shareable_config;
  GuestOptions guest;
};

// HOST:PORT from that, or from a bare port, which means loopback. Empty stays empty.
absl::StatusOr<std::string> ParseHttpAddress(absl::string_view text);

// HostService over gRPC, with reflection and the health service, and the metrics over HTTP.
class ApiServer {
 public:
  static absl::StatusOr<std::unique_ptr<ApiServer>> Start(const Services& services,
                                                          const ServerOptions& options);
  ApiServer(const ApiServer&) = delete;
  ApiServer& operator=(const ApiServer&) = delete;
  // Waits for every call under way.
  ~ApiServer();

  // Refuses new calls, removes the sockets, and waits until `deadline` for the calls under way.
  void Drain(Instant deadline);

 private:
  struct Parts;
  explicit ApiServer(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace gpupart
