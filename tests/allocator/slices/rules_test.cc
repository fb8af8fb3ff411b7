// The slice planner's rules, one example each.

#include <absl/strings/str_join.h>

#include "hosts.h"
#include "support/status_matchers.h"

namespace gpupart::testing {
namespace {

using ::testing::HasSubstr;
using enum Scheduler::Policy;

constexpr Isolation kHardware = Isolation::kHardwareSlice;
const HostPolicy kSharedBoard = {.fabric_mode = FabricMode::kShared};

std::vector<SliceCatalog> Four(const SliceCatalog& catalog) { return {4, catalog}; }

std::string Offers(const SliceHost& host) {
  return absl::StrJoin(OfferedSlices(host.supply), " ", [](std::string* out, const auto& offer) {
    absl::StrAppend(out, offer.type, "=", offer.free);
  });
}

Slice SliceOf(const absl::StatusOr<SliceChoice>& chosen) {
  return chosen.value().slice.value_or(Slice{});
}

// Decides each memory slice from `start` on, and collects the layouts that take nothing more.
void Enumerate(SliceHost& host, uint32_t start, std::vector<std::string>& maximal) {
  const SliceableGpu& gpu = host.supply.gpus.at(0);
  if (start == 8) {
    if (std::ranges::count(OfferedSlices(host.supply), 0, &SliceOffer::free) ==
        std::ssize(gpu.catalog.mig_profiles)) {
      std::string& layout = maximal.emplace_back();
      for (const Slice& slice : gpu.slices) layout += slice.type[0];
    }
    return;
  }
  Enumerate(host, start + 1, maximal);
  for (const MigProfile& profile : gpu.catalog.mig_profiles) {
    const Slice slice = {.type = profile.names[0],
                         .memory_mib = profile.memory_mib,
                         .mig = MigSpot{profile.id, start, profile.spots[0].size}};
    if (!CheckSliceFits(host.supply, 0, slice).ok()) continue;
    host.Put(0, slice);
    Enumerate(host, start + 1, maximal);
    host.Remove(0, gpu.slices.size() - 1);
  }
}

TEST(MigPlanTest, HasExactlyNineteenMaximalLayouts) {
  SliceCatalog catalog = H100();
  std::erase_if(catalog.mig_profiles, [](const auto& p) { return p.id == 15 || p.id == 20; });
  SliceHost host({catalog});
  std::vector<std::string> layouts;
  Enumerate(host, 0, layouts);
  EXPECT_THAT(layouts,
              ::testing::UnorderedElementsAreArray(
                  {"7", "43", "421", "4111", "33", "321", "3111", "223", "2221", "22111", "2113",
                   "21121", "211111", "1123", "11221", "112111", "11113", "111121", "1111111"}));
}

TEST(MigPlanTest, LeavesTheLargePlacementsOpen) {
  SliceHost host({H100(), H100()});
  EXPECT_EQ(host.Where(Mig("3g.40gb")), "3g.40gb on 0 at 4");
  EXPECT_EQ(host.Where(Mig("4G.40GB")), "4g.40gb on 0 at 0");
  EXPECT_EQ(host.Where(Mig("1g.10gb")), "1g.10gb on 1 at 6");
  EXPECT_EQ(host.Where(Mig("2g.20gb")), "2g.20gb on 1 at 4");
  EXPECT_EQ(host.Where(Mig("4g.40gb")), "4g.40gb on 1 at 0");
}

TEST(MigPlanTest, GivesTheMediaEnginesOnce) {
  SliceCatalog catalog = H100();
  catalog.mig_profiles[2].names = {"2g.20gb+me"};
  SliceHost host({catalog});
  ASSERT_OK(host.Take(Mig("1g.10gb+me")));
  EXPECT_THAT(host.Take(Mig("1g.10gb+me")), Fails(Reason::kNoCapacity, "no placement"));
  EXPECT_THAT(host.Take(Mig("2g.20gb+me")), Fails(Reason::kNoCapacity, "no placement"));
}

TEST(MigPlanTest, TakesAnyOfAProfilesNames) {
  SliceHost host({H100(), H100()});
  host.supply.gpus[0].catalog.mig_profiles[6].names = {"7g.79gb", "7g.80gb"};
  EXPECT_THAT(Offers(host), HasSubstr("7g.79gb=1 7g.80gb=2"));
  EXPECT_EQ(host.Where(Mig("7g.80gb")), "7g.79gb on 0 at 0");
}

TEST(GpuChoiceTest, PrefersMigModeThenBreaksTheFewestPartitions) {
  SliceHost host(Four(H100()), kSharedBoard);
  host.supply.gpus[3].mig_mode = true;
  EXPECT_EQ(host.Where(Mig("7g.80gb")), "7g.80gb on 3 at 0");
  EXPECT_EQ(host.Where(Mig("7g.80gb")), "7g.80gb on 1 at 0");
}

TEST(GpuChoiceTest, KeepsNeighboursTogetherWithoutAFabric) {
  SliceHost host(Four(L40s()));
  host.Obstruct(3, Obstacle::kAllocated);
  EXPECT_EQ(host.Where(Vgpu("L40S-12Q")), "L40S-12Q on 2");
}

TEST(GpuChoiceTest, LooksPastNicUnits) {
  SliceHost host({L40s(), L40s(), {}}, {}, [](PciFunction& function) {
    if (function.address.bus != 3) return;
    function.vendor_id = kVendorMellanox;
    function.class_code = 0x020700;
    function.rdma_devices = {"mlx5_0"};
  });
  ASSERT_TRUE(host.topology.units().at(2).gpus.empty());
  host.supply.gpus.erase(2);
  EXPECT_EQ(host.Where(Vgpu("L40S-12Q")), "L40S-12Q on 0");
  EXPECT_EQ(host.Where(Need(0, Isolation::kDedicatedGpu)), "all on 1");
}

TEST(GpuChoiceTest, KeepsToTheModel) {
  SliceHost host({L40s(), L40s()});
  SliceRequest request = Vgpu("L40S-12Q");
  request.model = "other";
  EXPECT_EQ(host.Where(request), "L40S-12Q on 1");
  request.model = "a100";
  EXPECT_THAT(host.Take(request), Fails(Reason::kTypeNotOffered, "of model \"a100\""));
}

TEST(GpuChoiceTest, TellsAHeldGpuFromAFullOne) {
  SliceHost host({H100()});
  host.Obstruct(0, Obstacle::kHeld);
  EXPECT_THAT(host.Take(Mig("1g.10gb")), Fails(Reason::kDeviceHeld, "0000:01:00.0 is taken"));
  host.Obstruct(0, Obstacle::kCordoned);
  EXPECT_THAT(host.Take(Mig("1g.10gb")), Fails(Reason::kNoCapacity, "0000:01:00.0: taken"));
}

TEST(VgpuPlanTest, MatchesNamesAndIds) {
  SliceHost host({L40s(), H100WithVgpu()});
  for (const char* name : {"NVIDIA L40S-12Q", "l40s-12q", "grid L40S-12Q", "1153"}) {
    EXPECT_EQ(host.Where(Vgpu(name)), "L40S-12Q on 0") << name;
  }
  EXPECT_EQ(host.Where(Vgpu("H100-80C")), "H100-80C on 1");
  EXPECT_THAT(host.Take(Vgpu("L40-48Q")),
              Fails(Reason::kTypeNotOffered, "the nearest is L40S-48Q, of: L40S-1Q, "));
  EXPECT_THAT(SliceHost({H100()}).Take(Vgpu("1g.10gb")),
              Fails(Reason::kTypeNotOffered, "only MIG profiles"));
}

TEST(VgpuPlanTest, SharesAGpuAmongEqualSizesOnTheLowestFreeVf) {
  SliceHost host({L40s()});
  EXPECT_EQ(SliceOf(host.Take(Vgpu("L40S-12Q"))).vf_index, 0);
  EXPECT_EQ(SliceOf(host.Take(Vgpu("L40S-12C"))).vf_index, 1);
  host.Remove(0, 0);
  EXPECT_EQ(SliceOf(host.Take(Vgpu("L40S-12A"))).vf_index, 0);
  EXPECT_THAT(host.Take(Vgpu("L40S-24Q")), Fails(Reason::kNoCapacity, "one size at a time"));
}

TEST(VgpuPlanTest, MixesSizesButNeverOversubscribes) {
  SliceHost host({L40s()});
  host.supply.policy.mixed_vgpu_sizes = true;
  EXPECT_THAT(Offers(host), HasSubstr("L40S-1Q=16 "));
  EXPECT_FALSE(
      SliceOf(ChooseSlice(host.supply, Vgpu("L40S-1Q", Scheduler{kFixedShare}))).mixed_sizes);
  EXPECT_TRUE(SliceOf(host.Take(Vgpu("L40S-24Q"))).mixed_sizes);
  ASSERT_OK(host.Take(Vgpu("L40S-12Q")));
  const auto refused = host.Take(Vgpu("L40S-24Q"));
  EXPECT_THAT(refused, Fails(Reason::kNoCapacity, "no room for L40S-24Q (24576 MiB)"));
  EXPECT_THAT(refused, Fails(Reason::kNoCapacity, "oversubscribed (12288 of 49152 MiB left)"));
}

TEST(VgpuPlanTest, SharesAGpuOnlyAmongEqualSchedulers) {
  SliceHost host({L40s(), L40s()});
  const SliceRequest equal = Vgpu("L40S-12Q", Scheduler{kEqualShare, 2'000'000});
  EXPECT_EQ(host.Where(equal), "L40S-12Q on 0");
  EXPECT_EQ(host.Where(Vgpu("L40S-12Q")), "L40S-12Q on 1");
  EXPECT_EQ(host.Where(equal), "L40S-12Q on 0");
  EXPECT_THAT(host.Take(Vgpu("L40S-12Q", Scheduler{kEqualShare})),
              Fails(Reason::kNoCapacity, "another scheduler (equal share, 2ms)"));
}

TEST(VgpuPlanTest, RefusesASchedulerThatCannotBeSet) {
  SliceHost host({L40s(), H100WithVgpu()});
  const auto take = [&](const char* type, Scheduler scheduler) {
    return host.Take(Vgpu(type, scheduler));
  };
  EXPECT_THAT(take("L40S-1Q", {kBestEffort}), Fails(Reason::kTypeNotOffered, "equal share, fixed"));
  EXPECT_THAT(take("L40S-1Q", {kFixedShare, 5}), Fails(Reason::kTypeNotOffered, "1ms to 30ms"));
  EXPECT_THAT(take("H100-10C", {kFixedShare}), Fails(Reason::kTypeNotOffered, "cannot set"));
  EXPECT_THAT(take("H100-1-10C", {kFixedShare}),
              Fails(Reason::kInvalidRequest, "not a time-sliced"));
}

TEST(VgpuPlanTest, TypesOfUnknownSizeGoOneToAGpu) {
  SliceHost host({{.vgpu_types = {{"One port", "mtty-1", 0, 24}, {"Two ports", "mtty-2", 0, 12}}}});
  EXPECT_EQ(SliceOf(host.Take(Vgpu("mtty-2"))).vf_index, std::nullopt);
  EXPECT_EQ(Offers(host), "One port=0 Two ports=11");
}

TEST(VgpuPlanTest, PlainVfsKeepTheirCountWhileOneIsInUse) {
  SliceHost host({Mi300x(), Mi300x()});
  host.supply.policy.gpu_vfs = 2;
  EXPECT_EQ(SliceOf(host.Take(Vgpu("vf"))).memory_mib, 98304);
  host.supply.policy.gpu_vfs = 99;
  EXPECT_EQ(Offers(host), "VF=9");
  EXPECT_EQ(SliceOf(host.Take(Vgpu("VF"))).vf_count, 2);
  EXPECT_EQ(SliceOf(host.Take(Vgpu("VF"))).vf_count, 8);
}

TEST(FabricRulesTest, WholeBoardModeOffersNoSlices) {
  SliceHost host(Four(H100WithVgpu()), {.fabric_mode = FabricMode::kWholeBoard});
  EXPECT_EQ(Offers(host), "");
  EXPECT_THAT(host.Take(Mig("1g.10gb")), Fails(Reason::kTypeNotOffered, "whole_board"));
}

TEST(FabricRulesTest, SharedModeOffersNoTimeSlicing) {
  SliceHost host(Four(H100WithVgpu()), kSharedBoard);
  EXPECT_THAT(Offers(host), ::testing::EndsWith("7g.80gb=4 H100-1-10C=28 H100-3-40C=8"));
  EXPECT_THAT(host.Take(Vgpu("H100-10C")), Fails(Reason::kTypeNotOffered, "in vGPU mode"));
}

TEST(FabricRulesTest, VgpuModeGivesEachGpuOneTimeSlicedVgpuWithItsPartition) {
  SliceHost host(Four(H100WithVgpu()), {.fabric_mode = FabricMode::kShared, .vgpu_fabric = true});
  EXPECT_EQ(host.Take(Vgpu("H100-10C")).value().choice.partition_id, 10);
  EXPECT_THAT(Offers(host), HasSubstr("H100-10C=3 "));
  EXPECT_THAT(host.Take(Need(1, Isolation::kDedicatedGpu)),
              Fails(Reason::kTypeNotOffered, "dedicated"));
  host.supply.whole.partitions.clear();
  EXPECT_THAT(host.Take(Vgpu("H100-10C")), Fails(Reason::kModuleMapUnknown, "0000:02:00.0"));
  host.supply.whole.fabric = Error(Reason::kFabricUnavailable, "down");
  EXPECT_THAT(host.Take(Vgpu("H100-10C")), Fails(Reason::kFabricUnavailable, "down"));
  EXPECT_EQ(host.Take(Vgpu("H100-1-10C")).value().choice.partition_id, std::nullopt);
}

TEST(BlockerRulesTest, OnlySomeBlockersConcernSlices) {
  const auto offers = [](void (*adjust)(PciFunction&)) {
    return Offers(SliceHost({H100WithVgpu()}, {}, adjust));
  };
  EXPECT_EQ(Offers(SliceHost({H100WithVgpu()}, {.reserved = {{0, 1, 0, 0}}})), "");
  EXPECT_EQ(offers([](PciFunction& gpu) { gpu.boot_vga = true; }), "");
  EXPECT_EQ(offers([](PciFunction& gpu) { gpu.iommu_group.reset(); }), Offers(SliceHost({H100()})));
  EXPECT_EQ(offers([](PciFunction& gpu) { gpu.can_reset = false; }), offers(nullptr));
  EXPECT_EQ(offers([](PciFunction& gpu) { gpu.enabled_vfs = 32; }), offers(nullptr));
}

TEST(NeedTest, GivesTheSmallestThingThatSuffices) {
  const std::vector<std::pair<SliceRequest, std::string>> cases = {
      {Need(9000, kHardware, true), "1g.10gb on 0 at 6"},
      {Need(10240, kHardware, true), "1g.20gb on 0 at 6"},
      {Need(9000), "H100-10C on 0"},
      {Need(9000, kHardware), "H100-1-10C on 0 at 6"},
      {Need(12000), "L40S-12C on 1"},
      {Need(20000), "L40S-24Q on 1"},
      {Need(41000, kHardware), "all on 1"},
      {Need(47000, Isolation::kDedicatedGpu), "all on 0"},
  };
  for (const auto& [request, expected] : cases) {
    EXPECT_EQ(SliceHost({H100WithVgpu(), L40s()}).Where(request), expected);
  }
}

TEST(NeedTest, MovesUpWhenTheSmallestCannotBeMadeNow) {
  SliceHost host({L40s()});
  ASSERT_OK(host.Take(Vgpu("L40S-24A")));
  EXPECT_THAT(host.Take(Need(1000)).value().choice.explanation, HasSubstr("L40S-24Q (24576 MiB)"));
  EXPECT_THAT(host.Take(Need(1000)), Fails(Reason::kNoCapacity, "(0 of 49152 MiB left)"));
  EXPECT_THAT(host.Take(Need(1000, kHardware)), Fails(Reason::kNoCapacity, "is shared"));
}

TEST(NeedTest, SaysWhatCanNeverBeMet) {
  EXPECT_THAT(SliceHost({H100()}).Take(Need(81920)),
              Fails(Reason::kTypeNotOffered, "the most is 81559 MiB"));
  EXPECT_THAT(SliceHost({L40s()}).Take(Need(1, kHardware, true)),
              Fails(Reason::kTypeNotOffered, "gets only a MIG slice"));
  EXPECT_EQ(SliceHost({H100()}).Where(Need(1)), "all on 0");
}

TEST(RestoreTest, NeedsTheSamePlaceButNoUncordonedGpu) {
  SliceHost host({H100(), L40s()});
  const Slice mig = SliceOf(host.Take(Mig("3g.40gb")));
  const Slice vgpu = SliceOf(host.Take(Vgpu("L40S-12Q")));
  EXPECT_THAT(CheckSliceFits(host.supply, 0, mig), Fails(Reason::kNoCapacity, "has its place"));
  EXPECT_THAT(CheckSliceFits(host.supply, 1, vgpu), Fails(Reason::kNoCapacity, "has its place"));
  EXPECT_THAT(CheckSliceFits(host.supply, 1, mig), Fails(Reason::kTypeNotOffered, "0000:02:00.0"));
  host.Remove(0, 0);
  host.Obstruct(0, Obstacle::kCordoned);
  EXPECT_OK(CheckSliceFits(host.supply, 0, mig));
  host.Obstruct(0, Obstacle::kQuarantined);
  EXPECT_THAT(CheckSliceFits(host.supply, 0, mig), Fails(Reason::kNoCapacity, "it is taken"));
}

}  // namespace
}  // namespace gpupart::testing
