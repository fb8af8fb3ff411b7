#include "gpupart/resources/pci/pci_health.h"

#include <absl/strings/numbers.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "gpupart/base/files.h"
#include "gpupart/resources/kernel/sysfs.h"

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

std::optional<LinkReading> ReadLinkState(const std::string& root, const PciAddress& address) {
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
  const int own = Lanes(device + "/max_link_width");
  const int port = Lanes(device + "/../max_link_width");
  return LinkReading{address, true, Lanes(device + "/current_link_width"),
                     port > 0 ? std::min(own, port) : own};
}

}  // namespace

std::optional<AerCounts> ReadAerCounts(const std::string& root, const PciAddress& address) {
  const std::string device = root + DevicePath(address);
  AerCounts counts;
  for (const std::string& folder : {device, device + "/.."}) {
    if (!AddTotal(folder + "/aer_dev_correctable", counts.correctable) ||
        !AddTotal(folder + "/aer_dev_nonfatal", counts.nonfatal) ||
        !AddTotal(folder + "/aer_dev_fatal", counts.fatal)) {
      return std::nullopt;
    }
  }
  if (!PathExists(device)) return std::nullopt;
  return counts;
}

std::vector<LinkReading> ReadLinkStates(Kernel& kernel, const std::vector<PciAddress>& devices) {
  std::vector<LinkReading> readings;
  for (const PciAddress& address : devices) {
    if (const auto reading = ReadLinkState(kernel.root(), address)) readings.push_back(*reading);
  }
  return readings;
}

}  // namespace gpupart
