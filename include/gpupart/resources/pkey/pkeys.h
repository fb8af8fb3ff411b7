#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <shared_mutex>
#include <string>
#include <utility>
#include <vector>

#include "gpupart/base/clock.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/core/resource.h"
#include "gpupart/core/step.h"
#include "gpupart/resources/nic/network_options.h"
#include "gpupart/resources/nic/nics.h"
#include "gpupart/resources/pci/pci_bus.h"
#include "gpupart/resources/pkey/subnet_manager.h"
#include "gpupart/store/store.h"
#include "gpupart/topology/network.h"
#include "gpupart/topology/topology.h"

namespace gpupart {

namespace event {
inline constexpr char kSubnetManagerUnavailable[] = "SUBNET_MANAGER_UNAVAILABLE";
inline constexpr char kSubnetManagerReady[] = "SUBNET_MANAGER_READY";
inline constexpr char kStrayRemoved[] = "STRAY_MEMBERSHIP_REMOVED";
}  // namespace event

struct SubnetManagerObservation {
  // Empty if none is configured.
  std::string kind;
  // Of its last answer.
  absl::Status status;
};

// InfiniBand partitions, through the subnet manager. Its step "join_partition" leaves a unit's
// ports in their tenant's pkey and in no other of the configured range. Thread-safe.
class Pkeys : public Resource {
 public:
  // `manager` is null if none is configured.
  Pkeys(std::shared_ptr<SubnetManager> manager, Nics& nics, const PciBus& bus, const Ledger& ledger,
        Store& store, NetworkOptions options)
      : manager_(std::move(manager)), nics_(nics), bus_(bus), ledger_(ledger), store_(store) {
    SetOptions(std::move(options));
  }

  void SetOptions(NetworkOptions options) { options_.Set(std::move(options)); }

  std::vector<std::unique_ptr<Step>> MakeSteps() override;
  void Inspect(Work& work) override;
  bool InspectsInDryRun() const override { return true; }

  // Asks about every port, and takes those of idle NICs out of tenants' partitions. `idle_nics`
  // gives the NICs that nobody has at that moment. For one thread.
  void Observe(const std::function<std::set<PciAddress>()>& idle_nics);
  SubnetManagerObservation Latest() const;

  // Asks the subnet manager, and remembers the answer and whether it gave one.
  absl::StatusOr<std::vector<PartitionMember>> Members(const std::set<Guid>& ports);
  // Null if there is none.
  SubnetManager* manager() const { return manager_.get(); }

 private:
  absl::Status RefuseIfFabricIsOpen(const Record& record);
  absl::Status Join(const UnitRecord& unit);
  // A port that another allocation than `record_id` has in that key stays.
  absl::Status Leave(const std::string& record_id, const UnitRecord& unit);
  // As last observed, and true while nothing is known.
  bool IsJoined(const UnitRecord& unit) const;
  bool IsInUse(const PartitionMember& member, const std::string& except_id) const;
  bool IsTenantKey(Pkey pkey) const {
    return options_.Get()->Allows({LinkLayer::kInfiniBand, pkey});
  }
  absl::Status Noted(absl::Status answer);
  void NoteMembers(const std::set<Guid>& ports, const std::vector<PartitionMember>& members,
                   Instant time);
  void RemoveStray(const PartitionMember& stray, const PciAddress& nic,
                   const std::function<std::set<PciAddress>()>& idle_nics);

  const std::shared_ptr<SubnetManager> manager_;
  Nics& nics_;
  const PciBus& bus_;
  const Ledger& ledger_;
  Store& store_;
  Published<NetworkOptions> options_;

  // Joins share it. The removal of a stray has it alone, so that it cannot undo a new join.
  std::shared_mutex changing_;
  mutable Mutex mutex_;
  std::map<Guid, Observed<std::vector<PartitionMember>>> members_ ABSL_GUARDED_BY(mutex_);
  // Absent until it has been asked.
  std::optional<absl::Status> last_answer_ ABSL_GUARDED_BY(mutex_);
  // For Observe.
  std::shared_ptr<const Topology> ports_topology_;
  std::map<PciAddress, std::vector<NicPort>> ports_;
};

}  // namespace gpupart
