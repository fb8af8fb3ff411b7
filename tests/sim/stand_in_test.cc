#include <absl/strings/str_format.h>

#include <chrono>
#include <csignal>

#include "gpupart/resources/nvidia/nvml_abi.h"
#include "gpupart/resources/nvswitch/nvfm_abi.h"
#include "machine_fixture.h"

namespace gpupart::sim {
namespace {

using State = FabricManagerState;

// In hgx-h100: module 2, alone in partition 8.
constexpr char kQueriedGpu[] = "0000:19:00.0";

class SimFabricManager : public MachineFixture {
 protected:
  SimFabricManager() { EXPECT_EQ(nvfm::fmLibInit(), nvfm::kSuccess); }
  ~SimFabricManager() override { EXPECT_EQ(nvfm::fmLibShutdown(), nvfm::kSuccess); }

  nvfm::Code Connect(const char* address = "127.0.0.1", nvfm::AddressType type = nvfm::kInet,
                     uint32_t version = nvfm::kConnectParamsV2) {
    nvfm::ConnectParams params{.version = version,
                               .address_is_unix_socket = type == nvfm::kUnix ? 1U : 0U,
                               .address_type = type};
    absl::SNPrintF(params.address, sizeof params.address, "%s", address);
    return nvfm::fmConnect(&params, &handle_);
  }
  void Start(const std::string& profile) {
    BootProfile(profile);
    EXPECT_EQ(Connect(), nvfm::kSuccess);
  }
  void Restart(State state) {
    EXPECT_OK(machine_->SetFabricManager(state));
    EXPECT_EQ(Connect(), nvfm::kSuccess);
  }
  nvfm::Code List(uint32_t version = nvfm::kPartitionListVersion) {
    list_->version = version;
    return nvfm::fmGetSupportedFabricPartitions(handle_, list_.get());
  }
  nvfm::Code Activate(uint32_t id) { return nvfm::fmActivateFabricPartition(handle_, id); }
  nvfm::Code Deactivate(uint32_t id) { return nvfm::fmDeactivateFabricPartition(handle_, id); }
  nvfm::Code SetActivated(uint32_t id) {
    nvfm::ActivatedList list{nvfm::kActivatedListVersion, 1, {id}};
    return nvfm::fmSetActivatedFabricPartitions(handle_, &list);
  }

  nvfm::Handle handle_ = nullptr;
  std::unique_ptr<nvfm::PartitionList> list_ = std::make_unique<nvfm::PartitionList>();
};

TEST_F(SimFabricManager, ChecksAndRemembersTheAddress) {
  Start("hgx-h100");
  EXPECT_EQ(Read("/../fm_last_connection"), "v2 inet 127.0.0.1");
  EXPECT_EQ(Connect("3:1447971919", nvfm::kVsock), nvfm::kSuccess);
  EXPECT_EQ(Read("/../fm_last_connection"), "v2 vsock 3:1447971919");
  EXPECT_EQ(Connect("localhost"), nvfm::kBadParameter);
  EXPECT_EQ(Connect("127.0.0.1:70000"), nvfm::kBadParameter);
  EXPECT_EQ(Connect("127.0.0.1", nvfm::kInet, 2), nvfm::kVersionMismatch);

  ASSERT_OK(machine_->Reboot("fabric hopper connect=v1\n19:00.0 0302 10de:2330"));
  EXPECT_EQ(Connect(), nvfm::kVersionMismatch);
  EXPECT_EQ(Connect("/run/fm.sock", nvfm::kUnix, nvfm::kConnectParamsV1), nvfm::kSuccess);
  EXPECT_EQ(Read("/../fm_last_connection"), "v1 unix /run/fm.sock");

  ASSERT_OK(machine_->Reboot("19:00.0 0302 10de:2330"));
  EXPECT_EQ(Connect(), nvfm::kConnectionNotValid);
}

TEST_F(SimFabricManager, AnswersAsHopper) {
  Start("hgx-h100");
  EXPECT_EQ(Activate(3), nvfm::kSuccess);
  EXPECT_EQ(Activate(3), nvfm::kInUse);
  EXPECT_EQ(Activate(1), nvfm::kInUse);
  EXPECT_EQ(Activate(99), nvfm::kBadParameter);
  EXPECT_EQ(Deactivate(4), nvfm::kUninitialized);
  EXPECT_EQ(List(2), nvfm::kVersionMismatch);
  ASSERT_EQ(List(), nvfm::kSuccess);
  EXPECT_EQ(list_->count, 15U);
  const nvfm::PartitionInfo& pair = list_->partitions[3];
  EXPECT_EQ(pair.is_active, 1U);
  EXPECT_EQ(pair.gpus[1].physical_id, 3U);
  EXPECT_STREQ(pair.gpus[1].uuid, "");
  EXPECT_STREQ(pair.gpus[1].pci_bus_id, "");
}

TEST_F(SimFabricManager, AnswersAsBlackwell) {
  Start("hgx-b200");
  EXPECT_EQ(Activate(0), nvfm::kBadParameter);
  EXPECT_EQ(Deactivate(1), nvfm::kPartitionIdNotInUse);
  EXPECT_EQ(Activate(1), nvfm::kSuccess);
  EXPECT_EQ(Activate(1), nvfm::kPartitionIdInUse);
}

TEST_F(SimFabricManager, AmpereNeedsTheHostDriverAndNoLaterReset) {
  Start("hgx-a100");
  ASSERT_EQ(List(), nvfm::kSuccess);
  EXPECT_STREQ(list_->partitions[0].gpus[4].pci_bus_id, "00000000:B3:00.0");
  EXPECT_THAT(list_->partitions[0].gpus[4].uuid, HasSubstr("GPU-"));
  const PciAddress gpu = machine_->PartitionGpus(19).at(0);
  const std::string name = gpu.ToString();
  ToVfio(name);
  EXPECT_EQ(Activate(19), nvfm::kGenericError);
  ToHost(name);
  ASSERT_EQ(Write(Sys(name, "reset"), "1"), 0);
  ASSERT_EQ(Activate(19), nvfm::kSuccess);
  ToVfio(name);
  ASSERT_EQ(Write(Sys(name, "reset_method"), "\n"), 0);
  EXPECT_OK(machine_->StartVm("alice", {gpu}));
  EXPECT_THAT(machine_->Violations(), IsEmpty());

  ASSERT_EQ(Write(Sys(name, "reset_method"), "default"), 0);
  EXPECT_OK(machine_->StartVm("alice", {gpu}));
  ASSERT_EQ(Write(Sys(name, "reset"), "1"), 0);
  EXPECT_OK(machine_->StartVm("alice", {gpu}));
  EXPECT_THAT(machine_->Violations(),
              ElementsAre(HasSubstr("by VFIO"), ::testing::EndsWith("activation and VM start")));
}

TEST_F(SimFabricManager, RestartsInEachState) {
  Start("hgx-h100");
  ASSERT_EQ(Activate(1), nvfm::kSuccess);
  ASSERT_EQ(Activate(2), nvfm::kSuccess);
  ASSERT_OK(machine_->SetFabricManager(State::kStopped));
  EXPECT_EQ(List(), nvfm::kConnectionNotValid);
  EXPECT_EQ(Connect(), nvfm::kConnectionNotValid);
  Restart(State::kStarting);
  EXPECT_EQ(SetActivated(1), nvfm::kNotConfigured);
  Restart(State::kWrongMode);
  EXPECT_EQ(List(), nvfm::kNotSupported);
  Restart(State::kRestartMode);
  EXPECT_EQ(List(), nvfm::kNotConfigured);
  EXPECT_EQ(SetActivated(2), nvfm::kSuccess);
  EXPECT_EQ(List(), nvfm::kSuccess);
  EXPECT_THAT(machine_->ActivePartitions(), ElementsAre(2));
  Restart(State::kRunning);
  EXPECT_THAT(machine_->ActivePartitions(), IsEmpty());

  Restart(State::kRestartMode);
  const std::chrono::nanoseconds long_ago =
      std::chrono::system_clock::now().time_since_epoch() - std::chrono::seconds(61);
  ASSERT_OK(ReplaceFile(machine_->dir() + "/state/fm_started", absl::StrCat(long_ago.count())));
  EXPECT_EQ(Connect(), nvfm::kConnectionNotValid);
}

TEST_F(SimFabricManager, DetectsCuttingOffAVm) {
  Start("hgx-h100");
  ToVfio(kQueriedGpu);
  ASSERT_EQ(Activate(8), nvfm::kSuccess);
  const auto vm = machine_->StartVm("alice", {At(kQueriedGpu)}).value();
  EXPECT_EQ(Deactivate(8), nvfm::kSuccess);
  ASSERT_EQ(Activate(8), nvfm::kSuccess);
  Restart(State::kRestartMode);
  EXPECT_EQ(SetActivated(7), nvfm::kSuccess);
  EXPECT_THAT(machine_->Violations(),
              ElementsAre("deactivation of partition 8 under a running VM",
                          "partition 8 of a running VM was left out of the active set"));
}

TEST_F(SimFabricManager, TakesFaults) {
  Start("hgx-h100");
  ASSERT_OK(machine_->AddFault(
      {.operation = {"activate", "1"}, .effect = Effect::kFailAfter, .code = nvfm::kTimeout}));
  EXPECT_EQ(Activate(1), nvfm::kTimeout);
  ASSERT_OK(machine_->AddFault({.operation = {"activate"}, .effect = Effect::kHang}));
  const pid_t helper = Fork([&] { return Activate(2); });
  ASSERT_TRUE(Reached({"activate", "2"}));
  kill(helper, SIGKILL);
  Reap(helper);
  ASSERT_OK(machine_->ClearFaults());
  EXPECT_THAT(machine_->ActivePartitions(), ElementsAre(1));
}

using SimNvml = MachineFixture;

TEST_F(SimNvml, SeesOnlyLiveGpusOnTheHostDriver) {
  BootProfile("hgx-h100");
  nvml::Device gpu = nullptr;
  EXPECT_EQ(nvml::nvmlDeviceGetHandleByPciBusId_v2(kQueriedGpu, &gpu), nvml::kUninitialized);
  ToVfio("0000:3b:00.0");
  ASSERT_EQ(nvml::nvmlInitWithFlags(nvml::kInitTolerateNoGpus), nvml::kSuccess);
  EXPECT_EQ(nvml::nvmlDeviceGetHandleByPciBusId_v2("0000:3b:00.0", &gpu), nvml::kNotFound);
  ASSERT_EQ(nvml::nvmlDeviceGetHandleByPciBusId_v2("00000000:19:00.0", &gpu), nvml::kSuccess);
  uint32_t number = 0;
  EXPECT_EQ(nvml::nvmlDeviceGetModuleId(gpu, &number), nvml::kSuccess);
  EXPECT_EQ(number, 2U);
  char uuid[nvml::kUuidBufferSize];
  EXPECT_EQ(nvml::nvmlDeviceGetUUID(gpu, uuid, 40), nvml::kInsufficientSize);
  ASSERT_EQ(nvml::nvmlDeviceGetUUID(gpu, uuid, sizeof uuid), nvml::kSuccess);
  EXPECT_THAT(Read("/proc/driver/nvidia/gpus/0000:19:00.0/information"), HasSubstr(uuid));
  EXPECT_EQ(nvml::nvmlDeviceGetPersistenceMode(gpu, &number), nvml::kSuccess);
  EXPECT_EQ(number, 1U);
  EXPECT_EQ(nvml::nvmlDeviceSetPersistenceMode(gpu, 0), nvml::kSuccess);
  EXPECT_TRUE(machine_->PersistenceMode(At(kQueriedGpu))) << "NVML does not reach the daemon";
  ASSERT_OK(machine_->SetPersistenceMode(At(kQueriedGpu), false));
  ASSERT_OK(machine_->SetDeviceDead(At(kQueriedGpu), true));
  EXPECT_EQ(nvml::nvmlDeviceGetModuleId(gpu, &number), nvml::kGpuIsLost);

  EXPECT_EQ(kernel_->FindHolders({{"/dev/nvidia0"}}).size(), 1U);
  EXPECT_EQ(nvml::nvmlShutdown(), nvml::kSuccess);
  EXPECT_THAT(kernel_->FindHolders({{"/dev/nvidia0"}}), IsEmpty());
}

TEST_F(SimNvml, OpensEveryGpuUnlessToldToAttachNone) {
  BootProfile("hgx-h100");
  ASSERT_OK(machine_->SetPersistenceMode(At("0000:db:00.0"), false));
  for (const auto& [flags, gpus] :
       {std::pair{nvml::kInitNoAttach, 0U}, std::pair{nvml::kInitTolerateNoGpus, 8U}}) {
    ASSERT_EQ(nvml::nvmlInitWithFlags(flags), nvml::kSuccess);
    uint32_t count = 99;
    EXPECT_EQ(nvml::nvmlDeviceGetCount_v2(&count), nvml::kSuccess);
    EXPECT_EQ(count, gpus);
    EXPECT_EQ(kernel_->FindHolders({{"/dev/nvidia7"}}).size(), gpus / 8);
    EXPECT_EQ(nvml::nvmlShutdown(), nvml::kSuccess);
  }
}

TEST_F(SimNvml, NeedsAnNvidiaGpu) {
  BootProfile("mi300x");
  EXPECT_EQ(nvml::nvmlInitWithFlags(0), nvml::kDriverNotLoaded);
}

TEST_F(SimNvml, AsksTheRealKernelWhereThereIsNoTree) {
  const char* absent = "fffe:19:00.0";
  const auto machine = Machine::CreateOnRealKernel(
      temp_ / "sim", absl::StrCat("fabric hopper\npartition 1 1\n", absent,
                                  " 0302 10de:2330 driver=nvidia module=1"));
  ASSERT_OK(machine);
  setenv(kMachineVariable, machine->dir().c_str(), 1);
  EXPECT_EQ(machine->root(), "");
  EXPECT_THAT(machine->PartitionGpus(1), ElementsAre(At(absent)));
  ASSERT_EQ(nvml::nvmlInitWithFlags(nvml::kInitTolerateNoGpus), nvml::kSuccess);
  nvml::Device gpu = nullptr;
  EXPECT_EQ(nvml::nvmlDeviceGetHandleByPciBusId_v2(absent, &gpu), nvml::kNotFound);
  EXPECT_EQ(nvml::nvmlShutdown(), nvml::kSuccess);
}

}  // namespace
}  // namespace gpupart::sim
