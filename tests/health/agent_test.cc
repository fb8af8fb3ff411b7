// The host's side of the guests' agents. The test serves the sockets, as a hypervisor would.

#include <absl/strings/str_split.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "gpupart/base/files.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

constexpr char kWell[] = "ecc 00000000:FE:00.0, 0, 0\ncheck done";
constexpr char kBroken[] =
    "ecc 00000000:FE:00.0, 0, 0\nlog 3 NVRM: Xid (PCI:0000:fe:00): 48, <b>\x1b[2J";

class Hypervisor {
 public:
  explicit Hypervisor(const std::string& path)
      : listener_(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
    sockaddr_un address{.sun_family = AF_UNIX};
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    EXPECT_EQ(bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
              0);
    listen(listener_.get(), 1);
  }

  bool TryAccept() {
    connection_.reset(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    return connection_.valid();
  }
  void Accept() {
    ASSERT_TRUE(Eventually([&] { return TryAccept(); }));
  }

  // The report says that the guest's fe:00.0 is `gpu` of the host.
  void Report(const std::string& gpu, const std::string& lines) const {
    const std::string text =
        absl::StrCat("gpupart-report 1\ngpu 0000:fe:00.0 ", gpu, "\n", lines, "\nend\n");
    ASSERT_EQ(send(connection_.get(), text.data(), text.size(), MSG_NOSIGNAL), text.size());
  }

  int connection() const { return connection_.get(); }

 private:
  UniqueFd listener_;
  UniqueFd connection_;
};

class AgentTest : public DaemonFixture {
 protected:
  void StartWithTwoTenants(const std::string& config = "") {
    Start(SmallPcieHost(), config);
    gpu_ = GpusOf(client().Allocate("a", 1).value()).at(0).ToString();
    other_gpu_ = GpusOf(client().Allocate("b", 1).value()).at(0).ToString();
  }

  // As the rendered arguments have it.
  std::string SocketOf(const std::string& id, const std::string& format = "QEMU") const {
    const std::string text = client()
                                 .Ask<v1::RenderGuestResponse>(absl::StrCat(
                                     "allocation_id: '", id, "' format: GUEST_FORMAT_", format))
                                 .value()
                                 .content();
    const size_t start = text.find(daemon_->state_dir());
    return text.substr(start, text.find_first_of(",\n", start) - start);
  }

  [[nodiscard]] bool Becomes(const std::string& gpu, v1::HealthState state) const {
    return Eventually([&] { return client().Device(gpu).health().state() == state; });
  }

  std::string gpu_;
  std::string other_gpu_;
};

TEST_F(AgentTest, ARentedGpuIsAsItsGuestSaysAndTheReleaseDecidesAfresh) {
  StartWithTwoTenants();
  const std::string socket = SocketOf("a");
  Hypervisor vm(socket);
  vm.Accept();
  EXPECT_EQ(client().Device(gpu_).health().state(), v1::HEALTH_STATE_UNKNOWN);
  vm.Report(gpu_, kWell);
  ASSERT_TRUE(Becomes(gpu_, v1::HEALTH_STATE_HEALTHY));
  EXPECT_TRUE(client().Device(gpu_).health().reported_by_guest());
  EXPECT_TRUE(client().Get("a")->agent().self_checked());

  vm.Report(gpu_, kBroken);
  ASSERT_TRUE(GetsConditions("a", "GUEST_REPORTS_FAULT"));
  ASSERT_TRUE(Becomes(gpu_, v1::HEALTH_STATE_FAULTY));
  const v1::DeviceHealth health = client().Device(gpu_).health();
  EXPECT_THAT(health.detail(),
              HasSubstr("by its guest for Xid 48 (double-bit ECC error): \"<b>\\x1b[2J\""));
  EXPECT_EQ(health.errors(0).source() + health.errors(0).code(), "guest_xid48");
  EXPECT_EQ(client().Get("a")->conditions(0).type(), v1::CONDITION_TYPE_REPORTED);

  EXPECT_THAT(client().Release("a").value().quarantined_devices(), IsEmpty());
  EXPECT_EQ(client().CountEvents("QUARANTINED"), 0);
  ASSERT_OK(client().Allocate("a", "gpus {addresses: '" + gpu_ + "'}"));
  EXPECT_EQ(client().Device(gpu_).health().state(), v1::HEALTH_STATE_UNKNOWN);
  EXPECT_NE(SocketOf("a"), socket);
  EXPECT_TRUE(Eventually([&] { return !PathExists(socket); }));
  EXPECT_FALSE(client().Get("a")->has_agent());
  EXPECT_EQ(ConditionsOf(client().Get("a").value()), "");
}

TEST_F(AgentTest, SilenceMakesItUnknownButOnlyAGoodReportEndsTheCondition) {
  StartWithTwoTenants(R"("timeouts": {"agent_seconds": 0.3})");
  Hypervisor vm(SocketOf("a"));
  vm.Accept();
  vm.Report(gpu_, kBroken);
  ASSERT_TRUE(GetsConditions("a", "GUEST_REPORTS_FAULT"));
  ASSERT_TRUE(Eventually([&] { return client().Get("a")->agent().silent(); }));
  EXPECT_EQ(client().Device(gpu_).health().state(), v1::HEALTH_STATE_UNKNOWN);
  EXPECT_THAT(client().Device(gpu_).health().detail(), HasSubstr("is silent"));

  daemon_->Kill();
  Restart();
  vm.Accept();
  // A guest that has just restarted reports before its driver has answered.
  vm.Report(gpu_, "");
  ASSERT_TRUE(Eventually([&] { return client().Get("a")->has_agent(); }));
  EXPECT_EQ(ConditionsOf(client().Get("a").value()), "GUEST_REPORTS_FAULT");
  vm.Report(gpu_, kWell);
  EXPECT_TRUE(GetsConditions("a", ""));
}

TEST_F(AgentTest, AGuestSpeaksOnlyForItsOwnGpusAndCannotHideWhatTheHostSaw) {
  StartWithTwoTenants();
  Hypervisor vm(SocketOf("a"));
  vm.Accept();
  vm.Report(other_gpu_, std::string("allocation b\n") + kBroken);
  ASSERT_TRUE(Eventually([&] { return client().Get("a")->has_agent(); }));
  for (const v1::Allocation& each : client().List()) {
    EXPECT_EQ(each.devices(0).health().state(), v1::HEALTH_STATE_UNKNOWN);
    EXPECT_EQ(ConditionsOf(each), "");
  }
  ASSERT_OK(client().Call("ReportHealth", "allocation_id: 'a' xid: 48"));
  vm.Report(gpu_, kWell);
  ASSERT_TRUE(Eventually([&] { return client().Get("a")->agent().self_checked(); }));
  EXPECT_EQ(client().Device(gpu_).health().state(), v1::HEALTH_STATE_FAULTY);
  EXPECT_FALSE(client().Device(gpu_).health().reported_by_guest());
}

TEST_F(AgentTest, ALinkToAnotherTenantsSocketIsNotFollowed) {
  StartWithTwoTenants();
  Hypervisor elsewhere(daemon_->dir() / "elsewhere");
  ASSERT_EQ(symlink((daemon_->dir() / "elsewhere").c_str(), SocketOf("a").c_str()), 0);
  // Each pass looks at "a" before "b".
  Hypervisor vm(SocketOf("b"));
  vm.Accept();
  vm.Report(other_gpu_, kWell);
  ASSERT_TRUE(Becomes(other_gpu_, v1::HEALTH_STATE_HEALTHY));
  EXPECT_FALSE(elsewhere.TryAccept());
}

TEST_F(AgentTest, AGuestThatKeepsChangingItsMindMakesFewEvents) {
  StartWithTwoTenants();
  Hypervisor vm(SocketOf("a"));
  vm.Accept();
  for (int round = 0; round < 20; ++round) {
    vm.Report(gpu_, kBroken);
    ASSERT_TRUE(Becomes(gpu_, v1::HEALTH_STATE_FAULTY));
    vm.Report(gpu_, kWell);
    ASSERT_TRUE(Becomes(gpu_, v1::HEALTH_STATE_HEALTHY));
  }
  EXPECT_LE(client().CountEvents("CONDITION_SET"), 7);
}

TEST_F(AgentTest, CloudHypervisorIsAskedForTheAgentsPort) {
  StartWithTwoTenants();
  Hypervisor vm(SocketOf("a", "CLOUD_HYPERVISOR"));
  vm.Accept();
  std::string request(64, '\0');
  request.resize(recv(vm.connection(), request.data(), request.size(), 0));
  EXPECT_EQ(request, "CONNECT 9481\n");
  send(vm.connection(), "OK 1073741824\n", 14, MSG_NOSIGNAL);
  vm.Report(gpu_, kWell);
  ASSERT_TRUE(Becomes(gpu_, v1::HEALTH_STATE_HEALTHY));
  shutdown(vm.connection(), SHUT_RDWR);
  EXPECT_TRUE(Becomes(gpu_, v1::HEALTH_STATE_UNKNOWN));
}

}  // namespace
}  // namespace gpupart::testing
