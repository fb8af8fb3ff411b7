#pragma once

// What passes between Hardware and its helpers. Both ends are always the same build.
//
// A request is [name, argument...]. A reply is {"value": ...} or {"reason": ..., "message": ...}.

#include "gpupart/backend/hardware.h"
#include "gpupart/base/json.h"
#include "gpupart/topology/host_setup_json.h"

namespace gpupart {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(VfioFunction, address, is_gpu, host)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Holder, pid, command, node)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Acs, capability, control)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NvmlReport, uuid, module_id, persistence_mode, mig_mode)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FabricEndpoint, library, address)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FabricGpu, module_id, address, uuid)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FabricPartition, id, active, gpus)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FabricListing, refusal, partitions)

// The names also serve in messages, as "<name> 0000:3b:00.0: no answer within 90 s".
namespace job {
inline constexpr char kFindHolders[] = "looking for holders";
inline constexpr char kReadSetup[] = "inspecting";
inline constexpr char kBind[] = "unbinding and binding";
inline constexpr char kRestore[] = "restoring the driver of";
inline constexpr char kReset[] = "resetting";
inline constexpr char kSuppressResets[] = "suppressing resets of";
inline constexpr char kReadAcs[] = "reading the ACS settings of";
inline constexpr char kSetDirectTranslation[] = "changing the ACS settings of";
inline constexpr char kQueryGpu[] = "asking NVML about";
inline constexpr char kSetPersistence[] = "setting the persistence mode of";
inline constexpr char kListPartitions[] = "listing the partitions of";
inline constexpr char kSetPartitionActive[] = "changing a partition in";
inline constexpr char kRestorePartitions[] = "giving the active set to";
}  // namespace job

}  // namespace gpupart
