#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <functional>
#include <future>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/core/resource.h"
#include "gpupart/core/step.h"
#include "gpupart/host/known_parts.h"
#include "gpupart/host/observer.h"
#include "gpupart/host/options.h"
#include "gpupart/resources/nvidia/nvidia.h"
#include "gpupart/resources/program/programs.h"
#include "gpupart/resources/vfio/vfio.h"
#include "gpupart/topology/device.h"

namespace gpupart {

namespace condition {
inline constexpr char kCheckFailed[] = "CHECK_FAILED";
}  // namespace condition

// The resets that OperatorChecks::StartDue has begun, by device.
struct DueCheck {
  std::future<void> running;
  Instant next;
};
using DueChecks = std::map<PciAddress, DueCheck>;

// Runs the programs of the config's hand_over.checks. Each part remembers which are due until they
// have passed, so a crash or a reboot only has them run again.
//
// Applying the step "operator_checks" runs what is still due before a tenant gets the unit. Undoing
// it runs what is due after a tenant or a reset. A release leaves that to a quarantine that is only
// cleaning, so that it need not wait. Thread-safe.
class OperatorChecks : public Resource {
 public:
  OperatorChecks(KnownParts& parts, Programs& programs, Vfio& vfio, Nvidia& nvidia, Ledger& ledger,
                 Observer& observer, const HandOverOptions& options)
      : parts_(parts),
        programs_(programs),
        vfio_(vfio),
        nvidia_(nvidia),
        ledger_(ledger),
        observer_(observer),
        options_(options) {}

  std::vector<std::unique_ptr<Step>> MakeSteps() override;
  // Stops any idle check.
  void Inspect(Work& work) override;

  // Has `clean` take each free unit with checks due through a reset, in the background. For one
  // thread.
  void StartDue(DueChecks& begun, const std::function<void(const PciAddress&)>& clean);
  // Checks one idle device, if it is time to. Blocks for as long as that takes. For one thread.
  void CheckIdle();

 private:
  using Occasions = std::set<CheckProgram::When>;

  std::vector<const CheckProgram*> ProgramsFor(DeviceKind kind, const Occasions& occasions) const;
  std::vector<KnownPart> PartsOf(const UnitRecord& unit) const;
  // Returns whether any program is for that occasion.
  absl::StatusOr<bool> MarkDue(const UnitRecord& unit, CheckProgram::When occasion);
  bool IsShared(const Target& target, bool with_those_ending = false) const;
  absl::Status Apply(const Target& target);
  absl::Status Undo(const Target& target);
  absl::Status RunDue(const Target& target);
  // Stores the result. A failure is kHardwareFailed, and a stop is kShuttingDown.
  absl::Status Run(const CheckProgram& program, const KnownPart& part, const std::string& place,
                   std::vector<Evidence>& evidence);

  KnownParts& parts_;
  Programs& programs_;
  Vfio& vfio_;
  Nvidia& nvidia_;
  Ledger& ledger_;
  Observer& observer_;
  const HandOverOptions& options_;
  Instant next_idle_check_;
};

}  // namespace gpupart
