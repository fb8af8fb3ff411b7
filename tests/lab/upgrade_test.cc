// From the last release's package to this one, and the .rpm, with systemd as process 1 and a VM on
// the GPUs. scripts/check-packages runs this, and gives the path of that release's .deb.

#include "gpupart/base/files.h"
#include "gpupart/sim/machine.h"
#include "lab/devices.h"
#include "lab/service_fixture.h"
#include "support/status_matchers.h"
#include "support/test_files.h"

namespace gpupart::lab {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// That release starts NVML in a way that shows it no GPU, so it goes without, and is told the map.
std::string OperatorsConfig() {
  const sim::Machine board = sim::Machine::Open("/run/board").value();
  Json config;
  for (uint32_t module = 1; module <= 8; ++module)
    config["fabric"]["module_map"][board.PartitionGpus(6 + module).at(0).ToString()] = module;
  return config.dump();
}

void InstallNvidiasLibrary(const std::string& name) {
  Shell("mkdir -p /run/nvidia; cp -a '" + testing::BuildPath("lib/gpupart/sim") + "'/" + name +
        "* /run/nvidia");
}

// What a later daemon may add to, but not change.
Json Ledger() {
  Json ledger = {{"allocations", Ctl({"list"})["allocations"]}};
  for (Json& allocation : ledger["allocations"]) {
    for (Json& device : allocation["devices"]) {
      device.erase("pci");
      device.erase("health");
    }
  }
  ledger["cordoned"] = DeviceOf(Ctl({"topology"}), kGpus[0])["cordoned"];
  return ledger;
}

class Upgrade : public ServiceFixture {
 protected:
  static void SetUpTestSuite() {
    const std::string earlier = ::testing::internal::GetArgvs().at(1);
    PrepareGuest(earlier);
    // NVIDIA's libraries are not the package's, and stay as they are through an upgrade.
    InstallNvidiasLibrary("libnvfm");
    Shell("sed -i s,/usr/lib/gpupart/sim,/run/nvidia, /etc/systemd/system/gpupartd.service.d/*");
    Dpkg("--install '" + earlier + "'");
    EXPECT_OK(ReplaceFile(kConfig, OperatorsConfig()));
    Shell("systemctl restart gpupartd");
  }
};

TEST_F(Upgrade, LeavesTheVmAloneAndTheStateWhole) {
  ASSERT_EQ(Ctl({"status"})["host"]["version"], "0.1.0");
  const Json allocated =
      Ctl({"allocate", "vm-1", "--partition", "6", "--tenant", "acme", "--owner", "1234"});
  ASSERT_THAT(allocated, Succeeds());
  ASSERT_THAT(Ctl({"allocate", "stopped", "--device", kGpus[4].ToString()}), Succeeds());
  ASSERT_THAT(Ctl({"cordon", kGpus[0].ToString()}), Succeeds());
  ASSERT_THAT(Ctl({"release", "old", "--generation", "7"}), Succeeds());
  auto vm = StartVm(AddressesOf(allocated), AsUser(1234));
  const Json before = Ledger();
  const std::string events = Shell("gpupartctl events");

  TraceResetsAndUnbinds();
  std::string daemon = Unit("MainPID");
  const auto expect_new_daemon_and_same_tenants = [&](const char* event) {
    SCOPED_TRACE(event);
    EXPECT_NE(std::exchange(daemon, Unit("MainPID")), daemon);
    EXPECT_EQ(Unit("UnitFileState"), "enabled");
    EXPECT_NE(Ctl({"status"})["host"]["commit"], "");
    for (const Json& change : Json::diff(before, Ledger()))
      EXPECT_EQ(change["op"], "add") << change;
    EXPECT_THAT(ActivePartitions(), ElementsAre(6, 13));
    EXPECT_TRUE(vm->Running());
    EXPECT_EQ(TracedCalls(), "");
  };

  InstallNvidiasLibrary("libnvidia-ml");
  InstallPackage();
  expect_new_daemon_and_same_tenants("the upgrade");
  EXPECT_EQ(ReadAttribute(kConfig), OperatorsConfig());
  EXPECT_THAT(events, HasSubstr("CORDONED"));
  EXPECT_THAT(Shell("gpupartctl events"), ::testing::StartsWith(events));
  EXPECT_THAT(Ctl({"allocate", "old", "--gpus", "1", "--generation", "7"}),
              IsRefused("STALE_GENERATION", "old"));

  Dpkg("--purge gpupart");
  ASSERT_OK(MakeDirectories("/etc/gpupart"));
  ASSERT_OK(ReplaceFile(kConfig, OperatorsConfig()));
  const std::string rpm = "rpm --dbpath /run/rpm --nodeps ";
  const std::string packages = "'" + testing::BuildPath("package") + "'";
  Shell(rpm + "--install " + packages + "/*.rpm");
  expect_new_daemon_and_same_tenants("installing the .rpm");
  Shell(rpm + "--upgrade " + packages + "/next/*.rpm");
  expect_new_daemon_and_same_tenants("upgrading the .rpm");

  EXPECT_THAT(Ctl({"release", "vm-1"}), IsRefused("DEVICE_HELD", "vfio-client"));
  vm.reset();
  for (const char* id : {"vm-1", "stopped"})
    EXPECT_EQ(Ctl({"release", id})["quarantinedDevices"], Json::array());
  EXPECT_THAT(TracedCalls(), HasSubstr(" reset: "));
  Shell(rpm + "--erase gpupart");
  EXPECT_THAT(ProcessesNamed("gpupartd"), IsEmpty());
  EXPECT_FALSE(PathExists("/etc/systemd/system/multi-user.target.wants/gpupartd.service"));
  EXPECT_TRUE(PathExists("/var/lib/gpupart/state.db"));
}

}  // namespace
}  // namespace gpupart::lab
