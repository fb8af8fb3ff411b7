#include "gpupart/resources/vfio/vfio.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <iterator>
#include <map>

#include "gpupart/base/clock.h"
#include "gpupart/base/fields.h"
#include "gpupart/base/files.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/base/status.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/resources/vfio/binding.h"
#include "gpupart/resources/vfio/holder_search.h"
#include "gpupart/topology/device.h"
#include "resources/vfio/vfio.pb.h"

namespace gpupart {
namespace {

struct ReadSetupCall {
  PciAddress address;
  GPUPART_FIELDS(address)
  using Message = wire::ReadSetup;
  absl::StatusOr<HostSetup> Run(Kernel& kernel) const { return ReadHostSetup(kernel, address); }
};

struct BindCall {
  std::vector<VfioFunction> functions;
  int64_t patience_ms = 0;
  GPUPART_FIELDS(functions, patience_ms)
  using Message = wire::Bind;
  absl::Status Run(Kernel& kernel) const {
    return BindToVfio(kernel, functions, Milliseconds(patience_ms));
  }
};

struct RestoreCall {
  std::vector<VfioFunction> functions;
  GPUPART_FIELDS(functions)
  using Message = wire::Restore;
  absl::Status Run(Kernel& kernel) const { return RestoreHostSetup(kernel, functions); }
};

struct ResetCall {
  std::vector<VfioFunction> functions;
  bool prefer_bus_reset = true;
  GPUPART_FIELDS(functions, prefer_bus_reset)
  using Message = wire::ResetFunctions;
  absl::StatusOr<std::vector<std::string>> Run(Kernel& kernel) const {
    return ResetFunctions(kernel, functions, prefer_bus_reset);
  }
};

struct SuppressResetsCall {
  std::vector<VfioFunction> functions;
  GPUPART_FIELDS(functions)
  using Message = wire::SuppressResets;
  absl::Status Run(Kernel& kernel) const { return SuppressResets(kernel, functions); }
};

std::vector<VfioFunction> FunctionsOf(const UnitRecord& unit) {
  std::vector<VfioFunction> functions;
  functions.reserve(unit.functions.size());
  for (const FunctionRecord& function : unit.functions) {
    functions.push_back(
        {function.address, function.kind == DeviceKind::kGpu, function.notes.Get<HostSetup>()});
  }
  return functions;
}

// To vfio-pci or one of its variants. Undoing it gives the host's own set-up back.
class BindStep : public Step {
 public:
  explicit BindStep(Vfio& vfio) : vfio_(vfio) {}

  const StepTraits& traits() const override { return kTraits; }
  bool IsNeeded(const Subject& subject) const override {
    return subject.record.extent == Record::Extent::kWhole;
  }
  absl::Status Apply(const Target& target) override { return vfio_.Bind(*target.unit); }
  absl::Status Undo(const Target& target) override {
    return vfio_.Restore(*target.unit, target.hold);
  }
  absl::StatusOr<bool> Observe(const Subject& subject) const override {
    return vfio_.IsBound(*subject.unit);
  }
  std::optional<Condition> IfLost(const Subject& subject) const override {
    return Degraded(
        condition::kDriverChanged,
        absl::StrCat("someone else took ", subject.unit->functions.front().address.ToString(),
                     " off VFIO; stop the VM and run \"gpupartctl repair ", subject.record.id,
                     "\""));
  }

 private:
  static constexpr StepTraits kTraits{.name = "bind", .stage = Stage::kTake, .stays_warm = true};
  Vfio& vfio_;
};

// On the way in, and again on the way out.
class ResetStep : public Step {
 public:
  explicit ResetStep(Vfio& vfio) : vfio_(vfio) {}

  const StepTraits& traits() const override { return kTraits; }
  bool IsNeeded(const Subject& subject) const override {
    return subject.record.extent == Record::Extent::kWhole && !subject.unit->Has(kResetOnHostStep);
  }
  absl::Status Apply(const Target& target) override {
    return vfio_.ResetForHandOver(*target.unit).status();
  }
  absl::Status Undo(const Target& target) override {
    return vfio_.Reset(*target.unit, target.hold);
  }
  // An inspection strikes out a reset that no longer counts.
  bool IsDoneWhenWarm(const Subject& subject) const override {
    return !subject.unit->Lead().reset_method.empty();
  }

 private:
  static constexpr StepTraits kTraits{
      .name = kResetStep, .stage = Stage::kClean, .stays_warm = true, .cleans = true};
  Vfio& vfio_;
};

}  // namespace

std::vector<std::unique_ptr<Step>> Vfio::MakeSteps() {
  return StepList(BindStep(*this), ResetStep(*this));
}

void Vfio::Inspect(Work& work) {
  if (work.record.extent != Record::Extent::kWhole) return;
  work.ForEachUnit(std::not_fn(&UnitRecord::pooled), [&](UnitRecord& unit) {
    for (FunctionRecord& function : unit.functions) {
      RETURN_IF_ERROR(InspectFunction(function, work.occasion != Occasion::kFirstHandOver));
    }
    return absl::OkStatus();
  });
}

absl::Status Vfio::InspectFunction(FunctionRecord& function, bool accept_vfio) {
  const PciAddress& address = function.address;
  ASSIGN_OR_RETURN(HostSetup setup, helpers_.Run(helpers_.DeviceJob("inspecting", {address}),
                                                 ReadSetupCall{address}));
  if (IsVfioDriver(*setup.driver) && !options_.idle_is_free) {
    if (!accept_vfio) {
      return Error(Reason::kDeviceUnavailable, address.ToString(),
                   " was just bound to VFIO by someone else; try again for others");
    }
    setup.driver.reset();
    setup.driver_override.clear();
  }
  // Early in a boot, the driver that the host means it to have may be still to come.
  if (setup.driver == "" && setup.driver_override.empty() &&
      VendorDriverIsNotReady(kernel_.root(), address))
    setup.driver.reset();
  function.notes.Edit<HostSetup>() = std::move(setup);
  return absl::OkStatus();
}

absl::Status Vfio::Exclude(const Subject& subject, Hold& hold) {
  if (subject.record.extent == Record::Extent::kPart) return absl::OkStatus();
  const std::vector<PciAddress> functions = subject.unit->Addresses();
  // Nothing will be done to a unit without steps, and a group that a helper holds is not a VM's.
  if (subject.unit->steps.empty() && std::ranges::any_of(functions, [&](const PciAddress& each) {
        return helpers_.IsBusy(each);
      })) {
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(helpers_.WaitUntilIdle(functions));
  ASSIGN_OR_RETURN(Hold groups, HoldGroups(*subject.unit));
  std::ranges::move(groups, std::back_inserter(hold));
  return absl::OkStatus();
}

// The tenant's data has then been with a host driver, so an operator should know.
void Vfio::EndUse(Allocation& allocation) {
  if (allocation.extent != Record::Extent::kWhole) return;
  for (UnitRecord& unit : allocation.units) {
    for (const FunctionRecord& function : unit.functions) {
      const std::string driver = BoundDriver(kernel_.root(), function.address);
      if (function.kind != unit.Lead().kind || !IsHostDriver(driver)) continue;
      unit.fault = Degraded(condition::kDriverChanged,
                            absl::StrCat("someone else moved ", function.address.ToString(), " to ",
                                         driver, " before it was reset"));
    }
  }
}

std::string Vfio::Stamp(const UnitRecord& unit) const {
  std::string stamp;
  for (const FunctionRecord& function : unit.functions) {
    stamp += BindingStamp(kernel_.root(), function.address, function.iommu_group.value_or(-1));
  }
  return stamp;
}

bool Vfio::IsBound(const UnitRecord& unit) const {
  return std::ranges::all_of(unit.functions, [&](const FunctionRecord& function) {
    return IsVfioDriver(BoundDriver(kernel_.root(), function.address));
  });
}

absl::StatusOr<Hold> Vfio::HoldGroups(const UnitRecord& unit) {
  const FailedLooks looks;
  std::map<int, PciAddress> groups;
  for (const FunctionRecord& function : unit.functions) {
    const std::optional<int> group = IommuGroupOf(kernel_.root(), function.address);
    if (group && IsVfioDriver(BoundDriver(kernel_.root(), function.address))) {
      groups.emplace(*group, function.address);
    }
  }
  RETURN_IF_ERROR(looks.status());
  Hold hold;
  for (const auto& [group, member] : groups) {
    const auto holders = [this, address = member] {
      return holders_.Find({address}).value_or(HolderMap())[address];
    };
    ASSIGN_OR_RETURN(hold.emplace_back(), OpenGroup(kernel_, group, member.ToString(), holders));
  }
  return hold;
}

absl::Status Vfio::Bind(const UnitRecord& unit) {
  Job job = helpers_.DeviceJob("unbinding and binding", unit.Addresses());
  BindCall call{FunctionsOf(unit)};
  for (const FunctionRecord& function : unit.functions) {
    for (const GpuVendor* vendor : vendors_) {
      const std::optional<UnbindTerms> terms =
          vendor->TermsToUnbind(BoundDriver(kernel_.root(), function.address));
      if (!terms) continue;
      job.take_turn = terms->take_turn;
      call.patience_ms = terms->holder_patience.count();
    }
  }
  return helpers_.Run(job, call);
}

absl::Status Vfio::Restore(const UnitRecord& unit, const Hold& hold) {
  return helpers_.Run(helpers_.DeviceJob("restoring the driver of", unit.Addresses(), &hold),
                      RestoreCall{FunctionsOf(unit)});
}

absl::Status Vfio::Reset(UnitRecord& unit, const Hold& hold) {
  ASSIGN_OR_RETURN(const std::vector<std::string> methods,
                   helpers_.Run(helpers_.DeviceJob("resetting", unit.Addresses(), &hold),
                                ResetCall{FunctionsOf(unit), options_.prefer_bus_reset}));
  for (size_t index = 0; index < methods.size(); ++index)
    unit.functions[index].reset_method = methods[index];
  return absl::OkStatus();
}

absl::StatusOr<Hold> Vfio::ResetForHandOver(UnitRecord& unit) {
  ASSIGN_OR_RETURN(Hold hold, HoldGroups(unit));
  RETURN_IF_ERROR(Reset(unit, hold));
  for (const FunctionRecord& function : unit.functions) {
    if (function.kind == DeviceKind::kGpu && function.reset_method.empty())
      return ReboundBeforeReset(function.address);
  }
  return hold;
}

absl::Status Vfio::SuppressResets(const UnitRecord& unit) {
  return helpers_.Run(helpers_.DeviceJob("suppressing resets of", unit.Addresses()),
                      SuppressResetsCall{FunctionsOf(unit)});
}

}  // namespace gpupart
