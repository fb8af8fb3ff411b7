#include "characters.h"
#include "domain_edit.h"

namespace gpupart::guest {

std::vector<pugi::xml_node> MarksOf(pugi::xml_node domain) {
  return ChildrenInNamespace(domain.child("metadata"), kDomainMetadataNamespace, "allocation");
}

MergeRecord ReadRecord(pugi::xml_node domain) {
  MergeRecord record;
  for (const pugi::xml_node allocation : MarksOf(domain)) {
    for (const pugi::xml_node function :
         ChildrenInNamespace(allocation, kDomainMetadataNamespace, "function")) {
      if (const auto name = DeviceName(function.attribute("host").value())) {
        record.devices.insert(*name);
      }
    }
    for (const pugi::xml_node added :
         ChildrenInNamespace(allocation, kDomainMetadataNamespace, "added")) {
      record.settings.insert(added.attribute("setting").value());
    }
    record.options = {.iommufd = AttributeIs(allocation, "iommufd", "yes"),
                      .clique = AttributeIs(allocation, "clique", "yes"),
                      .agent = !AttributeIs(allocation, "agent", "no")};
  }
  return record;
}

MergeRecord TakeRecord(pugi::xml_node domain) {
  MergeRecord record = ReadRecord(domain);
  for (const pugi::xml_node allocation : MarksOf(domain)) RemoveElement(allocation);
  return record;
}

pugi::xml_node WriteRecord(const Guest& guest, const MergeRecord& record, pugi::xml_node parent,
                           const std::string& prefix) {
  const pugi::xml_node allocation = AppendElement(parent, prefix + "allocation");
  if (!prefix.empty()) SetAttributes(allocation, {{"xmlns:gpupart", kDomainMetadataNamespace}});
  SetAttributes(allocation, {{"id", OneLine(guest.allocation_id)},
                             {"tenant", OneLine(guest.tenant)},
                             {"created", guest.created_unix_ms}});
  if (record.options.iommufd) SetAttributes(allocation, {{"iommufd", "yes"}});
  if (record.options.clique) SetAttributes(allocation, {{"clique", "yes"}});
  if (!record.options.agent) SetAttributes(allocation, {{"agent", "no"}});
  for (const std::string& device : record.devices) {
    AppendElement(allocation, prefix + "function", {{"host", device}});
  }
  for (const std::string& setting : record.settings) {
    AppendElement(allocation, prefix + "added", {{"setting", setting}});
  }
  return allocation;
}

}  // namespace gpupart::guest
