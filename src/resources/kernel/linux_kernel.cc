#include <absl/strings/str_split.h>
#include <endian.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <libkmod.h>
#include <linux/vfio.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include <cerrno>
#include <cstring>
#include <map>
#include <set>

#include "gpupart/base/files.h"
#include "gpupart/base/processes.h"
#include "gpupart/base/text.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "linux_calls.h"
#include "vfio_registers.h"

namespace gpupart {
namespace {

// The kernel allows a process 65,530 mappings by default.
constexpr size_t kMaxMapsBytes = size_t{16} << 20;

// Without AT_STATX_DONT_SYNC, one file on a dead NFS server would hang the whole scan.
std::optional<dev_t> CharacterDevice(const std::string& path) {
  struct statx info {};
  if (statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, STATX_TYPE, &info) != 0 ||
      !S_ISCHR(info.stx_mode)) {
    return std::nullopt;
  }
  return makedev(info.stx_rdev_major, info.stx_rdev_minor);
}

Holder::Role RoleOf(const std::string& root, const std::string& process) {
  constexpr uid_t kFirstOrdinaryUser = 1000;
  if (IsFellowHelper(process)) return Holder::Role::kHelper;
  // An ordinary user could run the real program with code of their own in it.
  if (UserOfProcess(process).value_or(kFirstOrdinaryUser) >= kFirstOrdinaryUser) {
    return Holder::Role::kOther;
  }
  const auto runs = [&](const char* name) {
    return RunsProgram(process, root + "/usr/bin/" + name);
  };
  if (runs("nvidia-persistenced")) return Holder::Role::kPersistenceDaemon;
  const bool is_service = runs("nv-fabricmanager") || runs("nvidia-vgpu-mgr") ||
                          runs("nvidia-vgpud") || runs("nv-hostengine");
  return is_service ? Holder::Role::kNvidiaService : Holder::Role::kOther;
}

class LinuxKernel final : public Kernel {
 public:
  explicit LinuxKernel(std::string root) : root_(std::move(root)) {}

  const std::string& root() const override { return root_; }

  absl::Status Write(const std::string& path, const std::string& value) override {
    ASSIGN_OR_RETURN(const UniqueFd fd, OpenFile(root_ + path, O_WRONLY | O_TRUNC));
    if (write(fd.get(), value.data(), value.size()) >= 0) return absl::OkStatus();
    const int error = errno;
    return ErrnoError(error, absl::StrCat("write ", Quote(value), " to ", path));
  }

  absl::Status WriteConfigWord(const PciAddress& address, size_t offset, uint16_t value) override {
    const std::string path = DevicePath(address) + "/config";
    ASSIGN_OR_RETURN(const UniqueFd fd, OpenFile(root_ + path, O_WRONLY));
    const uint16_t word = htole16(value);
    if (pwrite(fd.get(), &word, sizeof word, static_cast<off_t>(offset)) >= 0) {
      return absl::OkStatus();
    }
    const int error = errno;
    return ErrnoError(error, "write to " + path);
  }

  absl::StatusOr<std::set<std::string>> AddressedInterfaces() override {
    std::set<std::string> names;
    if (!root_.empty()) return names;
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) return ErrnoError(errno, "list the network addresses");
    for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
      if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET) continue;
      // An address may have a label, as eth0:1.
      names.emplace(each->ifa_name, strcspn(each->ifa_name, ":"));
    }
    freeifaddrs(first);
    return names;
  }

  absl::StatusOr<VfConfig> ReadVf(const std::string& interface, uint32_t vf) override {
    if (!root_.empty()) return ErrnoError(ENOSYS, "use netlink under --root");
    return ReadVfOverNetlink(interface, vf);
  }

  absl::Status SetVf(const std::string& interface, uint32_t vf, VfSetting setting,
                     uint64_t value) override {
    if (!root_.empty()) return ErrnoError(ENOSYS, "use netlink under --root");
    return SetVfOverNetlink(interface, vf, setting, value);
  }

  absl::StatusOr<UniqueFd> OpenVfioGroup(int group) override {
    return OpenFile(root_ + VfioGroupNode(group), O_RDWR);
  }

  absl::StatusOr<bool> IsGroupViable(int group, int group_fd) override {
    vfio_group_status status{.argsz = sizeof status};
    if (ioctl(group_fd, VFIO_GROUP_GET_STATUS, &status) != 0)
      return NodeError("query", VfioGroupNode(group));
    return (status.flags & VFIO_GROUP_FLAGS_VIABLE) != 0;
  }

  absl::StatusOr<RegisterReader> OpenRegisters(const PciAddress& address, uint64_t bytes) override {
    return OpenRegistersThroughVfio(root_, address, bytes);
  }

  absl::StatusOr<uid_t> NodeOwner(const std::string& node) override {
    struct stat info {};
    if (stat((root_ + node).c_str(), &info) != 0) return NodeError("stat", node);
    return info.st_uid;
  }

  absl::Status SetNodeOwner(const std::string& node, uid_t owner) override {
    // The last owner could have let others in by group, mode or ACL. Root takes the node first,
    // since only its owner may change those.
    const std::string path = root_ + node;
    if (chown(path.c_str(), 0, 0) != 0) return NodeError("chown", node);
    removexattr(path.c_str(), "system.posix_acl_access");
    if (chmod(path.c_str(), 0600) != 0 || chown(path.c_str(), owner, 0) != 0) {
      return NodeError("chown", node);
    }
    return absl::OkStatus();
  }

  std::vector<Holder> FindHolders(const std::vector<DeviceNode>& nodes) override {
    std::map<dev_t, std::string> wanted;
    std::map<absl::string_view, dev_t> numbers;
    for (const DeviceNode& node : nodes) {
      const auto number = node.number ? node.number : CharacterDevice(root_ + node.path);
      if (!number) continue;
      wanted[*number] = node.path;
      numbers[node.path] = *number;
    }
    std::vector<Holder> holders;
    if (wanted.empty()) return holders;
    for (const std::string& pid : ListDirectory(root_ + "/proc")) {
      if (pid.find_first_not_of("0123456789") != std::string::npos) continue;
      const std::string process = absl::StrCat(root_, "/proc/", pid);
      std::set<dev_t> held;
      for (const std::string& fd : ListDirectory(process + "/fd")) {
        const auto number = CharacterDevice(absl::StrCat(process, "/fd/", fd));
        if (number && wanted.contains(*number)) held.insert(*number);
      }
      // A mapping keeps its file open after the descriptor is closed.
      const std::string maps = ReadFile(process + "/maps", kMaxMapsBytes).value_or("");
      for (const absl::string_view line : absl::StrSplit(maps, '\n')) {
        const auto mapped = numbers.find(line.substr(line.rfind(' ') + 1));
        if (mapped != numbers.end()) held.insert(mapped->second);
      }
      for (const dev_t number : held) {
        holders.push_back({std::stoi(pid), Printable(ReadAttribute(process + "/comm").value_or("")),
                           wanted[number], RoleOf(root_, process)});
      }
    }
    return holders;
  }

  absl::StatusOr<UniqueFd> WatchOpens(const std::vector<std::string>& nodes) override {
    return WatchFiles(root_, nodes, IN_OPEN);
  }

  std::vector<UniqueFd> WatchDevices() override {
    return root_.empty() ? WatchDevicesOverNetlink() : std::vector<UniqueFd>();
  }

  std::vector<UniqueFd> WatchLog() override {
    return root_.empty() ? WatchKernelLog() : std::vector<UniqueFd>();
  }

  std::optional<std::string> CountOpenFiles() override {
    return root_.empty() ? CountModuleReferences() : std::nullopt;
  }

  absl::Status LoadModule(const std::string& name) override {
    if (!root_.empty()) return ErrnoError(ENOTSUP, "load the module " + name + " under --root");
    const std::unique_ptr<kmod_ctx, decltype(&kmod_unref)> context(kmod_new(nullptr, nullptr),
                                                                   kmod_unref);
    kmod_list* matches = nullptr;
    int result =
        context ? kmod_module_new_from_lookup(context.get(), name.c_str(), &matches) : -ENOMEM;
    if (result == 0 && matches == nullptr) result = -ENOENT;
    if (result == 0) {
      kmod_module* module = kmod_module_get_module(matches);
      // An install command would run in a shell. Operators use one to forbid a module.
      const auto refuse = [](kmod_module*, const char*, void*) { return -EPERM; };
      result = kmod_module_probe_insert_module(module, 0, nullptr, refuse, nullptr, nullptr);
      kmod_module_unref(module);
    }
    kmod_module_unref_list(matches);
    return result == 0 ? absl::OkStatus() : ErrnoError(-result, "load the module " + name);
  }

  absl::StatusOr<std::vector<uint32_t>> CallPersistenceDaemon(
      uint32_t procedure, const std::vector<uint32_t>& arguments) override {
    return CallPersistenceSocket(root_ + "/run/nvidia-persistenced/socket", procedure, arguments);
  }

  absl::StatusOr<ProgramResult> RunProgram(const std::string& path,
                                           const std::vector<std::string>& arguments) override {
    if (!root_.empty()) return ErrnoError(ENOTSUP, "run " + path + " under --root");
    return RunToCompletion(path, arguments);
  }

 private:
  absl::Status NodeError(const char* operation, const std::string& node) const {
    const int error = errno;
    return ErrnoError(error, absl::StrCat(operation, " ", root_, node));
  }

  const std::string root_;
};

}  // namespace

std::unique_ptr<Kernel> MakeLinuxKernel(std::string root) {
  return std::make_unique<LinuxKernel>(std::move(root));
}

}  // namespace gpupart
