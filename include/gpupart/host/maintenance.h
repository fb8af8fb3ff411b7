#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <optional>
#include <string>

#include "gpupart/base/pci_address.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/quarantines.h"
#include "gpupart/core/records.h"
#include "gpupart/host/observer.h"
#include "gpupart/host/verification.h"
#include "gpupart/resources/pci/pci_bus.h"
#include "gpupart/resources/slice/slices.h"
#include "gpupart/topology/topology.h"

namespace gpupart {

// Whether the unit is on offer and on its host driver, and nothing on the host is waiting for it.
bool MayBeWarmed(const HostStatus& host, size_t unit);

// What an operator does to devices rather than to allocations. `caller` is who asked, for the log.
// Thread-safe.
struct Maintenance {
  // Cordons the slot of a GPU or NIC, or without an address the host. Allocations are not touched.
  absl::Status SetCordon(std::optional<PciAddress> gpu, const std::string& reason,
                         const std::string& caller);
  // For a host that has a cordon already, keeps that one and its reason.
  absl::Status EnsureHostCordon(const std::string& reason, const std::string& caller);
  absl::Status LiftCordon(std::optional<PciAddress> gpu, const std::string& caller);

  // Finishes whatever a quarantine left undone, then takes the device's unit through a whole cycle:
  // to VFIO, reset, back to its driver, and the checks between tenants. If all of that
  // works the unit is free, and otherwise it is quarantined. Returns how each function was reset.
  absl::StatusOr<UnitRecord> ResetDevice(const PciAddress& address, const std::string& caller,
                                         bool is_cleaning = false);

  // Puts a GPU into the warm pool, if MayBeWarmed still holds for it.
  absl::Status Warm(const PciAddress& gpu);

  // Makes what a free or quarantined device says now its baseline, and resets it if it was
  // quarantined for having changed.
  absl::Status AcceptBaseline(const PciAddress& address, const std::string& caller);

  Ledger& ledger;
  Quarantines& quarantines;
  Observer& observer;
  PciBus& bus;
  Slices& slices;
  KnownParts& parts;
  Verification& verification;
};

}  // namespace gpupart
