// What the daemon does about faulty devices by itself.

#include "gpupart/host/mend_rules.h"
#include "health/watch_fixture.h"

namespace gpupart::testing {
namespace {

class Mending : public Watch {
 protected:
  static std::string Config(const std::string& more = "") {
    return R"("mending": {"delay_seconds": 0.2)" + more + "}";
  }

  [[nodiscard]] bool Announces(const std::string& type, int times) {
    return Eventually([&] { return client().CountEvents(type) == times; });
  }

  // Returns once the mender has had the time and the passes to act on an earlier fault.
  void AwaitMendOf(const std::string& gpu) {
    const int before = client().CountEvents("MENDED");
    Xid(gpu, 62);
    ASSERT_TRUE(Announces("MENDED", before + 1));
  }

  void ProvokeAs(const std::string& tenant) {
    ASSERT_OK(client().Allocate("vm", "gpus {addresses: '10:00.0'} tenant: '" + tenant + "'"));
    Aer("10", AerSeverity::kNonFatal);
    ASSERT_TRUE(GetsConditions("vm", "DEVICE_NEEDS_RESET"));
    ASSERT_OK(client().Release("vm"));
  }
};

TEST_F(Mending, IsOnByDefaultAndOffersTheGpuAgain) {
  Start(SmallBoard(), R"("mending": {})");
  EXPECT_EQ(client().Host().mending(), v1::MENDING_STATE_ON);
  machine().TakeOperations();
  Inject("reset", "10", Effect::kHang);
  Xid("10", 48);
  ASSERT_TRUE(Reaches("reset"));
  EXPECT_TRUE(client().Device("10").mending());
  EXPECT_EQ(client().Device("10").state(), v1::DEVICE_STATE_QUARANTINED);
  ASSERT_OK(machine().ClearFaults());
  ASSERT_TRUE(Announces("MENDED", 1));
  EXPECT_EQ(client().CountEvents("MENDING"), 1);
  EXPECT_TRUE(Becomes("10", kHealthy));
  EXPECT_OK(client().Allocate("vm", 4));
}

TEST_F(Mending, AFaultThatReturnsCallsForAnInspectionAlsoAfterAReboot) {
  Start(SmallPcieHost(), Config());
  Xid("10", 48);
  ASSERT_TRUE(Announces("MENDED", 1));
  AwaitMendOf("10");
  daemon_->Reboot();
  Xid("10", 48);
  ASSERT_TRUE(Becomes("10", kFaulty, "inspect_hardware"));
  EXPECT_THAT(HealthOf("10").detail(), HasSubstr("the same fault again (xid 48)"));
  EXPECT_THAT(Advice(), Contains("MEND_ESCALATED inspect_hardware"));
  EXPECT_EQ(client().CountEvents("MENDING"), 2);
  EXPECT_OK(Reset("10"));
}

TEST_F(Mending, OneTenantCannotTakeAGpuAwayButTwoThatSeeOneFaultShowIt) {
  Start(SmallPcieHost(), Config());
  for (int round = 1; round <= 5; ++round) {
    ASSERT_NO_FATAL_FAILURE(ProvokeAs("acme"));
    ASSERT_TRUE(Announces("MENDED", round));
  }
  ProvokeAs("zeta");
  EXPECT_TRUE(Becomes("10", kFaulty, "inspect_hardware"));
}

TEST_F(Mending, AResetThatDoesNotCureIsNotRepeated) {
  Start(SmallPcieHost(), Config());
  Inject("reset", "10", Effect::kFail, -1);
  Xid("10", 48);
  ASSERT_TRUE(Becomes("10", kFaulty, "inspect_hardware"));
  EXPECT_THAT(HealthOf("10").detail(), HasSubstr("not cured by a reset"));
  AwaitMendOf("20");
  EXPECT_EQ(client().CountEvents("MENDING"), 2);
}

TEST_F(Mending, NorIsOneDuringWhichTheHostWentDown) {
  Start(SmallPcieHost(), Config());
  machine().TakeOperations();
  Inject("reset", "10", Effect::kHang);
  Xid("10", 48);
  ASSERT_TRUE(Reaches("reset"));
  daemon_->Reboot();
  ASSERT_TRUE(Becomes("10", kFaulty, "inspect_hardware"));
  EXPECT_THAT(HealthOf("10").detail(), HasSubstr("the host went down"));
}

TEST_F(Mending, OneThatACrashOfTheDaemonCutShortIsFinished) {
  Start(SmallPcieHost(), Config());
  While(
      "reset", "10", [&] { return sim::InjectXid(machine(), Pci("10"), 48); },
      [&] { daemon_->Kill(); })
      .IgnoreError();
  Restart();
  ASSERT_TRUE(Announces("MENDED", 1));
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(Mending, LeavesAloneWhatIsInUseCordonedOrPastAReset) {
  Start("pcie-l40s", Config(R"(, "breaker_devices": 9)"));
  std::vector<std::string> gpus;
  const auto topology = client().Ask<v1::GetTopologyResponse>().value();
  for (const v1::Device& device : topology.devices()) {
    if (device.kind() == v1::DEVICE_KIND_GPU) gpus.push_back(device.address());
  }
  ASSERT_OK(Take("vm", gpus[0]));
  auto vm = machine().StartVm("acme", Pcis(gpus[0])).value();
  ASSERT_OK(Report("vm", "xid: 48"));
  ASSERT_OK(client().Call("Cordon", "address: '" + gpus[1] + "'"));
  Xid(gpus[1], 48);
  Xid(gpus[2], 79);
  machine().TakeOperations();
  AwaitMendOf(gpus[3]);
  for (const sim::Operation& done : machine().TakeOperations()) EXPECT_EQ(done.target, gpus[3]);

  vm.clear();
  ASSERT_OK(client().Release("vm"));
  EXPECT_TRUE(Announces("MENDED", 2));
  ASSERT_OK(client().Call("Uncordon", "address: '" + gpus[1] + "'"));
  EXPECT_TRUE(Announces("MENDED", 3));
  EXPECT_EQ(HealthOf(gpus[2]).recommended_action(), "restart_host");
}

TEST_F(Mending, StopsWhenManyFailAtOnceUntilAnOperatorActs) {
  Build(SmallBoard(), Config());
  for (const char* gpu : {"10", "20", "30", "40"}) Xid(gpu, 48);
  Restart();
  ASSERT_TRUE(Announces("MENDING_STOPPED", 1));
  daemon_->Kill();
  Restart();
  ASSERT_TRUE(Eventually([&] { return client().Host().mending() == v1::MENDING_STATE_STOPPED; }));
  EXPECT_THAT(client().Check("health").detail(), HasSubstr("mending has stopped"));
  EXPECT_EQ(client().CountEvents("MENDING"), 0);

  ASSERT_OK(Reset("10"));
  EXPECT_TRUE(Announces("MENDED", 3));
  EXPECT_EQ(client().Host().mending(), v1::MENDING_STATE_ON);
}

TEST_F(Mending, ATenantsErrorsOnAllItsGpusDoNotStopIt) {
  Start(SmallBoard(), Config());
  ASSERT_OK(client().Allocate("vm", "gpus {count: 4} tenant: 'acme'"));
  for (const char* gpu : {"10", "20", "30", "40"})
    ASSERT_OK(Report("vm", absl::StrCat("xid: 48 gpu: '", gpu, ":00.0'")));
  ASSERT_OK(client().Release("vm"));
  EXPECT_TRUE(Announces("MENDED", 4));
}

TEST_F(Mending, AfterARestartOfTheHostTheAllocationGetsItsGpuBack) {
  Start(SmallPcieHost(), Config());
  ASSERT_OK(Take("vm", "10"));
  ASSERT_OK(machine().SetDeviceDead(Pci("10"), true));
  ASSERT_TRUE(GetsConditions("vm", "HOST_NEEDS_RESTART"));
  daemon_->Reboot();
  ASSERT_TRUE(Announces("MENDED", 1));
  EXPECT_TRUE(Settles());
}

TEST_F(Mending, CanBeTurnedOffAndOnWithAReload) {
  Start(SmallPcieHost(), R"("mending": {"enabled": false, "delay_seconds": 0})");
  Xid("10", 48);
  ASSERT_TRUE(IsQuarantined("10"));
  AwaitLook();
  EXPECT_EQ(client().Host().mending(), v1::MENDING_STATE_OFF);
  EXPECT_EQ(client().CountEvents("MENDING"), 0);
  daemon_->SetConfig(Config());
  daemon_->CommandLine();
  ASSERT_OK(client().Call("ReloadConfig", ""));
  EXPECT_TRUE(Announces("MENDED", 1));
}

TEST(MendRules, AFaultIsForgottenAfterTheMemoryAndABurstEndsWithItsWindow) {
  const MendingOptions options;
  const std::vector<Mend> mended = {{{"xid 48"}, 1, 1000, "boot", true}};
  const auto at = [](const std::string& part, int64_t unix_ms) {
    return PartFailure{part, {"xid 48"}, unix_ms};
  };
  EXPECT_NE(WhyInspect(at("a", 1000 + options.memory.count()), mended, "boot", options), "");
  EXPECT_EQ(WhyInspect(at("a", 1001 + options.memory.count()), mended, "boot", options), "");
  // Another VF of the same card, which failed with the first.
  EXPECT_EQ(WhyInspect(at("a", 1), mended, "boot", options), "");

  const int64_t window = options.breaker_window.count();
  std::vector<PartFailure> all = {at("a", 0), at("b", 1), at("b", 2), at("c", 3),
                                  at("d", window + 1)};
  EXPECT_FALSE(IsInBurst(all[1], all, options));
  all.push_back(at("e", window + 1));
  EXPECT_TRUE(IsInBurst(all[1], all, options));
  EXPECT_FALSE(IsInBurst(all[0], all, options));
}

}  // namespace
}  // namespace gpupart::testing
