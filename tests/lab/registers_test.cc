// Reading BAR0 through VFIO. It has a boot of its own, since lockdown cannot be left again.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/mount.h>

#include "gpupart/base/files.h"
#include "gpupart/resources/kernel/kernel.h"
#include "lab/devices.h"
#include "lab/guest_devices.h"
#include "lab/vfio_devices.h"
#include "support/process.h"
#include "support/status_matchers.h"

namespace gpupart::lab {
namespace {

constexpr uint64_t kPage = 4096;
// The NVMe controller's version register, and QEMU's 1.4.
constexpr uint32_t kVersionOffset = 8;
constexpr uint32_t kVersion = 0x00010400;

absl::Status MapThroughSysfs() {
  ASSIGN_OR_RETURN(const UniqueFd file, OpenFile(SysfsPath(kSriovFunction, "resource0"), O_RDONLY));
  void* page = mmap(nullptr, kPage, PROT_READ, MAP_SHARED, file.get(), 0);
  if (page == MAP_FAILED) return ErrnoError(errno, "map BAR0");
  munmap(page, kPage);
  return absl::OkStatus();
}

TEST(Registers, AreReadThroughVfioEvenUnderLockdown) {
  const auto kernel = MakeLinuxKernel("");
  const std::string name = kSriovFunction.ToString();
  ASSERT_EQ(testing::RunProgram({"modprobe", "-a", "vfio-pci", "vfio_iommu_type1"}).exit_code, 0);
  ASSERT_OK(kernel->Write(SysfsPath(kSriovFunction, "driver_override"), "vfio-pci"));
  ASSERT_OK(kernel->Write(SysfsPath(kSriovFunction, "driver/unbind"), name));
  ASSERT_OK(kernel->Write("/sys/bus/pci/drivers_probe", name));
  EXPECT_EQ(ErrnoOf(kernel->OpenRegisters(kSriovFunction, kPage).status()), EBADF);

  EXPECT_OK(MapThroughSysfs());

  UniqueFd group = OpenFile(GroupNodeOf(kSriovFunction), O_RDWR).value();
  EXPECT_EQ(ErrnoOf(kernel->OpenRegisters(kSriovFunction, 16 << 20).status()), ERANGE);
  EXPECT_EQ(kernel->OpenRegisters(kSriovFunction, kPage).value()(kVersionOffset).value(), kVersion);

  ASSERT_TRUE(mount("none", "/sys/kernel/security", "securityfs", 0, nullptr) == 0 ||
              errno == EBUSY);
  ASSERT_OK(kernel->Write("/sys/kernel/security/lockdown", "integrity"));
  EXPECT_EQ(ErrnoOf(MapThroughSysfs()), EPERM);
  EXPECT_EQ(kernel->OpenRegisters(kSriovFunction, kPage).value()(kVersionOffset).value(), kVersion);
  EXPECT_FALSE(kernel->OpenRegisters(kSriovFunction, kPage).value()(1 << 30).ok());

  // It leaves nothing in a VM's way.
  group.reset();
  EXPECT_OK(OpenVfioDevices({kSriovFunction}));
}

}  // namespace
}  // namespace gpupart::lab
