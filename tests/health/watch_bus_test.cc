// Faults that show on the PCI bus: AER errors, lost lanes, and devices that leave or block.

#include <sys/stat.h>

#include <filesystem>

#include "gpupart/base/files.h"
#include "gpupart/sim/health.h"
#include "health/watch_fixture.h"

namespace gpupart::testing {
namespace {

TEST_F(Watch, OnlyNewAerErrorsCountAndCorrectedOnesOnlyInABurst) {
  Build(SmallPcieHost());
  Aer("10", AerSeverity::kNonFatal, 3);
  Restart();
  AwaitLook();
  Aer("10", AerSeverity::kCorrectable, 99);
  ASSERT_TRUE(Counts("10", "aer correctable", 99));
  EXPECT_EQ(HealthOf("10").state(), kHealthy);
  Aer("00:01.0", AerSeverity::kCorrectable, 100);
  EXPECT_TRUE(Becomes("10", kWarning, "watch"));
  Aer("10", AerSeverity::kNonFatal);
  EXPECT_TRUE(Becomes("10", kFaulty, "reset_device"));
  EXPECT_EQ(Counted("10", "aer nonfatal"), 1);
}

TEST_F(Watch, LostLanesAreAFaultAndALinkThatWasAlwaysNarrowIsAWarning) {
  Build(LinkedGpus());
  ASSERT_OK(sim::SetLinkWidth(machine(), Pci("20"), 8));
  Restart();
  ASSERT_TRUE(Becomes("20", kWarning, "watch"));
  UniqueFd job = machine().OpenOnHost(Pci("10")).value();
  ASSERT_OK(sim::SetLinkWidth(machine(), Pci("10"), 4));
  ASSERT_TRUE(Becomes("10", kFaulty, "inspect_hardware"));
  job.reset();
  EXPECT_THAT(Reset("10"), Fails(Reason::kHardwareFailed, "x4, and was x16"));
  for (const char* gpu : {"10", "20"}) ASSERT_OK(sim::SetLinkWidth(machine(), Pci(gpu), 16));
  // The watch may have seen the narrow link once more, just as the reset began.
  EXPECT_TRUE(Eventually([&] { return Reset("10").ok(); }));
  EXPECT_TRUE(Becomes("10", kHealthy));
  EXPECT_TRUE(Becomes("20", kHealthy));
}

TEST_F(Watch, AGpuThatLeavesSysfsComesBackInQuarantine) {
  Start(SmallPcieHost());
  AwaitLook();
  ASSERT_OK(sim::SetDeviceUnplugged(machine(), Pci("10"), true));
  ASSERT_TRUE(Eventually([&] { return !Advice().empty(); }));
  EXPECT_THAT(client().Check("health").detail(), HasSubstr("0000:10:00.0 has left the bus"));
  EXPECT_THAT(client().Host().lost_addresses(), ElementsAre("0000:10:00.0"));
  EXPECT_EQ(client().Host().gpus().ShortDebugString(), "total: 3 free: 2 lost: 1");
  EXPECT_EQ(client().Host().lost_devices(0).health().recommended_action(), "restart_host");
  ASSERT_OK(sim::SetDeviceUnplugged(machine(), Pci("10"), false));
  ASSERT_TRUE(Eventually([&] { return client().Host().gpus().quarantined() == 1; }));
  EXPECT_THAT(Advice(), ElementsAre("QUARANTINED restart_host"));
  EXPECT_OK(Reset("10"));
}

TEST_F(Watch, AnNvSwitchThatLeavesSysfsTakesOutTheBoard) {
  Start(SmallBoard() + "0000:00:06.0 0604 8086:352a\n  0000:60:00.0 0680 10de:22a3\n");
  AwaitLook();
  ASSERT_OK(sim::SetDeviceUnplugged(machine(), Pci("60"), true));
  EXPECT_TRUE(Eventually([&] { return client().Host().gpus().quarantined() == 4; }));
}

TEST_F(Watch, AVfIsJudgedByItsPhysicalFunction) {
  Start(TwoPairs(std::string(kIb) + kTwoVfs), R"("nics": {"hand_out": "vfs"})");
  AwaitLook();
  EXPECT_EQ(HealthOf("11:00.4").state(), kHealthy);
  ASSERT_OK(machine().SetDeviceDead(Pci("11"), true));
  EXPECT_TRUE(IsQuarantined("11:00.4"));
  EXPECT_TRUE(IsQuarantined("11:00.5"));
  EXPECT_EQ(HealthOf("21:00.4").state(), kHealthy);
}

TEST_F(Watch, ADeviceThatBlocksOrSleepsHoldsUpNothing) {
  Start(SmallPcieHost(), R"("timeouts": {"device_seconds": 1})");
  AwaitLook();
  const std::string devices = machine().root() + "/sys/bus/pci/devices/";
  ASSERT_OK(ReplaceFile(devices + "0000:30:00.0/power_state", "D3cold\n"));
  ASSERT_OK(MakeDirectories(devices + "0000:30:00.0/power"));
  ASSERT_OK(ReplaceFile(devices + "0000:30:00.0/power/runtime_status", "suspended\n"));
  ASSERT_OK(machine().SetDeviceDead(Pci("30"), true));
  // Opening a pipe that has no writer blocks.
  ASSERT_EQ(mkfifo((devices + "0000:10:00.0/pipe").c_str(), 0600), 0);
  std::filesystem::rename(devices + "0000:10:00.0/pipe", devices + "0000:10:00.0/config");
  ASSERT_OK(machine().SetDeviceDead(Pci("20"), true));
  EXPECT_TRUE(IsQuarantined("20"));
  EXPECT_EQ(HealthOf("10").state(), kHealthy);
  EXPECT_EQ(HealthOf("30").state(), kHealthy);
}

}  // namespace
}  // namespace gpupart::testing
