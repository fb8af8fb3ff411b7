#include "libpci.h"

#include <absl/strings/str_format.h>

#include <memory>

#include "gpupart/base/files.h"
#include "gpupart/base/mutex.h"
#include "gpupart/base/text.h"

extern "C" {
#include <pci/pci.h>

#include <map>
}

namespace gpupart {
namespace {

struct LibPciFailure {};

// libpci's error handler must not return, and its own one exits the process.
__attribute__((noreturn)) void Fail(char* /*format*/, ...) { throw LibPciFailure(); }
void Ignore(char* /*format*/, ...) {}

PortType ReadPortType(pci_dev* device) {
  const pci_cap* express = pci_find_cap(device, PCI_CAP_ID_EXP, PCI_CAP_NORMAL);
  if (express == nullptr) return PortType::kNone;
  const int flags = pci_read_word(device, static_cast<int>(express->addr) + PCI_EXP_FLAGS);
  switch ((flags & PCI_EXP_FLAGS_TYPE) >> 4) {
    case PCI_EXP_TYPE_ROOT_PORT:
      return PortType::kRoot;
    case PCI_EXP_TYPE_UPSTREAM:
      return PortType::kSwitchUpstream;
    case PCI_EXP_TYPE_DOWNSTREAM:
      return PortType::kSwitchDownstream;
    default:
      return PortType::kNone;
  }
}

void ReadExtended(pci_dev* device, Capabilities& capabilities) {
  const auto find = [&](unsigned id) -> int {
    const pci_cap* capability = pci_find_cap(device, id, PCI_CAP_EXTENDED);
    return capability != nullptr ? static_cast<int>(capability->addr) : 0;
  };
  if (const int at = find(PCI_EXT_CAP_ID_ACS)) {
    capabilities.acs = {pci_read_word(device, at + PCI_ACS_CAP),
                        pci_read_word(device, at + PCI_ACS_CTRL)};
  }
  if (const int at = find(PCI_EXT_CAP_ID_ATS)) {
    capabilities.ats_enabled =
        (pci_read_word(device, at + PCI_ATS_CTRL) & PCI_ATS_CTRL_ENABLE) != 0;
  }
  if (const int at = find(PCI_EXT_CAP_ID_SRIOV)) {
    const bool enabled = (pci_read_word(device, at + PCI_IOV_CTRL) & PCI_IOV_CTRL_VFE) != 0;
    capabilities.total_vfs = pci_read_word(device, at + PCI_IOV_TOTALVF);
    capabilities.enabled_vfs = enabled ? pci_read_word(device, at + PCI_IOV_NUMVF) : 0;
  }
  if (const int at = find(PCI_EXT_CAP_ID_DSN)) {
    const uint64_t serial =
        uint64_t{pci_read_long(device, at + 8)} << 32 | pci_read_long(device, at + 4);
    for (int shift = 56; serial != 0 && serial != ~uint64_t{0} && shift >= 0; shift -= 8) {
      absl::StrAppendFormat(&capabilities.serial, "%02x%s", serial >> shift & 0xff,
                            shift > 0 ? "-" : "");
    }
  }
}

// A plain 32-bit BAR without an address reads as zero, just as one that does not exist.
std::vector<int> ReadDeclaredBars(pci_dev* device) {
  constexpr int kBars = 6;
  std::vector<int> indexes;
  if ((pci_read_byte(device, PCI_HEADER_TYPE) & 0x7f) != PCI_HEADER_TYPE_NORMAL) return indexes;
  for (int index = 0; index < kBars; ++index) {
    const uint32_t bar = pci_read_long(device, PCI_BASE_ADDRESS_0 + 4 * index);
    if ((bar & PCI_BASE_ADDRESS_SPACE_IO) != 0) continue;
    const bool is_64_bit = (bar & PCI_BASE_ADDRESS_MEM_TYPE_64) != 0;
    if (is_64_bit || (bar & PCI_BASE_ADDRESS_MEM_PREFETCH) != 0) indexes.push_back(index);
    if (is_64_bit) ++index;
  }
  return indexes;
}

}  // namespace

LibPci::LibPci(const std::string& root) : access_(pci_alloc()) {
  access_->method = PCI_ACCESS_SYS_BUS_PCI;
  access_->error = Fail;
  access_->warning = Ignore;
  access_->id_lookup_mode = PCI_LOOKUP_NO_HWDB;
  std::string name = "sysfs.path";
  std::string path = root + "/sys/bus/pci";
  try {
    pci_set_param(access_, name.data(), path.data());
    pci_init(access_);
    usable_ = true;
  } catch (const LibPciFailure&) {
    usable_ = false;
  }
}

LibPci::~LibPci() { pci_cleanup(access_); }

Capabilities LibPci::ReadCapabilities(const PciAddress& address) {
  if (!usable_) return {};
  try {
    const std::unique_ptr<pci_dev, decltype(&pci_free_dev)> device(
        pci_get_dev(access_, static_cast<int>(address.domain), address.bus, address.device,
                    address.function),
        pci_free_dev);
    errno = 0;
    Capabilities capabilities{.port_type = ReadPortType(device.get()),
                              .declared_bars = ReadDeclaredBars(device.get())};
    // Without CAP_SYS_ADMIN the file ends after 64 bytes. A device that is gone reads as all ones.
    uint32_t header = 0;
    capabilities.extended_known =
        pci_read_block(device.get(), 0x100, reinterpret_cast<u8*>(&header), sizeof header) != 0 &&
        header != ~uint32_t{0};
    if (capabilities.extended_known) ReadExtended(device.get(), capabilities);
    FailedLooks::Note(errno);
    return capabilities;
  } catch (const LibPciFailure&) {
    return {};
  }
}

// Each LibPci that looks up a name parses the whole of pci.ids.
std::string LibPci::ModelName(const PciFunction& function) {
  if (auto known = KnownGpuModel(function.vendor_id, function.device_id)) return *known;
  static Published<std::map<std::pair<std::string, DeviceKind>, std::string>> names;
  const std::pair model(function.Ids(), Classify(function));
  if (const auto known = names.Get(); known->contains(model)) return known->at(model);
  const FailedLooks looks;
  errno = 0;
  std::string name = LookUpName(function);
  FailedLooks::Note(errno);
  if (looks.status().ok()) names.Update([&](auto& all) { all[model] = name; });
  return name;
}

std::string LibPci::LookUpName(const PciFunction& function) {
  char buffer[256];
  const char* found = nullptr;
  try {
    found =
        pci_lookup_name(access_, buffer, sizeof buffer, PCI_LOOKUP_DEVICE | PCI_LOOKUP_NO_NUMBERS,
                        function.vendor_id, function.device_id);
  } catch (const LibPciFailure&) {
    found = nullptr;
  }
  if (found == nullptr) {
    return Classify(function) == DeviceKind::kNvSwitch ? "NVSwitch" : function.Ids();
  }

  // GPUs are listed as "chip [marketing name]".
  const std::string name = Printable(found);
  const size_t open = name.find('[');
  const size_t close = name.rfind(']');
  const bool bracketed = open < close && close != std::string::npos;
  return bracketed && Classify(function) == DeviceKind::kGpu
             ? name.substr(open + 1, close - open - 1)
             : name;
}

}  // namespace gpupart
