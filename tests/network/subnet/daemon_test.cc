// The built daemon, on simulated hosts, with each subnet manager.

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>

#include <csignal>

#include "network/subnet/fabric.h"
#include "network/subnet/ufm_stand_in.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

using ::testing::StartsWith;

constexpr char kInAcme[] = "0x8101 0x7fff";
constexpr char kInZeta[] = "0x8102 0x7fff";
constexpr char kInNone[] = "0x7fff";

// NIC 11 goes with GPU 10 and is this adapter of the fabric; NIC 21, with GPU 20, is the next.
std::vector<std::string> HostAt(int adapter) {
  return {
      "--simulate",
      absl::StrReplaceAll(TwoPairs(kIb),
                          {{"net=net0", "net=net0 guid=" + GuidText(Fabric::Port(adapter))},
                           {"net=net1", "net=net1 guid=" + GuidText(Fabric::Port(adapter + 1))}})};
}

// Both fabrics have their default management keys, under which whole cards would be refused.
std::string ConfigWith(const std::string& subnet_manager) {
  return R"("log_level": "debug", "network": {"isolated_elsewhere": true, "pkeys": {"first": "0x100", "last": "0x1ff"},
      "tenants": {"acme": {"pkey": "0x101"}, "zeta": {"pkey": "0x102"}}, "subnet_manager": )" +
         subnet_manager + "}";
}

// Each tenant has a GPU of its own on every host, and an allocation named after itself.
absl::StatusOr<v1::Allocation> Take(const Daemon& daemon, const std::string& tenant) {
  return Client(daemon.address())
      .Allocate(tenant, absl::StrCat("gpus {addresses: '", tenant == "acme" ? "10" : "20",
                                     ":00.0'} nics {per_gpu: 1} tenant: '", tenant, "'"));
}

// Host a has the adapters 2 and 3, and host b 4 and 5.
class TwoHostsOnOpenSm : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const std::string missing = Fabric::Missing(); !missing.empty()) GTEST_SKIP() << missing;
    fabric_ = std::make_unique<Fabric>(rules_);
    fabric_->StartAgent();
    a_ = StartHost("a", 2);
    b_ = StartHost("b", 4);
  }

  std::unique_ptr<Daemon> StartHost(const std::string& name, int adapter) const {
    const PemFiles tls = fabric_->certificates().For(name);
    const Json opensm = {{"address", fabric_->agent_address()},
                         {"certificate", tls.certificate},
                         {"key", tls.key},
                         {"ca", tls.ca}};
    auto daemon =
        std::make_unique<Daemon>(HostAt(adapter), ConfigWith(Serialize({{"opensm", opensm}})));
    daemon->Start();
    return daemon;
  }

  std::vector<std::string> Tables() const {
    return {fabric_->Keys(2), fabric_->Keys(3), fabric_->Keys(4), fabric_->Keys(5)};
  }
  [[nodiscard]] bool GetsKeys(int adapter, const std::string& keys) const {
    return Eventually([&] { return fabric_->Keys(adapter) == keys; });
  }

  void TearDown() override {
    if (!b_) return;
    for (Daemon* daemon : {a_.get(), b_.get()}) {
      const Client client(daemon->address());
      EXPECT_TRUE(Eventually([&] { return IsSettled(client); }));
      EXPECT_THAT(FailuresToCleanUp(client, daemon->machine()), IsEmpty());
      EXPECT_EQ(daemon->Stop(), 0);
      if (HasFailure()) std::cerr << daemon->Log();
    }
    EXPECT_THAT(Tables(), ::testing::Each(kInNone));
    EXPECT_EQ(fabric_->Rules(), rules_);
    EXPECT_EQ(fabric_->Keys(6), "0x7fff 0x8010");
    if (HasFailure()) std::cerr << fabric_->agent().Stderr();
  }

  const std::string rules_ = absl::StrCat(
      kDefaultRule, "storage=0x0010 : ", GuidText(Fabric::Port(6)), "=full ; # ours\n");
  std::unique_ptr<Fabric> fabric_;
  std::unique_ptr<Daemon> a_;
  std::unique_ptr<Daemon> b_;
};

TEST_F(TwoHostsOnOpenSm, TwoTenantsStayApartThroughAKillAndARelease) {
  for (const Daemon* daemon : {a_.get(), b_.get()}) {
    for (const char* tenant : {"acme", "zeta"}) ASSERT_OK(Take(*daemon, tenant));
  }
  EXPECT_THAT(Tables(), ElementsAre(kInAcme, kInZeta, kInAcme, kInZeta));
  const Client a(a_->address());
  EXPECT_EQ(a.Host().subnet_manager().kind(), "opensm");
  EXPECT_EQ(a.Check("default_partition").result(), v1::CHECK_RESULT_PASS);
  EXPECT_THAT(a.Check("management_keys").detail(), HasSubstr("sa_key, sm_key"));

  a_->Kill();
  fabric_->agent().Signal(SIGKILL);
  fabric_->Sweep();
  EXPECT_THAT(Tables(), ElementsAre(kInAcme, kInZeta, kInAcme, kInZeta));

  // While nobody watches, one port's rule is given to the other tenant.
  const std::string member = " : " + GuidText(Fabric::Port(2));
  fabric_->WriteRules(absl::StrReplaceAll(
      fabric_->Rules(), {{"0x0101,indx0,ipoib" + member, "0x0102,indx0,ipoib" + member}}));
  fabric_->Sweep();
  ASSERT_EQ(fabric_->Keys(2), kInZeta);
  fabric_->StartAgent();
  a_->Start();
  EXPECT_TRUE(GetsKeys(2, kInAcme));
  EXPECT_THAT(Tables(), ElementsAre(kInAcme, kInZeta, kInAcme, kInZeta));

  ASSERT_OK(a.Release("acme"));
  ASSERT_OK(Client(b_->address()).Release("zeta"));
  EXPECT_THAT(Tables(), ElementsAre(kInNone, kInZeta, kInAcme, kInNone));
}

TEST_F(TwoHostsOnOpenSm, AnAllocationThatIsKilledAfterJoiningIsTakenOutAgain) {
  ASSERT_OK(Take(*b_, "acme"));
  ASSERT_OK(a_->machine().AddFault(
      {.operation = {"chown"}, .effect = sim::Effect::kKillBefore, .victim = a_->process().pid()}));
  EXPECT_FALSE(Client(a_->address())
                   .Allocate("acme",
                             "gpus {addresses: '10:00.0'} nics {per_gpu: 1} tenant: 'acme' "
                             "owner_uid: 1234")
                   .ok());
  ASSERT_EQ(a_->process().Wait(), 128 + SIGKILL);
  EXPECT_THAT(Tables(), ElementsAre(kInAcme, kInNone, kInAcme, kInNone));
  a_->Start();
  EXPECT_TRUE(GetsKeys(2, kInNone));
  EXPECT_THAT(Tables(), ElementsAre(kInNone, kInNone, kInAcme, kInNone));
}

TEST_F(TwoHostsOnOpenSm, WithOpenSmStoppedAllocationFailsAndAReleasedNicWaits) {
  ASSERT_OK(Take(*a_, "acme"));
  ASSERT_OK(Take(*b_, "acme"));
  fabric_->StopOpenSm();
  EXPECT_THAT(Take(*b_, "zeta"), Fails(Reason::kSubnetManagerUnavailable, "OpenSM is not running"));
  const Client a(a_->address());
  const v1::ReleaseResponse released = a.Release("acme").value();
  ASSERT_EQ(released.quarantined_devices_size(), 1);
  EXPECT_EQ(released.quarantined_devices(0).address(), "0000:11:00.0");
  EXPECT_THAT(Tables(), ElementsAre(kInAcme, kInNone, kInAcme, kInNone));

  fabric_->StartOpenSm();
  ASSERT_TRUE(Eventually([&] { return a.Device("11").state() == v1::DEVICE_STATE_FREE; }));
  EXPECT_THAT(Tables(), ElementsAre(kInNone, kInNone, kInAcme, kInNone));
}

TEST(HostOnUfm, KeepsATenantInItsPartitionAndEverySecretToItself) {
  if (!HaveProgram("openssl")) GTEST_SKIP() << "openssl is not installed";
  const Certificates certificates;
  UfmStandIn ufm(certificates.For("ufm"));
  const UfmStandIn::Partitions foreign = {{0x101, {{0xf1, {}}}}, {kDefaultPkey, {{0xf1, {}}}}};
  UfmStandIn::Partitions joined = foreign;
  joined[0x101][Fabric::Port(2)] = {"full", true};
  ufm.Change([&](UfmStandIn::State& state) {
    state.partitions = foreign;
    state.default_membership = "limited";
  });
  const Json options = {{"url", ufm.url() + "/"},
                        {"user", kUfmUser},
                        {"poll_seconds", 0.1},
                        {"password_file", "$CREDENTIALS_DIRECTORY/ufm"},
                        {"ca", certificates.For("ufm").ca}};
  Daemon daemon(HostAt(2), ConfigWith(Serialize({{"ufm", options}})));
  daemon.dir().Write("credentials/ufm", "an outdated password");
  daemon.Start({"CREDENTIALS_DIRECTORY=" + daemon.dir() / "credentials"});
  const Client client(daemon.address());
  EXPECT_THAT(client.Check("subnet_manager").detail(), HasSubstr("HTTP 401"));
  daemon.dir().Write("credentials/ufm", kUfmPassword);
  ASSERT_OK(client.Call("ReloadConfig", ""));
  std::string said;
  const auto listen = [&] {
    absl::StrAppend(&said, client.Ask<v1::CheckHostResponse>()->DebugString(),
                    client.Host().DebugString(),
                    client.Ask<v1::GetTopologyResponse>()->DebugString());
  };

  // An idle host only asks whether UFM is there.
  ufm.TakeRequests();
  int polls = 0;
  ASSERT_TRUE(Eventually([&] {
    for (const std::string& request : ufm.TakeRequests()) {
      EXPECT_EQ(request, "GET /app/ufm_version");
      ++polls;
    }
    return polls >= 3;
  }));

  said += Take(daemon, "acme").value().DebugString();
  EXPECT_EQ(ufm.partitions(), joined);
  ufm.Change([](UfmStandIn::State& state) { state.default_membership = "full"; });
  EXPECT_THAT(client.Check("default_partition").detail(), HasSubstr("full members"));
  ufm.Change([](UfmStandIn::State& state) { state.default_membership = "limited"; });
  EXPECT_THAT(client.Check("management_keys").detail(), HasSubstr("m_key, sa_key"));
  listen();
  ufm.Change([&](UfmStandIn::State& state) {
    state.partitions = foreign;
    state.partitions[0x101][Fabric::Port(3)] = {};
  });
  EXPECT_TRUE(Eventually([&] { return ufm.partitions() == joined; }));

  const std::string login = absl::Base64Escape(absl::StrCat(kUfmUser, ":", kUfmPassword));
  ufm.Change([&](UfmStandIn::State& state) {
    state.instead = [=](const std::string& /*request*/) {
      return UfmStandIn::Reply{401, absl::StrCat(login, " ", kUfmPassword)};
    };
  });
  const absl::Status refused = Take(daemon, "zeta").status();
  EXPECT_THAT(refused, Fails(Reason::kSubnetManagerUnavailable, "HTTP 401"));
  const v1::ReleaseResponse released = client.Release("acme").value();
  EXPECT_EQ(released.quarantined_devices_size(), 1);
  listen();
  ufm.Change([](UfmStandIn::State& state) { state.instead = nullptr; });
  EXPECT_TRUE(Eventually([&] { return client.Device("11").state() == v1::DEVICE_STATE_FREE; }));
  EXPECT_EQ(ufm.partitions(), foreign);

  for (const v1::Event& event : client.Events()) said += event.DebugString();
  EXPECT_EQ(daemon.Stop(), 0);
  absl::StrAppend(&said, refused.ToString(), released.DebugString(), daemon.Log(),
                  ReadFile(daemon.state_dir() + "/state.db", 64 << 20).value());
  EXPECT_THAT(daemon.Log(), HasSubstr("HTTP 401"));
  for (const std::string& secret : {std::string(kUfmPassword), login, std::string(kUfmSmKey + 2)}) {
    EXPECT_EQ(said.find(secret), std::string::npos) << secret;
  }
}

TEST(SubnetManagerConfig, NamesEachMistakeAndQuotesNoSecret) {
  if (!HaveProgram("openssl")) GTEST_SKIP() << "openssl is not installed";
  const Certificates certificates;
  Daemon daemon(HostAt(2));
  daemon.dir().Write("secret", "hunter2\n");
  daemon.dir().Write("two-lines", "admin\nhunter2\n");
  const auto check = [&](const std::string& section) {
    daemon.SetConfig(
        ConfigWith(absl::StrReplaceAll(section, {{"'", "\""},
                                                 {"URL", R"("url": "https://127.0.0.1:1")"},
                                                 {"A.PEM", certificates.For("a").certificate},
                                                 {"A.KEY", certificates.For("a").key},
                                                 {"B.KEY", certificates.For("b").key}})));
    std::vector<std::string> argv = daemon.CommandLine();
    argv.emplace_back("--check-config");
    const Finished result = RunProgram(argv, {"CREDENTIALS_DIRECTORY="});
    return absl::StrCat(result.exit_code, " ", result.err);
  };
  EXPECT_EQ(check("{'ufm': {URL, 'token_file': 'secret', 'ip_over_ib': false}}"), "0 ");
  EXPECT_EQ(check("{'ufm': {'url': 'https://[::1]', 'certificate': 'A.PEM', 'key': 'A.KEY'}}"),
            "0 ");
  const std::pair<const char*, const char*> mistakes[] = {
      {"{'timeout_seconds': 5}", "name one subnet manager"},
      {"{'ufm': {'token_file': 'secret'}}", "give UFM's url"},
      {"{'ufm': {'url': 'http://127.0.0.1:1', 'token_file': 'secret'}}", "expected https://HOST"},
      {"{'ufm': {'url': 'https://admin:hunter2@127.0.0.1:1'}}", "no login"},
      {"{'ufm': {URL}}", "give one login"},
      {"{'ufm': {URL, 'password_file': 'secret'}}", "give one login"},
      {"{'ufm': {URL, 'user': 'a', 'password_file': 'secret', 'token_file': 'secret'}}",
       "one login"},
      {"{'ufm': {URL, 'user': 'a', 'password': 'hunter2'}}", "password_file"},
      {"{'ufm': {URL, 'user': 'a', 'password_file': 'hunter2'}}", "No such file"},
      {"{'ufm': {URL, 'token_file': 'two-lines'}}", "on one line"},
      {"{'ufm': {URL, 'token_file': '$CREDENTIALS_DIRECTORY/ufm'}}", "LoadCredential="},
      {"{'ufm': {URL, 'token_file': 'secret', 'ca': 'secret'}}", "ca: the file holds no certif"},
      {"{'ufm': {URL, 'certificate': 'A.PEM', 'key': 'B.KEY'}}", "not the certificate's"},
      {"{'opensm': {'address': '127.0.0.1'}}", "HOST:PORT"},
      {"{'opensm': {'address': '127.0.0.1:1', 'ca': 'A.PEM'}}", "mutual TLS needs"}};
  for (const auto& [section, complaint] : mistakes) {
    EXPECT_THAT(check(section),
                AllOf(StartsWith("1 "), HasSubstr(complaint), Not(HasSubstr("hunter2"))));
  }
}

}  // namespace
}  // namespace gpupart::testing
