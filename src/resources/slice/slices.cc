#include "gpupart/resources/slice/slices.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cerrno>
#include <iterator>

#include "gpupart/base/files.h"
#include "gpupart/base/status.h"
#include "gpupart/base/text.h"
#include "gpupart/core/plain_step.h"
#include "gpupart/core/reports.h"
#include "gpupart/resources/gpu/vendor.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/resources/slice/shared_gpu.h"
#include "gpupart/resources/slice/slice_kinds.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/topology.h"
#include "vgpu_sysfs.h"

namespace gpupart {

std::string ForeignSlices(const GpuSharing& seen, const std::vector<Slice>& ours) {
  const auto foreign = [&](const auto& things, const auto& field) {
    return std::ranges::count_if(things, [&](const auto& thing) {
      return std::ranges::none_of(ours, [&](const Slice& slice) { return slice.*field == thing; });
    });
  };
  const size_t instances = foreign(seen.mig_instances, &Slice::mig);
  const size_t vgpus = std::max(foreign(seen.used_vfs, &Slice::vf_index),
                                foreign(seen.mdev_uuids, &Slice::mdev_uuid));
  if (instances + vgpus == 0) return "";
  return absl::StrCat("in use for ",
                      vgpus > 0 ? Count(vgpus, "virtual GPU") : Count(instances, "MIG instance"),
                      " that someone else made (remove them first)");
}

std::unique_ptr<Step> Slices::MakeStep(const SliceStepKind& kind) {
  PlainStep step({.name = kind.name, .stage = Stage::kSetUp});
  step.is_needed = [&kind](const Subject& subject) {
    return subject.record.extent == Record::Extent::kPart &&
           kind.is_needed(SliceOf(subject.record)->plan);
  };
  step.apply = [this, &kind](const Target& target) {
    const PciAddress& gpu = target.unit->Lead().address;
    SliceRecord& slice = target.unit->notes.Edit<SliceRecord>();
    RETURN_IF_ERROR(driver_.ApplySliceStep(gpu, slice.plan, slice.host, kind.step));
    if (kind.step == SliceStep::kEnableVfs)
      RETURN_IF_ERROR(CheckVfIsAlone(gpu, *slice.plan.vf_index));
    if (kind.step != StepsFor(slice.plan).back()) return absl::OkStatus();

    ASSIGN_OR_RETURN(std::optional<SliceAccess> access, driver_.FindSlice(gpu, slice.plan));
    if (!access) {
      return Error(Reason::kDeviceHeld, "someone else removed the new ", slice.plan.type, " from ",
                   gpu, "; stop whatever else manages it");
    }
    slice.access = *std::move(access);
    return absl::OkStatus();
  };
  step.undo = [this, &kind](const Target& target) {
    const auto& slice = target.unit->notes.Get<SliceRecord>();
    RETURN_IF_ERROR(driver_.UndoSliceStep(target.unit->Lead().address, slice.plan, slice.host,
                                          kind.step, target.hold));
    if (kind.step == SliceStep::kEnableVfs) bus_.Observe();
    return absl::OkStatus();
  };
  step.holds = [this, &kind](const Subject& subject) {
    return !kind.is_the_slice || IsPresent(*subject.unit);
  };
  step.if_lost = [](const Subject& subject) {
    return Degraded(
        condition::kSliceMissing,
        absl::StrCat("its ", SliceOf(subject.record)->plan.type, " is gone from ",
                     subject.unit->Lead().address.ToString(),
                     "; stop what uses it and run \"gpupartctl repair ", subject.record.id, "\""));
  };
  return std::make_unique<PlainStep>(std::move(step));
}

std::vector<std::unique_ptr<Step>> Slices::MakeSteps() {
  // It is not undone, since the mode was most likely an earlier tenant's doing.
  PlainStep mig_off({.name = "mig_off", .stage = Stage::kClear});
  mig_off.is_needed = [](const Subject& subject) {
    return std::ranges::any_of(subject.unit->functions, [](const FunctionRecord& each) {
      return each.notes.Get<GpuSettings>().mig_mode;
    });
  };
  mig_off.apply = [this](const Target& target) {
    for (FunctionRecord& function : target.unit->functions) {
      if (!function.notes.Get<GpuSettings>().mig_mode) continue;
      RETURN_IF_ERROR(
          TurnMigOff(function.address, function.notes.Get<GpuSettings>().persistence_mode));
      function.notes.Edit<GpuSettings>().mig_mode = false;
      function.notes.Edit<InspectedFacts>().facts["mig"] = "off";
    }
    return absl::OkStatus();
  };
  std::vector<std::unique_ptr<Step>> steps = StepList(std::move(mig_off));
  for (const SliceStepKind& kind : SliceStepKinds()) steps.push_back(MakeStep(kind));
  return steps;
}

absl::Status Slices::TurnMigOff(const PciAddress& gpu, bool persistence_mode) {
  RETURN_IF_ERROR(driver_.UndoSliceStep(gpu, Slice(), {.persistence_mode = persistence_mode},
                                        SliceStep::kMigMode, Hold()));
  ASSIGN_OR_RETURN(const GpuSharing after, Observe(gpu));
  if (!after.setup.mig_mode) return absl::OkStatus();
  return Error(Reason::kDeviceHeld, "someone else has just made a MIG instance on ", gpu,
               "; a retry picks other GPUs");
}

absl::Status Slices::Remember(const PciAddress& gpu, const GpuSharing& sharing, Instant start) {
  // A GPU that has just left for VFIO shows nothing, which says nothing about its return.
  if (!IsHostDriver(bus_.DriverOf(gpu)))
    return Error(Reason::kDriverUnavailable, gpu, " is not on its host driver; try again");
  latest_.Update([&](SliceObservations& all) {
    if (start > all[gpu].time) all[gpu] = {std::make_shared<const GpuSharing>(sharing), start};
  });
  return absl::OkStatus();
}

absl::StatusOr<GpuSharing> Slices::Observe(const PciAddress& gpu) {
  const Instant start = Clock::now();
  ASSIGN_OR_RETURN(GpuSharing sharing, driver_.InspectSharing(gpu));
  RETURN_IF_ERROR(Remember(gpu, sharing, start));
  return sharing;
}

std::set<PciAddress> Slices::ObserveTogether(std::vector<PciAddress> gpus) {
  // Without its lock, a GPU could be seen with half a slice. So those with a record are left out,
  // and whoever makes one from now on looks later than this, and so prevails.
  const Instant start = Clock::now();
  for (const RecordPtr& record : ledger_.Snapshot().Records()) {
    for (const PciAddress& gpu : record->Gpus()) std::erase(gpus, gpu);
  }
  std::set<PciAddress> seen;
  for (const auto& [gpu, sharing] : driver_.InspectSharingTogether(gpus)) {
    if (Remember(gpu, sharing, start).ok()) seen.insert(gpu);
  }
  return seen;
}

bool Slices::IsPresent(const UnitRecord& unit) const {
  const auto& slice = unit.notes.Get<SliceRecord>();
  return SliceIsPresent(kernel_.root(), unit.Lead().address, slice.plan, slice.access);
}

// Unbinding a GPU would destroy its slices, and the latest observation may be old.
void Slices::Inspect(Work& work) {
  if (work.record.extent == Record::Extent::kReservation) return;
  work.ForEachUnit(std::not_fn(&UnitRecord::pooled), [&](UnitRecord& unit) {
    if (work.record.extent == Record::Extent::kPart) return InspectSlice(work.record, unit);
    for (FunctionRecord& function : unit.functions) {
      const absl::Status unsliced = RefuseIfSliced(function);
      if (unsliced.ok()) continue;
      if (work.occasion != Occasion::kMend) return unsliced;
      // What is left on a broken GPU goes with its reset.
      function.notes.Edit<GpuSettings>().mig_mode = false;
    }
    return absl::OkStatus();
  });
}

absl::Status Slices::RefuseIfSliced(const FunctionRecord& function) {
  if (!function.notes.Get<GpuSettings>().mig_mode &&
      !PathExists(kernel_.root() + DevicePath(function.address) + "/mdev_supported_types")) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const GpuSharing seen, Observe(function.address));
  const std::string foreign = ForeignSlices(seen, {});
  if (foreign.empty()) return absl::OkStatus();
  return Error(Reason::kDeviceUnavailable, function.address, " is ", foreign,
               "; a retry picks other GPUs");
}

absl::Status Slices::InspectSlice(const Record& record, UnitRecord& unit) {
  const PciAddress& gpu = unit.Lead().address;
  ASSIGN_OR_RETURN(const GpuSharing seen, Observe(gpu));
  SliceRecord& slice = unit.notes.Edit<SliceRecord>();
  slice.host = seen.setup;
  // Only the GPU's first slice has seen it as the host had it.
  std::vector<Slice> others;
  for (const RecordPtr& other : ledger_.Snapshot().Records()) {
    const SliceRecord* theirs = SliceOf(*other);
    if (other->id == record.id || theirs == nullptr || !other->HasSteps() ||
        other->Gpus().front() != gpu)
      continue;
    others.push_back(theirs->plan);
    slice.host = theirs->host;
  }
  unit.functions.front().notes.Edit<GpuSettings>() = {slice.host.persistence_mode,
                                                      seen.setup.mig_mode && !slice.plan.mig};

  const std::string foreign = ForeignSlices(seen, others);
  if (foreign.empty()) return absl::OkStatus();
  return Error(Reason::kDeviceUnavailable, gpu, " is ", foreign, "; a retry picks another GPU");
}

// A VF's group exists only once the VF does. A mediated device has a group of its own.
absl::Status Slices::CheckVfIsAlone(const PciAddress& gpu, uint32_t index) {
  bus_.Observe();
  const std::shared_ptr<const Topology> topology = bus_.topology();
  const std::string& root = kernel_.root();
  const std::optional<PciAddress> address = VfOf(root, gpu, index);
  const Device* vf = address ? topology->Find(*address) : nullptr;
  if (vf == nullptr || !vf->iommu_group ||
      PathExists(root + DevicePath(vf->address) + "/mdev_supported_types")) {
    return absl::OkStatus();
  }
  for (const PciAddress& mate : topology->groups().at(*vf->iommu_group)) {
    if (mate == vf->address || topology->At(mate).kind == DeviceKind::kBridge) continue;
    return Error(Reason::kDeviceNotAssignable, "the VF ", vf->address, " shares IOMMU group ",
                 *vf->iommu_group, " with ", mate, "; enable ACS in the firmware, or reserve ", gpu,
                 " in the config");
  }
  return absl::OkStatus();
}

absl::Status Slices::Exclude(const Subject& subject, Hold& hold) {
  const SliceRecord* slice = subject.unit->notes.Find<SliceRecord>();
  if (slice == nullptr || subject.unit->steps.empty()) return absl::OkStatus();
  const PciAddress& gpu = subject.unit->Lead().address;
  absl::StatusOr<Hold> held = driver_.HoldSlice(gpu, slice->plan);
  if (held.ok()) std::ranges::move(*held, std::back_inserter(hold));

  // A hardware fault does not stop a release, but a tenant that still runs must.
  if (IsHardwareFault(held.status()) && IsPresent(*subject.unit))
    RETURN_IF_ERROR(driver_.RefuseIfOpen(gpu, slice->plan, slice->access));
  return held.status();
}

void Slices::Forget(UnitRecord& unit) const {
  if (unit.notes.Find<SliceRecord>() == nullptr) return;
  // A stopped domain still names the VF.
  SliceAccess& access = unit.notes.Edit<SliceRecord>().access;
  access = {access.vf, access.mediated};
}

}  // namespace gpupart
