// The hosts file, and allocate --hosts.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <random>

#include "cli/scripted.h"
#include "cli/simulated_host.h"
#include "gpupart/cli/hosts_file.h"
#include "support/client.h"

namespace gpupart::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::SizeIs;

// The addresses with spaces between them, or the error.
std::string Parsed(const std::string& text) {
  const auto hosts = cli::ParseHosts(text);
  if (!hosts.ok()) return std::string(hosts.status().message());
  return absl::StrJoin(*hosts, " ", [](std::string* out, const gpupart::Endpoint& host) {
    *out += host.ToString();
  });
}

TEST(HostsFileTest, ReadsWhatPeopleType) {
  EXPECT_EQ(Parsed("\xef\xbb\xbf# rack 1\r\n\r\n  a:1\t# old\r\ntcp:b:2 \xc2\xa0\r\n #c:3\n"
                   "[::1]:4\runix:/run/a#1.sock\n/run/b c.sock\nd.sock"),
            "tcp:a:1 tcp:b:2 tcp:[::1]:4 unix:/run/a#1.sock unix:/run/b c.sock unix:d.sock");
}

TEST(HostsFileTest, CountsEverySpellingOfAnAddressOnce) {
  EXPECT_EQ(Parsed("a.example:1\ntcp:A.Example.:01\na.example:10\n[::1]:1\n[0:0::0001]:1"),
            "tcp:a.example:1 tcp:a.example:10 tcp:[::1]:1");
  const TempDir dir;
  std::filesystem::create_directory_symlink(dir.path(), dir / "link");
  const std::string socket = dir / "s";
  EXPECT_EQ(Parsed(absl::StrCat(socket, "\nunix:", socket, "\nunix://", socket, "\n", dir / "./s\n",
                                dir / "link/s\n")),
            "unix:" + socket);
}

TEST(HostsFileTest, AnErrorNamesTheLine) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"gpu-02", "has no port"},
      {"10.0.0.2", "has no port"},
      {"b:0", "neither unix:PATH nor HOST:PORT"},
      {"b:1 rack 7", "neither unix:PATH nor HOST:PORT"},
      {"https://b:1", "neither unix:PATH nor HOST:PORT"},
      {"b:1, c:1", "write one a line"},
      {"- b:1", "write one a line"},
      {"unix:/b unix:/c", "write one a line"},
      {std::string("b\0:\0", 4), "save the file as UTF-8"},
  };
  for (const auto& [line, message] : cases) {
    EXPECT_THAT(Parsed("a:1\r\n\r\n" + line), AllOf(HasSubstr("line 3: "), HasSubstr(message)));
  }
  EXPECT_THAT(Parsed("# nothing yet\n"), HasSubstr("names no host"));
  std::string many;
  for (int port = 1; port <= 5000; ++port) absl::StrAppend(&many, "a:", port, "\n");
  EXPECT_THAT(Parsed(many), HasSubstr("line 4097: there are over 4096 hosts"));
}

TEST(HostsFileTest, WhatItAcceptsOfRandomTextReadsBackTheSame) {
  const Words pieces = {"a", "B", ":", "0", "7", ":7", "/",  "unix:", "tcp:", "#",
                        " ", "[", "]", ".", "%", "\t", "\n", "\r",    "\xff", "\xef\xbb\xbf"};
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string text;
    for (size_t left = random() % 8; left > 0; --left) text += pieces[random() % pieces.size()];
    const auto hosts = cli::ParseHosts(text);
    if (!hosts.ok()) continue;
    ++accepted;
    std::string twice = text;
    for (const gpupart::Endpoint& host : *hosts) twice += "\n" + host.ToString();
    EXPECT_EQ(Parsed(twice), Parsed(text)) << text;
  }
  EXPECT_GT(accepted, 100);
}

TEST(HostsFileTest, GivesTheTlsSettingsToTcpHostsAlone) {
  const TempDir dir;
  const std::string file = dir.Write("hosts", "/a.sock\nb:1\nc:1\n");
  EXPECT_THAT(std::string(cli::ReadHostsFile(file, {}).status().message()),
              HasSubstr("b:1 is a TCP address, which needs mutual TLS"));
  const std::string pem = dir.Write("pem", "-----BEGIN X");
  const auto hosts = cli::ReadHostsFile(file, {.ca_file = pem, .cert_file = pem, .key_file = pem});
  ASSERT_OK(hosts);
  EXPECT_EQ(hosts->at(0).tls.key, "");
  EXPECT_EQ(hosts->at(2).tls.key, "-----BEGIN X");
}

Finished AllocateOn(const Words& addresses, const Words& arguments) {
  const TempDir dir;
  Words argv = {BuildPath("bin/gpupartctl"), "allocate", "--hosts",
                dir.Write("hosts", absl::StrJoin(addresses, "\r\n"))};
  argv.insert(argv.end(), arguments.begin(), arguments.end());
  return RunProgram(argv);
}

class BestHostTest : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(BecomesReady(*first_));
    ASSERT_TRUE(BecomesReady(*second_));
  }

  Finished Allocate(const Words& arguments) const {
    return AllocateOn({first_->address(), second_->address()}, arguments);
  }
  static bool Has(const Daemon& daemon, const std::string& id) {
    return Client(daemon.address()).Get(id).ok();
  }

  const std::unique_ptr<Daemon> first_ = Daemon::Simulating("hgx-h100");
  const std::unique_ptr<Daemon> second_ = Daemon::Simulating("hgx-h100");
};

TEST_F(BestHostTest, PacksSmallRequestsAndKeepsABoardWhole) {
  ASSERT_OK(Client(second_->address()).Allocate("old", 1));
  EXPECT_THAT(Allocate({"a", "--gpus", "1", "--dry-run"}),
              AllOf(Prints(second_->address() + ", the best fit of 2 hosts"),
                    PrintsMatch("Would allocate a.*Fit score: [01]\\.[0-9]{3}")));
  EXPECT_FALSE(Has(*second_, "a"));

  const Finished made = Allocate({"a", "--gpus", "1", "--json"});
  ASSERT_THAT(made, Prints("{"));
  const auto json = nlohmann::json::parse(made.out);
  EXPECT_EQ(json["host"]["address"], second_->address());
  EXPECT_EQ(json["host"]["name"], Client(second_->address()).Host().name());
  EXPECT_EQ(json["allocation"]["state"], "ALLOCATION_STATE_READY");

  EXPECT_THAT(Allocate({"b", "--gpus", "8"}), Prints(first_->address() + ", the only host"));
  EXPECT_THAT(Allocate({"c", "--gpus", "8"}), Refuses(5, "(NO_CAPACITY on 2)"));
  EXPECT_THAT(Allocate({"c", "--gpus", "3"}), Refuses(6, "[SIZE_NOT_OFFERED]"));
  EXPECT_THAT(Allocate({"c/", "--gpus", "1"}), Refuses(2, "[INVALID_REQUEST]"));
}

TEST_F(BestHostTest, AnIdStaysWithTheHostThatHasOrHadIt) {
  ASSERT_OK(Client(second_->address()).Allocate("a", "gpus {count: 8} generation: 3"));
  EXPECT_THAT(Allocate({"a", "--gpus", "8", "--generation", "3"}),
              Prints(second_->address() + ", which has it already"));
  EXPECT_THAT(Allocate({"a", "--gpus", "1"}), Refuses(4, "[ALLOCATION_EXISTS]"));
  ASSERT_OK(Client(second_->address()).Release("a"));
  EXPECT_THAT(Allocate({"a", "--gpus", "8", "--generation", "3"}),
              Refuses(4, "[STALE_GENERATION]"));
  EXPECT_FALSE(Has(*first_, "a"));

  for (const Daemon* daemon : {first_.get(), second_.get()}) {
    ASSERT_THAT(RunCtl(daemon->address(), {"allocate", "b", "--gpus", "1"}), Prints("Allocated"));
  }
  EXPECT_THAT(Allocate({"b", "--gpus", "1"}), Refuses(4, "is on more than one host"));
}

TEST_F(BestHostTest, TwoLinesForOneDaemonAreOneHost) {
  const std::string alias = first_->dir() / "alias.sock";
  std::filesystem::create_hard_link(first_->socket_path(), alias);
  EXPECT_THAT(AllocateOn({first_->address(), alias}, {"a", "--gpus", "1"}),
              Prints("the only host"));
  EXPECT_THAT(AllocateOn({first_->address(), alias}, {"a", "--gpus", "1"}), Prints("already"));
  EXPECT_THAT(Client(first_->address()).List(), SizeIs(1));
}

TEST_F(BestHostTest, AnUnreachableHostStopsItUnlessSkipped) {
  first_->Kill();
  EXPECT_THAT(Allocate({"a", "--gpus", "1"}),
              AllOf(Refuses(7, "is on " + first_->address()), Refuses(7, "--skip-unreachable")));
  EXPECT_FALSE(Has(*second_, "a"));
  const Finished made = Allocate({"a", "--gpus", "1", "--skip-unreachable", "--json"});
  ASSERT_THAT(made, Prints("{"));
  EXPECT_EQ(nlohmann::json::parse(made.out)["skippedHosts"], Words{first_->address()});
  EXPECT_TRUE(Has(*second_, "a"));
  second_->Kill();
  EXPECT_THAT(Allocate({"a", "--gpus", "1", "--skip-unreachable"}), Refuses(7, "cannot tell"));
}

TEST_F(BestHostTest, MovesOnFromAHostWhoseHardwareFails) {
  ASSERT_OK(first_->machine().AddFault({.operation = {"reset", ""}, .times = -1}));
  const Finished made = Allocate({"a", "--gpus", "1"});
  EXPECT_THAT(made, Prints(second_->address()));
  EXPECT_THAT(made.err, HasSubstr("passed over " + first_->address()));
  EXPECT_FALSE(Has(*first_, "a"));
}

TEST_F(BestHostTest, AfterATimeoutARepeatFindsTheAllocationPreparing) {
  ASSERT_OK(first_->machine().AddFault({.operation = {"reset", ""}, .effect = sim::Effect::kHang}));
  // On a loaded machine the limit can pass before the request is sent.
  Finished lost;
  ASSERT_TRUE(Eventually([&] {
    lost = Allocate({"a", "--gpus", "8", "--timeout", "2", "--json"});
    return lost.exit_code == 10 && Has(*first_, "a");
  }));
  const auto error = nlohmann::json::parse(lost.out)["error"];
  EXPECT_EQ(error["reason"], "OUTCOME_UNKNOWN");
  EXPECT_EQ(error["host"]["address"], first_->address());
  EXPECT_THAT(error["message"].get<std::string>(), HasSubstr(first_->address()));

  const TempDir dir;
  Process repeat({BuildPath("bin/gpupartctl"), "allocate", "a", "--gpus", "8", "--hosts",
                  dir.Write("hosts", second_->address() + "\n" + first_->address())});
  ASSERT_TRUE(EventuallyNotes(repeat, "is a simulated host"));
  ASSERT_OK(first_->machine().ClearFaults());
  EXPECT_EQ(repeat.Wait(), 0) << repeat.Stderr();
  EXPECT_THAT(repeat.Stdout(), HasSubstr(first_->address() + ", which has it already"));
  EXPECT_FALSE(Has(*second_, "a"));
}

TEST_F(BestHostTest, TheDashboardTakesTheSameFile) {
  const TempDir dir;
  const auto dashboard = [&](const std::string& hosts) {
    return Words{BuildPath("bin/gpupartctl"), "dashboard", "--http", "127.0.0.1:0", "--hosts",
                 dir.Write("hosts", hosts)};
  };
  EXPECT_THAT(RunProgram(dashboard("\ngpu-01")), Refuses(2, "hosts: line 2: "));
  Process serving(dashboard(first_->address() + "\n" + second_->address()));
  ASSERT_TRUE(EventuallyPrints(serving, "2 hosts at http://127.0.0.1:"));
  serving.Signal(SIGTERM);
  EXPECT_EQ(serving.Wait(), 0);
}

struct Script {
  std::string preview = "fit_score: 0.5";
  grpc::Status preview_status;
  grpc::Status allocate_status;
  // The answers to GetAllocation, of which the last repeats. OK means that it has the id.
  std::vector<grpc::Status> lookups = {Refusal(grpc::NOT_FOUND, "ALLOCATION_NOT_FOUND")};
};

// A daemon that gives the answers that a real one gives only in a race.
class ScriptedHost final : public v1::HostService::Service {
 public:
  explicit ScriptedHost(Script script = {}) : script_(std::move(script)) {}

  std::string address() const { return "unix:" + dir_ / "s"; }
  int allocations() const { return allocations_; }

 private:
  grpc::Status GetHost(grpc::ServerContext* /*context*/, const v1::GetHostRequest* /*request*/,
                       v1::GetHostResponse* response) override {
    response->mutable_host()->set_name(dir_.path());
    return grpc::Status::OK;
  }

  grpc::Status GetAllocation(grpc::ServerContext* /*context*/,
                             const v1::GetAllocationRequest* /*request*/,
                             v1::GetAllocationResponse* /*response*/) override {
    return script_.lookups[std::min(lookups_++, script_.lookups.size() - 1)];
  }

  grpc::Status Allocate(grpc::ServerContext* /*context*/, const v1::AllocateRequest* request,
                        v1::AllocateResponse* response) override {
    if (request->validate_only()) {
      Answer(script_.preview, response);
      return script_.preview_status;
    }
    ++allocations_;
    return script_.allocate_status;
  }

  const Script script_;
  std::atomic<size_t> lookups_ = 0;
  std::atomic<int> allocations_ = 0;
  TempDir dir_;
  const std::unique_ptr<grpc::Server> server_ =
      grpc::ServerBuilder()
          .AddListeningPort(address(), grpc::InsecureServerCredentials())
          .RegisterService(this)
          .BuildAndStart();
};

TEST(ScriptedFleetTest, MovesOnOnlyWhenTheBestHostIsKnownToBeWithoutTheId) {
  const grpc::Status absent = Script().lookups[0];
  const grpc::Status present;
  const grpc::Status broken(grpc::UNAVAILABLE, "socket closed");
  const grpc::Status full_disk = Refusal(grpc::UNAVAILABLE, "STATE_UNWRITABLE");
  const struct {
    grpc::Status answer;
    grpc::Status afterwards;
    int exit_code;
  } cases[] = {
      {Refusal(grpc::RESOURCE_EXHAUSTED, "NO_CAPACITY"), absent, 0},
      {Refusal(grpc::FAILED_PRECONDITION, "NEW_REASON"), absent, 0},
      {Refusal(grpc::UNAVAILABLE, "SHUTTING_DOWN"), broken, 0},
      {Refusal(grpc::UNAVAILABLE, "TOO_MANY_CALLS"), broken, 0},
      {full_disk, absent, 0},
      {full_disk, present, 7},
      {full_disk, broken, 10},
      {Refusal(grpc::ALREADY_EXISTS, "ALLOCATION_EXISTS"), absent, 4},
      {Refusal(grpc::ABORTED, "ALLOCATION_RELEASING"), absent, 4},
      {broken, absent, 10},
      {{grpc::RESOURCE_EXHAUSTED, "from gRPC, not the daemon"}, absent, 10},
  };
  for (const auto& [answer, afterwards, exit_code] : cases) {
    const ScriptedHost next;
    const ScriptedHost best(
        {.preview = "fit_score: 1", .allocate_status = answer, .lookups = {absent, afterwards}});
    const Finished finished = AllocateOn({next.address(), best.address()}, {"a", "--gpus", "1"});
    EXPECT_EQ(finished.exit_code, exit_code) << finished.err;
    EXPECT_THAT(finished.err, HasSubstr(best.address()));
    EXPECT_EQ(best.allocations(), 1);
    EXPECT_EQ(next.allocations(), exit_code == 0 ? 1 : 0) << finished.err;
  }
}

TEST(ScriptedFleetTest, AnIdThatIsBeingReleasedIsNotMadeElsewhere) {
  const grpc::Status releasing = Refusal(grpc::ABORTED, "ALLOCATION_RELEASING");
  const ScriptedHost free;
  const ScriptedHost holder(
      {.preview_status = releasing, .allocate_status = releasing, .lookups = {grpc::Status::OK}});
  EXPECT_THAT(AllocateOn({free.address(), holder.address()}, {"a", "--gpus", "1"}),
              Refuses(4, "[ALLOCATION_RELEASING]"));
  EXPECT_EQ(free.allocations(), 0);
}

TEST(ScriptedFleetTest, AHostThatLeavesItsPreviewUnansweredMayBeTakingTheId) {
  const ScriptedHost free;
  const ScriptedHost stuck({.preview_status = {grpc::DEADLINE_EXCEEDED, ""}});
  EXPECT_THAT(AllocateOn({free.address(), stuck.address()}, {"a", "--gpus", "1"}),
              Refuses(13, "cannot tell"));
  const ScriptedHost busy({.preview_status = Refusal(grpc::UNAVAILABLE, "TOO_MANY_CALLS")});
  EXPECT_THAT(AllocateOn({free.address(), busy.address()}, {"a", "--gpus", "1"}),
              Refuses(7, "cannot tell"));
  EXPECT_EQ(free.allocations(), 0);
}

TEST(ScriptedFleetTest, SaysIfAnotherRunPutTheIdElsewhereMeanwhile) {
  const ScriptedHost ours;
  const ScriptedHost theirs({.lookups = {Script().lookups[0], grpc::Status::OK}});
  EXPECT_THAT(AllocateOn({ours.address(), theirs.address()}, {"a", "--gpus", "1"}),
              Refuses(4, ours.address() + ", " + theirs.address()));
}

}  // namespace
}  // namespace gpupart::testing
