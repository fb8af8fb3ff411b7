#include "gpupart/resources/vfio/holder_search.h"

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <set>

#include "gpupart/base/files.h"
#include "gpupart/base/text.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/topology/device.h"
#include "resources/nvidia/driver_text.h"

namespace gpupart {
namespace {

constexpr size_t kMaxDescribed = 4;
constexpr uint32_t kMostNvidiaGpus = 32;
constexpr char kNvidiaControlNode[] = "/dev/nvidiactl";
constexpr char kNvidiaUvmNode[] = "/dev/nvidia-uvm";
constexpr char kNvidiaDisplayNode[] = "/dev/nvidia-modeset";

DeviceNode NvidiaNode(uint32_t minor) {
  return {absl::StrCat("/dev/nvidia", minor), makedev(kNvidiaMajor, minor)};
}

std::vector<DeviceNode> NodesOf(const std::string& root, const PciAddress& address) {
  const std::string device = root + DevicePath(address);
  const std::string driver = BoundDriver(root, address);
  std::vector<DeviceNode> nodes;
  const auto add_each = [&](const std::string& folder, const std::string& prefix) {
    for (const std::string& name : ListDirectory(folder)) nodes.push_back({prefix + name});
  };
  if (IsVfioDriver(driver)) {
    if (const auto group = IommuGroupOf(root, address)) {
      nodes.push_back({VfioGroupNode(*group)});
    }
    for (std::string& node : VfioDeviceNodes(root, DevicePath(address)))
      nodes.push_back({std::move(node)});
    return nodes;
  }
  if (const auto minor = driver == "nvidia" ? NvidiaMinor(root, address) : std::nullopt) {
    nodes.insert(nodes.end(), {NvidiaNode(*minor),
                               {kNvidiaControlNode, makedev(kNvidiaMajor, 255)},
                               {kNvidiaDisplayNode, makedev(kNvidiaMajor, 254)},
                               {kNvidiaUvmNode}});
  }
  // A process that opens it is attached to every AMD GPU.
  if (driver == "amdgpu") nodes.push_back({"/dev/kfd"});
  // Nothing says which node belongs to which switch, and Fabric Manager opens them all.
  if (driver == "nvidia-nvswitch") {
    for (const std::string& name : ListDirectory(root + "/dev")) {
      if (name.starts_with("nvidia-nvswitch")) nodes.push_back({"/dev/" + name});
    }
  }
  add_each(device + "/drm", "/dev/dri/");
  add_each(device + "/infiniband_verbs", "/dev/infiniband/");
  add_each(device + "/infiniband_mad", "/dev/infiniband/");
  for (const std::string& card : ListDirectory(device + "/sound")) {
    add_each(absl::StrCat(device, "/sound/", card), "/dev/snd/");
  }
  return nodes;
}

// With mode setting on, nvidia_drm keeps the GPU open although no process does. From driver 580.105
// an unbind makes it let go.
bool HeldByModeSetting(const std::string& root, const PciAddress& address) {
  return BoundDriver(root, address) == "nvidia" &&
         PathExists(root + DevicePath(address) + "/drm") &&
         ReadAttribute(root + "/sys/module/nvidia_drm/parameters/modeset") == "Y" &&
         strverscmp(ReadAttribute(root + "/sys/module/nvidia/version").value_or("").c_str(),
                    "580.105") < 0;
}

// Nothing shows which GPUs a process holds through the nodes that all of them share. One that has a
// GPU's own node open, as CUDA and NVML have, is taken to hold only those. Any other holds all.
void DropUsersOfOtherGpus(Kernel& kernel, std::vector<Holder>& holders) {
  const auto is_for_compute = [](const Holder& holder) {
    return holder.node == kNvidiaControlNode || holder.node == kNvidiaUvmNode;
  };
  // NVIDIA's services keep these open while they run, and open a GPU's own node to use it.
  std::erase_if(holders, [&](const Holder& holder) {
    return (is_for_compute(holder) || holder.node == kNvidiaDisplayNode) &&
           (IsPersistenceDaemon(holder) || holder.role == Holder::Role::kNvidiaService);
  });
  if (std::ranges::none_of(holders, is_for_compute)) return;
  std::vector<DeviceNode> nodes = {{kNvidiaControlNode, makedev(kNvidiaMajor, 255)},
                                   {kNvidiaUvmNode}};
  for (uint32_t minor = 0; minor < kMostNvidiaGpus; ++minor) nodes.push_back(NvidiaNode(minor));
  std::set<int> on_shared_nodes;
  std::set<int> on_own_nodes;
  for (const Holder& holder : kernel.FindHolders(nodes)) {
    (is_for_compute(holder) ? on_shared_nodes : on_own_nodes).insert(holder.pid);
  }
  std::erase_if(holders, [&](const Holder& holder) {
    return is_for_compute(holder) &&
           (on_own_nodes.contains(holder.pid) || !on_shared_nodes.contains(holder.pid));
  });
}

// `known` is read when it is first needed, since it lists every interface of the host.
std::vector<Holder> NetworkHolders(Kernel& kernel, const PciAddress& address,
                                   std::optional<absl::StatusOr<std::set<std::string>>>& known) {
  constexpr char kName[] = "the host's network";
  const std::optional<std::string> folder = InterfaceFolderOf(kernel.root(), address);
  std::vector<Holder> holders;
  if (!folder) return holders;
  const auto& addressed = known ? *known : known.emplace(kernel.AddressedInterfaces());
  for (const std::string& name : ListDirectory(*folder)) {
    // A wrong guess could take the host off the network.
    if (!addressed.ok()) {
      holders.push_back({0, kName,
                         absl::StrCat(Printable(name),
                                      ", for all that is known: ", addressed.status().message())});
    } else if (addressed->contains(name)) {
      holders.push_back({0, kName, Printable(name)});
    }
  }
  return holders;
}

}  // namespace

HolderMap FindFunctionHolders(Kernel& kernel, const std::vector<PciAddress>& functions) {
  HolderMap holders;
  std::vector<DeviceNode> nodes;
  std::map<std::string, std::vector<PciAddress>> functions_by_node;
  std::optional<absl::StatusOr<std::set<std::string>>> addressed;
  for (const PciAddress& address : functions) {
    for (DeviceNode& node : NodesOf(kernel.root(), address)) {
      std::vector<PciAddress>& owners = functions_by_node[node.path];
      if (owners.empty()) nodes.push_back(std::move(node));
      owners.push_back(address);
    }
    if (HeldByModeSetting(kernel.root(), address)) {
      holders[address].push_back({0, "the module nvidia_drm", "modeset=1"});
    }
    for (Holder& holder : NetworkHolders(kernel, address, addressed)) {
      holders[address].push_back(std::move(holder));
    }
  }
  std::vector<Holder> processes = kernel.FindHolders(nodes);
  DropUsersOfOtherGpus(kernel, processes);
  for (const Holder& holder : processes) {
    if (holder.role == Holder::Role::kHelper && HoldsThroughVfio(holder)) continue;
    for (const PciAddress& address : functions_by_node[holder.node]) {
      holders[address].push_back(holder);
    }
  }
  return holders;
}

bool IsPersistenceDaemon(const Holder& holder) {
  return holder.role == Holder::Role::kPersistenceDaemon;
}

bool HoldsThroughVfio(const Holder& holder) { return absl::StartsWith(holder.node, "/dev/vfio/"); }

std::string DescribeHolders(const std::vector<Holder>& holders) {
  std::vector<std::string> names;
  std::set<int> seen;
  for (const Holder& holder : holders) {
    if (!seen.insert(holder.pid).second || names.size() == kMaxDescribed) continue;
    names.push_back(absl::StrCat(holder.command, " (",
                                 holder.pid > 0 ? absl::StrCat("pid ", holder.pid, ", ") : "",
                                 "through ", holder.node, ")"));
  }
  if (seen.size() > names.size())
    names.push_back(absl::StrCat(seen.size() - names.size(), " more"));
  return absl::StrJoin(names, " and ");
}

Mention MentionOf(const std::vector<Holder>& holders) {
  if (holders.empty()) return {};
  const Holder& first = holders.front();
  return {
      DescribeHolders(holders),
      {{"holder", first.command}, {"holder_pid", first.pid > 0 ? absl::StrCat(first.pid) : ""}}};
}

absl::Status HeldBy(const std::string& subject, const std::vector<Holder>& holders) {
  return Error(Reason::kDeviceHeld, subject, " is held by ",
               holders.empty() ? Mention{"a process that has it through VFIO"} : MentionOf(holders),
               "; stop the VM first");
}

}  // namespace gpupart
