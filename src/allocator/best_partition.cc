#include <absl/strings/str_join.h>

#include <algorithm>
#include <functional>

#include "gpupart/base/text.h"
#include "placement.h"

namespace gpupart {
namespace {

struct FreePartition {
  const Partition* partition;
  std::vector<size_t> units;
};

// Sizes, largest first, so that comparing two lists prefers the one with more large partitions.
// Tables for 16 GPUs are not trees, so overlap is tested by intersection.
std::vector<size_t> SizesLeft(const std::vector<FreePartition>& free, const FreePartition& taken) {
  std::vector<size_t> sizes;
  for (const FreePartition& other : free) {
    if (std::find_first_of(other.units.begin(), other.units.end(), taken.units.begin(),
                           taken.units.end()) == other.units.end()) {
      sizes.push_back(other.partition->gpus.size());
    }
  }
  std::sort(sizes.begin(), sizes.end(), std::greater<>());
  return sizes;
}

std::string DescribeSizes(const std::vector<size_t>& sizes) {
  std::vector<std::string> parts;
  for (auto run = sizes.begin(); run != sizes.end();) {
    const auto count = std::count(run, sizes.end(), *run);
    parts.push_back(absl::StrCat(count, " x ", Count(*run, "GPU")));
    run += count;
  }
  return parts.empty() ? "none" : absl::StrJoin(parts, ", ");
}

}  // namespace

std::optional<std::vector<size_t>> UnitsOfPartition(const Topology& topology,
                                                    const Partition& partition) {
  if (!partition.Mapped()) return std::nullopt;
  std::set<size_t> units;
  size_t gpus = 0;
  for (const PciAddress& gpu : partition.gpus) {
    const std::optional<size_t> unit = topology.UnitOf(gpu);
    if (!unit) return std::nullopt;
    if (units.insert(*unit).second) gpus += topology.units()[*unit].gpus.size();
  }
  if (gpus != partition.gpus.size()) return std::nullopt;
  return std::vector<size_t>(units.begin(), units.end());
}

std::optional<Choice> BestPartition(const Supply& supply, const UnitMask& usable, uint32_t count) {
  std::vector<FreePartition> free;
  for (const Partition& partition : supply.partitions) {
    auto units = UnitsOfPartition(*supply.topology, partition);
    if (units && std::all_of(units->begin(), units->end(), [&](size_t u) { return usable[u]; })) {
      free.push_back({&partition, *std::move(units)});
    }
  }

  const FreePartition* best = nullptr;
  std::vector<size_t> best_left;
  size_t candidates = 0;
  for (const FreePartition& candidate : free) {
    if (candidate.partition->gpus.size() != count) continue;
    ++candidates;
    std::vector<size_t> left = SizesLeft(free, candidate);
    if (best == nullptr || left > best_left) {
      best = &candidate;
      best_left = std::move(left);
    }
  }
  if (best == nullptr) return std::nullopt;

  const std::string why = candidates == 1
                              ? absl::StrCat("is the only free one with ", Count(count, "GPU"))
                              : absl::StrCat("leaves the most large partitions free, of the ",
                                             candidates, " free ones with ", Count(count, "GPU"));
  return Choice{
      best->units, best->partition->id,
      absl::StrCat("Partition ", best->partition->id, count == 1 ? " (module " : " (modules ",
                   absl::StrJoin(best->partition->module_ids, ", "), ") ", why,
                   ". Partitions still free: ", DescribeSizes(best_left), ".")};
}

}  // namespace gpupart
