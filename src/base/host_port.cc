#include "gpupart/base/host_port.h"

#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include <charconv>

#include "gpupart/base/status.h"
#include "gpupart/base/text.h"

namespace gpupart {

std::optional<uint16_t> HostAndPort::Port() const {
  if (!port_text) return std::nullopt;
  const char* const last = port_text->data() + port_text->size();
  uint16_t port = 0;
  const auto [end, error] = std::from_chars(port_text->data(), last, port);
  if (error != std::errc() || end != last) return std::nullopt;
  return port;
}

HostAndPort SplitHostAndPort(absl::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon == absl::string_view::npos || text.back() == ']') return {text, std::nullopt};
  return {text.substr(0, colon), text.substr(colon + 1)};
}

absl::StatusOr<ListenAddress> ListenAddress::Parse(absl::string_view text) {
  absl::string_view rest = text;
  if (absl::ConsumePrefix(&rest, "unix:") || absl::StartsWith(rest, "/")) {
    if (absl::StartsWith(rest, "///")) rest.remove_prefix(2);
    if (!rest.empty()) return ListenAddress{false, std::string(rest)};
  } else {
    absl::ConsumePrefix(&rest, "tcp:");
    const HostAndPort parts = SplitHostAndPort(rest);
    if (!parts.host.empty() && !absl::StrContains(rest, '/') && parts.Port().value_or(0) != 0) {
      return ListenAddress{true, std::string(rest)};
    }
  }
  return Error(Reason::kBadConfiguration, Quote(text),
               " is not an address to listen on; write unix:/path or tcp:HOST:PORT");
}

}  // namespace gpupart
