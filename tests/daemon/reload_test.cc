// SIGHUP, ReloadConfig, and certificates that run out.

#include <absl/strings/match.h>

#include <atomic>
#include <csignal>
#include <filesystem>

#include "gpupart/base/files.h"
#include "support/certificates.h"
#include "support/daemon_fixture.h"
#include "support/loopback.h"

namespace gpupart::testing {
namespace {

class ReloadTest : public DaemonFixture {
 protected:
  void Rewrite(const std::string& config) {
    daemon_->SetConfig(config);
    daemon_->CommandLine();
  }

  absl::StatusOr<v1::ReloadConfigResponse> Reload(const std::string& config) {
    Rewrite(config);
    return client().Ask<v1::ReloadConfigResponse>();
  }

  static std::string Tenants(const std::string& table) {
    return R"("network": {"pkeys": {"first": 1, "last": 9}, "tenants": )" + table + "}";
  }
};

TEST_F(ReloadTest, SighupAppliesTenantsAndHealthRulesUnderARunningCall) {
  Start(TwoPairs(kIb), Tenants("{}"));
  const std::string request = "tenant: 'acme' gpus {count: 1} nics {per_gpu: 1}";
  ASSERT_THAT(client().Allocate("a", request), Fails(Reason::kNetworkNotAllowed, ""));
  Inject("reset", "", sim::Effect::kHang);
  auto call = InBackground([&] { return client().Allocate("slow", 1); });
  ASSERT_TRUE(Reaches("reset"));

  Rewrite(Tenants(R"({"acme": {"pkey": 3}})") + R"(, "health": {"xid": {"13": "reset_device"}})");
  daemon_->process().Signal(SIGHUP);
  ASSERT_TRUE(Eventually([&] { return client().CountEvents("CONFIG_RELOADED") == 1; }));
  EXPECT_TRUE(
      Eventually([&] { return absl::StrContains(daemon_->Log(), "the config was reloaded"); }));
  ASSERT_OK(machine().ClearFaults());
  ASSERT_OK(call.get());
  EXPECT_EQ(client().Allocate("a", request)->network().pkey(), 3);
  EXPECT_EQ(client().Ask<v1::ReportHealthResponse>("allocation_id: 'a' xid: 13")->health().state(),
            v1::HEALTH_STATE_FAULTY);
  EXPECT_EQ(client().Check("config").result(), v1::CHECK_RESULT_PASS);
}

TEST_F(ReloadTest, ABadFileChangesNothingAndAKeyThatNeedsARestartIsNamed) {
  const std::string good = Tenants(R"({"acme": {"pkey": 3}})");
  Start(TwoPairs(kIb), good);
  EXPECT_THAT(Reload(Tenants(R"({"acme": {"pkey": 4}})") + R"(, "helth": {})"),
              Fails(Reason::kBadConfiguration, "helth"));
  std::filesystem::remove(daemon_->dir() / "config.json");
  daemon_->process().Signal(SIGHUP);
  ASSERT_TRUE(Eventually([&] { return client().CountEvents("CONFIG_REJECTED") == 2; }));
  EXPECT_THAT(client().Check("config").detail(), HasSubstr("config.json"));
  EXPECT_EQ(
      client().Allocate("a", "tenant: 'acme' gpus {count: 1} nics {per_gpu: 1}")->network().pkey(),
      3);

  // A flag overrides state_dir, so a restart would not apply that either.
  const std::string more =
      good + R"(, "vfio": {"warm_pool": true}, "reserved": ["20:00.0"], "state_dir": "x")";
  for (int repeat = 0; repeat < 2; ++repeat)
    EXPECT_THAT(Reload(more)->restart_keys(), ElementsAre("reserved", "vfio.warm_pool"));
  EXPECT_THAT(client().Check("config").detail(), HasSubstr("reserved, vfio.warm_pool"));
  EXPECT_EQ(client().Host().gpus().free(), 1);
  EXPECT_THAT(Reload(good)->restart_keys(), IsEmpty());
}

TEST_F(ReloadTest, TheCheckFailsOnAKeyThatAnotherTenantHolds) {
  Start(TwoPairs(kIb), Tenants(R"({"acme": {"pkey": 3}})"));
  ASSERT_OK(client().Allocate("a", "tenant: 'acme' gpus {count: 1} nics {per_gpu: 1}"));
  EXPECT_EQ(client().Check("networks").result(), v1::CHECK_RESULT_PASS);
  ASSERT_OK(Reload(Tenants(R"({"zeta": {"pkey": 3}})")));
  EXPECT_EQ(client().Check("networks").result(), v1::CHECK_RESULT_FAIL);
  EXPECT_THAT(client().Allocate("z", "tenant: 'zeta' gpus {count: 1} nics {per_gpu: 1}"),
              Fails(Reason::kNetworkInUse, "acme"));
}

class TlsReloadTest : public ReloadTest {
 protected:
  void SetUp() override {
    Build(SmallBoard(), Tls(old_, old_, R"(["one", "two"])"));
    daemon_->SetFlags({"--listen", "tcp:" + address_});
    Restart();
  }

  static std::string Tls(const Certificates& own, const Certificates& clients,
                         const std::string& readers) {
    const PemFiles files = own.For("host");
    return absl::StrCat(R"("tls": {"certificate": ")", files.certificate, R"(", "key": ")",
                        files.key, R"(", "client_ca": ")", clients.For("one").ca,
                        R"(", "readers": )", readers, "}");
  }

  Client As(const Certificates& issuer, const std::string& name,
            const Certificates& trusted) const {
    const PemFiles files = issuer.For(name);
    return Client(address_,
                  ClientTls{ReadFile(trusted.For("host").ca).value(),
                            ReadFile(files.certificate).value(), ReadFile(files.key).value()});
  }

  // Returns once the stream is open. It ends at the first CORDONED.
  std::future<absl::Status> Watching(const Client& watcher) {
    EXPECT_OK(client().Call("ReloadConfig", ""));
    const auto open = std::make_shared<std::atomic<bool>>();
    auto end = InBackground([watcher, open] {
      return watcher.Watch("after_sequence: 0", [&](const v1::WatchEventsResponse& each) {
        *open = true;
        return each.event().type() != "CORDONED";
      });
    });
    EXPECT_TRUE(Eventually([&] { return open->load(); }));
    return end;
  }

  void MakeHostCertificateLast(const std::string& days) const {
    const PemFiles files = old_.For("host");
    const std::string ca_key = files.ca.substr(0, files.ca.size() - 3) + "key";
    const std::string request = files.certificate + ".csr";
    ASSERT_EQ(RunProgram({"openssl", "req", "-new", "-key", files.key, "-subj", "/CN=host",
                          "-addext", "subjectAltName=IP:127.0.0.1", "-out", request})
                  .exit_code,
              0);
    ASSERT_EQ(
        RunProgram({"openssl", "x509", "-req", "-in", request, "-copy_extensions", "copy", "-CA",
                    files.ca, "-CAkey", ca_key, "-days", days, "-out", files.certificate})
            .exit_code,
        0);
  }

  Finished RunWith(const std::string& flag) const {
    std::vector<std::string> command = daemon_->CommandLine();
    command.push_back(flag);
    return RunProgram(command);
  }

  const Certificates old_;
  const Certificates new_;
  const std::string address_ = absl::StrCat("127.0.0.1:", FreeLoopbackPort());
};

TEST_F(TlsReloadTest, ANewCertificateKeepsStreamsAndAWithdrawnRoleLosesThem) {
  auto kept = Watching(As(old_, "one", old_));
  auto withdrawn = Watching(As(old_, "two", old_));
  ASSERT_OK(Reload(Tls(new_, old_, R"(["one", "three"])")));
  EXPECT_THAT(withdrawn.get(), Fails(Reason::kPermissionDenied, "two"));
  EXPECT_OK(As(old_, "three", new_).Call("GetHost", ""));
  EXPECT_TRUE(absl::IsUnknown(As(old_, "one", old_).Call("GetHost", "")));
  ASSERT_OK(client().Call("Cordon", "host: true"));
  EXPECT_OK(kept.get());
}

TEST_F(TlsReloadTest, AWithdrawnCaLosesItsStreamsAndOneThatStaysKeepsThem) {
  auto stream = Watching(As(old_, "one", old_));
  const std::string bundle = new_.For("one").ca;
  const std::string only_new = ReadFile(bundle).value();
  ASSERT_OK(ReplaceFile(bundle, only_new + ReadFile(old_.For("one").ca).value()));
  ASSERT_OK(Reload(Tls(old_, new_, R"(["one"])")));
  EXPECT_OK(As(old_, "one", old_).Call("GetHost", ""));
  ASSERT_OK(ReplaceFile(bundle, only_new));
  ASSERT_OK(client().Call("ReloadConfig", ""));
  EXPECT_THAT(stream.get(), Fails(Reason::kPermissionDenied, "no longer has"));
  EXPECT_OK(As(new_, "one", old_).Call("GetHost", ""));
}

TEST_F(TlsReloadTest, ACertificateWarnsBeforeItExpiresAndFailsAfter) {
  MakeHostCertificateLast("10");
  ASSERT_OK(client().Call("ReloadConfig", ""));
  EXPECT_EQ(client().Check("certificates").result(), v1::CHECK_RESULT_WARN);
  EXPECT_EQ(RunWith("--check-config").exit_code, 0);
  EXPECT_THAT(RunWith("--check-config").err, HasSubstr("tls.certificate is the first to expire"));
  ASSERT_OK(Reload(Tls(old_, old_, R"(["one"], "expiry_warning_days": 7)")));
  EXPECT_EQ(client().Check("certificates").result(), v1::CHECK_RESULT_PASS);

  MakeHostCertificateLast("-1");
  EXPECT_THAT(client().Call("ReloadConfig", ""),
              Fails(Reason::kBadConfiguration, "tls.certificate expired"));
  EXPECT_OK(As(old_, "one", old_).Call("GetHost", ""));
  for (const char* flag : {"--check-config", "--preflight"}) {
    const Finished run = RunWith(flag);
    EXPECT_EQ(run.exit_code, 1);
    EXPECT_THAT(run.out + run.err, HasSubstr("tls.certificate expired"));
  }
  daemon_->Stop();
  Restart();
  EXPECT_EQ(client().Check("certificates").result(), v1::CHECK_RESULT_FAIL);
}

}  // namespace
}  // namespace gpupart::testing
