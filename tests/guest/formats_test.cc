#include "hosts.h"
#include "support/status_matchers.h"

namespace gpupart::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::IsSupersetOf;
using ::testing::Not;
using ::testing::SizeIs;

// A GPU with audio and a NIC with two ports and VFs on node 8, and a GPU of unknown place.
constexpr char kOddHost[] = R"(node 8 8-15
0000:10:00.0 0604 8086:352a numa=8
  0000:11:00.0 0604 1000:c030 link=16x8
    0000:12:00.0 0604 1000:c030
      0000:13:00.0 0300 10de:26b1 bars=0:16M:32:np,1:64G link=16x16
      0000:13:00.1 0403 10de:22ba
    0000:12:01.0 0604 1000:c030
      0000:14:00.0 0200 15b3:1021 link=32x16 sriov=4:2
      0000:14:00.1 0200 15b3:1021 link=32x16
      0000:14:00.2 0200 15b3:101e physfn=0000:14:00.0
      0000:14:00.3 0200 15b3:101e physfn=0000:14:00.0
10000:00:1c.0 0302 10de:20b0
)";

TEST(QemuTest, KeepsACardInOneSlotAndGivesEverySlotAFunctionZero) {
  const Topology host = SimulatedHost(kOddHost);
  const Guest guest = GuestWith(host, {"14:00.3", "13:00.1", "13:00.0", "14:00.1", "14:00.2"});
  EXPECT_THAT(Lines(RenderQemu(guest).value()),
              IsSupersetOf({
                  "memory-backend-ram,id=gpupart-memory0,size=32768M,host-nodes=8,policy=bind",
                  "pxb-pcie,id=gpupart-expander0,bus=pcie.0,bus_nr=249,numa_node=0",
                  ("vfio-pci,host=0000:13:00.0,id=gpupart-0000-13-00-0,bus=gpupart-down0,addr=00.0,"
                   "multifunction=on"),
                  "vfio-pci,host=0000:13:00.1,id=gpupart-0000-13-00-1,bus=gpupart-down0,addr=00.1",
                  "vfio-pci,host=0000:14:00.1,id=gpupart-0000-14-00-1,bus=gpupart-down1,addr=00.0",
                  "vfio-pci,host=0000:14:00.2,id=gpupart-0000-14-00-2,bus=gpupart-down2,addr=00.0",
                  "vfio-pci,host=0000:14:00.3,id=gpupart-0000-14-00-3,bus=gpupart-down3,addr=00.0",
              }));
}

TEST(QemuTest, AssumesLargeBarsAndNoNodeWhereTheHostIsSilent) {
  const Topology host = SimulatedHost(kOddHost);
  const std::string arguments = RenderQemu(GuestWith(host, {"10000:00:1c.0"})).value();
  EXPECT_THAT(Lines(arguments), Contains("q35-pcihost.pci-hole64-size=1024G"));
  EXPECT_THAT(arguments, Not(HasSubstr("numa")));
  EXPECT_THAT(arguments, Not(HasSubstr("upstream")));
}

TEST(CloudHypervisorTest, GivesEachNodeASegment) {
  const Topology host = SimulatedHost(kOddHost);
  EXPECT_THAT(
      Lines(RenderCloudHypervisor(GuestWith(host, {"13:00.0", "14:00.0"})).value()),
      ElementsAre(
          "--cpus", HasSubstr("boot=8,topology=1:8:1:1,max_phys_bits=41,affinity=[0@[8-15],1@"),
          "--memory", "size=0", "--memory-zone", "id=gpupart-memory0,size=32768M,host_numa_node=8",
          "--numa",
          "guest_numa_id=0,cpus=[0-7],memory_zones=[gpupart-memory0],"
          "pci_segments=[0,1]",
          "--platform", ::testing::StartsWith("num_pci_segments=2,oem_strings=["), "--pci-segment",
          "pci_segment=0,mmio32_aperture_weight=18", "pci_segment=1,mmio32_aperture_weight=2",
          "--device", "path=/sys/bus/pci/devices/0000:13:00.0/,pci_segment=1",
          "path=/sys/bus/pci/devices/0000:14:00.0/,pci_segment=1"));
  const std::string flat = RenderCloudHypervisor(GuestWith(host, {"10000:00:1c.0"})).value();
  EXPECT_THAT(flat, HasSubstr("--memory\nsize=32768M\n--platform\n"));
}

TEST(ArgumentsTest, TenantTextAddsNoArgumentOrOption) {
  const Topology host = SimulatedHost(kOddHost);
  const Guest plain = GuestOf(host, 0, 1);
  Guest hostile = plain;
  hostile.tenant = hostile.allocation_id = kHostileText;
  EXPECT_EQ(RenderCloudHypervisor(hostile), RenderCloudHypervisor(plain));
  std::vector<std::string> arguments = Lines(RenderQemu(hostile).value());
  EXPECT_THAT(arguments.at(1), ::testing::MatchesRegex("guest=gpupart-[A-Za-z0-9_.-]+"));
  arguments.at(1) = "guest=gpupart-job-1";
  EXPECT_EQ(arguments, Lines(RenderQemu(plain).value()));
}

TEST(NcclTest, HasGuestAddressesAndHostLinks) {
  const Topology host = SimulatedHost(kOddHost);
  EXPECT_EQ(RenderNcclTopology(GuestWith(host, {"13:00.0", "13:00.1", "14:00.2", "10000:00:1c.0"}))
                .value(),
            R"(<system version="1">
  <cpu numaid="-1">
    <pci busid="0000:fa:00.0" class="0x030200"/>
  </cpu>
  <cpu numaid="0">
    <pci busid="0000:fc:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="8">
      <pci busid="0000:fe:00.0" class="0x030000" link_speed="16.0 GT/s PCIe" link_width="16"/>
      <pci busid="0000:ff:00.0" class="0x020000" link_speed="32.0 GT/s PCIe" link_width="16"/>
    </pci>
  </cpu>
</system>
)");
}

TEST(NcclTest, FollowsTheDomainsExpanders) {
  const Topology host = SimulatedHost(kOddHost);
  const std::string domain = Domain(
      "", "<controller type='pci' model='pcie-expander-bus'><target busNr='254'/></controller>");
  EXPECT_THAT(Select(RenderNcclTopology(GuestWith(host, {"13:00.0"}), domain).value(), "//@busid"),
              ElementsAre("0000:fb:00.0", "0000:fd:00.0"));
}

TEST(NcclTest, KeepsBothSwitchLevelsOfADgx2) {
  if (!HaveCaptures()) GTEST_SKIP() << "needs the captures folder and python3";
  const Topology host = CapturedHost("nvidiaDGX2.xml");
  const std::string all = RenderNcclTopology(GuestOf(host, 0, 16)).value();
  EXPECT_THAT(Select(all, "/system/cpu/pci"), SizeIs(4));
  EXPECT_THAT(Select(all, "/system/cpu/pci/pci/pci[@class='0x030200']"), SizeIs(16));
  const std::string pair = RenderNcclTopology(GuestOf(host, 0, 2)).value();
  EXPECT_THAT(Select(pair, "/system/cpu/pci/pci"), SizeIs(2));
  EXPECT_THAT(Select(pair, "/system/cpu/pci/pci/pci"), IsEmpty());
}

TEST(GuestTest, RefusesDevicesThatCannotBePassed) {
  const Topology host = SimulatedHost(kOddHost);
  EXPECT_THAT(RenderQemu(GuestWith(host, {})), Fails(Reason::kInvalidRequest, "no PCI function"));
  EXPECT_THAT(RenderLibvirt(GuestWith(host, {"11:00.0"})),
              Fails(Reason::kInvalidRequest, "bridge"));
  EXPECT_THAT(RenderCloudInit(GuestWith(host, {"77:00.0"})),
              Fails(Reason::kUnknownDevice, "0000:77:00.0"));
}

TEST(GuestTest, RefusesMoreCardsThanThereAreBuses) {
  std::vector<PciFunction> functions(250);
  std::vector<std::string> addresses;
  for (size_t bus = 0; bus < functions.size(); ++bus) {
    functions[bus] = {.address = {.bus = static_cast<uint8_t>(bus)}, .class_code = 0x020000};
    addresses.push_back(functions[bus].address.ToString());
  }
  const Topology host(functions, {}, {});
  EXPECT_THAT(RenderQemu(GuestWith(host, addresses)),
              Fails(Reason::kDomainUnsuitable, "need 251 in a row"));
}

}  // namespace
}  // namespace gpupart::testing
