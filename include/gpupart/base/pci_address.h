#pragma once

#include <compare>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

#include "gpupart/base/status.h"

namespace gpupart {

// One PCI function. Ordered as lspci lists them.
struct PciAddress {
  uint32_t domain = 0;
  uint8_t bus = 0;
  uint8_t device = 0;
  uint8_t function = 0;

  // Accepts what people paste: 0000:3b:00.0, 3B:00.0, 00000000:3B:00.0, pci_0000_3b_00_0.
  static absl::StatusOr<PciAddress> Parse(absl::string_view text);

  // As sysfs spells it: 0000:3b:00.0.
  std::string ToString() const;

  // Function 0 of the same card.
  PciAddress Card() const { return {domain, bus, device, 0}; }

  friend auto operator<=>(const PciAddress&, const PciAddress&) = default;
};

std::ostream& operator<<(std::ostream& out, const PciAddress& address);

// "0000:19:00.0, 0000:3b:00.0"
std::string JoinAddresses(const std::vector<PciAddress>& addresses);

// For Error. They give the details "device" and "devices".
Mention MentionOf(const PciAddress& address);
Mention MentionOf(const std::vector<PciAddress>& addresses);

}  // namespace gpupart
