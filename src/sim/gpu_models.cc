#include "gpu_models.h"

#include <algorithm>
#include <array>
#include <bit>

namespace gpupart::sim {
namespace {

constexpr uint32_t kMaxVgpus = 32;

struct Size {
  uint64_t mib;
  uint32_t gb_in_name;
};

MigProfileModel Named(MigProfileModel profile, const Size& size, const char* suffix = "") {
  profile.memory_mib = size.mib;
  profile.name = absl::StrCat(profile.compute_slices, "g.", size.gb_in_name, "gb", suffix);
  return profile;
}

// The sizes are of one, two, four and eight memory slices.
std::vector<MigProfileModel> SevenSlices(const std::array<Size, 4>& sizes) {
  const std::vector<uint32_t> anywhere = {0, 1, 2, 3, 4, 5, 6};
  return {Named({0, 19, 1, 7, 1, anywhere}, sizes[0]),
          Named({1, 14, 2, 3, 2, {0, 2, 4}}, sizes[1]),
          Named({2, 9, 3, 2, 4, {0, 4}}, sizes[2]),
          Named({3, 5, 4, 1, 4, {0}}, sizes[2]),
          Named({4, 0, 7, 1, 8, {0}}, sizes[3]),
          Named({7, 20, 1, 1, 1, anywhere}, sizes[0], "+me"),
          Named({9, 15, 1, 4, 2, {0, 2, 4, 6}}, sizes[1])};
}

std::vector<MigProfileModel> FourSlices(const std::array<Size, 3>& sizes) {
  return {Named({0, 14, 1, 4, 1, {0, 1, 2, 3}}, sizes[0]), Named({1, 5, 2, 2, 2, {0, 2}}, sizes[1]),
          Named({3, 0, 4, 1, 4, {0}}, sizes[2]),
          Named({7, 21, 1, 1, 1, {0, 1, 2, 3}}, sizes[0], "+me"),
          Named({8, 6, 2, 1, 2, {0, 2}}, sizes[1], "+me")};
}

GpuModel WithVgpus(GpuModel model, const char* label, char series, uint32_t id,
                   const std::vector<uint32_t>& sizes_gib) {
  for (const uint32_t gib : sizes_gib) {
    const uint32_t count = std::min(model.board_gib / gib, kMaxVgpus);
    model.vgpu_types.push_back({id++,
                                absl::StrCat("NVIDIA ", label, "-", gib, std::string(1, series)),
                                gib, count, std::bit_floor(count)});
  }
  for (const MigProfileModel& profile : model.mig_profiles) {
    const auto gib =
        static_cast<uint32_t>(std::stoul(profile.name.substr(profile.name.find('.') + 1)));
    model.vgpu_types.push_back({id++,
                                absl::StrCat("NVIDIA ", label, "-", profile.compute_slices, "-",
                                             gib, profile.name.ends_with("+me") ? "CME" : "C"),
                                gib, profile.max_instances, 0, profile.id});
  }
  return model;
}

// The L40S comes first. Only its vGPU type ids are NVIDIA's.
const std::vector<GpuModel>& Models() {
  static const auto a100 = SevenSlices({{{4864, 5}, {9856, 10}, {19968, 20}, {40192, 40}}});
  static const auto a100d = SevenSlices({{{9856, 10}, {19968, 20}, {40192, 40}, {80384, 80}}});
  static const auto a30 = FourSlices({{{5952, 6}, {11968, 12}, {24064, 24}}});
  static const auto h100 = SevenSlices({{{9984, 10}, {20096, 20}, {40448, 40}, {81152, 80}}});
  static const auto h200 = SevenSlices({{{16384, 18}, {33024, 35}, {71168, 71}, {143360, 141}}});
  static const auto b200 = SevenSlices({{{20992, 23}, {45312, 45}, {91136, 90}, {182784, 180}}});
  static const std::vector<GpuModel> models = {
      WithVgpus({{0x26b9}, 46068, 48}, "L40S", 'Q', 1147, {1, 2, 3, 4, 6, 8, 12, 16, 24, 48}),
      WithVgpus({{0x20b0, 0x20f1}, 40960, 40, true, a100}, "A100", 'C', 2000,
                {4, 5, 8, 10, 20, 40}),
      WithVgpus({{0x20b2, 0x20b5}, 81920, 80, true, a100d}, "A100D", 'C', 2100,
                {4, 8, 10, 16, 20, 40, 80}),
      WithVgpus({{0x20b7}, 24576, 24, true, a30}, "A30", 'C', 2200, {4, 6, 8, 12, 24}),
      WithVgpus({{0x2330, 0x2331}, 81559, 80, false, h100}, "H100", 'C', 2300,
                {4, 8, 10, 16, 20, 40, 80}),
      WithVgpus({{0x2335, 0x233b}, 143771, 141, false, h200}, "H200", 'C', 2400,
                {7, 14, 17, 28, 35, 70, 141}),
      WithVgpus({{0x2901}, 183359, 180, false, b200}, "B200", 'C', 2500, {9, 18, 36, 45, 90, 180}),
  };
  return models;
}

}  // namespace

const MigProfileModel* GpuModel::Profile(uint32_t id) const {
  const auto found = std::ranges::find(mig_profiles, id, &MigProfileModel::id);
  return found != mig_profiles.end() ? &*found : nullptr;
}

const VgpuTypeModel* GpuModel::Type(uint32_t id) const {
  const auto found = std::ranges::find(vgpu_types, id, &VgpuTypeModel::id);
  return found != vgpu_types.end() ? &*found : nullptr;
}

const GpuModel& ModelOf(const FunctionDescription& gpu) {
  for (const GpuModel& model : Models()) {
    if (std::ranges::count(model.device_ids, gpu.device_id) > 0) return model;
  }
  return Models().front();
}

const VgpuTypeModel* FindVgpuType(uint32_t id) {
  for (const GpuModel& model : Models()) {
    if (const VgpuTypeModel* type = model.Type(id)) return type;
  }
  return nullptr;
}

}  // namespace gpupart::sim
