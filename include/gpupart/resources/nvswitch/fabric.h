#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/fields.h"
#include "gpupart/base/mutex.h"
#include "gpupart/core/records.h"
#include "gpupart/core/resource.h"
#include "gpupart/core/step.h"
#include "gpupart/helper/helpers.h"
#include "gpupart/resources/gpu/gpus.h"
#include "gpupart/resources/nvswitch/fabric_manager.h"
#include "gpupart/resources/pci/pci_bus.h"
#include "gpupart/resources/vfio/vfio.h"
#include "resources/nvswitch/nvswitch.pb.h"

namespace gpupart {

namespace condition {
inline constexpr char kNvlinkUnverified[] = "NVLINK_UNVERIFIED";
inline constexpr char kPartitionChanged[] = "PARTITION_CHANGED";
inline constexpr char kPartitionInactive[] = "PARTITION_INACTIVE";
}  // namespace condition

// The note on a record whose GPUs are one of Fabric Manager's partitions.
struct PartitionNote {
  uint32_t id = 0;
  GPUPART_FIELDS(id)
  using Message = wire::PartitionNote;
};

inline std::optional<uint32_t> PartitionIdOf(const Record& record) {
  const auto* note = record.notes.Find<PartitionNote>();
  return note != nullptr ? std::optional(note->id) : std::nullopt;
}

struct FabricOptions {
  FabricEndpoint endpoint;
  // Only asked for its version.
  std::string program = "/usr/bin/nv-fabricmanager";
  Milliseconds limit = std::chrono::seconds(30);
};

struct FabricObservation {
  // OK also where Fabric Manager is not used.
  absl::Status status;
  // It is reachable but will not list; see FabricListing.
  bool refuses = false;
  // The last table that it gave, which outlasts an outage.
  std::vector<FabricPartition> table;
  // As of its last return from an outage; empty if it runs in a service VM.
  std::string version;

  const FabricPartition* Find(uint32_t id) const;
};

// For how long an observation may stand in for a new one. A caller can hardly have acted on the
// host and called again in less.
inline constexpr Milliseconds kStillCurrent(10);

// An HGX board's NVSwitches, through Fabric Manager. It has the step "activate_partition", and two
// more that put the resets of an A100 board before its activation. Past the time limit, a call
// gives kFabricUnavailable. Thread-safe.
class Fabric : public Resource {
 public:
  Fabric(Helpers& helpers, const PciBus& bus, Gpus& gpus, Vfio& vfio, FabricOptions options);

  std::vector<std::unique_ptr<Step>> MakeSteps() override;
  void Inspect(Work& work) override;
  std::optional<Condition> FindMisfit(const Allocation& allocation) const override;
  void AddConditions(const Allocation& allocation,
                     std::vector<Condition>& conditions) const override;
  void ObserveAgain(const Allocation& allocation) override;

  // Asks for the partition list, unless a good answer is younger than `age`.
  FabricObservation Observe(Milliseconds age = {});
  std::shared_ptr<const Observed<FabricObservation>> Latest() const { return latest_.Get(); }

  // Makes the record's partition active or inactive, and succeeds once the list shows that.
  absl::Status SetPartition(const Record& record, bool active);
  // Ends restart mode. Routing is kept for `ids` alone.
  absl::Status RestorePartitions(const std::vector<uint32_t>& ids);
  absl::StatusOr<std::string> ReadVersion();

 private:
  Job FabricJob(absl::string_view doing) const;
  FabricObservation List();
  void LearnModules(const std::vector<FabricPartition>& table);
  absl::StatusOr<bool> IsActive(const Record& record, bool must_exist, Milliseconds age = {});

  Helpers& helpers_;
  const PciBus& bus_;
  Gpus& gpus_;
  Vfio& vfio_;
  const FabricOptions options_;
  Published<Observed<FabricObservation>> latest_;
};

// The record's row of Fabric Manager's table. Null if its id is gone, or now means other GPUs.
const FabricPartition* PartitionOf(const Record& record, const FabricObservation& fabric);

}  // namespace gpupart
