// The sizes and options that a caller gives for a VM.

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "gpupart/guest/domain_use.h"
#include "gpupart/guest/guest.h"
#include "gpupart/guest/placement.h"
#include "hosts.h"
#include "support/status_matchers.h"

namespace gpupart::testing {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::IsSupersetOf;
using ::testing::Not;
using ::testing::SizeIs;

constexpr uint64_t kOneGib = uint64_t{1} << 30;

class ShapeTest : public ::testing::Test {
 protected:
  std::vector<std::string> Qemu() const { return Lines(RenderQemu(guest_).value()); }
  std::vector<std::string> CloudHypervisor() const {
    return Lines(RenderCloudHypervisor(guest_).value());
  }

  const Topology host_ = SimulatedHost("hgx-h100");
  Guest guest_ = GuestOf(host_, 0, 8);
};

TEST_F(ShapeTest, EveryFormatHasTheCallersSizeTopologyAndPages) {
  guest_.shape = {.vcpus = 192, .threads = 2, .memory = 1801 * kOneGib, .huge_page = kOneGib};
  EXPECT_THAT(
      Qemu(),
      IsSupersetOf(
          {"192,sockets=2,cores=48,threads=2", "1844224M",
           ("memory-backend-memfd,id=gpupart-memory1,size=922624M,hugetlb=on,hugetlbsize=1024M,"
            "prealloc=on,host-nodes=1,policy=bind"),
           "node,nodeid=1,cpus=96-191,memdev=gpupart-memory1", "q35,accel=kvm"}));
  EXPECT_THAT(CloudHypervisor(), Contains(HasSubstr("boot=192,topology=2:48:1:2,")));
  EXPECT_THAT(
      CloudHypervisor(),
      Contains(
          "id=gpupart-memory0,size=921600M,hugepages=on,hugepage_size=1024M,host_numa_node=0"));
  const std::string xml = RenderLibvirt(guest_).value();
  EXPECT_THAT(Select(xml, "//topology/@*"), ElementsAre("2", "48", "2"));
  EXPECT_THAT(Select(xml, "//cell/@cpus | //page/@size"), ElementsAre("1024", "0-95", "96-191"));
}

TEST_F(ShapeTest, VcpusBeyondTheApicsReachGetAnIommu) {
  for (const auto& [vcpus, needed] : {std::pair(252, false), {256, true}, {264, true}}) {
    guest_.shape = {.vcpus = vcpus, .threads = 2};
    EXPECT_EQ(
        RenderQemu(guest_).value().find("intel-iommu,intremap=on,eim=on") != std::string::npos,
        needed)
        << vcpus;
    EXPECT_THAT(Select(RenderLibvirt(guest_).value(), "//iommu | //ioapic"),
                SizeIs(needed ? 2 : 0));
  }
}

TEST_F(ShapeTest, OneSocketOrOnePageMakesOneCellOnBothNodes) {
  for (const VmShape& shape :
       {VmShape{.sockets = 1}, VmShape{.memory = kOneGib, .huge_page = kOneGib}}) {
    guest_.shape = shape;
    EXPECT_THAT(Qemu(), Contains(EndsWith("host-nodes=0,host-nodes=1,policy=bind")).Times(1));
    EXPECT_THAT(Qemu(), Contains(EndsWith("numa_node=0")).Times(2));
    EXPECT_EQ(RenderNcclTopology(guest_),
              RenderNcclTopology(guest_, RenderLibvirt(guest_).value()));
  }
}

TEST_F(ShapeTest, RefusesWhatNoVmCanHave) {
  guest_.shape = {.vcpus = 10, .sockets = 2, .threads = 2};
  EXPECT_THAT(RenderQemu(guest_), Fails(Reason::kInvalidRequest, "a multiple of 4"));
  guest_.shape = {.memory = kOneGib * 3 / 2, .huge_page = kOneGib};
  EXPECT_THAT(RenderLibvirt(guest_), Fails(Reason::kInvalidRequest, "a multiple of 1024 MiB"));
}

TEST_F(ShapeTest, TheDevicesAloneGoToTheCallersOwnNodes) {
  guest_.shape = {.devices_only = true};
  for (const char* flag : {"-machine", "-cpu", "-smp", "-m", "-numa", "-object"}) {
    EXPECT_THAT(Qemu(), Not(Contains(flag)));
  }
  EXPECT_THAT(Qemu(), Each(Not(HasSubstr("numa_node"))));
  EXPECT_THAT(CloudHypervisor(), Contains(::testing::StartsWith("--")).Times(3));
  EXPECT_THAT(CloudHypervisor(), Contains(EndsWith("/,pci_segment=2")).Times(8));
  guest_.shape.host_nodes = {1, 0};
  EXPECT_THAT(Qemu(), Contains("pxb-pcie,id=gpupart-expander0,bus=pcie.0,bus_nr=222,numa_node=1"));
  EXPECT_THAT(Select(RenderNcclTopology(guest_).value(), "//@numaid"), ElementsAre("1", "0"));
}

TEST_F(ShapeTest, NamesEachNodeThatHasTooFewHugePages) {
  guest_.shape = {.memory = 64 * kOneGib, .huge_page = kOneGib};
  FreeHugePages free{.counts = {{{0, kOneGib}, 100}, {{1, kOneGib}, 31}, {{1, 2 << 20}, 9999}}};
  const auto needs = HugePagesFor(guest_).value();
  EXPECT_THAT(
      FindLackOfHugePages(needs, free),
      ElementsAre(HasSubstr("needs 32 huge pages of 1024 MiB on host node 1, where 31 are free")));
  EXPECT_EQ(
      FindLackOfHugePages(ReadDomainUse(RenderLibvirt(guest_).value())->placement.huge_pages, free),
      FindLackOfHugePages(needs, free));
  ++free.counts[{1, kOneGib}];
  EXPECT_THAT(FindLackOfHugePages(needs, free), IsEmpty());
}

// Cloud Hypervisor gives each unit of weight 640 MiB divided by the sum of the weights.
TEST(SegmentTest, AWholeA100BoardFitsBelow4Gib) {
  const Topology host = SimulatedHost("hgx-a100");
  Guest guest = GuestOf(host, 0, 8);
  for (const PciAddress& each : host.AddressesOf(DeviceKind::kNvSwitch))
    guest.functions.push_back(each);
  std::map<int, uint64_t> weights;
  std::map<int, uint64_t> needed;
  uint64_t total = 0;
  for (const std::string& line : Lines(RenderCloudHypervisor(guest).value())) {
    const std::vector<std::string> words = absl::StrSplit(line, absl::ByAnyChar("=,/"));
    if (words[0] == "pci_segment") total += weights[std::stoi(words[1])] = std::stoi(words[3]);
    if (words[0] != "path") continue;
    for (const Bar& bar : host.At(PciAddress::Parse(words[6]).value()).bars) {
      if (!bar.is_64_bit) needed[std::stoi(words.back())] += bar.size;
    }
  }
  ASSERT_THAT(needed, Contains(::testing::Pair(::testing::_, 256 << 20)));
  for (const auto& [segment, bytes] : needed)
    EXPECT_GE((640 << 20) / total * weights[segment], bytes);
  EXPECT_GE(weights[0], 1);
}

TEST(SegmentTest, RefusesMore32BitBarsThanThereIsRoomFor) {
  const Topology host = SimulatedHost("0000:10:00.0 0302 10de:20b0 bars=0:512M:32:np\n");
  EXPECT_THAT(RenderCloudHypervisor(GuestOf(host, 0, 1)),
              Fails(Reason::kDomainUnsuitable, "32-bit BARs need"));
}

TEST(CliqueTest, GpusUnderOneSwitchShareANumberOnRequest) {
  const Topology host = SimulatedHost("pcie-l40s");
  Guest guest = GuestOf(host, 0, 4);
  EXPECT_THAT(RenderQemu(guest).value(), Not(HasSubstr("clique")));
  const std::string own =
      "<hostdev mode='subsystem' type='pci'><source><address bus='0x18'/></source></hostdev>";
  const std::string plain = RenderLibvirt(guest, Domain()).value();
  guest.options.clique = true;
  EXPECT_THAT(Lines(RenderQemu(guest).value()),
              Contains(EndsWith(",x-nv-gpudirect-clique=1")).Times(2));
  EXPECT_THAT(Lines(RenderCloudHypervisor(guest).value()),
              Contains(EndsWith(",x_nv_gpudirect_clique=0")).Times(2));
  const std::string xml = RenderLibvirt(guest, Domain("", own)).value();
  EXPECT_THAT(Select(xml, "//qemu:property/@value"), ElementsAre("0", "0", "1", "1"));
  EXPECT_THAT(Select(xml, "//hostdev/alias/@name"),
              IsSupersetOf(Select(xml, "//qemu:device/@alias")));
  EXPECT_EQ(RenderLibvirt(guest, xml).value(), xml);
  const std::string with = RenderLibvirt(guest, Domain()).value();
  guest.options.clique = false;
  EXPECT_EQ(RenderLibvirt(guest, with).value(), plain);
}

TEST_F(ShapeTest, IommufdIsOnRequestAndNeedsANewLibvirt) {
  EXPECT_THAT(RenderQemu(guest_).value() + RenderLibvirt(guest_).value(),
              Not(HasSubstr("iommufd")));
  guest_.options.iommufd = true;
  EXPECT_THAT(Qemu(), Contains(EndsWith(",iommufd=gpupart-iommufd")).Times(16));
  EXPECT_THAT(CloudHypervisor(), Contains(HasSubstr("num_pci_segments=3,iommufd=on,")));
  const std::string xml = RenderLibvirt(guest_).value();
  EXPECT_THAT(Select(xml, "//hostdev/driver[@iommufd='yes']"), SizeIs(16));
  EXPECT_EQ(ReadDomainUse(xml)->options(), guest_.options);
  guest_.libvirt_version = 12'000'000;
  EXPECT_THAT(RenderLibvirt(guest_), Fails(Reason::kUnsupported, "install 12.1"));
}

TEST_F(ShapeTest, AVariantDriverNeedsLibvirt97) {
  guest_.variant_drivers = {{guest_.functions.at(1), "mlx5_vfio_pci"}};
  guest_.libvirt_version = 9'006'000;
  EXPECT_THAT(RenderLibvirt(guest_), Fails(Reason::kUnsupported, "on the driver mlx5_vfio_pci"));
  EXPECT_OK(RenderQemu(guest_));
  guest_.libvirt_version = 9'007'000;
  EXPECT_OK(RenderLibvirt(guest_));
}

}  // namespace
}  // namespace gpupart::testing
