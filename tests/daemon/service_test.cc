// The daemon as a service: sockets, TLS, limits, signals, systemd and stock gRPC tools.

#include <absl/strings/str_cat.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <atomic>
#include <csignal>

#include "gpupart/base/files.h"
#include "support/certificates.h"
#include "support/daemon_fixture.h"
#include "support/loopback.h"

namespace gpupart::testing {
namespace {

using ServiceTest = DaemonFixture;

// The config's "tls", in which "admin" and "reader" have those roles.
std::string TlsConfig(const PemFiles& server) {
  return absl::StrCat(R"("tls": {"certificate": ")", server.certificate, R"(", "key": ")",
                      server.key, R"(", "client_ca": ")", server.ca,
                      R"(", "admins": ["admin"], "readers": ["reader"]})");
}

TEST_F(ServiceTest, TheSocketIsForItsOwnerAndGroupAlone) {
  Start(SmallBoard());
  struct stat info {};
  ASSERT_EQ(stat(daemon_->socket_path().c_str(), &info), 0);
  EXPECT_EQ(info.st_mode & 0777, 0660);
}

TEST_F(ServiceTest, EveryChangeIsLoggedWithItsAllocationAndWhoAsked) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("vm", 1));
  ASSERT_OK(client().Release("vm"));
  ASSERT_OK(client().Call("Cordon", "host: true"));
  const std::string who = absl::StrCat("asked by uid ", getuid(), ", pid ", getpid());
  for (const char* change : {"\\[vm\\] READY", "\\[vm\\] RELEASED", "CORDONED"}) {
    EXPECT_THAT(daemon_->Log(), ::testing::ContainsRegex(absl::StrCat(change, "[^\n]*", who)));
  }
}

TEST_F(ServiceTest, ASecondDaemonIsRefusedAndHarmsNothing) {
  Start(SmallBoard());
  std::vector<std::string> command = daemon_->CommandLine();
  const Finished same_state = RunProgram(command);
  EXPECT_EQ(same_state.exit_code, 1);
  EXPECT_THAT(same_state.err, HasSubstr("another gpupartd is using the state directory"));

  *(std::find(command.begin(), command.end(), "--state-dir") + 1) = daemon_->dir() / "other";
  const Finished same_socket = RunProgram(command);
  EXPECT_EQ(same_socket.exit_code, 1);
  EXPECT_THAT(same_socket.err, HasSubstr("another program is listening"));
  EXPECT_OK(client().Allocate("vm", 1));
}

TEST_F(ServiceTest, AStateDirectoryServesOneKindOfHost) {
  Start(SmallBoard());
  ASSERT_EQ(daemon_->Stop(), 0);
  std::vector<std::string> command = daemon_->CommandLine();
  command[1] = "--root";
  command[2] = machine().root();
  EXPECT_THAT(RunProgram(command).err, HasSubstr("belongs to a simulated host"));
}

TEST_F(ServiceTest, SigtermLeavesTenantsUntouchedAndFinishesCallsUnderWay) {
  Start(SmallBoard());
  const auto first = client().Allocate("running", 2);
  const auto vm = machine().StartVm("acme", GpusOf(first.value()));
  ASSERT_OK(vm);
  Inject("activate", "", sim::Effect::kHang);
  machine().TakeOperations();
  auto second = InBackground([&] { return client().Allocate("late", 1); });
  ASSERT_TRUE(Reaches("activate"));
  daemon_->process().Signal(SIGTERM);
  ASSERT_TRUE(Eventually([&] { return !PathExists(daemon_->socket_path()); }));
  ASSERT_OK(machine().ClearFaults());
  EXPECT_OK(second.get());
  EXPECT_EQ(daemon_->process().Wait(), 0);

  Restart();
  v1::Allocation running = client().Get("running").value();
  running.clear_shared();
  EXPECT_EQ(running.DebugString(), first->DebugString());
  EXPECT_EQ(client().List().size(), 2);
  EXPECT_THAT(machine().TakeOperations(), IsEmpty());
}

TEST_F(ServiceTest, CallsPastTheLimitAreRefusedAtOnceAndReadsGoOn) {
  Start(SmallBoard());
  Inject("activate", "", sim::Effect::kHang);
  std::atomic<int> refused = 0;
  std::vector<std::future<void>> calls;
  calls.reserve(130);
  for (int index = 0; index < 130; ++index) {
    calls.push_back(InBackground([&] {
      const absl::Status status = client().Allocate("vm", 1).status();
      refused += ReasonOf(status) == Reason::kTooManyCalls ? 1 : 0;
      EXPECT_TRUE(status.ok() || ReasonOf(status) == Reason::kTooManyCalls) << status;
    }));
  }
  EXPECT_TRUE(Eventually([&] { return refused == 2; }));
  EXPECT_EQ(client().Host().gpus().total(), 4);
  ASSERT_OK(machine().ClearFaults());
  calls.clear();
  EXPECT_EQ(refused, 2);
}

TEST_F(ServiceTest, ItTellsSystemdThatItIsReadyAndAlive) {
  Build(SmallBoard());
  const std::string path = daemon_->dir() / "notify";
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  const UniqueFd systemd(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  ASSERT_EQ(bind(systemd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
  daemon_->Start({"NOTIFY_SOCKET=" + path});
  std::string heard;
  EXPECT_TRUE(Eventually([&] {
    char message[256];
    heard.append(message, std::max<ssize_t>(0, recv(systemd.get(), message, sizeof message, 0)));
    return heard.find("WATCHDOG=1", heard.find("READY=1")) != std::string::npos;
  })) << heard;
}

TEST(TcpTest, WithoutTlsItRefusesToStart) {
  const Daemon daemon({"--simulate", SmallBoard()});
  std::vector<std::string> command = daemon.CommandLine();
  command.insert(command.end(), {"--listen", absl::StrCat("tcp:127.0.0.1:", FreeLoopbackPort())});
  const Finished result = RunProgram(command);
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.err, HasSubstr("needs mutual TLS"));
  EXPECT_FALSE(PathExists(daemon.state_dir()));
}

TEST(TcpTest, CheckingTheConfigFindsAKeyThatIsNotTheCertificates) {
  const Daemon daemon({"--simulate", SmallBoard()}, R"("tls": {"certificate": "one.pem",
      "key": "two.key", "client_ca": "one.pem", "admins": ["admin"]})");
  const Certificates certificates;
  daemon.dir().Write("one.pem", ReadFile(certificates.For("one").certificate).value());
  daemon.dir().Write("two.key", ReadFile(certificates.For("two").key).value());
  std::vector<std::string> command = daemon.CommandLine();
  command.emplace_back("--check-config");
  EXPECT_THAT(RunProgram(command).err, HasSubstr("the key is not the certificate's"));
}

TEST(TcpTest, RolesGoByCertificateName) {
  const Certificates certificates;
  const PemFiles server = certificates.For("server");
  const Daemon daemon({"--simulate", SmallBoard()}, TlsConfig(server));
  const std::string address = absl::StrCat("127.0.0.1:", FreeLoopbackPort());
  std::vector<std::string> command = daemon.CommandLine();
  command.back() = "tcp:" + address;
  const Process process(command);
  const auto with = [&](const PemFiles& own) {
    return Client(address,
                  ClientTls{ReadFile(server.ca).value(), ReadFile(own.certificate).value_or(""),
                            ReadFile(own.key).value_or("")});
  };
  const auto as = [&](const std::string& name) { return with(certificates.For(name)); };
  ASSERT_TRUE(Eventually([&] { return as("reader").Call("GetHost", "").ok(); }))
      << process.Stderr();

  EXPECT_THAT(as("admin").Allocate("vm", 1)->requested_by(), HasSubstr("certificate \"admin\""));
  EXPECT_OK(as("reader").Allocate("other", "gpus {count: 1} validate_only: true"));
  for (const char* method : {"Allocate", "Release", "ActivatePartition", "DeactivatePartition",
                             "Adopt", "Repair", "Cordon", "Uncordon", "ResetDevice", "Resize",
                             "UpdateAllocation", "DrainHost", "ReloadConfig"}) {
    EXPECT_THAT(as("reader").Call(method, ""), Fails(Reason::kPermissionDenied, "tls.admins"))
        << method;
  }
  EXPECT_THAT(as("stranger").Call("GetHost", ""), Fails(Reason::kPermissionDenied, "stranger"));
  for (const Client& outsider : {with(Certificates().For("admin")), with({}), Client(address)}) {
    EXPECT_TRUE(absl::IsUnknown(outsider.Release("vm").status()));
  }
  EXPECT_OK(as("reader").Get("vm"));
}

TEST_F(ServiceTest, TheHelpersOfABurstDoNotStay) {
  Start("hgx-h100");
  // So that all eight are at work at once.
  ASSERT_OK(machine().SetLatency("reset", 100));
  ASSERT_OK(client().Allocate("vm", 8));
  ASSERT_OK(client().Release("vm"));
  // The daemon, the server that forks the helpers, and three of those.
  EXPECT_TRUE(Eventually([&] { return FamilyOf(daemon_->process().pid()).size() <= 5; }));
}

TEST_F(ServiceTest, GrpcurlNeedsNothingButTheSocket) {
  if (!HaveProgram("grpcurl")) GTEST_SKIP() << "grpcurl is not on PATH";
  Start("hgx-h100");
  const auto grpcurl = [&](const std::string& what, const std::string& data = "{}") {
    return RunProgram(
        {"grpcurl", "-plaintext", "-d", data, "unix://" + daemon_->socket_path(), what});
  };
  EXPECT_THAT(grpcurl("list").out, HasSubstr("gpupart.v1.HostService"));
  EXPECT_THAT(grpcurl("grpc.health.v1.Health/Check").out, HasSubstr("\"SERVING\""));
  const std::string allocate = "gpupart.v1.HostService/Allocate";
  EXPECT_THAT(grpcurl(allocate, R"({"allocation_id": "vm", "gpus": {"count": 8}})").out,
              HasSubstr("\"partition_id\": 0"));
  EXPECT_THAT(grpcurl(allocate, R"({"allocation_id": "x", "gpus": {"count": 3}})").err,
              HasSubstr("\"reason\": \"SIZE_NOT_OFFERED\""));
  EXPECT_EQ(grpcurl("gpupart.v1.HostService/Release", R"({"allocation_id": "vm"})").exit_code, 0);
  EXPECT_THAT(machine().DifferencesFromBoot(), IsEmpty());
}

TEST(CommandLineTest, MistakesAreNamedBeforeAnythingIsTouched) {
  const TempDir dir;
  const auto run = [&](std::vector<std::string> flags) {
    flags.insert(flags.begin(),
                 {BuildPath("bin/gpupartd"), "--check-config", "--state-dir", dir / "state"});
    return RunProgram(flags);
  };
  EXPECT_EQ(run({"--config", SourcePath("config/config.json")}).exit_code, 0);
  EXPECT_THAT(run({"--simulate", "hgx-h1000"}).err, HasSubstr("hgx-h100,"));
  EXPECT_THAT(run({"--simulate", ""}).err, HasSubstr("empty"));
  EXPECT_THAT(run({"--root", dir.path()}).err, HasSubstr("sys/bus/pci"));
  EXPECT_THAT(run({"--config", dir / "absent"}).err, HasSubstr("No such file"));
  EXPECT_EQ(run({"--simulate", "hgx-h100", "--root", dir.path()}).exit_code, 2);
  EXPECT_FALSE(PathExists(dir / "state"));
}

}  // namespace
}  // namespace gpupart::testing
