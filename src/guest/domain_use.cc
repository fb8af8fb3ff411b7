#include "gpupart/guest/domain_use.h"

#include <absl/strings/ascii.h>

#include <sstream>

#include "domain_edit.h"
#include "domain_placement.h"

namespace gpupart {
namespace {

std::string TextOf(pugi::xml_node element) {
  std::ostringstream out;
  element.print(out, "", pugi::format_raw);
  return out.str();
}

}  // namespace

absl::StatusOr<DomainUse> ReadDomainUse(absl::string_view domain_xml) {
  pugi::xml_document document;
  const pugi::xml_parse_result parsed = document.load_buffer(domain_xml.data(), domain_xml.size());
  const pugi::xml_node domain = document.child("domain");
  if (!parsed || !domain) {
    return Error(Reason::kInvalidRequest, "the XML is not a libvirt domain (",
                 parsed ? "it has no <domain>" : parsed.description(),
                 "); pass what `virsh dumpxml` prints");
  }
  DomainUse use{
      .name = domain.child_value("name"),
      .uuid =
          guest::DeviceName(absl::StripAsciiWhitespace(domain.child_value("uuid"))).value_or("")};
  if (const std::vector<pugi::xml_node> marks = guest::MarksOf(domain); !marks.empty()) {
    const pugi::xml_attribute created = marks.front().attribute("created");
    const guest::MergeRecord record = guest::ReadRecord(domain);
    use.mark = {
        .id = marks.front().attribute("id").value(),
        .tenant = marks.front().attribute("tenant").value(),
        .created_unix_ms = created ? std::optional<int64_t>(created.as_llong()) : std::nullopt,
        .devices = record.devices,
        .options = record.options};
  }
  std::set<int> ports = guest::HotPlugPorts(domain);
  for (const auto& [source, element] : guest::HostDevicesOf(domain)) {
    use.devices[source] = {TextOf(element), ports.contains(guest::ParentOf(element).value_or(-1))};
  }
  for (const pugi::xml_node device : domain.child("devices")) {
    ports.erase(guest::ParentOf(device).value_or(-1));
  }
  use.free_hot_plug_ports = ports.size();
  if (const auto placement = guest::DomainPlacement::Read(domain); placement.ok()) {
    use.placement = placement->Summary();
  }
  if (const pugi::xml_node channel = guest::AgentChannelOf(domain)) {
    const pugi::xml_node source = channel.child("source");
    use.agent_socket =
        guest::AttributeIs(source, "mode", "bind") ? source.attribute("path").value() : "";
  }
  return use;
}

absl::StatusOr<std::string> RemoveFromDomain(absl::string_view domain_xml,
                                             const std::set<std::string>& devices, bool unmark) {
  pugi::xml_document document;
  ASSIGN_OR_RETURN(const pugi::xml_node domain, guest::ParseDomain(domain_xml, document));
  for (const auto& [source, element] : guest::HostDevicesOf(domain)) {
    if (devices.contains(source)) guest::RemoveElement(element);
  }
  if (unmark) {
    const guest::MergeRecord earlier = guest::TakeRecord(domain);
    guest::RemoveIfEmpty(domain.child("metadata"));
    RETURN_IF_ERROR(guest::RemoveEarlierDevices(domain, earlier, {}));
    guest::RemoveNumaSettings(domain, earlier);
    guest::RemoveAddressSpace(domain, earlier);
    guest::RemoveExtras(domain, earlier);
  }
  return guest::SerializeXml(document);
}

std::string RenderHostDevice(const Guest& guest, const std::string& device) {
  pugi::xml_document document;
  const pugi::xml_node element =
      guest::AddHostDevice(document, device, guest::EndpointName(guest, device));
  if (guest.options.iommufd) guest::UseIommufd(element);
  return TextOf(element);
}

std::string RenderMark(const Guest& guest) {
  pugi::xml_document document;
  return TextOf(guest::WriteRecord(
      guest, {.devices = PassedDevices(guest), .options = guest.options}, document, ""));
}

}  // namespace gpupart
