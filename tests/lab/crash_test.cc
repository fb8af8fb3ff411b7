// SIGKILL in the middle of a call. The stand-in driver holds one GPU still at the worst moment.

#include <csignal>

#include "lab/daemon_fixture.h"
#include "lab/devices.h"
#include "lab/guest_devices.h"
#include "support/status_matchers.h"

namespace gpupart::lab {
namespace {

using ::testing::ElementsAre;

constexpr PciAddress kFirst = kGpus[0];
constexpr PciAddress kSecond = kGpus[1];
const Words kAllocate = {"allocate", "vm", "--partition", "3"};

class Crash : public DaemonFixture {
 protected:
  static bool NoHelperIsLeft() { return ProcessesNamed(kHelper).empty(); }
};

TEST_F(Crash, AnAllocateCutBetweenUnbindAndBindIsRecovered) {
  auto holder = HoldUnseen(kSecond);
  ASSERT_OK(holder);
  testing::Process caller(CtlCommand(kAllocate));
  ASSERT_TRUE(
      WaitUntil([] { return DriverOf(kFirst) == "vfio-pci" && DriverOf(kSecond).empty(); }));
  caller.Signal(SIGKILL);
  KillDaemonAndHelpers();
  holder->reset();
  ASSERT_TRUE(WaitUntil(NoHelperIsLeft));
  ASSERT_EQ(DriverOf(kSecond), "");

  // With nobody asking, the allocation is finished or undone, and never left half way.
  ASSERT_NO_FATAL_FAILURE(StartDaemon());
  EXPECT_TRUE(WaitUntil([&] {
    Json allocations = Ctl({"list"})["allocations"];
    return allocations.empty() ? DeviceSettings() == settings_at_start()
                               : allocations[0]["state"] == "ALLOCATION_STATE_READY";
  }));

  ASSERT_THAT(Ctl(kAllocate), Succeeds());
  EXPECT_THAT(board().ActivePartitions(), ElementsAre(3));
  EXPECT_EQ(testing::RunProgram(VmCommand({kFirst, kSecond})).out, "ready\n");
  EXPECT_EQ(Ctl({"release", "vm"})["quarantinedDevices"], Json::array());
}

TEST_F(Crash, AReleaseCutBetweenUnbindAndBindIsFinished) {
  ASSERT_THAT(Ctl(kAllocate), Succeeds());
  ASSERT_OK(SetProbeMode(ProbeMode::kWait));
  testing::Process caller(CtlCommand({"release", "vm"}));
  // The link is made before the driver is asked.
  ASSERT_TRUE(WaitUntil([] { return DriverOf(kFirst) == "nvidia"; }));
  caller.Signal(SIGKILL);
  KillDaemonAndHelpers();
  ASSERT_OK(SetProbeMode(ProbeMode::kRefuse));
  ASSERT_TRUE(WaitUntil(NoHelperIsLeft));
  ASSERT_EQ(DriverOf(kFirst), "");
  ASSERT_OK(SetProbeMode(ProbeMode::kAccept));

  ASSERT_NO_FATAL_FAILURE(StartDaemon());
  EXPECT_TRUE(WaitUntil([] { return Ctl({"list"})["allocations"] == Json::array(); }));
  EXPECT_EQ(Ctl({"status"})["host"]["gpus"]["free"], 8);
}

}  // namespace
}  // namespace gpupart::lab
