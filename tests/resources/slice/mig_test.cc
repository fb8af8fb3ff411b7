#include "resources/slice/slice_fixture.h"

namespace gpupart::sim {
namespace {

using MigBackend = SliceFixture;

TEST_F(MigBackend, NamesAreTheDriversOwnWhileMigIsOff) {
  for (const char* device : {"20b0", "20b2", "20b7", "2330", "2335", "2901"}) {
    Start(OneGpu(absl::StrCat("10de:", device)));
    ASSERT_OK(machine_->SetMigMode(kGpu, true));
    const std::vector<MigProfile> profiles = Inspect().catalog.mig_profiles;
    ASSERT_GE(profiles.size(), 5) << device;
    for (size_t index = 0; index < profiles.size(); ++index) {
      EXPECT_THAT(profiles[index].names,
                  ElementsAre(at_start_.catalog.mig_profiles.at(index).names[0]));
    }
  }
  EXPECT_EQ(Mig("3g.90gb", 4).mig, (MigSpot{9, 4, 4}));
  EXPECT_THAT(at_start_.catalog.vgpu_types, IsEmpty());
}

TEST_F(MigBackend, AGpuThatCannotBeSlicedHasAnEmptyCatalog) {
  for (const std::string& gpu :
       {OneGpu(kL40s, "sriov=4"), std::string("10:00.0 0302 10de:2330 driver=vfio-pci"),
        std::string("10:00.0 1200 1002:74a1 driver=gim sriov=8")}) {
    Start(gpu);
    EXPECT_THAT(at_start_.catalog.mig_profiles, IsEmpty());
    EXPECT_THAT(at_start_.catalog.vgpu_types, IsEmpty());
    EXPECT_EQ(at_start_.catalog.plain_vfs, 0);
  }
}

TEST_F(MigBackend, TheLastSliceToGoTurnsMigOff) {
  Start(OneGpu(kH100));
  const Slice first = Mig("3g.40gb", 4);
  const Slice second = Mig("1g.10gb", 1);
  ASSERT_OK(Apply(first));
  ASSERT_OK(Apply(second));
  EXPECT_TRUE(nvidia_->Ask(kGpu).value().settings.mig_mode);
  EXPECT_THAT(Inspect().mig_instances, ElementsAre(second.mig, first.mig));

  const SliceAccess access = Access(second);
  EXPECT_THAT(machine_->Slices(kGpu).instances.at(0).uuids, ElementsAre(access.mig_uuid));
  std::vector<std::string> nodes;
  nodes.reserve(access.container_devices.size());
  for (const auto& [path, major, minor] : access.container_devices)
    nodes.push_back(absl::StrCat(path, " ", major, ":", minor));
  EXPECT_THAT(nodes, ElementsAre("/dev/nvidia0 195:0", "/dev/nvidiactl 195:255",
                                 "/dev/nvidia-uvm 508:0", "/dev/nvidia-caps/nvidia-cap21 237:21",
                                 "/dev/nvidia-caps/nvidia-cap22 237:22"));

  ASSERT_OK(Undo(first));
  EXPECT_EQ(Access(second).mig_uuid, access.mig_uuid);
  EXPECT_TRUE(SliceIsPresent(machine_->root(), kGpu, second, access));
  ASSERT_OK(Undo(second));
  EXPECT_FALSE(SliceIsPresent(machine_->root(), kGpu, second, access));
  EXPECT_THAT(Differences(), IsEmpty());
}

TEST_F(MigBackend, AContainerHoldsItsOwnSliceAndNoOther) {
  Start(OneGpu(kH100));
  const Slice used = Mig("3g.40gb", 4);
  const Slice idle = Mig("3g.40gb", 0);
  ASSERT_OK(Apply(used));
  const auto container = machine_->StartContainer(Access(used).mig_uuid).value();
  ASSERT_OK(Apply(idle));
  EXPECT_TRUE(driver_->SliceIsUsed(kGpu, used).value());
  EXPECT_FALSE(driver_->SliceIsUsed(kGpu, idle).value());
  EXPECT_THAT(Undo(used), Fails(Reason::kDeviceHeld, absl::StrCat("pid ", getpid())));
  EXPECT_THAT(driver_->UndoSliceStep(kGpu, used, at_start_.setup, SliceStep::kMigInstance, {}),
              Fails(Reason::kDeviceHeld, "in use"));
  EXPECT_OK(Undo(idle));
  EXPECT_THAT(Inspect().mig_instances, ElementsAre(used.mig));
}

TEST_F(MigBackend, AnOverlappingInstanceIsNeitherTakenNorRemoved) {
  Start(OneGpu(kH100));
  ASSERT_OK(Apply(Mig("4g.40gb", 0)));
  EXPECT_THAT(Apply(Mig("3g.40gb", 0)), Fails(Reason::kDeviceHeld, "in the way"));
  EXPECT_OK(Undo(Mig("3g.40gb", 0)));
  EXPECT_THAT(Inspect().mig_instances, ElementsAre(Mig("4g.40gb", 0).mig));
}

TEST_F(MigBackend, ABusyA100IsLeftWithNoModePending) {
  Start(OneGpu(kA100));
  const UniqueFd program = machine_->OpenOnHost(kGpu).value();
  EXPECT_THAT(Apply(Mig("7g.80gb", 0)), Fails(Reason::kDeviceHeld, "in use"));
  EXPECT_THAT(Differences(), IsEmpty());
}

TEST_F(MigBackend, OnlyAnA100KeepsItsModeThroughAReboot) {
  for (const std::string ids : {kA100, kH100}) {
    Start(OneGpu(ids));
    const Slice slice = Mig("2g.20gb", 2);
    ASSERT_OK(Apply(slice));
    ASSERT_OK(machine_->Reboot());
    EXPECT_EQ(Inspect().setup.mig_mode, ids == kA100);
    EXPECT_FALSE(driver_->FindSlice(kGpu, slice).value());
    EXPECT_OK(driver_->UndoSliceStep(kGpu, {}, at_start_.setup, SliceStep::kMigMode, {}));
    EXPECT_THAT(Differences(), IsEmpty());
  }
}

TEST_F(MigBackend, ALostGpuIsTheHardwaresFault) {
  Start(OneGpu(kH100));
  ASSERT_OK(machine_->SetDeviceDead(kGpu, true));
  EXPECT_THAT(Apply(Mig("7g.80gb", 0)), Fails(Reason::kHardwareFailed, "fallen off"));
}

}  // namespace
}  // namespace gpupart::sim
