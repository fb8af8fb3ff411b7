#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "gpupart/core/ledger.h"
#include "gpupart/core/records.h"
#include "gpupart/host/allocations.h"
#include "gpupart/host/domain_index.h"
#include "gpupart/store/store.h"

namespace gpupart {

// Keeps the domain index current, and reports what happens to libvirt and to the allocations'
// domains. For one thread, which it can hold up for as long as libvirt's time limit.
class DomainWatch {
 public:
  DomainWatch(DomainIndex& index, Ledger& ledger, Store& store, Allocations& allocations)
      : index_(index), ledger_(ledger), store_(store), allocations_(allocations) {}

  void Poll();

  // A Duty for the reconciler, and thread-safe: whether the allocation was to end with its domain,
  // which libvirt no longer lists. The second releases it if libvirt, asked afresh, confirms that.
  bool HasOutlivedItsDomain(const Allocation& allocation) const;
  absl::Status ReleaseIfOutlived(Lease<Allocation>& lease);

 private:
  void ObserveIfChanged();
  void ReportOutage(const absl::Status& status);
  void ReportChange(const DomainObservation& listed, const Allocation& record,
                    const std::optional<DomainStatus>& now);

  DomainIndex& index_;
  Ledger& ledger_;
  Store& store_;
  Allocations& allocations_;
  uint64_t changes_ = 0;
  unsigned quiet_passes_ = 0;
  bool outage_ = false;
  // By allocation id. Absent until libvirt has answered.
  std::optional<std::map<std::string, DomainStatus>> reported_;
};

}  // namespace gpupart
