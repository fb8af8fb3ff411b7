// Adopting running VMs on a board whose module ids nobody remembers.

#include <filesystem>

#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

class LostState : public DaemonFixture {
 protected:
  void LoseState() {
    ASSERT_EQ(daemon_->Stop(), 0);
    for (const char* suffix : {"", "-wal", "-shm"}) {
      std::filesystem::remove(daemon_->state_dir() + "/state.db" + suffix);
    }
    Restart();
  }

  absl::Status Adopt(const std::vector<PciAddress>& gpus, std::optional<uint32_t> partition,
                     const std::string& id = "vm") const {
    std::string request = "allocation_id: '" + id + "'";
    for (const PciAddress& gpu : gpus) request += " addresses: '" + gpu.ToString() + "'";
    if (partition) absl::StrAppend(&request, " partition_id: ", *partition);
    return client().Call("Adopt", request);
  }
};

class LostStateOn : public LostState, public ::testing::WithParamInterface<const char*> {};

TEST_P(LostStateOn, AVmIsAdoptedWhileItRunsAndItsModulesAreLearntAtTheRelease) {
  Start(GetParam());
  daemon_->SetConfig(R"("vfio": {"warm_pool": true})");
  const v1::Allocation before = client().Allocate("vm", 2).value();
  const std::vector<PciAddress> gpus = GpusOf(before);
  auto vm = machine().StartVm("tenant", gpus).value();
  LoseState();
  ASSERT_OK(client().Allocate("other", 4));

  EXPECT_THAT(Adopt(gpus, std::nullopt), Fails(Reason::kModuleMapUnknown, "--partition"));
  ASSERT_OK(Adopt(gpus, before.partition_id()));
  ASSERT_OK(client().Allocate("third", 2));
  EXPECT_THAT(client().Allocate("more", 8), Fails(Reason::kNoCapacity, "vm"));
  ASSERT_EQ(daemon_->Stop(), 0);
  Restart();
  ASSERT_TRUE(Settles());
  EXPECT_EQ(ConditionsOf(client().Get("vm").value()), "");
  EXPECT_FALSE(client().Host().fabric().module_map_complete());

  vm.clear();
  EXPECT_THAT(client().Release("vm").value().quarantined_devices(), IsEmpty());
  EXPECT_THAT(machine().ActivePartitions(), Not(::testing::Contains(before.partition_id())));
  const v1::Allocation single = client().Allocate("single", 1).value();
  EXPECT_OK(machine().StartVm("next", GpusOf(single)));
  EXPECT_TRUE(client().Host().fabric().module_map_complete());
}

INSTANTIATE_TEST_SUITE_P(All, LostStateOn, ::testing::Values("hgx-h100", "hgx-b200"),
                         [](const auto& each) { return std::string(each.param + 4); });

TEST_F(LostState, TheOperatorsWordIsCheckedAgainstAllThatIsKnown) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("a", "gpus {partition_id: 1}"));
  ASSERT_OK(client().Allocate("b", "gpus {partition_id: 5}"));
  auto vm = machine().StartVm("a", Pcis("20 40")).value();
  LoseState();
  const auto refused = [](const char* why) { return Fails(Reason::kNotAdoptable, why); };
  EXPECT_THAT(Adopt(Pcis("20"), 1), refused("it has 2 GPUs"));
  EXPECT_THAT(Adopt(Pcis("20 40"), 2), refused("0000:30:00.0 is known to be in it"));
  EXPECT_THAT(Adopt(Pcis("20"), 3), refused("not active"));
  EXPECT_THAT(Adopt(Pcis("20 30"), 1), refused("is module 4"));
  EXPECT_THAT(Adopt(Pcis("10 20"), 1), refused("not in the same VM"));
  EXPECT_THAT(Adopt(Pcis("20"), 5), refused("are in the same VM"));
  EXPECT_OK(Adopt(Pcis("20 40"), 1));
  EXPECT_OK(Adopt(Pcis("10"), 5, "b"));
}

TEST_F(LostState, AWrongWordShowsOnceNvmlHasSeenTheGpus) {
  Start(SmallBoard());
  ASSERT_OK(client().Allocate("a", "gpus {partition_id: 1}"));
  ASSERT_OK(client().Allocate("b", "gpus {partition_id: 2}"));
  LoseState();
  ASSERT_OK(Adopt(Pcis("10 30"), 1));
  daemon_->Reboot();
  EXPECT_TRUE(GetsConditions("vm", "PARTITION_CHANGED"));
}

}  // namespace
}  // namespace gpupart::testing
