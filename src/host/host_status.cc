#include "gpupart/host/host_status.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <iterator>

#include "gpupart/allocator/pairing.h"
#include "gpupart/base/text.h"
#include "gpupart/host/terms.h"
#include "gpupart/resources/gpu/identity.h"
#include "gpupart/resources/gpu/links.h"
#include "gpupart/resources/nvswitch/fabric.h"
#include "gpupart/resources/nvswitch/fabric_manager.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/resources/vfio/binding.h"
#include "gpupart/resources/vfio/holder_search.h"
#include "gpupart/topology/device.h"

namespace gpupart {
namespace {

Obstacle HeldBy(const std::string& allocation_id, std::string detail) {
  return {Obstacle::kAllocated, std::move(detail), {{"holder_allocation_id", allocation_id}}};
}

std::optional<Obstacle> FirstObstacle(const UnitStatus& status) {
  // A quarantine under an allocation is shown once the allocation has gone.
  if (!status.claims.empty()) {
    const Claim& claim = status.claims.front();
    const char* how = claim.strength != Claim::kFirm ? "kept for the degraded"
                      : SliceOf(*claim.allocation)   ? "cut into slices, such as the"
                                                     : "in";
    return HeldBy(claim.allocation->id,
                  absl::StrCat(how, " allocation ", Quote(claim.allocation->id)));
  }
  if (status.IsCleaning())
    return Obstacle{Obstacle::kQuarantined,
                    "being cleaned: " + status.quarantines.front()->cause.message};
  if (!status.quarantines.empty()) {
    return Obstacle{
        Obstacle::kQuarantined,
        "quarantined: " + (*std::ranges::find_if_not(status.quarantines, &Quarantine::IsCleaning))
                              ->cause.message};
  }
  if (!status.unrecorded_fault.empty()) {
    return Obstacle{Obstacle::kQuarantined, "quarantined: " + status.unrecorded_fault};
  }
  for (const std::string& foreign :
       {status.foreign_partition, status.foreign_driver, status.foreign_slices}) {
    if (!foreign.empty())
      return Obstacle{Obstacle::kForeign, foreign, MentionOf(status.holders).details};
  }
  if (!status.fenced_by.empty()) {
    return HeldBy(status.fenced_by, absl::StrCat("under a PCIe switch that the allocation ",
                                                 Quote(status.fenced_by), " has to itself"));
  }
  if (!status.linked.empty()) {
    const LinkedUser& user = status.linked.front();
    return HeldBy(
        user.tenant ? user.record->id : "",
        absl::StrCat(
            user.shares_reset ? "in one XGMI hive with " : "joined by NVLink to ",
            user.tenant ? "the allocation " + Quote(user.record->id) : "a GPU that is being reset",
            " (see fabric.direct_links_are_cut)"));
  }
  if (!status.cordon.empty()) return Obstacle{Obstacle::kCordoned, status.cordon};
  if (status.holders.empty()) return std::nullopt;
  return Obstacle{Obstacle::kHeld,
                  absl::StrCat("held by ", DescribeHolders(status.holders), " (stop that first)"),
                  MentionOf(status.holders).details};
}

}  // namespace

std::vector<RecordPtr> UnitStatus::Records() const {
  std::vector<RecordPtr> records;
  std::ranges::transform(claims, std::back_inserter(records), &Claim::allocation);
  records.insert(records.end(), quarantines.begin(), quarantines.end());
  return records;
}

void UnitStatus::IgnoreNvlinks() { std::erase_if(linked, std::not_fn(&LinkedUser::shares_reset)); }

bool CordonCovers(const Cordon& cordon, const Observation& observed, const PciAddress& gpu) {
  if (!cordon.address) return false;
  const std::optional<uint32_t> module_id = observed.ModuleAt(gpu);
  return cordon.module_id && module_id ? cordon.module_id == module_id : cordon.address == gpu;
}

HostStatus::HostStatus(Observation observed, LedgerSnapshot ledger,
                       std::shared_ptr<const HostOptions> options)
    : observed_(std::move(observed)),
      ledger_(std::move(ledger)),
      units_(topology().units().size()),
      options_(std::move(options)) {
  PlaceClaims();
  PlacePartitions();
  PlaceObservations();
  PlaceCordons();
  PlaceFences();
  PlaceLinks();
  PlaceFaults();
  PlaceSlices();
}

std::optional<size_t> HostStatus::Locate(const Record& record, const UnitRecord& unit) const {
  const FunctionRecord& subject = unit.Lead();
  if (record.boot_id == observed_.boot_id) return topology().UnitOf(subject.address);
  if (const auto found = observed_.Locate(subject.part)) return topology().UnitOf(*found);
  const Device* device = topology().Find(subject.address);
  if (device == nullptr ||
      ComparePart(subject.part, observed_.PartAt(*device)) == PartMatch::kDifferent) {
    return std::nullopt;
  }
  return topology().UnitOf(subject.address);
}

void HostStatus::FindPlaces(const Record& record, bool is_allocation,
                            std::map<size_t, Claim::Strength>& places) const {
  const bool this_boot = record.boot_id == observed_.boot_id;
  const bool displaced = !this_boot && is_allocation && FindMismatch(record, observed_);
  const auto claim = [&](std::optional<size_t> unit, Claim::Strength if_displaced) {
    if (!unit) return;
    const Claim::Strength strength = displaced ? if_displaced : Claim::kFirm;
    Claim::Strength& strongest = places.emplace(*unit, strength).first->second;
    strongest = std::min(strongest, strength);
  };
  for (const UnitRecord& unit : record.units) {
    // What has happened to its other parts does not loosen its hold on one that has stayed.
    const bool stayed = observed_.Locate(unit.Lead().part) == unit.Lead().address;
    claim(Locate(record, unit), stayed ? Claim::kFirm : Claim::kByPart);
    for (const FunctionRecord& function : unit.functions) {
      // A quarantine follows its part and leaves the address behind.
      if (this_boot || is_allocation) claim(topology().UnitOf(function.address), Claim::kByAddress);
      if (const auto part = this_boot ? std::nullopt : observed_.Locate(function.part)) {
        claim(topology().UnitOf(*part), Claim::kByPart);
      }
    }
  }
}

void HostStatus::PlaceClaims() {
  for (const auto& [id, allocation] : ledger_.allocations) {
    std::map<size_t, Claim::Strength> places;
    FindPlaces(*allocation, /*is_allocation=*/true, places);
    if (allocation->former) FindPlaces(*allocation->former, /*is_allocation=*/true, places);
    if (allocation->wanted) FindPlaces(*allocation->wanted, /*is_allocation=*/true, places);
    for (const auto& [unit, strength] : places)
      units_[unit].claims.push_back({allocation, strength});
  }
  for (const auto& [id, quarantine] : ledger_.quarantines) {
    std::map<size_t, Claim::Strength> places;
    FindPlaces(*quarantine, /*is_allocation=*/false, places);
    for (const auto& [unit, strength] : places) units_[unit].quarantines.push_back(quarantine);
  }
  for (UnitStatus& status : units_) std::ranges::stable_sort(status.claims, {}, &Claim::strength);
}

bool HostStatus::FreedSince(const std::vector<PciAddress>& functions, Instant time) const {
  return std::ranges::any_of(functions, [&](const PciAddress& function) {
    const auto freed = ledger_.freed.find(function);
    return freed != ledger_.freed.end() && freed->second >= time;
  });
}

void HostStatus::PlacePartitions() {
  const std::vector<RecordPtr> records = ledger_.Records();
  std::map<uint32_t, PciAddress> gpu_by_module;
  for (const auto& [gpu, module_id] : observed_.modules.ids) gpu_by_module[module_id] = gpu;
  // An adoption says which modules its GPUs are together, but not which is which.
  std::map<std::vector<uint32_t>, std::vector<PciAddress>> unsorted;
  for (const RecordPtr& record : records) {
    const FabricPartition* row =
        PartitionIdOf(*record) ? observed_.fabric.value.Find(*PartitionIdOf(*record)) : nullptr;
    if (row == nullptr) continue;
    std::vector<uint32_t> modules;
    for (const FabricGpu& gpu : row->gpus) {
      if (!gpu_by_module.contains(gpu.module_id)) modules.push_back(gpu.module_id);
    }
    if (modules.empty()) continue;
    std::vector<PciAddress> gpus = record->Gpus();
    std::erase_if(gpus, [&](const PciAddress& gpu) {
      return observed_.ModuleAt(gpu) || !std::ranges::binary_search(topology().board_gpus(), gpu);
    });
    if (gpus.size() == modules.size()) unsorted[modules] = gpus;
  }
  for (const FabricPartition& row : observed_.fabric.value.table) {
    PartitionStatus status{{.id = row.id, .active = row.active}};
    Partition& partition = status.partition;
    for (const FabricGpu& gpu : row.gpus) {
      partition.module_ids.push_back(gpu.module_id);
      if (gpu_by_module.contains(gpu.module_id)) {
        partition.gpus.push_back(gpu_by_module[gpu.module_id]);
      }
    }
    for (const auto& [modules, gpus] : unsorted) {
      const auto is_here = [&](uint32_t id) {
        return std::ranges::count(partition.module_ids, id);
      };
      if (!std::ranges::all_of(modules, is_here)) continue;
      partition.gpus.insert(partition.gpus.end(), gpus.begin(), gpus.end());
    }
    std::ranges::sort(partition.gpus);
    for (const RecordPtr& record : records) {
      if (PartitionIdOf(*record) == row.id && !status.Activated()) status.owner = record;
    }
    if (!status.Activated() && FreedSince(partition.gpus, observed_.fabric.time))
      partition.active = false;
    for (const PciAddress& gpu : partition.gpus) {
      if (!partition.active || status.owner) break;
      units_[*topology().UnitOf(gpu)].foreign_partition =
          absl::StrCat("in partition ", row.id,
                       ", which someone else activated (record it with \"gpupartctl adopt\")");
    }
    partitions_.push_back(std::move(status));
  }
}

void HostStatus::PlaceObservations() {
  for (size_t index = 0; index < units_.size(); ++index) {
    const Unit& unit = topology().units()[index];
    UnitStatus& status = units_[index];
    std::string vfio_driver;
    for (const PciAddress& address : unit.functions) {
      const std::string& driver = observed_.drivers.value.at(address);
      if (IsVfioDriver(driver)) vfio_driver = driver;
      const auto holders = observed_.holders->found.value.find(address);
      if (holders == observed_.holders->found.value.end() ||
          FreedSince(unit.functions, observed_.holders->found.time)) {
        continue;
      }
      std::remove_copy_if(holders->second.begin(), holders->second.end(),
                          std::back_inserter(status.holders), IsPersistenceDaemon);
    }
    // An idle check may have any GPU open, and gives way to an allocation.
    if (observed_.idle_check) std::erase_if(status.holders, std::not_fn(HoldsThroughVfio));
    // A NIC that is never handed out is nobody's business.
    if (unit.gpus.empty() && !unit.blockers.empty()) continue;
    if (vfio_driver.empty() || status.HasRecord() ||
        FreedSince(unit.functions, observed_.drivers.time)) {
      continue;
    }
    const auto warm = ledger_.warm.find(unit.subjects().front());
    status.warm = warm != ledger_.warm.end() && !warm->second->clean_stamp.empty();
    if (!status.holders.empty()) {
      status.foreign_driver = absl::StrCat("in use by ", DescribeHolders(status.holders),
                                           " (record it with \"gpupartctl adopt\")");
    } else if (!options().vfio.idle_is_free && warm == ledger_.warm.end()) {
      status.foreign_driver =
          absl::StrCat("on ", vfio_driver,
                       ", where a stopped VM may own it (record it with \"gpupartctl adopt\", or "
                       "set vfio.idle_gpus_are_free)");
    }
  }
}

void HostStatus::PlaceCordons() {
  for (const Cordon& cordon : ledger_.cordons) {
    for (size_t index = 0; index < units_.size(); ++index) {
      for (const PciAddress& function : topology().units()[index].functions) {
        if (cordon.address && !CordonCovers(cordon, observed_, function)) continue;
        units_[index].cordon =
            absl::StrCat(cordon.address ? "cordoned" : "cordoned with the host",
                         cordon.reason.empty() ? "" : ": " + Quote(cordon.reason),
                         " (lift that with \"gpupartctl uncordon\")");
      }
    }
  }
}

void HostStatus::PlaceFences() {
  std::map<PciAddress, std::string> owners;
  for (size_t index = 0; index < units_.size(); ++index) {
    for (const Claim& claim : units_[index].claims) {
      if (!RequestOf(*claim.allocation).exclusive_switches) continue;
      for (const PciAddress& port : SwitchesOf(topology(), topology().units()[index])) {
        owners[port] = claim.allocation->id;
      }
    }
  }
  for (size_t index = 0; index < units_.size() && !owners.empty(); ++index) {
    for (const PciAddress& port : SwitchesOf(topology(), topology().units()[index])) {
      if (owners.contains(port)) units_[index].fenced_by = owners[port];
    }
  }
}

const Cordon* HostStatus::host_cordon() const {
  const auto found =
      std::ranges::find(ledger_.cordons, std::optional<PciAddress>(), &Cordon::address);
  return found == ledger_.cordons.end() ? nullptr : &*found;
}

void HostStatus::PlaceLinks() {
  for (const LinkSet& set : observed_.links) {
    std::set<size_t>& members = linked_units_.emplace_back();
    for (const PciAddress& gpu : set.gpus) members.insert(*topology().UnitOf(gpu));
    for (const size_t member : members) {
      std::vector<LinkedUser> users;
      for (const Claim& claim : units_[member].claims)
        users.push_back({claim.allocation, RequestOf(*claim.allocation).tenant, set.shares_reset});
      for (const QuarantinePtr& quarantine : units_[member].quarantines) {
        const bool being_reset = quarantine->HasSteps() || ledger_.leased.contains(quarantine->id);
        if (set.shares_reset && being_reset) users.push_back({quarantine, std::nullopt, true});
      }
      for (const size_t other : members) {
        if (other != member) std::ranges::copy(users, std::back_inserter(units_[other].linked));
      }
    }
  }
}

void HostStatus::PlaceFaults() {
  for (const auto& [address, message] : observed_.health->unrecorded) {
    if (const auto unit = topology().UnitOf(address)) units_[*unit].unrecorded_fault = message;
  }
}

HostStatus HostStatus::Avoiding(const std::set<PciAddress>& gpus) const {
  HostStatus narrowed = *this;
  narrowed.supply_ = std::make_shared<LazySupply>();
  for (const PciAddress& gpu : gpus) {
    if (const auto unit = topology().UnitOf(gpu)) narrowed.units_[*unit].cordon = "avoided";
  }
  return narrowed;
}

const GuestWord* HostStatus::WordOn(const Allocation& allocation) const {
  const auto found = observed_.guests->find(allocation.id);
  if (found == observed_.guests->end() || allocation.phase != Allocation::Phase::kReady)
    return nullptr;
  return found->second.created_unix_ms == allocation.created_unix_ms ? &found->second : nullptr;
}

bool HostStatus::ModuleMapComplete() const {
  return observed_.modules.ids.size() == topology().board_gpus().size();
}

std::optional<Obstacle> HostStatus::ObstacleOf(size_t unit) const {
  return FirstObstacle(units_[unit]);
}

const Supply& HostStatus::supply() const {
  std::call_once(supply_->once, [&] { supply_->value = SupplyWith([](UnitStatus&) {}); });
  return supply_->value;
}

Supply HostStatus::SupplyWith(const Relax& relax) const {
  Supply supply{&topology(), observed_.fabric.value.status};
  for (const PartitionStatus& status : partitions_) supply.partitions.push_back(status.partition);
  supply.linked_units = linked_units_;
  for (size_t index = 0; index < units_.size(); ++index) {
    UnitStatus status = units_[index];
    relax(status);
    if (auto obstacle = FirstObstacle(status))
      supply.obstacles.emplace(index, *std::move(obstacle));
  }
  return supply;
}

UnitRecord HostStatus::Describe(size_t unit) const {
  UnitRecord record;
  for (const PciAddress& address : topology().units()[unit].functions) {
    const Device& device = topology().At(address);
    FunctionRecord& function = record.functions.emplace_back(
        FunctionRecord{address, device.kind, observed_.PartAt(device), device.iommu_group,
                       observed_.ModuleAt(address)});
    function.notes.Edit<HostSetup>().driver = observed_.drivers.value.at(address);
  }
  return record;
}

}  // namespace gpupart
