#include "web_server.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>
#include <arpa/inet.h>
#include <httplib.h>
#include <netdb.h>
#include <sys/socket.h>

#include <utility>

#include "assets.h"
#include "gpupart/base/host_port.h"
#include "gpupart/base/text.h"

namespace gpupart::dashboard {
namespace {

constexpr size_t kThreads = 32;
constexpr time_t kRequestPatienceSeconds = 2;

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

std::string BoundAddress(int socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  char text[NI_MAXHOST] = "";
  if (getsockname(socket, address, &size) == 0) {
    getnameinfo(address, size, text, sizeof text, nullptr, 0, NI_NUMERICHOST);
  }
  return text;
}

const char* MediaType(const std::string& name) {
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  if (name.ends_with(".svg")) return "image/svg+xml";
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  return "application/json";
}

void Refuse(httplib::Response& response, int status, const std::string& why) {
  response.status = status;
  response.set_content(why + "\n", "text/plain; charset=utf-8");
}

}  // namespace

WebServer::WebServer(DataSource source)
    : source_(std::move(source)), server_(std::make_unique<httplib::Server>()) {
  server_->new_task_queue = [] { return new httplib::ThreadPool(kThreads); };
  // An open connection holds a thread, so a few browsers would hold them all.
  server_->set_keep_alive_max_count(1);
  server_->set_keep_alive_timeout(kRequestPatienceSeconds);
  server_->set_read_timeout(kRequestPatienceSeconds);
  server_->set_default_headers({{"Content-Security-Policy", kPolicy},
                                {"Cross-Origin-Resource-Policy", "same-origin"},
                                {"X-Content-Type-Options", "nosniff"},
                                {"Referrer-Policy", "no-referrer"},
                                {"Cache-Control", "no-store"}});
  // Before routing, so that no request's body is ever read.
  server_->set_pre_routing_handler([this](const httplib::Request& request, auto& response) {
    // The library has no other way to turn off ranges, or its Brotli, which takes a second a page.
    auto& editable = const_cast<httplib::Request&>(request);
    editable.ranges.clear();
    editable.headers.erase("Accept-Encoding");
    Answer(request, response);
    return httplib::Server::HandlerResponse::Handled;
  });
}

WebServer::~WebServer() { server_->stop(); }

absl::Status WebServer::Start(const std::string& listen) {
  const HostAndPort parts = SplitHostAndPort(listen);
  const std::string host(parts.host);
  const std::string name = WithoutBrackets(host);
  const std::optional<uint16_t> wanted = parts.Port();
  if (name.empty() || (name == host && absl::StrContains(host, ':')) || !wanted) {
    return Error(Reason::kInvalidRequest, "--http needs HOST:PORT, such as 127.0.0.1:8480 or ",
                 "[::1]:8480, not ", Quote(listen));
  }
  int port = *wanted;
  int listener = -1;
  // The default is SO_REUSEPORT, with which a second dashboard would silently share the port.
  server_->set_socket_options([&listener](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    listener = socket;
  });
  if (port == 0) {
    port = server_->bind_to_any_port(name);
  } else if (!server_->bind_to_port(name, port)) {
    port = -1;
  }
  server_->set_socket_options(nullptr);
  if (port < 0) {
    return Error(Reason::kBadConfiguration, "cannot listen on ", Quote(listen),
                 "; give --http an address of this machine and a port that is free");
  }
  // The library's backlog of 5 is less than one browser opens at once.
  ::listen(listener, SOMAXCONN);
  host_ = host;
  url_ = absl::StrCat("http://", host, ":", port, "/");
  on_loopback_ = IsLoopback(BoundAddress(listener));
  thread_ = std::jthread([this] { server_->listen_after_bind(); });
  // Until then, it would not notice being stopped.
  while (!server_->is_running()) std::this_thread::yield();
  return absl::OkStatus();
}

void WebServer::Answer(const httplib::Request& request, httplib::Response& response) const {
  // Any site could otherwise read the fleet by pointing a name of its own at 127.0.0.1. The port is
  // not compared, since a tunnel changes it.
  const std::string host(SplitHostAndPort(request.get_header_value("Host")).host);
  if (on_loopback_ && !IsLoopback(WithoutBrackets(host)) &&
      !absl::EqualsIgnoreCase(host, "localhost") && !absl::EqualsIgnoreCase(host, host_)) {
    return Refuse(response, 403, "On loopback, the Host header must name loopback. Open " + url_);
  }
  if (request.method != "GET") {
    response.set_header("Allow", "GET");
    return Refuse(response, 405, "The dashboard is read-only.");
  }

  const std::string name(request.path == "/" ? "index.html" : absl::StripPrefix(request.path, "/"));
  uint64_t number = 0;
  std::string content;
  if (name == "fleet") {
    const bool given = absl::SimpleAtoi(request.get_param_value("since"), &number);
    content = source_.fleet(given ? number : 0);
  } else if (name == "host") {
    if (absl::SimpleAtoi(request.get_param_value("index"), &number)) content = source_.host(number);
  } else {
    content = FindAsset(name);
  }
  if (content.empty()) return Refuse(response, 404, "There is no such page.");
  response.status = 200;
  response.set_content(content, MediaType(name));
}

}  // namespace gpupart::dashboard
