// Rendering through the daemon and its client, where the host's own state has a say.

#include <fcntl.h>
#include <sys/file.h>

#include "gpupart/base/files.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "hosts.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

class RenderTest : public DaemonFixture {
 protected:
  Finished Render(std::vector<std::string> words) const {
    words.insert(words.begin(),
                 {BuildPath("bin/gpupartctl"), "--address", daemon_->address(), "render", "vm"});
    return RunProgram(words);
  }
};

TEST_F(RenderTest, SaysBeforehandThatANodeHasTooFewHugePages) {
  Start(SmallPcieHost() + "node 0 0-7\n");
  ASSERT_OK(client().Allocate("vm", 1));
  const std::string pool =
      machine().root() + "/sys/devices/system/node/node0/hugepages/hugepages-2048kB";
  ASSERT_OK(MakeDirectories(pool));
  ASSERT_OK(ReplaceFile(pool + "/free_hugepages", "511\n"));
  const std::vector<std::string> words = {"--format",     "qemu", "--memory", "1G",
                                          "--huge-pages", "2M",   "--vcpus",  "6"};
  const Finished refused = Render(words);
  EXPECT_THAT(refused.err,
              ::testing::AllOf(HasSubstr("needs 512 huge pages of 2 MiB"),
                               HasSubstr("511 are free"), HasSubstr("TOO_FEW_HUGE_PAGES")));
  EXPECT_EQ(refused.out, "");

  const std::string domain = daemon_->dir().Write(
      "vm.xml",
      Domain("<memoryBacking><hugepages><page size='2048'/></hugepages></memoryBacking>"));
  const Finished warned = Render({"--domain", domain});
  EXPECT_EQ(warned.exit_code, 0);
  EXPECT_THAT(warned.err, HasSubstr("warning about the VM: it needs 2560 huge pages"));

  ASSERT_OK(ReplaceFile(pool + "/free_hugepages", "512\n"));
  EXPECT_THAT(Render(words).out, HasSubstr("-smp\n6,sockets=1,cores=6,threads=1\n-m\n1024M\n"));
}

TEST_F(RenderTest, RefusesOptionsThatWouldBeIgnoredOrCannotWork) {
  Start(SmallPcieHost());
  ASSERT_OK(client().Allocate("vm", 1));
  const std::string domain = daemon_->dir().Write("vm.xml", Domain());
  const std::pair<std::vector<std::string>, const char*> cases[] = {
      {{"--domain", domain, "--vcpus", "2"}, "a domain has its own"},
      {{"--devices-only"}, "give the domain"},
      {{"--hypervisor", "cloud-hypervisor"}, "not for Cloud Hypervisor"},
      {{"--format", "qemu", "--devices-only", "--memory", "1G"}, "leave their sizes out"},
      {{"--format", "qemu", "--host-nodes", "0"}, "only with the devices alone"},
      {{"--format", "qemu", "--devices-only", "--host-nodes", "7"}, "no NUMA node 7"},
      {{"--format", "qemu", "--huge-pages", "4M"}, "give 2 MiB or 1 GiB"},
      {{"--format", "qemu", "--vcpus", "5000"}, "at most 4096"},
      {{"--format", "qemu", "--iommufd"}, "CONFIG_VFIO_DEVICE_CDEV"},
  };
  for (const auto& [words, text] : cases) {
    const Finished run = Render(words);
    EXPECT_NE(run.exit_code, 0);
    EXPECT_THAT(run.err, HasSubstr(text));
  }
}

// tests/lab/iommufd_test.cc shows the same on a real kernel.
TEST_F(RenderTest, ADeviceNodeGoesToTheOwnerAndHoldsItsGpuWhileItIsOpen) {
  Start(SmallPcieHost() + "iommufd on\n", R"("vfio": {"warm_pool": true})");
  const PciAddress gpu =
      GpusOf(client().Allocate("vm", "gpus {count: 1} owner_uid: 1234").value()).at(0);
  const std::string path = VfioDeviceNodes(machine().root(), DevicePath(gpu)).at(0);
  const auto owner = [&] { return machine().MakeKernel()->NodeOwner(path).value(); };
  EXPECT_EQ(owner(), 1234);
  EXPECT_THAT(Render({"--format", "qemu", "--iommufd"}).out, HasSubstr("-object\niommufd,"));
  {
    const UniqueFd node = OpenFile(machine().root() + path, O_RDONLY).value();
    ASSERT_EQ(flock(node.get(), LOCK_SH), 0);
    EXPECT_THAT(client().Release("vm"), Fails(Reason::kDeviceHeld, path));
  }
  EXPECT_THAT(client().Release("vm").value().quarantined_devices(), IsEmpty());
  EXPECT_EQ(owner(), 0);
}

}  // namespace
}  // namespace gpupart::testing
