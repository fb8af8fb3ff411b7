#pragma once

// Where things are in a machine's folder. Everything under root/ and state/ lasts for one boot.
namespace gpupart::sim::layout {

// The global lock. Its content is the journal.
inline constexpr char kLock[] = "machine.lock";
// The description that it was first built from.
inline constexpr char kOrigin[] = "origin";
inline constexpr char kRealKernel[] = "real_kernel";
inline constexpr char kOperations[] = "operations";
inline constexpr char kOlderOperations[] = "operations.old";
inline constexpr char kViolations[] = "violations";
// Named pipes, for the one daemon that listens: the kernel's uevents, and that its log has grown.
inline constexpr char kDeviceEvents[] = "device_events";
inline constexpr char kLogEvents[] = "log_events";
inline constexpr char kLatencies[] = "latency/";
// Of MIG instances, so that no UUID comes twice.
inline constexpr char kLastSerial[] = "last_serial";
inline constexpr char kLastConnection[] = "fm_last_connection";
// By part: what it keeps through a reset.
inline constexpr char kSettings[] = "settings/";
// The subnet manager's.
inline constexpr char kPkeyMembers[] = "subnet/members";
inline constexpr char kSubnetManagerDown[] = "subnet/down";
inline constexpr char kDefaultMembership[] = "subnet/default_membership";
inline constexpr char kDefaultKeys[] = "subnet/default_keys";
// By PCI address: the last port GUID that a VF was given.
inline constexpr char kLastVfGuids[] = "subnet/vf_guid/";

inline constexpr char kRoot[] = "root";
inline constexpr char kPciBus[] = "root/sys/bus/pci";
inline constexpr char kPciDevices[] = "root/sys/bus/pci/devices/";
inline constexpr char kDrivers[] = "root/sys/bus/pci/drivers/";
inline constexpr char kGroups[] = "root/sys/kernel/iommu_groups/";
inline constexpr char kGroupNodes[] = "root/dev/vfio/";
inline constexpr char kDeviceNodes[] = "root/dev/vfio/devices/";
// Exists if the kernel has iommufd.
inline constexpr char kIommufd[] = "root/dev/iommu";
inline constexpr char kNvidiaProcFiles[] = "root/proc/driver/nvidia/gpus/";
inline constexpr char kKernelLog[] = "root/dev/kmsg";
inline constexpr char kModeSetting[] = "root/sys/module/nvidia_drm/parameters/modeset";

inline constexpr char kState[] = "state";
inline constexpr char kBootId[] = "state/boot_id";
inline constexpr char kDescription[] = "state/description";
inline constexpr char kFaults[] = "state/faults";
inline constexpr char kFaultsCleared[] = "state/faults_cleared";
inline constexpr char kFabricState[] = "state/fm_state";
inline constexpr char kFabricStarted[] = "state/fm_started";
inline constexpr char kActivePartitions[] = "state/active_partitions";
inline constexpr char kPersistenceDaemon[] = "state/persistenced";
// Exists once that daemon has lost sight of the GPUs, and names the one that it found again.
inline constexpr char kPersistenceDaemonList[] = "state/persistenced_sees";
// By driver name: those that LoadModule can load.
inline constexpr char kModules[] = "state/modules/";
// By the name of a VFIO node, which for a group is its number.
inline constexpr char kNodeOwners[] = "state/group_owner/";
// By the name of a device file: a line "PID DESCRIPTOR" for each that has opened it since it was
// idle.
inline constexpr char kOpeners[] = "state/openers/";
// By name: the network interfaces that have an IPv4 address.
inline constexpr char kAddressed[] = "state/addressed/";

// By PCI address.
inline constexpr char kFunctions[] = "state/functions/";
// Every NVIDIA GPU. Locked by the clients that are attached to it through the control node.
inline constexpr char kNvidiaGpus[] = "state/nvidia/";
// Its unbind can never end.
inline constexpr char kLostReferences[] = "state/lost_reference/";
// nvidia-persistenced has it open.
inline constexpr char kPersistence[] = "state/persistence/";
inline constexpr char kKernelPersistence[] = "state/kernel_persistence/";
inline constexpr char kGpuStates[] = "state/sharing/";
// The VF with which its partition was activated.
inline constexpr char kFabricVfs[] = "state/fabric_vf/";
// Of a NIC's VF, and of the NIC.
inline constexpr char kVfSettings[] = "state/vf_settings/";
inline constexpr char kEmbeddedSwitches[] = "state/embedded_switch/";
// The settings that are in effect, where the next reset will change them.
inline constexpr char kSettingsInEffect[] = "state/settings_in_effect/";
// The number of a RowRemap.
inline constexpr char kRowRemaps[] = "state/row_remap/";
// The number of an NvlinkFault.
inline constexpr char kNvlinkFaults[] = "state/nvlink_fault/";
// Whose data it holds.
inline constexpr char kTenantData[] = "state/tenant_data/";
// Keeps the configuration space that it had.
inline constexpr char kDead[] = "state/dead/";
// Names the driver that still waits for its users.
inline constexpr char kUnbinding[] = "state/unbinding/";
// It was reset after its partition was last activated.
inline constexpr char kLinksUntrained[] = "state/links_untrained/";
// A Blackwell GPU that has not been reset since Fabric Manager was restarted.
inline constexpr char kStaleSession[] = "state/stale_session/";
// Locked by the VM that has it. A mediated device is here by its UUID.
inline constexpr char kVmLocks[] = "state/vm/";
// Locked by a write that hangs on it.
inline constexpr char kWriteLocks[] = "state/hung_write/";

}  // namespace gpupart::sim::layout
