#include "description_keys.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "gpupart/topology/network.h"

namespace gpupart::sim {
namespace {

using Function = FunctionDescription;
using Text = absl::string_view;
using Words = std::vector<Text>;

constexpr char kNone[] = "none";
constexpr char kSizeUnits[] = "KMGT";
constexpr uint32_t kMaxId = 1000000;
constexpr uint32_t kMaxVfs = 2048;
constexpr size_t kMaxListLength = 64;
constexpr const char* kVgpuNames[] = {kNone, "mdev", "mdev-vfs", "vendor"};
constexpr const char* kPortNames[] = {kNone, "root", "upstream", "downstream"};

template <typename Field, typename Value>
bool Store(const std::optional<Value>& value, Field& field) {
  if (value) field = static_cast<Field>(*value);
  return value.has_value();
}

template <typename Field, typename Value>
bool Store(const absl::StatusOr<Value>& value, Field& field) {
  if (value.ok()) field = *value;
  return value.ok();
}

bool ParseOptionalId(Text text, std::optional<uint32_t>& id) {
  id.reset();
  return text == kNone || Store(ParseDecimal(text, kMaxId), id.emplace());
}

std::string FormatOptionalId(const std::optional<uint32_t>& id) {
  return id ? absl::StrCat(*id) : kNone;
}

bool ParseSwitch(Text text, bool& on) {
  on = text == "on" || text == "1";
  return on || text == "off" || text == "0";
}

bool ParseName(Text text, std::string& name) {
  name = text == kNone ? "" : std::string(text);
  return IsPlainName(text);
}

std::string OrNone(const std::string& text) { return text.empty() ? kNone : text; }

// Parses "a,b:x,c" or "none". `parse_item` gets the colon-separated parts of each item, and no two
// items may have the same first part.
template <typename Item, typename Parser>
bool ParseList(Text text, std::vector<Item>& items, const Parser& parse_item) {
  items.clear();
  if (text == kNone) return true;
  std::set<Text> seen;
  for (const Text item : absl::StrSplit(text, ',')) {
    const Words parts = absl::StrSplit(item, ':');
    if (items.size() == kMaxListLength || !seen.insert(parts[0]).second) return false;
    if (!parse_item(parts, items.emplace_back())) return false;
  }
  return true;
}

template <typename Item, typename Formatter>
std::string FormatList(const std::vector<Item>& items, const Formatter& format_item) {
  const auto append = [&](std::string* out, const Item& item) { *out += format_item(item); };
  return OrNone(absl::StrJoin(items, ",", append));
}

bool ParseListedName(Text text, std::string& name) {
  return text != kNone && ParseName(text, name);
}

bool ParseBar(const Words& parts, BarDescription& bar) {
  if (parts.size() < 2 || parts[1].empty()) return false;
  if (!Store(ParseDecimal(parts[0], 5), bar.index)) return false;
  Text digits = parts[1];
  const size_t unit = Text(kSizeUnits).find(absl::ascii_toupper(digits.back()));
  const size_t shift = unit == Text::npos ? 0 : 10 * (unit + 1);
  if (shift > 0) digits.remove_suffix(1);
  if (!Store(ParseDecimal(digits, uint64_t{1} << (44 - shift)), bar.size_bytes)) return false;
  bar.size_bytes <<= shift;
  for (size_t index = 2; index < parts.size(); ++index) {
    if (parts[index] != "32" && parts[index] != "np") return false;
    (parts[index] == "32" ? bar.is_64_bit : bar.prefetchable) = false;
  }
  return bar.size_bytes > 0;
}

std::string FormatBar(const BarDescription& bar) {
  uint64_t size = bar.size_bytes;
  std::string unit;
  for (const char larger : Text(kSizeUnits)) {
    if (size % 1024 != 0) break;
    size /= 1024;
    unit = larger;
  }
  return absl::StrCat(bar.index, ":", size, unit, bar.is_64_bit ? "" : ":32",
                      bar.prefetchable ? "" : ":np");
}

bool ParseResetMethod(const Words& parts, std::string& method) {
  method = std::string(parts[0]);
  return parts.size() == 1 &&
         std::set<Text>{"device_specific", "acpi", "flr", "af_flr", "pm", "bus", "cxl_bus"}
             .contains(parts[0]);
}

bool ParseLink(Text text, Function& function) {
  const Words parts = absl::StrSplit(text, 'x');
  double& speed = function.link_speed_gts;
  return parts.size() == 2 && parts[0].size() <= 5 && absl::SimpleAtod(parts[0], &speed) &&
         speed >= 0 && speed <= 1024 && Store(ParseDecimal(parts[1], 32), function.link_width);
}

bool ParseSriov(Text text, Function& function) {
  const Words parts = absl::StrSplit(text, ':');
  SriovDescription& sriov = function.sriov.emplace();
  return parts.size() <= 2 && Store(ParseDecimal(parts[0], kMaxVfs), sriov.total_vfs) &&
         (parts.size() == 1 || Store(ParseDecimal(parts[1], sriov.total_vfs), sriov.enabled_vfs));
}

std::string FormatSriov(const Function& function) {
  if (!function.sriov) return kNone;
  if (function.sriov->enabled_vfs == 0) return absl::StrCat(function.sriov->total_vfs);
  return absl::StrCat(function.sriov->total_vfs, ":", function.sriov->enabled_vfs);
}

// A serial number as lspci prints it: 48-b0-2d-ff-ff-01-02-03.
std::optional<uint64_t> ParseSerial(Text text) {
  const Words bytes = absl::StrSplit(text, '-');
  if (bytes.size() != 8) return std::nullopt;
  uint64_t serial = 0;
  for (const Text digits : bytes) {
    const auto byte = ParseHex(digits, 2);
    if (!byte) return std::nullopt;
    serial = serial << 8 | *byte;
  }
  return serial;
}

std::string FormatSerial(uint64_t serial) {
  std::string text;
  for (int shift = 56; shift >= 0; shift -= 8) {
    absl::StrAppendFormat(&text, "%02x%s", serial >> shift & 0xff, shift > 0 ? "-" : "");
  }
  return text;
}

bool ParseRootBus(Text text, Function& function) {
  const auto address = PciAddress::Parse(absl::StrCat(text, ":00.0"));
  if (address.ok()) function.root_bus = absl::StrFormat("%04x:%02x", address->domain, address->bus);
  return address.ok();
}

template <typename Enum>
Key EnumKey(const char* name, const char* expected, Enum Function::*field,
            std::span<const char* const> names) {
  return {name, expected, [=](Text v, Function& f) { return ParseEnum(v, names, f.*field); },
          [=](const Function& f) { return names[static_cast<int>(f.*field)]; }};
}

}  // namespace

std::optional<uint64_t> ParseDecimal(Text text, uint64_t max) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || value > max) return std::nullopt;
  return value;
}

std::optional<uint32_t> ParseHex(Text text, size_t max_digits) {
  if (!absl::ConsumePrefix(&text, "0x")) absl::ConsumePrefix(&text, "0X");
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, 16);
  if (error != std::errc() || end != text.end() || text.size() > max_digits) return std::nullopt;
  return value;
}

bool ParseIdPair(Text text, uint16_t& first, uint16_t& second) {
  const Words parts = absl::StrSplit(text, ':');
  return parts.size() == 2 && Store(ParseHex(parts[0], 4), first) &&
         Store(ParseHex(parts[1], 4), second);
}

bool IsPlainName(Text name) {
  return !name.empty() && name.size() <= 80 && absl::ascii_isalnum(name[0]) &&
         std::ranges::all_of(name, [](char c) {
           return absl::ascii_isalnum(c) || Text("._-+").find(c) != Text::npos;
         });
}

void SetInheritedDefaults(const Function* parent, Function& function) {
  function.numa_node = parent != nullptr ? parent->numa_node : -1;
  if (!function.is_bridge()) return;
  function.driver = "pcieport";
  if (parent == nullptr) {
    function.port_type = PortType::kRoot;
  } else {
    function.port_type =
        parent->port_type == PortType::kUpstream ? PortType::kDownstream : PortType::kUpstream;
  }
}

std::vector<std::vector<std::string>> DefaultResetMethods(const std::vector<Function>& functions) {
  std::map<std::optional<PciAddress>, int> children;
  for (const Function& function : functions) ++children[function.parent];
  std::vector<std::vector<std::string>> methods(functions.size(), {"flr"});
  for (size_t index = 0; index < functions.size(); ++index) {
    const auto& parent = functions[index].parent;
    if (parent && children[parent] == 1) methods[index].emplace_back("bus");
  }
  return methods;
}

const std::vector<Key>& FunctionKeys() {
  static const std::vector<Key> keys = {
      {"numa", "a node from 0 to 1023, or -1",
       [](Text v, Function& f) {
         f.numa_node = -1;
         return v == "-1" || Store(ParseDecimal(v, 1023), f.numa_node);
       },
       [](const Function& f) { return absl::StrCat(f.numa_node); }},
      {"group", "an IOMMU group number up to 1000000, or none",
       [](Text v, Function& f) { return ParseOptionalId(v, f.iommu_group); },
       [](const Function& f) { return FormatOptionalId(f.iommu_group); }},
      {"driver", "a driver's name such as nvidia, or none",
       [](Text v, Function& f) { return ParseName(v, f.driver); },
       [](const Function& f) { return OrNone(f.driver); }},
      {"override", "a driver's name such as vfio-pci, or none",
       [](Text v, Function& f) { return ParseName(v, f.driver_override); },
       [](const Function& f) { return OrNone(f.driver_override); }},
      {"module", "a module id such as 3, or none",
       [](Text v, Function& f) { return ParseOptionalId(v, f.module_id); },
       [](const Function& f) { return FormatOptionalId(f.module_id); }},
      {"uuid", "up to 79 letters, digits and dashes, as GPU-8f3c2a10-...",
       [](Text v, Function& f) { return v.size() < 80 && ParseListedName(v, f.uuid); },
       [](const Function& f) { return f.uuid; }},
      {"serial", "eight bytes as 48-b0-2d-ff-ff-01-02-03, or none",
       [](Text v, Function& f) {
         f.has_serial = v != kNone;
         f.serial = ParseSerial(v);
         return !f.has_serial || f.serial.has_value();
       },
       [](const Function& f) -> std::string {
         if (!f.has_serial) return kNone;
         return f.serial ? FormatSerial(*f.serial) : "";
       }},
      {"persistence", "on or off",
       [](Text v, Function& f) { return ParseSwitch(v, f.persistence_mode); },
       [](const Function& f) -> std::string { return f.persistence_mode ? "on" : "off"; }},
      EnumKey("vgpu", "mdev, mdev-vfs, vendor or none", &Function::vgpu, kVgpuNames),
      {"subsystem", "two hexadecimal ids as 10de:16c1",
       [](Text v, Function& f) {
         return ParseIdPair(v, f.subsystem_vendor_id, f.subsystem_device_id);
       },
       [](const Function& f) {
         return absl::StrFormat("%04x:%04x", f.subsystem_vendor_id, f.subsystem_device_id);
       }},
      {"revision", "two hexadecimal digits as a1",
       [](Text v, Function& f) { return Store(ParseHex(v, 2), f.revision); },
       [](const Function& f) { return absl::StrFormat("%02x", f.revision); }},
      {"root", "a root bus as 0000:15", ParseRootBus, [](const Function& f) { return f.root_bus; }},
      EnumKey("port", "root, upstream, downstream or none", &Function::port_type, kPortNames),
      {"bars", "a list as 0:16M:32:np,2:128G, with each index from 0 to 5 at most once",
       [](Text v, Function& f) {
         std::set<uint32_t> indexes;
         return ParseList(v, f.bars, [&](const Words& parts, BarDescription& bar) {
           return ParseBar(parts, bar) && indexes.insert(bar.index).second;
         });
       },
       [](const Function& f) { return FormatList(f.bars, FormatBar); }},
      {"link", "GT/s and lanes as 32x16", ParseLink,
       [](const Function& f) { return absl::StrCat(f.link_speed_gts, "x", f.link_width); }},
      {"reset", "a list of device_specific, acpi, flr, af_flr, pm, bus and cxl_bus, or none",
       [](Text v, Function& f) { return ParseList(v, f.reset_methods, ParseResetMethod); },
       [](const Function& f) { return OrNone(absl::StrJoin(f.reset_methods, ",")); }},
      {"boot_vga", "1 or 0", [](Text v, Function& f) { return ParseSwitch(v, f.boot_vga); },
       [](const Function& f) -> std::string { return f.boot_vga ? "1" : "0"; }},
      {"vpd", "up to 255 printable characters, as SMDL=SW_MNG",
       [](Text v, Function& f) {
         f.vpd = std::string(v);
         return !v.empty() && v.size() <= 255 && std::ranges::all_of(v, absl::ascii_isgraph);
       },
       [](const Function& f) { return f.vpd; }},
      {"config", "4096 or 256",
       [](Text v, Function& f) {
         f.extended_config = v == "4096";
         return f.extended_config || v == "256";
       },
       [](const Function& f) -> std::string { return f.extended_config ? "4096" : "256"; }},
      {"acs", "the capability and control registers in hexadecimal, as 5f:1d",
       [](Text v, Function& f) {
         AcsDescription& acs = f.acs.emplace();
         return ParseIdPair(v, acs.capability, acs.control);
       },
       [](const Function& f) {
         return f.acs ? absl::StrFormat("%02x:%02x", f.acs->capability, f.acs->control) : "";
       }},
      {"ats", "on or off",
       [](Text v, Function& f) { return ParseSwitch(v, f.ats_enabled.emplace()); },
       [](const Function& f) -> std::string {
         if (!f.ats_enabled) return "";
         return *f.ats_enabled ? "on" : "off";
       }},
      {"sriov", "total VFs (at most 2048), or total and enabled as 32:4", ParseSriov, FormatSriov},
      {"vf_device", "a hexadecimal device id as 101e",
       [](Text v, Function& f) { return Store(ParseHex(v, 4), f.vf_device_id); },
       [](const Function& f) { return absl::StrFormat("%04x", f.vf_device_id); }},
      {"physfn", "a PCI address as 0000:3b:00.0",
       [](Text v, Function& f) { return Store(PciAddress::Parse(v), f.physical_function); },
       [](const Function& f) {
         return f.physical_function ? f.physical_function->ToString() : "";
       }},
      {"nvlink", "a list of PCI addresses as 0000:3b:00.0,0000:4c:00.0",
       [](Text v, Function& f) {
         for (const Text each : absl::StrSplit(v, ',')) {
           if (!Store(PciAddress::Parse(each), f.nvlink_peers.emplace_back())) return false;
         }
         return true;
       },
       [](const Function& f) {
         return absl::StrReplaceAll(JoinAddresses(f.nvlink_peers), {{" ", ""}});
       }},
      {"hive", "an id of letters and digits",
       [](Text v, Function& f) {
         f.hive = std::string(v);
         return IsPlainName(v);
       },
       [](const Function& f) { return f.hive; }},
      {"net", "a list of interface names as eth0:up,eth1",
       [](Text v, Function& f) {
         return ParseList(v, f.network_interfaces, [](const Words& parts, InterfaceDescription& i) {
           i.up = parts.size() == 2 && parts[1] == "up";
           return (parts.size() == 1 || i.up) && ParseListedName(parts[0], i.name);
         });
       },
       [](const Function& f) {
         return FormatList(f.network_interfaces, [](const InterfaceDescription& i) {
           return i.up ? i.name + ":up" : i.name;
         });
       }},
      {"rdma", "a list of device names as mlx5_0",
       [](Text v, Function& f) {
         return ParseList(v, f.rdma_devices, [](const Words& parts, std::string& name) {
           return parts.size() == 1 && ParseListedName(parts[0], name);
         });
       },
       [](const Function& f) { return OrNone(absl::StrJoin(f.rdma_devices, ",")); }},
      {"guid", "a port GUID of 16 hexadecimal digits, as 0x0002c90300000021",
       [](Text v, Function& f) { return Store(ParseGuid(v), f.guid); },
       [](const Function& f) { return f.guid ? GuidText(*f.guid) : ""; }},
      {"mdev", "a list of types and their instances as nvidia-1145:4",
       [](Text v, Function& f) {
         return ParseList(v, f.mdev_types, [](const Words& parts, MdevTypeDescription& type) {
           return parts.size() == 2 && ParseListedName(parts[0], type.name) &&
                  Store(ParseDecimal(parts[1], 1024), type.instances);
         });
       },
       [](const Function& f) {
         return FormatList(f.mdev_types, [](const MdevTypeDescription& type) {
           return absl::StrCat(type.name, ":", type.instances);
         });
       }},
  };
  return keys;
}

}  // namespace gpupart::sim
