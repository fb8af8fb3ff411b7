#include <absl/strings/str_join.h>

#include <algorithm>
#include <functional>

#include "gpupart/base/text.h"
#include "placement.h"

namespace gpupart {
namespace {

using Sizes = absl::InlinedVector<size_t, 16>;

// Largest first, so that comparing two lists prefers the one with more large partitions.
Sizes SizesLeft(const std::vector<UsablePartition>& free, const UsablePartition& taken) {
  Sizes sizes;
  for (const UsablePartition& other : free) {
    if (!Overlap(other.units, taken.units)) sizes.push_back(other.partition->gpus.size());
  }
  std::sort(sizes.begin(), sizes.end(), std::greater<>());
  return sizes;
}

std::string DescribeSizes(const Sizes& sizes) {
  std::string text;
  for (auto run = sizes.begin(); run != sizes.end();) {
    const auto count = std::count(run, sizes.end(), *run);
    absl::StrAppend(&text, text.empty() ? "" : ", ", count, " x ", Count(*run, "GPU"));
    run += count;
  }
  return text.empty() ? "none" : text;
}

// Nothing if the partition is unmapped, has a unit that is not usable, or would split one.
std::optional<UnitList> UnitsOf(const Topology& topology, const Partition& partition,
                                const UnitMask& usable) {
  if (!partition.Mapped()) return std::nullopt;
  UnitList units;
  size_t gpus = 0;
  for (const PciAddress& gpu : partition.gpus) {
    const std::optional<size_t> unit = topology.UnitOf(gpu);
    if (!unit || !usable[*unit]) return std::nullopt;
    if (std::ranges::count(units, *unit) > 0) continue;
    units.push_back(*unit);
    gpus += topology.units()[*unit].gpus.size();
  }
  if (gpus != partition.gpus.size()) return std::nullopt;
  std::sort(units.begin(), units.end());
  return units;
}

}  // namespace

std::vector<UsablePartition> UsablePartitions(const Supply& supply, const UnitMask& usable) {
  std::vector<UsablePartition> free;
  free.reserve(supply.partitions.size());
  for (const Partition& partition : supply.partitions) {
    if (auto units = UnitsOf(*supply.topology, partition, usable)) {
      free.push_back({&partition, *std::move(units)});
    }
  }
  return free;
}

// Tables for 16 GPUs are not trees, so overlap is tested by intersection.
bool Overlap(const UnitList& a, const UnitList& b) {
  return std::ranges::find_first_of(a, b) != a.end();
}

const UsablePartition* BestPartition(const std::vector<UsablePartition>& free, uint32_t count,
                                     const std::set<size_t>& preferred) {
  const UsablePartition* best = nullptr;
  std::pair<ptrdiff_t, Sizes> best_rank;
  for (const UsablePartition& candidate : free) {
    if (candidate.partition->gpus.size() != count) continue;
    std::pair rank(std::ranges::count_if(candidate.units,
                                         [&](size_t unit) { return preferred.contains(unit); }),
                   SizesLeft(free, candidate));
    if (best == nullptr || rank > best_rank) {
      best = &candidate;
      best_rank = std::move(rank);
    }
  }
  return best;
}

Choice ExplainPartition(const std::vector<UsablePartition>& free, const UsablePartition& best) {
  const Partition& partition = *best.partition;
  const size_t count = partition.gpus.size();
  const auto candidates = std::ranges::count_if(
      free, [&](const UsablePartition& each) { return each.partition->gpus.size() == count; });
  const std::string why = candidates == 1
                              ? absl::StrCat("is the only free one with ", Count(count, "GPU"))
                              : absl::StrCat("leaves the most large partitions free, of the ",
                                             candidates, " free ones with ", Count(count, "GPU"));
  return {{best.units.begin(), best.units.end()},
          partition.id,
          absl::StrCat("Partition ", partition.id, count == 1 ? " (module " : " (modules ",
                       absl::StrJoin(partition.module_ids, ", "), ") ", why,
                       ". Partitions still free: ", DescribeSizes(SizesLeft(free, best)), ".")};
}

}  // namespace gpupart
