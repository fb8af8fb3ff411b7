#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>

#include "characters.h"
#include "domain_edit.h"
#include "gpupart/base/text.h"

namespace gpupart {
namespace guest {
namespace {

#include "embedded_scripts.inc"

constexpr char kNcclTopologyPath[] = "/etc/gpupart/nccl-topology.xml";
constexpr char kEnableServicesPath[] = "/usr/local/sbin/gpupart-enable-services";

// Letters, digits and `punctuation`, and nothing at the start that a program takes for an option.
bool IsWord(absl::string_view text, absl::string_view punctuation) {
  return !text.empty() && absl::ascii_isalnum(text[0]) &&
         std::ranges::all_of(text, [&](char letter) {
           return absl::ascii_isalnum(letter) || absl::StrContains(punctuation, letter);
         });
}

// Empty if there is nothing to install, or the name needs a version and none is known.
absl::StatusOr<std::string> PackageName(absl::string_view key, absl::string_view pattern,
                                        absl::string_view version) {
  if (pattern.empty()) return "";
  const absl::string_view shown = version.empty() ? "0" : version;
  std::string name = absl::StrReplaceAll(
      pattern, {{"{version}", shown}, {"{branch}", shown.substr(0, shown.find('.'))}});
  if (!IsWord(name, "+-._:~=*")) {
    return Error(Reason::kBadConfiguration, key, " is ", Quote(pattern),
                 ", which is not a package name; give one name, such as nvidia-driver-{branch}");
  }
  if (version.empty() && name != pattern) return "";
  return name;
}

// A card that is bound to vfio-pci lists no RDMA device, so its vendor and class count too.
bool IsRdmaNic(const Device& device) {
  return device.kind == DeviceKind::kNic &&
         (!device.rdma_devices.empty() || device.vendor_id == kVendorMellanox ||
          device.class_id() == 0x0207);
}

// Twice the number of bridges that they share, and one more for the same cell.
ptrdiff_t Closeness(const Layout& layout, const Endpoint& gpu, const Endpoint& nic) {
  const std::vector<size_t> a = layout.PathTo(gpu);
  const std::vector<size_t> b = layout.PathTo(nic);
  const ptrdiff_t shared = std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
  return 2 * shared + (layout.bridges[nic.parent].cell == layout.bridges[gpu.parent].cell ? 1 : 0);
}

// The GPU with each NIC of its own, or else with the nearest, and what they share.
std::string PairLines(const Guest& guest, const Layout& layout, const Endpoint& gpu) {
  const auto [first, last] = guest.nics_of_gpu.equal_range(gpu.host->address);
  std::string own;
  std::string nearest;
  ptrdiff_t best = -1;
  for (const Endpoint& nic : layout.endpoints) {
    if (nic.host->kind != DeviceKind::kNic) continue;
    const ptrdiff_t closeness = Closeness(layout, gpu, nic);
    const char* shared = closeness >= 4 ? "switch" : closeness % 2 == 1 ? "node" : "host";
    const std::string line = absl::StrCat("pair ", gpu.address.ToString(), " ",
                                          nic.address.ToString(), " ", shared, "\n");
    if (std::any_of(first, last,
                    [&](const auto& pair) { return pair.second == nic.host->address; })) {
      own += line;
    }
    if (closeness > best) {
      best = closeness;
      nearest = line;
    }
  }
  return own.empty() ? nearest : own;
}

// A vGPU shows its GPU's ids, but a plain VF has its own. Null if discovery has yet to see the VF.
const Device* SeenAs(const Guest& guest, const Endpoint& endpoint) {
  const bool plain_vf = guest.slice && guest.slice->plan.kind == Slice::Kind::kVirtualFunction;
  return plain_vf && guest.slice->access.vf ? guest.topology.Find(*guest.slice->access.vf)
                                            : endpoint.host;
}

// What the self-check compares the guest with; selfcheck.sh describes the lines.
std::string Expectations(const Guest& guest, const Layout& layout,
                         absl::string_view driver_version) {
  const Topology& topology = guest.topology;
  std::string lines;
  bool on_board = false;
  for (const Endpoint& endpoint : layout.endpoints) {
    const Device& device = *endpoint.host;
    const std::string address = endpoint.address.ToString();
    if (const Device* seen = SeenAs(guest, endpoint)) {
      absl::StrAppend(&lines, "device ", address, " ", seen->Ids(), "\n");
    }
    if (IsRdmaNic(device)) absl::StrAppend(&lines, "rdma ", address, "\n");
    if (device.kind != DeviceKind::kGpu || guest.slice) continue;
    lines += PairLines(guest, layout, endpoint);
    const std::vector<PciAddress>& board = topology.board_gpus();
    if (!std::binary_search(board.begin(), board.end(), device.address)) continue;
    on_board = true;
    // Older GPUs do not register with the fabric, and report no state.
    if (topology.board_generation() != HgxGeneration::kAmpereOrOlder) {
      absl::StrAppend(&lines, "fabric ", address, "\n");
    }
  }
  if (!driver_version.empty()) {
    const bool uses_host_fabric = on_board && topology.fabric_mode() == FabricMode::kShared;
    absl::StrAppend(&lines, "driver ", driver_version, uses_host_fabric ? " exact\n" : " any\n");
  }
  return lines;
}

// `content` must be this program's own text: ASCII lines, the first not indented.
std::string FileEntry(absl::string_view path, absl::string_view permissions,
                      absl::string_view content) {
  std::string entry =
      absl::StrCat("  - path: ", path, "\n    permissions: '", permissions, "'\n    content: |\n");
  for (const absl::string_view line : absl::StrSplit(absl::StripSuffix(content, "\n"), '\n')) {
    absl::StrAppend(&entry, line.empty() ? "" : "      ", line, "\n");
  }
  return entry;
}

std::string Files(const Guest& guest, const Layout& layout, absl::string_view driver_version) {
  const std::string owner = absl::StrCat("allocation ", OneLine(guest.allocation_id), "\ntenant ",
                                         OneLine(guest.tenant), "\n");
  return absl::StrCat(
      "write_files:\n  - path: /etc/gpupart/allocation\n    content: ", YamlString(owner), "\n",
      FileEntry(kNcclTopologyPath, "0644", NcclTopology(layout)),
      FileEntry("/etc/nccl.conf", "0644", absl::StrCat("NCCL_TOPO_FILE=", kNcclTopologyPath)),
      "    append: true\n",
      FileEntry("/etc/gpupart/expected", "0644", Expectations(guest, layout, driver_version)),
      FileEntry("/usr/local/sbin/gpupart-selfcheck", "0755", kSelfCheckScript));
}

absl::StatusOr<std::string> CloudConfig(const Guest& guest, const Layout& layout) {
  const bool nvidia = std::ranges::any_of(layout.endpoints, [](const Endpoint& each) {
    return each.host->kind == DeviceKind::kGpu && each.host->vendor_id == kVendorNvidia;
  });
  const std::string version = nvidia ? guest.driver_version : "";
  if (!version.empty() && !IsWord(version, ".-")) {
    return Error(Reason::kBadConfiguration, "the driver version is ", Quote(version),
                 "; set guest.driver_version to one such as 570.133.20");
  }
  const GuestPackages& patterns = guest.packages;
  ASSIGN_OR_RETURN(const std::string driver,
                   PackageName("guest.driver_package", patterns.driver, version));
  ASSIGN_OR_RETURN(const std::string node_exporter,
                   PackageName("guest.node_exporter_package", patterns.node_exporter, version));
  ASSIGN_OR_RETURN(
      const std::string dcgm_exporter,
      PackageName("guest.dcgm_exporter_package", nvidia ? patterns.dcgm_exporter : "", version));

  std::string config = "#cloud-config\n";
  if (!version.empty()) {
    absl::StrAppend(&config, "# The host's NVIDIA driver and Fabric Manager are version ", version,
                    ".\n");
  } else if (nvidia) {
    config +=
        "# The host's NVIDIA driver version is unknown, so packages that name it are left out.\n"
        "# Set guest.driver_version in the daemon's config.\n";
  }
  config += Files(guest, layout, version);

  std::vector<std::string> packages;
  for (const std::string& name : {node_exporter, dcgm_exporter}) {
    if (!name.empty()) packages.push_back(YamlString(name));
  }
  if (!packages.empty()) {
    absl::StrAppend(&config, FileEntry(kEnableServicesPath, "0755", kEnableServicesScript),
                    "runcmd:\n  - [", kEnableServicesPath, ", ", absl::StrJoin(packages, ", "),
                    "]\n");
  }
  if (!driver.empty()) packages.insert(packages.begin(), YamlString(driver));
  if (!packages.empty()) {
    absl::StrAppend(&config, "package_update: true\npackages: [", absl::StrJoin(packages, ", "),
                    "]\n");
  }
  return config;
}

}  // namespace
}  // namespace guest

absl::StatusOr<std::string> RenderCloudInit(const Guest& guest, absl::string_view domain_xml) {
  ASSIGN_OR_RETURN(const guest::MergedDomain merged, guest::MergeDomain(guest, domain_xml));
  return guest::CloudConfig(guest, merged.layout);
}

}  // namespace gpupart
