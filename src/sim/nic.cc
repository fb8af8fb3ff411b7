#include "nic.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <linux/if_link.h>

#include <cerrno>

#include "description_keys.h"
#include "driver_core.h"
#include "gpupart/sim/machine.h"
#include "gpupart/topology/network.h"
#include "lasting.h"
#include "layout.h"
#include "virtual_devices.h"

namespace gpupart::sim {
namespace {

constexpr uint64_t kMulticastBit = uint64_t{1} << 40;
constexpr uint64_t kHighestVlan = 4095;

std::string WithColons(Guid guid) {
  return absl::StrFormat("%04x:%04x:%04x:%04x", guid >> 48, guid >> 32 & 0xffff,
                         guid >> 16 & 0xffff, guid & 0xffff);
}

VfConfig NewVfSettings(const Device& vf) {
  if (IsInfiniBand(vf.spec)) {
    return {{VfSetting::kNodeGuid, 0},
            {VfSetting::kPortGuid, 0},
            {VfSetting::kLinkState, IFLA_VF_LINK_STATE_DISABLE}};
  }
  return {{VfSetting::kLinkState, IFLA_VF_LINK_STATE_AUTO},
          {VfSetting::kMac, 0},
          {VfSetting::kVlan, 0},
          {VfSetting::kSpoofCheck, 0},
          {VfSetting::kTrust, 0}};
}

EmbeddedSwitch SwitchOf(const Transaction& files, const std::string& physical) {
  return static_cast<EmbeddedSwitch>(files.ReadNumber(layout::kEmbeddedSwitches + physical));
}

bool IsValid(VfSetting setting, uint64_t value) {
  if (setting == VfSetting::kMac) return (value & kMulticastBit) == 0;
  if (setting == VfSetting::kVlan) return value <= kHighestVlan;
  return setting != VfSetting::kLinkState || value <= IFLA_VF_LINK_STATE_DISABLE;
}

// Empty for a GUID of all ones, which is how one is taken away.
std::string Describe(VfSetting setting, uint64_t value) {
  switch (setting) {
    case VfSetting::kNodeGuid:
      return ~value == 0 ? "" : "node GUID is " + GuidText(value);
    case VfSetting::kPortGuid:
      return ~value == 0 ? "" : "port GUID is " + GuidText(value);
    case VfSetting::kLinkState:
      if (value == IFLA_VF_LINK_STATE_AUTO) return "link state is auto";
      return value == IFLA_VF_LINK_STATE_ENABLE ? "link state is enable" : "link state is disable";
    case VfSetting::kMac:
      return "MAC is " + MacText(value);
    case VfSetting::kVlan:
      return absl::StrCat("VLAN is ", value);
    case VfSetting::kSpoofCheck:
      return "spoof checking is on";
    case VfSetting::kTrust:
      return "trust is on";
  }
  return "";
}

}  // namespace

void ShowPorts(Transaction& files, const Device& device) {
  const FunctionDescription& spec = device.spec;
  // A VF's driver reads its settings once, when it binds.
  VfConfig imposed = LoadVfSettings(files, device);
  const bool is_vf = spec.physical_function.has_value();
  const Guid first = is_vf ? imposed[VfSetting::kPortGuid] : spec.guid.value_or(0);
  Guid guid = first;
  for (const std::string& name : spec.rdma_devices) {
    const std::string folder = device.Attribute("infiniband/" + name);
    files.PutLine(folder + "/fw_ver", ActiveSetting(files, device, "firmware"));
    // Not the port's, so that a reader of the wrong one is caught.
    files.PutLine(folder + "/node_guid",
                  WithColons(is_vf ? imposed[VfSetting::kNodeGuid] : guid - 1));
    files.PutLine(folder + "/ports/1/link_layer", IsInfiniBand(spec) ? "InfiniBand" : "Ethernet");
    files.PutLine(folder + "/ports/1/gids/0", "fe80:0000:0000:0000:" + WithColons(guid++));
  }
  if (IsInfiniBand(spec)) return;
  uint64_t mac = is_vf ? imposed[VfSetting::kMac] : (first >> 40 << 24 | (first & 0xffffff));
  for (const InterfaceDescription& interface : spec.network_interfaces) {
    files.PutLine(device.Attribute("net/" + interface.name + "/address"), MacText(mac++));
  }
}

absl::StatusOr<std::string> VfBehind(const Transaction& files, const std::string& interface,
                                     uint32_t number) {
  for (const std::string& name : files.List(layout::kFunctions)) {
    const std::string path = layout::kPciDevices + name;
    if (IsPlainName(interface) && files.Exists(absl::StrCat(path, "/net/", interface))) {
      return files.LinkName(absl::StrCat(path, "/virtfn", number));
    }
  }
  return ErrnoError(ENODEV, "find the interface " + interface);
}

VfConfig LoadVfSettings(const Transaction& files, const Device& vf) {
  if (!IsNic(vf.spec) || !vf.spec.physical_function) return {};
  VfConfig config = NewVfSettings(vf);
  const std::string saved = files.ReadLine(layout::kVfSettings + vf.name);
  const std::vector<std::string> values = absl::StrSplit(saved, ' ');
  if (values.size() != config.size()) return config;
  size_t index = 0;
  for (auto& [setting, value] : config) {
    value = ParseDecimal(values[index++], UINT64_MAX).value_or(0);
  }
  return config;
}

int ChangeVf(Transaction& files, const Device& vf, VfSetting setting, uint64_t value) {
  VfConfig config = LoadVfSettings(files, vf);
  if (!vf.spec.physical_function || !config.contains(setting)) return EOPNOTSUPP;
  const std::string physical = vf.spec.physical_function->ToString();
  const EmbeddedSwitch mode = SwitchOf(files, physical);
  if (mode == EmbeddedSwitch::kNotOwned) return EPERM;
  if (!IsValid(setting, value)) return EINVAL;
  if (mode == EmbeddedSwitch::kSwitchdev && setting != VfSetting::kMac) {
    return setting == VfSetting::kVlan && value == 0 ? 0 : EOPNOTSUPP;
  }
  if (files.Exists(layout::kDead + physical)) return EIO;
  const bool is_switch = setting == VfSetting::kSpoofCheck || setting == VfSetting::kTrust;
  config[setting] = is_switch && value != 0 ? 1 : value;
  files.PutLine(layout::kVfSettings + vf.name,
                absl::StrJoin(config, " ", [](std::string* out, const auto& each) {
                  absl::StrAppend(out, each.second);
                }));
  if (setting == VfSetting::kPortGuid && value != 0 && ~value != 0) {
    files.PutLine(layout::kLastVfGuids + vf.name, value);
  }
  return 0;
}

std::string VfOperation(VfSetting setting) {
  constexpr const char* kNames[] = {"guid", "guid", "state", "mac", "vlan", "spoofchk", "trust"};
  return absl::StrCat("vf_", kNames[static_cast<int>(setting)]);
}

void DescribeVfSettings(const Transaction& files, const std::string& name,
                        std::vector<std::string>& found) {
  if (!files.Exists(layout::kVfSettings + name)) return;
  const std::optional<Device> vf = LoadDevice(files, name);
  if (!vf) return;
  const VfConfig at_first = NewVfSettings(*vf);
  for (const auto& [setting, value] : LoadVfSettings(files, *vf)) {
    std::string line = value == at_first.at(setting) ? "" : Describe(setting, value);
    if (!line.empty()) found.push_back(std::move(line));
  }
}

absl::Status Machine::SetVfSetting(const PciAddress& vf, VfSetting setting, uint64_t value) const {
  return WithDevice(dir_, vf, [&](Transaction& files, const Device& device) {
    const int error = ChangeVf(files, device, setting, value);
    return error == 0 ? absl::OkStatus() : ErrnoError(error, "change the VF " + device.name);
  });
}

absl::Status Machine::SetEmbeddedSwitch(const PciAddress& nic, EmbeddedSwitch mode) const {
  return WithDevice(dir_, nic, [&](Transaction& files, const Device& device) {
    if (!IsNic(device.spec) || IsInfiniBand(device.spec) || device.spec.physical_function) {
      return Error(Reason::kInvalidRequest, device.name,
                   " has no embedded switch; name the physical function of an Ethernet NIC");
    }
    files.PutLine(layout::kEmbeddedSwitches + device.name, static_cast<int>(mode));
    for (const std::string& vf : VfNamesOf(files, device)) files.Remove(layout::kVfSettings + vf);
    return absl::OkStatus();
  });
}

}  // namespace gpupart::sim
