#pragma once

#include <absl/status/status.h>

#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/core/resource.h"
#include "gpupart/host/allocations.h"
#include "gpupart/resources/access/device_nodes.h"
#include "gpupart/resources/slice/slice_driver.h"
#include "gpupart/resources/vfio/holders.h"
#include "gpupart/store/store.h"

namespace gpupart {

// Frees an allocation whose ttl has run out, but only if the daemon knows that nothing has opened
// its devices since it was ready.
class Ttls : public Resource {
 public:
  Ttls(const DeviceNodes& nodes, Holders& holders, SliceDriver& slices, Allocations& allocations,
       Store& store)
      : nodes_(nodes),
        holders_(holders),
        slices_(slices),
        allocations_(allocations),
        store_(store) {}

  void BeginUse(Allocation& allocation) override;

  // Searches for holders as far as the running ttls need that.
  void Observe(const LedgerSnapshot& ledger);
  static bool AnyIsRunning(const LedgerSnapshot& ledger);

  // A Duty for the reconciler. Settle ends the ttl if the allocation has been used or may have
  // been, and otherwise releases it once the time is up.
  bool IsDue(const Allocation& allocation) const;
  absl::Status Settle(Lease<Allocation>& lease);

 private:
  const DeviceNodes& nodes_;
  Holders& holders_;
  SliceDriver& slices_;
  Allocations& allocations_;
  Store& store_;
};

}  // namespace gpupart
