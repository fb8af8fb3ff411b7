#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "layout.h"
#include "sizing.h"
#include "xml.h"

// The steps that merge an allocation into a libvirt domain. Each first takes out what it added in
// an earlier merge. They fail with kDomainUnsuitable, and may leave the domain half edited.
namespace gpupart::guest {

// What a merge did that no alias can mark. It is kept in the domain's metadata.
struct MergeRecord {
  std::set<PciAddress> functions;
  // The names of the settings that it added.
  std::set<std::string> settings;
};

struct DomainEdit {
  const Topology& topology;
  std::vector<const Device*> devices;
  // The <domain> element, which has a <devices>.
  pugi::xml_node domain;
  MergeRecord earlier;
  MergeRecord current;

  // The child of <domain> with this name, which is added if it is missing.
  pugi::xml_node Section(const char* name) const;
};

// The bytes that `number` stands for in libvirt's `unit`, by default KiB. `what` is for the error.
absl::StatusOr<uint64_t> ReadSize(absl::string_view number, absl::string_view unit,
                                  absl::string_view what);
absl::StatusOr<uint64_t> ReadSize(pugi::xml_node element);

// <memory>, or the sum of the NUMA cells if it has none.
absl::StatusOr<uint64_t> MemoryOf(pugi::xml_node domain);

// Adds NUMA cells, memory binding and vCPU pinning, each only if the domain has none. Returns the
// guest cell of each host node that has one.
absl::StatusOr<std::map<int, int>> PlaceOnNumaNodes(DomainEdit& edit);

// Takes out the controllers and host devices of an earlier merge.
absl::Status RemoveEarlierDevices(const DomainEdit& edit);

// The PCI functions of the host that the domain passes.
std::map<PciAddress, pugi::xml_node> HostDevicesOf(pugi::xml_node domain);

// Sets the address bits and the 64-bit window, or checks the caller's.
absl::Status SizeAddressSpace(DomainEdit& edit);

// Adds the mirrored tree and the host devices. One that the caller already passes keeps its element
// and moves into the tree.
absl::StatusOr<Layout> AddDevices(DomainEdit& edit, const std::map<int, int>& cell_of_node);

}  // namespace gpupart::guest
