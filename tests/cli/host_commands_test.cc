#include <algorithm>
#include <csignal>

#include "cli/simulated_host.h"

namespace gpupart::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

using HostCommandsTest = SimulatedHostTest;

constexpr char kSmallHost[] = R"(node 0 0-7
0000:10:01.0 0604 8086:352a numa=0 group=1
  0000:11:00.0 0604 1000:c030 group=2
    0000:12:00.0 0604 1000:c030 group=3
      0000:13:00.0 0302 10de:26b9 driver=nvidia group=4
    0000:12:01.0 0604 1000:c030 group=5
      0000:14:00.0 0302 10de:26b9 driver=nvidia group=6
    0000:12:02.0 0604 1000:c030 group=7
      0000:15:00.0 0108 144d:a80a driver=nvme group=6
    0000:12:03.0 0604 1000:c030 group=8
      0000:16:00.0 0108 144d:a80a driver=nvme group=9
)";

TEST_F(HostCommandsTest, StatusShowsTheHostAndItsCapacity) {
  Start();
  ASSERT_THAT(Ctl({"allocate", "a", "--gpus", "4"}), Prints("Allocated"));
  const Finished status = Ctl({"status"});
  EXPECT_THAT(status, Prints("(simulated)\n"));
  EXPECT_THAT(status, Prints("Fabric:  shared NVSwitch, ready\n"));
  EXPECT_THAT(status, Prints("GPUs:    8 (4 free, 4 allocated)\n"));
  EXPECT_THAT(status, Prints("SIZE    FREE  TOTAL\n"
                             "1 GPU   4     8\n"
                             "2 GPUs  2     4\n"
                             "4 GPUs  1     2\n"
                             "8 GPUs  0     1\n"));
}

TEST_F(HostCommandsTest, JsonIncludesDefaultValues) {
  Start();
  nlohmann::json host = Json({"status"})["host"];
  EXPECT_EQ(host["simulated"], true);
  EXPECT_EQ(host["cordonReason"], "");
  EXPECT_EQ(host["gpus"]["allocated"], 0);
  EXPECT_EQ(host["fabric"]["mode"], "FABRIC_MODE_SHARED");
  EXPECT_EQ(Ctl({"--json", "list"}).out,
            "{\n  \"allocations\": [],\n  \"nextPageToken\": \"\"\n}\n");
}

TEST_F(HostCommandsTest, EveryOtherCommandNotesThatTheHostIsSimulated) {
  Start();
  for (const Words& command : std::vector<Words>{{"check"},
                                                 {"topology", "--json"},
                                                 {"partitions"},
                                                 {"events"},
                                                 {"module-map"},
                                                 {"snapshot"},
                                                 {"wait", "a"},
                                                 {"release", "a"}}) {
    EXPECT_THAT(Ctl(command).err, HasSubstr("is a simulated host")) << command[0];
  }
}

TEST_F(HostCommandsTest, CheckFailsWithARemedyOnceFabricManagerStops) {
  Start();
  EXPECT_THAT(Ctl({"check"}), Prints(" 0 failed.\n"));
  ASSERT_OK(daemon_->machine().SetFabricManager(sim::FabricManagerState::kStopped));
  ASSERT_TRUE(Eventually([&] { return Ctl({"check"}).exit_code != 0; }));
  EXPECT_THAT(Ctl({"check"}), Prints("\nFAIL ", 11));
  EXPECT_THAT(Ctl({"check"}), Prints("Remedy: ", 11));
  EXPECT_THAT(Ctl({"check", "--json"}), Prints("CHECK_RESULT_FAIL", 11));
  EXPECT_THAT(Ctl({"status"}), Prints("shared NVSwitch, unavailable: "));
  EXPECT_THAT(Ctl({"allocate", "a", "--gpus", "2"}), Refuses(7, "[FABRIC_UNAVAILABLE]"));
}

TEST_F(HostCommandsTest, TopologyCollapsesSwitchesAndSaysWhyAGpuIsBlocked) {
  Start(kSmallHost);
  const Finished tree = Ctl({"topology"});
  EXPECT_THAT(tree, PrintsMatch("\nNUMA node 0, CPUs 0-7\n"
                                "`- root bus 0000:10\n"
                                "   `- 0000:11:00.0 switch [^\n]*\n"
                                "      \\|- 0000:13:00.0 GPU +L40S +nvidia +4 +healthy +free\n"
                                "      \\|- 0000:14:00.0 GPU +L40S +nvidia +6 +healthy +blocked\n"
                                "      `- 0000:15:00.0 storage [^\n]* nvme +6[^\n]*\n\n"));
  EXPECT_THAT(tree, PrintsMatch("SHARES_GROUP[^\n]*0000:14:00.0 shares IOMMU group 6"));
  EXPECT_THAT(tree.out, Not(HasSubstr("0000:16:00.0")));

  const Finished all = Ctl({"topology", "--all"});
  EXPECT_THAT(all, Prints("0000:10:01.0 root port"));
  EXPECT_THAT(all, Prints("0000:16:00.0 storage"));
  EXPECT_EQ(Json({"topology"})["devices"].size(), 10U);
}

TEST_F(HostCommandsTest, TopologyShowsModulesAndOwners) {
  Start();
  ASSERT_THAT(Ctl({"allocate", "a", "--device", kGpu}), Prints("Allocated"));
  EXPECT_THAT(
      Ctl({"topology"}),
      PrintsMatch("19:00.0 GPU +H100 SXM5 80GB +vfio-pci +[0-9]+ +2 +unknown +allocated to a\n"));
  EXPECT_THAT(Ctl({"topology"}), PrintsMatch(" NVSwitch [^\n]* stays on the host .FABRIC.\n"));
}

TEST_F(HostCommandsTest, PartitionsShowsWhatIsActiveAndAvailable) {
  Start();
  ASSERT_THAT(Ctl({"allocate", "a", "--partition", "3"}), Prints("Allocated"));
  const Finished partitions = Ctl({"partitions"});
  EXPECT_THAT(partitions, PrintsMatch("\n0 +8 +1,2,3,4,5,6,7,8 +unavailable: "));
  EXPECT_THAT(partitions, PrintsMatch("\n3 +2 +1,3 +active for a\n4 +2 +2,4 +available\n"));
  EXPECT_THAT(partitions, PrintsMatch("\n2 +0000:19:00.0\n"));
  EXPECT_EQ(Json({"partitions"})["partitions"][0]["partitionId"], 0);
}

TEST_F(HostCommandsTest, AHostWithoutNvSwitchHasNoPartitionsOrModuleMap) {
  Start("pcie-l40s");
  EXPECT_THAT(Ctl({"partitions"}), Prints("No partitions."));
  EXPECT_THAT(Ctl({"module-map"}), Refuses(6, "[NO_FABRIC]"));
}

TEST_F(HostCommandsTest, ModuleMapIsAConfigThatTheDaemonAccepts) {
  Start();
  const Finished printed = Ctl({"module-map"});
  EXPECT_EQ(nlohmann::json::parse(printed.out), R"({"fabric": {"module_map": {
      "0000:19:00.0": 2, "0000:3b:00.0": 4, "0000:4c:00.0": 1, "0000:5d:00.0": 3,
      "0000:9b:00.0": 7, "0000:bb:00.0": 5, "0000:cb:00.0": 6, "0000:db:00.0": 8}}})"_json);
  const std::string config = daemon_->dir().Write("map.json", printed.out);
  EXPECT_THAT(RunProgram({BuildPath("bin/gpupartd"), "--simulate", "hgx-h100", "--state-dir",
                          daemon_->dir() / "unused", "--config", config, "--check-config"}),
              Prints(""));
}

TEST_F(HostCommandsTest, ModuleMapNamesTheGpusThatItLacks) {
  std::string host = sim::LoadDescription("hgx-h100").value();
  const std::string on_nvidia = "driver=nvidia module=2 persistence=on";
  host.replace(host.find(on_nvidia), on_nvidia.size(), "driver=none module=2");
  const std::string second = "driver=nvidia module=4 persistence=on";
  host.replace(host.find(second), second.size(), "driver=none module=4");
  Start(host);
  EXPECT_THAT(Ctl({"module-map"}), Refuses(6, "known for 0000:19:00.0, 0000:3b:00.0;"));
  EXPECT_THAT(Ctl({"status"}), Prints("Module map:  incomplete"));
}

TEST_F(HostCommandsTest, EventsPrintsThoseAfterANumber) {
  Start();
  ASSERT_THAT(Ctl({"allocate", "first", "--gpus", "1"}), Prints("Allocated"));
  const std::string lines = Ctl({"events", "--json"}).out;
  const std::string last = std::to_string(std::ranges::count(lines, '\n'));
  EXPECT_THAT(lines, HasSubstr(R"({"event":{"sequence":")" + last + "\""));
  ASSERT_THAT(Ctl({"allocate", "second", "--gpus", "1"}), Prints("Allocated"));
  const Finished later = Ctl({"events", "--after", last});
  EXPECT_THAT(later, PrintsMatch("Z  info [^\n]*second"));
  EXPECT_THAT(later.out, Not(HasSubstr("first")));
}

TEST_F(HostCommandsTest, FollowingEventsResumesAfterARestart) {
  Start();
  Process follower(Command({"events", "--follow", "--json"}));
  ASSERT_THAT(Ctl({"allocate", "before", "--gpus", "1"}), Prints("Allocated"));
  ASSERT_TRUE(EventuallyPrints(follower, "before"));
  daemon_->Kill();
  daemon_->Start();
  ASSERT_THAT(Ctl({"allocate", "after", "--gpus", "1"}), Prints("Allocated"));
  ASSERT_TRUE(EventuallyPrints(follower, R"("allocationId":"after")"));
  EXPECT_TRUE(Eventually([&] { return follower.Stdout() == Ctl({"events", "--json"}).out; }));
  EXPECT_TRUE(follower.Running());
}

TEST_F(HostCommandsTest, AStoppedDaemonTimesOutWithNothingChanged) {
  Start();
  daemon_->process().Signal(SIGSTOP);
  EXPECT_THAT(Ctl({"allocate", "a", "--gpus", "1", "--timeout", "1"}), Refuses(13, "[TIMED_OUT]"));
  daemon_->process().Signal(SIGCONT);
  EXPECT_THAT(Ctl({"list"}), Prints("No allocations.\n"));
}

TEST_F(HostCommandsTest, ReachesASocketWhosePathLooksLikeAUri) {
  Start();
  const std::string link = daemon_->dir() / "a b?c#d%41.sock";
  ASSERT_EQ(symlink(daemon_->socket_path().c_str(), link.c_str()), 0);
  EXPECT_THAT(RunCtl(link, {"list"}), Prints("No allocations."));
}

}  // namespace
}  // namespace gpupart::testing
