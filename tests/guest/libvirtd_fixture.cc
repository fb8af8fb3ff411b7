#include "libvirtd_fixture.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/substitute.h>
#include <unistd.h>

#include <csignal>

#include "gpupart/base/files.h"
#include "hosts.h"

namespace gpupart::testing {
namespace {

constexpr char kLibvirtd[] = "/usr/sbin/libvirtd";
constexpr uid_t kNobody = 65534;

// Keeps what libvirt learns of QEMU, which takes it seconds, from one test to the next.
const TempDir& Cache() {
  static const TempDir cache;
  return cache;
}

}  // namespace

void LibvirtdFixture::SetUp() {
  if (!PathExists(kLibvirtd) || !HaveProgram("virsh") || !HaveProgram("qemu-system-x86_64")) {
    GTEST_SKIP() << "needs libvirt-clients, libvirt-daemon-driver-qemu and qemu-system-x86";
  }
  dir_.Write("libvirt/qemu.conf", "stdio_handler = \"file\"\nsecurity_driver = \"none\"\n");
  if (geteuid() == 0) {
    ASSERT_EQ(
        RunProgram({"chown", "-R", absl::StrCat(kNobody), dir_.path(), Cache().path()}).exit_code,
        0);
  }
  StartLibvirtd();
}

void LibvirtdFixture::TearDown() {
  if (!libvirtd_) return;
  libvirtd_->Signal(SIGCONT);
  if (!libvirtd_->Running()) StartLibvirtd();
  // QEMU would outlive libvirtd.
  for (const std::string& name : Lines(Virsh({"list", "--name"}))) Virsh({"destroy", name});
  DaemonFixture::TearDown();
  StopLibvirtd();
  if (HasFailure()) std::cerr << libvirtd_->Stderr();
}

std::string LibvirtdFixture::Uri() const {
  return "qemu+unix:///session?socket=" + dir_ / "run/libvirt/libvirt-sock";
}

void LibvirtdFixture::StartDaemon(const std::string& settings) {
  Build(UnrealHost());
  SetLibvirtSettings(settings);
  Restart();
}

void LibvirtdFixture::SetLibvirtSettings(const std::string& settings, const std::string& others) {
  daemon_->SetConfig(absl::StrCat(R"("libvirt": {"uri": ")", Uri(), "\"", settings, "}", others));
}

void LibvirtdFixture::StartLibvirtd() {
  std::vector<std::string> command;
  // As root it would use the machine's own folders.
  if (geteuid() == 0) {
    command = {"setpriv", absl::StrCat("--reuid=", kNobody), absl::StrCat("--regid=", kNobody),
               "--clear-groups"};
  }
  command.insert(command.end(),
                 {"env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + dir_.path(),
                  "XDG_CONFIG_HOME=" + dir_.path(), "XDG_RUNTIME_DIR=" + dir_ / "run",
                  "XDG_CACHE_HOME=" + Cache().path(), kLibvirtd});
  libvirtd_.emplace(command);
  ASSERT_TRUE(Eventually([&] {
    return !libvirtd_->Running() ||
           RunProgram({"virsh", "--connect", Uri(), "list"}).exit_code == 0;
  }));
  ASSERT_TRUE(libvirtd_->Running()) << libvirtd_->Stderr();
}

void LibvirtdFixture::StopLibvirtd() {
  libvirtd_->Signal(SIGTERM);
  libvirtd_->Wait();
}

std::string LibvirtdFixture::Virsh(const std::vector<std::string>& arguments) const {
  std::vector<std::string> command = {"timeout", "200", "virsh", "--quiet", "--connect", Uri()};
  command.insert(command.end(), arguments.begin(), arguments.end());
  const Finished run = RunProgram(command);
  EXPECT_EQ(run.exit_code, 0) << arguments.at(0) << ": " << run.err;
  return run.out;
}

void LibvirtdFixture::Define(const std::string& xml) const {
  Virsh({"define", dir_.Write("domain.xml", xml)});
}

std::string LibvirtdFixture::Stored(const std::string& name) const {
  return Virsh({"dumpxml", "--inactive", "--security-info", name});
}

absl::StatusOr<v1::AttachDomainResponse> LibvirtdFixture::Attach(const std::string& id,
                                                                 const std::string& domain,
                                                                 const std::string& rest) const {
  return client().Ask<v1::AttachDomainResponse>(
      absl::Substitute("allocation_id: '$0' domain: '$1' $2", id, domain, rest));
}

absl::StatusOr<v1::DetachDomainResponse> LibvirtdFixture::Detach(const std::string& id) const {
  return client().Ask<v1::DetachDomainResponse>("allocation_id: '" + id + "'");
}

bool LibvirtdFixture::ShowsDomain(const std::string& id, v1::DomainState state) const {
  return Eventually([&] {
    const v1::Allocation allocation = client().Get(id).value();
    return allocation.has_domain() && allocation.domain().state() == state;
  });
}

bool LibvirtdFixture::Announces(const std::string& event, int times) const {
  return Eventually([&] { return client().CountEvents(event) >= times; });
}

std::string TinyDomain(const std::string& name, const std::string& devices) {
  return absl::Substitute(
      "<domain type='qemu'><name>$0</name><memory unit='MiB'>64</memory>"
      "<os><type arch='x86_64' machine='q35'>hvm</type></os><features><acpi/></features>"
      "<devices><controller type='usb' model='none'/><memballoon "
      "model='none'/>$1</devices></domain>",
      name, devices);
}

std::string UnrealHost() { return absl::StrReplaceAll(SmallPcieHost(), {{"0000:", "7fff:"}}); }

std::string HostDeviceOnBus(const std::string& bus) {
  return "<hostdev mode='subsystem' type='pci' managed='no'><source><address domain='0x7fff' "
         "bus='0x" +
         bus + "' slot='0' function='0'/></source></hostdev>";
}

}  // namespace gpupart::testing
