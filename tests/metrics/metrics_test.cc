// The daemon's /metrics and the shipped rules, under Prometheus's own tools.

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <arpa/inet.h>
#include <httplib.h>
#include <poll.h>
#include <sys/socket.h>

#include <nlohmann/json.hpp>
#include <random>
#include <set>
#include <thread>

#include "gpupart/api/server.h"
#include "gpupart/base/files.h"
#include "gpupart/sim/health.h"
#include "support/certificates.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

using nlohmann::json;

constexpr char kAnyPort[] = R"("http": "0")";
// On the hgx-h100 profile: module 2.
constexpr char kGpu[] = "0000:19:00.0";
constexpr char kTenant[] = R"(a"b\c} 1 <i>é)";

// What lies between the first `before` and the next `after`; empty if there is none.
std::string Between(const std::string& text, const std::string& before, const std::string& after) {
  const size_t start = text.find(before);
  const size_t end = start == std::string::npos ? start : text.find(after, start + before.size());
  if (end == std::string::npos) return "";
  return text.substr(start + before.size(), end - start - before.size());
}

// The word after each `marker`.
std::set<std::string> WordsAfter(const std::string& text, const std::string& marker) {
  const std::vector<std::string> parts = absl::StrSplit(text, marker);
  std::set<std::string> words;
  for (size_t index = 1; index < parts.size(); ++index) {
    words.insert(parts[index].substr(0, parts[index].find_first_of(" \n`,}")));
  }
  return words;
}

std::string Source(const std::string& path) { return ReadFile(SourcePath(path)).value(); }

httplib::Client Http(int port) {
  httplib::Client client("127.0.0.1", port);
  client.set_read_timeout(60);
  return client;
}

TEST(HttpAddressTest, ABarePortMeansLoopback) {
  EXPECT_EQ(ParseHttpAddress("9480").value(), "127.0.0.1:9480");
  for (const char* text : {"", "0.0.0.0:9480", "[::1]:1", "gpu-01.example.com:65535"}) {
    EXPECT_EQ(ParseHttpAddress(text).value(), text);
  }
  // To the web server, the last three would mean TLS, a second port, and every interface.
  for (const char* text : {"localhost", ":9480", "65536", "a:", "::1:80", "[a]:1", "10.0.0:1",
                           "0:1", "http://a:1", " 80", "a:1s", "a:1,80", "+80"}) {
    EXPECT_THAT(ParseHttpAddress(text), Fails(Reason::kBadConfiguration, "write 9480")) << text;
  }
}

TEST(HttpAddressTest, WhatItAcceptsOfRandomTextIsOneHostAndPort) {
  const std::vector<std::string> pieces = {"a", "1", ":80", ":", ".", ",", "+", "[::]", "]", " "};
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string text;
    for (size_t left = 1 + random() % 4; left > 0; --left) text += pieces[random() % pieces.size()];
    const auto address = ParseHttpAddress(text);
    if (!address.ok()) continue;
    ++accepted;
    EXPECT_THAT(*address, ::testing::MatchesRegex(R"(([a-z0-9.]+|\[::]):[0-9]+)")) << text;
  }
  EXPECT_GT(accepted, 100);
}

TEST(HttpAddressTest, CheckConfigRefusesABadOne) {
  const TempDir dir;
  const Finished checked =
      RunProgram({BuildPath("bin/gpupartd"), "--simulate", "hgx-h100", "--state-dir", dir / "state",
                  "--check-config", "--config", dir.Write("config.json", R"({"http": ":9480"})")});
  EXPECT_EQ(checked.exit_code, 1);
  EXPECT_THAT(checked.err, HasSubstr(R"(http: ":9480" is neither)"));
}

class MetricsTest : public DaemonFixture {
 protected:
  int port() const { return std::stoi(Between(daemon_->Log(), "http://127.0.0.1:", "/metrics")); }

  std::string Scrape() const {
    const httplib::Result result = Http(port()).Get("/metrics");
    EXPECT_TRUE(result && result->status == 200);
    return result ? result->body : "";
  }

  // Empty if there is no such series.
  std::string Value(const std::string& series) const {
    return Between(Scrape(), "\n" + series + " ", "\n");
  }

  static std::string OnGpu(const std::string& rest = "") {
    return absl::StrCat("gpus {addresses: '", kGpu, "'} ", rest);
  }
  static std::string ForTenant() { return "tenant: " + json(kTenant).dump(); }
};

TEST_F(MetricsTest, IsOffUnlessAskedFor) {
  Start("hgx-h100");
  EXPECT_THAT(daemon_->Log(), Not(HasSubstr("/metrics")));
  const std::string process = absl::StrCat("/proc/", daemon_->process().pid());
  const std::string tcp = ReadFile(process + "/net/tcp", 64 << 20).value();
  for (const std::string& fd : ListDirectory(process + "/fd")) {
    const std::string inode =
        Between(LinkTarget(absl::StrCat(process, "/fd/", fd)), "socket:[", "]");
    if (!inode.empty()) EXPECT_THAT(tcp, Not(HasSubstr(" " + inode + " ")));
  }
}

TEST_F(MetricsTest, FollowsCapacityStatesAndFragmentation) {
  Start("hgx-h100", kAnyPort);
  EXPECT_EQ(Value(R"(gpupart_capacity_free{size="8"})"), "1");
  ASSERT_OK(client().Allocate("a", OnGpu()));
  EXPECT_EQ(Value(R"(gpupart_capacity_free{size="8"})"), "0");
  EXPECT_EQ(Value(R"(gpupart_capacity_max{size="8"})"), "1");
  EXPECT_EQ(Value(R"(gpupart_gpu_state{address="0000:19:00.0",state="allocated"})"), "1");
  EXPECT_EQ(Value(R"(gpupart_gpu_state{address="0000:19:00.0",state="free"})"), "0");
  EXPECT_EQ(Value("gpupart_fragmentation_ratio"), "0");
  ASSERT_OK(client().Allocate("b", "gpus {addresses: 'db:00.0'}"));
  EXPECT_EQ(Value("gpupart_fragmentation_ratio"), "0.5");
  EXPECT_EQ(Value(R"(gpupart_allocations{state="ready"})"), "2");

  ASSERT_OK(client().Release("b"));
  EXPECT_THAT(Scrape(), Not(HasSubstr(R"(allocation_id="b")")));
  EXPECT_EQ(Value(R"(gpupart_fabric_manager_state{state="ready"})"), "1");
  ASSERT_OK(machine().SetFabricManager(sim::FabricManagerState::kStopped));
  EXPECT_FALSE(client().Allocate("c", 1).ok());
  EXPECT_EQ(Value(R"(gpupart_fabric_manager_state{state="unavailable"})"), "1");
}

TEST_F(MetricsTest, FollowsTheSubnetManager) {
  Start("hgx-h100", absl::StrCat(kAnyPort, R"(, "network": {"pkeys": {"first": 1, "last": 9}})"));
  const auto is = [&](const std::string& state) {
    return Value(R"(gpupart_subnet_manager_state{kind="simulated",state=")" + state + "\"}") == "1";
  };
  EXPECT_TRUE(Eventually([&] { return is("ready"); }));
  ASSERT_OK(machine().SetSubnetManagerUp(false));
  EXPECT_FALSE(client().Allocate("a", OnGpu("nics {per_gpu: 1} network {pkey: 1}")).ok());
  EXPECT_TRUE(Eventually([&] { return is("unavailable"); }));
}

TEST_F(MetricsTest, CountsAndTimesCallsAndSteps) {
  Start("hgx-h100", kAnyPort);
  ASSERT_OK(client().Allocate("a", 2));
  EXPECT_FALSE(client().Allocate("b", "gpus {count: 8} validate_only: true").ok());
  client().Events();
  Inject("reset", "", sim::Effect::kFail, -1);
  EXPECT_FALSE(client().Allocate("c", 1).ok());

  for (const char* series : {
           R"(rpcs_total{code="OK",method="Allocate",validate_only="false"})",
           R"(rpcs_total{code="INTERNAL",method="Allocate",validate_only="false"})",
           R"(rpcs_total{code="RESOURCE_EXHAUSTED",method="Allocate",validate_only="true"})",
           R"(rpcs_total{code="OK",method="WatchEvents",validate_only="false"})",
           R"(step_failures_total{direction="apply",step="reset"})",
           R"(step_duration_seconds_count{direction="undo",step="reset"})",
       }) {
    EXPECT_EQ(Value(absl::StrCat("gpupart_", series)), "1") << series;
  }
  const std::string real = R"({method="Allocate",validate_only="false"})";
  EXPECT_EQ(Value("gpupart_rpc_duration_seconds_count" + real), "2");
  EXPECT_GT(std::stod(Value("gpupart_rpc_duration_seconds_sum" + real)), 0);
  EXPECT_EQ(Value(R"(gpupart_step_duration_seconds_count{direction="apply",step="reset"})"), "3");
  EXPECT_THAT(Scrape(), Not(HasSubstr(R"(seconds_count{method="WatchEvents")")));
}

TEST_F(MetricsTest, AnswersWhileTheHardwareHangs) {
  Start("hgx-h100", kAnyPort);
  Inject("unbind", kGpu, sim::Effect::kHang);
  auto allocating = InBackground([&] { return client().Allocate("a", OnGpu()); });
  ASSERT_TRUE(Reaches("unbind"));
  EXPECT_EQ(Value(R"(gpupart_allocations{state="preparing"})"), "1");
  ASSERT_OK(machine().ClearFaults());
  EXPECT_OK(allocating.get());
}

TEST_F(MetricsTest, ServesNothingElseAndDropsAnIdleConnection) {
  Start("hgx-h100", kAnyPort);
  const UniqueFd idle(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address{AF_INET, htons(port()), {htonl(INADDR_LOOPBACK)}};
  ASSERT_EQ(connect(idle.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
  EXPECT_EQ(Value("gpupart_host_cordoned"), "0");
  EXPECT_EQ(Http(port()).Get("/")->status, 404);
  EXPECT_GE(Http(port()).Post("/metrics")->status, 400);

  Daemon second({"--simulate", "hgx-h100"}, absl::StrCat(R"("http": ")", port(), "\""));
  EXPECT_FALSE(second.TryStart());
  EXPECT_THAT(second.Log(), HasSubstr("http: cannot listen on 127.0.0.1:"));
  pollfd closed{idle.get(), POLLRDHUP};
  EXPECT_EQ(poll(&closed, 1, 60'000), 1);
}

class PrometheusTest : public MetricsTest {
 protected:
  void SetUp() override {
    for (const char* program : {"prometheus", "promtool", "amtool"}) {
      if (!HaveProgram(program)) GTEST_SKIP() << program << " is not installed";
    }
  }

  // With the shipped rules, and no Alertmanager.
  void StartPrometheus(int exporter_port) {
    const auto job = [](const char* name, int target) {
      return json{{"job_name", name},
                  {"static_configs", {{{"targets", {absl::StrCat("127.0.0.1:", target)}}}}}};
    };
    const json config = {{"global", {{"scrape_interval", "1s"}, {"evaluation_interval", "1s"}}},
                         {"rule_files", {SourcePath("config/prometheus/alerts.yml")}},
                         {"scrape_configs", {job("gpupart", port()), job("dcgm", exporter_port)}}};
    prometheus_.emplace(std::vector<std::string>{
        "prometheus", "--web.listen-address=127.0.0.1:0", "--storage.tsdb.path=" + dir_ / "data",
        "--config.file=" + dir_.Write("prometheus.yml", config.dump())});
    ASSERT_TRUE(Eventually([&] {
      return absl::StrContains(prometheus_->Stderr(), "ready to receive") ||
             !prometheus_->Running();
    }));
    ASSERT_TRUE(prometheus_->Running()) << prometheus_->Stderr();
  }

  json Query(const std::string& query) const {
    const int port =
        std::stoi(Between(prometheus_->Stderr(), "\"Listening on\" address=127.0.0.1:", "\n"));
    const auto result = Http(port).Post("/api/v1/query", httplib::Params{{"query", query}});
    EXPECT_TRUE(result && result->status == 200) << query;
    return result ? json::parse(result->body)["data"]["result"] : json::array();
  }

  // The first series, once there is one.
  json Await(const std::string& query) const {
    json found;
    EXPECT_TRUE(Eventually([&] { return !(found = Query(query)).empty(); })) << query;
    return found[0];
  }

  TempDir dir_;
  std::optional<Process> prometheus_;
};

// Stands in for DCGM's exporter in a guest.
class Exporter {
 public:
  explicit Exporter(const std::string& page) {
    server_.Get("/metrics", [page](const httplib::Request&, httplib::Response& response) {
      response.set_content(page, "text/plain");
    });
    EXPECT_TRUE(Eventually([&] { return server_.is_running(); }));
  }
  ~Exporter() { server_.stop(); }

  int port() const { return port_; }

 private:
  httplib::Server server_;
  const int port_ = server_.bind_to_any_port("127.0.0.1");
  const std::jthread thread_{[this] { server_.listen_after_bind(); }};
};

TEST_F(PrometheusTest, Xid79FiresTheAlertAndTakesTheGpuOffOffer) {
  Start("hgx-h100", kAnyPort);
  const auto guest = client().Allocate("vm", "gpus {addresses: '3b:00.0'} " + ForTenant());
  ASSERT_OK(guest);
  const Exporter exporter(absl::StrCat(R"(DCGM_FI_DEV_GPU_UTIL{gpu="0",UUID=")",
                                       guest->devices(0).uuid(), "\",Hostname=\"vm\"} 87\n"));
  ASSERT_NO_FATAL_FAILURE(StartPrometheus(exporter.port()));

  json joined = Await(Between(Source("docs/metrics.md"), "```promql\n", "\n```"));
  EXPECT_EQ(joined["value"][1], "87");
  EXPECT_EQ(joined["metric"]["host"], client().Host().name());
  EXPECT_EQ(joined["metric"]["slot"], "4");
  EXPECT_EQ(joined["metric"]["tenant"], kTenant);
  EXPECT_EQ(Await(R"(gpupart_capacity_free{size="1"})")["value"][1], "7");
  EXPECT_THAT(Query("ALERTS"), IsEmpty());

  ASSERT_OK(sim::InjectXid(machine(), Pci(kGpu), 79));
  json alert = Await(R"(ALERTS{alertname="GpupartDeviceFaulty", alertstate="firing"})");
  EXPECT_EQ(alert["metric"]["address"], kGpu);
  EXPECT_EQ(alert["metric"]["action"], client().Device(kGpu).health().recommended_action());
  EXPECT_EQ(Await(R"(gpupart_device_errors_total{source="xid", code="79"})")["value"][1], "1");
  EXPECT_EQ(Await(R"(gpupart_capacity_free{size="1"} < 7)")["value"][1], "6");
  EXPECT_THAT(client().Allocate("next", OnGpu()), Fails(Reason::kDeviceUnavailable, "79"));

  ASSERT_OK(client().Call("ReportHealth", "allocation_id: 'vm' xid: 79"));
  alert = Await(R"(ALERTS{alertname="GpupartAllocationDegraded", alertstate="firing"})");
  EXPECT_EQ(alert["metric"]["tenant"], kTenant);
}

TEST_F(PrometheusTest, EachQueryOfTheGrafanaDashboardHasAnAnswer) {
  Start("hgx-h100", absl::StrCat(kAnyPort, R"(, "mending": {"delay_seconds": 0})"));
  const Exporter exporter("");
  ASSERT_NO_FATAL_FAILURE(StartPrometheus(exporter.port()));
  ASSERT_OK(client().Allocate("vm", OnGpu(ForTenant())));
  ASSERT_OK(client().Call("ReportHealth", "allocation_id: 'vm' xid: 79"));
  ASSERT_OK(sim::InjectXid(machine(), Pci("3b"), 48));
  Await(R"(gpupart_mending_actions_total{action="mended"} == 1)");

  const json dashboard = json::parse(Source("config/prometheus/grafana-dashboard.json"));
  const std::string host = Await("gpupart_host_info")["metric"]["instance"];
  std::map<std::string, json> first_values;
  for (const json& panel : dashboard.at("panels")) {
    for (const json& target : panel.at("targets")) {
      const auto on = [&](const std::string& hosts) {
        return absl::StrReplaceAll(target.at("expr").get<std::string>(),
                                   {{"$host", hosts}, {"$__rate_interval", "1m"}});
      };
      first_values[panel.at("title")] = Await(on(host))["value"][1];
      EXPECT_THAT(Query(on("another")), IsEmpty()) << target;
    }
  }
  EXPECT_THAT(
      first_values,
      ::testing::IsSupersetOf(
          {::testing::Pair("Hosts down", "0"), ::testing::Pair("Allocated GPUs", "1"),
           ::testing::Pair("Faulty devices", "1"), ::testing::Pair("Whole GPUs by tenant", "1")}));
}

TEST_F(PrometheusTest, EveryMetricIsCleanAndIsTheOneThatTheDocsAndRulesName) {
  const Certificates certificates;
  const PemFiles files = certificates.For("host");
  const json tls = {{"certificate", files.certificate},
                    {"key", files.key},
                    {"client_ca", files.ca},
                    {"readers", {"one"}}};
  Start("hgx-h100", absl::StrCat(kAnyPort, R"(, "tls": )", tls.dump()));
  EXPECT_NEAR(
      std::stod(Value(R"(gpupart_certificate_expiry_timestamp_seconds{key="tls.certificate"})")),
      static_cast<double>(time(nullptr) + int64_t{Certificates::kDays} * 86400), 3600);
  ASSERT_OK(client().Allocate("vm", OnGpu(ForTenant())));
  ASSERT_OK(client().Allocate("part", "mig {profile: '1g.10gb'} tenant: 't'"));
  ASSERT_OK(client().Call("ReportHealth", "allocation_id: 'vm' xid: 79"));
  ASSERT_TRUE(Eventually([&] { return absl::StrContains(Scrape(), "allocation_condition{"); }));
  const std::string page = Scrape();
  EXPECT_THAT(Between(page, "\ngpupart_slice_info{", "\n"),
              HasSubstr(R"(allocation_id="part",tenant="t",kind="mig",type="1g.10gb",mig_uuid=)"));
  const Finished checked =
      RunProgram({"sh", "-c", R"(exec promtool check metrics <"$0")", dir_.Write("page", page)});
  EXPECT_EQ(checked.exit_code, 0);
  EXPECT_EQ(checked.out + checked.err, "");

  const std::string docs = Source("docs/metrics.md");
  const std::string rules = Source("config/prometheus/alerts.yml");
  EXPECT_EQ(WordsAfter(page, "# TYPE gpupart_"), WordsAfter(docs, "\n| `gpupart_"));
  for (const std::string& use : WordsAfter(rules, "gpupart_")) {
    EXPECT_THAT(page, HasSubstr("\ngpupart_" + use.substr(0, use.find('{'))));
  }
  const std::set<std::string> alerts = WordsAfter(rules, "alert: Gpupart");
  EXPECT_EQ(alerts, WordsAfter(docs, "\n| `Gpupart"));
  EXPECT_EQ(alerts, WordsAfter(Source("config/prometheus/alerts_test.yml"), "alertname: Gpupart"));
}

TEST_F(PrometheusTest, TheShippedFilesPassTheirChecks) {
  const auto file = [](const std::string& name) { return SourcePath("config/prometheus/" + name); };
  const auto route = [&](const char* label) -> std::vector<std::string> {
    return {"amtool", "config", "routes", "test", "--config.file", file("alertmanager.yml"), label};
  };
  const std::vector<std::pair<std::vector<std::string>, std::string>> checks = {
      {{"promtool", "test", "rules", file("alerts_test.yml")}, "SUCCESS"},
      {{"promtool", "check", "config", file("prometheus.yml")}, "1 rule files found"},
      {{"amtool", "check-config", file("alertmanager.yml")}, "SUCCESS"},
      {route("severity=critical"), "slack-and-email\n"},
      {route("severity=warning"), "slack\n"},
  };
  for (const auto& [argv, expected] : checks) {
    const Finished finished = RunProgram(argv);
    EXPECT_EQ(finished.exit_code, 0) << finished.out << finished.err;
    EXPECT_THAT(finished.out, HasSubstr(expected));
  }
}

}  // namespace
}  // namespace gpupart::testing
