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
#include "gpupart/core/plain_step.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/resources/vfio/binding.h"
#include "gpupart/resources/vfio/holder_search.h"
#include "gpupart/topology/device.h"
#include "resources/vfio/vfio.pb.h"

namespace gpupart {
namespace {

absl::Status BindWithPatience(Kernel& kernel, const std::vector<VfioFunction>& functions,
                              int64_t patience_ms) {
  return BindToVfio(kernel, functions, Milliseconds(patience_ms));
}

}  // namespace

GPUPART_HELPER_CALL(ReadHostSetup, wire::ReadSetup, address);
GPUPART_HELPER_CALL(BindWithPatience, wire::VfioCall, functions, patience_ms);
GPUPART_HELPER_CALL(RestoreHostSetup, wire::VfioCall, functions);
GPUPART_HELPER_CALL(ResetFunctions, wire::VfioCall, functions, prefer_bus_reset);
GPUPART_HELPER_CALL(SuppressResets, wire::VfioCall, functions);

std::vector<VfioFunction> Vfio::FunctionsOf(const UnitRecord& unit) const {
  std::vector<VfioFunction> functions;
  functions.reserve(unit.functions.size());
  for (const FunctionRecord& function : unit.functions) {
    functions.push_back({function.address, function.kind == DeviceKind::kGpu,
                         function.notes.Get<HostSetup>(),
                         function.kind == DeviceKind::kNic && !options_.nic_variants});
  }
  return functions;
}

std::vector<std::unique_ptr<Step>> Vfio::MakeSteps() {
  // To vfio-pci or one of its variants. Undoing it gives the host's own set-up back.
  PlainStep bind({.name = "bind", .stage = Stage::kTake, .stays_warm = true});
  bind.is_needed = [](const Subject& subject) {
    return subject.record.extent == Record::Extent::kWhole;
  };
  bind.apply = [this](const Target& target) { return Bind(*target.unit); };
  bind.undo = [this](const Target& target) { return Restore(*target.unit, target.hold); };
  bind.holds = [this](const Subject& subject) {
    return (subject.allocation != nullptr && subject.unit->Has(kBackToHostStep)) ||
           IsBound(*subject.unit);
  };
  bind.if_lost = [](const Subject& subject) {
    return Degraded(
        condition::kDriverChanged,
        absl::StrCat("someone else took ", subject.unit->functions.front().address.ToString(),
                     " off VFIO; stop the VM and run \"gpupartctl repair ", subject.record.id,
                     "\""));
  };

  // On the way in, and again on the way out.
  PlainStep reset({.name = kResetStep, .stage = Stage::kClean, .stays_warm = true, .cleans = true});
  reset.is_needed = [](const Subject& subject) {
    return subject.record.extent == Record::Extent::kWhole && !subject.unit->Has(kResetOnHostStep);
  };
  reset.apply = [this](const Target& target) { return ResetForHandOver(*target.unit).status(); };
  reset.undo = [this](const Target& target) { return Reset(*target.unit, target.hold); };
  // An inspection strikes out a reset that no longer counts.
  reset.is_done_when_warm = [](const Subject& subject) {
    return !subject.unit->Lead().reset_method.empty();
  };
  return StepList(std::move(bind), std::move(reset));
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
  ASSIGN_OR_RETURN(HostSetup setup, helpers_.Run<ReadHostSetup>(
                                        helpers_.DeviceJob("inspecting", {address}), address));
  if (IsVfioDriver(*setup.driver) && !options_.idle_is_free) {
    if (!accept_vfio) {
      return Error(Reason::kDeviceUnavailable, address,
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
  absl::StatusOr<Hold> held = HoldGroups(*subject.unit);
  // A unit without steps may have a quarantine too, whose helper has just taken the node away.
  if (ReasonOf(held.status()) == Reason::kDriverUnavailable && subject.unit->steps.empty()) {
    RETURN_IF_ERROR(helpers_.WaitUntilIdle(functions));
    held = HoldGroups(*subject.unit);
  }
  ASSIGN_OR_RETURN(Hold groups, std::move(held));
  RETURN_IF_ERROR(RefuseIfDeviceNodeIsOpen(functions));
  // A crash can leave a container's card half on VFIO. A hold would keep the rest from being bound.
  if (subject.unit->Has(kBackToHostStep) && !IsBound(*subject.unit)) return absl::OkStatus();
  std::ranges::move(groups, std::back_inserter(hold));
  return absl::OkStatus();
}

absl::Status Vfio::RefuseIfDeviceNodeIsOpen(const std::vector<PciAddress>& functions) {
  const FailedLooks looks;
  std::vector<PciAddress> with_nodes = functions;
  std::erase_if(with_nodes, [&](const PciAddress& function) {
    return VfioDeviceNodes(kernel_.root(), DevicePath(function)).empty();
  });
  ASSIGN_OR_RETURN(const HolderMap found, holders_.Find(with_nodes));
  if (found.empty()) return looks.status();
  return HeldBy(found.begin()->first.ToString(), found.begin()->second);
}

// Only a held group shows that nobody has used a unit since its reset.
bool Vfio::MayStayWarm(const UnitRecord& /*unit*/) const {
  return !LacksVfioGroups(kernel_.root());
}

// The tenant's data has then been with a host driver, so an operator should know.
void Vfio::EndUse(Allocation& allocation) {
  if (allocation.extent != Record::Extent::kWhole) return;
  for (UnitRecord& unit : allocation.units) {
    if (unit.Has(kBackToHostStep)) continue;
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
  if (LacksVfioGroups(kernel_.root())) return Hold();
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
  // An earlier helper may still be changing the driver, on which the terms depend.
  RETURN_IF_ERROR(helpers_.WaitUntilIdle(unit.Addresses()));
  Job job = helpers_.DeviceJob("unbinding and binding", unit.Addresses());
  Milliseconds patience(0);
  for (const FunctionRecord& function : unit.functions) {
    for (const GpuVendor* vendor : vendors_) {
      const std::optional<UnbindTerms> terms =
          vendor->TermsToUnbind(BoundDriver(kernel_.root(), function.address));
      if (!terms) continue;
      job.take_turn = terms->take_turn;
      patience = terms->holder_patience;
    }
  }
  return helpers_.Run<BindWithPatience>(job, FunctionsOf(unit), patience.count());
}

absl::Status Vfio::Restore(const UnitRecord& unit, const Hold& hold) {
  return helpers_.Run<RestoreHostSetup>(
      helpers_.DeviceJob("restoring the driver of", unit.Addresses(), &hold), FunctionsOf(unit));
}

absl::Status Vfio::Reset(UnitRecord& unit, const Hold& hold) {
  ASSIGN_OR_RETURN(
      const std::vector<std::string> methods,
      helpers_.Run<ResetFunctions>(helpers_.DeviceJob("resetting", unit.Addresses(), &hold),
                                   FunctionsOf(unit), options_.prefer_bus_reset));
  for (size_t index = 0; index < methods.size(); ++index) {
    FunctionRecord& function = unit.functions[index];
    function.reset_method = methods[index];
    unit.evidence.push_back(methods[index].empty()
                                ? Evidence{"reset", Evidence::Result::kNotConfirmed,
                                           "it was not reset", function.address}
                                : Evidence{"reset",
                                           Evidence::Result::kDone,
                                           "",
                                           function.address,
                                           {{"method", methods[index]}}});
  }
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

absl::Status Vfio::PutBack(UnitRecord& unit, const Hold& hold) {
  const bool astray = std::ranges::any_of(unit.functions, [&](const FunctionRecord& function) {
    const std::string driver = BoundDriver(kernel_.root(), function.address);
    const std::optional<std::string>& wanted = function.notes.Get<HostSetup>().driver;
    return wanted ? driver != *wanted : IsVfioDriver(driver);
  });
  if (!astray) return absl::OkStatus();
  if (!hold.empty()) return Restore(unit, hold);
  ASSIGN_OR_RETURN(const Hold own, HoldGroups(unit));
  return Restore(unit, own);
}

absl::Status Vfio::RoundTrip(UnitRecord& unit, const std::function<absl::Status()>& on_vfio) {
  absl::Status status = Bind(unit);
  ASSIGN_OR_RETURN(const Hold hold, HoldGroups(unit));
  if (status.ok()) status = on_vfio();
  if (status.ok()) status = Reset(unit, hold);
  // That it is not back must reach the caller, whatever else has failed.
  if (ReasonOf(status) != Reason::kHardwareHung) RETURN_IF_ERROR(Restore(unit, hold));
  return status;
}

absl::Status Vfio::SuppressResets(const UnitRecord& unit) {
  return helpers_.Run<gpupart::SuppressResets>(
      helpers_.DeviceJob("suppressing resets of", unit.Addresses()), FunctionsOf(unit));
}

}  // namespace gpupart
