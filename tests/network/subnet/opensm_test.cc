// The partition file's parser, and gpupart-opensm with its client, against real OpenSM.

#include <absl/strings/str_split.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <future>
#include <random>

#include "gpupart/opensm/partition_file.h"
#include "gpupart/resources/pkey/subnet_manager_options.h"
#include "network/subnet/fabric.h"
#include "support/status_matchers.h"

namespace gpupart::testing {
namespace {

using opensm::PartitionFile;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::Optional;
using ::testing::StartsWith;

constexpr Guid kTwo = Fabric::Port(2);
constexpr Guid kThree = Fabric::Port(3);
constexpr Guid kFour = Fabric::Port(4);
constexpr Reason kDown = Reason::kSubnetManagerUnavailable;
// For a call that is meant to run out of time.
constexpr Milliseconds kShort = std::chrono::seconds(3);

constexpr char kOperatorsRules[] =
    "# Caf\xc3\xa9; do not touch\r\n"
    "Default=0x7fff, ipoib, mtu=4 :\n"
    "\tmgid=ff12:401b::1,sl=0   # all hosts\n"
    "\tALL, ALL_SWITCHES=full,\n"
    "\tSELF=full;\n"
    "\n"
    "storage = 0x8010 , defmember=full : 0x0002c90300000021 , 783964675506225=limi ; 17:SELF;\n"
    "storage : 0x0002c90300000071=both;#\n";

std::string Mutated(std::mt19937& random) {
  static const std::vector<std::string> kPieces = absl::StrSplit(
      ";|:|,|=|#|\n|\r| |\t|0|x|A|S|N|f|=full|=|ALL|ALL_CAS|,indx0|,d=f|mgid=ff12::2|0x7fff|-|"
      "0x0002c90300000021|;\n|t=0x101:|Default|# gpupart host b",
      '|');
  std::string text = absl::StrCat(kOperatorsRules, "t=0x0101,indx0 : 0x0002c90300000021=full, ",
                                  "0x0002c90300000031 ;\n");
  for (size_t edits = 1 + (random() % 3); edits > 0; --edits) {
    text.replace(random() % text.size(), random() % 2 == 0 ? 0 : random() % 8,
                 random() % 4 == 0 ? "" : kPieces[random() % kPieces.size()]);
  }
  return text;
}

TEST(PartitionFile, WhateverItAcceptsSurvivesAJoinAndALeave) {
  std::mt19937 random(7);
  int accepted = 0;
  constexpr int kTexts = 3000;
  for (int round = 0; round < kTexts; ++round) {
    const std::string text = Mutated(random);
    const auto file = PartitionFile::Parse(text);
    if (!file.ok()) continue;
    ++accepted;
    const auto joined = PartitionFile::Parse(file->With(0x1ab, {kTwo, kFour}, "a #;", "ipoib"));
    ASSERT_OK(joined) << text;
    ASSERT_THAT(joined->text(), StartsWith(text));
    const opensm::Grant grant = joined->PartitionsOf(kFour).at(0x1ab);
    ASSERT_TRUE(grant.full && grant.index0 && grant.host == "a #;") << text;
    ASSERT_EQ(joined->Without(0x1ab, {kTwo, kFour}), text.ends_with('\n') ? text : text + "\n");
  }
  EXPECT_GT(accepted, kTexts / 10);
  EXPECT_LT(accepted, kTexts * 9 / 10);
}

TEST(PartitionFile, AMarkedLineThatTheOperatorAddedToIsTheirs) {
  for (const char* rule : {"t=0x101 : 0x21, 0x31 ;", "t=0x101 : 0x21, SELF ;", "t=0x101 : ALL ;",
                           "t=0x101 : 0x21 ; u=5 : NONE ;", "t=0x101 :\n0x21 ;"}) {
    const std::string text = absl::StrCat(kDefaultRule, rule, " # gpupart host a\n");
    EXPECT_EQ(PartitionFile::Parse(text).value().Without(0x101, {0x21}), text);
  }
}

TEST(PartitionFile, RefusesWhatOpenSmTakesOnlyByChance) {
  const auto with = [](const std::string& rule) {
    return PartitionFile::Parse(kDefaultRule + rule);
  };
  constexpr Reason kBad = Reason::kBadConfiguration;
  EXPECT_THAT(with("t=1 : ALL\n"), Fails(kBad, "line 2: the rule has no end"));
  EXPECT_THAT(with("t : ALL ;\n"), Fails(kBad, "line 2: the rule has no key"));
  EXPECT_THAT(with("t=0x8000 : ALL ;\n"), Fails(kBad, "has no key"));
  EXPECT_THAT(with("t=1 : mgid=fe80::1,sl=1 ;\n"), Fails(kBad, "not a multicast GID"));
  EXPECT_THAT(with(std::string("t=1 : ALL ;\0\n", 13)), Fails(kBad, "zero byte"));
  EXPECT_THAT(PartitionFile::Parse("t=0x101 : 0x21 ; # gpupart host a\n"),
              Fails(kBad, "no rule of its own"));
}

class OpenSm : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const std::string missing = Fabric::Missing(); !missing.empty()) GTEST_SKIP() << missing;
  }

  void Start(const std::string& rules = kDefaultRule, const std::string& options = "") {
    fabric_ = std::make_unique<Fabric>(rules, options);
    fabric_->StartAgent();
    a_ = As(fabric_->certificates().For("a"));
  }

  std::unique_ptr<SubnetManager> As(const PemFiles& tls,
                                    Milliseconds limit = std::chrono::minutes(1)) const {
    return MakeSubnetManager({.opensm = {{fabric_->agent_address(), tls}}, .limit = limit}).value();
  }
  std::unique_ptr<SubnetManager> As(const std::string& host,
                                    Milliseconds limit = std::chrono::minutes(1)) const {
    return As(fabric_->certificates().For(host), limit);
  }

  void TearDown() override {
    if (!a_) return;
    fabric_->agent().Signal(SIGTERM);
    EXPECT_EQ(fabric_->agent().Wait(), 0);
    if (HasFailure()) std::cerr << fabric_->agent().Stderr();
  }

  std::unique_ptr<Fabric> fabric_;
  std::unique_ptr<SubnetManager> a_;
};

TEST_F(OpenSm, FailsOpenOnFilesThatTheParserRefuses) {
  Fabric fabric;
  const std::string start = kDefaultRule;
  const std::pair<std::string, const char*> cases[] = {
      {"", "no rule of its own"},
      {"# nothing\n", "no rule of its own"},
      {"\xef\xbb\xbf\n" + start, "line 1: a rule starts with"},
      {start + "t=0x101 : 0x21zz ;\n", "line 2: \"0x21zz\" is no member"},
      {start + "t=0x101 : 0002c90300000021 ;\n", "is no member"},
      {start + "t=0x101 : 0x21 0x31 ;\n", "is no member"},
      {start + "t=0x101 : all ;\n", "is no member"},
      {start + "t=0x101 0x21 ;\n", "a rule starts with"},
      {start + "t=0x101\n: 0x21 ;\n", "a rule starts with"},
      {start + "t=one : 0x21 ;\n", "is not a key"},
      {start + "t=0x101 : 0x21\nu=0x102 : 0x31 ;\n", "line 3"},
      {start + "t=0x101 : 0x21 ;\r\n", "CRLF"},
      {start + "t=0x101 : 0x21\n;\n", "line 3: nothing comes before ';'"},
      {start + "t=0x101 : mgid=ff12::1; # all\n", "ends with an mgid"},
      {start + "#" + std::string(4094, 'x') + "\n", "longer than"}};
  for (const auto& [text, complaint] : cases) {
    SCOPED_TRACE(text);
    EXPECT_THAT(PartitionFile::Parse(text), Fails(Reason::kBadConfiguration, complaint));
    fabric.WriteRules(start + "#" + std::string(4093, 'x') + "\n");
    ASSERT_OK(PartitionFile::Parse(fabric.Rules()));
    fabric.Sweep();
    ASSERT_EQ(fabric.Keys(2), "0x7fff");
    fabric.WriteRules(text);
    fabric.Sweep();
    EXPECT_EQ(fabric.Keys(2), "0xffff");
  }
}

TEST_F(OpenSm, ReadsWhatTheParserAcceptsAsTheParserDoes) {
  Fabric fabric;
  std::mt19937 random(11);
  for (int compared = 0; compared < 120;) {
    const auto file = PartitionFile::Parse(Mutated(random));
    if (!file.ok()) continue;
    SCOPED_TRACE(file->text());
    fabric.WriteRules(file->text());
    fabric.Sweep();
    const int adapter = 2 + (compared++ % 2);
    const std::string table = fabric.Keys(adapter);
    std::set<std::string> expected;
    for (const auto& [pkey, grant] : file->PartitionsOf(Fabric::Port(adapter))) {
      const std::string key = PkeyText(pkey | (grant.full ? 0x8000 : 0));
      expected.insert(key);
      if (grant.index0) ASSERT_THAT(table, StartsWith(key));
    }
    std::set<std::string> actual = absl::StrSplit(table, ' ');
    actual.erase("0x0000");
    ASSERT_EQ(actual, expected);
  }
  EXPECT_THAT(ReadFile(fabric.dir() / "opensm.log", 64 << 20).value(),
              Not(HasSubstr("PARSE ERROR")));
}

TEST_F(OpenSm, JoinsAndLeavesAroundTheOperatorsRules) {
  Start(kOperatorsRules);
  const std::string real_file = fabric_->dir() / "real.conf";
  std::filesystem::rename(fabric_->partition_file(), real_file);
  std::filesystem::create_symlink("real.conf", fabric_->partition_file());
  ASSERT_EQ(chmod(real_file.c_str(), 0640), 0);
  EXPECT_EQ(a_->Kind(), "opensm");

  ASSERT_OK(a_->Join(0x101, {kTwo, kFour}));
  EXPECT_THAT(fabric_->Keys(2), AllOf(StartsWith("0x8101"), HasSubstr("0x8010")));
  EXPECT_EQ(fabric_->Keys(4), "0x8101 0x7fff");
  EXPECT_THAT(fabric_->Rules(), StartsWith(kOperatorsRules));
  EXPECT_THAT(a_->Members({kTwo, kThree}).value(),
              ElementsAre(PartitionMember{0x10, kTwo, false}, PartitionMember{0x10, kThree, false},
                          PartitionMember{0x101, kTwo, true}));

  const std::string joined = fabric_->Rules();
  ASSERT_OK(a_->Join(0x101, {kTwo}));
  EXPECT_EQ(fabric_->Rules(), joined);

  // Only one key has index 0, and a repeat takes it back.
  ASSERT_OK(a_->Join(0x102, {kFour}));
  EXPECT_THAT(a_->Members({kFour}).value(), ElementsAre(PartitionMember{0x101, kFour, false},
                                                        PartitionMember{0x102, kFour, true}));
  ASSERT_OK(a_->Join(0x101, {kFour}));
  EXPECT_THAT(fabric_->Keys(4), AllOf(StartsWith("0x8101"), HasSubstr("0x8102")));
  ASSERT_OK(a_->Leave(0x102, {kFour}));

  for (int repeat = 0; repeat < 2; ++repeat) ASSERT_OK(a_->Leave(0x101, {kTwo, kFour}));
  EXPECT_THAT(fabric_->Keys(4), AllOf(HasSubstr("0x7fff"), Not(HasSubstr("0x81"))));
  EXPECT_EQ(fabric_->Rules(), kOperatorsRules);
  EXPECT_TRUE(std::filesystem::is_symlink(fabric_->partition_file()));
  EXPECT_EQ(std::filesystem::status(real_file).permissions(), std::filesystem::perms{0640});
}

TEST_F(OpenSm, AHostChangesOnlyItsOwnPortsAndOnlyInTheRange) {
  Start(absl::StrCat(kDefaultRule, "t=0x01f0 : ", GuidText(kThree), " ;\n"));
  ASSERT_OK(a_->Join(0x101, {kTwo}));
  const std::string rules = fabric_->Rules();

  const auto b = As("b");
  EXPECT_THAT(b->Leave(0x101, {kTwo}), Fails(kDown, "belongs to host \"a\""));
  EXPECT_THAT(b->Join(0x102, {kFour, kTwo}), Fails(kDown, "belongs to host \"a\""));
  EXPECT_THAT(b->Join(0x1f0, {kThree}), Fails(kDown, "a rule of the operator's"));
  EXPECT_THAT(b->Leave(0x1f0, {kThree}), Fails(kDown, "line 2"));
  EXPECT_THAT(b->Join(0x200, {kFour}), Fails(kDown, "outside 0x0100 to 0x01ff"));
  EXPECT_THAT(b->Join(0x101, {Fabric::Port(1)}), Fails(kDown, "OpenSM's own"));
  EXPECT_THAT(b->Join(0x101, {0}), Fails(kDown, "all zeros"));
  EXPECT_THAT(b->Leave(kDefaultPkey, {kFour}), Fails(kDown, "no tenant's key"));
  // So that a refused allocation can be rolled back.
  EXPECT_OK(b->Leave(0x200, {kFour}));
  EXPECT_OK(b->Leave(0x102, {kFour, kTwo}));

  EXPECT_THAT(As("c")->Members({}), Fails(kDown, "add its name to hosts"));
  const Certificates another_ca;
  PemFiles stranger = another_ca.For("a");
  stranger.ca = fabric_->certificates().For("a").ca;
  EXPECT_THAT(As(stranger)->Leave(0x101, {kTwo}), Fails(kDown, "does not answer"));
  PemFiles distrustful = fabric_->certificates().For("a");
  distrustful.ca = another_ca.For("a").ca;
  EXPECT_THAT(As(distrustful)->Leave(0x101, {kTwo}), Fails(kDown, "does not answer"));

  EXPECT_EQ(fabric_->Rules(), rules);
  EXPECT_EQ(fabric_->Keys(2), "0x8101 0x7fff");
}

TEST_F(OpenSm, APortThatIsNamedAsAFullDefaultMemberGoesToNoTenant) {
  Start(absl::StrCat(kDefaultRule, "Default=0x7fff : ", GuidText(kThree), "=full ;\n"));
  EXPECT_THAT(a_->Join(0x101, {kThree}), Fails(kDown, "where it reaches every tenant"));
  EXPECT_OK(a_->Join(0x101, {kTwo}));
}

TEST_F(OpenSm, ConcurrentHostsLoseNoChange) {
  Start();
  const auto b = As("b");
  std::vector<std::future<absl::Status>> calls;
  for (int adapter = 2; adapter <= 7; ++adapter) {
    calls.push_back(std::async(std::launch::async, [&, adapter] {
      SubnetManager& host = adapter % 2 == 0 ? *a_ : *b;
      for (int round = 0; round < 3; ++round) {
        RETURN_IF_ERROR(host.Join(0x1ff, {Fabric::Port(adapter)}));
        RETURN_IF_ERROR(host.Leave(0x1ff, {Fabric::Port(adapter)}));
      }
      return host.Join(0x100 + adapter, {Fabric::Port(adapter)});
    }));
  }
  for (auto& call : calls) EXPECT_OK(call.get());
  fabric_->Sweep();
  for (int adapter = 2; adapter <= 7; ++adapter) {
    EXPECT_EQ(fabric_->Keys(adapter), absl::StrCat("0x810", adapter, " 0x7fff"));
  }
}

TEST_F(OpenSm, LeavesAFileAloneThatIsLockedBrokenOrMissing) {
  Start();
  {
    const UniqueFd lock = TryLockFile(fabric_->partition_file() + ".lock").value();
    EXPECT_THAT(As("a", kShort)->Join(0x101, {kTwo}), Fails(kDown, "another writer"));
    EXPECT_EQ(fabric_->Rules(), kDefaultRule);
  }
  ASSERT_OK(a_->Join(0x101, {kTwo}));
  const std::string broken = fabric_->Rules() + "oops\n";
  fabric_->WriteRules(broken);
  EXPECT_THAT(a_->Join(0x101, {kThree}), Fails(kDown, "line 3"));
  EXPECT_THAT(a_->Leave(0x101, {kTwo}), Fails(kDown, "line 3"));
  EXPECT_THAT(a_->Members({kTwo}), Fails(kDown, "line 3"));
  EXPECT_EQ(fabric_->Rules(), broken);

  std::filesystem::remove(fabric_->partition_file());
  EXPECT_THAT(a_->Join(0x101, {kThree}), Fails(kDown, "set partition_file"));
  EXPECT_FALSE(PathExists(fabric_->partition_file()));
}

TEST_F(OpenSm, ARepeatMendsACrashBetweenTheRenameAndTheSignal) {
  Start();
  EXPECT_THAT(a_->Members({kTwo}).value(), IsEmpty());
  fabric_->WriteRules(PartitionFile::Parse(kDefaultRule)->With(0x101, {kTwo}, "a", "ipoib"));
  EXPECT_THAT(a_->Members({kTwo}).value(), ElementsAre(PartitionMember{0x101, kTwo, false}));
  ASSERT_OK(a_->Join(0x101, {kTwo}));
  EXPECT_EQ(fabric_->Keys(2), "0x8101 0x7fff");

  fabric_->agent().Signal(SIGKILL);
  fabric_->agent().Wait();
  EXPECT_THAT(a_->Members({}), Fails(kDown, "does not answer"));
  fabric_->WriteRules(kDefaultRule);
  fabric_->StartAgent();
  EXPECT_THAT(a_->Members({kTwo}).value(), ElementsAre(PartitionMember{0x101, kTwo, false}));
  ASSERT_OK(a_->Leave(0x101, {kTwo}));
  EXPECT_THAT(fabric_->Keys(2), Not(HasSubstr("0x8101")));
}

TEST_F(OpenSm, APortWhoseLinkIsDownChangesWhenItReturns) {
  Start();
  fabric_->SetLink(2, false);
  ASSERT_OK(a_->Join(0x101, {kTwo, kThree}));
  EXPECT_THAT(a_->Members({kTwo}).value(), ElementsAre(PartitionMember{0x101, kTwo, true}));
  fabric_->SetLink(2, true);
  EXPECT_TRUE(Eventually([&] { return fabric_->Keys(2) == "0x8101 0x7fff"; }));

  fabric_->SetLink(2, false);
  ASSERT_OK(a_->Leave(0x101, {kTwo}));
  fabric_->SetLink(2, true);
  EXPECT_TRUE(Eventually([&] { return fabric_->Keys(2) == "0x7fff"; })) << fabric_->Keys(2);
}

TEST_F(OpenSm, NothingChangesWhileItIsDeadOrHung) {
  Start();
  ASSERT_OK(a_->Join(0x101, {kTwo}));
  const std::string rules = fabric_->Rules();

  fabric_->opensm().Signal(SIGSTOP);
  EXPECT_THAT(As("a", kShort)->Leave(0x101, {kTwo}), Fails(kDown, "OpenSM does not answer"));
  fabric_->opensm().Signal(SIGCONT);
  EXPECT_OK(a_->Members({}));

  fabric_->StopOpenSm();
  EXPECT_THAT(a_->Members({}), Fails(kDown, "OpenSM is not running"));
  EXPECT_THAT(a_->Leave(0x101, {kTwo}), Fails(kDown, "OpenSM is not running"));
  Process bystander({"sleep", "600"});
  fabric_->dir().Write("opensm.pid", absl::StrCat(bystander.pid()));
  EXPECT_THAT(a_->Join(0x101, {kThree}), Fails(kDown, "another program"));
  EXPECT_TRUE(bystander.Running());
  fabric_->dir().Write("opensm.pid", "");
  EXPECT_THAT(a_->Join(0x101, {kThree}), Fails(kDown, "--pidfile"));
  EXPECT_EQ(fabric_->Rules(), rules);

  fabric_->StartOpenSm();
  ASSERT_OK(a_->Leave(0x101, {kTwo}));
  EXPECT_THAT(fabric_->Keys(2), Not(HasSubstr("0x8101")));
}

TEST_F(OpenSm, TheFileAloneIsNoProof) {
  Start();
  fabric_->StartAgent({{"partition_file", fabric_->dir().Write("unread.conf", kDefaultRule)}});
  EXPECT_THAT(As("a", kShort)->Join(0x101, {kTwo}), Fails(kDown, "check that it reads"));
  EXPECT_EQ(fabric_->Keys(2), "0x7fff");

  // A key that is gone because OpenSM has opened the fabric has not been left.
  fabric_->WriteRules("oops\n");
  fabric_->Sweep();
  EXPECT_THAT(As("a", kShort)->Leave(0x101, {kTwo}), Fails(kDown, "limited default membership"));

  fabric_->WriteRules("Default=0x7fff : ALL=limited ;\n");
  fabric_->Sweep();
  EXPECT_THAT(As("a")->Leave(0x101, {kTwo}), Fails(kDown, "SELF=full"));
}

TEST_F(OpenSm, ReportsAnOpenFabricAndDefaultKeys) {
  Start("Default=0x7fff : ALL=full ;\n");
  const SubnetSecurity open = a_->Security().value();
  EXPECT_THAT(open.default_is_full, Optional(true));
  EXPECT_THAT(open.default_keys,
              Optional(ElementsAre("m_key", "m_key_protection_level", "sa_key", "sm_key")));
  EXPECT_OK(a_->Join(0x101, {kTwo}));
}

TEST_F(OpenSm, ReadsBackFromAHardenedOneWithTheConfiguredFlags) {
  Start(kDefaultRule, "sa_key 0x5ec2e75ec2e7 # trusted\nsm_key 0x77\n");
  fabric_->StartAgent(
      {{"partition_flags", {"ipoib", "mtu=4"}}, {"port_guid", GuidText(Fabric::Port(1))}});
  ASSERT_OK(a_->Join(0x101, {kTwo}));
  EXPECT_THAT(fabric_->Rules(), EndsWith("gpupart_0x0101=0x0101,indx0,ipoib,mtu=4 : "
                                         "0x0002c90300000021=full ; # gpupart host a\n"));
  const SubnetSecurity hardened = a_->Security().value();
  EXPECT_THAT(hardened.default_is_full, Optional(false));
  EXPECT_THAT(hardened.default_keys, Optional(ElementsAre("m_key", "m_key_protection_level")));
  EXPECT_THAT(fabric_->agent().Stderr(), Not(HasSubstr("5ec2e7")));

  fabric_->StartAgent({{"port_guid", GuidText(kTwo)}});
  EXPECT_THAT(As("a")->Members({}), Fails(kDown, "not the master"));
}

TEST_F(OpenSm, TheAgentChecksItsConfig) {
  const Fabric fabric;
  const auto check = [&](const Json& changes) {
    std::vector<std::string> argv = fabric.AgentCommand(changes);
    argv.emplace_back("--check-config");
    const Finished result = RunProgram(argv);
    return absl::StrCat(result.exit_code, " ", result.out, result.err);
  };
  EXPECT_THAT(check(Json::object()), StartsWith("0 The configuration and the partition file are"));
  const std::pair<const char*, const char*> mistakes[] = {
      {R"({"listen": "unix:agent.sock"})", "listen: expected HOST:PORT"},
      {R"({"tls": {"client_ca": null}})", "mutual TLS needs"},
      {R"({"tls": {"key": "opensm.pid"}})", "tls.key: the file holds no"},
      {R"({"hosts": []})", "nobody could call"},
      {R"({"pkeys": null})", "give pkeys"},
      {R"({"pkeys": {"last": "0x7fff"}})", "pkeys.last"},
      {R"({"partition_flags": ["mtu=4 : ALL"]})", "expected one flag"},
      {R"({"partition_file": "opensm.conf"})", "line 1"}};
  for (const auto& [changes, complaint] : mistakes) {
    EXPECT_THAT(check(Json::parse(changes)), AllOf(StartsWith("1 "), HasSubstr(complaint)));
  }
}

}  // namespace
}  // namespace gpupart::testing
