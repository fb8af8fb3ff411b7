// The contract of Allocate and Release, through the built daemon's socket.

#include <atomic>
#include <mutex>

#include "gpupart/base/parallel.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

using AllocationTest = DaemonFixture;

class ProfileTest : public DaemonFixture, public ::testing::WithParamInterface<std::string> {};

TEST_P(ProfileTest, EverySizeGoesToAVmAndComesBackClean) {
  Start(GetParam());
  EXPECT_TRUE(client().Host().simulated());
  EXPECT_EQ(client().Host().fabric().experimental(), GetParam() == "hgx-a100");
  for (const int size : {1, 2, 4, 8}) {
    SCOPED_TRACE(size);
    const auto allocation = client().Allocate("vm", size);
    ASSERT_OK(allocation);
    EXPECT_EQ(allocation->state(), v1::ALLOCATION_STATE_READY);
    EXPECT_EQ(allocation->has_partition_id(), GetParam().starts_with("hgx"));
    ASSERT_EQ(GpusOf(*allocation).size(), size);
    EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
    ASSERT_OK(machine().StartVm(absl::StrCat("tenant", size), GpusOf(*allocation)));
    EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
  }
}

INSTANTIATE_TEST_SUITE_P(All, ProfileTest, ::testing::ValuesIn(sim::ProfileNames()));

TEST_F(AllocationTest, PairsFollowModuleIdsRatherThanPciOrder) {
  Start("hgx-h100");
  const auto allocation = client().Allocate("vm", "tenant: 'acme' gpus {partition_id: 3}");
  ASSERT_OK(allocation);
  ASSERT_EQ(GpusOf(*allocation), Pcis("4c 5d"));
  const v1::Device& gpu = allocation->devices(0);
  EXPECT_EQ(gpu.module_id(), 1);
  EXPECT_EQ(gpu.driver(), "vfio-pci");
  EXPECT_EQ(gpu.host_driver(), "nvidia");
  EXPECT_EQ(gpu.reset_method(), "bus");
  EXPECT_THAT(gpu.uuid(), HasSubstr("GPU-"));
  EXPECT_TRUE(gpu.has_iommu_group() && gpu.has_numa_node());
  EXPECT_EQ(allocation->tenant(), "acme");
}

TEST_F(AllocationTest, SmallRequestsPackSoThatLargeOnesStillFit) {
  Start("hgx-h100");
  for (const auto& [id, size] : {std::pair{"a", 1}, {"b", 1}, {"c", 2}}) {
    ASSERT_OK(client().Allocate(id, size));
  }
  std::map<uint32_t, uint32_t> free;
  const v1::Host host = client().Host();
  for (const v1::Capacity& capacity : host.capacity()) free[capacity.gpu_count()] = capacity.free();
  EXPECT_EQ(free, (std::map<uint32_t, uint32_t>{{1, 4}, {2, 2}, {4, 1}, {8, 0}}));
  ASSERT_OK(client().Allocate("d", 4));
  EXPECT_THAT(client().Allocate("e", 1), Fails(Reason::kNoCapacity, "in allocation \"d\""));
}

TEST_F(AllocationTest, PartitionZeroIsARealId) {
  Start(SmallBoard());
  const auto allocation = client().Allocate("vm", "gpus {partition_id: 0}");
  ASSERT_OK(allocation);
  EXPECT_TRUE(allocation->has_partition_id());
  const auto list = client().Ask<v1::ListPartitionsResponse>().value();
  ASSERT_EQ(list.partitions_size(), 7);
  for (const v1::Partition& partition : list.partitions()) {
    EXPECT_EQ(partition.active(), partition.partition_id() == 0);
    EXPECT_FALSE(partition.available());
  }
  EXPECT_EQ(list.partitions(0).allocation_id(), "vm");
  EXPECT_THAT(list.partitions(1).gpu_addresses(), ElementsAre("0000:20:00.0", "0000:40:00.0"));
}

TEST_F(AllocationTest, ARepeatReturnsTheSameAllocationAndTouchesNothing) {
  Start(SmallBoard());
  const auto first = client().Allocate("vm", "gpus {addresses: ['40:00.0', '20:00.0']}");
  ASSERT_OK(first);
  machine().TakeOperations();
  const auto again = client().Allocate(
      "vm", "gpus {count: 2 addresses: ['00000000:20:00.0', 'pci_0000_40_00_0']}");
  ASSERT_OK(again);
  EXPECT_EQ(again->DebugString(), first->DebugString());
  EXPECT_THAT(client().Allocate("vm", 1), Fails(Reason::kAllocationExists, "another id"));
  EXPECT_THAT(machine().TakeOperations(), IsEmpty());
  EXPECT_TRUE(client().Release("vm")->released());
  EXPECT_FALSE(client().Release("vm")->released());
  EXPECT_THAT(client().Get("vm"), Fails(Reason::kAllocationNotFound, "vm"));
}

TEST_F(AllocationTest, ValidateOnlyPlansAndFailsLikeTheRealCall) {
  Start(SmallBoard());
  const auto plan =
      client().Ask<v1::AllocateResponse>("allocation_id: 'vm' gpus {count: 2} validate_only: true");
  ASSERT_OK(plan);
  EXPECT_THAT(plan->explanation(), HasSubstr("Partition 1"));
  EXPECT_EQ(plan->allocation().state(), v1::ALLOCATION_STATE_UNSPECIFIED);
  EXPECT_EQ(client().Allocate("vm", "gpus {count: 3} validate_only: true").status(),
            client().Allocate("vm", 3).status());
  EXPECT_THAT(machine().TakeOperations(), IsEmpty());
  EXPECT_THAT(client().List(), IsEmpty());
  EXPECT_EQ(GpusOf(client().Allocate("vm", 2).value()), GpusOf(plan->allocation()));
}

TEST_F(AllocationTest, BadRequestsAreRefusedWithNoChange) {
  Start("hgx-h100");
  ASSERT_OK(client().Allocate("taken", "gpus {addresses: 'db:00.0'}"));
  machine().TakeOperations();
  const std::string one = "gpus {count: 1}";
  const std::vector<std::tuple<std::string, std::string, Reason, std::string>> cases = {
      {"", one, Reason::kInvalidRequest, "is empty"},
      {std::string(129, 'a'), one, Reason::kInvalidRequest, "1 to 128"},
      {std::string(1 << 20, 'a'), one, Reason::kInvalidRequest, "too long"},
      {"../../etc/passwd", one, Reason::kInvalidRequest, "starting with a letter"},
      {"a/b", one, Reason::kInvalidRequest, "other characters"},
      {"a\\nb", one, Reason::kInvalidRequest, "a\\x0ab"},
      {"x", "tenant: 'a\\nb' " + one, Reason::kInvalidRequest, "control characters"},
      {"x", "tenant: '" + std::string(257, 't') + "' " + one, Reason::kInvalidRequest, "256 bytes"},
      {"x", "", Reason::kInvalidRequest, "asks for nothing"},
      {"x", "gpus {count: 0}", Reason::kInvalidRequest, "at least 1"},
      {"x", "gpus {count: 3}", Reason::kSizeNotOffered, "1, 2, 4, 8"},
      {"x", "gpus {count: 4000000000}", Reason::kSizeNotOffered, "1, 2, 4, 8"},
      {"x", "gpus {count: 8}", Reason::kNoCapacity, "sizes that fit: 1, 2, 4"},
      {"x", "gpus {addresses: 'nonsense'}", Reason::kInvalidRequest, "not a PCI address"},
      {"x", "gpus {addresses: 'ee:00.0'}", Reason::kUnknownDevice, "0000:19:00.0"},
      {"x", "gpus {addresses: '83:00.0'}", Reason::kUnknownDevice, "not a GPU"},
      {"x", "gpus {addresses: ['3b:00.0', '0000:3B:00.0']}", Reason::kInvalidRequest, "twice"},
      {"x", "gpus {count: 2 addresses: '3b:00.0'}", Reason::kInvalidRequest, "count"},
      {"x", "gpus {addresses: ['19:00.0', '4c:00.0']}", Reason::kNotAPartition,
       "4 (0000:19:00.0, 0000:3b:00.0)"},
      {"x", "gpus {addresses: 'db:00.0'}", Reason::kDeviceAllocated, "\"taken\""},
      {"x", "gpus {partition_id: 99}", Reason::kUnknownPartition, "0, 1, 2"},
      {"x", "gpus {partition_id: 1 count: 2}", Reason::kInvalidRequest, "contradict"},
      {"x", "gpus {count: 1 model: 'L40S'}", Reason::kNoMatchingGpu, "H100 SXM5 80GB"},
      {"x", one + " ttl {seconds: -1}", Reason::kInvalidRequest, "ttl"},
      {"x", one + " owner_uid: 4294967295", Reason::kInvalidRequest, "owner_uid"},
      {"x", one + " nics {per_gpu: 9}", Reason::kInvalidRequest, "at most 8"},
      {"x", "mig {}", Reason::kInvalidRequest, "mig.profile is empty"},
      {"x", "mig {profile: '3g.40gb'} nics {per_gpu: 1}", Reason::kInvalidRequest, "whole GPUs"},
      {"x", "vgpu {type: 'a' scheduler {}}", Reason::kInvalidRequest, "no policy"},
      {"x", "vgpu {type: 'a' scheduler {policy: 1 time_slice {seconds: 5}}}",
       Reason::kInvalidRequest, "below 1 s"},
      {"x", "need {}", Reason::kInvalidRequest, "memory_mib"},
  };
  for (const auto& [id, rest, reason, text] : cases) {
    EXPECT_THAT(client().Allocate(id, rest), Fails(reason, text)) << rest;
  }
  EXPECT_THAT(client().Release("../x"), Fails(Reason::kInvalidRequest, "allocation_id"));
  EXPECT_THAT(client().Allocate(std::string(5 << 20, 'a'), one).status().message(),
              HasSubstr("larger than max"));
  EXPECT_THAT(machine().TakeOperations(), IsEmpty());
  EXPECT_EQ(client().List().size(), 1);
  EXPECT_OK(client().Allocate(std::string(128, 'a'),
                              "tenant: '<b>Zoë</b> \\';--' gpus {count: 1 model: 'h100'}"));
}

TEST_F(AllocationTest, GenerationsGuardAReusedIdAgainstLateCalls) {
  Start(SmallBoard());
  ASSERT_OK(client().Release("vm", "generation: 5"));
  daemon_->Kill();
  Restart();
  EXPECT_THAT(client().Allocate("vm", "gpus {count: 1} generation: 5"),
              Fails(Reason::kStaleGeneration, "generation 5"));
  ASSERT_OK(client().Allocate("vm", "gpus {count: 1} generation: 6"));
  EXPECT_FALSE(client().Release("vm", "generation: 5")->released());
  ASSERT_OK(client().Get("vm"));
  EXPECT_TRUE(client().Release("vm")->released());
  EXPECT_THAT(client().Allocate("vm", "gpus {count: 1} generation: 6"),
              Fails(Reason::kStaleGeneration, "generation 6"));
  EXPECT_OK(client().Allocate("vm", 1));
}

TEST_F(AllocationTest, TheGroupNodeGoesToItsOwnerAndIsTakenBack) {
  // The GPU stays on VFIO here, so its node outlives the allocation.
  Start(Edited(SmallPcieHost(), "driver=nvidia", "driver=vfio-pci"),
        R"("vfio": {"idle_gpus_are_free": true})");
  const auto kernel = machine().MakeKernel();
  ASSERT_OK(client().Allocate("vm", "gpus {addresses: '10:00.0'} owner_uid: 1234"));
  EXPECT_EQ(kernel->NodeOwner(VfioGroupNode(1)).value(), 1234);
  ASSERT_OK(kernel->SetNodeOwner(VfioGroupNode(1), 0));
  EXPECT_TRUE(Eventually([&] { return kernel->NodeOwner(VfioGroupNode(1)).value() == 1234; }));
  ASSERT_OK(client().Release("vm"));
  EXPECT_EQ(kernel->NodeOwner(VfioGroupNode(1)).value(), 0);
  EXPECT_EQ(machine().Driver(Pci("10")), "vfio-pci");
}

TEST_F(AllocationTest, AGpuThatAHostProcessHoldsIsPassedOverAndNamed) {
  Start(SmallPcieHost());
  auto holder = machine().OpenOnHost(Pci("10"));
  ASSERT_OK(holder);
  EXPECT_EQ(GpusOf(client().Allocate("vm", 2).value()), Pcis("20 30"));
  const std::string pid = absl::StrCat("pid ", getpid());
  EXPECT_THAT(client().Allocate("other", 1), Fails(Reason::kDeviceHeld, pid));
  EXPECT_THAT(client().Check("holders").detail(), HasSubstr(pid));
  holder->reset();
  EXPECT_OK(client().Allocate("other", 1));
}

TEST_F(AllocationTest, ActivatePartitionTouchesOnlyTheFabric) {
  Start(SmallBoard());
  ASSERT_OK(client().Call("ActivatePartition", "allocation_id: 'p' partition_id: 1"));
  ASSERT_OK(client().Call("ActivatePartition", "allocation_id: 'p' partition_id: 1"));
  EXPECT_THAT(machine().TakeOperations(), ElementsAre(sim::Operation{"activate", "1"}));
  EXPECT_THAT(client().Call("ActivatePartition", "allocation_id: 'q' partition_id: 0"),
              Fails(Reason::kDeviceAllocated, "\"p\""));
  EXPECT_THAT(client().Call("ActivatePartition", "allocation_id: 'q'"),
              Fails(Reason::kInvalidRequest, "partition_id"));
  EXPECT_EQ(GpusOf(client().Allocate("vm", 2).value()), Pcis("10 30"));
  EXPECT_THAT(client().Call("DeactivatePartition", "allocation_id: 'vm'"),
              Fails(Reason::kWrongAllocationKind, "release it"));
  machine().TakeOperations();
  ASSERT_OK(client().Call("DeactivatePartition", "allocation_id: 'p'"));
  EXPECT_THAT(machine().TakeOperations(), ElementsAre(sim::Operation{"deactivate", "1"}));
}

TEST_F(AllocationTest, RenderGuestGivesEachFormatForTheAllocationsOwnDevices) {
  Start(SmallBoard(), R"("guest": {"driver_package": "nvidia-driver-{branch}"})");
  ASSERT_OK(client().Allocate("vm", "gpus {partition_id: 3}"));
  const auto render = [&](const std::string& rest) -> absl::StatusOr<std::string> {
    ASSIGN_OR_RETURN(const auto response,
                     client().Ask<v1::RenderGuestResponse>("allocation_id: 'vm' " + rest));
    return response.content();
  };
  EXPECT_THAT(render("format: GUEST_FORMAT_LIBVIRT").value(),
              HasSubstr("bus='0x20' slot='0x00' function='0x1'"));
  EXPECT_THAT(render("format: GUEST_FORMAT_QEMU").value(), HasSubstr("host=0000:20:00.1"));
  EXPECT_THAT(render("format: GUEST_FORMAT_CLOUD_HYPERVISOR").value(),
              HasSubstr("devices/0000:20:00.0"));
  EXPECT_THAT(render("format: GUEST_FORMAT_NCCL").value(), HasSubstr("0x030200"));
  EXPECT_THAT(render("format: GUEST_FORMAT_CLOUD_INIT").value(), HasSubstr("nvidia-driver-595"));
  EXPECT_THAT(render(""), Fails(Reason::kInvalidRequest, "format"));
  EXPECT_THAT(render("format: GUEST_FORMAT_CDI").value(), HasSubstr("/dev/vfio/vfio"));
  EXPECT_THAT(render("format: GUEST_FORMAT_LIBVIRT domain_xml: '<domain'"),
              Fails(Reason::kInvalidRequest, ""));

  daemon_->Reboot(Edited(SmallBoard(), "module=1", "module=1 serial=00-00-00-00-00-00-00-09"));
  EXPECT_THAT(render("format: GUEST_FORMAT_LIBVIRT"),
              Fails(Reason::kAllocationDegraded, "another part"));
}

TEST_F(AllocationTest, Concurrent32ClientsNeverShareAGpu) {
  Start("hgx-h100");
  std::mutex mutex;
  std::set<PciAddress> in_use;
  std::atomic<int> granted = 0;
  InParallel(32, [&](size_t index) {
    for (size_t round = 0; round < 6; ++round) {
      const std::string id = absl::StrCat("vm", index);
      const auto allocation = client().Allocate(id, 1 << ((index + round) % 3));
      if (!allocation.ok()) {
        EXPECT_THAT(allocation, Fails(Reason::kNoCapacity, ""));
        continue;
      }
      ++granted;
      std::unique_lock lock(mutex);
      for (const PciAddress& gpu : GpusOf(*allocation))
        EXPECT_TRUE(in_use.insert(gpu).second) << gpu;
      lock.unlock();
      EXPECT_OK(machine().StartVm(id, GpusOf(*allocation)));
      lock.lock();
      for (const PciAddress& gpu : GpusOf(*allocation)) in_use.erase(gpu);
      lock.unlock();
      EXPECT_OK(client().Release(id));
    }
  });
  EXPECT_GE(granted, 2);
  EXPECT_EQ(client().CountEvents("FOREIGN_USE"), 0);
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(AllocationTest, ConcurrentRepeatsShareOneAllocation) {
  Start(SmallBoard());
  InParallel(16,
             [&](size_t) { EXPECT_EQ(GpusOf(client().Allocate("vm", 2).value()), Pcis("20 40")); });
  EXPECT_EQ(client().CountEvents("PREPARING"), 1);
}

}  // namespace
}  // namespace gpupart::testing
