// Reboots, after which parts may be gone, replaced or renumbered.

#include "gpupart/resources/kernel/sysfs.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

using RebootFault = DaemonFixture;
using State = sim::FabricManagerState;

constexpr char kFirstPart[] = "serial=00-00-00-00-00-00-00-01 uuid=GPU-one";
constexpr char kSecondPart[] = "serial=00-00-00-00-00-00-00-02 uuid=GPU-two";
constexpr char kNewPart[] = "serial=00-00-00-00-00-00-00-09 uuid=GPU-new";

std::string WithFirstTwoSwapped() {
  return Edited(Edited(Edited(SmallPcieHost(), kFirstPart, "PART"), kSecondPart, kFirstPart),
                "PART", kSecondPart);
}

absl::StatusOr<v1::Allocation> Repair(const Client& client, const std::string& id,
                                      const std::string& rest = "") {
  ASSIGN_OR_RETURN(const auto response,
                   client.Ask<v1::RepairResponse>("allocation_id: '" + id + "' " + rest));
  return response.allocation();
}

TEST_F(RebootFault, AllocationsArePreparedAgain) {
  for (const char* generation : {"hopper", "ampere"}) {
    Start(SmallBoard(generation));
    const std::string request = "gpus {count: 2} owner_uid: 1234";
    ASSERT_OK(client().Allocate("vm", request));
    ASSERT_OK(client().Call("ActivatePartition", "allocation_id: 'fabric' partition_id: 5"));
    daemon_->Reboot();
    EXPECT_EQ(client().Allocate("vm", request).value().state(), v1::ALLOCATION_STATE_READY);
    ASSERT_TRUE(Eventually([&] { return client().Host().ready(); }));
    ASSERT_TRUE(IsSettled(client()));
    EXPECT_THAT(machine().ActivePartitions(), ElementsAre(1, 5));
    EXPECT_EQ(machine().Driver(Pci("10")), "nvidia");
    const int group = static_cast<int>(client().Device("20").iommu_group());
    EXPECT_EQ(machine().MakeKernel()->NodeOwner(VfioGroupNode(group)).value(), 1234);
    ASSERT_OK(machine().StartVm("acme", Pcis("20 40")));
    EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
  }
}

TEST_F(RebootFault, ItServesAtOnceWhileFabricManagerTakesItsTime) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("vm", 2));
  daemon_->Kill();
  ASSERT_OK(machine().Reboot());
  ASSERT_OK(machine().SetFabricManager(State::kStarting));
  Restart();
  ASSERT_TRUE(GetsConditions("vm", "FABRIC_UNAVAILABLE"));
  EXPECT_EQ(client().Get("vm")->state(), v1::ALLOCATION_STATE_PREPARING);
  EXPECT_FALSE(client().Host().ready());

  // The wait for readiness is bounded, and the allocation outlasts it.
  daemon_->Kill();
  daemon_->SetConfig(R"("timeouts": {"ready_seconds": 0.2})");
  Restart();
  EXPECT_TRUE(Eventually([&] { return client().Host().ready(); }));
  EXPECT_THAT(client().Allocate("vm", 2), Fails(Reason::kAllocationWaiting, "starting"));
  ASSERT_OK(machine().SetFabricManager(State::kRunning));
  ASSERT_TRUE(Settles());
  EXPECT_EQ(ConditionsOf(client().Get("vm").value()), "");
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
}

TEST_F(RebootFault, AVmThatSomeoneElseStartedFirstIsNotHarmed) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("vm", "gpus {partition_id: 5}"));
  daemon_->Kill();
  ASSERT_OK(machine().Reboot());
  BindByHand("10");
  ASSERT_OK(machine().SetPartitionActive(5, true));
  const auto vm = machine().StartVm("acme", Pcis("10"));
  ASSERT_OK(vm);
  Restart();
  ASSERT_TRUE(GetsConditions("vm", "DEVICE_HELD"));
  EXPECT_THAT(client().Release("vm"), Fails(Reason::kDeviceHeld, "stop the VM"));
  ASSERT_OK(machine().SetFabricManager(State::kRestartMode));
  ASSERT_TRUE(Eventually([&] { return client().CountEvents("FABRIC_RESTORED") == 1; }));
  EXPECT_THAT(machine().ActivePartitions(), ElementsAre(5));
}

TEST_F(RebootFault, AReplacedGpuGoesToNobodyUntilRepairAcceptsIt) {
  // Without serial numbers, only NVML can tell.
  for (const std::string& extra : std::vector<std::string>{"", " config=256"}) {
    Start(Edited(SmallPcieHost(), kFirstPart, kFirstPart + extra));
    ASSERT_OK(client().Allocate("vm", 1));
    daemon_->Reboot(Edited(SmallPcieHost(), kFirstPart, kNewPart + extra));
    ASSERT_TRUE(GetsConditions("vm", "DEVICE_REPLACED"));
    EXPECT_EQ(client().Get("vm")->conditions(0).type(), v1::CONDITION_TYPE_DEGRADED);
    EXPECT_EQ(client().Get("vm")->devices(0).uuid(), "GPU-one");
    EXPECT_EQ(machine().Driver(Pci("10")), "nvidia");
    EXPECT_THAT(client().Allocate("vm", 1),
                Fails(Reason::kAllocationDegraded, "gpupartctl repair vm"));
    EXPECT_THAT(client().Allocate("other", 3), Fails(Reason::kNoCapacity, "degraded allocation"));
    EXPECT_EQ(Repair(client(), "vm").value().devices(0).uuid(), "GPU-new");
    EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
  }
}

TEST_F(RebootFault, AGpuThatCannotBeIdentifiedIsNotAssumedToBeTheSame) {
  Start(Edited(SmallPcieHost(), kFirstPart, "config=256"));
  ASSERT_OK(client().Allocate("vm", 1));
  daemon_->Kill();
  ASSERT_OK(machine().Reboot());
  Inject("nvml_query", "10", sim::Effect::kFail, -1);
  Restart();
  ASSERT_TRUE(GetsConditions("vm", "IDENTITY_UNCONFIRMED"));
  ASSERT_OK(machine().ClearFaults());
  EXPECT_TRUE(Settles());
}

TEST_F(RebootFault, AMissingGpuNeedsANamedReplacementOrARelease) {
  Start(SmallPcieHost());
  ASSERT_OK(client().Allocate("vm", 1));
  daemon_->Reboot(Edited(SmallPcieHost(), "  0000:10:00.0", "# gone"));
  ASSERT_TRUE(GetsConditions("vm", "DEVICE_MISSING"));
  EXPECT_THAT(Repair(client(), "vm"), Fails(Reason::kAllocationDegraded, "Name the GPUs"));
  EXPECT_THAT(Repair(client(), "vm", "addresses: ['20:00.0', '30:00.0']"),
              Fails(Reason::kInvalidRequest, "has 1 GPU"));
  EXPECT_EQ(GpusOf(Repair(client(), "vm", "addresses: '30:00.0'").value()), Pcis("30"));
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(RebootFault, AfterRenumberingEachTenantGetsItsOwnPartBack) {
  Start(SmallPcieHost());
  ASSERT_OK(client().Allocate("one", 1));
  ASSERT_OK(client().Allocate("two", 1));
  daemon_->Reboot(WithFirstTwoSwapped());
  ASSERT_TRUE(GetsConditions("one", "DEVICE_MOVED"));
  ASSERT_TRUE(GetsConditions("two", "DEVICE_MOVED"));
  EXPECT_THAT(client().Get("one")->conditions(0).message(), HasSubstr("is now at 0000:20:00.0"));
  EXPECT_THAT(machine().DifferencesFromBoot(), IsEmpty());
  EXPECT_EQ(Repair(client(), "one").value().devices(0).uuid(), "GPU-one");
  EXPECT_EQ(Repair(client(), "two").value().devices(0).uuid(), "GPU-two");
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
}

TEST_F(RebootFault, ReleasingADisplacedAllocationTouchesNoOtherDevice) {
  Start(SmallPcieHost());
  ASSERT_OK(client().Allocate("one", 1));
  ASSERT_OK(client().Allocate("two", 1));
  daemon_->Reboot(WithFirstTwoSwapped());
  ASSERT_EQ(GpusOf(Repair(client(), "two").value()), Pcis("10"));
  const auto vm = machine().StartVm("two", Pcis("10"));
  machine().TakeOperations();
  ASSERT_OK(client().Release("one"));
  EXPECT_THAT(machine().TakeOperations(), IsEmpty());
}

TEST_F(RebootFault, ARenumberedGroupDegradesTheAllocation) {
  Start(SmallPcieHost());
  ASSERT_OK(client().Allocate("vm", 1));
  daemon_->Reboot(Edited(SmallPcieHost(), "group=1 ", "group=7 "));
  ASSERT_TRUE(GetsConditions("vm", "DEVICE_MOVED"));
  EXPECT_EQ(Repair(client(), "vm").value().devices(0).iommu_group(), 7);
}

TEST_F(RebootFault, TheModuleMapIsCheckedAgain) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("vm", "gpus {partition_id: 2}"));
  ASSERT_OK(client().Call("Cordon", "address: '20:00.0'"));
  // Modules 1 and 3 trade addresses.
  daemon_->Reboot(Edited(Edited(SmallBoard(), "module=1", "module=3"), "module=3", "module=1"));
  ASSERT_TRUE(GetsConditions("vm", "PARTITION_CHANGED"));
  EXPECT_EQ(client().Device("10").module_id(), 1);
  EXPECT_TRUE(client().Device("10").cordoned());
  EXPECT_FALSE(client().Device("20").cordoned());
  EXPECT_EQ(GpusOf(Repair(client(), "vm").value()), Pcis("20 30"));
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
}

TEST_F(RebootFault, QuarantineFollowsThePartAndACordonTheSlot) {
  Start(SmallPcieHost());
  Inject("reset", "10", sim::Effect::kFail, -1);
  ASSERT_FALSE(client().Allocate("vm", 1).ok());
  ASSERT_OK(client().Call("Cordon", "address: '10:00.0'"));

  daemon_->Reboot(WithFirstTwoSwapped());
  EXPECT_EQ(client().Device("10").state(), v1::DEVICE_STATE_CORDONED);
  EXPECT_EQ(client().Device("20").state(), v1::DEVICE_STATE_QUARANTINED);

  daemon_->Reboot(Edited(SmallPcieHost(), kFirstPart, kNewPart));
  EXPECT_EQ(client().Device("10").state(), v1::DEVICE_STATE_CORDONED);
  EXPECT_EQ(client().Host().gpus().quarantined(), 0);

  daemon_->Reboot(WithFirstTwoSwapped());
  ASSERT_OK(client().Call("ResetDevice", "address: '20:00.0'"));
  EXPECT_EQ(client().Host().gpus().quarantined(), 0);
}

TEST_F(RebootFault, AnAllocationWhoseGpuFailsAfterwardsIsKeptAndRecovers) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("vm", 2));
  daemon_->Kill();
  ASSERT_OK(machine().Reboot());
  Inject("reset", "40", sim::Effect::kFail);
  Restart();
  ASSERT_TRUE(GetsConditions("vm", "DEVICE_UNAVAILABLE"));
  EXPECT_THAT(client().Get("vm")->conditions(0).message(),
              HasSubstr("gpupartctl reset 0000:40:00.0"));
  ASSERT_OK(client().Call("ResetDevice", "address: '40:00.0'"));
  ASSERT_TRUE(Settles());
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
}

}  // namespace
}  // namespace gpupart::testing
