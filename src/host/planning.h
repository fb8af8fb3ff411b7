#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "gpupart/allocator/slices.h"
#include "gpupart/base/pci_address.h"
#include "gpupart/core/records.h"
#include "gpupart/host/host_status.h"
#include "gpupart/host/terms.h"

// Asks the allocator what an allocation should have: a slice, or else whole units. No I/O, so all
// of it can run under the ledger's lock.
namespace gpupart {

// The allocation that the request would make on this host, with no steps yet.
absl::StatusOr<Allocation> PlanAllocation(const HostStatus& host, const std::string& id,
                                          const AllocationRequest& request,
                                          const std::string& caller);

// The very devices that the record has.
absl::StatusOr<SliceChoice> ChooseSame(const HostStatus& host, const Allocation& record);

// The GPUs `named`, or if there are none those that now stand for the record's own. It keeps its
// NICs if it can.
absl::StatusOr<SliceChoice> ChooseForRepair(const HostStatus& host, const Allocation& record,
                                            const std::vector<PciAddress>& named);

// The GPUs that `request` asks for in place of the record's own, with as many of those as can be,
// and as many NICs for each as it has. That its VM is running does not count.
absl::StatusOr<SliceChoice> ChooseForResize(const HostStatus& host, const Allocation& record,
                                            GpuRequest request);

// Points the record at the chosen units as they are in this boot. It must have no steps.
void TakeUnits(Record& record, const HostStatus& host, const SliceChoice& chosen);

// An allocation as it would be after TakeUnits. Refused if new NICs would not be isolated.
absl::StatusOr<Allocation> Moved(const Allocation& record, const HostStatus& host,
                                 const SliceChoice& chosen);

// Fills in the extent and the units of an allocation of GPUs that someone else has set up. No I/O.
absl::Status PlanAdoption(const HostStatus& host, Allocation& record);

}  // namespace gpupart
