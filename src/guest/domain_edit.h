#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "domain_command_line.h"
#include "layout.h"
#include "sizing.h"
#include "xml.h"

// The steps that merge an allocation into a libvirt domain. Each first takes out what it added in
// an earlier merge. They fail with kDomainUnsuitable, and may leave the domain half edited.
namespace gpupart::guest {

// libvirt keeps only the aliases that start with this.
inline constexpr char kAliasPrefix[] = "ua-";

// What a merge did that no alias can mark. It is kept in the domain's metadata.
struct MergeRecord {
  // See PassedDevices.
  std::set<std::string> devices;
  // The names of the settings that it added.
  std::set<std::string> settings;
  PassOptions options;
};

struct DomainEdit {
  const Guest& guest;
  std::vector<const Device*> devices;
  // The <domain> element, which has a <devices>.
  pugi::xml_node domain;
  MergeRecord earlier;
  MergeRecord current;

  // The child of <domain> with this name, which is added if it is missing.
  pugi::xml_node Section(const char* name) const;
};

struct MergedDomain {
  std::string xml;
  Layout layout;
};

// All the steps: RenderLibvirt, with the layout that it gave the guest.
absl::StatusOr<MergedDomain> MergeDomain(const Guest& guest, absl::string_view domain_xml);

// Parses `text` and returns its <domain>.
absl::StatusOr<pugi::xml_node> ParseDomain(absl::string_view text, pugi::xml_document& document);

// gpupart's elements in the domain's metadata. There is one at most, unless someone copied it.
std::vector<pugi::xml_node> MarksOf(pugi::xml_node domain);
MergeRecord ReadRecord(pugi::xml_node domain);
// The same, and takes those elements out.
MergeRecord TakeRecord(pugi::xml_node domain);
// With an empty `prefix` the element is in no namespace.
pugi::xml_node WriteRecord(const Guest& guest, const MergeRecord& record, pugi::xml_node parent,
                           const std::string& prefix = "gpupart:");

// The bytes that `number` stands for in libvirt's `unit`, by default KiB. `what` is for the error.
absl::StatusOr<uint64_t> ReadSize(absl::string_view number, absl::string_view unit,
                                  absl::string_view what);
absl::StatusOr<uint64_t> ReadSize(pugi::xml_node element);

// <memory>, or the sum of the NUMA cells if it has none.
absl::StatusOr<uint64_t> MemoryOf(pugi::xml_node domain);

// Adds NUMA cells, memory binding and vCPU pinning, each only if the domain has none and only
// within what it says about the others. Returns the guest cell of each host node that has one.
absl::StatusOr<std::map<int, int>> PlaceOnNumaNodes(DomainEdit& edit);

// The same answer for the cells that the domain has, with nothing added.
absl::StatusOr<std::map<int, int>> FindCellsOfNodes(const DomainEdit& edit);

// Points the binding and pinning of an earlier merge at the devices' nodes, and keeps the cells.
absl::Status MoveToNumaNodes(DomainEdit& edit);

// These two take out the settings that an earlier merge added.
void RemoveNumaSettings(pugi::xml_node domain, const MergeRecord& earlier);
void RemoveAddressSpace(pugi::xml_node domain, const MergeRecord& earlier);

// Takes out the controllers and host devices of an earlier merge. The caller's own elements for the
// devices in `kept` stay.
absl::Status RemoveEarlierDevices(pugi::xml_node domain, const MergeRecord& earlier,
                                  const std::set<std::string>& kept);

// Takes out the expanders, with their ports, that hold some of `moving` and nothing else.
absl::Status RemoveExpandersOf(pugi::xml_node domain, const std::set<std::string>& moving);

// The PCI functions and mediated devices that the domain passes, spelt as by PassedDevices.
std::multimap<std::string, pugi::xml_node> HostDevicesOf(pugi::xml_node domain);

std::set<std::string> HostDevicesOn(const QemuCommandLine& line);
// A PCI address or UUID in any usual spelling, as PassedDevices would give it.
std::optional<std::string> DeviceName(absl::string_view text);

// An unmanaged <hostdev> with an alias made from `name`, and no guest address.
pugi::xml_node AddHostDevice(pugi::xml_node parent, const std::string& source,
                             const std::string& name);
void UseIommufd(pugi::xml_node host_device);
void SetSource(pugi::xml_node host_device, const std::string& source);

// The index of the controller that the device is plugged into.
std::optional<int> ParentOf(pugi::xml_node device);

// The indexes of the ports that allow hot-plug.
std::set<int> HotPlugPorts(pugi::xml_node domain);

// Sets the address bits and the 64-bit window, or checks the caller's.
absl::Status SizeAddressSpace(DomainEdit& edit);

// Adds the mirrored tree and the host devices. One that the caller already passes keeps its element
// and moves into the tree.
absl::StatusOr<Layout> AddDevices(DomainEdit& edit, const std::map<int, int>& cell_of_node);

// The <channel> of the guest's agent; null if the domain has none.
pugi::xml_node AgentChannelOf(pugi::xml_node domain);
// These three add nothing where the domain has its own. The last two come after AddDevices.
void AddAgentChannel(DomainEdit& edit);
void AddCliques(DomainEdit& edit, const Layout& layout);
void AddBootFiles(DomainEdit& edit, const Layout& layout);
// Takes out the cliques and the boot files of an earlier merge.
void RemoveExtras(pugi::xml_node domain, const MergeRecord& earlier);

// Fails with kUnsupported if the host's libvirt could not start a domain with the guest's devices.
absl::Status CheckLibvirt(const Guest& guest);

}  // namespace gpupart::guest
