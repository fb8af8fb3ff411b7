#include <cerrno>
#include <csignal>
#include <filesystem>

extern "C" {
#include <pci/pci.h>
}

#include "file_locks.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "machine_fixture.h"

namespace gpupart::sim {
namespace {

using ::testing::Field;

constexpr char kBridge[] = "0000:00:01.0";
constexpr char kGpu[] = "0000:01:00.0";
constexpr char kAudio[] = "0000:01:00.1";
constexpr char kLoneGpu[] = "0000:02:00.0";
constexpr char kNic[] = "0000:03:00.0";
constexpr char kVf[] = "0000:03:00.4";
constexpr char kAmdGpu[] = "0000:04:00.0";

class SimKernel : public MachineFixture {
 protected:
  SimKernel() {
    Boot(R"(
00:01.0 0604 8086:1901 group=1 acs=5f:1d
  01:00.0 0300 10de:1e84 group=1 driver=nvidia sriov=2
  01:00.1 0403 10de:10f8 group=1 driver=snd_hda_intel reset=none
00:02.0 0604 8086:1901 numa=1
  02:00.0 0302 10de:2330 group=2 driver=nvidia persistence=on mdev=half:2 bars=2:128G link=32x16
03:00.0 0200 15b3:1021 driver=mlx5_core net=eth0:up rdma=mlx5_0 sriov=4 vf_device=101e ats=on
04:00.0 1200 1002:74a1 driver=amdgpu serial=none sriov=2)");
  }

  pid_t WriteInChild(const std::string& path, const std::string& value) {
    return Fork([&] { return Write(path, value); });
  }
};

TEST_F(SimKernel, ShowsTheTreeAsSysfsDoes) {
  EXPECT_EQ(LinkTarget(machine_->root() + "/sys/bus/pci/devices/" + kLoneGpu),
            "../../../devices/pci0000:00/0000:00:02.0/0000:02:00.0");
  EXPECT_EQ(Read(Sys(kLoneGpu, "class")), "0x030200");
  EXPECT_EQ(Read(Sys(kLoneGpu, "driver_override")), "(null)");
  EXPECT_EQ(Read(Sys(kLoneGpu, "max_link_speed")), "32.0 GT/s PCIe");
  EXPECT_EQ(Read(Sys(kLoneGpu, "modalias")),
            "pci:v000010DEd00002330sv00000000sd00000000bc03sc02i00");
  EXPECT_EQ(Read("/sys/kernel/iommu_groups/1/devices/0000:01:00.1/device"), "0x10f8");
  EXPECT_EQ(Read("/sys/devices/system/node/node1/cpulist"), "0-15");
  EXPECT_THAT(Read("/proc/driver/nvidia/gpus/0000:02:00.0/information"),
              HasSubstr("Device Minor: \t 1\n"));
  EXPECT_EQ(Read(Sys(kNic, "net/eth0/flags")), "0x1003");
  EXPECT_FALSE(Has(Sys(kAudio, "reset")));
  const std::vector<std::pair<const char*, std::string>> offered = {
      {kLoneGpu, "/dev/nvidia1"},
      {kAmdGpu, "/dev/dri/renderD130"},
      {kNic, Sys(kNic, "infiniband/mlx5_0")}};
  for (const auto& [name, path] : offered) {
    const std::string node = absl::StrCat("/dev/vfio/", GroupOf(name));
    EXPECT_TRUE(Has(path) && !Has(node)) << path;
    ToVfio(name);
    EXPECT_TRUE(!Has(path) && Has(node)) << path;
    ToHost(name);
    EXPECT_TRUE(Has(path) && !Has(node)) << path;
  }
}

TEST_F(SimKernel, LibpciReadsConfigurationSpace) {
  const std::unique_ptr<pci_access, decltype(&pci_cleanup)> access(pci_alloc(), pci_cleanup);
  std::string key = "sysfs.path";
  std::string path = machine_->root() + "/sys/bus/pci";
  access->method = PCI_ACCESS_SYS_BUS_PCI;
  pci_set_param(access.get(), key.data(), path.data());
  pci_init(access.get());
  const auto word = [&](const char* name, unsigned id, int offset) {
    const PciAddress at = At(name);
    const std::unique_ptr<pci_dev, decltype(&pci_free_dev)> device(
        pci_get_dev(access.get(), 0, at.bus, at.device, at.function), pci_free_dev);
    const pci_cap* found = pci_find_cap(device.get(), id, PCI_CAP_EXTENDED);
    return found != nullptr ? pci_read_word(device.get(), static_cast<int>(found->addr) + offset)
                            : -1;
  };
  ASSERT_EQ(Write(Sys(kNic, "sriov_numvfs"), "3"), 0);
  EXPECT_EQ(word(kBridge, PCI_EXT_CAP_ID_ACS, 6), 0x1d);
  EXPECT_EQ(word(kNic, PCI_EXT_CAP_ID_ATS, 6), 0x8000);
  EXPECT_EQ(word(kNic, PCI_EXT_CAP_ID_SRIOV, PCI_IOV_TOTALVF), 4);
  EXPECT_EQ(word(kNic, PCI_EXT_CAP_ID_SRIOV, PCI_IOV_NUMVF), 3);
  EXPECT_NE(word(kGpu, PCI_EXT_CAP_ID_DSN, 4), -1);
  EXPECT_EQ(word(kGpu, PCI_EXT_CAP_ID_DSN, 4), word(kAudio, PCI_EXT_CAP_ID_DSN, 4));
  EXPECT_EQ(word(kAmdGpu, PCI_EXT_CAP_ID_DSN, 4), -1);
}

TEST_F(SimKernel, BindsOnlyWhatMatches) {
  EXPECT_EQ(Write(DriverFile("nvidia", "bind"), kGpu), EBUSY);
  EXPECT_EQ(Write(DriverFile("vfio-pci", "unbind"), kGpu), ENODEV);
  EXPECT_EQ(Write(DriverFile("nvidia", "unbind"), "01:00.0"), ENODEV);
  EXPECT_EQ(Write(kProbe, "0000:77:00.0"), ENODEV);
  EXPECT_EQ(Write(Sys(kGpu, "vendor"), "1"), EACCES);
  EXPECT_EQ(Write(Sys(kGpu, "driver/unbind"), kGpu), 0);
  EXPECT_EQ(Write(Sys(kGpu, "driver/unbind"), kGpu), ENOENT);
  EXPECT_EQ(Write(DriverFile("vfio-pci", "bind"), kGpu), ENODEV);
  EXPECT_EQ(Write(Sys(kGpu, "driver_override"), "mlx5_vfio_pci\n"), 0);
  EXPECT_EQ(Write(Sys(kGpu, "driver_override"), ""), 0);
  EXPECT_EQ(Write(kProbe, kGpu), 0);
  EXPECT_EQ(machine_->Driver(At(kGpu)), "");
  EXPECT_EQ(ErrnoOf(kernel_->LoadModule("absent")), ENOENT);
  EXPECT_OK(kernel_->LoadModule("vfio_pci"));
  EXPECT_OK(kernel_->LoadModule("mlx5-vfio-pci"));
  EXPECT_EQ(machine_->Driver(At(kGpu)), "mlx5_vfio_pci");
}

TEST_F(SimKernel, VfioRefusesBridgesAndFunctionsWithVfs) {
  ToVfio(kBridge);
  EXPECT_EQ(Write(DriverFile("vfio-pci", "bind"), kBridge), EINVAL);
  const std::string gpu = "0000:04:00.0";
  ASSERT_EQ(Write(Sys(gpu, "sriov_numvfs"), "1"), 0);
  ToVfio(gpu);
  EXPECT_EQ(Write(DriverFile("vfio-pci", "bind"), gpu), EBUSY);
}

TEST_F(SimKernel, ResetMethodsCanBeReorderedAndEmptied) {
  const std::string methods = Sys(kLoneGpu, "reset_method");
  EXPECT_EQ(Write(methods, "bus flr"), 0);
  EXPECT_EQ(Write(methods, "pm"), EINVAL);
  EXPECT_EQ(Read(methods), "bus flr");
  EXPECT_EQ(Write(Sys(kLoneGpu, "reset"), "0"), EINVAL);
  EXPECT_EQ(Write(methods, "\n"), 0);
  EXPECT_EQ(Write(Sys(kLoneGpu, "reset"), "1"), ENOTTY);
  EXPECT_EQ(Write(methods, "default"), 0);
  EXPECT_EQ(Read(methods), "flr bus");
  EXPECT_EQ(Write(Sys(kLoneGpu, "reset"), "1\n"), 0);
}

TEST_F(SimKernel, ADeadDeviceReadsAsOnesAndDoesNotReset) {
  const std::string alive = Read(Sys(kGpu, "config"));
  ASSERT_OK(machine_->SetDeviceDead(At(kGpu), true));
  EXPECT_EQ(Read(Sys(kGpu, "config")), std::string(4096, '\xff'));
  EXPECT_EQ(Write(Sys(kGpu, "reset"), "1"), ENOTTY);
  ASSERT_OK(machine_->SetDeviceDead(At(kGpu), false));
  EXPECT_EQ(Read(Sys(kGpu, "config")), alive);
}

TEST_F(SimKernel, CreatesAndRemovesVfs) {
  const std::string count = Sys(kNic, "sriov_numvfs");
  EXPECT_EQ(Write(count, "5"), ERANGE);
  EXPECT_EQ(Write(count, "2"), 0);
  EXPECT_EQ(Write(count, "1"), EBUSY);
  EXPECT_EQ(Read(Sys(kNic, "virtfn0/device")), "0x101e");
  EXPECT_EQ(LinkName(machine_->root() + Sys(kVf, "physfn")), kNic);
  EXPECT_EQ(machine_->Driver(At(kVf)), "mlx5_core");
  EXPECT_NE(GroupOf(kVf), GroupOf("0000:03:00.5"));
  ToVfio(kVf);
  const int group = GroupOf(kVf);
  EXPECT_EQ(Write(count, "0"), 0);
  EXPECT_FALSE(Has(Sys(kVf, "")) || Has(absl::StrCat("/dev/vfio/", group)) ||
               Has(absl::StrCat("/sys/kernel/iommu_groups/", group)));
  EXPECT_EQ(Write(Sys(kNic, "sriov_drivers_autoprobe"), "0"), 0);
  EXPECT_EQ(Write(count, "1"), 0);
  EXPECT_EQ(machine_->Driver(At(kVf)), "");
  ToVfio(kNic);
  EXPECT_EQ(Read(count), "0");
  EXPECT_EQ(Write(count, "1"), ENOENT);
}

TEST_F(SimKernel, CreatesAndRemovesMediatedDevices) {
  const std::string type = Sys(kLoneGpu, "mdev_supported_types/half/");
  const std::string stem = "83b8f4f2-509f-382f-3c1e-e6bfe0fa100";
  EXPECT_EQ(Write(type + "create", "../x"), EINVAL);
  EXPECT_EQ(Write(type + "create", stem + "1"), 0);
  EXPECT_EQ(Write(type + "create", stem + "1"), EEXIST);
  EXPECT_EQ(Write(type + "create", stem + "2"), 0);
  EXPECT_EQ(Write(type + "create", stem + "3"), ENOSPC);
  EXPECT_EQ(Write("/sys/bus/mdev/devices/" + stem + "1/remove", "1"), 0);
  EXPECT_EQ(Read(type + "available_instances"), "1");
  ToVfio(kLoneGpu);
  EXPECT_THAT(ListDirectory(machine_->root() + "/sys/bus/mdev/devices"), IsEmpty());
}

TEST_F(SimKernel, AGroupHasOneHolderAndMustBeViable) {
  EXPECT_EQ(ErrnoOf(kernel_->OpenVfioGroup(1).status()), ENOENT);
  ToVfio(kGpu);
  EXPECT_EQ(ErrnoOf(machine_->StartVm("a", {At(kGpu)}).status()), EPERM);
  const UniqueFd group = kernel_->OpenVfioGroup(1).value();
  EXPECT_EQ(ErrnoOf(kernel_->OpenVfioGroup(1).status()), EBUSY);
  EXPECT_EQ(ErrnoOf(machine_->StartVm("a", {At(kGpu)}).status()), EBUSY);
  EXPECT_FALSE(kernel_->IsGroupViable(1, group.get()).value());
  ASSERT_EQ(Write(Sys(kAudio, "driver/unbind"), kAudio), 0);
  EXPECT_TRUE(kernel_->IsGroupViable(1, group.get()).value());
  ASSERT_OK(kernel_->SetNodeOwner(VfioGroupNode(1), 1000));
  EXPECT_EQ(kernel_->NodeOwner(VfioGroupNode(1)).value(), 1000U);

  // Holding the group is not a VM.
  EXPECT_EQ(Write(Sys(kGpu, "reset"), "1"), 0);
  ToVfio(kGpu);
  EXPECT_THAT(machine_->Violations(), IsEmpty());
  EXPECT_EQ(kernel_->NodeOwner(VfioGroupNode(1)).value(), 0U);
  EXPECT_EQ(ErrnoOf(kernel_->IsGroupViable(1, group.get()).status()), ENODEV);
}

TEST_F(SimKernel, NoHostDriverJoinsTheGroupOfAVm) {
  ToVfio(kGpu);
  ASSERT_EQ(Write(Sys(kAudio, "driver/unbind"), kAudio), 0);
  auto vm = machine_->StartVm("a", {At(kGpu)}).value();
  EXPECT_EQ(Write(DriverFile("snd_hda_intel", "bind"), kAudio), EBUSY);
  EXPECT_EQ(Write(kProbe, kAudio), EINVAL);
  vm.clear();
  EXPECT_EQ(Write(DriverFile("snd_hda_intel", "bind"), kAudio), 0);
}

TEST_F(SimKernel, NamesHolders) {
  EXPECT_THAT(kernel_->FindHolders({{"/dev/nvidia0"}, {"/dev/nvidia1"}, {"/dev/nvidia7"}}),
              ElementsAre(Field(&Holder::command, "nvidia-persiste")));
  const UniqueFd first = machine_->OpenOnHost(At(kGpu)).value();
  const UniqueFd second = machine_->OpenOnHost(At(kGpu)).value();
  EXPECT_THAT(kernel_->FindHolders({{"/dev/nvidia0"}}),
              ElementsAre(::testing::FieldsAre(getpid(), "sim_test", "/dev/nvidia0",
                                               Holder::Role::kOther)));
}

TEST_F(SimKernel, UnbindWaitsForPersistenceModeAndPrograms) {
  const pid_t writer = WriteInChild(DriverFile("nvidia", "unbind"), kLoneGpu);
  ASSERT_TRUE(Reached({"unbind", kLoneGpu}));
  EXPECT_FALSE(Has(Sys(kLoneGpu, "driver")));
  UniqueFd program = TryLockFile(machine_->root() + "/dev/nvidia1").value();
  ASSERT_OK(machine_->SetPersistenceMode(At(kLoneGpu), false));
  EXPECT_THAT(kernel_->FindHolders({{"/dev/nvidia1"}}), ElementsAre(Field(&Holder::pid, getpid())));
  EXPECT_EQ(waitpid(writer, nullptr, WNOHANG), 0);
  program.reset();
  EXPECT_EQ(Reap(writer), 0);
  EXPECT_FALSE(Has("/dev/nvidia1"));
}

TEST_F(SimKernel, AHungWriteOutlivesItsCallerAndBlocksTheDevice) {
  ASSERT_OK(machine_->AddFault({.operation = {"unbind", "01:00.0"}, .effect = Effect::kHang}));
  const pid_t helper = Fork([&] {
    const auto lock = TryLockFile(temp_ / "device.lock");
    return Write(DriverFile("nvidia", "unbind"), kGpu);
  });
  ASSERT_TRUE(Reached({"unbind", kGpu}));
  // The helper, and the process that stands for its stuck system call.
  ASSERT_TRUE(Eventually([&] {
    return std::ranges::any_of(
        FindLockers(std::filesystem::canonical(temp_ / "device.lock")),
        [](const Holder& holder) { return holder.command == "sim-stuck-write"; });
  }));
  kill(helper, SIGKILL);
  ASSERT_EQ(Reap(helper), 128 + SIGKILL);
  EXPECT_FALSE(TryLockFile(temp_ / "device.lock").ok());

  const pid_t second = WriteInChild(Sys(kGpu, "driver_override"), "vfio-pci");
  ASSERT_TRUE(Reached({"override", kGpu}));
  EXPECT_EQ(machine_->DriverOverride(At(kGpu)), "");
  EXPECT_EQ(Write(Sys(kLoneGpu, "reset"), "1"), 0);

  ASSERT_OK(machine_->ClearFaults());
  EXPECT_EQ(Reap(second), 0);
  EXPECT_EQ(machine_->Driver(At(kGpu)), "");
  EXPECT_TRUE(Eventually([&] { return TryLockFile(temp_ / "device.lock").ok(); }));
}

TEST_F(SimKernel, ABlockedWriteEndsWithTheMachine) {
  pid_t writer = WriteInChild(DriverFile("nvidia", "unbind"), kLoneGpu);
  ASSERT_TRUE(Reached({"unbind", kLoneGpu}));
  ASSERT_OK(machine_->Reboot());
  EXPECT_EQ(Reap(writer), ENODEV);
  EXPECT_EQ(machine_->Driver(At(kLoneGpu)), "nvidia");

  writer = WriteInChild(DriverFile("nvidia", "unbind"), kLoneGpu);
  ASSERT_TRUE(Reached({"unbind", kLoneGpu}));
  ASSERT_EQ(rename(machine_->dir().c_str(), (temp_ / "gone").c_str()), 0);
  EXPECT_EQ(Reap(writer), ENODEV);
}

TEST_F(SimKernel, FaultsHaveTheirEffects) {
  struct Case {
    Effect effect;
    int result;
    bool changes;
  };
  const std::string path = Sys(kGpu, "driver_override");
  for (const Case& each :
       {Case{Effect::kFail, EIO, false}, Case{Effect::kFailAfter, EIO, true},
        Case{Effect::kIgnore, 0, false}, Case{Effect::kKillBefore, 128 + SIGKILL, false},
        Case{Effect::kKillAfter, 128 + SIGKILL, true}}) {
    ASSERT_EQ(Write(path, "before"), 0);
    const pid_t victim = Fork(pause);
    ASSERT_OK(
        machine_->AddFault({.operation = {"override"}, .effect = each.effect, .victim = victim}));
    EXPECT_EQ(Reap(WriteInChild(path, "after")), each.result);
    EXPECT_EQ(Read(path), each.changes ? "after" : "before");
    kill(victim, SIGTERM);
    EXPECT_EQ(Reap(victim), 128 + (each.result > 128 ? SIGKILL : SIGTERM));
  }
}

TEST_F(SimKernel, FaultsCountMatchingCalls) {
  ASSERT_OK(
      machine_->AddFault({.operation = {"reset", kGpu}, .skip = 1, .times = 2, .code = EAGAIN}));
  ASSERT_OK(machine_->SetLatency("reset", 1));
  std::vector<int> results;
  for (const char* name : {kGpu, kNic, kGpu, kGpu, kGpu})
    results.push_back(Write(Sys(name, "reset"), "1"));
  EXPECT_THAT(results, ElementsAre(0, 0, EAGAIN, EAGAIN, 0));
  EXPECT_EQ(machine_->TakeOperations().size(), 5U);
  EXPECT_THAT(machine_->TakeOperations(), IsEmpty());
  EXPECT_THAT(machine_->AddFault({.operation = {"rest"}}),
              Fails(Reason::kInvalidRequest, "use one of"));
}

}  // namespace
}  // namespace gpupart::sim
