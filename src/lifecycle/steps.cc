#include "gpupart/lifecycle/steps.h"

#include <algorithm>
#include <cerrno>

#include "direct_translation.h"
#include "gpupart/backend/sysfs.h"

namespace gpupart {
namespace {

constexpr uid_t kRoot = 0;

std::set<int> GroupsOf(const UnitRecord& unit) {
  std::set<int> groups;
  for (const FunctionRecord& function : unit.functions) {
    if (function.iommu_group) groups.insert(*function.iommu_group);
  }
  return groups;
}

absl::Status SetPersistence(Host& host, const UnitRecord& unit, bool enabled) {
  for (const FunctionRecord& function : unit.functions) {
    if (function.host.persistence_mode &&
        BoundDriver(host.hardware.root(), function.address) == "nvidia") {
      RETURN_IF_ERROR(host.hardware.SetPersistence(function.address, enabled));
    }
  }
  return absl::OkStatus();
}

absl::Status ResetForHandover(Host& host, UnitRecord& unit, bool return_to_host) {
  const std::vector<VfioFunction> functions = FunctionsOf(unit);
  if (return_to_host) RETURN_IF_ERROR(host.hardware.Bind(functions));
  ASSIGN_OR_RETURN(const GroupHold hold, host.hardware.HoldGroups(functions));
  ASSIGN_OR_RETURN(const std::vector<std::string> methods, host.hardware.Reset(functions, hold));
  for (size_t index = 0; index < methods.size(); ++index) {
    FunctionRecord& function = unit.functions[index];
    function.reset_method = methods[index];
    if (function.kind == DeviceKind::kGpu && function.reset_method.empty()) {
      return Error(Reason::kDeviceHeld, function.address.ToString(),
                   " was rebound by someone else before its reset; stop whatever else manages it");
    }
  }
  return return_to_host ? host.hardware.Restore(functions, hold) : absl::OkStatus();
}

absl::Status SetOwner(Host& host, const UnitRecord& unit, uid_t owner, bool must_exist) {
  Kernel& kernel = host.hardware.kernel();
  for (const int group : GroupsOf(unit)) {
    const absl::StatusOr<uid_t> before = kernel.GroupOwner(group);
    if (before.ok() ? *before == owner : !must_exist && ErrnoOf(before.status()) == ENOENT)
      continue;
    const absl::Status answer = kernel.SetGroupOwner(group, owner);
    const absl::StatusOr<uid_t> after = kernel.GroupOwner(group);
    if (after.ok() && *after == owner) continue;
    return Error(Reason::kDriverUnavailable, "cannot give /dev/vfio/", group, " to uid ", owner,
                 " (", answer.ok() ? "it did not change" : answer.message(),
                 "); the daemon needs CAP_CHOWN");
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> PartitionIsActive(Host& host, const Record& record, bool must_exist) {
  const FabricReport report = host.inventory.RefreshFabric();
  RETURN_IF_ERROR(report.status);
  const FabricPartition* partition = PartitionOf(record, report);
  if (partition == nullptr && must_exist) {
    return Error(Reason::kNotAPartition, "Fabric Manager's table has changed, and partition ",
                 *record.partition_id, " is no longer ", JoinAddresses(record.Gpus()),
                 "; try again");
  }
  return partition != nullptr && partition->active;
}

// The list decides. Return codes differ between generations, and a call that timed out or was
// refused as "in use" may have taken effect.
absl::Status SetPartition(Host& host, const Record& record, bool active) {
  const uint32_t id = *record.partition_id;
  RETURN_IF_ERROR(host.hardware.WaitForPartition(id));
  ASSIGN_OR_RETURN(const bool before, PartitionIsActive(host, record, /*must_exist=*/active));
  if (before == active) return absl::OkStatus();
  const absl::Status answer = host.hardware.SetPartitionActive(id, active);
  ASSIGN_OR_RETURN(const bool after, PartitionIsActive(host, record, /*must_exist=*/active));
  if (after == active) return absl::OkStatus();
  return Error(answer.ok() ? Reason::kFabricFailed : ReasonOf(answer), "partition ", id,
               active ? " did not become active (" : " is still active (",
               answer.ok() ? "although Fabric Manager reported success" : answer.message(),
               "); see /var/log/fabricmanager.log");
}

bool ResetsBeforeActivation(const Topology& topology) {
  return topology.fabric_mode() == FabricMode::kShared && !topology.vgpu_fabric() &&
         topology.board_generation() == HgxGeneration::kAmpereOrOlder;
}

bool IsNeeded(Step step, const Record& record, const UnitRecord& unit, const Topology& topology) {
  const bool reset_on_host =
      ResetsBeforeActivation(topology) && unit.Subject().kind == DeviceKind::kGpu;
  switch (step) {
    case Step::kPersistenceOff:
      return std::any_of(unit.functions.begin(), unit.functions.end(),
                         [](const FunctionRecord& each) { return each.host.persistence_mode; });
    case Step::kResetOnHost:
    case Step::kSuppressResets:
      return reset_on_host;
    case Step::kReset:
      return !reset_on_host;
    case Step::kDirectTranslation:
      return !unit.acs_ports.empty();
    case Step::kGrantAccess:
      return record.IsAllocation();
    default:
      return step == Step::kBind;
  }
}

}  // namespace

std::vector<Step> ApplyOrder(const Topology& topology) {
  if (ResetsBeforeActivation(topology)) {
    return {
        Step::kPersistenceOff, Step::kResetOnHost,    Step::kActivatePartition, Step::kBind,
        Step::kReset,          Step::kSuppressResets, Step::kDirectTranslation, Step::kGrantAccess};
  }
  return {Step::kPersistenceOff,    Step::kBind,       Step::kReset, Step::kDirectTranslation,
          Step::kActivatePartition, Step::kGrantAccess};
}

const std::vector<Step>& UndoOrder() {
  static const std::vector<Step> kOrder = {Step::kGrantAccess,
                                           Step::kActivatePartition,
                                           Step::kDirectTranslation,
                                           Step::kSuppressResets,
                                           Step::kReset,
                                           Step::kResetOnHost,
                                           Step::kBind,
                                           Step::kPersistenceOff};
  return kOrder;
}

bool IsRecordStep(Step step) { return step == Step::kActivatePartition; }

bool IsSafeUnderVm(Step step) {
  return step == Step::kActivatePartition || step == Step::kGrantAccess;
}

void PlanSteps(Record& record, const Topology& topology) {
  for (const Step step : ApplyOrder(topology)) {
    if (IsRecordStep(step)) {
      if (record.partition_id) record.steps.push_back(step);
      continue;
    }
    for (UnitRecord& unit : record.units) {
      if (record.kind != Record::Kind::kFabricOnly && IsNeeded(step, record, unit, topology)) {
        unit.steps.push_back(step);
      }
    }
  }
}

std::vector<VfioFunction> FunctionsOf(const UnitRecord& unit) {
  std::vector<VfioFunction> functions;
  functions.reserve(unit.functions.size());
  for (const FunctionRecord& function : unit.functions) {
    functions.push_back({function.address, function.kind == DeviceKind::kGpu, function.host});
  }
  return functions;
}

bool IsBusy(Host& host, const UnitRecord& unit) {
  return std::any_of(unit.functions.begin(), unit.functions.end(), [&](const FunctionRecord& each) {
    return host.hardware.IsBusy(each.address);
  });
}

const FabricPartition* PartitionOf(const Record& record, const FabricReport& report) {
  const FabricPartition* row = report.Find(*record.partition_id);
  if (row == nullptr) return nullptr;
  std::set<uint32_t> recorded;
  for (const UnitRecord& unit : record.units) {
    for (const FunctionRecord& function : unit.functions) {
      if (function.module_id) recorded.insert(*function.module_id);
    }
  }
  std::set<uint32_t> listed;
  for (const FabricGpu& gpu : row->gpus) listed.insert(gpu.module_id);
  return listed == recorded ? row : nullptr;
}

bool StepHolds(Host& host, const Sight& sight, const Record& record, const UnitRecord* unit,
               Step step) {
  switch (step) {
    case Step::kBind:
      return std::all_of(unit->functions.begin(), unit->functions.end(), [&](const auto& function) {
        return IsVfioDriver(BoundDriver(host.hardware.root(), function.address));
      });
    case Step::kActivatePartition: {
      const FabricPartition* partition = PartitionOf(record, sight.fabric.value);
      // While Fabric Manager is away, running guests keep their NVLink. A partition that is gone
      // cannot be activated again.
      return !sight.fabric.value.status.ok() || partition == nullptr || partition->active;
    }
    case Step::kGrantAccess: {
      const std::set<int> groups = GroupsOf(*unit);
      const std::optional<uint32_t> owner = record.request.owner_uid;
      return !owner || std::all_of(groups.begin(), groups.end(), [&](int group) {
        return host.hardware.kernel().GroupOwner(group).value_or(*owner) == *owner;
      });
    }
    case Step::kPersistenceOff:
    case Step::kResetOnHost:
    case Step::kReset:
    case Step::kSuppressResets:
    case Step::kDirectTranslation:
      break;
  }
  return true;
}

absl::Status ApplyStep(Host& host, const Record& record, UnitRecord* unit, Step step) {
  switch (step) {
    case Step::kPersistenceOff:
      return SetPersistence(host, *unit, false);
    case Step::kResetOnHost:
      return ResetForHandover(host, *unit, /*return_to_host=*/true);
    case Step::kBind:
      return host.hardware.Bind(FunctionsOf(*unit));
    case Step::kReset:
      return ResetForHandover(host, *unit, /*return_to_host=*/false);
    case Step::kActivatePartition:
      return SetPartition(host, record, true);
    case Step::kSuppressResets:
      return host.hardware.SuppressResets(FunctionsOf(*unit));
    case Step::kDirectTranslation:
      return AllowDirectTranslation(host, *unit);
    case Step::kGrantAccess:
      return SetOwner(host, *unit, record.request.owner_uid.value_or(kRoot), /*must_exist=*/true);
  }
  return absl::OkStatus();
}

absl::Status UndoStep(Host& host, const Record& record, const UnitRecord* unit, Step step,
                      const GroupHold& hold) {
  switch (step) {
    case Step::kGrantAccess:
      return SetOwner(host, *unit, kRoot, /*must_exist=*/false);
    case Step::kActivatePartition:
      return SetPartition(host, record, false);
    case Step::kDirectTranslation:
      return WithdrawDirectTranslation(host, *unit);
    case Step::kSuppressResets:
      break;  // The reset that follows brings the methods back.
    case Step::kReset:
    case Step::kResetOnHost:
      return host.hardware.Reset(FunctionsOf(*unit), hold).status();
    case Step::kBind:
      return host.hardware.Restore(FunctionsOf(*unit), hold);
    case Step::kPersistenceOff:
      return SetPersistence(host, *unit, true);
  }
  return absl::OkStatus();
}

}  // namespace gpupart
