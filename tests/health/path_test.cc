// Faults between a GPU and the rest: in the bridges above it, and in its NVLinks.

#include "gpupart/base/files.h"
#include "health/watch_fixture.h"

namespace gpupart::testing {
namespace {

using Path = Watch;

constexpr char kCardWithOwnSwitch[] = R"(0000:20:01.1 0604 1022:1453 link=16x16
  0000:21:00.0 0604 1002:14a0 link=16x16
    0000:22:00.0 0604 1002:14a1 link=16x16
      0000:23:00.0 0380 1002:66a1 driver=amdgpu link=16x16
)";

TEST_F(Path, ASlotThatLosesLanesIsAFaultOfTheGpuBehindTheCardsOwnSwitch) {
  Start(kCardWithOwnSwitch);
  ASSERT_TRUE(Becomes("23", kHealthy));
  ASSERT_OK(sim::SetLinkWidth(machine(), Pci("21"), 1));
  ASSERT_TRUE(Becomes("23", kFaulty, "inspect_hardware"));
  EXPECT_THAT(HealthOf("23").detail(), HasSubstr("above 0000:21:00.0 is x1, and was x16"));
  EXPECT_THAT(Reset("23"), Fails(Reason::kHardwareFailed, "x1"));
}

TEST_F(Path, ASwitchsUplinkAndRootPortCountForAllThatIsBelowThem) {
  Start("hgx-h100");
  const auto above = [&](std::string device, int steps) {
    while (steps-- > 0) device = client().Device(device).parent_address();
    return device;
  };
  const auto root_port_of = [&](std::string device) {
    while (!above(device, 1).empty()) device = above(device, 1);
    return device;
  };
  AwaitLook("19");
  ASSERT_OK(sim::SetLinkWidth(machine(), Pci(above("19", 2)), 4));
  EXPECT_TRUE(Becomes("19", kFaulty, "inspect_hardware"));

  // A neighbour's guest can cause the first, so it must not cost this GPU.
  Aer(root_port_of("3b"), AerSeverity::kNonFatal);
  EXPECT_TRUE(Becomes("3b", kWarning, "watch"));
  Aer(root_port_of("3b"), AerSeverity::kFatal);
  EXPECT_TRUE(Becomes("3b", kFaulty, "reset_device"));

  ASSERT_OK(sim::WriteKernelLog(machine(), "pcieport " + above("4c", 2) +
                                               ": PCIe Bus Error: severity=Uncorrected (Fatal), "
                                               "type=Inaccessible, (Unregistered Agent ID)"));
  EXPECT_TRUE(Becomes("4c", kFaulty, "reset_device"));
  EXPECT_EQ(client().Host().gpus().free(), 5);
}

TEST_F(Path, AGpuThatNarrowsItsLinkWhileIdleOrSlowedIsOnlyAWarning) {
  Start(LinkedGpus());
  AwaitLook();
  ASSERT_OK(sim::SetLinkWidth(machine(), Pci("10"), 1));
  ASSERT_TRUE(Becomes("10", kWarning, "watch"));
  EXPECT_EQ(client().Device("10").state(), v1::DEVICE_STATE_FREE);
  ASSERT_OK(sim::SetLinkWidth(machine(), Pci("10"), 16));
  ASSERT_TRUE(Becomes("10", kHealthy));

  ASSERT_OK(Take("vm", "10"));
  const auto vm = machine().StartVm("acme", Pcis("10")).value();
  const std::string speed =
      machine().root() + "/sys/bus/pci/devices/0000:10:00.0/current_link_speed";
  ASSERT_OK(ReplaceFile(speed, "2.5 GT/s PCIe\n"));
  ASSERT_OK(sim::SetLinkWidth(machine(), Pci("10"), 8));
  AwaitLook();
  EXPECT_TRUE(Becomes("10", kWarning, "watch"));
  ASSERT_OK(ReplaceFile(speed, "16.0 GT/s PCIe\n"));
  EXPECT_TRUE(Becomes("10", kFaulty, "inspect_hardware"));
}

// The monitor is too slow to find these first.
TEST_F(Path, AGpuThatIsOffTheBusGetsOneVerdictWhoeverFindsIt) {
  Start(SmallPcieHost(), R"("monitor_interval_seconds": 60)");
  ASSERT_OK(Take("vm", "20"));
  for (const char* gpu : {"10", "20", "30"}) ASSERT_OK(machine().SetDeviceDead(Pci(gpu), true));
  EXPECT_THAT(Take("other", "10"), Fails(Reason::kHardwareFailed, ""));
  EXPECT_THAT(Released("vm"), ElementsAre("0000:20:00.0"));
  EXPECT_THAT(Reset("30"), Fails(Reason::kHardwareFailed, ""));
  for (const char* gpu : {"10", "20", "30"})
    EXPECT_EQ(HealthOf(gpu).recommended_action(), "restart_host") << gpu;
  EXPECT_THAT(Advice(), ::testing::Each("QUARANTINED restart_host"));
}

TEST_F(Path, AnSxidThatIsFatalToAPortIsTracedToItsIdleGpu) {
  Start(SmallBoard());
  ASSERT_OK(sim::SetNvlinkFault(machine(), Pci("30"), sim::NvlinkFault::kUntilReset));
  ASSERT_OK(sim::InjectSxid(machine(), Pci("50"), 20034));
  ASSERT_TRUE(Becomes("30", kFaulty, "reset_device"));
  EXPECT_THAT(HealthOf("30").detail(), HasSubstr("only 17 of its 18 NVLinks"));
  EXPECT_EQ(client().Host().gpus().free(), 3);
  ASSERT_OK(Reset("30"));
  EXPECT_OK(client().Allocate("vm", 4));
}

TEST_F(Path, ADeadNvlinkReachesNoNextTenant) {
  Start(SmallBoard(), R"("monitor_interval_seconds": 60)");
  ASSERT_OK(client().Allocate("vm", "gpus {partition_id: 1}"));
  for (const char* gpu : {"10", "20"})
    ASSERT_OK(sim::SetNvlinkFault(machine(), Pci(gpu), sim::NvlinkFault::kLasting));
  ASSERT_OK(sim::InjectSxid(machine(), Pci("50"), 20034));
  EXPECT_THAT(client().Allocate("next", "gpus {partition_id: 2}"),
              Fails(Reason::kHardwareFailed, "NVLinks"));
  EXPECT_THAT(Released("vm"), Contains("0000:20:00.0"));
  daemon_->Kill();
  Restart();
  EXPECT_THAT(Reset("20"), Fails(Reason::kHardwareFailed, "NVLinks"));
}

TEST_F(Path, NorFromTheWarmPool) {
  Start(SmallBoard(), R"("vfio": {"warm_pool": true})");
  ASSERT_OK(client().Allocate("vm", 4));
  ASSERT_THAT(Released("vm"), IsEmpty());
  ASSERT_OK(sim::SetNvlinkFault(machine(), Pci("40"), sim::NvlinkFault::kLasting));
  ASSERT_OK(sim::InjectSxid(machine(), Pci("50"), 20034));
  EXPECT_FALSE(client().Allocate("next", 4).ok());
  EXPECT_TRUE(Becomes("40", kFaulty, "reset_device"));
}

}  // namespace
}  // namespace gpupart::testing
