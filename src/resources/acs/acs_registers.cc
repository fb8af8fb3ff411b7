#include "gpupart/resources/acs/acs_registers.h"

#include <linux/pci_regs.h>

#include <cerrno>

#include "gpupart/base/files.h"
#include "gpupart/resources/kernel/sysfs.h"
#include "gpupart/resources/vfio/binding.h"

namespace gpupart {
namespace {

constexpr size_t kCapabilityBytes = 8;

struct Register {
  size_t control_offset = 0;
  Acs acs;
};

uint16_t WordAt(absl::string_view config, size_t offset) {
  return static_cast<uint8_t>(config[offset]) | static_cast<uint8_t>(config[offset + 1]) << 8;
}

absl::StatusOr<std::optional<Register>> ReadRegister(Kernel& kernel, const PciAddress& port) {
  const absl::StatusOr<std::string> config = ReadFile(kernel.root() + DevicePath(port) + "/config");
  if (!config.ok()) return DeviceFailure(port, "cannot be read", config.status());
  if (config->size() < PCI_CFG_SPACE_SIZE) {
    return Error(Reason::kDriverUnavailable, "the ACS settings of ", port,
                 " are hidden; run the daemon as root, with CAP_SYS_ADMIN");
  }
  if (WordAt(*config, PCI_VENDOR_ID) == 0xffff) {
    return DeviceFailure(port, "does not answer on the PCI bus");
  }
  const std::optional<size_t> at = FindAcsCapability(*config);
  if (!at) return std::nullopt;
  return Register{*at + PCI_ACS_CTRL,
                  {WordAt(*config, *at + PCI_ACS_CAP), WordAt(*config, *at + PCI_ACS_CTRL)}};
}

}  // namespace

std::optional<size_t> FindAcsCapability(absl::string_view config) {
  size_t at = PCI_CFG_SPACE_SIZE;
  // The list of a broken device can loop.
  for (size_t left = config.size() / sizeof(uint32_t); left > 0; --left) {
    if (at < PCI_CFG_SPACE_SIZE || at + kCapabilityBytes > config.size()) break;
    if (WordAt(config, at) == PCI_EXT_CAP_ID_ACS) return at;
    at = PCI_EXT_CAP_NEXT(uint32_t{WordAt(config, at + 2)} << 16);
  }
  return std::nullopt;
}

absl::StatusOr<std::optional<Acs>> ReadPortAcs(Kernel& kernel, const PciAddress& port) {
  ASSIGN_OR_RETURN(const std::optional<Register> found, ReadRegister(kernel, port));
  return found ? std::optional(found->acs) : std::nullopt;
}

absl::Status SetPortDirectTranslation(Kernel& kernel, const PciAddress& port, bool on) {
  const auto is_on = [](const std::optional<Register>& found) {
    return found && (found->acs.control & PCI_ACS_DT) != 0;
  };
  ASSIGN_OR_RETURN(const std::optional<Register> before, ReadRegister(kernel, port));
  if (is_on(before) == on) return absl::OkStatus();
  if (!before || (on && (before->acs.capability & PCI_ACS_DT) == 0)) {
    return Error(Reason::kUnsupported, "the port ", port,
                 " cannot pass translated peer traffic directly: its ACS lacks DirectTrans");
  }
  const absl::Status answer =
      kernel.WriteConfigWord(port, before->control_offset, before->acs.control ^ PCI_ACS_DT);
  ASSIGN_OR_RETURN(const std::optional<Register> after, ReadRegister(kernel, port));
  if (is_on(after) == on) return absl::OkStatus();
  if (ErrnoOf(answer) == EPERM) {
    return Error(Reason::kDriverUnavailable, "the kernel forbids changing the ACS setting of ",
                 port, ", as it does under lockdown; turn Secure Boot off, or ",
                 "nics.direct_translation");
  }
  return DeviceFailure(port, "did not take its ACS setting", answer);
}

}  // namespace gpupart
