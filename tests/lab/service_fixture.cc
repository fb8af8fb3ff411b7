#include "lab/service_fixture.h"

#include <absl/strings/ascii.h>

#include "gpupart/base/files.h"
#include "gpupart/sim/machine.h"
#include "lab/guest_devices.h"
#include "support/status_matchers.h"
#include "support/test_files.h"

namespace gpupart::lab {
namespace {

constexpr char kBoard[] = "/run/board";
constexpr char kDropIn[] = R"([Service]
Environment=LD_LIBRARY_PATH=/usr/lib/gpupart/sim GPUPART_SIM_DIR=/run/board
ReadWritePaths=/run/board
)";

// As a word of the shell.
std::string Package() { return "'" + testing::BuildPath("package") + "'/gpupart_*.deb"; }

}  // namespace

std::string Shell(const std::string& command) {
  const testing::Finished result = testing::RunProgram({"sh", "-ec", command});
  EXPECT_EQ(result.exit_code, 0) << command << "\n" << result.out << result.err;
  return std::string(absl::StripAsciiWhitespace(result.out));
}

void Dpkg(const std::string& arguments) { Shell("dpkg --admindir /run/dpkg " + arguments); }

void InstallPackage() { Dpkg("--install " + Package()); }

// A reset leaves no mark on the device, so the kernel's own trace is the witness.
void TraceResetsAndUnbinds() {
  Shell(R"(mount -t tracefs none /sys/kernel/tracing; cd /sys/kernel/tracing
    echo 'p:reset pci_reset_function' >kprobe_events
    echo 'p:unbind unbind_store' >>kprobe_events
    echo 1 >events/kprobes/enable)");
}

std::string TracedCalls() { return Shell("sed '/^#/d' /sys/kernel/tracing/trace"); }

std::string Unit(const std::string& property) {
  return Shell("systemctl show gpupartd --value --property " + property);
}

void ServiceFixture::PrepareGuest(const std::string& earlier_package) {
  // From here on, only what the package installs can run.
  setenv("PATH", "/usr/sbin:/usr/bin:/sbin:/bin", 1);
  const auto description = sim::LoadDescription(testing::SourcePath("tests/lab/lab.pci"));
  EXPECT_OK(sim::Machine::CreateOnRealKernel(kBoard, description.value()));
  EXPECT_OK(MakeDirectories("/etc/systemd/system/gpupartd.service.d"));
  EXPECT_OK(ReplaceFile("/etc/systemd/system/gpupartd.service.d/stand-ins.conf", kDropIn));
  Shell("rm -rf /etc/dpkg/dpkg.cfg.d; '" +
        testing::SourcePath("tests/lab/guest/make-dpkg-database") + "' /run/dpkg " + Package() +
        " " + earlier_package);
}

void ServiceFixture::SetUp() {
  settings_ = DeviceSettings();
  if (!PathExists("/usr/bin/gpupartd")) InstallPackage();
  ASSERT_EQ(Unit("ActiveState"), "active");
  ASSERT_TRUE(WaitUntil([] { return KnowsItsBoard(Ctl({"status"})); }));
}

void ServiceFixture::TearDown() {
  EXPECT_EQ(DeviceSettings(), settings_);
  EXPECT_THAT(ActivePartitions(), ::testing::IsEmpty());
  if (HasFailure()) std::cout << Shell("journalctl --unit gpupartd --lines 80") << "\n";
}

std::vector<uint32_t> ServiceFixture::ActivePartitions() {
  return sim::Machine::Open(kBoard).value().ActivePartitions();
}

}  // namespace gpupart::lab
