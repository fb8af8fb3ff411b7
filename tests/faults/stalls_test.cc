// One device that hangs must hold up no other. The time limits here are ten minutes or their
// defaults, and the hang outlasts each test, so a call that had to wait for it would fail.

#include "gpupart/api/server.h"
#include "gpupart/base/parallel.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

using std::chrono::milliseconds;

class Stall : public DaemonFixture {
 protected:
  static constexpr char kPatient[] =
      R"("timeouts": {"device_seconds": 600, "fabric_seconds": 600})";

  Client hurried() const { return client().WithDeadline(std::chrono::seconds(45)); }
  void Hang(const std::string& operation, const std::string& gpu) {
    Inject(operation, gpu, sim::Effect::kHang, -1);
  }
};

TEST_F(Stall, NvmlHangingOnOneGpuAtTheFirstStartLeavesTheOthersUsable) {
  Build(SmallPcieHost());
  Hang("nvml_query", "10");
  daemon_->Start();
  const absl::StatusOr<v1::Allocation> named =
      hurried().Allocate("named", "gpus {addresses: '20:00.0'}");
  ASSERT_OK(named);
  const absl::StatusOr<v1::Allocation> any = hurried().Allocate("any", 1);
  ASSERT_OK(any);
  EXPECT_NE(GpusOf(*any), Pcis("10"));
  EXPECT_OK(hurried().Release("named"));
}

TEST_F(Stall, NvmlHangingOnOneGpuAfterARebootLetsTheOtherAllocationsComeBack) {
  Start(SmallPcieHost());
  ASSERT_OK(client().Allocate("vm", "gpus {addresses: '20:00.0'}"));
  ASSERT_EQ(daemon_->Stop(), 0);
  ASSERT_OK(machine().Reboot());
  Hang("nvml_query", "10");
  daemon_->Start();
  EXPECT_OK(hurried().Allocate("vm", "gpus {addresses: '20:00.0'}"));
  EXPECT_EQ(machine().Driver(Pci("20")), "vfio-pci");
}

TEST_F(Stall, AHungLookAtASlicedGpuLetsATtlElsewhereEnd) {
  Start(TwoGpus(kH100), kPatient);
  const absl::StatusOr<v1::Allocation> slice =
      client().Allocate("slice", "mig {profile: '3g.40gb'}");
  ASSERT_OK(slice);
  ASSERT_OK(client().Allocate("vm", "gpus {count: 1} ttl {seconds: 3}"));
  ASSERT_OK(machine().AddFault(
      {{"nvml_query", GpusOf(*slice).at(0).ToString()}, sim::Effect::kHang, 0, -1}));
  ASSERT_TRUE(Eventually([&] { return !daemon_->HelpersIdle(); }));
  EXPECT_TRUE(
      Eventually([&] { return client().CountEvents("EXPIRED") == 1; }, std::chrono::seconds(45)));
  EXPECT_OK(hurried().Allocate("next", 1));
}

TEST_F(Stall, RetriesOfOneHungReleaseShareItsWork) {
  Start(SmallPcieHost(), kPatient);
  ASSERT_OK(client().Allocate("hung", "gpus {addresses: '10:00.0'}"));
  ASSERT_OK(client().Allocate("other", 1));
  Hang("reset", "10");
  machine().TakeOperations();
  auto first = InBackground([&] { return client().Release("hung"); });
  ASSERT_TRUE(Reaches("reset"));
  InParallel(8, [&](size_t) {
    for (int retry = 0; retry <= kMaxReleases / 8; ++retry) {
      EXPECT_NE(ReasonOf(client().WithDeadline(milliseconds(60)).Release("hung").status()),
                Reason::kTooManyCalls);
    }
  });
  EXPECT_OK(hurried().Release("other"));
  EXPECT_OK(hurried().Allocate("next", 1));
  auto last = InBackground([&] { return client().Release("hung"); });
  ASSERT_OK(machine().ClearFaults());
  EXPECT_OK(first.get());
  EXPECT_OK(last.get());
  EXPECT_EQ(client().CountEvents("RELEASING"), 2);
}

TEST_F(Stall, AnOperatorGetsThroughWhileEveryPlaceForAllocationsIsTaken) {
  Start(SmallPcieHost(), kPatient);
  ASSERT_OK(client().Allocate("other", "gpus {addresses: '20:00.0'}"));
  Hang("unbind", "10");
  std::vector<std::future<absl::Status>> calls;
  calls.reserve(kMaxSlowCalls);
  for (int call = 0; call < kMaxSlowCalls; ++call) {
    calls.push_back(InBackground([&] {
      absl::Status status;
      do {
        status = client().Allocate("hung", "gpus {addresses: '10:00.0'}").status();
      } while (ReasonOf(status) == Reason::kTooManyCalls);
      return status;
    }));
  }
  EXPECT_TRUE(Eventually([&] {
    return ReasonOf(hurried().Allocate("full", "gpus {count: 1} validate_only: true").status()) ==
           Reason::kTooManyCalls;
  }));
  EXPECT_OK(hurried().Call("CheckHost", ""));
  EXPECT_OK(hurried().Call("Cordon", "host: true"));
  EXPECT_OK(hurried().Release("other"));
  ASSERT_OK(machine().ClearFaults());
  for (auto& call : calls) EXPECT_OK(call.get());
}

TEST_F(Stall, AHungResetLetsAnotherGpuBeAllocatedAndExpire) {
  Start(TwoGpus(kH100), kPatient);
  ASSERT_OK(client().Allocate("hung", "gpus {addresses: '10:00.0'}"));
  Hang("reset", "10");
  auto release = InBackground([&] { return client().Release("hung"); });
  ASSERT_OK(hurried().Allocate("vm", "gpus {addresses: '20:00.0'} ttl {seconds: 1}"));
  EXPECT_TRUE(
      Eventually([&] { return client().CountEvents("EXPIRED") == 1; }, std::chrono::seconds(45)));
  ASSERT_OK(machine().ClearFaults());
  EXPECT_OK(release.get());
}

}  // namespace
}  // namespace gpupart::testing
