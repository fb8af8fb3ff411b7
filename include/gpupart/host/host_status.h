#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gpupart/allocator/allocator.h"
#include "gpupart/allocator/slices.h"
#include "gpupart/base/clock.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/host/options.h"
#include "gpupart/resources/gpu/health_options.h"
#include "gpupart/resources/gpu/identity.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/nvswitch/fabric.h"
#include "gpupart/resources/pkey/pkeys.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/resources/vfio/holders.h"
#include "gpupart/topology/partition.h"
#include "gpupart/topology/slice.h"
#include "gpupart/topology/topology.h"

namespace gpupart {

// By source and code, such as "xid" and "79".
using ErrorCounts = std::map<std::pair<std::string, std::string>, uint64_t>;

// Something that is wrong with a device.
struct Concern {
  HealthAction action = HealthAction::kNone;
  // Names the device.
  std::string message;
  // Tells a repeat, as "xid 48".
  std::string kind;

  friend bool operator==(const Concern&, const Concern&) = default;
};

// What the health watch knows beyond the ledger's quarantines. Maps are by physical function.
struct HealthObservation {
  // Why the kernel's log cannot be read; empty if it can.
  std::string log_problem;
  std::map<PciAddress, ErrorCounts> errors;
  std::map<PciAddress, Concern> concerns;
  // By a function of each unit: a fault whose quarantine the disk has not taken yet.
  std::map<PciAddress, std::string> unrecorded;
  // Those whose driver showed error counters at the last look.
  std::set<PciAddress> with_counters;
};

// What the daemon does by itself about faulty devices.
struct MendingObservation {
  // Some are left alone, since many failed at once.
  bool stopped = false;
  // The functions that are being reset.
  std::set<PciAddress> under_way;
  // How many of each of its events there have been since the daemon started, by type.
  std::map<std::string, uint64_t> actions;
};

// What a guest's agent says about one GPU, and what that would call for.
struct GpuByGuest {
  // The guest's driver has answered about it, so having no concern means something.
  bool answered = false;
  // Its message has none of the guest's own words. Those follow it as `quoted`.
  Concern concern;
  std::string quoted;
  ErrorCounts errors;
};

// The latest report of an allocation's agent.
struct GuestWord {
  int64_t created_unix_ms = 0;
  int64_t report_unix_ms = 0;
  bool silent = false;
  // Has every GPU of the allocation, and no other.
  std::map<PciAddress, GpuByGuest> gpus;
  bool self_checked = false;
  std::vector<std::string> failed_checks;
};

// By allocation id.
using GuestWords = std::map<std::string, GuestWord>;

// The hardware as it was last observed.
struct Observation : Parts {
  Observed<FabricObservation> fabric;
  SubnetManagerObservation subnet_manager;
  // Of the functions of every unit.
  Observed<std::map<PciAddress, std::string>> drivers;
  std::shared_ptr<const HolderObservation> holders;
  std::shared_ptr<const SliceObservations> slices;
  std::shared_ptr<const HealthObservation> health;
  std::shared_ptr<const GuestWords> guests;
  std::shared_ptr<const MendingObservation> mending;
  // The GPUs whose driver is not answering about them.
  std::set<PciAddress> silent_gpus;
  // The device on which an idle check is running.
  std::optional<PciAddress> idle_check;
};

// An allocation's hold on a unit.
struct Claim {
  enum Strength {
    kFirm,
    // The other two belong to an allocation that no longer fits the host after a reboot. It keeps
    // the parts that it had, wherever they are now, and the addresses that its VM still names.
    kByPart,
    kByAddress,
  };
  AllocationPtr allocation;
  Strength strength = kFirm;
};

// A record on a GPU that has a direct link to the unit.
struct LinkedUser {
  RecordPtr record;
  // Absent for a quarantine, which counts only while its GPU is being reset.
  std::optional<std::string> tenant;
  bool shares_reset = false;
};

// Only NVLink may join two allocations, and only those of one named tenant.
inline bool MayBeLinkedTo(const LinkedUser& user, const std::string& tenant) {
  return !user.shares_reset && !tenant.empty() && user.tenant == tenant;
}

// Everything that bears on whether one unit can be taken. An empty text means "no".
struct UnitStatus {
  // Strongest first.
  std::vector<Claim> claims;
  std::vector<QuarantinePtr> quarantines;
  std::string foreign_partition;
  std::string foreign_driver;
  std::string foreign_slices;
  // It waits on VFIO in the warm pool, and is known to be clean.
  bool warm = false;
  // As far as is known.
  bool mig_mode = false;
  std::string cordon;
  // The allocation that has demanded this unit's PCIe switch for itself.
  std::string fenced_by;
  std::vector<LinkedUser> linked;
  // A fault for which no quarantine could be stored yet.
  std::string unrecorded_fault;
  // Other than nvidia-persistenced.
  std::vector<Holder> holders;

  // Those of the claims, and then the quarantines.
  std::vector<RecordPtr> Records() const;
  bool HasRecord() const { return !claims.empty() || !quarantines.empty(); }
  bool IsCleaning() const {
    return claims.empty() && !quarantines.empty() &&
           std::ranges::all_of(quarantines, &Quarantine::IsCleaning);
  }
  // Strikes out the links that a reset of the unit would not travel along.
  void IgnoreNvlinks();
};

struct PartitionStatus {
  Partition partition;
  // The record that has it.
  RecordPtr owner;

  // Whether the ledger accounts for its being active. An allocation that is waiting to be prepared
  // has activated nothing.
  bool Activated() const { return owner && !owner->steps.empty(); }
};

// An observation and the ledger laid over each other. No I/O.
class HostStatus {
 public:
  // `observed` must have been taken before `ledger`.
  HostStatus(Observation observed, LedgerSnapshot ledger,
             std::shared_ptr<const HostOptions> options);

  const Observation& observed() const { return observed_; }
  const Topology& topology() const { return *observed_.topology; }
  const LedgerSnapshot& ledger() const { return ledger_; }
  const HostOptions& options() const { return *options_; }
  // By index of the unit.
  const std::vector<UnitStatus>& units() const { return units_; }
  const std::vector<PartitionStatus>& partitions() const { return partitions_; }
  // Null if the host as a whole is not cordoned.
  const Cordon* host_cordon() const;
  bool ModuleMapComplete() const;
  // Null unless the allocation is ready, and its own guest has reported.
  const GuestWord* WordOn(const Allocation& allocation) const;

  // What stands in the way of a new passthrough allocation.
  std::optional<Obstacle> ObstacleOf(size_t unit) const;
  // What can be handed out whole. It is worked out once, for all the calls that share this status.
  const Supply& supply() const;
  // The same, where `relax` may first strike out of each unit's status whatever is not to count.
  using Relax = std::function<void(UnitStatus&)>;
  Supply SupplyWith(const Relax& relax) const;
  // The same for a slice.
  SliceSupply SliceSupplyWith(const Relax& relax = [](UnitStatus&) {}) const;
  // Null if the unit is not one GPU, or its slices have not been observed.
  const SliceCatalog* CatalogOf(size_t unit) const;
  // Whether the unit can be handed out neither whole nor in slices.
  bool IsBlocked(size_t unit) const;

  // Which unit is at the place of a record's unit now.
  std::optional<size_t> Locate(const Record& record, const UnitRecord& unit) const;

  // The same host, with these GPUs as if cordoned.
  HostStatus Avoiding(const std::set<PciAddress>& gpus) const;
  // A record of the unit as it is now, with no steps.
  UnitRecord Describe(size_t unit) const;

 private:
  struct LazySupply {
    std::once_flag once;
    Supply value;
  };

  void PlaceClaims();
  void FindPlaces(const Record& record, bool is_allocation,
                  std::map<size_t, Claim::Strength>& places) const;
  void PlacePartitions();
  void PlaceObservations();
  void PlaceCordons();
  void PlaceFences();
  void PlaceLinks();
  void PlaceFaults();
  void PlaceSlices();
  bool FreedSince(const std::vector<PciAddress>& functions, Instant time) const;

  Observation observed_;
  LedgerSnapshot ledger_;
  std::vector<UnitStatus> units_;
  std::vector<PartitionStatus> partitions_;
  // Those of each LinkSet.
  std::vector<std::set<size_t>> linked_units_;
  std::shared_ptr<const HostOptions> options_;
  std::shared_ptr<LazySupply> supply_ = std::make_shared<LazySupply>();
};

// Whether the cordon covers the slot that the GPU is in.
bool CordonCovers(const Cordon& cordon, const Observation& observed, const PciAddress& gpu);

}  // namespace gpupart
