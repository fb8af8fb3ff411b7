#include "gpupart/daemon/config.h"

#include <absl/strings/str_replace.h>

#include <random>

#include "gpupart/base/text.h"
#include "gpupart/daemon/settings.h"
#include "support/status_matchers.h"
#include "support/test_files.h"

namespace gpupart::testing {
namespace {

const std::string kFull = R"({
  // Everything that can be set.
  "state_dir": "state", /* relative */
  "listen": ["unix:/run/a.sock", "tcp:[::1]:7443"],
  "socket_group": "kvm",
  "tls": {"certificate": "/c", "key": "k", "client_ca": "/ca", "admins": "cp", "readers": ["a", "b"]},
  "reserved": ["3B:00.0"],
  "fabric": {"mode": "whole_board", "address": "unix:/run/fm", "library": "/l",
             "module_map": {"00000000:19:00.0": 2}},
  "nvml": {"library": "/n"},
  "libvirt": {"enabled": false, "uri": "qemu:///session", "timeout_seconds": 5},
  "vfio": {"idle_gpus_are_free": true, "reset": "kernel"},
  "timeouts": {"device_seconds": 1.5, "nvml_seconds": 2, "fabric_seconds": 3, "ready_seconds": 0},
  "monitor_interval_seconds": 4,
  "log_level": "debug"
}
)";

TEST(Config, EveryKeyIsReadHoweverTheFileWasSaved) {
  for (const std::string& text :
       {kFull, "\xef\xbb\xbf" + kFull, absl::StrReplaceAll(kFull, {{"\n", "\r\n"}})}) {
    const auto config = ParseConfig(text, "/etc/x/config.json");
    ASSERT_OK(config);
    EXPECT_EQ(config->state_dir, "/etc/x/state");
    ASSERT_EQ(config->listen.size(), 2);
    EXPECT_EQ(config->listen[0].where, "/run/a.sock");
    EXPECT_TRUE(config->listen[1].tcp);
    EXPECT_EQ(config->listen[1].where, "[::1]:7443");
    EXPECT_EQ(config->socket_group, "kvm");
    EXPECT_EQ(config->tls->key, "/etc/x/k");
    EXPECT_EQ(config->tls->admins, std::set<std::string>{"cp"});
    EXPECT_EQ(config->host.policy.reserved, (std::set<PciAddress>{{0, 0x3b, 0, 0}}));
    EXPECT_EQ(config->host.policy.fabric_mode, FabricMode::kWholeBoard);
    EXPECT_EQ(config->host.gpus.module_map.at({0, 0x19, 0, 0}), 2);
    EXPECT_TRUE(config->host.vfio.idle_is_free);
    EXPECT_EQ(config->hardware.fabric.endpoint.address, "unix:/run/fm");
    EXPECT_EQ(config->hardware.nvidia.library, "/n");
    EXPECT_FALSE(config->libvirt_enabled);
    EXPECT_EQ(config->libvirt.uri, "qemu:///session");
    EXPECT_EQ(config->libvirt.limit, Milliseconds(5000));
    EXPECT_FALSE(config->host.vfio.prefer_bus_reset);
    EXPECT_EQ(config->hardware.device_limit, Milliseconds(1500));
    EXPECT_EQ(config->hardware.nvidia.limit, Milliseconds(2000));
    EXPECT_EQ(config->hardware.fabric.limit, Milliseconds(3000));
    EXPECT_EQ(config->host.ready_wait, Milliseconds(0));
    EXPECT_EQ(config->host.monitor_interval, Milliseconds(4000));
    EXPECT_EQ(config->log_level, LogLevel::kDebug);
  }
}

TEST(Config, TheExampleStatesTheDefaults) {
  const auto example = LoadConfig(SourcePath("config/config.json"));
  ASSERT_OK(example);
  const Config defaults;
  EXPECT_EQ(example->hardware.device_limit, defaults.hardware.device_limit);
  EXPECT_EQ(example->hardware.nvidia.limit, defaults.hardware.nvidia.limit);
  EXPECT_EQ(example->hardware.fabric.limit, defaults.hardware.fabric.limit);
  EXPECT_EQ(example->host.vfio.prefer_bus_reset, defaults.host.vfio.prefer_bus_reset);
  EXPECT_EQ(example->host.ready_wait, defaults.host.ready_wait);
  EXPECT_EQ(example->host.monitor_interval, defaults.host.monitor_interval);
  EXPECT_EQ(example->host.vfio.idle_is_free, defaults.host.vfio.idle_is_free);
  EXPECT_EQ(example->host.policy.fabric_mode, defaults.host.policy.fabric_mode);
}

TEST(Config, MistakesAreNamedWithTheirPlaceAndFix) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{\n\"fabric\": {\n\"adress\": 1}}",
       "c.json:3: fabric.adress: unknown key; did you mean \"address\"?"},
      {R"({"stateDir": "/x"})", "did you mean \"state_dir\"?"},
      {"{\n\"vfio\": {\"idle_gpus_are_free\": \"true\"}}",
       "c.json:2: vfio.idle_gpus_are_free: expected true or false"},
      {R"({"timeouts": {"device_seconds": "90"}})", "expected a number from 0.01 to 3600"},
      {R"({"timeouts": {"device_seconds": 0}})", "found 0"},
      {R"({"reserved": ["3b:00.0", "3b"]})", "reserved[1]: \"3b\" is not a PCI address"},
      {R"({"reserved": 7})", "expected a list"},
      {R"({"fabric": {"mode": "sharde"}})", "one of \"auto\", \"shared\""},
      {R"({"fabric": {"address": "fm.example:6666"}})", "an IPv4 address, not a name"},
      {R"({"fabric": {"module_map": {"19:00.0": 1, "3b:00.0": 1}}})", "is module 1 too"},
      {R"({"fabric": {"module_map": {"19:00.0": 1, "0000:19:00.0": 2}}})", "listed twice"},
      {R"({"fabric": {"module_map": {"19:00.0": 0}}})", "from 1 to 16"},
      {R"({"libvirt": {"uri": "system"}})", "such as qemu:///system"},
      {R"({"hand_over": {"checks": [{"command": "/bin/diag -r 2"}]}})",
       "as a list, since no shell is run"},
      {R"({"hand_over": {"checks": [{"command": ["dcgmi"]}]}})", "full path"},
      {R"({"hand_over": {"checks": [{"command": ["/a"]}, {"command": ["/b/a"]}]}})",
       "another check is called \"a\""},
      {R"({"hand_over": {"checks": [{"command": ["/a"], "when": []}]}})", "it would never run"},
      {R"({"hand_over": {"checks": [{"command": ["/a"], "when": "idle", "on_vfio": true}]}})",
       "cannot be on_vfio"},
      {R"({"hand_over": {"wanted": {"ecc": "yes"}}})", "one of \"off\", \"on\""},
      {R"({"history": {"max_mib": 1}})", "from 16 to"},
      {R"({"listen": "7443"})", "unix:/path or tcp:HOST:PORT"},
      {R"({"tls": {"certificate": "/c"}})", "needs all of"},
      {"{\"reserved\": [],\n\"reserved\": []}",
       "c.json:2: \"reserved\" was already given on line 1"},
      {"{\n\"reserved\": [],\n}", "no comma after the last item"},
      {"# comment\n{}", "comments start with //"},
      {"", "it must hold at least {}"},
      {"[]", "expected an object"},
      {std::string("\xff\xfe{\0}\0", 6), "save it as UTF-8"},
      {std::string(100000, '['), "nested more than 16 deep"},
  };
  for (const auto& [text, message] : cases) {
    EXPECT_THAT(ParseConfig(text, "c.json"), Fails(Reason::kBadConfiguration, message));
  }
}

TEST(Config, OnlyARealHostLooksForLibvirtUnasked) {
  const TempDir dir;
  dir.Write("root/sys/bus/pci/drivers_probe", "");
  const auto uri = [&](Flags flags, const std::string& section) {
    flags.state_dir = dir / "state";
    flags.config = dir.Write("c.json", R"({"libvirt": {)" + section + "}}");
    return ResolveSettings(flags).value().libvirt.uri;
  };
  EXPECT_EQ(uri({}, ""), "qemu:///system");
  EXPECT_EQ(uri({}, R"("enabled": false)"), "");
  for (const Flags& flags : {Flags{.simulate = "hgx-h100"}, Flags{.root = dir / "root"}}) {
    EXPECT_EQ(uri(flags, ""), "");
    EXPECT_EQ(uri(flags, R"("uri": "qemu:///session")"), "qemu:///session");
  }
}

TEST(Config, AFileNearTheLimitIsReadWithItsLines) {
  std::string tenants;
  for (int key = 1; key <= 30000; ++key)
    absl::StrAppend(&tenants, "\n\"t", key, "\": {\"pkey\": ", key, "},");
  const auto parse = [&](const std::string& last) {
    return ParseConfig(R"({"network": {"pkeys": {"first": 1, "last": 32000}, "tenants": {)" +
                           tenants + "\n" + last + "}}}",
                       "c.json");
  };
  EXPECT_EQ(parse(R"("z": {"pkey": 30001})").value().host.network.tenants.size(), 30001);
  EXPECT_THAT(
      parse(R"("z": {"pkey": 7})"),
      Fails(Reason::kBadConfiguration, "c.json:30002: network.tenants.z: tenant \"t7\" has"));
  EXPECT_THAT(parse(R"("z": {"pky": 7})"),
              Fails(Reason::kBadConfiguration, "c.json:30002: network.tenants.z.pky: unknown key"));
}

TEST(Config, ALongKeyIsNotCopiedForEachKeyBelowIt) {
  std::string text = "{\"" + std::string(400000, 'k') + "\": {";
  for (int key = 0; key < 40000; ++key) absl::StrAppend(&text, "\"", key, "\": 0,");
  EXPECT_THAT(ParseConfig(text + "\"\": 0}}", "c.json"),
              Fails(Reason::kBadConfiguration, "unknown key"));
}

TEST(Config, AHugeFileIsRefused) {
  const TempDir dir;
  EXPECT_THAT(LoadConfig(dir.Write("c", std::string(2 << 20, ' '))),
              Fails(Reason::kBadConfiguration, "limit"));
}

TEST(Config, FuzzedFilesAreReadOrRefusedInOnePrintableLine) {
  std::mt19937 random(7);
  int accepted = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string text = kFull;
    for (unsigned edits = 1 + random() % 3; edits > 0; --edits) {
      const std::string piece = random() % 4 == 0
                                    ? std::string(1, static_cast<char>(random()))
                                    : kFull.substr(random() % kFull.size(), random() % 6);
      text.replace(random() % text.size(), random() % 6, piece);
    }
    const absl::Status status = ParseConfig(text, "c.json").status();
    accepted += status.ok() ? 1 : 0;
    if (status.ok()) continue;
    ASSERT_THAT(status, Fails(Reason::kBadConfiguration, "c.json"));
    ASSERT_EQ(Printable(status.message()), status.message());
  }
  EXPECT_GT(accepted, 50);
}

}  // namespace
}  // namespace gpupart::testing
