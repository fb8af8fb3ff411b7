// Linux boots in a nested VM on the daemon's QEMU arguments, with its devices through VFIO. A CPU
// that is emulated twice is slow, so tests/vm has all that needs more than the kernel.

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <regex>

#include "gpupart/base/files.h"
#include "gpupart/resources/kernel/kernel.h"
#include "lab/daemon_fixture.h"
#include "lab/devices.h"
#include "support/status_matchers.h"

namespace gpupart::lab {
namespace {

using ::testing::HasSubstr;
using testing::RunProgram;

using Nested = DaemonFixture;

constexpr char kNestedKernelArguments[] =
    "console=ttyS0 quiet no_timer_check mitigations=off cryptomgr.notests panic=-1 iomem=relaxed "
    "init_on_alloc=0 nohz=off highres=off lpj=1000000 audit=0 "
    "initcall_blacklist=ftrace_check_for_weak_functions,tracer_init_tracefs,init_kprobe_trace,"
    "slab_sysfs_init";

TEST_F(Nested, LinuxFindsEachGpuBesideItsNicAndReadsTheirBars) {
  ASSERT_THAT(Ctl({"allocate", "vm", "--device", kGpus[4].ToString(), "--nics", "1"}), Succeeds());
  const auto render = [](const char* format) {
    return Ctl({"render", "vm", "--format", format, "--vcpus", "1", "--memory", "128M",
                "--huge-pages", "2M"});
  };
  EXPECT_THAT(render("qemu"),
              IsRefused("TOO_FEW_HUGE_PAGES", "64 huge pages of 2 MiB on host node 1"));
  ASSERT_OK(MakeLinuxKernel("")->Write(
      "/sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages", "64"));

  const testing::TempDir dir;
  ASSERT_EQ(RunProgram({"sh", "-ec", R"(cd "$0"; cp /bin/busybox .; cp "$1" init
      printf '%s\n' init busybox | cpio -o -H newc >initramfs)",
                        dir.path(), testing::SourcePath("tests/lab/guest/nested-init")})
                .exit_code,
            0);
  Words command = {"qemu-system-x86_64",
                   "-nodefaults",
                   "-display",
                   "none",
                   "-no-reboot",
                   "-serial",
                   "stdio",
                   "-kernel",
                   absl::StrCat(getenv("GPUPART_LAB_KERNEL"), "/vmlinux"),
                   "-initrd",
                   dir / "initramfs",
                   "-append",
                   kNestedKernelArguments};
  const std::string arguments =
      absl::StrReplaceAll(render("qemu").at("content").get<std::string>(),
                          {{"accel=kvm", "accel=tcg"},
                           {"host,host-phys-bits=on,host-phys-bits-limit", "qemu64,phys-bits"}});
  for (const absl::string_view word : absl::StrSplit(arguments, '\n', absl::SkipEmpty())) {
    command.emplace_back(word);
  }
  const std::string nccl = render("nccl").at("content");
  testing::Process vm(command);
  ASSERT_TRUE(testing::Eventually(
      [&] {
        sleep(2);
        return !vm.Running() || vm.Stdout().find("finished") != std::string::npos;
      },
      std::chrono::seconds(500)))
      << vm.Stdout();
  // The columns are those of nested-init. The last is read from the device itself, through VFIO.
  const std::string seen = vm.Stdout();
  std::smatch gpu;
  std::smatch nic;
  ASSERT_TRUE(std::regex_search(seen, gpu, std::regex(R"((\S+) 0x10de:0x2330 0 (\S+) 0x0001)")))
      << seen << vm.Stderr();
  ASSERT_TRUE(std::regex_search(seen, nic, std::regex(R"((\S+) 0x1af4:0x1041 0 (\S+) 0x0003)")))
      << seen;
  EXPECT_EQ(gpu.str(2), nic.str(2)) << "both are below one root port";
  EXPECT_THAT(nccl, HasSubstr(absl::StrCat("busid=\"", gpu.str(1), "\" class=\"0x030200\"")));
  EXPECT_THAT(nccl, HasSubstr(absl::StrCat("busid=\"", nic.str(1), "\" class=\"0x020000\"")));
  EXPECT_EQ(ReadNumber("/sys/devices/system/node/node1/hugepages/hugepages-2048kB/free_hugepages"),
            0);
  EXPECT_THAT(Ctl({"release", "vm"}), IsRefused("DEVICE_HELD", "qemu"));
  vm.Signal(SIGKILL);
  vm.Wait();
  EXPECT_EQ(Ctl({"release", "vm"})["quarantinedDevices"], Json::array());
}

}  // namespace
}  // namespace gpupart::lab
