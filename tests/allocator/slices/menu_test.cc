// What a menu promises, the planner must grant.

#include <random>

#include "gpupart/allocator/slice_menu.h"
#include "hosts.h"
#include "support/status_matchers.h"

namespace gpupart::testing {
namespace {

bool FitsTheBudget(const SliceMenu& menu, Amounts& spent, const SlicePlace& place) {
  Amounts after = spent;
  for (const auto& [name, amount] : place.takes) {
    after[name] += amount;
    if (after[name] > menu.budget.at(name)) return false;
  }
  spent = after;
  return true;
}

TEST(SliceMenus, AllowOnlyWhatThePlannerGrantsInAnyOrderAndFillTheGpu) {
  std::mt19937 random(1);
  for (int round = 0; round < 400; ++round) {
    const SliceCatalog catalogs[] = {H100(), H100WithVgpu(), L40s(), Mi300x()};
    SliceHost host({catalogs[round % 4]});
    host.supply.policy.mixed_vgpu_sizes = round % 8 >= 4;
    const SliceMenu menu = SliceMenus(host.supply).at(0);
    const SlicePlace& first = menu.places[random() % menu.places.size()];
    Amounts spent;
    uint32_t made = 0;
    for (int attempt = 0; attempt < 300; ++attempt) {
      const SlicePlace& place = attempt < 200 ? menu.places[random() % menu.places.size()] : first;
      if (place.family != first.family || !FitsTheBudget(menu, spent, place)) continue;
      SliceRequest request = place.kind == Slice::Kind::kMig ? Mig(place.type) : Vgpu(place.type);
      request.gpu = menu.gpu;
      request.mig_start = place.mig_start;
      const absl::StatusOr<SliceChoice> chosen = host.Take(request);
      ASSERT_OK(chosen) << place.type << " in round " << round;
      if (place.mig_start) EXPECT_EQ(chosen->slice->mig->start, place.mig_start);
      ++made;
    }
    if (!first.mig_start) EXPECT_EQ(made, first.most);
    EXPECT_EQ(SliceMenus(host.supply).at(0).places.size(), menu.places.size());
  }
}

}  // namespace
}  // namespace gpupart::testing
