#pragma once

#include <cstdint>
#include <string>

#include "gpupart/base/fields.h"
#include "gpupart/base/pci_address.h"

namespace gpupart {

// An InfiniBand port's GUID.
using Guid = uint64_t;
// The number of an InfiniBand partition, without the membership bit.
using Pkey = uint16_t;

inline constexpr Pkey kLastTenantPkey = 0x7ffe;
inline constexpr Pkey kDefaultPkey = 0x7fff;
inline constexpr uint16_t kLastVlan = 4094;

enum class LinkLayer { kInfiniBand, kEthernet };

// A tenant's part of the GPU network: a pkey on InfiniBand, and a VLAN on Ethernet.
struct Network {
  LinkLayer link = LinkLayer::kInfiniBand;
  uint16_t key = 0;

  // "pkey 0x0101" or "VLAN 7".
  std::string ToString() const;

  friend auto operator<=>(const Network&, const Network&) = default;
  GPUPART_FIELDS(link, key)
};

struct NicPort {
  PciAddress function;
  LinkLayer link = LinkLayer::kInfiniBand;
  bool is_vf = false;
  // On InfiniBand: a card's own, or the one that gpupart gives a VF.
  Guid guid = 0;
  // The one that gpupart gives an Ethernet VF, in the low 48 bits.
  uint64_t mac = 0;

  friend bool operator==(const NicPort&, const NicPort&) = default;
  GPUPART_FIELDS(function, link, is_vf, guid, mac)
};

// "0x0002c90300000021"
std::string GuidText(Guid guid);
// Sixteen hexadecimal digits, with or without "0x" and colons. Refuses all zeros and all ones.
absl::StatusOr<Guid> ParseGuid(absl::string_view text);
// "0x0101"
std::string PkeyText(Pkey pkey);
// "02:5e:10:00:00:01"
std::string MacText(uint64_t mac);

// The pkeys or VLANs from `first` to `last`.
struct KeyRange {
  uint16_t first = 0;
  uint16_t last = 0;
};

}  // namespace gpupart
