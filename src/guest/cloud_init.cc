#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <absl/strings/substitute.h>

#include <algorithm>

#include "characters.h"
#include "gpupart/base/text.h"
#include "guest_files.h"

namespace gpupart {
namespace guest {
namespace {

#include "embedded_scripts.inc"

constexpr char kNcclTopologyPath[] = "/etc/gpupart/nccl-topology.xml";
constexpr char kExpectationsPath[] = "/etc/gpupart/expected";
constexpr char kUnitFolder[] = "/etc/systemd/system/";
constexpr char kInstallPinnedPath[] = "/usr/local/sbin/gpupart-install-pinned";
constexpr char kEnableServicesPath[] = "/usr/local/sbin/gpupart-enable-services";

constexpr char kRefreshUnit[] = R"([Unit]
Description=Take the list of GPUs and NICs that the host gave this boot
Before=gpupart-agent.service

[Service]
Type=oneshot
ExecStart=-/bin/cp $0 $1
ExecStart=-/bin/sh -c 'base64 -d </run/credentials/@system/$2 >$3'

[Install]
WantedBy=multi-user.target)";

constexpr char kSerialAgentUnit[] = R"([Unit]
Description=Report the health of the GPUs to the host
BindsTo=dev-virtio\x2dports-$0.device
After=dev-virtio\x2dports-$0.device

[Service]
ExecStart=/usr/local/sbin/gpupart-agent
StandardOutput=file:/dev/virtio-ports/$0
StandardError=journal
Restart=always
RestartSec=5

[Install]
WantedBy=dev-virtio\x2dports-$0.device)";

constexpr char kVsockAgentSocket[] = R"([Unit]
Description=Let the host ask for the health of the GPUs

[Socket]
ListenStream=vsock::$0
Accept=yes
MaxConnections=1

[Install]
WantedBy=sockets.target)";

constexpr char kVsockAgentUnit[] = R"([Unit]
Description=Report the health of the GPUs to the host
CollectMode=inactive-or-failed

[Service]
ExecStart=/usr/local/sbin/gpupart-agent
StandardOutput=socket
StandardError=journal)";

// It names every package that comes in the driver's version.
constexpr char kAptPreference[] = R"(Package: /./
Pin: version $0-*
Pin-Priority: 1001)";

// Letters, digits and `punctuation`, and nothing at the start that a program takes for an option.
bool IsWord(absl::string_view text, absl::string_view punctuation) {
  return !text.empty() && absl::ascii_isalnum(text[0]) &&
         std::ranges::all_of(text, [&](char letter) {
           return absl::ascii_isalnum(letter) || absl::StrContains(punctuation, letter);
         });
}

// Empty if there is nothing to install, or the name needs a version and none is known.
absl::StatusOr<std::string> PackageName(absl::string_view key, absl::string_view pattern,
                                        absl::string_view version) {
  if (pattern.empty()) return "";
  const absl::string_view shown = version.empty() ? "0" : version;
  std::string name = absl::StrReplaceAll(
      pattern, {{"{version}", shown}, {"{branch}", shown.substr(0, shown.find('.'))}});
  if (!IsWord(name, "+-._:~=*")) {
    return Error(Reason::kBadConfiguration, key, " is ", Quote(pattern),
                 ", which is not a package name; give one name, such as nvidia-driver-{branch}");
  }
  if (version.empty() && name != pattern) return "";
  return name;
}

// `content` must be this program's own text: ASCII lines, the first not indented.
std::string FileEntry(absl::string_view path, absl::string_view permissions,
                      absl::string_view content) {
  std::string entry =
      absl::StrCat("  - path: ", path, "\n    permissions: '", permissions, "'\n    content: |\n");
  for (const absl::string_view line : absl::StrSplit(absl::StripSuffix(content, "\n"), '\n')) {
    absl::StrAppend(&entry, line.empty() ? "" : "      ", line, "\n");
  }
  return entry;
}

// The parts of a cloud-config, as they are gathered.
struct CloudConfig {
  void AddCommand(const std::vector<std::string>& words) {
    std::vector<std::string> quoted(words.size());
    std::ranges::transform(words, quoted.begin(), YamlString);
    absl::StrAppend(&commands, "  - [", absl::StrJoin(quoted, ", "), "]\n");
  }

  void AddUnit(const std::string& name, absl::string_view content) {
    files += FileEntry(kUnitFolder + name, "0644", content);
  }

  std::string files;
  std::string commands;
  std::vector<std::string> packages;
};

void AddDeviceFiles(const Guest& guest, const Layout& layout, CloudConfig& config) {
  const std::string owner = absl::StrCat("allocation ", OneLine(guest.allocation_id), "\ntenant ",
                                         OneLine(guest.tenant), "\n");
  absl::StrAppend(
      &config.files, "  - path: /etc/gpupart/allocation\n    content: ", YamlString(owner), "\n",
      FileEntry(kNcclTopologyPath, "0644", NcclTopology(layout)),
      FileEntry("/etc/nccl.conf", "0644", absl::StrCat("NCCL_TOPO_FILE=", kNcclTopologyPath)),
      "    append: true\n", FileEntry(kExpectationsPath, "0644", Expectations(guest, layout)),
      FileEntry("/usr/local/sbin/gpupart-selfcheck", "0755", kSelfCheckScript));
  // cloud-init writes its files only once, and a resize changes the devices.
  config.AddUnit("gpupart-refresh.service",
                 absl::Substitute(kRefreshUnit, kBootNcclPath, kNcclTopologyPath,
                                  kExpectationsCredential, kExpectationsPath));
  config.AddCommand({"systemctl", "enable", "gpupart-refresh.service"});
}

void AddAgent(const Guest& guest, CloudConfig& config) {
  config.files += FileEntry("/usr/local/sbin/gpupart-agent", "0755", kAgentScript);
  const char* unit =
      guest.under_cloud_hypervisor ? "gpupart-agent.socket" : "gpupart-agent.service";
  if (guest.under_cloud_hypervisor) {
    config.AddUnit(unit, absl::Substitute(kVsockAgentSocket, kAgentVsockPort));
    config.AddUnit("gpupart-agent@.service", kVsockAgentUnit);
  } else {
    config.AddUnit(unit, absl::Substitute(kSerialAgentUnit, kAgentSerialPort));
  }
  config.AddCommand({"systemctl", "enable", "--now", "--no-block", unit});
}

std::string DriverExpectation(const Guest& guest, absl::string_view version) {
  const Topology& topology = guest.topology;
  const bool uses_host_fabric =
      topology.fabric_mode() == FabricMode::kShared &&
      std::ranges::find_first_of(guest.functions, topology.board_gpus()) != guest.functions.end();
  return absl::StrCat("driver ", version, uses_host_fabric ? " exact" : " any");
}

// `version` is empty if it is unknown, or if the guest has no NVIDIA GPU.
absl::Status AddPackages(const GuestPackages& patterns, bool nvidia, const std::string& version,
                         CloudConfig& config) {
  ASSIGN_OR_RETURN(const std::string pin,
                   PackageName("guest.driver_pin_package", patterns.driver_pin, version));
  ASSIGN_OR_RETURN(const std::string driver,
                   PackageName("guest.driver_package", patterns.driver, version));
  ASSIGN_OR_RETURN(const std::string node_exporter,
                   PackageName("guest.node_exporter_package", patterns.node_exporter, version));
  ASSIGN_OR_RETURN(
      const std::string dcgm_exporter,
      PackageName("guest.dcgm_exporter_package", nvidia ? patterns.dcgm_exporter : "", version));
  std::vector<std::string> exporters = {node_exporter, dcgm_exporter};
  std::erase(exporters, "");
  config.packages = exporters;
  // Without its pin, the driver would be the newest one.
  if (nvidia && !driver.empty() && pin.empty() == patterns.driver_pin.empty()) {
    config.packages.insert(config.packages.begin(), driver);
    // A metapackage's version does not bind what it depends on.
    if (absl::StrContains(patterns.driver, "{version}")) {
      config.files += FileEntry("/etc/apt/preferences.d/gpupart-driver", "0644",
                                absl::Substitute(kAptPreference, version));
    }
  }
  if (nvidia && !pin.empty()) {
    config.files += FileEntry(kInstallPinnedPath, "0755", kInstallPinnedScript);
    config.packages.insert(config.packages.begin(), {kInstallPinnedPath, pin});
    config.AddCommand(std::exchange(config.packages, {pin}));
  }
  if (!exporters.empty()) {
    config.files += FileEntry(kEnableServicesPath, "0755", kEnableServicesScript);
    exporters.insert(exporters.begin(), kEnableServicesPath);
    config.AddCommand(exporters);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> CloudConfigText(const Guest& guest, const Layout& layout) {
  const bool nvidia = std::ranges::any_of(layout.endpoints, [](const Endpoint& each) {
    return each.host->kind == DeviceKind::kGpu && each.host->vendor_id == kVendorNvidia;
  });
  const std::string version = nvidia ? guest.driver_version : "";
  if (!version.empty() && !IsWord(version, ".-")) {
    return Error(Reason::kBadConfiguration, "the driver version is ", Quote(version),
                 "; set guest.driver_version to one such as 570.133.20");
  }
  CloudConfig config;
  AddDeviceFiles(guest, layout, config);
  if (guest.HasAgent()) AddAgent(guest, config);
  RETURN_IF_ERROR(AddPackages(guest.packages, nvidia, version, config));

  std::string text = "#cloud-config\n";
  if (!version.empty()) {
    absl::StrAppend(&text, "# The host's NVIDIA driver and Fabric Manager are version ", version,
                    ".\n");
    config.files +=
        FileEntry("/etc/gpupart/expected-driver", "0644", DriverExpectation(guest, version));
  } else if (nvidia) {
    text +=
        "# The host's NVIDIA driver version is unknown, so packages that name it are left out.\n"
        "# Set guest.driver_version in the daemon's config.\n";
  }
  absl::StrAppend(&text, "write_files:\n", config.files, "runcmd:\n", config.commands);
  if (config.packages.empty()) return text;
  for (std::string& name : config.packages) name = YamlString(name);
  return absl::StrCat(text, "package_update: true\npackages: [",
                      absl::StrJoin(config.packages, ", "), "]\n");
}

}  // namespace
}  // namespace guest

absl::StatusOr<std::string> RenderCloudInit(const Guest& guest, absl::string_view domain_xml) {
  ASSIGN_OR_RETURN(const guest::Layout layout, guest::LayoutInGuest(guest, domain_xml));
  return guest::CloudConfigText(guest, layout);
}

}  // namespace gpupart
