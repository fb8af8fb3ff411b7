// What is added to a domain never contradicts what its owner wrote, wherever that is.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "gpupart/guest/domain_use.h"
#include "gpupart/guest/guest.h"
#include "hosts.h"
#include "support/status_matchers.h"

namespace gpupart::testing {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;

// A KVM domain with 16 vCPUs and 16 GiB. `cpu` goes inside its <cpu>.
std::string Kvm(const std::string& settings, const std::string& cpu = "",
                const std::string& vcpu_attributes = "", const std::string& devices = "") {
  return absl::StrCat(
      "<domain type='kvm' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>"
      "<name>vm</name><memory unit='GiB'>16</memory><vcpu ",
      vcpu_attributes,
      ">16</vcpu>"
      "<os firmware='efi'><type machine='q35'>hvm</type></os>"
      "<cpu mode='host-passthrough'>",
      cpu, "</cpu><devices>", devices, "</devices>", settings, "</domain>");
}

std::string WithArguments(const std::string& words) {
  std::string list;
  for (const absl::string_view word : absl::StrSplit(words, ' ')) {
    absl::StrAppend(&list, "<qemu:arg value='", word, "'/>");
  }
  return Kvm("<qemu:commandline>" + list + "</qemu:commandline>");
}

std::set<int> IdsIn(const std::string& list) {
  std::set<int> ids;
  for (const std::string& range : std::vector<std::string>(absl::StrSplit(list, ','))) {
    const int last = std::stoi(range.substr(range.find('-') + 1));
    for (int id = std::stoi(range); id <= last; ++id) ids.insert(id);
  }
  return ids;
}

class OwnersSettingsTest : public ::testing::Test {
 protected:
  static std::string Merged(const Guest& guest, const std::string& domain) {
    std::string merged = RenderLibvirt(guest, domain).value();
    EXPECT_EQ(RenderLibvirt(guest, merged).value(), merged);
    return merged;
  }

  std::vector<std::string> Warnings(const Guest& guest, const std::string& xml) const {
    std::vector<PciAddress> gpus = guest.functions;
    std::erase_if(gpus, [&](const auto& each) { return host_.At(each).kind != DeviceKind::kGpu; });
    return FindFarPins(ReadDomainUse(xml)->placement, host_, gpus);
  }

  const Topology host_ = SimulatedHost("hgx-h100");
  const Guest all_ = GuestOf(host_, 0, 8);
  const Guest on_node_1_ = GuestOf(host_, 7, 1);
};

TEST_F(OwnersSettingsTest, TheCommandLineIsHeldToTheSameRulesAsTheXml) {
  const std::pair<const char*, const char*> cases[] = {
      {"-global q35-pcihost.pci-hole64-size=512G", "is 512 GiB and the devices' BARs need 2048"},
      {"--global q35-pcihost.pci-hole64-size=0.5t", "is 512 GiB"},
      {"-global driver=q35-pcihost,property=pci-hole64-size,value=0x8000000000", "is 512 GiB"},
      {"-global q35-pcihost.pci-hole64-size=8T -global q35-pcihost.pci-hole64-size=549755813888",
       "is 512 GiB"},
      {"-global q35-pcihost.pci-hole64-size=much", "give a size"},
      {"-fw_cfg opt/ovmf/X-PciMmio64Mb,string=65536", "is 64 GiB"},
      {"-cpu host,host-phys-bits-limit=40", "allows 40 address bits"},
      {"-cpu Skylake-Server,+pdpe1gb", "allows 40 address bits"},
      {"-cpu EPYC,phys_bits=46,-pdpe1gb", "pdpe1gb"},
      {"-global host-x86_64-cpu.host-phys-bits-limit=39", "allows 39 address bits"},
      {"-device vfio-pci,host=19:00.0", "cannot take it twice"},
      {R"(-device {"driver":"vfio-pci","sysfsdev":"/sys/bus/pci/devices/0000:19:00.0"})", "twice"},
      {"-device intel-iommu,intremap=on", "caching-mode=on"},
      {"-M q35,acpi=off", "ACPI"},
  };
  for (const auto& [words, text] : cases) {
    EXPECT_THAT(RenderLibvirt(all_, WithArguments(words)), Fails(Reason::kDomainUnsuitable, text))
        << words;
  }
}

TEST_F(OwnersSettingsTest, WhatTheCommandLineSetsIsNotSetAgain) {
  const std::string hole = Merged(all_, WithArguments("-global q35-pcihost.pci-hole64-size=2T"));
  EXPECT_THAT(Select(hole, "//pcihole64"), IsEmpty());
  EXPECT_THAT(Select(hole, "//qemu:arg/@value"),
              Contains("name=opt/ovmf/X-PciMmio64Mb,string=2097152"));
  EXPECT_THAT(Select(Merged(all_, WithArguments("-cpu host,kvm=off")), "//maxphysaddr"), IsEmpty());
  for (const char* words : {"-numa node", "-m 32G", "-smp 8", "-machine memory-backend=ram"}) {
    EXPECT_THAT(Select(Merged(all_, WithArguments(words)), "//cell | //memnode | //vcpupin"),
                IsEmpty())
        << words;
  }
  const std::string bridges = Merged(
      on_node_1_,
      WithArguments("-device pxb-pcie,bus_nr=250 -device pcie-root-port,chassis=2,addr=0x19"));
  EXPECT_THAT(Select(bridges, "//@busNr"), ElementsAre("245"));
  EXPECT_THAT(Select(bridges, "//@chassis"), Not(Contains("2")));
  EXPECT_THAT(Select(bridges, "//controller[@type='virtio-serial']/address/@slot"),
              ElementsAre("0x18"));
}

TEST_F(OwnersSettingsTest, TheWindowShrinksToTheAddressBitsThatTheOwnerAllows) {
  const std::string limit = "<maxphysaddr mode='passthrough' limit='39'/>";
  const Topology t4 = SimulatedHost("0000:10:00.0 0302 10de:1eb8 bars=0:16M:32:np,1:256M,3:32M\n");
  EXPECT_THAT(
      Select(Merged(GuestOf(t4, 0, 1), Kvm("", limit)), "//maxphysaddr/@limit | //pcihole64"),
      ElementsAre("39", absl::StrCat(64 << 20)));
  EXPECT_THAT(Select(Merged(on_node_1_, Kvm("", limit)), "//pcihole64"),
              ElementsAre(absl::StrCat(256 << 20)));
  // Only an AMD CPU needs the guest's memory moved above 1 TiB for this one.
  const std::string forty = Kvm("", "<maxphysaddr mode='emulate' bits='40'/>");
  EXPECT_OK(RenderLibvirt(GuestOf(host_, 0, 2), forty));
  EXPECT_THAT(
      RenderLibvirt(GuestOf(host_, 0, 2), absl::StrReplaceAll(forty, {{"'kvm'", "'qemu'"}})),
      Fails(Reason::kDomainUnsuitable, "or 41 with no room to spare"));
}

TEST_F(OwnersSettingsTest, NothingIsPlacedAwayFromTheOwnersMemoryOrCpus) {
  const std::string bound = "<numatune><memory mode='strict' nodeset='0'/></numatune>";
  const std::string far_memory = Merged(on_node_1_, Kvm(bound));
  EXPECT_THAT(Select(far_memory, "//vcpupin | //memnode | //target/node"), IsEmpty());
  EXPECT_THAT(Warnings(on_node_1_, far_memory),
              ElementsAre(HasSubstr("its memory is bound to host node 0, far from")));

  const std::string far_cpus = Merged(on_node_1_, Kvm("", "", "cpuset='0-15'"));
  EXPECT_THAT(Select(far_cpus, "//vcpupin | //memnode | //target/node"), IsEmpty());
  EXPECT_THAT(Warnings(on_node_1_, far_cpus),
              ElementsAre(HasSubstr("pin some to the CPUs 56-111,168-223")));

  const std::string half = Merged(all_, Kvm(bound));
  EXPECT_THAT(Select(half, "//vcpupin/@cpuset"),
              ::testing::AllOf(SizeIs(16), Each("0-55,112-167")));
  EXPECT_THAT(Select(half, "//target/node"), ElementsAre("0"));
  EXPECT_THAT(Warnings(all_, half), Contains(HasSubstr("on host node 1")));
  EXPECT_THAT(Warnings(all_, Merged(all_, Kvm(""))), IsEmpty());
}

TEST_F(OwnersSettingsTest, CellsFollowTheOwnersPinsAndBinding) {
  std::string pins;
  for (int vcpu = 0; vcpu < 16; ++vcpu) {
    absl::StrAppend(&pins, "<vcpupin vcpu='", vcpu, "' cpuset='", vcpu % 4 == 0 ? vcpu : 60 + vcpu,
                    "'/>");
  }
  const std::string pinned = Merged(all_, Kvm("<cputune>" + pins + "</cputune>"));
  EXPECT_THAT(Select(pinned, "//cell/@cpus"), ElementsAre("0,4,8,12", "1-3,5-7,9-11,13-15"));
  EXPECT_THAT(Select(pinned, "//memnode/@nodeset"), ElementsAre("0", "1"));
  EXPECT_THAT(Select(Merged(all_, Kvm("<numatune><memory nodeset='0-1'/></numatune>")),
                     "//memnode/@nodeset"),
              ElementsAre("0", "1"));
  for (const char* memory : {"mode='interleave' nodeset='0-1'", "placement='auto'"}) {
    EXPECT_THAT(
        Select(Merged(all_, Kvm(absl::StrCat("<numatune><memory ", memory, "/></numatune>"))),
               "//cell | //memnode | //vcpupin"),
        IsEmpty());
  }
}

TEST_F(OwnersSettingsTest, CellsHoldWholeSocketsWholePagesAndARunningVcpu) {
  const auto cells = [&](const std::string& domain) {
    return Select(Merged(all_, domain), "//cell/@cpus");
  };
  const std::string one_socket = Kvm("", "<topology sockets='1' cores='8' threads='2'/>");
  EXPECT_THAT(cells(one_socket), ElementsAre("0-15"));
  EXPECT_THAT(Warnings(all_, Merged(all_, one_socket)),
              ElementsAre(HasSubstr("a CPU socket for each")));
  EXPECT_THAT(cells(absl::StrReplaceAll(Kvm("", "<topology sockets='3' cores='2' threads='2'/>"),
                                        {{" >16<", ">12<"}})),
              ElementsAre("0-3", "4-11"));
  EXPECT_THAT(cells(Kvm("", "", "current='4'")), ElementsAre("0-1,4-9", "2-3,10-15"));
  const std::string pages =
      "<memoryBacking><hugepages><page size='1' unit='G'/></hugepages></memoryBacking>";
  EXPECT_THAT(cells(absl::StrReplaceAll(Kvm(pages), {{"'GiB'>16", "'GiB'>1"}})), SizeIs(1));
  EXPECT_THAT(cells(Kvm(absl::StrReplaceAll(pages, {{"unit=", "nodeset='0' unit="}}))), SizeIs(1));
  EXPECT_THAT(RenderLibvirt(all_, Kvm("", "<topology sockets='3' cores='2' threads='2'/>")),
              Fails(Reason::kDomainUnsuitable, "make <vcpu> and <topology> agree"));
}

TEST_F(OwnersSettingsTest, TheOwnersCredentialChannelAndCliqueStay) {
  Guest guest = all_;
  guest.options.clique = true;
  const std::string xml = Merged(
      guest, Kvm("<sysinfo type='smbios'><oemStrings><entry>io.systemd.credential:tmpfiles.extra=d "
                 "/x</entry></oemStrings></sysinfo>"
                 "<qemu:commandline><qemu:arg value='-global'/><qemu:arg "
                 "value='vfio-pci.x-nv-gpudirect-clique=3'/></qemu:commandline>",
                 "", "",
                 "<channel type='unix'><source mode='bind' path='/run/a'/><target type='virtio' "
                 "name='io.gpupart.agent.0'/></channel>"));
  EXPECT_THAT(Select(xml, "//entry/@name"),
              ElementsAre(HasSubstr("gpupart.expected"), HasSubstr("nccl-topology")));
  EXPECT_THAT(Select(xml, "//qemu:override | //controller[@type='virtio-serial']"), IsEmpty());
  EXPECT_EQ(ReadDomainUse(xml)->agent_socket, "/run/a");
}

TEST_F(OwnersSettingsTest, NoMixOfSettingsIsContradicted) {
  std::mt19937 random(1);
  const auto pick = [&](const std::vector<std::string>& choices) {
    return choices[random() % choices.size()];
  };
  const std::map<std::string, std::string> cpus_of = {{"0", "0-55,112-167"},
                                                      {"1", "56-111,168-223"}};
  int with_pins = 0;
  for (int round = 0; round < 400 && !HasFailure(); ++round) {
    const std::string nodes = pick({"", "", "0", "1", "0-1"});
    const std::string cpuset = pick({"", "", "0-7", "60-70", "50-60"});
    const int sockets = 1 << random() % 5;
    const std::string domain = Kvm(
        nodes.empty() ? ""
                      : absl::StrCat("<numatune><memory mode='", pick({"strict", "interleave"}),
                                     "' nodeset='", nodes, "'/></numatune>"),
        absl::StrCat("<topology sockets='", sockets, "' cores='", 16 / sockets, "' threads='1'/>"),
        (cpuset.empty() ? "" : "cpuset='" + cpuset + "' ") + pick({"", "current='8'"}));
    SCOPED_TRACE(domain);
    const size_t count = 1 << random() % 4;
    const std::string xml = Merged(GuestOf(host_, random() % (9 - count), count), domain);

    std::multiset<int> placed;
    for (const std::string& list : Select(xml, "//cell/@cpus")) {
      for (const int vcpu : IdsIn(list)) {
        placed.insert(vcpu);
        EXPECT_TRUE(IdsIn(list).contains(vcpu / (16 / sockets) * (16 / sockets)))
            << "a socket is split";
      }
    }
    EXPECT_THAT(placed, ::testing::AnyOf(IsEmpty(), ::testing::ElementsAreArray(IdsIn("0-15"))));
    for (const std::string& list : Select(xml, "//memnode/@nodeset")) {
      EXPECT_THAT(IdsIn(list), ::testing::IsSubsetOf(IdsIn(nodes.empty() ? "0-1" : nodes)));
      if (!cpuset.empty())
        EXPECT_THAT(IdsIn(cpuset), ::testing::IsSubsetOf(IdsIn(cpus_of.at(list))));
    }
    const std::vector<std::string> pins = Select(xml, "//vcpupin/@cpuset");
    with_pins += pins.empty() ? 0 : 1;
    if (!cpuset.empty()) EXPECT_THAT(pins, IsEmpty());
    if (cpus_of.contains(nodes)) EXPECT_THAT(pins, Each(cpus_of.at(nodes)));
  }
  EXPECT_GT(with_pins, 50);
}

}  // namespace
}  // namespace gpupart::testing
