#include "gpupart/resources/access/device_nodes.h"

#include <absl/strings/str_cat.h>
#include <sys/types.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include "gpupart/base/files.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/core/plain_step.h"
#include "gpupart/resources/access/container_gpus.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/resources/slice/slice_kinds.h"
#include "gpupart/topology/slice.h"

namespace gpupart {
namespace {

constexpr uid_t kRoot = 0;

// Its group nodes and its device nodes, as far as the kernel has each kind.
std::set<std::string> VfioNodesOf(const Kernel& kernel, const UnitRecord& unit) {
  const bool has_groups = !LacksVfioGroups(kernel.root());
  std::set<std::string> nodes;
  const auto add = [&](int group, const std::string& folder) {
    if (has_groups) nodes.insert(VfioGroupNode(group));
    for (std::string& node : VfioDeviceNodes(kernel.root(), folder)) nodes.insert(std::move(node));
  };
  if (const auto* slice = unit.notes.Find<SliceRecord>()) {
    const SliceAccess& access = slice->access;
    if (access.iommu_group) add(*access.iommu_group, VfioFolderOf(slice->plan, access));
    return nodes;
  }
  // A recorded number counts only while it is still the function's, since the kernel reuses them.
  for (const FunctionRecord& function : unit.functions) {
    const std::optional<int> group = IommuGroupOf(kernel.root(), function.address);
    if (group && group == function.iommu_group) add(*group, DevicePath(function.address));
  }
  return nodes;
}

}  // namespace

std::vector<std::unique_ptr<Step>> DeviceNodes::MakeSteps() {
  PlainStep grant({.name = "grant_access", .stage = Stage::kGrant, .safe_under_vm = true});
  grant.is_needed = [](const Subject& subject) {
    const SliceRecord* slice = SliceOf(subject.record);
    return subject.allocation != nullptr && !IsForContainers(*subject.allocation) &&
           (slice == nullptr || slice->plan.kind != Slice::Kind::kMig);
  };
  grant.apply = [this](const Target& target) {
    return SetOwner(*target.unit, target.allocation->terms.Get<Owner>().uid, /*must_exist=*/true);
  };
  grant.undo = [this](const Target& target) {
    return SetOwner(*target.unit, kRoot, /*must_exist=*/false);
  };
  grant.holds = [this](const Subject& subject) {
    const auto* owner = subject.allocation->terms.Find<Owner>();
    if (owner == nullptr ||
        (SliceOf(subject.record) != nullptr && !slices_.IsPresent(*subject.unit)))
      return true;
    return std::ranges::all_of(VfioNodesOf(kernel_, *subject.unit), [&](const std::string& node) {
      return kernel_.NodeOwner(node).value_or(owner->uid) == owner->uid;
    });
  };
  // The nodes of a warm unit belong to root.
  grant.is_done_when_warm = [](const Subject& subject) {
    return subject.allocation->terms.Find<Owner>() == nullptr;
  };
  return StepList(std::move(grant));
}

absl::Status DeviceNodes::SetOwner(UnitRecord unit, uid_t owner, bool must_exist) {
  // A slice's group goes with it, and its number may be another tenant's by now.
  if (unit.notes.Find<SliceRecord>() != nullptr) {
    SliceRecord& slice = unit.notes.Edit<SliceRecord>();
    ASSIGN_OR_RETURN(const std::optional<SliceAccess> access,
                     slices_.driver().FindSlice(unit.Lead().address, slice.plan));
    slice.access = access.value_or(SliceAccess());
  }
  const FailedLooks looks;
  for (const std::string& node : VfioNodesOf(kernel_, unit)) {
    const absl::StatusOr<uid_t> before = kernel_.NodeOwner(node);
    if (before.ok() ? *before == owner : !must_exist && ErrnoOf(before.status()) == ENOENT)
      continue;
    const absl::Status answer = kernel_.SetNodeOwner(node, owner);
    const absl::StatusOr<uid_t> after = kernel_.NodeOwner(node);
    if (after.ok() && *after == owner) continue;
    return Error(Reason::kDriverUnavailable, "cannot give ", node, " to uid ", owner, " (",
                 answer.ok() ? "it did not change" : answer.message(),
                 "); the daemon needs CAP_CHOWN");
  }
  return looks.status();
}

absl::StatusOr<UniqueFd> DeviceNodes::WatchOpens(const Record& record) const {
  const FailedLooks looks;
  std::vector<std::string> nodes;
  if (const SliceRecord* slice = SliceOf(record)) {
    for (const ContainerDevice& device : slice->access.container_devices) {
      if (device.path.starts_with("/dev/nvidia-caps/")) nodes.push_back(device.path);
    }
  }
  for (const UnitRecord& unit : record.units) {
    std::ranges::copy(VfioNodesOf(kernel_, unit), std::back_inserter(nodes));
  }
  // A node that the host lacks is made in the container, whose hook reports it.
  std::erase_if(nodes, [&](const std::string& node) { return !PathExists(kernel_.root() + node); });

  absl::StatusOr<UniqueFd> watch = kernel_.WatchOpens(nodes);
  RETURN_IF_ERROR(looks.status());
  return watch;
}

}  // namespace gpupart
