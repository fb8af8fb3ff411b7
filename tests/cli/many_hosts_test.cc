// --hosts for list, check, usage and release, and allocate --host-count.

#include <absl/strings/str_split.h>

#include <csignal>
#include <filesystem>

#include "cli/simulated_host.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

class ManyHostsTest : public ::testing::Test {
 protected:
  void SetUp() override {
    for (int index = 0; index < 3; ++index) {
      hosts_.push_back(Daemon::Simulating(TwoPairs(kIb), Config(3)));
      On(index).Check("gpus");
      lines_ += hosts_.back()->address() + "\n";
    }
  }

  static std::string Config(int acmes_key) {
    return absl::StrCat(
        R"("network": {"pkeys": {"first": 1, "last": 9}, "tenants": {"acme": {"pkey": )", acmes_key,
        "}}}");
  }

  Client On(size_t host) const { return Client(hosts_[host]->address()); }

  Words Command(Words arguments) const {
    arguments.insert(arguments.begin(), BuildPath("bin/gpupartctl"));
    arguments.insert(arguments.end(), {"--hosts", dir_.Write("hosts", lines_)});
    return arguments;
  }
  Finished Ctl(const Words& arguments) const { return RunProgram(Command(arguments)); }

  static Words Group(const std::string& hosts, const Words& more = {"--tenant", "acme"}) {
    Words arguments = {"allocate", "job", "--gpus", "2", "--nics", "1", "--host-count", hosts};
    arguments.insert(arguments.end(), more.begin(), more.end());
    return arguments;
  }

  // For each host, the job's pkey, or 0.
  std::vector<uint32_t> Keys() const {
    std::vector<uint32_t> keys;
    keys.reserve(hosts_.size());
    for (size_t host = 0; host < hosts_.size(); ++host)
      keys.push_back(On(host).Get("job").value_or(v1::Allocation()).network().pkey());
    return keys;
  }

  // Returns once the first two hosts have their parts, and the third is stuck making its own.
  void StartAndStall(std::optional<Process>& command) {
    ASSERT_OK(hosts_[2]->machine().AddFault({{"pkey_join"}, sim::Effect::kHang, 0, -1}));
    command.emplace(Command(Group("3")));
    ASSERT_TRUE(Eventually([&] {
      return On(0).CountEvents("READY") > 0 && On(1).CountEvents("READY") > 0 &&
             On(2).CountEvents("PREPARING") > 0;
    }));
  }

  std::vector<std::unique_ptr<Daemon>> hosts_;
  std::string lines_;
  TempDir dir_;
};

TEST_F(ManyHostsTest, AGroupIsMadeOnceListedCheckedBilledAndReleased) {
  // A second name for the first host must not count as a host.
  std::filesystem::create_hard_link(hosts_[0]->socket_path(), dir_ / "alias.sock");
  lines_ += dir_ / "alias.sock";
  EXPECT_THAT(Ctl(Group("4")), Refuses(2, "only 3 can"));
  EXPECT_THAT(Ctl(Group("2", {"--tenant", "acme", "--dry-run"})), Prints("Would allocate"));
  EXPECT_THAT(Keys(), ElementsAre(0, 0, 0));
  for (int repeat = 0; repeat < 2; ++repeat) {
    EXPECT_THAT(Ctl(Group("2", {"--tenant", "acme", "--label", "k=v"})), Prints("pkey 0x0003"));
    EXPECT_THAT(Keys(), ElementsAre(3, 3, 0));
  }
  EXPECT_FALSE(On(0).Get("job")->has_expire_time());
  EXPECT_EQ(On(0).Get("job")->labels_size(), 1);
  EXPECT_THAT(Ctl(Group("2")), Refuses(4, "ALLOCATION_EXISTS"));
  EXPECT_THAT(Ctl(Group("1", {"--tenant", "acme", "--label", "k=v"})),
              Refuses(4, "ON_SEVERAL_HOSTS"));

  const auto listed = nlohmann::json::parse(Ctl({"list", "--label", "k=v", "--json"}).out)["hosts"];
  ASSERT_EQ(listed.size(), 3);
  EXPECT_EQ(listed[0]["allocations"].size() + listed[1]["allocations"].size() +
                listed[2]["allocations"].size(),
            2);
  EXPECT_THAT(Ctl({"check"}), Prints(hosts_[2]->address()));
  const Words rows = absl::StrSplit(Ctl({"usage", "--csv"}).out, '\n', absl::SkipEmpty());
  EXPECT_THAT(rows, ElementsAre(HasSubstr("labels,host"), HasSubstr("job"), HasSubstr("job")));

  hosts_[1]->Kill();
  EXPECT_THAT(Ctl({"list", "--skip-unreachable"}), Prints("job"));
  const Finished partly = Ctl({"release", "job"});
  EXPECT_THAT(partly, Prints("Released job", 7));
  EXPECT_THAT(partly.err, HasSubstr("error: " + hosts_[1]->address()));
  hosts_[1]->Start();
  EXPECT_THAT(Ctl({"release", "job"}), Prints("Released job"));
  EXPECT_THAT(Keys(), ElementsAre(0, 0, 0));
}

TEST_F(ManyHostsTest, AHostThatFailsIsReplacedOrAllIsGivenBack) {
  ASSERT_OK(hosts_[1]->machine().AddFault({{"pkey_join"}, sim::Effect::kFail, 0, -1}));
  EXPECT_THAT(Ctl(Group("3")), Refuses(7, "was given back"));
  EXPECT_THAT(Keys(), ElementsAre(0, 0, 0));
  EXPECT_THAT(hosts_[0]->machine().DifferencesFromBoot(), IsEmpty());
  EXPECT_THAT(Ctl(Group("2")), Prints("Allocated job"));
  EXPECT_THAT(Keys(), ElementsAre(3, 0, 3));
  // What an earlier run has confirmed may be in use.
  EXPECT_NE(Ctl(Group("3")).exit_code, 0);
  EXPECT_THAT(Keys(), ElementsAre(3, 0, 3));
}

TEST_F(ManyHostsTest, AKilledCommandLeavesNothing) {
  std::optional<Process> command;
  ASSERT_NO_FATAL_FAILURE(StartAndStall(command));
  command->Signal(SIGKILL);
  command->Wait();
  // These would free the parts even if the worker were gone too.
  EXPECT_TRUE(On(0).Get("job")->has_expire_time());
  ASSERT_OK(hosts_[2]->machine().ClearFaults());
  ASSERT_TRUE(EventuallyNotes(*command, "was given back"));
  EXPECT_THAT(Keys(), ElementsAre(0, 0, 0));
  for (const auto& host : hosts_) EXPECT_THAT(host->machine().DifferencesFromBoot(), IsEmpty());
}

TEST_F(ManyHostsTest, ARepeatRightAfterAKillKeepsWhatItReports) {
  std::optional<Process> killed;
  ASSERT_NO_FATAL_FAILURE(StartAndStall(killed));
  ASSERT_TRUE(Eventually([&] { return On(0).CountEvents("UPDATED") > 0; }));
  const auto holder = [&] { return On(0).Get("job")->labels().at("gpupart/pending"); };
  const std::string first = holder();
  killed->Signal(SIGKILL);
  killed->Wait();
  Process repeat(Command(Group("3")));
  ASSERT_TRUE(Eventually([&] { return holder() != first; }));
  ASSERT_OK(hosts_[2]->machine().ClearFaults());
  EXPECT_EQ(repeat.Wait(), 0) << repeat.Stderr();
  ASSERT_TRUE(EventuallyNotes(*killed, "was given back"));
  EXPECT_THAT(Keys(), ElementsAre(3, 3, 3));
}

TEST_F(ManyHostsTest, AKeyThatAnotherHostsConfigGivesAwayIsRefused) {
  hosts_[0]->SetConfig(Edited(Config(3), "acme", "zeta"));
  hosts_[0]->CommandLine();
  ASSERT_OK(On(0).Call("ReloadConfig", ""));
  EXPECT_THAT(Ctl(Group("2")), Refuses(6, "zeta"));
}

TEST_F(ManyHostsTest, ADaemonThatCrashesMidwayLeavesNothing) {
  std::optional<Process> command;
  ASSERT_NO_FATAL_FAILURE(StartAndStall(command));
  hosts_[2]->Kill();
  ASSERT_OK(hosts_[2]->machine().ClearFaults());
  hosts_[2]->Start();
  EXPECT_EQ(command->Wait(), 7);
  EXPECT_TRUE(Eventually([&] { return Keys() == std::vector<uint32_t>{0, 0, 0}; }));
}

TEST_F(ManyHostsTest, AKeyThatAnotherTenantHasOnAnyHostIsRefused) {
  ASSERT_OK(On(2).Allocate("theirs",
                           "tenant: 'other' gpus {count: 2} nics {per_gpu: 1} network {pkey: 5}"));
  EXPECT_THAT(Ctl(Group("2", {"--tenant", "zeta", "--pkey", "5"})), Refuses(6, "NETWORK_IN_USE"));
  EXPECT_THAT(
      Ctl({"allocate", "job", "--gpus", "1", "--nics", "1", "--tenant", "zeta", "--pkey", "5"}),
      Refuses(6, "theirs"));
  EXPECT_EQ(On(0).CountEvents("PREPARING"), 0);
  EXPECT_THAT(Ctl(Group("2", {"--tenant", "other", "--pkey", "5"})), Prints("Allocated job"));
}

TEST_F(ManyHostsTest, HostsThatDisagreeOnATenantsKeyDoNotFormAGroup) {
  hosts_[0]->SetConfig(Config(4));
  hosts_[0]->CommandLine();
  ASSERT_OK(On(0).Call("ReloadConfig", ""));
  EXPECT_THAT(Ctl(Group("3")), Refuses(6, "the same key in every config"));
  EXPECT_THAT(Ctl(Group("2")), Prints("Allocated job"));
  EXPECT_THAT(Keys(), ElementsAre(0, 3, 3));
}

}  // namespace
}  // namespace gpupart::testing
