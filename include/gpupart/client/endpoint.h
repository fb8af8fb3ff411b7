#pragma once

#include <string>

#include "gpupart/base/status.h"

namespace gpupart {

inline constexpr char kAddressVariable[] = "GPUPART_ADDRESS";
inline constexpr char kDefaultAddress[] = "unix:/run/gpupart/gpupart.sock";

// Where the daemon is, as the operator gave it.
struct ConnectionOptions {
  std::string address;
  std::string ca_file;
  std::string cert_file;
  std::string key_file;
  std::string server_name;
};

// PEM text, and the name to expect in the daemon's certificate if it is not the host's.
struct TlsSettings {
  std::string ca;
  std::string certificate;
  std::string key;
  std::string server_name;
};

// A daemon's address, checked, with what is needed to connect to it.
struct Endpoint {
  // Exactly one of these is set.
  std::string socket_path;
  std::string host_and_port;

  // For TCP.
  TlsSettings tls;

  bool is_tcp() const { return socket_path.empty(); }
  // unix:PATH or tcp:HOST:PORT.
  std::string ToString() const;
};

// Takes unix:PATH, a bare path, HOST:PORT or tcp:HOST:PORT.
absl::StatusOr<Endpoint> ParseAddress(absl::string_view address);

// Reads the TLS files, all of which the TCP `endpoint` requires.
absl::StatusOr<TlsSettings> ReadTlsSettings(const ConnectionOptions& options,
                                            const Endpoint& endpoint);

// Both of the above. Refuses TLS options for a socket.
absl::StatusOr<Endpoint> ResolveEndpoint(const ConnectionOptions& options);

// Why nobody can be reached on this socket, with the remedy. OK if it accepts connections.
absl::Status DiagnoseSocket(const std::string& path);

}  // namespace gpupart
