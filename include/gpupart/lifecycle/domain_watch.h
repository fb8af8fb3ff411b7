#pragma once

#include <map>
#include <optional>
#include <string>

#include "gpupart/lifecycle/host.h"

namespace gpupart {

// Keeps the domain index current, and reports what happens to libvirt and to the allocations'
// domains. For one thread, which it can hold up for as long as libvirt's time limit.
class DomainWatch {
 public:
  explicit DomainWatch(Host& host) : host_(host) {}

  void Poll();

 private:
  void RefreshIfChanged();
  void ReportOutage(const absl::Status& status);
  void ReportChange(const DomainSight& sight, const Record& record,
                    const std::optional<DomainStatus>& now);

  Host& host_;
  uint64_t changes_ = 0;
  unsigned quiet_passes_ = 0;
  bool outage_ = false;
  // By allocation id. Absent until libvirt has answered.
  std::optional<std::map<std::string, DomainStatus>> reported_;
};

// Whether the allocation was to end with its domain, and libvirt no longer lists that.
bool HasOutlivedItsDomain(const DomainSight& sight, const Record& record);

// Releases it if libvirt, asked afresh, confirms that.
absl::Status ReleaseIfOutlived(Host& host, Lease& lease);

}  // namespace gpupart
