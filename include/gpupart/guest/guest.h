#pragma once

#include <absl/strings/string_view.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/topology/slice.h"
#include "gpupart/topology/topology.h"

// Turns an allocation into VM configuration, with no I/O. The formats are in docs/guests.md.
//
// Every function fails with kUnknownDevice for a function that the topology lacks, with
// kInvalidRequest if there is none or one is a bridge, with kWrongAllocationKind for a container's
// GPUs or MIG slice in a VM, and with kDomainUnsuitable if the devices do not fit in one VM. Where
// `domain_xml` is taken, empty means none; XML that is malformed or past the limits is
// kInvalidRequest, and a domain that cannot work is kDomainUnsuitable.
namespace gpupart {

inline constexpr size_t kMaxDomainXmlBytes = 1 << 20;
inline constexpr int kMaxDomainXmlDepth = 64;
// QEMU's limit.
inline constexpr uint32_t kMaxVcpus = 4096;

// The namespace of the <allocation> element in a domain's <metadata>.
inline constexpr char kDomainMetadataNamespace[] = "urn:gpupart:domain:1";

// The guest's end of its agent's channel: a virtio-serial port, or under Cloud Hypervisor a vsock
// port. Without libvirt, the host's end is one of these sockets in Guest::agent_folder.
inline constexpr char kAgentSerialPort[] = "io.gpupart.agent.0";
inline constexpr int kAgentVsockPort = 9481;
inline constexpr char kAgentSerialSocket[] = "serial";
inline constexpr char kAgentVsockSocket[] = "vsock";

// What cloud-init installs in the guest. An empty name installs nothing.
struct GuestPackages {
  // "{version}" stands for the driver version and "{branch}" for its first number.
  std::string driver;
  std::string node_exporter;
  std::string dcgm_exporter;
  // Is installed before all others, and holds the driver's packages at one version.
  std::string driver_pin;
};

// Part of a GPU. The VM gets its mediated device or its VF, and never `gpu`.
struct GuestSlice {
  PciAddress gpu;
  Slice plan;
  SliceAccess access;
};

// The caller's wishes for a VM that has no domain. Sizes are in bytes, and 0 is the default.
struct VmShape {
  int vcpus = 0;
  int sockets = 0;
  int threads = 0;
  uint64_t memory = 0;
  uint64_t huge_page = 0;
  // The caller makes the CPUs and memory, with guest cell i on the host node `host_nodes[i]`.
  bool devices_only = false;
  std::vector<int> host_nodes;
};

struct PassOptions {
  bool iommufd = false;
  bool clique = false;
  bool agent = true;
  friend bool operator==(const PassOptions&, const PassOptions&) = default;
};

// libvirt numbers 9.7.0 as 9007000.
inline constexpr uint64_t kLibvirtWithVariantDrivers = 9'007'000;
inline constexpr uint64_t kLibvirtWithIommufd = 12'001'000;
std::string LibvirtVersionText(uint64_t version);

struct Guest {
  const Topology& topology;
  std::string allocation_id;
  std::string tenant;
  // The PCI functions to pass, in any order: GPUs, their other functions, NICs, VFs, NVSwitches.
  std::vector<PciAddress> functions;
  // The host's NVIDIA driver version, which Fabric Manager shares. Empty if unknown.
  std::string driver_version;
  GuestPackages packages;
  // Stands in the place of `functions`.
  std::optional<GuestSlice> slice;
  // From a GPU to the NICs that were chosen for it. One that has none is paired with the nearest.
  std::multimap<PciAddress, PciAddress> nics_of_gpu;
  // Tells the allocation from an earlier one with the same id.
  int64_t created_unix_ms = 0;
  // How a container runtime on the host reaches the daemon: gpupartctl's path, and the socket's.
  std::string client_program;
  std::string daemon_socket;
  VmShape shape;
  PassOptions options;
  // Decides the addresses in the NCCL file and the cloud-init data.
  bool under_cloud_hypervisor = false;
  // Where QEMU or Cloud Hypervisor may make the agent's socket. If empty, they get no channel.
  std::string agent_folder;
  // Absent if no libvirt has answered on this host.
  std::optional<uint64_t> libvirt_version;
  // The passed PCI functions that are on another driver than vfio-pci itself, and its name.
  std::map<PciAddress, std::string> variant_drivers;
  // Its functions are on the host's driver, where no VM can have them.
  bool for_containers = false;
  // The device files of each function, or of a vGPU by its GPU, and those that go with any of them.
  // The container runtime looks up the numbers of one whose major is 0.
  std::map<PciAddress, std::vector<ContainerDevice>> device_files;
  std::vector<ContainerDevice> common_files;
  // When the allocation last became ready; absent while it is not.
  std::optional<int64_t> prepared_unix_ms;

  // The host sees a sliced GPU's errors itself, and one tenant's word must not count for the
  // others.
  bool HasAgent() const { return options.agent && !slice; }
};

// What the VM is given: PCI addresses as sysfs spells them, or a mediated device's UUID.
std::set<std::string> PassedDevices(const Guest& guest);

// `domain_xml` with the devices and a PCIe tree that mirrors the host's, or else a complete example
// domain. What an earlier call added is replaced, whichever devices that was for. Fails with
// kUnsupported if the host's libvirt is too old to start it.
absl::StatusOr<std::string> RenderLibvirt(const Guest& guest, absl::string_view domain_xml = {});

// Arguments, one to a line. The caller adds firmware, disks and network. A shape that no VM can
// have is kInvalidRequest.
absl::StatusOr<std::string> RenderQemu(const Guest& guest);
absl::StatusOr<std::string> RenderCloudHypervisor(const Guest& guest);

// NCCL's topology file, with the host's link speeds and the addresses that the devices have in the
// guest of RenderLibvirt(guest, domain_xml). With no domain they are also those of RenderQemu, or
// else those of RenderCloudHypervisor.
absl::StatusOr<std::string> RenderNcclTopology(const Guest& guest,
                                               absl::string_view domain_xml = {});

// cloud-config that places that file, installs the packages, and adds a self-check and the agent.
// Fails with kBadConfiguration if a package name or the driver version cannot be one.
absl::StatusOr<std::string> RenderCloudInit(const Guest& guest, absl::string_view domain_xml = {});

// A Container Device Interface spec in JSON. Its first device is the whole allocation. Unless that
// is a bare MIG slice, one called ID_ADDRESS follows for each function.
absl::StatusOr<std::string> RenderCdi(const Guest& guest);

// For live migration: `domain_xml` with the one device of `destination` in the place of
// `source_device`, a PCI address or mdev UUID. Besides that, only gpupart's metadata and the
// binding and pinning that it added change, so the guest sees the same machine. Fails with
// kInvalidRequest if the domain lacks the device, and with kIncompatibleHost if only one of the two
// is mediated.
absl::StatusOr<std::string> RetargetDomain(const Guest& destination, absl::string_view domain_xml,
                                           const std::string& source_device);

}  // namespace gpupart
