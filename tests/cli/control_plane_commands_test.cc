// resize, update, drain, reload, the filters, and how errors are put.

#include "cli/simulated_host.h"
#include "gpupart/cli/wording.h"

namespace gpupart::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ControlPlaneCommands = SimulatedHostTest;

TEST_F(ControlPlaneCommands, LabelResizeAndFilter) {
  Start();
  EXPECT_THAT(Ctl({"allocate", "--label", "order=a,b=\"c", "vm-1", "--gpus", "2", "--numa-node",
                   "1", "--ttl", "1h", "--label", "x="}),
              Prints("order=a,b=\"c, x="));
  ASSERT_THAT(Ctl({"allocate", "vm-2", "--gpus", "1", "--tenant", "acme", "--numa-node", "0"}),
              Prints("Allocated"));
  EXPECT_THAT(Ctl({"list", "--label", "x="}), AllOf(Prints("vm-1"), Not(Prints("vm-2"))));
  EXPECT_THAT(Ctl({"list", "--tenant", "acme"}), AllOf(Prints("vm-2"), Not(Prints("vm-1"))));
  EXPECT_THAT(Ctl({"resize", "vm-1", "--gpus", "4", "--dry-run"}),
              Prints("Would resize vm-1: 4 GPUs"));
  EXPECT_THAT(Ctl({"resize", "vm-1", "--gpus", "4"}), Prints("keeps 2 of those"));
  EXPECT_THAT(Ctl({"update", "vm-1", "--remove-label", "x", "--ttl", "2h"}),
              AllOf(Prints("Expires:"), Not(Prints("x="))));
  EXPECT_THAT(Ctl({"update", "vm-1", "--no-ttl"}), AllOf(Prints("ready"), Not(Prints("Expires:"))));
  EXPECT_THAT(Ctl({"events", "--type", "resized,updated", "--id", "vm-1"}),
              AllOf(Prints("RESIZED"), Prints("UPDATED"), Not(Prints("READY"))));
  EXPECT_THAT(Ctl({"usage", "--csv"}), Prints(R"(,"{""order"":""a,b=\""c""}")"));
  EXPECT_THAT(Ctl({"reload"}), Prints("Reloaded."));

  const TempDir dir;
  ASSERT_THAT(Ctl({"support-bundle", "-o", dir / "bundle.tar.gz"}), Prints(""));
  EXPECT_THAT(RunProgram({"tar", "-xOf", dir / "bundle.tar.gz"}),
              AllOf(Prints("\"order\""), Not(Prints("a,b="))));

  EXPECT_THAT(Ctl({"list", "--label", "order"}), Refuses(2, "is not KEY=VALUE"));
  EXPECT_THAT(Ctl({"update", "vm-1", "--label", "a=1", "--label", "a=2"}),
              Refuses(2, "two values"));
  EXPECT_THAT(Ctl({"update", "vm-1"}), Refuses(2, "say what to change"));
  EXPECT_THAT(Ctl({"resize", "vm-1"}), Refuses(2, "--gpus"));
}

TEST_F(ControlPlaneCommands, DrainWaitsThroughARestartUntilTheHostIsEmpty) {
  Start();
  ASSERT_THAT(Ctl({"allocate", "vm-1", "--gpus", "1"}), Prints("Allocated"));
  EXPECT_THAT(Ctl({"drain", "--dry-run"}), PrintsMatch("not cordoned.*vm-1 +cold: "));
  EXPECT_THAT(Ctl({"drain", "--no-wait"}), Prints("is cordoned"));
  EXPECT_EQ(Ctl({"drain", "--timeout", "2"}).exit_code, 13);

  Process called_off(Command({"drain"}));
  ASSERT_TRUE(EventuallyPrints(called_off, "vm-1"));
  ASSERT_THAT(Ctl({"uncordon", "--host"}), Prints(""));
  EXPECT_EQ(called_off.Wait(), 6);

  Process drain(Command({"drain"}));
  ASSERT_TRUE(EventuallyPrints(drain, "vm-1"));
  daemon_->Kill();
  daemon_->Start();
  EXPECT_TRUE(drain.Running());
  ASSERT_THAT(Ctl({"release", "vm-1"}), Prints("Released"));
  EXPECT_EQ(drain.Wait(), 0);
  EXPECT_THAT(drain.Stdout(), HasSubstr("and empty."));
}

TEST_F(ControlPlaneCommands, ErrorsNameFlagsAndCarryTheirMetadata) {
  Start();
  const std::string long_text(300, 'x');
  const std::vector<std::pair<Words, std::string>> cases = {
      {{"allocate", "a b", "--gpus", "1"}, "error: the id \"a b\""},
      {{"allocate", "a", "--gpus", "2", "--device", kGpu}, "--gpus is 2 but --device names 1"},
      {{"allocate", "a", "--gpus", "1", "--nics", "9"}, "--nics is 9"},
      {{"allocate", "a", "--gpus", "1", "--ttl", "9000h"}, "--ttl must"},
      {{"allocate", "a", "--gpus", "1", "--tenant", long_text}, "error: --tenant \""},
      {{"allocate", "a", "--gpus", "1", "--model", long_text}, "error: --model \""},
      {{"allocate", "a", "--memory", "1000T"}, "--memory is"},
      {{"allocate", "a", "--vgpu", "T", "--scheduler", "best-effort", "--time-slice", "2s"},
       "--time-slice must"},
      {{"cordon", "--host", "--reason", long_text}, "error: --reason \""},
      {{"report-health", "a", "--xid", "1000"}, "--xid is 1000"},
      {{"events", "--after", "999"}, "--after is 999"},
  };
  for (const auto& [command, message] : cases) EXPECT_THAT(Ctl(command), Refuses(2, message));
  EXPECT_THAT(Ctl({"show", "allocation_id"}), Refuses(3, "\"allocation_id\""));
  EXPECT_EQ(cli::InCommandWords(
                Error(Reason::kInvalidRequest, R"(x "a\" owner_uid b" network.pkeys owner_uid)")),
            R"(x "a\" owner_uid b" network.pkeys --owner)");

  ASSERT_THAT(Ctl({"allocate", "a", "--device", kGpu}), Prints("Allocated"));
  const auto error =
      nlohmann::json::parse(Ctl({"allocate", "b", "--device", kGpu, "--json"}).out)["error"];
  EXPECT_EQ(error["metadata"]["device"], kGpu);
  EXPECT_EQ(error["metadata"]["holder_allocation_id"], "a");
}

}  // namespace
}  // namespace gpupart::testing
