#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "gpupart/core/records.h"
#include "gpupart/core/reports.h"
#include "gpupart/core/resource.h"
#include "gpupart/core/step.h"
#include "gpupart/helper/helpers.h"
#include "gpupart/resources/gpu/vendor.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/vfio/binding.h"
#include "gpupart/resources/vfio/holders.h"

namespace gpupart {

namespace condition {
inline constexpr char kDriverChanged[] = "DRIVER_CHANGED";
}  // namespace condition

inline constexpr char kResetStep[] = "reset";
// It stands in for that step on a board that must not be reset once it is connected.
inline constexpr char kResetOnHostStep[] = "reset_on_host";
// A unit with this step is meant to be off VFIO again once it is ready.
inline constexpr char kBackToHostStep[] = "back_to_host_driver";

struct VfioOptions {
  bool prefer_bus_reset = true;
  // Devices that are found on VFIO with no holder are free, and stay on VFIO when released.
  bool idle_is_free = false;
  // A NIC gets the variant of vfio-pci that the kernel has for it, as a GPU always does.
  bool nic_variants = false;
};

// Takes whole units from their host drivers, with the steps "bind" and "reset", and keeps VMs off
// them by holding their groups open. Its other methods run those of binding.h in a helper.
class Vfio : public Resource {
 public:
  Vfio(Kernel& kernel, Helpers& helpers, Holders& holders, std::vector<GpuVendor*> vendors,
       VfioOptions options)
      : kernel_(kernel),
        helpers_(helpers),
        holders_(holders),
        vendors_(std::move(vendors)),
        options_(options) {}

  std::vector<std::unique_ptr<Step>> MakeSteps() override;
  void Inspect(Work& work) override;
  std::function<void()> BeginSteps(const Work& /*work*/) override { return helpers_.ExpectBurst(); }
  absl::Status Exclude(const Subject& subject, Hold& hold) override;
  void EndUse(Allocation& allocation) override;
  bool MayStayWarm(const UnitRecord& unit) const override;
  std::string Stamp(const UnitRecord& unit) const override;

  absl::Status Bind(const UnitRecord& unit);
  absl::Status Restore(const UnitRecord& unit, const Hold& hold);
  // Notes each function's method in the unit.
  absl::Status Reset(UnitRecord& unit, const Hold& hold);
  // Holds the groups and resets. It fails unless every GPU was reset.
  absl::StatusOr<Hold> ResetForHandOver(UnitRecord& unit);
  // Opens the groups of those functions that are on VFIO, if the kernel has group nodes.
  absl::StatusOr<Hold> HoldGroups(const UnitRecord& unit);
  // For a step that works on the host's driver: binds the unit, calls `on_vfio`, resets it and
  // gives it back. The step's Undo must begin with PutBack, which ends a round trip that a crash
  // cut short.
  absl::Status RoundTrip(UnitRecord& unit, const std::function<absl::Status()>& on_vfio);
  absl::Status PutBack(UnitRecord& unit, const Hold& hold);
  absl::Status SuppressResets(const UnitRecord& unit);
  bool IsBound(const UnitRecord& unit) const;

  // Whether the kernel has vfio-pci, and whether an unsafe mode is on.
  HostCheck CheckDriver() const;
  HostCheck CheckSafety() const;

 private:
  std::vector<VfioFunction> FunctionsOf(const UnitRecord& unit) const;
  // A process that has a device node open has not bound it yet, and so does not block its group.
  absl::Status RefuseIfDeviceNodeIsOpen(const std::vector<PciAddress>& functions);
  absl::Status InspectFunction(FunctionRecord& function, bool accept_vfio);

  Kernel& kernel_;
  Helpers& helpers_;
  Holders& holders_;
  const std::vector<GpuVendor*> vendors_;
  const VfioOptions options_;
};

}  // namespace gpupart
