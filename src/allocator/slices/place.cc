#include "place.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <functional>
#include <set>

#include "../placement.h"
#include "gpupart/base/text.h"
#include "mig_layout.h"
#include "room.h"

namespace gpupart::slicing {
namespace {

enum class Use { kHasSlices, kInMigMode, kIdle, kMustLeaveMigMode };

// What requests for whole GPUs lose when a GPU is shared.
struct Damage {
  // The sizes of the free partitions that hold it, largest first.
  std::vector<size_t> partitions;
  // How near it is to the other free GPUs of its model.
  int closeness = 0;

  friend auto operator<=>(const Damage&, const Damage&) = default;
};

// Compared field by field; lower is better.
struct Cost {
  Use use = Use::kIdle;
  Damage damage;
  uint32_t mig_options_lost = 0;
  uint32_t mig_options_left = 0;
  uint64_t memory_left = 0;

  friend auto operator<=>(const Cost&, const Cost&) = default;
};

struct Candidate {
  const Product* product = nullptr;
  Cost cost;
  std::optional<MigSpot> spot;
};

// The host as requests for whole GPUs see it.
struct WholeGpus {
  explicit WholeGpus(const Supply& supply)
      : topology(*supply.topology), free(topology.units().size()) {
    for (size_t index = 0; index < topology.gpu_units().size(); ++index) {
      free[index] = topology.units()[index].blockers.empty() && !supply.obstacles.contains(index);
    }
    partitions = UsablePartitions(supply, free);
  }

  const Topology& topology;
  UnitMask free;
  std::vector<UsablePartition> partitions;
};

Damage DamageOf(const WholeGpus& whole, size_t index) {
  Damage damage;
  if (!whole.free[index]) return damage;
  for (const UsablePartition& each : whole.partitions) {
    if (std::ranges::count(each.units, index) > 0) {
      damage.partitions.push_back(each.partition->gpus.size());
    }
  }
  std::ranges::sort(damage.partitions, std::greater<>());
  if (!damage.partitions.empty()) return damage;
  const std::span<const Unit> units = whole.topology.gpu_units();
  for (size_t other = 0; other < units.size(); ++other) {
    if (whole.free[other] && SameModel(whole.topology, units[index], units[other])) {
      damage.closeness += static_cast<int>(kLocationLevels) -
                          Distance(units[index].location, units[other].location);
    }
  }
  return damage;
}

Use UseOf(const Product& product) {
  if (!product.gpu->slices.empty()) return Use::kHasSlices;
  if (!product.gpu->mig_mode) return Use::kIdle;
  return product.profile != nullptr ? Use::kInMigMode : Use::kMustLeaveMigMode;
}

// For a product that has room.
Candidate Assess(const WholeGpus& whole, const Product& product,
                 std::optional<uint32_t> mig_start) {
  const SliceableGpu& gpu = *product.gpu;
  Candidate candidate = {&product, {.use = UseOf(product)}};
  Cost& cost = candidate.cost;
  if (gpu.slices.empty()) cost.damage = DamageOf(whole, product.unit);
  if (product.profile == nullptr) {
    cost.memory_left = MemoryLeft(gpu);
    return candidate;
  }
  const MigLayout layout(gpu.catalog, gpu.slices);
  for (const MigSpot& spot : product.profile->spots) {
    if (spot.start != mig_start.value_or(spot.start) || !layout.Fits(*product.profile, spot))
      continue;
    const uint32_t left = layout.OptionsAfter(*product.profile, spot);
    if (candidate.spot && left <= cost.mig_options_left) continue;
    candidate.spot = spot;
    cost.mig_options_left = left;
  }
  cost.mig_options_lost = layout.Options() - cost.mig_options_left;
  return candidate;
}

std::string WhyThisGpu(const Candidate& candidate) {
  const Cost& cost = candidate.cost;
  if (cost.use == Use::kHasSlices)
    return "already has " + Count(candidate.product->gpu->slices.size(), "slice");
  if (cost.use == Use::kInMigMode) return "is already in MIG mode";
  return cost.damage.partitions.empty()
             ? "is the idle GPU whose loss leaves the closest sets intact"
             : "is the idle GPU that leaves the most large partitions free";
}

std::string ExplainPlace(const SliceSupply& supply, const Candidate& candidate,
                         bool start_is_given) {
  const Product& product = *candidate.product;
  std::string text =
      absl::StrCat(Describe(product), " goes on ", AddressOf(supply, product.unit).ToString(),
                   ", which ", WhyThisGpu(candidate), ".");
  if (candidate.spot) {
    absl::StrAppend(&text, " Start ", candidate.spot->start,
                    start_is_given ? " was asked for." : " keeps the most placements open.");
  } else if (product.memory_mib > 0) {
    absl::StrAppend(&text, " That leaves ", candidate.cost.memory_left - product.memory_mib,
                    " of its ", TotalMemory(product.gpu->catalog), " MiB.");
  }
  return text;
}

}  // namespace

std::string Describe(const Product& product) {
  if (product.memory_mib == 0) return std::string(product.type);
  return absl::StrCat(product.type, " (", product.memory_mib, " MiB)");
}

std::string Scope(const SliceRequest& request) {
  if (request.gpu) return request.gpu->ToString();
  if (request.model.empty() && !request.numa_node) return "this host";
  return absl::StrCat("this host's GPUs",
                      request.model.empty() ? "" : " of model " + Quote(request.model),
                      request.numa_node ? absl::StrCat(" on NUMA node ", *request.numa_node) : "");
}

uint32_t FreeCount(const SliceSupply& supply, const Product& product,
                   const std::optional<Scheduler>& scheduler) {
  if (product.gpu->obstacle || !PartitionFor(supply, product).ok()) return 0;
  return RoomFor(supply, product, Draft(supply, product, scheduler)).count;
}

std::optional<SliceChoice> Place(const SliceSupply& supply, const std::vector<Product>& products,
                                 const std::optional<Scheduler>& scheduler,
                                 std::optional<uint32_t> mig_start) {
  const WholeGpus whole(supply.whole);
  std::optional<Candidate> best;
  for (const Product& product : products) {
    if (FreeCount(supply, product, scheduler) == 0) continue;
    Candidate candidate = Assess(whole, product, mig_start);
    if (mig_start && !candidate.spot) continue;
    if (!best || candidate.cost < best->cost) best = std::move(candidate);
  }
  if (!best) return std::nullopt;

  const Product& product = *best->product;
  Slice slice = Draft(supply, product, scheduler);
  slice.mig = best->spot;
  if (VfsFor(product, slice) > 0) {
    slice.vf_index = 0;
    while (!VfIsFree(*product.gpu, *slice.vf_index)) ++*slice.vf_index;
  }
  return SliceChoice{{{product.unit},
                      *PartitionFor(supply, product),
                      ExplainPlace(supply, *best, mig_start.has_value())},
                     std::move(slice)};
}

absl::Status RefuseForNow(const SliceSupply& supply, const std::vector<Product>& products,
                          const std::optional<Scheduler>& scheduler, absl::string_view wanted) {
  std::map<std::string, std::vector<PciAddress>> gpus_by_cause;
  std::set<size_t> described;
  for (const Product& product : products) {
    const std::optional<Obstacle>& obstacle = product.gpu->obstacle;
    const PciAddress& address = AddressOf(supply, product.unit);
    const Room room = RoomFor(supply, product, Draft(supply, product, scheduler));
    if (room.count > 0 && !obstacle) RETURN_IF_ERROR(PartitionFor(supply, product).status());
    if (room.count > 0 && obstacle && obstacle->kind == Obstacle::kHeld) {
      return Error(Reason::kDeviceHeld, "cannot make ", wanted, ": ", address, " is ", *obstacle);
    }
    if (!described.insert(product.unit).second) continue;
    gpus_by_cause[obstacle ? obstacle->detail : DescribeLimit(product, room)].push_back(address);
  }
  std::vector<std::string> causes;
  causes.reserve(gpus_by_cause.size());
  for (const auto& [cause, gpus] : gpus_by_cause)
    causes.push_back(JoinAddresses(gpus) + ": " + cause);
  std::ranges::sort(causes);
  return Error(Reason::kNoCapacity, "no room for ", wanted,
               " now; release an allocation or use another host. ", absl::StrJoin(causes, "; "));
}

}  // namespace gpupart::slicing
