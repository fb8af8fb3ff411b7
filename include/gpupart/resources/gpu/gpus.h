#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "gpupart/base/mutex.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/records.h"
#include "gpupart/core/reports.h"
#include "gpupart/core/resource.h"
#include "gpupart/core/step.h"
#include "gpupart/helper/helpers.h"
#include "gpupart/resources/gpu/identity.h"
#include "gpupart/resources/gpu/vendor.h"
#include "gpupart/resources/pci/pci_bus.h"
#include "gpupart/resources/pci/versions.h"
#include "gpupart/resources/vfio/holders.h"
#include "gpupart/store/store.h"
#include "gpupart/topology/topology.h"

namespace gpupart {

struct GpuOptions {
  // The config's word on which module each GPU is.
  std::map<PciAddress, uint32_t> module_map;
  // The operator has cut the direct links between GPUs.
  bool links_are_cut = false;
};

// Learns from the makers' drivers which part each GPU is and how it is linked, and stores that for
// the time that it spends on VFIO. It has no steps, but refuses a GPU with bad memory, and a reset
// that would reach another tenant. Thread-safe.
class Gpus : public Resource {
 public:
  // No driver is asked yet.
  Gpus(PciBus& bus, Holders& holders, Store& store, std::vector<GpuVendor*> vendors,
       GpuOptions options, GpuNotes stored);

  void Inspect(Work& work) override;
  std::optional<Condition> FindMisfit(const Allocation& allocation) const override {
    return FindMismatch(allocation, *Latest());
  }
  void ObserveAgain(const Allocation& /*allocation*/) override { bus_.Observe(); }
  absl::Status Exclude(const Subject& subject, Hold& hold) override;
  void CheckReturned(Work& work, const UnitFilter& due) override;

  // Never waits for a device or the disk.
  std::shared_ptr<const Parts> Latest() const { return parts_.Get(); }

  GpuVendor* MakerOf(const Device& gpu) const { return VendorOf(vendors_, gpu); }
  // Whether the GPU is on its maker's driver, so that it can be asked about.
  bool CanAsk(const PciAddress& gpu) const { return AskedOf(gpu) != nullptr; }
  // As in GpuVendor, and each remembers what it has learnt. Ask gives kUnsupported unless CanAsk.
  absl::StatusOr<GpuReport> Ask(const PciAddress& gpu);
  GpuReports AskTogether(const std::vector<PciAddress>& gpus);
  // An entry for each of them that can be asked about.
  GpuReports AskAll(std::vector<PciAddress> gpus);
  void Learn(const std::map<PciAddress, BoardSlot>& slots);

  // Each vendor's rows for the preflight.
  std::vector<HostCheck> TryTools(const GpuReports& reports);

 private:
  GpuVendor* AskedOf(const PciAddress& gpu) const;
  void Remember(const GpuReports& reports);
  // Puts the GPU's persistence mode in its note if it has just been read, and else takes it from
  // there.
  void SharePersistenceMode(FunctionRecord& gpu, bool was_read);
  // Publishes what follows from the notes, and stores them if they have changed.
  void NotesChanged() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status RefuseIfResetReachesVm(const Record& record, const UnitRecord& unit);

  PciBus& bus_;
  Holders& holders_;
  Store& store_;
  const std::vector<GpuVendor*> vendors_;
  const GpuOptions options_;
  Published<Parts> parts_;
  Mutex mutex_;
  std::shared_ptr<const Topology> topology_ ABSL_GUARDED_BY(mutex_);
  GpuNotes notes_ ABSL_GUARDED_BY(mutex_);
  GpuNotes stored_notes_ ABSL_GUARDED_BY(mutex_);
  std::map<PciAddress, GpuFirmware> firmware_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gpupart
