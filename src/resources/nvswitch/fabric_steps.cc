// Fabric's part in allocations.
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "gpupart/base/status.h"
#include "gpupart/core/plain_step.h"
#include "gpupart/core/records.h"
#include "gpupart/core/reports.h"
#include "gpupart/core/resource.h"
#include "gpupart/core/step.h"
#include "gpupart/helper/helpers.h"
#include "gpupart/resources/gpu/identity.h"
#include "gpupart/resources/nvswitch/fabric.h"
#include "gpupart/resources/nvswitch/fabric_manager.h"
#include "gpupart/resources/pci/pci_bus.h"
#include "gpupart/resources/vfio/vfio.h"
#include "gpupart/topology/device.h"
#include "gpupart/topology/topology.h"

namespace gpupart {
namespace {

// An A100 board needs its GPUs on the nvidia driver for activation, and no reset after it.
bool ResetsBeforeActivation(const Topology& topology) {
  return topology.fabric_mode() == FabricMode::kShared && !topology.vgpu_fabric() &&
         topology.board_generation() == HgxGeneration::kAmpereOrOlder;
}

class ActivatePartitionStep : public Step {
 public:
  ActivatePartitionStep(const PciBus& bus, Fabric& fabric) : bus_(bus), fabric_(fabric) {}

  const StepTraits& traits() const override {
    return ResetsBeforeActivation(*bus_.topology()) ? kEarlyTraits : kTraits;
  }
  bool IsNeeded(const Subject& subject) const override {
    return PartitionIdOf(subject.record).has_value();
  }
  absl::Status Apply(const Target& target) override {
    return fabric_.SetPartition(target.record, true);
  }
  absl::Status Undo(const Target& target) override {
    return fabric_.SetPartition(target.record, false);
  }
  absl::StatusOr<bool> Observe(const Subject& subject) const override {
    const auto latest = fabric_.Latest();
    RETURN_IF_ERROR(latest->value.status);
    // A partition that is gone cannot be activated again, and is reported as a misfit.
    const FabricPartition* partition = PartitionOf(subject.record, latest->value);
    return partition == nullptr || partition->active;
  }
  std::optional<Condition> IfLost(const Subject& subject) const override {
    return Waiting(condition::kPartitionInactive,
                   absl::StrCat("partition ", *PartitionIdOf(subject.record),
                                " is not active; the daemon is activating it"));
  }

 private:
  static constexpr StepTraits kTraits{.name = "activate_partition",
                                      .stage = Stage::kConnect,
                                      .per_record = true,
                                      .safe_under_vm = true};
  static constexpr StepTraits kEarlyTraits{.name = kTraits.name,
                                           .stage = Stage::kConnectOnHost,
                                           .undo_stage = Stage::kConnect,
                                           .per_record = true,
                                           .safe_under_vm = true};
  const PciBus& bus_;
  Fabric& fabric_;
};

}  // namespace

std::vector<std::unique_ptr<Step>> Fabric::MakeSteps() {
  // Binds to VFIO, resets, and gives the GPU back to its driver.
  PlainStep reset({.name = kResetOnHostStep,
                   .stage = Stage::kCleanOnHost,
                   .undo_stage = Stage::kClean,
                   .cleans = true});
  reset.is_needed = [this](const Subject& subject) {
    return subject.record.extent == Record::Extent::kWhole &&
           subject.unit->Lead().kind == DeviceKind::kGpu &&
           ResetsBeforeActivation(*bus_.topology());
  };
  reset.apply = [this](const Target& target) {
    RETURN_IF_ERROR(vfio_.Bind(*target.unit));
    ASSIGN_OR_RETURN(const Hold hold, vfio_.ResetForHandOver(*target.unit));
    return vfio_.Restore(*target.unit, hold);
  };
  reset.undo = [this](const Target& target) { return vfio_.Reset(*target.unit, target.hold); };

  // Keeps vfio-pci from resetting such a GPU when the VM opens it. The reset that follows
  // brings the methods back, so there is nothing to undo.
  PlainStep suppress({.name = "suppress_resets", .stage = Stage::kSetUp});
  suppress.is_needed = [](const Subject& subject) { return subject.unit->Has(kResetOnHostStep); };
  suppress.apply = [this](const Target& target) { return vfio_.SuppressResets(*target.unit); };
  return StepList(std::move(reset), std::move(suppress), ActivatePartitionStep(bus_, *this));
}

void Fabric::Inspect(Work& work) {
  // Blackwell's GPUs need a reset after each start of Fabric Manager, which can go unseen. So the
  // reset that a warm one had does not count.
  const std::shared_ptr<const Topology> topology = bus_.topology();
  if (topology->fabric_mode() == FabricMode::kShared &&
      topology->board_generation() == HgxGeneration::kBlackwell) {
    for (UnitRecord& unit : work.record.units) {
      for (FunctionRecord& function : unit.functions) function.reset_method.clear();
    }
  }

  // The caller of ActivatePartition sees to the drivers, so only a clear answer counts.
  if (work.record.extent != Record::Extent::kReservation || work.record.Gpus().size() == 1) return;
  for (const auto& [gpu, report] : gpus_.AskAll(work.record.Gpus())) {
    if (!report.ok() || !report->settings.mig_mode) continue;
    work.record_result.Update(
        Error(Reason::kDeviceUnavailable, gpu,
              " is in MIG mode, which keeps it off NVLink; run \"gpupartctl reset\" on it"));
  }
}

std::optional<Condition> Fabric::FindMisfit(const Allocation& allocation) const {
  const auto latest = Latest();
  if (!PartitionIdOf(allocation) || latest->value.table.empty()) return std::nullopt;
  const FabricPartition* row = PartitionOf(allocation, latest->value);
  bool fits = row != nullptr;
  // An operator's word for an adopted partition is checked once its GPUs' module ids are known.
  const std::shared_ptr<const Parts> parts = gpus_.Latest();
  for (const UnitRecord& unit : allocation.units) {
    for (const FunctionRecord& function : unit.functions) {
      const std::optional<uint32_t> module = parts->ModuleAt(function.address);
      if (fits && module && !function.module_id)
        fits = std::ranges::count(row->gpus, *module, &FabricGpu::module_id) > 0;
    }
  }
  if (fits) return std::nullopt;
  return Degraded(condition::kPartitionChanged,
                  absl::StrCat("Fabric Manager's partition ", *PartitionIdOf(allocation),
                               " is no longer these GPUs; stop the VM and run \"gpupartctl repair ",
                               allocation.id, "\""));
}

void Fabric::AddConditions(const Allocation& allocation, std::vector<Condition>& conditions) const {
  const bool newly_lost =
      std::ranges::count(conditions, condition::kPartitionInactive, &Condition::reason) > 0 &&
      !allocation.HasCondition(condition::kPartitionInactive);
  if (!allocation.HasCondition(condition::kNvlinkUnverified) &&
      (!newly_lost || allocation.Gpus().size() <= 1))
    return;
  conditions.push_back(Degraded(
      condition::kNvlinkUnverified,
      absl::StrCat("Fabric Manager lost partition ", *PartitionIdOf(allocation),
                   " for a time, and NVLink may not have recovered; check it in the guest, or stop "
                   "the VM and run \"gpupartctl repair ",
                   allocation.id, "\"")));
}

void Fabric::ObserveAgain(const Allocation& allocation) {
  if (PartitionIdOf(allocation)) Observe();
}

}  // namespace gpupart
