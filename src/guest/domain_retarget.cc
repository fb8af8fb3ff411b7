#include "domain_edit.h"
#include "gpupart/base/text.h"

namespace gpupart {

absl::StatusOr<std::string> RetargetDomain(const Guest& destination, absl::string_view domain_xml,
                                           const std::string& source_device) {
  RETURN_IF_ERROR(guest::CheckLibvirt(destination));
  guest::DomainEdit edit{.guest = destination};
  ASSIGN_OR_RETURN(edit.devices, guest::DevicesOf(destination));
  const std::set<std::string> targets = PassedDevices(destination);
  if (targets.size() != 1) {
    return Error(Reason::kInvalidRequest, "allocation ", Quote(destination.allocation_id), " has ",
                 targets.size(),
                 " devices, and only one can take another's place; render the "
                 "domain afresh for a cold move");
  }
  const std::string& target = *targets.begin();

  pugi::xml_document document;
  ASSIGN_OR_RETURN(edit.domain, guest::ParseDomain(domain_xml, document));
  const auto passed = guest::HostDevicesOf(edit.domain);
  const auto source = passed.find(guest::DeviceName(source_device).value_or(""));
  if (source == passed.end()) {
    return Error(Reason::kInvalidRequest, "the domain does not pass ", Quote(source_device),
                 "; give the XML that `virsh dumpxml --migratable` prints on the source");
  }
  if (guest::IsMediated(source->first) != guest::IsMediated(target)) {
    return Error(Reason::kIncompatibleHost, "the domain has ", source->first, " and would get ",
                 target,
                 ", and libvirt does not migrate between a mediated device and a VF; use a "
                 "host with the same vGPU interface, or move the VM cold");
  }
  guest::SetSource(source->second, target);

  const pugi::xml_node metadata = edit.Section("metadata");
  edit.earlier = guest::TakeRecord(edit.domain);
  edit.current = {targets, edit.earlier.settings, edit.earlier.options};
  RETURN_IF_ERROR(guest::MoveToNumaNodes(edit));
  guest::WriteRecord(destination, edit.current, metadata);
  return guest::SerializeXml(document);
}

}  // namespace gpupart
