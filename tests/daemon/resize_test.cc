#include <algorithm>
#include <random>

#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

using ::testing::IsSupersetOf;

class ResizeTest : public DaemonFixture {
 protected:
  absl::StatusOr<v1::Allocation> Resize(const std::string& id, int gpus,
                                        const std::string& rest = "") {
    ASSIGN_OR_RETURN(const auto response,
                     client().Ask<v1::ResizeResponse>(absl::StrCat(
                         "allocation_id: '", id, "' gpus {count: ", gpus, "} ", rest)));
    return response.allocation();
  }

  // The dry run must agree.
  void ExpectRefusal(const std::string& id, int gpus, Reason reason, const std::string& text,
                     const std::string& rest = "") {
    machine().TakeOperations();
    EXPECT_THAT(Resize(id, gpus, rest + " validate_only: true"), Fails(reason, text));
    EXPECT_THAT(Resize(id, gpus, rest), Fails(reason, text));
    EXPECT_THAT(machine().TakeOperations(), IsEmpty());
  }
};

TEST_F(ResizeTest, GrowsOntoItsOwnAndFreeGpusAndShrinksBack) {
  Start("hgx-h100");
  const std::string request =
      "tenant: 'acme' gpus {partition_id: 4} labels {key: 'order' value: '17'} owner_uid: 1234";
  const v1::Allocation two = client().Allocate("vm", request).value();
  ASSERT_OK(client().Allocate("other", "gpus {partition_id: 2}"));
  ASSERT_THAT(client().Allocate("new", 4), Fails(Reason::kNoCapacity, ""));

  machine().TakeOperations();
  const v1::Allocation planned = Resize("vm", 4, "validate_only: true").value();
  EXPECT_THAT(machine().TakeOperations(), IsEmpty());
  EXPECT_EQ(client().Host().gpus().free(), 2);
  const v1::Allocation four = Resize("vm", 4).value();
  EXPECT_EQ(GpusOf(four), GpusOf(planned));
  EXPECT_EQ(four.partition_id(), 1);
  EXPECT_EQ(four.labels().at("order"), "17");
  EXPECT_EQ(four.owner_uid(), 1234);
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
  {
    // Neither repeat minds the VM, or touches it.
    const auto vm = StartUsing(machine(), four, "acme").value();
    machine().TakeOperations();
    EXPECT_OK(Resize("vm", 4));
    EXPECT_EQ(GpusOf(client().Allocate("vm", request).value()), GpusOf(four));
    ExpectRefusal("vm", 2, Reason::kDeviceHeld, "stop the VM");
  }
  daemon_->Reboot();
  ASSERT_TRUE(Settles());
  EXPECT_EQ(GpusOf(client().Get("vm").value()), GpusOf(four));

  EXPECT_THAT(GpusOf(four), IsSupersetOf(GpusOf(Resize("vm", 2).value())));
  EXPECT_EQ(client().Host().gpus().free(), 2);
  EXPECT_EQ(client().CountEvents("RESIZED"), 2);
  const auto usage = client().Ask<v1::ListUsageResponse>("tenant: 'acme'").value().records();
  ASSERT_EQ(usage.size(), 3);
  for (int index = 0; index < 3; ++index) {
    EXPECT_EQ(usage[index].gpu_count(), index == 1 ? 4 : 2);
    if (index > 0)
      EXPECT_EQ(usage[index].start_time().DebugString(), usage[index - 1].end_time().DebugString());
  }
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(ResizeTest, RefusesWithNoChange) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("vm", "gpus {partition_id: 3} generation: 5"));
  ASSERT_OK(client().Call("ActivatePartition", "allocation_id: 'bare' partition_id: 2"));
  ExpectRefusal("vm", 4, Reason::kNoCapacity, "bare");
  ExpectRefusal("vm", 3, Reason::kSizeNotOffered, "");
  ExpectRefusal("vm", 0, Reason::kInvalidRequest, "at least 1");
  ExpectRefusal("vm", 2, Reason::kStaleGeneration, "generation 5", "generation: 4");
  ExpectRefusal("none", 2, Reason::kAllocationNotFound, "");
  ExpectRefusal("bare", 1, Reason::kWrongAllocationKind, "");
  ASSERT_OK(client().Call("Cordon", "address: '40:00.0'"));
  ExpectRefusal("vm", 2, Reason::kNoCapacity, "cordoned");
  ASSERT_OK(client().Call("Uncordon", "address: '40:00.0'"));
  ASSERT_OK(Resize("vm", 2, "generation: 5"));
  ASSERT_OK(client().Call("Cordon", "host: true"));
  ExpectRefusal("vm", 4, Reason::kHostCordoned, "");
  EXPECT_OK(Resize("vm", 1));
}

TEST_F(ResizeTest, ANewGpuThatFailsLeavesItReadyOnWhatItHad) {
  Start(SmallBoard());
  const v1::Allocation before = client().Allocate("vm", "gpus {partition_id: 3}").value();
  Inject("reset", "40", sim::Effect::kFail, -1);
  const absl::Status failure = Resize("vm", 2).status();
  EXPECT_THAT(failure, Fails(Reason::kHardwareFailed, "40:00.0"));
  EXPECT_EQ(DetailsOf(failure)["device"], "0000:40:00.0");
  const v1::Allocation after = client().Get("vm").value();
  EXPECT_EQ(after.state(), v1::ALLOCATION_STATE_READY);
  EXPECT_EQ(ConditionsOf(after), "");
  EXPECT_EQ(GpusOf(after), GpusOf(before));
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
  EXPECT_THAT(GpusOf(Resize("vm", 2).value()), ElementsAre(Pci("10"), Pci("30")));
}

TEST_F(ResizeTest, AKeptGpuThatFailsSendsItToAnotherSetNowOrLater) {
  Start(
      SmallBoard(),
      R"("hand_over": {"checks": [{"command": ["/usr/bin/test", "{address}", "!=", "0000:20:00.0"]}]})");
  ASSERT_OK(client().Allocate("vm", "gpus {partition_id: 3}"));
  EXPECT_THAT(GpusOf(Resize("vm", 2).value()), ElementsAre(Pci("10"), Pci("30")));

  Start(SmallBoard());
  ASSERT_OK(client().Allocate("vm", "gpus {partition_id: 3}"));
  ASSERT_OK(client().Allocate("other", "gpus {partition_id: 2}"));
  Inject("reset", "20", sim::Effect::kFail, -1);
  EXPECT_FALSE(Resize("vm", 2).ok());
  EXPECT_THAT(GpusOf(client().Get("vm").value()), ElementsAre(Pci("20")));
  EXPECT_THAT(GpusOf(Resize("vm", 1).value()), ElementsAre(Pci("40")));
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
}

TEST_F(ResizeTest, NobodyTakesItsOldOrNewGpusMeanwhile) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("vm", 2));
  Inject("deactivate", "", sim::Effect::kHang);
  auto resized = InBackground([&] { return Resize("vm", 4); });
  ASSERT_TRUE(Reaches("deactivate"));
  EXPECT_EQ(client().Host().gpus().free(), 0);
  ASSERT_OK(machine().ClearFaults());
  EXPECT_OK(resized.get());
}

TEST_F(ResizeTest, KeepsItsNetworkWithANicForEachGpu) {
  Start(TwoPairs(kIb), R"("network": {"pkeys": {"first": 1, "last": 9}})");
  ASSERT_OK(
      client().Allocate("vm", "gpus {addresses: '20:00.0'} nics {per_gpu: 1} network {pkey: 2}"));
  EXPECT_EQ(Resize("vm", 2)->nic_pairs_size(), 2);
  for (const char* nic : {"11", "21"}) EXPECT_THAT(machine().Pkeys(Pci(nic)), ElementsAre(2));
  const v1::Allocation one = Resize("vm", 1).value();
  EXPECT_EQ(one.network().pkey(), 2);
  EXPECT_EQ(machine().Pkeys(Pci("11")).size() + machine().Pkeys(Pci("21")).size(), 1);
  daemon_->SetConfig(R"("network": {"pkeys": {"first": 5, "last": 9}})");
  daemon_->CommandLine();
  ASSERT_OK(client().Call("ReloadConfig", ""));
  ExpectRefusal("vm", 2, Reason::kNetworkNotAllowed, "takes no more NICs");
  EXPECT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
}

TEST_F(ResizeTest, KeepsItsOwnGpuBeforeACloserSetAndItsNumaNode) {
  Start(SwitchedHost());
  ASSERT_OK(client().Allocate("vm", "gpus {addresses: '13:00.0'}"));
  ASSERT_OK(client().Allocate("other", "gpus {addresses: '17:00.0'}"));
  EXPECT_THAT(GpusOf(Resize("vm", 2).value()), ::testing::Contains(Pci("13")));
  EXPECT_THAT(GpusOf(Resize("vm", 1, "numa_node: 1").value()), Not(ElementsAre(Pci("13"))));
  ExpectRefusal("vm", 3, Reason::kSizeNotOffered, "NUMA node 1");
  EXPECT_OK(Resize("vm", 3, "any_numa_node: true"));
}

TEST_F(ResizeTest, AnUnusedAllocationKeepsItsTtl) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("vm", "gpus {count: 1} ttl {seconds: 3000}"));
  EXPECT_TRUE(Resize("vm", 2)->has_expire_time());
  ASSERT_OK(client().Call("UpdateAllocation", "allocation_id: 'vm' ttl {nanos: 1000000}"));
  EXPECT_TRUE(Eventually([&] { return client().CountEvents("EXPIRED") == 1; }));
}

// Between two resizes another tenant uses whatever is free, so a GPU that skipped its reset shows.
TEST_F(ResizeTest, RandomResizesLeakNothingWithTheWarmPool) {
  Start(SmallBoard(), R"("vfio": {"warm_pool": true})");
  std::mt19937 random(1);
  int resized = 0;
  ASSERT_OK(client().Allocate("vm", 1));
  for (int round = 0; round < 20; ++round) {
    const auto other = client().Allocate("other", 1);
    if (other.ok()) ASSERT_OK(StartUsing(machine(), *other, absl::StrCat("other", round)));
    if (random() % 2 == 0) ASSERT_OK(client().Release("other"));
    const auto result = Resize("vm", 1 << random() % 3);
    if (!result.ok()) ASSERT_THAT(result, Fails(Reason::kNoCapacity, ""));
    resized += result.ok();
    ASSERT_OK(StartUsing(machine(), client().Get("vm").value(), "own"));
    ASSERT_THAT(BrokenInvariants(client(), machine()), IsEmpty());
    ASSERT_OK(client().Release("other"));
  }
  EXPECT_GT(resized, 10);
}

}  // namespace
}  // namespace gpupart::testing
