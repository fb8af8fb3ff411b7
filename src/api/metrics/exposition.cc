#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/strip.h>
#include <arpa/inet.h>

#include <algorithm>
#include <exception>

#include "gpupart/api/server.h"
#include "gpupart/base/host_port.h"
#include "gpupart/base/log.h"
#include "gpupart/base/text.h"
#include "metrics.h"

namespace gpupart {
namespace {

bool IsHost(absl::string_view text) {
  in6_addr bytes{};
  if (absl::ConsumePrefix(&text, "[")) {
    return absl::ConsumeSuffix(&text, "]") &&
           inet_pton(AF_INET6, std::string(text).c_str(), &bytes) == 1;
  }
  if (text.find_first_not_of("0123456789.") == absl::string_view::npos) {
    return inet_pton(AF_INET, std::string(text).c_str(), &bytes) == 1;
  }
  return std::ranges::all_of(text, [](char letter) {
    return absl::ascii_isalnum(letter) || letter == '.' || letter == '-';
  });
}

}  // namespace

absl::StatusOr<std::string> ParseHttpAddress(absl::string_view text) {
  if (text.empty()) return "";
  const std::string address =
      absl::StrContains(text, ':') ? std::string(text) : absl::StrCat("127.0.0.1:", text);
  const HostAndPort parts = SplitHostAndPort(address);
  if (IsHost(parts.host) && parts.Port()) return address;
  return Error(Reason::kBadConfiguration, "http: ", Quote(text),
               " is neither PORT nor HOST:PORT; write 9480 for loopback, 0.0.0.0:9480 for every "
               "interface, or an IPv6 address in brackets");
}

absl::StatusOr<std::unique_ptr<prometheus::Exposer>> Expose(
    const std::string& address,
    const std::vector<std::shared_ptr<prometheus::Collectable>>& sources) {
  // A connection has a thread to itself for one request. More wait in the two queues.
  const std::vector<std::string> options = {
      "listening_ports", address, "num_threads",        "8",    "connection_queue",  "16",
      "listen_backlog",  "64",    "request_timeout_ms", "5000", "enable_keep_alive", "no"};
  std::unique_ptr<prometheus::Exposer> exposer;
  try {
    exposer = std::make_unique<prometheus::Exposer>(options);
  } catch (const std::exception&) {
    return Error(
        Reason::kBadConfiguration, "http: cannot listen on ", address,
        "; check that the address is this host's, and that the port is free and over 1023");
  }
  for (const auto& source : sources) exposer->RegisterCollectable(source);
  Log(LogLevel::kInfo, absl::StrCat("metrics are at http://", SplitHostAndPort(address).host, ":",
                                    exposer->GetListeningPorts().at(0), "/metrics"));
  return exposer;
}

}  // namespace gpupart
