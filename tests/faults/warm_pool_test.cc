#include <absl/strings/str_join.h>

#include "faults/points.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

constexpr char kWarm[] = R"("vfio": {"warm_pool": true})";
constexpr char kPair[] = "gpus {partition_id: 1}";

// A GPU that may have been used goes back to its host driver, and is then handed over cold.
constexpr char kOneCold[] = "probe, reset 40, unbind";
constexpr char kBothCold[] = "probe, reset 20, reset 40, unbind";

class WarmPool : public DaemonFixture {
 protected:
  // Leaves 20 and 40 in the pool, after a tenant has used them.
  void Warm(const std::string& config = kWarm) {
    Start(SmallBoard(), config);
    ASSERT_OK(client().Allocate("first", kPair));
    ASSERT_OK(machine().StartVm("first", Pcis("20 40")));
    ASSERT_OK(client().Release("first"));
    ASSERT_TRUE(client().Device("20").warm());
  }

  // The names of the operations, in order and without repeats, that it takes to hand the pair to
  // a new tenant. The simulator checks that the tenant sees nothing of the last.
  std::string Handover() {
    machine().TakeOperations();
    const absl::StatusOr<v1::Allocation> vm = client().Allocate("next", kPair);
    if (!vm.ok()) return vm.status().ToString();
    std::set<std::string> names;
    for (const sim::Operation& operation : machine().TakeOperations()) {
      names.insert(operation.name == "reset" ? "reset " + operation.target.substr(5, 2)
                                             : operation.name);
    }
    names.erase("reset_method");
    EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
    EXPECT_OK(machine().StartVm(absl::StrCat("tenant", ++tenants_), Pcis("20 40")));
    EXPECT_OK(client().Release("next"));
    return absl::StrJoin(names, ", ");
  }

  [[nodiscard]] bool AreWarm(const std::string& gpus) const {
    return Eventually([&] {
      return std::ranges::all_of(Pcis(gpus), [&](const PciAddress& gpu) {
        return client().Device(gpu.ToString()).warm();
      });
    });
  }

  void Move(const std::string& gpu, const std::string& from, const std::string& to) {
    const auto kernel = machine().MakeKernel();
    const std::string address = Pci(gpu).ToString();
    ASSERT_OK(kernel->Write("/sys/bus/pci/drivers/" + from + "/unbind", address));
    ASSERT_OK(kernel->Write("/sys/bus/pci/devices/" + address + "/driver_override", to));
    ASSERT_OK(kernel->Write("/sys/bus/pci/drivers_probe", address));
  }

  int tenants_ = 0;
};

TEST_F(WarmPool, AnAllocationOnlyActivatesItsPartitionEvenAfterAKill) {
  Warm();
  EXPECT_EQ(machine().Driver(Pci("40")), "vfio-pci");
  EXPECT_EQ(client().Host().gpus().free(), 4);
  EXPECT_EQ(Handover(), "activate");
  daemon_->Kill();
  Restart();
  EXPECT_EQ(Handover(), "activate");
  const v1::Allocation vm =
      client().Allocate("vm", absl::StrCat(kPair, " owner_uid: 1234")).value();
  EXPECT_EQ(vm.devices(0).host_driver(), "nvidia");
  EXPECT_EQ(machine()
                .MakeKernel()
                ->NodeOwner(VfioGroupNode(static_cast<int>(vm.devices(0).iommu_group())))
                .value(),
            1234);
}

TEST_F(WarmPool, NobodyCanUseAGpuWhileItWaits) {
  Warm();
  EXPECT_FALSE(machine().StartVm("intruder", Pcis("20 40")).ok());
  EXPECT_EQ(Handover(), "activate");
}

TEST_F(WarmPool, ARebindEndsItsBeingCleanEvenBetweenTwoLooksOrTwoDaemons) {
  Warm(absl::StrCat(kWarm, R"(, "monitor_interval_seconds": 3600)"));
  Move("40", "vfio-pci", "vfio-pci");
  EXPECT_THAT(Handover(), HasSubstr(kOneCold));
  daemon_->Stop();
  Move("40", "vfio-pci", "vfio-pci");
  Restart();
  EXPECT_THAT(Handover(), HasSubstr(kOneCold));
}

TEST_F(WarmPool, AVmThatStartedWhileTheDaemonWasAwayIsLeftAloneAndItsGpusAreResetLater) {
  Warm();
  daemon_->Stop();
  ASSERT_OK(machine().SetPartitionActive(1, true));
  {
    const auto vm = machine().StartVm("stranger", Pcis("20 40"));
    ASSERT_OK(vm);
    Restart();
    EXPECT_EQ(client().Device("40").state(), v1::DEVICE_STATE_FOREIGN);
    EXPECT_TRUE(Eventually([&] { return client().CountEvents("NO_LONGER_CLEAN") == 2; }));
  }
  ASSERT_OK(machine().SetPartitionActive(1, false));
  daemon_->Kill();
  Restart();
  EXPECT_THAT(Handover(), HasSubstr(kBothCold));
}

TEST_F(WarmPool, ACallerThatManagesDriversItselfGetsTheGpusAndLeavesThemDirty) {
  Warm();
  ASSERT_OK(client().Call("ActivatePartition", "allocation_id: 'own' partition_id: 1"));
  ASSERT_OK(machine().StartVm("own", Pcis("20 40")));
  ASSERT_OK(client().Call("DeactivatePartition", "allocation_id: 'own'"));
  EXPECT_FALSE(client().Device("20").warm());
  EXPECT_THAT(Handover(), HasSubstr(kBothCold));
}

TEST_F(WarmPool, AHostDriverTakesAGpuOutOfIt) {
  Warm();
  Move("40", "vfio-pci", "nvidia");
  EXPECT_TRUE(Eventually([&] { return client().CountEvents("NO_LONGER_CLEAN") == 1; }));
  EXPECT_THAT(Handover(),
              ::testing::AllOf(HasSubstr("reset 40, unbind"), Not(HasSubstr("reset 20"))));
}

TEST_F(WarmPool, AfterARebootEachGpuIsResetBeforeItIsWarmAgain) {
  Warm();
  machine().TakeOperations();
  daemon_->Reboot();
  ASSERT_TRUE(AreWarm("20"));
  EXPECT_THAT(machine().TakeOperations(),
              ::testing::Contains(sim::Operation{"reset", Pci("20").ToString()}));
}

TEST_F(WarmPool, AResetOrTurningItOffGivesTheHostItsGpusBackAsTheyWere) {
  Warm();
  EXPECT_EQ(Handover(), "activate");
  ASSERT_OK(client().Call("ResetDevice", "address: '40:00.0'"));
  EXPECT_EQ(machine().Driver(Pci("40")), "nvidia");
  daemon_->Stop();
  daemon_->SetConfig("");
  Restart();
  EXPECT_TRUE(Eventually([&] { return machine().DifferencesFromBoot().empty(); }));
}

TEST_F(WarmPool, AFailedActivationPutsThemBackAndAFailedResetDoesNot) {
  Warm();
  Inject("activate", "", sim::Effect::kFail);
  EXPECT_FALSE(client().Allocate("vm", kPair).ok());
  EXPECT_EQ(Handover(), "activate");
  ASSERT_OK(client().Allocate("vm", kPair));
  Inject("reset", "40", sim::Effect::kFail, -1);
  EXPECT_EQ(client().Release("vm").value().quarantined_devices_size(), 1);
  EXPECT_FALSE(client().Device("40").warm());
  EXPECT_TRUE(client().Device("20").warm());
}

TEST_F(WarmPool, AWarmGpuGoesBackToItsDriverToBeSlicedAlsoAfterARestart) {
  const std::string whole_gpu = "mig {profile: '7g.80gb'}";
  Start(TwoGpus(kH100), kWarm);
  ASSERT_TRUE(AreWarm("10 20"));
  EXPECT_OK(client().Allocate("first", whole_gpu + " validate_only: true"));
  ASSERT_TRUE(AreWarm("10 20"));
  ASSERT_OK(client().Allocate("first", whole_gpu));
  EXPECT_NE(client().Device("10").warm(), client().Device("20").warm());
  daemon_->Kill();
  Restart();
  EXPECT_OK(client().Allocate("second", whole_gpu));
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
}

TEST_F(WarmPool, TheFirstTenantAfterABootIsAsQuickAsTheRest) {
  Start(SmallBoard(), kWarm);
  ASSERT_TRUE(AreWarm("10 20 30 40"));
  EXPECT_EQ(Handover(), "activate");
  ASSERT_OK(client().Allocate("stays", "gpus {partition_id: 2}"));
  daemon_->Reboot();
  ASSERT_TRUE(AreWarm("20 40"));
  ASSERT_TRUE(Settles());
  EXPECT_EQ(Handover(), "activate");

  const auto receipts = client().Ask<v1::GetReceiptResponse>("allocation_id: 'next'").value();
  for (const v1::Receipt& receipt : receipts.receipts())
    EXPECT_TRUE(receipt.verified() || receipt.kind() != v1::DEVICE_KIND_GPU)
        << receipt.DebugString();
}

TEST_F(WarmPool, ATenantWaitsForGpusThatAreSlowToWarm) {
  Start(SmallBoard(), absl::StrCat(kWarm, R"(, "timeouts": {"device_seconds": 90})"));
  ASSERT_TRUE(AreWarm("10 20 30 40"));
  ASSERT_OK(machine().SetLatency("reset", 18'000));
  daemon_->Reboot();
  ASSERT_TRUE(Eventually([&] { return client().Host().gpus().free() == 0; }));
  EXPECT_OK(client().Allocate("vm", 4));
  ASSERT_OK(machine().SetLatency("reset", 0));
}

TEST_F(WarmPool, ItTakesNoGpuThatIsCordonedOrInUseUntilThatEnds) {
  Start(SmallPcieHost());
  ASSERT_OK(client().Call("Cordon", "address: '10:00.0'"));
  daemon_->Stop();
  daemon_->SetConfig(kWarm);
  {
    const auto user = machine().OpenOnHost(Pci("20"));
    Restart();
    ASSERT_TRUE(AreWarm("30"));
    EXPECT_EQ(machine().Driver(Pci("10")), "nvidia");
    EXPECT_EQ(machine().Driver(Pci("20")), "nvidia");
  }
  EXPECT_TRUE(AreWarm("20"));
}

TEST_F(WarmPool, AGpuThatAnOperatorTookOutReturnsLater) {
  Start(SmallPcieHost(), absl::StrCat(kWarm, R"(, "monitor_interval_seconds": 0.01)"));
  ASSERT_TRUE(AreWarm("10"));
  ASSERT_OK(client().Call("ResetDevice", "address: '10:00.0'"));
  EXPECT_TRUE(Eventually([&] { return client().CountEvents("WARMED") == 4; }));
}

TEST_F(WarmPool, AKillOrAFailureAnywhereInTheFillingLeavesEachGpuCleanOrQuarantined) {
  Start(TwoGpus(kH100), kWarm);
  ASSERT_TRUE(AreWarm("10 20"));
  std::vector<sim::Operation> filling = machine().TakeOperations();
  std::erase_if(filling, [](const auto& each) { return each.target != Pci("10").ToString(); });
  ASSERT_GT(filling.size(), 4);
  for (const Point& point : PointsOf(filling)) {
    for (const auto effect : {sim::Effect::kHang, sim::Effect::kFail, sim::Effect::kFailAfter}) {
      SCOPED_TRACE(absl::StrCat(point.Name(), ", effect ", static_cast<int>(effect)));
      daemon_->Stop();
      ASSERT_TRUE(Eventually([&] { return daemon_->HelpersIdle(); }));
      ASSERT_OK(machine().Reboot());
      machine().TakeOperations();
      ASSERT_OK(machine().AddFault({point.operation, effect, point.occurrence}));
      daemon_->Launch();
      int seen = 0;
      ASSERT_TRUE(Eventually([&] {
        seen += static_cast<int>(std::ranges::count(machine().TakeOperations(), point.operation));
        return seen > point.occurrence;
      }));
      if (effect == sim::Effect::kHang) {
        daemon_->Kill();
        ASSERT_OK(machine().ClearFaults());
        daemon_->Launch();
      }
      ASSERT_TRUE(Eventually([&] {
        return client().Call("GetHost", "").ok() && IsSettled(client()) &&
               FailuresToCleanUp(client(), machine()).empty();
      }));
      ASSERT_OK(client().Allocate("vm", 2));
      ASSERT_OK(client().Release("vm"));
    }
  }
}

TEST_F(WarmPool, AnAmpereBoardNeedsItsDriverAndIsNeverWarm) {
  Start(SmallBoard("ampere"), kWarm);
  ASSERT_OK(client().Allocate("vm", kPair));
  ASSERT_OK(client().Release("vm"));
  EXPECT_THAT(machine().DifferencesFromBoot(), IsEmpty());
}

}  // namespace
}  // namespace gpupart::testing
