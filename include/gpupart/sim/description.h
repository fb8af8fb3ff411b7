#pragma once

#include <absl/strings/string_view.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"

// A host as the simulator takes it. The text format is in docs/simulator.md.
namespace gpupart::sim {

inline constexpr size_t kMaxDescriptionBytes = 8 << 20;
inline constexpr size_t kMaxFunctions = 10000;
inline constexpr size_t kMaxNesting = 32;

enum class PortType { kNone, kRoot, kUpstream, kDownstream };

// Decides Fabric Manager's return codes and order of operations. kNone: it is not installed.
enum class FabricGeneration { kNone, kAmpere, kHopper, kBlackwell };

// How NVIDIA's vGPU Manager offers a GPU's vGPUs. kNone: the GPU has the ordinary driver.
enum class VgpuInterface { kNone, kMdev, kMdevOnVfs, kVendor };

// A memory BAR.
struct BarDescription {
  uint32_t index = 0;
  uint64_t size_bytes = 0;
  bool is_64_bit = true;
  bool prefetchable = true;

  bool operator==(const BarDescription&) const = default;
};

struct AcsDescription {
  uint16_t capability = 0;
  uint16_t control = 0;

  bool operator==(const AcsDescription&) const = default;
};

struct SriovDescription {
  uint32_t total_vfs = 0;
  // At boot. The simulator makes up those that the description does not list.
  uint32_t enabled_vfs = 0;

  bool operator==(const SriovDescription&) const = default;
};

struct InterfaceDescription {
  std::string name;
  bool up = false;

  bool operator==(const InterfaceDescription&) const = default;
};

struct MdevTypeDescription {
  std::string name;
  uint32_t instances = 0;

  bool operator==(const MdevTypeDescription&) const = default;
};

// One PCI function as it is at boot. The parser fills in every default of the text format, so a
// field means what it says, except where its comment names a derived value.
struct FunctionDescription {
  PciAddress address;
  // The bridge above it; none on a root bus.
  std::optional<PciAddress> parent;
  // As 0000:15, for a function with no parent. Empty: its own bus.
  std::string root_bus;
  // Class, subclass and programming interface, as 0x030200.
  uint32_t class_code = 0;
  uint16_t vendor_id = 0;
  uint16_t device_id = 0;
  uint16_t subsystem_vendor_id = 0;
  uint16_t subsystem_device_id = 0;
  uint8_t revision = 0;
  int numa_node = -1;
  // None when the IOMMU is off.
  std::optional<uint32_t> iommu_group;
  // Empty if it has none.
  std::string driver;
  std::string driver_override;
  PortType port_type = PortType::kNone;
  std::vector<BarDescription> bars;
  // 0 if unknown.
  double link_speed_gts = 0;
  uint32_t link_width = 0;
  // Empty if it cannot be reset.
  std::vector<std::string> reset_methods;
  bool boot_vga = false;
  // One vendor field of its vital product data, such as SMDL=SW_MNG.
  std::string vpd;

  // False cuts configuration space to 256 bytes, which hides ACS, ATS, SR-IOV and the serial.
  bool extended_config = true;
  std::optional<AcsDescription> acs;
  // Whether ATS is enabled; none without the capability.
  std::optional<bool> ats_enabled;
  std::optional<SriovDescription> sriov;
  // The device id of the VFs that it creates; 0 for its own.
  uint16_t vf_device_id = 0;
  std::optional<PciAddress> physical_function;
  bool has_serial = true;
  // None: derived from the card's address and the host name.
  std::optional<uint64_t> serial;

  // What its host driver offers.
  std::vector<InterfaceDescription> network_interfaces;
  std::vector<std::string> rdma_devices;
  std::vector<MdevTypeDescription> mdev_types;
  // A NIC's port GUID, which its MAC follows. None: derived from the address and the host name.
  std::optional<uint64_t> guid;

  // For an NVIDIA GPU. An empty UUID is derived from the address and the host name.
  std::optional<uint32_t> module_id;
  std::string uuid;
  bool persistence_mode = false;
  VgpuInterface vgpu = VgpuInterface::kNone;
  // A GPU's direct NVLink peers; a link need be listed at one end only.
  std::vector<PciAddress> nvlink_peers;
  // The id of an AMD GPU's XGMI hive.
  std::string hive;

  bool is_bridge() const { return class_code >> 8 == 0x0604; }
  bool operator==(const FunctionDescription&) const = default;
};

struct PartitionDescription {
  uint32_t id = 0;
  std::vector<uint32_t> module_ids;

  bool operator==(const PartitionDescription&) const = default;
};

struct HostDescription {
  std::string name = "simulated";
  std::string kernel_release = "6.1.0-sim";
  std::string kernel_command_line = "ro quiet intel_iommu=on iommu=pt";
  // By module name. The nvidia module has one even if it is not here.
  std::map<std::string, std::string> driver_versions;
  // Whether nvidia_drm is loaded with modeset=1.
  bool mode_setting = false;
  // Whether the kernel has iommufd and VFIO's device nodes beside its group nodes.
  bool iommufd = false;
  bool unsafe_noiommu_mode = false;
  bool unsafe_interrupts = false;
  // CPU lists such as "0-55,112-167" by node. A node that only a function names gets 16 CPUs.
  std::map<uint32_t, std::string> numa_cpus;
  FabricGeneration fabric = FabricGeneration::kNone;
  // Models a libnvfm that knows only version 1 of its connection parameters.
  bool fabric_connect_v1_only = false;
  // FABRIC_MODE=2: a partition is activated with one VF of each GPU.
  bool fabric_vgpu_mode = false;
  std::vector<PartitionDescription> partitions;
  std::vector<FunctionDescription> functions;

  bool operator==(const HostDescription&) const = default;
};

// Errors have the reason kBadConfiguration, and name the line, the value and the fix. No name in
// the result is unsafe as one component of a path. Each function comes after its parent.
absl::StatusOr<HostDescription> ParseDescription(absl::string_view text);

// Text that parses back to `host`, with its functions in tree order. They may be given in any
// order; one whose parent is missing is put on a root bus.
std::string FormatDescription(const HostDescription& host);

}  // namespace gpupart::sim
