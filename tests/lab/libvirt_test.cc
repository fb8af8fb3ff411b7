// The packaged daemon and hook with Debian's libvirtd, which starts a nested VM on the devices.

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "gpupart/base/files.h"
#include "lab/devices.h"
#include "lab/service_fixture.h"
#include "support/status_matchers.h"

namespace gpupart::lab {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

// It stays paused, so no firmware costs time. With PCIe's own hot-plug, QEMU takes a device out of
// a slot that has no power without asking the guest.
constexpr char kDomain[] =
    R"(<domain type='qemu' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
  <name>vm</name>
  <memory unit='MiB'>64</memory>
  <os><type arch='x86_64' machine='q35'>hvm</type></os>
  <devices>
    <controller type='pci' model='pcie-root'/>
    <controller type='pci' model='pcie-root-port'/>
    <controller type='pci' model='pcie-root-port'/>
    <controller type='usb' model='none'/>
    <memballoon model='none'/>
  </devices>
  <qemu:commandline>
    <qemu:arg value='-global'/>
    <qemu:arg value='ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off'/>
  </qemu:commandline>
</domain>)";

PciAddress NicOf(const PciAddress& gpu) { return {0, static_cast<uint8_t>(gpu.bus + 1)}; }

// Where QEMU has a device of the host.
struct Place {
  // The nearest switch above it, and the bus at the top.
  std::string pcie_switch;
  std::string root_bus;
};

struct QemuTree {
  std::map<PciAddress, Place> passed;
  // By the expander's id, which is also its bus's name.
  std::map<std::string, int> cells;
};

QemuTree AskQemu() {
  const std::string text = Shell("virsh qemu-monitor-command vm --hmp info qtree");
  QemuTree tree;
  // By indentation: the "bus: NAME" and "dev: DRIVER, id "ID"" lines above the current one.
  std::map<size_t, std::string> above;
  for (const absl::string_view raw : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    absl::string_view line = absl::StripAsciiWhitespace(raw);
    const size_t depth = raw.find_first_not_of(' ');
    above.erase(above.lower_bound(depth), above.end());
    if (absl::StartsWith(line, "bus: ") || absl::StartsWith(line, "dev: ")) {
      above[depth] = std::string(line);
    } else if (absl::ConsumePrefix(&line, "numa_node = ")) {
      const Words quoted = absl::StrSplit(above.rbegin()->second, '"');
      tree.cells[quoted.at(1)] = std::stoi(std::string(line));
    } else if (absl::ConsumePrefix(&line, "host = \"")) {
      Place& place = tree.passed[PciAddress::Parse(absl::StripSuffix(line, "\"")).value()];
      for (const auto& [indent, parent] : above) {
        if (parent.starts_with("dev: x3130-upstream")) place.pcie_switch = parent;
        if (indent > 0 && parent.starts_with("bus: ") && place.root_bus.empty()) {
          place.root_bus = parent.substr(parent.find(' ') + 1);
        }
      }
    }
  }
  return tree;
}

class Libvirt : public ServiceFixture {
 protected:
  static void SetUpTestSuite() {
    if (!PathExists("/lib/systemd/system/libvirtd.socket") ||
        !PathExists("/sbin/apparmor_parser")) {
      std::cout << "Skipped: this needs libvirt-daemon-system, libvirt-clients and apparmor\n";
      exit(77);
    }
    ServiceFixture::SetUpTestSuite();
    // The build machine's own domains and networks go, and so does all that only costs time.
    Shell(R"(rm -rf /etc/libvirt/qemu/* /etc/libvirt/hooks/* /usr/bin/qemu-system-i386
      find /usr/lib/*/libvirt/connection-driver -name '*.so' ! -name '*_qemu.so' -delete
      systemctl start libvirtd.socket)");
    InstallPackage();
    EXPECT_OK(ReplaceFile(kConfig, R"({"nics": {"models": ["1af4:1041"]},
      "network": {"isolated_elsewhere": true},
      "libvirt": {"timeout_seconds": 150}, "monitor_interval_seconds": 3})"));
    Shell("systemctl restart gpupartd");
    // Nothing but the daemon has used libvirt's socket.
    EXPECT_TRUE(WaitUntil([] {
      return Shell("systemctl show libvirtd --value --property ActiveState") == "active";
    }));
    EXPECT_OK(ReplaceFile("/run/vm.xml", kDomain));
    Shell("virsh define /run/vm.xml");
  }

  void TearDown() override {
    ServiceFixture::TearDown();
    if (HasFailure()) std::cout << Shell("journalctl --unit libvirtd --lines 30") << "\n";
  }
};

TEST_F(Libvirt, ANestedVmHasEachGpuBesideItsNicAndCannotStartOnThemLater) {
  const Json allocated = Ctl({"allocate", "job", "--partition", "2", "--nics", "1"});
  ASSERT_THAT(allocated, Succeeds());
  ASSERT_THAT(Ctl({"attach", "job", "vm"}), Succeeds());
  Shell("virsh dumpxml vm >/run/stale.xml; virsh start --paused vm");

  QemuTree tree = AskQemu();
  EXPECT_EQ(tree.passed.size(), AddressesOf(allocated).size());
  for (size_t index = 4; index < 8; ++index) {
    const PciAddress gpu = kGpus.at(index);
    SCOPED_TRACE(gpu);
    const Place& place = tree.passed[gpu];
    EXPECT_NE(place.pcie_switch, "");
    EXPECT_EQ(place.pcie_switch, tree.passed[NicOf(gpu)].pcie_switch);
    EXPECT_THAT(tree.cells, ::testing::ElementsAre(::testing::Pair(place.root_bus, 0)));
  }
  EXPECT_NE(tree.passed[kGpus[4]].pcie_switch, tree.passed[kGpus[6]].pcie_switch);
  // The guest's one cell is on the host's node 1, where these GPUs are.
  const Json memory = Json::parse(Shell("virsh qemu-monitor-command vm query-memdev"));
  EXPECT_EQ(memory["return"][0]["host-nodes"], Json::array({1}));
  EXPECT_TRUE(WaitUntil([] {
    return Ctl({"show", "job"})["allocation"]["domain"]["state"] == "DOMAIN_STATE_RUNNING";
  }));

  EXPECT_THAT(Ctl({"detach", "job"}), IsRefused("DEVICE_HELD", "without hot-plug"));
  EXPECT_THAT(Ctl({"release", "--detach", "job"}), IsRefused("DEVICE_HELD", "qemu"));
  Shell("virsh destroy vm");
  EXPECT_THAT(Ctl({"release", "job"}), IsRefused("DOMAIN_ATTACHED", "\"vm\""));
  EXPECT_EQ(Ctl({"release", "--detach", "job"})["quarantinedDevices"], Json::array());
  EXPECT_THAT(Shell("! virsh create /run/stale.xml 2>&1"), HasSubstr("which was released"));
}

TEST_F(Libvirt, ARunningVmGetsEveryDeviceOrNone) {
  Shell("virsh start --paused vm");
  // libvirt takes the GPU and then refuses its emulated audio function, which is not PCI Express.
  ASSERT_THAT(Ctl({"allocate", "half", "--device", kGpuWithAudio.ToString()}), Succeeds());
  EXPECT_THAT(Ctl({"attach", "half", "vm"}), IsRefused("DOMAIN_UNSUITABLE", kAudio.ToString()));
  EXPECT_EQ(Ctl({"release", "half"})["quarantinedDevices"], Json::array());

  ASSERT_THAT(Ctl({"allocate", "job", "--device", kGpus[0].ToString(), "--nics", "1"}), Succeeds());
  const Json attached = Ctl({"attach", "job", "vm"});
  ASSERT_THAT(attached, Succeeds());
  EXPECT_EQ(attached["hotPlugged"], true);
  EXPECT_THAT(AskQemu().passed,
              ::testing::ElementsAre(::testing::Key(kGpus[0]), ::testing::Key(NicOf(kGpus[0]))));
  EXPECT_EQ(Shell("virsh 'dumpxml vm; dumpxml --inactive vm' | grep -c 'gpupart:allocation .*job'"),
            "2");

  EXPECT_EQ(Ctl({"detach", "job"})["domains"], Json::array({"vm"}));
  EXPECT_THAT(AskQemu().passed, IsEmpty());
  EXPECT_EQ(Ctl({"release", "job"})["quarantinedDevices"], Json::array());
  Shell("virsh destroy vm");
}

TEST_F(Libvirt, ADomainThatItsOwnerDefinedCountsWhileTheSocketIsAbsent) {
  ASSERT_THAT(Ctl({"allocate", "job", "--device", kGpus[0].ToString()}), Succeeds());
  Shell(
      "virsh dumpxml vm >/run/plain.xml; gpupartctl render job --domain /run/plain.xml "
      ">/run/own.xml; "
      "virsh define /run/own.xml");
  ASSERT_TRUE(WaitUntil([] { return Ctl({"show", "job"})["allocation"].contains("domain"); }));
  const auto restart_and_release = [] {
    Shell("systemctl restart gpupartd");
    return Ctl({"release", "job"});
  };
  // Without its definition on the disk, only the daemon's memory of it is left.
  Shell(
      "systemctl stop 'libvirtd*.socket' libvirtd; rm -f /run/libvirt/libvirt-sock*; "
      "mv /etc/libvirt/qemu/vm.xml /run/vm.stored");
  EXPECT_THAT(restart_and_release(), IsRefused("LIBVIRT_UNAVAILABLE", "job"));

  // And here only the definition is.
  Shell(
      "mv /run/vm.stored /etc/libvirt/qemu/vm.xml; systemctl stop gpupartd; "
      "rm /var/lib/gpupart/state.db*; systemctl start gpupartd");
  const std::string partition = absl::StrCat(ActivePartitions().at(0));
  ASSERT_TRUE(WaitUntil([&] {
    return !Ctl({"adopt", "job", "--device", kGpus[0].ToString(), "--partition", partition})
                .contains("error");
  }));
  EXPECT_THAT(Ctl({"release", "job"}), IsRefused("LIBVIRT_UNAVAILABLE", "job"));

  Shell("systemctl start libvirtd.socket");
  EXPECT_EQ(Ctl({"release", "job", "--detach"})["quarantinedDevices"], Json::array());
}

// It comes last, since the profile stays loaded.
TEST_F(Libvirt, UnderAppArmorTheHookRunsTheClientFromAnyPrefix) {
  Shell(R"(mountpoint -q /sys/kernel/security || mount -t securityfs none /sys/kernel/security
    apparmor_parser --skip-cache --add /etc/apparmor.d/usr.sbin.libvirtd
    echo 'security_driver = "none"' >>/etc/libvirt/qemu.conf
    systemctl restart libvirtd
    mkdir -p /opt/gpupart/bin
    cp /usr/bin/gpupartctl /opt/gpupart/bin
    sed -i 's,^installed_in=.*,installed_in=/opt/gpupart/bin,' /etc/libvirt/hooks/qemu.d/gpupart)");
  ASSERT_EQ(Shell("cat /proc/$(systemctl show libvirtd --value --property MainPID)/attr/current"),
            "libvirtd (enforce)");
  EXPECT_THAT(Shell("! aa-exec --profile libvirtd -- sh -c /opt/gpupart/bin/gpupartctl 2>&1"),
              HasSubstr("Permission denied"));

  ASSERT_THAT(Ctl({"allocate", "job", "--device", kGpus[0].ToString()}), Succeeds());
  ASSERT_THAT(Ctl({"attach", "job", "vm"}), Succeeds());
  Shell("virsh 'start --paused vm; destroy vm' && virsh dumpxml vm >/run/stale.xml");
  EXPECT_EQ(Ctl({"release", "job", "--detach"})["quarantinedDevices"], Json::array());
  EXPECT_THAT(Shell("! virsh create /run/stale.xml 2>&1"), HasSubstr("which was released"));
}

}  // namespace
}  // namespace gpupart::lab
