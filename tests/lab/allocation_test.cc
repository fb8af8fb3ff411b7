// The main job on the real kernel.

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "gpupart/base/files.h"
#include "lab/daemon_fixture.h"
#include "lab/devices.h"
#include "lab/guest_devices.h"
#include "support/status_matchers.h"

namespace gpupart::lab {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::Process;
using testing::RunProgram;

using Allocation = DaemonFixture;

TEST_F(Allocation, TheBoardIsDiscoveredAndAGpuBesideADiskIsRefused) {
  const Json topology = Ctl({"topology"});
  ASSERT_THAT(topology, Succeeds());
  constexpr int kModuleIds[] = {3, 1, 4, 2, 7, 5, 8, 6};
  for (size_t index = 0; index < kGpus.size(); ++index) {
    Json gpu = DeviceOf(topology, kGpus[index]);
    SCOPED_TRACE(gpu.dump());
    EXPECT_EQ(gpu["state"], "DEVICE_STATE_FREE");
    EXPECT_EQ(gpu["model"], "H100 SXM5 80GB");
    EXPECT_EQ(gpu["numaNode"], index / 4);
    EXPECT_EQ(gpu["moduleId"], kModuleIds[index]);
    EXPECT_EQ("/dev/vfio/" + gpu["iommuGroup"].dump(), GroupNodeOf(kGpus[index]));
  }
  EXPECT_EQ(DeviceOf(topology, kFirstNvSwitch)["kind"], "DEVICE_KIND_NVSWITCH");
  EXPECT_EQ(DeviceOf(topology, kFirstGpuPort)["pci"]["portType"], "PORT_TYPE_SWITCH_DOWNSTREAM");
  EXPECT_EQ(DeviceOf(topology, kSriovFunction)["pci"]["sriov"]["totalVfs"], 4);
  const testing::Finished check = RunProgram({"gpupartctl", "check"});
  EXPECT_EQ(check.exit_code, 0) << check.out;

  EXPECT_EQ(DeviceOf(topology, kGpuBesideDisk)["blockers"][0]["reason"], "SHARES_GROUP");
  EXPECT_THAT(Ctl({"allocate", "vm", "--device", kGpuBesideDisk.ToString()}),
              IsRefused("DEVICE_NOT_ASSIGNABLE", kDisk.ToString()));
}

TEST_F(Allocation, AVmCanUseAllEightGpusAndKeepsThemThroughARelease) {
  const Json allocated = Ctl({"allocate", "vm", "--gpus", "8"});
  ASSERT_THAT(allocated, Succeeds());
  std::vector<PciAddress> devices(kGpus.begin(), kGpus.end());
  devices.push_back(kAudio);
  ASSERT_EQ(AddressesOf(allocated), devices);
  EXPECT_THAT(board().ActivePartitions(), ElementsAre(0));
  EXPECT_EQ(DriverOf(kFirstGpuPort), "pcieport");
  EXPECT_EQ(DeviceOf(allocated["allocation"], kGpus[0])["resetMethod"], "bus");
  EXPECT_EQ(DeviceOf(allocated["allocation"], kGpuWithAudio)["resetMethod"], "flr");
  EXPECT_EQ(DeviceOf(allocated["allocation"], kAudio)["resetMethod"], "");
  // The helper got as far as the emulated GPU's BAR0, which is too small to have the registers.
  EXPECT_THAT(Ctl({"receipt", "vm"}).dump(), HasSubstr("0000:43:00.0 has no BAR0 of"));

  auto vm = StartVm(devices);
  const auto settings_under_vm = DeviceSettings();
  EXPECT_THAT(Ctl({"release", "vm"}),
              IsRefused("DEVICE_HELD", absl::StrCat("vfio-client (pid ", vm->pid())));
  EXPECT_EQ(DeviceSettings(), settings_under_vm);
  EXPECT_THAT(board().ActivePartitions(), ElementsAre(0));

  vm.reset();
  EXPECT_EQ(Ctl({"release", "vm"})["quarantinedDevices"], Json::array());
  for (const PciAddress& device : devices) EXPECT_FALSE(PathExists(GroupNodeOf(device)));
}

TEST_F(Allocation, OnlyTheOwnerCanOpenTheGroupAndOnlyUntilRelease) {
  const std::string gpu = kGpus[1].ToString();
  ASSERT_THAT(Ctl({"allocate", "vm", "--device", gpu, "--owner", "1234"}), Succeeds());
  EXPECT_EQ(RunProgram(VmCommand({kGpus[1]}, AsUser(1234))).out, "ready\n");
  EXPECT_THAT(RunProgram(VmCommand({kGpus[1]}, AsUser(4321))).err, HasSubstr("Permission denied"));
  ASSERT_THAT(Ctl({"release", "vm"}), Succeeds());

  ASSERT_THAT(Ctl({"allocate", "next", "--device", gpu}), Succeeds());
  EXPECT_THAT(RunProgram(VmCommand({kGpus[1]}, AsUser(1234))).err, HasSubstr("Permission denied"));
  EXPECT_THAT(Ctl({"release", "next"}), Succeeds());
}

TEST_F(Allocation, AVmThatOpensTheGroupForAMomentEndsTheTtl) {
  ASSERT_THAT(Ctl({"allocate", "vm", "--device", kGpus[1].ToString(), "--ttl", "1h"}), Succeeds());
  const auto has_ttl = [] { return Ctl({"show", "vm"})["allocation"].contains("expireTime"); };
  EXPECT_TRUE(has_ttl());
  ASSERT_OK(OpenFile(GroupNodeOf(kGpus[1]), O_RDWR));
  EXPECT_TRUE(WaitUntil([&] { return !has_ttl(); }));
  EXPECT_THAT(Ctl({"release", "vm"}), Succeeds());
}

TEST_F(Allocation, AnIdleContainerWithTheGroupsNodeHoldsTheAllocation) {
  ASSERT_THAT(Ctl({"allocate", "pod", "--device", kGpus[1].ToString()}), Succeeds());
  const std::string node = GroupNodeOf(kGpus[1]);
  struct stat group {};
  ASSERT_EQ(stat(node.c_str(), &group), 0);
  // What a runtime makes of the DRA driver's CDI spec.
  const Json device = {{"path", node},
                       {"type", "c"},
                       {"major", major(group.st_rdev)},
                       {"minor", minor(group.st_rdev)}};
  const Json hook = {{"path", testing::BuildPath("bin/gpupartctl")},
                     {"args", {"gpupartctl", "container-hook", "pod"}}};
  const Json config = {
      {"ociVersion", "1.0.2"},
      {"root", {{"path", "rootfs"}}},
      {"process", {{"cwd", "/"}, {"args", {"/busybox", "sleep", "3600"}}}},
      {"mounts", Json::array({{{"destination", "/proc"}, {"type", "proc"}, {"source", "proc"}},
                              {{"destination", "/dev"}, {"type", "tmpfs"}, {"source", "tmpfs"}}})},
      {"hooks", {{"createRuntime", Json::array({hook})}}},
      {"linux",
       {{"devices", Json::array({device})},
        {"namespaces", Json::array({{{"type", "pid"}}, {{"type", "mount"}}})}}}};
  ASSERT_OK(MakeDirectories("/run/bundle/rootfs"));
  ASSERT_OK(ReplaceFile("/run/bundle/config.json", config.dump()));
  const auto shell = [](const std::string& command) { return RunProgram({"sh", "-c", command}); };
  const std::string run = "crun run --detach --bundle /run/bundle idle";
  const testing::Finished started =
      shell("mount -t cgroup2 none /sys/fs/cgroup; cp /bin/busybox /run/bundle/rootfs/ && " + run);
  EXPECT_EQ(started.exit_code, 0) << started.err;
  EXPECT_EQ(shell("crun exec idle /busybox test -c " + node).exit_code, 0);

  EXPECT_THAT(Ctl({"release", "pod"}), IsRefused("DEVICE_HELD", "container"));
  EXPECT_EQ(shell("crun delete --force idle").exit_code, 0);
  EXPECT_THAT(Ctl({"release", "pod"}), Succeeds());
  EXPECT_NE(shell(run).exit_code, 0) << "an outdated spec must start no container";
}

TEST_F(Allocation, AHostProcessWithANodeOfItsOwnIsNamed) {
  const auto minor = MinorOf(kGpus[2]);
  ASSERT_OK(minor);
  const Process container({"unshare", "--mount", "sh", "-c",
                           absl::StrCat("mount -t tmpfs private /mnt && mknod /mnt/card c 195 ",
                                        *minor, " && exec sleep infinity </mnt/card")});
  const std::string comm = absl::StrCat("/proc/", container.pid(), "/comm");
  ASSERT_TRUE(WaitUntil([&] { return ReadAttribute(comm) == "sleep"; })) << container.Stderr();

  EXPECT_THAT(Ctl({"allocate", "vm", "--device", kGpus[2].ToString()}),
              IsRefused("DEVICE_HELD", absl::StrCat("sleep (pid ", container.pid(),
                                                    ", through /dev/nvidia", *minor)));
}

// A snapshot leaves out what identifies a part.
Json WithoutIdentities(Json topology) {
  for (Json& device : topology["devices"]) {
    device.erase("uuid");
    device["pci"].erase("serialNumber");
  }
  return topology;
}

TEST_F(Allocation, ASnapshotSimulatesTheSameHost) {
  const testing::TempDir dir;
  const std::string address = "unix:" + dir / "socket";
  ASSERT_EQ(RunProgram({"gpupartctl", "snapshot", "--output", dir / "snapshot"}).exit_code, 0);
  Process copy({"gpupartd", "--simulate", dir / "snapshot", "--state-dir", dir / "state",
                "--listen", address, "--config", config_path()});
  const auto ask_copy = [&](const char* command) { return Ctl({"--address", address, command}); };
  ASSERT_TRUE(WaitUntil([&] {
    return !copy.Running() || (PathExists(dir / "socket") && KnowsItsBoard(ask_copy("status")));
  }));
  ASSERT_TRUE(copy.Running()) << copy.Stderr();

  const Json topology = WithoutIdentities(Ctl({"topology"}));
  ASSERT_EQ(topology["devices"].size(), settings_at_start().size());
  EXPECT_EQ(Json::diff(topology, WithoutIdentities(ask_copy("topology"))), Json::array());
  const Json partitions = Ctl({"partitions"});
  ASSERT_EQ(partitions.at("partitions").size(), 15U);
  EXPECT_EQ(Json::diff(partitions, ask_copy("partitions")), Json::array());
}

}  // namespace
}  // namespace gpupart::lab
