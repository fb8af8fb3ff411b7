#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/core/records.h"
#include "gpupart/resources/gpu/links.h"
#include "gpupart/resources/gpu/vendor.h"
#include "gpupart/resources/pci/versions.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/topology.h"

// Which physical part sits at each address, and which module of the board it is. No I/O.
namespace gpupart {

namespace condition {
inline constexpr char kDeviceMissing[] = "DEVICE_MISSING";
inline constexpr char kDeviceReplaced[] = "DEVICE_REPLACED";
inline constexpr char kDeviceMoved[] = "DEVICE_MOVED";
inline constexpr char kIdentityUnconfirmed[] = "IDENTITY_UNCONFIRMED";
}  // namespace condition

enum class PartMatch {
  kSame,
  kDifferent,
  // `recorded` has a serial number or UUID, but none of the kind is known of `present` yet.
  kUnconfirmed,
  // The ids agree, and `recorded` has nothing more to go by.
  kAnonymous,
};
PartMatch ComparePart(const PartIdentity& recorded, const PartIdentity& present);

// One note for each GPU of `topology`, keeping what still holds of `known`. After a reboot a UUID
// is kept only on the same serial number, and a module id only if the slot is provably the same.
GpuNotes AlignNotes(const GpuNotes& known, const Topology& topology, const std::string& boot_id);

// What a board's fabric says of the GPU at one address.
struct BoardSlot {
  uint32_t module_id = 0;
  std::string uuid;
};

// Takes module ids from there, if all the addresses are the board's.
void LearnFromFabric(GpuNotes& notes, const Topology& topology,
                     const std::map<PciAddress, BoardSlot>& slots);

struct ModuleMap {
  // One-to-one, and only for GPUs on the board.
  std::map<PciAddress, uint32_t> ids;
  // Contradictions between the sources, in words.
  std::vector<std::string> problems;
};

// Fabric Manager, then NVML, then the config, then an earlier boot. PCI order is never used.
ModuleMap ResolveModules(const GpuNotes& notes, const Topology& topology,
                         const std::map<PciAddress, uint32_t>& configured);

// A topology, with all that has been learnt about its parts.
struct Parts {
  std::string boot_id;
  std::shared_ptr<const Topology> topology;
  std::map<PciAddress, PartIdentity> gpu_parts;
  ModuleMap modules;
  std::vector<LinkSet> links;
  // The GPUs whose driver has reported on them to this process, and the firmware that it named.
  std::set<PciAddress> reported;
  std::map<PciAddress, GpuFirmware> firmware;

  PartIdentity PartAt(const Device& device) const;
  std::optional<uint32_t> ModuleAt(const PciAddress& address) const;
  // The GPU or NIC that is provably this part.
  std::optional<PciAddress> Locate(const PartIdentity& part) const;
};

// Why an allocation no longer describes the devices at its addresses; nothing if it does. The
// condition is kWaiting if that cannot be told yet.
std::optional<Condition> FindMismatch(const Record& record, const Parts& parts);

}  // namespace gpupart
