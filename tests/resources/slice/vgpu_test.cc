#include "gpupart/resources/nvswitch/fabric_manager.h"
#include "resources/slice/slice_fixture.h"

namespace gpupart::sim {
namespace {

using Policy = Scheduler::Policy;

class VgpuBackend : public SliceFixture, public ::testing::WithParamInterface<std::string> {
 protected:
  void StartWith(const char* ids, const std::string& sriov = "6") {
    Start(OneGpu(ids, absl::StrCat("sriov=", sriov, " vgpu=", GetParam())));
  }
};

INSTANTIATE_TEST_SUITE_P(EachInterface, VgpuBackend,
                         ::testing::Values("mdev", "mdev-vfs", "vendor"));

TEST_P(VgpuBackend, EqualSizesFillTheBoardAndLeaveNothingBehind) {
  StartWith(kL40s);
  EXPECT_EQ(at_start_.catalog.memory_mib, 48 << 10);
  EXPECT_EQ(at_start_.catalog.vgpu_vfs, GetParam() == "mdev" ? 0 : 6);
  for (const uint32_t number : {0, 1, 2}) ASSERT_OK(Apply(Vgpu("-16Q", number)));
  EXPECT_THAT(Apply(Vgpu("-16Q", 3)), Fails(Reason::kDeviceHeld, "no room"));
  EXPECT_EQ(Inspect().used_vfs.size(), GetParam() == "mdev" ? 0 : 3);
  EXPECT_EQ(Inspect().mdev_uuids.size(), GetParam() == "vendor" ? 0 : 3);

  const SliceAccess access = Access(Vgpu("-16Q", 0));
  EXPECT_EQ(access.mediated, GetParam() != "vendor");
  EXPECT_TRUE(SliceIsPresent(machine_->root(), kGpu, Vgpu("-16Q", 0), access));
  ASSERT_OK(Undo(Vgpu("-16Q", 0)));
  EXPECT_FALSE(SliceIsPresent(machine_->root(), kGpu, Vgpu("-16Q", 0), access));
  EXPECT_THAT(Apply(Vgpu("-8Q", 0)), Fails(Reason::kDeviceHeld, "no room"));
  for (const uint32_t number : {1, 2}) ASSERT_OK(Undo(Vgpu("-16Q", number)));
  EXPECT_THAT(Differences(), IsEmpty());
}

TEST_P(VgpuBackend, MixedSizesAndTheSchedulerHoldForTheWholeGpu) {
  StartWith(kL40s);
  std::vector<Slice> slices = {Vgpu("-24Q", 0), Vgpu("-16Q", 1), Vgpu("-12Q", 2)};
  for (Slice& slice : slices) slice.mixed_sizes = true;
  slices[0].scheduler = Scheduler{Policy::kEqualShare, 5'000'000};
  ASSERT_OK(Apply(slices[0]));
  ASSERT_OK(Apply(slices[1]));
  EXPECT_EQ(Inspect().setup.scheduler, slices[0].scheduler);
  EXPECT_THAT(Apply(slices[2]), Fails(Reason::kDeviceHeld, "no room"));
  slices[2].scheduler = Scheduler{Policy::kBestEffort};
  EXPECT_THAT(Apply(slices[2]), Fails(Reason::kDeviceHeld, "scheduler"));
  ASSERT_OK(Undo(slices[0]));
  EXPECT_EQ(machine_->Slices(kGpu).scheduler, "equal share, 5000000 ns");
  ASSERT_OK(Undo(slices[1]));
  EXPECT_THAT(Differences(), IsEmpty());
}

TEST_P(VgpuBackend, SomeoneElsesVgpuIsNeitherTakenNorCleared) {
  StartWith(kL40s);
  ASSERT_OK(Apply(Vgpu("-12Q", 0)));
  Slice late = Vgpu(GetParam() == "vendor" ? "-24Q" : "-12Q", 0);
  late.mdev_uuid = Vgpu("-12Q", 1).mdev_uuid;
  EXPECT_FALSE(driver_->FindSlice(kGpu, late).value());
  if (late.vf_index) EXPECT_THAT(Apply(late), Fails(Reason::kDeviceHeld, "someone else's"));
  EXPECT_OK(Undo(late));
  EXPECT_EQ(machine_->Slices(kGpu).vgpus.size(), 1);
}

TEST_P(VgpuBackend, ARunningVmIsNamedAndNeverHarmed) {
  StartWith(kL40s);
  const Slice slice = Vgpu("-12Q", 0);
  ASSERT_OK(Apply(slice));
  EXPECT_FALSE(driver_->SliceIsUsed(kGpu, slice).value());
  const std::string group = absl::StrCat(Access(slice).iommu_group.value_or(-1));
  gpupart::testing::Process vm(
      {gpupart::testing::BuildPath("bin/gpupart-sim"), "slice-vm", "alice", group});
  ASSERT_TRUE(Eventually([&] { return vm.Stdout() == "running\n"; }));
  EXPECT_TRUE(driver_->SliceIsUsed(kGpu, slice).value());
  EXPECT_THAT(Undo(slice), Fails(Reason::kDeviceHeld, absl::StrCat("pid ", vm.pid())));
  EXPECT_THAT(driver_->UndoSliceStep(kGpu, slice, at_start_.setup, SliceStep::kVgpu, {}),
              Fails(Reason::kDeviceHeld, "stop the VM"));
  EXPECT_OK(Apply(slice));
  EXPECT_OK(Apply(Vgpu("-12Q", 1)));
  EXPECT_OK(Undo(Vgpu("-12Q", 1)));
}

TEST_P(VgpuBackend, AMigBackedVgpuStaysOnlyInItsOwnInstance) {
  StartWith(kH100);
  const Slice first = Vgpu("-3-40C", 0, 4);
  const Slice second = Vgpu("-3-40C", 1, 0);
  for (const SliceStep step : StepsFor(first)) {
    if (step != SliceStep::kVgpu)
      ASSERT_OK(driver_->ApplySliceStep(kGpu, first, at_start_.setup, step));
  }
  EXPECT_THAT(Apply(second), Fails(Reason::kDeviceHeld, "rather than its own"));
  EXPECT_THAT(machine_->Slices(kGpu).vgpus, IsEmpty());
  ASSERT_OK(Apply(first));
  ASSERT_OK(Apply(second));
  EXPECT_EQ(machine_->Slices(kGpu).vgpus.at(1).mig_start, 0);
  EXPECT_THAT(driver_->UndoSliceStep(kGpu, first, at_start_.setup, SliceStep::kMigInstance, {}),
              Fails(Reason::kDeviceHeld, "carries"));
  ASSERT_OK(Undo(first));
  ASSERT_OK(Undo(second));
  EXPECT_THAT(Differences(), IsEmpty());
}

TEST_P(VgpuBackend, MetadataIsOfTheSlicesOwnVmAndDecidesHowItMoves) {
  StartWith(kL40s);
  const Slice running = Vgpu("-12Q", 1);
  ASSERT_OK(Apply(Vgpu("-12Q", 0)));
  ASSERT_OK(Apply(running));
  const auto vm = StartVm(running);
  EXPECT_EQ(driver_->ExportVgpu(kGpu, Vgpu("-12Q", 0)).value(), "");
  const std::string metadata = driver_->ExportVgpu(kGpu, running).value();
  const auto verdict = [&](const std::string& destination) {
    Start(destination);
    const VgpuCompatibility result = driver_->CheckVgpuMetadata(kGpu, metadata).value();
    return absl::StrCat(result.live ? "live " : "", result.cold ? "cold " : "", result.limit);
  };
  EXPECT_EQ(verdict(OneGpu(kL40s, "vgpu=mdev")), "live cold ");
  EXPECT_EQ(verdict(OneGpu(kH100, "vgpu=mdev")), "the GPU");
  EXPECT_EQ(verdict(OneGpu(kL40s)), "the host driver");
  EXPECT_EQ(verdict("driver nvidia 570.1\n" + OneGpu(kL40s, "vgpu=mdev")), "cold the host driver");
  EXPECT_EQ(DriverVersion(machine_->root(), kGpu), "570.1");
  EXPECT_THAT(driver_->CheckVgpuMetadata(kGpu, metadata.substr(0, 100)),
              Fails(Reason::kInvalidRequest, "damaged"));
}

using SriovManage = SliceFixture;

TEST_F(SriovManage, IsRetriedOnlyForItsLock) {
  Start(OneGpu(kL40s, "sriov=2 vgpu=vendor"));
  ASSERT_OK(machine_->AddFault({.operation = {"sriov_manage"}}));
  EXPECT_THAT(Apply(Vgpu("-12Q", 0)), Fails(Reason::kDriverUnavailable, "status 1"));
  {
    const UniqueFd agent = machine_->OpenOnHost(kGpu).value();
    EXPECT_THAT(Apply(Vgpu("-12Q", 0)), Fails(Reason::kDeviceHeld, absl::StrCat("pid ", getpid())));
  }
  EXPECT_THAT(Differences(), IsEmpty());
  ASSERT_OK(machine_->AddFault({.operation = {"sriov_manage"}, .times = 2, .code = EBUSY}));
  EXPECT_OK(Apply(Vgpu("-12Q", 0)));
}

TEST_F(SriovManage, NeverErasesAnotherInstance) {
  Start(OneGpu(kH100, "sriov=2 vgpu=vendor"));
  ASSERT_OK(Apply(Mig("3g.40gb", 0)));
  EXPECT_THAT(Apply(Vgpu("-3-40C", 0, 4)), Fails(Reason::kDeviceHeld, "other slices"));
  EXPECT_OK(Undo(Vgpu("-3-40C", 0, 4)));
  EXPECT_EQ(machine_->Slices(kGpu).instances.size(), 1);
}

TEST_F(SriovManage, ATimeSlicedVgpuTakesAnIdleGpuOutOfMigMode) {
  Start(OneGpu(kA100, "sriov=2:2 vgpu=vendor"));
  ASSERT_OK(machine_->SetMigMode(kGpu, true));
  ASSERT_OK(Apply(Vgpu("A100D-40C", 1)));
  ASSERT_OK(Undo(Vgpu("A100D-40C", 1)));
  EXPECT_THAT(Differences(), IsEmpty());
}

using VgpuFabric = SliceFixture;

TEST_F(VgpuFabric, EachModeTakesOnlyItsOwnActivation) {
  const std::string board = "partition 7 1\n" + OneGpu(kH100, "module=1 sriov=2:2 vgpu=vendor");
  Start("fabric hopper mode=vgpu\n" + board);
  const Slice slice = Vgpu("H100-80C", 1);
  ASSERT_OK(Apply(slice));
  const std::vector<PciAddress> vfs = {Access(slice).vf.value_or(kGpu)};
  EXPECT_THAT(
      SetFabricPartitionActive(
          {gpupart::testing::BuildPath("lib/gpupart/sim/libnvfm.so.1"), "unix:/stand-in"}, 7, true),
      Fails(Reason::kFabricFailed, "not supported"));
  EXPECT_THAT(SetFabricPartitionActive(
                  {gpupart::testing::BuildPath("lib/gpupart/sim/libnvfm.so.1"), "unix:/stand-in"},
                  7, true, {kGpu}),
              Fails(Reason::kFabricFailed, "bad parameter"));
  ASSERT_OK(SetFabricPartitionActive(
      {gpupart::testing::BuildPath("lib/gpupart/sim/libnvfm.so.1"), "unix:/stand-in"}, 7, true,
      vfs));
  StartVm(slice);
  EXPECT_THAT(machine_->ActivePartitions(), ElementsAre(7));

  Start("fabric hopper\n" + board);
  EXPECT_THAT(SetFabricPartitionActive(
                  {gpupart::testing::BuildPath("lib/gpupart/sim/libnvfm.so.1"), "unix:/stand-in"},
                  7, true, vfs),
              Fails(Reason::kFabricFailed, "not supported"));
}

using PlainVfs = SliceFixture;

TEST_F(PlainVfs, AreResetBetweenTenantsWhetherOrNotTheHostMadeThem) {
  for (const char* keys : {"driver=amdgpu sriov=2", "driver=gim sriov=8:2"}) {
    Start(absl::StrCat("10:00.0 1200 1002:74a1 vf_device=74b5 ", keys));
    EXPECT_EQ(at_start_.catalog.plain_vfs, 2);
    ASSERT_OK(Apply(Vf(0)));
    for (const char* tenant : {"alice", "bob"}) {
      ASSERT_OK(Apply(Vf(1)));
      EXPECT_THAT(Inspect().used_vfs, ElementsAre(0, 1));
      {
        const auto vm = StartVm(Vf(1), tenant);
        EXPECT_THAT(Undo(Vf(1)), Fails(Reason::kDeviceHeld, "stop the VM"));
        EXPECT_THAT(Apply(Vf(1)), Fails(Reason::kDeviceHeld, ""));
      }
      ASSERT_OK(Undo(Vf(1)));
    }
    ASSERT_OK(Undo(Vf(0)));
    EXPECT_THAT(Differences(), IsEmpty());
  }
}

TEST_F(PlainVfs, OneThatTheHostUsesIsLeftAlone) {
  Start("10:00.0 0380 8086:56c0 driver=i915 sriov=4:2");
  EXPECT_THAT(Apply(Vf(0)), Fails(Reason::kDeviceHeld, "i915"));
  EXPECT_THAT(Apply(Vf(2)), Fails(Reason::kDeviceHeld, "too few"));
  EXPECT_OK(Undo(Vf(0)));
  EXPECT_THAT(machine_->TakeOperations(), IsEmpty());
}

TEST_F(PlainVfs, OneOfALostGpuIsNotHandedOut) {
  Start("10:00.0 1200 1002:74a1 driver=gim sriov=2:2");
  ASSERT_OK(machine_->SetDeviceDead(kGpu, true));
  EXPECT_THAT(Apply(Vf(0)), Fails(Reason::kHardwareFailed, "does not answer"));
}

}  // namespace
}  // namespace gpupart::sim
