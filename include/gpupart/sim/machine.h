#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/backend/kernel.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/base/unique_fd.h"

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
  // acs.
  // Reading: list_partitions, nvml_query.
  std::string name;
  // A PCI address, a group number, a partition id or a module name; empty if it has none.
  std::string target;

  friend auto operator<=>(const Operation&, const Operation&) = default;
};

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
  // As nvidia-smi -pm would. Turning it off also frees an unbind that waits for it.
  absl::Status SetPersistenceMode(const PciAddress& gpu, bool enabled) const;
  // Gives a network interface an IPv4 address, or takes it away. Its flags stay as they are.
  absl::Status SetInterfaceAddressed(const std::string& interface, bool addressed) const;
  // A new boot id, every device on its boot driver, no partition active, no fault or hung call
  // left. With a description, the machine comes back as that one: parts gone, replaced or moved.
  absl::Status Reboot(const std::optional<std::string>& description = std::nullopt) const;

  // Starts a VM of `tenant` on these GPUs, in this process; it runs until the descriptors are
  // closed. Fails as QEMU would on a group that is missing, busy or not viable. Records a violation
  // if a GPU was not reset since another tenant used it, or if the GPUs are not exactly one active
  // partition on a shared NVSwitch board.
  absl::StatusOr<std::vector<UniqueFd>> StartVm(const std::string& tenant,
                                                const std::vector<PciAddress>& gpus) const;
  // Opens a GPU through its host driver, as a CUDA program or a monitoring agent would.
  absl::StatusOr<UniqueFd> OpenOnHost(const PciAddress& gpu) const;

  // Looking at it from the hardware's side.

  // Empty if it has no driver, or no override.
  std::string Driver(const PciAddress& address) const;
  std::string DriverOverride(const PciAddress& address) const;
  bool PersistenceMode(const PciAddress& gpu) const;
  // The GPUs of a partition in address order, by the board's true wiring.
  std::vector<PciAddress> PartitionGpus(uint32_t id) const;
  std::vector<uint32_t> ActivePartitions() const;
  // Every function that differs from how it booted (driver, override, reset methods, persistence
  // mode) or still holds a tenant's data, with what differs.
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
  // using.
  std::vector<std::string> Violations() const;

 private:
  explicit Machine(std::string dir) : dir_(std::move(dir)) {}

  std::string dir_;
};

}  // namespace gpupart::sim
