// Calls the built sidecar as virt-launcher does. Messages are spelt by KubeVirt's field numbers, so
// that a slip in our own declarations cannot cancel out.

#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/substitute.h>
#include <google/protobuf/unknown_field_set.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <csignal>
#include <filesystem>
#include <map>
#include <pugixml.hpp>
#include <random>
#include <sstream>

#include "gpupart/base/files.h"
#include "guest/hosts.h"
#include "guest/libvirtd_fixture.h"

namespace gpupart::testing {
namespace {

using ::testing::SizeIs;
using Fields = std::map<int, std::vector<std::string>>;

constexpr char kSidecar[] = "bin/gpupart-kubevirt-hook";
constexpr char kExpanders[] = "//controller[@model='pcie-expander-bus']";

Fields Decode(const std::string& message) {
  google::protobuf::UnknownFieldSet set;
  EXPECT_TRUE(set.ParseFromString(message));
  Fields fields;
  for (int index = 0; index < set.field_count(); ++index) {
    fields[set.field(index).number()].push_back(set.field(index).length_delimited());
  }
  return fields;
}

// The sidecar on a simulated host's /sys, as a process without privileges sees it.
class Sidecar {
 public:
  explicit Sidecar(const std::string& host = SwitchedHost(),
                   const std::string& launcher_wait = "600")
      : root_(sim::Machine::Create(dir_ / "sim", host).value().root()),
        process_({BuildPath(kSidecar), "--socket", socket(), "--root", root_, "--launcher-wait",
                  launcher_wait}) {
    for (const auto& device : std::filesystem::directory_iterator(root_ + "/sys/bus/pci/devices")) {
      std::filesystem::resize_file(device.path() / "config", 64);
    }
    EXPECT_TRUE(
        Eventually([&] { return process_.Stderr().find("listening") != std::string::npos; }));
  }

  std::string socket() const { return dir_ / "hook.sock"; }
  Process& process() { return process_; }

  void ShowSockets(const std::string& table) const {
    ASSERT_OK(MakeDirectories(root_ + "/proc/net"));
    ASSERT_OK(ReplaceFile(root_ + "/proc/net/unix",
                          "Num RefCount Protocol Flags Type St Inode Path\n" + table));
  }

  absl::StatusOr<Fields> Call(const std::string& method,
                              const std::vector<std::string>& fields_from_1 = {}) const {
    google::protobuf::UnknownFieldSet set;
    for (const std::string& field : fields_from_1) {
      set.AddLengthDelimited(set.field_count() + 1, field);
    }
    std::string bytes;
    set.SerializeToString(&bytes);
    grpc::Slice slice(bytes);
    const grpc::ByteBuffer request(&slice, 1);

    // Go's client gives the socket's path as the authority.
    grpc::ChannelArguments arguments;
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, socket());
    grpc::GenericStub stub(grpc::CreateCustomChannel(
        "unix:" + socket(), grpc::InsecureChannelCredentials(), arguments));
    grpc::ClientContext context;
    grpc::CompletionQueue queue;
    const auto call = stub.PrepareUnaryCall(&context, "/kubevirt.hooks." + method, request, &queue);
    call->StartCall();
    grpc::ByteBuffer response;
    grpc::Status status;
    call->Finish(&response, &status, nullptr);
    void* tag = nullptr;
    bool finished = false;
    queue.Next(&tag, &finished);
    if (!status.ok()) {
      return absl::Status(static_cast<absl::StatusCode>(status.error_code()),
                          status.error_message());
    }
    if (response.Length() == 0 || !response.DumpToSingleSlice(&slice).ok()) return Fields();
    return Decode({slice.begin(), slice.end()});
  }

  absl::StatusOr<std::string> Define(const std::string& xml) const {
    ASSIGN_OR_RETURN(const Fields reply, Call("v1alpha3.Callbacks/OnDefineDomain",
                                              {xml, R"({"kind": "VirtualMachineInstance"})"}));
    return reply.at(1).at(0);
  }

 private:
  const TempDir dir_;
  const std::string root_;
  Process process_;
};

std::string HostDevice(const std::string& alias, const std::string& source) {
  const PciAddress address = Pci(source);
  return absl::StrFormat(R"(
		<hostdev type="pci" managed="no">
			<source>
				<address type="pci" domain="0x%04x" bus="0x%02x" slot="0x%02x" function="0x%x"></address>
			</source>
			<alias name="ua-%s"></alias>
		</hostdev>)",
                         address.domain, address.bus, address.device, address.function, alias);
}

// In the order and spelling of Go's encoder, before libvirt has assigned any address.
std::string LauncherDomain(const std::string& devices, const std::string& cells = "",
                           const std::string& tuning = "") {
  return absl::Substitute(
      R"(<domain type="qemu" xmlns:qemu="http://libvirt.org/schemas/domain/qemu/1.0">
	<name>team-a_trainer</name>
	<uuid>5d307ca9-b3ef-428c-8861-06e72d69f223</uuid>
	<memory unit="b">8589934592</memory>
	<os>
		<type arch="x86_64" machine="q35">hvm</type>
		<loader readonly="yes" secure="no" type="pflash">/usr/share/OVMF/OVMF_CODE.fd</loader>
	</os>
	<devices>
		<interface type="ethernet">
			<source></source>
			<target dev="tap0" managed="no"></target>
			<model type="virtio-non-transitional"></model>
			<alias name="ua-default"></alias>
			<rom enabled="no"></rom>
		</interface>$0
		<controller type="usb" index="0" model="none"></controller>
		<controller type="virtio-serial" index="0" model="virtio-non-transitional"></controller>
		<memballoon model="virtio-non-transitional"></memballoon>
		<disk device="disk" type="file" model="virtio-non-transitional">
			<source file="/var/run/kubevirt-private/vmi-disks/gpupart-data/disk.img"></source>
			<target bus="virtio" dev="vda"></target>
			<driver error_policy="stop" name="qemu" type="raw"></driver>
			<alias name="ua-gpupart-data"></alias>
		</disk>
	</devices>
	<metadata>
		<kubevirt xmlns="http://kubevirt.io">
			<uid>0b1c</uid>
		</kubevirt>
	</metadata>
	<features>
		<acpi></acpi>
	</features>
	<cpu mode="host-model">
		<topology sockets="1" cores="4" threads="1"></topology>$1
	</cpu>
	<vcpu placement="static">4</vcpu>$2
</domain>)",
      devices, cells, tuning);
}

// On SwitchedHost.
std::string ThreeGpusWithNics() {
  return HostDevice("dra-gpu-a", "13") + HostDevice("dra-gpu-b", "17") + HostDevice("gpu-c", "23") +
         HostDevice("sriov-a", "14") + HostDevice("hostdevice-b", "18") +
         HostDevice("dra-hostdevice-c", "25");
}

constexpr char kCells[] = R"(<numa><cell id="0" cpus="0-1" memory="4194304" unit="KiB"></cell>
<cell id="1" cpus="2-3" memory="4194304" unit="KiB"></cell></numa>)";
constexpr char kCrossedBinding[] = R"(<numatune><memory mode="strict" nodeset="0,1"></memory>
<memnode cellid="0" mode="strict" nodeset="1"></memnode>
<memnode cellid="1" mode="strict" nodeset="0"></memnode></numatune>)";

// The indexes of the controllers above a device, nearest first.
std::vector<int> PathOf(const std::string& xml, const std::string& alias) {
  std::vector<int> path;
  for (std::string device = "//hostdev[alias/@name='ua-" + alias + "']";;) {
    const std::vector<std::string> bus = Select(xml, device + "/address/@bus");
    if (bus.empty() || bus[0] == "0x00") return path;
    path.push_back(std::stoi(bus[0], nullptr, 0));
    device = absl::StrCat("//controller[@type='pci'][@index=", path.back(), "]");
  }
}

std::vector<std::string> CellOf(const std::string& xml, const std::string& alias) {
  return Select(xml, absl::StrCat(kExpanders, "[@index=", PathOf(xml, alias).back(), "]//node"));
}

// Each GPU shares its nearest switch with its own NIC alone; a and b share an outer one too.
void ExpectMirrored(const std::string& xml) {
  const std::vector<int> a = PathOf(xml, "dra-gpu-a");
  const std::vector<int> b = PathOf(xml, "dra-gpu-b");
  const std::vector<int> c = PathOf(xml, "gpu-c");
  ASSERT_THAT(a, SizeIs(6)) << xml;
  ASSERT_THAT(b, SizeIs(6));
  ASSERT_THAT(c, SizeIs(4));
  EXPECT_EQ(a[1], PathOf(xml, "sriov-a").at(1));
  EXPECT_EQ(b[1], PathOf(xml, "hostdevice-b").at(1));
  EXPECT_EQ(c[1], PathOf(xml, "dra-hostdevice-c").at(1));
  EXPECT_NE(a[1], b[1]);
  EXPECT_EQ(a[3], b[3]);
  EXPECT_NE(a.back(), c.back());
  EXPECT_THAT(Select(xml, kExpanders), SizeIs(2));
  EXPECT_THAT(Select(xml, "//hostdev"), SizeIs(6));
}

TEST(SidecarTest, SubscribesAndExitsOnShutdown) {
  Sidecar sidecar;
  const Fields info = sidecar.Call("info.Info/Info").value();
  EXPECT_THAT(info.at(1), ElementsAre("gpupart"));
  EXPECT_THAT(info.at(4), ElementsAre("v1alpha3"));
  ASSERT_THAT(info.at(3), SizeIs(2));
  EXPECT_THAT(Decode(info.at(3)[0]).at(1), ElementsAre("OnDefineDomain"));
  EXPECT_THAT(Decode(info.at(3)[1]).at(1), ElementsAre("Shutdown"));

  EXPECT_OK(sidecar.Call("v1alpha3.Callbacks/Shutdown"));
  EXPECT_EQ(sidecar.process().Wait(), 0);
  EXPECT_FALSE(PathExists(sidecar.socket()));
}

TEST(SidecarTest, ExitsOnSigtermAndSaysWhyItCannotListen) {
  Sidecar sidecar;
  sidecar.process().Signal(SIGTERM);
  EXPECT_EQ(sidecar.process().Wait(), 0);

  const TempDir dir;
  const Finished run = RunProgram({BuildPath(kSidecar), "--socket", dir / "missing/hook.sock"});
  EXPECT_EQ(run.exit_code, 1);
  EXPECT_THAT(run.err, HasSubstr("cannot listen on " + dir / "missing/hook.sock"));
}

TEST(SidecarTest, MirrorsTheHostOnceAndKeepsWhatIsKubeVirts) {
  const Sidecar sidecar;
  const std::string given = LauncherDomain(ThreeGpusWithNics());
  const std::string xml = sidecar.Define(given).value();
  ExpectMirrored(xml);
  const std::string aliases = "//*[name() != 'controller']/alias/@name";
  EXPECT_EQ(Select(xml, aliases), Select(given, aliases));
  EXPECT_THAT(Select(xml, "//pcihole64 | //maxphysaddr | //*[@value='-fw_cfg']"), SizeIs(3));
  // The pod's CPUs and memory nodes are the kubelet's to choose.
  EXPECT_THAT(Select(xml, "//numa | //numatune | //cputune | //node"), IsEmpty());
  EXPECT_THAT(Select(xml, "//metadata/*"), SizeIs(1));
  EXPECT_EQ(sidecar.Define(xml).value(), xml);
}

// What the feature gate PCINUMAAwareTopology makes: an expander for each cell, and a port for each
// device.
std::string KubeVirtsOwnExpander(const std::string& more_devices = "") {
  const auto on = [](int bus, int slot) {
    return absl::StrFormat(
        R"(<address type="pci" domain="0x0000" bus="%d" slot="0x%02x" function="0x0"></address>)",
        bus, slot);
  };
  return absl::StrCat(
      absl::StrReplaceAll(ThreeGpusWithNics(),
                          {{R"(<alias name="ua-gpu-c")", on(2, 0) + R"(<alias name="ua-gpu-c")"}}),
      R"(<controller type="pci" index="1" model="pcie-expander-bus">)",
      R"(<target busNr="253"><node>0</node></target></controller>)",
      R"(<controller type="pci" index="2" model="pcie-root-port">)", on(1, 0), "</controller>",
      R"(<controller type="pci" index="3" model="pcie-root-port">)", on(1, 1), "</controller>",
      absl::StrReplaceAll(more_devices, {{"ADDRESS", on(3, 0)}}));
}

TEST(SidecarTest, GivesAPluginsCallerTheSameDomain) {
  const Sidecar sidecar;
  const std::string domain = LauncherDomain(ThreeGpusWithNics());
  const std::string method = "plugins.v1alpha1.DomainHookService/MutateDomain";
  EXPECT_EQ(sidecar.Call(method, {"libvirt", domain, "{}"}).value().at(1).at(0),
            sidecar.Define(domain).value());
  EXPECT_THAT(sidecar.Call(method, {"another", domain}).status().message(),
              HasSubstr("only libvirt's"));
}

TEST(SidecarTest, EndsWhenTheLauncherHasGoneOrNeverComes) {
  Sidecar crashed;
  Sidecar unstarted(SwitchedHost(), "2");
  crashed.ShowSockets(
      "0: 00000002 00000000 00010000 0001 01 77 /var/run/kubevirt/sockets/launcher-init-sock\n");
  unstarted.ShowSockets("");
  EXPECT_EQ(unstarted.process().Wait(), 0);
  EXPECT_THAT(unstarted.process().Stderr(), HasSubstr("never started"));
  ASSERT_TRUE(crashed.process().Running());
  crashed.ShowSockets("");
  EXPECT_EQ(crashed.process().Wait(), 0);
  EXPECT_THAT(crashed.process().Stderr(), HasSubstr("has gone"));
}

TEST(SidecarTest, WarnsOfAVmThatIsFarFromItsGpus) {
  Sidecar sidecar;
  ASSERT_OK(sidecar.Define(
      LauncherDomain(HostDevice("gpu", "23"), "",
                     R"(<numatune><memory mode="strict" nodeset="0"></memory></numatune>)")));
  EXPECT_THAT(sidecar.process().Stderr(), HasSubstr("far from 0000:23:00.0 on host node 1"));
  EXPECT_THAT(sidecar.process().Stderr(), HasSubstr("not pinned"));
}

TEST(SidecarTest, FollowsKubeVirtsCellsAndReplacesItsExpanders) {
  const Sidecar sidecar;
  const std::string xml =
      sidecar.Define(LauncherDomain(KubeVirtsOwnExpander(), kCells, kCrossedBinding)).value();
  ExpectMirrored(xml);
  EXPECT_THAT(CellOf(xml, "dra-gpu-a"), ElementsAre("1"));
  EXPECT_THAT(CellOf(xml, "gpu-c"), ElementsAre("0"));
  EXPECT_EQ(sidecar.Define(xml).value(), xml);

  const std::string in_use = KubeVirtsOwnExpander("<rng model='virtio'>ADDRESS</rng>");
  const std::string kept = sidecar.Define(LauncherDomain(in_use, kCells, kCrossedBinding)).value();
  EXPECT_THAT(Select(kept, std::string(kExpanders) + "/target/@busNr"),
              ElementsAre("253", "237", "248"));
}

TEST(SidecarTest, PassesADomainWithNoGpuThrough) {
  const Sidecar sidecar;
  const std::string vgpu = absl::StrCat(
      R"(<hostdev type="mdev" mode="subsystem" model="vfio-pci"><source><address uuid=")",
      kMdevUuid, R"("></address></source></hostdev>)");
  for (const std::string& xml :
       {LauncherDomain(""), LauncherDomain(HostDevice("sriov-a", "14")), LauncherDomain(vgpu),
        Edited(LauncherDomain(""), "arch=\"x86_64\" machine=\"q35\"", "arch=\"s390x\"")}) {
    EXPECT_EQ(sidecar.Define(xml).value(), xml);
  }
}

TEST(SidecarTest, RefusesWithTheCauseAndGoesOnServing) {
  Sidecar sidecar;
  const std::string good = LauncherDomain(ThreeGpusWithNics());
  for (const auto& [xml, cause] : std::vector<std::pair<std::string, std::string>>{
           {"", "XML"},
           {good.substr(0, 900), "XML"},
           {good + std::string(kMaxDomainXmlBytes, ' '), "limit"},
           {Edited(good, "q35", "pc"), "set machine='q35'"},
           {LauncherDomain(HostDevice("gpu-a", "99")), "0000:99:00.0, which is not in /sys"}}) {
    EXPECT_THAT(std::string(sidecar.Define(xml).status().message()), HasSubstr(cause));
    EXPECT_THAT(sidecar.process().Stderr(), HasSubstr(cause));
  }
  ExpectMirrored(sidecar.Define(good).value());
}

TEST(SidecarTest, WhateverItAcceptsOfADamagedDomainIsSettled) {
  const Sidecar sidecar;
  const std::string good = LauncherDomain(KubeVirtsOwnExpander(), kCells, kCrossedBinding);
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < 60; ++round) {
    std::string xml = good;
    for (int edit = 0; edit < 3; ++edit) {
      const size_t digit = xml.find_first_of("0123456789", random() % xml.size());
      if (digit != std::string::npos) xml[digit] = "0123459x-"[random() % 9];
    }
    const absl::StatusOr<std::string> once = sidecar.Define(xml);
    ASSERT_FALSE(absl::IsUnavailable(once.status())) << xml;
    if (!once.ok()) continue;
    ++accepted;
    EXPECT_EQ(sidecar.Define(*once).value(), *once) << xml;
  }
  EXPECT_GT(accepted, 10);
}

// virt-launcher defines a domain several times. In between, it takes the devices from libvirt and
// the rest from the hook's last answer, through structures that lack some fields.
std::string AsTheLauncherKeepsIt(const std::string& answer, const std::string& stored) {
  pugi::xml_document document;
  pugi::xml_document from_libvirt;
  document.load_string(answer.c_str());
  from_libvirt.load_string(stored.c_str());
  pugi::xml_node domain = document.child("domain");
  domain.remove_child("devices");
  domain.append_copy(from_libvirt.child("domain").child("devices"));
  for (const pugi::xpath_node& lost : document.select_nodes(
           "//maxphysaddr | //controller/model | //@chassis | //@port | //@multifunction")) {
    if (lost.attribute()) {
      lost.parent().remove_attribute(lost.attribute());
    } else {
      lost.parent().remove_child(lost.node());
    }
  }
  std::ostringstream text;
  document.save(text);
  return text.str();
}

using SidecarWithLibvirtTest = LibvirtdFixture;

TEST_F(SidecarWithLibvirtTest, LibvirtTakesEachOfTheLaunchersDefinitions) {
  const auto expect_defined = [&](const Sidecar& sidecar, const std::string& given) {
    const std::string name = "team-a_trainer";
    const std::string answer = sidecar.Define(given).value();
    Define(answer);
    const std::string first = Stored(name);
    Define(sidecar.Define(AsTheLauncherKeepsIt(answer, first)).value());
    // libvirt may list its own controllers in another order.
    const std::string second = Stored(name);
    EXPECT_THAT(Lines(second), ::testing::UnorderedElementsAreArray(Lines(first)));
    const std::string addresses = "//devices/*[name() != 'controller']/address/@bus";
    EXPECT_EQ(Select(second, addresses), Select(first, addresses));
    return first;
  };
  const Sidecar switched;
  ExpectMirrored(expect_defined(switched, LauncherDomain(ThreeGpusWithNics())));
  ExpectMirrored(
      expect_defined(switched, LauncherDomain(KubeVirtsOwnExpander(), kCells, kCrossedBinding)));

  const Topology board = SimulatedHost("hgx-h100");
  std::string everything;
  for (const PciAddress& each : GuestOf(board, 0, 8).functions) {
    everything += HostDevice(absl::StrCat("hostdevice-", everything.size()), each.ToString());
  }
  const std::string stored =
      expect_defined(Sidecar(sim::LoadDescription("hgx-h100").value()), LauncherDomain(everything));
  // The same switches as the daemon, which can read all of configuration space, would give.
  const std::string ports = "//controller[starts-with(alias/@name, 'ua-gpupart-')]/alias/@name";
  Guest guest = GuestOf(board, 0, 8);
  guest.options.agent = false;
  EXPECT_EQ(Select(stored, ports), Select(RenderLibvirt(guest).value(), ports));
}

}  // namespace
}  // namespace gpupart::testing
