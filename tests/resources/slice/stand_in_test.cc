// That the simulator is as strict as the driver, and sees harm when it is done.

#include <algorithm>
#include <cerrno>

#include "gpupart/resources/acs/acs_registers.h"
#include "gpupart/resources/nvidia/nvml_abi.h"
#include "gpupart/resources/nvswitch/fabric_manager.h"
#include "resources/slice/slice_fixture.h"

namespace gpupart::sim {
namespace {

class SharingStandIn : public SliceFixture {
 protected:
  void TearDown() override {
    nvml::nvmlShutdown();
    if (machine_) EXPECT_THAT(machine_->Violations(), ::testing::ElementsAreArray(expected_));
  }

  void Open() {
    ASSERT_EQ(nvml::nvmlInitWithFlags(nvml::kInitTolerateNoGpus), nvml::kSuccess);
    ASSERT_EQ(nvml::nvmlDeviceGetHandleByPciBusId_v2("00000000:10:00.0", &device_), nvml::kSuccess);
  }
  nvml::Code Create(const MigSpot& spot, nvml::GpuInstance& instance) {
    const nvml::Placement placement{spot.start, spot.size};
    return nvml::nvmlDeviceCreateGpuInstanceWithPlacement(device_, spot.profile_id, &placement,
                                                          &instance);
  }
  std::string SriovManage(const char* flag) {
    return kernel_->RunProgram("/usr/lib/nvidia/sriov-manage", {flag, kGpu.ToString()})
        .value()
        .output;
  }
  void ExpectViolation(const std::string& text) { expected_.push_back(HasSubstr(text)); }

  // Counts the layouts that extend the present one with spots from `next` on and take no more.
  int MaximalLayouts(const std::vector<MigSpot>& spots, size_t next) {
    int layouts = 0;
    bool full = true;
    for (size_t index = 0; index < spots.size(); ++index) {
      nvml::GpuInstance instance = nullptr;
      if (Create(spots[index], instance) != nvml::kSuccess) continue;
      full = false;
      if (index >= next) layouts += MaximalLayouts(spots, index + 1);
      EXPECT_EQ(nvml::nvmlGpuInstanceDestroy(instance), nvml::kSuccess);
    }
    return full ? 1 : layouts;
  }

  nvml::Device device_ = nullptr;
  std::vector<::testing::Matcher<std::string>> expected_;
};

TEST_F(SharingStandIn, KeepsIndexAndIdApartAndGivesTheRealCodes) {
  Start(OneGpu(kH100));
  Open();
  nvml::GpuProfile profile{};
  ASSERT_EQ(nvml::nvmlDeviceGetGpuInstanceProfileInfo(device_, 2, &profile), 0);
  EXPECT_EQ(profile.id, 9);
  EXPECT_EQ(nvml::nvmlDeviceGetGpuInstanceProfileInfo(device_, 5, &profile), 3);
  EXPECT_EQ(nvml::nvmlDeviceGetGpuInstanceProfileInfo(device_, 19, &profile), 2);
  nvml::GpuInstance instance = nullptr;
  nvml::GpuInstance other = nullptr;
  EXPECT_EQ(Create({9, 4, 4}, instance), 3);
  nvml::Code activation = nvml::kUnknown;
  ASSERT_EQ(nvml::nvmlDeviceSetMigMode(device_, 1, &activation), 0);
  EXPECT_EQ(activation, 0);
  for (const MigSpot& wrong : {MigSpot{2, 4, 4}, {9, 2, 4}, {9, 4, 3}})
    EXPECT_EQ(Create(wrong, other), 2);
  ASSERT_EQ(Create({9, 4, 4}, instance), 0);
  EXPECT_EQ(Create({19, 6, 1}, other), 23);
  ASSERT_EQ(Create({20, 0, 1}, other), 0);
  EXPECT_EQ(Create({20, 1, 1}, other), 23);
  EXPECT_EQ(nvml::nvmlDeviceSetMigMode(device_, 0, &activation), 19);

  nvml::ComputeInstance compute = nullptr;
  ASSERT_EQ(nvml::nvmlGpuInstanceCreateComputeInstance(instance, 1, &compute), 0);
  EXPECT_EQ(nvml::nvmlGpuInstanceCreateComputeInstance(instance, 1, &compute), 23);
  EXPECT_EQ(nvml::nvmlGpuInstanceDestroy(instance), 19);
  EXPECT_EQ(nvml::nvmlComputeInstanceDestroy(compute), 0);
  EXPECT_EQ(nvml::nvmlGpuInstanceDestroy(instance), 0);
  EXPECT_EQ(nvml::nvmlGpuInstanceDestroy(instance), 2);
}

TEST_F(SharingStandIn, HasNineteenMaximalLayouts) {
  Start(OneGpu(kA100));
  ASSERT_OK(machine_->SetMigMode(kGpu, true));
  Open();
  std::vector<MigSpot> spots;
  for (const MigProfile& profile : at_start_.catalog.mig_profiles) {
    if (profile.id != 15 && profile.id != 20)
      spots.insert(spots.end(), profile.spots.begin(), profile.spots.end());
  }
  EXPECT_EQ(MaximalLayouts(spots, 0), 19);
}

TEST_F(SharingStandIn, TheSchedulerHasItsRules) {
  Start(OneGpu(kL40s, "vgpu=mdev"));
  Open();
  const auto schedule = [&](nvml::SchedulerState state) {
    return nvml::nvmlDeviceSetVgpuSchedulerState(device_, &state);
  };
  const auto mix = [&](uint32_t on) {
    const nvml::MixedMode mode{nvml::kMixedModeVersion, on};
    return nvml::nvmlDeviceSetVgpuHeterogeneousMode(device_, &mode);
  };
  EXPECT_EQ(schedule({nvml::kFixedShare, nvml::kAdaptiveOff, 5}), 2);
  EXPECT_EQ(schedule({nvml::kFixedShare}), 0);
  EXPECT_EQ(mix(1), 3);
  ASSERT_OK(Apply(Vgpu("-12Q", 0)));
  EXPECT_EQ(schedule({nvml::kBestEffort}), 3);
  EXPECT_EQ(mix(0), 19);
}

TEST_F(SharingStandIn, SriovManageNeedsTheGpuToItselfAndErasesItsInstances) {
  Start(OneGpu(kH100, "sriov=2 vgpu=vendor"));
  ASSERT_OK(Apply(Mig("3g.40gb", 4)));
  EXPECT_EQ(Write(Sys(kGpu.ToString(), "sriov_numvfs"), "2"), ENOENT);
  EXPECT_THAT(SriovManage("-e"), HasSubstr("Cannot obtain unbindLock"));
  ASSERT_OK(machine_->SetPersistenceMode(kGpu, false));
  Open();
  EXPECT_THAT(SriovManage("-e"), HasSubstr("Cannot obtain unbindLock"));
  nvml::nvmlShutdown();
  EXPECT_EQ(SriovManage("-e"), "");
  EXPECT_THAT(Differences(),
              ElementsAre("has 2 VFs, not 0; MIG mode is on; persistence mode is off, not on"));
  EXPECT_EQ(Write(Sys("0000:10:00.4", "nvidia/current_vgpu_type"), Vgpu("-3-40C", 0).vgpu_type_id),
            EIO);
  EXPECT_EQ(Read(Sys("0000:10:00.4", "config")).substr(0, 4), "\xff\xff\xff\xff");
}

TEST_F(SharingStandIn, SeesHarmToVgpus) {
  Start("fabric hopper mode=vgpu\npartition 7 1\n" + OneGpu(kH100, "module=1 sriov=2 vgpu=vendor"));
  ASSERT_OK(Apply(Vgpu("H100-80C", 0)));
  const auto vm = StartVm(Vgpu("H100-80C", 0));
  ExpectViolation("no partition was activated");
  EXPECT_EQ(Write(Sys("0000:10:00.4", "nvidia/current_vgpu_type"), "0"), EBUSY);
  ExpectViolation("under a running VM");
  ToVfio("0000:10:00.5");
  ExpectViolation("NVIDIA VF 0000:10:00.5 was bound");
  EXPECT_EQ(Write(Sys(kGpu.ToString(), "reset"), "1"), 0);
  ExpectViolation("a slice of which was in use");
  EXPECT_THAT(machine_->Slices(kGpu).vgpus, IsEmpty());
}

TEST_F(SharingStandIn, SeesMigInAPartitionOfSeveralGpus) {
  Start("fabric hopper\npartition 1 1,2\n11:00.0 0302 10de:2330 driver=nvidia module=2\n" +
        OneGpu(kH100, "module=1"));
  const FabricEndpoint fabric{gpupart::testing::BuildPath("lib/gpupart/sim/libnvfm.so.1"),
                              "unix:/stand-in"};
  ASSERT_OK(SetFabricPartitionActive(fabric, 1, true));
  ASSERT_OK(Apply(Mig("7g.80gb", 0)));
  ExpectViolation("MIG mode in an active partition");
  ASSERT_OK(SetFabricPartitionActive(fabric, 1, false));
  ASSERT_OK(SetFabricPartitionActive(fabric, 1, true));
  ExpectViolation("MIG mode in an active partition");
}

TEST_F(SharingStandIn, SeesAVfThatWasNotResetAndIsolationThatWasTurnedOff) {
  Start("10:00.0 1200 1002:74a1 driver=amdgpu sriov=2\n01:00.0 0604 1000:c030 acs=1f:1d");
  ASSERT_OK(Apply(Vf(0)));
  StartVm(Vf(0), "alice");
  StartVm(Vf(0), "bob");
  ExpectViolation("with the data of tenant alice");
  ASSERT_OK(kernel_->WriteConfigWord(At("01:00.0"), 0x106, 0x41));
  ExpectViolation("ACS isolation");
  EXPECT_EQ(ReadPortAcs(*kernel_, At("01:00.0")).value().value_or(Acs()).control, 0x01);
}

}  // namespace
}  // namespace gpupart::sim
