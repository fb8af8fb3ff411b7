#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <cstdint>
#include <optional>
#include <string>

namespace gpupart {

// Views into the text that was split.
struct HostAndPort {
  // An IPv6 address keeps its brackets.
  absl::string_view host;
  // What follows the colon, if there is one.
  std::optional<absl::string_view> port_text;

  // Empty unless the port is decimal digits alone, from 0 to 65535.
  std::optional<uint16_t> Port() const;
};

// Splits "HOST:PORT" or "HOST". Which hosts will do is the caller's to check.
HostAndPort SplitHostAndPort(absl::string_view text);

struct ListenAddress {
  bool tcp = false;
  // A path, or HOST:PORT.
  std::string where;

  // unix:PATH, an absolute path, tcp:HOST:PORT or HOST:PORT.
  static absl::StatusOr<ListenAddress> Parse(absl::string_view text);
};

}  // namespace gpupart
