#include <pwd.h>
#include <unistd.h>

#include "cli/simulated_host.h"

namespace gpupart::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class AllocationCommandsTest : public SimulatedHostTest {
 protected:
  void SetUp() override { Start(); }

  void AllocateTheGpu() const {
    ASSERT_THAT(Ctl({"allocate", "a", "--device", kGpu}), Prints("Allocated a"));
  }

  void AddFault(const std::string& operation, sim::Effect effect) const {
    ASSERT_OK(daemon_->machine().AddFault(
        {.operation = {operation, kGpu}, .effect = effect, .times = -1}));
  }
};

TEST_F(AllocationCommandsTest, RendersIntoADomainFile) {
  AllocateTheGpu();
  const TempDir dir;
  const Finished example = Ctl({"render", "a"});
  EXPECT_THAT(example, Prints("managed='no'"));
  EXPECT_EQ(Ctl({"render", "a", "--domain", dir.Write("vm.xml", example.out)}).out, example.out);
  EXPECT_THAT(Ctl({"render", "a", "--format", "cloud-hypervisor"}), Prints("--device\n"));
  EXPECT_THAT(Ctl({"render", "a", "--format", "xen"}), Refuses(2, "use libvirt"));
  EXPECT_THAT(Ctl({"render", "a", "--domain", dir.Write("empty", "\n")}), Refuses(2, "is empty"));
  EXPECT_THAT(Ctl({"render", "a", "--domain", dir.Write("latin1", "<a>\xe9</a>")}),
              Refuses(2, "UTF-8"));
}

TEST_F(AllocationCommandsTest, AllocatesListsShowsAndReleases) {
  const Finished allocated = Ctl({"allocate", "vm", "--partition", "4", "--tenant", "alice"});
  EXPECT_THAT(allocated, Prints("Allocated vm: 2 GPUs in partition 4, for alice.\nWhy: "));
  EXPECT_THAT(allocated, PrintsMatch("\n0000:19:00.0 +GPU +H100 SXM5 80GB +vfio-pci "));
  EXPECT_THAT(Ctl({"list"}), PrintsMatch("\nvm +alice +ready +passthrough +2 +4 +2[-0-9]+T"));
  EXPECT_THAT(Ctl({"show", "vm"}), PrintsMatch("Tenant: +alice\nState: +ready\n"));
  EXPECT_THAT(Ctl({"wait", "vm"}), Prints("vm is ready.\n"));
  EXPECT_EQ(Json({"wait", "vm"}), Json({"show", "vm"}));

  EXPECT_THAT(Ctl({"release", "vm"}), Prints("Released vm.\n"));
  EXPECT_THAT(Ctl({"release", "vm"}), Prints("Nothing to release"));
  EXPECT_EQ(Json({"release", "vm"}),
            R"({"cleaningDevices": [], "quarantinedDevices": [], "released": false})"_json);
  EXPECT_THAT(Ctl({"list"}), Prints("No allocations.\n"));
}

TEST_F(AllocationCommandsTest, SendsEveryOptionOfAllocate) {
  const passwd* user = getpwuid(geteuid());
  const std::string owner = user != nullptr ? user->pw_name : std::to_string(geteuid());
  nlohmann::json allocation =
      Json({"allocate", "--device", "19:00.0, 3B:00.0", "--device", "pci_0000_4c_00_0", "--device",
            "5d:00.0", "status", "--model", "h100", "--owner", owner, "--ttl", "1h", "--generation",
            "010", "--tenant="})["allocation"];
  EXPECT_EQ(allocation["allocationId"], "status");
  EXPECT_EQ(allocation["partitionId"], 1);
  EXPECT_EQ(allocation["ownerUid"], geteuid());
  EXPECT_EQ(allocation["generation"], "10");
  EXPECT_THAT(Ctl({"show", "status"}), Prints("Z, unless a VM uses it first\n"));
  EXPECT_THAT(Ctl({"release", "status", "--generation", "9"}), Prints("of generation 9 or older"));
  EXPECT_THAT(Ctl({"release", "status", "--generation", "10"}), Prints("Released status."));
}

TEST_F(AllocationCommandsTest, ADryRunChangesNothing) {
  for (const char* flag : {"--dry-run", "--validate-only"}) {
    EXPECT_THAT(Ctl({"allocate", "a", "--partition", "0", flag}),
                Prints("Would allocate a: 8 GPUs in partition 0.\n"));
  }
  EXPECT_THAT(Ctl({"list"}), Prints("No allocations."));
}

TEST_F(AllocationCommandsTest, EachKindOfRefusalHasItsExitCode) {
  AllocateTheGpu();
  EXPECT_THAT(Ctl({"allocate", "../x", "--gpus", "1"}), Refuses(2, "[INVALID_REQUEST]"));
  EXPECT_THAT(Ctl({"show", "b"}), Refuses(3, "[ALLOCATION_NOT_FOUND]"));
  EXPECT_THAT(Ctl({"wait", "b"}), Refuses(3, "[ALLOCATION_NOT_FOUND]"));
  EXPECT_THAT(Ctl({"allocate", "a", "--gpus", "2"}), Refuses(4, "[ALLOCATION_EXISTS]"));
  EXPECT_THAT(Ctl({"allocate", "b", "--gpus", "8"}), Refuses(5, "[NO_CAPACITY]"));
  EXPECT_THAT(Ctl({"allocate", "b", "--gpus", "3"}), Refuses(6, "[SIZE_NOT_OFFERED]"));
  EXPECT_THAT(Ctl({"allocate", "b", "--gpus", "1", "--model", "b200"}),
              Refuses(6, "[NO_MATCHING_GPU]"));
  EXPECT_THAT(Ctl({"allocate", "b", "--gpus", "3", "--json"}),
              Prints(R"({"error":{"code":"FAILED_PRECONDITION","reason":"SIZE_NOT_OFFERED",)", 6));

  const auto vm = daemon_->machine().StartVm("alice", {kGpuAddress});
  ASSERT_OK(vm);
  EXPECT_THAT(Ctl({"release", "a"}), Refuses(6, "[DEVICE_HELD]"));
}

TEST_F(AllocationCommandsTest, AReportedXidShowsWithItsAction) {
  AllocateTheGpu();
  EXPECT_THAT(Ctl({"report-health", "a", "--xid", "13"}), Prints("Its health is unknown"));
  const auto says_what_to_do = PrintsMatch("Xid 79[^\n]* .recommended action: [A-Za-z_]+.");
  EXPECT_THAT(Ctl({"report-health", "a", "--xid", "79", "--gpu", "19:00.0"}), says_what_to_do);
  for (const Words& view : {Words{"show", "a"}, Words{"topology"}, Words{"events"}}) {
    EXPECT_THAT(Ctl(view), says_what_to_do);
  }
}

TEST_F(AllocationCommandsTest, AFailedResetQuarantinesUntilResetSucceeds) {
  AllocateTheGpu();
  AddFault("reset", sim::Effect::kFail);
  EXPECT_THAT(Ctl({"release", "a"}),
              Prints("Released a, but left 1 device quarantined:\n  0000:19:00.0", 12));
  EXPECT_THAT(Ctl({"topology"}), PrintsMatch("19:00.0 GPU [^\n]* quarantined\n"));
  EXPECT_THAT(Ctl({"reset", kGpu}), Refuses(8, "[HARDWARE_FAILED]"));

  ASSERT_OK(daemon_->machine().ClearFaults());
  EXPECT_THAT(Ctl({"reset", "19:00.0"}), Prints("Reset 0000:19:00.0.\n"));
  EXPECT_THAT(Ctl({"status"}), Prints("8 (8 free)"));
}

TEST_F(AllocationCommandsTest, ASlowCallShowsProgress) {
  AddFault("unbind", sim::Effect::kHang);
  Process allocate(Command({"allocate", "a", "--device", kGpu}));
  ASSERT_TRUE(EventuallyNotes(allocate, "s] Allocating a\n"));
  ASSERT_OK(daemon_->machine().ClearFaults());
  EXPECT_EQ(allocate.Wait(), 0) << allocate.Stderr();
}

TEST_F(AllocationCommandsTest, ACallThatBreaksOffHasAnUnknownOutcome) {
  AddFault("unbind", sim::Effect::kHang);
  Process allocate(Command({"allocate", "a", "--device", kGpu, "--json"}));
  ASSERT_TRUE(Eventually([&] { return Ctl({"show", "a"}).exit_code == 0; }));
  daemon_->Kill();
  EXPECT_EQ(allocate.Wait(), 10);
  EXPECT_THAT(allocate.Stdout(), HasSubstr(R"("reason":"OUTCOME_UNKNOWN")"));
  EXPECT_THAT(allocate.Stdout(), HasSubstr("Repeating the command is safe"));
  ASSERT_OK(daemon_->machine().ClearFaults());
}

TEST_F(AllocationCommandsTest, WaitOutlastsTheDaemonAndFabricManager) {
  AllocateTheGpu();
  daemon_->Kill();
  ASSERT_OK(daemon_->machine().Reboot());
  ASSERT_OK(daemon_->machine().SetFabricManager(sim::FabricManagerState::kStopped));
  Process wait(Command({"wait", "a"}));
  ASSERT_TRUE(EventuallyNotes(wait, "Waiting for a: nothing listens on "));
  daemon_->Start();
  ASSERT_TRUE(EventuallyNotes(wait, "Fabric Manager")) << wait.Stderr();
  EXPECT_THAT(Ctl({"list"}), Prints("preparing, waiting"));
  ASSERT_OK(daemon_->machine().SetFabricManager(sim::FabricManagerState::kRunning));
  EXPECT_EQ(wait.Wait(), 0) << wait.Stderr();
  EXPECT_EQ(wait.Stdout(), "a is ready.\n");
}

TEST_F(AllocationCommandsTest, RepairAcceptsAReplacedGpu) {
  AllocateTheGpu();
  std::string replaced = sim::LoadDescription("hgx-h100").value();
  replaced.insert(replaced.find("module=2"), "uuid=GPU-new serial=01-02-03-04-05-06-07-08 ");
  daemon_->Reboot(replaced);
  EXPECT_THAT(Ctl({"wait", "a"}), Refuses(6, "[ALLOCATION_DEGRADED]"));
  EXPECT_THAT(Ctl({"list"}), Prints("\na is degraded ("));
  EXPECT_THAT(Ctl({"repair", "a", "--device", kGpu}), Prints("Repaired a: 1 GPU in partition 8."));
  EXPECT_THAT(Ctl({"wait", "a"}), Prints("a is ready.\n"));
}

TEST_F(AllocationCommandsTest, ActivatesAndDeactivatesAPartition) {
  EXPECT_THAT(Ctl({"activate", "job", "--partition", "0", "--tenant", "bob"}),
              Prints("Activated job: 8 GPUs in partition 0, for bob.\n"));
  EXPECT_THAT(daemon_->machine().ActivePartitions(), ElementsAre(0));
  EXPECT_THAT(Ctl({"list"}), Prints("fabric only"));
  EXPECT_THAT(Ctl({"deactivate", "job"}), Prints("Deactivated job.\n"));
  EXPECT_THAT(daemon_->machine().ActivePartitions(), IsEmpty());
}

TEST_F(AllocationCommandsTest, AdoptsWhatSomeoneElseActivated) {
  EXPECT_THAT(Ctl({"adopt", "old", "--partition", "3"}), Refuses(6, "[NOT_ADOPTABLE]"));
  ASSERT_OK(daemon_->machine().SetPartitionActive(3, true));
  ASSERT_OK(daemon_->machine().SetPartitionActive(8, true));
  ASSERT_TRUE(Eventually([&] { return Json({"status"})["host"]["gpus"]["foreign"] == 3; }));
  EXPECT_THAT(Ctl({"partitions"}), PrintsMatch("1,3 +active, foreign\n"));
  EXPECT_THAT(Ctl({"adopt", "old", "--partition", "3", "--tenant", "carol"}),
              Prints("Adopted old: 2 GPUs in partition 3, for carol.\n"));
  EXPECT_EQ(
      Json({"adopt", "one", "--device", kGpu, "--generation", "4"})["allocation"]["generation"],
      "4");
}

TEST_F(AllocationCommandsTest, CordonsAGpuOrTheHost) {
  EXPECT_THAT(Ctl({"cordon", "19:00.0", "--reason", "fan noise"}), Prints("Cordoned 0000:19:00.0"));
  EXPECT_THAT(Ctl({"topology"}), Prints("fan noise"));
  EXPECT_THAT(Ctl({"uncordon", kGpu}), Prints("Uncordoned 0000:19:00.0.\n"));

  EXPECT_THAT(Ctl({"cordon", "--host", "--reason", "upgrade"}), Prints("Cordoned the host"));
  EXPECT_THAT(Ctl({"status"}), Prints("Cordoned:  upgrade\n"));
  EXPECT_THAT(Ctl({"allocate", "a", "--gpus", "1"}), Refuses(5, "[HOST_CORDONED]"));
  EXPECT_THAT(Ctl({"uncordon", "--host", "--json"}), Prints("{}\n"));
  AllocateTheGpu();
}

}  // namespace
}  // namespace gpupart::testing
