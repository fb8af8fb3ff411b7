#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include <algorithm>

#include "domain_command_line.h"
#include "domain_edit.h"
#include "gpupart/base/text.h"

namespace gpupart::guest {
namespace {

constexpr char kOwnAliasPrefix[] = "ua-gpupart-";
// The root bus, and ports for the USB controller, balloon and spare that libvirt adds unasked.
constexpr int kImplicitBuses = 5;
// libvirt leaves an expander without a busNr room for one port.
constexpr int kAutomaticExpanderBuses = 2;

// libvirt names a bus by the index of its controller, which is unrelated to the guest's numbers.
using Controllers = std::map<int, pugi::xml_node>;

bool Is(pugi::xml_node element, absl::string_view name, absl::string_view type) {
  return element.name() == name && AttributeIs(element, "type", type);
}

// KubeVirt makes the alias of a disk or an interface from its name, which may begin like ours.
bool HasOwnAlias(pugi::xml_node device) {
  const absl::string_view name = device.name();
  return (name == "controller" || name == "hostdev" || name == "channel") &&
         absl::StartsWith(device.child("alias").attribute("name").value(), kOwnAliasPrefix);
}

// Nothing if the attribute is absent or no number from 0 to 255.
std::optional<int> ByteOf(pugi::xml_attribute attribute, int base) {
  const std::optional<uint64_t> number = ParseNumber(attribute.value(), base);
  if (!number || *number >= kBusCount) return std::nullopt;
  return static_cast<int>(*number);
}

std::optional<std::string> SourceOf(pugi::xml_node device) {
  const pugi::xml_node address = device.child("source").child("address");
  if (!address) return std::nullopt;
  if (Is(device, "hostdev", "mdev")) return DeviceName(address.attribute("uuid").value());
  if (!Is(device, "hostdev", "pci") && !Is(device, "interface", "hostdev")) return std::nullopt;
  const auto part = [&](const char* name) {
    return ParseNumber(address.attribute(name).as_string("0"), 0).value_or(UINT64_MAX);
  };
  return DeviceName(absl::StrFormat("%04x:%02x:%02x.%x", part("domain"), part("bus"), part("slot"),
                                    part("function")));
}

// Ascending, as libvirt wants a controller's index above its parent's.
absl::StatusOr<std::vector<int>> FreeIndexes(const Controllers& controllers, size_t count) {
  std::vector<int> indexes;
  for (int index = 1; indexes.size() < count; ++index) {
    if (index >= kBusCount) {
      return Error(Reason::kDomainUnsuitable,
                   "no bus numbers are left: the domain would have over ", kBusCount,
                   " PCI controllers; remove unused ones, or pass fewer devices");
    }
    if (!controllers.contains(index)) indexes.push_back(index);
  }
  return indexes;
}

// Controllers without an index get the lowest free one, as they will from libvirt.
absl::StatusOr<Controllers> ReadControllers(pugi::xml_node devices) {
  Controllers controllers;
  std::vector<pugi::xml_node> unnumbered;
  for (const pugi::xml_node device : ChildElements(devices)) {
    if (!Is(device, "controller", "pci")) continue;
    if (AttributeIs(device, "model", "pci-root")) {
      return Error(Reason::kDomainUnsuitable,
                   "the domain has the pci-root controller of an i440fx machine; remove it and the "
                   "devices' PCI addresses, so that libvirt lays them out for q35");
    }
    const pugi::xml_attribute given = device.attribute("index");
    if (!given && !AttributeIs(device, "model", "pcie-root")) {
      unnumbered.push_back(device);
      continue;
    }
    const std::optional<int> index = given ? ByteOf(given, 10) : 0;
    if (!index || !controllers.emplace(*index, device).second) {
      return Error(Reason::kDomainUnsuitable, "the domain has a PCI controller with the index ",
                   Quote(given.value()), "; give each its own, from 0 to ", kBusCount - 1);
    }
  }
  ASSIGN_OR_RETURN(const std::vector<int> indexes, FreeIndexes(controllers, unnumbered.size()));
  for (size_t i = 0; i < indexes.size(); ++i) controllers.emplace(indexes[i], unnumbered[i]);
  return controllers;
}

// An overestimate does no harm until bus numbers are nearly gone.
bool MayNeedPort(pugi::xml_node device) {
  if (ParentOf(device) || Is(device, "controller", "pci")) return false;
  const absl::string_view name = device.name();
  if (name == "disk" || name == "input") {
    return AttributeIs(device, "bus", "virtio") ||
           AttributeIs(device.child("target"), "bus", "virtio");
  }
  constexpr absl::string_view kPciDevices[] = {"controller", "filesystem", "hostdev", "interface",
                                               "rng",        "shmem",      "sound",   "video",
                                               "vsock",      "watchdog"};
  return std::ranges::count(kPciDevices, name) > 0;
}

// The index of the expander that the controller is, or is below; 0 for the root bus.
int ExpanderOf(const Controllers& controllers, int index) {
  for (auto found = controllers.find(index); found != controllers.end();) {
    if (AttributeIs(found->second, "model", "pcie-expander-bus")) return found->first;
    const int parent = ParentOf(found->second).value_or(0);
    if (parent >= found->first) break;
    found = controllers.find(parent);
  }
  return 0;
}

// Which expander a bridge of the command line is below is not worked out, so each counts for all.
void AddBusesOn(const QemuCommandLine& line, BusesInUse& buses) {
  int bridges = 0;
  for (const char* driver : {"pcie-root-port", "ioh3420", "x3130-upstream", "xio3130-downstream",
                             "pcie-pci-bridge", "pci-bridge", "i82801b11-bridge"}) {
    bridges += static_cast<int>(line.Devices(driver).size());
  }
  buses.low += bridges;
  for (const QemuOption* expander : line.Devices("pxb-pcie")) {
    const uint64_t first = ParseNumber(expander->Get("bus-nr"), 0).value_or(kBusCount);
    for (uint64_t bus = first; bus < kBusCount && bus <= first + bridges; ++bus) {
      buses.others.set(bus);
    }
  }
}

BusesInUse BusesOf(const DomainEdit& edit, const Controllers& controllers) {
  std::map<int, int> buses_of_expander;
  int free_ports = 0;
  std::set<int> occupied;
  int unplaced = 0;
  for (const pugi::xml_node device : ChildElements(edit.domain.child("devices"))) {
    const std::optional<std::string> source = SourceOf(device);
    if (source && edit.current.devices.contains(*source)) continue;
    if (const std::optional<int> parent = ParentOf(device)) occupied.insert(*parent);
    if (MayNeedPort(device)) ++unplaced;
  }
  for (const auto& [index, controller] : controllers) {
    if (index == 0) continue;
    ++buses_of_expander[ExpanderOf(controllers, index)];
    if (AttributeIs(controller, "model", "pcie-root-port") && !occupied.contains(index)) {
      ++free_ports;
    }
  }

  BusesInUse buses{.low = kImplicitBuses + std::max(0, unplaced - free_ports)};
  for (const auto& [index, count] : buses_of_expander) {
    const std::optional<int> first =
        index == 0 ? std::nullopt
                   : ByteOf(controllers.at(index).child("target").attribute("busNr"), 0);
    if (!first) {
      buses.low += index == 0 ? count : std::max(count, kAutomaticExpanderBuses);
      continue;
    }
    for (int bus = *first; bus < std::min(*first + count, kBusCount); ++bus) buses.others.set(bus);
  }
  AddBusesOn(QemuCommandLine(edit.domain), buses);
  return buses;
}

// libvirt fills each gap in the indexes with a port on the root bus.
absl::Status CheckGaps(const Controllers& controllers, const Layout& layout, int root_buses) {
  const int highest = controllers.empty() ? 0 : controllers.rbegin()->first;
  const int gaps = highest + 1 - static_cast<int>(controllers.size() + layout.bridges.size());
  for (const Bridge& bridge : layout.bridges) {
    if (bridge.bus >= root_buses + gaps) continue;
    return Error(Reason::kDomainUnsuitable, "no bus numbers are left: libvirt would add ", gaps,
                 " ports for the gaps below controller index ", highest,
                 "; number the domain's PCI controllers without gaps");
  }
  return absl::OkStatus();
}

void SetAddress(pugi::xml_node element, const PciAddress& address) {
  SetAttributes(element, {{"domain", absl::StrFormat("0x%04x", address.domain)},
                          {"bus", absl::StrFormat("0x%02x", address.bus)},
                          {"slot", absl::StrFormat("0x%02x", address.device)},
                          {"function", absl::StrFormat("0x%x", address.function)}});
}

void AddAddress(pugi::xml_node device, int bus_index, PciAddress address, bool multifunction) {
  const pugi::xml_node element = AppendElement(device, "address", {{"type", "pci"}});
  address.bus = static_cast<uint8_t>(bus_index);
  SetAddress(element, address);
  if (multifunction) SetAttributes(element, {{"multifunction", "on"}});
}

// A port's chassis number must be unique. libvirt's default is the index, so that is kept unless
// the caller has used it.
int TakeChassis(int index, std::set<int>& used) {
  if (used.insert(index).second) return index;
  int chassis = kBusCount - 1;
  while (chassis > 0 && !used.insert(chassis).second) --chassis;
  return chassis;
}

void AddControllers(pugi::xml_node devices, const Controllers& existing, const Layout& layout,
                    const std::vector<int>& indexes) {
  constexpr const char* kModels[] = {"pcie-expander-bus", "pcie-root-port",
                                     "pcie-switch-upstream-port", "pcie-switch-downstream-port"};
  std::set<int> used_chassis;
  for (const auto& [index, controller] : existing) {
    used_chassis.insert(ByteOf(controller.child("target").attribute("chassis"), 0).value_or(index));
  }
  for (const QemuOption& option : QemuCommandLine(devices.parent()).options) {
    const uint64_t chassis = ParseNumber(option.Get("chassis"), 0).value_or(kBusCount);
    if (chassis < kBusCount) used_chassis.insert(static_cast<int>(chassis));
  }
  for (size_t i = 0; i < layout.bridges.size(); ++i) {
    const Bridge& bridge = layout.bridges[i];
    const pugi::xml_node controller =
        AppendElement(devices, "controller",
                      {{"type", "pci"},
                       {"index", indexes[i]},
                       {"model", kModels[static_cast<size_t>(bridge.kind)]}});
    if (bridge.kind == BridgeKind::kExpander) {
      const pugi::xml_node target = AppendElement(controller, "target", {{"busNr", bridge.bus}});
      if (bridge.cell) AppendElement(target, "node").text() = *bridge.cell;
    } else if (bridge.kind != BridgeKind::kUpstreamPort) {
      // Firmware gives each hot-pluggable port 4 KiB of the 64 KiB of I/O ports.
      AppendElement(controller, "target",
                    {{"chassis", TakeChassis(indexes[i], used_chassis)}, {"hotplug", "off"}});
    }
    AppendElement(controller, "alias", {{"name", kAliasPrefix + bridge.name}});
    if (bridge.kind != BridgeKind::kExpander) {
      AddAddress(controller, indexes[bridge.parent], bridge.address, bridge.multifunction);
    }
  }
}

}  // namespace

std::optional<std::string> DeviceName(absl::string_view text) {
  if (const auto address = PciAddress::Parse(text); address.ok()) return address->ToString();
  // libvirt takes a UUID with or without its hyphens.
  std::string uuid = absl::AsciiStrToLower(absl::StrReplaceAll(text, {{"-", ""}, {" ", ""}}));
  if (uuid.size() != 32 || !std::ranges::all_of(uuid, absl::ascii_isxdigit)) return std::nullopt;
  for (const size_t hyphen : {8, 13, 18, 23}) uuid.insert(hyphen, "-");
  return uuid;
}

void SetSource(pugi::xml_node host_device, const std::string& source) {
  const pugi::xml_node element = host_device.child("source").child("address");
  const absl::StatusOr<PciAddress> host = PciAddress::Parse(source);
  if (host.ok()) return SetAddress(element, *host);
  SetAttributes(element, {{"uuid", source}});
}

pugi::xml_node AddHostDevice(pugi::xml_node parent, const std::string& source,
                             const std::string& name) {
  const bool mediated = IsMediated(source);
  const pugi::xml_node device = AppendElement(
      parent, "hostdev",
      {{"mode", "subsystem"}, {"type", mediated ? "mdev" : "pci"}, {"managed", "no"}});
  if (mediated) {
    SetAttributes(device, {{"model", "vfio-pci"}});
  } else {
    AppendElement(device, "driver", {{"name", "vfio"}});
  }
  AppendElement(AppendElement(device, "source"), "address");
  SetSource(device, source);
  AppendElement(device, "alias", {{"name", kAliasPrefix + name}});
  return device;
}

std::multimap<std::string, pugi::xml_node> HostDevicesOf(pugi::xml_node domain) {
  std::multimap<std::string, pugi::xml_node> host_devices;
  for (const pugi::xml_node device : ChildElements(domain.child("devices"))) {
    if (const auto source = SourceOf(device)) host_devices.emplace(*source, device);
  }
  return host_devices;
}

std::set<std::string> HostDevicesOn(const QemuCommandLine& line) {
  std::set<std::string> sources;
  for (const char* driver : {"vfio-pci", "vfio-pci-nohotplug"}) {
    for (const QemuOption* device : line.Devices(driver)) {
      const std::string path(absl::StripSuffix(device->Get("sysfsdev"), "/"));
      const std::string named =
          path.empty() ? device->Get("host") : path.substr(path.rfind('/') + 1);
      if (const auto source = DeviceName(named)) sources.insert(*source);
    }
  }
  return sources;
}

void UseIommufd(pugi::xml_node host_device) {
  const pugi::xml_node driver = host_device.child("driver");
  SetAttributes(driver ? driver : InsertElementBefore(host_device.child("source"), "driver"),
                {{"iommufd", "yes"}});
}

std::optional<int> ParentOf(pugi::xml_node device) {
  const pugi::xml_node address = device.child("address");
  if (!AttributeIs(address, "type", "pci")) return std::nullopt;
  return ByteOf(address.attribute("bus"), 0);
}

std::set<int> HotPlugPorts(pugi::xml_node domain) {
  std::set<int> ports;
  for (const pugi::xml_node controller : domain.child("devices").children("controller")) {
    const std::optional<int> index = ByteOf(controller.attribute("index"), 10);
    const bool is_port = AttributeIs(controller, "model", "pcie-root-port") ||
                         AttributeIs(controller, "model", "pcie-switch-downstream-port");
    if (index && is_port && !AttributeIs(controller.child("target"), "hotplug", "off"))
      ports.insert(*index);
  }
  return ports;
}

absl::Status RemoveEarlierDevices(pugi::xml_node domain, const MergeRecord& earlier,
                                  const std::set<std::string>& kept) {
  const pugi::xml_node devices = domain.child("devices");
  ASSIGN_OR_RETURN(const Controllers controllers, ReadControllers(devices));
  std::set<int> removed_buses;
  for (const auto& [index, controller] : controllers) {
    if (HasOwnAlias(controller)) removed_buses.insert(index);
  }
  // The caller's own element for a device of the last allocation goes too: that device may be
  // another tenant's by now.
  std::set<std::string> stale = earlier.devices;
  for (const std::string& device : kept) stale.erase(device);

  for (const pugi::xml_node device : ChildElements(devices)) {
    const std::optional<std::string> source = SourceOf(device);
    if (HasOwnAlias(device) || (source && stale.contains(*source))) {
      RemoveElement(device);
      continue;
    }
    if (removed_buses.contains(ParentOf(device).value_or(-1))) RemoveChildren(device, "address");
    if (source && earlier.options.iommufd && earlier.devices.contains(*source)) {
      device.child("driver").remove_attribute("iommufd");
    }
  }
  return absl::OkStatus();
}

absl::Status RemoveExpandersOf(pugi::xml_node domain, const std::set<std::string>& moving) {
  const pugi::xml_node devices = domain.child("devices");
  ASSIGN_OR_RETURN(const Controllers controllers, ReadControllers(devices));
  std::set<int> vacated;
  std::set<int> needed = {0};
  for (const pugi::xml_node device : ChildElements(devices)) {
    if (Is(device, "controller", "pci")) continue;
    const bool moves = moving.contains(SourceOf(device).value_or(""));
    (moves ? vacated : needed).insert(ExpanderOf(controllers, ParentOf(device).value_or(0)));
  }
  std::vector<pugi::xml_node> unused;
  for (const auto& [index, controller] : controllers) {
    const int expander = ExpanderOf(controllers, index);
    if (vacated.contains(expander) && !needed.contains(expander)) unused.push_back(controller);
  }
  for (const pugi::xml_node controller : unused) RemoveElement(controller);
  return absl::OkStatus();
}

absl::StatusOr<Layout> AddDevices(DomainEdit& edit, const std::map<int, int>& cell_of_node) {
  const pugi::xml_node devices = edit.domain.child("devices");
  for (const std::string& source : HostDevicesOn(QemuCommandLine(edit.domain))) {
    if (!edit.current.devices.contains(source)) continue;
    return Error(Reason::kDomainUnsuitable, "the domain passes ", source,
                 " in <qemu:commandline>, and QEMU cannot take it twice; remove that -device");
  }
  const auto passed = HostDevicesOf(edit.domain);
  for (const auto& [source, device] : passed) {
    if (edit.current.devices.contains(source)) RemoveChildren(device, "address");
  }
  ASSIGN_OR_RETURN(Controllers controllers, ReadControllers(devices));
  // libvirt makes the controller that an address names, if the domain lacks it.
  for (const pugi::xml_node device : ChildElements(devices)) {
    if (const std::optional<int> parent = ParentOf(device)) controllers.try_emplace(*parent);
  }

  const BusesInUse buses = BusesOf(edit, controllers);
  ASSIGN_OR_RETURN(Layout layout, PlanLayout(edit.guest, edit.devices, cell_of_node, buses));
  ASSIGN_OR_RETURN(const std::vector<int> indexes, FreeIndexes(controllers, layout.bridges.size()));
  RETURN_IF_ERROR(CheckGaps(controllers, layout, buses.low));

  AddControllers(devices, controllers, layout, indexes);
  for (const Endpoint& endpoint : layout.endpoints) {
    const auto found = passed.find(endpoint.source);
    const pugi::xml_node device = found == passed.end()
                                      ? AddHostDevice(devices, endpoint.source, endpoint.name)
                                      : found->second;
    // A managed device would go back to its host driver whenever the VM stops.
    SetAttributes(device, {{"managed", "no"}});
    if (edit.guest.options.iommufd) {
      if (AttributeIs(device.child("driver"), "iommufd", "no")) {
        return Error(Reason::kDomainUnsuitable, "the domain turns iommufd off for ",
                     endpoint.source, "; remove that attribute of its <driver>");
      }
      UseIommufd(device);
    }
    AddAddress(device, indexes[endpoint.parent], endpoint.address, endpoint.multifunction);
  }
  return layout;
}

}  // namespace gpupart::guest
