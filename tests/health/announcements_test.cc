// What the daemon learns from the kernel's announcements alone: it makes no pass in these tests.

#include <fcntl.h>
#include <sys/file.h>

#include <thread>

#include "gpupart/base/files.h"
#include "health/watch_fixture.h"

namespace gpupart::testing {
namespace {

class Announced : public Watch {
 protected:
  void SetUp() override { Start(SmallBoard(), R"("monitor_interval_seconds": 3600)"); }

  absl::Status DryRun() {
    // Dry runs that follow each other closely share one look.
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return client().Allocate("vm", "gpus {addresses: '10:00.0'} validate_only: true").status();
  }
};

TEST_F(Announced, AnXidQuarantinesItsGpu) {
  Xid("10", 48);
  EXPECT_TRUE(IsQuarantined("10"));
  Xid("30", 48);
  EXPECT_TRUE(IsQuarantined("30"));
}

TEST_F(Announced, ADryRunSeesAHolderComeAndGo) {
  ASSERT_OK(DryRun());
  {
    const auto user = machine().OpenOnHost(Pci("10"));
    EXPECT_THAT(DryRun(), Fails(Reason::kDeviceHeld, "/dev/nvidia0"));
  }
  ASSERT_OK(DryRun());
  {
    const UniqueFd by_hand = OpenFile(machine().root() + "/dev/nvidia0", O_RDONLY).value();
    ASSERT_EQ(flock(by_hand.get(), LOCK_EX), 0);
    EXPECT_THAT(DryRun(), Fails(Reason::kDeviceHeld, "/dev/nvidia0"));
  }
  EXPECT_OK(DryRun());
}

TEST_F(Announced, ADryRunSeesWhatSomeoneElseHasJustDone) {
  ASSERT_OK(DryRun());
  ASSERT_OK(machine().SetPartitionActive(2, true));
  EXPECT_THAT(DryRun().message(), HasSubstr("someone else activated"));
  ASSERT_OK(machine().SetPartitionActive(2, false));
  ASSERT_OK(DryRun());
  ASSERT_OK(machine().Rebind(Pci("10"), "vfio-pci"));
  EXPECT_EQ(client().Device("10").driver(), "vfio-pci");
  EXPECT_THAT(DryRun().message(), HasSubstr("on vfio-pci"));
  ASSERT_OK(sim::SetDeviceUnplugged(machine(), Pci("10"), true));
  EXPECT_THAT(DryRun(), Fails(Reason::kUnknownDevice, "10:00.0"));
}

// With this latency, one start of NVML after a GPU has lost its persistence mode would never end.
TEST_F(Announced, AnAllocationOpensNoGpuThatItHasJustClosed) {
  ASSERT_OK(machine().SetLatency(sim::kColdOpen, 3'600'000));
  EXPECT_OK(client().Allocate("vm", 4));
}

}  // namespace
}  // namespace gpupart::testing
