#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/fields.h"
#include "gpupart/base/pci_address.h"

namespace gpupart {

inline constexpr uint16_t kVendorNvidia = 0x10de;
inline constexpr uint16_t kVendorAmd = 0x1002;
inline constexpr uint16_t kVendorIntel = 0x8086;
inline constexpr uint16_t kVendorMellanox = 0x15b3;

enum class PortType { kNone, kRoot, kSwitchUpstream, kSwitchDownstream };

struct Bar {
  int index = 0;
  uint64_t size = 0;
  bool is_64_bit = false;
  bool prefetchable = false;
};

// Bits of both ACS registers.
inline constexpr uint16_t kAcsTranslationBlocking = 0x02;
inline constexpr uint16_t kAcsRequestRedirect = 0x04;
inline constexpr uint16_t kAcsDirectTranslation = 0x40;

struct Acs {
  uint16_t capability = 0;
  uint16_t control = 0;
  GPUPART_FIELDS(capability, control)
};

// What only configuration space and VPD tell. Reading them needs privileges.
struct Capabilities {
  PortType port_type = PortType::kNone;
  // While false, a missing value below means unknown rather than absent.
  bool extended_known = false;
  std::optional<Acs> acs;
  std::optional<bool> ats_enabled;
  std::string serial;
  // The memory BARs whose registers show by their fixed type bits that they exist.
  std::vector<int> declared_bars;
  // As the SR-IOV capability had them when it was read.
  int total_vfs = 0;
  int enabled_vfs = 0;
  // The VPD mark of Blackwell's NVLink management bridge.
  bool management_mark = false;
};

// One PCI function as discovery found it.
struct PciFunction {
  PciAddress address;
  std::optional<PciAddress> parent;
  std::string root_bus;
  uint16_t vendor_id = 0;
  uint16_t device_id = 0;
  uint16_t subsystem_vendor_id = 0;
  uint16_t subsystem_device_id = 0;
  uint32_t class_code = 0;
  std::string model;
  int numa_node = -1;
  // Absent without a real IOMMU; a vfio-noiommu group does not count.
  std::optional<int> iommu_group;
  // At the time of discovery.
  std::string driver;
  // Only those that have been given an address.
  std::vector<Bar> bars;
  // Those that the kernel lists without one.
  std::vector<int> unplaced_bars;
  // The firmware has reserved memory for its own DMA through it, so the IOMMU driver keeps it.
  bool needs_direct_mapping = false;
  // Its IOMMU does not remap interrupts, and VFIO has not been told to overlook that.
  bool lacks_interrupt_remapping = false;
  // vfio-pci refuses the model, for an erratum.
  bool denied_by_vfio = false;
  double link_speed_gts = 0;
  int link_width = 0;
  bool can_reset = false;
  std::vector<std::string> reset_methods;
  bool boot_vga = false;
  int total_vfs = 0;
  int enabled_vfs = 0;
  std::optional<PciAddress> physical_function;
  std::vector<std::string> network_interfaces;
  std::vector<std::string> rdma_devices;
  // How the host uses it, as in "eth0 has a route"; empty if it does not.
  std::string network_use;
  // It has, or was last seen to have, an RDMA device on its host driver.
  bool rdma_seen = false;
  Capabilities capabilities;

  // Base class and subclass, such as 0x0302.
  uint32_t class_id() const { return class_code >> 8; }
  // As "10de:2330".
  std::string Ids() const;
};

// The kinds that are handed out come first.
enum class DeviceKind { kGpu, kNic, kNvSwitch, kBridge, kStorage, kNvlinkManagement, kOther };

// The kind by ids and class alone; never kNvlinkManagement, which depends on the rest of the card.
DeviceKind Classify(const PciFunction& function);

// Boards of different generations are prepared in a different order.
enum class HgxGeneration { kAmpereOrOlder, kHopper, kBlackwell };

// Nothing unless these are the ids of a GPU that sits on an HGX baseboard.
std::optional<HgxGeneration> HgxGenerationOf(uint16_t vendor_id, uint16_t device_id);

// The marketing name of a data-centre GPU that the installed PCI id list may be too old for.
std::optional<std::string> KnownGpuModel(uint16_t vendor_id, uint16_t device_id);

// Whether `wanted` is the function's ids, or whole consecutive words of its model in any case.
bool MatchesModel(const PciFunction& function, absl::string_view wanted);

// Judged by class and vendor too, since a NIC on VFIO shows no RDMA device.
bool HasRdma(const PciFunction& nic);

// vfio-pci or one of its variants.
bool IsVfioDriver(absl::string_view driver);
inline bool IsHostDriver(absl::string_view driver) {
  return !driver.empty() && !IsVfioDriver(driver);
}

// Why a device can never be handed out as the host is set up.
struct Blocker {
  enum Cause {
    kNoIommu,
    kBootConsole,
    kSharesGroup,
    kNvlinkManagement,
    kFabric,
    kReserved,
    kNoReset,
    kHasVfs,
    kHostNetwork,
    kNotOffered,
    kBarUnassigned,
    kVfioRefuses,
  };
  Cause cause;
  std::string message;

  // The stable name that the API gives.
  std::string Name() const;
};

struct Device : PciFunction {
  DeviceKind kind = DeviceKind::kOther;
  std::vector<Blocker> blockers;
};

struct NumaNode {
  int id = 0;
  std::string cpus;
};

}  // namespace gpupart
