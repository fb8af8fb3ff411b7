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
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/topology/slice.h"

namespace gpupart {
namespace {

constexpr uid_t kRoot = 0;

// A recorded number counts only while it is still the function's, since the kernel reuses them.
std::set<int> GroupsOf(const Kernel& kernel, const UnitRecord& unit) {
  std::set<int> groups;
  if (const auto* slice = unit.notes.Find<SliceRecord>()) {
    if (slice->access.iommu_group) groups.insert(*slice->access.iommu_group);
    return groups;
  }
  for (const FunctionRecord& function : unit.functions) {
    const std::optional<int> group = IommuGroupOf(kernel.root(), function.address);
    if (group && group == function.iommu_group) groups.insert(*group);
  }
  return groups;
}

}  // namespace

std::vector<std::unique_ptr<Step>> DeviceNodes::MakeSteps() {
  PlainStep grant({.name = "grant_access", .stage = Stage::kGrant, .safe_under_vm = true});
  grant.is_needed = [](const Subject& subject) {
    const SliceRecord* slice = SliceOf(subject.record);
    return subject.allocation != nullptr &&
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
    return std::ranges::all_of(GroupsOf(kernel_, *subject.unit), [&](int group) {
      return kernel_.GroupOwner(group).value_or(owner->uid) == owner->uid;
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
  for (const int group : GroupsOf(kernel_, unit)) {
    const absl::StatusOr<uid_t> before = kernel_.GroupOwner(group);
    if (before.ok() ? *before == owner : !must_exist && ErrnoOf(before.status()) == ENOENT)
      continue;
    const absl::Status answer = kernel_.SetGroupOwner(group, owner);
    const absl::StatusOr<uid_t> after = kernel_.GroupOwner(group);
    if (after.ok() && *after == owner) continue;
    return Error(Reason::kDriverUnavailable, "cannot give /dev/vfio/", group, " to uid ", owner,
                 " (", answer.ok() ? "it did not change" : answer.message(),
                 "); the daemon needs CAP_CHOWN");
  }
  return absl::OkStatus();
}

absl::StatusOr<UniqueFd> DeviceNodes::WatchOpens(const Record& record) const {
  const FailedLooks looks;
  std::vector<std::string> nodes;
  std::vector<PciAddress> functions = record.Functions();
  if (const SliceRecord* slice = SliceOf(record)) {
    functions.assign(slice->access.vf ? 1 : 0, slice->access.vf.value_or(PciAddress()));
    for (const ContainerDevice& device : slice->access.container_devices) {
      if (device.path.starts_with("/dev/nvidia-caps/")) nodes.push_back(device.path);
    }
  }
  for (const UnitRecord& unit : record.units) {
    for (const int group : GroupsOf(kernel_, unit))
      nodes.push_back(absl::StrCat("/dev/vfio/", group));
  }
  for (const PciAddress& function : functions) {
    for (const std::string& name :
         ListDirectory(kernel_.root() + DevicePath(function) + "/vfio-dev"))
      nodes.push_back("/dev/vfio/devices/" + name);
  }
  // A node that the host lacks is made in the container, whose hook reports it.
  std::erase_if(nodes, [&](const std::string& node) { return !PathExists(kernel_.root() + node); });

  absl::StatusOr<UniqueFd> watch = kernel_.WatchOpens(nodes);
  RETURN_IF_ERROR(looks.status());
  return watch;
}

}  // namespace gpupart
