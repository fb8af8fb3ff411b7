// Counters can only add, but slices of two families must exclude each other. So each slice has a
// lane, which no slice beside it shares, and each lane is a counter. A slice takes its family's
// weight from every other lane, and from its own all that its family's other slices could leave.
// Each family weighs more than a whole GPU's worth of the one before it, and so overdraws the lane
// of any slice of a lighter one. The whole GPU is the heaviest of all.
#include "slice_counters.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>

namespace gpupart::kube {
namespace {

// The limits of Kubernetes 1.34, which are the tightest.
constexpr size_t kMostCounters = 32;
constexpr size_t kMostConsumed = 1024;
constexpr size_t kMostSliceDevices = 127;
// The scheduler of 1.34 does not give back what a device took when a constraint then rejects it. So
// a lane has room for this many tries of the whole GPU.
constexpr uint64_t kTries = 1000;
constexpr uint64_t kHeaviest = uint64_t{1} << 50;

std::string LaneName(uint32_t lane) { return absl::StrCat("lane-", lane); }

std::vector<CountedSlice> SlicesOf(const v1::SliceMenu& menu, uint32_t most_slices) {
  const PciAddress gpu = PciAddress::Parse(menu.gpu_address()).value_or(PciAddress());
  std::vector<CountedSlice> slices;
  std::set<std::string> names;
  for (const v1::SlicePlace& place : menu.places()) {
    if (place.most() > most_slices) continue;
    for (uint32_t copy = 0; copy < (place.has_mig_start() ? 1 : place.most()); ++copy) {
      const DeviceName name{
          place.kind() == v1::SLICE_KIND_MIG ? DeviceName::kMig : DeviceName::kVgpu, gpu,
          place.mig_start() + copy, SlugOf(place.type())};
      if (names.insert(name.ToString()).second) slices.push_back({&place, name});
    }
  }
  // The large MIG profiles start at 0, so the last start closes the fewest placements.
  std::ranges::stable_sort(slices, {}, [](const CountedSlice& slice) {
    return std::tuple(slice.place->memory_mib(), slice.name.kind, slice.name.slug,
                      -int64_t{slice.place->mig_start()});
  });
  return slices;
}

// Nothing if it is past the limits.
std::optional<CountedGpu> Weigh(const v1::SliceMenu& menu, std::vector<CountedSlice> slices) {
  std::set<uint32_t> lanes;
  std::map<std::string, uint64_t> weights;
  for (const CountedSlice& slice : slices) {
    lanes.insert(slice.name.index);
    weights[slice.place->family()] = 0;
  }
  uint64_t next = 0;
  for (auto& [family, weight] : weights) {
    weight = std::exchange(next, next * (lanes.size() - 1) + 1);
    if (next > kHeaviest) return std::nullopt;
  }

  CountedGpu gpu;
  const uint64_t room = next * kTries;
  for (const uint32_t lane : lanes) {
    gpu.counters[LaneName(lane)] = room;
    gpu.whole[LaneName(lane)] = next;
  }
  size_t consumed = gpu.whole.size();
  for (CountedSlice& slice : slices) {
    const uint64_t weight = weights.at(slice.place->family());
    for (const uint32_t lane : lanes) {
      const uint64_t amount =
          lane == slice.name.index ? room - weight * (lanes.size() - 1) : weight;
      if (amount > 0) slice.takes[LaneName(lane)] = amount;
    }
    for (const auto& [name, amount] : slice.place->takes()) {
      slice.takes[SlugOf(name)] = amount;
      gpu.counters[SlugOf(name)] = menu.budget().contains(name) ? menu.budget().at(name) : 0;
    }
    consumed += slice.takes.size();
  }
  if (gpu.counters.size() > kMostCounters || consumed + gpu.counters.size() > kMostConsumed ||
      slices.size() > kMostSliceDevices)
    return std::nullopt;
  gpu.slices = std::move(slices);
  return gpu;
}

}  // namespace

CountedGpu CountSlices(const v1::SliceMenu& menu, uint32_t most_slices) {
  std::vector<CountedSlice> slices = SlicesOf(menu, most_slices);
  while (!slices.empty()) {
    if (std::optional<CountedGpu> gpu = Weigh(menu, slices)) return *std::move(gpu);
    const std::string smallest = slices.front().name.slug;
    std::erase_if(slices, [&](const CountedSlice& each) { return each.name.slug == smallest; });
  }
  return {};
}

}  // namespace gpupart::kube
