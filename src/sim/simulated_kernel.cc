#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <cerrno>
#include <climits>
#include <cstdlib>

#include "announce.h"
#include "description_keys.h"
#include "driver_core.h"
#include "file_locks.h"
#include "gpupart/base/files.h"
#include "gpupart/base/text.h"
#include "gpupart/sim/machine.h"
#include "hook.h"
#include "lasting.h"
#include "layout.h"
#include "nic.h"
#include "nvidia_driver.h"
#include "vgpu.h"

namespace gpupart::sim {
namespace {

// Above any real pid, so that a signal meant for it reaches nobody.
constexpr int kPersistenceDaemonPid = 4194305;

// What a write to one attribute does.
struct Store {
  std::string operation;
  std::string device;
  std::function<int(Transaction&, const Device&)> action;
};

Store UnbindStore(const std::string& driver, const std::string& name) {
  return {"unbind", name,
          [driver, begun = false](Transaction& files, const Device& device) mutable {
            if (!std::exchange(begun, true)) {
              if (const int error = Unbind(files, device, driver)) return error;
            }
            return IsUnbinding(files, device.name) ? kMustWait : 0;
          }};
}

// Like an unbind from VFIO, it waits for the VM.
Store RemoveStore(const std::string& parent_name, const std::string& uuid,
                  const std::string& line) {
  return {"mdev_remove", parent_name,
          [uuid, line, begun = false](Transaction& files, const Device& parent) mutable {
            const auto wanted = ParseDecimal(line, UINT64_MAX);
            if (!wanted) return EINVAL;
            if (*wanted == 0) return 0;
            if (!IsUsedByVm(files, uuid)) return RemoveMediatedVgpu(files, parent, uuid);
            if (!std::exchange(begun, true))
              RecordViolation(files, "removal of the vGPU " + uuid + " under a running VM");
            return kMustWait;
          }};
}

// `path` has no links left in it. Nothing for an attribute that cannot be written.
std::optional<Store> FindStore(absl::string_view path, const std::string& value) {
  const std::vector<std::string> parts = absl::StrSplit(path, '/');
  const auto above = [&](size_t levels) {
    return levels < parts.size() ? parts[parts.size() - 1 - levels] : "";
  };
  const std::string& file = parts.back();
  const std::string folder = above(1);
  const std::string line(absl::StripSuffix(value, "\n"));
  const auto store = [](const char* operation, const std::string& name, auto* function,
                        const auto&... words) {
    return Store{operation, name, [=](Transaction& files, const Device& device) {
                   return function(files, device, words...);
                 }};
  };
  if (file == "driver_override") return store("override", folder, SetOverride, value);
  if (file == "reset") return store("reset", folder, Reset, value);
  if (file == "reset_method") return store("reset_method", folder, SetResetMethods, value);
  if (file == "sriov_numvfs") return store("sriov_numvfs", folder, SetVfCount, value);
  if (file == "sriov_drivers_autoprobe") {
    return store("sriov_autoprobe", folder, SetVfAutoprobe, value);
  }
  if (file == "unbindLock") return store("unbind_lock", folder, SetUnbindLock, value);
  if (file == "drivers_probe") return store("probe", line, Probe);
  if (file == "unbind") return UnbindStore(folder, line);
  if (file == "bind") return store("bind", line, Bind, folder);
  if (file == "create") return store("mdev_create", above(3), CreateMediatedVgpu, folder, line);
  if (file == "remove") return RemoveStore(above(2), folder, line);
  if (file == "current_vgpu_type") return store("vgpu_type", above(2), SetVgpuType, value);
  return std::nullopt;
}

absl::Status ErrnoStatus(const absl::StatusOr<int>& error, const std::string& what) {
  return error.ok() && *error != 0 ? ErrnoError(*error, what) : error.status();
}

std::string NodeName(const std::string& node) { return node.substr(node.rfind('/') + 1); }

std::string GroupNode(int group) { return absl::StrCat(layout::kGroupNodes, group); }

// Simulated nodes are plain files, so a number stands for the node that the driver makes for it.
std::string NodePath(const DeviceNode& node) {
  constexpr unsigned kNvidiaMajor = 195;
  constexpr unsigned kFirstSharedMinor = 254;
  if (!node.number || major(*node.number) != kNvidiaMajor ||
      minor(*node.number) >= kFirstSharedMinor) {
    return node.path;
  }
  return absl::StrCat("/dev/nvidia", minor(*node.number));
}

class SimulatedKernel final : public Kernel {
 public:
  explicit SimulatedKernel(const std::string& dir)
      : dir_(dir), root_(absl::StrCat(dir, "/", layout::kRoot)) {}

  const std::string& root() const override { return root_; }

  absl::Status Write(const std::string& path, const std::string& value) override {
    char resolved[PATH_MAX];
    if (realpath((root_ + path).c_str(), resolved) == nullptr) {
      const int error = errno;
      return ErrnoError(error, "open " + path);
    }
    absl::string_view inside = resolved;
    const std::optional<Store> store =
        absl::ConsumePrefix(&inside, root_ + "/") ? FindStore(inside, value) : std::nullopt;
    if (!store) return ErrnoError(EACCES, "open " + path);
    // A write of no bytes never reaches the attribute.
    if (value.empty()) return absl::OkStatus();
    const std::string what = absl::StrCat("write ", Quote(value), " to ", path);
    const auto address = PciAddress::Parse(store->device);
    if (!address.ok() || address->ToString() != store->device) return ErrnoError(ENODEV, what);
    return ErrnoStatus(PerformStore(*store, ENODEV), what);
  }

  absl::Status WriteConfigWord(const PciAddress& address, size_t offset, uint16_t value) override {
    const std::string name = address.ToString();
    const auto write = [&](Transaction& files, const Device& device) {
      return WriteConfig(files, device, offset, value);
    };
    return ErrnoStatus(PerformStore({"acs", name, write}, ENOENT),
                       "write to the config of " + name);
  }

  absl::StatusOr<std::set<std::string>> AddressedInterfaces() override {
    return FromHardware(dir_, [](Transaction& files) -> absl::StatusOr<std::set<std::string>> {
      const std::vector<std::string> names = files.List(layout::kAddressed);
      return std::set(names.begin(), names.end());
    });
  }

  absl::StatusOr<VfConfig> ReadVf(const std::string& interface, uint32_t vf) override {
    return FromHardware(dir_, [&](Transaction& files) -> absl::StatusOr<VfConfig> {
      ASSIGN_OR_RETURN(const std::string name, VfBehind(files, interface, vf));
      const auto device = LoadDevice(files, name);
      return device ? LoadVfSettings(files, *device) : VfConfig();
    });
  }

  absl::Status SetVf(const std::string& interface, uint32_t vf, VfSetting setting,
                     uint64_t value) override {
    const auto find = [&](Transaction& files) { return VfBehind(files, interface, vf); };
    ASSIGN_OR_RETURN(const std::string name, FromHardware(dir_, find));
    const std::string what = absl::StrCat("change VF ", vf, " of ", interface);
    if (name.empty()) return ErrnoError(EINVAL, what);
    const auto change = [&](Transaction& files, const Device& device) {
      return ChangeVf(files, device, setting, value);
    };
    return ErrnoStatus(PerformStore({VfOperation(setting), name, change}, EINVAL), what);
  }

  absl::StatusOr<UniqueFd> OpenVfioGroup(int group) override {
    return FromHardware(dir_, [&](Transaction& files) -> absl::StatusOr<UniqueFd> {
      // A real device descriptor keeps its group open, whichever of the two is closed first.
      if (IsGroupUsedByVm(files, group)) {
        return ErrnoError(EBUSY, absl::StrCat("open /dev/vfio/", group));
      }
      return OpenLocked(files, GroupNode(group), Opener::kGroupUser);
    });
  }

  absl::StatusOr<bool> IsGroupViable(int group, int group_fd) override {
    return FromHardware(dir_, [&](Transaction& files) -> absl::StatusOr<bool> {
      struct stat node {};
      const int error = fstat(group_fd, &node) != 0 ? EBADF : node.st_nlink == 0 ? ENODEV : 0;
      if (error != 0) return ErrnoError(error, absl::StrCat("query /dev/vfio/", group));
      return IsViable(files, group);
    });
  }

  absl::StatusOr<RegisterReader> OpenRegisters(const PciAddress& address,
                                               uint64_t /*bytes*/) override {
    RETURN_IF_ERROR(WithDevice(dir_, address, [&](Transaction& files, const Device& device) {
      const bool held =
          device.spec.iommu_group && IsLocked(files, GroupNode(*device.spec.iommu_group));
      if (!held || !IsVfioDriver(DriverOf(files, device)))
        return ErrnoError(EBADF, "open the registers of " + device.name);
      if (IsUsedByVm(files, device.name))
        RecordViolation(files,
                        "the registers of " + device.name + " were opened under a running VM");
      return absl::OkStatus();
    }));
    return [dir = dir_, name = address.ToString()](uint32_t offset) -> absl::StatusOr<uint32_t> {
      uint32_t value = 0;
      const auto read = [&](Transaction& files) {
        const std::optional<Device> gpu = LoadDevice(files, name);
        if (gpu) value = RegisterOf(files, *gpu, offset);
        return gpu ? 0 : ENODEV;
      };
      ASSIGN_OR_RETURN(const int error, Perform(dir, {.operation = {"read_register", name},
                                                      .typical_failure = EIO,
                                                      .action = read}));
      if (error != 0) return ErrnoError(error, "read a register of " + name);
      return value;
    };
  }

  absl::StatusOr<uid_t> NodeOwner(const std::string& node) override {
    return FromHardware(dir_, [&](Transaction& files) -> absl::StatusOr<uid_t> {
      if (!files.Exists(layout::kRoot + node)) return ErrnoError(ENOENT, "stat " + node);
      return static_cast<uid_t>(files.ReadNumber(layout::kNodeOwners + NodeName(node)));
    });
  }

  absl::Status SetNodeOwner(const std::string& node, uid_t owner) override {
    return Change({"chown", NodeName(node)}, "chown " + node, [&](Transaction& files) {
      if (!files.Exists(layout::kRoot + node)) return ENOENT;
      const std::string path = layout::kNodeOwners + NodeName(node);
      const uid_t before = files.ReadNumber(path);
      if (before != 0 && owner != 0 && owner != before) {
        RecordViolation(
            files, absl::StrCat(node, " went from user ", before, " straight to user ", owner));
      }
      files.PutLine(path, owner);
      return 0;
    });
  }

  std::vector<Holder> FindHolders(const std::vector<DeviceNode>& nodes) override {
    std::vector<Holder> holders;
    std::vector<std::pair<DeviceNode, std::vector<Holder>>> locked;
    WithHardware(dir_, [&](Transaction& files) {
      for (const DeviceNode& node : nodes) {
        const std::string path = layout::kRoot + NodePath(node);
        if (IsLocked(files, path)) locked.emplace_back(node, FindNotedLockers(files, path));
        if (!NodePath(node).starts_with("/dev/nvidia")) continue;
        const std::string gpu = files.ReadLine(path);
        const bool is_shared = path == kControlNode || path.ends_with("-modeset");
        if (is_shared ? !files.List(layout::kPersistence).empty()
                      : !gpu.empty() && files.Exists(layout::kPersistence + gpu)) {
          holders.push_back({kPersistenceDaemonPid, "nvidia-persiste", node.path,
                             Holder::Role::kPersistenceDaemon});
        }
      }
      return absl::OkStatus();
    }).IgnoreError();
    for (auto& [node, lockers] : locked) {
      // It was locked by hand, or its descriptor was passed on.
      if (lockers.empty()) lockers = FindLockers(root_ + NodePath(node));
      for (Holder& holder : lockers) {
        holder.node = node.path;
        holders.push_back(std::move(holder));
      }
    }
    return holders;
  }

  absl::StatusOr<UniqueFd> WatchOpens(const std::vector<std::string>& nodes) override {
    return WatchFiles(root_, nodes, IN_CLOSE_WRITE);
  }

  std::vector<UniqueFd> WatchDevices() override {
    return ListenTo(absl::StrCat(dir_, "/", layout::kDeviceEvents));
  }

  std::vector<UniqueFd> WatchLog() override {
    return ListenTo(absl::StrCat(dir_, "/", layout::kLogEvents));
  }

  std::optional<std::string> CountOpenFiles() override {
    std::optional<std::string> counts;
    Transaction::Run(dir_, [&](Transaction& files) {
      counts = ListOpenNodes(files);
      return absl::OkStatus();
    }).IgnoreError();
    return counts;
  }

  absl::Status LoadModule(const std::string& name) override {
    return Change({"load_module", name}, "load the module " + name,
                  [&](Transaction& files) { return LoadDriver(files, name); });
  }

  absl::StatusOr<std::vector<uint32_t>> CallPersistenceDaemon(
      uint32_t procedure, const std::vector<uint32_t>& arguments) override {
    constexpr uint32_t kSet = 1;
    constexpr uint32_t kNoSuchDevice = 2;
    constexpr int kDriverError = 3;
    if (arguments.size() != (procedure == kSet ? 5 : 4)) return ErrnoError(EPROTO, "call");
    const std::string name = absl::StrFormat("%04x:%02x:%02x.%x", arguments[0], arguments[1],
                                             arguments[2], arguments[3]);
    std::optional<Device> gpu;
    uint32_t mode = 0;
    bool refuses = false;
    RETURN_IF_ERROR(WithHardware(dir_, [&](Transaction& files) {
      if (!PersistenceDaemonRuns(files)) return ErrnoError(ENOENT, "call nvidia-persistenced");
      gpu = LoadDevice(files, name);
      mode = gpu && PersistenceDaemonHolds(files, *gpu) ? 1 : 0;
      refuses =
          gpu && procedure == kSet && arguments[4] != 0 && !PersistenceDaemonFinds(files, *gpu);
      return absl::OkStatus();
    }));
    // Its list of GPUs is made when it starts.
    if (!gpu || gpu->spec.driver != kNvidiaDriver) return std::vector{kNoSuchDevice};
    if (procedure != kSet) return std::vector<uint32_t>{0, mode};
    if (refuses) return std::vector<uint32_t>{kDriverError};
    const auto set = [&](Transaction& files) {
      SetDaemonPersistence(files, *gpu, arguments[4] != 0);
      return 0;
    };
    const Call call{
        .operation = {"persistence", name}, .typical_failure = kDriverError, .action = set};
    ASSIGN_OR_RETURN(const uint32_t status, Perform(dir_, call));
    return std::vector{status};
  }

  absl::StatusOr<ProgramResult> RunProgram(const std::string& path,
                                           const std::vector<std::string>& arguments) override {
    if (path.ends_with("/nv-fabricmanager")) return PrintFabricManagerVersion();
    if (!path.ends_with("/sriov-manage")) return ErrnoError(ENOENT, "run " + path);
    if (arguments.size() != 2 || (arguments[0] != "-e" && arguments[0] != "-d")) {
      return ProgramResult{1, "Usage: sriov-manage -e|-d ADDRESS\n"};
    }
    const absl::StatusOr<PciAddress> address = PciAddress::Parse(arguments[1]);
    if (!address.ok()) return ProgramResult{1, std::string(address.status().message())};
    const std::string name = address->ToString();
    const auto manage = [&](Transaction& files, const Device& gpu) {
      return SriovManage(files, gpu, arguments[0] == "-e");
    };
    ASSIGN_OR_RETURN(const int error, PerformStore({"sriov_manage", name, manage}, ENODEV));
    if (error == 0) return ProgramResult();
    return ProgramResult{1, error == EBUSY ? "Cannot obtain unbindLock for " + name
                                           : std::string(ErrnoError(error, name).message())};
  }

 private:
  absl::StatusOr<ProgramResult> PrintFabricManagerVersion() const {
    return FromHardware(dir_, [&](Transaction& files) -> absl::StatusOr<ProgramResult> {
      ASSIGN_OR_RETURN(const HostDescription host, LoadHost(files));
      if (host.fabric == FabricGeneration::kNone) return ErrnoError(ENOENT, "run nv-fabricmanager");
      return ProgramResult{0,
                           absl::StrCat("Fabric Manager version is : ", NvidiaVersion(host), "\n")};
    });
  }

  absl::Status Change(const Operation& operation, const std::string& what,
                      const std::function<int(Transaction&)>& action) const {
    const Call call{.operation = operation, .typical_failure = EIO, .action = action};
    return ErrnoStatus(Perform(dir_, call), what);
  }

  // `if_missing` is the errno for a device that does not exist.
  absl::StatusOr<int> PerformStore(const Store& store, int if_missing) const {
    const auto action = [&](Transaction& files) {
      const auto device = LoadDevice(files, store.device);
      return device ? store.action(files, *device) : if_missing;
    };
    return Perform(dir_, {{store.operation, store.device}, EIO, store.device, action});
  }

  const std::string dir_;
  const std::string root_;
};

}  // namespace

std::unique_ptr<Kernel> Machine::MakeKernel() const {
  return std::make_unique<SimulatedKernel>(dir_);
}

}  // namespace gpupart::sim
