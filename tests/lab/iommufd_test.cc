// VFIO's device nodes on Linux 6.12, beside its group nodes and without them.

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>

#include "gpupart/base/files.h"
#include "gpupart/resources/kernel/kernel.h"
#include "lab/daemon_fixture.h"
#include "lab/devices.h"
#include "lab/guest_devices.h"
#include "lab/vfio_devices.h"
#include "support/status_matchers.h"

namespace gpupart::lab {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using testing::RunProgram;

constexpr PciAddress kGpu = kGpus[1];

class Iommufd : public DaemonFixture, public ::testing::WithParamInterface<bool> {
 protected:
  static bool HasGroups() { return GetParam(); }

  void SetUp() override {
    const testing::Finished loaded = RunProgram(
        {"sh", "-ec",
         absl::StrCat("rmmod vfio_pci vfio_pci_core vfio_iommu_type1 vfio 2>/dev/null || true;",
                      "modprobe -a iommufd irqbypass; chmod 666 /dev/iommu;",
                      HasGroups() ? "modprobe vfio-pci"
                                  : "for each in vfio vfio-pci-core vfio-pci; do "
                                    "insmod /lib/modules/no-groups/$each.ko; done")});
    ASSERT_EQ(loaded.exit_code, 0) << loaded.err;
    ASSERT_EQ(PathExists("/dev/vfio/vfio"), HasGroups());
    DaemonFixture::SetUp();
  }

  static testing::Finished TryAs(uid_t user, const PciAddress& device) {
    Words command = VmCommand({device}, AsUser(user));
    command.emplace_back("--iommufd");
    return RunProgram(command);
  }
};

TEST_P(Iommufd, TheNodeIsTheOwnersAndHoldsTheGpuWhetherOrNotItIsBound) {
  const Json allocated = Ctl({"allocate", "vm", "--device", kGpu.ToString(), "--owner", "1234"});
  ASSERT_THAT(allocated, Succeeds());
  EXPECT_EQ(DeviceOf(allocated["allocation"], kGpu)["resetMethod"], "bus");
  EXPECT_EQ(PathExists(GroupNodeOf(kGpu)), HasGroups());
  EXPECT_EQ(TryAs(1234, kGpu).out, "ready\n");
  EXPECT_THAT(TryAs(4321, kGpu).err, HasSubstr("Permission denied"));

  const auto settings = DeviceSettings();
  const auto is_held = IsRefused("DEVICE_HELD", absl::StrCat("pid ", getpid()));
  {
    const auto unbound = OpenFile(DeviceNodeOf(kGpu), O_RDWR);
    ASSERT_OK(unbound);
    if (HasGroups()) EXPECT_OK(OpenFile(GroupNodeOf(kGpu), O_RDWR)) << "the kernel allows it";
    EXPECT_THAT(Ctl({"release", "vm"}), is_held);
  }
  {
    const auto bound = OpenThroughIommufd({kGpu});
    ASSERT_OK(bound);
    KillDaemonAndHelpers();
    StartDaemon();
    EXPECT_THAT(Ctl({"release", "vm"}), is_held);
  }
  EXPECT_EQ(DeviceSettings(), settings);
  EXPECT_EQ(Ctl({"release", "vm"})["quarantinedDevices"], Json::array());

  ASSERT_THAT(Ctl({"allocate", "next", "--device", kGpu.ToString()}), Succeeds());
  EXPECT_THAT(TryAs(1234, kGpu).err, HasSubstr("Permission denied"));
  EXPECT_THAT(Ctl({"release", "next"}), Succeeds());
}

TEST_P(Iommufd, ABoundGpuThatNoProcessShowsIsNeitherResetNorFreed) {
  ASSERT_THAT(Ctl({"allocate", "vm", "--device", kGpu.ToString()}), Succeeds());
  {
    const UniqueFd hidden = Hide(std::move(OpenThroughIommufd({kGpu}).value().front())).value();
    // Without groups only the reset finds it, and the GPU waits in quarantine.
    EXPECT_THAT(Ctl({"release", "vm"}).dump(), HasSubstr(kGpu.ToString() + " is held by"));
    EXPECT_EQ(DriverOf(kGpu), "vfio-pci");
    EXPECT_THAT(Ctl({"allocate", "next", "--device", kGpu.ToString()}), Not(Succeeds()));
  }
  EXPECT_THAT(Ctl({"release", "vm"}), Succeeds());
  EXPECT_TRUE(
      WaitUntil([] { return DeviceOf(Ctl({"topology"}), kGpu)["state"] == "DEVICE_STATE_FREE"; }));
}

TEST_P(Iommufd, AVfIsGrantedAndHeldInTheSameWay) {
  constexpr char kIntelGpu[] = "/sys/module/nvidia_ids/parameters/intel_gpu";
  ASSERT_OK(MakeLinuxKernel("")->Write(kIntelGpu, kSriovFunction.ToString()));
  KillDaemonAndHelpers();
  StartDaemon();
  Json allocated = Ctl({"allocate", "vm", "--vgpu", "VF", "--owner", "1234"});
  ASSERT_THAT(allocated, Succeeds());
  const PciAddress vf =
      PciAddress::Parse(allocated["allocation"]["slice"]["vfAddress"].get<std::string>()).value();
  EXPECT_EQ(TryAs(1234, vf).out, "ready\n");
  {
    const auto unbound = OpenFile(DeviceNodeOf(vf), O_RDWR);
    EXPECT_THAT(Ctl({"release", "vm"}), IsRefused("DEVICE_HELD", absl::StrCat("pid ", getpid())));
  }
  EXPECT_THAT(Ctl({"release", "vm"}), Succeeds());
  EXPECT_EQ(ReadNumber(SysfsPath(kSriovFunction, "sriov_numvfs")), 0);
  EXPECT_OK(MakeLinuxKernel("")->Write(kIntelGpu, "none"));
}

TEST_P(Iommufd, QemuStartsOnTheRenderedArguments) {
  ASSERT_THAT(Ctl({"allocate", "vm", "--partition", "3"}), Succeeds());
  Words render = {"render",  "vm", "--format", "qemu", "--clique",
                  "--vcpus", "1",  "--memory", "64M"};
  if (HasGroups()) render.emplace_back("--iommufd");
  const std::string arguments =
      absl::StrReplaceAll(Ctl(render).at("content").get<std::string>(),
                          {{"accel=kvm", "accel=tcg"},
                           {"host,host-phys-bits=on,host-phys-bits-limit", "qemu64,phys-bits"}});
  Words command = {
      "qemu-system-x86_64", "-L",   "/usr/share/seabios", "-nodefaults", "-S",
      "-display",           "none", "-daemonize",         "-pidfile",    "/run/vm.pid"};
  for (const absl::string_view word : absl::StrSplit(arguments, '\n', absl::SkipEmpty())) {
    command.emplace_back(word);
  }
  const testing::Finished qemu = RunProgram(command);
  EXPECT_EQ(qemu.exit_code, 0) << qemu.err;
  EXPECT_THAT(Ctl({"release", "vm"}), IsRefused("DEVICE_HELD", "through /dev/vfio/devices/"));
  RunProgram({"pkill", "--pidfile", "/run/vm.pid"});
  EXPECT_TRUE(WaitUntil([] { return !Ctl({"release", "vm"}).contains("error"); }));
}

INSTANTIATE_TEST_SUITE_P(Nodes, Iommufd, ::testing::Values(true, false), [](const auto& each) {
  return each.param ? "BesideGroups" : "WithoutGroups";
});

}  // namespace
}  // namespace gpupart::lab
