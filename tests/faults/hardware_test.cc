// Devices that hang or fail, VMs that are in the way, and callers that vanish.

#include <csignal>

#include "gpupart/base/files.h"
#include "gpupart/resources/nvidia/nvml_abi.h"
#include "gpupart/resources/nvswitch/nvfm_abi.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

using HardwareFault = DaemonFixture;
using sim::Effect;

constexpr char kShortDeadlines[] = R"("timeouts": {"device_seconds": 3, "nvml_seconds": 3})";

TEST_F(HardwareFault, AfterARestartGpusOnVfioKeepTheirModuleIdsAndAllocation) {
  Start(SmallBoard());
  const auto before = client().Allocate("vm", 4);
  const auto vm = machine().StartVm("acme", GpusOf(before.value()));
  daemon_->Kill();
  machine().TakeOperations();
  Restart();
  EXPECT_EQ(client().Get("vm")->DebugString(), before->DebugString());
  EXPECT_TRUE(client().Host().fabric().module_map_complete());
  EXPECT_THAT(machine().TakeOperations(), IsEmpty());
}

TEST_F(HardwareFault, AnUnbindThatNeverReturnsCostsOneDevice) {
  Start(SmallBoard(), kShortDeadlines);
  Inject("unbind", "10", Effect::kHang);
  auto stuck = InBackground([&] { return client().Allocate("vm", "gpus {partition_id: 2}"); });
  ASSERT_TRUE(Reaches("unbind"));
  EXPECT_OK(client().Allocate("other", "gpus {partition_id: 1}"));
  EXPECT_THAT(stuck.get(), Fails(Reason::kHardwareHung, "Quarantined: 0000:10:00.0"));
  EXPECT_EQ(client().Device("30").state(), v1::DEVICE_STATE_FREE);
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());

  ASSERT_EQ(daemon_->Stop(), 0);
  Restart();
  EXPECT_FALSE(daemon_->HelpersIdle());
  EXPECT_EQ(client().Device("10").state(), v1::DEVICE_STATE_QUARANTINED);
  EXPECT_THAT(client().Call("ResetDevice", "address: '10:00.0'"),
              Fails(Reason::kDeviceUnavailable, "still stuck"));
  EXPECT_EQ(GpusOf(client().Allocate("vm", 1).value()), Pcis("30"));

  // The unbind now finishes, long after its caller gave up, and leaves the GPU with no driver.
  ASSERT_OK(machine().ClearFaults());
  ASSERT_TRUE(Eventually([&] { return daemon_->HelpersIdle(); }));
  EXPECT_EQ(machine().Driver(Pci("10")), "");
  EXPECT_EQ(client().Device("10").state(), v1::DEVICE_STATE_QUARANTINED);
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(HardwareFault, TheNextDaemonQuarantinesWhatAKilledOneLeftHanging) {
  Start(SmallBoard(), kShortDeadlines);
  ASSERT_OK(client().Allocate("vm", "gpus {partition_id: 2}"));
  Inject("reset", "10", Effect::kHang);
  machine().TakeOperations();
  [[maybe_unused]] auto release = InBackground([&] { return client().Release("vm"); });
  ASSERT_TRUE(Eventually([&] {
    const auto done = machine().TakeOperations();
    return std::count(done.begin(), done.end(), sim::Operation{"reset", "0000:10:00.0"}) > 0;
  }));
  daemon_->Kill();
  Restart();
  EXPECT_OK(client().Allocate("other", 2));
  ASSERT_TRUE(Settles());
  EXPECT_EQ(client().Device("10").state(), v1::DEVICE_STATE_QUARANTINED);
  EXPECT_EQ(client().Device("30").state(), v1::DEVICE_STATE_FREE);
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
}

TEST_F(HardwareFault, AHungNvmlCallCostsOneDevice) {
  Start(SmallPcieHost(), kShortDeadlines);
  Inject("nvml_query", "10", Effect::kHang, -1);
  EXPECT_THAT(client().Allocate("vm", 1), Fails(Reason::kHardwareHung, "NVML"));
  EXPECT_EQ(GpusOf(client().Allocate("vm", 1).value()), Pcis("20"));
}

TEST_F(HardwareFault, AProbeThatBindsNothingIsDetected) {
  Start(SmallPcieHost());
  Inject("probe", "10", Effect::kIgnore);
  EXPECT_THAT(client().Allocate("vm", 2),
              Fails(Reason::kHardwareFailed, "did not bind to vfio-pci"));
  EXPECT_THAT(machine().DifferencesFromBoot(), IsEmpty());
  EXPECT_EQ(GpusOf(client().Allocate("vm", 2).value()), Pcis("20 30"));
}

TEST_F(HardwareFault, AGpuThatWasNotResetReachesNeitherTenantNorHostDriver) {
  Start(SmallPcieHost());
  ASSERT_OK(client().Allocate("vm", 2));
  ASSERT_OK(machine().StartVm("acme", Pcis("10 20")));
  Inject("reset", "10", Effect::kFail, -1);
  const auto released = client().Release("vm");
  ASSERT_OK(released);
  ASSERT_EQ(released->quarantined_devices_size(), 1);
  EXPECT_THAT(released->quarantined_devices(0).state_detail(),
              HasSubstr("0000:10:00.0 failed to reset"));
  EXPECT_EQ(machine().Driver(Pci("10")), "vfio-pci");
  EXPECT_THAT(client().Allocate("vm", 3), Fails(Reason::kNoCapacity, "quarantined"));
  EXPECT_THAT(client().Allocate("vm", "gpus {addresses: '10:00.0'}"),
              Fails(Reason::kDeviceUnavailable, "gpupartctl reset 0000:10:00.0"));
  EXPECT_THAT(client().Call("ResetDevice", "address: '10:00.0'"),
              Fails(Reason::kHardwareFailed, "reset"));
  EXPECT_EQ(client().Check("quarantine").result(), v1::CHECK_RESULT_WARN);
  ASSERT_OK(machine().ClearFaults());
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(HardwareFault, AGpuThatFellOffTheBusIsQuarantined) {
  // Or the health watch would find it first.
  Start(SmallPcieHost(), R"("monitor_interval_seconds": 60)");
  ASSERT_OK(machine().SetDeviceDead(Pci("10"), true));
  EXPECT_THAT(client().Allocate("vm", 1), Fails(Reason::kHardwareFailed, "fallen off the bus"));
  EXPECT_THAT(client().Call("ResetDevice", "address: '10:00.0'"),
              Fails(Reason::kHardwareFailed, ""));
  EXPECT_EQ(client().Device("10").state(), v1::DEVICE_STATE_QUARANTINED);
}

TEST_F(HardwareFault, AReleaseUnderARunningVmIsRefusedAndNamesIt) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("vm", 2));
  auto vm = machine().StartVm("acme", Pcis("20 40"));
  machine().TakeOperations();
  EXPECT_THAT(client().Release("vm"), Fails(Reason::kDeviceHeld, absl::StrCat("pid ", getpid())));
  EXPECT_THAT(client().Call("ResetDevice", "address: '20:00.0'"),
              Fails(Reason::kDeviceAllocated, "vm"));
  EXPECT_THAT(machine().TakeOperations(), IsEmpty());
  EXPECT_EQ(client().Get("vm")->state(), v1::ALLOCATION_STATE_READY);
  vm->clear();
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(HardwareFault, NoVmCanStartBetweenTheHolderCheckAndTheReset) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("vm", 2));
  Inject("deactivate", "", Effect::kHang);
  auto release = InBackground([&] { return client().Release("vm"); });
  ASSERT_TRUE(Reaches("deactivate"));
  EXPECT_EQ(ErrnoOf(machine().StartVm("acme", Pcis("20 40")).status()), EBUSY);
  EXPECT_THAT(client().Allocate("vm", 2), Fails(Reason::kAllocationReleasing, "vm"));
  EXPECT_EQ(client().Get("vm")->state(), v1::ALLOCATION_STATE_RELEASING);
  ASSERT_OK(machine().ClearFaults());
  EXPECT_OK(release.get());
}

TEST_F(HardwareFault, AVmThatStartsWhileTheDaemonIsDownMidReleaseIsNotHarmed) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("vm", 2));
  ASSERT_OK(machine().AddFault({.operation = {"deactivate"},
                                .effect = Effect::kKillBefore,
                                .victim = daemon_->process().pid()}));
  EXPECT_FALSE(client().Release("vm").ok());
  daemon_->process().Wait();
  auto vm = machine().StartVm("acme", Pcis("20 40"));
  ASSERT_OK(vm);
  Restart();
  ASSERT_TRUE(Eventually([&] { return client().Host().gpus().quarantined() == 2; }));
  EXPECT_THAT(machine().ActivePartitions(), ElementsAre(1));
  vm->clear();
  EXPECT_TRUE(Eventually([&] { return client().Host().gpus().free() == 4; }));
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
}

TEST_F(HardwareFault, AGpuTakenOffVfioIsReportedAndLeftAloneUntilRepair) {
  Start(SmallPcieHost());
  ASSERT_OK(client().Allocate("vm", 1));
  ASSERT_OK(machine().MakeKernel()->Write("/sys/bus/pci/drivers/vfio-pci/unbind", "0000:10:00.0"));
  machine().TakeOperations();
  ASSERT_TRUE(GetsConditions("vm", "DRIVER_CHANGED"));
  EXPECT_THAT(machine().TakeOperations(), IsEmpty());
  ASSERT_OK(client().Call("Repair", "allocation_id: 'vm'"));
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(HardwareFault, AGpuThatSomeoneElseReturnedToItsDriverIsNotCalledClean) {
  Start(SmallPcieHost());
  ASSERT_OK(client().Allocate("vm", 1));
  const auto kernel = machine().MakeKernel();
  ASSERT_OK(kernel->Write("/sys/bus/pci/devices/0000:10:00.0/driver_override", "\n"));
  ASSERT_OK(kernel->Write("/sys/bus/pci/drivers/vfio-pci/unbind", "0000:10:00.0"));
  ASSERT_OK(kernel->Write("/sys/bus/pci/drivers/nvidia/bind", "0000:10:00.0"));
  EXPECT_THAT(client().Release("vm")->quarantined_devices().at(0).state_detail(),
              HasSubstr("before it was reset"));
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(HardwareFault, AGpuThatAlwaysFailsIsNotPickedAgain) {
  Start(SmallBoard());
  Inject("nvml_query", "20", Effect::kFail, -1, nvml::kUnknown);
  EXPECT_THAT(client().Allocate("vm", 1),
              Fails(Reason::kHardwareFailed, "Quarantined: 0000:20:00.0"));
  ASSERT_OK(machine().AddFault({{"activate", "4"}, Effect::kFail, 0, -1, nvfm::kNvlinkError}));
  EXPECT_THAT(client().Allocate("vm", 1),
              Fails(Reason::kHardwareFailed, "Quarantined: 0000:40:00.0"));
  EXPECT_OK(client().Allocate("vm", 1));
}

TEST_F(HardwareFault, AFailedRepairGoesBackToTheGpusThatTheVmNames) {
  Start(SmallPcieHost());
  ASSERT_OK(client().Allocate("vm", 1));
  Inject("reset", "30", Effect::kFail);
  EXPECT_THAT(client().Call("Repair", "allocation_id: 'vm' addresses: '30:00.0'"),
              Fails(Reason::kHardwareFailed, "reset"));
  EXPECT_THAT(client().Allocate("other", "gpus {addresses: '10:00.0'}"),
              Fails(Reason::kDeviceAllocated, "vm"));
  ASSERT_TRUE(Settles());
  EXPECT_EQ(GpusOf(client().Get("vm").value()), Pcis("10"));
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
}

TEST_F(HardwareFault, AReleaseCancelsAnAllocateThatItOvertakes) {
  Start(SmallBoard());
  Inject("list_partitions", "", Effect::kHang, -1);
  // It gives up before the daemon has chosen anything, and the daemon goes on.
  EXPECT_TRUE(
      absl::IsUnknown(client().WithDeadline(std::chrono::seconds(2)).Allocate("vm", 2).status()));
  // So that whoever looks for the id on many hosts does not place it on a second one.
  EXPECT_THAT(client().Allocate("vm", "gpus {count: 2} validate_only: true"),
              Fails(Reason::kAllocationWaiting, "under way"));
  EXPECT_FALSE(client().Release("vm")->released());
  ASSERT_OK(machine().ClearFaults());
  EXPECT_TRUE(
      Eventually([&] { return daemon_->Log().find("ALLOCATION_RELEASING") != std::string::npos; }));
  EXPECT_THAT(client().List(), IsEmpty());
}

TEST_F(HardwareFault, ACallerThatVanishesDoesNotAbandonTheWork) {
  Start(SmallBoard());
  Inject("activate", "", Effect::kHang);
  EXPECT_TRUE(
      absl::IsUnknown(client().WithDeadline(std::chrono::seconds(2)).Allocate("vm", 2).status()));
  ASSERT_TRUE(Reaches("activate"));
  EXPECT_EQ(client().Get("vm")->state(), v1::ALLOCATION_STATE_PREPARING);
  auto retry = InBackground([&] { return client().Allocate("vm", 2); });
  ASSERT_OK(machine().ClearFaults());
  EXPECT_EQ(retry.get().value().state(), v1::ALLOCATION_STATE_READY);
  EXPECT_EQ(client().CountEvents("PREPARING"), 1);
}

TEST_F(HardwareFault, ConcurrentReleaseAndAllocateOfOneGenerationConverge) {
  Start(SmallBoard());
  for (int generation = 1; generation <= 20; ++generation) {
    const std::string field = absl::StrCat("generation: ", generation);
    auto allocate =
        InBackground([&] { return client().Allocate("vm", "gpus {count: 2} " + field); });
    std::this_thread::sleep_for(std::chrono::microseconds(generation * 500));
    ASSERT_OK(client().Release("vm", field));
    const absl::Status status = allocate.get().status();
    EXPECT_TRUE(status.ok() || absl::IsAborted(status)) << status;
    ASSERT_THAT(client().List(), IsEmpty());
  }
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
}

TEST_F(HardwareFault, ATtlFreesOnlyAnAllocationThatNoVmEverUsed) {
  Start(SmallPcieHost());
  ASSERT_TRUE(client().Allocate("used", "gpus {count: 1} ttl {seconds: 4}")->has_expire_time());
  {
    const auto vm = machine().StartVm("acme", Pcis("10"));
    ASSERT_OK(vm);
    ASSERT_TRUE(Eventually([&] { return !client().Get("used")->has_expire_time(); }));
  }
  daemon_->Kill();
  Restart();
  ASSERT_OK(client().Allocate("unused", "gpus {count: 1} ttl {seconds: 4}"));
  EXPECT_TRUE(Eventually([&] { return client().CountEvents("EXPIRED") == 1; }));
  EXPECT_THAT(client().Get("unused"), Fails(Reason::kAllocationNotFound, ""));
  EXPECT_OK(client().Get("used"));
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
}

TEST_F(HardwareFault, AKilledHelperServerIsReplaced) {
  Start(SmallPcieHost());
  const std::string pid = std::to_string(daemon_->process().pid());
  int killed = 0;
  for (const std::string& process : ListDirectory("/proc")) {
    const std::string status = ReadFile("/proc/" + process + "/status").value_or("");
    if (status.find("PPid:\t" + pid + "\n") != std::string::npos) {
      killed += kill(std::stoi(process), SIGKILL) == 0 ? 1 : 0;
    }
  }
  ASSERT_EQ(killed, 1);
  EXPECT_TRUE(Eventually([&] { return client().Allocate("vm", 3).ok(); }));
}

}  // namespace
}  // namespace gpupart::testing
