#include "gpupart/resources/nic/nic_ports.h"

#include <absl/strings/match.h>
#include <linux/if_link.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <string>

#include "gpupart/base/files.h"
#include "gpupart/base/text.h"
#include "gpupart/resources/kernel/sysfs.h"

namespace gpupart {
namespace {

// What other tools leave in a released VF. A new one has zeros.
constexpr Guid kNoGuid = ~Guid{0};

// A file of exactly `digits` hexadecimal digits and any colons, of which the last 16 count. Nothing
// if those are all zeros or all ones.
std::optional<uint64_t> ReadIdentifier(const std::string& path, size_t digits) {
  constexpr size_t kGuidDigits = 16;
  std::string text = ReadAttribute(path).value_or("");
  std::erase(text, ':');
  if (text.size() != digits) return std::nullopt;
  text.insert(0, kGuidDigits, '0');
  const absl::StatusOr<Guid> value = ParseGuid(text.substr(digits));
  return value.ok() ? std::optional(*value) : std::nullopt;
}

absl::StatusOr<std::vector<NicPort>> ReadPhysicalPorts(const std::string& root,
                                                       const PciAddress& function) {
  const std::string devices = root + DevicePath(function) + "/infiniband/";
  std::vector<NicPort> ports;
  for (const std::string& device : ListDirectory(devices)) {
    const auto unreadable = [&](const char* what) {
      return Error(Reason::kDriverUnavailable, Printable(device), " of ", function, " shows no ",
                   what, "; check its driver with ibstat and dmesg, and try again");
    };
    const std::string folder = devices + device + "/ports/";
    const std::vector<std::string> numbers = ListDirectory(folder);
    if (numbers.empty()) return unreadable("port");
    for (const std::string& number : numbers) {
      const std::optional<std::string> link = ReadAttribute(folder + number + "/link_layer");
      if (link == "Ethernet") {
        ports.push_back({.function = function, .link = LinkLayer::kEthernet});
        continue;
      }
      if (link != "InfiniBand") return unreadable("link layer");
      const std::optional<Guid> guid = ReadIdentifier(folder + number + "/gids/0", 32);
      if (!guid) return unreadable("port GUID");
      ports.push_back({.function = function, .link = LinkLayer::kInfiniBand, .guid = *guid});
    }
  }
  return ports;
}

// How netlink names a VF.
struct Vf {
  PciAddress address;
  PciAddress physical;
  std::string interface;
  uint32_t number = 0;
};

// Leaves out IPoIB's child interfaces and switchdev's representors, which share the folder.
std::vector<std::string> PortInterfaces(const std::string& physical_path) {
  std::vector<std::string> names = ListDirectory(physical_path + "/net");
  std::erase_if(names, [&](const std::string& name) {
    const std::string folder = absl::StrCat(physical_path, "/net/", name);
    return ReadNumber(folder + "/iflink") != ReadNumber(folder + "/ifindex") ||
           absl::StrContains(ReadAttribute(folder + "/phys_port_name").value_or(""), "pf");
  });
  return names;
}

std::string PhysicalName(const std::string& root, const PciAddress& function) {
  return LinkName(root + DevicePath(function) + "/physfn");
}

absl::StatusOr<Vf> LocateVf(const std::string& root, const PciAddress& address) {
  const std::string name = address.ToString();
  const absl::Status gone =
      Error(Reason::kDriverUnavailable, "the VF ", name,
            " does not exist; create it through sriov_numvfs of its physical function");
  const absl::StatusOr<PciAddress> physical = PciAddress::Parse(PhysicalName(root, address));
  if (!physical.ok()) return gone;
  const std::string path = root + DevicePath(*physical);
  Vf vf{.address = address, .physical = *physical};
  for (std::optional<PciAddress> each; (each = VfOf(root, *physical, vf.number)) != address;) {
    if (!each) return gone;
    ++vf.number;
  }
  const std::vector<std::string> interfaces = PortInterfaces(path);
  const std::string subject = absl::StrCat(physical->ToString(), ", which has the VF ", name, ",");
  if (interfaces.size() == 1) {
    vf.interface = interfaces[0];
    return vf;
  }
  if (!interfaces.empty()) {
    return Error(Reason::kNetworkNotEnforceable, subject, " has ", interfaces.size(),
                 " ports, and a VF can be confined on only one; use a NIC with one port to each "
                 "physical function");
  }
  ASSIGN_OR_RETURN(const std::vector<NicPort> ports, ReadPhysicalPorts(root, *physical));
  if (!ports.empty() && ports[0].link == LinkLayer::kInfiniBand) {
    return Error(Reason::kNetworkNotEnforceable, subject,
                 " has no IPoIB interface, through which a VF gets its GUIDs; run `modprobe "
                 "ib_ipoib`, and load it at boot");
  }
  return Error(Reason::kDriverUnavailable, subject,
               " has no network interface; put it on its host driver, with its interface in the "
               "host's network namespace");
}

// SplitMix64's last step. VFs on the fabric and in stored state depend on it, so it cannot change.
uint64_t Mix(uint64_t value) {
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27) * 0x94d049bb133111eb;
  return value ^ value >> 31;
}

// A unicast, locally administered address of `bits` bits.
uint64_t LocalAddress(uint64_t physical_identity, uint32_t vf_number, int bits) {
  const uint64_t hash = Mix(Mix(physical_identity) + vf_number) >> (64 - bits);
  const int first_byte = bits - 8;
  return (hash & ~(uint64_t{1} << first_byte)) | uint64_t{2} << first_byte;
}

// The node GUID comes first, since a bond or an operator can change the MAC.
std::optional<uint64_t> EthernetIdentity(const std::string& root, const Vf& vf) {
  const std::string path = root + DevicePath(vf.physical);
  const std::vector<std::string> devices = ListDirectory(path + "/infiniband");
  if (devices.empty()) return ReadIdentifier(path + "/net/" + vf.interface + "/address", 12);
  return ReadIdentifier(path + "/infiniband/" + devices[0] + "/node_guid", 16);
}

struct VfChange {
  VfSetting setting;
  uint64_t value;
  const char* name;
};
using Changes = std::vector<VfChange>;

// The link comes up only once it has its GUIDs. The VLAN goes first, as it is what a NIC in
// switchdev mode refuses, and older drivers refuse spoof checking without a MAC.
absl::StatusOr<Changes> Configured(const NicPort& port, uint16_t vlan) {
  if (port.link == LinkLayer::kInfiniBand) {
    return Changes{{VfSetting::kNodeGuid, port.guid, "node GUID"},
                   {VfSetting::kPortGuid, port.guid, "port GUID"},
                   {VfSetting::kLinkState, IFLA_VF_LINK_STATE_AUTO, "link state"}};
  }
  // VLAN 0 would turn the NIC's filter off.
  if (vlan == 0 || vlan > kLastVlan) {
    return Error(Reason::kNetworkNotEnforceable, "VLAN ", vlan, " cannot confine the VF ",
                 port.function, "; use one from 1 to ", kLastVlan);
  }
  return Changes{{VfSetting::kVlan, vlan, "VLAN"},
                 {VfSetting::kTrust, 0, "trust"},
                 {VfSetting::kMac, port.mac, "MAC"},
                 {VfSetting::kSpoofCheck, 1, "spoof checking"}};
}

Changes Cleared(const NicPort& port) {
  if (port.link == LinkLayer::kInfiniBand) {
    return {{VfSetting::kLinkState, IFLA_VF_LINK_STATE_DISABLE, "link state"},
            {VfSetting::kPortGuid, kNoGuid, "port GUID"},
            {VfSetting::kNodeGuid, kNoGuid, "node GUID"}};
  }
  return {{VfSetting::kSpoofCheck, 0, "spoof checking"},
          {VfSetting::kMac, 0, "MAC"},
          {VfSetting::kTrust, 0, "trust"},
          {VfSetting::kVlan, 0, "VLAN"}};
}

// A setting that the driver does not have is off.
bool Holds(const VfConfig& config, const VfChange& change) {
  const auto found = config.find(change.setting);
  const uint64_t value = found == config.end() ? 0 : found->second;
  return value == change.value || (value == 0 && change.value == kNoGuid);
}

absl::Status Explain(const absl::Status& failure, const Vf& vf, LinkLayer link,
                     const std::string& action) {
  const auto error = [&](Reason reason, const auto&... remedy) {
    return Error(reason, "cannot ", action, " of the VF ", vf.address, " (", failure, "); ",
                 remedy...);
  };
  switch (ErrnoOf(failure)) {
    case EOPNOTSUPP:
      if (link == LinkLayer::kInfiniBand) {
        return error(Reason::kNetworkNotEnforceable,
                     "its driver lacks that setting, so use one that has it, or whole NICs");
      }
      return error(Reason::kNetworkNotEnforceable,
                   "a NIC in switchdev mode has no such setting, so run `devlink dev eswitch set "
                   "pci/",
                   vf.physical.ToString(), " mode legacy` while none of its VFs is in use");
    case EPERM:
      return error(Reason::kNetworkNotEnforceable,
                   "give gpupartd CAP_NET_ADMIN; if it has that, the host does not own the NIC's "
                   "embedded switch, as with a DPU, which must be put in NIC mode");
    case EMSGSIZE:
      return error(Reason::kNetworkNotEnforceable,
                   "this kernel cannot list the GUIDs of so many VFs, so update it to one with the "
                   "fix for CVE-2025-22075, or create fewer VFs");
    case ENOSYS:
      return error(Reason::kNetworkNotEnforceable, "VFs can be set up only on the machine itself");
    default:
      return error(Reason::kDriverUnavailable, "see dmesg, and try again");
  }
}

absl::StatusOr<VfConfig> Read(Kernel& kernel, const Vf& vf, LinkLayer link) {
  absl::StatusOr<VfConfig> config = kernel.ReadVf(vf.interface, vf.number);
  if (!config.ok()) return Explain(config.status(), vf, link, "read the settings");
  if (!config->empty()) return config;
  // The kernel leaves out a VF whose driver gave an error, whatever that was.
  return Error(Reason::kDriverUnavailable, vf.interface, " reports no settings for the VF ",
               vf.address, "; see dmesg, and check that `ip link show ", vf.interface,
               "` lists vf ", vf.number);
}

absl::Status Apply(Kernel& kernel, const NicPort& port, const Changes& changes) {
  ASSIGN_OR_RETURN(const Vf vf, LocateVf(kernel.root(), port.function));
  ASSIGN_OR_RETURN(VfConfig config, Read(kernel, vf, port.link));
  for (const VfChange& change : changes) {
    if (config.contains(change.setting) || Holds(config, change)) continue;
    return Error(Reason::kNetworkNotEnforceable, vf.interface, " does not report the ", change.name,
                 " of the VF ", vf.address,
                 ", so that cannot be confirmed; use Linux 5.6 or later and a driver that does");
  }
  // Each is read back at once, since the next may rely on it.
  for (const VfChange& change : changes) {
    if (Holds(config, change)) continue;
    const absl::Status set = kernel.SetVf(vf.interface, vf.number, change.setting, change.value);
    if (!set.ok()) return Explain(set, vf, port.link, absl::StrCat("set the ", change.name));
    ASSIGN_OR_RETURN(config, Read(kernel, vf, port.link));
    if (Holds(config, change)) continue;
    return Error(Reason::kDriverUnavailable, vf.interface, " accepted the ", change.name,
                 " of the VF ", vf.address,
                 ", but it does not read back; see dmesg, and stop whatever else sets up VFs");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<NicPort>> ReadNicPorts(Kernel& kernel, const PciAddress& function) {
  const std::string& root = kernel.root();
  if (PhysicalName(root, function).empty()) return ReadPhysicalPorts(root, function);
  ASSIGN_OR_RETURN(const Vf vf, LocateVf(root, function));
  ASSIGN_OR_RETURN(const std::vector<NicPort> physical, ReadPhysicalPorts(root, vf.physical));
  NicPort port{.function = function, .is_vf = true};
  if (!physical.empty() && physical[0].link == LinkLayer::kInfiniBand) {
    port.guid = LocalAddress(physical[0].guid, vf.number, 64);
  } else if (const std::optional<uint64_t> identity = EthernetIdentity(root, vf)) {
    port.link = LinkLayer::kEthernet;
    port.mac = LocalAddress(*identity, vf.number, 48);
  } else {
    return Error(Reason::kDriverUnavailable, vf.physical, ", which has the VF ", function,
                 ", shows no GUID or MAC; check its driver with ibstat and dmesg, and try again");
  }
  return std::vector{port};
}

absl::Status ConfigureVf(Kernel& kernel, const NicPort& port, uint16_t vlan) {
  ASSIGN_OR_RETURN(const Changes changes, Configured(port, vlan));
  return Apply(kernel, port, changes);
}

absl::StatusOr<bool> VfIsConfigured(Kernel& kernel, const NicPort& port, uint16_t vlan) {
  ASSIGN_OR_RETURN(const Changes changes, Configured(port, vlan));
  ASSIGN_OR_RETURN(const Vf vf, LocateVf(kernel.root(), port.function));
  ASSIGN_OR_RETURN(const VfConfig config, Read(kernel, vf, port.link));
  return std::ranges::all_of(changes,
                             [&](const VfChange& change) { return Holds(config, change); });
}

absl::Status ClearVf(Kernel& kernel, const NicPort& port) {
  if (PhysicalName(kernel.root(), port.function).empty()) return absl::OkStatus();
  return Apply(kernel, port, Cleared(port));
}

std::map<std::string, std::string> ReadNicFacts(Kernel& kernel, const PciAddress& function) {
  std::map<std::string, std::string> facts;
  const std::string folder = kernel.root() + DevicePath(function) + "/infiniband/";
  for (const std::string& device : ListDirectory(folder)) {
    for (const auto& [name, file] :
         {std::pair{"nic_firmware", "/fw_ver"}, {"node_guid", "/node_guid"}}) {
      if (const auto value = ReadAttribute(absl::StrCat(folder, device, file)))
        facts.emplace(name, Printable(*value));
    }
  }
  for (const NicPort& port : ReadNicPorts(kernel, function).value_or(std::vector<NicPort>())) {
    if (port.link != LinkLayer::kInfiniBand) continue;
    std::string& guids = facts["port_guids"];
    absl::StrAppend(&guids, guids.empty() ? "" : " ", GuidText(port.guid));
  }
  return facts;
}

}  // namespace gpupart
