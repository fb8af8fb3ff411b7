// Kills the daemon at, and then fails, every hardware operation of Allocate and Release. The
// operations are found by recording a run, so a new step needs only a scenario that has it.

#include <absl/strings/match.h>

#include <csignal>

#include "faults/points.h"
#include "gpupart/base/files.h"
#include "gpupart/sim/settings.h"
#include "gpupart/store/database.h"
#include "support/daemon_fixture.h"
#include "support/shortage.h"

namespace gpupart::testing {
namespace {

using sim::Effect;

constexpr char kRequest[] = "gpus {partition_id: 1} owner_uid: 1234";

enum class Call { kAllocate, kRelease };

struct Scenario {
  std::string name;
  std::string host;
  std::string request;
  // Its VM or container runs throughout, so any harm to it is a violation.
  std::string bystander;
  std::string config;
  // An operation that Allocate must be seen to make.
  std::string shows;
  std::string program = "bin/gpupartd";
};

void PrintTo(const Scenario& scenario, std::ostream* out) { *out << scenario.name; }

std::vector<Scenario> Scenarios() {
  const std::string other_half = "gpus {partition_id: 2}";
  const std::string first_gpu = "gpus {addresses: '10:00.0'}";
  const std::string mig = "mig {profile: '3g.40gb'}";
  const std::string vgpu =
      "vgpu {type: 'L40S-12Q' scheduler {policy: SCHEDULER_POLICY_EQUAL_SHARE}} owner_uid: 1234";
  const std::string with_nic = " nics {per_gpu: 1} network ";
  const std::string second_gpu = "gpus {addresses: '20:00.0'}";
  const std::string pkeys = R"("network": {"pkeys": {"first": 1, "last": 9}})";
  const std::string vfs = R"("nics": {"hand_out": "vfs"}, )";
  const std::string backed = "vgpu {type: 'H100-3-40C'}";
  return {
      {"hopper", SmallBoard("hopper"), kRequest, other_half, "", "activate"},

      // A container keeps its GPUs on their driver, so that nvidia-persistenced finds the others.
      {"warm", SmallBoard("hopper"), kRequest, other_half + " container: true",
       R"("vfio": {"warm_pool": true})", "activate"},
      {"restore", SmallPcieHost(), second_gpu, first_gpu,
       R"("hand_over": {"wanted": {"ecc": "on"}})", "lasting_mode"},
      {"container", SmallBoard("hopper"), "gpus {partition_id: 3} container: true",
       other_half + " container: true", "", "activate"},
      {"ampere", SmallBoard("ampere"), kRequest, other_half, "", "activate"},
      {"nic", SwitchedHost(), "gpus {addresses: '23:00.0'} nics {per_gpu: 1}",
       "gpus {addresses: '24:00.0'} nics {per_gpu: 1}", R"("nics": {"direct_translation": true})",
       "acs"},
      {"pkey", TwoPairs(kIb), second_gpu + with_nic + "{pkey: 2}",
       first_gpu + with_nic + "{pkey: 1} tenant: 'other'", pkeys, "pkey_join"},
      {"pkey_vf", TwoPairs(absl::StrCat(kIb, kTwoVfs)), second_gpu + with_nic + "{pkey: 2}",
       first_gpu + with_nic + "{pkey: 1} tenant: 'other'", vfs + pkeys, "vf_guid"},
      {"vlan_vf", TwoPairs(absl::StrCat(kRoce, kTwoVfs)), second_gpu + with_nic + "{vlan: 2}",
       first_gpu + with_nic + "{vlan: 1} tenant: 'other'",
       vfs + R"("network": {"vlans": {"first": 1, "last": 9}})", "vf_vlan"},
      {"first_mig", SmallBoard(), mig, other_half, "", "mig_mode"},
      {"second_mig", TwoGpus(kH100), mig, mig, "", "gi_create"},
      {"first_vgpu", TwoGpus(absl::StrCat(kL40s, "vgpu=vendor")), vgpu, first_gpu,
       R"("sharing": {"mixed_vgpu_sizes": true})", "mixed_sizes"},
      {"second_vgpu", TwoGpus(absl::StrCat(kL40s, "vgpu=mdev-vfs")), vgpu, vgpu, "", "mdev_create"},
      {"first_mig_vgpu", TwoGpus(absl::StrCat(kH100, "vgpu=vendor")), backed, first_gpu, "",
       "sriov_manage"},
      {"second_mig_vgpu", TwoGpus(absl::StrCat(kH100, "vgpu=vendor")), backed, backed, "",
       "vgpu_type"},
      {"fabric_vgpu", SmallVgpuBoard("mode=vgpu"), "vgpu {type: 'H100-20C'}",
       "vgpu {type: 'H100-20C'}", R"("fabric": {"mode": "vgpu"})", "activate"},
      {"plain_vf", TwoGpus("1200 1002:740f driver=amdgpu sriov=2 vf_device=74b5 "),
       "vgpu {type: 'VF'}", first_gpu, "", "sriov_numvfs"},
      {"toy", TwoGpus("1200 1002:740f driver=amdgpu sriov=2 vf_device=74b5 "), second_gpu,
       first_gpu, "", "sriov_autoprobe", "test-bin/gpupartd-with-toy"},
  };
}

class Sweep : public DaemonFixture,
              public ::testing::WithParamInterface<std::tuple<Scenario, Call>> {
 protected:
  void SetUp() override {
    Build(scenario().host, scenario().config);
    daemon_->SetProgram(scenario().program);
    Restart();
    ASSERT_NO_FATAL_FAILURE(StartBystander());
    ASSERT_OK(machine().RestartPersistenceDaemon());
    free_ = client().Host().gpus().free();
    Arrange();
    ASSERT_OK(Act());
    points_ = PointsOf(machine().TakeOperations());
    ASSERT_TRUE(Releasing() ? !points_.empty()
                            : std::ranges::any_of(points_, [](const Point& point) {
                                return point.operation.name == scenario().shows;
                              }));
    ASSERT_OK(client().Release("vm"));
  }

  static const Scenario& scenario() { return std::get<0>(GetParam()); }

  void StartBystander() {
    const absl::StatusOr<v1::Allocation> allocation =
        client().Allocate("bystander", scenario().bystander);
    ASSERT_OK(allocation);
    bystander_ = StartUsing(machine(), *allocation, "bystander").value();
  }

  // A GPU that has other slices can only be reset once they have gone.
  void LiftQuarantines() {
    const bool drain = scenario().request == scenario().bystander &&
                       client().Check("quarantine").result() != v1::CHECK_RESULT_PASS;
    if (drain) {
      bystander_.clear();
      ASSERT_OK(client().Release("bystander"));
    }
    ASSERT_THAT(ResetQuarantined(client()), IsEmpty());
    if (drain) StartBystander();
  }

  bool Releasing() const { return std::get<1>(GetParam()) == Call::kRelease; }

  void Arrange() {
    if (!absl::StrContains(scenario().config, "warm_pool")) {
      // Only a GPU that it holds has an operation to turn persistence off.
      ASSERT_OK(machine().RestartPersistenceDaemon());
    } else if (!Releasing()) {
      // A crash or a quarantine may have sent the GPUs back to their driver.
      ASSERT_OK(client().Allocate("vm", scenario().request));
      ASSERT_OK(client().Release("vm"));
    }
    if (Releasing()) {
      const absl::StatusOr<v1::Allocation> allocation = client().Allocate("vm", scenario().request);
      ASSERT_OK(allocation);
      ASSERT_OK(StartUsing(machine(), *allocation, absl::StrCat("tenant", ++tenants_)));
    }
    if (scenario().name == "restore") {
      ASSERT_OK(sim::ChangeSetting(machine(), Pci("20"), "ecc", "off"));
    }
    machine().TakeOperations();
  }

  absl::Status Act() {
    return Releasing() ? client().Release("vm").status()
                       : client().Allocate("vm", scenario().request).status();
  }

  void Arm(const Point& point, Effect effect) {
    ASSERT_OK(machine().AddFault(
        {point.operation, effect, point.occurrence, 1, 0, daemon_->process().pid()}));
  }

  void CrashAt(const Point& point, Effect effect) {
    Arrange();
    Arm(point, effect);
    ASSERT_TRUE(absl::IsUnknown(Act()));
    ASSERT_EQ(daemon_->process().Wait(), 128 + SIGKILL);
    machine().TakeOperations();
  }

  // Neither call was acknowledged, and both end with the allocation gone and nothing quarantined.
  void ExpectRecovery() {
    ASSERT_TRUE(Settles());
    ASSERT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
    ASSERT_EQ(client().List().size(), 1);
    ASSERT_TRUE(Eventually([&] { return client().Host().gpus().free() == free_; }));
    ASSERT_EQ(client().Check("quarantine").result(), v1::CHECK_RESULT_PASS);
    if (scenario().name == "restore" && Releasing())
      ASSERT_EQ(sim::ReadSetting(machine(), Pci("20"), "ecc").value(), "on");
    if (scenario().name == "toy") {
      ASSERT_EQ(ReadAttribute(machine().root() +
                              "/sys/bus/pci/devices/0000:20:00.0/sriov_drivers_autoprobe"),
                "1");
    }
  }

  // Returns whether the recovery came to that point; parallel work makes it vary a little.
  bool CrashAgainInRecovery(const Point& point, Effect effect) {
    daemon_->Launch();
    daemon_->process().Signal(SIGSTOP);
    Arm(point, effect);
    daemon_->process().Signal(SIGCONT);
    EXPECT_TRUE(Eventually([&] {
      return !daemon_->process().Running() ||
             ReasonOf(client().Get("vm").status()) == Reason::kAllocationNotFound;
    }));
    EXPECT_OK(machine().ClearFaults());
    if (daemon_->process().Running()) return false;
    daemon_->Start();
    return true;
  }

  std::vector<Point> points_;
  std::vector<UniqueFd> bystander_;
  int tenants_ = 0;
  uint32_t free_ = 0;
};

// With GPUPART_FULL_SWEEP set, each crash is followed by one at every point of its recovery, rather
// than at one that moves along from crash to crash.
TEST_P(Sweep, KilledBeforeAndAfterEveryOperationAndAgainInRecovery) {
  const bool full = getenv("GPUPART_FULL_SWEEP") != nullptr;
  size_t crashes = 0;
  size_t second_crashes = 0;
  for (const Point& point : points_) {
    for (const Effect effect : {Effect::kKillBefore, Effect::kKillAfter}) {
      SCOPED_TRACE(
          absl::StrCat(effect == Effect::kKillBefore ? "before " : "after ", point.Name()));
      ASSERT_NO_FATAL_FAILURE(CrashAt(point, effect));
      daemon_->Start();
      ASSERT_NO_FATAL_FAILURE(ExpectRecovery());
      const std::vector<Point> recovery = PointsOf(machine().TakeOperations());
      ++crashes;
      for (size_t index = 0; index < recovery.size() * 2; ++index) {
        if (!full && index != crashes * 7 % (recovery.size() * 2)) continue;
        SCOPED_TRACE("then at " + recovery[index / 2].Name());
        ASSERT_NO_FATAL_FAILURE(CrashAt(point, effect));
        second_crashes += CrashAgainInRecovery(
            recovery[index / 2], index % 2 == 0 ? Effect::kKillBefore : Effect::kKillAfter);
        ASSERT_NO_FATAL_FAILURE(ExpectRecovery());
      }
    }
  }
  std::cout << points_.size() << " operations, " << crashes << " crash points, " << second_crashes
            << " more crashes in recovery\n";
  EXPECT_GT(second_crashes, crashes / 3);
}

TEST_P(Sweep, EachOperationFailsInTurn) {
  int noticed = 0;
  for (const Point& point : points_) {
    for (const Effect effect : {Effect::kFail, Effect::kFailAfter, Effect::kIgnore}) {
      // Nothing can tell a reset that lies from one that worked.
      if (effect == Effect::kIgnore && point.operation.name == "reset") continue;
      SCOPED_TRACE(absl::StrCat("effect ", static_cast<int>(effect), " on ", point.Name()));
      ASSERT_NO_FATAL_FAILURE(Arrange());
      const int quarantines = client().CountEvents("QUARANTINED");
      Arm(point, effect);
      const absl::Status status = Act();
      ASSERT_FALSE(absl::IsUnknown(status)) << status;
      if (Releasing()) ASSERT_OK(status);
      ASSERT_TRUE(Settles());
      ASSERT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
      ASSERT_EQ(client().Get("vm").ok(), status.ok() && !Releasing());
      noticed += !status.ok() || client().CountEvents("QUARANTINED") > quarantines;

      ASSERT_OK(machine().ClearFaults());
      ASSERT_OK(client().Release("vm"));
      ASSERT_NO_FATAL_FAILURE(LiftQuarantines());
      ASSERT_NO_FATAL_FAILURE(ExpectRecovery());
    }
  }
  EXPECT_GE(noticed, points_.size());
}

// Whatever the daemon then reads looks absent, which must lose, free and quarantine nothing.
TEST_P(Sweep, RunsOutOfDescriptorsAfterEachOperation) {
  for (const Point& point : points_) {
    SCOPED_TRACE(point.Name());
    ASSERT_NO_FATAL_FAILURE(Arrange());
    Arm(point, Effect::kHang);
    auto call = InBackground([&] { return Act(); });
    ptrdiff_t reached = 0;
    ASSERT_TRUE(Eventually([&] {
      reached += std::ranges::count(machine().TakeOperations(), point.operation);
      return reached > point.occurrence;
    }));
    {
      const Shortage shortage(daemon_->process().pid(), RLIMIT_NOFILE, 3);
      ASSERT_OK(machine().ClearFaults());
      call.wait_for(std::chrono::milliseconds(100));
    }
    call.wait();
    ASSERT_OK(client().Release("vm"));
    ASSERT_NO_FATAL_FAILURE(ExpectRecovery());
  }
}

INSTANTIATE_TEST_SUITE_P(All, Sweep,
                         ::testing::Combine(::testing::ValuesIn(Scenarios()),
                                            ::testing::Values(Call::kAllocate, Call::kRelease)),
                         [](const auto& test) {
                           return absl::StrCat(std::get<0>(test.param).name,
                                               std::get<1>(test.param) == Call::kRelease
                                                   ? "_release"
                                                   : "_allocate");
                         });

using SweepCheck = DaemonFixture;

// Leaves the state that a daemon would if it touched the hardware before storing its intent.
TEST_F(SweepCheck, TheInvariantsCatchABrokenWriteAheadOrder) {
  Start(SmallBoard());
  ASSERT_OK(machine().AddFault({.operation = {"activate"},
                                .effect = Effect::kKillAfter,
                                .victim = daemon_->process().pid()}));
  ASSERT_FALSE(client().Allocate("vm", kRequest).ok());
  daemon_->process().Wait();
  ASSERT_OK(Database::Open(daemon_->state_dir() + "/state.db")->Run("DELETE FROM records"));
  Restart();
  ASSERT_TRUE(Settles());
  const std::vector<std::string> broken = BrokenInvariants(client(), machine());
  EXPECT_THAT(broken, ::testing::Contains("leak: partition 1 is active"));
  EXPECT_THAT(broken, ::testing::Contains(HasSubstr("leak: 0000:40:00.0 has no owner")));
}

}  // namespace
}  // namespace gpupart::testing
