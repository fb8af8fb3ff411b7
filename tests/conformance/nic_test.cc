#include <linux/if_link.h>

#include <cerrno>

#include "conformance/kernel_fixture.h"
#include "gpupart/resources/nic/nic_ports.h"

namespace gpupart::conformance {
namespace {

using ::gpupart::testing::Fails;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::IsSupersetOf;

constexpr PciAddress kNicPf = lab::kSriovFunction;

class Nic : public KernelFixture {
 protected:
  // In the daemon's order: the VF is on VFIO before it is set up.
  void Make(NicKind kind) {
    ASSERT_OK(bed().MakeNic(kind));
    ASSERT_OK(Set(kNicPf, "sriov_drivers_autoprobe", "0"));
    ASSERT_OK(Set(kNicPf, "sriov_numvfs", "3"));
    const PciAddress vf = PciAddress::Parse(Link(Path(kNicPf, "virtfn1"))).value();
    ASSERT_OK(Rebind(vf, "vfio-pci"));
    const auto ports = ReadNicPorts(kernel(), vf);
    ASSERT_OK(ports);
    port_ = ports->at(0);
  }

  VfConfig Reported(uint32_t vf) { return kernel().ReadVf(kNicInterface, vf).value(); }

  // Checks the read-back against the driver, and that the VFs on both sides stay as they are.
  void ExpectLifeCycle(uint16_t vlan, const VfConfig& configured, const VfConfig& cleared) {
    const VfConfig fresh = Reported(1);
    EXPECT_FALSE(VfIsConfigured(kernel(), port_, vlan).value());
    ASSERT_OK(ConfigureVf(kernel(), port_, vlan));
    EXPECT_TRUE(VfIsConfigured(kernel(), port_, vlan).value());
    EXPECT_THAT(bed().SecondVf(), IsSupersetOf(configured));
    EXPECT_THAT(Reported(1), IsSupersetOf(configured));
    EXPECT_EQ(Reported(0), fresh);
    EXPECT_EQ(Reported(2), fresh);
    ASSERT_OK(ClearVf(kernel(), port_));
    EXPECT_THAT(bed().SecondVf(), IsSupersetOf(cleared));
  }

  NicPort port_;
};

TEST_F(Nic, AnInfiniBandVfGetsItsGuidsAndLosesThem) {
  ASSERT_NO_FATAL_FAILURE(Make(NicKind::kInfiniBand));
  EXPECT_THAT(ReadNicPorts(kernel(), kNicPf).value(),
              ElementsAre(NicPort{kNicPf, LinkLayer::kInfiniBand, false, kNicGuid}));
  ASSERT_OK(kernel().SetVf(kNicInterface, 1, VfSetting::kNodeGuid, 5));
  EXPECT_EQ(bed().SecondVf().at(VfSetting::kNodeGuid), 5);
  EXPECT_EQ(Reported(1).at(VfSetting::kNodeGuid), 5);
  ASSERT_OK(kernel().SetVf(kNicInterface, 1, VfSetting::kNodeGuid, 0));
  EXPECT_THAT(kernel().SetVf(kNicInterface, 1, VfSetting::kVlan, 7), HasErrno(EOPNOTSUPP));
  ExpectLifeCycle(0,
                  {{VfSetting::kNodeGuid, port_.guid},
                   {VfSetting::kPortGuid, port_.guid},
                   {VfSetting::kLinkState, IFLA_VF_LINK_STATE_AUTO}},
                  {{VfSetting::kNodeGuid, ~Guid{0}},
                   {VfSetting::kPortGuid, ~Guid{0}},
                   {VfSetting::kLinkState, IFLA_VF_LINK_STATE_DISABLE}});
}

TEST_F(Nic, AnEthernetVfIsConfinedAndFreed) {
  ASSERT_NO_FATAL_FAILURE(Make(NicKind::kLegacy));
  EXPECT_THAT(ReadNicPorts(kernel(), kNicPf).value(),
              ElementsAre(NicPort{kNicPf, LinkLayer::kEthernet}));
  for (const uint32_t vf : {0, 1, 2}) {
    ASSERT_OK(kernel().SetVf(kNicInterface, vf, VfSetting::kTrust, 1));
  }
  EXPECT_EQ(bed().SecondVf().at(VfSetting::kTrust), 1);
  ExpectLifeCycle(4094,
                  {{VfSetting::kMac, port_.mac},
                   {VfSetting::kVlan, 4094},
                   {VfSetting::kSpoofCheck, 1},
                   {VfSetting::kTrust, 0}},
                  {{VfSetting::kMac, 0}, {VfSetting::kVlan, 0}, {VfSetting::kSpoofCheck, 0}});
}

TEST_F(Nic, ARefusalKeepsItsErrno) {
  ASSERT_NO_FATAL_FAILURE(Make(NicKind::kLegacy));
  EXPECT_THAT(kernel().ReadVf("absent0", 0), HasErrno(ENODEV));
  EXPECT_THAT(kernel().SetVf("absent0", 0, VfSetting::kVlan, 7), HasErrno(ENODEV));
  EXPECT_THAT(Reported(3), IsEmpty());
  EXPECT_THAT(kernel().SetVf(kNicInterface, 3, VfSetting::kVlan, 7), HasErrno(EINVAL));
  EXPECT_THAT(kernel().SetVf(kNicInterface, 1, VfSetting::kMac, 0x010000000000), HasErrno(EINVAL));
  EXPECT_THAT(kernel().SetVf(kNicInterface, 1, VfSetting::kPortGuid, 5), HasErrno(EOPNOTSUPP));
  ASSERT_OK(bed().MakeNic(NicKind::kSwitchdev));
  EXPECT_THAT(ConfigureVf(kernel(), port_, 7), Fails(Reason::kNetworkNotEnforceable, "switchdev"));
  EXPECT_OK(ClearVf(kernel(), port_));
  ASSERT_OK(bed().MakeNic(NicKind::kNotOwned));
  EXPECT_THAT(ConfigureVf(kernel(), port_, 7), Fails(Reason::kNetworkNotEnforceable, "DPU"));
}

}  // namespace
}  // namespace gpupart::conformance
