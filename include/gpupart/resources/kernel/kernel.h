#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpupart/base/fields.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/unique_fd.h"

namespace gpupart {

// A device file, such as /dev/nvidia3.
struct DeviceNode {
  std::string path;
  // For when the file is missing here but may exist in a container.
  std::optional<dev_t> number;
};

// A process that has a device file open.
struct Holder {
  // Judged by its program's file and its user, which a process cannot choose as it can its name.
  enum class Role { kOther, kHelper, kPersistenceDaemon, kNvidiaService };

  int pid = 0;
  std::string command;
  std::string node;
  Role role = Role::kOther;
  GPUPART_FIELDS(pid, command, node, role)
};

struct ProgramResult {
  // 128 plus the signal, if one ended it.
  int exit_status = 0;
  // The start of its standard output and error.
  std::string output;
};

// What a NIC's physical function imposes on one of its VFs. A MAC is the low 48 bits of its value,
// a link state is an IFLA_VF_LINK_STATE_ constant, and a switch is 0 or 1. A VLAN that is not
// 802.1Q reads with its protocol above the low 16 bits.
enum class VfSetting { kNodeGuid, kPortGuid, kLinkState, kMac, kVlan, kSpoofCheck, kTrust };
using VfConfig = std::map<VfSetting, uint64_t>;

// Reads the 32-bit register at an offset. The device stays open for as long as a copy of this
// lives.
using RegisterReader = std::function<absl::StatusOr<uint32_t>(uint32_t offset)>;

// The operations that a plain directory cannot stand in for. Everything else is read straight from
// the tree under root(). Paths given to these methods are absolute and do not include the root.
// Errors keep the kernel's errno (see ErrnoOf). All methods are thread-safe.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // The prefix of /sys, /proc and /dev; empty on the machine itself.
  virtual const std::string& root() const = 0;

  // Writes a sysfs attribute with one write(2). Can block for ever, and cannot be interrupted.
  virtual absl::Status Write(const std::string& path, const std::string& value) = 0;

  // Writes one 16-bit register of a function's configuration space.
  virtual absl::Status WriteConfigWord(const PciAddress& address, size_t offset,
                                       uint16_t value) = 0;

  // The network interfaces that have an IPv4 address.
  virtual absl::StatusOr<std::set<std::string>> AddressedInterfaces() = 0;

  // The settings that the driver reports for VF number `vf` of a physical function's interface:
  // none if it has no such VF. Both calls can block in the driver, and give ENODEV for an unknown
  // interface.
  virtual absl::StatusOr<VfConfig> ReadVf(const std::string& interface, uint32_t vf) = 0;
  virtual absl::Status SetVf(const std::string& interface, uint32_t vf, VfSetting setting,
                             uint64_t value) = 0;

  // Opens /dev/vfio/<group>. Only one open file can exist at a time: EBUSY if there is another,
  // ENOENT if no device of the group is on a VFIO driver.
  virtual absl::StatusOr<UniqueFd> OpenVfioGroup(int group) = 0;

  // Whether no member of the open group is on a driver that forbids handing it to a VM.
  virtual absl::StatusOr<bool> IsGroupViable(int group, int group_fd) = 0;

  // Opens BAR0 through VFIO, which lockdown allows where it refuses sysfs's file. This process must
  // have the function's group open, if the kernel has group nodes. The kernel resets the function
  // on opening and on closing, unless its BAR0 has less than `bytes`, which is ERANGE.
  virtual absl::StatusOr<RegisterReader> OpenRegisters(const PciAddress& address,
                                                       uint64_t bytes) = 0;

  // The owner of a VFIO group's or device's node. A new node belongs to root. Setting it shuts
  // everyone else out.
  virtual absl::StatusOr<uid_t> NodeOwner(const std::string& node) = 0;
  virtual absl::Status SetNodeOwner(const std::string& node, uid_t owner) = 0;

  // Every process that has one of `nodes` open or mapped, in any mount namespace, once for each
  // node.
  virtual std::vector<Holder> FindHolders(const std::vector<DeviceNode>& nodes) = 0;

  // A descriptor that is readable once anyone has opened one of these device files, or removed it.
  virtual absl::StatusOr<UniqueFd> WatchOpens(const std::vector<std::string>& nodes) = 0;

  // Descriptors that do not block, and are readable once a device has come, gone or changed its
  // driver, or a network interface, address or route has changed. None if that cannot be watched.
  virtual std::vector<UniqueFd> WatchDevices() = 0;
  // The same for a new record in the kernel's log.
  virtual std::vector<UniqueFd> WatchLog() = 0;

  // A text that changes with the number of open files of GPUs, NICs and VFIO, whichever copy of a
  // node they were opened through. Nothing if they cannot be counted. Quick.
  virtual std::optional<std::string> CountOpenFiles() = 0;

  // Loads a module and what it depends on. Succeeds if it is loaded or built in.
  virtual absl::Status LoadModule(const std::string& name) = 0;

  // Calls a procedure of nvidia-persistenced, whose arguments and results are all 32-bit words.
  // ENOENT or ECONNREFUSED if it is not running.
  virtual absl::StatusOr<std::vector<uint32_t>> CallPersistenceDaemon(
      uint32_t procedure, const std::vector<uint32_t>& arguments) = 0;

  // Runs a vendor's program, with no shell, and waits for it. A helper's time limit does not end
  // the wait, so the helper's locks last for as long as the program might act.
  virtual absl::StatusOr<ProgramResult> RunProgram(const std::string& path,
                                                   const std::vector<std::string>& arguments) = 0;
};

// The running kernel. With a `root`, it acts on the tree there, loads no module, runs no
// program and sees no network.
std::unique_ptr<Kernel> MakeLinuxKernel(std::string root);

}  // namespace gpupart
