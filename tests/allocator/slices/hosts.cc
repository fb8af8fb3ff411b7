#include "hosts.h"

namespace gpupart::testing {
namespace {

PciAddress GpuAt(size_t unit) { return {0, static_cast<uint8_t>(unit + 1), 0, 0}; }

MigProfile Profile(const std::string& name, uint32_t id, uint64_t memory_mib, uint32_t most,
                   uint32_t size, const std::vector<uint32_t>& starts) {
  MigProfile profile = {{name}, id, static_cast<uint32_t>(name[0] - '0'), memory_mib, most};
  for (const uint32_t start : starts) profile.spots.push_back({id, start, size});
  return profile;
}

std::vector<PciFunction> Functions(size_t gpus, const HostPolicy& policy,
                                   void (*adjust)(PciFunction&)) {
  std::vector<PciFunction> functions;
  for (size_t unit = 0; unit < gpus; ++unit) {
    functions.push_back({.address = GpuAt(unit),
                         .root_bus = std::to_string(unit / 2),
                         .vendor_id = kVendorNvidia,
                         .device_id = static_cast<uint16_t>(policy.fabric_mode ? 0x2330 : 0x2331),
                         .class_code = 0x030200,
                         .model = unit == 0 ? "first" : "other",
                         .numa_node = 0,
                         .iommu_group = static_cast<int>(unit),
                         .can_reset = true});
    if (adjust != nullptr) adjust(functions.back());
  }
  return functions;
}

}  // namespace

SliceCatalog H100() {
  return {.memory_mib = 81559,
          .mig_profiles = {Profile("1g.10gb+me", 20, 9984, 1, 1, {0, 1, 2, 3, 4, 5, 6}),
                           Profile("1g.10gb", 19, 9984, 7, 1, {0, 1, 2, 3, 4, 5, 6}),
                           Profile("2g.20gb", 14, 20096, 3, 2, {0, 2, 4}),
                           Profile("1g.20gb", 15, 20096, 4, 2, {0, 2, 4, 6}),
                           Profile("3g.40gb", 9, 40448, 2, 4, {0, 4}),
                           Profile("4g.40gb", 5, 40448, 1, 4, {0}),
                           Profile("7g.80gb", 0, 81152, 1, 8, {0})}};
}

SliceCatalog H100WithVgpu() {
  SliceCatalog catalog = H100();
  catalog.vgpu_types = {{"NVIDIA H100-1-10C", "701", 10240, 7, 0, 19},
                        {"NVIDIA H100-3-40C", "703", 40960, 2, 0, 9},
                        {"NVIDIA H100-10C", "710", 10240, 8, 8},
                        {"GRID H100-80C", "780", 81920, 1, 1}};
  catalog.vgpu_vfs = 32;
  return catalog;
}

SliceCatalog L40s() {
  using enum Scheduler::Policy;
  return {.memory_mib = 46068,
          .vgpu_types = {{"NVIDIA L40S-1Q", "1147", 1024, 48, 16},
                         {"NVIDIA L40S-12A", "1163", 12288, 4, 4},
                         {"NVIDIA L40S-12Q", "1153", 12288, 4, 4},
                         {"NVIDIA L40S-12C", "1173", 12288, 4, 4},
                         {"NVIDIA L40S-24A", "1165", 24576, 2, 2},
                         {"NVIDIA L40S-24Q", "1155", 24576, 2, 2},
                         {"NVIDIA L40S-48Q", "1156", 49152, 1, 1}},
          .vgpu_vfs = 32,
          .mixed_sizes = true,
          .scheduler = SchedulerLimits{{kEqualShare, kFixedShare}, 1'000'000, 30'000'000}};
}

SliceCatalog Mi300x() { return {.memory_mib = 196608, .plain_vfs = 8}; }

SliceRequest Mig(const std::string& profile) { return {SliceRequest::By::kMigProfile, profile}; }

SliceRequest Vgpu(const std::string& type, std::optional<Scheduler> scheduler) {
  return {SliceRequest::By::kVgpuType, type, scheduler};
}

SliceRequest Need(uint64_t memory_mib, Isolation isolation, bool container) {
  return {.by = SliceRequest::By::kNeed,
          .memory_mib = memory_mib,
          .isolation = isolation,
          .container = container};
}

SliceHost::SliceHost(const std::vector<SliceCatalog>& catalogs, const HostPolicy& policy,
                     void (*adjust)(PciFunction&))
    : topology(Functions(catalogs.size(), policy, adjust), {}, policy) {
  supply.whole.topology = &topology;
  for (size_t unit = 0; unit < catalogs.size(); ++unit) {
    if (topology.UnitOf(GpuAt(unit)) == unit) supply.gpus[unit].catalog = catalogs[unit];
  }
  if (policy.fabric_mode != FabricMode::kShared) return;
  const std::map<uint32_t, std::vector<uint32_t>> table = {
      {0, {0, 1, 2, 3}}, {1, {0, 2}}, {2, {1, 3}}, {10, {0}}, {11, {1}}, {12, {2}}, {13, {3}}};
  for (const auto& [id, units] : table) {
    Partition& partition = supply.whole.partitions.emplace_back(Partition{id, units});
    for (const uint32_t unit : units) partition.gpus.push_back(GpuAt(unit));
  }
}

absl::StatusOr<SliceChoice> SliceHost::Take(const SliceRequest& request) {
  ASSIGN_OR_RETURN(SliceChoice chosen, ChooseSlice(supply, request));
  if (chosen.slice) {
    Put(chosen.choice.units.at(0), *chosen.slice);
  } else {
    Obstruct(chosen.choice.units.at(0), Obstacle::kAllocated);
  }
  return chosen;
}

std::string SliceHost::Where(const SliceRequest& request) {
  const absl::StatusOr<SliceChoice> chosen = Take(request);
  if (!chosen.ok()) return chosen.status().ToString();
  const std::optional<Slice>& slice = chosen->slice;
  return absl::StrCat(slice ? slice->type : "all", " on ", chosen->choice.units.at(0),
                      slice && slice->mig ? absl::StrCat(" at ", slice->mig->start) : "");
}

void SliceHost::Put(size_t unit, const Slice& slice) {
  supply.gpus.at(unit).slices.push_back(slice);
  supply.whole.obstacles[unit] = {Obstacle::kAllocated, "shared"};
}

void SliceHost::Remove(size_t unit, size_t index) {
  std::vector<Slice>& slices = supply.gpus.at(unit).slices;
  slices.erase(slices.begin() + static_cast<ptrdiff_t>(index));
  if (slices.empty()) supply.whole.obstacles.erase(unit);
}

void SliceHost::Obstruct(size_t unit, Obstacle::Kind kind) {
  supply.gpus.at(unit).obstacle = supply.whole.obstacles[unit] = {kind, "taken"};
}

}  // namespace gpupart::testing
