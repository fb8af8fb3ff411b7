#include "gpupart/daemon/config.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <map>

#include "config_hand_over.h"
#include "config_network.h"
#include "gpupart/base/json.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/config/credentials.h"
#include "gpupart/config/document.h"
#include "gpupart/config/reader.h"
#include "gpupart/resources/gpu/health_options.h"
#include "gpupart/resources/nvswitch/fabric_manager.h"
#include "gpupart/resources/nvswitch/nvfm_abi.h"
#include "gpupart/topology/topology.h"

namespace gpupart {
namespace {

using namespace config;

constexpr uint32_t kMostVfs = 255;

Reader Listen(std::vector<ListenAddress>& target) {
  return [&](const Value& list) {
    list.Each([&](const Value& value) {
      ListenAddress& address =
          target.emplace_back(value.OrRefuse(ListenAddress::Parse(value.Text())));
      if (!address.tcp) address.where = value.Anchored(address.where);
    });
  };
}

Reader Addresses(std::set<PciAddress>& target) {
  return [&](const Value& list) {
    list.Each([&](const Value& value) {
      target.insert(value.OrRefuse(PciAddress::Parse(value.Text())));
    });
  };
}

Reader Tls(Config& target) {
  return [&](const Value& section) {
    TlsFiles& tls = target.tls.emplace();
    const auto days = [&](const Value& value) {
      target.expiry_warning_days = value.WholeNumber(0, 3650);
    };
    section.Fields({{"certificate", Path(tls.certificate)},
                    {"key", Path(tls.key)},
                    {"client_ca", Path(tls.client_ca)},
                    {"expiry_warning_days", days},
                    {"admins", Names(tls.admins)},
                    {"readers", Names(tls.readers)}});
    section.Require(PemFiles{tls.certificate, tls.key, tls.client_ca}.IsComplete(),
                    "mutual TLS needs all of certificate, key and client_ca");
    section.Require(!tls.admins.empty() || !tls.readers.empty(),
                    "nobody could call; list certificate names under admins or readers");
  };
}

Reader ModuleIds(std::map<PciAddress, uint32_t>& target) {
  return [&](const Value& table) {
    table.Entries([&](const std::string& key, const Value& value) {
      const PciAddress address = value.OrRefuse(PciAddress::Parse(key));
      const uint32_t id = value.WholeNumber(1, nvfm::kMaxGpus);
      value.Require(!target.contains(address), address.ToString() + " is listed twice; keep one");
      for (const auto& [other, other_id] : target) {
        value.Require(other_id != id, absl::StrCat(other.ToString(), " is module ", id,
                                                   " too; each GPU has a module id of its own"));
      }
      target[address] = id;
    });
  };
}

Reader FabricSection(HostOptions& host, FabricEndpoint& endpoint) {
  const auto mode = [&](const Value& value) {
    constexpr std::optional<FabricMode> kModes[] = {std::nullopt, FabricMode::kShared,
                                                    FabricMode::kWholeBoard, FabricMode::kNone,
                                                    FabricMode::kShared};
    const size_t index = value.OneOf({"auto", "shared", "whole_board", "none", "vgpu"});
    host.policy.fabric_mode = kModes[index];
    host.policy.vgpu_fabric = index == std::size(kModes) - 1;
  };
  const auto address = [&](const Value& value) {
    const absl::Status status = ValidateFabricAddress(endpoint.address = value.Text());
    value.Require(status.ok(), status.message());
  };
  return Section({{"mode", mode},
                  {"address", address},
                  {"library", Text(endpoint.library)},
                  {"direct_links_are_cut", Flag(host.gpus.links_are_cut)},
                  {"module_map", ModuleIds(host.gpus.module_map)}});
}

Reader HealthSection(HealthOptions& health) {
  const auto action = [](HealthAction& target) { return Word(target, HealthActionNames()); };
  const auto by_code = [](std::map<uint32_t, HealthAction>& target, uint32_t largest) {
    return [&target, largest](const Value& table) {
      table.Entries([&](const std::string& key, const Value& value) {
        uint32_t code = 0;
        value.Require(absl::SimpleAtoi(key, &code) && key == absl::StrCat(code) && code >= 1 &&
                          code <= largest,
                      absl::StrCat("a key here is one code from 1 to ", largest,
                                   ", written as the kernel's log has it"));
        Word(target[code], HealthActionNames())(value);
      });
    };
  };
  return Section({{"xid", by_code(health.xid, kLargestXid)},
                  {"sxid", by_code(health.sxid, kLargestSxid)},
                  {"aer", Section({{"correctable", action(health.aer_correctable)},
                                   {"nonfatal", action(health.aer_nonfatal)},
                                   {"fatal", action(health.aer_fatal)}})},
                  {"lost_link_width", action(health.lost_link_width)},
                  {"guest_limit", action(health.guest_limit)}});
}

Reader MendingSection(MendingOptions& mending) {
  const auto days = [&](const Value& value) {
    mending.memory = std::chrono::days(value.WholeNumber(1, 3650));
  };
  const auto devices = [&](const Value& value) {
    mending.breaker_devices = value.WholeNumber(2, 1000);
  };
  return Section({{"enabled", Flag(mending.enabled)},
                  {"delay_seconds", Seconds(mending.delay, 0)},
                  {"memory_days", days},
                  {"breaker_devices", devices},
                  {"breaker_seconds", Seconds(mending.breaker_window)}});
}

Reader WholeConfig(Config& target) {
  HostOptions& host = target.host;
  HardwareOptions& hardware = target.hardware;
  GuestOptions& guest = target.guest;
  const auto libvirt_uri = [&](const Value& value) {
    value.Require(absl::StrContains(target.libvirt.uri = value.Text(), "://"),
                  "expected a libvirt URI, such as qemu:///system");
  };
  const auto nic_models = [&](const Value& list) {
    list.Each([&](const Value& value) { host.policy.nic_models.push_back(value.Text()); });
  };
  const auto gpu_vfs = [&](const Value& value) {
    host.sharing.gpu_vfs = value.WholeNumber(0, kMostVfs);
  };
  return Section({
      {"state_dir", Path(target.state_dir)},
      {"listen", Listen(target.listen)},
      {"http", Text(target.http)},
      {"socket_group", Text(target.socket_group)},
      {"tls", Tls(target)},
      {"log_level", Word(target.log_level, {"debug", "info", "warning", "error"})},
      {"monitor_interval_seconds", Seconds(host.monitor_interval)},
      {"reserved", Addresses(host.policy.reserved)},
      {"fabric", FabricSection(host, hardware.fabric.endpoint)},
      {"health", HealthSection(host.health)},
      {"mending", MendingSection(host.mending)},
      {"hand_over", HandOverSection(host.hand_over)},
      {"history", HistorySection(target.host.history)},
      {"network", NetworkSection(target)},
      {"nvml", Section({{"library", Text(hardware.nvidia.library)}})},
      {"guest", Section({{"driver_version", Text(guest.driver_version)},
                         {"driver_package", Text(guest.packages.driver)},
                         {"driver_pin_package", Text(guest.packages.driver_pin)},
                         {"node_exporter_package", Text(guest.packages.node_exporter)},
                         {"dcgm_exporter_package", Text(guest.packages.dcgm_exporter)}})},
      {"libvirt", Section({{"enabled", Flag(target.libvirt_enabled)},
                           {"uri", libvirt_uri},
                           {"timeout_seconds", Seconds(target.libvirt.limit)}})},
      {"nics", Section({{"hand_out", Word(host.policy.nic_vfs, {"cards", "vfs"})},
                        {"models", nic_models},
                        {"variant_drivers", Flag(host.vfio.nic_variants)},
                        {"direct_translation", Flag(host.direct_translation)}})},
      {"sharing", Section({{"sriov_manage", Path(hardware.sriov_manage)},
                           {"mixed_vgpu_sizes", Flag(host.sharing.mixed_vgpu_sizes)},
                           {"gpu_vfs", gpu_vfs}})},
      {"vfio", Section({{"warm_pool", Flag(host.warm_pool)},
                        {"idle_gpus_are_free", Flag(host.vfio.idle_is_free)},
                        {"reset", Word(host.vfio.prefer_bus_reset, {"kernel", "bus"})}})},
      {"timeouts", Section({{"device_seconds", Seconds(hardware.device_limit)},
                            {"nvml_seconds", Seconds(hardware.nvidia.limit)},
                            {"fabric_seconds", Seconds(hardware.fabric.limit)},
                            {"agent_seconds", Seconds(host.agent_patience)},
                            {"ready_seconds", Seconds(host.ready_wait, 0)}})},
  });
}

// Secrets belong in files of their own, but one may have been pasted in place of its path.
Json WithoutCredentials(Json value) {
  static const std::set<std::string> kCredentials = {"key", "password_file", "token_file", "user"};
  // The arguments of an operator's check can hold a password.
  if (value.is_object() && value.contains("checks") && value["checks"].is_array())
    value["checks"] = "(removed)";
  if (!value.is_object()) return value;
  for (auto& [name, member] : value.items()) {
    // A libvirt URI can carry a login and options.
    const bool secret =
        member.is_string() &&
        (kCredentials.contains(name) ||
         (name == "uri" && member.get<std::string>().find_first_of("@?") != std::string::npos));
    member = secret ? Json("(removed)") : WithoutCredentials(member);
  }
  return value;
}

}  // namespace

absl::StatusOr<Config> ParseConfig(const std::string& text, const std::string& file) {
  ASSIGN_OR_RETURN(const Document document, Document::Parse(text, file));
  Config config;
  RETURN_IF_ERROR(Value::Read(document, WholeConfig(config)));
  config.shareable = WithoutCredentials(document.root).dump(2);
  for (const auto& [name, value] : document.root.items()) {
    if (!value.is_object()) config.values[name] = value.dump();
    for (auto member = value.begin(); value.is_object() && member != value.end(); ++member)
      config.values[name + "." + member.key()] = member->dump();
  }
  std::erase_if(config.values, [](const auto& entry) { return entry.second == "null"; });
  return config;
}

absl::StatusOr<Config> LoadConfig(const std::string& file) {
  ASSIGN_OR_RETURN(const std::string text, ReadConfigFile(file));
  return ParseConfig(text, file);
}

}  // namespace gpupart
