#pragma once

#include <absl/strings/string_view.h>

#include <cstdint>
#include <optional>
#include <string>

#include "gpupart/base/pci_address.h"

// The names that the DRA driver leaves in a cluster and in the daemon. Claims outlive the driver,
// so none of them can change.
namespace gpupart::kube {

inline constexpr char kDriverName[] = "gpupart.local";
inline constexpr char kPciAddressAttribute[] = "resource.kubernetes.io/pciBusID";

// A published device. Its name says all that is needed to prepare it.
struct DeviceName {
  // The daemon chooses NICs, so a kNic is not a certain card but a place for one beside a GPU. A
  // kNicPort is the second function of that card.
  enum Kind { kGpu, kNic, kSwitch, kNicPort, kMig, kVgpu };

  Kind kind = kGpu;
  // For a NIC or a slice, its GPU's.
  PciAddress address;
  // Which of that GPU's NICs, or of the places for that type. For MIG it is the start.
  uint32_t index = 0;
  // For a slice: SlugOf its type.
  std::string slug;

  bool IsSlice() const { return kind == kMig || kind == kVgpu; }

  // Takes only what ToString gives.
  static std::optional<DeviceName> Parse(absl::string_view text);

  // switch-0000-83-00-0 or gpu-0000-19-00-0. The latter may go on as in -nic-0, -nic-0-port-1,
  // -mig-3g-40gb-4 or -vgpu-l40s-12q-0.
  std::string ToString() const;
};

// A slice's type in the letters that a device's name may have.
std::string SlugOf(absl::string_view type);

// The daemon's id for the whole devices of the claim with this UID, and for each of its slices.
std::string AllocationIdOf(absl::string_view claim_uid);
std::string SliceIdOf(absl::string_view claim_uid, size_t index);
bool IsClaimAllocation(absl::string_view allocation_id);

// Whether the text is made as Kubernetes makes names and UIDs, and so is safe in a path or a URL.
bool IsObjectName(absl::string_view text);

}  // namespace gpupart::kube
