#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "gpupart/core/records.h"
#include "gpupart/core/resource.h"
#include "gpupart/core/step.h"
#include "gpupart/helper/helpers.h"
#include "gpupart/host/baseline.h"
#include "gpupart/host/known_parts.h"
#include "gpupart/host/options.h"
#include "gpupart/resources/gpu/gpus.h"
#include "gpupart/resources/nic/nics.h"
#include "gpupart/resources/nvidia/nvidia.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/resources/vfio/vfio.h"

namespace gpupart {

namespace condition {
inline constexpr char kDeviceChanged[] = "DEVICE_CHANGED";
inline constexpr char kNotConfirmed[] = "NOT_CONFIRMED";
}  // namespace condition

// The evidence that says whether a device was as its baseline has it.
inline constexpr char kBaselineEvidence[] = "baseline";

// Checks that a tenant has left nothing in a device that outlasts a reset; see docs/hand-over.md.
//
// The step "verify" compares a unit with its baseline on its host driver, before and after each
// tenant, and restores what it can. The step "read_registers" looks at a GPU on VFIO after each
// reset. A unit that fails on its way back gets a fault. Thread-safe.
class Verification : public Resource {
 public:
  Verification(KnownParts& parts, Gpus& gpus, Nvidia& nvidia, Nics& nics, Slices& slices,
               Vfio& vfio, const HandOverOptions& options)
      : parts_(parts),
        gpus_(gpus),
        nvidia_(nvidia),
        nics_(nics),
        slices_(slices),
        vfio_(vfio),
        options_(options) {}

  std::vector<std::unique_ptr<Step>> MakeSteps() override;
  void Inspect(Work& work) override;
  void BeginUse(Allocation& allocation) override;
  void Forget(UnitRecord& unit) const override;
  std::string Stamp(const UnitRecord& unit) const override;

  // Remembers that a tenant has those of its parts that have no baseline.
  void NoteUse(const Allocation& allocation);

  // Makes what the part says now its baseline. The caller has a record on it, so that no tenant has
  // it.
  absl::Status AcceptBaseline(const KnownPart& part, const std::string& caller);

 private:
  enum class Moment {
    kBeforeTenant,
    // Its own tenant gets it back after a reboot, and keeps its settings.
    kSameTenant,
    kAfterTenant,
    // An operator's reset.
    kReset,
  };

  absl::Status Verify(const Target& target, Moment moment);
  absl::Status VerifyFunction(const Target& target, FunctionRecord& function, const KnownPart& part,
                              Moment moment);
  absl::StatusOr<Facts> Read(const KnownPart& part);
  void ReadTogether(const Allocation* allocation, const std::vector<UnitRecord*>& units);
  absl::Status Restore(UnitRecord& unit, const KnownPart& part,
                       const std::vector<Difference>& differences);
  absl::Status ReadRegisters(UnitRecord& unit, const Hold& hold, bool may_add_to_baseline);
  // Adds the evidence, and gives an error if the config demands what it does not confirm.
  absl::Status Attest(UnitRecord& unit, Evidence evidence) const;

  KnownParts& parts_;
  Gpus& gpus_;
  Nvidia& nvidia_;
  Nics& nics_;
  Slices& slices_;
  Vfio& vfio_;
  const HandOverOptions& options_;
};

// Whether the allocation had this very unit until a reboot, with no one in between.
bool StaysWithItsTenant(const Target& target);

}  // namespace gpupart
