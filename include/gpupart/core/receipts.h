#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gpupart/base/pci_address.h"
#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/store/journal.h"
#include "gpupart/store/store.h"
#include "gpupart/topology/device.h"

namespace gpupart {

// Keeps what was done and seen around each hand-over, in the commit that ends that work.

// One hand-over of one device.
struct Receipt {
  PciAddress address;
  DeviceKind kind = DeviceKind::kOther;
  PartIdentity part;
  HandOverId hand_over;
  // `after` is empty while the tenant has it.
  std::vector<Evidence> before;
  std::vector<Evidence> after;
};

// Both move the units' evidence into `change`. The first is for an allocation that is about to be
// stored as ready. The second is for units that come back, and adds how `outcome_of` says that each
// stands now.
void OpenReceipts(Allocation& allocation, Change& change);
void AddToReceipts(std::vector<UnitRecord>& units,
                   const std::function<Evidence(const UnitRecord&)>& outcome_of, Change& change);

// Lets the receipts of an allocation that has ended begin to age.
void CloseReceipts(const Allocation& allocation, Change& change);

// The outcome of a unit that has passed the gate, or is held back for `cause`.
Evidence OutcomeOf(const std::optional<Condition>& cause);

// Of the last allocation with this id that was made before `before_unix_ms`, and of no other, since
// that may have been another tenant's. In order of time and address.
absl::StatusOr<std::vector<Receipt>> ReadReceipts(Store& store, const std::string& id,
                                                  int64_t before_unix_ms = kOpenEnded);

}  // namespace gpupart
