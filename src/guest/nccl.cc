#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <sstream>

#include "guest_files.h"
#include "xml.h"

namespace gpupart {
namespace guest {
namespace {

constexpr uint32_t kBridgeClass = 0x060400;

pugi::xml_node AddPci(pugi::xml_node parent, const PciAddress& address, uint32_t class_code) {
  return SetAttributes(
      parent.append_child("pci"),
      {{"busid", address.ToString()}, {"class", absl::StrFormat("0x%06x", class_code)}});
}

// An unknown link is written as NCCL writes one, which makes it use its default.
void SetLink(pugi::xml_node pci, Link link) {
  SetAttributes(pci, {{"link_speed",
                       link.width == 0 ? "" : absl::StrFormat("%.1f GT/s PCIe", link.speed_gts)},
                      {"link_width", link.width}});
}

}  // namespace

// NCCL reads whatever is left out from the guest's sysfs. That is right for the CPUs and for passed
// devices, but an emulated switch reports 2.5 GT/s x1, so a switch always gets a link.
std::string NcclTopology(const Layout& layout) {
  pugi::xml_document document;
  // AMD's RCCL reads the same file, and each of the two refuses the other's version.
  const bool for_rccl = std::ranges::any_of(layout.endpoints, [](const Endpoint& endpoint) {
    return endpoint.host->kind == DeviceKind::kGpu && endpoint.host->vendor_id == kVendorAmd;
  });
  pugi::xml_node system =
      SetAttributes(document.append_child("system"), {{"version", for_rccl ? 2 : 1}});
  std::map<int, pugi::xml_node> cpus;
  std::map<size_t, pugi::xml_node> switches;
  for (const Endpoint& endpoint : layout.endpoints) {
    const Device& device = *endpoint.host;
    if (device.kind != DeviceKind::kGpu && device.kind != DeviceKind::kNic) continue;
    const int cell = layout.bridges[endpoint.parent].cell.value_or(-1);
    if (!cpus[cell]) cpus[cell] = SetAttributes(system.append_child("cpu"), {{"numaid", cell}});
    pugi::xml_node parent = cpus[cell];
    for (const size_t index : layout.PathTo(endpoint)) {
      const Bridge& bridge = layout.bridges[index];
      if (bridge.kind != BridgeKind::kUpstreamPort) continue;
      if (!switches.contains(index)) {
        switches[index] = AddPci(parent, bridge.address, kBridgeClass);
        SetLink(switches[index], bridge.link.width > 0 ? bridge.link : endpoint.link);
      }
      parent = switches[index];
    }
    const pugi::xml_node pci = AddPci(parent, endpoint.address, device.class_code);
    if (endpoint.link.width > 0) SetLink(pci, endpoint.link);
  }
  std::ostringstream out;
  document.save(out, "  ", pugi::format_indent | pugi::format_no_declaration);
  // NCCL has its own minimal parser, so tags end exactly as in the files that it writes.
  return absl::StrReplaceAll(out.str(), {{" />", "/>"}});
}

}  // namespace guest

absl::StatusOr<std::string> RenderNcclTopology(const Guest& guest, absl::string_view domain_xml) {
  ASSIGN_OR_RETURN(const guest::Layout layout, guest::LayoutInGuest(guest, domain_xml));
  return guest::NcclTopology(layout);
}

}  // namespace gpupart
