// The main job on hosts whose drivers are as awkward as real ones.

#include <atomic>
#include <cerrno>
#include <filesystem>

#include "gpupart/base/files.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

class RealDriver : public DaemonFixture {
 protected:
  absl::Status Take(const std::string& id, const std::string& gpu) const {
    return client().Allocate(id, "gpus {addresses: '" + Pci(gpu).ToString() + "'}").status();
  }
};

// The driver's version, and whether mode setting is on.
class DriverBranch : public RealDriver,
                     public ::testing::WithParamInterface<std::pair<const char*, const char*>> {};

TEST_P(DriverBranch, RunsTheMainJobWhileNvmlIsBusy) {
  const auto& [version, mode_setting] = GetParam();
  Start(Edited(Edited(sim::LoadDescription("hgx-h100").value(), "595.45.04", version), "modeset on",
               absl::StrCat("modeset ", mode_setting)));
  EXPECT_EQ(client().Host().versions().drivers().at("nvidia"), version);
  std::atomic<bool> done = false;
  auto checks = InBackground([&] {
    while (!done) client().Check("gpus");
  });
  std::vector<std::future<void>> tenants;
  tenants.reserve(8);
  for (int tenant = 0; tenant < 8; ++tenant) {
    tenants.push_back(InBackground([this, id = absl::StrCat("vm", tenant)] {
      for (int round = 0; round < 2; ++round) {
        const auto allocation = client().Allocate(id, 1);
        ASSERT_OK(allocation);
        EXPECT_OK(machine().StartVm(id, GpusOf(*allocation)));
        EXPECT_THAT(client().Release(id).value().quarantined_devices(), IsEmpty());
      }
    }));
  }
  tenants.clear();
  done = true;
  checks.get();
  ASSERT_OK(client().Allocate("all", 8));
  ASSERT_OK(client().Release("all"));
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(All, DriverBranch,
                         ::testing::Values(std::pair{"550.163.01", "off"},
                                           std::pair{"570.172.08", "off"},
                                           std::pair{"580.105.08", "on"},
                                           std::pair{"595.45.04", "on"}),
                         [](const auto& each) { return std::string(each.param.first, 3); });

TEST_F(RealDriver, EightUnbindsAreUnderWayAtOnce) {
  Start("hgx-h100");
  Inject("unbind", "", sim::Effect::kHang, 8);
  auto allocation = InBackground([&] { return client().Allocate("vm", 8); });
  int unbinds = 0;
  EXPECT_TRUE(Eventually([&] {
    for (const sim::Operation& each : machine().TakeOperations()) unbinds += each.name == "unbind";
    return unbinds == 8;
  }));
  ASSERT_OK(machine().ClearFaults());
  EXPECT_OK(allocation.get());
}

TEST_F(RealDriver, ModeSettingHoldsGpusBeforeDriver580Point105) {
  Start("driver nvidia 580.95.05\nmodeset on\n" + SmallPcieHost());
  EXPECT_THAT(Take("vm", "10"), Fails(Reason::kDeviceHeld, "nvidia_drm"));
}

TEST_F(RealDriver, AUserOfASharedNodeHoldsEveryGpuUnlessItShowsWhich) {
  Start("modeset on\n" + SmallPcieHost());
  for (const char* node : {"/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-modeset"}) {
    const auto user = machine().OpenSharedNode(node, {Pci("10")});
    EXPECT_THAT(Take("vm", "10"), Fails(Reason::kDeviceHeld, node));
  }
  {
    const auto desktop = machine().OpenSharedNode("/dev/dri/card0");
    EXPECT_THAT(Take("vm", "10"), Fails(Reason::kDeviceHeld, "/dev/dri/card0"));
  }
  const auto control = machine().OpenSharedNode("/dev/nvidiactl", {Pci("10")});
  const auto own = machine().OpenOnHost(Pci("10"));
  EXPECT_THAT(Take("vm", "10"), Fails(Reason::kDeviceHeld, "/dev/nvidia0"));
  EXPECT_OK(Take("vm", "20"));
}

TEST_F(RealDriver, KfdHoldsEveryAmdGpu) {
  Start(TwoGpus(kInstinct));
  const auto user = machine().OpenSharedNode("/dev/kfd");
  EXPECT_THAT(client().Allocate("vm", 1), Fails(Reason::kDeviceHeld, "/dev/kfd"));
}

TEST_F(RealDriver, AVgpuHostsUnbindLockIsTakenAndGivenBack) {
  Start(TwoGpus(absl::StrCat(kL40s, "vgpu=vendor")));
  Inject("unbind_lock", "10", sim::Effect::kIgnore);
  EXPECT_THAT(Take("vm", "10"), Fails(Reason::kDeviceHeld, "a client of NVIDIA's driver"));
  Inject("unbind", "10", sim::Effect::kFail, 1, EACCES);
  EXPECT_FALSE(Take("vm", "10").ok());
  EXPECT_EQ(ReadNumber(machine().root() + "/proc/driver/nvidia/gpus/0000:10:00.0/unbindLock"), 0);
  EXPECT_OK(Take("vm", "10"));
}

TEST_F(RealDriver, PersistenceThatCannotBeRestoredIsOnlyAWarning) {
  Start(SmallBoard());
  ASSERT_OK(Take("vm", "10"));
  Inject("persistence", "10", sim::Effect::kFail, -1);
  EXPECT_THAT(client().Release("vm").value().quarantined_devices(), IsEmpty());
  EXPECT_EQ(client().Device("10").state(), v1::DEVICE_STATE_FREE);
  EXPECT_THAT(daemon_->Log(), HasSubstr("restart nvidia-persistenced"));
}

TEST_F(RealDriver, PersistenceIsRestoredThroughPassingFailures) {
  Start(TwoGpus(absl::StrCat(kL40s, "vgpu=mdev-vfs")));
  for (const char* request : {"vgpu {type: 'L40S-12Q'}", "gpus {count: 1}"}) {
    const PciAddress gpu = GpusOf(client().Allocate("vm", request).value()).at(0);
    // A try asks nvidia-persistenced, and then NVML. A vGPU's release first turns the mode off.
    ASSERT_OK(machine().AddFault({.operation = {"persistence", gpu.ToString()},
                                  .skip = machine().PersistenceMode(gpu) ? 1 : 0,
                                  .times = 4}));
    ASSERT_OK(client().Release("vm"));
    EXPECT_TRUE(machine().PersistenceMode(gpu)) << request;
  }
}

TEST_F(RealDriver, AGpuThatNvmlCannotOpenIsResetAndKeepsItsPersistenceMode) {
  for (const bool by_the_driver : {false, true}) {
    SCOPED_TRACE(by_the_driver);
    Start(SmallBoard());
    ASSERT_OK(Take("vm", "10"));
    // The driver's own mode stands in for that of nvidia-persistenced, and ends with an unbind.
    if (by_the_driver) Inject("persistence", "10", sim::Effect::kFail);
    ASSERT_OK(client().Release("vm"));
    Inject("nvml_query", "10", sim::Effect::kFail, -1, /*reset required*/ 16);
    Restart();
    machine().TakeOperations();
    EXPECT_THAT(client().Call("ResetDevice", "address: '10:00.0'"),
                Fails(Reason::kHardwareFailed, "0000:10:00.0"));
    EXPECT_THAT(machine().TakeOperations(),
                ::testing::Contains(::testing::Field(&sim::Operation::name, "reset")));
    ASSERT_OK(machine().ClearFaults());
    ASSERT_OK(client().Call("ResetDevice", "address: '10:00.0'"));
    EXPECT_THAT(machine().DifferencesFromBoot(), IsEmpty());
  }
}

TEST_F(RealDriver, ABoardWithAGpuThatNvmlCannotOpenCanBeResetAgainAndAgain) {
  Build(SmallBoard(), R"("fabric": {"mode": "whole_board"})");
  ASSERT_OK(machine().SetFabricManager(sim::FabricManagerState::kStopped));
  Restart();
  ASSERT_OK(client().Allocate("vm", 4));
  ASSERT_OK(client().Release("vm"));
  ASSERT_OK(machine().SetMigMode(Pci("20"), true));
  Inject("nvml_query", "10", sim::Effect::kFail, -1, /*reset required*/ 16);
  for (int attempt = 0; attempt < 3; ++attempt) {
    machine().TakeOperations();
    EXPECT_FALSE(client().Call("ResetDevice", "address: '10:00.0'").ok());
    EXPECT_THAT(machine().TakeOperations(),
                ::testing::Contains(::testing::Field(&sim::Operation::name, "reset")))
        << attempt;
  }
  ASSERT_OK(machine().ClearFaults());
  ASSERT_OK(client().Call("ResetDevice", "address: '10:00.0'"));
  EXPECT_THAT(machine().DifferencesFromBoot(), IsEmpty());
}

TEST_F(RealDriver, AGpuThatWasFoundOnVfioGetsItsPersistenceModeBack) {
  Start(SmallPcieHost());
  ASSERT_OK(machine().SetPersistenceMode(Pci("10"), true));
  ASSERT_OK(Take("vm", "10"));
  ASSERT_OK(client().Release("vm"));
  ASSERT_OK(machine().SetPersistenceMode(Pci("10"), false));
  ASSERT_OK(machine().Rebind(Pci("10"), "vfio-pci"));
  ASSERT_OK(client().Call("Adopt", "allocation_id: 'vm' addresses: '10:00.0'"));
  ASSERT_OK(client().Release("vm"));
  EXPECT_TRUE(machine().PersistenceMode(Pci("10")));
}

TEST_F(RealDriver, APersistenceModeThatTheOperatorTurnedOffStaysOff) {
  Start(SmallBoard());
  ASSERT_OK(machine().SetPersistenceMode(Pci("10"), false));
  ASSERT_OK(Take("vm", "10"));
  ASSERT_OK(client().Release("vm"));
  Inject("nvml_query", "10", sim::Effect::kFail, -1, /*reset required*/ 16);
  EXPECT_FALSE(client().Call("ResetDevice", "address: '10:00.0'").ok());
  ASSERT_OK(machine().ClearFaults());
  ASSERT_OK(client().Call("ResetDevice", "address: '10:00.0'"));
  EXPECT_FALSE(machine().PersistenceMode(Pci("10")));
}

TEST_F(RealDriver, AGraceGpuIsLookedUpAgainAfterPersistenceEnds) {
  Start("0009:01:00.0 0302 10de:2342 driver=nvidia\n");
  ASSERT_OK(machine().SetPersistenceMode(Pci("0009:01:00.0"), true));
  EXPECT_OK(client().Allocate("vm", 1));
}

TEST_F(RealDriver, AGpuThatNvmlCannotOpenIsNotChosenAgain) {
  for (const int code : {6, 8, 11}) {
    Start(SmallPcieHost());
    Inject("nvml_query", "10", sim::Effect::kFail, -1, code);
    EXPECT_THAT(client().Allocate("vm", 1), Fails(Reason::kHardwareFailed, "0000:10:00.0"));
    EXPECT_THAT(GpusOf(client().Allocate("vm", 1).value()), ElementsAre(Pci("20")));
  }
}

TEST_F(RealDriver, NoGpuIsBlamedWhenNvmlFindsNone) {
  Start(SmallPcieHost());
  Inject("nvml_query", "", sim::Effect::kFail, -1, 6);
  EXPECT_THAT(client().Allocate("vm", 1), Fails(Reason::kDriverUnavailable, "NVML"));
  EXPECT_EQ(client().Host().gpus().quarantined(), 0);
}

TEST_F(RealDriver, AGpuBelowAConnectX7GetsAFunctionLevelReset) {
  Start(R"(0000:00:01.0 0604 8086:352a
  0000:0e:00.0 0604 15b3:1979
    0000:0f:00.0 0604 15b3:1979 acs=1f:1d
      0000:10:00.0 0302 10de:26b9 driver=nvidia reset=flr,bus
0000:00:02.0 0604 8086:352a
  0000:20:00.0 0302 10de:26b9 driver=nvidia reset=flr,bus
)");
  const v1::Allocation allocation = client().Allocate("vm", 2).value();
  EXPECT_EQ(allocation.devices(0).reset_method(), "flr");
  EXPECT_EQ(allocation.devices(1).reset_method(), "bus");
  EXPECT_OK(client().Release("vm"));
}

TEST_F(RealDriver, AResetThatTimesOutIsAFailureForEveryFunction) {
  Start(Edited(SmallBoard(), "reset=none", "reset=flr"));
  ASSERT_OK(Take("vm", "20"));
  Inject("reset", "20:00.1", sim::Effect::kFail, -1, ENOTTY);
  EXPECT_THAT(client().Release("vm").value().quarantined_devices(), Not(IsEmpty()));
}

TEST_F(RealDriver, AGpuThatWasTakenBeforeItsDriverLoadedReturnsToIt) {
  Build(TwoGpus("0302 10de:26b9 driver=none"));
  std::filesystem::remove_all(machine().root() + "/sys/module/nvidia");
  Restart();
  ASSERT_OK(Take("vm", "10"));
  ASSERT_OK(machine().MakeKernel()->LoadModule("nvidia"));
  ASSERT_OK(client().Release("vm"));
  EXPECT_EQ(machine().Driver(Pci("10")), "nvidia");
}

}  // namespace
}  // namespace gpupart::testing
