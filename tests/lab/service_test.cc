// The Debian package and its unit, with systemd as process 1.

#include <csignal>

#include "gpupart/base/files.h"
#include "lab/devices.h"
#include "lab/guest_devices.h"
#include "lab/service_fixture.h"
#include "support/status_matchers.h"

namespace gpupart::lab {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr char kEditedConfig[] =
    R"({"timeouts": {"device_seconds": 30}, "monitor_interval_seconds": 3})";

// The allocation in a response. The kernel changes some registers when a VM takes a device.
Json WithoutRegisters(Json response) {
  for (Json& device : response["allocation"]["devices"]) device.erase("pci");
  return response["allocation"];
}

using Service = ServiceFixture;

TEST_F(Service, ATenantOutlastsARestartAnUpgradeAndTheWatchdog) {
  EXPECT_EQ(Unit("UnitFileState"), "enabled");
  EXPECT_EQ(Shell("stat -c %a /var/lib/gpupart /run/gpupart/gpupart.sock"), "700\n660");
  // ATS is listed in the part of configuration space that needs privileges.
  EXPECT_TRUE(DeviceOf(Ctl({"topology"}), kGpus[0])["pci"].contains("ats"));
  // It would be unknown if the sandbox hid the kernel's log.
  EXPECT_TRUE(WaitUntil([] {
    return DeviceOf(Ctl({"topology"}), kGpus[0])["health"]["state"] == "HEALTH_STATE_HEALTHY";
  }));

  // The sandbox has to load VFIO, bind, reset and chown, and then to see into another user's files.
  const Json allocated = Ctl({"allocate", "vm-1", "--partition", "6", "--owner", "1234"});
  ASSERT_THAT(allocated, Succeeds());
  ASSERT_THAT(AddressesOf(allocated), ElementsAre(kGpus[6], kGpuWithAudio, kAudio));
  EXPECT_EQ(DeviceOf(allocated["allocation"], kGpus[6])["resetMethod"], "bus");
  auto vm = StartVm(AddressesOf(allocated), AsUser(1234));

  TraceResetsAndUnbinds();
  std::string daemon = Unit("MainPID");
  const auto expect_new_daemon_and_same_tenant = [&](const char* event) {
    SCOPED_TRACE(event);
    EXPECT_NE(std::exchange(daemon, Unit("MainPID")), daemon);
    EXPECT_EQ(Json::diff(WithoutRegisters(allocated), WithoutRegisters(Ctl({"show", "vm-1"}))),
              Json::array());
    EXPECT_THAT(ActivePartitions(), ElementsAre(6));
    EXPECT_TRUE(vm->Running());
    EXPECT_EQ(TracedCalls(), "");
  };

  Shell("systemctl reload gpupartd");
  EXPECT_TRUE(WaitUntil([] { return !Shell("gpupartctl events --type CONFIG_RELOADED").empty(); }));
  EXPECT_EQ(Unit("MainPID"), daemon);

  Shell("systemctl restart gpupartd");
  expect_new_daemon_and_same_tenant("restart");

  ASSERT_OK(ReplaceFile(kConfig, kEditedConfig));
  InstallPackage();
  expect_new_daemon_and_same_tenant("upgrade");
  EXPECT_EQ(ReadAttribute(kConfig), kEditedConfig);

  ASSERT_EQ(kill(std::stoi(daemon), SIGSTOP), 0);
  ASSERT_TRUE(WaitUntil([&] { return !PathExists("/proc/" + daemon); }));
  ASSERT_TRUE(WaitUntil([] { return Unit("ActiveState") == "active"; }));
  EXPECT_THAT(Shell("journalctl --unit gpupartd"), HasSubstr("Watchdog timeout"));
  expect_new_daemon_and_same_tenant("watchdog");

  Dpkg("--remove gpupart");
  EXPECT_THAT(ProcessesNamed("gpupartd"), IsEmpty());
  InstallPackage();
  expect_new_daemon_and_same_tenant("removal and a new install");

  EXPECT_THAT(Ctl({"release", "vm-1"}),
              IsRefused("DEVICE_HELD", absl::StrCat("vfio-client (pid ", vm->pid())));
  EXPECT_EQ(TracedCalls(), "");
  vm.reset();
  EXPECT_EQ(Ctl({"release", "vm-1"})["quarantinedDevices"], Json::array());
  EXPECT_THAT(TracedCalls(), ::testing::AllOf(HasSubstr(" reset: "), HasSubstr(" unbind: ")));
  EXPECT_THAT(Shell("journalctl --output cat ALLOCATION_ID=vm-1"), HasSubstr("[vm-1] "));
}

TEST_F(Service, AnUnbindThatHangsCostsOneGpuUntilItIsReset) {
  if (ReadAttribute(kConfig) != kEditedConfig) {
    ASSERT_OK(ReplaceFile(kConfig, kEditedConfig));
    Shell("systemctl restart gpupartd");
  }
  const std::string stuck = kGpus[1].ToString();
  const auto state = [] { return DeviceOf(Ctl({"topology"}), kGpus[1])["state"]; };
  auto holder = HoldUnseen(kGpus[1]);
  ASSERT_OK(holder);

  testing::Process caller(CtlCommand({"allocate", "hangs", "--partition", "3"}));
  ASSERT_TRUE(WaitUntil([] { return DriverOf(kGpus[1]).empty(); }));
  EXPECT_THAT(Ctl({"allocate", "other", "--device", kGpus[4].ToString()}), Succeeds());
  caller.Wait();
  const Json failure = Json::parse(caller.Stdout());
  EXPECT_THAT(failure, IsRefused("HARDWARE_HUNG", stuck));
  EXPECT_THAT(failure, IsRefused("HARDWARE_HUNG", "within 30 s"));
  EXPECT_EQ(state(), "DEVICE_STATE_QUARANTINED");
  EXPECT_EQ(DriverOf(kGpus[0]), "nvidia");
  EXPECT_THAT(ActivePartitions(), ElementsAre(13));

  Shell("systemctl restart gpupartd");
  EXPECT_THAT(Shell("journalctl --unit gpupartd"), ::testing::Not(HasSubstr("timed out")));
  EXPECT_THAT(Shell("cat /proc/[0-9]*/stack 2>/dev/null || true"), HasSubstr("remove_gpu"));
  EXPECT_EQ(state(), "DEVICE_STATE_QUARANTINED");
  EXPECT_THAT(Ctl({"reset", stuck}), IsRefused("DEVICE_UNAVAILABLE", "stuck in the kernel"));
  EXPECT_THAT(Ctl({"release", "other"}), Succeeds());

  holder->reset();
  ASSERT_TRUE(WaitUntil([&] { return !Ctl({"reset", stuck}).contains("error"); }));
  EXPECT_EQ(state(), "DEVICE_STATE_FREE");
}

}  // namespace
}  // namespace gpupart::lab
