#include <absl/strings/str_replace.h>

#include <random>

#include "hosts.h"
#include "support/status_matchers.h"

namespace gpupart::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;

std::string Repeat(const std::string& text, size_t times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

std::string Replace(const std::string& text, const std::string& from, const std::string& to) {
  return absl::StrReplaceAll(text, {{from, to}});
}

class DomainTest : public ::testing::Test {
 protected:
  // Also checks that a second merge changes nothing.
  static std::string Merge(const Guest& guest, const std::string& domain) {
    std::string merged = RenderLibvirt(guest, domain).value();
    EXPECT_EQ(RenderLibvirt(guest, merged).value(), merged);
    return merged;
  }

  const Topology host_ = SimulatedHost("hgx-h100");
  const Guest all_ = GuestOf(host_, 0, 8);
  const Guest last_ = GuestOf(host_, 7, 1);
};

TEST_F(DomainTest, ExampleMirrorsTheHost) {
  const std::string xml = Merge(all_, "");
  EXPECT_THAT(Select(xml, "//controller/target/@busNr"), ElementsAre("222", "239"));
  EXPECT_THAT(Select(xml, "//controller/target/node"), ElementsAre("0", "1"));
  EXPECT_THAT(Select(xml, "//controller[@model='pcie-switch-upstream-port']"), SizeIs(8));
  EXPECT_THAT(Select(xml, "//controller/target[@hotplug='off']"), SizeIs(24));
  EXPECT_THAT(Select(xml, "//hostdev[@managed='no']"), SizeIs(16));
  EXPECT_THAT(Select(xml, "//cell/@cpus"), ElementsAre("0-31", "32-63"));
  EXPECT_THAT(Select(xml, "//vcpupin[@vcpu=32]/@cpuset"), ElementsAre("56-111,168-223"));
  EXPECT_THAT(Select(xml, "//pcihole64"), ElementsAre("4294967296"));
  EXPECT_THAT(Select(xml, "//qemu:arg/@value"),
              ElementsAre("-fw_cfg", "name=opt/ovmf/X-PciMmio64Mb,string=4194304"));
  EXPECT_THAT(Select(xml, "//maxphysaddr/@mode"), ElementsAre("passthrough"));
  EXPECT_THAT(Select(xml, "//gpupart:allocation/@id"), ElementsAre("job-1"));
}

TEST_F(DomainTest, KeepsEveryLineOfTheCaller) {
  const std::string domain = VirtInstallDomain();
  const std::string merged = Merge(all_, domain);
  const std::string unquoted = absl::StrReplaceAll(merged, {{"&apos;", "'"}, {"\"", "'"}});
  size_t position = 0;
  for (std::string line : Lines(Replace(domain, "\"", "'"))) {
    // Elements may gain attributes and children.
    line.erase(line.find_last_not_of("/>") + 1);
    position = unquoted.find(line, position);
    ASSERT_NE(position, std::string::npos) << line;
  }
  EXPECT_THAT(Select(merged, "//controller[@model='pcie-expander-bus'][1]/@index"),
              ElementsAre("15"));
}

TEST_F(DomainTest, SpellingDoesNotMatter) {
  const std::string domain = VirtInstallDomain();
  const std::string merged = Merge(all_, domain);
  EXPECT_EQ(Merge(all_, Replace(domain, "\n", "\r\n")), merged);
  EXPECT_EQ(Merge(all_, "\xef\xbb\xbf" + domain), merged);
  EXPECT_EQ(Merge(all_, "\n\n" + domain + "\n\n"), merged);
  EXPECT_EQ(Merge(all_, Replace(Domain(), "'", "\"")), Merge(all_, Domain()));
  EXPECT_THAT(Select(Merge(all_, Replace(Domain(), "\n", "")), "//hostdev"), SizeIs(16));
}

TEST_F(DomainTest, UsesTheCallersPrefixes) {
  const std::string xml =
      Merge(last_, Domain("<q:commandline xmlns:q='http://libvirt.org/schemas/domain/qemu/1.0'>"
                          "<q:arg value='-S'/><q:env name='A'/></q:commandline>"));
  EXPECT_THAT(Select(xml, "//q:env/preceding-sibling::q:arg"), SizeIs(3));
  const std::string renamed = absl::StrReplaceAll(
      xml, {{"<gpupart:", "<g:"}, {"</gpupart:", "</g:"}, {"xmlns:gpupart", "xmlns:g"}});
  EXPECT_EQ(Merge(last_, renamed), xml);
}

TEST_F(DomainTest, ReplacesAnEarlierAllocation) {
  const std::string domain = VirtInstallDomain();
  EXPECT_EQ(Merge(last_, Merge(all_, domain)), Merge(last_, domain));
  EXPECT_EQ(Merge(all_, Merge(last_, domain)), Merge(all_, domain));
  const Topology flat = SimulatedHost("0000:00:05.0 0302 10de:15f8\n");
  EXPECT_THAT(Select(Merge(GuestOf(flat, 0, 1), Merge(all_, domain)),
                     "//numa | //numatune | //cputune | //target/node"),
              IsEmpty());
}

TEST_F(DomainTest, MovesTheCallersHostDeviceAndDropsItOnceStale) {
  const std::string hostdev =
      "<hostdev mode='subsystem' type='pci' managed='yes'><source><address bus='%s'/></source>"
      "<alias name='ua-gpu-%s'/><rom bar='off'/><address type='pci' bus='0' slot='%s'/></hostdev>";
  const std::string domain = Domain("", Replace(hostdev, "%s", "25") + Replace(hostdev, "%s", "7"));
  const std::string xml = Merge(GuestWith(host_, {"19:00.0"}), domain);
  EXPECT_THAT(Select(xml, "//hostdev[rom]/@managed"), ElementsAre("no", "yes"));
  EXPECT_THAT(Select(xml, "//hostdev/address/@bus"), ElementsAre("0x04", "0"));
  EXPECT_THAT(Select(Merge(GuestWith(host_, {"3b:00.0"}), xml), "//hostdev/alias/@name"),
              ElementsAre("ua-gpu-7", "ua-gpupart-0000-3b-00-0"));
}

TEST_F(DomainTest, SplitsMemoryInWholePages) {
  const std::string xml = Merge(all_, Domain());
  EXPECT_THAT(Select(xml, "//cell/@memory"), ElementsAre("2097152", "3145728"));
  EXPECT_THAT(Select(xml, "//maxphysaddr/@bits"), ElementsAre("43"));
  EXPECT_THAT(Select(Merge(all_, Replace(Domain(), ">4<", ">1<")), "//memnode/@nodeset"),
              ElementsAre("0,1"));
}

TEST_F(DomainTest, FollowsTheCallersPinning) {
  const std::string cells =
      "<cpu><numa><cell cpus='0-2,^2' memory='1048576'/><cell cpus='2,3' memory='1048576'/>"
      "</numa></cpu>";
  const std::string bound =
      Merge(all_, Domain(cells + "<numatune><memnode cellid='0' mode='strict' nodeset='1'/>"
                                 "<memnode cellid='1' mode='strict' nodeset='0'/></numatune>"));
  EXPECT_THAT(Select(bound, "//target/node"), ElementsAre("1", "0"));
  EXPECT_THAT(Select(bound, "//vcpupin[@vcpu=2]/@cpuset"), ElementsAre("0-55,112-167"));

  const std::string pinned =
      Merge(all_, Domain(cells + "<cputune><vcpupin vcpu='0' cpuset='60'/></cputune>"));
  EXPECT_THAT(Select(pinned, "//vcpupin/@cpuset"), ElementsAre("60"));
  EXPECT_THAT(Select(pinned, "//memnode/@nodeset"), ElementsAre("1", "0"));

  EXPECT_THAT(Select(Merge(all_, Replace(Domain(), "<vcpu>", "<vcpu placement='auto'>")),
                     "//memnode | //vcpupin"),
              IsEmpty());
}

TEST_F(DomainTest, AvoidsTheCallersChassisNumbers) {
  const std::string xml = Merge(
      last_, Domain("",
                    "<controller type='pci' index='1' model='pcie-root-port'><target chassis='3'/>"
                    "</controller>"));
  EXPECT_THAT(Select(xml, "//@chassis"), ElementsAre("3", "255", "5", "6"));
}

TEST_F(DomainTest, FitsBesideVelasExpanders) {
  if (!HaveCaptures()) GTEST_SKIP() << "needs the captures folder and python3";
  const std::string vela = VelaDomain();
  const std::string xml = Merge(all_, vela);
  for (const std::string kept :
       {"//vcpupin/@*", "//numatune//@*", "//cell/@*", "//disk//@*", "//qemu:commandline//@*",
        "//controller[@index<39 and not(alias)]/address/@*", "//hostdev[not(alias)]/source//@*"}) {
    EXPECT_EQ(Select(xml, kept), Select(vela, kept)) << kept;
  }
  // Two of Vela's addresses are a GPU and a NIC of this guest.
  EXPECT_THAT(Select(xml, "//hostdev[@managed='yes']"), SizeIs(10));
  EXPECT_THAT(Select(xml, "//hostdev[@managed='no']"), SizeIs(16));
  // Vela's highest expander starts at 220 and needs 6 buses, which leaves room for one more.
  EXPECT_THAT(Select(xml, "//controller[alias]/target/@busNr"), ElementsAre("203", "239"));
}

TEST_F(DomainTest, SaysWhyADomainCannotWork) {
  const std::string port = "<controller type='pci' model='pcie-root-port'/>";
  const std::pair<std::string, std::string> cases[] = {
      {Replace(Domain(), "q35", "pc-i440fx-7.2"), "machine='q35'"},
      {Replace(Domain(), " machine='q35'", ""), "i440fx"},
      {Replace(Domain(), "machine=", "arch='aarch64' machine="), "aarch64"},
      {Replace(Domain(), "'qemu'", "'xen'"), "xen"},
      {Replace(Domain(), "memory", "title"), "no memory"},
      {Replace(Domain(), ">5<", ">5.5<"), "whole number"},
      {Replace(Domain(), ">5<", ">4194304<"), "address bits"},
      {Replace(Domain(), ">4<", ">99999999999<"), "<vcpu>"},
      {Domain("<cpu><maxphysaddr mode='emulate' bits='40'/></cpu>"), "need 43"},
      {Domain("<cpu><numa><cell cpus='3-1'/></numa></cpu>"), "list of CPUs"},
      {Domain("<cpu><feature policy='disable' name='pdpe1gb'/></cpu>"), "pdpe1gb"},
      {Domain("", "<iommu model='intel'/>"), "caching_mode"},
      {Domain("", "<controller type='pci' model='pci-root'/>"), "i440fx"},
      {Domain("", "<controller type='pci' model='pcie-root'><pcihole64>0</pcihole64></controller>"),
       "need 2048 GiB"},
      {Domain("", Repeat(port, 230)), "no bus numbers"},
      {Domain("", Repeat(port, 300)), "no bus numbers"},
      {Domain("", Replace(port, "model", "index='255' model")), "without gaps"},
  };
  for (const auto& [domain, text] : cases) {
    EXPECT_THAT(RenderLibvirt(all_, domain), Fails(Reason::kDomainUnsuitable, text)) << domain;
  }
}

TEST_F(DomainTest, RefusesWhatIsNotADomain) {
  std::string crowded = "<title";
  for (int index = 0; index <= 256; ++index) crowded += " a" + std::to_string(index) + "=''";
  const std::pair<std::string, std::string> cases[] = {
      {Domain("<title>"), "malformed at line"},
      {Domain().substr(0, 60), "malformed"},
      {" \n", "no element found"},
      {"<network/>", "root element is"},
      {"error: no such domain", "malformed at line 1"},
      {Domain() + Domain(), "junk after document element"},
      {"<!DOCTYPE domain [<!ENTITY a 'b'>]>" + Domain(), "DOCTYPE"},
      {Domain("<title>R&D</title>"),
       "at line 6 (not well-formed (invalid token)): \"<title>R&D</title>"},
      {Domain("<title>&nbsp;</title>"), "undefined entity"},
      {Domain("<title>&#0;</title>"), "invalid character number"},
      {Domain("<title>\xe9</title>"), "must be UTF-8"},
      {Domain("<qemu:commandline/>"), "unbound prefix"},
      {Domain("<title a='1' a='2'/>"), "duplicate attribute"},
      {Domain() + '\0' + "x", "malformed"},
      {std::string("\xff\xfe<\0a\0/\0>\0", 10), "not UTF-8"},
      {Domain(std::string(kMaxDomainXmlBytes, ' ')), "limit"},
      {Domain(Repeat("<a>", 100000) + Repeat("</a>", 100000)), "nested"},
      {Domain(crowded + "/>"), "attributes"},
  };
  for (const auto& [domain, text] : cases) {
    EXPECT_THAT(RenderLibvirt(all_, domain), Fails(Reason::kInvalidRequest, text)) << text;
  }
}

TEST_F(DomainTest, ANameKeepsItsMarksOfDirection) {
  Guest guest = last_;
  guest.tenant = "\u05d0\u200f1";
  EXPECT_THAT(Select(Merge(guest, ""), "//gpupart:allocation/@tenant"), ElementsAre(guest.tenant));
}

TEST_F(DomainTest, TenantTextStaysText) {
  Guest hostile = last_;
  hostile.tenant = hostile.allocation_id = kHostileText;
  const std::string xml = Merge(hostile, "");
  EXPECT_THAT(Select(xml, "//gpupart:allocation/@tenant | //gpupart:allocation/@id"),
              ElementsAre(kHostileTextAsKept, kHostileTextAsKept));
  EXPECT_EQ(Select(xml, "//*").size(), Select(Merge(last_, ""), "//*").size());
  EXPECT_THAT(Select(xml, "/domain/name"), Each(Not(HasSubstr("/"))));
}

TEST_F(DomainTest, DamagedDomainsAreRefusedOrMergedForGood) {
  const std::string seeds[] = {VirtInstallDomain(), Merge(last_, Domain())};
  const std::string pieces[] = {"<", ">", "'", "&", "0", "9", "255", "-", "\n", " ", "x", "<a/>"};
  std::mt19937 random(1);
  int merged = 0;
  for (int round = 0; round < 3000 && !HasFailure(); ++round) {
    std::string domain = seeds[round % 2];
    for (size_t edits = 1 + random() % 3; edits > 0; --edits) {
      const size_t at = random() % domain.size();
      const size_t line = domain.rfind('\n', at) + 1;
      const size_t length = domain.find('\n', line) - line;
      const size_t kind = random() % 4;
      if (kind == 0) domain.erase(line, length);
      if (kind == 1) domain.insert(line, domain.substr(line, length));
      if (kind >= 2) domain.replace(at, kind - 2, pieces[random() % std::size(pieces)]);
    }
    SCOPED_TRACE(domain);
    const absl::StatusOr<std::string> once = RenderLibvirt(last_, domain);
    if (once.ok()) {
      ++merged;
      EXPECT_EQ(RenderLibvirt(last_, *once).value(), *once);
    } else {
      EXPECT_THAT(ReasonOf(once.status()),
                  ::testing::AnyOf(Reason::kInvalidRequest, Reason::kDomainUnsuitable));
    }
  }
  EXPECT_GT(merged, 300);
}

}  // namespace
}  // namespace gpupart::testing
