#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/base/unique_fd.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/pkey/subnet_manager.h"

namespace gpupart::sim {

// The stand-in NVIDIA libraries find their machine's folder through this environment variable.
inline constexpr char kMachineVariable[] = "GPUPART_SIM_DIR";

// hgx-h100, hgx-b200, hgx-a100, pcie-l40s, mi300x.
std::vector<std::string> ProfileNames();

// The host description that a profile name or a file stands for. The format is in
// docs/simulator.md.
absl::StatusOr<std::string> LoadDescription(const std::string& profile_or_file);

// One call that reached the hardware.
struct Operation {
  // Changing: override, unbind, bind, probe, reset_method, reset, chown, load_module, persistence,
  // activate, deactivate, set_activated, sriov_numvfs, sriov_autoprobe, mdev_create, mdev_remove,
  // acs, sriov_manage, vgpu_type, mig_mode, gi_create, gi_destroy, ci_create, ci_destroy,
  // mixed_sizes, scheduler, vf_guid, vf_state, vf_mac, vf_vlan, vf_spoofchk, vf_trust, pkey_join,
  // pkey_leave, unbind_lock, lasting_mode. Reading: list_partitions, nvml_query, pkey_members,
  // read_register.
  std::string name;
  // A PCI address, a group number, a partition id, a module name or a pkey as 0x0101; empty if it
  // has none.
  std::string target;

  friend auto operator<=>(const Operation&, const Operation&) = default;
};

// It can have a latency too, which NVML's start takes for each GPU that is not in persistence mode.
inline constexpr char kColdOpen[] = "cold_open";

enum class Effect {
  kFail,        // Returns an error and changes nothing.
  kFailAfter,   // Takes effect, but returns an error.
  kIgnore,      // Reports success and changes nothing.
  kHang,        // Blocks until the fault is cleared, then takes effect.
  kKillBefore,  // SIGKILL to `victim` and the calling process, before it takes effect.
  kKillAfter,   // The same, after it has.
};

struct Fault {
  // An empty target matches any.
  Operation operation;
  Effect effect = Effect::kFail;
  // Lets this many matching calls pass first.
  int skip = 0;
  // How many calls it hits; negative for all.
  int times = 1;
  // For the failing effects: an errno or the library's return code. 0 picks a typical one.
  int code = 0;
  pid_t victim = 0;
};

enum class FabricManagerState {
  kStopped,      // Connections are refused.
  kStarting,     // Every call answers "not configured".
  kWrongMode,    // FABRIC_MODE=0: every call answers "not supported".
  kRunning,      // Entering this state is a plain restart: every partition becomes inactive.
  kRestartMode,  // Refuses all else until it is given the active set, and keeps routing for only
                 // those ids. Stops if that takes over 60 s.
};

// The switch inside an Ethernet NIC.
enum class EmbeddedSwitch {
  kLegacy,
  kSwitchdev,  // A VLAN, spoof checking, trust and the link state give EOPNOTSUPP.
  kNotOwned,   // As on a DPU's host side: every VF setting gives EPERM.
};

// How a GPU is cut, from the hardware's side.
struct GpuSlices {
  struct Instance {
    // Such as 3g.40gb.
    std::string profile;
    uint32_t profile_id = 0;
    uint32_t start = 0;
    uint32_t size = 0;
    // Of its compute instances.
    std::vector<std::string> uuids;
  };
  struct Vgpu {
    // Such as "NVIDIA L40S-12Q".
    std::string type;
    // The address of the GPU or of the VF.
    std::string parent;
    // Empty unless it is a mediated device.
    std::string mdev_uuid;
    // Where its GPU instance starts, if it is MIG-backed.
    std::optional<uint32_t> mig_start;
  };

  bool mig_mode = false;
  bool mixed_sizes = false;
  // As "best effort" or "fixed share, 5000000 ns".
  std::string scheduler;
  uint32_t enabled_vfs = 0;
  // In the order of their starts.
  std::vector<Instance> instances;
  std::vector<Vgpu> vgpus;
  // The addresses of its VFs that are on VFIO.
  std::vector<std::string> vfio_vfs;
};

// A simulated GPU host, kept wholly in a folder. Any number of processes may use one at once, and
// it stays consistent when any of them is killed.
class Machine {
 public:
  // Builds the machine that `description` describes in `dir`, or opens the one that is there.
  // Refuses if that one was first built from a different description.
  static absl::StatusOr<Machine> Create(const std::string& dir, const std::string& description);
  static absl::StatusOr<Machine> Open(const std::string& dir);

  // Only the state behind the stand-in libraries, for the GPUs of `description` on the running
  // kernel: NVML sees those that the real /sys shows on the nvidia driver.
  static absl::StatusOr<Machine> CreateOnRealKernel(const std::string& dir,
                                                    const std::string& description);

  const std::string& dir() const { return dir_; }
  // The folder that holds its sys, proc, dev and lib/modules.
  std::string root() const;
  std::string HostName() const;
  std::unique_ptr<Kernel> MakeKernel() const;
  // The subnet manager of its InfiniBand fabric. That is another machine, so a reboot leaves it be.
  std::unique_ptr<SubnetManager> MakeSubnetManager() const;

  // Acting on it.

  absl::Status AddFault(const Fault& fault) const;
  // Also lets hung calls finish.
  absl::Status ClearFaults() const;
  absl::Status SetLatency(const std::string& operation, int milliseconds) const;
  absl::Status SetFabricManager(FabricManagerState state) const;
  // Changes a partition as another client of Fabric Manager would.
  absl::Status SetPartitionActive(uint32_t id, bool active) const;
  // Makes a device stop answering, as one that fell off the bus does, or answer again.
  absl::Status SetDeviceDead(const PciAddress& address, bool dead) const;
  // Moves a device to its own host driver, to VFIO or to "none", as someone else might.
  absl::Status Rebind(const PciAddress& address, const std::string& driver) const;
  // The device is removed and rescanned, and comes back in that IOMMU group on its host driver.
  absl::Status Regroup(const PciAddress& address, uint32_t group) const;
  // As nvidia-smi -pm would. Turning it off also frees an unbind that waits for it.
  absl::Status SetPersistenceMode(const PciAddress& gpu, bool enabled) const;
  // If nvidia-persistenced runs, it lists the GPUs afresh and holds each that is in persistence
  // mode. Until then, it finds only one of them after all have been off their driver at once.
  absl::Status RestartPersistenceDaemon() const;
  // As an operator or a passthrough tenant could leave it. The GPU's slices go.
  absl::Status SetMigMode(const PciAddress& gpu, bool on) const;
  // Removes the GPU's instances and vGPUs, as someone else might. It is never a violation.
  absl::Status EraseSlices(const PciAddress& gpu) const;
  // Gives a network interface an IPv4 address, or takes it away. Its flags stay as they are.
  absl::Status SetInterfaceAddressed(const std::string& interface, bool addressed) const;
  // While it is down, every call to it fails and the partitions stay as they are.
  absl::Status SetSubnetManagerUp(bool up) const;
  // At first it reports a hardened fabric.
  absl::Status SetSubnetSecurity(const SubnetSecurity& security) const;
  // Puts a port in exactly these partitions, as someone else might. Without `as_joined` it is a
  // limited member. A VF must have had a GUID.
  absl::Status SetPkeys(const PciAddress& nic, const std::set<Pkey>& pkeys,
                        bool as_joined = true) const;
  // As `ip link set` would, but with no fault and no recorded operation.
  absl::Status SetVfSetting(const PciAddress& vf, VfSetting setting, uint64_t value) const;
  // The settings of the NIC's VFs go. It lasts until the NIC leaves its driver.
  absl::Status SetEmbeddedSwitch(const PciAddress& nic, EmbeddedSwitch mode) const;
  // A new boot id, every device on its boot driver, no partition active, no fault or hung call
  // left. With a description, the machine comes back as that one: parts gone, replaced or moved.
  absl::Status Reboot(const std::optional<std::string>& description = std::nullopt) const;

  // Starts a VM of `tenant` on these GPUs, in this process; it runs until the descriptors are
  // closed. Fails as QEMU would on a group that is missing, busy or not viable. Records a violation
  // if a GPU was not reset since another tenant used it, if the GPUs are not exactly one active
  // partition on a shared NVSwitch board, or if a NIC among them is in several pkeys.
  absl::StatusOr<std::vector<UniqueFd>> StartVm(const std::string& tenant,
                                                const std::vector<PciAddress>& gpus) const;
  // The same on the IOMMU group of a vGPU or a VF. With Fabric Manager in vGPU mode, a time-sliced
  // vGPU whose VF is not in an active partition is a violation.
  absl::StatusOr<std::vector<UniqueFd>> StartVmOnGroup(const std::string& tenant, int group) const;
  // Uses a MIG device in this process until the descriptors are closed.
  absl::StatusOr<std::vector<UniqueFd>> StartContainer(const std::string& mig_uuid) const;
  // Shows the process `pid` in the control group /containers/PID, as a container that has a MIG
  // device's nodes and opens none. Until it is ended, a new slice that fits them is a violation.
  absl::Status StartIdleContainer(const std::string& mig_uuid, int pid) const;
  absl::Status EndIdleContainer(int pid) const;
  // Opens a GPU through its host driver, as a CUDA program or a monitoring agent would.
  absl::StatusOr<UniqueFd> OpenOnHost(const PciAddress& gpu) const;
  // Opens a device file that belongs to no one GPU, such as /dev/nvidiactl or /dev/kfd, and takes
  // a reference to each of the NVIDIA GPUs in `attached` through it.
  absl::StatusOr<std::vector<UniqueFd>> OpenSharedNode(
      const std::string& node, const std::vector<PciAddress>& attached = {}) const;

  // Looking at it from the hardware's side.

  // Empty if it has no driver, or no override.
  std::string Driver(const PciAddress& address) const;
  std::string DriverOverride(const PciAddress& address) const;
  // Of each group node.
  std::map<uint32_t, uid_t> GroupOwners() const;
  bool PersistenceMode(const PciAddress& gpu) const;
  GpuSlices Slices(const PciAddress& gpu) const;
  // The partitions, other than the default one, that a NIC's port is in. For a VF, those of the
  // last GUID that it was given, even if it has lost it since.
  std::set<Pkey> Pkeys(const PciAddress& nic) const;
  // Every setting that its link layer has; none if it is not a NIC's VF.
  VfConfig VfSettings(const PciAddress& vf) const;
  // The GPUs of a partition in address order, by the board's true wiring.
  std::vector<PciAddress> PartitionGpus(uint32_t id) const;
  std::vector<uint32_t> ActivePartitions() const;
  // Every function that differs from how it booted (driver, override, reset methods, persistence
  // mode, ACS, VFs), is cut into slices or set up for them, is in a pkey, has VF settings, or still
  // holds a tenant's data, with what differs. A NIC's VF is listed under its own address.
  struct Difference {
    PciAddress address;
    std::string what;
  };
  std::vector<Difference> DifferencesFromBoot() const;
  // The changing calls since the last TakeOperations, oldest first. Only the newest few thousand
  // are kept.
  std::vector<Operation> TakeOperations() const;
  // Harm that was done: a reset, unbind or deactivation under a running VM, a running VM's
  // partition left out of the active set, a tenant's data reaching another tenant or a host driver,
  // a touch of the NVLink management bridge, an NVSwitch or the boot console that the host was
  // using. For slices: a removal, reset, unbind or sriov-manage while one is in use, an NVIDIA VF
  // on VFIO, and a GPU in MIG mode in an active partition of several.
  std::vector<std::string> Violations() const;

 private:
  explicit Machine(std::string dir) : dir_(std::move(dir)) {}

  std::string dir_;
};

}  // namespace gpupart::sim
