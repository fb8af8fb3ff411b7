// Parts of GPUs, through the built daemon.

#include <filesystem>

#include "gpupart/base/files.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

class Slices : public DaemonFixture {
 protected:
  absl::StatusOr<v1::Allocation> Mig(const std::string& id, const std::string& profile,
                                     const std::string& rest = "") {
    return client().Allocate(id, absl::StrCat("mig {profile: '", profile, "'} ", rest));
  }
  absl::StatusOr<v1::Allocation> Vgpu(const std::string& id, const std::string& type,
                                      const std::string& scheduler = "") {
    return client().Allocate(id, absl::StrCat("vgpu {type: '", type, "' ", scheduler, "}"));
  }
  absl::StatusOr<v1::RenderGuestResponse> Render(const std::string& id, const std::string& format) {
    return client().Ask<v1::RenderGuestResponse>(
        absl::StrCat("allocation_id: '", id, "' format: GUEST_FORMAT_", format));
  }

  // -1 if it is not offered.
  int Free(const std::string& type) {
    const v1::Host host = client().Host();
    for (const v1::Offer& offer : host.offers()) {
      if (offer.type() == type) return static_cast<int>(offer.free());
    }
    return -1;
  }

  void ExpectCleanEnd() {
    EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
    EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
  }
};

TEST_F(Slices, MigIsOnFromTheFirstSliceToTheLast) {
  Start("hgx-h100");
  EXPECT_EQ(Free("3g.40gb"), 16);
  const v1::Allocation first = Mig("a", "3g.40gb").value();
  const PciAddress gpu = GpusOf(first).at(0);
  EXPECT_EQ(first.kind(), v1::ALLOCATION_KIND_SLICE);
  EXPECT_EQ(first.isolation(), v1::ISOLATION_HARDWARE_SLICE);
  EXPECT_EQ(first.slice().mig_start(), 4);
  EXPECT_THAT(first.slice().isolated(), ::testing::Contains("compute"));
  EXPECT_FALSE(first.has_partition_id());

  const v1::Allocation second = Mig("b", "4g.40gb").value();
  EXPECT_EQ(GpusOf(second), GpusOf(first));
  EXPECT_EQ(Free("3g.40gb"), 14);
  EXPECT_THAT(client().Device(gpu.ToString()).slice_allocation_ids(), ElementsAre("a", "b"));
  EXPECT_THAT(client().Allocate("whole", 8), Fails(Reason::kNoCapacity, "cut into slices"));
  ASSERT_OK(client().Allocate("half", 4));

  const auto container = StartUsing(machine(), second, "b").value();
  EXPECT_THAT(client().Release("b"), Fails(Reason::kDeviceHeld, "pid"));
  ASSERT_OK(client().Release("a"));
  EXPECT_EQ(machine().Slices(gpu).instances.size(), 1);
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
}

TEST_F(Slices, AContainerGetsCdiAndAVmIsPointedToVgpu) {
  Start(TwoGpus(kH100));
  const v1::Allocation slice = Mig("a", "1g.10gb").value();
  const std::string cdi = Render("a", "CDI").value().content();
  EXPECT_THAT(cdi, HasSubstr(slice.slice().mig_uuid()));
  EXPECT_THAT(cdi, HasSubstr("/dev/nvidia-caps/nvidia-cap"));
  EXPECT_THAT(Render("a", "LIBVIRT"), Fails(Reason::kWrongAllocationKind, "MIG-backed vGPU"));
  EXPECT_THAT(Mig("b", "3g.20gb"), Fails(Reason::kTypeNotOffered, "3g.40gb"));
  EXPECT_THAT(Vgpu("b", "H100-20C"), Fails(Reason::kTypeNotOffered, ""));
  ExpectCleanEnd();
}

TEST_F(Slices, TheyComeBackInTheirPlacesAfterAReboot) {
  Start(TwoGpus(absl::StrCat(kH100, "vgpu=mdev-vfs")));
  std::vector<v1::Allocation> before = {Mig("a", "3g.40gb").value(), Mig("b", "2g.20gb").value(),
                                        Vgpu("c", "H100-1-10C").value(),
                                        Vgpu("d", "H100-1-10C").value()};
  EXPECT_NE(GpusOf(before[0]), GpusOf(before[2]));
  daemon_->Reboot();
  ASSERT_TRUE(Settles());
  for (const v1::Allocation& old : before) {
    const v1::Slice now = client().Get(old.allocation_id()).value().slice();
    EXPECT_EQ(now.mig_start(), old.slice().mig_start());
    EXPECT_EQ(now.mdev_uuid(), old.slice().mdev_uuid());
    EXPECT_EQ(now.vf_address(), old.slice().vf_address());
  }
  ExpectCleanEnd();
}

TEST_F(Slices, OneThatSomeoneRemovesIsReportedAndRepaired) {
  Start(TwoGpus(kH100));
  const PciAddress gpu = GpusOf(Mig("a", "3g.40gb").value()).at(0);
  ASSERT_OK(machine().EraseSlices(gpu));
  ASSERT_TRUE(GetsConditions("a", "SLICE_MISSING"));
  ASSERT_OK(client().Call("Repair", "allocation_id: 'a'"));
  EXPECT_EQ(ConditionsOf(client().Get("a").value()), "");
  ExpectCleanEnd();
}

TEST_F(Slices, SomeoneElsesAreNeitherTakenNorDestroyed) {
  Start(TwoGpus(kH100));
  const PciAddress gpu = GpusOf(Mig("a", "1g.10gb").value()).at(0);
  daemon_->Kill();
  for (const char* suffix : {"", "-wal", "-shm"})
    std::filesystem::remove(daemon_->state_dir() + "/state.db" + suffix);
  Restart();
  EXPECT_EQ(client().Device(gpu.ToString()).state(), v1::DEVICE_STATE_FOREIGN);
  EXPECT_THAT(client().Allocate("whole", 2), Fails(Reason::kNoCapacity, "someone else made"));
  EXPECT_NE(GpusOf(Mig("b", "1g.10gb").value()).at(0), gpu);
  EXPECT_EQ(machine().Slices(gpu).instances.size(), 1);

  ASSERT_OK(machine().EraseSlices(gpu));
  EXPECT_TRUE(
      Eventually([&] { return client().Device(gpu.ToString()).state() == v1::DEVICE_STATE_FREE; }));
}

TEST_F(Slices, AnIdleGpuInMigModeIsSlicedFirstAndJoinsNoPartitionAsItIs) {
  Build(SmallBoard("ampere"));
  ASSERT_OK(machine().SetMigMode(Pci("30"), true));
  ASSERT_OK(machine().SetMigMode(Pci("40"), true));
  Restart();
  EXPECT_THAT(client().Call("ActivatePartition", "allocation_id: 'x' partition_id: 0"),
              Fails(Reason::kDeviceUnavailable, "MIG mode"));
  EXPECT_THAT(GpusOf(Mig("a", "1g.10gb").value()),
              ElementsAre(::testing::AnyOf(Pci("30"), Pci("40"))));
  ASSERT_OK(client().Release("a"));
  ASSERT_OK(client().Allocate("whole", 4));
  ExpectCleanEnd();
}

TEST_F(Slices, AnIdleGpuLeavesMigModeForATimeSlicedVgpu) {
  Build(TwoGpus(absl::StrCat(kH100, "vgpu=vendor")), R"("reserved": ["20:00.0"])");
  ASSERT_OK(machine().SetMigMode(Pci("10"), true));
  Restart();
  ASSERT_OK(Vgpu("a", "H100-20C"));
  EXPECT_FALSE(machine().Slices(Pci("10")).mig_mode);
}

class VgpuInterfaces : public Slices, public ::testing::WithParamInterface<std::string> {};

TEST_P(VgpuInterfaces, EqualSizesShareAGpuAndMemoryIsNeverOversubscribed) {
  Start(TwoGpus(absl::StrCat(kL40s, "vgpu=", GetParam())));
  const v1::Allocation first = Vgpu("a", "NVIDIA L40S-24Q").value();
  EXPECT_EQ(first.slice().mdev_uuid().empty(), GetParam() == "vendor");
  EXPECT_EQ(first.slice().vf_address().empty(), GetParam() == "mdev");
  EXPECT_EQ(first.isolation(), v1::ISOLATION_TIME_SHARED);
  EXPECT_THAT(first.slice().shared(), ::testing::Contains("compute"));
  EXPECT_THAT(Render("a", "LIBVIRT").value().content(),
              HasSubstr(GetParam() == "vendor" ? "managed='no'" : first.slice().mdev_uuid()));
  EXPECT_NE(GpusOf(Vgpu("b", "l40s-12q").value()), GpusOf(first));
  const v1::Allocation second = Vgpu("c", "L40S-24Q").value();
  EXPECT_EQ(GpusOf(second), GpusOf(first));
  EXPECT_EQ(second.shared(second.shared_size() - 1).kind(), v1::SHARED_KIND_GPU);
  EXPECT_THAT(Vgpu("d", "L40S-24Q"), Fails(Reason::kNoCapacity, "24576 MiB"));
  EXPECT_THAT(client().Allocate("whole", 1), Fails(Reason::kNoCapacity, "cut into slices"));
  {
    const auto vm = StartUsing(machine(), first, "a").value();
    EXPECT_THAT(client().Release("a"), Fails(Reason::kDeviceHeld, "stop the VM"));
    ASSERT_OK(client().Release("c"));
  }
  ExpectCleanEnd();
  EXPECT_OK(client().Allocate("whole", 2));
}

TEST_P(VgpuInterfaces, ALateReleaseLeavesTheNextOwnersAlone) {
  Start(TwoGpus(absl::StrCat(kL40s, "vgpu=", GetParam())));
  const std::string request = "vgpu {type: 'L40S-12Q'} generation: ";
  const v1::Allocation old = client().Allocate("vm", request + "1").value();
  ASSERT_OK(client().Release("vm", "generation: 1"));
  EXPECT_EQ(Vgpu("next", "L40S-12Q").value().slice().vf_address(), old.slice().vf_address());
  ASSERT_OK(client().Allocate("vm", request + "2"));
  EXPECT_FALSE(client().Release("vm", "generation: 1").value().released());
  EXPECT_EQ(machine().Slices(GpusOf(old).at(0)).vgpus.size(), 2);
  ExpectCleanEnd();
}

INSTANTIATE_TEST_SUITE_P(All, VgpuInterfaces, ::testing::Values("vendor", "mdev", "mdev-vfs"));

TEST_F(Slices, MixedSizesShareAGpuWhereTheConfigAllows) {
  Start(TwoGpus(absl::StrCat(kL40s, "vgpu=vendor")), R"("sharing": {"mixed_vgpu_sizes": true})");
  const v1::Allocation first = Vgpu("a", "L40S-24Q").value();
  EXPECT_EQ(GpusOf(Vgpu("b", "L40S-12Q").value()), GpusOf(first));
  EXPECT_TRUE(machine().Slices(GpusOf(first).at(0)).mixed_sizes);
  ExpectCleanEnd();
}

TEST_F(Slices, OnlyEqualSchedulersShareAGpu) {
  Start(TwoGpus(absl::StrCat(kL40s, "vgpu=vendor")));
  const std::string fixed =
      "scheduler {policy: SCHEDULER_POLICY_FIXED_SHARE time_slice {nanos: 5000000}}";
  const v1::Allocation first = Vgpu("a", "L40S-12Q", fixed).value();
  EXPECT_EQ(machine().Slices(GpusOf(first).at(0)).scheduler, "fixed share, 5000000 ns");
  EXPECT_NE(GpusOf(Vgpu("b", "L40S-12Q").value()), GpusOf(first));
  EXPECT_EQ(GpusOf(Vgpu("c", "L40S-12Q", fixed).value()), GpusOf(first));
  EXPECT_THAT(Vgpu("d", "L40S-12Q", "scheduler {policy: SCHEDULER_POLICY_EQUAL_SHARE}"),
              Fails(Reason::kNoCapacity, "scheduler"));
  ExpectCleanEnd();
}

TEST_F(Slices, TheFabricModeDecidesWhatIsOffered) {
  Start(SmallVgpuBoard());
  EXPECT_EQ(Free("H100-20C"), -1);
  EXPECT_GT(Free("H100-3-40C"), 0);

  Start(SmallVgpuBoard("mode=vgpu"), R"("fabric": {"mode": "vgpu"})");
  EXPECT_EQ(client().Host().fabric().mode(), v1::FABRIC_MODE_VGPU);
  EXPECT_EQ(client().Host().capacity_size(), 0);
  EXPECT_EQ(client().Check("assignable").result(), v1::CHECK_RESULT_PASS);
  EXPECT_THAT(client().Allocate("whole", 1), Fails(Reason::kDeviceNotAssignable, "vGPU mode"));
  EXPECT_EQ(Free("H100-20C"), 4);
  const v1::Allocation vgpu = Vgpu("a", "H100-20C").value();
  EXPECT_THAT(machine().ActivePartitions(), ElementsAre(vgpu.partition_id()));
  ASSERT_OK(machine().SetFabricManager(sim::FabricManagerState::kRunning));
  ASSERT_TRUE(Eventually([&] { return !machine().ActivePartitions().empty(); }));
  ASSERT_OK(StartUsing(machine(), vgpu, "a"));
  ASSERT_TRUE(Settles());
  ExpectCleanEnd();
}

TEST_F(Slices, PlainVfsGoToVfioAndAreResetBetweenTenants) {
  Start(TwoGpus(kInstinct));
  const v1::Allocation keeper = Vgpu("keeper", "VF").value();
  for (const char* tenant : {"a", "b"}) {
    const v1::Allocation vf =
        client().Allocate(tenant, "vgpu {type: 'VF'} owner_uid: 1234").value();
    EXPECT_EQ(GpusOf(vf), GpusOf(keeper));
    EXPECT_EQ(machine().Driver(Pci(vf.slice().vf_address())), "vfio-pci");
    EXPECT_EQ(machine().MakeKernel()->NodeOwner(VfioGroupNode(vf.slice().iommu_group())).value(),
              1234);
    ASSERT_OK(StartUsing(machine(), vf, tenant));
    ASSERT_OK(client().Release(tenant));
  }
  ExpectCleanEnd();
}

TEST_F(Slices, AStuckDriverDoesNotHideTheVmFromARelease) {
  Start(SmallVgpuBoard("mode=vgpu"),
        R"("fabric": {"mode": "vgpu"}, "timeouts": {"nvml_seconds": 3, "device_seconds": 3})");
  const v1::Allocation vgpu = Vgpu("a", "H100-20C").value();
  const auto vm = StartUsing(machine(), vgpu, "a").value();
  Inject("nvml_query", vgpu.slice().gpu_address(), sim::Effect::kHang, -1);
  ASSERT_TRUE(Eventually([&] { return !daemon_->HelpersIdle(); }));
  EXPECT_THAT(client().Release("a"), Fails(Reason::kDeviceHeld, "stop the VM"));
  EXPECT_THAT(machine().ActivePartitions(), ElementsAre(vgpu.partition_id()));
}

TEST_F(Slices, AFailingDriverHidesNoContainerFromAReleaseAndInventsNone) {
  Start(TwoGpus(kH100));
  const v1::Allocation used = Mig("used", "1g.10gb").value();
  ASSERT_EQ(Mig("idle", "1g.10gb").value().slice().gpu_address(), used.slice().gpu_address());
  const auto container = StartUsing(machine(), used, "a").value();
  Inject("nvml_query", used.slice().gpu_address(), sim::Effect::kFail, -1);
  EXPECT_THAT(client().Release("used"), Fails(Reason::kDeviceHeld, "stop the container"));
  EXPECT_OK(client().Release("idle"));
}

TEST_F(Slices, VfsInOneIommuGroupAreRefused) {
  Start(
      "10:00.0 0380 8086:56c0 driver=i915 sriov=2:2 group=1\n10:00.1 0380 8086:56c0 physfn=10:00.0 "
      "group=2\n10:00.2 0380 8086:56c0 physfn=10:00.0 group=2\n");
  EXPECT_THAT(Vgpu("a", "VF"), Fails(Reason::kDeviceNotAssignable, "shares IOMMU group 2"));
  ExpectCleanEnd();
}

TEST_F(Slices, AResetCuresAGpuThatCannotRemoveItsInstance) {
  Start(TwoGpus(kH100));
  const std::string gpu = Mig("a", "1g.10gb").value().slice().gpu_address();
  Inject("gi_destroy", gpu, sim::Effect::kFail, -1, 16);
  EXPECT_EQ(client().Release("a").value().quarantined_devices_size(), 1);
  ASSERT_OK(client().Call("ResetDevice", "address: '" + gpu + "'"));
  ExpectCleanEnd();
}

TEST_F(Slices, AResetThatStoppedEarlyDoesNotStandInTheWayOfTheNext) {
  for (const char* operation : {"persistence", "unbind"}) {
    Start(TwoGpus(kH100));
    const std::string gpu = Mig("a", "1g.10gb").value().slice().gpu_address();
    Inject("gi_destroy", gpu, sim::Effect::kFail, -1, 16);
    EXPECT_EQ(client().Release("a").value().quarantined_devices_size(), 1);
    Inject(operation, gpu, sim::Effect::kFail, 1, EACCES);
    EXPECT_FALSE(client().Call("ResetDevice", "address: '" + gpu + "'").ok());
    EXPECT_EQ(client().Device(gpu).state(), v1::DEVICE_STATE_QUARANTINED);
    ASSERT_OK(client().Call("ResetDevice", "address: '" + gpu + "'")) << operation;
    ExpectCleanEnd();
  }
}

TEST_F(Slices, ANeedGetsTheSmallestThingThatMeetsIt) {
  Start(TwoGpus(absl::StrCat(kH100, "vgpu=vendor")));
  for (const auto& [need, type] :
       {std::pair{"memory_mib: 3000", "H100-4C"},
        {"memory_mib: 3000 isolation: ISOLATION_HARDWARE_SLICE", "H100-1-10C"},
        {"memory_mib: 30000 container: true", "3g.40gb"},
        {"memory_mib: 3000 isolation: ISOLATION_DEDICATED_GPU", ""}}) {
    const absl::StatusOr<v1::Allocation> got =
        client().Allocate("vm", absl::StrCat("need {", need, "}"));
    ASSERT_OK(got);
    EXPECT_EQ(got->slice().type(), type) << need;
    ExpectCleanEnd();
  }
  EXPECT_THAT(client().Allocate("vm", "need {memory_mib: 200000}"),
              Fails(Reason::kTypeNotOffered, "MiB"));
}

TEST_F(Slices, AnAmdGpusMemoryComesFromItsDriver) {
  Build(TwoGpus(kInstinct));
  ASSERT_OK(ReplaceFile(machine().root() + "/sys/bus/pci/devices/0000:20:00.0/mem_info_vram_total",
                        "206158430208\n"));
  Restart();
  EXPECT_EQ(client().Allocate("vm", "need {memory_mib: 9000}").value().slice().memory_mib(), 98304);
}

TEST_F(Slices, ATtlGoesByTheSlicesOwnUse) {
  Start(TwoGpus(kH100));
  const auto container =
      StartUsing(machine(), Mig("used", "1g.10gb", "ttl {seconds: 3600}").value(), "a").value();
  ASSERT_OK(Mig("idle", "1g.10gb", "ttl {nanos: 100000000}"));
  EXPECT_TRUE(Eventually([&] { return !client().Get("idle").ok(); }));
  EXPECT_TRUE(Eventually([&] { return !client().Get("used").value().has_expire_time(); }));
}

TEST_F(Slices, AHostWhoseGpusWereNeverSeenSaysNotNowRatherThanNever) {
  Start(TwoGpus(kH100));
  ASSERT_OK(client().Allocate("whole", 2));
  daemon_->Kill();
  Restart();
  EXPECT_THAT(Mig("a", "1g.10gb"), Fails(Reason::kNoCapacity, "whole"));
  ASSERT_OK(client().Release("whole"));
  EXPECT_OK(Mig("a", "1g.10gb"));
}

}  // namespace
}  // namespace gpupart::testing
