#pragma once

#include <map>
#include <string>
#include <vector>

#include "gpupart/backend/fabric_manager.h"
#include "gpupart/store/records.h"
#include "gpupart/topology/topology.h"

// Which physical part sits at each address, and which module of the board it is. No I/O.
namespace gpupart {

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

// Takes module ids from Fabric Manager's table if it gives addresses and all are the board's.
void LearnFromFabric(GpuNotes& notes, const Topology& topology,
                     const std::vector<FabricPartition>& table);

struct ModuleMap {
  // One-to-one, and only for GPUs on the board.
  std::map<PciAddress, uint32_t> ids;
  // Contradictions between the sources, in words.
  std::vector<std::string> problems;
};

// Fabric Manager, then NVML, then the config, then an earlier boot. PCI order is never used.
ModuleMap ResolveModules(const GpuNotes& notes, const Topology& topology,
                         const std::map<PciAddress, uint32_t>& configured);

}  // namespace gpupart
