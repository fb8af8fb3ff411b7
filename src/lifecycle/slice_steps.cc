#include "slice_steps.h"

namespace gpupart {

std::optional<SliceStep> SliceStepOf(Step step) {
  switch (step) {
    case Step::kMigMode:
      return SliceStep::kMigMode;
    case Step::kEnableVfs:
      return SliceStep::kEnableVfs;
    case Step::kSchedule:
      return SliceStep::kSchedule;
    case Step::kMigInstance:
      return SliceStep::kMigInstance;
    case Step::kVgpu:
      return SliceStep::kVgpu;
    case Step::kBindVf:
      return SliceStep::kBindVf;
    default:
      return std::nullopt;
  }
}

std::unique_lock<std::mutex> LockSlicedGpu(Host& host, const Record& record) {
  if (record.slice() == nullptr) return {};
  return host.ledger.LockGpu(record.units.front().Subject().address);
}

absl::Status InspectSlice(Host& host, const Record& record, UnitRecord& unit) {
  const PciAddress& gpu = unit.Subject().address;
  ASSIGN_OR_RETURN(const GpuSharing seen, host.inventory.SurveyGpu(gpu));
  unit.slice->host = seen.setup;
  std::vector<Slice> others;
  const LedgerSnapshot ledger = host.ledger.Snapshot();
  for (const auto& [id, other] : ledger.records) {
    if (id == record.id || !other->slice() || !other->HasSteps() || other->Gpus().front() != gpu)
      continue;
    others.push_back(other->slice()->plan);
    unit.slice->host = other->slice()->host;
  }
  HostSetup& setup = unit.functions.front().host;
  setup.persistence_mode = unit.slice->host.persistence_mode;
  setup.mig_mode = seen.setup.mig_mode && !unit.slice->plan.mig;
  const std::string foreign = ForeignSlices(seen, others);
  if (foreign.empty()) return absl::OkStatus();
  return Error(Reason::kDeviceUnavailable, gpu.ToString(), " is ", foreign,
               "; a retry picks another GPU");
}

absl::Status ApplyToSlice(Host& host, UnitRecord& unit, SliceStep step) {
  const PciAddress& gpu = unit.Subject().address;
  SliceRecord& slice = *unit.slice;
  RETURN_IF_ERROR(host.hardware.ApplySliceStep(gpu, slice.plan, slice.host, step));
  if (step != StepsFor(slice.plan).back()) return absl::OkStatus();
  ASSIGN_OR_RETURN(std::optional<SliceAccess> access, host.hardware.FindSlice(gpu, slice.plan));
  if (!access) {
    return Error(Reason::kDeviceHeld, "someone else removed the new ", slice.plan.type, " from ",
                 gpu.ToString(), "; stop whatever else manages it");
  }
  slice.access = *std::move(access);
  if (slice.access.vf) host.inventory.RefreshTopology();
  return absl::OkStatus();
}

absl::Status UndoOnSlice(Host& host, const UnitRecord& unit, SliceStep step,
                         const GroupHold& hold) {
  RETURN_IF_ERROR(host.hardware.UndoSliceStep(unit.Subject().address, unit.slice->plan,
                                              unit.slice->host, step, hold));
  if (step == SliceStep::kEnableVfs) host.inventory.RefreshTopology();
  return absl::OkStatus();
}

}  // namespace gpupart
