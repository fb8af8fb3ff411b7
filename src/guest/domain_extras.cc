// What a domain gets besides its devices: the agent's channel, the cliques and the boot files.

#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>

#include <cstdlib>
#include <set>

#include "domain_edit.h"
#include "guest_files.h"
#include "xml.h"

namespace gpupart::guest {
namespace {

constexpr char kCliqueSetting[] = "clique";
// libvirt fills the root bus from the bottom, and keeps the slots above this for q35's own devices.
constexpr int kHighestFreeSlot = 0x19;

// A controller without an address would take one of the ports that hot-plug needs.
void AddSerialController(const DomainEdit& edit) {
  const pugi::xml_node devices = edit.domain.child("devices");
  std::set<pugi::xml_node> moving;
  for (const auto& [source, element] : HostDevicesOf(edit.domain)) {
    if (edit.current.devices.contains(source)) moving.insert(element);
  }
  std::set<uint64_t> used;
  for (const pugi::xml_node device : ChildElements(devices)) {
    if (ParentOf(device) != 0 || moving.contains(device)) continue;
    used.insert(ParseNumber(device.child("address").attribute("slot").value(), 0).value_or(0));
  }
  for (const QemuOption& option : QemuCommandLine(edit.domain).options) {
    used.insert(strtoul(option.Get("addr").c_str(), nullptr, 16));
  }
  int slot = kHighestFreeSlot;
  while (slot > 0 && used.contains(slot)) --slot;
  const pugi::xml_node controller =
      AppendElement(devices, "controller", {{"type", "virtio-serial"}, {"index", 0}});
  AppendElement(controller, "alias", {{"name", "ua-gpupart-agent-bus"}});
  if (slot == 0) return;
  AppendElement(controller, "address",
                {{"type", "pci"}, {"bus", "0x00"}, {"slot", absl::StrFormat("0x%02x", slot)}});
}

std::vector<pugi::xml_node> CliquePropertiesOf(pugi::xml_node domain) {
  std::vector<pugi::xml_node> found;
  for (const pugi::xml_node list : ChildrenInNamespace(domain, kQemuNamespace, "override")) {
    for (const pugi::xml_node device : ChildElements(list)) {
      for (const pugi::xml_node frontend : ChildElements(device)) {
        for (const pugi::xml_node property : ChildElements(frontend)) {
          if (AttributeIs(property, "name", kCliqueProperty)) found.push_back(property);
        }
      }
    }
  }
  return found;
}

// libvirt applies every entry that names an alias, so one beside the owner's does no harm.
void AddClique(pugi::xml_node list, const std::string& alias, int clique) {
  const std::string prefix(absl::StripSuffix(list.name(), "override"));
  const pugi::xml_node device = AppendElement(list, prefix + "device", {{"alias", alias}});
  AppendElement(AppendElement(device, prefix + "frontend"), prefix + "property",
                {{"name", kCliqueProperty}, {"type", "unsigned"}, {"value", clique}});
}

// Of fw_cfg and of SMBIOS, whose entries are all text.
bool HasCredential(pugi::xml_node domain, const std::string& name) {
  for (const pugi::xml_node sysinfo : domain.children("sysinfo")) {
    if (sysinfo.find_child_by_attribute("entry", "name", (kCredentialFolder + name).c_str())) {
      return true;
    }
    for (const pugi::xml_node entry : sysinfo.child("oemStrings").children("entry")) {
      if (absl::StrContains(entry.text().get(), ":" + name + "=")) return true;
    }
  }
  return QemuCommandLine(domain).Mentions(name);
}

}  // namespace

pugi::xml_node AgentChannelOf(pugi::xml_node domain) {
  for (const pugi::xml_node channel : domain.child("devices").children("channel")) {
    if (AttributeIs(channel.child("target"), "name", kAgentSerialPort)) return channel;
  }
  return {};
}

void AddAgentChannel(DomainEdit& edit) {
  if (AgentChannelOf(edit.domain)) return;
  const pugi::xml_node devices = edit.domain.child("devices");
  // libvirt makes the controller for a domain that only has ports.
  if (!devices.select_node("controller[@type='virtio-serial'] | channel[target/@type='virtio'] | "
                           "console[target/@type='virtio']")) {
    AddSerialController(edit);
  }
  // Without a path, libvirt makes a socket that only this domain's QEMU can serve.
  const pugi::xml_node channel = AppendElement(devices, "channel", {{"type", "unix"}});
  AppendElement(channel, "target", {{"type", "virtio"}, {"name", kAgentSerialPort}});
  AppendElement(channel, "alias", {{"name", "ua-gpupart-agent"}});
}

void AddCliques(DomainEdit& edit, const Layout& layout) {
  if (!CliquePropertiesOf(edit.domain).empty() ||
      QemuCommandLine(edit.domain).Mentions(kCliqueProperty)) {
    return;
  }
  const auto passed = HostDevicesOf(edit.domain);
  for (const Endpoint& endpoint : layout.endpoints) {
    if (!endpoint.clique) continue;
    const pugi::xml_node device = passed.find(endpoint.source)->second;
    // An override names its device by an alias, and gpupart's own would mark it for removal.
    if (!absl::StartsWith(device.child("alias").attribute("name").value(), kAliasPrefix)) {
      RemoveChildren(device, "alias");
      SetAttributes(InsertElementBefore(device.child("address"), "alias"),
                    {{"name", "ua-for-" + endpoint.name}});
    }
    const auto lists = ChildrenInNamespace(edit.domain, kQemuNamespace, "override");
    AddClique(lists.empty() ? AddQemuElement(edit.domain, "override") : lists.front(),
              device.child("alias").attribute("name").value(), *endpoint.clique);
    edit.current.settings.insert(kCliqueSetting);
  }
}

void AddBootFiles(DomainEdit& edit, const Layout& layout) {
  pugi::xml_node sysinfo = edit.domain.find_child_by_attribute("sysinfo", "type", "fwcfg");
  for (const auto& [name, content] : BootCredentials(edit.guest, layout)) {
    if (HasCredential(edit.domain, name)) continue;
    if (!sysinfo) {
      sysinfo = SetAttributes(InsertElementBefore(edit.domain.child("devices"), "sysinfo"),
                              {{"type", "fwcfg"}});
    }
    AppendElement(sysinfo, "entry", {{"name", kCredentialFolder + name}}).text() = content.c_str();
  }
}

void RemoveExtras(pugi::xml_node domain, const MergeRecord& earlier) {
  if (earlier.settings.contains(kCliqueSetting)) {
    for (const pugi::xml_node property : CliquePropertiesOf(domain)) {
      const pugi::xml_node frontend = property.parent();
      const pugi::xml_node device = frontend.parent();
      const pugi::xml_node list = device.parent();
      RemoveElement(property);
      for (const pugi::xml_node emptied : {frontend, device, list}) RemoveIfEmpty(emptied);
    }
  }
  const pugi::xml_node sysinfo = domain.find_child_by_attribute("sysinfo", "type", "fwcfg");
  bool removed = false;
  for (const pugi::xml_node entry : ChildElements(sysinfo)) {
    const absl::string_view name =
        absl::StripPrefix(entry.attribute("name").value(), kCredentialFolder);
    if (!IsBootCredential(name, entry.text().get())) continue;
    RemoveElement(entry);
    removed = true;
  }
  if (removed) RemoveIfEmpty(sysinfo);
}

}  // namespace gpupart::guest
