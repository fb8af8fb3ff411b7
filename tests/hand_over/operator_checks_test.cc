// The programs of hand_over.checks.

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <filesystem>

#include "gpupart/base/files.h"
#include "hand_over/fixture.h"

namespace gpupart::testing {
namespace {

class OperatorCheck : public HandOverFixture {
 protected:
  // The program logs its arguments, waits while the file "wait" exists, and then runs `ending`.
  void StartWith(const std::string& keys, const std::string& ending = "",
                 const std::string& section = "", const std::string& config = "") {
    const std::string program = dir_.Write(
        "check",
        absl::StrCat(
            "#!/bin/sh\ncd ", dir_.path(),
            "\necho \"$*\" >> runs\necho $$ > pid\nwhile [ -e wait ]; do sleep 0.01; done\n",
            ending, "\n"));
    std::filesystem::permissions(program, std::filesystem::perms::owner_all);
    Start(host_, absl::StrCat(config, R"("hand_over": {)", section,
                              R"("checks": [{"name": "diag", )", keys, R"( "command": [")", program,
                              R"json(", "{address}", "id={uuid};$(x)"]}]})json"));
  }

  std::vector<std::string> Runs() const {
    return absl::StrSplit(ReadFile(dir_ / "runs").value_or(""), '\n', absl::SkipEmpty());
  }
  [[nodiscard]] bool HasRun(size_t times) const {
    return Eventually([&] { return Runs().size() >= times; });
  }
  void Block(bool blocked) {
    blocked ? void(dir_.Write("wait", "")) : void(std::filesystem::remove(dir_ / "wait"));
  }

  void Cycle() {
    ASSERT_OK(client().Allocate("vm", kFirstGpu));
    ASSERT_OK(client().Release("vm"));
  }

  TempDir dir_;
  std::string host_ = SmallPcieHost();
};

TEST_F(OperatorCheck, RunsAfterEachTenantWithTheDevicesIdentityAndNoShell) {
  StartWith("", "echo $GPUPART_DEVICE_SERIAL > serial");
  ASSERT_OK(client().Allocate("vm", kFirstGpu));
  EXPECT_THAT(Runs(), IsEmpty());
  ASSERT_OK(client().Release("vm"));
  ASSERT_TRUE(Becomes(v1::DEVICE_STATE_FREE));
  EXPECT_THAT(Runs(), ElementsAre("0000:10:00.0 id=GPU-one;$(x)"));
  EXPECT_EQ(ReadAttribute(dir_ / "serial"), "00-00-00-00-00-00-00-01");
  EXPECT_THAT(Lines(ReceiptOf("vm").after()), Contains(HasSubstr("check diag PASSED")));
  ASSERT_OK(client().Allocate("next", kFirstGpu));
  EXPECT_THAT(Lines(ReceiptOf("next").before()), Contains(HasSubstr("check diag PASSED")));
  EXPECT_EQ(Runs().size(), 1);
}

TEST_F(OperatorCheck, AFailureQuarantinesWithTheEndOfTheOutput) {
  StartWith("", "[ -e mended ] && exit; yes | head -c 5000000; echo bad memory; exit 3");
  Cycle();
  ASSERT_TRUE(Becomes(v1::DEVICE_STATE_QUARANTINED));
  const std::string detail = client().Device("10").state_detail();
  EXPECT_THAT(detail, AllOf(HasSubstr("failed the check \"diag\", which exited with 3"),
                            HasSubstr("bad memory")));
  EXPECT_LT(detail.size(), 1000);
  EXPECT_THAT(Lines(ReceiptOf("vm").after()), Contains("check diag FAILED exited with 3"));
  EXPECT_THAT(client().Call("ResetDevice", "address: '10:00.0'"),
              Fails(Reason::kHardwareFailed, "diag"));
  dir_.Write("mended", "");
  EXPECT_OK(client().Call("ResetDevice", "address: '10:00.0'"));
  EXPECT_EQ(client().Device("10").state(), v1::DEVICE_STATE_FREE);
}

TEST_F(OperatorCheck, ATimeoutKillsItAndQuarantines) {
  Block(true);
  StartWith(R"("timeout_seconds": 0.3,)");
  Cycle();
  ASSERT_TRUE(Becomes(v1::DEVICE_STATE_QUARANTINED));
  EXPECT_THAT(client().Device("10").state_detail(), HasSubstr("did not end within 0.3 s"));
  EXPECT_FALSE(PathExists("/proc/" + ReadAttribute(dir_ / "pid").value()));
}

TEST_F(OperatorCheck, ALongOneIsVisibleAndIsRunAgainAfterACrashAndAReboot) {
  Block(true);
  StartWith("", "", "", absl::StrCat(kWarmPool, ", "));
  ASSERT_OK(client().Allocate("vm", kFirstGpu));
  const v1::ReleaseResponse released = client().Release("vm").value();
  EXPECT_THAT(released.quarantined_devices(), IsEmpty());
  EXPECT_EQ(released.cleaning_devices().at(0).state(), v1::DEVICE_STATE_CLEANING);
  EXPECT_EQ(client().Host().gpus().cleaning(), 1);
  EXPECT_EQ(client().Check("quarantine").result(), v1::CHECK_RESULT_PASS);
  EXPECT_THAT(client().Allocate("next", kFirstGpu),
              Fails(Reason::kDeviceUnavailable, "being cleaned"));

  // The other GPUs are being warmed, and may be checked too.
  const auto runs = [&] { return std::ranges::count(Runs(), "0000:10:00.0 id=GPU-one;$(x)"); };
  ASSERT_TRUE(Eventually([&] { return runs() >= 1; }));
  daemon_->Kill();
  Restart();
  ASSERT_TRUE(Eventually([&] { return runs() >= 2; }));
  EXPECT_THAT(client().Call("AcceptBaseline", "address: '10:00.0'"),
              Fails(Reason::kDeviceUnavailable, "has not been compared"));
  ASSERT_EQ(daemon_->Stop(), 0);
  const auto before_reboot = runs();
  daemon_->Reboot();
  ASSERT_TRUE(Eventually([&] { return runs() > before_reboot; }));
  EXPECT_EQ(client().CountEvents("QUARANTINED"), 0);
  EXPECT_THAT(Lines(ReceiptOf("vm").after()), Contains(HasSubstr("restart NOT_VERIFIED")));
  EXPECT_EQ(client().Device("10").state(), v1::DEVICE_STATE_CLEANING);
  Block(false);
  EXPECT_TRUE(Becomes(v1::DEVICE_STATE_FREE));
}

TEST_F(OperatorCheck, ALongOneDoesNotHoldUpTheDaemonsExit) {
  Block(true);
  StartWith(R"("when": ["intake"],)");
  ASSERT_TRUE(HasRun(3));
  EXPECT_EQ(daemon_->Stop(), 0);
  Restart();
  ASSERT_TRUE(HasRun(6));
  Block(false);
  EXPECT_TRUE(Eventually([&] { return client().Host().gpus().free() == 3; }));
}

TEST_F(OperatorCheck, IntakeIsOnceForEachPartAndRepairIsAtEachReset) {
  StartWith(R"("when": ["intake", "repair"],)");
  ASSERT_TRUE(HasRun(3));
  ASSERT_TRUE(Eventually([&] { return client().Host().gpus().free() == 3; }));
  Cycle();
  daemon_->Reboot(Edited(SmallPcieHost(), "03 uuid=GPU-three", "04 uuid=GPU-four"));
  ASSERT_TRUE(HasRun(4));
  ASSERT_OK(client().Call("ResetDevice", "address: '20:00.0'"));
  const std::vector<std::string> runs = Runs();
  EXPECT_THAT(std::vector(runs.begin() + 3, runs.end()),
              ElementsAre(HasSubstr("0000:30:00.0"), HasSubstr("GPU-two")));
}

TEST_F(OperatorCheck, OneCanAskForTheDeviceOnVfio) {
  Block(true);
  host_ = TwoGpus(kHopperCard);
  StartWith(R"("on_vfio": true,)");
  Cycle();
  ASSERT_TRUE(HasRun(1));
  EXPECT_EQ(machine().Driver(Pci("10")), "vfio-pci");
  daemon_->Kill();
  Restart();
  ASSERT_TRUE(HasRun(2));
  Block(false);
  ASSERT_TRUE(Becomes(v1::DEVICE_STATE_FREE));
  EXPECT_THAT(machine().DifferencesFromBoot(), IsEmpty());
}

TEST_F(OperatorCheck, AnIdleOneGivesWayToAnAllocation) {
  Block(true);
  StartWith(R"("when": ["idle"],)", "", R"("idle_check_hours": 0.0001, )");
  ASSERT_TRUE(HasRun(1));
  EXPECT_THAT(client().Device("10").state_detail(), HasSubstr("idle check"));
  ASSERT_OK(client().Allocate("vm", 3));
  EXPECT_FALSE(PathExists("/proc/" + ReadAttribute(dir_ / "pid").value()));
  EXPECT_EQ(client().CountEvents("QUARANTINED"), 0);
}

TEST_F(OperatorCheck, AnIdleOneThatFailsQuarantinesOnlyItsDevice) {
  StartWith(R"("when": ["idle"],)", "[ $1 != 0000:20:00.0 ]", R"("idle_check_hours": 0.0001, )");
  ASSERT_TRUE(Becomes(v1::DEVICE_STATE_QUARANTINED, "20"));
  EXPECT_TRUE(
      Eventually([&] { return absl::StrContains(HistoryOf("GPU-three").back(), "CHECK_PASSED"); }));
  EXPECT_EQ(client().Host().gpus().quarantined(), 1);
  EXPECT_THAT(client().Call("ResetDevice", "address: '20:00.0'"),
              Fails(Reason::kHardwareFailed, "diag"));
}

TEST_F(OperatorCheck, AnAllocationThatIsRolledBackOwesNone) {
  StartWith("");
  Inject("reset", "20", sim::Effect::kFail);
  ASSERT_FALSE(client().Allocate("failed", 3).ok());
  ASSERT_OK(client().Allocate("vm", kFirstGpu));
  EXPECT_THAT(Runs(), IsEmpty());
}

TEST_F(OperatorCheck, ASlicedGpuIsCheckedOnceItsLastSliceHasGone) {
  host_ = TwoGpus(kH100);
  StartWith("");
  for (const char* id : {"a", "b", "c", "d"})
    ASSERT_OK(client().Allocate(id, "mig {profile: '1g.10gb'}"));
  ASSERT_OK(client().Release("a"));
  EXPECT_THAT(Runs(), IsEmpty());
  std::vector<std::future<v1::ReleaseResponse>> releases;
  for (const char* id : {"b", "c", "d"})
    releases.push_back(InBackground([this, id] { return client().Release(id).value(); }));
  for (auto& release : releases) EXPECT_THAT(release.get().quarantined_devices(), IsEmpty());
  ASSERT_TRUE(Eventually([&] { return client().Host().gpus().free() == 2; }));
  EXPECT_THAT(Runs(), Not(IsEmpty()));
  EXPECT_THAT(machine().DifferencesFromBoot(), IsEmpty());
}

TEST_F(OperatorCheck, AProgramThatIsNotThereStopsTheStart) {
  Build(SmallPcieHost(), R"("hand_over": {"checks": [{"command": ["/nowhere/dcgmi"]}]})");
  ASSERT_FALSE(daemon_->TryStart());
  EXPECT_THAT(daemon_->Log(), HasSubstr("cannot run \"/nowhere/dcgmi\""));
}

}  // namespace
}  // namespace gpupart::testing
