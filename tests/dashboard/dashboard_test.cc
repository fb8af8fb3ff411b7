// The dashboard's server. page_test.js tests the page.

#include "gpupart/dashboard/dashboard.h"

#include <absl/strings/match.h>
#include <httplib.h>

#include <csignal>
#include <random>
#include <sstream>

#include "dashboard/utilisation.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

using dashboard::ParseUtilisation;
using dashboard::UtilisationQueryUrl;
using ::testing::Pair;

constexpr char kAnswer[] = R"({"status": "success", "data": {"resultType": "vector", "result": [
  {"metric": {"UUID": "GPU-A"}, "value": [1.5, "99.6"]},
  {"metric": {"UUID": "GPU-b"}, "value": [1.5, "0"]},
  {"metric": {"UUID": "GPU-c"}, "value": [1.5, "NaN"]},
  {"metric": {"UUID": "GPU-d"}, "value": [1.5, "9223372036854775792"]},
  {"metric": {}, "value": [1.5, "7"]}]}})";

TEST(Utilisation, KeepsOnlyPercentagesThatHaveAUuid) {
  EXPECT_THAT(ParseUtilisation(kAnswer).value(), ElementsAre(Pair("gpu-a", 100), Pair("gpu-b", 0)));
}

TEST(Utilisation, RefusesWhatIsNotAnAnswer) {
  for (const std::string& text : std::vector<std::string>{
           "", "<html>", "[]", R"({"status": "error"})", R"({"data": {"result": 1}})",
           std::string(100'000, '[') + std::string(100'000, ']')}) {
    EXPECT_THAT(std::string(ParseUtilisation(text).status().message()), HasSubstr("--prometheus"));
  }
}

TEST(Utilisation, SurvivesDamagedAnswers) {
  std::mt19937 random(8);
  const std::string letters = "{}[]\",:-e19 \xff";
  int read = 0;
  for (int round = 0; round < 1000; ++round) {
    std::string text = kAnswer;
    text.replace(random() % text.size(), random() % 4, 1, letters[random() % letters.size()]);
    for (const auto& [uuid, percent] : ParseUtilisation(text).value_or(dashboard::Percentages())) {
      ASSERT_TRUE(!uuid.empty() && percent >= 0 && percent <= 100) << text;
      ++read;
    }
  }
  EXPECT_GT(read, 0);
}

TEST(Utilisation, KeepsThePathOfPrometheus) {
  EXPECT_THAT(UtilisationQueryUrl("https://example.org/prom/").value(),
              ::testing::StartsWith("https://example.org/prom/api/v1/query?"));
  for (const char* url : {"localhost:9090", "ftp://example.org", "http://", "http://a b/",
                          "http://example.org/graph?g0=x"}) {
    EXPECT_THAT(UtilisationQueryUrl(url), Fails(Reason::kInvalidRequest, "--prometheus")) << url;
  }
}

TEST(DashboardOptions, NeedsFrom1To900Hosts) {
  std::ostringstream out;
  EXPECT_THAT(RunDashboard({}, out), Fails(Reason::kInvalidRequest, "0 hosts"));
  EXPECT_THAT(RunDashboard({.hosts = std::vector<DashboardHost>(901)}, out),
              Fails(Reason::kInvalidRequest, "901 hosts"));
}

// With 84 hosts, each profile gets each of the script's loads.
TEST(DemoFleet, FillsItsHostsAndServesThePage) {
  Process demo({SourcePath("scripts/demo-fleet"), "84", "--http", "127.0.0.1:0"},
               {"GPUPART_BUILD_DIR=" + BuildPath(".")});
  EXPECT_TRUE(
      Eventually([&] { return !demo.Running() || absl::StrContains(demo.Stdout(), "http://"); },
                 std::chrono::minutes(5)));
  ASSERT_TRUE(demo.Running()) << demo.Stderr();
  demo.Signal(SIGTERM);
  EXPECT_EQ(demo.Wait(), 0);
}

class DashboardTest : public DaemonFixture {
 protected:
  void SetUp() override { Start(SmallBoard()); }

  std::vector<std::string> CommandLine(const std::string& listen) const {
    return {BuildPath("bin/gpupartctl"),
            "dashboard",
            "--hosts",
            daemon_->dir().Write("hosts", daemon_->address()),
            "--http",
            listen};
  }

  void Serve() {
    dashboard_.emplace(CommandLine("127.0.0.1:0"));
    ASSERT_TRUE(Eventually([&] { return absl::StrContains(dashboard_->Stdout(), "/\n"); }));
    const std::string out = dashboard_->Stdout();
    port_ = std::stoi(out.substr(out.rfind(':') + 1));
  }

  httplib::Client Http() const {
    httplib::Client http("127.0.0.1", port_);
    http.set_read_timeout(60);
    return http;
  }
  Json Get(const std::string& path) const { return Json::parse(Http().Get(path)->body); }
  Json Host() const { return Get("/fleet")["hosts"][0]; }

  std::optional<Process> dashboard_;
  int port_ = 0;
};

TEST_F(DashboardTest, ServesOnlyItsOwnPagesToGetRequestsThatNameLoopback) {
  Serve();
  const httplib::Result page = Http().Get("/");
  EXPECT_THAT(page->body, HasSubstr("<title>gpupart</title>"));
  EXPECT_THAT(page->get_header_value("Content-Security-Policy"), HasSubstr("default-src 'none'"));
  EXPECT_EQ(Http().Get("/", {{"Range", "bytes=1-2"}})->body, page->body);

  for (const char* host : {"localhost", "LOCALHOST:1", "127.0.0.1:9", "[::1]:9", "[::1]"}) {
    EXPECT_EQ(Http().Get("/fleet", {{"Host", host}})->status, 200) << host;
  }
  for (const char* host : {"example.org", "127.0.0.1.example.org:80", "localhost.example.org"}) {
    EXPECT_EQ(Http().Get("/fleet", {{"Host", host}})->status, 403) << host;
  }
  EXPECT_EQ(Http().Post("/fleet")->status, 405);
  EXPECT_EQ(Http().Delete("/")->status, 405);
  for (const char* path : {"/none", "/../CMakeLists.txt", "/host", "/host?index=1",
                           "/host?index=-1", "/host?index=99999999999999999999"}) {
    EXPECT_EQ(Http().Get(path)->status, 404) << path;
  }
}

TEST_F(DashboardTest, RefusesABadAddressAndAPortInUse) {
  for (const char* listen : {"8480", ":8480", "localhost", "127.0.0.1:65536", "::1:80"}) {
    const Finished finished = RunProgram(CommandLine(listen));
    EXPECT_EQ(finished.exit_code, 2) << listen;
    EXPECT_THAT(finished.err, HasSubstr("HOST:PORT")) << listen;
  }
  Serve();
  EXPECT_THAT(RunProgram(CommandLine(absl::StrCat("127.0.0.1:", port_))).err,
              HasSubstr("cannot listen on"));
  dashboard_->Signal(SIGTERM);
  EXPECT_EQ(dashboard_->Wait(), 0);
}

TEST_F(DashboardTest, SendsASummaryOnlyAfterAChangeAndKeepsItThroughAnOutage) {
  Serve();
  ASSERT_TRUE(Eventually([&] { return Host().contains("summary"); }));
  std::string changes;
  ASSERT_TRUE(Eventually([&] {
    changes = "/fleet?since=" + Get("/fleet")["now"].dump();
    return !Get(changes)["hosts"][0].contains("summary");
  }));
  ASSERT_OK(client().Allocate("vm", 1));
  EXPECT_TRUE(
      Eventually([&] { return Get(changes)["hosts"][0]["summary"]["allocations"].size() == 1; }));

  ASSERT_EQ(daemon_->Stop(), 0);
  ASSERT_TRUE(Eventually([&] { return !Host()["error"].get<std::string>().empty(); }));
  EXPECT_EQ(Host()["summary"]["allocations"][0]["allocationId"], "vm");
}

TEST_F(DashboardTest, KeepsTheNewestEventsOfALongLog) {
  for (int round = 0; round < 110; ++round) {
    ASSERT_OK(client().Call("Cordon", "host: true"));
    ASSERT_OK(client().Call("Uncordon", "host: true"));
  }
  const uint64_t newest = client().Events().back().sequence();
  ASSERT_GE(newest, 220U);
  Serve();
  Json events;
  ASSERT_TRUE(Eventually([&] { return !(events = Get("/host?index=0")["events"]).empty(); }));
  EXPECT_EQ(events.size(), 50U);
  EXPECT_EQ(events.back()["sequence"], absl::StrCat(newest));
}

}  // namespace
}  // namespace gpupart::testing
