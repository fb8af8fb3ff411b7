// NICs, ACS and what tenants share, through the built daemon.

#include <absl/strings/str_join.h>

#include "support/daemon_fixture.h"

namespace gpupart::testing {
namespace {

constexpr char kOptIn[] = R"("nics": {"direct_translation": true})";

class Nics : public DaemonFixture {
 protected:
  absl::StatusOr<v1::Allocation> Take(const std::string& gpu,
                                      const std::string& rest = "nics {per_gpu: 1}") {
    return client().Allocate("vm" + gpu, absl::StrCat("gpus {addresses: '", gpu, ":00.0'} ", rest));
  }

  // As "13-14:SAME_SWITCH", by bus.
  static std::string Pairs(const absl::StatusOr<v1::Allocation>& allocation) {
    if (!allocation.ok()) return allocation.status().ToString();
    return absl::StrJoin(allocation->nic_pairs(), " ",
                         [](std::string* out, const v1::NicPair& pair) {
                           absl::StrAppend(out, pair.gpu_address().substr(5, 2), "-",
                                           pair.nic_address().substr(5, 2), ":",
                                           v1::Distance_Name(pair.distance()).substr(9));
                         });
  }

  std::string Shared(const std::string& id) {
    return absl::StrJoin(
        client().Get(id).value().shared(), ", ", [](std::string* out, const v1::Shared& shared) {
          absl::StrAppend(out, v1::SharedKind_Name(shared.kind()).substr(12), " ", shared.name(),
                          " ", absl::StrJoin(shared.allocation_ids(), "+"));
        });
  }

  // The switch ports that are not as they booted.
  std::vector<PciAddress> OpenPorts() {
    std::vector<PciAddress> ports;
    for (const auto& [address, what] : machine().DifferencesFromBoot()) {
      if (machine().Driver(address) == "pcieport") ports.push_back(address);
    }
    return ports;
  }
};

TEST_F(Nics, EveryProfileGivesEachGpuANicOnItsSwitch) {
  for (const char* profile : {"hgx-h100", "hgx-b200", "hgx-a100", "mi300x"}) {
    SCOPED_TRACE(profile);
    Start(profile);
    const absl::StatusOr<v1::Allocation> vm =
        client().Allocate("vm", "gpus {count: 8} nics {per_gpu: 1}");
    ASSERT_OK(vm);
    ASSERT_EQ(vm->nic_pairs_size(), 8);
    for (const v1::NicPair& pair : vm->nic_pairs()) {
      EXPECT_LE(pair.distance(), v1::DISTANCE_SAME_SWITCH_TREE);
      EXPECT_EQ(machine().Driver(Pci(pair.nic_address())), "vfio-pci");
      EXPECT_NE(client().Device(pair.nic_address()).reset_method(), "");
    }
    EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
  }
}

TEST_F(Nics, AGpuKeepsItsOwnNicWhoeverComesFirst) {
  Start(SwitchedHost());
  EXPECT_EQ(Pairs(Take("24")), "24-26:SAME_SWITCH");
  EXPECT_THAT(Take("13", "nics {per_gpu: 2}"), Fails(Reason::kNoMatchingNic, "another GPU's own"));
  EXPECT_EQ(Take("13")->devices_size(), 3);
  EXPECT_EQ(client().Device("14:00.1").allocation_id(), "vm13");
}

TEST_F(Nics, WhatTheHostUsesOrReservesIsNeverTaken) {
  Start(Edited(SwitchedHost(), "net=ib1", "net=ib1:up"), R"("reserved": ["18:00.0"])");
  EXPECT_THAT(Take("13"), Fails(Reason::kNoMatchingNic, "0000:14:00.1 carries the host's network"));
  EXPECT_THAT(Take("17"), Fails(Reason::kNoMatchingNic, "0000:18:00.0 is reserved"));
  ASSERT_OK(machine().SetInterfaceAddressed("ib3", true));
  EXPECT_THAT(client().Allocate("two", "gpus {count: 2} nics {per_gpu: 1}"),
              Fails(Reason::kNoCapacity, "the host's network"));
  EXPECT_THAT(Pairs(client().Allocate("one", "gpus {count: 1} nics {per_gpu: 1}")),
              HasSubstr("-26:SAME_SWITCH"));
}

TEST_F(Nics, AFartherNicServesWhenNobodyIsNearerToIt) {
  Start(Edited(SwitchedHost(), "net=ib1", "net=ib1:up") +
        "0000:30:01.0 0604 8086:352a numa=1\n  0000:31:00.0 0207 15b3:1021 driver=mlx5_core\n"
        "0000:40:01.0 0604 8086:352a numa=0\n  0000:41:00.0 0200 14e4:1750 driver=bnxt_en "
        "rdma=bnxt_re0\n"
        "0000:50:01.0 0604 8086:352a numa=0\n  0000:51:00.0 0200 14e4:165f driver=tg3\n");
  EXPECT_EQ(Pairs(Take("13", "nics {per_gpu: 2}")), "13-31:ACROSS_NUMA_NODES 13-41:SAME_NUMA_NODE");
  EXPECT_EQ(client().Device("51").blockers(0).reason(), "NOT_OFFERED");

  // On VFIO it shows no RDMA device.
  daemon_->Kill();
  Restart();
  EXPECT_EQ(client().Device("41").state(), v1::DEVICE_STATE_ALLOCATED);
  ASSERT_OK(client().Release("vm13"));
  EXPECT_EQ(Pairs(Take("13")), "13-41:SAME_NUMA_NODE");
}

TEST_F(Nics, OneInTheGpusOwnGroupCounts) {
  Start(
      "01:00.0 0302 10de:26b9 driver=nvidia group=1\n02:00.0 0207 15b3:1021 driver=mlx5_core "
      "group=1\n"
      "03:00.0 0207 15b3:1021 driver=mlx5_core group=2\n");
  const v1::Allocation vm = Take("01").value();
  EXPECT_EQ(vm.devices_size(), 2);
  EXPECT_THAT(Pairs(vm), ::testing::StartsWith("01-02:"));
}

TEST_F(Nics, VfsAreSpreadOverTheCardsWhichStayOnTheHost) {
  Start(Edited(Edited(SwitchedHost(), "net=ib3", "sriov=4:2"), "net=ib4", "sriov=4:1"),
        R"("nics": {"hand_out": "vfs"})");
  EXPECT_EQ(Pairs(Take("24")), "24-26:SAME_SWITCH");
  EXPECT_EQ(Pairs(Take("23")), "23-25:SAME_SWITCH");
  const v1::Allocation far = Take("13").value();
  EXPECT_EQ(client().Device(far.nic_pairs(0).nic_address()).pci().physical_function(),
            "0000:25:00.0");
  EXPECT_THAT(Shared("vm13"), HasSubstr("NIC 0000:25:00.0 vm23"));
  EXPECT_EQ(machine().Driver(Pci("25")), "mlx5_core");
  EXPECT_THAT(Take("17"), Fails(Reason::kNoCapacity, ""));
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(Nics, AVfGoesToItsVariantDriverOnlyIfTheConfigAsks) {
  for (const auto& [asks, driver] : {std::pair{"false", "vfio-pci"}, {"true", "mlx5_vfio_pci"}}) {
    Start(Edited(SwitchedHost(), "net=ib3", "sriov=4:2 vf_device=101e"),
          absl::StrCat(R"("nics": {"hand_out": "vfs", "variant_drivers": )", asks, "}"));
    EXPECT_EQ(machine().Driver(Pci(Take("23").value().nic_pairs(0).nic_address())), driver);
    EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
  }
}

TEST_F(Nics, ABrokenOneIsQuarantinedAloneUntilItIsReset) {
  Start(SwitchedHost());
  Inject("reset", "25", sim::Effect::kFail, -1);
  EXPECT_THAT(Take("23"), Fails(Reason::kHardwareFailed, "Quarantined: 0000:25:00.0"));
  EXPECT_EQ(client().Host().gpus().free(), 4);
  EXPECT_EQ(Pairs(Take("23")), "23-26:SAME_SWITCH");
  ASSERT_OK(machine().ClearFaults());
  ASSERT_OK(client().Call("ResetDevice", "address: '25:00.0'"));
  ASSERT_OK(client().Call("Cordon", "address: '25:00.0'"));
  EXPECT_THAT(Take("24"), Fails(Reason::kNoCapacity, "cordoned"));
  ASSERT_OK(client().Call("Uncordon", "address: '25:00.0'"));
  EXPECT_EQ(Pairs(Take("24")), "24-25:SAME_SWITCH");
}

TEST_F(Nics, TheyComeBackAfterARebootAndRepairReplacesOneThatDidNot) {
  Start(SwitchedHost(), kOptIn);
  ASSERT_OK(Take("23"));
  daemon_->Reboot();
  ASSERT_TRUE(Settles());
  EXPECT_EQ(machine().Driver(Pci("25")), "vfio-pci");
  EXPECT_EQ(OpenPorts(), Pcis("22:00.0 22:02.0"));

  daemon_->Reboot(
      Edited(SwitchedHost(), "0000:25:00.0 0207 15b3:1021 driver=mlx5_core net=ib3 ats=on", ""));
  ASSERT_TRUE(GetsConditions("vm23", "DEVICE_MISSING"));
  ASSERT_OK(client().Call("Repair", "allocation_id: 'vm23'"));
  EXPECT_EQ(Pairs(client().Get("vm23")), "23-26:SAME_SWITCH");
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(Nics, SomeoneElsesAreForeignUntilAdopted) {
  Build(SwitchedHost());
  BindByHand("23");
  BindByHand("26");
  Restart();
  EXPECT_EQ(client().Device("26").state(), v1::DEVICE_STATE_FOREIGN);
  EXPECT_TRUE(Eventually([&] { return client().CountEvents("FOREIGN_USE") == 2; }));
  EXPECT_THAT(client().Call("Adopt", "allocation_id: 'old' addresses: '26:00.0'"),
              Fails(Reason::kNotAdoptable, "with their GPUs"));
  ASSERT_OK(client().Call("Adopt", "allocation_id: 'old' addresses: ['23:00.0', '26:00.0']"));
  EXPECT_EQ(Pairs(client().Get("old")), "23-26:SAME_SWITCH");
  ASSERT_OK(client().Release("old"));
  EXPECT_EQ(client().Device("26").state(), v1::DEVICE_STATE_FREE);
}

TEST_F(Nics, CheckSaysWhatGpuDirectLacksAndNothingIsSetUnasked) {
  Start(Edited(Edited(SwitchedHost(), "net=ib3 ats=on", ""),
               "0000:22:03.0 0604 1000:c030 acs=5f:1d", "0000:22:03.0 0604 1000:c030 acs=1f:1d"));
  const v1::Check first = client().Check("gpudirect/0000:23:00.0/0000:25:00.0");
  EXPECT_EQ(first.result(), v1::CHECK_RESULT_WARN);
  EXPECT_THAT(first.detail(), HasSubstr("root complex at 0000:22:00.0, 0000:22:02.0"));
  EXPECT_THAT(first.remedy(), HasSubstr("nics.direct_translation"));
  EXPECT_THAT(first.remedy(), HasSubstr("mlxconfig -d 0000:25:00.0 set ATS_ENABLED=true"));
  EXPECT_THAT(client().Check("gpudirect/0000:24:00.0/0000:26:00.0").detail(),
              HasSubstr("no direct translation at 0000:22:03.0"));
  ASSERT_OK(Take("13"));
  EXPECT_THAT(OpenPorts(), IsEmpty());
}

TEST_F(Nics, DirectTranslationIsSetOnThePathAloneAndTheOperatorsStays) {
  Start(Edited(SwitchedHost(), "0000:22:00.0 0604 1000:c030 acs=5f:1d",
               "0000:22:00.0 0604 1000:c030 acs=5f:5d"),
        kOptIn);
  const std::string check = "gpudirect/0000:13:00.0/0000:14:00.0";
  EXPECT_THAT(client().Check(check).detail(), HasSubstr("directly once they are allocated"));
  ASSERT_OK(Take("13"));
  ASSERT_OK(Take("23"));
  EXPECT_EQ(OpenPorts(), Pcis("12:00.0 12:01.0 22:02.0"));
  EXPECT_THAT(client().Check(check).detail(), ::testing::EndsWith("crosses the switch directly"));
  EXPECT_EQ(client().Device("12:01.0").pci().acs().control(), 0x5d);
  EXPECT_THAT(FailuresToCleanUp(client(), machine()), IsEmpty());
}

TEST_F(Nics, APortOnTwoPathsStaysSetUntilTheLastTenantGoes) {
  // Both GPUs are under one inner switch, and both NICs under the other.
  Start(Edited(Edited(Edited(SwitchedHost(),
                             "0000:14:00.0 0207 15b3:1021 driver=mlx5_core net=ib0 ats=on\n        "
                             "  0000:14:00.1 0207 15b3:1021 driver=mlx5_core net=ib1 ats=on",
                             "0000:14:00.0 0302 10de:26b9 driver=nvidia"),
                      "0000:17:00.0 0302 10de:26b9 driver=nvidia",
                      "0000:17:00.0 0207 15b3:1021 driver=mlx5_core"),
               "net=ib2", ""),
        kOptIn);
  EXPECT_EQ(Pairs(Take("13")), "13-17:SAME_SWITCH_TREE");
  EXPECT_EQ(Pairs(Take("14")), "14-18:SAME_SWITCH_TREE");
  EXPECT_EQ(
      Shared("vm13"),
      "SWITCH_UPLINK 0000:0e:00.0 vm14, NUMA_NODE 0 vm14, DIRECT_TRANSLATION 0000:0e:00.0 vm14");
  ASSERT_OK(client().Release("vm13"));
  EXPECT_EQ(OpenPorts(), Pcis("0f:00.0 0f:01.0 12:01.0 16:01.0"));
  ASSERT_OK(client().Release("vm14"));
  EXPECT_THAT(OpenPorts(), IsEmpty());
}

TEST_F(Nics, OnlyOtherTenantsCountAsSharing) {
  Start(SwitchedHost());
  ASSERT_OK(Take("23", "tenant: 'a'"));
  ASSERT_OK(Take("13", "tenant: 'b'"));
  ASSERT_OK(Take("17", "tenant: 'b'"));
  EXPECT_EQ(Shared("vm23") + Shared("vm13"), "");
  ASSERT_OK(Take("24", "tenant: 'b'"));
  EXPECT_EQ(Shared("vm23"), "SWITCH_UPLINK 0000:21:00.0 vm24, NUMA_NODE 1 vm24");
}

TEST_F(Nics, ExclusiveSwitchesAreEmptyAtFirstAndStayEmpty) {
  Start(SwitchedHost());
  ASSERT_OK(Take("13"));
  EXPECT_THAT(Take("17", "exclusive_switches: true"),
              Fails(Reason::kDeviceAllocated, "under one PCIe switch with 0000:13:00.0"));
  EXPECT_EQ(GpusOf(client().Allocate("own", "gpus {count: 1} exclusive_switches: true").value()),
            Pcis("23"));
  daemon_->Reboot();
  ASSERT_TRUE(Settles());
  EXPECT_THAT(Take("24"), Fails(Reason::kDeviceAllocated, "\"own\" has to itself"));
  EXPECT_THAT(Take("17", "nics {per_gpu: 2}"), Fails(Reason::kNoMatchingNic, ""));
  ASSERT_OK(client().Release("own"));
  EXPECT_OK(Take("24"));
}

}  // namespace
}  // namespace gpupart::testing
