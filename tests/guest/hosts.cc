#include "hosts.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <pugixml.hpp>
#include <stdexcept>

#include "gpupart/base/files.h"
#include "gpupart/resources/pci/discovery.h"
#include "gpupart/sim/machine.h"
#include "support/process.h"
#include "support/test_files.h"

namespace gpupart::testing {
namespace {

// A sysfs tree is thousands of small files, which are several times quicker to make in memory.
std::unique_ptr<TempDir> TreeDir() {
  constexpr char kMemory[] = "/dev/shm";
  std::error_code error;
  const bool roomy = std::filesystem::space(kMemory, error).available > (1U << 30) && !error;
  if (!roomy || getenv("TMPDIR") != nullptr) return std::make_unique<TempDir>();
  setenv("TMPDIR", kMemory, 1);
  auto dir = std::make_unique<TempDir>();
  unsetenv("TMPDIR");
  return dir;
}

}  // namespace

Topology SimulatedHost(const std::string& profile_or_description) {
  const std::unique_ptr<TempDir> dir = TreeDir();
  const std::string description = absl::StrContains(profile_or_description, '\n')
                                      ? profile_or_description
                                      : sim::LoadDescription(profile_or_description).value();
  return Discover({.root = sim::Machine::Create(*dir / "sim", description).value().root()});
}

bool HaveCaptures() { return PathExists(ReferenceDataPath("captures")) && HaveProgram("python3"); }

Topology CapturedHost(const std::string& file) {
  const std::unique_ptr<TempDir> dir = TreeDir();
  const std::string capture = ReferenceDataPath("captures/" + file);
  const Finished run =
      absl::StrContains(file, ".tar.")
          ? RunProgram({"python3", "-m", "tarfile", "--extract", capture, dir->path()})
          : RunProgram({ReferenceDataPath("tools/capture-to-sysfs"), capture, dir->path()});
  if (run.exit_code != 0) throw std::runtime_error(file + ": " + run.err);
  const bool in_folder = !PathExists(*dir / "sys");
  return Discover({.root = in_folder ? *dir / ListDirectory(dir->path()).at(0) : dir->path()});
}

Guest GuestOf(const Topology& host, size_t first, size_t count, bool with_nics) {
  Guest guest{.topology = host, .allocation_id = "job-1", .tenant = "alice"};
  std::vector<PciAddress> nics = host.AddressesOf(DeviceKind::kNic);
  for (size_t i = first; i < first + count; ++i) {
    const Unit& unit = host.units().at(i);
    guest.functions.insert(guest.functions.end(), unit.functions.begin(), unit.functions.end());
    if (!with_nics || nics.empty()) continue;
    const auto nearest =
        std::min_element(nics.begin(), nics.end(), [&](const PciAddress& a, const PciAddress& b) {
          return Distance(unit.location, host.LocationOf(a)) <
                 Distance(unit.location, host.LocationOf(b));
        });
    guest.functions.push_back(*nearest);
    nics.erase(nearest);
  }
  return guest;
}

Guest GuestWith(const Topology& host, const std::vector<std::string>& addresses) {
  Guest guest = GuestOf(host, 0, 0);
  for (const std::string& address : addresses) {
    guest.functions.push_back(PciAddress::Parse(address).value());
  }
  return guest;
}

Guest SliceOf(const Topology& host, size_t unit, const std::string& mdev_uuid) {
  const PciAddress gpu = host.units().at(unit).gpus.at(0);
  Guest guest = GuestOf(host, 0, 0);
  guest.slice = {
      gpu,
      {.kind = Slice::Kind::kTimeSlicedVgpu, .mdev_uuid = mdev_uuid},
      {.vf = PciAddress{gpu.domain, gpu.bus, gpu.device, 4}, .mediated = !mdev_uuid.empty()}};
  return guest;
}

std::string VelaDomain() {
  return ReadFile(ReferenceDataPath("captures/ibm-vela-a100-q35.xml")).value();
}

std::string Domain(const std::string& settings, const std::string& devices) {
  return absl::StrCat(
      "<domain type='qemu'>\n  <name>vm</name>\n  <memory unit='GiB'>5</memory>\n"
      "  <vcpu>4</vcpu>\n  <os firmware='efi'><type machine='q35'>hvm</type></os>\n  ",
      settings, "\n  <devices>\n    ", devices, "\n  </devices>\n</domain>\n");
}

std::string VirtInstallDomain() {
  std::string ports;
  for (int i = 0; i < 14; ++i) ports += "    <controller type=\"pci\" model=\"pcie-root-port\"/>\n";
  return R"(<?xml version="1.0" encoding="UTF-8"?>
<!-- Kept by the platform team -->
<domain type="qemu">
  <name>trainer</name>
  <description>Zoë's "big" VM &amp; <![CDATA[<notes>]]>&#13;</description>
  <metadata>
    <libosinfo:libosinfo xmlns:libosinfo="http://libosinfo.org/xmlns/libvirt/domain/1.0">
      <libosinfo:os id="http://debian.org/debian/12"/>
    </libosinfo:libosinfo>
  </metadata>
  <memory>67108864</memory>
  <currentMemory>67108864</currentMemory>
  <vcpu>16</vcpu>
  <os firmware="efi">
    <type arch="x86_64" machine="q35">hvm</type>
    <boot dev="hd"/>
  </os>
  <features>
    <acpi/>
    <apic/>
  </features>
  <devices>
    <!-- The system disk -->
    <disk type="file" device="disk">
      <source file="/var/lib/libvirt/images/it's.qcow2"/>
      <target dev="vda" bus="virtio"/>
    </disk>
    <controller type="usb" model="qemu-xhci" ports="15"/>
    <controller type="pci" model="pcie-root"/>
)" + ports +
         R"(    <interface type="user">
      <model type="virtio"/>
    </interface>
    <console type="pty"/>
    <memballoon model="virtio"/>
    <rng model="virtio">
      <backend model="random">/dev/urandom</backend>
    </rng>
  </devices>
</domain>
)";
}

std::vector<std::string> Select(const std::string& xml, const std::string& xpath) {
  pugi::xml_document document;
  if (!document.load_string(xml.c_str())) throw std::runtime_error("not XML: " + xml);
  pugi::xpath_node_set nodes = document.select_nodes(xpath.c_str());
  nodes.sort();
  std::vector<std::string> values;
  for (const pugi::xpath_node& node : nodes) {
    values.emplace_back(node.attribute() ? node.attribute().value() : node.node().text().get());
  }
  return values;
}

std::vector<std::string> Lines(const std::string& text) {
  return absl::StrSplit(text, '\n', absl::SkipEmpty());
}

std::string Without(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at)) {
    text.erase(at, text.find(to, at) + to.size() - at);
  }
  return text;
}

std::vector<std::string> EmulatedArguments(const std::string& rendered,
                                           const StandInMaker& stand_in) {
  const std::vector<std::string> lines = Lines(rendered);
  std::vector<std::string> arguments;
  for (size_t i = 0; i < lines.size(); i += 2) {
    std::string value = absl::StrReplaceAll(lines.at(i + 1), {{"accel=kvm", "accel=tcg"}});
    if (lines[i] == "-cpu") value = "qemu64,pdpe1gb=on,phys-bits" + value.substr(value.rfind('='));
    if (lines[i] == "-object") value = value.substr(0, value.find("host-nodes")) + "reserve=off";
    const std::vector<std::string> words = absl::StrSplit(value, absl::ByAnyChar(",="));
    std::ranges::copy(words[0] == "vfio-pci"
                          ? stand_in(PciAddress::Parse(words.at(2)).value(), words.at(6))
                          : std::vector{lines[i], value},
                      std::back_inserter(arguments));
  }
  return arguments;
}

std::vector<std::string> UnpackCloudConfig(const std::string& config, const std::string& folder) {
  constexpr char kUnpack[] = R"(
import pathlib, sys, yaml
config = yaml.safe_load(open(sys.argv[1]))
for entry in config.pop('write_files'):
    path = pathlib.Path(sys.argv[2] + entry['path'])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(entry['content'].encode())
    path.chmod(int(entry.get('permissions', '0644'), 8))
for key in sorted(config):
    print(key, config[key])
)";
  const TempDir dir;
  // Debian's own, which sees the python3-* packages.
  const Finished run =
      RunProgram({"/usr/bin/python3", "-c", kUnpack, dir.Write("user-data", config), folder});
  if (run.exit_code != 0) throw std::runtime_error(run.err);
  return Lines(run.out);
}

}  // namespace gpupart::testing
