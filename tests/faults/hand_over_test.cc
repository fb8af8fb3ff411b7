// Nothing of one tenant reaches the next, on any way between them.

#include <absl/strings/escaping.h>

#include <filesystem>

#include "gpupart/base/files.h"
#include "gpupart/sim/health.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

using ::testing::Pair;

constexpr char kWarmPool[] = R"("vfio": {"warm_pool": true})";
constexpr char kSmallSlice[] = "mig {profile: '1g.10gb'}";
constexpr char kA100Card[] = "0302 10de:20b5 driver=nvidia persistence=on ";

class HandOver : public DaemonFixture {
 protected:
  absl::StatusOr<v1::Allocation> Take(const std::string& id, const std::string& gpu,
                                      const std::string& more = "") const {
    return client().Allocate(id, "gpus {addresses: '" + Pci(gpu).ToString() + "'} " + more);
  }

  absl::Status Repair(const std::string& id, const std::string& gpu) const {
    return client().Call("Repair",
                         "allocation_id: '" + id + "' addresses: '" + Pci(gpu).ToString() + "'");
  }

  // For a test that makes the simulator's check fire on purpose.
  void ExpectViolation(const std::string& words) {
    EXPECT_THAT(machine().Violations(), ElementsAre(HasSubstr(words)));
    daemon_.reset();
  }
};

TEST_F(HandOver, AGroupNumberThatHasGoneToAnotherGpuIsLeftAlone) {
  Start(SmallPcieHost());
  ASSERT_OK(Take("alice", "10", "owner_uid: 1001"));
  ASSERT_OK(machine().Regroup(Pci("10"), 11));
  ASSERT_OK(machine().Regroup(Pci("20"), 1));
  ASSERT_OK(Take("bob", "20", "owner_uid: 1002"));
  ASSERT_TRUE(GetsConditions("alice", "DEVICE_MOVED"));
  ASSERT_OK(client().Release("alice"));
  EXPECT_THAT(machine().GroupOwners(), ElementsAre(Pair(1, 1002)));
}

TEST_F(HandOver, AGpuThatARepairLeavesIsResetWhoeverRebindsIt) {
  Start(SmallPcieHost());
  ASSERT_OK(Take("alice", "10"));
  ASSERT_OK(machine().StartVm("alice", Pcis("10")));
  ASSERT_OK(machine().Rebind(Pci("10"), "nvidia"));
  ASSERT_OK(Repair("alice", "20"));
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
}

TEST_F(HandOver, AGpuThatIsReboundWhileItsReleaseIsInterruptedIsReset) {
  Start(SmallPcieHost());
  ASSERT_OK(Take("alice", "10"));
  ASSERT_OK(machine().StartVm("alice", Pcis("10")));
  ASSERT_OK(machine().AddFault(
      {{"reset", ""}, sim::Effect::kKillBefore, 0, 1, 0, daemon_->process().pid()}));
  EXPECT_FALSE(client().Release("alice").ok());
  ASSERT_TRUE(Eventually([&] { return daemon_->HelpersIdle(); }));
  ASSERT_OK(machine().Rebind(Pci("10"), "nvidia"));
  Restart();
  ASSERT_TRUE(Settles());
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
}

TEST_F(HandOver, ARepairTakesNothingThatADegradedAllocationLists) {
  Start(SmallPcieHost());
  ASSERT_OK(client().Allocate("alice", "gpus {addresses: ['10:00.0', '20:00.0']}"));
  ASSERT_OK(Take("bob", "30"));
  daemon_->Reboot(Edited(SmallPcieHost(), "01 uuid=GPU-one", "09 uuid=GPU-new"));
  ASSERT_TRUE(GetsConditions("alice", "DEVICE_REPLACED"));
  ASSERT_TRUE(
      Eventually([&] { return client().Get("bob")->state() == v1::ALLOCATION_STATE_READY; }));
  EXPECT_THAT(Repair("bob", "20"), Fails(Reason::kDeviceAllocated, "alice"));
  EXPECT_THAT(Repair("bob", "10"), Fails(Reason::kDeviceAllocated, "alice"));
}

TEST_F(HandOver, AWarmGpuHasLostItsLastTenantsMigMode) {
  Start(TwoGpus(kA100Card), kWarmPool);
  ASSERT_OK(Take("alice", "10"));
  ASSERT_OK(machine().SetMigMode(Pci("10"), true));
  ASSERT_OK(client().Release("alice"));
  EXPECT_TRUE(client().Device("10").warm());
  EXPECT_FALSE(machine().Slices(Pci("10")).mig_mode);
}

TEST_F(HandOver, AGpuWithBadMemoryDoesNotEnterThePool) {
  Start(TwoGpus(kA100Card), kWarmPool);
  ASSERT_OK(Take("alice", "10"));
  ASSERT_OK(sim::SetRowRemap(machine(), Pci("10"), sim::RowRemap::kFailed));
  EXPECT_THAT(client().Release("alice").value().quarantined_devices(), Not(IsEmpty()));
  EXPECT_FALSE(client().Device("10").warm());
}

TEST_F(HandOver, WarmBlackwellGpusAreResetAfterFabricManagerRestarts) {
  Start("hgx-b200", kWarmPool);
  ASSERT_OK(client().Allocate("alice", 8));
  ASSERT_OK(client().Release("alice"));
  ASSERT_OK(machine().SetFabricManager(sim::FabricManagerState::kRunning));
  EXPECT_OK(machine().StartVm("bob", GpusOf(client().Allocate("bob", 8).value())));
}

TEST_F(HandOver, NoSliceIsCutFromAGpuWithBadMemory) {
  for (const sim::RowRemap remap : {sim::RowRemap::kFailed, sim::RowRemap::kPending}) {
    Start(TwoGpus(kH100));
    ASSERT_OK(sim::SetRowRemap(machine(), Pci("10"), remap));
    const std::string request = "mig {profile: '1g.10gb'}";
    EXPECT_THAT(client().Allocate("a", request), Fails(Reason::kHardwareFailed, "bad memory"));
    EXPECT_THAT(GpusOf(client().Allocate("a", request).value()), ElementsAre(Pci("20")));
  }
}

TEST_F(HandOver, AFailedResetForgetsNoneOfASlicesSteps) {
  Start(TwoGpus(kA100Card));
  ASSERT_OK(client().Allocate("a", "mig {profile: '1g.10gb'}"));
  ASSERT_OK(machine().SetDeviceDead(Pci("10"), true));
  ASSERT_OK(client().Release("a"));
  EXPECT_FALSE(client().Call("ResetDevice", "address: '10:00.0'").ok());
  ASSERT_EQ(daemon_->Stop(), 0);
  ASSERT_OK(machine().SetDeviceDead(Pci("10"), false));
  Restart();
  ASSERT_OK(client().Call("ResetDevice", "address: '10:00.0'"));
  EXPECT_FALSE(machine().Slices(Pci("10")).mig_mode);
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
}

TEST_F(HandOver, AnIdleContainerKeepsItsAllocationAcrossARestart) {
  Start(TwoGpus(kH100));
  const v1::Slice slice = client().Allocate("a", kSmallSlice).value().slice();
  ASSERT_OK(machine().StartIdleContainer(slice.mig_uuid(), 4242));
  const auto track = [&](const std::string& rest) {
    return client().Call("TrackContainer", "allocation_id: 'a' " + rest);
  };
  EXPECT_THAT(track("pid: 7"), Fails(Reason::kInvalidRequest, "cannot find"));
  EXPECT_THAT(track("pid: 4242 create_unix_ms: 5"), Fails(Reason::kAllocationNotFound, "earlier"));
  EXPECT_THAT(track("pid: 4242 mig_uuid: 'MIG-x'"), Fails(Reason::kAllocationNotFound, "earlier"));
  ASSERT_OK(track("pid: 4242"));
  ASSERT_EQ(daemon_->Stop(), 0);
  Restart();
  EXPECT_THAT(client().Release("a"), Fails(Reason::kDeviceHeld, "/containers/4242"));
  ASSERT_OK(machine().EndIdleContainer(4242));
  EXPECT_OK(client().Release("a"));
  EXPECT_THAT(track("pid: 4242"), Fails(Reason::kAllocationNotFound, "there is no"));
  EXPECT_OK(client().Allocate("b", kSmallSlice));
}

TEST_F(HandOver, AProcessCannotHideBehindItsName) {
  Start(SmallPcieHost());
  for (const char* name : {"gpupart-helper", "nvidia-persistenced", "nv-hostengine"}) {
    const std::string program = daemon_->dir() / name;
    std::filesystem::copy_file("/bin/sleep", program);
    const Process holder(
        {"flock", "--shared", "--no-fork", machine().root() + "/dev/nvidiactl", program, "600"});
    const std::string command = std::string(name).substr(0, 15);
    EXPECT_TRUE(Eventually(
        [&] { return client().Check("holders").detail().find(command) != std::string::npos; }));
    EXPECT_THAT(client().Allocate("vm", 1), Fails(Reason::kDeviceHeld, command));
  }
}

TEST_F(HandOver, NicsGoOutOnlyInANetworkUnlessTheConfigSaysOtherwise) {
  Start(TwoPairs(kIb), R"("network": {})");
  EXPECT_THAT(client().Allocate("a", "gpus {count: 1} nics {per_gpu: 1}"),
              Fails(Reason::kNetworkNotAllowed, "network.isolated_elsewhere"));
  EXPECT_OK(client().Allocate("a", 1));
}

TEST_F(HandOver, TenantsShareNeitherAKeyForWantOfANameNorTheDefaultPartition) {
  Start(TwoPairs(kIb), R"("network": {"pkeys": {"first": 1, "last": 9}})");
  const std::string request = "gpus {count: 1} nics {per_gpu: 1} network {pkey: 5}";
  ASSERT_OK(client().Allocate("a", request));
  EXPECT_THAT(client().Allocate("b", request), Fails(Reason::kNetworkInUse, "no name"));
  ASSERT_OK(client().Release("a"));
  ASSERT_OK(machine().SetSubnetSecurity({.default_is_full = true}));
  EXPECT_THAT(client().Allocate("b", request), Fails(Reason::kNetworkNotEnforceable, "default"));
}

TEST_F(HandOver, NoWholeCardGoesOutWhileTheManagementKeysAreAtTheirDefaults) {
  Start(TwoPairs(kIb), R"("network": {"pkeys": {"first": 1, "last": 9}})");
  ASSERT_OK(machine().SetSubnetSecurity({false, {{"m_key"}}}));
  EXPECT_THAT(client().Allocate("a", "gpus {count: 1} nics {per_gpu: 1} network {pkey: 5}"),
              Fails(Reason::kNetworkNotEnforceable, "m_key"));
}

TEST_F(HandOver, AGpuWhoseResetFailsAfterAWaitStaysOutUntilItIsReset) {
  Start(TwoPairs(kIb), R"("network": {"pkeys": {"first": 1, "last": 9}})");
  const auto alice = Take("alice", "10", "nics {per_gpu: 1} network {pkey: 5}");
  ASSERT_OK(StartUsing(machine(), alice.value(), "alice"));
  Inject("pkey_leave", "", sim::Effect::kFail, -1);
  ASSERT_THAT(client().Release("alice").value().quarantined_devices(), Not(IsEmpty()));
  ASSERT_OK(machine().SetDeviceDead(Pci("11"), true));
  ASSERT_OK(machine().ClearFaults());
  ASSERT_TRUE(Settles());
  EXPECT_EQ(client().Device("11").state(), v1::DEVICE_STATE_QUARANTINED);
  ASSERT_OK(machine().SetDeviceDead(Pci("11"), false));
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(HandOver, ADomainThatIsAboutToStartEndsTheTtl) {
  Start(SmallPcieHost());
  ASSERT_OK(Take("alice", "10", "ttl {seconds: 600}"));
  const auto rendered =
      client().Ask<v1::RenderGuestResponse>("allocation_id: 'alice' format: GUEST_FORMAT_LIBVIRT");
  ASSERT_TRUE(Eventually([&] {
    return client()
        .Call("CheckDomain", "domain_xml: '" + absl::CEscape(rendered->content()) + "'")
        .ok();
  }));
  EXPECT_TRUE(Eventually([&] { return !client().Get("alice")->has_expire_time(); }));
}

// Each of these goes behind the daemon's back, to show that the simulator would see the leak.

TEST_F(HandOver, TheSimulatorSeesAMigModeThatIsPassedOn) {
  Start(TwoGpus(kA100Card));
  ASSERT_OK(Take("alice", "10"));
  ASSERT_OK(machine().StartVm("alice", Pcis("10")));
  ASSERT_OK(client().Release("alice"));
  ASSERT_OK(Take("bob", "10"));
  ASSERT_OK(machine().SetMigMode(Pci("10"), true));
  ASSERT_OK(machine().StartVm("bob", Pcis("10")));
  ExpectViolation("in MIG mode");
}

TEST_F(HandOver, TheSimulatorSeesASliceOnBadMemory) {
  Start(TwoGpus(kH100));
  Inject("gi_create", "", sim::Effect::kHang);
  auto allocate = InBackground([&] { return client().Allocate("a", kSmallSlice); });
  ASSERT_TRUE(Reaches("gi_create"));
  ASSERT_OK(sim::SetRowRemap(machine(), Pci("10"), sim::RowRemap::kFailed));
  ASSERT_OK(machine().ClearFaults());
  allocate.wait();
  ExpectViolation("bad memory");
}

TEST_F(HandOver, TheSimulatorSeesAContainerThatWasNeverTracked) {
  Start(TwoGpus(kH100));
  const v1::Slice slice = client().Allocate("a", kSmallSlice).value().slice();
  ASSERT_OK(machine().StartIdleContainer(slice.mig_uuid(), 4242));
  ASSERT_OK(client().Release("a"));
  ASSERT_OK(client().Allocate("b", kSmallSlice));
  ExpectViolation("living container");
}

TEST_F(HandOver, TheSimulatorSeesTwoTenantsOnAnOpenFabric) {
  Start(TwoPairs(kIb));
  ASSERT_OK(machine().SetSubnetSecurity({.default_is_full = true}));
  const auto alice = StartUsing(machine(), Take("a", "10", "nics {per_gpu: 1}").value(), "alice");
  ASSERT_OK(StartUsing(machine(), Take("b", "20", "nics {per_gpu: 1}").value(), "bob"));
  ExpectViolation("shares a partition");
}

}  // namespace
}  // namespace gpupart::testing
