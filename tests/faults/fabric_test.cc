// Fabric Manager restarts, outages and misleading answers.

#include "gpupart/resources/nvswitch/nvfm_abi.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

using FabricFault = DaemonFixture;
using State = sim::FabricManagerState;
using sim::Effect;

TEST_F(FabricFault, AfterAPlainRestartLivePartitionsAreActiveAgain) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("pair", 2));
  ASSERT_OK(client().Allocate("single", 1));
  auto vm = machine().StartVm("acme", Pcis("20 40"));
  ASSERT_OK(vm);
  machine().TakeOperations();
  ASSERT_OK(machine().SetFabricManager(State::kRunning));

  EXPECT_TRUE(Eventually([&] { return machine().ActivePartitions().size() == 2; }));
  EXPECT_TRUE(GetsConditions("pair", "NVLINK_UNVERIFIED"));
  EXPECT_TRUE(GetsConditions("single", ""));
  EXPECT_EQ(client().Get("pair")->state(), v1::ALLOCATION_STATE_READY);
  EXPECT_THAT(machine().TakeOperations(),
              ::testing::UnorderedElementsAre(sim::Operation{"activate", "1"},
                                              sim::Operation{"activate", "5"}));

  daemon_->Kill();
  Restart();
  EXPECT_EQ(ConditionsOf(client().Get("pair").value()), "NVLINK_UNVERIFIED");
  EXPECT_THAT(client().Call("Repair", "allocation_id: 'pair'"),
              Fails(Reason::kDeviceHeld, "held by"));
  vm->clear();
  ASSERT_OK(client().Call("Repair", "allocation_id: 'pair'"));
  EXPECT_EQ(ConditionsOf(client().Get("pair").value()), "");
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
}

TEST_F(FabricFault, RestartModeGetsTheRecordedSetWithForeignPartitions) {
  Build(SmallBoard());
  ASSERT_OK(machine().SetPartitionActive(6, true));
  Restart();
  ASSERT_OK(client().Allocate("vm", 2));
  ASSERT_TRUE(Eventually([&] { return client().CountEvents("FOREIGN_USE") == 1; }));
  const auto vm = machine().StartVm("acme", Pcis("20 40"));
  ASSERT_OK(vm);

  // The record is on disk, so it serves a daemon that was down for the restart too.
  for (const bool daemon_is_down : {false, true}) {
    if (daemon_is_down) daemon_->Kill();
    ASSERT_OK(machine().SetFabricManager(State::kRestartMode));
    if (daemon_is_down) Restart();
    EXPECT_TRUE(
        Eventually([&] { return client().CountEvents("FABRIC_RESTORED") == 1 + daemon_is_down; }));
    ASSERT_TRUE(Settles());
    EXPECT_THAT(machine().ActivePartitions(), ElementsAre(1, 6));
    EXPECT_EQ(ConditionsOf(client().Get("vm").value()), "");
  }
}

TEST_F(FabricFault, RestartModeDoesNotReviveAPartitionThatIsBeingReleased) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("vm", 2));
  ASSERT_TRUE(Eventually([&] { return client().Host().ready(); }));
  machine().TakeOperations();
  Inject("reset", "", Effect::kHang);
  auto release = InBackground([&] { return client().Release("vm"); });
  ASSERT_TRUE(Reaches("reset"));
  ASSERT_OK(machine().SetFabricManager(State::kRestartMode));
  ASSERT_TRUE(Eventually([&] { return client().CountEvents("FABRIC_RESTORED") == 1; }));
  ASSERT_OK(machine().ClearFaults());
  ASSERT_OK(release.get());
  EXPECT_THAT(machine().ActivePartitions(), IsEmpty());
}

TEST_F(FabricFault, RestartModeGetsEvenAnEmptySet) {
  Start(SmallBoard());
  ASSERT_TRUE(Eventually([&] { return client().Host().ready(); }));
  ASSERT_OK(machine().SetFabricManager(State::kRestartMode));
  EXPECT_TRUE(Eventually([&] { return client().CountEvents("FABRIC_RESTORED") == 1; }));
  EXPECT_OK(client().Allocate("vm", 4));
}

TEST_F(FabricFault, RestartModeWithNoRecordGetsNothing) {
  Build(SmallBoard());
  ASSERT_OK(machine().SetFabricManager(State::kRestartMode));
  Restart();
  EXPECT_TRUE(Eventually([&] { return client().CountEvents("FABRIC_NO_RECORD") == 1; }));
  EXPECT_THAT(client().Allocate("vm", 1), Fails(Reason::kFabricUnavailable, "not ready"));
  EXPECT_THAT(machine().TakeOperations(), IsEmpty());
}

TEST_F(FabricFault, TheListDecidesWhenACallTookEffectButReportedAnError) {
  Start(SmallBoard());
  for (const int code : {nvfm::kTimeout, nvfm::kInUse, nvfm::kPartitionIdInUse, nvfm::Code(-99)}) {
    Inject("activate", "", Effect::kFailAfter, 1, code);
    Inject("deactivate", "", Effect::kFailAfter, 1, code);
    ASSERT_OK(client().Allocate("vm", 2));
    EXPECT_THAT(client().Release("vm")->quarantined_devices(), IsEmpty());
    EXPECT_THAT(machine().ActivePartitions(), IsEmpty());
  }
}

TEST_F(FabricFault, TheListDecidesWhenACallReportedSuccessButDidNothing) {
  Start(SmallBoard());
  Inject("activate", "", Effect::kIgnore);
  EXPECT_THAT(client().Allocate("vm", 2), Fails(Reason::kFabricFailed, "did not become active"));
  EXPECT_THAT(machine().DifferencesFromBoot(), IsEmpty());
  EXPECT_OK(client().Allocate("vm", 2));
}

TEST_F(FabricFault, AHungCallCostsOnlyThatAllocation) {
  Start(SmallBoard(), R"("timeouts": {"fabric_seconds": 2})");
  Inject("activate", "", Effect::kHang);
  EXPECT_THAT(client().Allocate("vm", 2),
              Fails(Reason::kFabricUnavailable, "no answer within 2 s"));
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(FabricFault, AReleaseDuringAnOutageQuarantinesAndRetriesByItself) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("vm", "gpus {partition_id: 2}"));
  Inject("list_partitions", "", Effect::kFail, -1, nvfm::kConnectionNotValid);
  const auto released = client().Release("vm");
  ASSERT_OK(released);
  ASSERT_EQ(released->quarantined_devices_size(), 2);
  EXPECT_THAT(released->quarantined_devices(0).state_detail(), HasSubstr("retries by itself"));
  EXPECT_THAT(client().List(), IsEmpty());

  daemon_->Kill();
  Restart();
  EXPECT_EQ(client().Host().gpus().quarantined(), 2);
  ASSERT_OK(machine().ClearFaults());
  EXPECT_TRUE(Eventually([&] { return client().Host().gpus().free() == 4; }));
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
}

}  // namespace
}  // namespace gpupart::testing
