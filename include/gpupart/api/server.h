#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>
#include <sys/types.h>

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/mutex.h"
#include "gpupart/config/credentials.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/reconciler.h"
#include "gpupart/core/reports.h"
#include "gpupart/core/step_runner.h"
#include "gpupart/guest/guest.h"
#include "gpupart/host/agents.h"
#include "gpupart/host/allocations.h"
#include "gpupart/host/checks.h"
#include "gpupart/host/domains.h"
#include "gpupart/host/health.h"
#include "gpupart/host/known_parts.h"
#include "gpupart/host/maintenance.h"
#include "gpupart/host/migration.h"
#include "gpupart/host/observer.h"
#include "gpupart/resources/access/containers.h"
#include "gpupart/resources/gpu/identity.h"
#include "gpupart/store/store.h"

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
inline constexpr int kMaxStatusWatchers = 256;
inline constexpr int kMaxWatchers = 64;

// Mutual TLS, with roles by a client certificate's common name or subject alternative name.
struct TlsOptions {
  Pems pems;
  std::set<std::string> admins;
  std::set<std::string> readers;
  // Some connections that are still open may have been let in under another CA.
  bool ca_has_changed = false;
};

// What a reload replaces.
struct LiveOptions {
  std::optional<TlsOptions> tls;
  // As in Config.
  std::string shareable_config;
  // Of every certificate in the config.
  std::vector<Validity> validities;
  uint32_t expiry_warning_days = 0;

  // How the last reload went, and the keys that differ from those at the start and need a restart.
  absl::Status last_reload;
  std::vector<std::string> restart_keys;
};

// The rows "certificates" and "config" of CheckHost.
HostCheck CheckCertificates(const LiveOptions& live);
HostCheck CheckConfig(const LiveOptions& live);

struct Reloading {
  const Published<LiveOptions>& live;
  // Is told who asks.
  std::function<absl::Status(const std::string&)> reload;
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
  // HOST:PORT. These need LiveOptions::tls.
  std::vector<std::string> tcp_addresses;
  // Where to serve /metrics, from ParseHttpAddress; empty for nowhere.
  std::string http_address;
  std::string host_name;
  bool simulated = false;
  GuestOptions guest;
};

// HOST:PORT from that, or from a bare port, which means loopback. Empty stays empty.
absl::StatusOr<std::string> ParseHttpAddress(absl::string_view text);

// What the API's calls are passed on to.
struct Services {
  Allocations& allocations;
  Maintenance& maintenance;
  Domains& domains;
  Migrations& migrations;
  Checks& checks;
  Health& health;
  const Containers& containers;
  Observer& observer;
  const Reconciler& reconciler;
  StepRunner& steps;
  Ledger& ledger;
  Store& store;
  const KnownParts& parts;
  const Agents& agents;
};

// HostService over gRPC, with reflection and the health service, and the metrics over HTTP.
class ApiServer {
 public:
  static absl::StatusOr<std::unique_ptr<ApiServer>> Start(const Services& services,
                                                          const ServerOptions& options,
                                                          const Reloading& reloading);

  // Waits for every call under way.
  virtual ~ApiServer() = default;

  // Refuses new calls, removes the sockets, and waits until `deadline` for the calls under way.
  virtual void Drain(Instant deadline) = 0;
};

}  // namespace gpupart
