// NIC ports and their VFs on the simulator, and the simulated subnet manager. The netlink messages
// meet a real kernel in tests/conformance.

#include <linux/if_link.h>

#include <cctype>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <map>
#include <random>
#include <set>

#include "gpupart/resources/nic/nic_ports.h"
#include "gpupart/sim/description.h"
#include "sim/machine_fixture.h"

namespace gpupart::sim {
namespace {

using ::testing::Contains;
using ::testing::Pair;
using ::testing::SizeIs;

constexpr char kHost[] = R"(
10:00.0 0207 15b3:1021 driver=mlx5_core net=ib0 rdma=mlx5_0 sriov=4:2 guid=0x0002c90300000021
20:00.0 0200 15b3:1021 driver=mlx5_core net=eth0 rdma=mlx5_1 sriov=4:2 guid=0x0002c90300000031
30:00.0 0207 15b3:1021 driver=mlx5_core rdma=mlx5_2 sriov=4:1
40:00.0 0200 8086:159b driver=ice net=eth1 sriov=4:1
50:00.0 0207 15b3:1003 driver=mlx4_core net=ib1,ib2 rdma=mlx4_0 sriov=4:1
60:00.0 0207 15b3:1021 driver=mlx5_core net=ib3 rdma=mlx5_3)";
constexpr char kInfiniBand[] = "0000:10:00.0";
constexpr char kEthernet[] = "0000:20:00.0";
constexpr char kNoIpoib[] = "0000:30:00.0";
constexpr char kNoRdma[] = "0000:40:00.0";
constexpr char kTwoPorts[] = "0000:50:00.0";
constexpr char kWhole[] = "0000:60:00.0";
constexpr Guid kGuid = 0x0002c90300000021;

class Ports : public MachineFixture {
 protected:
  void SetUp() override {
    Boot(kHost);
    manager_ = machine_->MakeSubnetManager();
  }

  PciAddress Vf(const std::string& nic, int number = 0) {
    return At(LinkName(machine_->root() + Sys(nic, absl::StrCat("virtfn", number))));
  }
  NicPort Port(const PciAddress& function) {
    return ReadNicPorts(*kernel_, function).value().at(0);
  }
  bool IsConfigured(const NicPort& port, uint16_t vlan = 7) {
    return VfIsConfigured(*kernel_, port, vlan).value();
  }
  void Plant(const std::string& nic, const std::string& file, const std::string& content) {
    temp_.Write("sim/root" + Sys(nic, file), content);
  }
  std::vector<std::string> Differences() {
    std::vector<std::string> lines;
    for (const auto& [address, what] : machine_->DifferencesFromBoot()) {
      lines.push_back(address.ToString() + " " + what);
    }
    return lines;
  }

  std::unique_ptr<SubnetManager> manager_;
};

TEST_F(Ports, ACardShowsItsPortsOnlyOnItsHostDriver) {
  EXPECT_THAT(ReadNicPorts(*kernel_, At(kInfiniBand)).value(),
              ElementsAre(NicPort{At(kInfiniBand), LinkLayer::kInfiniBand, false, kGuid}));
  EXPECT_THAT(ReadNicPorts(*kernel_, At(kEthernet)).value(),
              ElementsAre(NicPort{At(kEthernet), LinkLayer::kEthernet}));
  EXPECT_THAT(ReadNicPorts(*kernel_, At(kNoRdma)).value(), IsEmpty());
  const NicPort before = Port(At(kWhole));
  ToVfio(kWhole);
  EXPECT_THAT(ReadNicPorts(*kernel_, At(kWhole)).value(), IsEmpty());
  ToHost(kWhole);
  EXPECT_EQ(Port(At(kWhole)), before);
}

TEST_F(Ports, EveryPortOfACardIsRead) {
  Plant(kInfiniBand, "infiniband/mlx5_0/ports/2/link_layer", "InfiniBand\n");
  Plant(kInfiniBand, "infiniband/mlx5_0/ports/2/gids/0",
        "fec0:0000:0000:0012:0002:c903:0000:0022\n");
  const std::vector<NicPort> ports = ReadNicPorts(*kernel_, At(kInfiniBand)).value();
  ASSERT_THAT(ports, SizeIs(2));
  EXPECT_EQ(ports[1].guid, kGuid + 1);
}

TEST_F(Ports, AnUnusableGuidIsAnErrorAndNeverAGuess) {
  const std::string gid = "infiniband/mlx5_0/ports/1/gids/0";
  const std::string good = Read(Sys(kInfiniBand, gid));
  for (const char* text : {"", "fe80::2:c903:0:21", "fe80:0000:0000:0000:0000:0000:0000:0000",
                           "fe80:0000:0000:0000:ffff:ffff:ffff:ffff"}) {
    Plant(kInfiniBand, gid, text);
    EXPECT_THAT(ReadNicPorts(*kernel_, At(kInfiniBand)),
                Fails(Reason::kDriverUnavailable, "mlx5_0 of 0000:10:00.0 shows no port GUID"));
  }
  std::mt19937 random(7);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same cases on every run.
  for (int round = 0; round < 500; ++round) {
    std::string text = good;
    const char replacement = static_cast<char>(random());
    text[good.size() / 2 + 1 + random() % (good.size() / 2)] = replacement;
    Plant(kInfiniBand, gid, text);
    const auto ports = ReadNicPorts(*kernel_, At(kInfiniBand));
    if (!ports.ok()) continue;
    EXPECT_TRUE(text == good || isxdigit(static_cast<unsigned char>(replacement)) != 0) << text;
  }
}

TEST_F(Ports, AVfHasTheSameLocalAddressOnAnyDriverAndAfterAReboot) {
  const NicPort infiniband = Port(Vf(kInfiniBand));
  const NicPort ethernet = Port(Vf(kEthernet));
  // Fabrics and stored state hold these, so a new version must come to the same.
  EXPECT_EQ(GuidText(infiniband.guid), "0x2ac87961e68c4c87");
  EXPECT_EQ(MacText(ethernet.mac), "c6:41:7b:be:e7:ae");
  EXPECT_TRUE(infiniband.is_vf && infiniband.link == LinkLayer::kInfiniBand);
  EXPECT_TRUE(ethernet.is_vf && ethernet.link == LinkLayer::kEthernet);
  ToVfio(infiniband.function.ToString());
  EXPECT_EQ(Port(infiniband.function), infiniband);
  ASSERT_OK(machine_->Reboot());
  EXPECT_EQ(Port(infiniband.function), infiniband);
  // As when the card joins a bond.
  Plant(kEthernet, "net/eth0/address", "02:00:00:00:00:09\n");
  EXPECT_EQ(Port(ethernet.function), ethernet);
  EXPECT_EQ(Port(Vf(kNoRdma)).mac >> 40 & 3, 2);
}

TEST_F(Ports, AnInfiniBandVfGetsItsGuidsBeforeItsLinkAndLosesThem) {
  const NicPort port = Port(Vf(kInfiniBand, 1));
  const std::string name = port.function.ToString();
  EXPECT_FALSE(IsConfigured(port));
  ASSERT_OK(ConfigureVf(*kernel_, port, 0));
  EXPECT_TRUE(IsConfigured(port));
  EXPECT_EQ(machine_->VfSettings(port.function),
            (VfConfig{{VfSetting::kNodeGuid, port.guid},
                      {VfSetting::kPortGuid, port.guid},
                      {VfSetting::kLinkState, IFLA_VF_LINK_STATE_AUTO}}));
  EXPECT_THAT(machine_->TakeOperations(),
              ElementsAre(Operation{"vf_guid", name}, Operation{"vf_guid", name},
                          Operation{"vf_state", name}));
  EXPECT_THAT(Differences(), ElementsAre(HasSubstr(name + " node GUID is " + GuidText(port.guid))));
  ASSERT_OK(ClearVf(*kernel_, port));
  EXPECT_EQ(machine_->TakeOperations().at(0).name, "vf_state");
  EXPECT_THAT(Differences(), IsEmpty());
  ASSERT_OK(ClearVf(*kernel_, port));
  ASSERT_OK(ClearVf(*kernel_, Port(Vf(kInfiniBand, 0))));
  EXPECT_THAT(machine_->TakeOperations(), IsEmpty());
}

TEST_F(Ports, AnEthernetVfIsConfinedAndOnlyWhatDriftedIsWrittenAgain) {
  const NicPort port = Port(Vf(kEthernet));
  ASSERT_OK(machine_->SetVfSetting(port.function, VfSetting::kTrust, 1));
  ASSERT_OK(ConfigureVf(*kernel_, port, 7));
  const VfConfig confined = {{VfSetting::kLinkState, IFLA_VF_LINK_STATE_AUTO},
                             {VfSetting::kMac, port.mac},
                             {VfSetting::kVlan, 7},
                             {VfSetting::kSpoofCheck, 1},
                             {VfSetting::kTrust, 0}};
  EXPECT_EQ(machine_->VfSettings(port.function), confined);
  EXPECT_FALSE(IsConfigured(port, 8));
  for (const auto& [setting, value] : VfConfig{{VfSetting::kMac, 0x020000000001},
                                               {VfSetting::kVlan, 0},
                                               {VfSetting::kSpoofCheck, 0},
                                               {VfSetting::kTrust, 1}}) {
    machine_->TakeOperations();
    ASSERT_OK(machine_->SetVfSetting(port.function, setting, value));
    EXPECT_FALSE(IsConfigured(port));
    ASSERT_OK(ConfigureVf(*kernel_, port, 7));
    EXPECT_EQ(machine_->VfSettings(port.function), confined);
    EXPECT_THAT(machine_->TakeOperations(), SizeIs(1));
  }
  ASSERT_OK(ClearVf(*kernel_, port));
  EXPECT_THAT(Differences(), IsEmpty());
  for (const uint16_t vlan : {0, 4095}) {
    EXPECT_THAT(ConfigureVf(*kernel_, port, vlan),
                Fails(Reason::kNetworkNotEnforceable, "from 1 to 4094"));
  }
}

TEST_F(Ports, SettingsOutlastAResetButNotTheVfOrTheBoot) {
  const NicPort port = Port(Vf(kEthernet));
  ASSERT_OK(ConfigureVf(*kernel_, port, 7));
  ToVfio(port.function.ToString());
  ASSERT_EQ(Write(Sys(port.function.ToString(), "reset"), "1"), 0);
  EXPECT_TRUE(IsConfigured(port));
  ASSERT_OK(machine_->Reboot());
  EXPECT_FALSE(IsConfigured(port));
  ASSERT_OK(ConfigureVf(*kernel_, port, 7));
  ASSERT_EQ(Write(Sys(kEthernet, "sriov_numvfs"), "0"), 0);
  EXPECT_OK(ClearVf(*kernel_, port));
  EXPECT_THAT(ConfigureVf(*kernel_, port, 7), Fails(Reason::kDriverUnavailable, "sriov_numvfs"));
  ASSERT_EQ(Write(Sys(kEthernet, "sriov_numvfs"), "2"), 0);
  EXPECT_THAT(Differences(), IsEmpty());
}

TEST_F(Ports, EveryWriteThatFailsOrLiesIsAnErrorAndARetryMendsIt) {
  for (const char* nic : {kInfiniBand, kEthernet}) {
    const NicPort port = Port(Vf(nic));
    const auto act = [&](bool configure) {
      return configure ? ConfigureVf(*kernel_, port, 7) : ClearVf(*kernel_, port);
    };
    for (const bool configure : {true, false}) {
      ASSERT_OK(act(!configure));
      machine_->TakeOperations();
      ASSERT_OK(act(configure));
      const std::vector<Operation> writes = machine_->TakeOperations();
      ASSERT_THAT(writes, SizeIs(3));
      std::map<Operation, int> seen;
      for (const Operation& write : writes) {
        const int skip = seen[write]++;
        for (const Effect effect : {Effect::kFail, Effect::kFailAfter, Effect::kIgnore}) {
          ASSERT_OK(act(!configure));
          ASSERT_OK(machine_->AddFault({write, effect, skip}));
          EXPECT_THAT(act(configure), Fails(Reason::kDriverUnavailable, write.target));
          ASSERT_OK(act(configure));
          EXPECT_EQ(IsConfigured(port), configure);
          EXPECT_EQ(Differences().empty(), !configure);
        }
      }
    }
  }
}

TEST_F(Ports, AHostThatCannotConfineAVfSaysWhatToDoAndChangesNothing) {
  const NicPort port = Port(Vf(kEthernet));
  for (const auto& [mode, remedy] :
       {std::pair(EmbeddedSwitch::kSwitchdev,
                  "devlink dev eswitch set pci/0000:20:00.0 mode legacy"),
        std::pair(EmbeddedSwitch::kNotOwned, "DPU")}) {
    ASSERT_OK(machine_->SetEmbeddedSwitch(At(kEthernet), mode));
    EXPECT_THAT(ConfigureVf(*kernel_, port, 7), Fails(Reason::kNetworkNotEnforceable, remedy));
    EXPECT_THAT(Differences(), IsEmpty());
    EXPECT_OK(ClearVf(*kernel_, port));
  }
  const NicPort infiniband = Port(Vf(kInfiniBand));
  for (const auto& [code, remedy] :
       {std::pair(EOPNOTSUPP, "whole NICs"), std::pair(EMSGSIZE, "fewer VFs")}) {
    ASSERT_OK(machine_->AddFault({.operation = {"vf_guid"}, .code = code}));
    EXPECT_THAT(ConfigureVf(*kernel_, infiniband, 0),
                Fails(Reason::kNetworkNotEnforceable, remedy));
  }
  EXPECT_THAT(ReadNicPorts(*kernel_, Vf(kNoIpoib)),
              Fails(Reason::kNetworkNotEnforceable, "modprobe ib_ipoib"));
  EXPECT_THAT(ReadNicPorts(*kernel_, Vf(kTwoPorts)),
              Fails(Reason::kNetworkNotEnforceable, "has 2 ports"));
  EXPECT_THAT(ConfigureVf(*MakeLinuxKernel(machine_->root()), port, 7),
              Fails(Reason::kNetworkNotEnforceable, "under --root"));
}

TEST_F(Ports, AVfIsNotCalledClearWhileItsCardCannotBeAsked) {
  const NicPort port = Port(Vf(kInfiniBand));
  ASSERT_OK(ConfigureVf(*kernel_, port, 0));
  std::filesystem::remove_all(machine_->root() + Sys(kInfiniBand, "net"));
  EXPECT_THAT(ClearVf(*kernel_, port), Fails(Reason::kNetworkNotEnforceable, "ib_ipoib"));
}

TEST_F(Ports, ChildInterfacesAndRepresentorsAreNotPorts) {
  Plant(kInfiniBand, "net/ib0.8001/ifindex", "9\n");
  Plant(kInfiniBand, "net/ib0.8001/iflink", "4\n");
  Plant(kEthernet, "net/eth0/phys_port_name", "p0\n");
  Plant(kEthernet, "net/a_representor/phys_port_name", "pf0vf0\n");
  EXPECT_OK(ConfigureVf(*kernel_, Port(Vf(kInfiniBand)), 0));
  EXPECT_OK(ConfigureVf(*kernel_, Port(Vf(kEthernet)), 7));
}

TEST_F(Ports, TheRdmaNicsOfEveryProfileHaveDistinctPortsAndWorkingVfs) {
  std::set<uint64_t> addresses;
  for (const std::string& profile : ProfileNames()) {
    SCOPED_TRACE(profile);
    const std::string description = LoadDescription(profile).value();
    machine_ = std::make_unique<Machine>(Machine::Create(temp_ / profile, description).value());
    kernel_ = machine_->MakeKernel();
    const HostDescription host = ParseDescription(description).value();
    int nics = 0;
    for (const FunctionDescription& nic : host.functions) {
      if (nic.rdma_devices.empty() || !nic.sriov) continue;
      ++nics;
      const NicPort card = Port(nic.address);
      EXPECT_TRUE(card.link == LinkLayer::kEthernet || addresses.insert(card.guid).second);
      ASSERT_EQ(Write(Sys(nic.address.ToString(), "sriov_numvfs"), "2"), 0);
      for (const int number : {0, 1}) {
        const NicPort port = Port(Vf(nic.address.ToString(), number));
        EXPECT_EQ(port.link, card.link);
        EXPECT_EQ((port.guid >> 56 | port.mac >> 40) & 3, 2);
        EXPECT_TRUE(addresses.insert(port.guid | port.mac).second);
        EXPECT_OK(ConfigureVf(*kernel_, port, 7));
      }
    }
    EXPECT_GE(nics, 4);
  }
}

using SimulatedSubnet = Ports;

TEST_F(SimulatedSubnet, KeepsMembersAcrossARebootAndTouchesOnlyTheGivenOnes) {
  constexpr Guid kForeign = 0x0002c903000000f1;
  ASSERT_OK(manager_->Join(0x101, {kGuid, kForeign}));
  ASSERT_OK(manager_->Join(0x102, {kGuid}));
  ASSERT_OK(machine_->Reboot());
  EXPECT_THAT(machine_->MakeSubnetManager()->Members({kGuid}).value(),
              ElementsAre(PartitionMember{0x101, kGuid}, PartitionMember{0x102, kGuid}));
  EXPECT_THAT(Differences(), ElementsAre("0000:10:00.0 is in pkey 0x0101 and pkey 0x0102"));
  ASSERT_OK(manager_->Leave(0x101, {kGuid}));
  EXPECT_THAT(machine_->Pkeys(At(kInfiniBand)), ElementsAre(0x102));
  EXPECT_THAT(manager_->Members({kForeign}).value(), SizeIs(1));
  EXPECT_THAT(machine_->TakeOperations(),
              ElementsAre(Operation{"pkey_join", "0x0101"}, Operation{"pkey_join", "0x0102"},
                          Operation{"pkey_leave", "0x0101"}));
  EXPECT_FALSE(manager_->Join(kDefaultPkey, {kGuid}).ok());
}

TEST_F(SimulatedSubnet, AJoinMendsALimitedMember) {
  ASSERT_OK(machine_->SetPkeys(At(kInfiniBand), {0x101}, /*as_joined=*/false));
  EXPECT_THAT(manager_->Members({kGuid}).value(),
              ElementsAre(PartitionMember{0x101, kGuid, false}));
  ASSERT_OK(manager_->Join(0x101, {kGuid}));
  EXPECT_THAT(manager_->Members({kGuid}).value(), ElementsAre(PartitionMember{0x101, kGuid, true}));
  ASSERT_OK(machine_->SetPkeys(At(kInfiniBand), {}));
  EXPECT_THAT(Differences(), IsEmpty());
  EXPECT_THAT(machine_->SetPkeys(At(kEthernet), {1}), Fails(Reason::kInvalidRequest, "no port"));
}

TEST_F(SimulatedSubnet, AMembershipThatOutlivesAVfsGuidStillShows) {
  const NicPort port = Port(Vf(kInfiniBand));
  ASSERT_OK(ConfigureVf(*kernel_, port, 0));
  ASSERT_OK(manager_->Join(0x101, {port.guid}));
  ASSERT_OK(ClearVf(*kernel_, port));
  EXPECT_THAT(Differences(), ElementsAre(port.function.ToString() + " is in pkey 0x0101"));
}

TEST_F(SimulatedSubnet, FailsClosedWhenItIsDownFailsOrLies) {
  const auto unavailable = Fails(Reason::kSubnetManagerUnavailable, "subnet manager");
  for (const Effect effect : {Effect::kFail, Effect::kFailAfter, Effect::kIgnore}) {
    for (const char* name : {"pkey_join", "pkey_leave"}) {
      ASSERT_OK(machine_->AddFault({{name, "0x0101"}, effect}));
    }
    EXPECT_THAT(manager_->Join(0x101, {kGuid}), unavailable);
    EXPECT_EQ(machine_->Pkeys(At(kInfiniBand)).empty(), effect != Effect::kFailAfter);
    ASSERT_OK(manager_->Join(0x101, {kGuid}));
    ASSERT_OK(machine_->AddFault({{"pkey_members"}, effect}));
    EXPECT_THAT(manager_->Members({kGuid}), unavailable);
    EXPECT_THAT(manager_->Leave(0x101, {kGuid}), unavailable);
    ASSERT_OK(manager_->Leave(0x101, {kGuid}));
  }
  ASSERT_OK(machine_->SetSubnetManagerUp(false));
  ASSERT_OK(machine_->Reboot());
  EXPECT_THAT(manager_->Members({}), unavailable);
  EXPECT_THAT(manager_->Security(), unavailable);
  EXPECT_THAT(manager_->Join(0x101, {kGuid}), unavailable);
  ASSERT_OK(machine_->SetSubnetManagerUp(true));
  EXPECT_THAT(manager_->Members({kGuid}).value(), IsEmpty());
}

TEST_F(SimulatedSubnet, AHungJoinTimesOutAndChangesNothing) {
  ASSERT_OK(machine_->AddFault({{"pkey_join"}, Effect::kHang}));
  EXPECT_THAT(manager_->Join(0x101, {kGuid}),
              Fails(Reason::kSubnetManagerUnavailable, "timed out"));
  EXPECT_THAT(Differences(), IsEmpty());
}

TEST_F(SimulatedSubnet, KillsItsCallerBeforeOrAfterAJoin) {
  for (const Effect effect : {Effect::kKillBefore, Effect::kKillAfter}) {
    ASSERT_OK(machine_->AddFault({{"pkey_join"}, effect}));
    EXPECT_EQ(Reap(Fork([&] { return manager_->Join(0x101, {kGuid}).raw_code(); })), 128 + SIGKILL);
    EXPECT_EQ(machine_->Pkeys(At(kInfiniBand)).empty(), effect == Effect::kKillBefore);
  }
}

TEST_F(SimulatedSubnet, ReportsTheSecurityThatItWasGiven) {
  using Keys = std::vector<std::string>;
  const auto reported = [&] {
    const SubnetSecurity security = manager_->Security().value();
    return std::pair(security.default_is_full, security.default_keys);
  };
  EXPECT_THAT(reported(), Pair(false, Keys()));
  ASSERT_OK(machine_->SetSubnetSecurity({true, Keys{"m_key", "sa_key"}}));
  EXPECT_THAT(reported(), Pair(true, Keys{"m_key", "sa_key"}));
  ASSERT_OK(machine_->SetSubnetSecurity({}));
  EXPECT_THAT(reported(), Pair(std::nullopt, std::nullopt));
}

TEST_F(SimulatedSubnet, AVmOnAPortInTwoPartitionsIsAViolation) {
  const NicPort vf = Port(Vf(kInfiniBand));
  ASSERT_OK(ConfigureVf(*kernel_, vf, 0));
  size_t violations = 0;
  for (const PciAddress& nic : {At(kWhole), vf.function}) {
    ToVfio(nic.ToString());
    ASSERT_OK(machine_->SetPkeys(nic, {0x101}));
    ASSERT_OK(machine_->StartVm("alice", {nic}));
    EXPECT_THAT(machine_->Violations(), SizeIs(violations++));
    ASSERT_OK(machine_->SetPkeys(nic, {0x101, 0x102}));
    ASSERT_OK(machine_->StartVm("alice", {nic}));
    EXPECT_THAT(machine_->Violations(),
                Contains(HasSubstr(nic.ToString() + ", which is in pkey 0x0101 and pkey 0x0102")));
  }
}

}  // namespace
}  // namespace gpupart::sim
