#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/substitute.h>

#include <algorithm>

#include "characters.h"
#include "domain_edit.h"
#include "gpupart/base/text.h"
#include "gpupart/guest/mirror.h"

namespace gpupart {
namespace guest {
namespace {

// Secure Boot is off because it would refuse a GPU driver that is built in the guest.
constexpr char kExampleDomain[] = R"(<domain type='kvm'>
  <name>$0</name>
  <memory unit='MiB'>$1</memory>
  <vcpu>$2</vcpu>
  <os firmware='efi'>
    <type arch='x86_64' machine='q35'>hvm</type>
    <firmware>
      <feature enabled='no' name='secure-boot'/>
    </firmware>
  </os>
  <features>
    <acpi/>
    <apic/>
  </features>
  <cpu mode='host-passthrough'>
    <topology sockets='$3' cores='$4' threads='$5'/>
  </cpu>
  <devices>
    <disk type='file' device='disk'>
      <driver name='qemu' type='qcow2'/>
      <source file='/var/lib/libvirt/images/$0.qcow2'/>
      <target dev='vda' bus='virtio'/>
    </disk>
    <interface type='network'>
      <source network='default'/>
      <model type='virtio'/>
    </interface>
    <console type='pty'/>
    <memballoon model='none'/>
  </devices>
</domain>
)";

absl::StatusOr<pugi::xml_node> MakeExample(const DomainEdit& edit, pugi::xml_document& document) {
  ASSIGN_OR_RETURN(const VmSize size, SizeFor(edit.guest.shape, edit.devices));
  ASSIGN_OR_RETURN(const pugi::xml_node domain,
                   ParseDomain(absl::Substitute(kExampleDomain, VmName(edit.guest.allocation_id),
                                                size.memory / kMiB, size.vcpus, size.sockets,
                                                size.cores(), size.threads),
                               document));
  if (size.huge_page != 0) {
    const pugi::xml_node backing = InsertElementBefore(domain.child("vcpu"), "memoryBacking");
    AppendElement(AppendElement(backing, "hugepages"), "page",
                  {{"size", size.huge_page / kMiB}, {"unit", "MiB"}});
  }
  if (size.NeedsInterruptRemapping()) {
    AppendElement(domain.child("features"), "ioapic", {{"driver", "qemu"}});
    AppendElement(AppendElement(domain.child("devices"), "iommu", {{"model", "intel"}}), "driver",
                  {{"intremap", "on"}, {"eim", "on"}, {"caching_mode", "on"}, {"aw_bits", 48}});
  }
  return domain;
}

absl::Status CheckCommandLine(const QemuCommandLine& line) {
  for (const QemuOption* iommu : line.Devices("intel-iommu")) {
    if (iommu->IsOn("caching-mode").value_or(line.Global("caching-mode").has_value())) continue;
    return Error(Reason::kDomainUnsuitable,
                 "the emulated IOMMU in the domain's <qemu:commandline> cannot serve passed "
                 "devices without caching mode; add caching-mode=on to it");
  }
  if (std::ranges::any_of(line.options, [](const QemuOption& option) {
        return option.flag == "-no-acpi" ||
               (option.flag == "-machine" && !option.IsOn("acpi").value_or(true));
      })) {
    return Error(Reason::kDomainUnsuitable,
                 "the domain's <qemu:commandline> turns ACPI off, and a guest finds the devices "
                 "only through that; remove the argument");
  }
  return absl::OkStatus();
}

absl::Status CheckPlatform(pugi::xml_node domain) {
  if (!AttributeIs(domain, "type", "kvm") && !AttributeIs(domain, "type", "qemu")) {
    return Error(Reason::kDomainUnsuitable, "the domain's type is ",
                 Quote(domain.attribute("type").value()),
                 ", and only QEMU has PCIe expanders; use <domain type='kvm'>");
  }
  const pugi::xml_node type = domain.child("os").child("type");
  if (type.attribute("arch") && !AttributeIs(type, "arch", "x86_64")) {
    return Error(Reason::kDomainUnsuitable, "the domain's architecture is ",
                 Quote(type.attribute("arch").value()),
                 ", and the PCIe layout is for x86_64; use arch='x86_64' machine='q35'");
  }
  const absl::string_view machine = type.attribute("machine").value();
  if (!absl::StrContains(machine, "q35")) {
    return Error(Reason::kDomainUnsuitable, "the domain's machine type is ",
                 machine.empty() ? "the default, i440fx" : Quote(machine),
                 ", which has no PCI Express; set machine='q35' in <os><type>");
  }
  const pugi::xml_node iommu = domain.child("devices").child("iommu");
  if (AttributeIs(iommu, "model", "intel") &&
      !AttributeIs(iommu.child("driver"), "caching_mode", "on")) {
    return Error(Reason::kDomainUnsuitable,
                 "the domain's emulated IOMMU cannot serve passed devices without caching mode; "
                 "add <driver caching_mode='on'/> to <iommu>");
  }
  return CheckCommandLine(QemuCommandLine(domain));
}

// A guest learns of expanders and NUMA cells only through ACPI.
void RequireAcpi(const DomainEdit& edit) {
  const pugi::xml_node features = edit.Section("features");
  if (!features.child("acpi")) AppendElement(features, "acpi");
}

absl::StatusOr<std::vector<PciAddress>> PassedFunctions(const Topology& topology,
                                                        pugi::xml_node domain) {
  std::vector<PciAddress> functions;
  for (const auto& [source, element] : HostDevicesOf(domain)) {
    const absl::StatusOr<PciAddress> address = PciAddress::Parse(source);
    if (!address.ok()) continue;
    if (topology.Find(*address) == nullptr) {
      return Error(Reason::kUnknownDevice, "the domain passes ", source,
                   ", which is not in /sys/bus/pci/devices; run this on the VM's host, where it "
                   "can read the host's /sys");
    }
    functions.push_back(*address);
  }
  return functions;
}

// 0 if libvirt has no such unit.
uint64_t BytesPerUnit(absl::string_view spelling) {
  const std::string unit = absl::AsciiStrToLower(spelling.empty() ? "k" : spelling);
  if (unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const size_t power = absl::string_view("kmgtpe").find(unit[0]);
  const std::string suffix = unit.substr(1);
  if (power == std::string::npos || !(suffix.empty() || suffix == "ib" || suffix == "b")) return 0;
  uint64_t bytes = 1;
  for (size_t i = 0; i <= power; ++i) bytes *= suffix == "b" ? 1000 : 1024;
  return bytes;
}

}  // namespace

absl::StatusOr<pugi::xml_node> ParseDomain(absl::string_view text, pugi::xml_document& document) {
  RETURN_IF_ERROR(ParseXml(text, document));
  const pugi::xml_node domain = document.document_element();
  if (absl::string_view(domain.name()) != "domain") {
    return Error(Reason::kInvalidRequest, "the XML's root element is ", Quote(domain.name()),
                 "; pass a libvirt <domain>, as `virsh dumpxml --inactive` prints it");
  }
  return domain;
}

pugi::xml_node DomainEdit::Section(const char* name) const {
  const pugi::xml_node section = domain.child(name);
  return section ? section : InsertElementBefore(domain.child("devices"), name);
}

absl::StatusOr<uint64_t> ReadSize(absl::string_view number, absl::string_view unit,
                                  absl::string_view what) {
  const std::optional<uint64_t> count = ParseNumber(number);
  const uint64_t scale = BytesPerUnit(unit);
  if (!count || scale == 0 || *count > kMaxSize / scale) {
    return Error(Reason::kDomainUnsuitable, "the domain's ", what, " is ", Quote(number),
                 unit.empty() ? "" : " in unit " + Quote(unit),
                 "; give a whole number of KiB, MiB or GiB, up to 4 PiB");
  }
  return *count * scale;
}

absl::StatusOr<uint64_t> ReadSize(pugi::xml_node element) {
  return ReadSize(element.text().get(), element.attribute("unit").value(),
                  absl::StrCat("<", element.name(), ">"));
}

absl::StatusOr<uint64_t> MemoryOf(pugi::xml_node domain) {
  if (const pugi::xml_node memory = domain.child("memory")) return ReadSize(memory);
  uint64_t total = 0;
  for (const pugi::xml_node cell : domain.child("cpu").child("numa").children("cell")) {
    ASSIGN_OR_RETURN(const uint64_t size, ReadSize(cell.attribute("memory").value(),
                                                   cell.attribute("unit").value(), "cell memory"));
    total = std::min(total + size, kMaxSize);
  }
  if (total > 0) return total;
  return Error(Reason::kDomainUnsuitable,
               "the domain has no memory; add, for example, <memory unit='GiB'>64</memory>");
}

absl::StatusOr<MergedDomain> MergeDomain(const Guest& guest, absl::string_view domain_xml) {
  DomainEdit edit{.guest = guest,
                  .current = {.devices = PassedDevices(guest), .options = guest.options}};
  ASSIGN_OR_RETURN(edit.devices, DevicesOf(guest));
  pugi::xml_document document;
  ASSIGN_OR_RETURN(edit.domain, domain_xml.empty() ? MakeExample(edit, document)
                                                   : ParseDomain(domain_xml, document));
  RETURN_IF_ERROR(CheckPlatform(edit.domain));

  if (!edit.domain.child("devices")) AppendElement(edit.domain, "devices");
  const pugi::xml_node metadata = edit.Section("metadata");
  edit.earlier = TakeRecord(edit.domain);
  RequireAcpi(edit);

  RETURN_IF_ERROR(RemoveEarlierDevices(edit.domain, edit.earlier, edit.current.devices));
  RemoveExtras(edit.domain, edit.earlier);
  ASSIGN_OR_RETURN(const auto cell_of_node, PlaceOnNumaNodes(edit));
  RETURN_IF_ERROR(SizeAddressSpace(edit));
  if (guest.HasAgent()) AddAgentChannel(edit);
  ASSIGN_OR_RETURN(Layout layout, AddDevices(edit, cell_of_node));
  AddCliques(edit, layout);
  AddBootFiles(edit, layout);
  WriteRecord(guest, edit.current, metadata);

  std::string xml = SerializeXml(document);
  if (xml.size() > kMaxDomainXmlBytes) {
    return Error(Reason::kInvalidRequest, "with the devices the domain XML would have ", xml.size(),
                 " bytes and the limit is ", kMaxDomainXmlBytes, "; shorten the domain");
  }
  return MergedDomain{std::move(xml), std::move(layout)};
}

absl::Status CheckLibvirt(const Guest& guest) {
  if (guest.options.iommufd && std::ranges::any_of(PassedDevices(guest), IsMediated)) {
    return Error(Reason::kUnsupported,
                 "libvirt has no setting that passes a mediated device through iommufd; use VFIO's "
                 "group nodes, or run QEMU without libvirt");
  }
  if (!guest.libvirt_version) return absl::OkStatus();
  const auto too_old = [&](uint64_t needed, const std::string& for_what, const char* otherwise) {
    return Error(Reason::kUnsupported, "this host's libvirt is ",
                 LibvirtVersionText(*guest.libvirt_version), ", and cannot start a domain ",
                 for_what, "; install ", LibvirtVersionText(needed), " or later, or ", otherwise);
  };
  if (guest.options.iommufd && *guest.libvirt_version < kLibvirtWithIommufd) {
    return too_old(kLibvirtWithIommufd, "that uses iommufd", "use VFIO's group nodes");
  }
  if (!guest.variant_drivers.empty() && *guest.libvirt_version < kLibvirtWithVariantDrivers) {
    const auto& [address, driver] = *guest.variant_drivers.begin();
    return too_old(kLibvirtWithVariantDrivers,
                   absl::StrCat("with ", address.ToString(), ", which is on the driver ", driver),
                   "run QEMU without libvirt");
  }
  return absl::OkStatus();
}

}  // namespace guest

std::string LibvirtVersionText(uint64_t version) {
  return absl::StrCat(version / 1'000'000, ".", version / 1000 % 1000);
}

absl::StatusOr<std::string> RenderLibvirt(const Guest& guest, absl::string_view domain_xml) {
  RETURN_IF_ERROR(guest::CheckLibvirt(guest));
  ASSIGN_OR_RETURN(guest::MergedDomain merged, guest::MergeDomain(guest, domain_xml));
  return std::move(merged.xml);
}

absl::StatusOr<std::string> MirrorHostTree(const Topology& topology, absl::string_view domain_xml) {
  pugi::xml_document document;
  ASSIGN_OR_RETURN(const pugi::xml_node domain, guest::ParseDomain(domain_xml, document));
  Guest passed{.topology = topology};
  ASSIGN_OR_RETURN(passed.functions, guest::PassedFunctions(topology, domain));
  if (std::ranges::none_of(passed.functions, [&](const PciAddress& address) {
        return Classify(topology.At(address)) == DeviceKind::kGpu;
      })) {
    return std::string(domain_xml);
  }
  RETURN_IF_ERROR(guest::CheckPlatform(domain));

  guest::DomainEdit edit{
      .guest = passed, .domain = domain, .current = {.devices = PassedDevices(passed)}};
  ASSIGN_OR_RETURN(edit.devices, guest::DevicesOf(passed));
  guest::RequireAcpi(edit);
  RETURN_IF_ERROR(guest::RemoveEarlierDevices(domain, {}, {}));
  guest::RemoveExtras(domain, {});
  RETURN_IF_ERROR(guest::RemoveExpandersOf(domain, edit.current.devices));
  ASSIGN_OR_RETURN(const auto cell_of_node, guest::FindCellsOfNodes(edit));
  RETURN_IF_ERROR(guest::SizeAddressSpace(edit));
  ASSIGN_OR_RETURN(const guest::Layout layout, guest::AddDevices(edit, cell_of_node));
  guest::AddBootFiles(edit, layout);
  return guest::SerializeXml(document);
}

}  // namespace gpupart
