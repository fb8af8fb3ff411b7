// Faults that a guest reports through ReportHealth.

#include "gpupart/sim/health.h"
#include "health/watch_fixture.h"

namespace gpupart::testing {
namespace {

TEST_F(Watch, AGuestReportsOnlyForItsOwnGpus) {
  Start(SmallPcieHost());
  ASSERT_OK(client().Allocate("two", "gpus {addresses: ['10:00.0', '20:00.0']}"));
  ASSERT_OK(Take("one", "30"));
  EXPECT_THAT(Report("one", "gpu: 'GPU-one' xid: 79"), Fails(Reason::kUnknownDevice, "30:00.0"));
  EXPECT_THAT(Report("one", "gpu: '10:00.0' xid: 79"), Fails(Reason::kUnknownDevice, "30:00.0"));
  EXPECT_THAT(Report("two", "xid: 79"), Fails(Reason::kInvalidRequest, "give the UUID"));
  EXPECT_THAT(Report("none", "xid: 79"), Fails(Reason::kAllocationNotFound, ""));
  EXPECT_THAT(Report("", "xid: 79"), Fails(Reason::kInvalidRequest, "allocation_id"));
  EXPECT_THAT(Report("one", ""), Fails(Reason::kInvalidRequest, "xid is 0"));
  EXPECT_THAT(Report("one", "xid: 13 message: '" + std::string(5000, 'x') + "'"),
              Fails(Reason::kInvalidRequest, "at most 4096"));
  EXPECT_THAT(Advice(), IsEmpty());

  const v1::ReportHealthResponse counted = Report("one", "xid: 13").value();
  EXPECT_EQ(counted.address(), "0000:30:00.0");
  EXPECT_EQ(counted.health().state(), kUnknown);
  EXPECT_EQ(counted.health().errors(0).count(), 1);

  // No guest can ask for the host to be restarted.
  const std::string text = "\\n" + std::string(4000, 'x');
  const v1::DeviceHealth lost =
      Report("two", "gpu: 'GPU-two' xid: 79 message: '" + text + "'").value().health();
  EXPECT_EQ(lost.state(), kFaulty);
  EXPECT_EQ(lost.recommended_action(), "reset_device");
  EXPECT_THAT(lost.detail(),
              AllOf(HasSubstr(R"("\x0axxx)"), ::testing::SizeIs(::testing::Lt(500))));
  daemon_->Kill();
  Restart();
  EXPECT_TRUE(GetsConditions("two", "DEVICE_NEEDS_RESET"));
  EXPECT_THAT(Released("two"), ElementsAre("0000:20:00.0"));
}

TEST_F(Watch, AGuestThatFloodsIsSlowedButStillHeard) {
  Start(SmallPcieHost());
  ASSERT_OK(Take("vm", "10"));
  absl::Status status;
  for (int sent = 0; status.ok() && sent < 2000; ++sent) status = Report("vm", "xid: 200").status();
  EXPECT_THAT(status, Fails(Reason::kTooManyCalls, "10 a second"));
  EXPECT_EQ(Report("vm", "xid: 48").value().health().state(), kFaulty);
  EXPECT_THAT(Advice(), ElementsAre("DEVICE_WARNING watch", "DEVICE_FAULT reset_device",
                                    "QUARANTINED reset_device"));
}

TEST_F(Watch, TheOperatorCanDistrustGuests) {
  Start(SmallPcieHost(), R"("health": {"guest_limit": "watch"})");
  ASSERT_OK(Take("vm", "10"));
  EXPECT_EQ(Report("vm", "xid: 48").value().health().state(), kWarning);
  EXPECT_THAT(Released("vm"), IsEmpty());
  EXPECT_TRUE(Becomes("10", kHealthy));
}

}  // namespace
}  // namespace gpupart::testing
