#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <bit>

#include "domain_command_line.h"
#include "domain_edit.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "sizing.h"
#include "xml.h"

namespace gpupart::guest {
namespace {

// libvirt's own <sysinfo type='fwcfg'> refuses this name.
constexpr absl::string_view kWindowName = "opt/ovmf/X-PciMmio64Mb";
constexpr char kBitsSetting[] = "maxphysaddr";
constexpr char kHoleSetting[] = "pcihole64";
constexpr char kWindowSetting[] = "fw_cfg";
// What QEMU gives a CPU by default, and the most that OVMF uses of a CPU without 1 GiB pages.
constexpr int kPlainBits = 40;

// A number that the domain's owner has set, and where.
struct Given {
  uint64_t value = 0;
  std::string where;
};
using MaybeGiven = std::optional<Given>;

pugi::xml_node RootController(pugi::xml_node domain) {
  return domain.child("devices").find_child_by_attribute("controller", "model", "pcie-root");
}

// The caller's own host devices need room too.
std::vector<const Device*> AllPassedDevices(const DomainEdit& edit, const QemuCommandLine& line) {
  std::set<std::string> sources = HostDevicesOn(line);
  for (const auto& [source, element] : HostDevicesOf(edit.domain)) sources.insert(source);
  std::set<const Device*> devices(edit.devices.begin(), edit.devices.end());
  for (const std::string& source : sources) {
    const absl::StatusOr<PciAddress> address = PciAddress::Parse(source);
    if (!address.ok() || edit.current.devices.contains(source)) continue;
    if (const Device* device = edit.guest.topology.Find(*address)) devices.insert(device);
  }
  return {devices.begin(), devices.end()};
}

// QEMU reserves the hot-plug range, with 1 GiB for the alignment of each slot.
absl::StatusOr<uint64_t> ReservedForMemory(pugi::xml_node domain, const QemuCommandLine& line) {
  ASSIGN_OR_RETURN(uint64_t memory, MemoryOf(domain));
  uint64_t slots = 0;
  if (const pugi::xml_node maximum = domain.child("maxMemory")) {
    ASSIGN_OR_RETURN(const uint64_t size, ReadSize(maximum));
    memory = std::max(memory, size);
    slots = maximum.attribute("slots").as_uint();
  }
  if (const QemuOption* option = line.Last("-m")) {
    for (const std::string& text : {option->head, option->Get("size"), option->Get("maxmem")}) {
      ASSIGN_OR_RETURN(const uint64_t size, ReadQemuSize(text.empty() ? "0" : text, kMiB, "-m"));
      memory = std::max(memory, size);
    }
    slots = ParseNumber(option->Get("slots")).value_or(slots);
  }
  return std::min(memory + std::min(slots, kMaxSize / kGiB) * kGiB, kMaxSize);
}

absl::StatusOr<MaybeGiven> GivenHole(pugi::xml_node domain, const QemuCommandLine& line) {
  if (const std::optional<std::string> text = line.Global("pci-hole64-size")) {
    constexpr char kWhere[] = "pci-hole64-size in <qemu:commandline>";
    ASSIGN_OR_RETURN(const uint64_t size, ReadQemuSize(*text, 1, kWhere));
    return Given{size, kWhere};
  }
  const pugi::xml_node hole = RootController(domain).child("pcihole64");
  if (!hole) return MaybeGiven();
  ASSIGN_OR_RETURN(const uint64_t size, ReadSize(hole));
  return Given{size, "<pcihole64>"};
}

// One that comes from a file cannot be read here, and is taken to be `assumed`.
absl::StatusOr<MaybeGiven> GivenWindow(const QemuCommandLine& line, uint64_t assumed) {
  for (const QemuOption& option : line.options) {
    if (option.flag != "-fw_cfg" || !option.Mentions(kWindowName)) continue;
    Given window{assumed, std::string(kWindowName)};
    if (option.values.contains("string")) {
      ASSIGN_OR_RETURN(window.value, ReadSize(option.Get("string"), "MiB", kWindowName));
    }
    return window;
  }
  return MaybeGiven();
}

// Nothing if they are gpupart's to set. A CPU that takes the host's bits has no known limit.
MaybeGiven GivenBits(pugi::xml_node domain, const QemuCommandLine& line) {
  MaybeGiven bits;
  const auto limit = [&](absl::string_view text, const char* where) {
    // To QEMU, 0 means no limit.
    uint64_t value = ParseNumber(text, 0).value_or(0);
    if (value == 0) value = kMaxAddressBits;
    if (!bits || value < bits->value) bits = {value, where};
  };
  if (const QemuOption* cpu = line.Last("-cpu")) {
    constexpr char kWhere[] = "-cpu in <qemu:commandline>";
    const bool of_host =
        cpu->IsOn("host-phys-bits").value_or(cpu->head == "host" || cpu->head == "max");
    const std::string given = cpu->Get(of_host ? "host-phys-bits-limit" : "phys-bits");
    const bool by_global = line.Global("phys-bits") || line.Global("host-phys-bits");
    limit(given.empty() && !of_host && !by_global ? absl::StrCat(kPlainBits) : given, kWhere);
    if (AttributeIs(domain, "type", "qemu")) limit(cpu->Get("phys-bits"), kWhere);
  } else if (const pugi::xml_node setting = domain.child("cpu").child("maxphysaddr")) {
    for (const char* name : {"bits", "limit"})
      limit(setting.attribute(name).value(), "<maxphysaddr>");
  }
  for (const char* property : {"phys-bits", "host-phys-bits-limit"}) {
    if (const auto text = line.Global(property)) limit(*text, "-global in <qemu:commandline>");
  }
  return bits;
}

absl::Status CheckWindow(const MaybeGiven& window, uint64_t smallest) {
  if (!window || window->value >= smallest) return absl::OkStatus();
  return Error(Reason::kDomainUnsuitable, "the domain's ", window->where, " is ",
               window->value / kGiB, " GiB and the devices' BARs need ", smallest / kGiB,
               " GiB; raise it or remove it");
}

bool BootsWithUefi(pugi::xml_node domain, const QemuCommandLine& line) {
  const pugi::xml_node os = domain.child("os");
  return AttributeIs(os, "firmware", "efi") || os.child("loader") ||
         line.Last("-bios") != nullptr || line.Last("-pflash") != nullptr ||
         line.Mentions("pflash");
}

// Under KVM the guest's CPU has the host's maker, whose PCIe ports these are.
bool CpuMayBeAmd(const DomainEdit& edit) {
  return !AttributeIs(edit.domain, "type", "kvm") ||
         std::ranges::none_of(edit.guest.topology.devices(), [](const Device& device) {
           return device.kind == DeviceKind::kBridge && !device.parent &&
                  device.vendor_id == kVendorIntel;
         });
}

void AddHole(DomainEdit& edit, uint64_t size) {
  pugi::xml_node root = RootController(edit.domain);
  if (!root) {
    root = AppendElement(edit.domain.child("devices"), "controller",
                         {{"type", "pci"}, {"index", 0}, {"model", "pcie-root"}});
  }
  AppendElement(root, "pcihole64", {{"unit", "KiB"}}).text() = absl::StrCat(size / kKiB).c_str();
  edit.current.settings.insert(kHoleSetting);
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

void AddFirmwareWindow(DomainEdit& edit, uint64_t size) {
  const auto lists = ChildrenInNamespace(edit.domain, kQemuNamespace, "commandline");
  const pugi::xml_node list =
      lists.empty() ? AddQemuElement(edit.domain, "commandline") : lists.front();
  AddArgument(list, "-fw_cfg");
  AddArgument(list, absl::StrCat("name=", kWindowName, ",string=", size / kMiB));
  edit.current.settings.insert(kWindowSetting);
}

void AddAddressBits(DomainEdit& edit, int bits) {
  const pugi::xml_node cpu = edit.Section("cpu");
  const pugi::xml_node setting = AppendElement(cpu, "maxphysaddr");
  if (AttributeIs(cpu, "mode", "host-passthrough")) {
    SetAttributes(setting, {{"mode", "passthrough"}});
  } else {
    SetAttributes(setting, {{"mode", "emulate"}, {"bits", bits}});
  }
  edit.current.settings.insert(kBitsSetting);
}

// Without them OVMF hangs on a window above kPlainBits. Host CPUs have them; QEMU's default model
// and several named ones do not.
absl::Status RequireGigabytePages(DomainEdit& edit, const QemuCommandLine& line) {
  constexpr char kWhy[] = "pdpe1gb, and without it UEFI firmware cannot map large BARs; ";
  if (const QemuOption* given = line.Last("-cpu")) {
    if (given->IsOn("pdpe1gb").value_or(given->head == "host" || given->head == "max")) {
      return absl::OkStatus();
    }
    return Error(Reason::kDomainUnsuitable, "the domain's -cpu in <qemu:commandline> lacks ", kWhy,
                 "add pdpe1gb=on to it");
  }
  const pugi::xml_node cpu = edit.Section("cpu");
  if (const pugi::xml_node feature = cpu.find_child_by_attribute("feature", "name", "pdpe1gb")) {
    if (!AttributeIs(feature, "policy", "disable") && !AttributeIs(feature, "policy", "forbid")) {
      return absl::OkStatus();
    }
    return Error(Reason::kDomainUnsuitable, "the domain's CPU turns off ", kWhy,
                 "remove that <feature>");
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

absl::Status TooFewBits(const MaybeGiven& given, int roomy, int tight) {
  if (!given || tight > kMaxAddressBits) {
    return Error(Reason::kDomainUnsuitable, "the domain's memory and 64-bit window need ", tight,
                 " address bits and x86-64 has ", kMaxAddressBits, "; make them smaller");
  }
  return Error(Reason::kDomainUnsuitable, "the domain's ", given->where, " allows ", given->value,
               " address bits and its memory and BARs need ", roomy,
               tight < roomy ? absl::StrCat(", or ", tight, " with no room to spare") : "",
               "; raise it or remove it");
}

// Their containers stay, so that what is added again lands where it was.
void RemoveSettings(pugi::xml_node domain, const MergeRecord& earlier) {
  if (earlier.settings.contains(kBitsSetting)) RemoveChildren(domain.child("cpu"), "maxphysaddr");
  if (earlier.settings.contains(kHoleSetting)) RemoveChildren(RootController(domain), "pcihole64");
  if (!earlier.settings.contains(kWindowSetting)) return;
  for (const pugi::xml_node list : ChildrenInNamespace(domain, kQemuNamespace, "commandline")) {
    RemoveFirmwareWindow(list);
  }
}

void RemoveEmptiedCommandLines(pugi::xml_node domain, const MergeRecord& earlier) {
  if (!earlier.settings.contains(kWindowSetting)) return;
  for (const pugi::xml_node list : ChildrenInNamespace(domain, kQemuNamespace, "commandline")) {
    RemoveIfEmpty(list);
  }
}

}  // namespace

void RemoveAddressSpace(pugi::xml_node domain, const MergeRecord& earlier) {
  RemoveSettings(domain, earlier);
  RemoveEmptiedCommandLines(domain, earlier);
}

absl::Status SizeAddressSpace(DomainEdit& edit) {
  RemoveSettings(edit.domain, edit.earlier);
  const QemuCommandLine line(edit.domain);
  const std::vector<const Device*> devices = AllPassedDevices(edit, line);
  const uint64_t smallest = SmallestWindow(devices);
  uint64_t size = WindowFor(devices);
  ASSIGN_OR_RETURN(const uint64_t memory, ReservedForMemory(edit.domain, line));
  ASSIGN_OR_RETURN(const MaybeGiven hole, GivenHole(edit.domain, line));
  ASSIGN_OR_RETURN(const MaybeGiven window, GivenWindow(line, size));
  const MaybeGiven bits = GivenBits(edit.domain, line);
  RETURN_IF_ERROR(CheckWindow(hole, smallest));
  RETURN_IF_ERROR(CheckWindow(window, smallest));

  // What is added stays within the sizes and the address bits that the owner has set.
  const uint64_t least = std::max(smallest, kDefaultWindow);
  for (const MaybeGiven& given : {hole, window}) {
    if (given) size = std::min(size, std::max(given->value / kGiB * kGiB, least));
  }
  const auto space = [&] {
    return AddressSpace{memory, window ? window->value : size, hole ? hole->value : size,
                        !bits || CpuMayBeAmd(edit)};
  };
  const int roomy = space().BitsNeeded();
  const auto limit = static_cast<int>(bits ? bits->value : kMaxAddressBits);
  while (space().BitsNeeded() > limit && size > least) {
    size = std::max(std::bit_floor(size - 1), least);
  }
  if (space().BitsNeeded() > limit) return TooFewBits(bits, roomy, space().BitsNeeded());

  const bool uefi = window || BootsWithUefi(edit.domain, line);
  if (!hole) AddHole(edit, size);
  if (uefi && !window) AddFirmwareWindow(edit, size);
  if (uefi && space().BitsNeeded() > kPlainBits) RETURN_IF_ERROR(RequireGigabytePages(edit, line));
  if (!bits) AddAddressBits(edit, space().BitsToGive());
  RemoveEmptiedCommandLines(edit.domain, edit.earlier);
  return absl::OkStatus();
}

}  // namespace gpupart::guest
