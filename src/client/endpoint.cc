#include "gpupart/client/endpoint.h"

#include <absl/strings/match.h>
#include <absl/strings/strip.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>

#include "gpupart/base/files.h"
#include "gpupart/base/host_port.h"
#include "gpupart/base/text.h"
#include "gpupart/client/errors.h"

namespace gpupart {
namespace {

constexpr size_t kMaxSocketPath = sizeof(sockaddr_un::sun_path) - 1;

absl::Status BadAddress(absl::string_view address) {
  return UsageError(
      absl::StrCat("the address ", Quote(address), " is neither unix:PATH nor HOST:PORT"));
}

absl::StatusOr<std::string> ReadPem(absl::string_view option, const std::string& path) {
  absl::StatusOr<std::string> text = ReadFile(path);
  if (!text.ok()) return UsageError(absl::StrCat(option, ": ", text.status().message()));
  if (!absl::StrContains(*text, "-----BEGIN ")) {
    return UsageError(absl::StrCat(option, ": ", path, " is not a PEM file"));
  }
  return text;
}

absl::StatusOr<Endpoint> UnixEndpoint(absl::string_view path, absl::string_view address) {
  // gRPC's own spelling of an absolute path is unix:///PATH.
  while (absl::StartsWith(path, "//")) path.remove_prefix(1);
  if (path.empty()) return BadAddress(address);
  if (path.size() > kMaxSocketPath) {
    return UsageError(
        absl::StrCat("the socket path ", Quote(path), " is over ", kMaxSocketPath, " bytes long"));
  }
  return Endpoint{.socket_path = std::string(path)};
}

absl::StatusOr<Endpoint> TcpEndpoint(absl::string_view target, absl::string_view address) {
  const HostAndPort parts = SplitHostAndPort(target);
  if (parts.host.empty() || absl::StrContains(target, '/') || parts.Port().value_or(0) == 0) {
    return BadAddress(address);
  }
  return Endpoint{.host_and_port = std::string(target)};
}

// 0 if the socket accepts a connection, and otherwise errno.
int TryConnect(const std::string& path) {
  const UniqueFd socket_fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, kMaxSocketPath);
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  return connect(socket_fd.get(), generic, sizeof(address)) == 0 ? 0 : errno;
}

}  // namespace

std::string Endpoint::ToString() const {
  return is_tcp() ? "tcp:" + host_and_port : "unix:" + socket_path;
}

absl::StatusOr<Endpoint> ParseAddress(absl::string_view address) {
  absl::string_view rest = address;
  if (absl::ConsumePrefix(&rest, "unix:")) return UnixEndpoint(rest, address);
  if (absl::ConsumePrefix(&rest, "tcp:")) return TcpEndpoint(rest, address);
  if (absl::StrContains(address, "://")) return BadAddress(address);
  const bool is_path = absl::StrContains(address, '/') || !absl::StrContains(address, ':');
  return is_path ? UnixEndpoint(address, address) : TcpEndpoint(address, address);
}

absl::StatusOr<TlsSettings> ReadTlsSettings(const ConnectionOptions& options,
                                            const Endpoint& endpoint) {
  if (options.ca_file.empty() || options.cert_file.empty() || options.key_file.empty()) {
    return UsageError(endpoint.host_and_port +
                      " is a TCP address, which needs mutual TLS: give --ca, --cert and --key");
  }
  TlsSettings tls{.server_name = options.server_name};
  ASSIGN_OR_RETURN(tls.ca, ReadPem("--ca", options.ca_file));
  ASSIGN_OR_RETURN(tls.certificate, ReadPem("--cert", options.cert_file));
  ASSIGN_OR_RETURN(tls.key, ReadPem("--key", options.key_file));
  return tls;
}

absl::StatusOr<Endpoint> ResolveEndpoint(const ConnectionOptions& options) {
  ASSIGN_OR_RETURN(Endpoint endpoint, ParseAddress(options.address));
  if (endpoint.is_tcp()) {
    ASSIGN_OR_RETURN(endpoint.tls, ReadTlsSettings(options, endpoint));
    return endpoint;
  }
  // Someone who gives these means another host, and must not change this one by mistake.
  if (!(options.ca_file + options.cert_file + options.key_file + options.server_name).empty()) {
    return UsageError(
        absl::StrCat("--ca, --cert, --key and --server-name are for TCP, but the address is ",
                     endpoint.ToString(), "; give --address HOST:PORT"));
  }
  return endpoint;
}

absl::Status DiagnoseSocket(const std::string& path) {
  const int error = TryConnect(path);
  if (error == 0) return absl::OkStatus();
  if (error == EACCES || error == EPERM) {
    return Error(Reason::kPermissionDenied, "this user may not open the socket ", path,
                 "; run as root, or as a member of the group that owns it");
  }
  if (error == ENOENT) {
    return UnreachableError(absl::StrCat(
        "there is no socket at ", path,
        "; start gpupartd, or say where it listens with --address or ", kAddressVariable));
  }
  struct stat file {};
  if (stat(path.c_str(), &file) == 0 && !S_ISSOCK(file.st_mode)) {
    return UsageError(path + " is not a socket; --address takes the one that gpupartd listens on");
  }
  if (error == ECONNREFUSED) {
    return UnreachableError(absl::StrCat("nothing listens on ", path, "; start gpupartd"));
  }
  return UnreachableError(ErrnoError(error, "cannot connect to " + path).message());
}

}  // namespace gpupart
