// Faults from the kernel's log on a simulated host, through the built daemon.

#include <sys/resource.h>

#include <filesystem>
#include <fstream>

#include "gpupart/base/files.h"
#include "gpupart/sim/health.h"
#include "health/watch_fixture.h"

namespace gpupart::testing {
namespace {

TEST_F(Watch, Xid79TakesTheGpuAndItsPartitionsOffOfferUntilItIsReset) {
  Start(SmallBoard());
  EXPECT_TRUE(Becomes("20", kHealthy));
  EXPECT_EQ(client().Check("health").result(), v1::CHECK_RESULT_PASS);
  EXPECT_FALSE(client().Device("20:00.1").has_health());
  ASSERT_EQ(RunProgram({BuildPath("bin/gpupart-sim"), "--dir", daemon_->state_dir(), "xid",
                        "20:00.0", "79"})
                .exit_code,
            0);
  ASSERT_TRUE(IsQuarantined("20"));
  EXPECT_TRUE(Becomes("20", kFaulty, "restart_host"));
  EXPECT_THAT(HealthOf("20").detail(), HasSubstr("Xid 79"));
  EXPECT_TRUE(Counts("20", "xid 79", 1));
  EXPECT_THAT(Advice(), ElementsAre("DEVICE_FAULT restart_host", "QUARANTINED restart_host"));
  EXPECT_THAT(client().Check("health").detail(), HasSubstr("0000:20:00.0 is faulty"));

  std::vector<uint32_t> offered;
  const auto listing = client().Ask<v1::ListPartitionsResponse>().value();
  for (const v1::Partition& partition : listing.partitions()) {
    if (partition.available()) offered.push_back(partition.partition_id());
  }
  EXPECT_THAT(offered, ElementsAre(2, 4, 5, 6));
  EXPECT_FALSE(client().Allocate("all", 4).ok());

  ASSERT_OK(Reset("20"));
  EXPECT_TRUE(Becomes("20", kHealthy));
  daemon_->Kill();
  Restart();
  AwaitLook();
  EXPECT_EQ(Counted("20", "xid 79"), 0);
  EXPECT_OK(client().Allocate("all", 4));
}

TEST_F(Watch, AnApplicationsFaultIsOnlyCountedAndAnUnknownCodeWarns) {
  Start(SmallPcieHost());
  for (const uint32_t code : {13, 31, 31}) Xid("10", code);
  Xid("20", 200, "<b>\x1b[2J\xff");
  ASSERT_TRUE(Becomes("20", kWarning, "watch"));
  EXPECT_THAT(HealthOf("20").detail(), HasSubstr(R"(Xid 200: "<b>\x1b[2J\xff")"));
  EXPECT_EQ(Counted("10", "xid 31"), 2);
  EXPECT_EQ(HealthOf("10").state(), kHealthy);
  EXPECT_THAT(Advice(), ElementsAre("DEVICE_WARNING watch"));
  EXPECT_OK(client().Allocate("all", 3));
}

TEST_F(Watch, TheConfigOverridesTheTable) {
  Start(SmallBoard(), R"("health": {"xid": {"79": "none", "13": "inspect_hardware"},
      "sxid": {"23001": "watch"}, "aer": {"nonfatal": "restart_vm"}})");
  Xid("10", 79);
  Xid("20", 13);
  Aer("30", AerSeverity::kNonFatal);
  ASSERT_OK(sim::InjectSxid(machine(), Pci("50"), 23001));
  EXPECT_TRUE(Becomes("20", kFaulty, "inspect_hardware"));
  EXPECT_TRUE(Becomes("30", kWarning, "restart_vm"));
  EXPECT_TRUE(Becomes("50", kWarning, "watch"));
  EXPECT_EQ(HealthOf("10").state(), kHealthy);
}

TEST_F(Watch, ABadConfigIsExplained) {
  for (const auto& [section, expected] : std::map<std::string, std::string>{
           {R"({"xid": {"79": "reboot"}})", "health.xid.79: expected one of \"none\""},
           {R"({"xid": {"144-150": "none"}})", "one code from 1 to 999"},
           {R"({"xid": {"079": "none"}})", "one code from 1 to 999"},
           {R"({"sxid": {"100000": "none"}})", "one code from 1 to 99999"},
           {R"({"xids": {}})", "did you mean \"xid\""}}) {
    const TempDir dir;
    const Finished result = RunProgram({BuildPath("bin/gpupartd"), "--check-config", "--config",
                                        dir.Write("c.json", "{\"health\": " + section + "}")});
    EXPECT_NE(result.exit_code, 0);
    EXPECT_THAT(result.err, HasSubstr(expected));
  }
}

TEST_F(Watch, AFaultUnderAVmDegradesItsAllocationAndTouchesNothing) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("vm", "gpus {partition_id: 1}"));
  auto vm = machine().StartVm("acme", Pcis("20 40"));
  EXPECT_TRUE(Becomes("40", kUnknown));
  machine().TakeOperations();
  Aer("00:04.0", AerSeverity::kFatal);
  ASSERT_TRUE(GetsConditions("vm", "DEVICE_NEEDS_RESET"));
  EXPECT_TRUE(Becomes("40", kFaulty, "reset_device"));
  EXPECT_EQ(client().Device("40").state(), v1::DEVICE_STATE_ALLOCATED);
  ASSERT_OK(machine().SetDeviceDead(Pci("40"), true));
  EXPECT_TRUE(GetsConditions("vm", "HOST_NEEDS_RESTART"));
  EXPECT_EQ(client().Get("vm")->state(), v1::ALLOCATION_STATE_READY);
  EXPECT_THAT(machine().TakeOperations(), IsEmpty());

  ASSERT_OK(machine().SetDeviceDead(Pci("40"), false));
  vm->clear();
  EXPECT_THAT(Released("vm"), ElementsAre("0000:40:00.0"));
  EXPECT_TRUE(Becomes("20", kHealthy));
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(Watch, AFaultOnASlicedGpuDegradesEverySliceAndStopsNewOnes) {
  Start(TwoGpus(kH100));
  const std::string request = "mig {profile: '1g.10gb'}";
  const v1::Allocation first = client().Allocate("a", request).value();
  const std::string gpu = GpusOf(first).at(0).ToString();
  auto container = StartUsing(machine(), first, "a").value();
  ASSERT_EQ(GpusOf(client().Allocate("b", request).value()), GpusOf(first));
  // Making a neighbour's slice resets nothing, so it excuses nothing.
  EXPECT_THAT(While(
                  "gi_create", gpu, [&] { return client().Allocate("c", request); },
                  [&] { Xid(gpu, 119); }),
              Fails(Reason::kHardwareFailed, "Xid 119"));
  EXPECT_TRUE(GetsConditions("a", "DEVICE_NEEDS_RESET"));
  EXPECT_TRUE(GetsConditions("b", "DEVICE_NEEDS_RESET"));
  EXPECT_NE(GpusOf(client().Allocate("c", request).value()), GpusOf(first));
  EXPECT_THAT(Report("a", "xid: 48"), Fails(Reason::kWrongAllocationKind, "slice"));
  container.clear();
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(Watch, AFaultWhilePreparingOrReleasingIsNotLost) {
  Start(SmallPcieHost());
  EXPECT_THAT(While(
                  "reset", "10", [&] { return Take("a", "10"); }, [&] { Xid("10", 48); }),
              Fails(Reason::kHardwareFailed, "Xid 48"));
  EXPECT_TRUE(IsQuarantined("10"));
  EXPECT_THAT(client().List(), IsEmpty());

  ASSERT_OK(Take("b", "20"));
  EXPECT_THAT(While(
                  "reset", "20", [&] { return Released("b"); }, [&] { Xid("20", 79); }),
              ElementsAre("0000:20:00.0"));

  Xid("30", 95);
  EXPECT_THAT(client().Allocate("c", 1), Fails(Reason::kNoCapacity, ""));
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(Watch, WhatItsOwnResetProvokesIsOnlyCounted) {
  Start(SmallBoard());
  const auto provoke = [&] {
    Provoke("10", "00:01.0");
    ASSERT_OK(sim::InjectSxid(machine(), Pci("50"), 20034));
    ASSERT_OK(machine().SetDeviceDead(Pci("10"), true));
    AwaitLook();
    ASSERT_OK(machine().SetDeviceDead(Pci("10"), false));
  };
  ASSERT_OK(While(
      "reset", "10", [&] { return Take("vm", "10"); }, provoke));
  EXPECT_THAT(While(
                  "reset", "10", [&] { return Released("vm"); }, provoke),
              IsEmpty());
  AwaitLook();
  EXPECT_EQ(Counted("10", "xid 119"), 2);
  EXPECT_EQ(Counted("10", "aer fatal"), 2);
  EXPECT_THAT(Advice(), IsEmpty());

  // The same again, with nothing under way.
  Provoke("10", "00:01.0");
  EXPECT_TRUE(IsQuarantined("10"));
}

TEST_F(Watch, NorIsItHeldAgainstAGpuAfterACrashInTheMiddle) {
  Start(SmallPcieHost());
  EXPECT_FALSE(While(
                   "reset", "10", [&] { return Take("vm", "10"); },
                   [&] {
                     daemon_->Kill();
                     Provoke("10", "00:01.0");
                   })
                   .ok());
  Restart();
  ASSERT_TRUE(Settles());
  AwaitLook();
  EXPECT_EQ(Counted("10", "xid 119"), 1);
  EXPECT_EQ(client().Device("10").state(), v1::DEVICE_STATE_FREE);
}

TEST_F(Watch, AResetCuresWhatCameBeforeItButNotWhatComesAfter) {
  Start(SmallPcieHost());
  Xid("10", 48);
  ASSERT_TRUE(IsQuarantined("10"));
  EXPECT_OK(While(
      "unbind", "10", [&] { return Reset("10"); }, [&] { Xid("10", 79); }));
  AwaitLook();
  EXPECT_EQ(client().Device("10").state(), v1::DEVICE_STATE_FREE);

  Xid("10", 48);
  ASSERT_TRUE(IsQuarantined("10"));
  machine().TakeOperations();
  ASSERT_OK(machine().AddFault({{"unbind", "0000:10:00.0"}, Effect::kHang, /*skip=*/1}));
  auto reset = InBackground([&] { return Reset("10"); });
  std::ptrdiff_t unbinds = 0;
  ASSERT_TRUE(Eventually([&] {
    unbinds += std::ranges::count(machine().TakeOperations(), "unbind", &sim::Operation::name);
    return unbinds == 2;
  }));
  Xid("10", 140);
  ASSERT_OK(machine().ClearFaults());
  EXPECT_THAT(reset.get(), Fails(Reason::kHardwareFailed, "Xid 140"));
  EXPECT_TRUE(IsQuarantined("10"));
  EXPECT_OK(Reset("10"));
}

TEST_F(Watch, AGpuThatIsNeverHandedOutWholeCanLeaveQuarantineToo) {
  Start(SmallPcieHost(), R"("reserved": ["10:00.0"])");
  ASSERT_OK(machine().SetDeviceDead(Pci("10"), true));
  ASSERT_TRUE(Becomes("10", kFaulty, "restart_host"));
  EXPECT_FALSE(Reset("10").ok());
  ASSERT_OK(machine().SetDeviceDead(Pci("10"), false));
  EXPECT_OK(Reset("10"));
  EXPECT_TRUE(Becomes("10", kHealthy));
  EXPECT_THAT(machine().TakeOperations(), IsEmpty());
}

TEST_F(Watch, ARestartNeitherReplaysNorMisses) {
  Start(SmallPcieHost());
  Xid("10", 200);
  Xid("10", 13);
  ASSERT_TRUE(Counts("10", "xid 13", 1));
  daemon_->Kill();
  Xid("20", 48);
  Aer("30", AerSeverity::kNonFatal);
  Restart();
  ASSERT_TRUE(IsQuarantined("20"));
  ASSERT_TRUE(IsQuarantined("30"));
  EXPECT_THAT(HealthOf("10").errors(), IsEmpty());
  const std::vector<std::string> advice = Advice();
  EXPECT_EQ(advice.size(), 5);

  ASSERT_OK(Reset("30"));
  daemon_->Kill();
  Restart();
  AwaitLook();
  EXPECT_EQ(Advice(), advice);
  EXPECT_TRUE(Becomes("20", kFaulty, "reset_device"));
  EXPECT_EQ(HealthOf("30").state(), kHealthy);

  // The next boot's records are numbered from 0 again.
  daemon_->Reboot();
  Xid("10", 48);
  EXPECT_TRUE(IsQuarantined("10"));
  EXPECT_EQ(client().CountEvents("KERNEL_LOG_OVERRUN"), 0);
}

TEST_F(Watch, AfterARebootAnAllocationGetsItsGpuBackOnceThatIsReset) {
  Start(SmallPcieHost());
  ASSERT_OK(Take("vm", "10"));
  ASSERT_OK(machine().SetDeviceDead(Pci("10"), true));
  ASSERT_TRUE(GetsConditions("vm", "HOST_NEEDS_RESTART"));
  daemon_->Reboot();
  ASSERT_TRUE(Becomes("10", kFaulty, "reset_device"));
  EXPECT_EQ(client().Get("vm")->state(), v1::ALLOCATION_STATE_PREPARING);
  ASSERT_OK(Reset("10"));
  ASSERT_TRUE(Settles());
  EXPECT_TRUE(GetsConditions("vm", ""));
  EXPECT_TRUE(Becomes("10", kUnknown));
}

TEST_F(Watch, RecordsThatWereOverwrittenAreReportedOnce) {
  Start(SmallPcieHost());
  Xid("10", 13);
  ASSERT_TRUE(Counts("10", "xid 13", 1));
  daemon_->Kill();
  ASSERT_OK(ReplaceFile(LogPath(), "6,700,1,-;the oldest that is left\n"));
  for (int run = 0; run < 2; ++run) {
    Restart();
    AwaitLook();
    EXPECT_THAT(Advice(), ElementsAre("KERNEL_LOG_OVERRUN watch"));
    daemon_->Kill();
  }
}

TEST_F(Watch, AMissingLogIsAWarning) {
  Build(SmallPcieHost());
  std::filesystem::remove(LogPath());
  Restart();
  ASSERT_TRUE(
      Eventually([&] { return client().Check("health").result() == v1::CHECK_RESULT_WARN; }));
  EXPECT_THAT(client().Check("health").detail(), HasSubstr("/dev/kmsg"));
  EXPECT_THAT(client().Host().kernel_log_problem(), HasSubstr("/dev/kmsg"));
  EXPECT_TRUE(Becomes("10", kUnknown));
  EXPECT_OK(Take("vm", "20"));
  Xid("10", 13);
  EXPECT_TRUE(Becomes("10", kHealthy));
}

TEST_F(Watch, AFloodStaysBoundedAndHidesNoFault) {
  Start(SmallPcieHost());
  constexpr uint64_t kLines = 30'000;
  std::string flood;
  for (uint64_t line = 0; line < kLines; ++line) {
    absl::StrAppend(&flood, "4,", line,
                    ",1,-;NVRM: Xid (PCI:0000:10:00): ", line % 2 == 0 ? 13 : 200 + line, ", x\n");
  }
  std::ofstream(LogPath(), std::ios::app) << flood;
  for (int repeat = 0; repeat < 50; ++repeat) Xid("10", 48);
  ASSERT_TRUE(Counts("10", "xid 48", 50));
  EXPECT_EQ(Counted("10", "xid 13"), kLines / 2);
  EXPECT_EQ(Counted("10", "xid other"), kLines / 2 - 16);
  EXPECT_EQ(HealthOf("10").errors_size(), 19);
  EXPECT_THAT(Advice(), AllOf(::testing::SizeIs(11), Contains("QUARANTINED reset_device")));
}

TEST_F(Watch, AnIdlePassWritesNothing) {
  Start(LinkedGpus());
  ASSERT_OK(machine().SetDeviceDead(Pci("10"), true));
  ASSERT_TRUE(IsQuarantined("10"));
  AwaitLook();
  const auto state = [&] { return ReadFile(daemon_->state_dir() + "/state.db-wal", 1 << 26); };
  const std::string before = state().value();
  ASSERT_OK(sim::WriteKernelLog(machine(), "eth0: link is up"));
  // Many passes. AwaitLook's own errors would be stored.
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  EXPECT_TRUE(state().value() == before);
}

TEST_F(Watch, AFaultThatTheDiskRefusesIsShownAndStoredLater) {
  Start(SmallPcieHost());
  AwaitLook();
  const auto limit_files = [&](rlim_t bytes) {
    const rlimit limit{bytes, RLIM_INFINITY};
    ASSERT_EQ(prlimit(daemon_->process().pid(), RLIMIT_FSIZE, &limit, nullptr), 0);
  };
  limit_files(4096);
  Xid("10", 48);
  ASSERT_TRUE(Becomes("10", kFaulty, "reset_device"));
  EXPECT_THAT(Take("vm", "10"), Fails(Reason::kDeviceUnavailable, "quarantined"));
  limit_files(RLIM_INFINITY);
  EXPECT_TRUE(Eventually([&] { return !Advice().empty(); }));
  EXPECT_TRUE(IsQuarantined("10"));
  EXPECT_THAT(Advice(), ElementsAre("DEVICE_FAULT reset_device", "QUARANTINED reset_device"));
}

TEST_F(Watch, AFatalSxidTakesOutTheBoardUntilTheHostRestarts) {
  Start(SmallBoard());
  ASSERT_OK(sim::InjectSxid(machine(), Pci("50"), 12028, "Non-fatal, Link 32"));
  ASSERT_OK(sim::InjectSxid(machine(), Pci("50"), 20034));
  ASSERT_TRUE(Becomes("50", kWarning, "restart_vm"));
  EXPECT_EQ(Counted("50", "sxid 20034"), 1);
  ASSERT_OK(client().Allocate("vm", "gpus {partition_id: 1}"));

  ASSERT_OK(sim::InjectSxid(machine(), Pci("50"), 23001));
  EXPECT_TRUE(GetsConditions("vm", "HOST_NEEDS_RESTART"));
  for (const char* device : {"10", "20", "30", "40", "50"}) {
    EXPECT_TRUE(Becomes(device, kFaulty, "restart_host")) << device;
  }
  ASSERT_OK(client().Release("vm"));
  daemon_->Kill();
  Restart();
  EXPECT_THAT(Reset("10"), Fails(Reason::kHardwareFailed, "SXid 23001"));
  EXPECT_TRUE(Becomes("10", kFaulty, "restart_host"));

  daemon_->Reboot();
  EXPECT_TRUE(Becomes("50", kHealthy));
  EXPECT_TRUE(Becomes("10", kFaulty, "reset_device"));
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
  EXPECT_OK(client().Allocate("vm", 4));
}

}  // namespace
}  // namespace gpupart::testing
