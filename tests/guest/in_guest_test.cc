// The cloud-init data, and the scripts that it puts in the guest.

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "gpupart/base/files.h"
#include "hosts.h"
#include "support/process.h"
#include "support/status_matchers.h"
#include "support/test_files.h"

namespace gpupart::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

// Debian's own, which sees the python3-* packages.
constexpr char kPython[] = "/usr/bin/python3";

class CloudInitTest : public ::testing::Test {
 protected:
  CloudInitTest() {
    guest_.driver_version = "570.133.20";
    guest_.packages = {"nvidia-open-{branch}={version}-1", "node-exporter", "dcgm-exporter=4.1"};
  }

  const Topology host_ = SimulatedHost("hgx-h100");
  Guest guest_ = GuestOf(host_, 0, 1);
  const TempDir dir_;
};

TEST_F(CloudInitTest, LeavesOutWhatDoesNotApply) {
  guest_.driver_version = "";
  const std::string unknown = RenderCloudInit(guest_).value();
  EXPECT_THAT(unknown, HasSubstr("version is unknown"));
  EXPECT_THAT(unknown, HasSubstr(R"(packages: ["node-exporter", "dcgm-exporter=4.1"])"));

  const Topology amd = SimulatedHost("mi300x");
  Guest other = GuestOf(amd, 0, 1);
  other.packages = guest_.packages;
  other.driver_version = "570.133.20";
  const std::string config = RenderCloudInit(other).value();
  EXPECT_THAT(config, HasSubstr(R"(packages: ["node-exporter"])"));
  EXPECT_THAT(config, Not(HasSubstr("570")));
}

TEST_F(CloudInitTest, PairsAGpuWithTheNicThatWasChosenForIt) {
  Guest guest = GuestOf(host_, 0, 2);
  const std::vector<std::string> seen =
      Select(RenderNcclTopology(guest).value(), "//pci[not(pci)]/@busid");
  const auto pair = [&](size_t gpu, size_t nic) {
    return HasSubstr("pair " + seen.at(gpu) + " " + seen.at(nic));
  };
  EXPECT_THAT(RenderCloudInit(guest).value(), ::testing::AllOf(pair(0, 1), pair(2, 3)));
  guest.nics_of_gpu = {{guest.functions.at(0), guest.functions.at(3)}};
  EXPECT_THAT(RenderCloudInit(guest).value(),
              ::testing::AllOf(Not(pair(0, 1)), pair(0, 3), pair(2, 3)));
}

TEST_F(CloudInitTest, RefusesSettingsThatAreNotNames) {
  guest_.packages.node_exporter = "--force";
  EXPECT_THAT(RenderCloudInit(guest_),
              Fails(Reason::kBadConfiguration, "guest.node_exporter_package"));
  guest_.driver_version = "570\nruncmd:";
  EXPECT_THAT(RenderCloudInit(guest_), Fails(Reason::kBadConfiguration, "guest.driver_version"));
}

TEST_F(CloudInitTest, InstallsThePinningPackageInARunOfItsOwn) {
  guest_.packages = {
      .driver = "nvidia-open", .dcgm_exporter = "dcgm", .driver_pin = "pin-{version}"};
  const std::string config = RenderCloudInit(guest_).value();
  EXPECT_THAT(config, HasSubstr(R"(packages: ["pin-570.133.20"])"));
  EXPECT_THAT(config,
              HasSubstr(R"(gpupart-install-pinned", "pin-570.133.20", "nvidia-open", "dcgm"])"));
  guest_.driver_version = "";
  EXPECT_THAT(RenderCloudInit(guest_).value(), HasSubstr(R"(packages: ["dcgm"])"));
}

TEST_F(CloudInitTest, DescribesACloudHypervisorGuestByItsSegments) {
  guest_.under_cloud_hypervisor = true;
  EXPECT_THAT(
      RenderCloudInit(guest_).value(),
      ::testing::AllOf(HasSubstr("device 0001:00:01.0 10de:2330"),
                       HasSubstr("pair 0001:00:01.0 0001:00:02.0 node"),
                       HasSubstr("ListenStream=vsock::9481"), Not(HasSubstr("virtio-ports"))));
  guest_.options.agent = false;
  EXPECT_THAT(RenderCloudInit(guest_).value(), Not(HasSubstr("sbin/gpupart-agent")));
}

TEST_F(CloudInitTest, SchemaAcceptsIt) {
  const char* unpacked = getenv("GPUPART_CLOUD_INIT_ROOT");
  const std::string root = unpacked != nullptr ? unpacked : "";
  if (!PathExists(root + "/usr/bin/cloud-init")) {
    GTEST_SKIP() << "needs cloud-init, or its unpacked package in GPUPART_CLOUD_INIT_ROOT";
  }
  const auto check = [&](const std::string& config) {
    return RunProgram(
        {root + "/usr/bin/cloud-init", "schema", "--config-file", dir_.Write("user-data", config)},
        {"PYTHONPATH=" + root + "/usr/lib/python3/dist-packages"});
  };
  guest_.tenant = kHostileText;
  const std::string full = RenderCloudInit(guest_).value();
  for (const std::string& config : {full, RenderCloudInit(GuestOf(host_, 0, 8)).value()}) {
    const Finished run = check(config);
    EXPECT_EQ(run.exit_code, 0) << run.err;
    EXPECT_THAT(run.out, HasSubstr("Valid cloud-config"));
  }
  EXPECT_NE(check(absl::StrReplaceAll(full, {{"permissions:", "mode:"}})).exit_code, 0);
}

// A folder that stands for the guest after cloud-init has written its files.
class InGuestTest : public CloudInitTest {
 protected:
  static constexpr char kGpu[] =
      "sys/devices/pci0000:fb/0000:fb:00.0/0000:fc:00.0/0000:fd:00.0/"
      "0000:fe:00.0";
  static constexpr char kNic[] =
      "sys/devices/pci0000:fb/0000:fb:00.0/0000:fc:00.0/0000:fd:01.0/"
      "0000:ff:00.0";

  void SetUp() override {
    if (!PathExists(kPython) || RunProgram({kPython, "-c", "import yaml"}).exit_code != 0) {
      GTEST_SKIP() << "needs python3-yaml";
    }
    guest_.tenant = kHostileText;
    other_keys_ = UnpackCloudConfig(RenderCloudInit(guest_).value(), dir_.path());

    AddDevice(kGpu, "0x10de", "0x2330");
    AddDevice(kNic, "0x15b3", "0x1021");
    dir_.Write("sys/module/nvidia/version", "570.133.20\n");
    AddProgram("nvidia-smi", "echo 'Completed, Success'");
  }

  void AddDevice(const std::string& path, const std::string& vendor, const std::string& device) {
    dir_.Write(path + "/vendor", vendor + "\n");
    dir_.Write(path + "/device", device + "\n");
    dir_.Write(path + "/numa_node", "0\n");
    dir_.Write(path + "/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n");
    const std::filesystem::path link =
        dir_ / ("sys/bus/pci/devices" + path.substr(path.rfind('/')));
    std::filesystem::create_directories(link.parent_path());
    std::filesystem::remove(link);
    std::filesystem::create_symlink(dir_ / path, link);
  }

  void AddProgram(const std::string& name, const std::string& body) {
    std::filesystem::permissions(dir_.Write("bin/" + name, "#!/bin/sh\n" + body + "\n"),
                                 std::filesystem::perms::owner_all);
  }

  // env replaces PATH; a second entry in the environment would not.
  Finished Run(const std::string& script, std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), {"env", "PATH=" + dir_ / "bin:/usr/bin:/bin",
                                         dir_ / ("usr/local/sbin/" + script)});
    return RunProgram(arguments);
  }

  std::string SelfCheckFailures() {
    const Finished run = Run("gpupart-selfcheck", {dir_.path()});
    std::vector<std::string> lines = Lines(run.out);
    std::erase_if(lines, [](const std::string& line) { return line.starts_with("ok "); });
    EXPECT_EQ(run.exit_code, lines.empty() ? 0 : 1);
    EXPECT_EQ(run.err, "");
    return absl::StrJoin(lines, "\n");
  }

  std::vector<std::string> other_keys_;
};

TEST_F(InGuestTest, FilesAndPackagesArriveAsWritten) {
  EXPECT_EQ(ReadFile(dir_ / "etc/gpupart/nccl-topology.xml"), RenderNcclTopology(guest_));
  EXPECT_EQ(ReadFile(dir_ / "etc/gpupart/allocation").value(),
            absl::StrCat("allocation job-1\ntenant ", kHostileTextAsKept, "\n"));
  EXPECT_THAT(
      other_keys_,
      ElementsAre("package_update True",
                  "packages ['nvidia-open-570=570.133.20-1', 'node-exporter', 'dcgm-exporter=4.1']",
                  "runcmd [['systemctl', 'enable', 'gpupart-refresh.service'], "
                  "['systemctl', 'enable', '--now', '--no-block', 'gpupart-agent.service'], "
                  "['/usr/local/sbin/gpupart-enable-services', 'node-exporter', "
                  "'dcgm-exporter=4.1']]"));
}

TEST_F(InGuestTest, SelfCheckPassesOnAGoodGuest) {
  EXPECT_EQ(SelfCheckFailures(), "");
  EXPECT_THAT(Lines(Run("gpupart-selfcheck", {dir_.path()}).out), ::testing::SizeIs(6));
}

TEST_F(InGuestTest, SelfCheckNamesEachFault) {
  const std::string moved = "sys/devices/pci0000:fb/0000:fb:01.0/0000:ff:00.0";
  AddDevice(moved, "0x15b3", "0x1021");
  EXPECT_THAT(SelfCheckFailures(), HasSubstr("share a node, not a switch"));
  dir_.Write(moved + "/infiniband/mlx5_0/ports/1/state", "2: INIT\n");
  EXPECT_THAT(SelfCheckFailures(), HasSubstr("port 1 is INIT"));
  std::filesystem::remove_all(dir_ / (moved + "/infiniband"));
  EXPECT_THAT(SelfCheckFailures(), HasSubstr("has no RDMA port"));
  AddProgram("nvidia-smi", "echo 'In Progress, N/A'");
  EXPECT_THAT(SelfCheckFailures(), HasSubstr("fabric state In Progress"));
  dir_.Write("sys/module/nvidia/version", "550.54.15\n");
  EXPECT_THAT(SelfCheckFailures(), HasSubstr("install 570.133.20"));
  std::filesystem::remove_all(dir_ / kGpu);
  EXPECT_THAT(SelfCheckFailures(), HasSubstr("0000:fe:00.0 is not 10de:2330"));
}

// The driver's metapackage asks for its parts in at least its own version, as NVIDIA's does.
TEST_F(InGuestTest, AptKeepsTheDriversPartsAtTheHostsVersion) {
  if (!HaveProgram("apt-get")) GTEST_SKIP() << "needs apt";
  std::string index;
  for (const char* version : {"570.133.20-1", "570.195.03-1", "580.95.05-1"}) {
    for (const std::string name : {"nvidia-open", "libnvidia-compute"}) {
      absl::StrAppend(&index, "Package: ", name, "\nVersion: ", version,
                      "\nArchitecture: all\nSize: 1\nFilename: x\n",
                      name == "nvidia-open"
                          ? absl::StrCat("Depends: libnvidia-compute (>= ", version, ")\n")
                          : "",
                      "\n");
    }
  }
  dir_.Write("repository/Packages", index);
  dir_.Write("etc/apt/sources.list", "deb [trusted=yes] file:" + dir_ / "repository ./\n");
  dir_.Write("var/lib/dpkg/status", "");
  dir_.Write("var/lib/apt/lists/partial/none", "");
  const std::string settings =
      dir_.Write("apt.conf", "Dir \"" + dir_.path() + "\";\nAPT::Sandbox::User \"root\";\n");
  const auto plan = [&] {
    RunProgram({"apt-get", "update"}, {"APT_CONFIG=" + settings});
    return RunProgram({"apt-get", "--simulate", "install", "nvidia-open=570.133.20-1"},
                      {"APT_CONFIG=" + settings})
        .out;
  };
  EXPECT_THAT(plan(), HasSubstr("Inst libnvidia-compute (570.133.20-1"));
  std::filesystem::remove(dir_ / "etc/apt/preferences.d/gpupart-driver");
  EXPECT_THAT(plan(), HasSubstr("Inst libnvidia-compute (580.95.05-1"));
}

TEST_F(InGuestTest, NoDriverIsInstalledWithoutItsPin) {
  AddProgram("apt-get", "echo \"$@\"; [ $3 != absent ]");
  std::filesystem::copy(SourcePath("src/guest/scripts/install-pinned.sh"),
                        dir_ / "usr/local/sbin/install");
  EXPECT_EQ(Run("install", {"pin", "driver", "dcgm"}).out,
            "install --yes pin\ninstall --yes driver dcgm\n");
  EXPECT_EQ(Run("install", {"absent", "driver"}).out, "install --yes absent\n");
}

TEST_F(InGuestTest, TheAgentReportsWhatTheLogAndTheDriverSay) {
  AddProgram("nvidia-smi", R"(case $1 in
    --query-gpu=*) echo '00000000:FE:00.0, 0, 7' ;;
    --query-remapped-rows=*) echo '00000000:FE:00.0, No, No' ;;
    *) echo 'In Progress, N/A' ;;
  esac)");
  dir_.Write("dev/kmsg",
             "4,1,9,-;NVRM: Xid (PCI:0000:fe:00): 13, first\n SUBSYSTEM=pci\n"
             "4,2,9,-;NVRM: Xid (PCI:0000:fe:00): 145, RLW Fatal\n"
             "4,3,9,-;NVRM: Xid (PCI:0000:fe:00): 13, $(id) `id` * %s \\n\n"
             "4,4,9,-;NVRM: Xid (PCI:0000:fe:00): 145, RLW Nonfatal\n"
             "6,5,9,-;audit: comm=\"NVRM: Xid (PCI:0000:fe:00): 79\"\n"
             "4,6,9,-;NVRM: GPU 0000:fe:00.0: GPU has fallen off the bus.\n");
  Process agent({"setsid", "env", "PATH=" + dir_ / "bin:/usr/bin:/bin",
                 dir_ / "usr/local/sbin/gpupart-agent", dir_.path()});
  std::vector<std::string> last;
  EXPECT_TRUE(Eventually([&] {
    const std::vector<std::string> reports = absl::StrSplit(agent.Stdout(), "end\n");
    if (reports.size() > 1) last = Lines(reports[reports.size() - 2]);
    return std::ranges::count(last, "check done") > 0 &&
           absl::StrContains(absl::StrJoin(last, ""), "fallen");
  }));
  kill(-agent.pid(), SIGKILL);
  EXPECT_THAT(last,
              ::testing::UnorderedElementsAre(
                  "gpupart-report 1", "gpu 0000:fe:00.0 0000:19:00.0", "ecc 00000000:FE:00.0, 0, 7",
                  "rows 00000000:FE:00.0, No, No",
                  "log 2 NVRM: Xid (PCI:0000:fe:00): 13, $(id) `id` * %s \\n",
                  "log 1 NVRM: Xid (PCI:0000:fe:00): 145, RLW Fatal",
                  "log 1 NVRM: Xid (PCI:0000:fe:00): 145, RLW Nonfatal",
                  "log 1 NVRM: GPU 0000:fe:00.0: GPU has fallen off the bus.",
                  HasSubstr("check GPU 0000:fe:00.0 has fabric state In Progress"), "check done"));
  EXPECT_EQ(agent.Stderr(), "");
}

TEST_F(InGuestTest, EnablesTheServicesThatAPackageShips) {
  AddProgram("dpkg-query",
             "[ $2 = dcgm-exporter ] && printf '%s\\n' /usr/bin/x /lib/systemd/system/x.service");
  AddProgram("rpm", "exit 1");
  AddProgram("systemctl", "echo \"$@\"");
  const Finished run = Run("gpupart-enable-services", {"absent", "dcgm-exporter=4.1"});
  EXPECT_EQ(run.out, "enable --now --no-block x.service\n");
  EXPECT_THAT(run.err, HasSubstr("absent is not installed"));
  EXPECT_EQ(run.exit_code, 1);
}

}  // namespace
}  // namespace gpupart::testing
