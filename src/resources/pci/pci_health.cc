#include "gpupart/resources/pci/pci_health.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <map>

#include "gpupart/base/files.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/topology/device.h"

namespace gpupart {
namespace {

// Lines are "<name> <count>", and the last is the total, such as "TOTAL_ERR_COR 2".
bool AddTotal(const std::string& file, uint64_t& sum) {
  const absl::StatusOr<std::string> text = ReadFile(file);
  if (!text.ok()) return ErrnoOf(text.status()) == ENOENT;
  const size_t space = text->rfind(' ');
  uint64_t total = 0;
  if (space == std::string::npos || !absl::SimpleAtoi(text->substr(space), &total)) return false;
  sum += total;
  return true;
}

// The kernel also says D3cold of an active device that it can no longer reach.
bool IsPoweredDown(const std::string& device) {
  return ReadAttribute(device + "/power_state") == "D3cold" &&
         ReadAttribute(device + "/power/runtime_status") == "suspended";
}

// A link register that reads as all ones gives 63 lanes.
int Lanes(const std::string& file) {
  constexpr int64_t kWidest = 32;
  const int64_t lanes = ReadNumber(file).value_or(0);
  return lanes > 0 && lanes <= kWidest ? static_cast<int>(lanes) : 0;
}

// The file reads "16.0 GT/s PCIe", or "Unknown".
double LinkSpeed(const std::string& file) {
  return strtod(ReadAttribute(file).value_or("").c_str(), nullptr);
}

// The device and then each bridge above it, with its folder.
std::vector<std::pair<PciAddress, std::string>> PathToRoot(const std::string& device) {
  std::vector<std::pair<PciAddress, std::string>> path;
  // One reading of the link costs far less than resolving each part of the path.
  std::filesystem::path resolved(device);
  if (const std::string target = LinkTarget(device); !target.empty())
    resolved = (resolved.parent_path() / target).lexically_normal();
  for (std::string folder = "." / resolved;; folder.resize(folder.rfind('/'))) {
    const std::string name = folder.substr(folder.rfind('/') + 1);
    const absl::StatusOr<PciAddress> address = PciAddress::Parse(name);
    if (!address.ok() || address->ToString() != name) return path;
    path.emplace_back(*address, folder);
  }
}

// The link from the device in the folder `lower` up to its port.
PcieLink ReadLink(const PciAddress& address, const std::string& lower) {
  const auto both_can = [&](const auto& read, const std::string& file) {
    const auto port = read(absl::StrCat(lower, "/..", file));
    return port > 0 ? std::min(read(lower + file), port) : read(lower + file);
  };
  PcieLink link{address, Lanes(lower + "/current_link_width"), Lanes(lower + "/max_link_width")};
  // The rest matters only for a link that may be too narrow.
  if (link.width != link.possible_width) {
    const double speed = LinkSpeed(lower + "/current_link_speed");
    link.possible_width = both_can(Lanes, "/max_link_width");
    link.slowed = speed > 0 && speed < both_can(LinkSpeed, "/max_link_speed");
  }
  return link;
}

// Devices below one switch share its link, which is then read once.
using KnownLinks = std::map<PciAddress, PcieLink>;

// A switch's two kinds of port are joined inside it, so only every second step is a link.
std::vector<PcieLink> LinksAbove(const std::string& device, KnownLinks& known) {
  const auto path = PathToRoot(device);
  std::vector<PcieLink> links;
  for (size_t step = 0; step < path.size() && (step == 0 || step + 1 < path.size()); step += 2) {
    const auto& [address, folder] = path[step];
    if (!known.contains(address)) known[address] = ReadLink(address, folder);
    if (known[address].width > 0) links.push_back(known[address]);
  }
  return links;
}

// amdgpu has a file for each block of the GPU, such as "umc_err_count", with lines like "ue: 0".
void AddAmdCounts(const std::string& device, std::optional<DriverCounts>& counts) {
  for (const std::string& name : ListDirectory(device + "/ras")) {
    if (!name.ends_with("_err_count")) continue;
    const std::string text = ReadFile(absl::StrCat(device, "/ras/", name)).value_or("");
    for (const absl::string_view line : absl::StrSplit(text, '\n')) {
      const std::pair<std::string, std::string> field = absl::StrSplit(line, ':');
      uint64_t count = 0;
      if (!absl::SimpleAtoi(field.second, &count)) continue;
      if (!counts) counts.emplace();
      if (field.first == "ce") counts->correctable += count;
      if (field.first == "de") counts->deferred += count;
      if (field.first == "ue") counts->uncorrectable += count;
    }
  }
}

// Intel's data-centre driver has a file for each kind of error of each tile, such as "fatal_guc".
void AddIntelCounts(const std::string& device, std::optional<DriverCounts>& counts) {
  for (const std::string& card : ListDirectory(device + "/drm")) {
    const std::string tiles = absl::StrCat(device, "/drm/", card, "/gt/");
    for (const std::string& tile : ListDirectory(tiles)) {
      const std::string folder = absl::StrCat(tiles, tile, "/error_counter/");
      for (const std::string& name : ListDirectory(folder)) {
        const std::optional<int64_t> count = ReadNumber(folder + name);
        if (!count) continue;
        if (!counts) counts.emplace();
        if (absl::StrContains(name, "correctable")) counts->correctable += *count;
        if (absl::StrContains(name, "fatal")) counts->uncorrectable += *count;
      }
    }
  }
}

std::optional<LinkReading> ReadLinkState(const std::string& root, const PciAddress& address,
                                         KnownLinks& known) {
  const std::string device = root + DevicePath(address);
  if (!PathExists(device)) return LinkReading{address};
  if (IsPoweredDown(device)) return std::nullopt;
  // The attribute `vendor` is cached.
  const absl::StatusOr<UniqueFd> config = OpenFile(device + "/config", O_RDONLY);
  uint16_t vendor = 0;
  if (!config.ok() || read(config->get(), &vendor, sizeof vendor) != sizeof vendor) {
    return std::nullopt;
  }
  if (vendor == 0xffff) return LinkReading{address};
  LinkReading reading{address, true, LinksAbove(device, known)};
  if (vendor == kVendorAmd) AddAmdCounts(device, reading.counts);
  if (vendor == kVendorIntel) AddIntelCounts(device, reading.counts);
  return reading;
}

}  // namespace

std::optional<PathErrors> ReadAerCounts(const std::string& root, const PciAddress& address) {
  const std::string device = root + DevicePath(address);
  const auto path = PathToRoot(device);
  PathErrors errors;
  for (size_t step = 0; step < path.size(); ++step) {
    const std::string& folder = path[step].second;
    AerCounts& counts = step < 2 ? errors.near : errors.far;
    if (!AddTotal(folder + "/aer_dev_correctable", counts.correctable) ||
        !AddTotal(folder + "/aer_dev_nonfatal", counts.nonfatal) ||
        !AddTotal(folder + "/aer_dev_fatal", counts.fatal)) {
      return std::nullopt;
    }
  }
  if (path.empty() || !PathExists(device)) return std::nullopt;
  return errors;
}

std::vector<LinkReading> ReadLinkStates(Kernel& kernel, const std::vector<PciAddress>& devices) {
  std::vector<LinkReading> readings;
  KnownLinks known;
  for (const PciAddress& address : devices) {
    if (const auto reading = ReadLinkState(kernel.root(), address, known))
      readings.push_back(*reading);
  }
  return readings;
}

}  // namespace gpupart
