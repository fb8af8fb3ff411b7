#pragma once

#include <absl/strings/string_view.h>

#include <cstddef>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/topology/topology.h"

// Turns an allocation into VM configuration, with no I/O. The formats are in docs/guests.md.
//
// Every function fails with kUnknownDevice for a function that the topology lacks, with
// kInvalidRequest if there is none or one is a bridge, and with kDomainUnsuitable if the devices do
// not fit in one VM. Where `domain_xml` is taken, empty means none; XML that is malformed or past
// the limits is kInvalidRequest, and a domain that cannot work is kDomainUnsuitable.
namespace gpupart {

inline constexpr size_t kMaxDomainXmlBytes = 1 << 20;
inline constexpr int kMaxDomainXmlDepth = 64;

// The namespace of the <allocation> element in a domain's <metadata>.
inline constexpr char kDomainMetadataNamespace[] = "urn:gpupart:domain:1";

// What cloud-init installs in the guest. An empty name installs nothing.
struct GuestPackages {
  // "{version}" stands for the driver version and "{branch}" for its first number.
  std::string driver;
  std::string node_exporter;
  std::string dcgm_exporter;
};

struct Guest {
  const Topology& topology;
  std::string allocation_id;
  std::string tenant;
  // The PCI functions to pass, in any order: GPUs, their other functions, NICs, VFs, NVSwitches.
  std::vector<PciAddress> functions;
  // The host's NVIDIA driver version, which Fabric Manager shares. Empty if unknown.
  std::string driver_version;
  GuestPackages packages;
};

// `domain_xml` with the devices and a PCIe tree that mirrors the host's, or else a complete example
// domain. What an earlier call added is replaced, whichever devices that was for.
absl::StatusOr<std::string> RenderLibvirt(const Guest& guest, absl::string_view domain_xml = {});

// Arguments, one to a line, for a VM of the example domain's shape. The caller adds firmware,
// disks and network.
absl::StatusOr<std::string> RenderQemu(const Guest& guest);
absl::StatusOr<std::string> RenderCloudHypervisor(const Guest& guest);

// NCCL's topology file, with the host's link speeds and the addresses that the devices have in the
// guest of RenderLibvirt(guest, domain_xml). With no domain they are also those of RenderQemu.
absl::StatusOr<std::string> RenderNcclTopology(const Guest& guest,
                                               absl::string_view domain_xml = {});

// cloud-config that places that file, installs the packages and adds a self-check. Fails with
// kBadConfiguration if a package name or the driver version cannot be one.
absl::StatusOr<std::string> RenderCloudInit(const Guest& guest, absl::string_view domain_xml = {});

}  // namespace gpupart
