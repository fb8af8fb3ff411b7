// Slices and the host's own NICs, on the real kernel.

#include <fcntl.h>

#include "gpupart/base/files.h"
#include "gpupart/resources/kernel/kernel.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "lab/daemon_fixture.h"
#include "lab/devices.h"
#include "lab/guest_devices.h"
#include "support/status_matchers.h"

namespace gpupart::lab {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

void Expect(const Words& command) {
  const testing::Finished result = testing::RunProgram(command);
  EXPECT_EQ(result.exit_code, 0) << command.front() << ": " << result.err;
}

// The kernel's sample mdev driver sits on a GPU, and the NVMe controller reads as an Intel GPU.
class Sharing : public DaemonFixture {
 protected:
  static void SetUpTestSuite() {
    Expect({"modprobe", "mtty", "parent=" + kGpuBesideDisk.ToString()});
    EXPECT_OK(MakeLinuxKernel("")->Write(kIntelGpu, kSriovFunction.ToString()));
  }
  static void TearDownTestSuite() {
    EXPECT_OK(MakeLinuxKernel("")->Write(kIntelGpu, "none"));
    Expect({"modprobe", "-r", "mtty"});
  }

  static constexpr char kIntelGpu[] = "/sys/module/nvidia_ids/parameters/intel_gpu";
};

TEST_F(Sharing, AMediatedDeviceOutlivesTheDaemonAndGoesWithItsRelease) {
  Json allocated = Ctl({"allocate", "vm", "--vgpu", "Single port serial", "--owner", "1234"});
  ASSERT_THAT(allocated, Succeeds());
  const Json slice = allocated["allocation"]["slice"];
  const std::string mdev = "/sys/bus/mdev/devices/" + slice["mdevUuid"].get<std::string>();
  ASSERT_EQ(LinkName(mdev + "/iommu_group"), slice["iommuGroup"].dump());
  EXPECT_EQ(MakeLinuxKernel("")->NodeOwner(VfioGroupNode(slice["iommuGroup"])).value(), 1234);
  {
    const auto vm = OpenFile("/dev/vfio/" + slice["iommuGroup"].dump(), O_RDWR);
    ASSERT_OK(vm);
    KillDaemonAndHelpers();
    StartDaemon();
    EXPECT_THAT(Ctl({"release", "vm"}), IsRefused("DEVICE_HELD", absl::StrCat("pid ", getpid())));
    EXPECT_TRUE(PathExists(mdev));
  }
  EXPECT_THAT(Ctl({"release", "vm"}), Succeeds());
  EXPECT_THAT(ListDirectory("/sys/bus/mdev/devices"), IsEmpty());
}

TEST_F(Sharing, VfsExistFromTheFirstTenantToTheLast) {
  Json first = Ctl({"allocate", "a", "--vgpu", "VF"});
  ASSERT_THAT(first, Succeeds());
  const PciAddress vf =
      PciAddress::Parse(first["allocation"]["slice"]["vfAddress"].get<std::string>()).value();
  {
    const auto vm = StartVm({vf});
    ASSERT_THAT(Ctl({"allocate", "b", "--vgpu", "VF"}), Succeeds());
    EXPECT_THAT(Ctl({"release", "b"}), Succeeds());
    EXPECT_THAT(Ctl({"release", "a"}), IsRefused("DEVICE_HELD", "vfio-client"));
    EXPECT_EQ(DriverOf(vf), "vfio-pci");
  }
  EXPECT_THAT(Ctl({"release", "a"}), Succeeds());
  EXPECT_EQ(ReadNumber(SysfsPath(kSriovFunction, "sriov_numvfs")), 0);
}

using HostNics = DaemonFixture;

TEST_F(HostNics, AnAddressARouteOrABridgeKeepsANicOnTheHost) {
  Expect({"modprobe", "-a", "virtio_net", "bridge"});
  const auto ip = [](Words words) {
    words.insert(words.begin(), {"busybox", "ip"});
    Expect(words);
  };
  const auto interface = [](int gpu) {
    const std::string device = SysfsPath({0, static_cast<uint8_t>(kGpus[gpu].bus + 1)}, "");
    for (const std::string& name : ListDirectory(device)) {
      if (name.starts_with("virtio")) return ListDirectory(device + name + "/net").at(0);
    }
    return std::string();
  };
  ip({"address", "add", "192.0.2.1/32", "dev", interface(0)});
  ip({"link", "set", interface(1), "up"});
  ip({"route", "add", "198.51.100.0/24", "dev", interface(1)});
  ip({"link", "add", "br0", "type", "bridge"});
  ip({"link", "set", interface(2), "master", "br0"});
  ip({"link", "set", interface(3), "up"});

  ASSERT_THAT(Ctl({"check"}), Succeeds());
  const Json topology = Ctl({"topology"});
  EXPECT_THAT(DeviceOf(topology, {0, 0x44})["stateDetail"].dump(), HasSubstr("the host's network"));
  EXPECT_THAT(DeviceOf(topology, {0, 0x46})["stateDetail"].dump(), HasSubstr("a route"));
  EXPECT_THAT(DeviceOf(topology, {0, 0x4a})["stateDetail"].dump(), HasSubstr("belongs to br0"));
  Json allocated = Ctl({"allocate", "vm", "--gpus", "1", "--nics", "1"});
  ASSERT_THAT(allocated, Succeeds());
  EXPECT_EQ(allocated["allocation"]["nicPairs"][0]["nicAddress"], "0000:4c:00.0");
  EXPECT_THAT(Ctl({"release", "vm"}), Succeeds());
  ip({"link", "delete", "br0"});
  Expect({"modprobe", "-r", "virtio_net"});
}

}  // namespace
}  // namespace gpupart::lab
