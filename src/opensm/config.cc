#include "config.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "gpupart/base/host_port.h"
#include "gpupart/base/status.h"
#include "gpupart/config/document.h"
#include "gpupart/config/reader.h"

namespace gpupart::opensm {
namespace {

using namespace config;

constexpr size_t kMaxHostNameBytes = 253;

std::string ReadFlags(const Value& list) {
  constexpr const char* kNumbered[] = {"mtu",   "rate",   "sl",       "scope",
                                       "Q_Key", "TClass", "FlowLabel"};
  std::set<std::string> flags;
  list.Each([&](const Value& value) {
    const std::string flag = value.Text();
    const std::pair<std::string, std::string> parts = absl::StrSplit(flag, absl::MaxSplits('=', 1));
    const bool numbered = std::ranges::count(kNumbered, parts.first) > 0 && !parts.second.empty() &&
                          parts.second.size() <= sizeof "0xffffffff" &&
                          std::ranges::all_of(parts.second, absl::ascii_isalnum);
    value.Require(flag == "ipoib" || numbered,
                  "expected one flag: \"ipoib\", or NAME=NUMBER for one of " +
                      absl::StrJoin(kNumbered, ", "));
    flags.insert(flag);
  });
  return absl::StrJoin(flags, ",");
}

void ReadRoot(const Value& root, Config& target, PemFiles& tls) {
  const auto listen = [&](const Value& value) {
    const absl::StatusOr<ListenAddress> address = ListenAddress::Parse(value.Text());
    value.Require(address.ok() && address->tcp, "expected HOST:PORT, as in [::]:7471");
    target.listen = address->where;
  };
  const auto host = [&](const Value& value) {
    value.Require(value.Text().size() <= kMaxHostNameBytes, "the name is too long for a host's");
    target.hosts.insert(value.Text());
  };
  root.Fields({
      {"listen", listen},
      {"tls", Section({{"certificate", SecretPath(tls.certificate)},
                       {"key", SecretPath(tls.key)},
                       {"client_ca", SecretPath(tls.ca)}})},
      {"hosts", [&](const Value& list) { list.Each(host); }},
      {"pkeys", NetworkKeys(target.pkeys, LinkLayer::kInfiniBand)},
      {"partition_file", Path(target.partition_file)},
      {"partition_flags", [&](const Value& list) { target.partition_flags = ReadFlags(list); }},
      {"pid_file", Path(target.opensm.pid_file)},
      {"options_file", Path(target.opensm.options_file)},
      {"port_guid",
       [&](const Value& value) { target.opensm.port = value.OrRefuse(ParseGuid(value.Text())); }},
  });
  root.Require(!target.listen.empty(), "give listen, the HOST:PORT to serve on");
  root.Require(tls.IsComplete(),
               "mutual TLS needs all of tls.certificate, tls.key and tls.client_ca");
  root.Require(!target.hosts.empty(),
               "nobody could call; list the names in the GPU hosts' certificates as hosts");
  root.Require(target.pkeys.first != 0, "give pkeys, the range that tenants may use");
}

}  // namespace

absl::StatusOr<Config> LoadConfig(const std::string& file) {
  ASSIGN_OR_RETURN(const std::string text, ReadConfigFile(file));
  ASSIGN_OR_RETURN(const Document document, Document::Parse(text, file));
  Config config;
  PemFiles tls;
  RETURN_IF_ERROR(Value::Read(document, [&](const Value& root) { ReadRoot(root, config, tls); }));
  ASSIGN_OR_RETURN(config.tls, ReadPems("tls", tls, "client_ca"));
  return config;
}

}  // namespace gpupart::opensm
