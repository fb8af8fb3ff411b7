#include "gpupart/cli/hosts_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>
#include <set>

#include "gpupart/base/files.h"
#include "gpupart/base/host_port.h"
#include "gpupart/base/text.h"
#include "gpupart/cli/arguments.h"
#include "gpupart/client/errors.h"

namespace gpupart::cli {
namespace {

// Each costs a connection and a thread.
constexpr size_t kMaxHosts = 4096;

constexpr char kByteOrderMark[] = "\xef\xbb\xbf";
constexpr char kNoBreakSpace[] = "\xc2\xa0";

bool FitsHostName(char letter) {
  return absl::ascii_isalnum(letter) || absl::StrContains(".-_[]:%", letter);
}

absl::StatusOr<Endpoint> ParseLine(absl::string_view address) {
  if (Printable(address) != address) {
    return UsageError("it has control characters or is not UTF-8; save the file as UTF-8");
  }
  // To --address a bare word is a path, but here it is more often a host without its port.
  if (address.find_first_of("/:") == absl::string_view::npos && !absl::EndsWith(address, ".sock") &&
      !PathExists(std::string(address))) {
    return UsageError(Quote(address) + " has no port; write HOST:PORT, or unix:PATH for a socket");
  }
  ASSIGN_OR_RETURN(Endpoint endpoint, ParseAddress(address));
  const bool is_list = absl::StrContains(address, " unix:") || absl::StrContains(address, " /");
  if (is_list || !std::ranges::all_of(endpoint.host_and_port, FitsHostName)) {
    return UsageError(Quote(address) +
                      " is not one address; write one a line, and begin a comment with \" #\"");
  }
  return endpoint;
}

// Equal for two spellings of one address.
std::string Identity(const Endpoint& endpoint) {
  if (!endpoint.is_tcp()) {
    std::error_code error;
    const auto path = std::filesystem::weakly_canonical(
        std::filesystem::absolute(endpoint.socket_path, error), error);
    return error ? endpoint.socket_path : path.string();
  }
  const HostAndPort parts = SplitHostAndPort(endpoint.host_and_port);
  std::string host = absl::AsciiStrToLower(absl::StripSuffix(parts.host, "."));
  const std::string bare(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  std::array<char, sizeof(in6_addr)> bytes{};
  if (inet_pton(AF_INET6, bare.c_str(), bytes.data()) == 1) host.assign(bytes.data(), bytes.size());
  return absl::StrCat("tcp ", host, " ", parts.Port().value_or(0));
}

}  // namespace

absl::StatusOr<std::vector<Endpoint>> ParseHosts(absl::string_view text) {
  // Files that were joined with cat can have a byte order mark on any line.
  const std::string plain = absl::StrReplaceAll(
      text,
      {{kByteOrderMark, ""}, {"\r\n", "\n"}, {"\r", "\n"}, {"\t", " "}, {kNoBreakSpace, " "}});
  std::vector<Endpoint> hosts;
  std::set<std::string> seen;
  size_t number = 0;
  for (const absl::string_view line : absl::StrSplit(plain, '\n')) {
    ++number;
    const absl::string_view address = absl::StripAsciiWhitespace(line.substr(0, line.find(" #")));
    if (address.empty() || address.front() == '#') continue;
    absl::StatusOr<Endpoint> endpoint = ParseLine(address);
    if (!endpoint.ok()) {
      return UsageError(absl::StrCat("line ", number, ": ", endpoint.status().message()));
    }
    if (!seen.insert(Identity(*endpoint)).second) continue;
    if (hosts.size() == kMaxHosts) {
      return UsageError(
          absl::StrCat("line ", number, ": there are over ", kMaxHosts, " hosts; split the file"));
    }
    hosts.push_back(*std::move(endpoint));
  }
  if (hosts.empty()) return UsageError("it names no host; write one address a line");
  return hosts;
}

absl::StatusOr<std::vector<Endpoint>> ReadHostsFile(const std::string& path,
                                                    const ConnectionOptions& options) {
  ASSIGN_OR_RETURN(const std::string text, ReadInput(path));
  absl::StatusOr<std::vector<Endpoint>> hosts = ParseHosts(text);
  if (!hosts.ok()) return UsageError(absl::StrCat(path, ": ", hosts.status().message()));
  // Read once, since a key may come through a pipe.
  std::optional<TlsSettings> tls;
  for (Endpoint& host : *hosts) {
    if (!host.is_tcp()) continue;
    if (!tls) {
      ASSIGN_OR_RETURN(tls, ReadTlsSettings(options, host));
    }
    host.tls = *tls;
  }
  return hosts;
}

}  // namespace gpupart::cli
