// Kills the daemon at, and then fails, every hardware operation of Resize.

#include <csignal>

#include "faults/points.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

struct ResizeScenario {
  std::string name;
  std::string host;
  std::string config;
  std::string request;
  // Its VM or container runs throughout. nvidia-persistenced finds the GPUs that come back only if
  // some have stayed on their driver.
  std::string bystander;
  int to = 0;
};

void PrintTo(const ResizeScenario& scenario, std::ostream* out) { *out << scenario.name; }

class ResizeSweep : public DaemonFixture, public ::testing::WithParamInterface<ResizeScenario> {
 protected:
  void SetUp() override {
    Start(GetParam().host, GetParam().config);
    if (!GetParam().bystander.empty()) {
      bystander_ =
          StartUsing(machine(), client().Allocate("bystander", GetParam().bystander).value(),
                     "bystander")
              .value();
    }
    ASSERT_NO_FATAL_FAILURE(Arrange());
    ASSERT_OK(Act());
    points_ = PointsOf(machine().TakeOperations());
    ASSERT_GT(points_.size(), 10);
    ASSERT_OK(client().Release("vm"));
  }

  void Arrange() {
    // Only a GPU that it holds has an operation to turn persistence off.
    ASSERT_OK(machine().RestartPersistenceDaemon());
    before_ =
        client().Allocate("vm", GetParam().request + " labels {key: 'order' value: '17'}").value();
    ASSERT_OK(StartUsing(machine(), before_, absl::StrCat("tenant", ++tenants_)));
    machine().TakeOperations();
  }

  absl::Status Act() {
    return client().Call("Resize",
                         absl::StrCat("allocation_id: 'vm' gpus {count: ", GetParam().to, "}"));
  }

  void Arm(const Point& point, sim::Effect effect) {
    ASSERT_OK(machine().AddFault(
        {point.operation, effect, point.occurrence, 1, 0, daemon_->process().pid()}));
  }

  void ExpectWhole(bool resized) {
    ASSERT_TRUE(Settles());
    ASSERT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
    const v1::Allocation now = client().Get("vm").value();
    ASSERT_EQ(now.labels().at("order"), "17");
    ASSERT_EQ(now.network().pkey(), before_.network().pkey());
    if (resized) ASSERT_EQ(GpusOf(now).size(), GetParam().to);
    if (!resized) ASSERT_EQ(GpusOf(now), GpusOf(before_));
    ASSERT_OK(StartUsing(machine(), now, absl::StrCat("tenant", tenants_)));
  }

  std::vector<Point> points_;
  std::vector<UniqueFd> bystander_;
  v1::Allocation before_;
  int tenants_ = 0;
};

TEST_P(ResizeSweep, KilledBeforeAndAfterEveryOperationItKeepsWhatItHad) {
  for (const Point& point : points_) {
    for (const sim::Effect effect : {sim::Effect::kKillBefore, sim::Effect::kKillAfter}) {
      SCOPED_TRACE(absl::StrCat("effect ", static_cast<int>(effect), " on ", point.Name()));
      ASSERT_NO_FATAL_FAILURE(Arrange());
      Arm(point, effect);
      ASSERT_TRUE(absl::IsUnknown(Act()));
      ASSERT_EQ(daemon_->process().Wait(), 128 + SIGKILL);
      daemon_->Start();
      // A caller may repeat the call at once, or never.
      const bool repeats = tenants_ % 3 == 0;
      if (repeats) ASSERT_OK(Act());
      ASSERT_NO_FATAL_FAILURE(ExpectWhole(repeats));
      ASSERT_EQ(client().Check("quarantine").result(), v1::CHECK_RESULT_PASS);
      ASSERT_OK(client().Release("vm"));
    }
  }
  std::cout << points_.size() << " operations, " << 2 * points_.size() << " crash points\n";
}

TEST_P(ResizeSweep, EachOperationFailsInTurn) {
  size_t noticed = 0;
  for (const Point& point : points_) {
    SCOPED_TRACE(point.Name());
    ASSERT_NO_FATAL_FAILURE(Arrange());
    const int quarantines = client().CountEvents("QUARANTINED");
    Arm(point, sim::Effect::kFail);
    const absl::Status status = Act();
    ASSERT_FALSE(absl::IsUnknown(status)) << status;
    noticed += !status.ok() || client().CountEvents("QUARANTINED") > quarantines;
    ASSERT_OK(machine().ClearFaults());
    // One of its own devices may be the one that broke. It waits for that, or for a repair.
    if (client().Get("vm")->state() != v1::ALLOCATION_STATE_READY) {
      ASSERT_FALSE(status.ok());
      ASSERT_EQ(GpusOf(client().Get("vm").value()), GpusOf(before_));
    } else {
      ASSERT_NO_FATAL_FAILURE(ExpectWhole(status.ok()));
    }
    ASSERT_OK(client().Release("vm"));
    ASSERT_TRUE(Settles());
    ASSERT_THAT(ResetQuarantined(client()), IsEmpty());
    ASSERT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
  }
  EXPECT_GT(noticed, points_.size() / 2);
}

INSTANTIATE_TEST_SUITE_P(
    All, ResizeSweep,
    ::testing::Values(ResizeScenario{"grow", SmallBoard(), "",
                                     "gpus {partition_id: 3} owner_uid: 1234",
                                     "gpus {partition_id: 2}", 2},
                      ResizeScenario{"shrink", SmallBoard(), "", "gpus {partition_id: 1}",
                                     "gpus {partition_id: 2} container: true", 1},
                      ResizeScenario{"pkey", TwoPairs(kIb),
                                     R"("network": {"pkeys": {"first": 1, "last": 9}})",
                                     "gpus {count: 1} nics {per_gpu: 1} network {pkey: 2}", "", 2}),
    [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace gpupart::testing
