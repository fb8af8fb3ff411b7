#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include <algorithm>

#include "domain_edit.h"
#include "gpupart/base/text.h"

namespace gpupart::guest {
namespace {

constexpr char kQemuNamespace[] = "http://libvirt.org/schemas/domain/qemu/1.0";
constexpr absl::string_view kWindowName = "opt/ovmf/X-PciMmio64Mb";

constexpr char kBitsSetting[] = "maxphysaddr";
constexpr char kHoleSetting[] = "pcihole64";
constexpr char kWindowSetting[] = "fw_cfg";

// The caller's own host devices need room too.
std::vector<const Device*> AllPassedDevices(const DomainEdit& edit) {
  std::set<const Device*> devices(edit.devices.begin(), edit.devices.end());
  for (const auto& [source, element] : HostDevicesOf(edit.domain)) {
    const absl::StatusOr<PciAddress> address = PciAddress::Parse(source);
    if (!address.ok() || edit.current.devices.contains(source)) continue;
    if (const Device* device = edit.guest.topology.Find(*address)) devices.insert(device);
  }
  return {devices.begin(), devices.end()};
}

absl::Status CheckWindow(absl::string_view what, uint64_t size, uint64_t smallest) {
  if (size >= smallest) return absl::OkStatus();
  return Error(Reason::kDomainUnsuitable, "the domain's ", what, " is ", size / kGiB,
               " GiB and the devices' BARs need ", smallest / kGiB, " GiB; raise it or remove it");
}

// The range that QEMU reports to the guest's kernel. Returns its size.
absl::StatusOr<uint64_t> SetHole(DomainEdit& edit, uint64_t window, uint64_t smallest) {
  const pugi::xml_node devices = edit.domain.child("devices");
  pugi::xml_node root = devices.find_child_by_attribute("controller", "model", "pcie-root");
  if (!root) {
    root = AppendElement(devices, "controller",
                         {{"type", "pci"}, {"index", 0}, {"model", "pcie-root"}});
  }
  if (edit.earlier.settings.contains(kHoleSetting)) RemoveChildren(root, "pcihole64");
  if (const pugi::xml_node hole = root.child("pcihole64")) {
    ASSIGN_OR_RETURN(const uint64_t size, ReadSize(hole));
    RETURN_IF_ERROR(CheckWindow("<pcihole64>", size, smallest));
    return size;
  }
  AppendElement(root, "pcihole64", {{"unit", "KiB"}}).text() = absl::StrCat(window / kKiB).c_str();
  edit.current.settings.insert(kHoleSetting);
  return window;
}

pugi::xml_node AddCommandLine(pugi::xml_node domain) {
  const bool prefix_is_free =
      !domain.attribute("xmlns:qemu") || AttributeIs(domain, "xmlns:qemu", kQemuNamespace);
  if (prefix_is_free) SetAttributes(domain, {{"xmlns:qemu", kQemuNamespace}});
  const pugi::xml_node command_line = AppendElement(domain, "qemu:commandline");
  if (!prefix_is_free) SetAttributes(command_line, {{"xmlns:qemu", kQemuNamespace}});
  return command_line;
}

void AddArgument(pugi::xml_node command_line, absl::string_view value) {
  const std::string name =
      absl::StrCat(absl::StripSuffix(command_line.name(), "commandline"), "arg");
  // libvirt's schema wants arguments before variables.
  const auto variables = ChildrenInNamespace(command_line, kQemuNamespace, "env");
  SetAttributes(variables.empty() ? AppendElement(command_line, name)
                                  : InsertElementBefore(variables.front(), name),
                {{"value", value}});
}

void RemoveFirmwareWindow(pugi::xml_node command_line) {
  pugi::xml_node previous;
  for (const pugi::xml_node argument : ChildrenInNamespace(command_line, kQemuNamespace, "arg")) {
    if (!absl::StrContains(argument.attribute("value").value(), kWindowName)) {
      previous = argument;
      continue;
    }
    if (AttributeIs(previous, "value", "-fw_cfg")) RemoveElement(previous);
    RemoveElement(argument);
    previous = {};
  }
}

// The range in which OVMF places BARs. libvirt's own <sysinfo type='fwcfg'> refuses its name.
// Returns its size, or 0 if the domain does not boot with UEFI.
absl::StatusOr<uint64_t> SetFirmwareWindow(DomainEdit& edit, uint64_t window, uint64_t smallest) {
  const bool added_earlier = edit.earlier.settings.contains(kWindowSetting);
  const auto command_lines = ChildrenInNamespace(edit.domain, kQemuNamespace, "commandline");
  for (const pugi::xml_node command_line : command_lines) {
    if (added_earlier) RemoveFirmwareWindow(command_line);
    for (const pugi::xml_node argument : ChildrenInNamespace(command_line, kQemuNamespace, "arg")) {
      const absl::string_view value = argument.attribute("value").value();
      if (!absl::StrContains(value, kWindowName)) continue;
      constexpr absl::string_view kKey = "string=";
      const size_t key = value.find(kKey);
      // It may come from a file, which cannot be read here.
      if (key == value.npos) return window;
      const absl::string_view rest = value.substr(key + kKey.size());
      ASSIGN_OR_RETURN(const uint64_t size,
                       ReadSize(rest.substr(0, rest.find(',')), "MiB", kWindowName));
      RETURN_IF_ERROR(CheckWindow(kWindowName, size, smallest));
      return size;
    }
  }

  const pugi::xml_node os = edit.domain.child("os");
  if (!AttributeIs(os, "firmware", "efi") && !os.child("loader")) {
    if (added_earlier && !command_lines.empty()) RemoveIfEmpty(command_lines.front());
    return 0;
  }
  const pugi::xml_node command_line =
      command_lines.empty() ? AddCommandLine(edit.domain) : command_lines.front();
  AddArgument(command_line, "-fw_cfg");
  AddArgument(command_line, absl::StrCat("name=", kWindowName, ",string=", window / kMiB));
  edit.current.settings.insert(kWindowSetting);
  return window;
}

// OVMF uses at most 40 address bits on a CPU without 1 GiB pages, and then hangs on a large window.
// Host CPUs have them; QEMU's default model and several named ones do not.
absl::Status RequireGigabytePages(pugi::xml_node cpu) {
  if (const pugi::xml_node feature = cpu.find_child_by_attribute("feature", "name", "pdpe1gb")) {
    if (!AttributeIs(feature, "policy", "disable") && !AttributeIs(feature, "policy", "forbid")) {
      return absl::OkStatus();
    }
    return Error(Reason::kDomainUnsuitable,
                 "the domain's CPU turns pdpe1gb off, and without it UEFI firmware cannot map "
                 "large BARs; remove that <feature>");
  }
  if (cpu.attribute("mode") && !AttributeIs(cpu, "mode", "custom")) return absl::OkStatus();
  if (!cpu.child("model")) {
    // A feature needs a model. This is what libvirt would fill in.
    if (!cpu.attribute("check")) SetAttributes(cpu, {{"check", "none"}});
    AppendElement(cpu, "model").text() = "qemu64";
  }
  AppendElement(cpu, "feature", {{"policy", "require"}, {"name", "pdpe1gb"}});
  return absl::OkStatus();
}

absl::Status SetAddressBits(DomainEdit& edit, int bits) {
  if (bits > kMaxAddressBits) {
    return Error(Reason::kDomainUnsuitable, "the domain's memory and 64-bit window need ", bits,
                 " address bits and x86-64 has ", kMaxAddressBits, "; make them smaller");
  }
  const pugi::xml_node cpu = edit.Section("cpu");
  const bool added_earlier = edit.earlier.settings.contains(kBitsSetting);
  pugi::xml_node setting = cpu.child("maxphysaddr");
  if (setting && !added_earlier) {
    for (const char* name : {"bits", "limit"}) {
      const pugi::xml_attribute given = setting.attribute(name);
      if (given && given.as_int() < bits) {
        return Error(Reason::kDomainUnsuitable, "the domain's <maxphysaddr> allows ",
                     Quote(given.value()), " address bits and its memory and BARs need ", bits,
                     "; raise it or remove it");
      }
    }
    return absl::OkStatus();
  }
  if (!setting) setting = AppendElement(cpu, "maxphysaddr");
  setting.remove_attributes();
  if (AttributeIs(cpu, "mode", "host-passthrough")) {
    SetAttributes(setting, {{"mode", "passthrough"}});
  } else {
    SetAttributes(setting, {{"mode", "emulate"}, {"bits", bits}});
  }
  edit.current.settings.insert(kBitsSetting);
  return absl::OkStatus();
}

}  // namespace

void RemoveAddressSpace(pugi::xml_node domain, const MergeRecord& earlier) {
  if (earlier.settings.contains(kBitsSetting)) RemoveChildren(domain.child("cpu"), "maxphysaddr");
  if (earlier.settings.contains(kHoleSetting)) {
    RemoveChildren(
        domain.child("devices").find_child_by_attribute("controller", "model", "pcie-root"),
        "pcihole64");
  }
  if (!earlier.settings.contains(kWindowSetting)) return;
  for (const pugi::xml_node command_line :
       ChildrenInNamespace(domain, kQemuNamespace, "commandline")) {
    RemoveFirmwareWindow(command_line);
    RemoveIfEmpty(command_line);
  }
}

absl::Status SizeAddressSpace(DomainEdit& edit) {
  ASSIGN_OR_RETURN(uint64_t memory, MemoryOf(edit.domain));
  if (const pugi::xml_node maximum = edit.domain.child("maxMemory")) {
    // QEMU reserves the hot-plug range, with 1 GiB for the alignment of each slot.
    ASSIGN_OR_RETURN(const uint64_t size, ReadSize(maximum));
    memory =
        std::min(std::max(memory, size) + maximum.attribute("slots").as_uint() * kGiB, kMaxSize);
  }
  const std::vector<const Device*> devices = AllPassedDevices(edit);
  const uint64_t window = WindowFor(devices);
  const uint64_t smallest = SmallestWindow(devices);
  ASSIGN_OR_RETURN(const uint64_t hole, SetHole(edit, window, smallest));
  ASSIGN_OR_RETURN(const uint64_t firmware_window, SetFirmwareWindow(edit, window, smallest));
  if (firmware_window > 0) RETURN_IF_ERROR(RequireGigabytePages(edit.Section("cpu")));
  return SetAddressBits(edit, AddressBits(memory, std::max({hole, firmware_window, kGiB})));
}

}  // namespace gpupart::guest
