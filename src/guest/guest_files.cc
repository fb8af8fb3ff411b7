#include "guest_files.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "domain_edit.h"
#include "gpupart/base/status.h"
#include "microvm.h"

namespace gpupart::guest {
namespace {

constexpr char kNcclCredential[] = "gpupart.nccl-topology.base64";
constexpr char kTmpfilesCredential[] = "tmpfiles.extra";
// Linux hands systemd only the first page of the table's entry, which has a header too.
constexpr size_t kMostOemBytes = 4080;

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
    const char* shared = closeness >= 4 && !layout.flat ? "switch"
                         : closeness % 2 == 1           ? "node"
                                                        : "host";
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

}  // namespace

absl::StatusOr<Layout> LayoutInGuest(const Guest& guest, absl::string_view domain_xml) {
  if (!domain_xml.empty()) {
    ASSIGN_OR_RETURN(MergedDomain merged, MergeDomain(guest, domain_xml));
    return std::move(merged.layout);
  }
  ASSIGN_OR_RETURN(MicroVm vm, PlanMicroVm(guest));
  if (guest.under_cloud_hypervisor) MoveToSegments(vm.layout);
  return std::move(vm.layout);
}

std::string Expectations(const Guest& guest, const Layout& layout) {
  const Topology& topology = guest.topology;
  std::string lines;
  for (const Endpoint& endpoint : layout.endpoints) {
    const Device& device = *endpoint.host;
    const std::string address = endpoint.address.ToString();
    if (const Device* seen = SeenAs(guest, endpoint)) {
      absl::StrAppend(&lines, "device ", address, " ", seen->Ids(), "\n");
    }
    if (IsRdmaNic(device)) absl::StrAppend(&lines, "rdma ", address, "\n");
    if (device.kind != DeviceKind::kGpu || guest.slice) continue;
    absl::StrAppend(&lines, "gpu ", address, " ", endpoint.source, "\n",
                    PairLines(guest, layout, endpoint));
    // Older GPUs do not register with the fabric, and report no state.
    if (std::ranges::binary_search(topology.board_gpus(), device.address) &&
        topology.board_generation() != HgxGeneration::kAmpereOrOlder) {
      absl::StrAppend(&lines, "fabric ", address, "\n");
    }
  }
  return lines;
}

std::vector<std::pair<std::string, std::string>> BootCredentials(const Guest& guest,
                                                                 const Layout& layout) {
  std::string compact;
  for (const absl::string_view line : absl::StrSplit(NcclTopology(layout), '\n')) {
    absl::StrAppend(&compact, absl::StripLeadingAsciiWhitespace(line));
  }
  const std::string nccl = absl::Base64Escape(compact);
  return {{kTmpfilesCredential, absl::StrCat("f+~ ", kBootNcclPath, " 0644 - - - ", nccl)},
          {kExpectationsCredential, absl::Base64Escape(Expectations(guest, layout))},
          {kNcclCredential, nccl}};
}

bool IsBootCredential(absl::string_view name, absl::string_view content) {
  return name == kNcclCredential || name == kExpectationsCredential ||
         (name == kTmpfilesCredential && !absl::StrContains(content, '\n') &&
          absl::StartsWith(content, absl::StrCat("f+~ ", kBootNcclPath)));
}

std::vector<std::string> BootOemStrings(const Guest& guest, const Layout& layout) {
  std::vector<std::string> strings;
  size_t bytes = 0;
  for (const auto& [name, content] : BootCredentials(guest, layout)) {
    std::string text = absl::StrCat("io.systemd.credential:", name, "=", content);
    // The rest of the room is for the caller's own strings.
    if (name == kNcclCredential || bytes + text.size() >= kMostOemBytes) continue;
    bytes += text.size() + 1;
    strings.push_back(std::move(text));
  }
  return strings;
}

}  // namespace gpupart::guest
