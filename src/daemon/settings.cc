#include "gpupart/daemon/settings.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <grp.h>
#include <sys/types.h>
#include <unistd.h>

#include <filesystem>

#include "gpupart/base/files.h"
#include "gpupart/base/install_paths.h"
#include "gpupart/base/processes.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/config/credentials.h"
#include "gpupart/resources/nvidia/nvml_abi.h"
#include "gpupart/resources/nvswitch/fabric_manager.h"
#include "gpupart/resources/nvswitch/nvfm_abi.h"
#include "gpupart/resources/pkey/subnet_manager_options.h"
#include "gpupart/topology/network.h"

namespace gpupart {
namespace {

constexpr char kDefaultStateDir[] = "/var/lib/gpupart";
constexpr char kDefaultSocket[] = "/run/gpupart/gpupart.sock";
constexpr char kAgentFolder[] = "/run/gpupart/agents";
constexpr char kDefaultFabricAddress[] = "127.0.0.1:6666";
constexpr char kDefaultLibvirtUri[] = "qemu:///system";

std::string Absolute(const std::string& path) {
  std::error_code ignored;
  std::string absolute = std::filesystem::absolute(path, ignored);
  while (absolute.ends_with('/')) absolute.pop_back();
  return absolute;
}

absl::StatusOr<std::string> UserStateDir(const std::string& subject) {
  const char* state_home = getenv("XDG_STATE_HOME");
  const char* home = getenv("HOME");
  if (state_home == nullptr && home == nullptr) {
    return Error(Reason::kBadConfiguration, "HOME is not set; give --state-dir");
  }
  return absl::StrCat(state_home != nullptr ? state_home : std::string(home) + "/.local/state",
                      "/gpupart/", subject.substr(subject.rfind('/') + 1));
}

absl::StatusOr<LiveOptions> ResolveLive(const Config& config) {
  LiveOptions live{.shareable_config = config.shareable,
                   .expiry_warning_days = config.expiry_warning_days};
  if (const std::optional<TlsFiles>& files = config.tls) {
    ASSIGN_OR_RETURN(
        const Pems pems,
        ReadPems("tls", {files->certificate, files->key, files->client_ca}, "client_ca"));
    live.tls = {pems, files->admins, files->readers};
    live.validities = pems.validities;
  }
  if (const std::optional<SubnetManagerOptions>& manager = config.subnet_manager) {
    ASSIGN_OR_RETURN(const Pems pems,
                     manager->ufm
                         ? ReadPems("network.subnet_manager.ufm", manager->ufm->tls)
                         : ReadPems("network.subnet_manager.opensm", manager->opensm.value().tls));
    std::ranges::copy(pems.validities, std::back_inserter(live.validities));
  }
  return live;
}

absl::StatusOr<gid_t> FindGroup(const std::string& name) {
  if (const group* entry = getgrnam(name.c_str())) return entry->gr_gid;
  gid_t number = 0;
  if (absl::SimpleAtoi(name, &number)) return number;
  return Error(Reason::kBadConfiguration, "socket_group: there is no group ", Quote(name),
               "; create it with groupadd");
}

absl::StatusOr<ServerOptions> ResolveServer(const Flags& flags, const Config& config,
                                            const std::string& default_socket) {
  std::vector<ListenAddress> listen =
      flags.listen.empty() ? config.listen : std::vector<ListenAddress>();
  for (const std::string& text : flags.listen) {
    ASSIGN_OR_RETURN(listen.emplace_back(), ListenAddress::Parse(text));
  }
  if (listen.empty()) listen.push_back({false, default_socket});

  ServerOptions server{.guest = config.guest};
  ASSIGN_OR_RETURN(server.http_address,
                   ParseHttpAddress(flags.http.empty() ? config.http : flags.http));
  for (const ListenAddress& address : listen) {
    (address.tcp ? server.tcp_addresses : server.unix_paths).push_back(address.where);
  }
  server.guest.client_program =
      std::filesystem::path(LinkTarget("/proc/self/exe")).replace_filename("gpupartctl");
  if (!server.unix_paths.empty()) server.guest.daemon_socket = Absolute(server.unix_paths.front());
  if (!server.tcp_addresses.empty() && !config.tls) {
    return Error(
        Reason::kBadConfiguration, "listening on ", server.tcp_addresses.front(),
        " needs mutual TLS, since callers control the host's GPUs; add the \"tls\" section "
        "to the config, or listen on a unix socket");
  }
  if (!config.socket_group.empty()) {
    ASSIGN_OR_RETURN(server.socket_group, FindGroup(config.socket_group));
  }
  return server;
}

void ResolveHardware(Settings& settings) {
  HardwareOptions& hardware = settings.hardware;
  FabricEndpoint& fabric = hardware.fabric.endpoint;
  hardware.lock_folder = settings.state_dir + "/locks";
  hardware.nvidia.gate = hardware.lock_folder + "/nvidia-driver";
  hardware.helper.program = PrivatePath(kHelperName);
  if (settings.simulator) {
    hardware.helper.arguments = {"--simulated", settings.MachineDir()};
    hardware.helper.environment = {
        absl::StrCat(settings.simulator->dir_variable, "=", settings.MachineDir())};
    fabric.library = PrivatePath("sim/") + nvfm::kLibrary;
    hardware.nvidia.library = PrivatePath("sim/") + nvml::kLibrary;
  } else {
    hardware.helper.arguments = {"--root", settings.root};
    const bool real = settings.root.empty();
    if (fabric.library.empty() && (real || !fabric.address.empty()))
      fabric.library = nvfm::kLibrary;
    if (hardware.nvidia.library.empty() && real) hardware.nvidia.library = nvml::kLibrary;
  }
  if (fabric.address.empty()) fabric.address = kDefaultFabricAddress;
}

LibvirtOptions ResolveLibvirt(const Config& config, bool real) {
  LibvirtOptions libvirt = config.libvirt;
  if (!config.libvirt_enabled) {
    libvirt.uri.clear();
  } else if (real && libvirt.uri.empty()) {
    libvirt.uri = kDefaultLibvirtUri;
    libvirt.sockets = {"/run/libvirt/libvirt-sock", "/run/libvirt/virtqemud-sock"};
    libvirt.definitions = "/etc/libvirt/qemu";
  }
  return libvirt;
}

}  // namespace

absl::Status Settings::CheckCertificateDates() const {
  for (const Validity& validity : live.validities) RETURN_IF_ERROR(CheckValidity(validity));
  return absl::OkStatus();
}

std::string Settings::HostKind() const {
  return simulator ? "a simulated host" : root.empty() ? "a real host" : "a tree under --root";
}

absl::StatusOr<Settings> ResolveSettings(const Flags& flags) {
  Settings settings;
  if (!flags.root.empty()) settings.root = Absolute(flags.root);
  if (!flags.root.empty() &&
      (settings.root.empty() || !PathExists(settings.root + "/sys/bus/pci"))) {
    return Error(Reason::kBadConfiguration, "--root ", flags.root,
                 " is not a copy of a host; give a folder other than / that holds sys/bus/pci");
  }
  if (!flags.simulate.empty()) {
    ASSIGN_OR_RETURN(settings.simulator, LoadSimulator(PrivatePath("")));
    ASSIGN_OR_RETURN(settings.simulated_host, settings.simulator->load_description(flags.simulate));
  }
  const bool real = !settings.simulator && settings.root.empty();

  Config config;
  settings.flags = flags;
  if (flags.config.empty() && real && PathExists(kDefaultConfigPath))
    settings.flags.config = kDefaultConfigPath;
  if (!settings.flags.config.empty()) {
    ASSIGN_OR_RETURN(config, LoadConfig(settings.flags.config));
  }
  settings.config_values = config.values;
  if (!flags.state_dir.empty()) settings.config_values.erase("state_dir");
  if (!flags.listen.empty()) settings.config_values.erase("listen");
  if (!flags.http.empty()) settings.config_values.erase("http");

  settings.state_dir = flags.state_dir.empty() ? config.state_dir : flags.state_dir;
  if (settings.state_dir.empty()) {
    ASSIGN_OR_RETURN(settings.state_dir,
                     real ? kDefaultStateDir : UserStateDir(flags.simulate + settings.root));
  }
  settings.state_dir = Absolute(settings.state_dir);
  settings.agent_folder = real ? kAgentFolder : settings.state_dir + "/agents";
  // A misspelt path would otherwise quarantine every device.
  for (const CheckProgram& check : config.host.hand_over.checks) {
    if (access(check.command[0].c_str(), X_OK) == 0) continue;
    return Error(
        Reason::kBadConfiguration,
        ErrnoError(errno, "hand_over.checks: cannot run " + Quote(check.command[0])).message(),
        "; install it, or correct the path");
  }
  settings.log_level = config.log_level;
  settings.host = config.host;
  settings.hardware = config.hardware;
  ResolveHardware(settings);
  settings.libvirt = ResolveLibvirt(config, real);
  if (config.subnet_manager) {
    ASSIGN_OR_RETURN(settings.subnet_manager, MakeSubnetManager(*config.subnet_manager));
  } else if (!settings.simulator && config.host.network.ranges.contains(LinkLayer::kInfiniBand)) {
    return Error(Reason::kBadConfiguration,
                 "network.pkeys needs someone to keep the partitions; add network.subnet_manager");
  }
  ASSIGN_OR_RETURN(
      settings.server,
      ResolveServer(flags, config, real ? kDefaultSocket : settings.state_dir + "/gpupart.sock"));
  ASSIGN_OR_RETURN(settings.live, ResolveLive(config));
  settings.server.simulated = settings.simulator != nullptr;
  return settings;
}

}  // namespace gpupart
