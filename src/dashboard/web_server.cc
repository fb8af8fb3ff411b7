#include "web_server.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>
#include <arpa/inet.h>
#include <civetweb.h>
#include <netdb.h>
#include <sys/socket.h>

#include <utility>

#include "assets.h"
#include "gpupart/base/host_port.h"
#include "gpupart/base/text.h"

namespace gpupart::dashboard {
namespace {

constexpr char kPolicy[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

std::string WithoutBrackets(const std::string& host) {
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

bool IsLoopback(const std::string& numeric_address) {
  const std::string text(absl::StripPrefix(numeric_address, "::ffff:"));
  in_addr address{};
  return text == "::1" || (inet_pton(AF_INET, text.c_str(), &address) == 1 &&
                           ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
}

// The first address that the name stands for, or empty.
std::string NumericAddress(const std::string& name) {
  addrinfo* found = nullptr;
  if (getaddrinfo(name.c_str(), nullptr, nullptr, &found) != 0) return "";
  char text[NI_MAXHOST] = "";
  getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, nullptr, 0, NI_NUMERICHOST);
  freeaddrinfo(found);
  return text;
}

const char* MediaType(const std::string& name) {
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  if (name.ends_with(".svg")) return "image/svg+xml";
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  return "application/json";
}

int Send(mg_connection* connection, int status, const char* type, const std::string& content) {
  const std::string length = absl::StrCat(content.size());
  const std::pair<const char*, const char*> headers[] = {
      {"Content-Type", type},
      {"Content-Length", length.c_str()},
      {"Allow", "GET"},
      {"Content-Security-Policy", kPolicy},
      {"Cross-Origin-Resource-Policy", "same-origin"},
      {"X-Content-Type-Options", "nosniff"},
      {"Referrer-Policy", "no-referrer"},
      {"Cache-Control", "no-store"}};
  mg_response_header_start(connection, status);
  for (const auto& [name, value] : headers) mg_response_header_add(connection, name, value, -1);
  mg_response_header_send(connection);
  mg_write(connection, content.data(), content.size());
  return status;
}

int Refuse(mg_connection* connection, int status, const std::string& why) {
  return Send(connection, status, "text/plain; charset=utf-8", why + "\n");
}

// Empty if it is absent or long.
std::string TextInQuery(const mg_request_info& request, const char* name) {
  const std::string query = request.query_string != nullptr ? request.query_string : "";
  char text[32];
  return mg_get_var(query.data(), query.size(), name, text, sizeof text) < 0 ? "" : text;
}

std::optional<uint64_t> NumberInQuery(const mg_request_info& request, const char* name) {
  uint64_t number = 0;
  if (!absl::SimpleAtoi(TextInQuery(request, name), &number)) return std::nullopt;
  return number;
}

}  // namespace

WebServer::WebServer(DataSource source) : source_(std::move(source)), server_(nullptr, mg_stop) {}

absl::Status WebServer::Start(const std::string& listen) {
  const HostAndPort parts = SplitHostAndPort(listen);
  const std::string host(parts.host);
  const std::string name = WithoutBrackets(host);
  const std::optional<uint16_t> wanted = parts.Port();
  if (name.empty() || (name == host && absl::StrContains(host, ':')) || !wanted) {
    return Error(Reason::kInvalidRequest, "--http needs HOST:PORT, such as 127.0.0.1:8480 or ",
                 "[::1]:8480, not ", Quote(listen));
  }
  const std::string address = NumericAddress(name);
  host_ = host;
  on_loopback_ = IsLoopback(address);
  const std::string where =
      absl::StrCat(absl::StrContains(address, ':') ? "[" + address + "]" : address, ":", *wanted);
  // An open connection holds a thread, so with keep-alive a few browsers would hold them all.
  const char* options[] = {
      "listening_ports",   where.c_str(), "num_threads", "32", "request_timeout_ms", "5000",
      "enable_keep_alive", "no",          nullptr};
  mg_callbacks callbacks{};
  // This comes before any routing, so no request's body is ever read.
  callbacks.begin_request = [](mg_connection* connection) {
    return static_cast<const WebServer*>(mg_get_request_info(connection)->user_data)
        ->Answer(connection);
  };
  if (!address.empty()) server_.reset(mg_start(&callbacks, this, options));
  mg_server_port bound{};
  if (!server_ || mg_get_server_ports(server_.get(), 1, &bound) != 1) {
    return Error(Reason::kBadConfiguration, "cannot listen on ", Quote(listen),
                 "; give --http an address of this machine and a port that is free");
  }
  url_ = absl::StrCat("http://", host, ":", bound.port, "/");
  return absl::OkStatus();
}

int WebServer::Answer(mg_connection* connection) const {
  const mg_request_info& request = *mg_get_request_info(connection);
  // Any site could otherwise read the fleet by pointing a name of its own at 127.0.0.1. The port is
  // not compared, since a tunnel changes it.
  const std::string host(
      SplitHostAndPort(absl::NullSafeStringView(mg_get_header(connection, "Host"))).host);
  if (on_loopback_ && !IsLoopback(WithoutBrackets(host)) &&
      !absl::EqualsIgnoreCase(host, "localhost") && !absl::EqualsIgnoreCase(host, host_)) {
    return Refuse(connection, 403,
                  "On loopback, the Host header must name loopback, such as " + host_);
  }
  if (absl::string_view(request.request_method) != "GET")
    return Refuse(connection, 405, "The dashboard is read-only.");

  const absl::string_view path = absl::NullSafeStringView(request.local_uri);
  const std::string name(path == "/" ? "index.html" : absl::StripPrefix(path, "/"));
  std::string content;
  if (name == "fleet") {
    content = source_.fleet(NumberInQuery(request, "since").value_or(0));
  } else if (name == "host") {
    if (const auto index = NumberInQuery(request, "index")) content = source_.host(*index);
  } else if (name == "part") {
    const std::optional<uint64_t> index = NumberInQuery(request, "index");
    const absl::StatusOr<PciAddress> address = PciAddress::Parse(TextInQuery(request, "address"));
    if (index && address.ok()) content = source_.part(*index, *address);
  } else {
    content = FindAsset(name);
  }
  if (content.empty()) return Refuse(connection, 404, "There is no such page.");
  return Send(connection, 200, MediaType(name), content);
}

}  // namespace gpupart::dashboard
