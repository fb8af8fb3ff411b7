// What libvirt's QEMU driver, QEMU and OVMF make of the output.

#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <pwd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <thread>

#include "gpupart/base/files.h"
#include "gpupart/guest/domain_use.h"
#include "gpupart/sim/machine.h"
#include "hosts.h"
#include "support/process.h"
#include "support/status_matchers.h"
#include "support/test_files.h"

namespace gpupart::testing {
namespace {

using Json = nlohmann::json;
using ::testing::HasSubstr;
using ::testing::SizeIs;

constexpr char kQemu[] = "qemu-system-x86_64";
constexpr char kOvmf[] = "/usr/share/ovmf/OVMF.fd";

class RealLibvirtTest : public ::testing::Test {
 protected:
  void SetUp() override {
    // As root the driver insists on the account that libvirt-daemon-system makes.
    if (!HaveProgram("virsh") || !HaveProgram(kQemu) || !PathExists(kOvmf) ||
        getpwnam("libvirt-qemu") == nullptr) {
      GTEST_SKIP() << "needs libvirt-clients, libvirt-daemon-system, qemu-system-x86 and ovmf";
    }
    dir_.Write("libvirt/etc/qemu.conf",
               absl::StrFormat("user = \"+%d\"\ngroup = \"+%d\"\ncgroup_controllers = []\n"
                               "stdio_handler = \"file\"\n",
                               getuid(), getgid()));
  }

  Finished Virsh(const std::string& commands) const {
    return RunProgram({"timeout", "300", "virsh", "--quiet", "--connect",
                       "qemu:///embed?root=" + dir_ / "libvirt", commands});
  }

  // libvirt refuses to define a KVM domain where there is no KVM.
  std::string Save(const std::string& name, const std::string& xml) const {
    const bool kvm = access("/dev/kvm", R_OK | W_OK) == 0;
    return dir_.Write(name + ".xml",
                      kvm ? xml : absl::StrReplaceAll(xml, {{"type='kvm'", "type='qemu'"}}));
  }

  void Queue(Guest guest, const std::string& name) {
    guest.allocation_id = name;
    commands_.push_back("define --validate " + Save(name, RenderLibvirt(guest).value()));
  }

  // Each size at both ends of the host, and then every device that could be passed.
  void QueueEverySize(const Topology& host, const std::string& name) {
    const size_t units = host.units().size();
    for (size_t size = 1; size <= units; size *= 2) {
      Queue(GuestOf(host, 0, size, false), absl::StrCat(name, "-", size));
      Queue(GuestOf(host, units - size, size), absl::StrCat(name, "-", size, "-nics"));
    }
    Guest everything = GuestOf(host, 0, units, false);
    for (const DeviceKind kind : {DeviceKind::kNic, DeviceKind::kNvSwitch}) {
      for (const PciAddress& each : host.AddressesOf(kind)) everything.functions.push_back(each);
    }
    Queue(everything, name + "-everything");
  }

  void ExpectAllDefined() const {
    const Finished run = Virsh(absl::StrJoin(commands_, ";") + ";list --all --name");
    EXPECT_THAT(Lines(run.out), SizeIs(commands_.size())) << run.err;
  }

  std::string DefineAndDump(const std::string& xml) const {
    const Finished run = Virsh(absl::StrCat("define ", Save("domain", xml), ";dumpxml ",
                                            Select(xml, "/domain/name").at(0)));
    EXPECT_THAT(run.err, ::testing::Not(HasSubstr("error:")));
    return run.out;
  }

  const TempDir dir_;
  std::vector<std::string> commands_;
};

TEST_F(RealLibvirtTest, AcceptsEveryProfileAndSize) {
  for (const std::string& profile : sim::ProfileNames()) {
    QueueEverySize(SimulatedHost(profile), profile);
  }
  // More cards than a bus has slots.
  std::string crowded;
  for (int bus = 1; bus <= 40; ++bus) {
    absl::StrAppendFormat(&crowded, "0001:%02x:00.0 0200 15b3:1021 numa=0\n", bus);
  }
  QueueEverySize(SimulatedHost(crowded), "crowded");
  ExpectAllDefined();
}

TEST_F(RealLibvirtTest, AcceptsEveryCaptureAndSize) {
  if (!HaveCaptures()) GTEST_SKIP() << "needs the captures folder and python3";
  for (const char* file :
       {"dell-hgx-h100-8gpu.lspci-vvv.txt", "nvidiaDGX2.xml", "lassen-power9-4x-v100.xml",
        "tioga-4x-mi250x.xml", "aws-p5-8x-h100.xml", "aws-p6-8x-b200.xml",
        "aws-p4d-8x-a100-flat.xml", "ghw-vm-p100.tar.gz", "pci-domain-10000.tar.bz2"}) {
    QueueEverySize(CapturedHost(file), file);
  }
  ExpectAllDefined();
}

TEST_F(RealLibvirtTest, TakesTheCliquesAndALargeShape) {
  const Topology host = SimulatedHost("hgx-a100");
  Guest guest = GuestOf(host, 0, 8);
  guest.options.clique = true;
  guest.shape = {.vcpus = 288, .threads = 2, .huge_page = 1 << 30};
  const std::string dumped = DefineAndDump(RenderLibvirt(guest).value());
  EXPECT_THAT(Select(dumped, "//*[@name='x-nv-gpudirect-clique']"), SizeIs(8));
  EXPECT_THAT(Select(dumped, "//iommu/driver[@eim='on']"), SizeIs(1));
  guest.options.clique = false;
  EXPECT_THAT(RenderLibvirt(guest, dumped).value(), ::testing::Not(HasSubstr("clique")));
}

TEST_F(RealLibvirtTest, TheSchemaOfANewerOneTakesIommufd) {
  const char* root = getenv("GPUPART_NEW_LIBVIRT_ROOT");
  if (root == nullptr) GTEST_SKIP() << "needs libvirt 12.1 in GPUPART_NEW_LIBVIRT_ROOT";
  const Topology host = SimulatedHost("hgx-b200");
  Guest guest = GuestOf(host, 0, 8);
  guest.options.iommufd = true;
  const std::string file = Save("domain", RenderLibvirt(guest).value());
  const auto validate = [&](const std::string& prefix) {
    return RunProgram({"xmllint", "--noout", "--relaxng",
                       prefix + "/usr/share/libvirt/schemas/domain.rng", file});
  };
  EXPECT_EQ(validate(root).exit_code, 0) << validate(root).err;
  EXPECT_THAT(validate("").err, HasSubstr("fails to validate"));
}

TEST_F(RealLibvirtTest, RejectsAWrongTopology) {
  const Topology host = SimulatedHost("hgx-h100");
  const std::string wrong = absl::StrReplaceAll(RenderLibvirt(GuestOf(host, 0, 1)).value(),
                                                {{"pcie-switch-upstream-port", "pcie-root-port"}});
  const Finished run = Virsh("define " + Save("wrong", wrong));
  EXPECT_NE(run.exit_code, 0);
  EXPECT_THAT(run.err, HasSubstr("PCI"));
}

TEST_F(RealLibvirtTest, RendersAgainAfterADump) {
  const Topology host = SimulatedHost("hgx-h100");
  Guest all = GuestOf(host, 0, 8);
  all.tenant = kHostileText;
  std::vector<std::string> domains = {Domain(), VirtInstallDomain()};
  if (HaveCaptures()) {
    // Its machine type exists only on Ubuntu.
    domains.push_back(absl::StrReplaceAll(VelaDomain(), {{"pc-q35-focal-hpb", "q35"}}));
  }
  for (const std::string& domain : domains) {
    const std::string dumped = DefineAndDump(RenderLibvirt(all, domain).value());
    SCOPED_TRACE(dumped);
    EXPECT_THAT(Select(dumped, "//@tenant"), ::testing::ElementsAre(kHostileTextAsKept));
    EXPECT_EQ(RenderNcclTopology(all, dumped), RenderNcclTopology(all, domain));
    const std::string again = DefineAndDump(RenderLibvirt(all, dumped).value());
    EXPECT_EQ(Select(again, "//*").size(), Select(dumped, "//*").size());

    const std::string fewer = DefineAndDump(RenderLibvirt(GuestOf(host, 7, 1), again).value());
    EXPECT_THAT(Select(fewer, "//hostdev[alias]"), SizeIs(2));
    EXPECT_THAT(Select(fewer, "//controller[@type='pci'][alias]"), SizeIs(5));
    EXPECT_THAT(Select(fewer, "//pcihole64 | //maxphysaddr | //gpupart:allocation"), SizeIs(3));
  }
}

TEST_F(RealLibvirtTest, AcceptsSlicesAlsoAfterAMove) {
  const Topology host = SimulatedHost("pcie-l40s");
  for (const std::string uuid : {kMdevUuid, ""}) {
    const Guest from = SliceOf(host, 0, uuid);
    const Guest to = SliceOf(host, 7, absl::StrReplaceAll(uuid, {{"a", "b"}}));
    const std::string before = DefineAndDump(RenderLibvirt(from, Domain()).value());
    const std::string after =
        DefineAndDump(RetargetDomain(to, before, *PassedDevices(from).begin()).value());
    EXPECT_THAT(ReadDomainUse(after).value().devices,
                ::testing::ElementsAre(::testing::Key(*PassedDevices(to).begin())));
    const std::string machine =
        "//controller//@* | //devices/*/address/@* | //alias/@* | //cpu//@*";
    // libvirt sorts the controllers anew.
    EXPECT_THAT(Select(after, machine),
                ::testing::UnorderedElementsAreArray(Select(before, machine)));
    EXPECT_EQ(Virsh("undefine --nvram vm").exit_code, 0);
    Queue(from, "slice" + uuid);
  }
  ExpectAllDefined();
}

// QEMU's machine protocol.
class Monitor {
 public:
  explicit Monitor(const std::string& path) : socket_(socket(AF_UNIX, SOCK_STREAM, 0)) {
    sockaddr_un address{.sun_family = AF_UNIX};
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    if (connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) {
      Execute("qmp_capabilities");
    }
  }

  // Null if QEMU does not answer.
  Json Execute(const std::string& command) const {
    const std::string request = Json{{"execute", command}}.dump();
    send(socket_.get(), request.data(), request.size(), MSG_NOSIGNAL);
    std::string line;
    for (char byte = 0; read(socket_.get(), &byte, 1) == 1;) {
      line += byte;
      if (byte != '\n') continue;
      const Json reply = Json::parse(std::exchange(line, ""));
      if (reply.contains("return") || reply.contains("error")) return reply.value("return", Json());
    }
    return nullptr;
  }

 private:
  UniqueFd socket_;
};

struct Seen {
  // Of the GPUs' large BARs, by guest address.
  std::map<std::string, uint64_t> bars;
  std::set<std::string> nics;
};

void Collect(const Json& devices, uint64_t bar_size, Seen& seen) {
  for (const Json& device : devices) {
    if (device.contains("pci_bridge")) {
      Collect(device["pci_bridge"].value("devices", Json::array()), bar_size, seen);
      continue;
    }
    if (!absl::StrContains(device["qdev_id"].get<std::string>(), "stand-in")) continue;
    const std::string address =
        absl::StrFormat("0000:%02x:%02x.%x", device["bus"].get<int>(), device["slot"].get<int>(),
                        device["function"].get<int>());
    if (absl::StrContains(device["qdev_id"].get<std::string>(), "nic")) seen.nics.insert(address);
    for (const Json& region : device["regions"]) {
      if (region["size"] == bar_size && region["address"] > 0) {
        seen.bars[address] = region["address"];
      }
    }
  }
}

// QEMU makes the devices that are given as JSON last, which would be too late for the stand-ins.
std::string AsOptionList(const std::string& json) {
  return absl::StrReplaceAll(json, {{"{", ""}, {"}", ""}, {"\"", ""}, {":", "="}});
}

// Eight GPUs with BARs of the parameter's GiB, each beside a NIC.
class FirmwareTest : public RealLibvirtTest, public ::testing::WithParamInterface<int> {
 protected:
  // pci-testdev would not do: it has an I/O BAR, and there are too few ports for sixteen of those.
  void AddStandIn(std::vector<std::string>& arguments, const PciAddress& host_address,
                  const std::string& place) const {
    const bool gpu = host_.At(host_address).kind == DeviceKind::kGpu;
    const std::string id = absl::StrFormat("stand-in-%s%d.%d", gpu ? "gpu" : "nic",
                                           host_address.bus, host_address.function);
    arguments.insert(
        arguments.end(),
        {"-object",
         absl::StrFormat("memory-backend-ram,id=%s-bar,size=%dM,reserve=off", id,
                         gpu ? GetParam() * 1024 : 32),
         "-device", absl::StrFormat("ivshmem-plain,id=%s,memdev=%s-bar,%s", id, id, place)});
  }

  void ExpectMappedAsNcclSays(std::vector<std::string> arguments, int bits,
                              const std::string& nccl) const {
    arguments.insert(arguments.begin(),
                     {"timeout", "120", kQemu, "-nodefaults", "-nic", "none", "-display", "none",
                      "-bios", kOvmf, "-qmp", "unix:" + dir_ / "qmp,server=on,wait=off"});
    Process qemu(arguments);
    const uint64_t bar_size = static_cast<uint64_t>(GetParam()) << 30;
    Seen seen;
    // The timeout ends the wait if firmware never maps them.
    while (qemu.Running() && seen.bars.size() < 8) {
      std::this_thread::sleep_for(std::chrono::milliseconds(250));
      seen = {};
      for (const Json& bus : Monitor(dir_ / "qmp").Execute("query-pci")) {
        Collect(bus["devices"], bar_size, seen);
      }
    }
    // timeout passes this on to QEMU, which it cannot do with SIGKILL.
    qemu.Signal(SIGTERM);
    qemu.Wait();

    ASSERT_THAT(seen.bars, SizeIs(8)) << qemu.Stderr();
    std::vector<std::string> gpus;
    std::set<uint64_t> starts;
    for (const auto& [address, start] : seen.bars) {
      gpus.push_back(address);
      starts.insert(start);
      EXPECT_LE(start + bar_size, uint64_t{1} << bits);
    }
    EXPECT_THAT(starts, SizeIs(8));
    EXPECT_THAT(Select(nccl, "//pci[@class='0x030200']/@busid"),
                ::testing::UnorderedElementsAreArray(gpus));
    EXPECT_THAT(Select(nccl, "//pci[@class='0x020000']/@busid"),
                ::testing::UnorderedElementsAreArray(seen.nics));
  }

  // The larger BARs are tried two to a switch.
  const Topology host_ = SimulatedHost(absl::StrReplaceAll(
      sim::LoadDescription(GetParam() == 128 ? "hgx-h100" : "pcie-l40s").value(),
      {{":64G", absl::StrCat(":", GetParam(), "G")}}));
  const Guest guest_ = GuestOf(host_, 0, 8);
};

TEST_P(FirmwareTest, MapsEveryBarOfTheQemuArguments) {
  Guest guest = guest_;
  // Two CPUs keep the emulator light.
  guest.shape.vcpus = 2;
  const std::string rendered = RenderQemu(guest).value();
  const auto stand_in = [&](const PciAddress& source, const std::string& port) {
    std::vector<std::string> arguments;
    AddStandIn(arguments, source,
               absl::StrCat("multifunction=on,addr=0.", source.function, ",bus=", port));
    return arguments;
  };
  const int bits = std::stoi(rendered.substr(rendered.find("bits-limit=") + strlen("bits-limit=")));
  ExpectMappedAsNcclSays(EmulatedArguments(rendered, stand_in), bits,
                         RenderNcclTopology(guest).value());
}

TEST_P(FirmwareTest, MapsEveryBarOfAMergedDomain) {
  const std::string domain =
      Domain("",
             "<controller type='pci' index='1' model='pcie-expander-bus'><target busNr='250'/>"
             "</controller><controller type='pci' index='2' model='pcie-root-port'/>");
  const std::string xml = RenderLibvirt(guest_, domain).value();
  // libvirt builds a command line only for devices and NUMA nodes that this machine has.
  const std::string portable =
      Without(Without(xml, "<hostdev", "</hostdev>"), "<numatune", "</numatune>");
  const Finished native = Virsh("domxml-to-native qemu-argv --xml " + Save("domain", portable));
  ASSERT_EQ(native.exit_code, 0) << native.err;

  const std::set<std::string> wanted = {"-cpu", "-m", "-smp", "-numa", "-global", "-fw_cfg"};
  const std::vector<std::string> words =
      absl::StrSplit(native.out, absl::ByAnyChar(" '\n"), absl::SkipEmpty());
  std::vector<std::string> arguments = {"-machine", "q35,accel=tcg"};
  for (size_t i = 0; i + 1 < words.size(); ++i) {
    const std::string& value = words[i + 1];
    const bool is_bridge = absl::StrContains(value, "pcie-root-port") ||
                           absl::StrContains(value, "pxb-pcie") || absl::StrContains(value, "3130");
    const bool is_memory = absl::StrContains(value, "memory-backend-ram");
    if ((wanted.contains(words[i]) && !absl::StrContains(value, "pflash")) || is_bridge ||
        is_memory) {
      arguments.insert(arguments.end(), {words[i], is_bridge ? AsOptionList(value) : value});
    }
  }
  const std::vector<std::string> sources = Select(xml, "//hostdev/source/address/@bus");
  const std::vector<std::string> parents = Select(xml, "//hostdev/address/@bus");
  const std::vector<std::string> functions = Select(xml, "//hostdev/address/@function");
  for (size_t i = 0; i < sources.size(); ++i) {
    const std::string port =
        Select(xml, absl::StrCat("//controller[@index=", std::stoi(parents[i], nullptr, 0),
                                 "]/alias/@name"))
            .at(0);
    const PciAddress source{.bus = static_cast<uint8_t>(std::stoi(sources[i], nullptr, 0)),
                            .function = static_cast<uint8_t>(std::stoi(functions[i], nullptr, 0))};
    AddStandIn(arguments, source,
               absl::StrCat("multifunction=on,addr=0.", functions[i].substr(2), ",bus=", port));
  }
  ExpectMappedAsNcclSays(arguments, std::stoi(Select(xml, "//maxphysaddr/@bits").at(0)),
                         RenderNcclTopology(guest_, domain).value());
}

INSTANTIATE_TEST_SUITE_P(BarGib, FirmwareTest, ::testing::Values(128, 256),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace gpupart::testing
