// Linux boots on what the daemon renders for a whole HGX board, and says what it sees. The devices
// are emulated; tests/lab/nested_test.cc passes a few through VFIO.

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "gpupart/base/files.h"
#include "gpupart/sim/machine.h"
#include "guest/hosts.h"
#include "guest/libvirtd_fixture.h"
#include "tenant_guest.h"

namespace gpupart::testing {
namespace {

using ::testing::Contains;
using ::testing::SizeIs;

// A line of guest/describe.
struct InGuest {
  std::string address;
  std::string ids;
  int numa_node = -1;
  std::string root_port;
  int depth = 0;
  uint64_t largest_bar = 0;
};

std::string Compact(const std::string& xml) {
  return absl::StrReplaceAll(xml, {{"\n", ""}, {"  ", ""}});
}

class Boot : public LibvirtdFixture {
 protected:
  void SetUp() override {
    if (const std::string lacks = TenantGuest::Lacks(); !lacks.empty())
      GTEST_SKIP() << "needs " << lacks;
    LibvirtdFixture::SetUp();
    if (IsSkipped()) return;
    guest_.emplace();
    Build("hgx-h100");
    SetLibvirtSettings(
        "", R"(, "network": {"isolated_elsewhere": true}, "timeouts": {"agent_seconds": 20})");
    Restart();
    allocation_ = client().Allocate("vm", "gpus {count: 8} nics {per_gpu: 1}").value();
  }

  void TearDown() override {
    if (guest_ && HasFailure()) std::cerr << ReadFile(guest_->console()).value_or("");
    LibvirtdFixture::TearDown();
  }

  std::string Render(const std::string& format, const std::string& rest) const {
    return client()
        .Ask<v1::RenderGuestResponse>(
            absl::StrCat("allocation_id: 'vm' format: GUEST_FORMAT_", format, " ", rest))
        .value()
        .content();
  }

  // By the bus that the device has on the host.
  std::map<int, InGuest> LookInside() const {
    std::map<int, InGuest> devices;
    for (const std::string& line : Lines(guest_->Run("/run/lab/describe"))) {
      InGuest seen;
      int bus = 0;
      std::istringstream(line) >> seen.address >> seen.ids >> bus >> seen.numa_node >>
          seen.root_port >> seen.depth >> seen.largest_bar;
      devices[bus] = seen;
    }
    return devices;
  }

  void ExpectTheHostsShapeInside(const std::string& nccl) {
    inside_ = LookInside();
    ASSERT_THAT(inside_, SizeIs(16));
    std::set<std::string> root_ports;
    for (const v1::NicPair& pair : allocation_.nic_pairs()) {
      SCOPED_TRACE(pair.gpu_address());
      for (const std::string& address : {pair.gpu_address(), pair.nic_address()}) {
        const Device& device = host_.At(Pci(address));
        const InGuest& seen = inside_[device.address.bus];
        EXPECT_EQ(seen.ids, device.Ids());
        EXPECT_EQ(seen.numa_node, device.numa_node);
        EXPECT_EQ(seen.largest_bar, std::ranges::max(device.bars, {}, &Bar::size).size);
        // The root bus, its port, the two ports of a switch, and the device.
        EXPECT_EQ(seen.depth, 5);
        EXPECT_THAT(Select(nccl, absl::StrCat("//cpu[@numaid=", seen.numa_node, "]//@busid")),
                    Contains(seen.address));
      }
      const std::string& port = inside_[Pci(pair.gpu_address()).bus].root_port;
      EXPECT_EQ(inside_[Pci(pair.nic_address()).bus].root_port, port);
      root_ports.insert(port);
    }
    EXPECT_THAT(root_ports, SizeIs(8));
    EXPECT_EQ(guest_->Run("cat /sys/devices/system/node/node*/cpulist"), "0\n1\n");
    EXPECT_EQ(guest_->Run("dmesg | grep -iE 'no space for .mem|can.t claim|WARNING:'"), "");
    EXPECT_EQ(guest_->Run("cat /var/run/nvidia-topologyd/virtualTopology.xml"), Compact(nccl));
  }

  [[nodiscard]] bool AllBecome(v1::HealthState state) const {
    return Eventually(
        [&] {
          return std::ranges::all_of(client().Get("vm")->devices(), [&](const v1::Device& device) {
            return device.kind() != v1::DEVICE_KIND_GPU || device.health().state() == state;
          });
        },
        std::chrono::seconds(90));
  }

  // A line in the guest's kernel log, in the driver's words, about the sixth GPU.
  void ExpectAnXidToReachTheHost() {
    const PciAddress gpu = GpusOf(allocation_).at(5);
    const std::string& there = inside_[gpu.bus].address;
    guest_->Run(absl::StrCat("echo 'NVRM: Xid (PCI:", there.substr(0, there.find('.')),
                             "): 95, pid=7, name=train, Uncontained: FBHUB' >/dev/kmsg"));
    ASSERT_TRUE(GetsConditions("vm", "GUEST_REPORTS_FAULT"));
    EXPECT_THAT(client().Get("vm")->conditions(0).message(),
                HasSubstr(gpu.ToString() + " is reported by its guest for Xid 95"));
    for (const PciAddress& each : GpusOf(allocation_)) {
      const v1::DeviceHealth health = client().Device(each.ToString()).health();
      EXPECT_EQ(health.state(), each == gpu ? v1::HEALTH_STATE_FAULTY : v1::HEALTH_STATE_HEALTHY);
      EXPECT_TRUE(health.reported_by_guest());
    }
  }

  // Only the devices, and the pins to this machine's nodes and CPUs, are changed.
  std::string Emulated(std::string xml) const {
    std::vector<std::string> arguments = guest_->FileSystems();
    const std::vector<std::string> sources = Select(xml, "//hostdev/source/address/@bus");
    const std::vector<std::string> parents = Select(xml, "//hostdev/address/@bus");
    for (size_t index = 0; index < sources.size(); ++index) {
      const std::string port =
          Select(xml, absl::StrCat("//controller[@type='pci'][@index=",
                                   std::stoi(parents[index], nullptr, 0), "]/alias/@name"))
              .at(0);
      const PciAddress source{.bus = static_cast<uint8_t>(std::stoi(sources[index], nullptr, 0))};
      std::ranges::copy(guest_->StandIn(host_.At(source), port), std::back_inserter(arguments));
    }
    for (const std::string name : {"hostdev", "numatune", "cputune"})
      xml = Without(xml, absl::StrCat("<", name), absl::StrCat("</", name, ">"));
    std::string added;
    for (const std::string& each : arguments)
      absl::StrAppend(&added, "<qemu:arg value='", each, "'/>");
    return absl::StrReplaceAll(xml, {{"</qemu:commandline>", added + "</qemu:commandline>"}});
  }

  const Topology host_ = SimulatedHost("hgx-h100");
  std::optional<TenantGuest> guest_;
  v1::Allocation allocation_;
  std::map<int, InGuest> inside_;
};

TEST_F(Boot, UnderLibvirtWithCloudInit) {
  Define(absl::StrCat(
      "<domain type='qemu'><name>tenant</name><memory unit='GiB'>2</memory><vcpu>2</vcpu>"
      "<os firmware='efi'><type arch='x86_64' machine='q35'>hvm</type>"
      "<firmware><feature enabled='no' name='secure-boot'/></firmware><kernel>",
      guest_->kernel(), "</kernel><initrd>", guest_->initramfs(), "</initrd><cmdline>",
      TenantGuest::kKernelArguments,
      "</cmdline></os><features><acpi/></features><devices><controller type='usb' "
      "model='none'/><memballoon model='none'/>"
      "<serial type='file'><source path='",
      guest_->console(), "'/></serial></devices></domain>"));
  ASSERT_OK(Attach("vm", "tenant"));
  const std::string domain = "domain_xml: '" + absl::CEscape(Stored("tenant")) + "'";
  guest_->UseCloudInit(Render("CLOUD_INIT", domain));
  Define(Emulated(Stored("tenant")));
  Virsh({"start", "tenant"});

  ExpectTheHostsShapeInside(Render("NCCL", domain));
  EXPECT_THAT(guest_->Run("cat /run/cloud-init/result.json"), HasSubstr(R"("errors": [])"));
  EXPECT_EQ(guest_->Run(". /etc/nccl.conf && cat $NCCL_TOPO_FILE"), Render("NCCL", domain));
  ASSERT_TRUE(AllBecome(v1::HEALTH_STATE_HEALTHY));

  // The stand-ins have no RDMA driver, and the stand-in GPU driver has no version.
  const v1::Agent agent = client().Get("vm")->agent();
  EXPECT_THAT(agent.failed_checks(), Contains(HasSubstr("has no RDMA port")).Times(8));
  EXPECT_THAT(agent.failed_checks(), Contains(HasSubstr("NVIDIA driver is not loaded")));
  EXPECT_THAT(agent.failed_checks(), SizeIs(9));
  ExpectAnXidToReachTheHost();

  daemon_->Kill();
  Restart();
  EXPECT_TRUE(Eventually([&] {
    return client().Device(GpusOf(allocation_).at(5).ToString()).health().state() ==
           v1::HEALTH_STATE_FAULTY;
  }));
  guest_->Run("systemctl stop gpupart-agent");
  EXPECT_TRUE(AllBecome(v1::HEALTH_STATE_UNKNOWN));
  EXPECT_EQ(guest_->Run("cd /etc/gpupart; : >expected; systemctl start gpupart-refresh; grep -c "
                        "^device expected"),
            "16\n");

  Virsh({"destroy", "tenant"});
  EXPECT_THAT(client().Release("vm", "detach_domains: true").value().quarantined_devices(),
              IsEmpty());
  EXPECT_EQ(client().Host().gpus().free(), 8);
}

TEST_F(Boot, UnderQemuWithoutCloudInit) {
  const std::string shape = "shape {vcpus: 2 memory_mib: 2048}";
  std::vector<std::string> command = {"qemu-system-x86_64",
                                      "-nodefaults",
                                      "-display",
                                      "none",
                                      "-no-reboot",
                                      "-bios",
                                      "/usr/share/ovmf/OVMF.fd",
                                      "-serial",
                                      "file:" + guest_->console(),
                                      "-kernel",
                                      guest_->kernel(),
                                      "-initrd",
                                      guest_->initramfs(),
                                      "-append",
                                      TenantGuest::kKernelArguments};
  std::ranges::copy(guest_->FileSystems(), std::back_inserter(command));
  std::ranges::copy(EmulatedArguments(Render("QEMU", shape),
                                      [&](const PciAddress& source, const std::string& bus) {
                                        return guest_->StandIn(host_.At(source), bus);
                                      }),
                    std::back_inserter(command));
  // Cloud Hypervisor's way to carry the file, under another name so that it stays a credential.
  const std::string platform = Render("CLOUD_HYPERVISOR", shape);
  const std::vector<std::string> oem =
      absl::StrSplit(platform.substr(platform.find("tmpfiles.extra")), absl::ByAnyChar(",]"));
  command.insert(command.end(), {"-smbios", "type=11,value=io.systemd.credential:by." + oem[0]});
  Process qemu(command);
  ExpectTheHostsShapeInside(Render("NCCL", shape));
  EXPECT_EQ(guest_->Run("systemd-tmpfiles --create /run/credentials/@system/by.tmpfiles.extra; "
                        "cat /run/nvidia-topologyd/virtualTopology.xml"),
            Compact(Render("NCCL", shape + " for_cloud_hypervisor: true")));

  // The guest's side for Cloud Hypervisor is installed by hand. With vsock's loopback in place of
  // that hypervisor, a relay takes the reports to QEMU's channel.
  UnpackCloudConfig(Render("CLOUD_INIT", shape + " for_cloud_hypervisor: true"),
                    guest_->shared() / "files");
  EXPECT_EQ(guest_->Run(R"(
      cp -r files/* /; systemctl start gpupart-refresh
      for module in vsock vmw_vsock_virtio_transport_common vsock_loopback; do insmod $module.ko; done
      systemctl start gpupart-agent.socket
      systemd-run --quiet --property StandardOutput=file:/dev/virtio-ports/io.gpupart.agent.0 \
        /usr/bin/python3 -S -c 'import os, socket
s = socket.socket(socket.AF_VSOCK); s.connect((1, 9481)); os.dup2(s.fileno(), 0); os.execlp("cat", "cat")')"),
            "");
  ASSERT_TRUE(AllBecome(v1::HEALTH_STATE_HEALTHY));
  ExpectAnXidToReachTheHost();
  qemu.Signal(SIGKILL);
  EXPECT_TRUE(AllBecome(v1::HEALTH_STATE_UNKNOWN));
}

}  // namespace
}  // namespace gpupart::testing
