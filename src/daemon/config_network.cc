#include "config_network.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <map>

#include "gpupart/base/host_port.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/text.h"
#include "gpupart/resources/nic/network_options.h"
#include "gpupart/resources/pkey/subnet_manager_options.h"
#include "gpupart/topology/network.h"

namespace gpupart {
namespace {

using config::Flag;
using config::SecretPath;
using config::Text;
using config::Value;

// A name, an IPv4 address or an IPv6 one in brackets, and then ":PORT".
bool IsHostAndPort(absl::string_view text, bool needs_port) {
  const HostAndPort parts = SplitHostAndPort(text);
  if ((needs_port || parts.port_text) && parts.Port().value_or(0) == 0) return false;
  text = parts.host;
  const bool ipv6 = absl::ConsumePrefix(&text, "[");
  if (ipv6 && !absl::ConsumeSuffix(&text, "]")) return false;
  return !text.empty() && std::ranges::all_of(text, [&](char letter) {
    return absl::ascii_isalnum(letter) || absl::StrContains(ipv6 ? ":." : "-._", letter);
  });
}

void ReadUfm(const Value& section, UfmOptions& ufm) {
  // The error does not quote the URL, which may have a password in it.
  const auto url = [&](const Value& value) {
    ufm.url = std::string(
        absl::StripSuffix(value.json().is_string() ? value.json().get<std::string>() : "", "/"));
    absl::string_view host = ufm.url;
    value.Require(
        absl::ConsumePrefix(&host, "https://") && IsHostAndPort(host, /*needs_port=*/false),
        "expected https://HOST or https://HOST:PORT, with no login and no path");
  };
  section.Fields({{"url", url},
                  {"user", Text(ufm.user)},
                  {"password_file", SecretPath(ufm.password_file)},
                  {"token_file", SecretPath(ufm.token_file)},
                  {"certificate", SecretPath(ufm.tls.certificate)},
                  {"key", SecretPath(ufm.tls.key)},
                  {"ca", SecretPath(ufm.tls.ca)},
                  {"ip_over_ib", Flag(ufm.ip_over_ib)},
                  {"poll_seconds", config::Seconds(ufm.poll_interval, 0.1)}});
  section.Require(!ufm.url.empty(), "give UFM's url, such as https://ufm.example.org");
  const int logins =
      !ufm.password_file.empty() + !ufm.token_file.empty() + !ufm.tls.certificate.empty();
  section.Require(logins == 1 && ufm.user.empty() == ufm.password_file.empty() &&
                      ufm.tls.certificate.empty() == ufm.tls.key.empty(),
                  "give one login: user and password_file, or token_file, or certificate and key");
  section.Require(!absl::StrContains(ufm.user, ':'), "the user's name cannot hold ':'");
}

void ReadOpenSm(const Value& section, OpenSmOptions& opensm) {
  section.Fields({{"address", Text(opensm.address)},
                  {"certificate", SecretPath(opensm.tls.certificate)},
                  {"key", SecretPath(opensm.tls.key)},
                  {"ca", SecretPath(opensm.tls.ca)}});
  opensm.address = std::string(absl::StripPrefix(opensm.address, "tcp:"));
  section.Require(IsHostAndPort(opensm.address, /*needs_port=*/true),
                  "give the address that gpupart-opensm listens on, as HOST:PORT");
  section.Require(opensm.tls.IsComplete(), "mutual TLS needs all of certificate, key and ca");
}

void ReadSubnetManager(const Value& section, SubnetManagerOptions& options) {
  section.Fields(
      {{"ufm", [&](const Value& value) { ReadUfm(value, options.ufm.emplace()); }},
       {"opensm", [&](const Value& value) { ReadOpenSm(value, options.opensm.emplace()); }},
       {"timeout_seconds", config::Seconds(options.limit, 0.1)}});
  section.Require(options.ufm.has_value() != options.opensm.has_value(),
                  "name one subnet manager: ufm or opensm");
}

void ReadTenants(const Value& table, NetworkOptions& options) {
  std::map<std::string, std::string> owners;
  table.Entries([&](const std::string& tenant, const Value& section) {
    uint16_t pkey = 0;
    uint16_t vlan = 0;
    section.Fields({{"pkey", config::NetworkKey(pkey, LinkLayer::kInfiniBand)},
                    {"vlan", config::NetworkKey(vlan, LinkLayer::kEthernet)}});
    section.Require((pkey == 0) != (vlan == 0), "give either a pkey or a vlan");
    const Network& network = options.tenants[tenant] =
        pkey != 0 ? Network{LinkLayer::kInfiniBand, pkey} : Network{LinkLayer::kEthernet, vlan};
    if (const auto [owner, added] = owners.emplace(network.ToString(), tenant); !added) {
      section.Refuse(absl::StrCat("tenant ", Quote(owner->second), " has ", owner->first,
                                  " too; each tenant needs a key of its own"));
    }
  });
}

void ReadPortGuids(const Value& table, NetworkOptions& options) {
  std::map<Guid, PciAddress> owners;
  table.Entries([&](const std::string& key, const Value& value) {
    const PciAddress address = value.OrRefuse(PciAddress::Parse(key));
    const auto [owner, added] = owners.emplace(value.OrRefuse(ParseGuid(value.Text())), address);
    value.Require(
        added && options.port_guids.emplace(address, owner->first).second,
        "the same address or GUID is listed for " + owner->second.ToString() + "; keep one");
  });
}

}  // namespace

config::Reader NetworkSection(Config& target) {
  return [&target](const Value& section) {
    NetworkOptions& options = target.host.network;
    const auto range = [&](LinkLayer link) {
      return [&options, link](const Value& value) {
        config::NetworkKeys(options.ranges[link], link)(value);
      };
    };
    section.Fields({
        {"pkeys", range(LinkLayer::kInfiniBand)},
        {"vlans", range(LinkLayer::kEthernet)},
        {"tenants", [&](const Value& value) { ReadTenants(value, options); }},
        {"isolated_elsewhere", Flag(options.isolated_elsewhere)},
        {"switch_enforces_vlans", Flag(options.switch_enforces_vlans)},
        {"port_guids", [&](const Value& value) { ReadPortGuids(value, options); }},
        {"subnet_manager",
         [&](const Value& value) { ReadSubnetManager(value, target.subnet_manager.emplace()); }},
    });
    for (const auto& [tenant, network] : options.tenants) {
      if (options.Allows(network)) continue;
      section.Refuse(absl::StrCat("tenant ", Quote(tenant), " has ", network.ToString(),
                                  ", which is in no range; set or widen ",
                                  network.link == LinkLayer::kInfiniBand ? "pkeys" : "vlans"));
    }
    section.Require(!target.subnet_manager || options.ranges.contains(LinkLayer::kInfiniBand),
                    "a subnet_manager needs pkeys, the range that tenants may use");
  };
}

}  // namespace gpupart
