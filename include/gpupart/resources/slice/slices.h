#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/fields.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/core/resource.h"
#include "gpupart/core/step.h"
#include "gpupart/helper/helpers.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/pci/pci_bus.h"
#include "gpupart/resources/slice/slice_driver.h"
#include "gpupart/topology/slice.h"
#include "resources/slice/slice.pb.h"

namespace gpupart {

namespace condition {
inline constexpr char kSliceMissing[] = "SLICE_MISSING";
}  // namespace condition

// The note on the unit of a record that has only this part of a GPU.
struct SliceRecord {
  Slice plan;
  // How the host had the GPU set up before its first slice.
  GpuSetup host;
  // As it was when the slice was last made.
  SliceAccess access;
  GPUPART_FIELDS(plan, host, access)
  using Message = wire::SliceRecord;
};

// Null unless it has part of a GPU.
inline const SliceRecord* SliceOf(const Record& record) {
  return record.units.empty() ? nullptr : record.units.front().notes.Find<SliceRecord>();
}

// What is on the GPU beyond the slices `ours`, in words; empty if nothing is.
std::string ForeignSlices(const GpuSharing& seen, const std::vector<Slice>& ours);

// Of the GPUs that this process has seen on a host driver.
using SliceObservations = std::map<PciAddress, Observed<std::shared_ptr<const GpuSharing>>>;

// MIG instances, vGPUs and a GPU's plain VFs. Its steps are those of SliceStepKinds, and "mig_off"
// for an idle GPU that someone has left in MIG mode. Thread-safe.
class Slices : public Resource {
 public:
  Slices(Kernel& kernel, SliceDriver& driver, PciBus& bus, const Ledger& ledger)
      : kernel_(kernel), driver_(driver), bus_(bus), ledger_(ledger) {}

  std::vector<std::unique_ptr<Step>> MakeSteps() override;
  void Inspect(Work& work) override;
  absl::Status Exclude(const Subject& subject, Hold& hold) override;
  void Forget(UnitRecord& unit) const override;

  // For a GPU with no slices, which is left in this persistence mode.
  absl::Status TurnMigOff(const PciAddress& gpu, bool persistence_mode);
  // Asks now what a GPU can be cut into and what is on it, and remembers the answer.
  absl::StatusOr<GpuSharing> Observe(const PciAddress& gpu);
  // The same for several, in one go. Returns those that it has seen; ask about the others alone.
  std::set<PciAddress> ObserveTogether(std::vector<PciAddress> gpus);
  std::shared_ptr<const SliceObservations> Latest() const { return latest_.Get(); }
  // Whether the unit's slice is still as it was made. Does not block.
  bool IsPresent(const UnitRecord& unit) const;
  SliceDriver& driver() { return driver_; }

 private:
  absl::Status Remember(const PciAddress& gpu, const GpuSharing& sharing, Instant start);
  std::unique_ptr<Step> MakeStep(const SliceStepKind& kind);
  absl::Status InspectSlice(const Record& record, UnitRecord& unit);
  absl::Status RefuseIfSliced(const FunctionRecord& function);
  absl::Status CheckVfIsAlone(const PciAddress& gpu, uint32_t index);

  Kernel& kernel_;
  SliceDriver& driver_;
  PciBus& bus_;
  const Ledger& ledger_;
  Published<SliceObservations> latest_;
};

}  // namespace gpupart
