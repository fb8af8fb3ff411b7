// The UFM client against a stand-in.

#include <absl/strings/escaping.h>
#include <absl/strings/match.h>

#include <random>

#include "gpupart/resources/pkey/subnet_manager_options.h"
#include "network/subnet/ufm_stand_in.h"
#include "support/certificates.h"
#include "support/process.h"
#include "support/status_matchers.h"

namespace gpupart::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::Optional;
using ::testing::SizeIs;
using ::testing::StartsWith;
using Reply = UfmStandIn::Reply;
using State = UfmStandIn::State;

constexpr Guid kOurs = 0x0002c90300000021;
constexpr Guid kAlsoOurs = 0x0002c90300000031;
constexpr Guid kForeign = 0x0002c903000000f1;
constexpr Reason kUfmDown = Reason::kSubnetManagerUnavailable;
// For a call that is meant to run out of time.
constexpr Milliseconds kUfmDeadline = std::chrono::seconds(3);

UfmStandIn::Partitions Foreign() {
  return {{0x10, {{kForeign, {}}, {kOurs, {"limited", false}}}},
          {0x101, {{kForeign, {"limited", false}}}},
          {kDefaultPkey, {{kForeign, {}}, {kOurs, {}}}}};
}

class Ufm : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!HaveProgram("openssl")) GTEST_SKIP() << "openssl is not installed";
    ca_ = std::make_unique<Certificates>();
    Serve(ca_->For("ufm"));
  }

  void Serve(const PemFiles& tls, bool by_certificate = false) {
    ufm_ = std::make_unique<UfmStandIn>(tls, by_certificate);
    ufm_->Change([](State& state) { state.partitions = Foreign(); });
    options_ = {.url = ufm_->url(),
                .user = kUfmUser,
                .password_file = dir_.Write("password", absl::StrCat(kUfmPassword, "\r\n")),
                .tls = {.ca = tls.ca}};
  }

  std::unique_ptr<SubnetManager> Client(Milliseconds limit = std::chrono::minutes(1)) const {
    return MakeSubnetManager({.ufm = options_, .limit = limit}).value();
  }

  // For the next `times` requests that start with `prefix`.
  static auto Answer(const std::string& prefix, const Reply& reply, int times = 1000) {
    return [=](const std::string& request) mutable {
      return request.starts_with(prefix) && times-- > 0 ? std::optional(reply) : std::nullopt;
    };
  }
  void Instead(const std::string& prefix, const Reply& reply, int times = 1000) {
    ufm_->Change([&](State& state) { state.instead = Answer(prefix, reply, times); });
    ufm_->TakeRequests();
  }

  TempDir dir_;
  std::unique_ptr<Certificates> ca_;
  std::unique_ptr<UfmStandIn> ufm_;
  UfmOptions options_;
};

TEST_F(Ufm, TouchesOnlyItsOwnPortsInEveryDialect) {
  const auto client = Client();
  EXPECT_EQ(client->Kind(), "ufm");
  for (int dialect = 0; dialect < 16; ++dialect) {
    SCOPED_TRACE(dialect);
    ufm_->Change([&](State& state) {
      state.absent_is_404 = (dialect & 1) != 0;
      state.needs_creating = (dialect & 2) != 0;
      state.only_old_removal = (dialect & 4) != 0;
      state.empty_write_replies = (dialect & 8) != 0;
    });
    ASSERT_OK(client->Join(0x101, {kOurs}));
    ASSERT_OK(client->Join(0x102, {kAlsoOurs}));
    UfmStandIn::Partitions expected = Foreign();
    expected[0x101][kOurs] = expected[0x102][kAlsoOurs] = {"full", true};
    ASSERT_EQ(ufm_->partitions(), expected);

    ufm_->TakeRequests();
    EXPECT_THAT(
        client->Members({kOurs, kAlsoOurs}).value(),
        ElementsAre(PartitionMember{0x10, kOurs, false}, PartitionMember{0x101, kOurs, true},
                    PartitionMember{0x102, kAlsoOurs, true}));
    EXPECT_THAT(ufm_->TakeRequests(), SizeIs(1));

    for (int repeat = 0; repeat < 2; ++repeat) {
      ASSERT_OK(client->Leave(0x101, {kOurs, kAlsoOurs}));
      ASSERT_OK(client->Leave(0x102, {kAlsoOurs}));
    }
    ASSERT_EQ(ufm_->partitions(), Foreign());
  }
}

TEST_F(Ufm, WritesOnlyWhatIsNeededAndAllowed) {
  const auto client = Client();
  EXPECT_THAT(client->Leave(kDefaultPkey, {kOurs}), Fails(kUfmDown, "no tenant's key"));
  EXPECT_THAT(client->Join(0, {kOurs}), Fails(kUfmDown, "no tenant's key"));
  EXPECT_OK(client->Leave(0x101, {}));
  EXPECT_OK(client->Join(0x10, {kForeign}));
  EXPECT_THAT(ufm_->TakeRequests(), Each(StartsWith("GET")));

  ASSERT_OK(client->Join(0x10, {kOurs}));
  EXPECT_EQ(ufm_->partitions()[0x10][kOurs], (UfmStandIn::Member{"full", true}));

  std::set<Guid> vfs;
  for (Guid vf = 1; vf <= 500; ++vf) vfs.insert(0x0200000000000000 + vf);
  ASSERT_OK(client->Join(0x103, vfs));
  EXPECT_THAT(ufm_->partitions()[0x103], SizeIs(500));
  ASSERT_OK(client->Leave(0x103, vfs));
  EXPECT_FALSE(ufm_->partitions().contains(0x103));
}

TEST_F(Ufm, LogsInByTokenOrCertificate) {
  options_ = {
      .url = ufm_->url(), .token_file = dir_.Write("token", kUfmToken), .tls = options_.tls};
  EXPECT_OK(Client()->Join(0x101, {kOurs}));

  Serve(ca_->For("ufm"), /*by_certificate=*/true);
  EXPECT_THAT(Client()->Members({}), Fails(kUfmDown, "does not answer"));
  options_ = {.url = ufm_->url(), .tls = ca_->For("host")};
  EXPECT_OK(Client()->Join(0x101, {kOurs}));
}

TEST_F(Ufm, ARefusedLoginIsNeitherRetriedNorQuoted) {
  dir_.Write("password", "wr0ng");
  const absl::Status status = Client()->Members({}).status();
  EXPECT_THAT(status, Fails(kUfmDown, "HTTP 401; check the login"));
  EXPECT_THAT(status.ToString(), Not(HasSubstr(absl::Base64Escape("admin:wr0ng"))));
  EXPECT_THAT(ufm_->TakeRequests(), SizeIs(1));
}

TEST_F(Ufm, SendsNothingToAServerThatItCannotVerify) {
  const Certificates another_ca;
  for (const std::string& trusted : {another_ca.For("ufm").ca, std::string()}) {
    options_.tls.ca = trusted;
    EXPECT_THAT(Client()->Members({}), Fails(kUfmDown, "is not trusted"));
  }
  options_.url = "http" + ufm_->url().substr(sizeof "https" - 1);
  EXPECT_THAT(Client()->Members({}), Fails(kUfmDown, "must start with https://"));
  EXPECT_THAT(ufm_->TakeRequests(), IsEmpty());

  Serve(ca_->For("misnamed", "127.0.0.2"));
  EXPECT_THAT(Client()->Members({}), Fails(kUfmDown, "is not trusted"));
  EXPECT_THAT(ufm_->TakeRequests(), IsEmpty());
}

TEST_F(Ufm, FollowsNoRedirect) {
  Instead("GET", {302});
  EXPECT_THAT(Client()->Members({kOurs}), Fails(kUfmDown, "redirects are not followed"));
  EXPECT_THAT(ufm_->TakeRequests(), SizeIs(1));
}

TEST_F(Ufm, RetriesTwiceAndGivesUpOnAHang) {
  Instead("POST", {503, "busy"}, 2);
  EXPECT_OK(Client()->Join(0x101, {kOurs}));
  Instead("GET", {500, kUfmSmKey});
  const absl::Status status = Client()->Members({}).status();
  EXPECT_THAT(status, Fails(kUfmDown, "HTTP 500"));
  EXPECT_THAT(status.ToString(), Not(HasSubstr(kUfmSmKey)));
  EXPECT_THAT(ufm_->TakeRequests(), SizeIs(3));

  Instead("GET", {UfmStandIn::kHang});
  EXPECT_THAT(Client(kUfmDeadline)->Leave(0x101, {kOurs}), Fails(kUfmDown, "does not answer"));
  Instead("GET", {UfmStandIn::kHang}, 1);
  EXPECT_OK(Client(2 * kUfmDeadline)->Leave(0x101, {kOurs}));
}

TEST_F(Ufm, ReadingBackDecides) {
  ufm_->Change([](State& state) { state.afterwards = Answer("POST", {500}); });
  EXPECT_OK(Client()->Join(0x101, {kOurs}));
  ufm_->Change([](State& state) { state.afterwards = nullptr; });

  Instead("DELETE", {200});
  EXPECT_THAT(Client(kUfmDeadline)->Leave(0x101, {kOurs}), Fails(kUfmDown, "still shows port"));
  Instead("POST", {400});
  EXPECT_THAT(Client()->Join(0x101, {kAlsoOurs}), Fails(kUfmDown, "HTTP 400"));
  // UFM shows the change only on the third look after it.
  Instead("GET", {200}, 3);
  EXPECT_OK(Client()->Join(0x10, {kForeign, kAlsoOurs}));
}

TEST_F(Ufm, APortHasNotLeftWhileAJoinThatWasNeverSeenMayStillLand) {
  const auto client = Client(kUfmDeadline);
  Instead("POST", {200});
  EXPECT_THAT(client->Join(0x101, {kOurs}), Fails(kUfmDown, "does not show"));
  EXPECT_THAT(client->Leave(0x101, {kOurs}), Fails(kUfmDown, "may yet act"));
  EXPECT_TRUE(Eventually([&] { return client->Leave(0x101, {kOurs}).ok(); }));
}

TEST_F(Ufm, NoOddReplyPassesForAnEmptyPartition) {
  const auto client = Client();
  const Reply odd[] = {{200, ""},
                       {204, ""},
                       {404, "Not Found"},
                       {200, "<html>Log in</html>"},
                       {200, R"(["0x10"])"},
                       {200, R"({"error": "not ready"})"},
                       {200, R"({"guids": "none"})"},
                       {200, R"({"guids": [{"guid": 33}]})"},
                       {200, std::string(1 << 20, '[')},
                       {200, std::string(33 << 20, ' ') + "{}"}};
  for (const Reply& reply : odd) {
    SCOPED_TRACE(reply.body.substr(0, 40));
    Instead("GET", reply);
    EXPECT_THAT(client->Leave(0x10, {kOurs}), Fails(kUfmDown, "check that the url is UFM's"));
    EXPECT_THAT(client->Members({kOurs}), Fails(kUfmDown, "check that the url is UFM's"));
  }
  Instead("GET", {200, R"({"0x0010": {"partition": "[[\"{"}, "0x8101": {"guids": [)"
                       R"({"guid": "0x0002C90300000021", "membership": "full"}]}})"});
  EXPECT_THAT(client->Members({kOurs}).value(), ElementsAre(PartitionMember{0x101, kOurs, true}));
}

TEST_F(Ufm, FindsItsPortInWhateverMutatedReplyHoldsIt) {
  const auto client = Client();
  const char* values[] = {"null", "7", "-1.5", "true", "\"x\"", "[]", "{}", "[null]", "\"0x21\""};
  std::mt19937 random(3);
  for (int round = 0; round < 100; ++round) {
    const auto either = [&](const std::string& usual) {
      return random() % 5 == 0 ? values[random() % std::size(values)] : usual;
    };
    const std::string member =
        either(absl::StrCat(R"({"guid":)", either(R"("0002c90300000021")"), R"(,"membership":)",
                            either(R"("full")"), R"(,"index0":)", either("true"), "}"));
    const std::string partition = either(R"({"guids":)" + either("[" + member + "]") + "}");
    const std::string all = either(R"({"0x101":)" + partition + "}");
    Instead("GET", {200, all});
    const auto members = client->Members({kOurs});
    if (absl::StrContains(all, "0002c90300000021")) {
      EXPECT_THAT(members.value(), SizeIs(1)) << all;
    } else if (members.ok()) {
      EXPECT_THAT(*members, IsEmpty()) << all;
    }
  }
}

TEST_F(Ufm, ReportsWhatItCanOfTheFabricsSecurity) {
  const auto client = Client();
  EXPECT_THAT(client->Security()->default_is_full, Optional(false));
  EXPECT_THAT(client->Security()->default_keys,
              Optional(ElementsAre("m_key", "sa_key", "m_key_per_port")));
  ufm_->Change([](State& state) { state.default_membership = "full"; });
  EXPECT_THAT(client->Security()->default_is_full, Optional(true));

  ufm_->Change([](State& state) { state.default_membership = ""; });
  Instead("GET /app/smconf", {403});
  const SubnetSecurity unknown = client->Security().value();
  EXPECT_FALSE(unknown.default_is_full);
  EXPECT_FALSE(unknown.default_keys);
}

}  // namespace
}  // namespace gpupart::testing
