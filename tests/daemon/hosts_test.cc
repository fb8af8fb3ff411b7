// Hosts of different shapes and set-ups, through the built daemon.

#include "gpupart/base/files.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

using HostTest = DaemonFixture;

std::string AwkwardHost(const std::string& name) {
  return SourcePath("tests/support/hosts/" + name + ".pci");
}

TEST_F(HostTest, AGpuThatSharesAGroupWithADiskIsNeverOffered) {
  Start(AwkwardHost("gpu-shares-group-with-disk"));
  EXPECT_THAT(client().Allocate("vm", 2),
              Fails(Reason::kDeviceNotAssignable,
                    "IOMMU group 12 with the host's storage controller 0000:01:00.1"));
  EXPECT_EQ(GpusOf(client().Allocate("vm", 1).value()), Pcis("07"));
  EXPECT_EQ(client().Device("06").state(), v1::DEVICE_STATE_BLOCKED);
  EXPECT_EQ(client().Device("06").blockers(0).reason(), "SHARES_GROUP");
  EXPECT_EQ(client().Check("assignable").result(), v1::CHECK_RESULT_WARN);
}

TEST_F(HostTest, AGpuTakesItsWholeCardButNotItsBridge) {
  Start(AwkwardHost("gpu-with-audio-and-usb"));
  EXPECT_EQ(client().Allocate("vm", 1)->devices_size(), 4);
  for (const char* function : {"01:00.0", "01:00.1", "01:00.2", "01:00.3"}) {
    EXPECT_EQ(machine().Driver(Pci(function)), "vfio-pci");
  }
  EXPECT_EQ(machine().Driver(Pci("00:01.0")), "pcieport");
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(HostTest, WithoutAnIommuItServesButRefusesPassthrough) {
  Start(AwkwardHost("iommu-off"));
  EXPECT_EQ(client().Device("01").kind(), v1::DEVICE_KIND_GPU);
  EXPECT_THAT(client().Allocate("vm", 1), Fails(Reason::kNoIommu, "IOMMU is off"));
  EXPECT_THAT(client().Allocate("vm", 2), Fails(Reason::kNoIommu, "IOMMU is off"));
  EXPECT_EQ(client().Check("iommu").result(), v1::CHECK_RESULT_FAIL);
  EXPECT_THAT(client().Check("iommu").remedy(), HasSubstr("intel_iommu=on"));
}

TEST_F(HostTest, TheNvlinkManagementBridgeIsNeverTouched) {
  Start(AwkwardHost("nvlink-management-bridge"));
  for (const char* function : {"18:00.0", "18:00.1"}) {
    EXPECT_EQ(client().Device(function).kind(), v1::DEVICE_KIND_NVLINK_MANAGEMENT);
    EXPECT_EQ(client().Device(function).blockers(0).reason(), "NVLINK_MANAGEMENT");
    EXPECT_THAT(client().Call("ResetDevice", absl::StrCat("address: '", function, "'")),
                Fails(Reason::kUnknownDevice, "not a GPU"));
  }
  EXPECT_EQ(client().Device("41").kind(), v1::DEVICE_KIND_NIC);
  const v1::Allocation vm = client().Allocate("vm", "gpus {count: 1} nics {per_gpu: 1}").value();
  ASSERT_EQ(vm.devices_size(), 2);
  EXPECT_EQ(vm.devices(0).address(), "0000:19:00.0");
  EXPECT_EQ(vm.devices(1).address(), "0000:41:00.0");
}

TEST_F(HostTest, TwoGpusInOneGroupOnlyGoTogether) {
  Start(AwkwardHost("two-gpus-in-one-group"));
  for (const auto& [size, gpus] : {std::pair{1, "41"}, {2, "11 12"}, {3, "11 12 41"}}) {
    EXPECT_EQ(GpusOf(client().Allocate("vm", size).value()), Pcis(gpus));
    ASSERT_OK(client().Release("vm"));
  }
  EXPECT_THAT(client().Allocate("vm", "gpus {addresses: '11:00.0'}"),
              Fails(Reason::kIncompleteGroup, "0000:12:00.0"));
  ASSERT_OK(client().Allocate("vm", 1));
  EXPECT_THAT(client().Allocate("other", 1), Fails(Reason::kNoCapacity, "sizes that fit: 2"));
}

TEST_F(HostTest, TheBootConsoleAndReservedGpusSayWhy) {
  Start(Edited(SmallPcieHost(), "0302 10de:26b9", "0300 10de:26b9 boot_vga=1"),
        R"("reserved": ["20:00.0", "ee:00.0"])");
  EXPECT_EQ(client().Device("10").blockers(0).reason(), "BOOT_CONSOLE");
  EXPECT_EQ(client().Device("20").blockers(0).reason(), "RESERVED");
  EXPECT_THAT(client().Check("reserved").detail(), HasSubstr("0000:ee:00.0"));
  EXPECT_THAT(client().Allocate("vm", "gpus {addresses: '20:00.0'}"),
              Fails(Reason::kDeviceNotAssignable, "reserved in the config"));
  EXPECT_EQ(GpusOf(client().Allocate("vm", 1).value()), Pcis("30"));
}

TEST_F(HostTest, AGraceGpuGetsItsVariantDriver) {
  Start(Edited(SmallPcieHost(), "10de:26b9", "10de:2342"));
  EXPECT_EQ(client().Allocate("vm", "gpus {count: 1 model: 'GH200'}")->devices(0).driver(),
            "nvgrace_gpu_vfio_pci");
  ASSERT_OK(client().Release("vm"));
  EXPECT_THAT(machine().DifferencesFromBoot(), IsEmpty());
}

TEST_F(HostTest, TheResetMethodFollowsTheConfig) {
  Start(SmallPcieHost(), R"("vfio": {"reset": "kernel"})");
  EXPECT_EQ(client().Allocate("vm", 1)->devices(0).reset_method(), "flr");
}

TEST_F(HostTest, WholeBoardModeHandsOverTheSwitchesToo) {
  for (const auto& [profile, kind] : {std::pair{"hgx-h100", v1::DEVICE_KIND_NVSWITCH},
                                      {"hgx-b200", v1::DEVICE_KIND_NVLINK_MANAGEMENT}}) {
    Build(profile, R"("fabric": {"mode": "whole_board"})");
    ASSERT_OK(machine().SetFabricManager(sim::FabricManagerState::kStopped));
    Restart();
    EXPECT_THAT(client().Allocate("vm", 4), Fails(Reason::kSizeNotOffered, "offers: 8"));
    const auto allocation = client().Allocate("vm", 8);
    ASSERT_OK(allocation);
    EXPECT_FALSE(allocation->has_partition_id());
    EXPECT_EQ(
        std::count_if(allocation->devices().begin(), allocation->devices().end(),
                      [kind = kind](const v1::Device& device) { return device.kind() == kind; }),
        4);
    EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
  }
}

TEST_F(HostTest, AnA100IsResetBeforeActivationAndNeverAfter) {
  Start(SmallBoard("ampere"));
  ASSERT_OK(client().Allocate("vm", "gpus {addresses: '10:00.0'}"));
  std::vector<std::string> order;
  for (const sim::Operation& operation : machine().TakeOperations()) {
    if (operation.name == "reset" || operation.name == "activate") order.push_back(operation.name);
  }
  EXPECT_THAT(order, ElementsAre("reset", "activate"));
  EXPECT_EQ(ReadAttribute(machine().root() + "/sys/bus/pci/devices/0000:10:00.0/reset_method"), "");
  EXPECT_EQ(client().Check("fabric_manager").result(), v1::CHECK_RESULT_WARN);
}

TEST_F(HostTest, ModuleIdsComeFromFabricManagerWhereItReportsThem) {
  Build(SmallBoard("ampere"));
  Inject("nvml_query", "", sim::Effect::kFail, -1);
  Restart();
  EXPECT_EQ(client().Device("10").module_id(), 3);
  EXPECT_TRUE(client().Host().fabric().module_map_complete());
}

TEST_F(HostTest, WithoutAModuleMapItRefusesUntilTheConfigGivesOne) {
  const std::string idle = R"("vfio": {"idle_gpus_are_free": true})";
  Build(SmallBoard(), idle);
  for (const char* function : {"10", "20", "20:00.1", "30", "40"}) BindByHand(function);
  Restart();
  EXPECT_THAT(client().Allocate("vm", 2), Fails(Reason::kModuleMapUnknown, "fabric.module_map"));
  EXPECT_THAT(client().Allocate("vm", "gpus {partition_id: 1}"),
              Fails(Reason::kModuleMapUnknown, ""));
  EXPECT_EQ(client().Check("module_map").result(), v1::CHECK_RESULT_FAIL);
  ASSERT_EQ(daemon_->Stop(), 0);
  daemon_->SetConfig(
      idle +
      R"(, "fabric": {"module_map": {"10:00.0": 3, "20:00.0": 1, "30:00.0": 4, "40:00.0": 2}})");
  Restart();
  EXPECT_EQ(GpusOf(client().Allocate("vm", 2).value()), Pcis("20 40"));
}

TEST_F(HostTest, AConfiguredMapThatTheDriverContradictsIsIgnored) {
  Start(SmallBoard(), R"("fabric": {"module_map": {"10:00.0": 1, "20:00.0": 2}})");
  EXPECT_EQ(client().Device("10").module_id(), 3);
  EXPECT_THAT(client().Check("module_map").detail(), HasSubstr("is module 3, not 1"));
}

TEST_F(HostTest, FabricManagerIsReachedOverEachTransportAndEitherAbiVersion) {
  const auto connection = [&](const std::string& host, const std::string& address) {
    Start(host, absl::StrCat(R"("fabric": {"address": ")", address, "\"}"));
    EXPECT_OK(client().Allocate("vm", 2));
    return ReadAttribute(machine().dir() + "/fm_last_connection").value_or("");
  };
  // The stand-in library only notes these; it opens no socket.
  EXPECT_EQ(connection(SmallBoard(), "unix:/nonexistent/fm.sock"), "v2 unix /nonexistent/fm.sock");
  EXPECT_EQ(connection(SmallBoard(), "tcp:127.0.0.2:7000"), "v2 inet 127.0.0.2:7000");
  EXPECT_EQ(connection(SmallBoard(), "vsock:3:1234"), "v2 vsock 3:1234");
  EXPECT_EQ(connection(Edited(SmallBoard(), "hopper", "hopper connect=v1"), "127.0.0.1"),
            "v1 inet 127.0.0.1");
}

TEST_F(HostTest, CheckNamesWhatIsWrongWithFabricManager) {
  Start(SmallBoard());
  const auto healthy = client().Ask<v1::CheckHostResponse>().value();
  for (const v1::Check& check : healthy.checks()) {
    EXPECT_EQ(check.result(), v1::CHECK_RESULT_PASS) << check.name();
  }
  ASSERT_OK(machine().SetFabricManager(sim::FabricManagerState::kWrongMode));
  EXPECT_THAT(client().Check("fabric_manager").remedy(), HasSubstr("FABRIC_MODE=1"));
  EXPECT_EQ(client().Host().fabric().state(), v1::FABRIC_STATE_WRONG_MODE);
  EXPECT_THAT(client().Allocate("vm", 1), Fails(Reason::kFabricWrongMode, "FABRIC_MODE=1"));
  ASSERT_OK(machine().SetFabricManager(sim::FabricManagerState::kStopped));
  EXPECT_THAT(client().Check("fabric_manager").remedy(), HasSubstr("systemctl start"));
  EXPECT_THAT(client().Allocate("vm", 1), Fails(Reason::kFabricUnavailable, "cannot reach"));
  EXPECT_THAT(machine().TakeOperations(), IsEmpty());
}

TEST_F(HostTest, CheckFailsOnUnsafeVfioModes) {
  Start("unsafe interrupts\nunsafe noiommu\ncmdline pcie_acs_override=downstream\n" +
        SmallPcieHost());
  const v1::Check check = client().Check("vfio_safety");
  EXPECT_EQ(check.result(), v1::CHECK_RESULT_FAIL);
  for (const char* name : {"allow_unsafe_interrupts", "noiommu_mode", "pcie_acs_override"}) {
    EXPECT_THAT(check.remedy(), HasSubstr(name));
  }
}

// A plain tree takes every write and binds nothing, as drivers_probe can.
TEST(RootTest, AnInertTreeIsDiscoveredAndNeverTakenForAWorkingHost) {
  const TempDir dir;
  const sim::Machine tree = sim::Machine::Create(dir / "tree", SmallPcieHost()).value();
  Daemon daemon({"--root", tree.root()});
  daemon.Start();
  const Client client(daemon.address());
  EXPECT_FALSE(client.Host().simulated());
  EXPECT_OK(client.Allocate("vm", "gpus {count: 3} validate_only: true"));
  EXPECT_THAT(client.Allocate("vm", 1), Fails(Reason::kHardwareFailed, "did not unbind"));
  EXPECT_THAT(client.List(), IsEmpty());
}

TEST(RootTest, FabricManagerIsOffUnlessTheConfigNamesIt) {
  const TempDir dir;
  Daemon daemon({"--root", sim::Machine::Create(dir / "tree", SmallBoard())->root()});
  daemon.Start();
  EXPECT_THAT(Client(daemon.address()).Allocate("vm", 1),
              Fails(Reason::kFabricUnavailable, "turned off under --root"));
}

}  // namespace
}  // namespace gpupart::testing
