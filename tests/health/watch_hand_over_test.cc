// Faults that are found as a GPU goes to a tenant, comes back, or waits in the warm pool.

#include "gpupart/sim/health.h"
#include "health/watch_fixture.h"

namespace gpupart::testing {
namespace {

// The monitor is too slow to find these first.
TEST_F(Watch, TheCheckBetweenTenantsFindsWhatTheHostCouldNotSee) {
  Start(LinkedGpus(), R"("monitor_interval_seconds": 60)");
  ASSERT_TRUE(Becomes("10", kHealthy));
  ASSERT_OK(client().Allocate("vm", 2));
  ASSERT_OK(sim::SetRowRemap(machine(), Pci("10"), sim::RowRemap::kFailed));
  ASSERT_OK(sim::SetLinkWidth(machine(), Pci("20"), 8));
  EXPECT_THAT(Released("vm"), ElementsAre("0000:10:00.0", "0000:20:00.0"));
  EXPECT_TRUE(Becomes("10", kFaulty, "inspect_hardware"));
  EXPECT_THAT(Reset("10"), Fails(Reason::kHardwareFailed, "could not be remapped"));

  ASSERT_OK(sim::SetRowRemap(machine(), Pci("10"), sim::RowRemap::kNone));
  ASSERT_OK(Reset("10"));
  ASSERT_OK(Take("vm", "10"));
  Aer("10", AerSeverity::kNonFatal);
  EXPECT_THAT(Released("vm"), ElementsAre("0000:10:00.0"));
}

TEST_F(Watch, AGpuWhoseRemapFailedWhileItWasIdleReachesNoTenant) {
  Start(SmallPcieHost());
  ASSERT_OK(sim::SetRowRemap(machine(), Pci("10"), sim::RowRemap::kFailed));
  EXPECT_THAT(Take("vm", "10"), Fails(Reason::kHardwareFailed, "could not be remapped"));
  EXPECT_TRUE(Becomes("10", kFaulty, "inspect_hardware"));
  EXPECT_THAT(Advice(), ElementsAre("QUARANTINED inspect_hardware"));
}

TEST_F(Watch, AWarmGpuIsLookedAtAsItIsHandedOut) {
  Start(LinkedGpus(), R"("vfio": {"warm_pool": true}, "monitor_interval_seconds": 60)");
  ASSERT_OK(Take("vm", "10"));
  ASSERT_THAT(Released("vm"), IsEmpty());
  Aer("10", AerSeverity::kFatal);
  EXPECT_THAT(Take("vm", "10"), Fails(Reason::kHardwareFailed, "fatal AER"));
  EXPECT_TRUE(IsQuarantined("10"));
}

TEST_F(Watch, AGpuInTheWarmPoolIsUnknownAndCanStillBeQuarantined) {
  Start(LinkedGpus(), R"("vfio": {"warm_pool": true})");
  ASSERT_OK(client().Allocate("vm", 2));
  ASSERT_OK(Report("vm", "gpu: '10:00.0' xid: 48"));
  EXPECT_THAT(Released("vm"), ElementsAre("0000:10:00.0"));
  EXPECT_TRUE(Becomes("20", kUnknown));
  Aer("20", AerSeverity::kFatal);
  ASSERT_TRUE(IsQuarantined("20"));
  EXPECT_THAT(client().Allocate("vm", 1), Fails(Reason::kNoCapacity, ""));
  for (const char* gpu : {"10", "20"}) EXPECT_OK(Reset(gpu));
  EXPECT_OK(client().Allocate("vm", 2));
}

}  // namespace
}  // namespace gpupart::testing
